"""Sort and deduplicate rows, and move night sessions to the date on which they traded."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tsablate.arrays import FloatArray, IntArray
from tsablate.data.bars import format_time
from tsablate.data.readers.market_rows import (
    MIN_BARS_FOR_STATISTICS,
    MIN_SESSION_BREAK,
    MarketRows,
)
from tsablate.data.readers.parsing.timezones import parse_zone
from tsablate.durations import DAY, HOUR
from tsablate.errors import DataError

# A jump is the absolute log ratio of an open to the preceding close.
_MIN_JUMP_RATIO = 2  # between the median jumps of two row orders, to reject one order
_MIN_BACKWARD_STEPS = 3
# At a wrongly dated midnight: the ratio of its jump to that in the correct order, and the fractions
# of days that must exceed it.
_DISCONTINUITY_RATIO = 5
_MIN_FRACTION_TO_REJECT = 0.35
_MIN_FRACTION_TO_REORDER = 0.7


def sort_rows(rows: MarketRows, trust_times: bool, timezone: str | None) -> MarketRows:
    """Return the rows in trading order, with strictly increasing times.

    Parameters
    ----------
    rows
        The market's rows in the file's order.
    trust_times
        Whether to sort by time even if the continuity of the prices indicates another order.
    timezone
        The exchange's time zone, or None for UTC.
    """
    steps = np.diff(rows.times)
    if (steps < 0).any():
        description = "out of order" if (steps > 0).any() else "newest first"
        rows.diagnostics.notes.append(f"sorted the rows, which were {description}")
    if (steps <= 0).any():
        rows = _drop_duplicate_rows(rows.select_rows(np.argsort(rows.times, kind="stable")))
    if trust_times or len(rows) < MIN_BARS_FOR_STATISTICS:
        return rows
    file_order = np.argsort(rows.source_indices)
    for order in (file_order, file_order[::-1]):
        if _is_continuous_in_order(rows, order):
            return _shift_night_sessions(rows.select_rows(order), timezone)
    if rows.bar_size >= MIN_SESSION_BREAK:
        return rows
    session_order = _find_overnight_session_order(rows, timezone)
    if session_order is None:
        session_order = _find_evening_session_order(rows)
    if session_order is None:
        return rows
    return _shift_night_sessions(rows.select_rows(session_order), timezone)


def _get_wall_times(rows: MarketRows, timezone: str | None) -> IntArray:
    """Return local clock times, which sessions follow when the UTC offset changes."""
    times = pd.DatetimeIndex(rows.times.view("M8[ns]"), tz="UTC")
    return np.asarray(times.tz_convert(parse_zone(timezone or "UTC")).tz_localize(None).asi8)


def _drop_duplicate_rows(rows: MarketRows) -> MarketRows:
    is_duplicate = np.r_[False, np.diff(rows.times) == 0]
    indices = np.flatnonzero(is_duplicate)
    for name, values in rows.columns.items():
        previous_values = values[indices - 1]
        duplicate_values = values[indices]
        conflicts = indices[
            (previous_values != duplicate_values)
            & ~(np.isnan(previous_values) & np.isnan(duplicate_values))
        ]
        if len(conflicts):
            row = conflicts[0]
            files = {file for file, _ in rows.source.index[rows.source_indices[row - 1 : row + 1]]}
            hint = (
                "set data.timezone= if the clocks went back, or data.columns.clock= if another "
                "column has the time of day"
                if len(files) == 1
                else "name only one ticker's files, with a pattern such as 'BTC*.csv'. For "
                "several markets, set data.markets= to a file or subdirectory named after each"
            )
            raise DataError(
                f"{rows.format_location(row - 1)} and {rows.format_location(row)} both have the "
                f"time {format_time(pd.Timestamp(rows.times[row]))}, but {name} is "
                f"{values[row - 1]} in one and {values[row]} in the other. If they are different "
                "markets, set data.columns.ticker= (or data.columns.series= beside a ticker). "
                f"Otherwise {hint}"
            )
    return rows.drop_rows(is_duplicate, "that repeat another")


def _compute_jumps(rows: MarketRows, close_rows: IntArray, open_rows: IntArray) -> FloatArray:
    """Return the jumps between pairs of rows. Invalid prices are skipped here and checked later."""
    close = rows["close"][close_rows]
    open_ = rows["open"][open_rows]
    is_valid = (close > 0) & (open_ > 0) & np.isfinite(close + open_)
    return np.asarray(np.abs(np.log(open_[is_valid] / close[is_valid])))


def _is_smoother(jumps: FloatArray, other_jumps: FloatArray) -> bool:
    if not len(jumps) or not len(other_jumps):
        return False
    return bool(_MIN_JUMP_RATIO * np.median(jumps) < np.median(other_jumps))


def _is_continuous_in_order(rows: MarketRows, order: IntArray) -> bool:
    """Return whether the jumps are smaller in ``order`` than in time order, where they differ."""
    steps = np.diff(order)
    if not _MIN_BACKWARD_STEPS <= (steps < 0).sum() <= len(steps) / 2:
        return False
    close_rows = order[:-1][steps != 1]
    open_rows = order[1:][steps != 1]
    non_final_rows = close_rows[close_rows < len(rows) - 1]
    time_order_jumps = _compute_jumps(rows, non_final_rows, non_final_rows + 1)
    return _is_smoother(_compute_jumps(rows, close_rows, open_rows), time_order_jumps)


def _find_evening_session_order(rows: MarketRows) -> IntArray | None:
    """Return the trading order if evening sessions traded before the same date's day session."""
    is_session_start = np.r_[True, np.diff(rows.times) > MIN_SESSION_BREAK + rows.bar_size]
    starts = np.flatnonzero(is_session_start)
    ends = np.r_[starts[1:], len(rows)] - 1
    hours = rows.times[starts] % DAY.value // HOUR.value
    is_second_of_day = np.r_[False, np.diff(rows.times[starts]) < 0.75 * DAY.value]
    for hour in np.flatnonzero(np.bincount(hours[is_second_of_day]) >= MIN_BARS_FOR_STATISTICS):
        evenings = np.flatnonzero(is_second_of_day & (hours == hour))
        swapped_jumps = _compute_jumps(rows, ends[evenings], starts[evenings - 1])
        if _is_smoother(swapped_jumps, _compute_jumps(rows, ends[evenings - 1], starts[evenings])):
            ranks = np.arange(len(starts), dtype=float)
            ranks[evenings] -= 1.5
            return np.argsort(ranks[is_session_start.cumsum() - 1], kind="stable")
    return None


