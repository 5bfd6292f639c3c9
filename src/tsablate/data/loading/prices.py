"""The entry point for reading prices: parse the input, then clean each market."""

import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tsablate.config.schema import ReadSettings
from tsablate.data.bars import BAR_COLUMNS, check_bars, describe_gaps
from tsablate.data.cleaning.pipeline import clean_rows
from tsablate.data.cleaning.provenance import CleaningRecord
from tsablate.data.loading import file_parsing
from tsablate.data.loading.frame_parsing import index_frames_by_market, parse_frame
from tsablate.data.loading.loaded_markets import LoadedMarket, MarketSet, ParsedMarket
from tsablate.data.loading.market_settings import (
    list_similar_tickers,
    select_market_settings,
    select_split_keys,
)
from tsablate.data.markets import DEFAULT_MARKET_NAME, check_market_count
from tsablate.data.readers.file_discovery import Paths, find_file_groups, normalize_paths
from tsablate.data.readers.frames import Frames, convert_frames_to_file_groups
from tsablate.data.readers.market_rows import MarketRows, parse_time_ns
from tsablate.data.readers.parsed_file import is_stored_by_study
from tsablate.data.readers.parsing.columns import MultipleMarketsError
from tsablate.data.readers.parsing.tables import DEFAULT_READ_SETTINGS
from tsablate.errors import InputError

_KEYWORD_HINT = 'In Python, data.KEY=VALUE is data={"KEY": VALUE}'
_ParseResult = tuple[Iterable[ParsedMarket], MarketSet]


@dataclass(frozen=True)
class StudyReference:
    """Metadata of a study's input, for reading later bars with the study's settings."""

    tickers: Collection[str] = ()  # distinct markets, even if the new input has only one of them
    # By key of data.splits: the log return across that split in the study's adjusted bars. Such
    # a split is applied only to prices that are not adjusted for it yet.
    split_returns: Mapping[str, float] = field(default_factory=dict)


_NO_STUDY = StudyReference()


def read_prices(
    source: Paths | Frames,
    settings: ReadSettings = DEFAULT_READ_SETTINGS,
    extra_columns: Sequence[str] = (),
    *,
    multi_market: bool | None = None,
    market_name: str | None = DEFAULT_MARKET_NAME,
    is_standard_layout: bool = False,
    reference: StudyReference = _NO_STUDY,
) -> MarketSet:
    """Read and clean the bars of one or more markets.

    Parameters
    ----------
    source
        A file, archive, directory or pattern, a list of these, a DataFrame, or a dict of
        DataFrames by market.
    settings
        The ``data.`` settings.
    extra_columns
        The names of numeric columns to keep after open, high, low, close and volume.
    multi_market
        Whether a path is read as ``data.markets=`` (True) or as ``data.path=`` (False) reads it.
        None infers that from the files.
    market_name
        The name of a path's only market. None uses its ticker, or else the file's stem.
    is_standard_layout
        Whether DataFrames must have the layout of `check_bars`. They then keep all their columns,
        and their warnings are also issued. Otherwise their layout is detected, as a file's is.
    reference
        Metadata of the study that ``settings`` were inherited from, if any.

    Returns
    -------
    MarketSet
        The bars or the error of each market. `MarketSet.validate_markets` raises the errors.

    Raises
    ------
    InputError
        If the input as a whole is unreadable or too large.
    """
    if is_standard_layout:
        markets, market_set = _parse_standard_frames(source, settings)
    elif is_path_source(source):
        markets, market_set = _parse_paths(
            source, settings, extra_columns, multi_market, market_name
        )
    else:
        markets, market_set = _parse_frames(source, settings, extra_columns)

    similar_tickers = list_similar_tickers({*market_set.tickers, *reference.tickers})
    for market in markets:
        try:
            market_set.markets[market.name] = _clean_market(
                market, similar_tickers, settings, reference
            )
        except InputError as error:
            if is_standard_layout and "data." in str(error):
                error.args = (f"{error}. {_KEYWORD_HINT}",)
            market_set.errors[market.name] = error
    market_set.markets = dict(sorted(market_set.markets.items()))
    market_set.unnamed_splits = select_market_settings((), (), settings).splits
    return market_set


def is_path_source(source: object) -> bool:
    """Return whether ``source`` specifies one or more paths, rather than as DataFrames."""
    if isinstance(source, Collection) and not isinstance(source, str | Mapping | pd.DataFrame):
        return all(isinstance(element, str | Path) for element in source)
    return isinstance(source, str | Path | Iterator)


