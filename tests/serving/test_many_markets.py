import contextlib
import json
import shutil
from pathlib import Path

import factories
import numpy as np
import pandas as pd
import pytest

import tsablate
from tsablate.cli.arguments import main
from tsablate.storage.study_directory import read_record
from tsablate.tracking.pyfunc_model import EnsembleModel

pytestmark = pytest.mark.filterwarnings("ignore:.*was trained on")
MARKETS = {
    "A": factories.make_bars(1500, seed=1),
    "B": factories.make_bars(1500, seed=2).iloc[100:],  # listed late
    "C": factories.make_bars(1500, seed=3).iloc[:-200],  # delisted in the first fold
}


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("many")
    with contextlib.chdir(directory), factories.run_jobs_in_process():
        Path("bars").mkdir()
        for name, bars in MARKETS.items():
            bars.to_csv(f"bars/{name}.csv")
        overrides = ["data.markets=bars", "split=walk_forward", "split.folds=2", "tracking=false"]
        overrides += ["backtest.enter=0.03", "backtest.exit=-0.01", "backtest.min_hold=3"]
        overrides += [
            *factories.SMALL_MODELS,
            *factories.TREES_ONLY,
            "version=v2.3",
            "seeds=1",
            "workers=1",
        ]
        for pooling in ("separate", "shared"):
            tsablate.run_study([*overrides, f"pooling={pooling}", f"out={pooling}"])
    return directory


@pytest.fixture(autouse=True)
def working_copy(trained_directory, project):
    shutil.copytree(trained_directory, project, dirs_exist_ok=True)


def read_json_output(capsys):
    out, stderr = capsys.readouterr()
    return {line["market"]: line for line in map(json.loads, out.splitlines())}, stderr


@pytest.mark.parametrize("study", ["separate", "shared"])
def test_every_interface_reproduces_the_study_probabilities(study):
    expected = read_record(Path(study)).predictions.set_index(["market", "time"])["p"]
    forecaster = tsablate.load_forecaster(study)
    forecaster.export_models(Path("logged"))
    long = pd.concat(MARKETS, names=["market"]).reset_index().sort_values("time")
    long.rename(columns={"market": "ticker"}).to_csv("long.csv", index=False)
    tables = [
        forecaster.predict(MARKETS).reset_index(),
        EnsembleModel(Path("logged")).predict(long),
    ]
    for source in ("bars", "long.csv", f"{study}/bars.parquet"):
        assert main(["predict", study, source, "--out", "signals.csv"]) == 0
        tables.append(pd.read_csv("signals.csv", parse_dates=["time"]))
    for table in tables:
        actual = table.set_index(["market", "time"])["p"]
        np.testing.assert_allclose(actual[expected.index], expected, atol=1e-7)


def test_latest_signal_depends_on_the_band_and_the_holding_time():
    forecaster = tsablate.load_forecaster("separate")
    bars = MARKETS["A"]
    all_rows = forecaster.predict({"A": bars})["signal"]
    assert set(all_rows.tail(20)) != {0}
    for end in range(len(bars) - 20, len(bars)):
        latest = forecaster.predict({"A": bars.iloc[:end]}, latest_only=True)
        assert latest["signal"].to_dict() == {bars.index[end - 1]: all_rows[bars.index[end - 1]]}


def test_separate_models_reject_bars_without_a_known_market_name(capsys):
    forecaster = tsablate.load_forecaster("separate")
    for bars in (MARKETS["A"], {"D": MARKETS["A"]}):
        with pytest.raises(tsablate.InputError, match="A, B and C"):
            forecaster.predict(bars)
    with pytest.warns(UserWarning, match="trained on A, .*not that market's"):
        forecaster.predict({"A": MARKETS["B"]})
    shutil.copy("bars/B.csv", "latest.csv")
    assert main(["predict", "separate", "latest.csv"]) == 2
    assert main(["predict", "separate", "latest.csv", "--market", "B", "--json"]) == 0
    expected = forecaster.predict({"B": MARKETS["B"]})["p"].iloc[-1]
    assert read_json_output(capsys)[0]["B"]["p"] == pytest.approx(expected)


