"""Statistics of synthetic rows, for three hypotheses on why SMOTE degrades time-series models.

Interpolation may distort the autocorrelation within a window, combine rows from distant times, or
create rows that overlap the other class in feature space.
"""

from dataclasses import dataclass

import numpy as np

from tsablate.arrays import Float32Array, FloatArray
from tsablate.preprocessing.resampling.neighbours import find_nearest_rows
from tsablate.preprocessing.windows import ResamplingResult, Samples

MAX_ANALYSED_ROWS = 300  # for each resampling
MAX_LAG = 10
NEIGHBOUR_COUNT = 5
MAX_ADJACENT_BARS = 5


@dataclass(frozen=True)
class SyntheticRowStatistics:
    """The columns of synthetic_rows.csv. Those with a default are NaN without known parents."""

    real_autocorrelation: FloatArray  # at lags 1, 2, ...; the mean over features
    synthetic_autocorrelation: FloatArray
    spread_ratio: float  # standard deviation within a window, synthetic over real
    median_parent_gap: float = np.nan  # in bars
    parents_within_5_bars: float = np.nan
    neighbour_is_later: float = np.nan
    synthetic_other_class: float = np.nan  # fraction of the nearest real rows
    real_other_class: float = np.nan


def analyse_synthetic_rows(
    samples: Samples, resampled: ResamplingResult
) -> SyntheticRowStatistics | None:
    """Compare the synthetic rows with real training rows of their class; None if there are none."""
    synthetic_count = len(resampled.synthetic_rows)
    if synthetic_count == 0:
        return None
    rng = np.random.default_rng(0)
    indices = rng.choice(synthetic_count, min(synthetic_count, MAX_ANALYSED_ROWS), replace=False)
    synthetic_rows = resampled.synthetic_rows[indices]
    label = resampled.synthetic_labels[0]
    parents = resampled.parents
    if len(parents):  # the base rows are a matched sample of real rows
        real_rows = parents[indices, 0]
    else:
        real_rows = rng.choice(samples.train[samples.labels[samples.train] == label], len(indices))

    feature_count = samples.table.shape[1]
    real_windows = samples.get_windows(real_rows)
    synthetic_windows = synthetic_rows[:, :-feature_count].reshape(len(indices), -1, feature_count)
    real_std = float(real_windows.std(axis=1).mean())
    synthetic_std = float(synthetic_windows.std(axis=1).mean())
    statistics = {"spread_ratio": synthetic_std / real_std if real_std else np.nan}
    if len(parents):
        time_indices = parents if samples.time_indices is None else samples.time_indices[parents]
        gaps = time_indices[:, 1] - time_indices[:, 0]
        statistics["median_parent_gap"] = float(np.median(np.abs(gaps)))
        statistics["parents_within_5_bars"] = float(np.mean(np.abs(gaps) <= MAX_ADJACENT_BARS))
        statistics["neighbour_is_later"] = float(np.mean(gaps > 0))
    if len(parents) and len(samples.train) >= 4 * samples.window + NEIGHBOUR_COUNT:
        # Rows within one window of a parent share its bars, so they would always be nearest.
        queries = np.concatenate([synthetic_rows, samples.get_flat_rows(real_rows)])
        excluded_rows = np.tile(parents[indices], (2, 1))
        nearest_rows = find_nearest_rows(
            samples, queries, samples.train, NEIGHBOUR_COUNT, excluded_rows
        )
        other_class_rates = (samples.labels[nearest_rows] != label).reshape(2, -1).mean(axis=1)
        statistics["synthetic_other_class"] = float(other_class_rates[0])
        statistics["real_other_class"] = float(other_class_rates[1])
    return SyntheticRowStatistics(
        compute_autocorrelation(real_windows),
        compute_autocorrelation(synthetic_windows),
        **statistics,
    )


def compute_autocorrelation(windows: Float32Array) -> FloatArray:
    """Compute the mean autocorrelation of ``windows`` (rows, steps, features) at each lag from 1.

    A feature that is constant within a window is excluded from the mean.
    """
    centred_windows = windows - windows.mean(axis=1, keepdims=True, dtype=np.float64)
    variances = np.square(centred_windows).sum(axis=1)
    is_variable = variances > 1e-9
    max_lag = min(MAX_LAG, windows.shape[1] - 1) if is_variable.any() else 0
    autocorrelations = []
    for lag in range(1, max_lag + 1):
        covariances = (centred_windows[:, lag:] * centred_windows[:, :-lag]).sum(axis=1)
        autocorrelations.append(np.mean(covariances[is_variable] / variances[is_variable]))
    return np.array(autocorrelations)
