"""The backtest of one market, on arrays: from signals to holdings to an account."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsablate.arrays import BoolArray, FloatArray, IntArray
from tsablate.backtest.annualisation import YEAR
from tsablate.backtest.price_limits import delay_blocked_orders, detect_limit_locks

BASIS_POINT = 1e-4
_SENTINEL_POSITION = 2  # differs from every position, so that the first bar starts a segment


@dataclass(frozen=True)
class Prices:
    """Validated bars as arrays of equal length. Times are UTC."""

    times: NDArray[np.datetime64]
    open: FloatArray
    high: FloatArray
    close: FloatArray
    # If `volume` or `is_flat` is None, the detection of price limit locks is disabled.
    volume: FloatArray | None = None
    is_flat: BoolArray | None = None  # the high equals the low

    @classmethod
    def from_bars(cls, bars: pd.DataFrame) -> Self:
        """Convert validated ``bars``, extending each bar's range to include its open and close."""
        opens = bars["open"].to_numpy(float)
        closes = bars["close"].to_numpy(float)
        highs = np.maximum.reduce([opens, bars["high"].to_numpy(float), closes])
        lows = np.minimum.reduce([opens, bars["low"].to_numpy(float), closes])
        volumes = bars["volume"].to_numpy(float)
        return cls(_to_datetime64(bars.index), opens, highs, closes, volumes, highs == lows)

    def find_rows(self, times: pd.Index | pd.Series) -> IntArray:
        """Find the row of each of ``times``, or -1 if there is no such bar. Naive times are UTC."""
        query_times = _to_datetime64(times)
        rows = np.searchsorted(self.times, query_times).clip(max=len(self.times) - 1)
        return np.where(self.times[rows] == query_times, rows, -1)

    def get_times(self, rows: IntArray | slice) -> pd.DatetimeIndex:
        """Return the times of ``rows`` as a UTC index."""
        return pd.DatetimeIndex(self.times[rows], name="time").tz_localize("UTC")


def _to_datetime64(times: pd.Index | pd.Series) -> NDArray[np.datetime64]:
    return pd.DatetimeIndex(times).to_numpy("datetime64[ns]")


class TradingPeriod:
    """The range of bars traded by a series of signals.

    Parameters
    ----------
    prices
        The market's bars.
    signal_rows
        The rows at whose closes the signals occur; ascending, and not empty.
    max_signal_age
        A signal applies until the next one, for at most this number of bars.
    """

    def __init__(
        self, prices: Prices, signal_rows: IntArray, max_signal_age: float = np.inf
    ) -> None:
        start = int(signal_rows[0])
        stop = min(int(signal_rows[-1]) + 2, len(prices.times))
        self.prices = prices
        self.traded_rows = slice(start + 1, stop)
        self.equity_rows = slice(start, stop)  # equity starts at the first signal's close
        self.equity_times = prices.times[self.equity_rows]  # equity is marked at these bars' closes
        self.bar_count = stop - start - 1
        # For each traded bar: the index of the latest signal, and whether that is still active.
        signal_durations = np.diff(signal_rows, append=stop - 1)
        self.signal_indices = np.repeat(np.arange(len(signal_rows)), signal_durations)
        signal_ages = np.arange(start, stop - 1) - signal_rows[self.signal_indices]
        self.has_active_signal = signal_ages < max_signal_age

    @property
    def year_fractions(self) -> FloatArray:
        """The years from each traded bar's open to the next open; the median for the last bar."""
        steps = np.diff(self.equity_times) / YEAR
        return np.append(steps[1:], np.median(steps)) if len(steps) else steps

    @cached_property
    def lock_directions(self) -> NDArray[np.int8]:
        """For each traded bar: +1 at a locked upper price limit, -1 at a lower one, else 0."""
        prices = self.prices
        if prices.volume is None or prices.is_flat is None:
            return np.zeros(self.bar_count, np.int8)
        rows = self.equity_rows
        return detect_limit_locks(prices.close[rows], prices.volume[rows], prices.is_flat[rows])


