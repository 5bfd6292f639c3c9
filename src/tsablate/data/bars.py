"""The standard layout of bars: its validation, and descriptions of bar sizes and gaps."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from tsablate.arrays import BoolArray, FloatArray, IntArray
from tsablate.durations import DAY, HOUR, MINUTE, SECOND
from tsablate.errors import DataError
from tsablate.text_formatting import format_count

PRICE_COLUMNS = ("open", "high", "low", "close")
BAR_COLUMNS = (*PRICE_COLUMNS, "volume")

LONG_GAP = pd.Timedelta(days=31)  # longer than any exchange holiday
MAX_GAP = pd.Timedelta(days=180)  # after a longer gap, the ticker may have been reassigned
MIN_GAP_BARS = 3.5  # so that one missing monthly or quarterly bar is not a long gap
# At a positive UTC offset, a local month starts on the last UTC day of the previous month.
MAX_UTC_OFFSET = pd.Timedelta(hours=14)

# Months and daylight-saving days vary in length, so a gap must exceed this many modal steps.
_MIN_GAP_STEP_RATIO = 1.5
_UNITS = {"day": DAY, "hour": HOUR, "minute": MINUTE, "second": SECOND}


def is_monthly(size: pd.Timedelta) -> bool:
    """Return whether a bar size is the length of a calendar month."""
    return bool(28 <= size.days <= 31)


def format_bar_size(size: pd.Timedelta) -> str:
    """Format a bar size in the largest unit that divides it, such as ``"4 hours"``."""
    if is_monthly(size):
        return "1 month"
    unit = next((unit for unit, length in _UNITS.items() if not size % length), "second")
    count = size / _UNITS[unit]
    return f"{count:g} {unit}{'' if count == 1 else 's'}"


def format_time(time: pd.Timestamp, with_zone: bool = False) -> str:
    """Format a UTC time. Zero seconds are omitted, and so is midnight unless ``with_zone``."""
    text = f"{time:%Y-%m-%d %H:%M:%S}".removesuffix(":00")
    return f"{text} UTC" if with_zone else text.removesuffix(" 00:00")


def check_bars(bars: pd.DataFrame) -> pd.DataFrame:
    """Validate ``bars``, and return a copy in the standard layout.

    Parameters
    ----------
    bars
        The columns ``open``, ``high``, ``low``, ``close`` and optionally ``volume``, oldest first.
        The times are the index or a ``time`` column, and naive ones are UTC.

    Returns
    -------
    pandas.DataFrame
        A UTC index named ``time``, and those five columns as float64. A missing volume is 0, and
        other columns are kept.

    Raises
    ------
    DataError
        If a column is missing, the times do not increase, or a value is invalid.
    """
    normalized_bars = normalize_bars(bars)
    check_values(
        {name: normalized_bars[name].to_numpy() for name in BAR_COLUMNS},
        lambda row: f"bar at {format_time(normalized_bars.index[row])}",
        "Correct or delete the row",
    )
    return normalized_bars


def normalize_bars(bars: pd.DataFrame) -> pd.DataFrame:
    """Validate and convert the index and columns as ``check_bars`` does, but not the values."""
    if not isinstance(bars, pd.DataFrame):
        raise DataError(
            f"bars must be a DataFrame, not a {type(bars).__name__}: read_bars(path) returns one"
        )
    if len(duplicates := bars.columns[bars.columns.duplicated()]):
        raise DataError(f"bars have two columns named {duplicates[0]}")
    if not isinstance(bars.index, pd.DatetimeIndex) and "time" in bars.columns:
        bars = bars.set_index("time")
    if missing_columns := [name for name in PRICE_COLUMNS if name not in bars.columns]:
        raise DataError(
            f"bars have no column {', '.join(missing_columns)}; "
            f"their columns are {', '.join(map(str, bars.columns))}"
        )
    if len(bars) == 0:
        raise DataError("bars have no rows")
    normalized_bars = bars.set_axis(_convert_to_utc_index(bars.index))
    if "volume" not in normalized_bars.columns:
        normalized_bars["volume"] = 0.0
    for name in BAR_COLUMNS:
        if normalized_bars[name].dtype != np.float64:
            try:
                normalized_bars[name] = normalized_bars[name].astype(np.float64)
            except (TypeError, ValueError) as error:
                raise DataError(f"bars' {name} must contain numbers: {error}") from None
    return normalized_bars


def _convert_to_utc_index(index: pd.Index) -> pd.DatetimeIndex:
    if not isinstance(index, pd.DatetimeIndex):
        raise DataError(
            "bars need a DatetimeIndex or a 'time' column of datetimes: convert with pd.to_datetime"
        )
    if index.hasnans:
        raise DataError(f"bar {index.isna().argmax() + 1} has no time: drop or correct it")
    times = index.tz_localize("UTC") if index.tz is None else index.tz_convert("UTC")
    times = times.as_unit("ns").rename("time")
    steps = np.diff(times.asi8)
    if (steps <= 0).any():
        row = int((steps <= 0).argmax())
        if steps[row] == 0:
            raise DataError(f"two bars have the time {format_time(times[row])}: keep one")
        raise DataError(
            f"bars must be oldest first, but {format_time(times[row + 1])} follows "
            f"{format_time(times[row])}: call sort_index()"
        )
    return times


def is_valid_value(name: str, values: FloatArray) -> BoolArray:
    """Flag the valid ``values`` of column ``name``: positive prices, or non-negative volumes."""
    return np.asarray(np.isfinite(values) & (values >= 0 if name == "volume" else values > 0))


def check_values(
    columns: Mapping[str, FloatArray], format_location: Callable[[int], str], hint: str
) -> None:
    """Raise at the first invalid value, with its location and the correction ``hint``."""
    for name, values in columns.items():
        is_valid = is_valid_value(name, values)
        if not is_valid.all():
            row = int(is_valid.argmin())
            actual = "empty" if np.isnan(values[row]) else f"{values[row]:g}"
            expected = "0 or more" if name == "volume" else "a positive number"
            raise DataError(
                f"{format_location(row)}: {name} is {actual}, but must be {expected}. {hint}"
            )


def find_modal_step(times: IntArray) -> int:
    """Return the most frequent difference between consecutive ``times``."""
    sizes, counts = np.unique(np.diff(times), return_counts=True)
    return int(sizes[counts.argmax()])


def describe_bar_size(times: IntArray) -> str:
    """Format the bar size of sorted ``times``, which are in nanoseconds."""
    return format_bar_size(pd.Timedelta(find_modal_step(times))) if len(times) > 1 else "unknown"


def describe_gaps(times: IntArray) -> str:
    """Summarise the missing bars among sorted ``times``, which are in nanoseconds."""
    steps = np.diff(times) / find_modal_step(times) if len(times) > 1 else np.empty(0)
    gaps = steps[steps > _MIN_GAP_STEP_RATIO]
    if not len(gaps):
        return "no gaps"
    start, end = map(pd.Timestamp, times[steps.argmax() :][:2])
    # The different wording keeps this market's note from being merged with those of others.
    length = f" ({(end - start).days:,} days)" if end - start > LONG_GAP else ""
    missing_count = int((np.rint(gaps) - 1).sum())
    return (
        f"{format_count(missing_count, 'missing bar')} in {format_count(len(gaps), 'gap')} "
        "(closed markets count too), never filled; the longest is from "
        f"{format_time(start)} to {format_time(end)}{length}"
    )
