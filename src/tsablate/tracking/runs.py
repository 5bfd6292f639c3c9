"""Log a study to MLflow as nested runs: the study, its versions, and each version's seeds."""

import getpass
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import yaml

from tsablate.study.record import StudyRecord
from tsablate.tracking.contents import RunContents, StudyContents
from tsablate.tracking.internals import disable_active_model
from tsablate.tracking.notes import RunNotes
from tsablate.tracking.store import WRITER_TAG, TrackingStore, locate_store, open_store

# Keyed by study directory. Holds the run and store lock from `start_logging` to `finish_logging`.
_open_studies: dict[Path, ExitStack] = {}


def start_logging(record: StudyRecord, directory: Path, notes: RunNotes) -> None:
    """Log the versions and seeds, and leave the study's run open for `finish_logging`."""
    stack = ExitStack()
    stack.enter_context(_open_study_run(StudyContents(record, notes), directory))
    _open_studies[directory] = stack


def finish_logging(directory: Path, error: BaseException | None = None) -> None:
    """Upload ``directory`` and terminate the study's run, or abort the run and raise ``error``."""
    with _open_studies.pop(directory, ExitStack()):
        if error:
            raise error


@contextmanager
def _open_study_run(contents: StudyContents, directory: Path) -> Iterator[None]:
    with open_store(locate_store()) as store:
        try:
            study_run_id = _create_run(store, contents.build_study_run())
            for version in contents.record.manifest.versions:
                _log_version(store, study_run_id, contents, version, directory)
            yield
            _log_files(store, study_run_id, contents.record, directory)
            store.client.set_terminated(study_run_id)
        except BaseException as error:
            status = "FAILED" if isinstance(error, Exception) else "KILLED"
            # If the store itself has failed, the next `open_store` terminates these runs.
            with suppress(Exception):
                store.terminate_unfinished_runs(status)
            raise


def _log_version(
    store: TrackingStore, study_run_id: str, contents: StudyContents, version: str, directory: Path
) -> None:
    from tsablate.tracking.model_logging import log_model

    manifest = contents.record.manifest
    run_id = _create_run(store, contents.build_version_run(version), study_run_id)
    model_ids_by_seed = {}
    if manifest.config is not None and not manifest.confirms:
        model_ids_by_seed = log_model(store, run_id, contents, version, directory)
    if (market_table := contents.build_market_table(version)) is not None:
        store.client.log_table(run_id, market_table, "markets.json")
    for seed_run in contents.build_seed_runs(version):
        model_id = model_ids_by_seed.get(seed_run.params["seed"])
        store.client.set_terminated(_create_run(store, seed_run, run_id, model_id))
    store.client.set_terminated(run_id)


def _create_run(
    store: TrackingStore,
    contents: RunContents,
    parent_run_id: str | None = None,
    model_id: str | None = None,
) -> str:
    """Create a run and return its id. Metrics without a "/" are also linked to ``model_id``."""
    from mlflow.entities import Metric, Param

    tags = {**contents.tags, WRITER_TAG: store.location.writer_id, "mlflow.source.name": "tsablate"}
    with suppress(OSError, KeyError):  # a container's user may have no name
        tags["mlflow.user"] = getpass.getuser()
    if parent_run_id is not None:
        tags["mlflow.parentRunId"] = parent_run_id
    run = store.client.create_run(store.experiment_id, None, tags, contents.name).info
    metrics = [
        Metric(key, value, run.start_time, step, model_id=None if "/" in key else model_id)
        for key, value, step in contents.metrics
    ]
    params = [Param(key, value) for key, value in contents.params.items()]
    with disable_active_model():
        store.client.log_batch(run.run_id, metrics, params, synchronous=True)
    return run.run_id


def _log_files(store: TrackingStore, run_id: str, record: StudyRecord, directory: Path) -> None:
    for path in sorted(directory.iterdir()):
        # The bars and predictions are large, and a data licence may forbid uploading prices.
        if path.name != "models" and path.suffix != ".parquet":
            store.client.log_artifact(run_id, str(path))
    if record.manifest.config is not None:
        config = record.manifest.config.model_dump(mode="json")
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        store.client.log_text(run_id, text, "config.yaml")