class Holdings:
    """A trading period split into segments of constant position, before transaction costs.

    A position is a fraction of the equity at its fill, and is then held as a fixed number of units.
    A segment's values are per unit of that equity. Flat segments are included.

    Parameters
    ----------
    period
        The traded bars.
    signals
        The target position of each signal, from -1 to 1.
    carry_bps
        The annual cost of a short position, in basis points of its value.
    """

    def __init__(self, period: TradingPeriod, signals: FloatArray, carry_bps: float = 0) -> None:
        self.period = period
        opens = period.prices.open[period.traded_rows]
        closes = period.prices.close[period.traded_rows]
        targets = signals[period.signal_indices] * period.has_active_signal
        bar_positions, self.delayed_order_count = delay_blocked_orders(
            targets, opens, period.lock_directions
        )
        bar_count = len(bar_positions)

        # One value for each segment. Bar indices count from the first traded bar.
        self.entry_bars = np.flatnonzero(np.diff(bar_positions, prepend=_SENTINEL_POSITION))
        self.lengths = np.diff(self.entry_bars, append=bar_count)
        self.exit_bars = np.minimum(self.entry_bars + self.lengths, bar_count - 1)
        self.positions = bar_positions[self.entry_bars]
        self.entry_prices = opens[self.entry_bars]
        self.exit_prices = np.concatenate([self.entry_prices[1:], closes[-1:]])

        bar_entry_prices = np.repeat(self.entry_prices, self.lengths)
        equity_after_carry = np.ones(bar_count)
        if carry_bps:  # charged on a short position's value at each open
            rates = carry_bps * BASIS_POINT * period.year_fractions
            carry = rates * np.maximum(-bar_positions, 0) * opens / bar_entry_prices
            cumulative_carry = np.cumsum(carry)
            carry_before_entry = (cumulative_carry - carry)[self.entry_bars]
            equity_after_carry -= cumulative_carry - np.repeat(carry_before_entry, self.lengths)
        self.relative_equity = equity_after_carry + bar_positions * (closes / bar_entry_prices - 1)
        price_ratios = self.exit_prices / self.entry_prices
        last_bars = self.entry_bars + self.lengths - 1
        self.growth = equity_after_carry[last_bars] + self.positions * (price_ratios - 1)

        # Only the change in position is traded. Each order is a buy (+1) or a sale (-1), and its
        # value is split between the segment that ends and the one that starts.
        next_positions = np.append(self.positions[1:], 0)
        order_sides = np.sign(next_positions * self.growth - self.positions * price_ratios)
        self.exit_values = -order_sides * self.positions * price_ratios
        entry_sides = np.append(np.sign(self.positions[:1]), order_sides[:-1])
        self.entry_values = entry_sides * self.positions

        # The price at which a short position has lost all equity.
        with np.errstate(divide="ignore", invalid="ignore"):
            zero_equity_prices = bar_entry_prices * (1 - equity_after_carry / bar_positions)
        self.liquidation_prices = np.where(bar_positions < 0, zero_equity_prices, np.inf)
        is_liquidated = period.prices.high[period.traded_rows] >= self.liquidation_prices
        self.liquidation_bar = int(is_liquidated.argmax()) if is_liquidated.any() else None

    def build_account(self, cost_bps: float) -> "Account":
        """Build the account in which each fill costs ``cost_bps`` basis points of its value."""
        cost = cost_bps * BASIS_POINT
        proceeds = self.growth - cost * self.exit_values
        ruin_segment, ruin_bar = self._find_ruin(proceeds)
        # With equity E, the purchased value V satisfies V + cost * V = E.
        log_entry_fees = np.log1p(cost * self.entry_values)
        with np.errstate(divide="ignore", invalid="ignore"):  # only after ruin, and reset below
            log_growth = np.log(proceeds) - log_entry_fees
            log_exit_equity = np.cumsum(log_growth)
            log_entry_equity = np.concatenate([[0.0], log_exit_equity])[:-1] - log_entry_fees
            log_bar_equity = np.repeat(log_entry_equity, self.lengths)
            log_bar_equity += np.log(self.relative_equity)
        log_equity = np.concatenate([[0.0], log_bar_equity[:-1], log_exit_equity[-1:]])
        if ruin_bar is not None:
            log_equity[ruin_bar + 1 :] = -np.inf
            log_growth = np.append(log_growth[:ruin_segment], -np.inf)
        return Account(self, cost, log_equity, log_growth, ruin_bar)

    def compute_log_wealth(self, cost: float) -> float:
        """Compute only the final log equity, at a ``cost`` that is a fraction of traded value."""
        proceeds = self.growth - cost * self.exit_values
        if self.liquidation_bar is not None or np.any(np.minimum(self.growth, proceeds) <= 0):
            return -np.inf
        return float(np.log(proceeds / (1 + cost * self.entry_values)).sum())

    def _find_ruin(self, proceeds: FloatArray) -> tuple[int, int] | tuple[None, None]:
        """Find the first (segment, bar) in which all equity is lost, intrabar or at an exit."""
        ruins = [
            (int(segment), int(self.exit_bars[segment]))
            for segment in np.flatnonzero(proceeds <= 0)
        ]
        if self.liquidation_bar is not None:
            segment = int(np.searchsorted(self.entry_bars, self.liquidation_bar, side="right")) - 1
            ruins.append((segment, self.liquidation_bar))
        return min(ruins) if ruins else (None, None)


