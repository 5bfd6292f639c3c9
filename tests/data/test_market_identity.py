"""Which rows and files are one market, and which are several."""

import re
import shlex
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sample_bars import assert_same_bars, make_random_walk

from tsablate import InputError, read_bars, read_markets
from tsablate.cli.arguments import main
from tsablate.config.composition.overrides import parse_settings
from tsablate.config.schema import FileSettings
from tsablate.data.appending import append_new_bars
from tsablate.data.duplicates import check_no_duplicates
from tsablate.data.loading.prices import read_prices
from tsablate.errors import DataError

pytestmark = pytest.mark.usefixtures("project")
FIRST, SECOND, THIRD = (make_random_walk(60, seed=seed) for seed in (1, 2, 3))


def write_long(markets, header="ticker", path="long.csv"):
    frames = [bars.assign(**{header: name}) for name, bars in markets.items()]
    pd.concat(frames).sort_index(kind="stable").to_csv(path)
    return path


def write_wide(markets):
    frames = [bars.add_prefix(f"{name} ") for name, bars in markets.items()]
    pd.concat(frames, axis=1, sort=True).to_csv("wide.csv")
    return "wide.csv"


def write_directory(markets):
    Path("markets").mkdir()
    for name, bars in markets.items():
        bars.to_csv(f"markets/{name}.csv")
    return "markets"


def assert_markets_equal(actual, expected):
    assert list(actual) == sorted(expected)
    for name, bars in expected.items():
        assert_same_bars(actual[name], bars)


def read_with_overrides(path, *overrides):
    """Read as the command line does."""
    return (
        read_prices(path, parse_settings(FileSettings, list(overrides)).data)
        .validate_markets()
        .bars
    )


def get_suggested_override(path, key):
    with pytest.raises(InputError) as error:
        read_with_overrides(path)
    assert "delete" not in str(error.value).lower()
    return shlex.split(re.search(rf'{key}=(".*?"|\w+)', str(error.value))[0])[0]


@pytest.mark.parametrize("write", [write_long, write_wide, write_directory])
@pytest.mark.parametrize("names", [("^GSPC", "GSPC"), ("C-PJ", "CPJ")])
def test_punctuation_separates_markets(write, names):
    markets = dict(zip(names, (FIRST, SECOND), strict=True))
    path = write(markets)
    assert_markets_equal(read_markets(path), markets)
    assert_markets_equal(read_with_overrides(path), markets)
    assert_markets_equal(read_markets(path, ticker=names), markets)
    for name, bars in markets.items():
        assert_markets_equal(read_markets(path, ticker=name.lower()), {name: bars})
        (selected,) = read_with_overrides(path, f"data.ticker={name}").values()
        assert_same_bars(selected, bars)
    with pytest.raises(InputError, match="ambiguous"):
        read_markets(path, ticker=f"{names[1]}.")


@pytest.mark.parametrize("write", [write_long, write_wide])
def test_consecutive_markets_with_similar_tickers_are_not_spliced(write):
    markets = {"^GSPC": FIRST[:30], "GSPC": FIRST[30:]}
    path = write(markets)
    assert_markets_equal(read_markets(path), markets)
    with pytest.raises(InputError, match=r"data\.markets="):
        read_bars(path)


def test_one_market_does_not_satisfy_two_requested_tickers():
    with pytest.raises(InputError, match=r"no market \^GSPC"):
        read_markets(write_long({"GSPC": FIRST, "DJI": SECOND}), ticker=["^GSPC", "GSPC"])


@pytest.mark.parametrize("write", [write_long, write_wide])
@pytest.mark.parametrize(("name", "other"), [("^GSPC", "GSPC"), ("GSPC", "^GSPC")])
def test_split_applies_only_to_the_named_market(write, name, other):
    unadjusted = FIRST.copy()
    unadjusted.iloc[:40, :4] *= 2
    path = write({name: unadjusted, other: SECOND})
    markets = read_with_overrides(path, f"data.splits.{name}.2024-02-19=2")
    assert markets[name]["close"].tolist() == FIRST["close"].tolist()
    assert_same_bars(markets[other], SECOND)
    splits = {f"{name}.2024-02-19": 2}
    assert read_bars(path, ticker=name, splits=splits)["close"].equals(FIRST["close"])
    assert_same_bars(read_bars(path, ticker=other, splits=splits), SECOND)
    with pytest.raises(DataError, match="2024-02-19"):
        read_bars(path, ticker=name, real_moves=[f"{other}.2024-02-19"])


