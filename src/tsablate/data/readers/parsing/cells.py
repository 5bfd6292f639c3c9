"""Grids of text cells that record their source file and line."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tsablate.arrays import BoolArray, IntArray
from tsablate.errors import DataError

DATA_PREFIX = "data."  # the key prefix of the price file settings
PADDING = " \t\r\n\xa0\u200b\u202f\u3000\ufeff"
_BATCH_ROW_COUNT = 2_000
TOP_ROW_COUNT = 200


@dataclass(frozen=True)
class CellGrid:
    """All rows of one file or sheet, titles and headers included."""

    name: str
    line_numbers: IntArray
    row_widths: IntArray  # cells in each row
    get_column: Callable[[int], pa.Array]  # by 0-based index; null where a row is too short
    top_rows: list[list[str]]  # the first `TOP_ROW_COUNT`, for header detection
    header: Sequence[str] | None = None  # if the format stores it separately from the rows
    separator: str | None = None
    local_time_columns: Sequence[int] = ()  # stored in another zone, and returned as UTC
    path: Path | None = None  # see `SourceFile.path`
    settings_prefix: str = DATA_PREFIX  # of the settings that error messages name

    @property
    def location_prefix(self) -> str:
        """The text before a line number in messages, such as ``btc.csv, line``."""
        return f"{self.name}, {'line' if self.separator else 'row'}"


@dataclass(frozen=True, order=True)
class SourceKey:
    """The first index level of concatenated cells. The fields are those of `CellGrid`."""

    location_prefix: str
    path: Path | None


def build_grid_from_rows(
    name: str, numbered_rows: Iterable[tuple[int, list[str]]], separator: str | None = None
) -> CellGrid:
    """Build a grid from rows of any width, in batches, since Python strings use more memory."""
    row_type = pa.large_list(pa.large_string())
    batches = []
    lines = [np.empty(0, np.int64)]
    row_iterator = iter(numbered_rows)
    while batch := list(islice(row_iterator, _BATCH_ROW_COUNT)):
        numbers, cells = zip(*batch, strict=True)
        lines.append(np.array(numbers))
        batches.append(pa.array(cells, row_type))
    rows = pa.chunked_array(batches, row_type).combine_chunks()
    return _build_grid(name, rows, np.concatenate(lines), separator)


def build_grid_from_unquoted_text(name: str, utf8: bytes, separator: str) -> CellGrid:
    """Split ``utf8`` at ``separator`` and newlines with NumPy, which is faster than Arrow."""
    delimiters = f"{separator}\n".encode()
    utf8 = utf8 if utf8.endswith(b"\n") else utf8 + b"\n"
    text = np.frombuffer(utf8, np.uint8)
    ends = np.flatnonzero((text == delimiters[0]) | (text == delimiters[1]))
    last_cells = np.flatnonzero(text[ends] == delimiters[1])
    ends -= np.arange(len(ends))  # offsets after the delimiters are removed
    buffers = map(pa.py_buffer, (np.append(0, ends), utf8.translate(None, delimiters)))
    cells = pa.LargeStringArray.from_buffers(len(ends), *buffers)
    rows = pa.LargeListArray.from_arrays(np.append(0, last_cells + 1), cells)
    return _build_grid(name, rows, np.arange(1, len(rows) + 1), separator)


def _build_grid(name: str, rows: pa.Array, lines: IntArray, separator: str | None) -> CellGrid:
    offsets = rows.offsets.to_numpy().astype(np.int64)
    widths = np.diff(offsets)

    def get_column(index: int) -> pa.Array:
        return rows.values.take(pa.array(offsets[:-1] + index, mask=widths <= index))

    top_rows = [[cell.strip(PADDING) for cell in row] for row in rows[:TOP_ROW_COUNT].to_pylist()]
    return CellGrid(name, lines, widths, get_column, top_rows, None, separator)


def concatenate_cells(parts: Iterable[tuple[CellGrid, Mapping[str, pd.Series]]]) -> pd.DataFrame:
    """Concatenate the columns of several grids, indexed by `SourceKey` and line number."""
    frames = {
        SourceKey(grid.location_prefix, grid.path): pd.DataFrame(columns) for grid, columns in parts
    }
    return pd.concat(frames).astype("str")


def format_source_location(cells: pd.Series | pd.DataFrame, row: int) -> str:
    """Format the location of a row from `concatenate_cells`, such as ``btc.csv, line 7``."""
    source, line = cells.index[row]
    return f"{source.location_prefix} {line}"


def replace_patterns(cells: pd.Series, replacements: Iterable[tuple[str, str]]) -> pd.Series:
    """Apply regex replacements in order, in Arrow: pandas uses Python for patterns with groups."""
    text = pa.array(cells)
    for pattern, replacement in replacements:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return pd.Series(pd.array(text, dtype="str"), index=cells.index)


def raise_on_invalid_cell(
    cells: pd.Series, is_invalid: BoolArray | pd.Series, problem: str, prefix: str = DATA_PREFIX
) -> None:
    """Raise `DataError` for the first invalid cell, if there is one.

    Parameters
    ----------
    cells
        A column from `concatenate_cells`.
    is_invalid
        A mask of ``cells``.
    problem
        The text that follows the cell's location, column and value in the message.
    prefix
        The prefix of the setting ``encoding``, which is suggested for a non-ASCII cell.
    """
    if is_invalid.any():
        row = int(np.argmax(is_invalid))
        cell = cells.iloc[row]
        subject = f"{format_source_location(cells, row)}: {cells.name}"
        if pd.isna(cell):
            raise DataError(f"{subject} is empty. Correct or delete the row")
        hint = "" if cell.isascii() else f". If the encoding is misdetected, set {prefix}encoding="
        raise DataError(f"{subject} {cell[:60]!r} {problem}{hint}")


def raise_on_empty_cell(cells: pd.Series) -> None:
    """Raise `DataError` for the first empty cell of a column from `concatenate_cells`."""
    raise_on_invalid_cell(cells, cells.isna(), "")
