"""The second parsing stage: the cells of a price file as numbers and times."""

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tsablate.config.schema import ReadSettings
from tsablate.data.bars import BAR_COLUMNS
from tsablate.data.readers.corporate_actions import CONTRACT, ActionColumn, encode_contracts
from tsablate.data.readers.market_rows import MarketRows
from tsablate.data.readers.notes import describe_price_file, describe_spelling
from tsablate.data.readers.parsing.cells import raise_on_empty_cell
from tsablate.data.readers.parsing.columns import MULTIPLE_MARKETS_HINT, MultipleMarketsError
from tsablate.data.readers.parsing.files import FileGroup, create_file_group
from tsablate.data.readers.parsing.headers import get_qualifier, normalize_name
from tsablate.data.readers.parsing.identifiers import check_unused_identifier
from tsablate.data.readers.parsing.numbers import parse_numbers
from tsablate.data.readers.parsing.tables import TextTable, load_tables
from tsablate.data.readers.parsing.tickers import ALL_TICKERS, map_spellings, match_ticker
from tsablate.data.readers.parsing.times import parse_times
from tsablate.data.readers.price_cells import PriceCells, read_price_cells
from tsablate.data.readers.wide_tables import split_table_by_ticker
from tsablate.errors import ConfigError, DataError


@dataclass(frozen=True)
class ParsedFile:
    """The parsed rows of a file group, before cleaning."""

    rows: MarketRows  # in the file's order
    extra_column_keys: Mapping[str, str]  # each extra column's key in ``rows``, by its name
    positional_roles: Set[str]  # roles assigned by column order, since there is no header
    action_columns: Mapping[str, ActionColumn]
    is_verbatim: bool  # a study stored the rows, so they are validated but not cleaned
    has_local_times: bool
    tickers: pd.Categorical  # one for each row; empty if the file has no ticker column
    all_tickers: frozenset[str] = frozenset()  # before `parse_price_file` filters by ticker
    # The text of the time and ticker of every dated row, with or without prices, in the file's
    # order. None if all rows have prices and UTC times, since ``rows`` is then sufficient.
    time_cells: pd.DataFrame | None = None


def parse_price_file(
    path: str | Path, settings: ReadSettings, extra_columns: Sequence[str]
) -> ParsedFile:
    """Parse the files at ``path`` as one market.

    Parameters
    ----------
    path
        A file, archive, directory or glob pattern.
    settings
        The ``data.`` settings. ``ticker`` selects the market if the files contain several.
    extra_columns
        The headers of the user's additional numeric columns.

    Raises
    ------
    MultipleMarketsError
        If the files contain several markets and ``settings.ticker`` does not select one.
    """
    if len(settings.tickers) > 1:
        raise MultipleMarketsError(f"data.ticker= names several markets. {MULTIPLE_MARKETS_HINT}")
    requested_ticker = next(iter(settings.tickers), None)
    tables = load_price_tables(create_file_group(path), settings, extra_columns)
    first_table = tables[0]
    all_tickers: list[str] = []
    for index, table in enumerate(tables):
        tables_by_ticker = split_table_by_ticker(table)
        all_tickers += tables_by_ticker
        # Header matching ignores punctuation, so it would confuse GSPC and ^GSPC in a wide table.
        if len(set(map(normalize_name, tables_by_ticker))) < len(tables_by_ticker):
            tables[index] = tables_by_ticker[
                _require_ticker(requested_ticker, tables_by_ticker, table.name)
            ]
    is_narrowed = tables[0] is not first_table
    if is_narrowed:
        settings = settings.model_copy(update={"ticker": None})
    source = read_price_cells(tables, str(path), settings, extra_columns, is_stored_by_study(path))
    cells = source.cells
    # A study that stored one market has applied data.ticker already.
    is_selected = is_narrowed or (
        source.is_verbatim and ("ticker" not in cells or cells["ticker"].nunique() == 1)
    )
    close_header = tables[0].header[source.layouts[0].role_indices["close"]]
    if not is_selected and "ticker" in cells:
        source, all_tickers = _select_ticker_rows(source, str(path), requested_ticker)
    elif not is_selected and requested_ticker and not get_qualifier(close_header):
        raise ConfigError(
            f"data.ticker={requested_ticker}, but {path} has no ticker column: remove the setting, "
            "or set data.columns.ticker="
        )
    return replace(parse_price_cells(source), all_tickers=frozenset(all_tickers))


