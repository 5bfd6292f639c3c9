"""Run the examples of docs/guides/custom-versions.md with a built wheel, in a new directory."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import factories
import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.slow
REPOSITORY = Path(__file__).parents[2]
PAGE = (REPOSITORY / "docs" / "guides" / "custom-versions.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("installed")
    source = root / "source"
    site = root / "site"
    directory = root / "working directory"
    for name in ("src", "conf", "experiments"):
        shutil.copytree(REPOSITORY / name, source / name, ignore=shutil.ignore_patterns("*-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", source]
    subprocess.run(build, check=True, capture_output=True)
    shutil.unpack_archive(next(source.glob("dist/*.whl")), site, "zip")

    (directory / "conf").mkdir(parents=True)
    (directory / "conf" / "config.yaml").write_text("seeds: 2\nxgboost: {max_rounds: 10}\n")
    bars = factories.make_bars(1500)
    bars.assign(funding=np.sin(np.arange(len(bars)))).to_csv(directory / "prices.csv")
    environment = os.environ | {"PYTHONPATH": str(site)}

    def run_python(*arguments):
        process = subprocess.run(
            [sys.executable, *arguments],
            cwd=directory,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stderr
        return process.stdout + process.stderr

    script = "import tsablate.conf as c, tsablate.experiments as e; print(c.__file__, e.__file__)"
    assert run_python("-c", script).count(str(site)) == 2
    output = ""
    for language, text in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if language == "sh":
            for program, *arguments in map(shlex.split, text.splitlines()):
                output += run_python(
                    *(["-m", "tsablate"] if program == "tsablate" else []), *arguments
                )
        else:
            path = directory / text.splitlines()[0].removeprefix("# ")
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
    (directory / "output.txt").write_text(output)
    return directory


def test_user_versions_are_compared_without_library_logs(example_directory):
    study = example_directory / "outputs" / "ideas"
    comparisons = pd.read_csv(study / "comparisons.csv").query("primary")
    assert comparisons[["version", "baseline"]].values.tolist() == [
        ["more_features", "trees"],
        ["with_forest", "trees"],
    ]
    assert "identical" not in set(comparisons["verdict"])
    forest = pd.read_parquet(study / "predictions.parquet").query("version == 'with_forest'")
    weighted_mean = (
        0.4 * forest["p_xgboost"] + 0.3 * forest["p_lightgbm"] + 0.3 * forest["p_forest"]
    )
    np.testing.assert_allclose(forest["p"], weighted_mean, atol=1e-6)
    assert forest["p_lstm"].isna().all()
    assert not re.search(
        r"INFO|WARNING|Warning:|Traceback", (example_directory / "output.txt").read_text()
    )


def test_predict_returns_the_study_probabilities(example_directory):
    signals = pd.read_csv(example_directory / "signals.csv", parse_dates=["time"], index_col="time")
    expected = pd.read_parquet(example_directory / "outputs" / "ideas" / "predictions.parquet")
    expected = expected.query("version == 'more_features' and seed == 0")
    np.testing.assert_allclose(signals["p"].loc[expected["time"]], expected["p"], atol=1e-12)
    assert len(signals) == len(expected) + 1  # the last bar has no label


def test_compare_evaluates_external_predictions(example_directory):
    metrics = pd.read_csv(
        example_directory / "outputs" / "rules" / "metrics.csv", index_col="version"
    )
    close = factories.make_bars(1500)["close"]
    is_correct = (close.pct_change(6) > 0) == (close.shift(-1) > close)
    assert metrics.loc["momentum_6", "accuracy"] == pytest.approx(is_correct.iloc[-500:-1].mean())
    assert "momentum_6" in (example_directory / "outputs" / "rules" / "report.html").read_text(
        "utf-8"
    )
