"""Locate, lock and open the MLflow store of the working directory."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from tsablate.errors import ServiceError
from tsablate.tracking import internals, store_database

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

# MLflow starts its telemetry on import, so it must be imported after this module.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

LEVEL_TAG = "tsablate.level"
WRITER_TAG = "tsablate.writer"
ABLATED_PREFIX = "ablated/"  # key prefix of the copies of parameters that vary by version
_CLIENT_ENVIRONMENT = {
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # With MLflow's defaults, a request to an unreachable server takes minutes to fail.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}
# MLflow caches its engines, so a pooled connection would keep using a deleted or moved file.
_SQLITE_ENVIRONMENT = {"MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool"}
_VIEW_METRICS = ("accuracy", "log_loss", "total_return", "sharpe", "gross_return")


@dataclass(frozen=True)
class StoreLocation:
    """The location of an MLflow store. Its string form omits any credentials."""

    uri: str
    directory: Path  # the mlruns/ with the lock file and, except for a server, the artifacts
    database: Path | None  # if the store is a SQLite file

    @property
    def is_server(self) -> bool:
        """Whether the store is a remote tracking server."""
        return self.uri.startswith(("http://", "https://", "databricks", "azureml:"))

    @property
    def writer_id(self) -> str:
        """An identifier that two processes share if and only if they use the same lock file."""
        return "database" if self.database else f"{socket.gethostname()}:{self.directory}"

    def __str__(self) -> str:
        if self.database:
            return str(self.database)
        scheme, separator, remainder = self.uri.partition("://")
        return scheme + separator + remainder.rpartition("@")[2]


def locate_store() -> StoreLocation:
    """Return the store that MLFLOW_TRACKING_URI specifies, or else ``./mlruns/mlflow.db``."""
    directory = Path.cwd() / "mlruns"
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    database = store_database.parse_database_path(uri) if uri else directory / "mlflow.db"
    if database is None:
        return StoreLocation(uri, directory, None)
    directory = database.parent if database.parent.name == "mlruns" else database.parent / "mlruns"
    return StoreLocation(store_database.build_database_uri(database), directory, database)


@dataclass(frozen=True)
class TrackingStore:
    """An open, locked store, and the experiment that studies are logged to."""

    location: StoreLocation
    client: "MlflowClient"
    experiment_id: str

    def find_latest_study(self) -> "Run | None":
        """Find the top-level run of the most recent finished study."""
        run_filter = f"tags.`{LEVEL_TAG}` = 'study' and attributes.status = 'FINISHED'"
        runs = self.client.search_runs([self.experiment_id], run_filter, max_results=1)
        return runs[0] if runs else None

    def save_versions_view(self, study: "Run") -> internals.SavedView:
        """Save a UI view of the study's versions: verdicts, metrics, data and ablated settings."""
        run_filter = f"tags.mlflow.parentRunId = '{study.info.run_id}'"
        runs = self.client.search_runs([self.experiment_id], run_filter)
        keys = sorted({key for run in runs for key in run.data.params})
        ablated_keys = [key for key in keys if key.startswith(ABLATED_PREFIX)]
        primary_metric = study.data.params.get("primary_metric", _VIEW_METRICS[0])
        columns = [
            "tags.`verdict`",
            *(f"metrics.`{name}`" for name in dict.fromkeys([primary_metric, *_VIEW_METRICS])),
            "tags.`costs`",
            "tags.`study`",
            "params.`data.name`",
            *(f"params.`{key.removeprefix(ABLATED_PREFIX)}`" for key in ablated_keys),
        ]
        return internals.save_view(self.client, self.experiment_id, run_filter, columns)

    def terminate_unfinished_runs(self, status: str) -> None:
        """Terminate this writer's active runs with ``status``; mark pending models FAILED.

        Only the process that holds the lock writes, so no other process is using these runs.
        """
        from mlflow.exceptions import MlflowException

        run_filter = f"tags.`{WRITER_TAG}` != '' and attributes.status = 'RUNNING'"
        for run in self.client.search_runs([self.experiment_id], run_filter):
            if run.data.tags[WRITER_TAG] == self.location.writer_id:
                with suppress(MlflowException):  # the server may not support logged models
                    self._finalize_pending_models(run.info.run_id)
                with suppress(MlflowException):  # a termination failure must not block a study
                    self.client.set_terminated(run.info.run_id, status)

    def _finalize_pending_models(self, run_id: str) -> None:
        model_filter = f"source_run_id = '{run_id}'"
        for model in self.client.search_logged_models([self.experiment_id], model_filter):
            if model.status == "PENDING":
                self.client.finalize_logged_model(model.model_id, "FAILED")