@pytest.mark.parametrize("row_index", [0, 31, 59])
@pytest.mark.parametrize(
    ("name", "variant"),
    [("AAPL", "aapl"), ("AAPL", "\uff21APL"), ("삼성", unicodedata.normalize("NFD", "삼성"))],
)
def test_variant_spelling_joins_its_market(name, variant, row_index):
    rows = {name: FIRST.drop(FIRST.index[row_index]), variant: FIRST.iloc[[row_index]]}
    assert_same_bars(read_bars(write_long(rows)), FIRST)
    path = write_long(rows | {"MSFT": SECOND})
    market_set = read_prices(path).validate_markets()
    assert_markets_equal(market_set.bars, {name: FIRST, "MSFT": SECOND})
    assert any("read ticker" in note for note in market_set.notes)
    assert_same_bars(read_bars(path, ticker=name), FIRST)
    assert_markets_equal(read_markets(path, ticker=name), {name: FIRST})


def test_variant_spelling_in_another_file_joins_its_market():
    paths = [
        write_long({"AAPL": FIRST[:50], "MSFT": SECOND[:50]}, path="1.csv"),
        write_long({"aapl": FIRST[40:], "MSFT": SECOND[40:]}, path="2.csv"),
    ]
    assert_markets_equal(read_markets(paths), {"AAPL": FIRST, "MSFT": SECOND})


def test_single_row_with_other_punctuation_names_both_spellings():
    path = write_long({"BRK.B": FIRST[1:], "BRK-B": FIRST[:1], "MSFT": SECOND})
    with pytest.raises(InputError, match=r"'BRK-B' has only 1 bar.*'BRK\.B'"):
        read_markets(path)
    assert list(read_markets(path, ticker=["BRK.B", "MSFT"])) == ["BRK.B", "MSFT"]


def test_utf8_ticker_is_not_decoded_as_a_code_page():
    markets = {"Vaë Mödö-Meçrânä": FIRST[:6].round(2), "MSFT": SECOND[:6].round(2)}
    assert_markets_equal(read_markets(write_long(markets)), markets)


def test_new_bars_after_a_long_gap_do_not_continue_a_study():
    assert len(append_new_bars(FIRST[:40], FIRST[40:].shift(20, freq="D"))) == 60
    with pytest.raises(DataError, match=r"421 days after.*start before 2024-02-18"):
        append_new_bars(FIRST[:40], FIRST[40:].shift(420, freq="D"))


def test_case_separates_markets_with_different_prices():
    markets = {"TPC": FIRST, "TpC": SECOND}
    path = write_long(markets)
    assert_markets_equal(read_markets(path), markets)
    assert_markets_equal(read_markets(path, ticker="TpC"), {"TpC": SECOND})
    assert_same_bars(read_bars(path, ticker="TpC"), SECOND)


@pytest.mark.parametrize("copy", [FIRST, FIRST[:-7], FIRST[40:], FIRST.assign(volume=1.0)])
def test_markets_with_equal_bars_are_rejected(copy):
    markets = {"M1": FIRST, "M1 (1)": copy, "M2": SECOND}
    for read in (
        lambda: read_with_overrides(write_directory(markets)),
        lambda: read_markets(write_long(markets)),
        lambda: read_prices(markets).validate_markets(),
        lambda: read_prices(markets, is_standard_layout=True).validate_markets(),
    ):
        with pytest.raises(DataError, match=r"equal bars.*'M1 \(1\)'") as error:
            read()
        assert "'M1'" in str(error.value)
        assert "M2" not in str(error.value)
    assert list(read_markets("markets", ticker=["M1", "M2"])) == ["M1", "M2"]


