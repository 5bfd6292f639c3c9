"""The real ccxt client against a loopback server, and the real yfinance on a stubbed session."""

import json
import sys
import threading
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import local_exchange
import pandas as pd
import pytest
from local_exchange import LocalExchange
from sample_bars import assert_same_bars, make_random_walk, read_market

from tsablate import read_markets
from tsablate.cli.fetch import fetch_bars
from tsablate.data.download import base, exchange
from tsablate.errors import ConfigError, DataError, ServiceError

# The last bar, at 23:00 on 9 April, is open.
HISTORY = make_random_walk(2400, "h", start="2024-01-01")
NOW = HISTORY.index[-1] + pd.Timedelta(minutes=20)
SYMBOLS = {"binance": "BTC/USDT", "upbit": "BTC/KRW", "kraken": "BTC/USD", "yahoo": "005930.KS"}


def fetch_and_read(source="binance", symbol=None, **options):
    options = {"timeframe": "1h", "since": "2024-01-01", "until": None, "out": None} | options
    path = fetch_bars([symbol or SYMBOLS[source]], source=source, **options)
    return read_market(path).bars


@pytest.fixture(autouse=True)
def frozen_clock_in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(base, "get_utc_now", lambda: NOW)


@pytest.fixture
def server(monkeypatch):
    ccxt = pytest.importorskip("ccxt")
    local = LocalExchange()
    local.bars = HISTORY
    local.waits = []
    local.throttle_calls = []
    real_fetch = ccxt.Exchange.fetch

    def fetch_locally(client, url, *args, **options):
        client.session.trust_env = False
        address = urlsplit(url)._replace(scheme="http", netloc=f"127.0.0.1:{local.server_port}")
        return real_fetch(client, address.geturl(), *args, **options)

    monkeypatch.setattr(ccxt.Exchange, "fetch", fetch_locally)
    monkeypatch.setattr(
        ccxt.Exchange, "throttle", lambda _, cost=None: local.throttle_calls.append(cost)
    )
    monkeypatch.setattr(exchange, "time", SimpleNamespace(sleep=local.waits.append))
    threading.Thread(target=local.serve_forever, args=[0.005], daemon=True).start()
    yield local
    local.shutdown()
    local.server_close()


def test_binance_is_paged_and_its_open_candle_dropped(server, capsys):
    assert_same_bars(fetch_and_read(), HISTORY[:-1])
    assert len(server.candle_requests) == 3 <= len(server.throttle_calls)
    assert [str(path) for path in Path("data").iterdir()] == ["data/binance-BTC-USDT-1h.csv"]
    assert "incomplete data" not in capsys.readouterr().out


def test_failed_symbol_does_not_stop_the_others(server, capsys):
    options = {"source": "binance", "timeframe": "1h", "since": "2024-04-01", "until": None}
    with pytest.raises(ConfigError, match=r"1 of the 2 markets.*\n  NO/SUCH: "):
        fetch_bars(["NO/SUCH", "BTC/USDT", "btc/usdt"], out=None, **options)
    assert_same_bars(read_markets("data/binance-1h")["BTC-USDT"], HISTORY["2024-04-01":][:-1])
    assert "tsablate study data.markets=data/binance-1h" in capsys.readouterr().out
    with pytest.raises(ConfigError, match=r"one\.csv"):
        fetch_bars(["A/B,C/D"], out="one.csv", **options)
    with pytest.raises(ConfigError, match=r"A-B\.csv"):
        fetch_bars(["A/B", "A:B"], out=None, **options)


def test_until_is_exclusive(server):
    assert_same_bars(fetch_and_read(until="2024-01-03"), HISTORY[:48])


def test_months_follow_the_calendar(server):
    server.bars = make_random_walk(6, "MS", start="2023-11-01")
    assert_same_bars(fetch_and_read(timeframe="1M", since="2023-11-01"), server.bars[:-1])


def test_upbit_paging_crosses_a_late_listing_and_gaps(server, capsys):
    server.bars = HISTORY[450:].drop(HISTORY.index[[460, 461, *range(900, 1400)]])
    assert_same_bars(fetch_and_read("upbit"), server.bars[:-1])
    assert "the bars start at 2024-01-19 18:00, not 2024-01-01" in capsys.readouterr().out


def test_kraken_history_limit_is_reported(server, capsys):
    assert_same_bars(fetch_and_read("kraken"), HISTORY[-720:-1])
    assert "kraken returned incomplete data: the bars start at" in capsys.readouterr().out
    with pytest.raises(DataError, match=r"kraken .* BTC/USD .* 2024-02-01"):
        fetch_and_read("kraken", until="2024-02-01", out="old.csv")
    assert not Path("old.csv").exists()


