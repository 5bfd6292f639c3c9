"""The backtest of a series of positions on one market."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsablate.arrays import FloatArray, IntArray
from tsablate.backtest.account import Account, Holdings, Prices, TradingPeriod
from tsablate.backtest.portfolio import Portfolio, PortfolioCalendar
from tsablate.config.schema import BacktestSettings
from tsablate.errors import DataError


@dataclass(frozen=True, eq=False)
class BacktestResult:
    """The metrics, trades and equity curve of a backtest.

    Returns and rates are fractions, so 0.01 is 1%. They are after transaction costs and carry,
    unless the name starts with ``gross``. An undefined metric is NaN.

    Attributes
    ----------
    total_return
        The final equity minus 1.
    sharpe
        The annualised Sharpe ratio of the per-bar returns, with a risk-free rate of 0. NaN if the
        returns are constant, or after ruin.
    max_drawdown
        The largest decline from a peak of the equity, between closes, as a positive number.
    win_rate
        The fraction of trades with a positive return. NaN without trades.
    gross_return
        ``total_return`` before transaction costs and carry.
    gross_sharpe
        ``sharpe`` before transaction costs and carry.
    turnover
        The value bought and sold per year, in multiples of equity.
    break_even_bps
        The transaction cost, in basis points, at which ``total_return`` is 0. Negative if the
        return is negative at zero cost; NaN without trades or after ruin.
    bars_per_year
        The annualisation factor of ``sharpe`` and ``turnover``, estimated from the bars' times.
    ruined
        Whether the account lost all its equity, which ends trading.
    delayed_order_count
        The number of orders delayed by a bar that was locked at a price limit.
    trades
        A row for each trade, with the columns ``entry_time``, ``exit_time``, ``side`` (1 for long,
        -1 for short), ``entry_price``, ``exit_price`` and ``net_return``. A trade lasts while the
        position stays on one side.
    equity
        The equity at each close, indexed by bar time. It is 1 at the bar of the first position.
    """

    total_return: float
    sharpe: float
    max_drawdown: float
    win_rate: float
    gross_return: float
    gross_sharpe: float
    turnover: float
    break_even_bps: float
    bars_per_year: float
    ruined: bool
    delayed_order_count: int
    trades: pd.DataFrame
    equity: pd.Series


def backtest_positions(
    bars: pd.DataFrame,
    positions: pd.Series,
    input_bars: pd.DataFrame,
    settings: BacktestSettings,
) -> BacktestResult:
    """Backtest ``positions``, each computed at its bar's close and filled at the next open.

    Parameters
    ----------
    bars
        The cleaned bars.
    positions
        Fractions of equity from -1 to 1, indexed by bar time.
    input_bars
        The bars before cleaning. A position on a dropped bar fills at the next remaining open.
    settings
        The transaction cost and the carry.

    Returns
    -------
    BacktestResult
        The metrics, trades and equity curve.

    Raises
    ------
    DataError
        If a position is out of range, duplicated, or not at a bar's time.
    """
    prices = Prices.from_bars(bars)
    has_time_index = isinstance(input_bars.index, pd.DatetimeIndex)
    input_times = _convert_to_utc(input_bars.index if has_time_index else input_bars["time"])
    rows, signals = _align_positions(prices, positions, input_times)
    period = TradingPeriod(prices, rows)
    calendar = PortfolioCalendar([period])
    net = Portfolio([Holdings(period, signals, settings.carry_bps)], calendar, settings.cost_bps)
    gross = Portfolio([Holdings(period, signals)], calendar, 0)
    return BacktestResult(
        total_return=net.total_return,
        sharpe=net.sharpe,
        max_drawdown=net.max_drawdown,
        win_rate=net.win_rate,
        gross_return=gross.total_return,
        gross_sharpe=gross.sharpe,
        turnover=net.turnover,
        break_even_bps=net.break_even_bps,
        bars_per_year=calendar.bars_per_year,
        ruined=net.is_ruined,
        delayed_order_count=net.delayed_order_count,
        trades=_build_trade_table(net.accounts[0]),
        equity=pd.Series(np.exp(net.log_equity), calendar.index, name="equity"),
    )


def _convert_to_utc(times: pd.Index | pd.Series) -> pd.DatetimeIndex:
    return pd.to_datetime(pd.DatetimeIndex(times), utc=True).as_unit("ns")


def _align_positions(
    prices: Prices, positions: pd.Series, input_times: pd.DatetimeIndex
) -> tuple[IntArray, FloatArray]:
    """Validate ``positions``, and return their rows in ``prices`` and their values."""
    if not isinstance(positions, pd.Series) or not isinstance(positions.index, pd.DatetimeIndex):
        raise DataError(
            "positions must be a Series on the bars' times: use pd.Series(values, index=bars.index)"
        )
    if positions.empty:
        raise DataError("positions is empty: pass a position from -1 to 1 for at least one bar")
    times = _convert_to_utc(positions.index)
    bar_times = prices.get_times(slice(None))
    is_unknown = ~times.isin(bar_times)
    if bar_times.isin(input_times).all():  # cleaning has not changed the dates of a night session
        is_unknown &= ~times.isin(input_times)
    values = pd.to_numeric(positions, errors="coerce").to_numpy(float, na_value=np.nan)
    for is_invalid, description in (
        (
            is_unknown,
            "does not match a bar time: use the bars' index (a time without a zone is UTC)",
        ),
        (positions.index.duplicated(), "is a duplicate for that bar: pass one position per bar"),
        (~(np.abs(values) <= 1), "is not between -1 and 1: use 0 for no position"),
    ):
        if is_invalid.any():
            index = int(is_invalid.argmax())
            raise DataError(
                f"the position {positions.iloc[index]} at {positions.index[index]} {description}"
            )
    # A position on a dropped bar replaces that of the bar before it: both fill at the same open.
    order = times.argsort()
    rows = bar_times.searchsorted(times[order], side="right") - 1
    is_latest = (np.diff(rows, append=len(bar_times)) > 0) & (rows >= 0)
    if not is_latest.any():
        raise DataError(
            f"the last position, at {times.max()}, precedes the first valid bar, at "
            f"{bar_times[0]}: pass a position for that bar or a later one"
        )
    return rows[is_latest], values[order][is_latest]


def _build_trade_table(account: Account) -> pd.DataFrame:
    holdings = account.holdings
    prices = holdings.period.prices
    first_row = holdings.period.traded_rows.start
    segments = account.trade_segments[0]
    return pd.DataFrame(
        {
            "entry_time": prices.get_times(first_row + holdings.entry_bars[segments]),
            "exit_time": prices.get_times(first_row + account.exit_bars),
            "side": np.sign(holdings.positions[segments]).astype(int),
            "entry_price": holdings.entry_prices[segments],
            "exit_price": account.exit_prices,
            "net_return": account.trade_returns,
        }
    )
