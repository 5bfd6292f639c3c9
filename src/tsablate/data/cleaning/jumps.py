"""Detect spurious price jumps: bad prints, which revert immediately, and unadjusted splits."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from tsablate.arrays import BoolArray, FloatArray, IntArray
from tsablate.config.schema import ReadSettings
from tsablate.data.readers.market_rows import MIN_BARS_FOR_STATISTICS, MarketRows
from tsablate.durations import DAY, HOUR
from tsablate.errors import DataError

LARGE_MOVE_RATIO = 1.2  # no rule in this module rejects a smaller price ratio

# Bad prints: ratios to the neighbouring prices. Real markets have opened at half the price and
# recovered within the bar, and have risen to ten times the open in their first bar.
_MAX_OPEN_RATIO = 2.5
_MAX_CLOSE_RATIO = 1.8
_MAX_HIGH_RATIO = 3
_DECIMAL_ERROR_RATIO = 8
_MAX_FIRST_OPEN_RATIO = 30
# Those markets were volatile. At low volatility and normal volume, this lower limit applies.
_MAX_LOW_VOLATILITY_RATIO = 1.5
_LOW_DAILY_VOLATILITY = 0.05

# Splits: ratios of the previous close to the open (the gap) or to the close (the move).
_SMALL_SPLIT_RATIOS = (5 / 4, 4 / 3)
_MIN_SPLIT_GAP_RATIO = 1.44
_MIN_INTRABAR_SPLIT_RATIO = 1.8
_MAX_GAP_RATIO = 4.5

# Multiples of the median volume or turnover.
_NEWS_VOLUME_MULTIPLE = 4
_NORMAL_VOLUME_MULTIPLE = 2
# Multiples of the mean absolute return.
_LARGE_RETURN_MULTIPLE = 3
_OUTLIER_RETURN_MULTIPLE = 8
_OVERNIGHT_RETURN_MULTIPLE = 6  # for a gap's distance from a split ratio
_NEWS_RANGE_MULTIPLE = 5  # for a bar's high-low range

# Splits on high volume.
_RATIO_TOLERANCE = 0.03  # the relative distance from a common split ratio
_MAX_RATIO_TOLERANCE = 0.1
_MIN_SUSPECT_GAP_RATIO = 1.8
_CRASH_VOLUME_MULTIPLE = 8  # AAPL's turnover was 12 times the median when it halved in 2000
_NEWS_DAYS = 5  # the duration of elevated turnover after news


@dataclass(frozen=True)
class _LocalStatistics:
    """Statistics of the bars or days before a row."""

    mean_abs_return: float  # of log returns
    history_length: int
    relative_volume: float  # the row's, as a multiple of the median; NaN without volume


def drop_bad_prints(rows: MarketRows, settings: ReadSettings) -> MarketRows:
    """Drop or reject the bars with a bad print, according to ``settings.bad_prices``.

    ``low`` is not checked: a flash crash can have any size, and no order is filled at the low.
    """
    if len(rows) < MIN_BARS_FOR_STATISTICS:
        return rows
    previous_close = np.r_[rows["open"][1], rows["close"][:-1]]
    next_open = np.r_[rows["open"][1:], rows["close"][-2]]
    columns_by_row = _find_bad_prints(rows, ~rows.find_real_moves(settings))
    if columns_by_row and settings.bad_prices == "refuse":
        row = min(columns_by_row)
        column = columns_by_row[row]
        raise DataError(
            f"{rows.format_location(row)}: the {column} of {rows[column][row]:g} looks like a bad "
            f"print, between prices of {previous_close[row]:g} and {next_open[row]:g}. Set "
            f"{rows.format_setting('bad_prices', 'drop')} to leave out such bars "
            f"({len(columns_by_row):,} here), or {rows.format_real_move(row, settings)} if it "
            "traded"
        )
    return rows.drop_rows(np.isin(np.arange(len(rows)), list(columns_by_row)), "with a bad print")


def reject_undeclared_splits(rows: MarketRows, settings: ReadSettings) -> None:
    """Raise at the first jump that resembles a split: unlike news, it leaves turnover unchanged.

    A gap over ``_MIN_SUSPECT_GAP_RATIO`` that is accepted as news adds a warning.
    """
    if len(rows) < MIN_BARS_FOR_STATISTICS:
        return
    previous_close = np.r_[rows["open"][0], rows["close"][:-1]]
    gap = previous_close / rows["open"]
    move = previous_close / rows["close"]
    is_large = (move > LARGE_MOVE_RATIO) | (move < 1 / LARGE_MOVE_RATIO)
    is_large[0] = False
    for row in map(int, np.flatnonzero(is_large & ~rows.find_real_moves(settings))):
        ratio = _detect_split_ratio(rows, row, gap[row], move[row])
        if ratio is None and max(gap[row], 1 / gap[row]) <= _MIN_SUSPECT_GAP_RATIO:
            continue
        time = rows.format_setting_time(row)
        price = rows["open" if ratio in (None, gap[row]) else "close"][row]
        jump_description = f"the price jumps from {previous_close[row]:g} to {price:g} on {time}"
        split_ratio = _round_split_ratio(ratio or gap[row])
        split_setting = rows.format_setting(f"splits.{rows.market_prefix}{time}", str(split_ratio))
        real_move_setting = rows.format_real_move(row, settings)
        if ratio is not None:
            raise DataError(
                f"{rows.format_location(row)}: {jump_description}, like a split and unlike news. "
                f"Set {split_setting} (new shares for each old one) to adjust it, or "
                f"{real_move_setting} if holders really made that return. If another market starts "
                "there, keep one with "
                f"{rows.format_setting('start', time)} or {rows.format_setting('end', time)}"
            )
        rows.diagnostics.warnings.append(
            f"{jump_description}, which was read as a real return. Set {split_setting} if it is "
            f"a split, or {real_move_setting} to confirm it"
        )


def _find_bad_prints(rows: MarketRows, is_candidate: BoolArray) -> dict[int, str]:
    """Return the column of each bad print, by row."""
    open_ = rows["open"]
    close = rows["close"]
    previous_close = np.r_[close[0], close[:-1]]
    next_open = np.r_[open_[1:], open_[-1]]
    open_excursion = _compute_excursion(open_, previous_close, close)
    close_excursion = _compute_excursion(close, open_, next_open)
    bar_excursion = _compute_excursion(np.array([open_, close]), previous_close, next_open).min(0)
    bar_excursion[[0, -1]] = 1  # a first or last bar on a different scale may be a split
    low_volatility_checks = (
        ("open", open_excursion.copy()),
        ("close", np.maximum(close_excursion, bar_excursion)),
    )
    if open_excursion[0] <= _MAX_FIRST_OPEN_RATIO:
        open_excursion[0] = 1
    if close_excursion[-1] <= _DECIMAL_ERROR_RATIO:
        close_excursion[-1] = 1
    # Some vendors copy each close, including a bad print, into the next open.
    copied_close = _compute_excursion(close, open_, np.r_[close[1:], close[-1]])
    copied_open = np.r_[1, copied_close[:-1]] * (_compute_excursion(open_, close, close) > 2)
    checks = (
        ("open", open_excursion, _MAX_OPEN_RATIO),
        ("close", np.maximum(close_excursion, bar_excursion), _MAX_CLOSE_RATIO),
        ("close", copied_close, _DECIMAL_ERROR_RATIO),
        ("open", copied_open, _DECIMAL_ERROR_RATIO),
        ("high", rows["high"] / np.maximum.reduce([open_, close, previous_close]), _MAX_HIGH_RATIO),
    )
    columns_by_row = {}
    for column, ratios, limit in checks:
        for row in map(int, np.flatnonzero((ratios > limit) & is_candidate)):
            if _is_bad_print(rows, row, column, ratios[row]):
                columns_by_row[row] = column
    for column, ratios in low_volatility_checks:
        for row in map(int, np.flatnonzero((ratios > _MAX_LOW_VOLATILITY_RATIO) & is_candidate)):
            if _is_low_volatility_outlier(rows, row, ratios[row]):
                columns_by_row.setdefault(row, column)
    return columns_by_row


def _is_bad_print(rows: MarketRows, row: int, column: str, ratio: float) -> bool:
    statistics = _compute_local_statistics(rows, row, by_day=False)
    # High volume confirms a spike, or a jump in the last close, which has no later price.
    is_high_volume = statistics.relative_volume > _NEWS_VOLUME_MULTIPLE
    if is_high_volume and column == "close" and row == len(rows) - 1:
        return False
    is_spike = column == "high" and (is_high_volume or row == 0)
    return ratio > _DECIMAL_ERROR_RATIO or (_is_outlier(ratio, statistics) and not is_spike)


def _is_low_volatility_outlier(rows: MarketRows, row: int, ratio: float) -> bool:
    statistics = _compute_local_statistics(rows, row, by_day=False)
    daily_volatility = statistics.mean_abs_return * np.sqrt(max(DAY.value / rows.bar_size, 1))
    # Without volume, a ratio above _MAX_OPEN_RATIO is unconfirmed, even in the first or last bar.
    is_unconfirmed = np.isnan(statistics.relative_volume) and ratio > _MAX_OPEN_RATIO
    return bool(
        statistics.history_length >= MIN_BARS_FOR_STATISTICS / 2
        and daily_volatility < _LOW_DAILY_VOLATILITY
        and _is_outlier(ratio, statistics)
        and (statistics.relative_volume <= _NORMAL_VOLUME_MULTIPLE or is_unconfirmed)
    )


def _is_outlier(ratio: float, statistics: _LocalStatistics) -> bool:
    return bool(np.log(ratio) > _OUTLIER_RETURN_MULTIPLE * statistics.mean_abs_return)


def _compute_excursion(price: FloatArray, first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the ratio of ``price`` beyond the range of ``first`` and ``second``; <= 1 inside."""
    lower_bound = np.minimum(first, second)
    upper_bound = np.maximum(first, second)
    return np.asarray(np.maximum(price / upper_bound, lower_bound / price))


