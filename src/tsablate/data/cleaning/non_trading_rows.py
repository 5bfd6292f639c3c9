"""Drop rows that are not bars: halted days, filler for a closed market, and a final live quote."""

import numpy as np
import pandas as pd

from tsablate.arrays import BoolArray
from tsablate.data.bars import MAX_UTC_OFFSET, PRICE_COLUMNS
from tsablate.data.readers.market_rows import MIN_BARS_FOR_STATISTICS, MarketRows
from tsablate.durations import DAY, HOUR

_RECENT_BAR_COUNT = 500
# A phase is a time modulo a period. Daylight saving and short sessions cause a few distinct ones.
_MAX_PHASE_COUNT = 4
_SHORT_STEP_RATIO = 0.8


def drop_halted_rows(rows: MarketRows) -> MarketRows:
    """Drop rows with only a close, as for an exchange's halted days or an index's early years."""
    is_halted = _find_blanks(rows, "open", "high", "low", "volume")
    rows = rows.drop_rows(is_halted, "with no open, high, low or volume")
    # In a single row or later in the file, missing prices on a bar with volume are an error.
    is_leading = np.logical_and.accumulate(_find_blanks(rows, "open", "high", "low"))
    if is_leading.sum() < 2:
        return rows
    return rows.drop_rows(is_leading, "at the start with a close but no open, high or low")


def drop_filler(rows: MarketRows) -> MarketRows:
    """Drop the rows that `find_filler` flags."""
    description = "of filler, which repeat the last prices without a trade"
    return rows.drop_rows(find_filler(rows), description)


def find_filler(rows: MarketRows) -> BoolArray:
    """Flag the rows that repeat the previous prices although nothing was traded."""
    volume = rows["volume"]
    is_copy = np.r_[False, np.all([np.diff(rows[name]) == 0 for name in PRICE_COLUMNS], axis=0)]
    is_stale = rows.find_flat_bars() | is_copy
    if not is_stale.any():
        return np.asarray(is_stale)
    is_filler = is_stale & (volume == 0) & volume.any()
    # With constant volume, a run of stale bars counts as filler only if it spans at least a day.
    if (~is_stale & (rows["high"] > rows["low"])).sum() >= MIN_BARS_FOR_STATISTICS:
        is_ambiguous = is_stale & np.r_[False, np.diff(volume) == 0]
        run_ids = np.cumsum(~is_ambiguous)
        run_lengths = np.bincount(run_ids, weights=is_ambiguous)[run_ids]
        is_filler |= is_ambiguous & (run_lengths * rows.bar_size >= DAY.value)
    return np.asarray(is_filler)


def drop_live_quote(rows: MarketRows) -> MarketRows:
    """Drop the last row if its time is not a regular bar time."""
    if len(rows) < MIN_BARS_FOR_STATISTICS or rows.ends_with_closed_bar:
        return rows
    is_quote = np.zeros(len(rows), bool)
    is_quote[-1] = _is_last_time_irregular(rows)
    return rows.drop_rows(is_quote, "at the end, a live quote between two bars' times")


def _find_blanks(rows: MarketRows, *names: str) -> BoolArray:
    return np.asarray(np.all([np.isnan(rows[name]) | (rows[name] == 0) for name in names], axis=0))


def _is_last_time_irregular(rows: MarketRows) -> bool:
    hour = HOUR.value
    day = DAY.value
    earlier_times = rows.times[-_RECENT_BAR_COUNT:-1]
    last_time = rows.times[-1]
    bar_size = rows.bar_size
    step = last_time - earlier_times[-1]
    if (np.diff(earlier_times[-3:]) < bar_size / 2).all():
        return False  # bars of another size, not a single quote

    def has_new_phase(period: int) -> bool:
        phases = np.unique(earlier_times % period)
        return len(phases) <= _MAX_PHASE_COUNT and last_time % period not in phases

    if has_new_phase(min(bar_size, hour)):
        return True
    if bar_size < day:
        return bool(
            step < _SHORT_STEP_RATIO * bar_size and last_time % day not in earlier_times % day
        )
    if has_new_phase(day) and hour < step % day < day - hour:
        return True
    if 28 * day <= bar_size <= 31 * day:
        previous_local_time, last_local_time = (
            pd.Timestamp(time) + MAX_UTC_OFFSET for time in rows.times[-2:]
        )
        return bool(step < bar_size and previous_local_time.month == last_local_time.month)
    # After a holiday-shortened week, the next bar is early but on the regular weekday.
    is_regular_day = np.mean((last_time - earlier_times + hour) % bar_size <= 2 * hour) > 0.5
    return bool(step < _SHORT_STEP_RATIO * bar_size and not is_regular_day)
