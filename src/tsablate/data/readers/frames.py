"""Conversion of DataFrames to in-memory files, so that both are parsed by the same code."""

from collections.abc import Mapping
from functools import partial
from typing import TypeAlias

import pandas as pd
import pyarrow as pa
from pyarrow import feather

from tsablate.data.markets import DEFAULT_MARKET_NAME
from tsablate.data.readers.parsing.files import FileGroup, SourceFile
from tsablate.errors import DataError

Frames: TypeAlias = pd.DataFrame | Mapping[str, pd.DataFrame]


def convert_frames_to_file_groups(frames: Frames) -> list[FileGroup]:
    """Create a file group for each frame. A dict's keys override the tickers in its frames."""
    if not isinstance(frames, Mapping):
        return [_create_file_group("bars", frames, None)]
    if not frames:
        raise DataError("there are no markets: pass the bars of at least one")
    names = [str(name) for name in frames]
    if len(set(names)) < len(names) or not all(map(str.strip, names)):
        raise DataError("each market in bars needs a unique, non-empty name")
    return [
        _create_file_group(f"bars[{name!r}]", frame, str(name)) for name, frame in frames.items()
    ]


def _create_file_group(label: str, frame: object, name: str | None) -> FileGroup:
    if not isinstance(frame, pd.DataFrame):
        raise DataError(
            f"{label} is a {type(frame).__name__}: pass a DataFrame of open, high, low and close, "
            "or a dict of them by market. For a file, set data.path"
        )
    frame, ticker = _drop_ticker_level(frame)
    list_sources = partial(_serialize_frame, label, frame)
    return FileGroup(label, list_sources, name or ticker, has_explicit_name=name is not None)


def _drop_ticker_level(frame: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Drop the column level that yfinance adds for a single ticker, and return that ticker."""
    if frame.columns.nlevels == 2:
        for level in (1, 0):
            values = set(frame.columns.get_level_values(level)) - {""}
            if len(values) == 1 and "close" not in str(values).casefold():
                headers = ["".join(str(p) for p in pair if p not in values) for pair in frame]
                return frame.set_axis(headers, axis=1), str(*values)
    return frame, DEFAULT_MARKET_NAME


def _serialize_frame(label: str, frame: pd.DataFrame) -> list[SourceFile]:
    headers = [" ".join(map(str, h)).strip() if isinstance(h, tuple) else str(h) for h in frame]
    columns = [frame.iloc[:, i] for i in range(len(headers))]
    for level, name in reversed(list(enumerate(frame.index.names))):
        index = frame.index.get_level_values(level)
        if name not in headers and not (name is None and isinstance(index, pd.RangeIndex)):
            headers.insert(0, "" if name is None else str(name))
            columns.insert(0, index.to_series())
    sink = pa.BufferOutputStream()
    table = pa.table([_to_arrow_array(column) for column in columns], headers)
    feather.write_feather(table, sink, compression="uncompressed")
    content = sink.getvalue()
    return [SourceFile(label, content.size, content.to_pybytes)]


def _to_arrow_array(column: pd.Series) -> pa.Array:
    if column.dtype.kind == "b":
        column = column.astype("Int8")
    elif isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    return pa.array(column if column.dtype.kind in "iufM" else column.astype("str"))
