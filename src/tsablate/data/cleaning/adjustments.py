"""Back-adjust earlier prices to the latest scale, so that returns are holding-period returns."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tsablate.arrays import FloatArray
from tsablate.config.schema import ReadSettings
from tsablate.data.bars import PRICE_COLUMNS
from tsablate.data.readers.corporate_actions import (
    CONTRACT,
    DIVIDEND,
    FACTOR,
    OLD_SHARES,
    SPLIT,
    ActionColumn,
)
from tsablate.data.readers.market_rows import MIN_BARS_FOR_STATISTICS, MarketRows, parse_time_ns
from tsablate.durations import DAY, WEEK
from tsablate.errors import DataError
from tsablate.text_formatting import format_count

_DECISIVE_LOG_ODDS = 5  # above this, the prices override the convention of a vendor's layout
_MIN_NOISE = 0.002  # of a log return
_DEFAULT_NOISE = 0.02  # if there are too few bars to estimate it
_MIN_SPLIT_LOG_RATIO = 0.18  # distinguishable from a daily return
_MIN_INTRABAR_SPLIT_LOG_RATIO = 0.4  # distinguishable from a weekly return
_MIN_FACTOR_STEP_MULTIPLE = 10  # of a factor's median step
_MIN_CONTRACT_DAYS = 15  # trading days; most futures roll at most monthly


def apply_adjusted_close(rows: MarketRows) -> MarketRows:
    """Multiply the four prices by ``adj_close / close``, and adjust the volume for splits."""
    close = rows["close"]
    adjusted_close = rows["adj_close"]
    if count := int((adjusted_close != close).sum()):
        rows.diagnostics.notes.append(
            f"adjusted all four prices of {format_count(count, 'bar')} by adjusted close / close"
        )
    ratio = adjusted_close / close
    rows = _adjust_volume(rows, _select_raw_volume_steps(rows, _find_split_steps(ratio)))
    # A price that equals the close must still equal it after rounding.
    prices = {
        name: np.where(rows[name] == close, adjusted_close, rows[name] * ratio)
        for name in PRICE_COLUMNS
    }
    return rows.with_columns(**prices)


def accumulate_corporate_actions(rows: MarketRows) -> MarketRows:
    """Convert the action columns to running totals, which preserve a dropped row's action."""
    totals: dict[str, FloatArray] = {}
    if SPLIT in rows.columns:
        old_shares = rows.columns.get(OLD_SHARES, np.ones(len(rows)))
        ratios = rows[SPLIT] / np.where(old_shares > 0, old_shares, 1)
        totals[SPLIT] = np.cumprod(_extract_events(rows, ratios, 1), dtype=np.float64)
    if DIVIDEND in rows.columns:
        totals[DIVIDEND] = np.cumsum(_extract_events(rows, rows[DIVIDEND], 0))
    if FACTOR in rows.columns:
        factor = _fill_missing(np.where(rows[FACTOR] > 0, rows[FACTOR], np.nan))
        # Some vendors report the factor only on the day of a split, and 1 on all other days.
        is_cumulative = ((factor[1:] != 1) & (factor[:-1] != 1)).any()
        totals[FACTOR] = _remove_factor_noise(rows, factor) if is_cumulative else factor.cumprod()
    if CONTRACT in rows.columns:
        totals[CONTRACT] = _fill_missing(rows[CONTRACT])
    return rows.with_columns(**totals)


def apply_corporate_actions(
    rows: MarketRows, columns: Mapping[str, ActionColumn], settings: ReadSettings
) -> MarketRows:
    """Adjust the prices by the running totals of the file's action ``columns``."""
    if settings.adjusted == "all":
        return rows
    # A factor includes both splits and dividends.
    keys = [FACTOR] if FACTOR in columns and np.ptp(rows[FACTOR]) else [SPLIT, DIVIDEND]
    for key in keys:
        if key in columns and not (key == SPLIT and settings.adjusted == "splits"):
            rows = _apply_action_column(rows, key, columns[key], settings)
    return _remove_roll_jumps(rows) if CONTRACT in rows.columns else rows


def apply_declared_split(
    rows: MarketRows, time: str, ratio: float, adjusted_return: float | None
) -> MarketRows:
    """Adjust the rows for one entry of ``data.splits``.

    Parameters
    ----------
    rows
        The market's rows, oldest first.
    time
        The time of the first bar after the split.
    ratio
        The number of new shares for each old one.
    adjusted_return
        The log return across the split in adjusted prices, if known. The split is then skipped
        unless the rows' return is closer to the unadjusted one.
    """
    row = int(np.searchsorted(rows.times, parse_time_ns(time)))
    if row in (0, len(rows)) or ratio == 1:  # the same settings are valid for a shorter file
        return rows
    previous_close, close = rows["close"][row - 1 : row + 1]
    if adjusted_return is not None:
        excess_return = np.log(close / previous_close) - adjusted_return
        if abs(excess_return) <= abs(excess_return + np.log(ratio)):
            return rows
    if (
        abs(np.log(ratio)) > _MIN_SPLIT_LOG_RATIO
        and np.log(previous_close / close) / np.log(ratio) < 0.5
    ):
        key = f"splits.{rows.market_prefix}{time}"
        raise DataError(
            f"{rows.format_location(row)}: {rows.format_setting(key, f'{ratio:g}')} would take "
            f"the close from {previous_close:g} to about {previous_close / ratio:g}, but it goes "
            f"to {close:g}. "
            "Set the UTC time of the first bar after the split and the new shares for each old "
            f"one, or {rows.format_setting(key, '1')} if these prices are adjusted already"
        )
    rows.diagnostics.notes.append(
        f"divided the prices before {rows.format_setting_time(row)} by {ratio:g}"
    )
    is_earlier = np.arange(len(rows)) < row
    rows = rows.with_columns(volume=rows["volume"] * np.where(is_earlier, ratio, 1))
    return _rescale_prices(rows, np.where(is_earlier, 1, ratio))


