"""Defective files with known results, and real markets that must be accepted, from ../shared."""

from pathlib import Path

import pandas as pd
import pytest

from tsablate import read_bars, read_markets
from tsablate.errors import DataError

SHARED = Path(__file__).parents[3] / "shared"
pytestmark = pytest.mark.skipif(not (SHARED / "traps").is_dir(), reason="no ../shared")


@pytest.mark.parametrize(
    ("name", "settings", "count", "percent"),
    [
        ("night-session", {}, 150, -8.2),
        ("unadjusted-split", {"splits": {"2023-02-23": 4}}, 80, 1.8),
        ("unadjusted-split", {"real_moves": ["2023-02-23"]}, 80, -74.6),
        ("split-column", {}, 80, 7.2),
        ("adj-factor", {}, 80, -2.5),
        ("dividend-column", {}, 80, 12.0),
        ("futures-roll", {}, 80, 15.8),
        ("filler-weekends", {}, 80, 5.5),
        ("halted-days", {}, 77, -1.0),
        ("live-last-row", {}, 80, -3.1),
        ("bad-open", {"bad_prices": "drop"}, 79, -16.3),
        ("bad-high", {"bad_prices": "drop"}, 79, 0.3),
        ("real-bonus-issue", {"splits": {"2024-10-28": 2}}, 81, -21.1),
        ("two-coins", {"end": "2022-05-31"}, 120, -100.0),
        ("stale-close", {}, 1500, -34.2),
    ],
)
def test_defective_file_gives_the_known_return(name, settings, count, percent):
    bars = read_bars(SHARED / "traps" / f"{name}.csv", **settings)
    total_return = 100 * (bars["close"].iloc[-1] / bars["open"].iloc[0] - 1)
    assert (len(bars), round(total_return, 1)) == (count, percent)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bad-open", "line 40.*data.bad_prices=drop"),
        ("bad-high", "line 40.*data.bad_prices=drop"),
        ("unadjusted-split", "line 40.*data.splits.2023-02-23=4 "),
        ("real-bonus-issue", "line 42.*data.splits.2024-10-28=2 "),
        ("two-coins", "line 122.*data.end=2022-05-31T06:00"),
        ("ticker-reuse/prices", "line 4002.*2019-11-01 to 2021-01-11.*data.start=2021-01-11"),
    ],
)
def test_defective_file_is_rejected_with_its_line_and_setting(name, message):
    with pytest.raises(DataError, match=message):
        read_markets(SHARED / "traps" / f"{name}.csv")


@pytest.mark.filterwarnings("ignore:AAPL.*2000-09-29")
@pytest.mark.parametrize("panel", ["stocks-1d", "crypto-1h", "fx-1h"])
def test_real_markets_lose_only_bars_without_a_trade(panel):
    path = SHARED / "panels" / f"{panel}.csv.gz"
    markets = read_markets(path)
    for name, market in pd.read_csv(path).groupby("market"):
        bars = markets[name]
        assert (bars.to_numpy() == market.loc[market["volume"] > 0, bars.columns].to_numpy()).all()


@pytest.mark.parametrize(
    ("name", "markets", "bars"),
    [
        ("yfinance-price-first", 5, 175),
        ("yfinance-ticker-first", 5, 175),
        ("quandl-wiki-long", 4, 576),
        ("yfinance-history-long", 3, 543),
    ],
)
def test_real_layouts_equal_each_ticker_read_separately(name, markets, bars):
    path = SHARED / "panels" / "layouts" / f"{name}.csv"
    actual = read_markets(path)
    assert (len(actual), sum(map(len, actual.values()))) == (markets, bars)
    assert all(
        market_bars.equals(read_bars(path, ticker=ticker)) for ticker, market_bars in actual.items()
    )


def test_real_layout_with_empty_prices():
    path = SHARED / "panels" / "layouts" / "kaggle-long-name.csv"
    with pytest.raises(DataError, match=r"(?s)5 of the 6 markets.*data\.bad_prices=drop"):
        read_markets(path)
    assert sum(map(len, read_markets(path, bad_prices="drop").values())) == 1501
