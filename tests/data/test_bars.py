import pandas as pd
import pytest
from sample_bars import assert_same_bars, make_random_walk

from tsablate.data.bars import check_bars, describe_bar_size, describe_gaps, format_time
from tsablate.errors import DataError

BARS = make_random_walk(5)


def test_frame_is_normalised_without_changing_the_original():
    frame = BARS.tz_localize(None).drop(columns="volume").assign(note="a").reset_index()
    frame["time"] = frame["time"].dt.as_unit("s")
    before = frame.copy()
    checked = check_bars(frame)
    assert_same_bars(checked[BARS.columns], BARS.assign(volume=0.0))
    assert checked["note"].tolist() == ["a"] * 5
    pd.testing.assert_frame_equal(frame, before)


def test_other_time_zones_and_integers_are_converted():
    checked = check_bars(BARS.round().astype(int).tz_convert("Asia/Seoul"))
    assert_same_bars(checked, BARS.round())


@pytest.mark.parametrize(
    ("bars", "message"),
    [
        ("bars.csv", "must be a DataFrame"),
        (BARS.reset_index(drop=True), "DatetimeIndex"),
        (BARS.drop(columns="low"), "no column low"),
        (BARS[:0], "no rows"),
        (BARS[::-1], "oldest first"),
        (BARS.iloc[[0, 1, 1]], "two bars have the time 2024-01-11"),
        (BARS.assign(close=[1, 1, None, 1, 1]), "bar at 2024-01-12: close is empty"),
        (BARS.assign(open="x"), "open.*numbers"),
    ],
)
def test_invalid_frame_is_rejected(bars, message):
    with pytest.raises(DataError, match=message):
        check_bars(bars)


@pytest.mark.parametrize(
    ("freq", "size"), [("15min", "15 minutes"), ("h", "1 hour"), ("W", "7 days"), ("MS", "1 month")]
)
def test_regular_bars_have_a_size_and_no_gaps(freq, size):
    times = check_bars(make_random_walk(30, freq)).index.asi8
    assert (describe_bar_size(times), describe_gaps(times)) == (size, "no gaps")


def test_gaps_are_counted_in_bars():
    bars = make_random_walk(12, "h")
    text = describe_gaps(check_bars(bars.drop(bars.index[[2, 6, 7, 8]])).index.asi8)
    assert text.startswith("4 missing bars in 2 gaps ")
    assert text.endswith(f"from {format_time(bars.index[5])} to {format_time(bars.index[9])}")