def test_gap_after_saved_bars_is_reported(server, capsys):
    HISTORY[:100].to_csv("saved.csv")
    assert len(fetch_and_read("kraken", since=None, out="saved.csv")) == 100 + 719
    assert "nothing between 2024-01-05 03:00 and 2024-03-11" in capsys.readouterr().out


def test_early_end_of_delisted_market_is_reported(server, capsys):
    server.bars = HISTORY[:48]
    assert_same_bars(fetch_and_read(), server.bars)
    assert "the bars end at 2024-01-02 23:00" in capsys.readouterr().out


def test_retry_waits_for_retry_after_header(server):
    server.error_responses = {2: (429, {"Retry-After": "7"})}
    assert_same_bars(fetch_and_read(), HISTORY[:-1])
    assert server.waits == [7]


def test_retries_back_off_exponentially_and_stop(server):
    server.error_responses = dict.fromkeys(range(1, 9), (503, {}))
    with pytest.raises(ServiceError, match="binance"):
        fetch_and_read()
    assert server.waits == [2, 4, 8]


def test_file_is_extended_at_both_ends_without_downloading_its_middle(server):
    HISTORY[100:2300].to_csv("saved.csv")
    assert_same_bars(fetch_and_read(out="saved.csv"), HISTORY[:-1])
    assert len(server.candle_requests) == 2


@pytest.mark.parametrize(
    ("saved", "error_responses", "error_class", "message"),
    [
        (
            HISTORY[:50],
            dict.fromkeys(range(2, 9), (503, {})),
            ServiceError,
            "binance.*RateLimit",
        ),
        (HISTORY[:50], {2: (418, {"Retry-After": "3600"})}, ServiceError, "3600 seconds"),
        (HISTORY[:50] * 2, {}, DataError, "saved.csv.* close on 2024-01"),
        (HISTORY[::24], {}, DataError, "saved.csv.* 1h"),
        (HISTORY[:50].assign(note=1), {}, DataError, "saved.csv.* time,open,high,low,close,volume"),
        (HISTORY[:50].tz_localize(None), {}, DataError, "saved.csv, line 2 "),
        (HISTORY[:50].astype({"volume": int}), {}, DataError, "saved.csv, line 2 "),
        (HISTORY[:50][::-1], {}, DataError, "saved.csv.* --out"),
        (HISTORY[:50].reindex(HISTORY.index[:51]), {}, DataError, "saved.csv.* --out"),
    ],
)
def test_failure_leaves_the_file_unchanged(server, saved, error_responses, error_class, message):
    saved.to_csv("saved.csv")
    before = Path("saved.csv").read_bytes()
    server.error_responses = error_responses
    with pytest.raises(error_class, match=message):
        fetch_and_read(out="saved.csv")
    assert [path.read_bytes() for path in Path().iterdir()] == [before]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "binanse", "symbol": "BTC/USDT"}, "try binance"),
        ({"symbol": "BTC-USDT"}, "no market BTC-USDT: try BTC/USDT"),
        ({"timeframe": "hourly"}, "--timeframe hourly"),
        ({"timeframe": "7h"}, "7h.* --timeframe"),
        ({"since": "01/02/2024"}, "--since 01/02/2024"),
        ({"since": "2030-01-01"}, "2030-01-01.* --since"),
        ({"timeframe": "1s"}, "8,000,000 bars"),
        ({"out": "bars.xlsx"}, "--out bars.xlsx"),
    ],
)
def test_bad_request_downloads_nothing(server, options, message):
    with pytest.raises(ConfigError, match=message):
        fetch_and_read(**options)
    assert server.candle_requests == []


@pytest.mark.parametrize(("source", "module"), [("binance", "ccxt"), ("yahoo", "yfinance")])
def test_missing_extra_is_named(monkeypatch, source, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=rf" {module}.*\[fetch\]"):
        fetch_and_read(source)


