"""The first parsing stage: the columns and rows of a price file that contain bars, as text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsablate.arrays import BoolArray
from tsablate.config.schema import ReadSettings
from tsablate.data.bars import BAR_COLUMNS, PRICE_COLUMNS
from tsablate.data.readers.corporate_actions import find_action_columns, get_action_cells
from tsablate.data.readers.market_rows import format_row_summary
from tsablate.data.readers.parsing.cells import (
    concatenate_cells,
    format_source_location,
    raise_on_invalid_cell,
)
from tsablate.data.readers.parsing.columns import detect_columns, get_time_cells
from tsablate.data.readers.parsing.headers import ROLES, is_adjusted_header
from tsablate.data.readers.parsing.identifiers import append_series
from tsablate.data.readers.parsing.tables import DEFAULT_READ_SETTINGS, TextTable
from tsablate.errors import DataError


class TableLayout:
    """The column indices of one table's roles, extra columns and corporate actions.

    Parameters
    ----------
    table
        A table of prices.
    settings
        ``columns`` and ``ticker`` override the detection.
    extra_keys
        The key of each of the user's additional numeric columns, by header.
    is_verbatim
        Whether the table is a study's stored bars. Only ``market`` is then a ticker column.
    """

    def __init__(
        self,
        table: TextTable,
        settings: ReadSettings,
        extra_keys: Mapping[str, str],
        is_verbatim: bool,
    ) -> None:
        self.table = table
        self.role_indices = detect_columns(table, settings)
        if is_verbatim:  # an extra column may have the header of a ticker column
            self.role_indices.pop("ticker", None)
            self.role_indices.pop("series", None)
            if "market" in table.header and "market" not in extra_keys:
                self.role_indices["ticker"] = table.header.index("market")
        extra_indices = {key: table.require_column(name) for name, key in extra_keys.items()}
        self._indices = self.role_indices | extra_indices
        self.action_columns = {} if is_verbatim else find_action_columns(table, self.role_indices)
        self.has_local_times = self.role_indices["time"] in table.grid.local_time_columns

    def get_cells(self) -> dict[str, pd.Series]:
        """Return the text of each used column by its key, indexed by line number."""
        cells = {"time": get_time_cells(self.table, self.role_indices)}
        for key, index in self._indices.items():
            if key == "ticker":
                cells[key] = self.table.get_identifiers(index)
            elif key not in ("time", "clock", "series"):
                cells[key] = self.table.get_cells(index)
        if "series" in self.role_indices:
            series = self.table.get_identifiers(self.role_indices["series"])
            cells["ticker"] = append_series(cells["ticker"], series)
        return cells | get_action_cells(self.table, self.action_columns)

    def find_unused_adjusted_columns(self) -> list[int]:
        """Find the indices of unused "adjusted" columns, if the prices are unadjusted."""
        adjusted_indices = [
            i for i, header in enumerate(self.table.header) if is_adjusted_header(header)
        ]
        if "adj_close" in self.role_indices or self.role_indices["close"] in adjusted_indices:
            return []
        used_indices = {
            *self._indices.values(),
            *(column.index for column in self.action_columns.values()),
        }
        return [index for index in adjusted_indices if index not in used_indices]


@dataclass(frozen=True)
class PriceCells:
    """The bars of one or more tables as text."""

    cells: pd.DataFrame  # a column for each key, indexed by source location
    layouts: Sequence[TableLayout]
    settings: ReadSettings  # the settings that apply to the cells
    extra_column_keys: Mapping[str, str]
    is_verbatim: bool
    row_notes: Sequence[str]  # notes on the dropped or relabelled rows
    # ``cells`` together with the dated rows without prices; None if there are no such rows.
    dated_cells: pd.DataFrame | None


def read_price_cells(
    tables: Sequence[TextTable],
    path: str,
    settings: ReadSettings,
    extra_columns: Sequence[str] = (),
    is_verbatim: bool = False,
) -> PriceCells:
    """Detect the columns of ``tables``, and concatenate their rows of prices.

    Parameters
    ----------
    tables
        The tables of one file group.
    path
        The name of the group in error messages.
    settings
        The ``data.`` settings.
    extra_columns
        The headers of the user's additional numeric columns.
    is_verbatim
        Whether a study stored the tables. ``settings`` is then ignored.
    """
    if is_verbatim:
        settings = DEFAULT_READ_SETTINGS
    # An extra column's key must differ from the roles, such as "time".
    names = [name for name in extra_columns if name not in BAR_COLUMNS]
    extra_keys = {name: f"column {name}" if name in ROLES else name for name in names}
    layouts = [TableLayout(table, settings, extra_keys, is_verbatim) for table in tables]
    cells = concatenate_cells((layout.table.grid, layout.get_cells()) for layout in layouts)
    is_empty, is_text, has_date = _classify_rows(cells)
    is_dropped = is_empty | is_text
    if is_dropped.all():
        raise DataError(f"{path} has no row with a time and prices")
    notes = []
    for mask, reason in ((is_empty, "without prices"), (is_text, "of headers, totals or comments")):
        if mask.any():
            location = format_source_location(cells, int(mask.argmax()))
            notes.append(f"dropped {format_row_summary(int(mask.sum()), reason, location)}")
    dated_cells = cells[has_date | ~is_dropped] if (has_date & is_empty).any() else None
    if is_dropped.any():
        cells = cells[~is_dropped]
    return PriceCells(cells, layouts, settings, extra_keys, is_verbatim, notes, dated_cells)


def _classify_rows(cells: pd.DataFrame) -> tuple[BoolArray, BoolArray, BoolArray]:
    """Return the row masks ``is_empty`` (no prices), ``is_text`` (not data) and ``has_date``."""
    times = cells["time"]
    is_empty = cells[list(PRICE_COLUMNS)].isna().all(axis=1).to_numpy()
    is_unsplit = times[is_empty].str.contains(r"^\d.*(?:[,;|\t]\s*[\d.]+){4}")
    problem = "is a whole row in one cell. Use the separator of the other rows"
    raise_on_invalid_cell(times[is_empty], is_unsplit, problem)
    has_date = (times.str.contains(r"\d") & ~times.str.startswith("#")).to_numpy()
    is_footer = np.cumsum((has_date & ~is_empty)[::-1])[::-1] == 0
    has_close = np.zeros(len(cells), bool)
    has_close[~has_date] = cells["close"][~has_date].str.contains(r"\d")
    # A row of totals has a label. Prices with an empty time are kept, so that parsing rejects them.
    is_text = ~has_date & ~is_empty & times.notna().to_numpy() & (is_footer | ~has_close)
    return is_empty, is_text, has_date