def _find_overnight_session_order(rows: MarketRows, timezone: str | None) -> IntArray | None:
    """Return the trading order if each date's last bar traded before that date's first bar."""
    wall_times = _get_wall_times(rows, timezone)
    times_of_day = wall_times % DAY.value
    with np.errstate(all="ignore"):
        opens = np.log(rows["open"])
        closes = np.log(rows["close"])
        jumps = np.r_[np.nan, np.abs(opens[1:] - closes[:-1])]
    is_valid = np.isfinite(jumps)
    summary = pd.Series(jumps[is_valid]).groupby(times_of_day[is_valid]).agg(["mean", "size"])
    means = summary["mean"][summary["size"] >= MIN_BARS_FOR_STATISTICS].sort_values(ascending=False)
    discontinuities = means.index[means > _MIN_JUMP_RATIO * means.median()][:4]
    for midnight in discontinuities:
        first_rows = np.flatnonzero(is_valid & (times_of_day == midnight))
        # Across a session break, a real jump may exceed the day's return.
        steps = (wall_times[first_rows] - wall_times[first_rows - 1]) % DAY.value
        if np.median(steps) > MIN_SESSION_BREAK:
            continue
        wraparound_jumps = np.abs(opens[first_rows[:-1]] - closes[first_rows[1:] - 1])
        fraction = np.mean(_DISCONTINUITY_RATIO * wraparound_jumps < jumps[first_rows[1:]])
        if fraction > _MIN_FRACTION_TO_REORDER and len(discontinuities) > 1:
            evening = next(time for time in discontinuities if time != midnight)
            dates, offsets = np.divmod(wall_times - midnight, DAY.value)
            return np.lexsort((offsets < (evening - midnight) % DAY.value, dates))
        if fraction > _MIN_FRACTION_TO_REJECT:
            raise DataError(
                f"{rows.format_location(int(first_rows[1]) - 1)}: on many days, the close before "
                f"{pd.Timestamp(midnight):%H:%M} matches the open of a day earlier, as when "
                "evening sessions have the next trading day's date. That would leak later prices. "
                "Set data.timezone= to the exchange's zone, or data.trust_times=true if the times "
                "are correct"
            )
    return None


def _shift_night_sessions(rows: MarketRows, timezone: str | None) -> MarketRows:
    """Shift each evening of ``rows``, which are in trading order, to its preceding day session."""
    times = rows.times
    is_postdated = times > np.minimum.accumulate(times[::-1])[::-1]
    # The last evening may have no later day session that identifies it as postdated.
    times_of_day = _get_wall_times(rows, timezone) % DAY.value
    is_evening = np.isin(times_of_day, times_of_day[is_postdated])
    is_evening_start = is_evening & ~np.r_[False, is_evening[:-1]]
    starts = np.flatnonzero(is_evening_start)
    day_counts = (times[starts] - times[starts - 1] - 1) // DAY.value
    if starts[0] == 0:
        day_counts[0] = 3 if pd.Timestamp(times[is_evening.argmin()]).day_of_week == 0 else 1
    shifts = np.where(is_evening, day_counts[is_evening_start.cumsum() - 1], 0) * DAY.value
    steps = np.diff(times)
    backward_steps = -steps[steps < 0]
    # A 12-hour clock without AM and PM also steps backward, but by less than 12 hours.
    is_night_pattern = 12 * HOUR.value <= np.median(backward_steps) < DAY.value
    if (np.diff(times - shifts) <= 0).any() or not is_night_pattern:
        row = int((steps < 0).argmax()) + 1
        raise DataError(
            f"{rows.format_location(row)}: its time, {rows.format_setting_time(row)}, is before "
            f"that of {rows.format_location(row - 1)}, yet its prices continue that row's, as "
            f"happens {len(backward_steps):,} times. Sorting would leak later prices. Check "
            "data.date_format= and data.columns.time=, or set data.trust_times=true if the times "
            "are correct"
        )
    summary = rows.describe_rows(shifts > 0, "of night sessions")
    rows.diagnostics.notes.append(f"moved {summary} from the next trading day's date to their own")
    return replace(rows, times=times - shifts)