def mock_market_listing(monkeypatch, source, swap=False):
    """Replace the exchange's market listing. Candle requests still go through ccxt."""
    market = {
        "id": "BTCUSDT", "symbol": "BTC/USDT:USDT" if swap else "BTC/USDT", "base": "BTC",
        "quote": "USDT", "type": "swap" if swap else "spot", "spot": not swap, "swap": swap,
        "contract": swap, "linear": swap or None, "settle": "USDT" if swap else None,
        "stock": False, "info": {},
    }  # fmt: skip
    client = getattr(sys.modules["ccxt"], source)
    monkeypatch.setattr(client, "load_markets", lambda self: self.set_markets([market]))
    monkeypatch.setattr(client, "milliseconds", lambda self: NOW.value // 10**6)
    return market["symbol"]


@pytest.mark.parametrize("first_bar", [0, 450, 505, 905, 1600, 2350])
def test_mexc_returns_every_bar_since_listing(server, monkeypatch, first_bar):
    server.bars = HISTORY[first_bar:]
    assert_same_bars(
        fetch_and_read("mexc", mock_market_listing(monkeypatch, "mexc")), server.bars[:-1]
    )


@pytest.mark.parametrize("period", [slice(0, None), slice(105, None), slice(100, 150)])
def test_bitget_returns_every_bar_despite_90_day_window(server, monkeypatch, period):
    server.bars = make_random_walk(1900, start="2018-01-01")[period]
    symbol = mock_market_listing(monkeypatch, "bitget", swap=True)
    assert_same_bars(
        fetch_and_read("bitget", symbol, timeframe="1d", since="2018-01-01"), server.bars
    )


@pytest.mark.parametrize("first_bar", [60, 160, 260, 360, 460])
def test_window_smaller_than_declared_limit_skips_no_bar(server, monkeypatch, first_bar):
    def get_narrow_window(server, query):
        return LocalExchange.get_binance_candles(
            server, query | {"endTime": int(query["startTime"]) + 36e7}
        )

    monkeypatch.setitem(local_exchange.CANDLE_ROUTES, "/api/v3/klines", get_narrow_window)
    server.bars = HISTORY[first_bar:]
    assert_same_bars(fetch_and_read(), server.bars[:-1])


def test_gate_history_limit_is_reported(server, monkeypatch, capsys):
    server.bars = make_random_walk(
        12_000, "h", start=HISTORY.index[-1] - pd.Timedelta(hours=11_999)
    )
    bars = fetch_and_read("gate", mock_market_listing(monkeypatch, "gate"), since="2022-01-01")
    assert_same_bars(bars, server.bars[-9_999:-1])
    assert "gate returned incomplete data: the bars start at" in capsys.readouterr().out


def test_month_with_positive_utc_offset_is_open_until_its_end(server, monkeypatch):
    months = make_random_walk(5, "MS", start="2023-11-01")
    server.bars = months.set_axis(months.index - pd.Timedelta(hours=8))
    monkeypatch.setattr(base, "get_utc_now", lambda: pd.Timestamp("2024-03-30", tz="UTC"))
    assert_same_bars(fetch_and_read(timeframe="1M", since="2023-10-01"), server.bars[:-1])


def test_misaligned_bar_times_are_rejected(server):
    HISTORY[:50].shift(30, freq="min").to_csv("saved.csv")
    before = Path("saved.csv").read_bytes()
    with pytest.raises(DataError, match=r"saved.csv.* 2024-01-03 01:30"):
        fetch_and_read(out="saved.csv")
    assert Path("saved.csv").read_bytes() == before


def test_extending_keeps_rows_that_cleaning_would_drop_or_reject(server):
    server.bars = HISTORY.copy()
    server.bars.iloc[20] = [*[HISTORY["close"].iloc[19]] * 4, 0]
    server.bars.iloc[40:, :4] /= 4
    server.bars[:100].to_csv("saved.csv")
    fetch_bars(
        ["BTC/USDT"], source="binance", timeframe="1h", since=None, until=None, out="saved.csv"
    )
    assert Path("saved.csv").read_text() == server.bars[:-1].to_csv(lineterminator="\n")


def resample_bars(days, period):
    rules = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}
    return days.resample(period).agg(rules)


def simulate_yahoo_bars(count, start):
    return make_random_walk(count, start=start).round({"volume": 0})  # yfinance truncates volumes


def build_yahoo_chart(market, params):
    """Build a chart response: bars at local midnight, and weeks from the requested weekday."""
    days = market.bars.tz_localize(None)
    if "period1" in params:
        start, end = (
            pd.Timestamp(params[key], unit="s", tz=market.zone).tz_localize(None)
            for key in ("period1", "period2")
        )
        days = days[(days.index >= start.normalize()) & (days.index < end)]
    bars = resample_bars(days, {"1d": "D", "1wk": "7D", "1mo": "MS"}[params["interval"]])
    columns = bars.to_dict("list")
    result = {
        "meta": {
            "currency": "KRW",
            "instrumentType": "EQUITY",
            "exchangeTimezoneName": market.zone,
        },
        "timestamp": bars.index.tz_localize(market.zone).as_unit("s").asi8.tolist(),
        "indicators": {"quote": [columns], "adjclose": [{"adjclose": columns["close"]}]},
    }
    return {"chart": {"result": [result], "error": None}}


