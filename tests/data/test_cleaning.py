"""Simulated markets with one defect each. It is corrected, or the error names the setting."""

import re
import shlex
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from sample_bars import assert_same_bars, make_random_walk

from tsablate import read_bars
from tsablate.cli.arguments import main
from tsablate.config.composition.overrides import parse_settings
from tsablate.config.schema import FileSettings
from tsablate.data.loading.prices import read_prices
from tsablate.errors import ConfigError, DataError

PRICES = ["open", "high", "low", "close"]
DAILY = make_random_walk(120, "B")
EVENT_ROW = 70


@pytest.fixture
def read_csv(tmp_path):
    def write_and_read_market(frame, *overrides):
        frame.to_csv(tmp_path / "bars.csv")
        settings = parse_settings(FileSettings, overrides).data
        market_set = read_prices(tmp_path / "bars.csv", settings, multi_market=False)
        return market_set.validate_markets().markets["market"]

    return write_and_read_market


def make_stock_hours():
    bars = make_random_walk(24 * 70, "h").between_time("14:00", "20:00")
    bars = make_random_walk(len(bars)).set_axis(bars.index)
    return bars.assign(volume=bars["volume"] * np.where(bars.index.hour == 14, 10, 1))


def make_unadjusted(bars, ratio, row_index=EVENT_ROW):
    """Return ``bars`` unadjusted for a split of ``ratio`` new shares for each old one."""
    bars = bars.copy()
    bars.iloc[:row_index, :4] *= ratio
    bars.iloc[:row_index, 4] /= ratio
    return bars


def make_column(value, default, row_index=EVENT_ROW, bars=DAILY):
    return [value if row == row_index else default for row in range(len(bars))]


def assert_same_prices(actual, expected, tolerance=1e-9):
    assert actual.index.equals(expected.index)
    np.testing.assert_allclose(actual[PRICES], expected[PRICES], rtol=tolerance)


def get_suggested_override(read_csv, frame, setting):
    """Return the override for ``setting`` that the error suggests, as a shell would parse it."""
    with pytest.raises(DataError, match=r"bars\.csv, line \d+") as error:
        read_csv(frame)
    return shlex.split(re.search(rf"'?data\.{setting}[^\s,]*", str(error.value))[0])[0]


@pytest.mark.parametrize("ratio", [3 / 2, 2, 3, 7, 20, 1 / 2, 1 / 10, 1 / 50])
@pytest.mark.parametrize("bars", [DAILY, make_stock_hours(), DAILY.assign(volume=0.0)])
def test_split_is_rejected_and_each_suggested_setting_works(read_csv, bars, ratio):
    defective = make_unadjusted(bars, ratio)
    assert_same_prices(
        read_csv(defective, get_suggested_override(read_csv, defective, "splits")).bars, bars
    )
    assert_same_bars(
        read_csv(defective, get_suggested_override(read_csv, defective, "real_moves")).bars,
        defective,
    )
    assert_same_bars(
        read_csv(defective, get_suggested_override(read_csv, defective, "start")).bars,
        defective[EVENT_ROW:],
    )
    assert_same_bars(
        read_csv(defective, get_suggested_override(read_csv, defective, "end")).bars,
        defective[:EVENT_ROW],
    )


def test_small_split_at_low_volatility_is_rejected(read_csv):
    assert get_suggested_override(read_csv, make_unadjusted(DAILY, 5 / 4), "splits").endswith(
        "=5/4"
    )


def test_split_inside_a_weekly_bar(read_csv):
    weekly = make_random_walk(120, "W")
    defective = make_unadjusted(weekly, 4)
    defective.iloc[EVENT_ROW, :2] *= 4
    assert_same_prices(
        read_csv(defective, get_suggested_override(read_csv, defective, "splits")).bars, weekly
    )


@pytest.mark.parametrize("ratio", [1.5, 2, 1 / 1.6])
def test_gap_on_high_volume_is_accepted(read_csv, ratio):
    crash = make_unadjusted(DAILY, ratio).assign(volume=DAILY["volume"] * make_column(20, 1))
    assert_same_bars(read_csv(crash).bars, crash)


def test_collapse_on_high_volume_in_the_last_bar_is_accepted(read_csv):
    collapse = DAILY.copy()
    collapse.iloc[-1, 2:] *= [0.01, 0.01, 50]
    assert_same_bars(read_csv(collapse).bars, collapse)


