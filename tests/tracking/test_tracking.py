import dataclasses
import logging
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import BrokenExecutor
from contextlib import closing
from pathlib import Path

import factories
import numpy as np
import pandas as pd
import pytest
import yaml
from tracking_support import SMALL_MODEL_COUNT, SMALL_RUN_COUNT, check_store, log_study

from tsablate.api.publishing import publish_record
from tsablate.cli.arguments import main
from tsablate.config.schema import StudyConfig
from tsablate.errors import ServiceError
from tsablate.report.headline import build_run_notes
from tsablate.storage.study_directory import reserve_output_directory
from tsablate.tracking.contents import MAX_CURVE_POINTS, StudyContents
from tsablate.tracking.store import LEVEL_TAG, WRITER_TAG, locate_store, open_store
from tsablate.tracking.store_database import build_database_uri
from tsablate.tracking.tracker import RunLoggingError, Tracker, start_mlflow_worker

LOG_STUDY_SCRIPT = """
import pathlib, sys
from tsablate.report.headline import build_run_notes
from tsablate.storage.study_directory import read_record
from tsablate.tracking.tracker import Tracker
directory = pathlib.Path(sys.argv[1])
record = read_record(directory)
with Tracker(enabled=True).log_study(record, directory, build_run_notes(record)):
    pass
"""


def make_client(working_directory):
    from mlflow import MlflowClient

    return MlflowClient(build_database_uri(working_directory / "mlruns" / "mlflow.db"))


def list_runs(working_directory):
    client = make_client(working_directory)
    return client.search_runs([client.get_experiment_by_name("tsablate").experiment_id])


def get_runs_by_name(working_directory, level):
    runs = list_runs(working_directory)
    return {run.info.run_name: run for run in runs if run.data.tags[LEVEL_TAG] == level}


def make_contents(record, **tables):
    return StudyContents(dataclasses.replace(record, **tables), build_run_notes(record))


@pytest.fixture(scope="module")
def post_runs(post_study):
    """Read the default study's runs, by level and name."""
    levels = ("study", "version", "seed")
    return {level: get_runs_by_name(post_study.folder.parent, level) for level in levels}


def test_runs_are_nested_by_study_version_and_seed(post_study, post_runs):
    (study_run,) = post_runs["study"].values()
    versions = post_runs["version"]
    seeds = post_runs["seed"]
    assert set(versions) == set(post_study.manifest.versions)
    assert set(seeds) == {f"{version} seed {seed}" for version in versions for seed in (0, 1)}
    for name, run in versions.items():
        assert run.data.tags["mlflow.parentRunId"] == study_run.info.run_id
        assert seeds[f"{name} seed 1"].data.tags["mlflow.parentRunId"] == run.info.run_id
    for run in list_runs(post_study.folder.parent):
        assert run.info.status == "FINISHED"
        assert run.data.params["data.sha256"] == post_study.manifest.data.sha256


def test_version_run_has_settings_and_means_over_seeds(post_study, post_runs):
    versions = post_runs["version"]
    table = post_study.metrics.set_index(["version", "seed"])
    for metric in ("accuracy", "log_loss", "total_return", "max_drawdown"):
        values = [post_runs["seed"][f"v2.2 seed {seed}"].data.metrics[metric] for seed in (0, 1)]
        assert values == table.loc["v2.2", metric].tolist()
        assert versions["v2.2"].data.metrics[metric] == pytest.approx(sum(values) / 2)
    base_params = versions["v2.3"].data.params
    smote_params = versions["v2.3_smote"].data.params
    differing_keys = {key for key in base_params if base_params[key] != smote_params[key]}
    assert differing_keys == {"Version", "use_smote", "ablated/use_smote"}
    expected = {"use_smote": "true", "lstm.l2": "0.01", "resampler.name": "smote"}
    assert expected.items() <= smote_params.items()
    assert "ablated/window" not in smote_params


def test_seed_run_has_member_metrics_curves_and_class_counts(post_study, post_runs):
    run = post_runs["seed"]["v2.2 seed 1"]
    metrics = run.data.metrics
    query = "version == 'v2.2' and seed == 1 and member == 'lstm'"
    assert metrics["member/lstm/auc"] == post_study.members.query(query)["auc"].item()
    counts = metrics["classes/down_before"], metrics["classes/up_before"]
    assert metrics["classes/down_after"] == metrics["classes/up_after"] == max(counts) > min(counts)
    curve = post_study.curves.set_index("fit").loc[post_study.fits.query(query)["fit"]]
    client = make_client(post_study.folder.parent)
    history = client.get_metric_history(run.info.run_id, "curve/lstm/validation_loss")
    expected = dict(zip(curve["step"], curve["validation_loss"], strict=True))
    assert {point.step: point.value for point in history} == expected


