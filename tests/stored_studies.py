"""Helpers for the archived working directories of earlier formats, in ``tests/storage``."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd

from tsablate.cli.arguments import main

# Defines `models`, by version, for the script that `run_with_logged_models` appends.
_LOAD_LOGGED_MODELS = """
import mlflow, pandas
mlflow.set_tracking_uri("sqlite:///mlruns/mlflow.db")
runs = mlflow.search_runs(experiment_names=["tsablate"])
logged = runs.dropna(subset="tags.model_uri")
models = dict(zip(logged["tags.version"], map(mlflow.pyfunc.load_model, logged["tags.model_uri"])))
"""


def extract_archive(format_version, directory):
    """Extract the archive, without the user's files, of which the study has a copy."""
    path = Path(__file__).parent / "storage" / f"format-{format_version}.tar.xz"
    with tarfile.open(path) as archive:
        archive.extractall(directory, filter="data")
    for module in directory.glob("my_*.py"):
        module.unlink()
    shutil.rmtree(directory / "conf")


def assert_released_predictions(actual, version, seed, start="1970-01-01"):
    """Compare ``actual`` with what the release predicted from ``start`` on."""
    expected = pd.read_csv(f"predicted/{version}-{seed}.csv", parse_dates=["time"])
    expected = expected[expected["time"] >= start]
    assert len(expected) > 0
    assert pd.to_datetime(actual["time"]).tolist() == expected["time"].tolist()
    if "market" in expected:
        assert actual["market"].tolist() == expected["market"].tolist()
    np.testing.assert_allclose(actual["p"], expected["p"], atol=1e-6)
    assert actual["signal"].tolist() == expected["signal"].tolist()


def run_with_logged_models(script):
    """Run ``script`` in a new process, without the study directory."""
    shutil.rmtree("study")
    environment = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true"}
    command = [sys.executable, "-c", _LOAD_LOGGED_MODELS + script]
    subprocess.run(command, check=True, env=environment)


def reproduce_study(capsys):
    """Run ``reproduce``. Return each table's count of matching columns and its differences."""
    try:
        status = main(["reproduce", "study", "workers=1", "--trust-code"])
    except SystemExit as error:
        status = error.code
    assert status in (0, 1)  # 1 where a method has changed since the release
    output = capsys.readouterr().out
    tables = re.findall(r"(?m)^(\w+)\.csv: (\d+) columns match((?:\n  .*)*)", output)
    match_counts = {name: int(count) for name, count, _ in tables}
    return match_counts, {name: text.strip() for name, _, text in tables}


def assert_rounding_only(differences, tolerance):
    """Allow only small numeric differences, since another processor rounds differently."""
    for line in differences.splitlines():
        size = re.search(r"by up to (\S+)", line)
        assert size, line
        assert float(size[1]) < tolerance, line
