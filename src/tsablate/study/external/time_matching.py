"""Match the times of external predictions to bars, by instant or by local date."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tsablate.data.bars import MAX_UTC_OFFSET, find_modal_step
from tsablate.data.loading.loaded_markets import MarketSet
from tsablate.data.readers.parsing.timezones import parse_zone
from tsablate.durations import DAY, HOUR
from tsablate.errors import DataError

TIMEZONE_ADVICE = (
    "set predictions.timezone= to their zone, such as America/New_York, -04:00 or UTC (in "
    "Python, use Series.dt.tz_localize)"
)
_ISO_OFFSET = r"[ T]\d.*(?:Z|[+-]\d\d(?::?\d\d)?)$"


@dataclass(frozen=True)
class BarSource:
    """The time zone and local dates of the bars' source, which cleaned UTC bars do not have."""

    market_set: MarketSet = field(default_factory=MarketSet)
    timezone: str | None = None  # data.timezone, which naive prediction times inherit

    def get_local_dates(self, market: str, bar_times: pd.DatetimeIndex) -> pd.Series:
        """Return each source row's local date, or NaT, indexed by its UTC time."""
        if market in self.market_set.markets:
            return self.market_set.markets[market].get_source_dates()
        return pd.Series(pd.NaT, bar_times, dtype="datetime64[ns]")


def parse_prediction_times(times: pd.Series, timezone: str | None) -> pd.Series:
    """Return datetimes, NaT where invalid. Naive if ``timezone`` is None and any is naive."""
    if isinstance(times.dtype, pd.DatetimeTZDtype):
        return times
    has_zone = np.zeros(len(times), bool)
    if not pd.api.types.is_datetime64_dtype(times):
        text = times.astype("str")
        has_zone = text.str.contains(_ISO_OFFSET).to_numpy()
        # Only ISO 8601 is parsed, since day-first and month-first formats are ambiguous.
        times = pd.to_datetime(text, utc=True, format="ISO8601", errors="coerce")
        if has_zone.all():
            return times
    naive_times = times.dt.tz_localize(None)
    if timezone is None:
        return naive_times
    try:
        localized_times = naive_times.mask(has_zone).dt.tz_localize(parse_zone(timezone))
    except ValueError as error:
        raise DataError(
            f"a clock change in data.timezone={timezone} skips or repeats a time of the "
            "predictions: give the times their zone, with Series.dt.tz_localize"
        ) from error
    return localized_times.dt.tz_convert("UTC").mask(has_zone, naive_times.dt.tz_localize("UTC"))


def resolve_times(
    times: pd.DatetimeIndex, market: str, bar_times: pd.DatetimeIndex, source: BarSource
) -> pd.DatetimeIndex:
    """Return ``times`` in UTC. A date without a zone means the daily bar of that local date."""
    if times.tz is not None:
        return times.tz_convert("UTC")
    utc_times = times.tz_localize("UTC")
    is_daily = len(bar_times) > 1 and find_modal_step(bar_times.asi8) >= (DAY - HOUR).value
    is_by_date = is_daily and times.is_normalized
    if is_by_date and (source.market_set.has_local_times or not bar_times.is_normalized):
        dates = source.get_local_dates(market, bar_times)
        if dates.hasnans:
            dates = _infer_dates(dates.index, times.unique())
        if dates is not None and dates.is_unique:
            indices = pd.Index(dates).get_indexer(times)
            return dates.index[indices].where(indices >= 0, utc_times)
        raise DataError(
            "the predictions have dates without a zone, and the bars do not show their local "
            f"dates: the bar at {bar_times[-1]} may be of either of two. Give each prediction "
            f"its bar's full time or, if the bars start at midnight, {TIMEZONE_ADVICE}"
        )
    if source.market_set.has_local_times:
        raise DataError(
            "the predictions have times without a zone, but those of the bars are not in UTC. In "
            f"the wrong zone, predictions match the wrong bars and can leak: {TIMEZONE_ADVICE}"
        )
    return utc_times


def _infer_dates(bar_times: pd.DatetimeIndex, dates: pd.DatetimeIndex) -> pd.Series | None:
    """Return each bar's local date, or None if the trading calendar does not determine it.

    A UTC time may be the midnight that starts one date, or a close on the date before.
    """
    later_dates = (bar_times.tz_localize(None) + MAX_UTC_OFFSET).normalize()
    earlier_dates = later_dates - DAY
    dates_in_range = dates[(dates >= later_dates[0]) & (dates <= earlier_dates[-1])]
    match_counts = [
        np.count_nonzero(dates_in_range.isin(candidate))
        for candidate in (later_dates, earlier_dates)
    ]
    if match_counts[0] == match_counts[1]:
        return None
    return pd.Series(later_dates if match_counts[0] > match_counts[1] else earlier_dates, bar_times)
