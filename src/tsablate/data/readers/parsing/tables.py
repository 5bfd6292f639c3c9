"""Tables in any format: detection of the header and data rows, and access to columns by name."""

import re
import statistics
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tsablate.config.schema import ReadSettings
from tsablate.data.readers.parsing import files
from tsablate.data.readers.parsing.cells import (
    DATA_PREFIX,
    PADDING,
    CellGrid,
    concatenate_cells,
    raise_on_empty_cell,
)
from tsablate.data.readers.parsing.formats import load_grid
from tsablate.data.readers.parsing.headers import classify_header, has_role, normalize_name
from tsablate.data.readers.parsing.numbers import parse_numbers
from tsablate.data.readers.parsing.times import ParsedTimes, parse_times
from tsablate.data.readers.parsing.timezones import find_header_zone, split_zone
from tsablate.errors import ConfigError, DataError

_TEXT_COLUMNS = ("version", "market")
DEFAULT_READ_SETTINGS = ReadSettings()
_MISSING_VALUES = (
    "", "-", "--", "–", "—", ".", "null", "NULL", "Null", "nan", "NaN", "NAN", "NaT", "None",
    "NA", "N/A", "n/a", "#N/A", "<NA>", "\\N",
)  # fmt: skip


@dataclass(frozen=True)
class TextTable:
    """A grid of cells with its detected header. Column indices start at 0."""

    grid: CellGrid
    header: tuple[str, ...]  # all empty if the file has none
    first_data_row: int
    tickers: tuple[str, ...] = ()  # one for each column, if the header has a row of tickers

    @property
    def name(self) -> str:
        """The name of the file or sheet in messages."""
        return self.grid.name

    def get_cells(
        self, index: int, limit: int | None = None, missing: Sequence[str] = _MISSING_VALUES
    ) -> pd.Series:
        """Return up to ``limit`` stripped cells of a column by line, with NaN for ``missing``."""
        rows = slice(self.first_data_row, limit and self.first_data_row + limit)
        cells = pc.utf8_trim(self.grid.get_column(index)[rows].cast(pa.large_string()), PADDING)
        cells = pc.if_else(pc.is_in(cells, pa.array(missing, pa.large_string())), None, cells)
        return pd.Series(pd.array(cells, dtype="str"), index=self.grid.line_numbers[rows])

    def get_identifiers(self, index: int) -> pd.Series:
        """Return a column in which "None" and "NA" are names, not missing values."""
        return self.get_cells(index, missing=[""])

    def format_column_label(self, index: int) -> str:
        """Return a column's quoted header, or its 1-based number if it has none."""
        return repr(self.header[index]) if self.header[index] else f"column {index + 1}"

    def describe_columns(self) -> str:
        """Return a sentence that lists the columns, for an error message."""
        if not any(self.header):
            return f"It has no header and {len(self.header)} columns, numbered from 1"
        labels = ", ".join(map(self.format_column_label, range(len(self.header))[:40]))
        if len(self.header) > 40:
            labels += ", ..."
        if not labels.isascii():
            labels += f" (if the encoding is misdetected, set {self.grid.settings_prefix}encoding=)"
        return f"Its columns are {labels}"

    def append_header_zone(self, times: pd.Series, *indices: int) -> pd.Series:
        """Append to ``times``, in brackets, the first zone in the headers at ``indices``."""
        zone = next(filter(None, (find_header_zone(self.header[i]) for i in indices)), None)
        return times.mask(times.str.contains(r"\d"), times + f"[{zone}]") if zone else times

    def find_column(self, name: str) -> int | None:
        """Match ``name`` exactly, then ignoring case, then ignoring case and punctuation."""
        normalizers: list[Callable[[str], str]] = [str.strip, str.casefold, normalize_name]
        if name == "time":
            normalizers.append(lambda header: normalize_name(split_zone(header)[0]))
        for normalize in normalizers:
            key = normalize(name)
            indices = [i for i, cell in enumerate(self.header) if key and normalize(cell) == key]
            if len(indices) > 1:
                raise DataError(
                    f"{self.name} has {len(indices)} columns named {name!r}: rename one"
                )
            if indices:
                return indices[0]
        return None

    def resolve_column(self, role: str, name: int | str) -> int:
        """Return the index for ``columns.ROLE=NAME``. NAME is a header or a 1-based number."""
        if isinstance(name, str) and (index := self.find_column(name)) is not None:
            return index
        if str(name).isdecimal() and 1 <= int(name) <= len(self.header):
            return int(name) - 1
        setting = f"{self.grid.settings_prefix}columns.{role}={name}"
        raise ConfigError(f"{setting}: {self.name} has no such column. {self.describe_columns()}")

    def require_column(self, name: str) -> int:
        """Return the index of the header ``name``, or raise `DataError`."""
        index = self.find_column(name)
        if index is None:
            raise DataError(f"{self.name} has no column {name!r}. {self.describe_columns()}")
        return index


