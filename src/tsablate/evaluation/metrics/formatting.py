"""The formatting of metric values and differences, for verdicts, the report and the terminal."""

import math
import re
from collections.abc import Iterable

import numpy as np

from tsablate.evaluation.metrics.registry import METRICS, RETURN_METRICS

UNDEFINED_TEXT = "n/a"


def format_number(value: float, decimals: int, sign: str = "") -> str:
    """Format ``value`` with thousands separators. ``sign="+"`` prefixes positive values."""
    if not math.isfinite(value):
        return UNDEFINED_TEXT
    text = f"{value:{sign}.1e}" if abs(value) >= 1e7 else f"{value:{sign}z,.{decimals}f}"
    return re.sub("^-", "−", text)


def format_percent(fraction: float, decimals: int = 1, sign: str = "") -> str:
    """Format ``fraction`` as a percentage. ``sign="+"`` prefixes positive values."""
    if not math.isfinite(fraction):
        return UNDEFINED_TEXT
    return f"{format_number(100 * fraction, decimals, sign)}%"


def format_metric_value(value: float, metric: str) -> str:
    """Format a value of the metric named ``metric`` in that metric's unit and precision."""
    if metric in RETURN_METRICS:
        return format_percent(value, 1 if abs(value) < 10 else 0, "+")
    if METRICS[metric].unit == "share":
        return format_percent(value, METRICS[metric].decimals)
    return format_number(value, METRICS[metric].decimals)


def format_metric_range(values: Iterable[float], metric: str) -> str:
    """Format the minimum and maximum of ``values``, ignoring NaN, or one value if equal."""
    defined_values = [value for value in values if not math.isnan(value)] or [math.nan]
    low = format_metric_value(min(defined_values), metric)
    high = format_metric_value(max(defined_values), metric)
    return low if low == high else f"{low} to {high}"


def is_shown_in_points(metric: str) -> bool:
    """Return whether differences in the metric named ``metric`` are shown in percentage points."""
    return METRICS[metric].unit in ("share", "score")


def format_metric_difference(difference: float, metric: str, with_unit: bool = True) -> str:
    """Format a difference in a metric.

    Parameters
    ----------
    difference
        For a return metric, a difference in log final wealth, which is formatted as a ratio.
    metric
        The metric's name.
    with_unit
        Whether to append "points" to a difference in percentage points.

    Returns
    -------
    str
        Such as ``"+1.25 points"`` or ``"×0.97"``.
    """
    if math.isnan(difference):
        return UNDEFINED_TEXT
    if metric in RETURN_METRICS:
        with np.errstate(over="ignore"):
            ratio = float(np.exp(difference))
        if not 0.01 <= ratio < 1000:
            return f"×{ratio:.2g}"
        return f"×{ratio:.{_choose_decimals(ratio - 1, 2)}f}"
    if not is_shown_in_points(metric):
        decimals = _choose_decimals(difference, METRICS[metric].decimals)
        return format_number(difference, decimals, "+")
    points = 100 * difference
    text = format_number(points, _choose_decimals(points, 2), "+")
    return f"{text} points" if with_unit else text


def _choose_decimals(value: float, default: int) -> int:
    """Add up to 3 decimals, so that a nonzero confidence bound is not rounded to zero."""
    candidates = range(default, default + 4)
    return next((decimals for decimals in candidates if round(value, decimals)), default)
