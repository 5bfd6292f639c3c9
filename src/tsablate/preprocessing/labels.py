"""The labels: the direction of the forward return, or the first of two barriers to be touched."""

import numpy as np
import pandas as pd

from tsablate.arrays import Float32Array, FloatArray
from tsablate.config.schema import LabelSettings

VOLATILITY_BARS = 100  # shorter than the warm-up, so labels are invariant to the start time
# Relative. Above the rounding error of price adjustment, and below the smallest tick (about 1e-7).
TIE_TOLERANCE = 1e-9


def make_labels(bars: pd.DataFrame, settings: LabelSettings) -> Float32Array:
    """Compute the label of each bar.

    The label is up if the close ``horizon`` bars ahead exceeds the start price by more than the
    fraction ``min_move``. The start price is this bar's close, or the next open, at which an order
    fills. With barriers, that rule applies only if neither barrier is touched. A label needs the
    full horizon even after an early touch; otherwise the last rows would have selection bias.

    Parameters
    ----------
    bars
        One market's validated bars.
    settings
        The ``label.*`` settings.

    Returns
    -------
    numpy.ndarray
        (bars,): 1 for up, 0 for not up, or NaN. The last ``horizon`` labels are NaN. Any other NaN
        is a tie: an end price equal to the start price, with ``ties="exclude"`` and ``min_move=0``.
    """
    start = bars["close"] if settings.start == "close" else bars["open"].shift(-1)
    end = bars["close"].shift(-settings.horizon)
    labels = _make_direction_labels(start.to_numpy(float), end.to_numpy(float), settings)
    if settings.kind == "barriers":
        labels = _make_barrier_labels(bars, start.to_numpy(), labels, settings)
    return np.where(end.isna(), np.nan, labels).astype(np.float32)


def count_labels(labels: Float32Array, rows: range) -> int:
    """Count the ``rows`` that are not ties."""
    return int(np.count_nonzero(~np.isnan(labels[rows.start : rows.stop])))


def _make_direction_labels(
    start: FloatArray, end: FloatArray, settings: LabelSettings
) -> FloatArray:
    labels = (end > start * (1 + settings.min_move)).astype(float)
    if settings.excludes_ties:
        labels[np.isclose(end, start, rtol=TIE_TOLERANCE, atol=0)] = np.nan
    return labels


def _make_barrier_labels(
    bars: pd.DataFrame, start: FloatArray, default_labels: FloatArray, settings: LabelSettings
) -> FloatArray:
    """Return 1 where the upper barrier is touched first, 0 for the lower, else the default."""
    open_, high, low, close = (bars[name].to_numpy() for name in ("open", "high", "low", "close"))
    squared_returns = np.log(bars["close"]).diff() ** 2
    variance = squared_returns.rolling(VOLATILITY_BARS, min_periods=1).mean().to_numpy()
    # Symmetric in log price, so that volatility, which is predictable, favours neither class.
    with np.errstate(over="ignore"):
        barrier_ratio = np.exp(settings.width * np.sqrt(variance * settings.horizon))
        upper_barriers = start * barrier_ratio
        lower_barriers = start / barrier_ratio
    labels = default_labels.copy()
    pending_rows = np.flatnonzero(variance[: -settings.horizon] > 0)
    for offset in range(1, settings.horizon + 1):
        if not len(pending_rows):
            break
        touches_upper = high[pending_rows + offset] >= upper_barriers[pending_rows]
        touches_lower = low[pending_rows + offset] <= lower_barriers[pending_rows]
        is_touched = touches_upper | touches_lower
        rows = pending_rows[is_touched]
        pending_rows = pending_rows[~is_touched]
        touch_rows = rows + offset
        conditions = [
            open_[touch_rows] >= upper_barriers[rows],
            open_[touch_rows] <= lower_barriers[rows],
            low[touch_rows] > lower_barriers[rows],
            high[touch_rows] < upper_barriers[rows],
        ]
        # If a bar touches both barriers, their order is unknown, so label by its close.
        close_labels = _make_direction_labels(start[rows], close[touch_rows], settings)
        labels[rows] = np.select(conditions, [1.0, 0.0, 1.0, 0.0], default=close_labels)
    return labels
