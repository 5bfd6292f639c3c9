"""Markets before and after cleaning, and the `MarketSet` that `read_prices` returns."""

import re
import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Self

import pandas as pd

from tsablate.data.bars import describe_bar_size
from tsablate.data.cleaning.provenance import CleaningRecord
from tsablate.data.duplicates import check_no_duplicates
from tsablate.data.loading.market_settings import check_splits_name_markets
from tsablate.data.readers.market_rows import MarketRows
from tsablate.data.readers.parsed_file import ParsedFile
from tsablate.data.readers.parsing.tickers import check_misspelled_tickers
from tsablate.errors import DataError, InputError, raise_market_errors
from tsablate.text_formatting import format_truncated_list

_MIN_BARS_FOR_SIZE = 5  # with fewer, the modal step may be a weekend
# The variable parts of a message template: locations, numbers and plurals.
_VARIABLE_PARTS = re.compile(r"\(first: .*\)|(?<=files), .*|\d[\d,.: -]*|s\b")


@dataclass(frozen=True)
class ParsedMarket:
    """The input of the cleaning step for one market."""

    name: str
    aliases: tuple[str, ...]  # the names by which data.splits and data.real_moves may refer to it
    rows: MarketRows
    file: ParsedFile
    # The local date, or NaT, by UTC time. It includes the rows without prices, which ``rows``
    # omits. None if there are neither such rows nor local times.
    source_dates: pd.Series | None = None
    is_whole_input: bool = False  # read as with data.path=, so every note concerns the file
    record: CleaningRecord | None = None  # of a DataFrame that has been cleaned before
    frame: pd.DataFrame | None = None  # a DataFrame in the standard layout, with all its columns


@dataclass(frozen=True)
class LoadedMarket:
    """One market's cleaned bars, and the diagnostics of their source."""

    bars: pd.DataFrame  # UTC index; open, high, low, close, volume, then the extra columns
    notes: list[str]  # the detected layout, the dropped and adjusted rows, and the gaps
    warnings: list[str]
    market_messages: list[str]  # the notes and warnings that do not concern the whole file
    has_local_times: bool  # the source has its times in a zone other than UTC
    modified_time: pd.Timestamp | None  # of the file that contains the last row
    local_dates: pd.Series | None  # by UTC time, if the source's times have a UTC offset

    def get_source_dates(self) -> pd.Series:
        """Return the local date, or NaT, of each bar and dropped row, indexed by UTC time."""
        times = self.bars.index
        if record := CleaningRecord.from_frame(self.bars):
            times = times.union(pd.to_datetime(record.decode_dropped_times(), utc=True))
        if self.local_dates is None:
            return pd.Series(pd.NaT, times, dtype="datetime64[ns]")
        return self.local_dates.reindex(times)


@dataclass
class MarketSet:
    """The markets of one input, sorted by name. Each is in either ``markets`` or ``errors``."""

    markets: dict[str, LoadedMarket] = field(default_factory=dict)
    errors: dict[str, InputError] = field(default_factory=dict)
    tickers: Collection[str] = ()  # of the whole input, even if data.ticker does not select them
    input_warnings: list[str] = field(default_factory=list)  # not specific to one market
    empty_markets: list[str] = field(default_factory=list)  # a wide table's empty columns
    unnamed_splits: dict[str, float] = field(default_factory=dict)  # applied to every market
    is_stored: bool = False  # a study's bars.parquet, which has been validated

    @property
    def bars(self) -> dict[str, pd.DataFrame]:
        """The bars by market."""
        return {name: market.bars for name, market in self.markets.items()}

    @property
    def notes(self) -> list[str]:
        """The notes of all markets, with similar ones merged."""
        return _merge_messages({name: market.notes for name, market in self.markets.items()})

    @property
    def warnings(self) -> list[str]:
        """The warnings about the input and about all markets, with similar ones merged."""
        by_market = {name: market.warnings for name, market in self.markets.items()}
        return self.input_warnings + _merge_messages(by_market)

    @property
    def has_local_times(self) -> bool:
        """Whether any source has its times in a zone other than UTC."""
        return any(market.has_local_times for market in self.markets.values())

    @property
    def modified_times(self) -> dict[str, pd.Timestamp]:
        """The modification time of the file with each market's last row. DataFrames have none."""
        markets = self.markets.items()
        return {name: market.modified_time for name, market in markets if market.modified_time}

    def validate_markets(self) -> Self:
        """Check that all markets were read and can be analysed together, and return the set.

        Raises
        ------
        InputError
            One error that lists the markets with an error or with a non-modal bar size.
            Also if a split names no market, or if two markets appear to be duplicates.
        """
        names = self.markets.keys() | self.errors.keys()
        if not names:
            raise DataError(f"there are no prices of {format_truncated_list(self.empty_markets)}")
        if not self.is_stored:
            check_splits_name_markets(self.unnamed_splits, names)
        errors = self.errors | self._find_bar_size_errors()
        raise_market_errors(dict(sorted(errors.items())), len(names))
        if not self.is_stored:
            check_no_duplicates(self.bars)
            check_misspelled_tickers(self.bars)
        return self

    def _find_bar_size_errors(self) -> dict[str, InputError]:
        sizes = {
            name: describe_bar_size(bars.index.asi8)
            for name, bars in self.bars.items()
            if len(bars) >= _MIN_BARS_FOR_SIZE
        }
        modal_size = statistics.mode(sizes.values() or [""])
        examples = format_truncated_list([name for name in sizes if sizes[name] == modal_size], 3)
        return {
            name: DataError(
                f"the bar size is {size}, but {modal_size} in {examples}. "
                "Keep markets of one bar size"
            )
            for name, size in sizes.items()
            if size != modal_size
        }


def _merge_messages(messages_by_market: Mapping[str, list[str]]) -> list[str]:
    """Return one line per message template: the first market's, and the other markets' names."""
    if len(messages_by_market) == 1:
        return list(*messages_by_market.values())
    groups = defaultdict[str, dict[str, str]](dict)
    for name, messages in messages_by_market.items():
        for message in messages:
            groups[_VARIABLE_PARTS.sub("", message)].setdefault(name, message)
    return [_format_group(group, len(messages_by_market)) for group in groups.values()]


def _format_group(messages: Mapping[str, str], market_count: int) -> str:
    first_name, *other_names = messages
    if len(set(messages.values())) > 1:
        return (
            f"{first_name}: {messages[first_name]}. Likewise {format_truncated_list(other_names)}"
        )
    if len(messages) == market_count:
        return messages[first_name]
    return f"{format_truncated_list(list(messages))}: {messages[first_name]}"
