"""Parsing of multiple files into rows labelled by market, and grouping of the rows by market."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace

import numpy as np
import pandas as pd

from tsablate.config.schema import ReadSettings
from tsablate.data.markets import DEFAULT_MARKET_NAME, check_market_count
from tsablate.data.readers.market_rows import Diagnostics, MarketRows
from tsablate.data.readers.notes import describe_spelling
from tsablate.data.readers.parsed_file import (
    ParsedFile,
    is_stored_by_study,
    load_price_tables,
    parse_price_cells,
)
from tsablate.data.readers.parsing.cells import raise_on_empty_cell
from tsablate.data.readers.parsing.files import FileGroup
from tsablate.data.readers.parsing.headers import PRICE_QUALIFIERS, normalize_name
from tsablate.data.readers.parsing.tables import TextTable
from tsablate.data.readers.parsing.tickers import (
    ALL_TICKERS,
    group_spellings,
    map_spellings,
    match_ticker,
    normalize_ticker,
)
from tsablate.data.readers.price_cells import read_price_cells
from tsablate.data.readers.wide_tables import split_table_by_ticker
from tsablate.errors import InputError


class MarketParser:
    """A multi-market parser that collects each market's error instead of raising it.

    Call `add_file_group` for each group, then `resolve_names` once.

    Parameters
    ----------
    settings
        The ``data.`` settings. ``ticker`` lists the markets to keep, or is a price qualifier
        such as ``bid``, or is ``*`` to ignore ticker columns and name markets by file.
    extra_columns
        The headers of the user's additional numeric columns.

    Attributes
    ----------
    files
        The parsed files. Every row has a ticker.
    errors
        The error message of each market that cannot be parsed.
    requested_tickers, missing_tickers
        The markets that ``settings.ticker`` lists, and the subset that matches no file.
    all_tickers, selected_tickers
        The markets in the files, and the subset selected for parsing.
    empty_tickers
        The tickers of wide tables whose columns are empty.
    """

    def __init__(self, settings: ReadSettings, extra_columns: Sequence[str] = ()) -> None:
        tickers = settings.tickers
        is_qualifier = (
            len(tickers) == 1
            and normalize_name(tickers[0]) in PRICE_QUALIFIERS
            and tickers[0].islower()
        )
        self.settings = settings if is_qualifier else settings.model_copy(update={"ticker": None})
        self.extra_columns = extra_columns
        self.files: list[ParsedFile] = []
        self.errors: dict[str, str] = {}
        self.all_tickers: set[str] = set()
        self.selected_tickers: set[str] = set()
        self.empty_tickers: set[str] = set()
        self._is_named_by_file = tickers == (ALL_TICKERS,)
        is_filtered = not self._is_named_by_file and not is_qualifier
        self.requested_tickers = list(dict.fromkeys(tickers)) if is_filtered else []
        self.missing_tickers = list(self.requested_tickers)
        self._requested_keys = set(map(normalize_name, self.requested_tickers))
        self._names_by_stem = defaultdict[str, set[str]](set)  # of files with one market
        self._explicit_names: set[str] = set()  # a dict's keys and a stored study's markets

    def add_file_group(self, group: FileGroup) -> None:
        """Parse the requested markets of ``group`` into ``files``, or record their errors."""
        try:
            tables = load_price_tables(group, self.settings, self.extra_columns)
        except InputError as error:
            self._record_error(group.stem, error)
            return
        tables_by_ticker = defaultdict[str, list[TextTable]](list)  # "" unless the table is wide
        for table in tables:
            for ticker, ticker_table in (split_table_by_ticker(table) or {"": table}).items():
                tables_by_ticker[ticker].append(ticker_table)
        stem = group.stem if len(tables_by_ticker) == 1 else ""
        for ticker in self._select_tickers(list(filter(None, tables_by_ticker)), stem):
            if stem or any(map(_has_values, tables_by_ticker[ticker])):
                self._parse_tables(tables_by_ticker[ticker], group, ticker)
            else:
                self.empty_tickers.add(ticker)
        if "" in tables_by_ticker:
            self._parse_tables(tables_by_ticker[""], group, "")

    def resolve_names(self) -> None:
        """Merge variant spellings of tickers, and keep only the requested markets."""
        replacements = _find_replacements(self.files, self.selected_tickers - self._explicit_names)
        self.files = [_replace_tickers(file, replacements) for file in self.files]
        self.all_tickers -= replacements.keys()
        if not self.requested_tickers:
            return
        candidates = {name: {name} for name in self.selected_tickers - replacements.keys()}
        for stem, names in self._names_by_stem.items():
            if not any(normalize_ticker(stem) == normalize_ticker(name) for name in names):
                candidates.setdefault(stem, {replacements.get(name, name) for name in names})
        selected_names: set[str] = set()
        for requested_name in self.requested_tickers:
            # data.ticker=[^GSPC,GSPC] requests two markets, so GSPC must not match both.
            available_names = candidates.keys() - {
                name
                for name in self.requested_tickers
                if name.casefold() != requested_name.casefold()
            }
            if match := match_ticker(requested_name, available_names):
                self.missing_tickers = [
                    name for name in self.missing_tickers if name != requested_name
                ]
                selected_names |= candidates[match]
        if excluded_names := self.selected_tickers - selected_names:
            filtered_files = [_drop_tickers(file, excluded_names) for file in self.files]
            self.files = [file for file in filtered_files if len(file.rows)]
            self.errors = {
                name: text for name, text in self.errors.items() if name not in excluded_names
            }
            self.empty_tickers -= excluded_names

    def _record_error(self, name: str, error: InputError) -> None:
        check_market_count(len(self.selected_tickers))  # re-raises if the market limit is exceeded
        self.errors[name] = f"{self.errors.get(name, '')} {error}".strip()

    def _select_tickers(self, names: list[str], stem: str) -> list[str]:
        """Select a superset of the requested ``names``, by normalised name or a file's ``stem``."""
        self.all_tickers.update(names)
        keys = self._requested_keys
        selected_names = names
        if keys and not (len(names) == 1 and normalize_name(stem) in keys):
            selected_names = [name for name in names if normalize_name(name) in keys]
        if stem and len(names) == 1 and selected_names:
            self._names_by_stem[stem].update(selected_names)
        self.selected_tickers.update(selected_names)
        check_market_count(len(self.selected_tickers))
        return selected_names

    def _parse_tables(self, tables: list[TextTable], group: FileGroup, ticker: str) -> None:
        """Parse the columns of a wide table's ``ticker``, or all columns if ``ticker`` is empty."""
        is_stored = is_stored_by_study(group.path)
        market = ticker or (DEFAULT_MARKET_NAME if is_stored else group.stem)  # "" if multi-market
        try:
            source = read_price_cells(
                tables, group.path, self.settings, self.extra_columns, is_stored
            )
            cells = source.cells
            has_names = "ticker" in cells and not ticker and not self._is_named_by_file
            names = sorted(cells["ticker"].dropna().unique()) if has_names else []
            if len(set(map(normalize_ticker, names)) if group.has_explicit_name else names) > 1:
                raise_on_empty_cell(cells["ticker"])
                market = ""
                if not (selected_names := self._select_tickers(names, "")):
                    return
                if selected_names != names:
                    source = replace(source, cells=cells[cells["ticker"].isin(selected_names)])
            else:
                if names and not group.has_explicit_name:
                    market = names[0]
                if is_stored:  # the study has applied data.ticker already
                    self.missing_tickers = []
                elif not ticker and not self._select_tickers([market], group.stem):
                    return
            file = parse_price_cells(source)
        except InputError as error:
            self._record_error(market or group.stem, error)
            return
        if market:
            codes = np.zeros(len(file.rows), np.int8)
            file = replace(file, tickers=pd.Categorical.from_codes(codes, [market]))
        if is_stored or group.has_explicit_name:
            self._explicit_names.update(file.tickers.categories)
        self.files.append(file)