@pytest.mark.parametrize("start", [0, 700, 1000])
def test_an_unseen_market_is_scaled_from_earlier_bars_only(start):
    forecaster = tsablate.load_forecaster("shared")
    bars = factories.make_bars(1500, seed=9).iloc[start:]
    with pytest.warns(UserWarning, match=r"trained on 3 markets \(A, B and C\)"):
        all_rows = forecaster.predict({"new": bars}, include_in_sample=True)["p"]
    assert all_rows.index.equals(
        bars.index[450:]
    )  # the warm-up bars, then those that fit the scaler
    for end in np.random.default_rng(start).integers(451, len(bars), 8):
        truncated = forecaster.predict(bars.iloc[:end], include_in_sample=True)
        assert truncated["p"].equals(all_rows.iloc[: end - 450])


@pytest.mark.parametrize(
    ("study", "market"), [("separate", "A"), ("separate", "B"), ("shared", "C"), ("shared", "new")]
)
def test_walk_forward_predictions_start_at_the_first_test_bar(study, market):
    first_test_bar = read_record(Path(study)).predictions["time"].min()
    forecaster = tsablate.load_forecaster(study)
    bars = {market: MARKETS.get(market, factories.make_bars(1500, seed=9))}
    predictions = forecaster.predict(bars)
    assert predictions.index[0] == first_test_bar
    all_rows = forecaster.predict(bars, include_in_sample=True)
    assert all_rows["in_sample"].any()
    assert all_rows[~all_rows["in_sample"]].drop(columns="in_sample").equals(predictions)


def test_renamed_known_market_gets_similar_probabilities():
    forecaster = tsablate.load_forecaster("shared")
    known, other = (forecaster.predict({name: MARKETS["A"]})["p"].tail(200) for name in "AZ")
    assert np.corrcoef(known, other)[0, 1] > 0.95


def test_invalid_markets_are_reported_and_the_others_are_predicted(capsys):
    MARKETS["A"].to_csv("bars/D.csv")
    MARKETS["B"].assign(close=-1).to_csv("bars/B.csv")
    MARKETS["C"].drop(MARKETS["C"].index[-300:-5]).to_csv("bars/C.csv")
    assert main(["predict", "separate", "bars", "--json"]) == 2
    actual, stderr = read_json_output(capsys)
    assert list(actual) == ["A"]
    assert "3 of the 4 markets" in stderr
    assert all(f"\n  {name}: " in stderr for name in "BCD")


def test_a_stale_market_gets_no_signal():
    shift = pd.Timestamp.now("UTC").floor("h") - MARKETS["A"].index[-1]
    current = {name: bars.set_axis(bars.index + shift) for name, bars in MARKETS.items()}
    with pytest.warns(UserWarning, match="C: the last bar closed at"):
        actual = tsablate.load_forecaster("separate").predict(current, True, max_age="3h")
    assert actual["market"].tolist() == list(actual.attrs["valid_until"]) == ["A", "B"]
    assert list(actual.attrs["faults"]) == ["C"]


def test_only_the_required_model_files_are_read(capsys):
    saved = tsablate.load_forecaster("separate").saved_version
    for fold in saved.markets["B"].folds:
        Path("separate/models", fold.members["xgboost"]).write_bytes(b"truncated")
    assert main(["predict", "separate", "bars/A.csv"]) == 0
    capsys.readouterr()
    assert main(["predict", "separate", "bars", "--json"]) == 2
    actual, stderr = read_json_output(capsys)
    assert (list(actual), "is damaged" in stderr) == (["A", "C"], True)


@pytest.mark.slow
@factories.run_jobs_in_process()
def test_reproduce_names_the_changed_markets_and_falls_back_to_stored_bars(capsys):
    factories.make_bars(len(MARKETS["B"]), seed=99).to_csv("bars/B.csv")
    Path("bars/C.csv").rename("bars/D.csv")
    assert main(["reproduce", "shared"]) == 2
    assert "differ in B; missing markets: C; unexpected markets: D" in capsys.readouterr().err
    shutil.rmtree("bars")
    for study in ("separate", "shared"):
        assert main(["reproduce", study, "workers=1"]) == 0
    Path("shared/report.html").unlink()
    assert main(["report", "shared"]) == 0
    assert Path("shared/report.html").exists()

    table = pd.read_csv("separate/markets.csv")
    table.loc[table["market"] == "B", "accuracy"] = 0.9
    table.to_csv("separate/markets.csv", index=False)
    with pytest.raises(SystemExit, match="1"):
        main(["reproduce", "separate", "workers=1"])
    assert "accuracy differs in 1 rows of B" in capsys.readouterr().out
