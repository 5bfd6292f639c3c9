import errno
import io
import json
import os
from pathlib import Path
from types import SimpleNamespace

import factories
import numpy as np
import pandas as pd
import pytest

import tsablate
from tsablate.api.prediction_files import write_predictions
from tsablate.cli.arguments import main
from tsablate.tracking.pyfunc_model import EnsembleModel

pytestmark = pytest.mark.usefixtures("project")
HOUR = pd.Timedelta(hours=1)


@pytest.fixture
def predict(post_study, capsys):
    def run_predict(bars, *arguments, modified_time=None):
        bars.to_csv("prices.csv")
        if modified_time is not None:
            os.utime("prices.csv", (modified_time.timestamp(),) * 2)
        code = main(
            ["predict", str(post_study.folder), "prices.csv", "--version", "v2.3", *arguments]
        )
        return code, *capsys.readouterr()

    return run_predict


def shift_to_present(bars, minutes):
    """Shift ``bars`` so that the last one started ``minutes`` ago."""
    start = pd.Timestamp.now("UTC").floor("min") - pd.Timedelta(minutes=minutes)
    return bars.set_axis(bars.index + (start - bars.index[-1]))


def test_the_signal_is_that_of_the_last_closed_bar(post_study, predict):
    current = shift_to_present(post_study.bars, 20)
    code, out, _ = predict(current, "--max-age")
    assert code == 0
    assert f"bar of {current.index[-2]:%Y-%m-%d %H:%M}" in out
    assert f"It holds until {current.index[-1] + HOUR:%Y-%m-%d %H:%M} UTC" in out
    assert predict(current, "--max-age", "1h")[0] == predict(current, "--max-age", "1")[0] == 0
    assert predict(current, "--max-age", "10m")[0] == 2

    forecaster = tsablate.load_forecaster(post_study.folder, "v2.3")
    assert forecaster.predict(current, True, all_closed=True).index[-1] == current.index[-1]
    forecaster.export_models(Path("exported"))
    actual = EnsembleModel(Path("exported")).predict(current.drop(columns="market").reset_index())
    assert actual["time"].iloc[-1] == current.index[-2]
    assert actual.attrs == {"valid_until": (current.index[-1] + HOUR).isoformat(), "expired": False}


def test_bar_that_was_open_at_the_modification_time_is_excluded(post_study, predict):
    bars = post_study.bars
    modified_time = bars.index[-1] + HOUR / 2
    assert (
        f"bar of {bars.index[-2]:%Y-%m-%d %H:%M}" in predict(bars, modified_time=modified_time)[1]
    )
    all_closed = predict(bars, "--all-closed", modified_time=modified_time)[1]
    assert f"bar of {bars.index[-1]:%Y-%m-%d %H:%M}" in all_closed


@pytest.mark.parametrize("parts", ["parts", "parts/*.csv"])
def test_modification_time_is_that_of_the_file_with_the_last_bar(post_study, capsys, parts):
    bars = post_study.bars
    Path("parts").mkdir()
    bars.iloc[:600].to_csv("parts/old, first.csv")  # written today
    bars.iloc[600:].to_csv("parts/new, second.csv")
    for delay, last in ((HOUR / 2, -2), (HOUR * 2, -1)):
        os.utime("parts/new, second.csv", ((bars.index[-1] + delay).timestamp(),) * 2)
        assert main(["predict", str(post_study.folder), parts, "--version", "v2.3"]) == 0
        assert f"bar of {bars.index[last]:%Y-%m-%d %H:%M}" in capsys.readouterr().out


def test_standard_output_contains_only_csv_or_json(post_study, predict):
    table = pd.read_csv(io.StringIO(predict(post_study.bars, "--out", "-")[1]))
    assert list(table) == ["time", "p", "signal", "market"]
    line = json.loads(predict(post_study.bars, "--json", "--out", "signals.csv")[1])
    assert pd.read_csv("signals.csv").equals(table)
    last = post_study.bars.index[-1]
    assert line == {
        "market": table["market"].iloc[-1],
        "time": last.isoformat(),
        "p": pytest.approx(table["p"].iloc[-1]),
        "signal": table["signal"].iloc[-1],
        "valid_until": (last + 2 * HOUR).isoformat(),
        "expired": True,
    }
    assert predict(post_study.bars, "--json", "--out", "-")[:2] == (2, "")