def _parse_paths(
    source: Paths,
    settings: ReadSettings,
    extra_columns: Sequence[str],
    multi_market: bool | None,
    market_name: str | None,
) -> _ParseResult:
    paths = normalize_paths(source)
    path = paths[0]
    # A study's stored bars keep their markets' names, even with data.path=.
    is_stored = market_name == DEFAULT_MARKET_NAME and is_stored_by_study(path)
    is_panel = multi_market or len(paths) > 1 or is_stored
    if multi_market is None and not is_panel:
        is_panel = file_parsing.has_multiple_markets(path, settings)
    if not is_panel:
        try:
            market = file_parsing.parse_single_market(path, settings, extra_columns, market_name)
            return [market], MarketSet(tickers=market.file.all_tickers)
        except MultipleMarketsError:
            if multi_market is not None:
                raise
    return file_parsing.parse_markets(find_file_groups(paths), settings, extra_columns)


def _parse_frames(
    frames: Frames, settings: ReadSettings, extra_columns: Sequence[str]
) -> _ParseResult:
    groups = convert_frames_to_file_groups(frames)
    markets, market_set = file_parsing.parse_markets(groups, settings, extra_columns)
    by_name = index_frames_by_market(frames)

    def attach_record(market: ParsedMarket) -> ParsedMarket:
        frame = by_name.get(market.name) if isinstance(frames, Mapping) else frames
        if frame is None or (np.diff(market.rows.times) <= 0).any():
            return market  # a record describes bars in time order
        return replace(market, record=CleaningRecord.from_frame(frame))

    return map(attach_record, markets), market_set


def _parse_standard_frames(frames: Frames, settings: ReadSettings) -> _ParseResult:
    by_name = index_frames_by_market(frames)
    check_market_count(len(by_name))
    markets = []
    market_set = MarketSet(tickers=by_name.keys())
    for name, frame in by_name.items():
        try:
            markets.append(parse_frame(frame, name, settings))
        except InputError as error:
            market_set.errors[name] = error
    return markets, market_set


def _clean_market(
    market: ParsedMarket, tickers: list[str], settings: ReadSettings, reference: StudyReference
) -> LoadedMarket:
    """Clean ``market``. ``tickers`` is the result of `list_similar_tickers`."""
    previous_record = market.record
    if previous_record:
        tickers = sorted({*tickers, *previous_record.similar_tickers})
    split_keys = select_split_keys(settings.splits, market.aliases, tickers)
    adjusted_returns = {
        time: reference.split_returns[key]
        for time, key in split_keys.items()
        if key in reference.split_returns
    }
    settings = select_market_settings(market.aliases, tickers, settings)
    split_times = [parse_time_ns(time) for time, ratio in settings.splits.items() if ratio != 1]

    # The markets of one file share its diagnostics, so each appends to a copy.
    file_diagnostics = market.rows.diagnostics
    rows = replace(market.rows, diagnostics=deepcopy(file_diagnostics))
    source_times = [rows.times]
    if market.source_dates is not None:
        source_times.append(market.source_dates.index.asi8)
    if previous_record:
        rows, settings = previous_record.apply_to(rows, settings)
        split_times += previous_record.split_times
        source_times.append(previous_record.decode_dropped_times())
    rows = clean_rows(rows, market.file, settings, adjusted_returns)

    bars = _build_bars(market, rows)
    record = CleaningRecord.from_rows(rows, split_times, np.concatenate(source_times), tickers)
    record.attach_to(bars)
    notes = [*rows.diagnostics.notes, describe_gaps(rows.times)]
    messages = rows.diagnostics.warnings
    if market.frame is not None and not previous_record:  # else the first read has issued them
        for message in messages:
            warnings.warn(f"{rows.market_prefix[:-1] or 'bars'}: {message}", stacklevel=5)
    new_messages = notes[len(file_diagnostics.notes) :] + messages[len(file_diagnostics.warnings) :]
    path = market.rows.get_source_path(int(market.rows.times.argmax()))
    return LoadedMarket(
        bars,
        notes,
        messages,
        [] if market.is_whole_input else new_messages,
        market.file.has_local_times,
        pd.Timestamp(path.stat().st_mtime_ns, tz="UTC") if path else None,
        market.source_dates,
    )


def _build_bars(market: ParsedMarket, rows: MarketRows) -> pd.DataFrame:
    times = pd.DatetimeIndex(rows.times.view("M8[ns]"), tz="UTC", name="time")
    bars = market.frame
    if bars is None:
        keys = {name: name for name in BAR_COLUMNS} | dict(market.file.extra_column_keys)
        return check_bars(pd.DataFrame({name: rows[key] for name, key in keys.items()}, times))
    if not np.array_equal(rows.times, bars.index.asi8):
        bars = bars.iloc[rows.source_indices].set_axis(times)
    changed_columns = [name for name in BAR_COLUMNS if not np.array_equal(rows[name], bars[name])]
    return bars.assign(**{name: rows[name] for name in changed_columns})