def test_declared_split_is_ignored_outside_the_file_and_rejected_if_adjusted(read_csv, tmp_path):
    day, defective = f"{DAILY.index[EVENT_ROW]:%F}", make_unadjusted(DAILY, 2)
    assert_same_bars(
        read_csv(defective[EVENT_ROW + 5 :], f"data.splits.{day}=2").bars,
        defective[EVENT_ROW + 5 :],
    )
    with pytest.raises(DataError, match="=1 if these prices are adjusted already"):
        read_csv(DAILY, f"data.splits.{day}=2")
    defective.to_parquet(tmp_path / "raw.parquet")
    assert_same_prices(read_bars(tmp_path / "raw.parquet", splits={day: 2}), DAILY)
    assert_same_bars(read_bars(tmp_path / "raw.parquet", real_moves=["all"]), defective)


@pytest.mark.parametrize(
    "override", ["splits.soon=2", "splits.2024-01-02=1/0", "splits.2024-01-02=0", "real_moves=[3]"]
)
def test_invalid_setting_is_rejected(read_csv, override):
    with pytest.raises(ConfigError, match=r"not a time|not a split's ratio|greater than 0"):
        read_csv(DAILY, f"data.{override}")


@pytest.mark.parametrize("row_index", [0, EVENT_ROW, len(DAILY) - 1])
@pytest.mark.parametrize(
    ("names", "factor"),
    [(["open", "low"], 0.01), (["high"], 10), (["close", "high"], 100), (["close", "low"], 0.1)],
)
def test_bad_print_is_rejected_or_dropped(read_csv, names, factor, row_index):
    defective = DAILY.copy()
    defective.loc[DAILY.index[row_index], names] *= factor
    market = read_csv(defective, get_suggested_override(read_csv, defective, "bad_prices"))
    assert_same_bars(market.bars, DAILY.drop(DAILY.index[row_index]))
    assert any("dropped 1 row with a bad print" in note for note in market.notes)


def test_whole_bar_in_other_units_is_a_bad_print(read_csv):
    defective = DAILY.copy()
    defective.iloc[EVENT_ROW, :4] /= 100
    assert_same_bars(
        read_csv(defective, "data.bad_prices=drop").bars, DAILY.drop(DAILY.index[EVENT_ROW])
    )
    assert_same_bars(read_csv(defective, "data.real_moves=all").bars, defective)


@pytest.mark.parametrize("value", [np.nan, 0, -1])
def test_impossible_price_is_dropped_on_request(read_csv, value):
    defective = DAILY.assign(low=DAILY["low"] * make_column(value, 1))
    kept = read_csv(defective, get_suggested_override(read_csv, defective, "bad_prices")).bars
    assert_same_bars(kept, DAILY.drop(DAILY.index[EVENT_ROW]))


@pytest.mark.parametrize(
    ("ratio", "column"),
    [
        (4, {"split_coefficient": make_column(4, 1)}),
        (4, {"8. split coefficient": make_column(4, 1)}),
        (0.1, {"splitFactor": make_column(0.1, 1)}),
        (1.05, {"Splits": make_column(1.05, 0)}),
        (1.5, {"Split": make_column("3:2", None)}),
        (2, {"AdjustmentFactor": make_column(0.5, 1)}),
        (4, {"adj_factor": [1.37] * EVENT_ROW + [5.48] * 50}),
        (3, {"CFACPR": [3] * EVENT_ROW + [1] * 50}),
    ],
)
def test_column_adjusts_raw_prices_and_never_twice(read_csv, ratio, column):
    assert_same_prices(read_csv(make_unadjusted(DAILY, ratio).assign(**column)).bars, DAILY)
    assert_same_bars(read_csv(DAILY.assign(**column)).bars, DAILY)


def test_split_on_each_bar_of_its_day_or_on_a_halted_day_counts_once(read_csv):
    bars = make_stock_hours()
    day = np.where(bars.index.date == bars.index[EVENT_ROW].date(), 2, 1)
    assert_same_prices(read_csv(make_unadjusted(bars, 2).assign(split_ratio=day)).bars, bars)
    halted = make_unadjusted(DAILY, 2).assign(split_ratio=make_column(2, 1))
    halted.iloc[EVENT_ROW, [0, 1, 2, 4]] = 0
    assert_same_prices(read_csv(halted).bars, DAILY.drop(DAILY.index[EVENT_ROW]))


def make_dividend_bars(dividend_yield):
    bars = make_unadjusted(DAILY, 1 / (1 - dividend_yield))
    return bars, make_column(bars["close"].iloc[EVENT_ROW - 1] * dividend_yield, 0)