@contextmanager
def open_store(location: StoreLocation) -> Iterator[TrackingStore]:
    """Open the store, and hold its exclusive lock within the block.

    A missing SQLite database is created, a moved database has its artifact URIs updated, and the
    runs of killed processes are terminated.

    Raises
    ------
    ServiceError
        If the store is unreachable, corrupt or read-only.
    """
    environment = _SQLITE_ENVIRONMENT if location.database else {}
    with ExitStack() as stack:
        stack.enter_context(suppress_mlflow_logs(**environment))
        try:
            location.directory.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(location.directory / ".lock"))
            store = _connect_to_store(location)
        except Exception as error:
            raise ServiceError(_format_store_error(location, error)) from error
        yield store


@contextmanager
def suppress_mlflow_logs(**environment: str) -> Iterator[None]:
    """Suppress MLflow's output and shorten its timeouts within the block.

    Parameters
    ----------
    **environment
        Additional environment variables to set. A variable that is already set is not changed.
    """
    with ExitStack() as stack:
        for name, value in (_CLIENT_ENVIRONMENT | environment).items():
            if name not in os.environ:
                os.environ[name] = value
                stack.callback(os.environ.pop, name, None)
        import mlflow  # noqa: F401  (it sets its loggers' levels on import)

        for logger in map(logging.getLogger, ("mlflow", "alembic", "urllib3", "werkzeug")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)  # every logged error is also raised
        yield


def _connect_to_store(location: StoreLocation) -> TrackingStore:
    from mlflow import MlflowClient

    if location.database:
        store_database.prepare_database(location.database, location.directory)
    elif location.uri.startswith(("postgresql", "mysql", "mssql", "sqlite")):
        store_database.check_connection(location.uri)
    client = MlflowClient(location.uri)
    store = TrackingStore(location, client, _ensure_experiment(client, location))
    store.terminate_unfinished_runs("KILLED")
    return store


def _ensure_experiment(client: "MlflowClient", location: StoreLocation) -> str:
    """Return the id of the active experiment, creating it if necessary."""
    base_name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "tsablate"
    name = base_name
    number = 1
    # A deleted experiment keeps its name, and restoring it would restore its runs too.
    while experiment := client.get_experiment_by_name(name):
        if experiment.lifecycle_stage == "active":
            return str(experiment.experiment_id)
        number += 1
        name = f"{base_name} {number}"
    artifact_directory = location.directory / store_database.ARTIFACT_DIRECTORY
    artifact_uri = None if location.is_server else artifact_directory.as_uri()
    tags = {"mlflow.experimentKind": "custom_model_development"}
    return client.create_experiment(name, artifact_uri, tags)


def _format_store_error(location: StoreLocation, error: Exception) -> str:
    redacted_message = str(error).replace(location.uri, str(location))
    reason = " ".join(redacted_message.split())[:300].rstrip(".")
    if os.environ.get("MLFLOW_TRACKING_URI"):
        return (
            f"cannot use MLFLOW_TRACKING_URI={location}: {reason}. Set it to a running server's "
            "URL or to sqlite:///FILE, or unset it to log under mlruns/"
        )
    return (
        f"cannot log to {location}: {reason}. Make mlruns/ writable, rename it so that a new store "
        "is created, or set MLFLOW_TRACKING_URI"
    )