def test_study_run_has_verdicts_report_and_config(post_study, post_runs, tmp_path):
    (run,) = post_runs["study"].values()
    comparisons = post_study.comparisons.query("primary and version == 'v2.3_smote'")
    expected = comparisons.set_index("baseline").loc["v2.3"]
    assert run.data.tags["verdict/v2.3_smote vs v2.3"] == expected["verdict"]
    assert run.data.metrics["v2.3_smote vs v2.3/accuracy_low"] == expected["low"]
    assert "SMOTE" in run.data.tags["mlflow.note.content"]
    make_client(post_study.folder.parent).download_artifacts(run.info.run_id, "", str(tmp_path))
    for name in ("report.html", "comparisons.csv", "manifest.json"):
        assert (tmp_path / name).read_bytes() == (post_study.folder / name).read_bytes()
    assert list(tmp_path.glob("figures/*"))
    assert not list(tmp_path.rglob("*.parquet"))
    config = yaml.safe_load((tmp_path / "config.yaml").read_text(encoding="utf-8"))
    assert StudyConfig.model_validate(config) == post_study.manifest.config


def test_logged_model_has_its_study_data_and_seed_metrics(post_study, post_runs):
    model_id = post_runs["version"]["v2.2"].data.tags["model_uri"].removeprefix("models:/")
    model = make_client(post_study.folder.parent).get_logged_model(model_id)
    assert model.params["study"] in post_runs["study"]
    assert model.params["data.name"] == post_study.manifest.data.name
    assert "after 5 bp" in model.tags["costs"]
    expected = post_study.metrics.query("version == 'v2.2' and seed == 0")["sharpe"].item()
    assert {metric.key: metric.value for metric in model.metrics}["sharpe"] == expected


def test_downsampled_curve_keeps_its_endpoints_and_best_step(post_study):
    fits = post_study.fits.iloc[:1].assign(best_step=333)
    losses = {"train_loss": 0.6, "validation_loss": 0.7}
    curves = pd.DataFrame({"fit": fits["fit"].item(), "step": np.arange(1, 1001), **losses})
    seed_run = next(make_contents(post_study, fits=fits, curves=curves).build_seed_runs("v2.1"))
    steps = [point.step for point in seed_run.metrics if point.key == "curve/lstm/train_loss"]
    assert len(steps) == MAX_CURVE_POINTS + 1
    assert {1, 333, 1000} <= set(steps)


def test_metric_that_is_not_finite_for_every_seed_is_omitted(post_study):
    metrics = post_study.metrics.assign(break_even_bps=np.inf)
    metrics.loc[0, "sharpe"] = np.nan
    version_run = make_contents(post_study, metrics=metrics).build_version_run("v2.1")
    keys = {point.key for point in version_run.metrics}
    assert "accuracy" in keys
    assert not keys & {"sharpe", "break_even_bps"}


@pytest.mark.slow
def test_special_characters_in_names_and_paths_are_logged(tmp_path, monkeypatch):
    project = tmp_path / "a b%20c?d#한글"
    project.mkdir()
    monkeypatch.chdir(project)
    names = ["base [1]", "new@50%", "new#50%", "../<b>'한글'</b>"]
    random = np.random.default_rng(0)
    bars = factories.make_bars(400)
    bars.to_csv("bars.csv")
    rows = pd.DataFrame({"time": bars.index[200:], "seed": 0})
    predictions = pd.concat(rows.assign(version=name, p=random.random(200)) for name in names)
    predictions.to_csv("predictions.csv", index=False)
    assert main(["compare", "bars.csv", "predictions.csv", "out=result"]) == 0
    assert list(tmp_path.iterdir()) == [project]
    assert set(get_runs_by_name(project, "version")) == set(names)
    (run,) = get_runs_by_name(project, "study").values()
    assert sum(key.startswith("verdict/") for key in run.data.tags) == 3
    assert "<b>" not in run.data.tags["mlflow.note.content"]
    assert len(list(project.glob(f"mlruns/*/{run.info.run_id}/artifacts/report.html"))) == 1


