"""Splitting of wide tables, with headers such as ``Close AAPL``, into a table per ticker."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tsablate.data.bars import BAR_COLUMNS, PRICE_COLUMNS
from tsablate.data.readers.parsing.headers import PRICE_QUALIFIERS, classify_header, has_role
from tsablate.data.readers.parsing.tables import TextTable

_DELIMITERS = " _.-:,/|()[]'\""


def split_table_by_ticker(table: TextTable) -> dict[str, TextTable]:
    """Return each ticker's table, without the ticker in its headers. Empty if not a wide table."""
    indices = defaultdict[str, list[int]](list)
    for index, ticker in enumerate(table.tickers or _find_header_tickers(table.header)):
        indices[ticker].append(index)
    common_indices = indices.pop("", [])
    return {
        name: _build_ticker_table(table, name, common_indices, indices[name]) for name in indices
    }


def _find_header_tickers(header: Sequence[str]) -> list[str]:
    """Find each column's ticker. Require 2 tickers, since a single qualifier may be a currency."""
    roles = defaultdict[str, set[str]](set)
    for cell in header:
        roles[""] |= {role for role in PRICE_COLUMNS if has_role(cell, role)}
        for ticker, remainder in _split_header(cell):
            match = classify_header(remainder)
            if match and not match.qualifier and match.role in BAR_COLUMNS:
                roles[ticker].add(match.role)
    ohlc_tickers = {ticker for ticker in roles if roles[ticker] >= set(PRICE_COLUMNS)}
    tickers = {ticker for ticker in ohlc_tickers if ticker.casefold() not in PRICE_QUALIFIERS}
    if "" in tickers or len(tickers) < 2:
        return []
    return [_match_header_ticker(cell, tickers) for cell in header]


def _match_header_ticker(header: str, tickers: set[str]) -> str:
    """Prefer a ticker whose remainder is a column name, as in "Close LOW", then the longest."""
    candidates = [
        (classify_header(remainder) is not None, len(ticker), ticker)
        for ticker, remainder in _split_header(header)
        if ticker in tickers
    ]
    return max(candidates)[-1] if candidates else ""


def _split_header(header: str) -> Iterator[tuple[str, str]]:
    """Yield each split of ``header`` into a ticker prefix or suffix, and the remainder."""
    for boundary in re.finditer(rf"[{re.escape(_DELIMITERS)}]+|(?<=[a-z])(?=[A-Z])", header):
        start = header[: boundary.start()].strip(_DELIMITERS)
        end = header[boundary.end() :].strip(_DELIMITERS)
        if start and end:
            yield from ((start, end), (end, start))


def _build_ticker_table(
    table: TextTable, ticker: str, common_indices: list[int], ticker_indices: list[int]
) -> TextTable:
    header = [table.header[index] for index in common_indices]
    for cell in (table.header[index] for index in ticker_indices):
        if table.tickers:
            header.append(cell.removesuffix(f" {ticker}"))
        else:
            header.append(
                next(remainder for name, remainder in _split_header(cell) if name == ticker)
            )
    indices = common_indices + ticker_indices
    local_time_indices = [
        new_index
        for new_index, old_index in enumerate(indices)
        if old_index in table.grid.local_time_columns
    ]
    grid = replace(
        table.grid,
        get_column=lambda i: table.grid.get_column(indices[i]),
        local_time_columns=local_time_indices,
    )
    return TextTable(grid, tuple(header), table.first_data_row)