def test_markets_that_share_a_few_bars_are_distinct():
    other = pd.concat([SECOND[:25], FIRST[25:35], SECOND[35:]])
    assert check_no_duplicates({"A": FIRST, "B": other}) is None


@pytest.mark.parametrize("has_funding", [True, False])
@pytest.mark.parametrize("coins", [["AAA"], ["AAA", "BBB", "CCC"]])
def test_freqtrade_auxiliary_files_are_not_markets(coins, has_funding):
    prices = dict(zip(coins, (FIRST, SECOND, THIRD), strict=False))
    expected = {f"{coin}_USDT_USDT-1d-futures": bars for coin, bars in prices.items()}
    files = dict(expected)
    for coin, bars in prices.items():
        files[f"{coin}_USDT_USDT-1d-mark"] = bars * 0.999
        if has_funding:
            files[f"{coin}_USDT_USDT-8h-funding_rate"] = bars * 0
    directory = write_directory(files)
    for path in (directory, "markets/*", shutil.make_archive("markets", "zip", directory)):
        for actual, bars in zip(read_markets(path).values(), prices.values(), strict=True):
            assert_same_bars(actual, bars)
    assert list(read_markets(directory)) == list(expected)
    assert len(read_with_overrides(directory)) == len(coins)
    assert len(read_markets("markets/*-mark.csv")) == len(coins)


@pytest.mark.parametrize("header", ["tic", "unique_id", "PERMNO", "asset", "sid", "stock_code"])
def test_common_identifier_column_is_the_ticker(header, capsys):
    markets = {"10107": FIRST, "14593": SECOND[5:], "93436": THIRD}
    path = write_long(markets, header)
    assert_markets_equal(read_markets(path), markets)
    assert main(["inspect", path]) == 0
    assert re.search(r"Markets +3", capsys.readouterr().out)


@pytest.mark.parametrize("values", [np.arange(60), "equity"])
def test_row_number_or_constant_is_not_a_ticker(values):
    path = write_directory({"A": FIRST.assign(unique_id=values)})
    assert_markets_equal(read_markets(path), {"A": FIRST})


@pytest.mark.parametrize("header", ["firm", "my key"])
@pytest.mark.parametrize("names", [("A", "B"), ("17", "42")])
def test_unknown_identifier_column_is_named_with_a_working_setting(header, names):
    markets = dict(zip(names, (FIRST, SECOND), strict=True))
    with_trades = {name: bars.assign(trades=bars["volume"] // 1) for name, bars in markets.items()}
    path = write_long(with_trades, header)
    override = get_suggested_override(path, "data.columns.ticker")
    assert override == f"data.columns.ticker={header}"
    assert_markets_equal(read_with_overrides(path, override), markets)


def test_column_that_subdivides_a_ticker_is_named_with_a_working_setting():
    exchanges = {"binance": FIRST.assign(symbol="BTC"), "kraken": SECOND.assign(symbol="BTC")}
    path = write_long(exchanges, "exchange")
    markets = read_with_overrides(path, get_suggested_override(path, "data.columns.series"))
    assert_markets_equal(markets, {"BTC-binance": FIRST, "BTC-kraken": SECOND})


def test_one_repeated_time_is_not_attributed_to_a_measurement_column():
    bars = pd.concat([FIRST, SECOND[5:6]])
    bars.assign(trades=np.arange(61)).to_csv("prices.csv")
    with pytest.raises(DataError, match="both have the time"):
        read_bars("prices.csv")


def test_nse_series_are_separate_markets():
    rows = pd.concat(
        [
            FIRST[:6].assign(SYMBOL="AAA", SERIES=["EQ"] * 3 + ["BE"] * 3),
            SECOND[:6].assign(SYMBOL="BBB", SERIES="EQ"),
            THIRD[1:6].assign(SYMBOL="BBB", SERIES="P1"),
        ]
    )
    path = write_directory({f"cm{time:%d%b%Y}bhav": day for time, day in rows.groupby("time")})
    expected = {"AAA": FIRST[:6], "BBB": SECOND[:6], "BBB-P1": THIRD[1:6]}
    assert_markets_equal(read_markets(path), expected)
    assert_markets_equal(read_with_overrides(path), expected)