def _find_replacements(files: Sequence[ParsedFile], names: Set[str]) -> dict[str, str]:
    spellings = [name for group in group_spellings(names) for name in group]
    if not spellings or not files:
        return {}
    frames = []
    for file in files:
        columns = {"ticker": file.tickers, "time": file.rows.times, "close": file.rows["close"]}
        frames.append(pd.DataFrame(columns)[file.tickers.isin(spellings)])
    return map_spellings(pd.concat(frames).astype({"ticker": "str"}))


def _replace_tickers(file: ParsedFile, replacements: Mapping[str, str]) -> ParsedFile:
    pairs = [pair for pair in replacements.items() if pair[0] in file.tickers.categories]
    if not pairs:
        return file
    file.rows.diagnostics.notes += [describe_spelling(*pair) for pair in pairs]
    tickers = pd.Series(file.tickers).astype("str").replace(replacements)
    return replace(file, tickers=pd.Categorical(tickers))


def _drop_tickers(file: ParsedFile, names: Set[str]) -> ParsedFile:
    is_kept = ~file.tickers.isin(names)
    tickers = file.tickers[is_kept].remove_unused_categories()
    return replace(file, rows=file.rows.select_rows(is_kept), tickers=tickers)


def _has_values(table: TextTable) -> bool:
    """Return False for the empty columns that yfinance writes after a failed ticker download."""
    return any(table.get_cells(i).notna().any() for i in reversed(range(1, len(table.header))))


