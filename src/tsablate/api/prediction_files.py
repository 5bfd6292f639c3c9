"""Write the CSV file of ``predict --out``, and validate its path."""

import csv
import glob
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa

from tsablate.atomic import write_atomically
from tsablate.data.markets import stack_markets
from tsablate.errors import StorageError
from tsablate.serving.forecaster import MarketForecast
from tsablate.storage.csv_writer import write_csv

_HEADERS = ("time,p,signal,market", "time,p,signal,in_sample,market", "time,p,signal")
_UTC_TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?\+00:00")
_MAX_HEADER_LENGTH = 100


def write_predictions(forecasts: Mapping[str, MarketForecast], out: str | TextIO) -> int:
    """Write the predictions of all markets to the path or stream ``out``, and return the row count.

    The column ``market`` is last, so that the other columns have fixed indices.
    """
    table = stack_markets({name: forecast.predictions for name, forecast in forecasts.items()})
    table = table.set_axis(_format_timestamps(table.index)).reset_index()
    if not isinstance(out, str):
        write_csv(table, out, ["market"])
        return len(table)
    path = Path(out).expanduser()
    try:
        with write_atomically(path) as temporary_path:
            write_csv(table, temporary_path, ["market"])
    except OSError as error:
        raise OSError(error.errno, f"cannot write --out {path}: {error.strerror}") from error
    return len(table)


def _format_timestamps(times: pd.DatetimeIndex) -> pd.Index:
    """Format UTC times as ``to_csv`` does, but vectorised."""
    seconds = times.as_unit("s")
    if (seconds != times).any():
        return times
    text = pa.array(seconds.tz_convert(None)).cast(pa.large_string())
    return pd.Index(pd.array(text, dtype="str") + "+00:00", name=times.name)


def check_output_path(out: str, input_path: str) -> None:
    """Raise unless ``out`` is outside the input, and is new, empty or an earlier output."""
    path = Path(out).expanduser()
    if _is_part_of_input(path, Path(input_path).expanduser()):
        raise StorageError(
            f"--out {out} is part of the input {input_path}: choose a path outside the input"
        )
    if path.exists() and not (path.is_file() and _contains_only_predictions(path)):
        raise StorageError(
            f"--out {out} exists and is not an output of tsablate predict: choose another path"
        )


def _is_part_of_input(path: Path, source: Path) -> bool:
    """Return whether the file, directory or glob ``source`` includes ``path``, following links."""
    if source.exists():
        input_paths = [source]
    elif path.resolve().match(str(source.resolve())):
        return True
    else:
        input_paths = list(map(Path, glob.glob(str(source), recursive=True)))  # noqa: PTH207
    # The second directory differs from the first if ``path`` is a symbolic link.
    directories = (path.parent.resolve(), path.resolve().parent)
    candidates = {path, *directories, *directories[0].parents, *directories[1].parents}
    existing_paths = [candidate for candidate in candidates if candidate.exists()]
    return any(
        input_path.samefile(candidate)
        for input_path in input_paths
        if input_path.exists()
        for candidate in existing_paths
    )


def _contains_only_predictions(path: Path) -> bool:
    """Return whether ``path`` is a predictions CSV file, or is empty (as from ``mktemp``)."""
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        header = file.readline(_MAX_HEADER_LENGTH)
        if not header:
            return True
        if header.rstrip("\r\n") not in _HEADERS:
            return False
        column_count = header.count(",") + 1
        try:
            return all(
                len(row) == column_count and _UTC_TIME.fullmatch(row[0]) for row in csv.reader(file)
            )
        except csv.Error:
            return False
