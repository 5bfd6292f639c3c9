"""`run_backtest`: the returns of the user's positions."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from tsablate.backtest.single_market import BacktestResult, backtest_positions
from tsablate.config.schema import BacktestSettings
from tsablate.config.schema.validation import validate_settings
from tsablate.data.loading.frame_cleaning import clean_frame
from tsablate.data.loading.market_settings import parse_read_keywords
from tsablate.data.markets import DEFAULT_MARKET_NAME


def run_backtest(
    bars: pd.DataFrame,
    positions: pd.Series,
    cost_bps: float = 5,
    carry_bps: float = 0,
    *,
    data: Mapping[str, Any] | None = None,
) -> BacktestResult:
    """Backtest a series of positions in one market.

    Each position is determined at its bar's close. A change of position fills at the next open with
    that fraction of the equity, which is then held as a fixed number of units. Trading ends at the
    close of the bar after the last position, or at the last close.

    Parameters
    ----------
    bars
        The bars, as `read_bars` returns them. They are cleaned and validated as a price file is.
    positions
        Fractions of the equity from -1 (short) to 1 (long), indexed by times of ``bars``. A bar
        without a position keeps the previous position. A position on a bar that cleaning drops
        fills at the next remaining open.
    cost_bps
        The trading cost, in basis points of the value traded.
    carry_bps
        The annual cost of a short position, in basis points of its value.
    data
        The ``data.*`` settings without their prefix, such as ``{"splits": {"2024-06-10": 10}}``.

    Returns
    -------
    BacktestResult
        The trading metrics, the trades and the equity curve.

    Raises
    ------
    DataError
        If ``bars`` or ``positions`` is invalid.
    ConfigError
        If a cost or a setting in ``data`` is invalid.
    """
    settings = validate_settings(BacktestSettings, {"cost_bps": cost_bps, "carry_bps": carry_bps})
    cleaned_bars = clean_frame(bars, DEFAULT_MARKET_NAME, parse_read_keywords(data or {}))
    return backtest_positions(cleaned_bars, positions, bars, settings)
