"""The commands study, run, predict and reproduce, from start to end."""

import json
import shutil
from pathlib import Path

import factories
import numpy as np
import pandas as pd
import pytest
import yaml
from factories import SMALL_DATA, SMALL_MODELS, TREES_ONLY

import tsablate
from tsablate.cli.arguments import main
from tsablate.data.loading.source import load_markets

pytestmark = pytest.mark.usefixtures("project")
FAST_SETTINGS = [*SMALL_MODELS, *TREES_ONLY, "seeds=1", "workers=1", "tracking=false"]


def test_default_data_is_the_built_in_bars():
    _, data = load_markets(factories.make_config("version=v2.1").study.data)
    assert (data.bars, data.first[:10], data.last[:10]) == (5031, "1999-01-04", "2018-12-31")


def test_dry_run_lists_the_versions_and_writes_nothing(capsys):
    assert main(["study", "--dry-run", *SMALL_DATA]) == 0
    listing, summary = capsys.readouterr().out.split("\n\n")
    assert yaml.safe_load(listing)["versions"]["v2.2"]["weights.lstm"] == 0.2
    assert "35 distinct fits" in summary
    assert not list(Path().iterdir())


@pytest.mark.slow
@factories.run_jobs_in_process()
def test_multirun_writes_a_directory_per_job_and_resumes(capsys):
    command = ["run", "-m", "version=v2.3", "backtest.cost_bps=0,5", "out=sweep"]
    command += [*SMALL_DATA, *FAST_SETTINGS]
    assert main(command) == 0
    without_cost, with_cost = (pd.read_csv(f"sweep/{job}/metrics.csv").iloc[0] for job in (0, 1))
    assert without_cost["total_return"] == with_cost["gross_return"] > with_cost["total_return"]
    shutil.rmtree("sweep/1")  # as if the sweep had been interrupted
    assert main(command) == 0
    assert pd.read_csv("sweep/1/metrics.csv").iloc[0].equals(with_cost)

    # Settings that affect no result do not make a finished job pending.
    capsys.readouterr()
    assert main([*command, "tracking=true", "workers=2"]) == 0
    assert capsys.readouterr().err.count("finished already") == 2
    assert not Path("mlruns").exists()


@pytest.mark.slow
def test_saved_version_reproduces_the_study_probabilities(post_study, capsys):
    expected = post_study.predictions.query("version == 'v2.3_prior' and seed == 1")
    expected = expected.set_index("time")["p"]
    forecaster = tsablate.load_forecaster(post_study.folder, "v2.3_prior", seed=1)
    assert isinstance(forecaster, tsablate.Forecaster)
    predictions = forecaster.predict(post_study.bars)
    np.testing.assert_allclose(predictions["p"][expected.index], expected, atol=1e-7)
    latest = forecaster.predict(post_study.bars.iloc[-400:-1], latest_only=True)
    assert latest["p"].item() == pytest.approx(expected.iloc[-1], abs=1e-5)
    for bars, pattern in (
        (post_study.bars.iloc[::2], "1 hour.*2 hours"),
        (post_study.bars.iloc[:100], "258 bars"),
        (post_study.bars.drop(columns="volume"), "no volume"),
    ):
        with pytest.raises(tsablate.DataError, match=pattern):
            forecaster.predict(bars)

    post_study.bars.to_csv("prices.csv")
    command = ["predict", str(post_study.folder), "prices.csv"]
    assert main([*command, "--version", "v2.1", "--out", "prices.csv"]) == 2
    assert main(command) == 2
    assert "--version from v2.1, v2.2" in capsys.readouterr().err


@pytest.mark.slow
def test_predict_and_reproduce_use_the_stored_copy_of_user_code(capsys):
    factories.make_bars().tz_localize(None).to_csv("prices.csv")
    module = Path("volume_features.py")
    module.write_text("def total(bars):\n    return bars.volume.cumsum()\n")
    settings = ["data.path=prices.csv", "data.timezone=Asia/Seoul", "version=v2.3_smote"]
    settings += ["features.extra=[volume_features.total]", "split=walk_forward", "split.folds=2"]
    settings += ["calibration=isotonic", "tune_threshold=true", "out=study"]
    study = tsablate.run_study([*settings, *FAST_SETTINGS])
    module.write_text("raise SystemExit('edited')")
    shutil.rmtree(".tsablate-cache")

    for command in (["reproduce", "study"], ["predict", "study", "prices.csv"]):
        assert main(command) == 2
        assert "--trust-code" in capsys.readouterr().err
    forecaster = tsablate.load_forecaster("study", trust_code=True)
    with pytest.raises(tsablate.InputError, match=r"volume_features\.total.*start"):
        forecaster.predict(study.bars.iloc[100:])
    assert main(["predict", "study", "prices.csv", "--trust-code", "--out", "signals.csv"]) == 0
    assert f"{study.bars.index[-1]:%Y-%m-%d %H:%M} UTC" in capsys.readouterr().out
    assert "tsablate reproduce . --trust-code" in Path("study/report.md").read_text("utf-8")
    expected = study.predictions.set_index("time")
    signals = pd.read_csv("signals.csv", parse_dates=["time"], index_col="time").loc[expected.index]
    assert (signals["p"] == expected["p"]).all()
    assert ((signals["signal"] == 1) == (expected["p"] > expected["threshold"])).all()

    reproduce = ["reproduce", "study", "workers=1", "--trust-code"]
    assert main(reproduce) == 0
    assert "Reproduced" in capsys.readouterr().out

    study.metrics.assign(accuracy=0.9).to_csv("study/metrics.csv", index=False)
    study.baseline_comparisons.assign(verdict="x").to_csv("study/baseline_comparisons.csv")
    manifest = json.loads(Path("study/manifest.json").read_text("utf-8"))
    manifest["packages"]["lightgbm"] = "1.0"
    Path("study/manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(SystemExit, match="1"):
        main(reproduce)
    stdout, stderr = capsys.readouterr()
    assert "study/metrics.csv is" in stderr
    assert "study/manifest.json is" in stderr
    assert "accuracy differs in 1 rows" in stdout
    assert f"{len(study.baseline_comparisons)} verdicts differ" in stdout
    assert "lightgbm: 1.0 then" in stdout

    factories.make_bars(seed=1).to_csv("prices.csv")
    assert main(reproduce) == 2
    assert f"not {study.manifest.data.sha256[:12]}" in capsys.readouterr().err
    for path in ("prices.csv", "study/bars.parquet"):
        Path(path).unlink()
    assert main(reproduce) == 2
    assert "data.path=FILE" in capsys.readouterr().err