def test_large_dividend_is_applied_only_to_raw_prices(read_csv):
    bars, dividends = make_dividend_bars(0.05)
    assert_same_prices(read_csv(bars.assign(Dividends=dividends)).bars, DAILY)
    assert_same_bars(read_csv(DAILY.assign(Dividends=dividends)).bars, DAILY)


def test_small_dividend_follows_the_layout_or_requires_a_setting(read_csv):
    bars, dividends = make_dividend_bars(0.002)
    assert_same_prices(read_csv(bars.assign(dividend_amount=dividends)).bars, DAILY)
    assert_same_bars(read_csv(bars.assign(Dividends=dividends, **{"Stock Splits": 0})).bars, bars)
    unknown = bars.assign(Dividends=dividends)
    assert_same_prices(
        read_csv(unknown, get_suggested_override(read_csv, unknown, "adjusted")).bars, DAILY
    )
    assert_same_bars(read_csv(unknown, "data.adjusted=all").bars, bars)


def test_dividend_before_a_split_is_in_old_shares(read_csv):
    bars, dividends = make_dividend_bars(0.05)
    columns = {"divCash": np.array(dividends) * 4, "splitFactor": make_column(4, 1, row_index=90)}
    assert_same_prices(
        read_csv(make_unadjusted(bars, 4, row_index=90).assign(**columns)).bars, DAILY
    )


def test_unrelated_columns_with_action_headers_adjust_nothing(read_csv):
    columns = {
        "split": ["train"] * EVENT_ROW + ["test"] * 50,
        "dividend": [2] * EVENT_ROW + [3] * 50,
    }
    assert_same_bars(read_csv(DAILY.assign(**columns, expiry=range(120))).bars, DAILY)


@pytest.mark.parametrize(("name", "overrides"), [("Contract", []), ("symbol", ["data.ticker=*"])])
@pytest.mark.parametrize("ratio", [0.92, 1.08])
def test_roll_jump_is_removed(read_csv, name, overrides, ratio):
    rolled = make_unadjusted(DAILY, ratio).assign(**{name: ["CLH24"] * EVENT_ROW + ["CLM24"] * 50})
    assert_same_prices(read_csv(rolled, *overrides).bars, DAILY, tolerance=0.003)
    assert_same_prices(read_csv(rolled, *overrides, "data.adjusted=all").bars, rolled)


@pytest.mark.parametrize("bars", [DAILY, DAILY.assign(volume=0.0), make_stock_hours()])
def test_filler_is_dropped(read_csv, bars):
    step = bars.index[1] - bars.index[0]
    copied = bars.asfreq(step).ffill()
    flat = bars.asfreq(step).fillna(dict.fromkeys(PRICES, copied["close"]) | {"volume": 0})
    for filled in (flat, copied.assign(volume=flat["volume"])):
        market = read_csv(filled)
        assert_same_bars(market.bars, bars)
        assert f"dropped {len(flat) - len(bars):,} rows of filler" in "".join(market.notes)


@pytest.mark.parametrize(
    ("freq", "offset"),
    [("W-MON", "3D"), ("MS", "17D"), ("D", "14h"), ("D", "38h"), ("h", "97min"), ("4h", "1h")],
)
def test_live_quote_is_dropped(read_csv, freq, offset):
    bars = make_random_walk(41, freq)
    assert_same_bars(read_csv(bars).bars, bars)
    times = bars.index[:-1].append(bars.index[-2:-1] + pd.Timedelta(offset)).rename("time")
    assert_same_bars(read_csv(bars.set_axis(times)).bars, bars[:-1])


def test_last_bar_after_a_holiday_or_a_clock_change_is_kept(read_csv):
    weekly = make_random_walk(40, "W-MON")
    weekly = weekly.rename({weekly.index[-2]: weekly.index[-2] + pd.Timedelta("2D")})
    days = pd.date_range(end="2024-03-11", periods=40, tz="America/New_York", name="time")
    for bars in (weekly, make_random_walk().set_axis(days)):
        assert len(read_csv(bars).bars) == 40


def make_night_sessions():
    """Return the correct bars, and the same with each evening dated to the next trading day."""
    days = pd.bdate_range("2024-01-05", periods=41, tz="UTC", unit="ns")
    expected, postdated = [], []
    for previous_day, day in pairwise(days):
        for hour in (21, 22, 9, 10, 13, 14):
            expected.append((previous_day if hour > 20 else day) + pd.Timedelta(hours=hour))
            postdated.append(day + pd.Timedelta(hours=hour))
    bars = make_random_walk(len(expected))
    return (
        bars.set_axis(pd.DatetimeIndex(t, name="time").as_unit("ns")) for t in (expected, postdated)
    )