def _group_periods(times: IntArray, row: int, by_day: bool) -> tuple[IntArray, IntArray]:
    """Return the first index of each day or bar, and its offset from the one at ``row``."""
    offsets = np.arange(len(times)) - row
    if by_day:  # the 2-hour margin keeps a session in one day across a DST transition
        offsets = (times - times[row] + 2 * HOUR.value) // DAY.value
        offsets[:row] = np.minimum(offsets[:row], -1)
    starts = np.flatnonzero(np.r_[True, np.diff(offsets) > 0])
    return starts, offsets[starts]


def _compute_local_statistics(rows: MarketRows, row: int, by_day: bool) -> _LocalStatistics:
    """Compute the baseline of ``row``; per day if ``by_day``, as volume peaks at session opens."""
    if row == 0:  # only the later bars can serve as the baseline
        reversed_rows = rows.select_rows(np.arange(MIN_BARS_FOR_STATISTICS)[::-1])
        return _compute_local_statistics(reversed_rows, MIN_BARS_FOR_STATISTICS - 1, by_day=False)
    by_day = by_day and rows.bar_size < DAY.value
    window = slice(max(row - MIN_BARS_FOR_STATISTICS, 0), row + 1)
    if by_day:
        window = slice(*rows.times.searchsorted(rows.times[row] + np.array([-30, 1]) * DAY.value))
    starts, offsets = _group_periods(rows.times[window], row - window.start, by_day)
    is_earlier = offsets < 0
    volumes = np.add.reduceat(rows["volume"][window], starts)
    median_volume = np.median(volumes[is_earlier]) if is_earlier.any() else 0
    abs_returns = np.abs(np.diff(np.log(rows["close"][window][starts][is_earlier])))
    return _LocalStatistics(
        # The largest return is excluded, so that one bad price does not mask the next.
        mean_abs_return=float(np.sort(abs_returns)[:-1].mean()) if len(abs_returns) > 1 else 0.0,
        history_length=int(is_earlier.sum()),
        relative_volume=float(volumes[~is_earlier][0] / median_volume) if median_volume else np.nan,
    )


