import factories
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from statsmodels.tsa.stattools import acf

from tsablate.config.schema import ResamplerSettings
from tsablate.preprocessing.resampling.resamplers import resample_training_rows
from tsablate.preprocessing.resampling.synthetic_rows import (
    analyse_synthetic_rows,
    compute_autocorrelation,
)


def test_autocorrelation_agrees_with_statsmodels_and_skips_constant_features():
    series = np.random.default_rng(0).normal(size=(2, 90)).cumsum(axis=1)
    windows = np.stack([series, np.ones_like(series)], axis=2).astype(np.float32)
    expected = np.mean([acf(row, nlags=10)[1:] for row in series], axis=0)
    np.testing.assert_allclose(compute_autocorrelation(windows), expected, atol=1e-6)


def test_statistics_agree_with_a_brute_force_search():
    samples = factories.make_samples()
    resampled = resample_training_rows(samples, ResamplerSettings(name="smote"), 0)
    statistics = analyse_synthetic_rows(samples, resampled)
    base_rows, neighbour_rows = resampled.parents.T
    assert statistics.neighbour_is_later == np.mean(neighbour_rows > base_rows)
    assert statistics.parents_within_5_bars == np.mean(abs(neighbour_rows - base_rows) <= 5)
    assert statistics.spread_ratio < 1

    is_near_parent = (abs(samples.train - resampled.parents[..., None]) < samples.window).any(
        axis=1
    )
    for rows, actual_rate in (
        (resampled.synthetic_rows, statistics.synthetic_other_class),
        (samples.get_flat_rows(base_rows), statistics.real_other_class),
    ):
        distance = np.where(
            is_near_parent, np.inf, cdist(rows, samples.get_flat_rows(samples.train))
        )
        nearest = samples.train[distance.argsort(axis=1)[:, :5]]
        assert actual_rate == pytest.approx(np.mean(samples.labels[nearest] == 0))