def test_moved_store_keeps_its_artifacts_and_does_not_recreate_the_old_directory(
    study, project, monkeypatch
):
    old_directory = project / "old directory"
    new_directory = project / "new"
    old_directory.mkdir()
    (project / "mlruns").rename(old_directory / "mlruns")
    monkeypatch.chdir(old_directory)
    check_store()
    client = make_client(old_directory)
    user_experiment_id = client.create_experiment("user", str(old_directory / "mlruns" / "user"))
    user_run = client.create_run(user_experiment_id)
    monkeypatch.chdir(project)
    old_directory.rename(new_directory)
    monkeypatch.chdir(new_directory)
    log_study(study, study.folder)
    assert not old_directory.exists()
    client = make_client(new_directory)
    uris = [run.info.artifact_uri for run in list_runs(new_directory)]
    uris += [model.artifact_location for model in client.search_logged_models(["1"])]
    uris.append(client.get_run(user_run.info.run_id).info.artifact_uri)
    assert len(uris) == 2 * (SMALL_RUN_COUNT + SMALL_MODEL_COUNT) + 1
    assert all(uri.startswith((new_directory / "mlruns").as_uri()) for uri in uris)
    assert len(list(new_directory.glob("mlruns/*/*/artifacts/report.html"))) == 2


def test_logging_failure_ends_the_open_runs(study, project):
    (study.folder / "models" / "forecasters.json").unlink()
    with pytest.raises(RunLoggingError, match=r"forecasters\.json"):
        log_study(study, study.folder)
    statuses = [run.info.status for run in list_runs(project)]
    assert sorted(statuses) == ["FAILED"] * 2 + ["FINISHED"] * SMALL_RUN_COUNT


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="requires signals")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_interrupted_study_leaves_no_run_running(study, project, signal_name):
    client = make_client(project)
    unrelated_run_ids = [
        client.create_run("1").info.run_id,
        client.create_run("1", tags={WRITER_TAG: "another machine"}).info.run_id,
    ]
    signal_hook = (  # triggered by the first version's model, when two runs are open
        "import signal, sys\n"
        "sys.addaudithook(lambda event, details: event == 'tempfile.mkdtemp' and "
        f"'.model' in str(details[0]) and signal.raise_signal(signal.{signal_name}))"
    )
    command = [sys.executable, "-c", signal_hook + LOG_STUDY_SCRIPT, study.folder]
    assert subprocess.run(command, capture_output=True).returncode == -getattr(signal, signal_name)
    if signal_name == "SIGKILL":
        assert sum(run.info.status == "RUNNING" for run in list_runs(project)) == 4
        check_store()
    statuses = {run.info.run_id: run.info.status for run in list_runs(project)}
    assert [statuses.pop(run_id) for run_id in unrelated_run_ids] == ["RUNNING", "RUNNING"]
    assert sorted(statuses.values()) == ["FINISHED"] * SMALL_RUN_COUNT + ["KILLED"] * 2
    assert "PENDING" not in {model.status for model in client.search_logged_models(["1"])}


@pytest.mark.slow
def test_concurrent_studies_create_one_store_without_output_tensorflow_or_telemetry(
    post_study, small_study, project
):
    script = LOG_STUDY_SCRIPT + (
        "import mlflow.telemetry\n"
        "assert 'tensorflow' not in sys.modules\n"
        "assert mlflow.telemetry.get_telemetry_client() is None\n"
    )
    # MLflow disables its telemetry by itself if pytest's or a CI system's variables are set.
    environment = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
    options = {"env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    directories = [
        shutil.copytree(post_study.folder, project / "lstm"),
        shutil.copytree(small_study.folder, project / "trees"),
    ]
    processes = [
        subprocess.Popen([sys.executable, "-c", script, directory], **options)
        for directory in directories
    ]
    assert [process.communicate()[0] for process in processes] == [b"", b""]
    run_count = 1 + 6 + 6 * 2 + SMALL_RUN_COUNT
    assert [run.info.status for run in list_runs(project)] == ["FINISHED"] * run_count
    assert sorted(path.name for path in project.iterdir()) == ["lstm", "mlruns", "trees"]


def test_caller_run_and_settings_are_unchanged(study, project):
    import mlflow

    Path("caller").mkdir()
    shutil.copy("mlruns/mlflow.db", "caller")
    caller_uri = build_database_uri(project / "caller" / "mlflow.db")
    mlflow.set_tracking_uri(caller_uri)
    try:
        with mlflow.start_run(experiment_id="0") as caller_run:
            expected_settings = dict(os.environ), logging.getLogger("mlflow").level
            log_study(study, study.folder)
            assert (dict(os.environ), logging.getLogger("mlflow").level) == expected_settings
            assert mlflow.get_tracking_uri() == caller_uri
            assert mlflow.active_run().info.run_id == caller_run.info.run_id
            run = mlflow.get_run(caller_run.info.run_id)
            assert (run.info.status, run.data.metrics) == ("RUNNING", {})
    finally:
        mlflow.set_tracking_uri(None)