def _find_split_steps(factor: FloatArray) -> FloatArray:
    """Return the log steps of ``factor`` that are too large for dividends, and 0 elsewhere."""
    steps = np.diff(np.log(factor))
    return np.where(np.abs(steps) > _MIN_SPLIT_LOG_RATIO, steps, 0)


def _select_raw_volume_steps(rows: MarketRows, steps: FloatArray) -> FloatArray:
    """Zero the ``steps`` absent from the volume, which some vendors have already adjusted."""
    selected_steps = steps.copy()
    for index in np.flatnonzero(steps):
        earlier_volumes = rows["volume"][: index + 1][-MIN_BARS_FOR_STATISTICS:]
        later_volumes = rows["volume"][index + 1 :][:MIN_BARS_FOR_STATISTICS]
        medians = np.array([np.median(earlier_volumes), np.median(later_volumes)])
        if medians.all() and np.log(medians[1] / medians[0]) / steps[index] < 0.5:
            selected_steps[index] = 0
    return selected_steps


def _adjust_volume(rows: MarketRows, steps: FloatArray) -> MarketRows:
    """Convert volume to post-split shares. ``steps`` are log split ratios between bars."""
    later_steps = np.r_[np.cumsum(steps[::-1])[::-1], 0]
    return rows.with_columns(volume=rows["volume"] * np.exp(later_steps))