@dataclass(frozen=True)
class Account:
    """Holdings at one transaction cost. Equity is stored as its log, which cannot overflow.

    A *trade* is a sequence of consecutive segments on the same side, long or short.
    """

    holdings: Holdings
    cost: float  # a fraction of traded value
    log_equity: FloatArray  # (traded bars + 1,): 0, then at each close; -inf after ruin
    log_growth: FloatArray  # for each segment up to any ruin, after costs
    ruin_bar: int | None  # an index into the traded bars

    @property
    def is_ruined(self) -> bool:
        """Whether the account lost all its equity."""
        return self.ruin_bar is not None

    @cached_property
    def trade_segments(self) -> tuple[IntArray, IntArray]:
        """The indices of each trade's first segment, and those of its last."""
        sides = np.sign(self.holdings.positions[: len(self.log_growth)])
        first_segments = np.flatnonzero(np.diff(sides, prepend=_SENTINEL_POSITION))
        last_segments = np.append(first_segments, len(sides))[1:] - 1
        is_trade = sides[first_segments] != 0
        return first_segments[is_trade], last_segments[is_trade]

    @cached_property
    def trade_returns(self) -> FloatArray:
        """Each trade's return after costs, as a fraction."""
        # The flat segments between trades have a log growth of 0.
        return np.expm1(np.add.reduceat(self.log_growth, self.trade_segments[0]))

    @property
    def traded_value(self) -> float:
        """The value bought and sold, in multiples of the equity at each segment's start."""
        segment_count = len(self.log_growth)
        entry_values = self.holdings.entry_values[:segment_count]
        exit_values = self.holdings.exit_values[:segment_count].copy()
        if self.is_ruined:
            exit_values[-1] *= self.exit_prices[-1] / self.holdings.exit_prices[segment_count - 1]
        return float(np.sum((entry_values + exit_values) / (1 + self.cost * entry_values)))

    @property
    def exit_bars(self) -> IntArray:
        """Each trade's exit, as an index into the traded bars."""
        bars = self.holdings.exit_bars[self.trade_segments[1]]
        if self.ruin_bar is not None:
            bars[-1] = self.ruin_bar
        return bars

    @property
    def exit_prices(self) -> FloatArray:
        """Each trade's exit price. A liquidation fills at max(liquidation price, open)."""
        holdings = self.holdings
        prices = holdings.exit_prices[self.trade_segments[1]]
        bar = self.ruin_bar
        if bar is not None and bar == holdings.liquidation_bar:
            segment = len(self.log_growth) - 1
            if bar < holdings.entry_bars[segment] + holdings.lengths[segment]:
                open_price = holdings.period.prices.open[holdings.period.traded_rows][bar]
                prices[-1] = max(holdings.liquidation_prices[bar], open_price)
        return prices