def _select_ticker_rows(
    source: PriceCells, path: str, requested: str | None
) -> tuple[PriceCells, list[str]]:
    """Keep the rows of ``data.ticker=requested``, and also return all tickers of the file."""
    cells = source.cells
    dated_cells = source.dated_cells
    notes = list(source.row_notes)
    if requested != ALL_TICKERS and (replacements := map_spellings(cells)):
        notes += [describe_spelling(*pair) for pair in replacements.items()]
        cells = cells.replace({"ticker": replacements})
        dated_cells = None if dated_cells is None else dated_cells.replace({"ticker": replacements})
    tickers = list(cells["ticker"].dropna().unique())
    if requested != ALL_TICKERS and (requested is not None or len(tickers) > 1):
        ticker = _require_ticker(requested, tickers, path)
        if len(tickers) > 1:
            raise_on_empty_cell(cells["ticker"])
            cells = cells[cells["ticker"] == ticker]
            notes.append(f"kept the rows of {ticker}, one of {len(tickers):,} tickers")
    return replace(source, cells=cells, dated_cells=dated_cells, row_notes=notes), tickers


def _require_ticker(requested: str | None, tickers: Collection[str], path: str) -> str:
    if requested and (ticker := match_ticker(requested, tickers)):
        return ticker
    choices = ", ".join(map(repr, list(tickers)[:20]))
    if len(tickers) > 20:
        choices += ", ..."
    hint = f"set data.ticker= to one of {choices}, or to '*' if one market changed its name"
    if requested is None:
        message = f"{path} contains several tickers: {hint}"
        raise MultipleMarketsError(f"{message}. {MULTIPLE_MARKETS_HINT}")
    raise DataError(f"{path} has no ticker {requested}: {hint}")


def load_price_tables(
    group: FileGroup, settings: ReadSettings, extra_columns: Sequence[str]
) -> list[TextTable]:
    """Load the tables of ``group``, recognising configured and extra columns as headers."""
    return load_tables(group, settings, [*map(str, settings.columns.values()), *extra_columns])


def parse_price_cells(source: PriceCells) -> ParsedFile:
    """Parse the numbers and times of ``source``."""
    cells = source.cells
    layouts = source.layouts
    first_table = layouts[0].table
    is_korean = any("가" <= letter <= "힣" for letter in "".join(first_table.header))
    numeric_cells = cells.drop(columns=["time", "ticker", CONTRACT], errors="ignore")
    numbers = parse_numbers(
        numeric_cells, source.settings.decimal, first_table.grid.separator, is_korean
    )
    times = parse_times(cells["time"], source.settings)
    if not source.is_verbatim:
        used_columns = [(layout.table, set(layout.role_indices.values())) for layout in layouts]
        check_unused_identifier(cells, times.values.asi8, used_columns)
    columns = {name: numbers.values[name].to_numpy() for name in numbers.values}
    columns |= encode_contracts(cells)
    diagnostics = describe_price_file(source, times, numbers)
    has_local_times = times.has_local_times or any(layout.has_local_times for layout in layouts)
    has_headers = all(any(layout.table.header) for layout in layouts)
    return ParsedFile(
        MarketRows(columns, times.values.asi8, numbers.values, np.arange(len(cells)), diagnostics),
        source.extra_column_keys,
        positional_roles=set() if has_headers else set(BAR_COLUMNS) - set(source.settings.columns),
        action_columns=dict(entry for layout in layouts for entry in layout.action_columns.items()),
        is_verbatim=source.is_verbatim,
        has_local_times=has_local_times,
        tickers=pd.Categorical(cells.get("ticker", [])),
        time_cells=_select_time_cells(source, has_local_times),
    )


def _select_time_cells(source: PriceCells, has_local_times: bool) -> pd.DataFrame | None:
    if source.dated_cells is None:
        return source.cells.filter(["time", "ticker"]) if has_local_times else None
    cells = source.dated_cells.filter(["time", "ticker"])
    if "ticker" not in cells:
        return cells
    return cells[cells["ticker"].isin(source.cells["ticker"].unique())]


def is_stored_by_study(path: str | Path) -> bool:
    """Return whether ``path`` is a study's cleaned bars, whose hash must match its manifest."""
    file = Path(path).expanduser()
    return file.name == "bars.parquet" and file.with_name("manifest.json").is_file()
