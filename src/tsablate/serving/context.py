"""The other markets that a saved version's features may read, from the bars passed to predict."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from tsablate.data.bars import check_bars, describe_bar_size, format_bar_size, format_time
from tsablate.data.markets import Markets
from tsablate.errors import InputError
from tsablate.preprocessing.cross_market import MarketContext, MarketView
from tsablate.preprocessing.features import select_feature_inputs
from tsablate.serving import expiry
from tsablate.serving.saved_models import SavedVersion
from tsablate.text_formatting import format_truncated_list


@dataclass(frozen=True)
class LiveContext:
    """The markets of one prediction call.

    Features can read only the study's markets, since adding markets would change the features.
    """

    saved: SavedVersion
    markets: Markets
    all_closed: bool
    modified_times: Mapping[str, pd.Timestamp]

    @property
    def predicted_markets(self) -> list[str]:
        """The sorted names of the markets, excluding those that are only feature inputs."""
        input_only = self.saved.context.keys() - self.saved.markets.keys()
        if self.saved.settings.pooling == "shared" or self.markets.keys() <= input_only:
            return sorted(self.markets)
        return sorted(self.markets.keys() - input_only)

    def select_closed_bars(
        self, name: str, bars: pd.DataFrame, bar_size: pd.Timedelta, now: pd.Timestamp
    ) -> pd.DataFrame:
        """Drop the unfinished last bars of market ``name``, unless ``all_closed`` is set."""
        closed_count = expiry.count_closed_bars(
            bars.index, bar_size, now, self.modified_times.get(name)
        )
        return bars if self.all_closed else bars.iloc[:closed_count]

    def get_market_view(self, name: str, closed_bars: pd.DataFrame) -> MarketView | None:
        """Return the `MarketView` of market ``name``, or None if no feature reads other markets."""
        study_names = list(self.saved.context)
        if not study_names:
            return None
        if len(study_names) == 1:  # a single market may have any name
            return MarketView(self._create_context({study_names[0]: closed_bars}), study_names[0])
        if name in self._context.markets:
            return MarketView(self._context, name)
        return MarketView(self._create_context({**self._context.markets, name: closed_bars}), name)

    @property
    def _bar_size(self) -> pd.Timedelta:
        return next(iter(self.saved.markets.values())).spacing.bar_size

    def _create_context(self, markets: Markets) -> MarketContext:
        saved = self.saved
        return MarketContext(markets, saved.context, saved.simultaneous_close, self._bar_size.value)

    @cached_property
    def _context(self) -> MarketContext:
        now = pd.Timestamp.now("UTC")
        valid_markets = {}
        for name in self.markets.keys() & self.saved.context.keys():
            with suppress(InputError):  # each feature that reads the market then reports it
                bars = check_bars(self.markets[name])
                bars = select_feature_inputs(bars, self.saved.settings.features)
                bars = self.select_closed_bars(name, bars, self._bar_size, now)
                if describe_bar_size(bars.index.asi8) == format_bar_size(self._bar_size):
                    valid_markets[name] = bars
        return self._create_context(valid_markets)


def has_different_start(view: MarketView | None, saved: SavedVersion) -> bool:
    """Return whether a market that a feature has read starts at another bar than in the study."""
    return view is not None and any(
        view.context.markets[name].index[0] != saved.context[name] for name in view.accessed_markets
    )


def describe_stale_markets(view: MarketView | None, bars: pd.DataFrame) -> str | None:
    """Describe the markets that a feature has read and that end before ``bars``, if any.

    This is a note and not an error, since a closed market is indistinguishable from a stale file.
    """
    if view is None:
        return None
    last_time = bars.index[-1]
    schedules = {name: view.context.get_schedule(name) for name in sorted(view.accessed_markets)}
    stale_markets = [name for name in schedules if schedules[name].closes[-1] <= last_time.value]
    if not stale_markets:
        return None
    return (
        f"A feature reads {format_truncated_list(stale_markets)}, whose bars end before "
        f"{format_time(last_time, with_zone=True)}. Unless trading had stopped, bring them up to "
        "date."
    )
