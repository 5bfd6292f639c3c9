"""Download of crypto bars from any exchange that ccxt supports."""

import difflib
import re
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import pandas as pd
import tenacity

from tsablate.data.bars import BAR_COLUMNS, format_time
from tsablate.data.download import base
from tsablate.durations import DAY
from tsablate.errors import ConfigError, ServiceError

_MAX_ATTEMPTS = 4
_MAX_WAIT_SECONDS = 120
_FALLBACK_PAGE_SIZE = 100
_MAX_PAGE_SIZE = 1000
_MAX_CURSOR_STEP = 89 * DAY  # a request to Bitget covers at most 90 days
_HISTORY_LIMIT = re.compile(r"too long ago\. Maximum (\d+) points")  # Gate's error message
_MIN_START_TIME = pd.Timestamp("2010-01-01", tz="UTC")  # before any exchange opened
_NS_PER_MS = 1_000_000

Candles = dict[int, list[float]]  # by open time, in epoch milliseconds


class ExchangeSource:
    """One market of a ccxt exchange.

    Parameters
    ----------
    name
        The exchange's ccxt id.
    symbol
        The market's symbol, in any case.
    timeframe
        The bar size.
    on_progress
        Called with a status line before each request and each wait.
    """

    max_closure = pd.Timedelta(0)  # the longest period without bars that is not reported
    revises_history = False  # whether splits and dividends rescale earlier prices

    def __init__(
        self, name: str, symbol: str, timeframe: base.Timeframe, on_progress: Callable[[str], None]
    ) -> None:
        self._ccxt = base.import_extra("ccxt")
        self._name = name
        self._timeframe = timeframe
        self._on_progress = on_progress
        if name not in self._ccxt.exchanges:
            suggestions = difflib.get_close_matches(name, ["yahoo", *self._ccxt.exchanges])
            raise ConfigError(
                f"--source {name} is neither yahoo nor a ccxt exchange: "
                f"try {', '.join(suggestions or ['binance', 'upbit', 'kraken'])}"
            )
        self._client = getattr(self._ccxt, name)({"enableRateLimit": True, "trust_env": True})
        if not self._client.has.get("fetchOHLCV"):
            raise ConfigError(f"{name} provides no bars through ccxt: choose another --source")
        timeframe.check_supported(name, self._client.timeframes or [timeframe.name])
        self._symbol = self._resolve_symbol(symbol.upper())

    def _resolve_symbol(self, symbol: str) -> str:
        symbols = list(self._call_with_retry(self._client.load_markets))
        try:
            return str(self._client.market(symbol)["symbol"])
        except self._ccxt.BadSymbol:
            suggestions = difflib.get_close_matches(symbol, symbols) or symbols[:3]
            raise ConfigError(
                f"{self._name} has no market {symbol}: try {', '.join(suggestions)}, "
                "or --source yahoo for stocks"
            ) from None

    def download_bars(self, start: pd.Timestamp, end: pd.Timestamp) -> pd.DataFrame:
        """Download the closed bars that open in ``[start, end)``. There may be none."""
        # Read the clock first: a candle that closes during the download may be incomplete.
        now = base.get_utc_now()
        start = max(start, _MIN_START_TIME)
        end = min(end, now)
        limit = self._client.feature_value(self._symbol, "fetchOHLCV", "limit")
        page_size = min(int(limit or _FALLBACK_PAGE_SIZE), _MAX_PAGE_SIZE)
        candles: Candles = {}
        self._download_pages(candles, start, end, page_size)
        # ccxt may request fewer bars than its declared limit, so the cursor can skip bars after
        # an empty page. Request the last ``page_size`` bars of each gap again.
        length = self._timeframe.length
        small_page_size = min(page_size, _FALLBACK_PAGE_SIZE)
        boundary_times = [start.value // _NS_PER_MS, *sorted(candles), end.value // _NS_PER_MS]
        for gap_start, gap_end in pairwise(boundary_times):
            if (gap_end - gap_start) * _NS_PER_MS >= small_page_size * length.value:
                refetch_start = max(
                    _to_timestamp(gap_start), _to_timestamp(gap_end) - page_size * length
                )
                self._download_pages(
                    candles, refetch_start, min(_to_timestamp(gap_end), end), small_page_size
                )
        bars = pd.DataFrame(list(candles.values()), columns=list(BAR_COLUMNS), dtype="float64")
        bars.index = pd.to_datetime(list(candles), unit="ms", utc=True)
        bars = bars.sort_index().fillna({"volume": 0.0})
        return bars[(bars.index < end) & (self._timeframe.get_end_time(bars.index) <= now)]

    def _download_pages(
        self, candles: Candles, cursor: pd.Timestamp, end: pd.Timestamp, page_size: int
    ) -> None:
        """Add the candles from ``cursor`` to ``end`` to ``candles``."""
        length = self._timeframe.length
        margin = 1  # in bars; doubles on each retry, to tolerate clock skew
        while cursor < end and self._timeframe.get_end_time(cursor) <= base.get_utc_now():
            self._on_progress(f"{len(candles):,} bars, up to {format_time(cursor)}")
            since = cursor.value // _NS_PER_MS
            request = (self._symbol, self._timeframe.name, since, page_size)
            try:
                rows = self._call_with_retry(self._client.fetch_ohlcv, *request)
            except ServiceError as error:
                if not (limit := _HISTORY_LIMIT.search(str(error.__cause__))):
                    raise
                history_start = base.get_utc_now() - (int(limit[1]) - margin) * length
                cursor = max(history_start, cursor + length)
                margin *= 2
                continue
            page = {int(row[0]): row[1:6] for row in rows if row[0] >= since}
            candles.update(page)
            if page:
                cursor = self._timeframe.get_end_time(_to_timestamp(max(page)))
            else:
                # A time-window request returns no bars before a listing or during a trading halt.
                cursor += min(length * page_size / 2, _MAX_CURSOR_STEP)

    def _call_with_retry(self, request: Callable[..., Any], *arguments: Any) -> Any:
        """Retry after network and rate-limit errors. ccxt itself throttles the requests."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(self._ccxt.NetworkError),
            wait=lambda state: self._get_retry_after() or 2**state.attempt_number,
            stop=lambda state: (
                state.attempt_number == _MAX_ATTEMPTS or state.upcoming_sleep > _MAX_WAIT_SECONDS
            ),
            sleep=self._wait_for_retry,
            reraise=True,
        )
        try:
            return retrying(request, *arguments)
        except self._ccxt.BaseError as error:
            retry_hint = (
                f"in {seconds} seconds" if (seconds := self._get_retry_after()) else "later"
            )
            raise ServiceError(
                f"the request to {self._name} failed ({type(error).__name__}: {str(error)[:300]}). "
                f"Nothing was written: try again {retry_hint}, or choose another --source"
            ) from error

    def _get_retry_after(self) -> int | None:
        header = str((self._client.last_response_headers or {}).get("Retry-After", ""))
        return int(header) if header.isdecimal() else None

    def _wait_for_retry(self, seconds: float) -> None:
        self._on_progress(f"waiting {seconds:g} s for {self._name}")
        time.sleep(seconds)


def _to_timestamp(milliseconds: int) -> pd.Timestamp:
    return pd.Timestamp(milliseconds, unit="ms", tz="UTC")