@pytest.mark.parametrize("from_environment", [False, True])
def test_caller_active_model_gets_no_metrics(study, project, monkeypatch, from_environment):
    import mlflow

    client = make_client(project)
    model_id = client.create_logged_model("0", "caller_model").model_id
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    if from_environment:
        monkeypatch.setenv("MLFLOW_ACTIVE_MODEL_ID", model_id)
    with mlflow.set_active_model(model_id=model_id):
        log_study(study, study.folder)
        assert mlflow.get_active_model_id() == model_id
    assert not client.get_logged_model(model_id).metrics


def test_deleted_experiment_is_not_restored(study, project):
    make_client(project).delete_experiment("1")
    with open_store(locate_store()) as store:
        assert store.client.get_experiment(store.experiment_id).name == "tsablate 2"
        assert store.client.get_experiment("1").lifecycle_stage == "deleted"


def test_store_deleted_between_studies_is_recreated(study, project):
    check_store()
    shutil.rmtree("mlruns")
    check_store()
    assert len(list_runs(project)) == 0


def test_regular_file_named_mlruns_raises(project):
    Path("mlruns").touch()
    with pytest.raises(ServiceError, match=r"mlflow\.db.*mlruns/ writable"):
        check_store()


def test_corrupt_database_raises(project):
    Path("mlruns").mkdir()
    Path("mlruns/mlflow.db").write_text("plain text instead of a SQLite header")
    with pytest.raises(ServiceError, match=r"mlflow\.db: file is not a database"):
        check_store()


def test_database_of_another_mlflow_version_raises(study):
    with closing(sqlite3.connect("mlruns/mlflow.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'other'")
    with pytest.raises(ServiceError, match="mlflow db upgrade"):
        check_store()


@pytest.mark.parametrize(
    "uri_template",
    ["nonsense://x", "file:runs", "http://me:secret@{host}", "postgresql://me:secret@{host}/x"],
)
def test_invalid_tracking_uri_is_reported_without_its_password(project, monkeypatch, uri_template):
    with socket.socket() as unconnectable:  # bound but not listening
        unconnectable.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{unconnectable.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri_template.format(host=host))
        with pytest.raises(ServiceError, match="MLFLOW_TRACKING_URI=") as error:
            check_store()
    assert "secret" not in str(error.value)


def publish_study(record, out, tracker, include_models=True):
    with reserve_output_directory(out, "") as output_directory:
        if include_models:
            shutil.copytree(record.folder / "models", output_directory.staging_path / "models")
        return publish_record(record, output_directory, tracker)


def read_run_contents(working_directory):
    client = make_client(working_directory)
    contents = {}
    for run in list_runs(working_directory):
        paths = sorted(artifact.path for artifact in client.list_artifacts(run.info.run_id))
        contents[run.info.run_name] = (run.info.status, run.data.params, run.data.metrics, paths)
    return contents


@pytest.mark.slow
def test_worker_logs_the_same_runs_and_leaves_none_open_after_failures(
    small_study, empty_store, project
):
    def list_study_statuses():
        runs = [run for run in list_runs(project) if run.data.tags[LEVEL_TAG] == "study"]
        return sorted(run.info.status for run in runs)

    shutil.copytree(empty_store, "mlruns")
    with start_mlflow_worker(enabled=True) as worker:
        tracker = Tracker(enabled=True, worker=worker)
        publish_study(small_study, "study", tracker)
        contents = read_run_contents(project)
        assert len(contents) == SMALL_RUN_COUNT
        assert contents == read_run_contents(small_study.folder.parent)

        notes = build_run_notes(small_study)
        with (
            pytest.raises(KeyboardInterrupt),
            tracker.log_study(small_study, project / "study", notes),
        ):
            raise KeyboardInterrupt
        assert list_study_statuses() == ["FINISHED", "KILLED"]

        with pytest.raises(ServiceError, match=r"saved in no_models.*forecasters\.json"):
            publish_study(small_study, "no_models", tracker, include_models=False)
        assert (project / "no_models" / "report.html").exists()
        assert list_study_statuses() == ["FAILED", "FINISHED", "KILLED"]

        os.kill(worker.submit(os.getpid).result(), signal.SIGTERM)
        with pytest.raises(BrokenExecutor):
            worker.submit(int).result()
        publish_study(small_study, "in_process", tracker)
        assert list_study_statuses() == ["FAILED", "FINISHED", "FINISHED", "KILLED"]