def _detect_split_ratio(rows: MarketRows, row: int, gap: float, move: float) -> float | None:
    """Return ``gap`` or ``move`` if it is the ratio of a split at ``row``."""
    gap_size = max(gap, 1 / gap)
    move_size = max(move, 1 / move)
    if min(gap_size, move_size) > _MAX_GAP_RATIO:
        return gap
    is_small_split = any(abs(gap / ratio - 1) < 0.025 for ratio in _SMALL_SPLIT_RATIOS)
    # A split can lie inside a weekly bar, or inside a daily bar whose open is the previous close.
    can_span_split = rows.bar_size > DAY.value or (rows.bar_size == DAY.value and gap == 1)
    is_intrabar = can_span_split and move_size > _MIN_INTRABAR_SPLIT_RATIO
    if not (is_small_split or is_intrabar or gap_size > _MIN_SPLIT_GAP_RATIO):
        return None
    statistics = _compute_local_statistics(rows, row, by_day=True)
    turnover = statistics.relative_volume / move
    if turnover > _NEWS_VOLUME_MULTIPLE and not _is_high_volume_split(rows, row, gap, statistics):
        return None
    if gap_size > _MIN_SPLIT_GAP_RATIO:
        return (
            gap if np.log(gap_size) > _LARGE_RETURN_MULTIPLE * statistics.mean_abs_return else None
        )
    if (
        statistics.history_length < MIN_BARS_FOR_STATISTICS / 2
        or turnover > _NORMAL_VOLUME_MULTIPLE
    ):
        return None
    if is_intrabar:
        is_integer = (
            abs(move_size / round(move_size) - 1) < 0.08 or move_size > _DECIMAL_ERROR_RATIO
        )
        # A new listing's price can multiply within a month, so a rise requires a known volume.
        is_plausible = move > 1 or turnover > 0
        return move if is_integer and _is_outlier(move_size, statistics) and is_plausible else None
    # A bar that is locked at a price limit also has low volume.
    is_traded = turnover > 0 and rows["high"][row] > rows["low"][row]
    return gap if is_traded and _is_outlier(gap, statistics) else None