@dataclass(frozen=True)
class ParsedColumns:
    """The result of `read_columns`."""

    values: pd.DataFrame
    times: ParsedTimes | None  # None if there is no ``time`` column


def resolve_configured_columns(
    table: TextTable, settings: ReadSettings, roles: Sequence[str]
) -> dict[str, int]:
    """Return the column index of each role in ``settings.columns``, which must be in ``roles``."""
    for role in settings.columns:
        if role not in roles:
            setting = f"{table.grid.settings_prefix}columns.{role}"
            raise ConfigError(f"there is no setting {setting}: the roles are {list(roles)}")
    return {role: table.resolve_column(role, name) for role, name in settings.columns.items()}


def load_tables(
    group: files.FileGroup,
    settings: ReadSettings,
    headers: Collection[str],
    prefix: str = DATA_PREFIX,
) -> list[TextTable]:
    """Load the table of each file that has data rows.

    Parameters
    ----------
    group
        The files.
    settings
        ``encoding`` and ``sheet`` apply.
    headers
        Column names that identify the header row, in addition to the standard ones.
    prefix
        The prefix of the settings that error messages name.
    """
    tables = []
    row_count = 0
    for source, content in files.read_files(group):
        grid = load_grid(source, content, settings, prefix)
        grid = replace(grid, path=source.path, settings_prefix=prefix)
        row_count += len(grid.line_numbers)
        files.check_size(group.path, rows=row_count)
        if grid.header is None:
            tables.append(_locate_table(grid, set(map(normalize_name, headers))))
        else:
            tables.append(TextTable(grid, tuple(grid.header), 0))
    tables = [table for table in tables if table.first_data_row < len(table.grid.line_numbers)]
    if not tables:
        raise DataError(f"{group.path} has no rows of data")
    return tables


def _locate_table(grid: CellGrid, names: Collection[str]) -> TextTable:
    rows = grid.top_rows
    first_data_row = next((i for i, row in enumerate(rows) if _is_data_row(row)), len(rows))
    # A title can resemble a data row, so the search for the header continues for 20 rows.
    match_counts = [
        sum(normalize_name(cell) in names or classify_header(cell) is not None for cell in set(row))
        for row in rows[: first_data_row + 20]
    ]
    if match_counts and max(match_counts) >= min(3, max(2, *map(len, rows))):
        table = _build_table_below_header(grid, match_counts.index(max(match_counts)))
    elif first_data_row == len(rows):
        raise DataError(f"{grid.name} contains no table of times and numbers")
    else:
        table = _build_table_without_known_header(grid)
    _check_row_widths(table)
    return table


def _has_digit(cell: str) -> bool:
    return re.search(r"\d", cell) is not None


def _is_data_row(row: Sequence[str]) -> bool:
    return sum(map(_has_digit, row)) >= max(3, sum(map(bool, row)) / 2 + 0.5)


def _build_table_without_known_header(grid: CellGrid) -> TextTable:
    """Start at the first data row that has the modal width or begins with a digit."""
    rows = grid.top_rows
    width = statistics.mode(len(row) for row in rows if _is_data_row(row))
    start = next(
        i
        for i, row in enumerate(rows)
        if (len(row) == width and (_is_data_row(row) or re.match(r"\d.{7}", row[0])))
        or (_is_data_row(row) and row[0][:1].isdigit())
    )
    header_rows = [row for row in rows[:start] if sum(map(bool, row)) >= max(width - 1, 3)]
    return TextTable(grid, tuple(header_rows[-1]) if header_rows else ("",) * width, start)