def test_all_seeds_are_averaged(post_study, predict):
    out = predict(post_study.bars, "--seed", "all", "--out", "-")[1]
    actual = pd.read_csv(io.StringIO(out), parse_dates=["time"], index_col="time")
    mean = post_study.predictions.query("version == 'v2.3'").groupby("time")["p"].mean()
    np.testing.assert_allclose(actual["p"][mean.index], mean, atol=1e-6)
    assert ((actual["signal"] == 1) == (actual["p"] > 0.5)).all()


def test_another_market_is_detected_from_its_returns(post_study, predict):
    assert "was trained on" not in predict(post_study.bars.iloc[-400:])[2]
    code, _, stderr = predict(factories.make_bars(seed=1))
    assert code == 0
    assert f"trained on {post_study.manifest.data.name}, from 2024-11-12 to 2024-12-" in stderr
    with pytest.warns(UserWarning, match="not that market's"):
        tsablate.load_forecaster(post_study.folder, "v2.3").predict(
            factories.make_bars(seed=1), True
        )


def test_expired_signal_is_reported_and_max_age_makes_it_an_error(post_study, predict):
    code, out, _ = predict(post_study.bars)
    assert (code, "It has expired" in out) == (0, True)
    for age, message in (([], "expired at"), (["3d"], "--max-age 3d"), (["x"], "is not an age")):
        code, out, stderr = predict(post_study.bars, "--out", "signals.csv", "--max-age", *age)
        assert (code, out, Path("signals.csv").exists()) == (2, "", False)
        assert message in stderr


def test_bars_after_a_gap_get_no_signal(post_study, predict):
    bars = post_study.bars
    forecaster = tsablate.load_forecaster(post_study.folder, "v2.3")
    recent = pd.concat([bars.iloc[:-504], bars.iloc[-5:]])
    with pytest.raises(tsablate.InputError, match="gap of 500 hours"):
        forecaster.predict(recent)
    for arguments in ([], ["--out", "signals.csv", "--include-in-sample"]):
        code, out, stderr = predict(recent, *arguments)
        assert (code, "p(up)" in out, "gap of 500 hours" in stderr) == (2, False, True)
    assert pd.Timestamp(pd.read_csv("signals.csv")["time"].iloc[-1]) == recent.index[-6]

    old = bars.drop(bars.index[400:899])
    code, _, stderr = predict(old, "--out", "signals.csv", "--include-in-sample")
    assert (code, "No signal for 128 bars" in stderr) == (0, True)
    times = pd.read_csv("signals.csv", parse_dates=["time"])["time"]
    assert times.tolist() == [*old.index[257:400], *old.index[528:]]


def test_failed_write_keeps_the_previous_file(post_study, predict, monkeypatch):
    assert predict(post_study.bars, "--out", "signals.csv")[0] == 0
    earlier, to_csv = Path("signals.csv").read_bytes(), pd.DataFrame.to_csv

    def write_until_disk_full(table, path, **options):
        to_csv(table.head(3) if "signal" in table else table, path, **options)
        if "signal" in table:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(pd.DataFrame, "to_csv", write_until_disk_full)
    code, _, stderr = predict(post_study.bars, "--out", "signals.csv")
    assert (code, "cannot write --out signals.csv: No space" in stderr) == (1, True)
    assert Path("signals.csv").read_bytes() == earlier
    assert {path.name for path in Path().iterdir()} == {"prices.csv", "signals.csv"}


@factories.run_jobs_in_process()
def test_data_end_of_the_study_does_not_exclude_new_bars(capsys):
    bars = factories.make_bars(1500)
    bars.to_csv("bars.csv")
    arguments = [
        *factories.SMALL_MODELS,
        *factories.TREES_ONLY,
        "version=v2.3",
        "seeds=1",
        "workers=1",
    ]
    study = tsablate.run_study(
        [*arguments, "data.path=bars.csv", "data.end=2024-12-25", "tracking=false", "out=study"]
    )
    assert study.bars.index[-1] == pd.Timestamp("2024-12-24 23:00", tz="UTC")
    assert main(["predict", "study", "bars.csv"]) == 0
    assert "bar of 2024-12-31 23:00" in capsys.readouterr().out


