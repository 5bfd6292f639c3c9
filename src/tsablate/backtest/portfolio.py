"""A portfolio of one account for each market, with equal initial equity and no rebalancing."""

from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np
import pandas as pd
import scipy

from tsablate.arrays import FloatArray
from tsablate.backtest.account import BASIS_POINT, Holdings, TradingPeriod
from tsablate.backtest.annualisation import compute_annual_sharpe, estimate_bars_per_year
from tsablate.durations import WEEK

_MIN_LOG_WEALTH = -1e9  # replaces log(0), because the root finder needs finite values


class PortfolioCalendar:
    """The union of the times at which ``periods`` are marked to market."""

    def __init__(self, periods: Sequence[TradingPeriod]) -> None:
        self._periods = periods
        self.times = _merge_times([period.equity_times for period in periods])

    @property
    def index(self) -> pd.DatetimeIndex:
        """The times as a UTC index."""
        return pd.DatetimeIndex(self.times, name="time").tz_localize("UTC")

    @cached_property
    def bars_per_year(self) -> float:
        """The annual rate of the times or, if they span under a week, of the trailing week."""
        end = self.times[-1]
        week_start = end - WEEK.to_timedelta64()
        if len(self.times) < 2 or self.times[0] <= week_start:
            return estimate_bars_per_year(self.times)
        # A period shorter than a week gives a biased proportion of nights and weekends.
        histories = [period.prices.times for period in self._periods]
        week = np.array([week_start, end])
        times = _merge_times(
            [history[slice(*history.searchsorted(week, side="right"))] for history in histories]
        )
        if any(history[0] <= week_start for history in histories):
            times = np.append(week_start, times)
        return estimate_bars_per_year(times)

    def align_values(self, period: TradingPeriod, values: FloatArray) -> FloatArray:
        """Forward-fill ``values``, one for each close of ``period``, to all the calendar's times.

        Times before ``period`` are filled with ``values[0]``.
        """
        if len(values) == len(self.times):
            return values
        indices = np.searchsorted(self.times, period.equity_times)
        return np.repeat(values, np.diff(indices[1:], prepend=0, append=len(self.times)))


def _merge_times(times: Sequence[np.ndarray]) -> np.ndarray:
    return times[0] if len(times) == 1 else np.sort(pd.unique(np.concatenate(times)))


class Portfolio:
    """Accounts whose mean equity is the portfolio's equity.

    Returns and rates are fractions. An undefined metric is NaN.

    Parameters
    ----------
    holdings
        One for each market.
    calendar
        The calendar of the holdings' periods.
    cost_bps
        The cost of each fill, in basis points of its value.
    """

    def __init__(
        self, holdings: Sequence[Holdings], calendar: PortfolioCalendar, cost_bps: float
    ) -> None:
        self.holdings = holdings
        self.calendar = calendar
        self.accounts = [market_holdings.build_account(cost_bps) for market_holdings in holdings]

    @cached_property
    def log_equity(self) -> FloatArray:
        """The log equity at the calendar's times: initially 0; -inf if all accounts are ruined."""
        curves = (
            self.calendar.align_values(account.holdings.period, account.log_equity)
            for account in self.accounts
        )
        return reduce(np.logaddexp, curves) - np.log(len(self.accounts))

    @property
    def is_ruined(self) -> bool:
        """Whether every account lost all its equity."""
        return all(account.is_ruined for account in self.accounts)

    @cached_property
    def log_returns(self) -> FloatArray:
        """The log return at each time after the first; NaN after ruin."""
        with np.errstate(invalid="ignore"):
            return np.diff(self.log_equity)

    @property
    def total_return(self) -> float:
        """The final equity minus 1."""
        final_log_equities = [account.log_equity[-1] for account in self.accounts]
        return float(np.expm1(_compute_log_mean_exp(final_log_equities)))

    @cached_property
    def sharpe(self) -> float:
        """The annualised Sharpe ratio; NaN after ruin, where the mean return may be positive."""
        returns = np.expm1(self.log_returns)
        if len(returns) < 2 or self.is_ruined:
            return np.nan
        bars_per_year = self.calendar.bars_per_year
        return float(compute_annual_sharpe(returns.mean(), returns.std(ddof=1), bars_per_year))

    @property
    def max_drawdown(self) -> float:
        """The largest decline from a peak of the equity, as a positive number."""
        log_drawdown = np.min(self.log_equity - np.maximum.accumulate(self.log_equity))
        return abs(float(np.expm1(log_drawdown)))

    @property
    def trade_count(self) -> int:
        """The number of trades in all accounts."""
        return sum(len(account.trade_returns) for account in self.accounts)

    @property
    def delayed_order_count(self) -> int:
        """The number of orders delayed by a locked price limit."""
        return sum(holdings.delayed_order_count for holdings in self.holdings)

    @property
    def win_rate(self) -> float:
        """The fraction of trades with a positive return."""
        win_count = sum(np.count_nonzero(account.trade_returns > 0) for account in self.accounts)
        return win_count / self.trade_count if self.trade_count else np.nan

    @property
    def turnover(self) -> float:
        """The value bought and sold per year, in multiples of the equity at each entry."""
        value = np.mean([account.traded_value for account in self.accounts])
        bar_count = len(self.calendar.times) - 1
        return float(value * self.calendar.bars_per_year / bar_count) if bar_count else np.nan

    @property
    def break_even_bps(self) -> float:
        """The transaction cost at which the total return is zero.

        Negative if the return before transaction costs is negative; NaN with no trades or on ruin.
        """

        def compute_log_wealth(cost: float) -> float:
            log_wealths = [holdings.compute_log_wealth(cost) for holdings in self.holdings]
            return max(_compute_log_mean_exp(log_wealths), _MIN_LOG_WEALTH)

        if not self.trade_count or compute_log_wealth(0) == _MIN_LOG_WEALTH:
            return np.nan
        # Wealth decreases with the cost, so the root is unique within ±100% of the traded value.
        max_cost = 1 - 1e-12
        if compute_log_wealth(-max_cost) * compute_log_wealth(max_cost) > 0:
            return np.nan
        cost = scipy.optimize.brentq(compute_log_wealth, -max_cost, max_cost, xtol=1e-16)
        return float(cost / BASIS_POINT)

    @property
    def share_long(self) -> float:
        """The fraction of traded bars with a long position."""
        return self._compute_exposure(1)

    @property
    def share_short(self) -> float:
        """The fraction of traded bars with a short position."""
        return self._compute_exposure(-1)

    def _compute_exposure(self, side: int) -> float:
        bar_count = sum(holdings.period.bar_count for holdings in self.holdings)
        exposed_count = sum(
            holdings.lengths @ (np.sign(holdings.positions) == side) for holdings in self.holdings
        )
        return float(exposed_count / bar_count) if bar_count else np.nan


def _compute_log_mean_exp(log_values: Sequence[float]) -> float:
    return float(np.logaddexp.reduce(log_values) - np.log(len(log_values)))
