"""``tsablate ui``: serve MLflow's UI for the runs of the working directory."""

import socket
import warnings
from argparse import Namespace
from contextlib import suppress
from functools import partial

from tsablate.errors import ConfigError, InputError, ServiceError, StorageError
from tsablate.text_formatting import replace_control_characters
from tsablate.tracking.internals import LATEST_STUDY_PATH, SavedView, create_tracking_server
from tsablate.tracking.store import StoreLocation, locate_store, open_store, suppress_mlflow_logs

HOST = "127.0.0.1"
DEFAULT_PORTS = range(5000, 5100)


def run_command(arguments: Namespace) -> None:
    """Serve the UI on ``--port``."""
    serve_ui(arguments.port)


def serve_ui(port: int | None) -> None:
    """Serve the UI on ``port``, or on the first free port in `DEFAULT_PORTS`, until Ctrl-C.

    If the store is a tracking server, print the URL of its latest study instead.
    """
    location = locate_store()
    if location.is_server:
        view, title = _get_latest_study(location)
        print(f"MLFLOW_TRACKING_URI is a server that has a UI. The latest study is {title}:")
        print(f"{str(location).rstrip('/')}/{view.page}")
        return
    with _open_listener(port) as listener, suppress(KeyboardInterrupt):
        _, title = _get_latest_study(location)
        with suppress_mlflow_logs(), warnings.catch_warnings(action="ignore"):
            find_view = partial(_find_latest_view, location)
            server = create_tracking_server(location.uri, location.directory, listener, find_view)
            print(f"http://{HOST}:{listener.getsockname()[1]}{LATEST_STUDY_PATH}")
            print(f"It opens the latest study, which now is {title}.")
            print("Select the versions and press Compare. Ctrl-C stops the server.", flush=True)
            server.serve_forever()


def _open_listener(port: int | None) -> socket.socket:
    if port is not None and not 0 <= port <= 65535:
        raise ConfigError(f"--port {port} is not a port: choose from 1024 to 65535")
    for candidate in DEFAULT_PORTS if port is None else [port]:
        try:
            return socket.create_server((HOST, candidate))
        except OSError as error:
            reason = str(error.strerror).partition(" (")[0].lower()
    raise ServiceError(f"cannot listen on port {candidate} ({reason}): choose another with --port")


def _find_latest_view(location: StoreLocation) -> SavedView | None:
    with suppress(InputError):  # the studies may have been deleted since the server started
        return _get_latest_study(location)[0]
    return None


def _get_latest_study(location: StoreLocation) -> tuple[SavedView, str]:
    """Return the view of the latest study's versions, and a title with its name and data."""
    if location.database is None or location.database.exists():
        with open_store(location) as store:
            if study := store.find_latest_study():
                title = f"{study.info.run_name}, on {study.data.params['data.name']}"
                return store.save_versions_view(study), replace_control_characters(title)
    raise StorageError(
        f"there is no study in {location}: run `tsablate study`, or change to the working "
        "directory of an earlier study"
    )
