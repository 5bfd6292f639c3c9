"""Every use of MLflow's private interfaces. Tested with 3.19, which pyproject.toml pins.

- MLflow stores absolute artifact URIs and has no API to change them, so relocation uses SQL.
- ``mlflow ui`` starts workers, a job runner, a model gateway and an assistant that runs commands.
  Only the tracking application is served here, and it is configured by private variables.
- ``log_batch`` links a metric without a model to the caller's active model. The public function
  that clears that model also unsets environment variables, and restoring it requires the caller's
  store.
- A URL cannot select the run table's columns, so they are stored in a saved view, in the UI's
  private format.
- Only ``localStorage`` entries prevent the assistant's panel from opening on a first visit, and
  the Compare page from defaulting to the GenAI view. After back navigation or a reload, the UI
  also reads the columns from ``localStorage``.
"""

import json
import os
import socket
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from werkzeug.serving import BaseWSGIServer

LATEST_STUDY_PATH = "/latest"
EXPERIMENT_URI_COLUMN = ("experiments", "artifact_location")
RUN_URI_COLUMN = ("runs", "artifact_uri")
_URI_COLUMNS = (
    EXPERIMENT_URI_COLUMN,
    RUN_URI_COLUMN,
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
_PREFERENCES_SCRIPT = b"""<head><script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] = "true";
</script>"""
_REDIRECT_TEMPLATE = """<!doctype html><script>
const ids = JSON.stringify([{{ view.experiment_id | tojson }}]);
const key = `MLflowLocalStorage-1.1-ExperimentPage-${ids}-ReactComponentState`;
const layout = {{ view.layout | tojson }};
localStorage[key] = JSON.stringify({...JSON.parse(localStorage[key] ?? "{}"), ...layout});
location.replace("/" + {{ view.page | tojson }});
</script>"""


def read_artifact_uris(connection: sqlite3.Connection) -> dict[tuple[str, str], list[str]]:
    """Read every artifact URI in an MLflow database, by table and column."""
    uris_by_column = {}
    for table, column in _URI_COLUMNS:
        rows = connection.execute(f"SELECT {column} FROM {table}")
        uris_by_column[table, column] = [uri for (uri,) in rows if uri]
    return uris_by_column


def replace_artifact_uris(
    connection: sqlite3.Connection, table: str, column: str, replacements: Mapping[str, str]
) -> None:
    """Update each value of ``table.column`` that is a key of ``replacements``."""
    connection.create_function("new_uri", 1, replacements.get)
    connection.execute(
        f"UPDATE {table} SET {column} = new_uri({column}) WHERE new_uri({column}) NOTNULL"
    )


@contextmanager
def disable_active_model() -> Iterator[None]:
    """Clear this thread's active model within the block, overriding MLFLOW_ACTIVE_MODEL_ID."""
    from mlflow.tracking.fluent import _ACTIVE_MODEL_CONTEXT, ActiveModelContext

    previous_context = _ACTIVE_MODEL_CONTEXT.get()
    empty_context = ActiveModelContext()
    empty_context._model_id = None
    _ACTIVE_MODEL_CONTEXT.set(empty_context)
    try:
        yield
    finally:
        _ACTIVE_MODEL_CONTEXT.set(previous_context)


@dataclass(frozen=True)
class SavedView:
    """A stored configuration of the run table in MLflow's UI."""

    experiment_id: str
    layout: Mapping[str, object]

    @property
    def page(self) -> str:
        """The view's URL fragment."""
        query = "workflowType=machine_learning&viewStateShareKey=tsablate"
        return f"#/experiments/{self.experiment_id}/runs?{query}"


def save_view(
    client: "MlflowClient", experiment_id: str, run_filter: str, columns: list[str]
) -> SavedView:
    """Save a view that shows ``columns`` for the runs that match ``run_filter``."""
    # When sorted by time, the UI collapses child runs under their parent.
    order = {"orderByKey": "tags.`mlflow.runName`", "orderByAsc": True}
    layout = {
        "selectedColumns": columns,
        "columnOrder": ["attributes.`Run Name`", *columns],
        "columnWidths": {columns[0]: 330},  # the default width would truncate a verdict
    }
    state = json.dumps({"searchFilter": run_filter, **layout, **order})
    view = json.dumps({"name": "Versions", "createdAt": int(time.time() * 1000), "state": state})
    client.set_experiment_tag(experiment_id, "mlflow.sharedViewState.tsablate", view)
    return SavedView(experiment_id, layout)


def create_tracking_server(
    uri: str,
    artifact_root: Path,
    listener: socket.socket,
    find_latest_view: Callable[[], SavedView | None],
) -> "BaseWSGIServer":
    """Create a single-process server of MLflow's UI and tracking API.

    Parameters
    ----------
    uri
        The backend store's URI.
    artifact_root
        The default artifact directory of new experiments.
    listener
        A listening socket.
    find_latest_view
        Called on each request for `LATEST_STUDY_PATH`, which redirects to the returned view.
    """
    # The application reads these variables on import. `_MLFLOW_SERVER_FILE_STORE` also enables
    # its Host and Origin checks, which block cross-origin requests.
    os.environ["_MLFLOW_SERVER_FILE_STORE"] = uri
    os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = artifact_root.as_uri()
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    from flask import Response, render_template_string, request
    from mlflow.server import app
    from mlflow.server.handlers import initialize_backend_stores
    from werkzeug.serving import make_server

    @app.get(LATEST_STUDY_PATH)
    def render_latest_redirect() -> Response:
        page = "There is no study here."
        if view := find_latest_view():
            page = render_template_string(_REDIRECT_TEMPLATE, view=view)
        return Response(page, headers={"Cache-Control": "no-store"})

    @app.after_request
    def inject_preferences(response: Response) -> Response:
        if request.path == "/" and response.status_code == 200:
            response.direct_passthrough = False
            response.set_data(response.get_data().replace(b"<head>", _PREFERENCES_SCRIPT, 1))
        return response

    initialize_backend_stores()
    host, port = listener.getsockname()
    return make_server(host, port, app, threaded=True, fd=listener.fileno())