def _build_table_below_header(grid: CellGrid, header_row: int) -> TextTable:
    """Merge the adjacent rows of tickers and index names into the header, and skip units."""
    rows = grid.top_rows
    header = list(rows[header_row])
    tickers: list[str] = []
    start = header_row + 1
    while start < len(rows) and (
        not any(map(_has_digit, rows[start])) or has_role(rows[start][0], "ticker")
    ):
        start += 1
    for row in rows[max(header_row - 1, 0) : start]:
        if row is rows[header_row] or len(row) != len(header):
            continue
        if has_role(row[0], "ticker") and all(row):
            header = ["", *map(" ".join, zip(header[1:], row[1:], strict=True))]
            tickers = ["", *row[1:]]
        elif has_role(row[0], "time") and not any(row[1:]):
            header[0] = row[0]
    # R writes no header for the row names, which are the dates.
    has_row_names = start < len(rows) and len(rows[start]) == len(header) + 1 and rows[start][-1]
    if has_row_names and header[0] and not any(has_role(cell, "time") for cell in header):
        header.insert(0, "")
    return TextTable(grid, tuple(header), start, tuple(tickers))


def _check_row_widths(table: TextTable) -> None:
    """Reject extra cells, which shift the columns, and one truncated row."""
    grid = table.grid
    width = len(table.header)
    widths = grid.row_widths[table.first_data_row :]
    named_width = max((i + 1 for i, cell in enumerate(table.header) if cell), default=width)
    is_long = widths > width
    for index in range(named_width, min(widths[is_long].max(initial=0), width + 20)):
        extra_cells = table.get_cells(index)[is_long].dropna()
        if len(extra_cells):
            raise DataError(
                f"{grid.location_prefix} {extra_cells.index[0]} has more than the table's "
                f"{named_width} cells. Name every column, and quote numbers that contain the "
                "separator"
            )
    short_rows = np.flatnonzero((widths > max(width / 2, 3)) & (widths < named_width))
    is_truncated = len(short_rows) == 1 and (widths >= named_width).sum() > 1
    if is_truncated and not str(table.get_identifiers(0).iloc[short_rows[0]]).startswith("#"):
        line = grid.line_numbers[table.first_data_row + short_rows[0]]
        raise DataError(
            f"{grid.location_prefix} {line} has {widths[short_rows[0]]} cells, but the other "
            f"rows have {width}. Correct or delete the row"
        )


def read_columns(
    path: str | Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    settings: ReadSettings = DEFAULT_READ_SETTINGS,
    prefix: str = DATA_PREFIX,
) -> ParsedColumns:
    """Read named columns from a table in any supported format.

    Parameters
    ----------
    path
        A file, archive, directory or glob pattern.
    required, optional
        Column names. An optional column that is absent from the file is omitted.
    settings
        Overrides of the detection. The keys of ``settings.columns`` are the column names.
    prefix
        The prefix of the settings that error messages name, such as ``"predictions."``.

    Returns
    -------
    ParsedColumns
        The non-empty rows, indexed by line number. ``time`` is UTC, ``version`` and ``market``
        are text as written, and the other columns are float64, with NaN for empty cells.
    """
    names = [*required, *optional]
    headers = [*names, *map(str, settings.columns.values())]
    tables = load_tables(files.create_file_group(path), settings, headers, prefix)
    parts = [(table.grid, _get_named_cells(table, names, required, settings)) for table in tables]
    cells = concatenate_cells(parts).dropna(how="all")
    if cells.empty:
        raise DataError(f"{path} has no rows of data")
    numeric_cells = cells.drop(columns=["time", *_TEXT_COLUMNS], errors="ignore")
    separator = tables[0].grid.separator
    values = parse_numbers(numeric_cells, settings.decimal, separator, prefix=prefix).values
    times = parse_times(cells["time"], settings, prefix) if "time" in cells else None
    if times is not None:
        # The zone may have been configured for the price file only.
        if times.overridden_zone:
            raise ConfigError(
                f"{path} has its times in {times.overridden_zone}, not {settings.timezone}: "
                f"set {prefix}timezone={times.overridden_zone}"
            )
        values["time"] = times.values
    for name in cells.columns.intersection(_TEXT_COLUMNS):
        raise_on_empty_cell(cells[name])
        values[name] = cells[name]
    return ParsedColumns(values[list(cells.columns)].droplevel(0).rename_axis("line"), times)


def _get_named_cells(
    table: TextTable, names: Sequence[str], required: Sequence[str], settings: ReadSettings
) -> dict[str, pd.Series]:
    configured_indices = resolve_configured_columns(table, settings, names)
    columns = {}
    for name in names:
        find_column = table.require_column if name in required else table.find_column
        index = configured_indices[name] if name in configured_indices else find_column(name)
        if index is not None:
            get_cells = table.get_identifiers if name in _TEXT_COLUMNS else table.get_cells
            cells = get_cells(index)
            columns[name] = table.append_header_zone(cells, index) if name == "time" else cells
    return columns
