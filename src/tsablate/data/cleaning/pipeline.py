"""The sequence of cleaning steps, and the checks for misidentified columns."""

from collections.abc import Mapping

import numpy as np

from tsablate.config.schema import ReadSettings
from tsablate.data.bars import BAR_COLUMNS, PRICE_COLUMNS, check_values, is_valid_value
from tsablate.data.cleaning import adjustments, jumps, non_trading_rows
from tsablate.data.cleaning.gaps import reject_long_gaps, reject_mixed_bar_sizes
from tsablate.data.cleaning.ordering import sort_rows
from tsablate.data.cleaning.quality_checks import check_data_quality
from tsablate.data.readers.market_rows import MIN_BARS_FOR_STATISTICS, MarketRows, parse_time_ns
from tsablate.data.readers.parsed_file import ParsedFile
from tsablate.errors import DataError

_COLUMNS_HINT = (
    "Set data.columns.open=, data.columns.high=, data.columns.low= and data.columns.close= "
    "to names, or to positions counted from 1"
)
_RANGE_TOLERANCE = 1e-9
_MIN_BARS_WITH_VOLUME = 5


def clean_rows(
    rows: MarketRows,
    file: ParsedFile,
    settings: ReadSettings,
    adjusted_returns: Mapping[str, float],
) -> MarketRows:
    """Convert one market's rows to valid bars, oldest first.

    Parameters
    ----------
    rows
        The rows in the file's order. Notes and warnings are appended to their ``diagnostics``.
    file
        The file that they were parsed from.
    settings
        The market's settings, as `select_market_settings` returns them.
    adjusted_returns
        By time in ``settings.splits``: the log return across that split in adjusted prices. A
        split with an entry is skipped if the rows are adjusted for it already.

    Raises
    ------
    DataError
        If the rows are invalid or ambiguous. The message names the setting that resolves it.
    """
    trust_times = settings.trust_times or file.is_verbatim
    rows = sort_rows(_fill_volume(rows), trust_times, settings.timezone)
    rows = adjustments.accumulate_corporate_actions(rows)
    rows = _select_valid_rows(_select_date_range(rows, settings), settings)
    _check_ranges(rows)
    _check_open_and_close(rows, file.positional_roles >= {"open", "close"})
    if "volume" in file.positional_roles and _is_volume_a_price(rows):
        raise DataError(
            f"{rows.format_location(0)}: there is no header, and the column after the close looks "
            "like a price. Set data.columns.volume=, and data.columns.adj_close= for an adjusted "
            "close"
        )
    if not file.is_verbatim:
        if settings.filler == "drop":
            rows = non_trading_rows.drop_filler(non_trading_rows.drop_live_quote(rows))
        if _has_adjusted_close(rows):
            rows = adjustments.apply_adjusted_close(rows)
        rows = jumps.drop_bad_prints(rows, settings)
        rows = adjustments.apply_corporate_actions(rows, file.action_columns, settings)
        for time, ratio in settings.splits.items():
            rows = adjustments.apply_declared_split(rows, time, ratio, adjusted_returns.get(time))
        if not trust_times:
            reject_mixed_bar_sizes(rows)
        reject_long_gaps(rows, settings)
        jumps.reject_undeclared_splits(rows, settings)
    rows.diagnostics.warnings += check_data_quality(rows)
    return rows


def _has_adjusted_close(rows: MarketRows) -> bool:
    return "adj_close" in rows.columns and not np.isnan(rows["adj_close"]).all()


def _fill_volume(rows: MarketRows) -> MarketRows:
    volume = rows.columns.get("volume", np.full(len(rows), np.nan))
    is_empty = np.isnan(volume)
    # Interactive Brokers writes -1 where a market has no volume.
    if (volume[~is_empty] == -1).all():
        rows.diagnostics.notes.append("no volume: it is 0 on every bar")
        return rows.with_columns(volume=np.zeros(len(rows)))
    if (is_missing := is_empty & (rows["open"] > 0)).any():
        summary = rows.describe_rows(is_missing, "without one")
        rows.diagnostics.warnings.append(f"volume taken as 0 in {summary}")
    return rows.with_columns(volume=np.where(is_empty, 0, volume))


