import numpy as np
import pandas as pd
import pytest

from tsablate.errors import DataError
from tsablate.serving import expiry
from tsablate.serving.spacing import Spacing

HOUR = pd.Timedelta(hours=1)
DAY = pd.Timedelta(days=1)
HOURS = pd.date_range("2023-01-02", "2024-06-28 23:00", freq="h", tz="UTC")
_WEEKDAYS = HOURS[HOURS.day_of_week < 5]
_NEW_YORK = _WEEKDAYS.tz_convert("America/New_York")
MARKETS = {
    "crypto": HOURS,
    "fx": _WEEKDAYS,
    "stock hours": _WEEKDAYS[(_NEW_YORK.hour >= 9) & (_NEW_YORK.hour < 16)],
    "two bars a day": _WEEKDAYS[_NEW_YORK.hour.isin([9, 13])],
    "stock days": pd.bdate_range("2019-01-01", "2024-06-28", tz="UTC"),
}


def parse_utc(text):
    return pd.Timestamp(text, tz="UTC")


@pytest.mark.parametrize("market", sorted(set(MARKETS) - {"crypto"}))
def test_holidays_that_the_study_did_not_contain_are_accepted(market):
    times = MARKETS[market]
    holidays = ["2023-12-25", "2023-12-26", "2024-01-01", "2024-03-29", "2024-04-01", "2024-05-01"]
    later = times[~times.normalize().isin(pd.to_datetime(holidays, utc=True))]
    assert not Spacing.from_times(times[: len(times) // 2], 90).find_irregular_windows(later).any()


@pytest.mark.parametrize("market", MARKETS)
@pytest.mark.parametrize("seed", range(3))
def test_gap_flags_exactly_the_windows_that_contain_it(market, seed):
    times = MARKETS[market]
    spacing = Spacing.from_times(MARKETS[market], 90)
    index = np.random.default_rng(seed).integers(100, len(times) - 300)
    with_gap = times[:index].append(times[times > times[index] + 499 * HOUR])
    assert np.flatnonzero(spacing.find_irregular_windows(with_gap)).tolist() == list(
        range(index, index + spacing.reach)
    )
    assert "there is a gap of" in spacing.describe_irregularity(with_gap[: index + spacing.reach])


@pytest.mark.parametrize("market", ["crypto", "fx"])
@pytest.mark.parametrize("count", [8, 500])
def test_bars_of_another_size_at_the_end_are_flagged(market, count):
    times = MARKETS[market]
    mixed = times[: -4 * count].append(times[-4 * count :: 4])
    spacing = Spacing.from_times(times, 90)
    assert spacing.find_irregular_windows(mixed)[-1]
    assert not spacing.find_irregular_windows(mixed)[:-count].any()
    assert "were 1 hour apart, but these are 4 hours" in spacing.describe_irregularity(mixed)


def test_frequent_small_gaps_and_new_weekends_are_flagged():
    spacing = Spacing.from_times(HOURS, 90)
    assert spacing.find_irregular_windows(HOURS[np.arange(len(HOURS)) % 5 > 0])[-1]
    assert spacing.find_irregular_windows(MARKETS["fx"])[-1]
    assert not spacing.find_irregular_windows(HOURS.delete(-5)).any()


@pytest.mark.parametrize("seed", range(20))
def test_study_bars_are_never_flagged(seed):
    random = np.random.default_rng(seed)
    times = HOURS[random.random(len(HOURS)) < random.uniform(0.05, 1)]
    assert (
        not Spacing.from_times(times, 30)
        .find_irregular_windows(times[random.integers(300) :])
        .any()
    )


@pytest.mark.parametrize(
    ("times", "bar_size", "horizon", "expected"),
    [
        (HOURS, HOUR, 1, "2024-06-29 01:00"),
        (HOURS, HOUR, 200, "2024-07-07 08:00"),
        (MARKETS["fx"], HOUR, 1, "2024-07-01 01:00"),
        (MARKETS["stock hours"], HOUR, 2, "2024-07-01 15:00"),
        (MARKETS["stock days"], DAY, 1, "2024-07-02"),
        (MARKETS["stock days"], DAY, 6, "2024-07-09"),
        (pd.date_range("2020", "2024", freq="MS", tz="UTC"), 31 * DAY, 1, "2024-03-01"),
    ],
)
def test_signal_expires_after_its_horizon_in_trading_hours(times, bar_size, horizon, expected):
    assert expiry.compute_expiry_time(times, bar_size, horizon) == parse_utc(expected)


def test_bar_is_closed_only_if_it_closed_before_the_file_was_modified():
    def count_open_bars(now, modified=None):
        return len(HOURS) - expiry.count_closed_bars(
            HOURS, HOUR, parse_utc(now), modified and parse_utc(modified)
        )

    assert count_open_bars("2024-06-28 23:59") == 1
    assert count_open_bars("2024-06-29 00:00") == 0
    assert count_open_bars("2024-07-01", modified="2024-06-28 23:30") == 1
    assert count_open_bars("2024-07-01", modified="1980-01-01") == 0
    with pytest.raises(DataError, match=r"into the future.*data\.timezone="):
        count_open_bars("2024-06-28 14:30")