def _is_high_volume_split(
    rows: MarketRows, row: int, gap: float, statistics: _LocalStatistics
) -> bool:
    """Return whether ``gap`` is a common split ratio that also scales the subsequent volume.

    After news, turnover stays high for days, and the number of shares traded then reverts.
    """
    # A crash has turnover above _CRASH_VOLUME_MULTIPLE, so the criteria are relaxed below it.
    is_suspect = (
        max(gap, 1 / gap) > _MIN_SUSPECT_GAP_RATIO
        and statistics.relative_volume / gap <= _CRASH_VOLUME_MULTIPLE
    )
    tolerance = _RATIO_TOLERANCE
    if is_suspect:
        overnight_return = _OVERNIGHT_RETURN_MULTIPLE * statistics.mean_abs_return
        tolerance = min(max(tolerance, overnight_return), _MAX_RATIO_TOLERANCE)
    split_ratio = _round_split_ratio(gap)
    if abs(gap / split_ratio - 1) > tolerance:
        return False
    later_volumes = _get_later_volumes(rows, row)
    if len(later_volumes) and np.median(later_volumes[:_NEWS_DAYS]) / gap > _NORMAL_VOLUME_MULTIPLE:
        if not is_suspect or len(later_volumes) < MIN_BARS_FOR_STATISTICS:
            return False
        later_volumes = later_volumes[_NEWS_DAYS:]  # use the level after the news period
    if len(later_volumes) < _NEWS_DAYS:  # too few to estimate the new level, as when predicting
        if 0.5 < split_ratio < 1:  # such reverse splits are much rarer than such rallies
            return False
        log_range = np.log(rows["high"][row] / rows["low"][row])
        return bool(log_range < _NEWS_RANGE_MULTIPLE * statistics.mean_abs_return)
    volume_level = np.median(later_volumes)
    return bool(volume_level > np.sqrt(gap) if gap > 1 else volume_level < np.sqrt(gap))


def _get_later_volumes(rows: MarketRows, row: int) -> FloatArray:
    """Return the volume of each day or longer bar after ``row``, relative to the earlier median."""
    starts, offsets = _group_periods(rows.times, row, by_day=rows.bar_size < DAY.value)
    volumes = np.add.reduceat(rows["volume"], starts)
    period_count = 2 * MIN_BARS_FOR_STATISTICS
    baseline = np.median(volumes[offsets < 0][-period_count:])
    return np.asarray(volumes[offsets > 0][:period_count] / (baseline or np.nan))


def _round_split_ratio(ratio: float) -> Fraction:
    """Return the nearest common split or reverse split."""
    size = max(ratio, 1 / ratio)
    common_ratios = [(5, 4), (4, 3), (3, 2), (5, 3), (5, 2), (max(round(size), 2), 1)]
    new_shares, old_shares = min(common_ratios, key=lambda pair: abs(pair[0] / pair[1] - size))
    return Fraction(new_shares, old_shares) if ratio > 1 else Fraction(old_shares, new_shares)