def test_night_sessions_are_moved_to_their_calendar_date(read_csv):
    expected, postdated = make_night_sessions()
    for defective in (postdated, postdated[::-1], postdated.sort_index(), expected):
        assert_same_bars(read_csv(defective).bars, expected)
    assert_same_bars(read_csv(postdated[:-4]).bars, expected[:-4])
    assert_same_bars(read_csv(postdated, "data.trust_times=true").bars, postdated.sort_index())


def test_times_that_contradict_price_continuity_are_rejected(read_csv):
    bars = make_stock_hours()
    times = bars.index - pd.Timedelta("5h")
    twelve_hour = bars.set_axis(times.where(times.hour <= 12, times - pd.Timedelta("12h")))
    assert get_suggested_override(read_csv, twelve_hour, "trust_times") == "data.trust_times=true"


@pytest.mark.parametrize("seed", range(10))
def test_valid_bars_in_shuffled_chunks_are_sorted(read_csv, seed):
    random = np.random.default_rng(seed)
    bars = make_stock_hours() if seed % 2 else make_random_walk(200, seed=seed)
    parts = np.array_split(np.arange(len(bars)), random.integers(2, len(bars)))
    order = np.concatenate([parts[part] for part in random.permutation(len(parts))])
    assert_same_bars(read_csv(bars.iloc[order]).bars, bars)


def test_bars_that_a_study_stored_read_back_unchanged(tmp_path):
    stored = make_unadjusted(DAILY, 4).assign(dividend_amount=make_column(1.0, 0.0))
    stored.iloc[5, :5] = [stored["close"].iloc[4]] * 4 + [0]
    stored.to_parquet(tmp_path / "bars.parquet")
    (tmp_path / "manifest.json").write_text("{}")
    actual = read_bars(tmp_path / "bars.parquet", extra_columns=["dividend_amount"])
    assert_same_bars(actual, stored)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("ratio", [3 / 2, 2, 3, 1 / 2])
@pytest.mark.parametrize("bar_count", [EVENT_ROW + 1, EVENT_ROW + 3, 300])
def test_split_on_high_turnover_is_rejected(read_csv, bar_count, ratio, seed):
    bars = make_random_walk(bar_count, "B", seed=seed)
    bars.iloc[EVENT_ROW, 4] = 5.5 * 1.5e6
    unadjusted = make_unadjusted(bars, ratio)
    np.testing.assert_allclose(
        read_csv(unadjusted, get_suggested_override(read_csv, unadjusted, "splits")).bars, bars
    )


def test_intraday_split_on_high_turnover_is_rejected(read_csv):
    bars = make_stock_hours()
    bars.iloc[EVENT_ROW : EVENT_ROW + 7, 4] *= 6
    assert get_suggested_override(read_csv, make_unadjusted(bars, 2), "splits").endswith("=2")


def test_crash_with_days_of_high_turnover_is_accepted(read_csv):
    crash = make_unadjusted(DAILY, 2)
    crash.iloc[EVENT_ROW : EVENT_ROW + 6, 4] *= [10, 6, 4, 3, 2, 2]
    assert_same_bars(read_csv(crash).bars, crash)


@pytest.mark.parametrize(
    "column",
    [
        {"split_coefficient": make_column(10, 1)},
        {"AdjustmentFactor": make_column(0.1, 1)},
        {"adj_factor": [1.0] * EVENT_ROW + [10.0] * 50},
        {"adj_close": DAILY["close"]},
    ],
)
def test_split_column_adjusts_volume(read_csv, column):
    np.testing.assert_allclose(read_csv(make_unadjusted(DAILY, 10).assign(**column)).bars, DAILY)


def test_adjusted_close_leaves_volume_that_is_not_raw(read_csv):
    for ratio in (1.02, 10):
        frame = make_unadjusted(DAILY, ratio).assign(
            adj_close=DAILY["close"], volume=DAILY["volume"]
        )
        np.testing.assert_array_equal(read_csv(frame).bars["volume"], DAILY["volume"])


