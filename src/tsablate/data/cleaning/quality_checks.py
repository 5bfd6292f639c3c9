"""Warnings about bars that are valid but may distort a study's results."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tsablate.arrays import BoolArray
from tsablate.data.bars import describe_bar_size, format_time
from tsablate.data.readers.market_rows import (
    MIN_BARS_FOR_STATISTICS,
    MIN_SESSION_BREAK,
    MarketRows,
)
from tsablate.durations import DAY
from tsablate.text_formatting import format_count

_MIN_SESSION_COUNT = 50
_MAX_FLAT_FRACTION = 0.03
# With a large tick size, a stock opens at its previous close on up to 20% of days.
_MAX_REPEATED_OPEN_FRACTION = 0.3
_MAX_SHORT_STEP_FRACTION = 0.01


def check_data_quality(rows: MarketRows) -> Iterator[str]:
    """Yield warnings about flat bars, copied opens and mixed bar sizes."""
    if len(rows) < MIN_BARS_FOR_STATISTICS:
        return
    is_flat = rows.find_flat_bars()[1:]
    if is_flat.mean() > _MAX_FLAT_FRACTION:
        yield (
            f"{format_count(int(is_flat.sum()), 'bar')} ({is_flat.mean():.0%}) flat at the "
            "previous close, though they may have traded. With label.ties=down each counts as "
            '"not up", which inflates accuracy. Longer bars have fewer'
        )
    is_repeated = (rows["open"][1:] == rows["close"][:-1])[_find_session_gaps(rows) & ~is_flat]
    if len(is_repeated) >= _MIN_SESSION_COUNT and is_repeated.mean() > _MAX_REPEATED_OPEN_FRACTION:
        yield (
            f"the open repeats the previous close in {is_repeated.mean():.0%} of sessions, so it "
            "is probably not a price that could be traded. Distrust whatever uses the open"
        )
    if (equal_fraction := (rows["open"] == rows["close"]).mean()) > 0.9:
        yield (
            f"the open equals the close in {equal_fraction:.0%} of bars, so it is probably a copy "
            "of it. Distrust whatever uses the open"
        )
    is_short = np.diff(rows.times) < rows.bar_size / 2
    if is_short.mean() > _MAX_SHORT_STEP_FRACTION:
        first_time = format_time(pd.Timestamp(rows.times[is_short.argmax()]))
        yield (
            f"bar sizes look mixed: {format_count(int(is_short.sum()), 'step')} under half the "
            f"usual {describe_bar_size(rows.times)} (first: {first_time}). Keep bars of one size"
        )


def _find_session_gaps(rows: MarketRows) -> BoolArray:
    """Flag the steps across a nightly close. Crypto and FX have none: they trade continuously."""
    times = rows.times
    closes_weekly = np.bincount(times // DAY.value % 7, minlength=7).min() < 0.02 * len(times)
    weekday_count = (times[-1] - times[0]) / DAY.value * 5 / 7
    if rows.bar_size < DAY.value:
        is_gap = np.diff(times) > rows.bar_size + MIN_SESSION_BREAK
        closes_nightly = is_gap.sum() > weekday_count / 2
    else:
        # Daily bars have no intraday gaps, so detect an exchange by its holidays, which FX lacks.
        is_gap = np.full(len(times) - 1, rows.bar_size == DAY.value)
        closes_nightly = len(times) < 0.98 * weekday_count
    return is_gap if closes_weekly and closes_nightly else np.zeros_like(is_gap)