def _count_days(rows: MarketRows) -> int:
    return int(np.count_nonzero(np.diff(rows.times // DAY.value))) + 1


def _is_almost_daily(rows: MarketRows, change_count: int) -> bool:
    """Return whether a column changes on most days, unlike a corporate action or a contract."""
    return change_count > _count_days(rows) / 2 and rows.bar_size <= WEEK.value


def _remove_factor_noise(rows: MarketRows, factor: FloatArray) -> FloatArray:
    """Remove frequent small steps, which indicate rounding errors or an unrelated column."""
    steps = np.diff(np.log(factor))
    step_sizes = np.abs(steps[steps != 0])
    if len(rows) < MIN_BARS_FOR_STATISTICS or not _is_almost_daily(rows, len(step_sizes)):
        return factor
    rows.diagnostics.notes.append(
        "the column of factors changes on most days, so only steps that stand out count as "
        "adjustments"
    )
    is_event = np.abs(steps) > max(_MIN_FACTOR_STEP_MULTIPLE * np.median(step_sizes), _MIN_NOISE)
    return np.exp(np.r_[0, np.cumsum(steps * is_event)])


def _fill_missing(values: FloatArray) -> FloatArray:
    return np.asarray(pd.Series(values).ffill().bfill().fillna(1))


def _extract_events(rows: MarketRows, values: FloatArray, neutral: float) -> FloatArray:
    """Keep only the first of consecutive equal values, such as those on each bar of one day."""
    events = np.where(np.isfinite(values) & (values > 0), values, neutral)
    if rows.bar_size > DAY.value:
        return events
    if len(rows) >= MIN_BARS_FOR_STATISTICS and (events != neutral).mean() > 0.5:
        return np.full(len(rows), neutral)  # a statistic, such as the trailing annual dividend
    return np.where(np.r_[False, np.diff(events) == 0], neutral, events)


def _apply_action_column(
    rows: MarketRows, key: str, column: ActionColumn, settings: ReadSettings
) -> MarketRows:
    factor = _compute_dividend_factor(rows, column) if key == DIVIDEND else rows[key]
    steps = np.diff(np.log(factor))
    if not steps.any():
        return rows
    log_odds = {1: _compute_log_odds(rows, steps)}
    if key != DIVIDEND:  # vendors write a 4-for-1 split as 4 or as 0.25
        log_odds[-1] = _compute_log_odds(rows, -steps)
    direction = max(log_odds, key=lambda sign: log_odds[sign])
    is_clearly_raw = log_odds[direction] > _DECISIVE_LOG_ODDS
    is_event = np.r_[False, steps != 0]
    if not is_clearly_raw and settings.adjusted is None:
        if log_odds[direction] < -_DECISIVE_LOG_ODDS or column.is_applied:
            rows.diagnostics.notes.append(f"the prices are adjusted for {column.label} already")
            return rows
        if column.is_applied is None:
            raise DataError(
                f"{rows.format_location(int(is_event.argmax()))}: the prices do not show whether "
                f"they are adjusted for {key} in {column.label}. Specify what they are adjusted "
                "for: data.adjusted=none, data.adjusted=splits or data.adjusted=all (dividends too)"
            )
    changes = rows.describe_rows(is_event, "with a change")
    rows.diagnostics.notes.append(f"adjusted earlier prices by {column.label}: {changes}")
    if key == SPLIT and DIVIDEND in rows.columns:
        dividends = np.diff(rows[DIVIDEND], prepend=0) * (factor / factor[-1]) ** direction
        rows = rows.with_columns(**{DIVIDEND: np.cumsum(dividends)})
    if is_clearly_raw and direction < 0:
        factor = 1 / factor
    if key == SPLIT:
        rows = rows.with_columns(volume=rows["volume"] * (factor[-1] / factor))
    elif key == FACTOR:
        rows = _adjust_volume(rows, _find_split_steps(factor))
    return _rescale_prices(rows, factor)


def _compute_dividend_factor(rows: MarketRows, column: ActionColumn) -> FloatArray:
    yields = np.diff(rows[DIVIDEND]) / rows["close"][:-1]
    if (yields >= 1).any():
        raise DataError(
            f"{rows.format_location(int((yields >= 1).argmax()) + 1)}: the dividend in "
            f"{column.label} is at least the price. Set data.adjusted=all to ignore the column"
        )
    return np.cumprod(np.r_[1, 1 / (1 - yields)], dtype=np.float64)


def _compute_log_odds(rows: MarketRows, expected_drops: FloatArray) -> float:
    """Return the log odds that the log price drops by ``expected_drops`` rather than by 0."""
    close = rows["close"]
    drops = np.log(close[:-1] / rows["open"][1:])
    is_overnight = np.diff(rows.times) > (1.5 * rows.bar_size if rows.bar_size < DAY.value else 0)
    if not is_overnight.any():
        is_overnight[:] = True
    if rows.bar_size > DAY.value or np.mean(drops[is_overnight]) == 0:
        drops = np.log(close[:-1] / close[1:])
    baseline_drops = drops[is_overnight & (np.abs(expected_drops) < _MIN_NOISE)]
    noise = _DEFAULT_NOISE
    if len(baseline_drops) >= MIN_BARS_FOR_STATISTICS:
        noise = max(np.quantile(np.abs(baseline_drops), 0.95) / 2, _MIN_NOISE)
    # Clipped, so that one outlying return cannot dominate the log odds of a small dividend.
    bound = np.abs(expected_drops)
    return float(
        (expected_drops * np.clip(drops - expected_drops / 2, -bound, bound)).sum() / noise**2
    )


def _remove_roll_jumps(rows: MarketRows) -> MarketRows:
    is_roll = np.r_[False, np.diff(rows[CONTRACT]) != 0]
    if not is_roll.any():
        return rows
    if _is_almost_daily(rows, is_roll.sum()):  # perhaps the number of days to expiry
        rows.diagnostics.notes.append("left the column of contracts aside: it changes on most days")
        return rows
    summary = rows.describe_rows(is_roll, "where the contract changes")
    if rows.bar_size <= DAY.value and (is_roll.sum() - 1) * _MIN_CONTRACT_DAYS > _count_days(rows):
        rows.diagnostics.warnings.append(
            f"the jump was taken out of {summary}, which is often for futures. If the prices are "
            "those of one instrument, set data.adjusted=all"
        )
    rows.diagnostics.notes.append(f"adjusted earlier prices to take out the jump in {summary}")
    jumps = np.r_[1, rows["close"][:-1] / rows["open"][1:]]
    return _rescale_prices(rows, np.cumprod(np.where(is_roll, jumps, 1), dtype=np.float64))


def _rescale_prices(rows: MarketRows, factor: FloatArray) -> MarketRows:
    """Scale earlier prices by ``factor``, the shares at each bar per share of the first bar."""
    prices = np.array([rows[name] for name in PRICE_COLUMNS])
    scaled_prices = np.where(factor == factor[-1], prices, prices * factor / factor[-1])
    steps = np.diff(np.log(factor))
    for row in np.flatnonzero(np.abs(steps) > _MIN_INTRABAR_SPLIT_LOG_RATIO) + 1:
        # A bar that spans a split has prices on both scales.
        is_old_scale = np.log(rows["close"][row - 1] / prices[:, row]) / steps[row - 1] < 0.5
        if is_old_scale[0] and not is_old_scale[-1]:
            rescaled_prices = prices[:, row] * factor[row - 1] / factor[-1]
            bar = np.where(is_old_scale, rescaled_prices, scaled_prices[:, row])
            scaled_prices[:, row] = bar[0], bar.max(), bar.min(), bar[-1]
    return rows.with_columns(**dict(zip(PRICE_COLUMNS, scaled_prices, strict=True)))
