"""Simulated markets whose maximum achievable accuracy is known."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pandas as pd

from tsablate.arrays import BoolArray, FloatArray
from tsablate.config.schema import SyntheticSettings
from tsablate.data.markets import DEFAULT_MARKET_NAME

BASE_VOLATILITY = 0.004
VOLATILITY_PERSISTENCE = 0.98  # the AR(1) coefficient of log volatility
LOG_VOLATILITY_STD = 0.5
SHARED_DRAW_PROBABILITY = 0.7  # that a bar uses the first market's innovations


@dataclass(frozen=True)
class _Innovations:
    """A market's random draws for each bar, independent of all earlier bars."""

    volatility_shocks: FloatArray
    magnitudes: FloatArray  # absolute returns in units of volatility
    direction_draws: FloatArray  # uniform; a higher value makes a negative return more likely


def simulate_bars(settings: SyntheticSettings) -> pd.DataFrame:
    """Simulate the hourly bars of one market, with clustered volatility.

    Each bar follows the direction of the previous six with probability ``settings.best_accuracy``,
    by an independent draw, so no forecast of the next close can be more accurate. At 0.5 this is
    a random walk.
    """
    return _simulate_market(settings, np.random.default_rng(settings.seed))[0]


def simulate_markets(settings: SyntheticSettings) -> dict[str, pd.DataFrame]:
    """Simulate ``settings.markets`` correlated markets as `simulate_bars` does, by name.

    Draws are shared only within a bar, so no market's history is predictive of another market.
    """
    first_bars, shared_innovations = _simulate_market(
        settings, np.random.default_rng(settings.seed)
    )
    if settings.markets == 1:
        return {DEFAULT_MARKET_NAME: first_bars}
    generators = np.random.default_rng(settings.seed).spawn(settings.markets - 1)
    markets = [
        first_bars,
        *(_simulate_market(settings, rng, shared_innovations)[0] for rng in generators),
    ]
    return {f"SIM{number:04}": bars for number, bars in enumerate(markets, 1)}


def _simulate_market(
    settings: SyntheticSettings,
    rng: np.random.Generator,
    shared_innovations: _Innovations | None = None,
) -> tuple[pd.DataFrame, _Innovations]:
    bar_count = settings.bars
    shocks = (
        rng.normal(size=bar_count) * LOG_VOLATILITY_STD * np.sqrt(1 - VOLATILITY_PERSISTENCE**2)
    )
    magnitudes = np.abs(rng.normal(size=bar_count))
    # A bar follows the trend if its draw is below best_accuracy.
    uptrend_draws = downtrend_draws = rng.random(bar_count)
    if shared_innovations is not None:
        is_shared = rng.random(bar_count) < SHARED_DRAW_PROBABILITY
        shocks = np.where(is_shared, shared_innovations.volatility_shocks, shocks)
        magnitudes = np.where(is_shared, shared_innovations.magnitudes, magnitudes)
        uptrend_draws = np.where(is_shared, shared_innovations.direction_draws, uptrend_draws)
        downtrend_draws = 1 - uptrend_draws
    log_volatilities = accumulate(
        shocks.tolist(), lambda level, shock: VOLATILITY_PERSISTENCE * level + shock
    )
    volatility = BASE_VOLATILITY * np.exp(np.fromiter(log_volatilities, float, bar_count))
    abs_returns = volatility * magnitudes
    uptrend_returns = abs_returns * np.where(uptrend_draws < settings.best_accuracy, 1, -1)
    downtrend_returns = abs_returns * np.where(downtrend_draws < settings.best_accuracy, -1, 1)
    is_uptrend = _compute_trends(uptrend_returns, downtrend_returns)
    bars = _build_bars(np.where(is_uptrend, uptrend_returns, downtrend_returns), volatility, rng)
    direction_draws = np.where(is_uptrend, uptrend_draws, 1 - downtrend_draws)
    return bars, _Innovations(shocks, magnitudes, direction_draws)


def _compute_trends(uptrend_returns: FloatArray, downtrend_returns: FloatArray) -> BoolArray:
    """Flag the bars whose previous six returns have a positive sum."""
    trends = []
    # A shift register of Python floats is the fastest implementation of this recurrence.
    lag6 = lag5 = lag4 = lag3 = lag2 = lag1 = 0.0
    for up_return, down_return in zip(
        uptrend_returns.tolist(), downtrend_returns.tolist(), strict=True
    ):
        is_uptrend = lag6 + lag5 + lag4 + lag3 + lag2 + lag1 > 0
        trends.append(is_uptrend)
        lag6, lag5, lag4, lag3, lag2 = lag5, lag4, lag3, lag2, lag1
        lag1 = up_return if is_uptrend else down_return
    return np.array(trends)


def _build_bars(
    log_returns: FloatArray, volatility: FloatArray, rng: np.random.Generator
) -> pd.DataFrame:
    bar_count = len(log_returns)
    prices = 100 * np.exp(np.concatenate([[0], log_returns.cumsum()]))
    open_ = prices[:-1]
    close = prices[1:]
    wicks = np.exp(np.abs(rng.normal(size=(2, bar_count))) * volatility / 2)
    columns = {
        "open": open_,
        "high": np.maximum(open_, close) * wicks[0],
        "low": np.minimum(open_, close) / wicks[1],
        "close": close,
        "volume": 1000 * volatility / BASE_VOLATILITY * rng.lognormal(0, 0.3, bar_count),
    }
    times = pd.date_range(end="2024-12-31 23:00", periods=bar_count, freq="h", tz="UTC", unit="ns")
    return pd.DataFrame(columns, index=times.rename("time"))
