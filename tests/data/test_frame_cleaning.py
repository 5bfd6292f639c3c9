"""A DataFrame gets a file's checks, and bars that were read already pass unchanged."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sample_bars import assert_same_bars, make_random_walk

from tsablate import read_bars, read_markets
from tsablate.config.schema import DataSettings
from tsablate.data.cleaning.provenance import ATTRS_KEY
from tsablate.data.loading.frame_cleaning import clean_frame, mark_cleaned
from tsablate.data.loading.market_settings import parse_read_keywords
from tsablate.data.loading.prices import read_prices
from tsablate.data.loading.source import load_markets
from tsablate.data.markets import DEFAULT_MARKET_NAME, stack_markets
from tsablate.errors import ConfigError, DataError

DAILY = make_random_walk(120, "B")
SPLIT_INDEX = 70
SPLIT_DATE = f"{DAILY.index[SPLIT_INDEX]:%F}"


def clean_with_keywords(frame, market=DEFAULT_MARKET_NAME, **settings):
    return clean_frame(frame, market, parse_read_keywords(settings))


def make_unadjusted(bars, ratio, index=SPLIT_INDEX):
    raw = bars.copy()
    raw.iloc[:index, :4] *= ratio
    raw.iloc[:index, 4] /= ratio
    return raw


@pytest.fixture
def read_csv(tmp_path):
    def write_and_read_bars(frame, **settings):
        frame.to_csv(tmp_path / "bars.csv")
        return read_bars(tmp_path / "bars.csv", **settings)

    return write_and_read_bars


def test_valid_frame_keeps_its_values_and_columns():
    frame = DAILY.assign(note="a", symbol=["A", "B"] * 60, Close=1, split="train")
    assert_same_bars(clean_with_keywords(frame), frame)
    assert frame.attrs == {}


@pytest.mark.parametrize("market", [DEFAULT_MARKET_NAME, "BRK.B"])
@pytest.mark.parametrize("ratio", [2, 10, 1 / 10])
def test_raw_split_is_rejected_with_keywords_that_work(market, ratio):
    raw = make_unadjusted(DAILY, ratio)
    with pytest.raises(DataError, match=f"bar at {SPLIT_DATE}") as error:
        clean_with_keywords(raw, market)
    splits, real_moves, start, end = map(
        json.loads, re.findall(r"data=(\S+ .*?\}+)", str(error.value))
    )
    np.testing.assert_allclose(clean_with_keywords(raw, market, **splits), DAILY)
    assert_same_bars(clean_with_keywords(raw, market, **real_moves), raw)
    assert_same_bars(clean_with_keywords(raw, market, **start), raw[SPLIT_INDEX:])
    assert_same_bars(clean_with_keywords(raw, market, **end), raw[:SPLIT_INDEX])


@pytest.mark.parametrize("ratio", [1.05, 4])
def test_declared_split_is_applied_once(read_csv, ratio):
    raw = make_unadjusted(DAILY, ratio)
    splits = {SPLIT_DATE: ratio}
    for adjusted in (clean_with_keywords(raw, splits=splits), read_csv(raw, splits=splits)):
        np.testing.assert_allclose(adjusted, DAILY)
        assert_same_bars(
            clean_with_keywords(clean_with_keywords(adjusted), splits=splits), adjusted
        )


@pytest.mark.parametrize(
    "column",
    [
        {"split_coefficient": np.where(np.arange(120) == SPLIT_INDEX, 4, 1)},
        {"adj_factor": np.where(np.arange(120) < SPLIT_INDEX, 1, 4)},
        {"Adj Close": DAILY["close"], "Adj Open": DAILY["open"]},
    ],
)
def test_action_column_is_applied_once(column):
    adjusted = clean_with_keywords(make_unadjusted(DAILY, 4).assign(**column))
    np.testing.assert_allclose(adjusted, DAILY.assign(**column))
    assert_same_bars(clean_with_keywords(adjusted), adjusted)


def test_accepted_moves_and_filler_hold_for_slices_and_parquet(read_csv, tmp_path):
    raw = make_unadjusted(DAILY, 10)
    raw.iloc[30] = [raw["close"].iloc[29]] * 4 + [0]
    raw.iloc[45, [0, 2]] /= 100
    bars = read_csv(raw, real_moves=["all"], filler="keep")
    bars.to_parquet(tmp_path / "bars.parquet")
    (market,) = read_markets(tmp_path / "bars.csv", real_moves=["all"], filler="keep").values()
    stored = mark_cleaned(stack_markets({"A": DAILY, "B": raw}))
    stored = stored[stored["market"] == "B"].drop(columns="market")
    for frame in (bars, market, pd.read_parquet(tmp_path / "bars.parquet"), stored):
        for rows in (slice(None), slice(45, None), slice(46), slice(69, None), slice(71)):
            assert_same_bars(clean_with_keywords(frame[rows]), raw[rows])


def test_changed_rows_are_checked_again(read_csv):
    bars = read_csv(make_unadjusted(DAILY, 2), real_moves=[SPLIT_DATE])
    appended = pd.concat([bars[:100], make_unadjusted(bars, 1 / 10, 120)[100:]])
    assert appended.attrs == bars.attrs
    for frame in (appended, make_unadjusted(bars, 10), make_unadjusted(bars, 2, 30)):
        with pytest.raises(DataError, match="like a split"):
            clean_with_keywords(frame)
    assert_same_bars(clean_with_keywords(bars.asfreq("D").ffill()), bars)


def test_dropped_rows_are_removed_from_extra_columns():
    frame = DAILY.assign(row=range(120))
    frame.iloc[5, :5] = np.nan
    frame.iloc[9, 2] = -1
    with pytest.raises(DataError, match=r'low is -1.*data=\{"bad_prices": "drop"\}'):
        clean_with_keywords(frame)
    assert_same_bars(clean_with_keywords(frame, bad_prices="drop"), frame.drop(frame.index[[5, 9]]))


@pytest.mark.filterwarnings("ignore:bars")
def test_mixed_bar_sizes_are_rejected_unless_times_are_trusted():
    frame = make_random_walk(160).set_axis(
        DAILY.index.append(make_random_walk(40, "h", "2024-07-01").index)
    )
    with pytest.raises(DataError, match=r'data=\{"trust_times": "true"\}'):
        clean_with_keywords(frame)
    assert_same_bars(clean_with_keywords(clean_with_keywords(frame, trust_times="true")), frame)


@pytest.mark.parametrize("prices", [[100.0], [100.0, 250.0, 50.0], [100.0] * 30])
@pytest.mark.filterwarnings("ignore:bars")
def test_short_or_constant_frames_are_accepted(prices):
    frame = DAILY[: len(prices)].assign(open=prices, high=prices, low=prices, close=prices)
    assert_same_bars(clean_with_keywords(frame), frame)


@pytest.mark.parametrize(
    ("frame", "settings", "error_class", "message"),
    [
        (DAILY[::-1], {}, DataError, "sort_index"),
        (DAILY.drop(columns="low"), {}, DataError, "no column low"),
        (DAILY * np.nan, {}, DataError, "no row with prices"),
        (DAILY.tz_localize(None), {"timezone": "Asia/Seoul"}, ConfigError, "tz_localize"),
        (DAILY.assign(last=1), {"columns": {"close": "last"}}, ConfigError, "columns.close=last"),
        (DAILY, {"columns": {"adj_close": "total"}}, ConfigError, "columns.adj_close=total"),
    ],
)
def test_invalid_frame_is_rejected(frame, settings, error_class, message):
    with pytest.raises(error_class, match=message):
        clean_with_keywords(frame, **settings)


def test_dropped_times_are_recorded_compactly_and_survive_another_cleaning(read_csv):
    bars = make_random_walk(20_000, "min").between_time("09:00", "15:00")
    bars = make_random_walk(len(bars)).set_axis(bars.index)
    filled = bars.asfreq("min").ffill().assign(volume=bars["volume"]).fillna(0)
    filled.iloc[5] = np.nan
    cleaned = read_csv(filled)
    assert len(filled) - len(cleaned) > 10_000
    assert len(cleaned.attrs[ATTRS_KEY]) < 5_000
    (market,) = read_prices(cleaned, is_standard_layout=True).markets.values()
    assert market.get_source_dates().index.equals(filled.index)


def test_accepted_moves_hold_for_frames_whose_layout_is_detected(read_csv):
    """Read DataFrames as run_study(bars=...) and confirm do."""
    raw = make_unadjusted(DAILY, 4)
    bars = read_csv(raw, real_moves=[SPLIT_DATE])
    for frames in (bars, {"A": bars}):
        (actual,) = load_markets(DataSettings(), frames=frames)[0].values()
        assert_same_bars(actual, raw)
    with pytest.raises(DataError, match=SPLIT_DATE):
        load_markets(DataSettings(), frames=raw)
