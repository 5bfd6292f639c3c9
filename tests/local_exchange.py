"""A loopback server that mocks the APIs of Binance, Upbit, Kraken, MEXC, Bitget and Gate."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pandas as pd


def _to_timestamp(milliseconds):
    return pd.Timestamp(int(milliseconds), unit="ms", tz="UTC")


def _format_rows(bars):
    return [[time.value // 10**6, *map(repr, values)] for time, *values in bars.itertuples()]


class LocalExchange(HTTPServer):
    """A server whose only market has ``bars``, including the open candle."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.bars = None
        self.error_responses = {}  # 1-based candle request number -> (status, headers)
        self.candle_requests = []

    def get_binance_candles(self, query):
        start = _to_timestamp(query["startTime"])
        end = _to_timestamp(query["endTime"]) if "endTime" in query else None  # MEXC's window
        return _format_rows(self.bars[start:end].head(min(int(query.get("limit", 500)), 1000)))

    def get_bitget_candles(self, query):
        window = self.bars[
            _to_timestamp(query["startTime"]) : _to_timestamp(int(query["endTime"]) - 1)
        ]
        return {"code": "00000", "data": _format_rows(window.tail(int(query["limit"])))}

    def get_gate_candles(self, query):
        start, end = (_to_timestamp(int(query[edge]) * 1000) for edge in ("from", "to"))
        if start < self.bars.index[-10_000]:
            message = "Candlestick too long ago. Maximum 10000 points ago are allowed"
            return {"label": "INVALID_PARAM_VALUE", "message": message}
        return [
            [str(bar.Index.value // 10**9), "0", *map(repr, values)]
            for bar in self.bars[start:end].itertuples()
            for values in [(bar.close, bar.high, bar.low, bar.open, bar.volume)]
        ]

    def get_upbit_candles(self, query):
        assert int(query["count"]) <= 200
        page = self.bars[self.bars.index < pd.Timestamp(query["to"])].tail(int(query["count"]))
        return [
            {
                "market": "KRW-BTC",
                "candle_date_time_utc": f"{bar.Index:%Y-%m-%dT%H:%M:%S}",
                "opening_price": bar.open,
                "high_price": bar.high,
                "low_price": bar.low,
                "trade_price": bar.close,
                "candle_acc_trade_volume": bar.volume,
            }
            for bar in page[::-1].itertuples()
        ]

    def get_kraken_candles(self, query):
        latest = self.bars.tail(720)
        page = latest[latest.index.asi8 // 10**9 > int(query["since"])]
        rows = [
            [time.value // 10**9, *map(repr, prices), "0", repr(volume), 1]
            for time, *prices, volume in page.itertuples()
        ]
        return {"error": [], "result": {"XXBTZUSD": rows, "last": 0}}


_BINANCE_MARKET = {
    "symbol": "BTCUSDT", "status": "TRADING", "baseAsset": "BTC", "quoteAsset": "USDT",
    "isSpotTradingAllowed": True, "filters": [],
}  # fmt: skip
_KRAKEN_MARKET = {"altname": "XBTUSD", "base": "XXBT", "quote": "ZUSD", "status": "online"}
_LISTING_ROUTES = {
    "/api/v3/exchangeInfo": {"symbols": [_BINANCE_MARKET]},
    "/fapi/v1/exchangeInfo": {"symbols": []},
    "/dapi/v1/exchangeInfo": {"symbols": []},
    "/v1/market/all": [{"market": "KRW-BTC"}],
    "/0/public/Assets": {"error": [], "result": {}},
    "/0/public/AssetPairs": {"error": [], "result": {"XXBTZUSD": _KRAKEN_MARKET}},
}
CANDLE_ROUTES = {
    "/api/v3/klines": LocalExchange.get_binance_candles,
    "/v1/candles/minutes/60": LocalExchange.get_upbit_candles,
    "/0/public/OHLC": LocalExchange.get_kraken_candles,
    "/api/v2/mix/market/candles": LocalExchange.get_bitget_candles,
    "/api/v2/mix/market/history-candles": LocalExchange.get_bitget_candles,
    "/api/v4/spot/candlesticks": LocalExchange.get_gate_candles,
}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, exchange = urlsplit(self.path), self.server
        if url.path in _LISTING_ROUTES:
            return self._send_json(200, {}, _LISTING_ROUTES[url.path])
        query = dict(parse_qsl(url.query))
        exchange.candle_requests.append(query)
        if response := exchange.error_responses.get(len(exchange.candle_requests)):
            return self._send_json(*response, {"code": -1003, "msg": "Too many requests."})
        body = CANDLE_ROUTES[url.path](exchange, query)
        return self._send_json(400 if "label" in body else 200, {}, body)

    def _send_json(self, status, headers, body):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        """Suppress the request log."""
