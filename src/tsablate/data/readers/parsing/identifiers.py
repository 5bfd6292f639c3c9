"""Columns other than a known ticker column that identify the market of a row."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from tsablate.arrays import IntArray
from tsablate.data.readers.parsing.cells import concatenate_cells, format_source_location
from tsablate.data.readers.parsing.headers import normalize_name
from tsablate.data.readers.parsing.tables import TextTable
from tsablate.errors import DataError

# Unlike the headers in headers.py, these may also contain a row number or a constant.
_IDENTIFIER_HEADERS = (
    "tic", "uniqueid", "permno", "sid", "stockcode", "stockid", "secid", "securityid", "itemid",
    "orderbookid", "instrumentid", "assetid", "asset", "stock", "coin", "ric", "isin", "cusip",
)  # fmt: skip
_SERIES_HEADERS = ("series", "sctysrs")
_SERIES_CODE = r"[A-Z][A-Z\d]"
# India's NSE reassigns an ordinary share between these series codes.
_ORDINARY_SERIES = ("EQ", "BE", "BZ", "SM", "ST", "SZ")
# An unbalanced panel has more distinct identifiers than rows per timestamp.
_MAX_IDENTIFIERS_PER_ROW = 10


def find_identifier_columns(table: TextTable, role_indices: Mapping[str, int]) -> dict[str, int]:
    """Find the ``ticker`` or ``series`` column, if ``role_indices`` has none."""
    names = enumerate(map(normalize_name, table.header))
    unused_indices = {name: index for index, name in names if index not in role_indices.values()}
    if "ticker" not in role_indices:
        for index in (
            unused_indices[name] for name in _IDENTIFIER_HEADERS if name in unused_indices
        ):
            if _is_market_identifier(table, index, role_indices):
                return {"ticker": index}
    elif "series" not in role_indices:
        for index in (unused_indices[name] for name in _SERIES_HEADERS if name in unused_indices):
            if table.get_identifiers(index).dropna().str.fullmatch(_SERIES_CODE).mean() > 0.5:
                return {"series": index}
    return {}


def _is_market_identifier(table: TextTable, index: int, role_indices: Mapping[str, int]) -> bool:
    """Require repeated times: one market's identifier may be a row number, or change at a roll."""
    identifiers = table.get_identifiers(index)
    if identifiers.nunique() <= 1:
        return bool(identifiers.count() == 1)
    time_indices = [role_indices[role] for role in ("time", "clock") if role in role_indices]
    times = pd.concat(map(table.get_cells, time_indices), axis=1)
    # Exclude duplicate rows. Each identifier change may repeat one timestamp.
    is_repeated = times.duplicated()
    repeat_count = is_repeated.sum() - times.assign(identifier=identifiers).duplicated().sum()
    return bool(is_repeated.mean() >= 0.5 or repeat_count >= identifiers.nunique())


def append_series(tickers: pd.Series, series: pd.Series) -> pd.Series:
    """Join ticker and series, as in ``BBB-P1``. An ordinary share keeps its ticker."""
    return tickers.where(series.isna() | series.isin(_ORDINARY_SERIES), tickers + "-" + series)


def check_unused_identifier(
    cells: pd.DataFrame, times: IntArray, tables: Sequence[tuple[TextTable, Collection[int]]]
) -> None:
    """Raise if times repeat with different closes, and an unused column separates those rows.

    ``tables`` pairs each table of the concatenated ``cells`` with the indices of its used columns.
    """
    steps = np.diff(times)
    if (steps > 0).all() or (steps < 0).all():
        return
    has_ticker = "ticker" in cells
    tickers = cells["ticker"].factorize()[0] if has_ticker else 0
    rows = pd.DataFrame({"ticker": tickers, "time": times})
    if not rows.duplicated().any():
        return
    rows = rows.assign(close=cells["close"].factorize()[0]).drop_duplicates()
    conflicting_rows = rows[rows.duplicated(["ticker", "time"])]
    if conflicting_rows.empty:
        return
    rows = rows[rows["ticker"].isin(conflicting_rows["ticker"])]
    unused_cells = concatenate_cells(
        (table.grid, _get_unused_cells(table, used_indices)) for table, used_indices in tables
    )
    header = _find_separating_column(rows, unused_cells.reindex(cells.index[rows.index]))
    if header is None:
        return
    row = int(conflicting_rows.index[0])
    role = "series" if has_ticker else "ticker"
    setting_value = header if header.isidentifier() else f'"{header}"'
    raise DataError(
        f"{format_source_location(cells, row)}: the time {cells['time'].iloc[row]} repeats with "
        f"another close, and the unused column {header!r} distinguishes the rows. If it identifies "
        f"markets, set data.columns.{role}={setting_value}. If it is the time of day, set "
        f"data.columns.clock={setting_value}"
    )


def _get_unused_cells(table: TextTable, used_indices: Collection[int]) -> dict[str, pd.Series]:
    return {
        header or str(index + 1): table.get_identifiers(index)
        for index, header in enumerate(table.header)
        if index not in used_indices
    }


def _find_separating_column(rows: pd.DataFrame, unused_cells: pd.DataFrame) -> str | None:
    """Find a column that makes ticker and time a unique key. Prefer text, then low cardinality."""
    keys = rows[["ticker", "time"]]
    max_value_count = _MAX_IDENTIFIERS_PER_ROW * keys.value_counts().max()
    ranks = {}
    for header, values in unused_cells.items():
        codes, unique_values = values.factorize()
        if len(unique_values) > max_value_count or keys.assign(code=codes).duplicated().any():
            continue
        numbers = pd.to_numeric(unique_values, errors="coerce").dropna()
        is_numeric = len(numbers) == len(unique_values)
        if not is_numeric or (numbers % 1 == 0).all():
            ranks[str(header)] = (is_numeric, len(unique_values))
    return min(ranks, key=ranks.__getitem__, default=None)