def iter_market_rows(files: Sequence[ParsedFile]) -> Iterator[tuple[str, ParsedFile, np.ndarray]]:
    """Yield each market's name, its concatenated `ParsedFile`, and its row indices in that file."""
    for group in _group_by_shared_markets(files):
        file = group[0] if len(group) == 1 else _concatenate_files(group)
        codes = file.tickers.codes
        names = file.tickers.categories
        ends = np.cumsum(np.bincount(codes, minlength=len(names)))
        for name, rows in zip(names, np.split(codes.argsort(kind="stable"), ends), strict=False):
            yield name, file, rows


def _group_by_shared_markets(files: Sequence[ParsedFile]) -> list[list[ParsedFile]]:
    """Return the connected components of ``files``, with an edge for each shared ticker."""
    pairs = [(i, name) for i, file in enumerate(files) for name in file.tickers.categories]
    last_indices = {name: index for index, name in pairs}
    if len(last_indices) == len(pairs):
        return [[file] for file in files]
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    components = DisjointSet(range(len(files)))
    for index, name in pairs:
        components.merge(index, last_indices[name])
    return [[files[i] for i in indices] for indices in sorted(map(sorted, components.subsets()))]


def _concatenate_files(files: Sequence[ParsedFile]) -> ParsedFile:
    file_rows = [file.rows for file in files]
    columns = {
        key: np.concatenate(
            [rows.columns.get(key, np.full(len(rows), np.nan)) for rows in file_rows]
        )
        for key in dict.fromkeys(key for rows in file_rows for key in rows.columns)
    }
    notes = dict.fromkeys(note for rows in file_rows for note in rows.diagnostics.notes)
    warnings = dict.fromkeys(warning for rows in file_rows for warning in rows.diagnostics.warnings)
    heading = f"joined {len(files):,} files by the names of their markets"
    diagnostics = Diagnostics([heading, *notes], list(warnings))
    times = np.concatenate([rows.times for rows in file_rows])
    source = pd.concat([rows.source[[]].iloc[rows.source_indices] for rows in file_rows])
    return replace(
        files[0],
        rows=MarketRows(columns, times, source, np.arange(len(times)), diagnostics),
        positional_roles={role for file in files for role in file.positional_roles},
        action_columns=dict(entry for file in files for entry in file.action_columns.items()),
        has_local_times=any(file.has_local_times for file in files),
        tickers=pd.api.types.union_categoricals([file.tickers for file in files]),
    )
