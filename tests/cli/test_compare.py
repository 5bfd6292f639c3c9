"""How ``tsablate compare`` reads the times of predictions."""

import numpy as np
import pandas as pd
import pytest
from sample_bars import make_random_walk

import tsablate
from tsablate.api.compare import compare_files
from tsablate.config.schema import CompareSettings
from tsablate.errors import DataError, LeakageError

BARS = make_random_walk(120, "h").tz_convert("-04:00")
TIMES = BARS.index[50:100]


@pytest.fixture
def compare(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_compare(times, column="time", bars=BARS, table=None, **settings):
        bars.to_csv("bars.csv")
        if table is None:
            table = pd.DataFrame({column: times, "version": "a", "seed": 0, "p": 0.6})
        table.to_csv("data.csv", index=False)
        return compare_files("bars.csv", "data.csv", CompareSettings(**settings), ["x"])

    return run_compare


LONG_BARS = make_random_walk(3000, "h")


def make_momentum_predictions(length, smooth=False):
    change = LONG_BARS["close"].pct_change(length).iloc[1000:-1]
    p = 0.5 + 0.1 * (np.tanh(change / change.std()) if smooth else np.sign(change))
    return pd.DataFrame({"time": change.index, "version": "momentum", "p": p.to_numpy()})


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("length", [1, 6, 24])
def test_naive_times_of_a_western_zone_are_rejected(compare, length, smooth):
    causal = make_momentum_predictions(length, smooth)
    naive = causal.assign(time=causal["time"].dt.tz_localize(None))
    early = naive.assign(time=naive["time"] - pd.Timedelta(hours=5))
    with pytest.raises(LeakageError, match=r"version momentum.*predictions\.timezone="):
        compare(None, bars=LONG_BARS, table=early)
    with pytest.raises(LeakageError, match="tz_localize"):
        tsablate.compare_versions(LONG_BARS, pd.concat([early, early.assign(version="b")]))
    corrected = compare(None, bars=LONG_BARS, table=early, predictions={"timezone": "-05:00"})
    pd.testing.assert_frame_equal(
        corrected.metrics, compare(None, bars=LONG_BARS, table=naive).metrics
    )


@pytest.mark.parametrize("rule", ["short file", "crossing averages"])
def test_leak_spread_over_several_bars_is_rejected(compare, rule):
    table = make_momentum_predictions(12)[:600]
    if rule == "crossing averages":
        spread = LONG_BARS["close"].rolling(5).mean() - LONG_BARS["close"].rolling(20).mean()
        table = make_momentum_predictions(1).assign(
            p=0.5 + 0.1 * np.sign(spread.iloc[1000:-1].to_numpy())
        )
    naive = table["time"].dt.tz_localize(None)
    with pytest.raises(LeakageError, match=r"predictions\.timezone="):
        compare(None, bars=LONG_BARS, table=table.assign(time=naive - pd.Timedelta(hours=5)))
    assert len(compare(None, bars=LONG_BARS, table=table.assign(time=naive)).metrics) == 1


def test_signal_column_sets_the_positions(compare):
    table = make_momentum_predictions(6, smooth=True)
    signal = np.sign(table["p"] - 0.5) * ((table["p"] - 0.5).abs() > 0.05)
    selective = table.assign(version="selective", signal=signal)
    high = table.assign(version="high", signal=np.where(table["p"] > 0.55, 1, -1))
    names = ["momentum", "selective", "high"]
    record = compare(
        None, bars=LONG_BARS, table=pd.concat([table, selective, high]), deterministic=names
    )
    metrics = record.metrics.set_index("version")
    expected = tsablate.run_backtest(LONG_BARS, signal.set_axis(table["time"]))
    assert metrics.loc["selective", "total_return"] == pytest.approx(expected.total_return)
    assert metrics.loc["high", "share_up"] == pytest.approx((table["p"] > 0.55).mean())
    verdicts = record.comparisons.set_index(["version", "metric"])["verdict"]
    assert "identical" not in verdicts[[("selective", "total_return"), ("high", "accuracy")]].values
    with pytest.raises(DataError, match=r"signal .*is not a position"):
        compare(None, bars=LONG_BARS, table=table.assign(signal=2))


def test_buy_and_hold_holds_through_gaps_in_the_predictions(compare):
    table = make_momentum_predictions(6)
    record = compare(None, bars=LONG_BARS, table=table[table.index % 3 != 1])
    held_return = tsablate.run_backtest(
        LONG_BARS, pd.Series(1, record.predictions["time"])
    ).total_return
    assert record.metrics["buy_and_hold_return"].item() == pytest.approx(held_return)
    baseline = record.baselines.set_index("version").loc["buy_and_hold"]
    assert (baseline["total_return"], baseline["trades"]) == (pytest.approx(held_return), 1)
    assert "predictions have gaps: 666 of the 1,999 bars" in str(record.manifest.notices)


def test_naive_times_are_rejected_with_local_bars(compare):
    with pytest.raises(DataError, match=r"predictions\.timezone="):
        compare(TIMES.tz_localize(None))


def test_epoch_times_need_no_zone(compare):
    assert compare(TIMES.as_unit("s").asi8).predictions["time"].min() == TIMES[0]


def test_other_settings_keep_the_inherited_zone(compare):
    reading = {"columns": {"time": "when"}}
    record = compare(
        TIMES.tz_localize(None), "when", data={"timezone": "-04:00"}, predictions=reading
    )
    assert record.predictions["time"].min() == TIMES[0]
    notice = record.manifest.notices[-1]
    assert notice.level == "note"
    assert "-04:00" in notice.text


def test_errors_name_the_predictions_settings(compare):
    with pytest.raises(DataError, match=r"^data\.csv.*predictions\.date_format=") as error:
        compare(["soon"])
    assert "data.columns" not in str(error.value)
