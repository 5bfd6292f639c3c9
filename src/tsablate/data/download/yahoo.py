"""Download of stock, fund, index and currency bars from Yahoo Finance, through yfinance."""

import atexit
import functools
import tempfile

import pandas as pd

from tsablate.data.bars import BAR_COLUMNS, PRICE_COLUMNS
from tsablate.data.download import base
from tsablate.durations import DAY
from tsablate.errors import ConfigError, ServiceError

# Yahoo's name for each bar size, and the days of history available in one request.
_INTERVALS = {
    "1m": ("1m", 7), "2m": ("2m", 59), "5m": ("5m", 59), "15m": ("15m", 59), "30m": ("30m", 59),
    "1h": ("1h", 729), "1d": ("1d", 36_000), "1w": ("1wk", 36_000), "1M": ("1mo", 36_000),
}  # fmt: skip


@functools.cache
def _configure_cache_directory() -> None:
    """Set yfinance's cache location to a temporary directory that is deleted at exit.

    yfinance keeps the first database that it opens, so the directory must outlive each request.
    """
    directory = tempfile.TemporaryDirectory(prefix="tsablate-", ignore_cleanup_errors=True)
    atexit.register(directory.cleanup)
    base.import_extra("yfinance").set_tz_cache_location(directory.name)


class YahooSource:
    """One symbol of Yahoo Finance, with the interface of `ExchangeSource`.

    Prices are adjusted for splits and dividends. Weekly bars open on the weekday ``week_start``,
    where 0 is Monday.
    """

    max_closure = 4 * DAY
    revises_history = True

    def __init__(self, symbol: str, timeframe: base.Timeframe, week_start: int) -> None:
        timeframe.check_supported("yahoo", _INTERVALS)
        self._yfinance = base.import_extra("yfinance")
        self._symbol = symbol
        self._timeframe = timeframe
        self._week_start = week_start

    def download_bars(self, start: pd.Timestamp, end: pd.Timestamp) -> pd.DataFrame:
        """Download the closed bars that open in ``[start, end)``."""
        now = base.get_utc_now()
        interval, days = _INTERVALS[self._timeframe.name]
        # A daily bar starts at the exchange's midnight, which can be the previous UTC date.
        request_start = max(start - DAY, now - days * DAY)
        if request_start >= end:
            raise ConfigError(
                f"yahoo provides {self._timeframe.name} bars for the last {days} days only: "
                "set a later --until or a longer --timeframe"
            )
        if interval == "1wk":
            # Weeks start on the request's weekday. At 10:00 UTC, all exchanges share a date.
            day_count = 7 + (request_start.weekday() - self._week_start) % 7
            request_start = request_start.normalize() + pd.Timedelta(days=-day_count, hours=10)
        # Yahoo truncates the last bar at the end of the request.
        request_end = min(self._timeframe.get_end_time(end) + self.max_closure, now)
        history = self._request_history(interval, request_start, request_end)
        bars = history.rename(columns=str.lower)[list(BAR_COLUMNS)].astype("float64")
        bars = bars[(bars[list(PRICE_COLUMNS)] > 0).all(axis=1)].fillna({"volume": 0.0})
        local_times = pd.DatetimeIndex(bars.index)
        if self._timeframe.length.days:  # dates, which end in the exchange's time zone
            times = local_times.tz_localize(None).normalize().tz_localize("UTC")
            now = now.tz_convert(local_times.tz).tz_localize(None).tz_localize("UTC")
        else:
            times = local_times.tz_convert("UTC")
        is_closed = self._timeframe.get_end_time(times) <= now
        is_requested = is_closed & (times >= start) & (times < end) & ~times.duplicated()
        return bars.set_axis(times)[is_requested]

    def _request_history(
        self, interval: str, start: pd.Timestamp, end: pd.Timestamp
    ) -> pd.DataFrame:
        yfinance = self._yfinance
        yfinance.config.debug.hide_exceptions = False
        _configure_cache_directory()
        try:
            history = yfinance.Ticker(self._symbol).history(
                interval=interval, start=start, end=end, auto_adjust=True, actions=False
            )
            if history.empty:
                raise ValueError("empty response")
        except Exception as error:  # yfinance raises arbitrary exceptions for a malformed response
            raise ServiceError(
                f"yahoo returned no bars for {self._symbol} ({str(error)[:300]}). Nothing was "
                "written: check the symbol (AAPL, 005930.KS, ^GSPC) and the dates, or try "
                "again later"
            ) from error
        return history
