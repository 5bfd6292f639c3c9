"""Studies, saved models and MLflow runs of format 1 load completely, with unchanged values."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import Request, urlopen

import pandas as pd
import pytest
from stored_studies import (
    assert_released_predictions,
    assert_rounding_only,
    extract_archive,
    reproduce_study,
    run_with_logged_models,
)

import tsablate
from tsablate.cli.arguments import main
from tsablate.config.schema import DataSettings
from tsablate.data.loading.source import load_markets
from tsablate.storage.migrations import get_legacy_read_settings
from tsablate.storage.study_directory import read_manifest

STUDY = Path("study")
VERSIONS = ["plain", "own"]
BITCOIN_FILE = Path(__file__).parents[3] / "shared" / "data" / "btcusd-1h.csv"
RELEASED_BITCOIN_HASH = "8e46b90764217d734a2f57c1076186204bf0b8f01dc2caa0ef5e344130ba1adb"
PREDICT_SCRIPT = """
for version, model in models.items():
    bars = pandas.read_csv("prices.csv")
    model.predict(bars).to_csv(f"{version}.csv", index=False)
    bars["time"] = pandas.to_datetime(bars["time"])
    model.get_raw_model().predict(bars, include_in_sample=True).to_csv(f"{version}-all.csv")
"""


@pytest.fixture(autouse=True)
def extracted_archive(project):
    extract_archive(1, project)


@pytest.fixture
def ui_url():
    command = [sys.executable, "-m", "tsablate", "ui"]
    with subprocess.Popen(command, text=True, stdout=subprocess.PIPE) as process:
        try:
            link = process.stdout.readline()
            assert link.startswith("http://127.0.0.1:")
            yield urljoin(link.strip(), "/")
        finally:
            process.kill()


def read_study_files():
    return {path: path.read_bytes() for path in STUDY.rglob("*") if path.is_file()}


def test_rebuilt_report_has_the_stored_values():
    shutil.rmtree(STUDY / "figures")
    for report in STUDY.glob("report.*"):
        report.unlink()
    files_before = read_study_files()
    assert main(["report", "study"]) == 0
    assert files_before.items() <= read_study_files().items()
    means = pd.read_csv(STUDY / "metrics.csv").groupby("version").mean(numeric_only=True)
    (verdict,) = pd.read_csv(STUDY / "comparisons.csv").query("primary").itertuples()
    expected = [f"{accuracy:.2%}" for accuracy in means["accuracy"]]
    expected += [f"{total_return:+.1%}" for total_return in means["total_return"]]
    expected += [f"{100 * verdict.low:+.2f} to {100 * verdict.high:+.2f}", verdict.verdict]
    for name in ("report.md", "report.html"):
        text = (STUDY / name).read_text(encoding="utf-8").replace("−", "-")
        assert [value for value in expected if value not in text] == []
    assert list(STUDY.glob("figures/*.svg"))


def test_predict_command_matches_the_release():
    flags = ["--version", "own", "--seed", "1", "--trust-code", "--include-in-sample"]
    assert main(["predict", "study", "prices.csv", *flags, "--out", "signals.csv"]) == 0
    assert_released_predictions(pd.read_csv("signals.csv"), "own", 1)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("seed", [0, 1])
def test_loaded_forecaster_matches_the_release(version, seed):
    forecaster = tsablate.load_forecaster("study", version, seed=seed, trust_code=version == "own")
    actual = forecaster.predict(tsablate.read_bars("prices.csv"), include_in_sample=True)
    assert_released_predictions(actual.reset_index(), version, seed)


@pytest.mark.slow
def test_reproduce_trains_the_same_models(capsys):
    files_before = read_study_files()
    match_counts, differences = reproduce_study(capsys)
    for table in ("metrics", "folds", "members", "fits", "classes"):
        assert match_counts[table] > 0
        assert_rounding_only(differences[table], 1e-5)
    assert re.search(r"period_margin .*method has changed: margins", differences["comparisons"])
    assert re.search(r"4 rows.*method has changed: .*own features", differences["baselines"])
    assert "blocks" not in differences["comparisons"]  # the versions have one horizon
    assert "costs" not in differences
    assert not any("not stored" in text for text in differences.values())
    assert read_study_files() == files_before


@pytest.mark.slow
def test_ui_serves_the_runs_and_relocates_the_logged_models(ui_url):
    search = Request(
        f"{ui_url}api/2.0/mlflow/runs/search",
        json.dumps({"experiment_ids": ["1"]}).encode(),
        {"Content-Type": "application/json"},
    )
    with urlopen(search) as response:
        runs = {run["info"]["run_name"]: run for run in json.load(response)["runs"]}
    for row in pd.read_csv(STUDY / "metrics.csv").itertuples():
        metrics = runs.pop(f"{row.version} seed {row.seed}")["data"]["metrics"]
        logged = {metric["key"]: metric["value"] for metric in metrics}
        assert logged["accuracy"] == pytest.approx(row.accuracy)
    (study_name,) = runs.keys() - VERSIONS
    run_id = runs[study_name]["info"]["run_id"]
    with urlopen(f"{ui_url}get-artifact?path=report.html&run_uuid={run_id}") as response:
        assert response.read() == (STUDY / "report.html").read_bytes()

    # The working directory has moved since the release, and `ui` has updated the store's paths.
    test_starts = pd.read_parquet(STUDY / "predictions.parquet").groupby("version")["time"].min()
    run_with_logged_models(PREDICT_SCRIPT)
    for version in VERSIONS:
        assert_released_predictions(pd.read_csv(f"{version}.csv"), version, 0, test_starts[version])
        assert_released_predictions(pd.read_csv(f"{version}-all.csv"), version, 0)


def test_manifest_and_forecasters_get_the_settings_of_the_release():
    versions = tsablate.load_study("study").manifest.config.versions
    forecaster = tsablate.load_forecaster("study", "plain")
    for settings in (*versions.values(), forecaster.saved_version.settings):
        assert settings.label.ties == "down"
        assert settings.lstm.labels_per_pass == 1


@pytest.mark.skipif(not BITCOIN_FILE.exists(), reason="needs the shared files")
def test_legacy_read_settings_keep_the_filler_bars_of_a_real_file():
    def hash_file(**settings):
        return load_markets(DataSettings(path=str(BITCOIN_FILE), **settings))[1].sha256

    assert hash_file(**get_legacy_read_settings(read_manifest(STUDY))) == RELEASED_BITCOIN_HASH
    assert hash_file() != RELEASED_BITCOIN_HASH
