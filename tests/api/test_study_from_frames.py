"""A study from DataFrames: reloaded, reproduced, extended and confirmed."""

import contextlib
import re
import shutil
import tarfile
from pathlib import Path

import factories
import numpy as np
import pandas as pd
import pytest

import tsablate
from tsablate.cli.arguments import main

MARKETS = {"A": factories.make_bars(1500), "B/<i>": factories.make_bars(1500, seed=1)}
STUDY_BARS = {name: bars[:1200] for name, bars in MARKETS.items()}
CONFIG_FILES = {
    "conf/config.yaml": "seeds: 2\nwindow: 4\nworkers: 1\ntracking: false\n",
    "conf/version/trees.yaml": "weights: {lstm: 0, xgboost: 0, lightgbm: 1}\n"
    "lightgbm: {max_rounds: 5}\n",
    "conf/version/slow.yaml": "defaults: [trees, _self_]\nlabel: {horizon: 2}\n"
    "tune: {trials: 3, metric: sharpe, space: {backtest.min_hold: 'choice(3,4)'}}\n",
    "conf/version/unused.yaml": "window: 5\n",
    "experiments/ablation.yaml": "versions: [slow] # not unused\nbase: trees\n"
    "define: {'<b>plain': {}}\n",
}
NO_TRACKING = {"tracking": False}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    def compute_log_range(bars):
        return np.log(bars["high"] / bars["low"])

    directory = tmp_path_factory.mktemp("python")
    for name, text in CONFIG_FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    settings = {
        "experiment": "ablation",
        "features": {"extra": [compute_log_range]},
        "out": directory / "study",
    }
    with contextlib.chdir(directory):
        return tsablate.run_study(settings, bars=STUDY_BARS)


def test_loaded_study_equals_the_returned_study(study):
    loaded = tsablate.load_study(study.folder)
    pd.testing.assert_frame_equal(loaded.metrics, study.metrics, check_dtype=False)
    html = loaded._repr_html_()
    assert html == study._repr_html_()
    assert re.search("<td>[^<]*&lt;b&gt;plain", html)
    assert "<b>" not in html and "<i>" not in html
    assert repr(loaded) == f"<Study 'ablation': 2 versions on A and B/<i>, in {study.folder}>"


@pytest.mark.slow
def test_reproduce_needs_neither_the_frames_nor_the_function(study, project):
    assert main(["reproduce", str(study.folder), "workers=1", "--trust-code"]) == 0


@pytest.mark.slow
@factories.run_jobs_in_process()
def test_stored_config_files_can_be_extended(study, project):
    conf = shutil.copytree(study.folder, project / "copy") / "conf"
    stored_files = {path.relative_to(conf).as_posix() for path in conf.rglob("*.yaml")}
    assert stored_files == {name.removeprefix("conf/") for name in CONFIG_FILES} - {
        "version/unused.yaml"
    }
    (conf / "version" / "extension.yaml").write_text("defaults: [slow, _self_]\nwindow: 6\n")
    extended = factories.make_config(
        "experiment=ablation", "versions=[slow,extension]", config_dir=str(conf)
    )
    expected = study.manifest.config.versions["slow"].model_dump(exclude={"features"})
    assert extended.versions["slow"].model_dump(exclude={"features"}) == expected
    assert extended.versions["extension"].model_dump(exclude={"features"}) == expected | {
        "window": 6
    }
    arguments = [
        "--config-dir",
        str(conf),
        "experiment=ablation",
        "versions=[trees,extension]",
        "out=extension",
    ]
    assert main(["study", *arguments, "seeds=1", "data.path=copy/bars.parquet"]) == 0
    assert tsablate.load_study("extension").manifest.data.sha256 == study.manifest.data.sha256
    tsablate.load_study(conf.parent)
    (conf / "version" / "trees.yaml").write_text("window: 7\n")
    with pytest.raises(tsablate.StorageError, match=r"trees\.yaml"):
        tsablate.load_study(conf.parent)


@pytest.mark.slow
def test_confirm_evaluates_only_later_bars_with_or_without_overlap(study, project):
    result = tsablate.confirm(study.folder, MARKETS, NO_TRACKING, trust_code=True)
    assert result.manifest.pairs == study.manifest.pairs
    for (version, seed, market), rows in result.predictions.groupby(["version", "seed", "market"]):
        bars = MARKETS[market]
        horizon = study.manifest.get_horizon(version)
        assert rows["time"].tolist() == bars.index[1200:-horizon].tolist()
        y_true = bars["close"].shift(-horizon) > bars["close"]
        assert rows["label"].tolist() == y_true[rows["time"]].tolist()
        forecaster = tsablate.load_forecaster(study.folder, version, seed=seed, trust_code=True)
        expected = forecaster.predict({market: bars}, all_closed=True).loc[rows["time"]]
        np.testing.assert_allclose(rows[["p", "signal"]], expected[["p", "signal"]])
    assert len(result.metrics) == 4
    reversal = study.manifest.baselines["slow"]["reversal"]
    min_hold = study.tuning.query("version == @reversal and chosen")["backtest.min_hold"].item()
    assert result.manifest.rules[reversal].min_hold == min_hold > 1
    assert main(["report", str(result.folder)]) == 0

    split_adjusted = MARKETS["B/<i>"][1000:] * [0.25, 0.25, 0.25, 0.25, 4]
    partial_bars = {"A": MARKETS["A"][1200:], "B/<i>": split_adjusted}
    partial_result = tsablate.confirm(study.folder, partial_bars, NO_TRACKING, trust_code=True)
    pd.testing.assert_frame_equal(partial_result.metrics, result.metrics)


@pytest.mark.parametrize(
    ("bars", "pattern"),
    [
        (STUDY_BARS, "no bar is newer"),
        ({"A": MARKETS["B/<i>"]}, "overlap with the study disagrees"),
        ({"A": MARKETS["A"].shift(freq="30min")}, "data.timezone"),
        ({"A": MARKETS["A"][1200:] / 2}, "as after a split"),
        ({"A": MARKETS["A"][1199:] / 2}, "too short"),
        ({"A": MARKETS["A"][::4]}, "bar size"),
        ({"A": MARKETS["A"][:1201]}, "more bars"),
        ({"C": MARKETS["A"]}, "use the same tickers"),
    ],
)
def test_confirm_rejects_incompatible_bars(study, project, bars, pattern):
    with pytest.raises(tsablate.InputError, match=pattern):
        tsablate.confirm(study.folder, bars, NO_TRACKING, trust_code=True)
    assert not any(project.iterdir())


@pytest.mark.slow
def test_confirm_command_accepts_a_format_1_study(project, capsys):
    with tarfile.open(Path(__file__).parents[1] / "storage" / "format-1.tar.xz") as archive:
        archive.extractall(project, filter="data")
    stored = tsablate.read_bars("prices.csv")
    later = factories.make_bars(200)
    step = stored.index[1] - stored.index[0]
    later.index = stored.index[-1] + step * pd.RangeIndex(1, 201)
    later.iloc[:, :4] *= stored["close"].iloc[-1] / later["open"].iloc[0]
    later.to_csv("later.csv")
    assert main(["confirm", "study", "later.csv"]) == 2
    assert "--trust-code" in capsys.readouterr().err
    assert main(["confirm", "study", "later.csv", "--trust-code", "out=later"]) == 0
    assert "Going from plain to own" in capsys.readouterr().out
    confirmed = tsablate.load_study("later")
    assert confirmed.metrics["test_bars"].tolist() == [199] * 4
    assert len(list(project.glob("mlruns/**/report.html"))) == 2
