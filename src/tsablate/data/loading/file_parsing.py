"""Parse files, directories, patterns and archives into the rows of each market."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from tsablate.config.schema import ReadSettings
from tsablate.config.schema.data import MAX_BARS, parse_market_and_time
from tsablate.data.loading.loaded_markets import MarketSet, ParsedMarket
from tsablate.data.markets import DEFAULT_MARKET_NAME, check_market_count
from tsablate.data.readers.file_discovery import find_file_groups
from tsablate.data.readers.market_rows import MarketRows
from tsablate.data.readers.parsed_file import ParsedFile, parse_price_file
from tsablate.data.readers.parsing.files import FileGroup, get_stem
from tsablate.data.readers.parsing.headers import normalize_name
from tsablate.data.readers.parsing.times import parse_times
from tsablate.data.readers.ticker_rows import MarketParser, iter_market_rows
from tsablate.errors import DataError, InputError
from tsablate.text_formatting import format_truncated_list

_SAMPLE_FILE_COUNT = 5  # the first files, from which the layout of a directory is inferred
_DATE_SUFFIX = re.compile(r"(?:^|[\W_])(?:19|20)\d\d(?:[\W_]?\d\d){0,2}$")
_DATE_WITH_OFFSET = r"\d{4}-\d\d-\d\d[ T].*[+-]\d\d:?\d\d"


def parse_single_market(
    path: str, settings: ReadSettings, extra_columns: Sequence[str], name: str | None
) -> ParsedMarket:
    """Parse the files at ``path`` as one market, named ``name`` or else by its ticker or file."""
    file = parse_price_file(path, settings, extra_columns)
    tickers = [*map(str, file.tickers[-1:]), *settings.tickers]
    stem = get_stem(Path(path))
    if name and name != DEFAULT_MARKET_NAME:
        aliases = (name, *settings.tickers)
    elif len(file.tickers):
        aliases = tuple(tickers)
    else:
        aliases = (stem, *tickers)
    times = _parse_source_times(file, settings)
    source_dates = None if times is None else _get_local_dates(times)
    name = name or next(iter(tickers), stem)
    return ParsedMarket(name, aliases, file.rows, file, source_dates, is_whole_input=True)


def parse_markets(
    groups: list[FileGroup], settings: ReadSettings, extra_columns: Sequence[str]
) -> tuple[Iterator[ParsedMarket], MarketSet]:
    """Parse file groups that may each contain any number of markets.

    Returns
    -------
    markets
        The parsed markets. Each is copied out of its file only when it is requested.
    market_set
        A set without markets that has the input's tickers, parsing errors and warnings.
    """
    parser = _run_parser(groups, settings, extra_columns)
    names = sorted({name for file in parser.files for name in file.tickers.categories})
    errors: dict[str, InputError] = {name: DataError(text) for name, text in parser.errors.items()}
    if missing_tickers := [name for name in parser.missing_tickers if name not in errors]:
        message = (
            f"there is no market {format_truncated_list(missing_tickers)}: set data.ticker=[A,B] "
            f"to some of {format_truncated_list(sorted(parser.all_tickers), 20)}"
        )
        errors |= dict.fromkeys(missing_tickers, DataError(message))
    tickers = {*names, *parser.errors, *parser.all_tickers}
    empty_markets = sorted(parser.empty_tickers - set(names))
    market_set = MarketSet(
        errors=errors,
        tickers=tickers,
        input_warnings=list(_check_market_names(names, tickers, empty_markets, settings)),
        empty_markets=empty_markets,
        is_stored=all(file.is_verbatim for file in parser.files),
    )
    return _iter_markets(parser, len({*names, *errors}) > 1), market_set


def has_multiple_markets(path: str, settings: ReadSettings) -> bool:
    """Return whether the files at ``path`` are separate markets, not periods of one market."""
    try:
        groups = find_file_groups([path])
    except InputError:
        return False  # reading one market reports the error, or accepts an unknown suffix
    has_subdirectory = any(group.is_subdirectory for group in groups)
    if has_subdirectory or len(groups) == 1:
        return has_subdirectory
    stems = {normalize_name(group.stem) for group in groups}
    if stems.intersection(map(normalize_name, settings.tickers)):
        return True
    parser = MarketParser(settings.model_copy(update={"ticker": None}))
    for group in groups[:_SAMPLE_FILE_COUNT]:
        parser.add_file_group(group)
    pairs = combinations(parser.files, 2)
    return any(_is_different_market(first.rows, second.rows) for first, second in pairs)


def _is_different_market(first: MarketRows, second: MarketRows) -> bool:
    """Return whether the periods overlap with different closes, or with no common times."""
    common_times, first_indices, second_indices = np.intersect1d(
        first.times, second.times, return_indices=True
    )
    if len(common_times):
        mismatch_count = (first["close"][first_indices] != second["close"][second_indices]).sum()
        return bool(mismatch_count > max(len(common_times) / 2, 1))
    return bool(first.times.min() < second.times.max() and second.times.min() < first.times.max())


def _run_parser(
    groups: list[FileGroup], settings: ReadSettings, extra_columns: Sequence[str]
) -> MarketParser:
    """Parse ``groups`` within the limits on the numbers of rows and markets."""
    parser = MarketParser(settings, extra_columns)
    # If a file is named after each requested ticker, no other file is opened.
    requested_keys = set(map(normalize_name, parser.requested_tickers))
    if requested_keys and requested_keys <= {normalize_name(group.stem) for group in groups}:
        groups = [group for group in groups if normalize_name(group.stem) in requested_keys]
    row_count = 0
    for group_count, group in enumerate(groups, 1):
        file_count = len(parser.files)
        parser.add_file_group(group)
        row_count += sum(len(file.rows) for file in parser.files[file_count:])
        if row_count > MAX_BARS:
            raise DataError(
                f"the markets have over {MAX_BARS:,} rows, which is the limit: use fewer "
                "markets, a shorter period or longer bars"
            )
        if group_count == _SAMPLE_FILE_COUNT == len(parser.selected_tickers | set(parser.errors)):
            check_market_count(len(parser.requested_tickers or groups))  # one market per file
    parser.resolve_names()
    return parser


def _iter_markets(parser: MarketParser, has_prefix: bool) -> Iterator[ParsedMarket]:
    times_by_market = defaultdict[str, list[pd.DataFrame]](list)
    for file in parser.files:
        if (times := _parse_source_times(file, parser.settings)) is not None:
            names = file.tickers.categories
            groups = times.groupby("ticker") if len(names) > 1 else [(names[0], times)]
            for name, market_times in groups:
                times_by_market[name].append(market_times)
    for name, file, indices in iter_market_rows(parser.files):
        if name not in parser.errors:
            prefix = f"{name}." if has_prefix else ""
            rows = replace(file.rows.select_rows(indices), market_prefix=prefix)
            time_tables = times_by_market[name]
            source_dates = _get_local_dates(pd.concat(time_tables)) if time_tables else None
            yield ParsedMarket(name, (name,), rows, file, source_dates)


def _parse_source_times(file: ParsedFile, settings: ReadSettings) -> pd.DataFrame | None:
    """Return ``file.time_cells`` with the additional column ``utc``."""
    if file.time_cells is None:
        return None
    try:
        return file.time_cells.assign(utc=parse_times(file.time_cells["time"], settings).values)
    except InputError:  # a row without prices need not have a valid time
        return None


def _get_local_dates(times: pd.DataFrame) -> pd.Series:
    """Return the dates by UTC time, or NaT unless all times are ISO 8601 with a UTC offset."""
    text = times.drop_duplicates("utc").set_index("utc")["time"]
    if text.str.fullmatch(_DATE_WITH_OFFSET).all() and not text.str.contains(r"00:?00$").all():
        return pd.to_datetime(text.str[:10], format="%Y-%m-%d").dt.as_unit("ns")
    return pd.Series(pd.NaT, text.index, dtype="datetime64[ns]")


def _check_market_names(
    names: list[str], tickers: set[str], empty_markets: list[str], settings: ReadSettings
) -> Iterator[str]:
    """Yield warnings about empty markets, periods read as markets, and unknown market names."""
    if empty_markets:
        yield f"left out, since their columns are empty: {format_truncated_list(empty_markets)}"
    base_names = {name: _DATE_SUFFIX.sub("", name) for name in names if _DATE_SUFFIX.search(name)}
    counts = Counter(base_names.values())
    if periods := [name for name, base_name in base_names.items() if counts[base_name] > 1]:
        yield (
            f"{format_truncated_list(periods, 3)} are read as separate markets. If they are "
            "periods of one, put each market's files in a separate subdirectory"
        )
    known_names = {"", *map(normalize_name, tickers)}
    unused_keys = [
        key
        for key in (*settings.splits, *settings.real_moves)
        if normalize_name(parse_market_and_time(key)[0]) not in known_names
    ]
    if unused_keys:
        yield (
            f"no market is named as in {format_truncated_list(unused_keys)}, of data.splits or "
            "data.real_moves"
        )
