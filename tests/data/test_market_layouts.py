"""Reading many markets: layouts, names, selection, concatenation and errors."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sample_bars import assert_same_bars, make_random_walk

from tsablate import read_bars, read_markets
from tsablate.config.composition.overrides import Override, parse_settings
from tsablate.config.schema import DataSettings, FileSettings, ReadSettings
from tsablate.data.loading.prices import read_prices
from tsablate.data.loading.source import hash_bars, hash_markets, load_markets
from tsablate.data.markets import DEFAULT_MARKET_NAME, stack_markets
from tsablate.errors import ConfigError, DataError

MARKETS = {
    "BRK.B": make_random_walk(60, seed=1),
    "LOW": make_random_walk(60, seed=2)[10:],
    "NA": make_random_walk(50, seed=3),
}
LONG = stack_markets(MARKETS).rename(columns={"market": "Symbol"})
WIDE = pd.concat(MARKETS, axis=1, names=["Ticker", "Price"], sort=True).rename(
    columns=str.title, level=1
)


pytestmark = pytest.mark.usefixtures("project")


def write_frame(frame, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (frame.to_parquet if path.endswith(".parquet") else frame.to_csv)(path)
    return path


def write_market_files(markets=MARKETS, suffix=".csv"):
    return [write_frame(bars, f"all/{name}{suffix}") for name, bars in markets.items()]


def write_subdirectories():
    for name, bars in MARKETS.items():
        write_frame(bars[:30], f"all/{name}/1.csv")
        write_frame(bars[28:], f"all/{name}/2.csv.gz" if name == "LOW" else f"all/{name}/2.csv")
    return "all"


def assert_same_markets(actual, expected=MARKETS):
    assert list(actual) == sorted(expected)
    for name, bars in expected.items():
        assert_same_bars(actual[name], bars)


LAYOUTS = {
    "directory": lambda: write_market_files() and "all",
    "pattern": lambda: write_market_files(suffix=".csv.gz") and "all/*.gz",
    "list": lambda: write_market_files(suffix=".parquet")[::-1],
    "subdirectories": write_subdirectories,
    "pattern of subdirectories": lambda: write_subdirectories() + "/*/*",
    "list of subdirectories": lambda: (
        write_subdirectories() and [f"all/{name}" for name in MARKETS]
    ),
    "archive": lambda: write_market_files() and shutil.make_archive("set", "zip", ".", "all"),
    "long": lambda: write_frame(LONG.sort_index(), "long.csv"),
    "long by period": lambda: [
        write_frame(LONG.sort_index()[:70], "b.csv"),
        write_frame(LONG.sort_index()[70:], "a.csv"),
    ],
    "ticker first": lambda: write_frame(WIDE, "wide.csv"),
    "price first": lambda: write_frame(WIDE.swaplevel(axis=1), "wide.csv"),
    "dotted": lambda: write_frame(WIDE.set_axis(WIDE.columns.map(".".join), axis=1), "wide.csv"),
    "suffixed": lambda: write_frame(
        WIDE.set_axis([f"{p}_{t}" for t, p in WIDE], axis=1), "wide.parquet"
    ),
    "tuples": lambda: write_frame(WIDE, "wide.parquet"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_markets(layout):
    path = LAYOUTS[layout]()
    assert_same_markets(read_markets(path))
    assert_same_markets(read_prices(path).validate_markets().bars)
    selected = read_markets(path, ticker=["na", "BRK-B"])
    assert_same_markets(selected, {name: MARKETS[name] for name in ("BRK.B", "NA")})
    with pytest.raises(DataError, match=r"no market MSFT.*BRK\.B, LOW and NA"):
        read_markets(path, ticker=["LOW", "MSFT"])


@pytest.mark.parametrize("layout", ["long", "price first"])
def test_data_path_rejects_a_file_of_several_markets(layout):
    with pytest.raises(DataError, match=r"data\.markets="):
        load_markets(DataSettings(path=LAYOUTS[layout]()))


def test_periods_of_one_market_are_distinguished_from_markets():
    bars = MARKETS["NA"]
    write_market_files({"NA-2024-01": bars[:30], "NA-2024-02": bars[29:]})
    assert_same_markets(read_prices("all").validate_markets().bars, {DEFAULT_MARKET_NAME: bars})
    with pytest.warns(UserWarning, match="periods of one"):
        read_markets("all")


def test_bid_and_ask_are_not_markets():
    sides = pd.concat([MARKETS["NA"].add_prefix(side) for side in ("bid_", "ask_")], axis=1)
    with pytest.raises(DataError, match="BID, ASK"):
        read_markets(write_frame(sides, "NA.csv"))
    assert_same_markets(read_markets("NA.csv", ticker="bid"), {"NA": MARKETS["NA"]})


def test_ticker_with_empty_columns_is_excluded_with_a_warning():
    empty = WIDE.copy()
    empty["LOW"] = np.nan
    with pytest.warns(UserWarning, match="columns are empty: LOW"):
        assert list(read_markets(write_frame(empty, "wide.csv"))) == ["BRK.B", "NA"]


def test_files_with_one_stem_are_concatenated_unless_they_conflict():
    bars = MARKETS["NA"]
    paths = [write_frame(bars[:30], "a/X.csv"), write_frame(bars[25:], "b/X.parquet")]
    assert_same_markets(read_markets(paths), {"X": bars})
    with pytest.raises(DataError, match=r"a/X\.csv, line 2 and c/X\.csv, line 2 both have"):
        read_markets([write_frame(make_random_walk(seed=9), "c/X.csv"), *paths])


def test_one_error_lists_every_invalid_market():
    incomplete = MARKETS["NA"].copy()
    incomplete.iloc[5, 0] = np.nan
    write_market_files(
        MARKETS
        | {
            "EMPTY": incomplete,
            "HOURLY": make_random_walk(freq="h"),
            "BARE": make_random_walk().drop(columns="low"),
        }
    )
    with pytest.raises(DataError, match="3 of the 6 markets") as error:
        read_markets("all")
    bare, empty, hourly = str(error.value).splitlines()[1:]
    assert re.match("  BARE: .*no column for low", bare)
    assert re.match(r"  EMPTY: .*line 7.*data\.bad_prices=drop", empty)
    assert re.match("  HOURLY: the bar size is 1 hour, but 1 day in", hourly)
    with pytest.raises(DataError, match="HOURLY: the bar size is 1 hour"):
        frames = MARKETS | {"HOURLY": make_random_walk(freq="h")}
        read_prices(frames, is_standard_layout=True).validate_markets()


def test_suggested_split_setting_names_its_market_and_works():
    raw = MARKETS["BRK.B"].copy()
    raw.iloc[:40, :4] *= 2
    raw.iloc[:40, 4] /= 2
    write_market_files(MARKETS | {"BRK.B": raw})
    with pytest.raises(DataError) as error:
        read_markets("all")
    split, real = re.findall(r"'?data\.(?:splits|real_moves)\S+", str(error.value))
    for override, expected in ((split, MARKETS), (real, MARKETS | {"BRK.B": raw})):
        settings = parse_settings(FileSettings, shlex.split(override)).data
        assert_same_markets(read_prices("all", settings).validate_markets().bars, expected)
    with pytest.raises(ConfigError, match=r"data\.splits\.BRK\.B\.2024-02-19=2"):
        read_markets("all", splits={"2024-02-19": 2})
    assert_same_bars(
        read_bars("all/BRK.B.csv", splits={"BRK.B": {"2024-02-19": 2}}), MARKETS["BRK.B"]
    )


def test_similar_warnings_are_merged():
    markets = {
        f"M{n}": make_random_walk(seed=n).assign(volume=[np.nan] * n + [9] * (40 - n))
        for n in range(9)
    }
    _, data = load_markets(DataSettings(markets=write_market_files(markets)))
    (warning,) = data.warnings
    assert re.fullmatch("M1: volume taken as 0 in 1 row .* Likewise M2, .* and 2 more", warning)
    assert "in 8 rows" in data.markets[-1].notes[-1]


def test_too_many_markets_are_rejected_before_they_are_read():
    write_market_files({f"A{n}": make_random_walk(seed=n) for n in range(5)})
    for number in range(1996):
        Path(f"all/B{number}.csv").touch()
    long_table = make_random_walk(2001).assign(ticker=[f"T{n}" for n in range(2001)], open="unread")
    for path in ("all", write_frame(long_table, "long.csv")):
        with pytest.raises(DataError, match="2,001 markets or more, and the limit is 2,000"):
            read_markets(path)
    assert list(read_markets("all", ticker=["A1", "A2"])) == ["A1", "A2"]


@pytest.mark.parametrize("setting", ["path", "markets"])
@pytest.mark.parametrize("names", [[], ["NA"], ["NA", "na", "007"]])
def test_stored_bars_are_read_back_unchanged(setting, names):
    bars_with_jump = make_random_walk().assign(code=np.arange(40.0))
    bars_with_jump.iloc[:30, :4] *= 4  # a real move, by the study's settings
    markets = dict.fromkeys(sorted(names or [DEFAULT_MARKET_NAME]), bars_with_jump)
    write_frame(stack_markets(markets) if names else bars_with_jump, "study/bars.parquet")
    Path("study/manifest.json").write_text(json.dumps({}))
    settings = {
        setting: "study/bars.parquet",
        "splits": {"2024-01-20": 1.1},
        "columns": {"close": "X"},
    }
    actual, data = load_markets(DataSettings(**settings), ["code"])
    assert_same_markets(actual, markets)
    assert data.sha256 == hash_markets(markets)


def test_hash_includes_names_only_for_several_markets():
    bars, other = MARKETS["NA"], MARKETS["LOW"]
    assert hash_markets({"A": bars}) == hash_bars(bars)
    assert hash_markets({"A": bars, "B": other}) == hash_markets({"B": other, "A": bars})
    assert hash_markets({"A": bars, "B": other}) != hash_markets({"B": bars, "A": other})


def test_lists_and_patterns_on_a_command_line():
    def parse_value(text):
        return Override.from_argument(f"data.markets={text}").parse_text_value()

    assert parse_value("[a b.csv, 'c,d.csv']") == ["a b.csv", "c,d.csv"]
    assert parse_value("[AB]*.csv") == "[AB]*.csv"
    assert parse_settings(FileSettings, ["data.ticker=[005930,ON]"]).data.ticker == ("005930", "ON")


def test_errors_are_returned_beside_the_valid_markets():
    write_market_files(MARKETS | {"BAD": make_random_walk().assign(close=-1)})
    os.utime("all/LOW.csv", (0, 86_400))
    market_set = read_prices("all", ReadSettings(ticker=("BAD", "LOW", "MSFT")), multi_market=True)
    assert_same_markets(market_set.bars, {"LOW": MARKETS["LOW"]})
    assert market_set.errors.keys() == {"BAD", "MSFT"}
    assert market_set.modified_times == {"LOW": pd.Timestamp("1970-01-02", tz="UTC")}
