import factories
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.metrics import balanced_accuracy_score

from tsablate.models.ensemble import find_best_threshold, fit_ensemble


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_calibration_corrects_overconfidence(method):
    generator = np.random.default_rng(0)
    p_true = generator.uniform(0.2, 0.8, 20_000)
    y_true = (generator.random(len(p_true)) < p_true).astype(np.float32)
    members = dict.fromkeys(["lstm", "xgboost", "lightgbm"], expit(3 * logit(p_true) + 1))
    version = factories.make_version_settings(f"calibration={method}")
    ensemble = fit_ensemble(version, members, y_true, 0.5)
    assert np.abs(ensemble.combine_probabilities(members) - p_true).mean() < 0.02


@settings(max_examples=10, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000))
def test_tuned_threshold_maximises_balanced_accuracy(seed):
    generator = np.random.default_rng(seed)
    p = generator.random(60).round(1)
    y_true = (generator.random(60) < p).astype(np.float32)
    expected = max(balanced_accuracy_score(y_true, p > value) for value in np.unique(p)[:-1])
    actual = balanced_accuracy_score(y_true, p > find_best_threshold(p, y_true))
    assert actual == pytest.approx(expected)
