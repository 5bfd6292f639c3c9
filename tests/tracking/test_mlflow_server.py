"""Logging to a real ``mlflow server``, which also stores the artifacts."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from report_records import make_pooled_record
from tracking_support import SMALL_MODEL_COUNT, SMALL_RUN_COUNT, log_study

from tsablate.cli.ui import serve_ui
from tsablate.report.writing import write_report


@pytest.fixture
def server_url(empty_store, project, monkeypatch):
    shutil.copy(empty_store / "mlflow.db", "server.db")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--workers", "1"]
    command += ["--port", str(port), "--backend-store-uri", "sqlite:///server.db"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    log_path = project / "server.log"
    with log_path.open("w") as log_file:
        process = subprocess.Popen(
            command, env=environment, start_new_session=True, stdout=log_file, stderr=log_file
        )
    try:
        while "Uvicorn running" not in log_path.read_text():
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
                pytest.fail(log_path.read_text())
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "team")
        yield f"http://127.0.0.1:{port}"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="requires process groups")
def test_server_receives_runs_models_and_market_tables(server_url, small_study, project, capsys):
    from mlflow import MlflowClient

    log_study(small_study, shutil.copytree(small_study.folder, project / "study"))
    record = make_pooled_record({"old": 0.5, "new": 0.6}, 6)
    (project / "pooled").mkdir()
    write_report(record, project / "pooled")
    log_study(record, project / "pooled")
    client = MlflowClient(server_url)
    experiment_id = client.get_experiment_by_name("team").experiment_id
    statuses = [run.info.status for run in client.search_runs([experiment_id])]
    assert statuses == ["FINISHED"] * (SMALL_RUN_COUNT + 1 + 2 + 2)
    (run,) = client.search_runs([experiment_id], "run_name = 'new'")
    table = client.load_table(experiment_id, "markets.json", [run.info.run_id])
    expected = record.markets.query("version == 'new'")
    assert table["market"].tolist() == expected["market"].tolist()
    np.testing.assert_allclose(table["accuracy"], expected["accuracy"])
    models = client.search_logged_models([experiment_id])
    assert len(models) == SMALL_MODEL_COUNT
    for model in models:
        assert "accuracy" in {metric.key for metric in model.metrics}
    serve_ui(None)
    assert f"on my bars.csv:\n{server_url}/#/experiments/" in capsys.readouterr().out
