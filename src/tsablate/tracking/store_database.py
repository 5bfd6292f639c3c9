"""Create MLflow's SQLite database, and update its artifact URIs after the directory has moved."""

import os
import re
import sqlite3
import uuid
from contextlib import closing
from itertools import chain
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from tsablate.atomic import write_atomically
from tsablate.tracking import internals

ARTIFACT_DIRECTORY = "tsablate"  # under mlruns/
_ARTIFACT_URI_PATTERN = re.compile(f"(?P<root>file:.*/mlruns)/{ARTIFACT_DIRECTORY}(/.*)?")


def build_database_uri(database: Path) -> str:
    """Build the SQLAlchemy URI of a SQLite file, escaping special characters."""
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(database)).render_as_string()


def parse_database_path(uri: str) -> Path | None:
    """Return the file of a SQLite URI without query parameters, or None for any other URI."""
    from sqlalchemy import make_url

    if not uri.startswith("sqlite:///") or (url := make_url(uri)).query:
        return None
    return Path(url.database).absolute() if url.database not in (None, "", ":memory:") else None


def check_connection(uri: str) -> None:
    """Connect once. MLflow itself would retry an unreachable database for over a minute."""
    from sqlalchemy import NullPool, create_engine

    create_engine(uri, poolclass=NullPool).connect().close()


def prepare_database(database: Path, store_directory: Path) -> None:
    """Create the database or update its artifact URIs, and raise if it is not writable.

    The caller must hold the lock in ``store_directory``.
    """
    if not database.exists() or database.stat().st_size == 0:
        _create_database(database)
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        _relocate_artifacts(connection, store_directory)
        # A no-op write, to detect a read-only database before training.
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        connection.execute(f"PRAGMA user_version = {version}")


def _create_database(database: Path) -> None:
    """Run the migrations in memory: it is faster, and a killed process leaves no partial schema."""
    from mlflow import MlflowClient

    memory_uri = f"file:{uuid.uuid4()}?mode=memory&cache=shared"
    with (
        closing(sqlite3.connect(memory_uri, uri=True)) as source,
        write_atomically(database) as temporary_path,
    ):
        MlflowClient(f"sqlite:///{memory_uri}&uri=true").search_experiments()
        with closing(sqlite3.connect(temporary_path)) as destination:
            source.backup(destination)


def _relocate_artifacts(connection: sqlite3.Connection, new_root: Path) -> None:
    """Rebase the artifact URIs of experiments, and of runs with copied files, on ``new_root``."""
    uris_by_column = internals.read_artifact_uris(connection)
    uris = set(chain.from_iterable(uris_by_column.values()))
    matches = filter(None, map(_ARTIFACT_URI_PATTERN.fullmatch, uris))
    old_roots = {_to_path(match["root"]) for match in matches} - {new_root}
    for old_root in old_roots:
        new_paths = {
            uri: new_root / path.relative_to(old_root)
            for uri in uris
            if (path := _to_path(uri)).is_relative_to(old_root)
            and not path.is_relative_to(new_root)
        }
        new_uris = {uri: path.as_uri() for uri, path in new_paths.items()}
        # Runs without artifacts are relocated with the runs that have artifacts. Otherwise,
        # logging an artifact to such a run would recreate `old_root`.
        run_uris = new_paths.keys() & uris_by_column[internals.RUN_URI_COLUMN]
        has_copied_files = any(_list_files(new_paths[uri]) for uri in run_uris)
        complete_uris = {
            uri: new_uris[uri]
            for uri, new_path in new_paths.items()
            if has_copied_files and _list_files(_to_path(uri)) <= _list_files(new_path)
        }
        for column in uris_by_column:
            replacements = new_uris if column == internals.EXPERIMENT_URI_COLUMN else complete_uris
            internals.replace_artifact_uris(connection, *column, replacements)


def _to_path(uri: str) -> Path:
    """Convert a ``file:`` URI, or a plain path as in runs that a user logged to this store."""
    return Path(url2pathname(urlsplit(uri).path) if uri.startswith("file:") else uri)


def _list_files(directory: Path) -> set[tuple[Path, int]]:
    """List relative paths and sizes recursively. A missing or unreadable directory is empty."""
    paths = (Path(parent, name) for parent, _, names in os.walk(directory) for name in names)
    return {(path.relative_to(directory), path.lstat().st_size) for path in paths}