def _select_date_range(rows: MarketRows, settings: ReadSettings) -> MarketRows:
    selected_rows = rows
    if settings.start:
        selected_rows = selected_rows.drop_rows(
            selected_rows.times < parse_time_ns(settings.start), "before data.start"
        )
    if settings.end:
        selected_rows = selected_rows.drop_rows(
            selected_rows.times >= parse_time_ns(settings.end), "from data.end on"
        )
    if not len(selected_rows):
        raise DataError(
            f"data.start= and data.end= exclude all bars, which are from "
            f"{rows.format_setting_time(0)} ({rows.format_location(0)}) to "
            f"{rows.format_setting_time(-1)}"
        )
    return selected_rows


def _select_valid_rows(rows: MarketRows, settings: ReadSettings) -> MarketRows:
    names = (*BAR_COLUMNS, "adj_close") if _has_adjusted_close(rows) else BAR_COLUMNS
    valid_rows = non_trading_rows.drop_halted_rows(rows)
    if settings.bad_prices == "drop":
        is_valid = np.all([is_valid_value(name, valid_rows[name]) for name in names], axis=0)
        valid_rows = valid_rows.drop_rows(~is_valid, "with an empty or impossible price or volume")
    if len(valid_rows):
        rows = valid_rows
        hint = f"Set {rows.format_setting('bad_prices', 'drop')} to leave out such rows"
    else:
        hint = f"No row has all four prices. {_COLUMNS_HINT}"
    check_values({name: rows[name] for name in names}, rows.format_location, hint)
    return rows


def _check_ranges(rows: MarketRows) -> None:
    """Warn if a few bars have prices outside their high and low, and raise if most do."""
    prices = np.array([rows[name] for name in PRICE_COLUMNS])
    is_outside = prices.max(axis=0) > rows["high"] * (1 + _RANGE_TOLERANCE)
    is_outside |= prices.min(axis=0) < rows["low"] * (1 - _RANGE_TOLERANCE)
    if not is_outside.any():
        return
    summary = rows.describe_rows(is_outside, "with a price above the high or below the low")
    if is_outside.mean() > 0.5:
        raise DataError(
            f"{summary}, out of {len(rows):,}: the columns are misidentified. {_COLUMNS_HINT}"
        )
    rows.diagnostics.warnings.append(summary)


def _check_open_and_close(rows: MarketRows, is_positional: bool) -> None:
    """Detect a swap of open and close, which the high-low range check cannot detect."""
    if len(rows) < MIN_BARS_FOR_STATISTICS:
        return
    opens = rows["open"]
    closes = rows["close"]
    if np.median(np.abs(closes[1:] - opens[:-1])) < np.median(np.abs(opens[1:] - closes[:-1])) / 2:
        message = (
            "each close follows on from the open before it, so open and close look swapped. "
            + _COLUMNS_HINT
        )
        if is_positional:
            raise DataError(f"{rows.format_location(0)}: there is no header, and {message}")
        rows.diagnostics.warnings.append(message)


def _is_volume_a_price(rows: MarketRows) -> bool:
    """Detect an average price, which is inside its bar, or an adjusted close, which tracks it."""
    is_inside = (rows["volume"] >= rows["low"]) & (rows["volume"] <= rows["high"])
    if len(rows) >= MIN_BARS_FOR_STATISTICS and is_inside.mean() > 0.9:
        return True
    volume, close = (np.log(rows[name][rows["volume"] > 0]) for name in ("volume", "close"))
    if len(volume) < _MIN_BARS_WITH_VOLUME:
        return False
    # Relative to the column's changes, so that a constant placeholder passes.
    ratio_change, change = np.quantile(np.abs(np.diff([volume - close, volume])), 0.75, axis=1)
    return bool(ratio_change < min(change / 2, 0.02))
