"""The update of one bar file with the periods that it does not yet contain."""

import calendar
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

from tsablate.data.bars import check_bars, format_time
from tsablate.data.download import bar_file, base
from tsablate.data.download.base import Timeframe
from tsablate.data.download.exchange import ExchangeSource
from tsablate.data.download.yahoo import YahooSource
from tsablate.data.readers.parsing.files import MAX_ROWS
from tsablate.errors import ConfigError, DataError

DEFAULT_BAR_COUNT = 10_000
_OVERLAP_BAR_COUNT = 5
_MIN_TIME = pd.Timestamp("1900-01-01", tz="UTC")

Period = tuple[pd.Timestamp, pd.Timestamp]


def build_file_stem(*words: str, timeframe: str = "") -> str:
    """Join ``words`` and ``timeframe`` into a portable file name without a suffix."""
    # 1m and 1M would collide on a case-insensitive file system.
    name = "-".join(filter(None, [*words, timeframe.replace("M", "mo")]))
    return re.sub(r"[^\w.^=-]+", "-", name)


class BarFileUpdate:
    """The download of one symbol's closed bars into a new or existing CSV file.

    The constructor validates the arguments and the file. `update_file` downloads and writes.

    Parameters
    ----------
    symbol
        The market's symbol at the source.
    on_progress
        Called with a status line during the download.
    source
        A ccxt exchange id, or ``yahoo``.
    timeframe
        The bar size, such as ``1h``.
    since, until
        ISO 8601 bounds of the bars' open times, UTC by default; ``until`` is exclusive. Without
        ``since``, an existing file is extended, and a new file covers `DEFAULT_BAR_COUNT` bars.
    out
        The file's path. By default it is in ``data/``.

    Attributes
    ----------
    path
        The file.
    saved_bars
        The file's bars before the update, or None if the file is new.
    """

    def __init__(
        self,
        symbol: str,
        on_progress: Callable[[str], None],
        *,
        source: str,
        timeframe: str,
        since: str | None,
        until: str | None,
        out: str | None,
    ) -> None:
        self._symbol = symbol
        self._source_name = source.lower()
        self._timeframe = Timeframe(timeframe)
        stem = build_file_stem(self._source_name, symbol.upper(), timeframe=timeframe)
        self.path = Path(out or f"data/{stem}.csv").expanduser()
        self.saved_bars = bar_file.load_saved_bars(self.path, self._timeframe)
        self._start, self._end = _resolve_period(since, until, self._timeframe, self.saved_bars)
        self._source: YahooSource | ExchangeSource
        if self._source_name == "yahoo":
            saved = self.saved_bars
            week_start = calendar.MONDAY if saved is None else saved.index[-1].weekday()
            self._source = YahooSource(symbol, self._timeframe, week_start)
        else:
            self._source = ExchangeSource(self._source_name, symbol, self._timeframe, on_progress)

    def update_file(self) -> pd.DataFrame:
        """Download the missing bars, write the file if it changes, and return all its bars."""
        periods = self._list_missing_periods()
        bars = pd.concat([self._source.download_bars(*period) for period in periods])
        bars = bars[~bars.index.duplicated()].sort_index()
        if self.saved_bars is not None:
            rescale = self._source.revises_history
            bars = bar_file.merge_bars(self.saved_bars, bars, self.path, self._timeframe, rescale)
        elif bars.empty:
            raise DataError(
                f"{self._source_name} returned no closed {self._timeframe.name} bars of "
                f"{self._symbol} from {format_time(self._start)} to {format_time(self._end)}. Some "
                "sources keep only recent bars: try other dates or a longer --timeframe"
            )
        bars = check_bars(bars)
        if not bars.equals(self.saved_bars):
            bar_file.save_bars(bars, self.path)
        return bars

    def _list_missing_periods(self) -> list[Period]:
        """List the periods before and after the file, with an overlap to verify the market."""
        if self.saved_bars is None:
            return [(self._start, self._end)]
        head = self.saved_bars.index[:_OVERLAP_BAR_COUNT]
        tail = self.saved_bars.index[-_OVERLAP_BAR_COUNT:]
        end = max(self._end, self._timeframe.get_end_time(tail[-1]))
        if self._source.revises_history:
            return [(min(self._start, head[0]), end)]
        if self._start < head[0]:
            return [(self._start, self._timeframe.get_end_time(head[-1])), (tail[0], end)]
        return [(tail[0], end)]

    def describe_missing_periods(self, times: pd.DatetimeIndex) -> Iterator[str]:
        """Describe each part of the requested period that the updated ``times`` do not cover."""
        tolerance = self._timeframe.length + self._source.max_closure
        if times[0] - self._start >= tolerance:
            yield f"the bars start at {format_time(times[0])}, not {format_time(self._start)}"
        if self._end - self._timeframe.get_end_time(times[-1]) > tolerance:
            yield f"the bars end at {format_time(times[-1])}, not {format_time(self._end)}"
        last_time = times[-1] if self.saved_bars is None else self.saved_bars.index[-1]
        if len(new_times := times[times > last_time]) and new_times[0] - last_time > tolerance:
            yield f"nothing between {format_time(last_time)} and {format_time(new_times[0])}"


def _parse_time_option(option: str, text: str) -> pd.Timestamp:
    time = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    if pd.isna(time) or time < _MIN_TIME:
        raise ConfigError(f"{option} {text} is not a time: write 2024-01-31 or '2024-01-31 09:00'")
    return time


def _resolve_period(
    since: str | None, until: str | None, timeframe: Timeframe, saved: pd.DataFrame | None
) -> Period:
    end = base.get_utc_now()
    if until is not None:
        end = min(end, _parse_time_option("--until", until))
    if since is not None:
        start = _parse_time_option("--since", since)
    elif saved is not None:
        start = saved.index[0]
    else:
        bar_count = min(DEFAULT_BAR_COUNT, (end - _MIN_TIME) // timeframe.length)
        start = end - timeframe.length * bar_count
    if start >= end:
        raise ConfigError(
            f"the start, {format_time(start)}, is not before the end, {format_time(end)}: "
            "set an earlier --since or a later --until"
        )
    if (end - start) / timeframe.length > MAX_ROWS:
        raise ConfigError(
            f"that period is more than the limit of {MAX_ROWS:,} bars: set a later --since or a "
            "longer --timeframe"
        )
    return start, end
