"""Studies, saved models and MLflow runs of format 2 load completely, with unchanged values."""

from pathlib import Path

import numpy as np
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
from tsablate.tracking.store import locate_store, open_store

VERSIONS = ["plain", "custom", "tuned"]
TEST_START = "2017-10-19"
PREDICT_SCRIPT = """
runs.to_pickle("runs.pickle")
bars = pandas.read_csv("prices.csv").rename(columns={"ticker": "market"})
for version, model in models.items():
    model.predict(bars).to_csv(f"{version}.csv", index=False)
"""


@pytest.fixture(autouse=True)
def extracted_archive(project):
    extract_archive(2, project)


@pytest.mark.parametrize("directory", ["study", "confirmed", "compared"])
def test_every_stored_value_is_loaded_unchanged(directory):
    study = tsablate.load_study(directory)
    paths = [*Path(directory).glob("*.csv"), *Path(directory).glob("*.parquet")]
    assert len(paths) > 12
    for path in paths:
        stored = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
        loaded = getattr(study, path.stem)
        assert len(loaded) == len(stored), path
        for column in stored.select_dtypes("number").dropna(axis=1, how="all"):
            np.testing.assert_array_equal(loaded[column], stored[column], f"{path}: {column}")


@pytest.mark.parametrize("directory", ["study", "confirmed", "compared"])
def test_rebuilt_report_has_the_stored_accuracies(directory):
    assert main(["report", directory]) == 0
    report = Path(directory, "report.md").read_text(encoding="utf-8")
    accuracies = pd.read_csv(f"{directory}/metrics.csv").groupby("version")["accuracy"].mean()
    assert [value for value in accuracies if f"{value:.2%}" not in report] == []


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("seed", [0, 1])
def test_loaded_forecaster_matches_the_release(version, seed):
    forecaster = tsablate.load_forecaster("study", version, seed=seed, trust_code=True)
    markets = tsablate.read_markets("prices.csv")
    assert_released_predictions(
        forecaster.predict(markets).reset_index(), version, seed, TEST_START
    )
    every_bar = forecaster.predict(markets, include_in_sample=True).reset_index()
    assert_released_predictions(every_bar, version, seed)


def test_confirm_matches_the_release():
    confirmed = tsablate.confirm("study", "prices.csv", ["tracking=false"], trust_code=True)
    expected = pd.read_csv("confirmed/metrics.csv").select_dtypes("number")
    np.testing.assert_allclose(confirmed.metrics[expected.columns], expected, atol=1e-6)


@pytest.mark.slow
def test_reproduce_matches_the_stored_values(capsys):
    match_counts, differences = reproduce_study(capsys)
    for table in ("metrics", "classes", "fits", "comparisons", "tuning"):
        assert match_counts[table] > 0
    for text in differences.values():
        assert_rounding_only(text, 1e-4)


@pytest.mark.slow
def test_mlflow_runs_and_logged_models_open():
    with open_store(locate_store()):  # updates the paths in a store that has moved
        pass
    metrics = pd.read_csv("study/metrics.csv")
    run_with_logged_models(PREDICT_SCRIPT)
    logged = pd.read_pickle("runs.pickle").set_index("tags.mlflow.runName")["metrics.accuracy"]
    for row in metrics.itertuples():
        assert logged[f"{row.version} seed {row.seed}"] == pytest.approx(row.accuracy)
    for version in VERSIONS:
        assert_released_predictions(pd.read_csv(f"{version}.csv"), version, 0, TEST_START)
