"""Compute bar close times and signal expiry times. A bar's timestamp is its start time."""

import re

import numpy as np
import pandas as pd

from tsablate.data.bars import format_time, is_monthly
from tsablate.durations import DAY, WEEK, parse_duration
from tsablate.errors import ConfigError, DataError


def compute_close_time(
    start: pd.Timestamp, bar_size: pd.Timedelta, bar_count: int = 1
) -> pd.Timestamp:
    """Return the end of ``bar_count`` consecutive bars from ``start``."""
    length = pd.DateOffset(months=bar_count) if is_monthly(bar_size) else bar_size * bar_count
    return start + length


def count_closed_bars(
    times: pd.DatetimeIndex,
    bar_size: pd.Timedelta,
    now: pd.Timestamp,
    modified_time: pd.Timestamp | None,
) -> int:
    """Count the leading bars that had closed by ``now`` and by their file's ``modified_time``."""
    # One bar may be in the future: a trading day can begin before its date does in UTC.
    if (times[-2:] > now).sum() == 2:
        raise DataError(
            f"the bars run into the future, to {format_time(times[-1], with_zone=True)}: if "
            "their times are local, set data.timezone="
        )
    # A modified_time more than a day before the last bar is implausible, so it is ignored.
    if modified_time is not None and modified_time >= times[-1] - DAY:
        now = min(now, modified_time)
    closed_count = len(times)
    while closed_count and compute_close_time(times[closed_count - 1], bar_size) > now:
        closed_count -= 1
    return closed_count


def compute_expiry_time(
    times: pd.DatetimeIndex, bar_size: pd.Timedelta, horizon: int
) -> pd.Timestamp:
    """Return the close ``horizon`` bars after the last, by the last two weeks' trading hours."""
    last_time = times[-1]
    if bar_size >= WEEK or WEEK % bar_size or last_time - times[0] < WEEK:
        return compute_close_time(last_time, bar_size, 1 + horizon)
    recent_times = times[times >= last_time - 2 * WEEK]
    offsets = np.unique(WEEK - (last_time - recent_times) % WEEK)  # of the next week's bars
    week_count, index = divmod(horizon - 1, len(offsets))
    return last_time + week_count * WEEK + pd.Timedelta(offsets[index]) + bar_size


def check_max_age(
    last_time: pd.Timestamp,
    bar_size: pd.Timedelta,
    valid_until: pd.Timestamp,
    now: pd.Timestamp,
    max_age: str,
) -> None:
    """Raise if the last bar is older than ``max_age`` or, if that is empty, its signal expired."""
    close_time = compute_close_time(last_time, bar_size)
    age_limit = _parse_age(max_age, bar_size) if max_age else valid_until - close_time
    if now - close_time > age_limit:
        option = f"--max-age {max_age}".strip()
        state = "expired at" if now >= valid_until else "holds until"
        raise DataError(
            f"the last bar closed at {format_time(close_time, with_zone=True)}, which is too old "
            f"for {option} (its signal {state} {format_time(valid_until, with_zone=True)}): update "
            "the bars"
        )


def _parse_age(text: str, bar_size: pd.Timedelta) -> pd.Timedelta:
    """Parse a duration, or a number of bars."""
    age = parse_duration(text)
    is_bar_count = re.fullmatch(r"\d+(\.\d+)?", text.strip())
    if is_bar_count and float(text) < pd.Timedelta.max / bar_size:
        age = bar_size * float(text)
    if age is None:
        raise ConfigError(f"--max-age {text} is not an age: write 90m, 2h, 3d, or a number of bars")
    return age