@pytest.fixture
def yahoo(monkeypatch):
    """Replace only the HTTP session's methods, so that yfinance and its caches run unchanged."""
    yfinance = pytest.importorskip("yfinance")
    bars = simulate_yahoo_bars(101, "2024-01-01")
    market = SimpleNamespace(bars=bars, status_code=200, zone="Asia/Seoul")

    def get_response(session, url, params=None, **options):
        is_chart = "/finance/chart/" in url and market.status_code == 200
        text = json.dumps(build_yahoo_chart(market, params)) if is_chart else "crumb"
        return SimpleNamespace(
            url=url,
            status_code=market.status_code,
            text=text,
            content=text.encode(),
            json=lambda: json.loads(text),
        )

    def reject_request(*arguments, **options):
        pytest.fail("yfinance sent a request that the stub does not cover")

    session_class = yfinance.data.requests.Session
    monkeypatch.setattr(session_class, "get", get_response)
    monkeypatch.setattr(session_class, "post", reject_request)
    monkeypatch.setattr(session_class, "request", reject_request)
    yfinance.data.YfData.cache_get.cache_clear()
    return market


def test_yahoo_fetches_every_symbol_of_several(yahoo):
    symbols = ["AAPL", "MSFT", "^GSPC"]
    options = {"timeframe": "1d", "since": "2024-01-01", "until": None}
    output_directory = fetch_bars(symbols, source="yahoo", out="stocks", **options)
    for symbol in symbols:
        assert_same_bars(read_market(output_directory / f"{symbol}.csv").bars, yahoo.bars[:-1])


def test_yahoo_days_keep_their_dates(yahoo):
    assert_same_bars(fetch_and_read("yahoo", timeframe="1d"), yahoo.bars[:-1])


@pytest.mark.parametrize("zone", ["Asia/Seoul", "America/New_York", "Pacific/Auckland"])
def test_yahoo_weeks_are_aligned_and_complete(yahoo, zone):
    yahoo.zone = zone
    yahoo.bars = simulate_yahoo_bars(283, "2023-07-03")
    symbol = zone.split("/")[1]  # yfinance caches the time zone of each symbol
    weeks = resample_bars(yahoo.bars, "7D")
    first = fetch_and_read("yahoo", symbol, timeframe="1w", since="2023-10-05", until="2024-01-10")
    assert_same_bars(first, weeks["2023-10-09":"2024-01-08"])
    later = fetch_and_read("yahoo", symbol, timeframe="1w", since=None)
    assert_same_bars(later, weeks["2023-10-09":][:-1])
    earlier = fetch_and_read("yahoo", symbol, timeframe="1w", since="2023-08-05")
    assert_same_bars(earlier, weeks["2023-08-07":][:-1])


def test_yahoo_weeks_continue_on_the_saved_files_weekday(yahoo):
    yahoo.bars = simulate_yahoo_bars(283, "2023-07-03")
    from_thursday = resample_bars(yahoo.bars["2023-08-03":], "7D")
    from_thursday[:20].to_csv("saved.csv")
    assert_same_bars(fetch_and_read("yahoo", timeframe="1w", out="saved.csv"), from_thursday[:-1])


@pytest.mark.parametrize(("now", "months"), [("2024-03-30 12:00", 2), ("2024-03-31 15:00", 3)])
def test_yahoo_month_ends_in_exchange_time_zone(yahoo, monkeypatch, now, months):
    monkeypatch.setattr(base, "get_utc_now", lambda: pd.Timestamp(now, tz="UTC"))
    assert_same_bars(
        fetch_and_read("yahoo", timeframe="1M"), resample_bars(yahoo.bars, "MS")[:months]
    )


def test_yahoo_split_rescales_the_saved_bars(yahoo):
    original = yahoo.bars
    original[:60].to_csv("saved.csv")
    halved = original * [0.5, 0.5, 0.5, 0.5, 2]
    yahoo.bars = halved[30:]
    assert_same_bars(fetch_and_read("yahoo", timeframe="1d", out="saved.csv"), halved[:-1])


def test_yahoo_does_not_extend_another_stock(yahoo):
    make_random_walk(60, start="2024-01-01", seed=1).to_csv("saved.csv")
    with pytest.raises(DataError, match=r"saved.csv.* close on"):
        fetch_and_read("yahoo", timeframe="1d", out="saved.csv")


def test_yahoo_failures_raise_input_errors(yahoo):
    yahoo.status_code = 429
    with pytest.raises(ServiceError, match=r"005930\.KS \(Too Many"):
        fetch_and_read("yahoo", timeframe="1d")
    with pytest.raises(ConfigError, match=r"5m .* 59 days"):
        fetch_and_read("yahoo", timeframe="5m", until="2024-01-05")
