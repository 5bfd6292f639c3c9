"""The CSV file of ``fetch``, which is extended only if no saved data can be lost."""

from itertools import zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

from tsablate.atomic import write_atomically
from tsablate.data.bars import BAR_COLUMNS, PRICE_COLUMNS, check_bars, format_time
from tsablate.data.download.base import Timeframe
from tsablate.data.readers.parsing.tables import read_columns
from tsablate.errors import ConfigError, DataError, InputError, StorageError

_FILE_UNCHANGED_HINT = "The file is unchanged: choose another with --out"
_PRICE_TOLERANCE = 1e-4


def load_saved_bars(path: Path, timeframe: Timeframe) -> pd.DataFrame | None:
    """Load the bars of an earlier fetch of ``timeframe``, or return None if there is no file."""
    if path.suffix.lower() != ".csv" or path.is_dir():
        raise ConfigError(f"--out {path} must name a .csv file")
    if not path.exists():
        return None
    # No cleaning: the rows that a study drops or adjusts must remain in the file.
    try:
        bars = check_bars(read_columns(path, ["time", *BAR_COLUMNS]).values)
    except InputError as error:
        raise DataError(f"{path}: {error}. {_FILE_UNCHANGED_HINT}") from error
    _check_written_by_fetch(path, bars)
    steps = np.diff(bars.index.asi8) / timeframe.length.value
    if len(steps) and (np.median(steps) < 0.85 or (len(steps) > 10 and steps.min() > 1.15)):
        raise DataError(f"{path} does not contain {timeframe.name} bars. {_FILE_UNCHANGED_HINT}")
    return bars


def _check_written_by_fetch(path: Path, bars: pd.DataFrame) -> None:
    """Raise unless saving ``bars`` would reproduce the file, apart from its line endings."""
    expected_lines = bars.to_csv(lineterminator="\n").encode().splitlines()
    lines = path.read_bytes().rstrip().splitlines()
    for line_number, (line, expected) in enumerate(zip_longest(lines, expected_lines), 1):
        if line != expected:
            raise DataError(
                f"{path}, line {line_number} is not in the format that fetch writes (header "
                f"{expected_lines[0].decode()}), so another program wrote or edited the file. "
                f"{_FILE_UNCHANGED_HINT}"
            )


def merge_bars(
    saved: pd.DataFrame, new: pd.DataFrame, path: Path, timeframe: Timeframe, rescale: bool
) -> pd.DataFrame:
    """Merge saved and downloaded bars, after checking that they belong to one market.

    Parameters
    ----------
    saved, new
        The file's bars and the downloaded bars. ``new`` takes precedence where they overlap.
    path
        The file's name in error messages.
    timeframe
        The bar size.
    rescale
        Whether splits and dividends change the source's earlier prices. Then only the returns
        must agree, and the saved bars before the overlap are converted to the scale of ``new``.
    """
    overlap = saved.index.intersection(new.index)
    if len(overlap):
        ratio = new["close"][overlap] / saved["close"][overlap]
        is_scale_free = rescale and len(overlap) > 2
        deviation = (ratio.pct_change() if is_scale_free else ratio - 1).abs()
        if deviation.median() > _PRICE_TOLERANCE:
            time = deviation.idxmax()
            raise DataError(
                f"{path} contains another market's bars: its close on {format_time(time)} is "
                f"{saved['close'][time]:g}, the source's is {new['close'][time]:g}. "
                f"{_FILE_UNCHANGED_HINT}"
            )
        if is_scale_free and abs(ratio.iloc[0] - 1) > _PRICE_TOLERANCE:
            saved = saved.copy()
            is_earlier = saved.index < overlap[0]
            saved.loc[is_earlier, list(PRICE_COLUMNS)] *= ratio.iloc[0]
            saved.loc[is_earlier, "volume"] *= _estimate_volume_ratio(saved, new, overlap)
    elif len(new) and all(
        first.index[0] < timeframe.get_end_time(second.index[-1])
        for first, second in ((saved, new), (new, saved))
    ):
        raise DataError(
            f"{path} and the source cover the same period, but their bars start at other times, "
            f"such as {format_time(saved.index[-1])} and {format_time(new.index[-1])}. "
            f"{_FILE_UNCHANGED_HINT}"
        )
    return pd.concat([saved.drop(overlap), new]).sort_index()


def _estimate_volume_ratio(saved: pd.DataFrame, new: pd.DataFrame, overlap: pd.Index) -> float:
    """Return the median ``new / saved`` volume ratio: splits rescale volumes, dividends do not."""
    ratios = new["volume"][overlap] / saved["volume"][overlap]
    ratios = ratios[np.isfinite(ratios) & (ratios > 0)]
    return float(ratios.median()) if len(ratios) else 1.0


def save_bars(bars: pd.DataFrame, path: Path) -> None:
    """Write ``bars`` to the CSV file ``path`` atomically."""
    try:
        with write_atomically(path) as temporary_path:
            bars.to_csv(temporary_path, lineterminator="\n")
    except OSError as error:
        raise StorageError(
            f"{path} cannot be written: {error.strerror}. Choose another --out"
        ) from None
