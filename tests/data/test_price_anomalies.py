"""Defects that sorting, a header or the file's ends could mask, and valid data that is similar."""

import numpy as np
import pandas as pd
import pytest
from sample_bars import assert_same_bars, make_random_walk

from tsablate import read_bars
from tsablate.errors import DataError

DAILY = make_random_walk(120, "B")
PRICES = ["open", "high", "low", "close"]
NIGHT_SESSION_HOURS = [[21, 22, 23, 0, 1, 9, 10, 11, 13, 14], [*range(18, 24), *range(17)]]


@pytest.fixture
def read_csv(tmp_path):
    def write_and_read_bars(frame, **settings):
        frame.to_csv(tmp_path / "bars.csv")
        return read_bars(tmp_path / "bars.csv", **settings)

    return write_and_read_bars


def make_sessions(hours, days=120):
    dates = pd.bdate_range("2024-01-08", periods=days)
    times = [date + pd.Timedelta(hours=hour) for date in dates for hour in hours]
    return make_random_walk(len(times)).set_axis(pd.DatetimeIndex(times, name="time"))


@pytest.mark.parametrize("timezone", [None, "America/Chicago"])
@pytest.mark.parametrize("hours", NIGHT_SESSION_HOURS)
def test_sorted_overnight_sessions_are_restored_to_trading_order(read_csv, hours, timezone):
    expected = make_sessions(hours)
    actual = read_csv(expected.sort_index(), timezone=timezone)
    assert actual["close"].tolist() == expected["close"].tolist()
    assert (
        read_csv(expected.sort_index(), trust_times=True)["close"].tolist()
        != expected["close"].tolist()
    )


def test_sorted_overnight_sessions_with_changing_offsets_require_the_time_zone(read_csv):
    expected = make_sessions(NIGHT_SESSION_HOURS[1]).tz_localize("America/Chicago")
    with pytest.raises(DataError, match=r"data\.(timezone|trust_times)"):
        read_csv(expected.sort_index())
    actual = read_csv(expected.sort_index(), timezone="America/Chicago")
    assert actual["close"].tolist() == expected["close"].tolist()


@pytest.mark.parametrize("hours", NIGHT_SESSION_HOURS)
def test_correctly_dated_night_sessions_are_unchanged(read_csv, hours):
    bars = make_sessions(sorted(hours))
    assert read_csv(bars).index.tz_localize(None).equals(bars.index)


@pytest.mark.parametrize("name", ["instrument_id", "expiry"])
def test_column_that_changes_daily_is_not_a_contract(read_csv, name):
    bars = make_sessions(range(14, 21), 60)
    actual = read_csv(bars.assign(**{name: np.repeat(20 - np.arange(60) % 20, 7)}))
    np.testing.assert_array_equal(actual, bars)


def test_noise_in_a_factor_is_ignored_but_a_split_is_applied(read_csv):
    factor = 1 + np.cumsum(np.random.default_rng(1).normal(0, 0.0005, len(DAILY)))
    assert_same_bars(read_csv(DAILY.assign(factor=factor)), DAILY)
    shares = np.where(np.arange(len(DAILY)) < 70, 1, 2)
    raw = DAILY.assign(**DAILY[PRICES].mul(2 / shares, axis=0), factor=factor * shares)
    np.testing.assert_allclose(read_csv(raw)[PRICES], DAILY[PRICES], rtol=0.002)


@pytest.mark.parametrize(
    "name", ["Contract Expiry", "Futures Contract", "Expiry Month", "Delivery", "Maturity"]
)
def test_roll_jump_is_removed_for_each_common_header(read_csv, name):
    is_later = np.arange(len(DAILY)) >= 70
    rolled = DAILY.assign(**DAILY[PRICES].mul(np.where(is_later, 1, 0.92), axis=0))
    actual = read_csv(rolled.assign(**{name: np.where(is_later, "CLM24", "CLH24")}))
    np.testing.assert_allclose(actual[PRICES], DAILY[PRICES], rtol=0.005)


@pytest.mark.parametrize(
    ("row", "name", "divisor"), [(0, "open", 10), (-1, "close", 5), (70, "open", 2)]
)
def test_bad_print_on_normal_volume_is_detected_in_any_row(read_csv, row, name, divisor):
    bars, time = DAILY.copy(), DAILY.index[row]
    bars.loc[time, [name, "low"]] /= divisor
    with pytest.raises(DataError, match=f"the {name} of .* looks like a bad print"):
        read_csv(bars)
    assert_same_bars(read_csv(bars, bad_prices="drop"), DAILY.drop(time))
    bars.loc[time, "volume"] *= 10
    assert_same_bars(read_csv(bars), bars)
