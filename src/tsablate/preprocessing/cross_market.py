"""The ``markets`` argument of a feature function: other markets' bars that have already closed."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from tsablate.arrays import IntArray
from tsablate.data.bars import find_modal_step
from tsablate.data.markets import DEFAULT_MARKET_NAME, Markets
from tsablate.durations import DAY
from tsablate.errors import ConfigError
from tsablate.preprocessing.splits import to_epoch_nanoseconds

# Months and daylight saving days vary in length by a fraction below 1 / _TOLERANCE_DIVISOR.
_TOLERANCE_DIVISOR = 8


def has_markets_parameter(function: Callable[..., Any]) -> bool:
    """Return whether a feature function has a parameter named ``markets`` after its first."""
    try:
        return "markets" in list(inspect.signature(function).parameters)[1:]
    except (TypeError, ValueError):  # it has no signature
        return False


class BarSchedule:
    """The start and close times of a market's bars, in nanoseconds since the epoch.

    A bar closes after one bar size, or at the next bar's start if that is earlier.

    Parameters
    ----------
    bars
        The market's bars.
    step
        The bar size in nanoseconds. By default, it is inferred from ``bars``.
    """

    def __init__(self, bars: pd.DataFrame, step: int | None = None) -> None:
        self.starts = to_epoch_nanoseconds(bars.index)
        if step is None:
            step = find_modal_step(self.starts) if len(bars) > 1 else 0
        durations = np.diff(self.starts, append=self.starts[-1] + step).clip(max=step)
        self.closes: IntArray = self.starts + durations
        self.tolerance = step // _TOLERANCE_DIVISOR
        self.is_daily_or_longer = step >= DAY.value - DAY.value // _TOLERANCE_DIVISOR
        self.truncated_rows: IntArray = np.flatnonzero(durations < step - self.tolerance)


class MarketContext:
    """The markets that feature functions can read, with cached schedules and column selections.

    Parameters
    ----------
    markets
        The available bars, by market.
    names
        The names of the study's markets, including any without bars. By default, those of
        ``markets``.
    simultaneous_close
        The setting ``data.simultaneous_close``.
    step
        The bar size in nanoseconds. By default, it is inferred for each market.
    """

    def __init__(
        self,
        markets: Markets,
        names: Collection[str] | None = None,
        simultaneous_close: bool | None = None,
        step: int | None = None,
    ) -> None:
        self.markets = markets
        self.simultaneous_close = simultaneous_close
        self.names = dict.fromkeys(sorted(markets if names is None else names))
        self._schedules: dict[str, BarSchedule] = {}
        self._selected_bars: dict[object, pd.DataFrame] = {}
        self._step = step

    def get_schedule(self, name: str) -> BarSchedule:
        """Return the schedule of the market ``name``."""
        if name not in self._schedules:
            self._schedules[name] = BarSchedule(self.markets[name], self._step)
        return self._schedules[name]

    def get_bars(self, name: str, columns: tuple[str, ...]) -> pd.DataFrame:
        """Return ``columns`` of the bars of the market ``name``."""
        if (name, columns) not in self._selected_bars:
            self._selected_bars[name, columns] = self.markets[name][list(columns)]
        return self._selected_bars[name, columns]


@dataclass(frozen=True)
class MarketView:
    """The market whose features are computed, and a record of the other markets that they read."""

    context: MarketContext
    name: str
    accessed_markets: set[str] = field(default_factory=set)

    @classmethod
    def from_single_market(cls, bars: pd.DataFrame) -> Self:
        """Create the view of ``bars`` in a context with no other market."""
        return cls(MarketContext({DEFAULT_MARKET_NAME: bars}), DEFAULT_MARKET_NAME)


class OtherMarkets(Mapping[str, pd.DataFrame]):
    """The other markets' bars, truncated on access at the close of the last of ``bars``.

    Iteration omits the current market, but its name maps to ``bars``, so that ``markets["BTC"]``
    also works for BTC.
    """

    def __init__(self, view: MarketView, bars: pd.DataFrame) -> None:
        self._view = view
        self._bars = bars
        self._columns = tuple(bars.columns)
        self._names = [name for name in view.context.names if name != view.name]
        schedule = view.context.get_schedule(view.name)
        first_row, last_row = schedule.starts.searchsorted(
            to_epoch_nanoseconds(bars.index[[0, -1]])
        )
        # If ``bars`` is truncated at its start, the other markets are too.
        self._first_start = schedule.starts[first_row] if first_row else np.iinfo(np.int64).min
        self._last_start = schedule.starts[last_row]
        self._last_close = schedule.closes[last_row] + schedule.tolerance
        self._is_daily_or_longer = schedule.is_daily_or_longer

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._view.context.names

    def __getitem__(self, name: str) -> pd.DataFrame:
        context = self._view.context
        if name not in self:
            raise KeyError(name)
        if name == self._view.name:
            return self._bars.copy()
        self._view.accessed_markets.add(name)
        if self._is_daily_or_longer and context.simultaneous_close is None:
            raise ConfigError(
                f"reading the market {name} needs data.simultaneous_close, because the dates of "
                "daily or longer bars do not show when each market closes. Set "
                "data.simultaneous_close=true if all the markets close at the same time. "
                "Otherwise set data.simultaneous_close=false, and use only another market's "
                'earlier bars, as with shift(1, freq="D")'
            )
        schedule = context.get_schedule(name)
        max_close = self._last_close
        if self._is_daily_or_longer and not context.simultaneous_close:
            max_close = self._last_start + schedule.tolerance
        start = schedule.starts.searchsorted(self._first_start)
        stop = min(
            schedule.starts.searchsorted(self._last_start, side="right"),
            schedule.closes.searchsorted(max_close, side="right"),
        )
        # pandas slices are copy-on-write, so a feature function cannot modify the market.
        return context.get_bars(name, self._columns).iloc[start:stop]
