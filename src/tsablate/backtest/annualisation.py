"""The number of bars per year, and the annualised Sharpe ratio."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsablate.arrays import FloatArray
from tsablate.durations import DAY, WEEK

YEAR = (365.25 * DAY).to_timedelta64()
MIN_RETURN_STD = 1e-10  # a smaller standard deviation of per-bar returns is rounding error


def estimate_bars_per_year(times: NDArray[np.datetime64]) -> float:
    """Estimate the annual rate of the sorted ``times``; NaN for fewer than two.

    Bars are counted over whole weeks, so that the proportion of nights and weekends is independent
    of the sample's start and end times.
    """
    if len(times) < 2:
        return np.nan
    span = times[-1] - times[0]
    steps = np.diff(times)
    is_continuous = steps.min() == steps.max() and steps[0] != DAY
    if is_continuous or steps.min() >= WEEK or span < DAY:
        return float((len(times) - 1) * (YEAR / span))
    cycle = (WEEK if span >= WEEK else DAY).to_timedelta64()
    counted_span = span // cycle * cycle
    rate = float(np.searchsorted(times, times[0] + counted_span) * (YEAR / counted_span))
    has_weekdays_only = np.is_busday(times.astype("datetime64[D]")).all()
    if cycle == DAY and has_weekdays_only and steps.max() < 2 * DAY:
        return rate * 5 / 7  # a market with sessions, sampled between two weekends
    return rate


def compute_annual_sharpe(mean: ArrayLike, std: ArrayLike, bars_per_year: float) -> FloatArray:
    """Compute the Sharpe ratio from the ``mean`` and ``std`` of per-bar returns.

    The risk-free rate is 0. The ratio is NaN where the returns are constant.
    """
    volatility = np.where(np.asarray(std) > MIN_RETURN_STD, std, np.nan)
    return np.asarray(mean) / volatility * np.sqrt(bars_per_year)