@pytest.mark.parametrize("step", ["1D", "1h", "7s", "250ms"])
def test_times_are_written_as_pandas_writes_them(step):
    times = pd.date_range("1969-12-31", periods=30, freq=step, tz="UTC", name="time", unit="ns")
    table = pd.DataFrame({"p": np.linspace(0, 1, 30), "signal": 1}, times)
    write_predictions({"m": SimpleNamespace(predictions=table)}, "signals.csv")
    assert Path("signals.csv").read_text() == table.assign(market="m").to_csv(lineterminator="\n")


def test_in_sample_rows_need_the_flag_and_are_marked(post_study, predict):
    first_test_bar = post_study.predictions["time"].min()
    _, _, stderr = predict(post_study.bars, "--out", "signals.csv")
    assert "--include-in-sample" in stderr
    default = pd.read_csv("signals.csv", parse_dates=["time"])
    assert default["time"].iloc[0] == first_test_bar
    for _ in range(2):  # the second run replaces a file with the column in_sample
        assert predict(post_study.bars, "--out", "signals.csv", "--include-in-sample")[0] == 0
    all_rows = pd.read_csv("signals.csv", parse_dates=["time"])
    assert list(all_rows) == ["time", "p", "signal", "in_sample", "market"]
    assert all_rows["time"].tolist() == post_study.bars.index[257:].tolist()
    assert all_rows["in_sample"].equals(all_rows["time"] < first_test_bar)
    np.testing.assert_allclose(all_rows["p"].tail(len(default)), default["p"], atol=1e-6)


def test_an_in_sample_last_bar_gets_no_signal_by_default(post_study, predict):
    bars = post_study.bars[post_study.bars.index < post_study.predictions["time"].min()]
    code, stdout, stderr = predict(bars)
    assert (code, stdout) == (2, "")
    assert "--include-in-sample" in stderr
    assert json.loads(predict(bars, "--json", "--include-in-sample")[1])["in_sample"] is True
    with pytest.raises(tsablate.InputError, match="include_in_sample=True"):
        tsablate.load_forecaster(post_study.folder, "v2.3").predict(bars, latest_only=True)


@pytest.mark.parametrize(
    "content",
    [
        b"\nnotes\n",
        b" \r\n1,2\n",
        b"\x00\xff\n",
        b"time,p,signal\n2024-01-01,0.5,1\n",
        b"time,p,signal,market\n2024-01-01 00:00:00+00:00,0.5,1,A\nnotes\n",
    ],
)
def test_out_does_not_replace_a_file_that_predict_did_not_write(post_study, predict, content):
    Path("other.csv").write_bytes(content)
    code, _, stderr = predict(post_study.bars, "--out", "other.csv")
    assert code == 2
    assert "--out other.csv" in stderr
    assert Path("other.csv").read_bytes() == content


@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("bars/prices.csv", "bars/prices.csv"),
        ("bars/prices.csv", "symbolic.csv"),
        ("bars/prices.csv", "hard.csv"),
        ("bars", "bars/prices.csv"),
        ("bars", "bars/new/signals.csv"),
        ("bars", "symbolic.csv"),
        ("bars/*.csv", "bars/signals.csv"),
        ("bars/*.csv", "hard.csv"),
    ],
)
def test_out_is_never_part_of_the_input(post_study, capsys, source, out):
    prices = Path("bars/prices.csv")
    prices.parent.mkdir()
    content = "\n" + post_study.bars.to_csv(lineterminator="\n")
    prices.write_text(content)
    Path("symbolic.csv").symlink_to(prices)
    Path("hard.csv").hardlink_to(prices)
    command = ["predict", str(post_study.folder), source, "--version", "v2.3", "--out"]
    assert main([*command, out]) == 2
    assert f"--out {out} is part of the input" in capsys.readouterr().err
    assert list(prices.parent.iterdir()) == [prices]
    assert prices.read_text() == content
    Path("empty.csv").touch()
    assert main([*command, "empty.csv"]) == 0


def test_a_market_name_is_escaped_and_a_negative_signal_is_not(post_study, predict):
    stdout = predict(post_study.bars, "--market", "=1+1", "--out", "-")[1]
    predict(post_study.bars, "--market", "=1+1", "--out", "signals.csv")
    assert Path("signals.csv").read_text() == stdout
    table = pd.read_csv("signals.csv")
    assert set(table["market"]) == {"'=1+1"}
    assert set(table["signal"]) == {-1, 1}