@pytest.mark.parametrize(("gap_days", "ratio"), [(430, 1 / 2.7), (200, 1), (60, 1 / 2.7)])
@pytest.mark.parametrize("frequency", ["B", "h", "W"])
def test_reused_ticker_is_rejected_at_the_gap(read_csv, frequency, gap_days, ratio):
    bars = make_unadjusted(make_random_walk(120, frequency), ratio)
    bars.iloc[EVENT_ROW, 4] *= 20
    bars.index += pd.to_timedelta((np.arange(120) >= EVENT_ROW) * gap_days, "D")
    bars = bars.rename_axis("time")
    assert_same_bars(
        read_csv(bars, get_suggested_override(read_csv, bars, "start")).bars, bars[EVENT_ROW:]
    )
    assert_same_bars(
        read_csv(bars, get_suggested_override(read_csv, bars, "end")).bars, bars[:EVENT_ROW]
    )
    assert_same_bars(
        read_csv(bars, get_suggested_override(read_csv, bars, "real_moves")).bars, bars
    )


def test_inspect_shows_a_long_gap_in_any_market(tmp_path, capsys):
    suspended = make_random_walk(160, "B", seed=1)
    suspended = suspended.drop(suspended.index[EVENT_ROW : EVENT_ROW + 40])
    DAILY.to_csv(tmp_path / "A.csv")
    suspended.assign(**DAILY[PRICES].set_axis(suspended.index) * 2).to_csv(tmp_path / "B.csv")
    assert main(["inspect", str(tmp_path)]) == 0
    assert f"{suspended.index[EVENT_ROW]:%F} (57 days)" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("blank", [0, np.nan])
def test_leading_closes_with_volume_are_dropped(read_csv, blank):
    bars = DAILY.copy()
    bars.iloc[:30, :3] = blank
    market = read_csv(bars)
    assert_same_bars(market.bars, DAILY[30:])
    assert any("dropped 30 rows" in note for note in market.notes)
    bars.iloc[EVENT_ROW, :3] = blank
    assert get_suggested_override(read_csv, bars, "bad_prices") == "data.bad_prices=drop"


@pytest.mark.parametrize(
    ("early", "late"), [(("B", 200), ("h", 40)), (("B", 40), ("h", 200)), (("W", 30), ("B", 200))]
)
def test_mixed_bar_sizes_are_rejected(read_csv, early, late):
    early_times = pd.date_range(end="2024-01-08", freq=early[0], periods=early[1])
    late_times = pd.date_range("2024-01-09", freq=late[0], periods=late[1])
    times = early_times.append(late_times).tz_localize("UTC").as_unit("ns").rename("time")
    bars = make_random_walk(len(times)).set_axis(times)
    assert (
        abs(
            len(read_csv(bars, get_suggested_override(read_csv, bars, "start")).bars)
            - len(late_times)
        )
        <= 1
    )
    assert (
        abs(
            len(read_csv(bars, get_suggested_override(read_csv, bars, "end")).bars)
            - len(early_times)
        )
        <= 1
    )
    assert_same_bars(
        read_csv(bars, get_suggested_override(read_csv, bars, "trust_times")).bars, bars
    )


@pytest.mark.parametrize("ratio", [3 / 5, 2 / 3])
def test_rally_on_high_volume_in_the_last_bar_is_accepted(read_csv, ratio):
    rally = make_unadjusted(DAILY, ratio)[: EVENT_ROW + 1]
    rally.iloc[EVENT_ROW, 4] *= 10
    assert_same_bars(read_csv(rally).bars, rally)


@pytest.mark.parametrize(
    ("overnight_return", "first_week_turnover"), [(0.035, 1), (-0.035, 1), (0, 2.5)]
)
def test_high_turnover_split_is_rejected_despite_other_returns_and_volume(
    read_csv, overnight_return, first_week_turnover
):
    bars = DAILY.copy()
    bars.iloc[EVENT_ROW:, :4] *= 1 + overnight_return
    bars.iloc[EVENT_ROW, 4] = 5 * 1.5e6
    bars.iloc[EVENT_ROW + 1 : EVENT_ROW + 5, 4] *= first_week_turnover
    assert get_suggested_override(read_csv, make_unadjusted(bars, 2), "splits").endswith("=2")


def test_large_gap_that_is_accepted_as_news_has_a_warning(read_csv):
    crash = make_unadjusted(DAILY, 2).assign(volume=DAILY["volume"] * make_column(30, 1))
    date = f"{DAILY.index[EVENT_ROW]:%F}"
    (warning,) = read_csv(crash).warnings
    assert f"data.splits.{date}=2" in warning
    assert read_csv(crash, f"data.real_moves=[{date}]").warnings == []
