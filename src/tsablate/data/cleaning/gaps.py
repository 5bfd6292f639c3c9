"""Reject spacing that features and labels must not span: long gaps, and changes of bar size."""

import numpy as np

from tsablate.config.schema import ReadSettings
from tsablate.data.bars import LONG_GAP, MAX_GAP, MIN_GAP_BARS, describe_bar_size
from tsablate.data.readers.market_rows import MIN_BARS_FOR_STATISTICS, MarketRows
from tsablate.durations import DAY, HOUR
from tsablate.errors import DataError

# Volume is high whenever trading resumes, so it cannot confirm a larger price ratio as news.
_MAX_PRICE_RATIO = 1.44


def reject_long_gaps(rows: MarketRows, settings: ReadSettings) -> None:
    """Raise at the first gap over ``MAX_GAP``, or over ``LONG_GAP`` with a price jump."""
    if len(rows) < MIN_BARS_FOR_STATISTICS:
        return
    steps = np.diff(rows.times, prepend=rows.times[0])
    is_long = steps > max(LONG_GAP.value, MIN_GAP_BARS * rows.bar_size)
    for row in map(int, np.flatnonzero(is_long & ~rows.find_real_moves(settings))):
        close = rows["close"][row - 1]
        open_ = rows["open"][row]
        if steps[row] > MAX_GAP.value or max(close / open_, open_ / close) > _MAX_PRICE_RATIO:
            time = rows.format_setting_time(row)
            raise DataError(
                f"{rows.format_location(row)}: there is a gap of {steps[row] // DAY.value:,} days "
                f"from {rows.format_setting_time(row - 1)} to {time}, and the price goes from "
                f"{close:g} to {open_:g}. Another instrument may have taken the ticker, and "
                "features, labels and positions would span the gap. Keep one side with "
                f"{rows.format_setting('start', time)} or {rows.format_setting('end', time)}, "
                "which apply to every market. If trading was only suspended, set "
                f"{rows.format_real_move(row, settings)}"
            )


def reject_mixed_bar_sizes(rows: MarketRows) -> None:
    """Raise if many consecutive steps are much shorter or longer than the bar size."""
    steps = np.diff(rows.times)
    is_shorter = steps < rows.bar_size / 2
    # An illiquid market skips intraday bars, so only steps of a day or more count as longer.
    is_longer = steps >= max(MIN_GAP_BARS * rows.bar_size, (DAY - HOUR).value)
    for mask in (is_shorter, is_longer):
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
        if len(runs := edges[edges[:, 1] - edges[:, 0] >= MIN_BARS_FOR_STATISTICS]):
            first_row, last_row = map(int, runs[0])
            row = last_row if first_row == 0 else first_row
            time = rows.format_setting_time(row)
            raise DataError(
                f"{rows.format_location(row)}: bar sizes are mixed. The bars from "
                f"{rows.format_setting_time(first_row)} to {rows.format_setting_time(last_row)} "
                f"are {describe_bar_size(rows.times[first_row : last_row + 1])} apart, and most "
                f"others {describe_bar_size(rows.times)}. Keep one size with "
                f"{rows.format_setting('start', time)} or {rows.format_setting('end', time)}, or "
                f"set {rows.format_setting('trust_times', 'true')} to keep both"
            )
