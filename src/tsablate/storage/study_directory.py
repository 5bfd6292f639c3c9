"""Read and write a study directory.

The directory is reserved before training, written under a staging name, and renamed when complete.
"""

import io
import itertools
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

from tsablate.checksums import Checksums, read_verified_file, write_json_with_checksums
from tsablate.errors import StorageError
from tsablate.evaluation.results import from_comparison_table
from tsablate.execution.user_code.source_code import write_files
from tsablate.storage.csv_writer import write_csv
from tsablate.storage.migrations.manifests import MANIFEST_FILE, load_manifest
from tsablate.storage.migrations.tables import read_legacy_table, upgrade_tables
from tsablate.storage.parsing import parse_stored_markets, wrap_parse_errors
from tsablate.study.manifest import Manifest
from tsablate.study.record import METRIC_TABLES, TABLES, VERDICT_TABLES, StudyRecord, Verdicts

_LOCK_SUFFIX = ".tsablate-lock"
_STAGING_SUFFIX = ".tsablate-partial"
_CONF_PREFIX = "conf/"
_REQUIRED_FILES = ("bars.parquet", "predictions.parquet", "metrics.csv", "comparisons.csv")


@dataclass(frozen=True)
class OutputDirectory:
    """A reserved output directory. Files are written to ``staging_path`` until it is finalized."""

    final_path: Path
    staging_path: Path

    def finalize_directory(self) -> None:
        """Move the staged files to ``final_path``, atomically if possible."""
        with wrap_write_errors(self.final_path):
            try:
                self.staging_path.rename(self.final_path)
            except OSError:  # the directory exists and cannot be replaced, as for a mounted volume
                if not self.final_path.is_dir():  # shutil.move would overwrite a file of that name
                    raise
                # The manifest moves last, since it marks the study as finished.
                paths = self.staging_path.iterdir()
                for path in sorted(paths, key=lambda path: path.name == MANIFEST_FILE):
                    shutil.move(path, self.final_path)


def validate_output_directory(out: str | None) -> None:
    """Raise `StorageError` unless ``out`` is None, a new directory or an empty one."""
    if out is None:
        return
    path = Path(out).expanduser()
    for ancestor in (path, *path.parents):
        if ancestor.exists() and not ancestor.is_dir():
            raise StorageError(
                f"out={out} cannot be a directory, since {ancestor} is a file: choose another path"
            )
    if (path / MANIFEST_FILE).exists():
        raise StorageError(
            f"out={out} holds a finished study: choose another directory, or delete it"
        )
    if path.exists() and (any(path.iterdir()) or path.samefile(".")):
        raise StorageError(f"out={out} is in use: choose a new or empty directory")


@contextmanager
def reserve_output_directory(out: str | None, name: str) -> Iterator[OutputDirectory]:
    """Lock an output directory, and create its staging directory.

    Staged files that were not finalized are removed on exit.

    Parameters
    ----------
    out
        The setting ``out``. None selects a new directory under ``outputs/``.
    name
        The study's name, which a new directory's name includes.

    Raises
    ------
    StorageError
        If ``out`` is not empty, or another process has locked it.
    """
    validate_output_directory(out)
    for final_path in _iter_candidate_paths(out, name):
        with ExitStack() as stack:
            with wrap_write_errors(final_path):
                final_path.parent.mkdir(parents=True, exist_ok=True)
                # Acquiring and releasing a stale lock removes its staging directory.
                for lock_path in final_path.parent.glob(f".*{_LOCK_SUFFIX}"):
                    with _lock_staging_directory(lock_path):
                        pass
                lock_path = final_path.parent / f".{final_path.name}{_LOCK_SUFFIX}"
                staging_path = stack.enter_context(_lock_staging_directory(lock_path))
                if staging_path is None:
                    continue
                staging_path.mkdir()
            yield OutputDirectory(final_path, staging_path)
            return
    raise StorageError(f"another study is writing to out={out}: choose another directory")


def _iter_candidate_paths(out: str | None, name: str) -> Iterator[Path]:
    if out is not None:
        path = Path(out).expanduser()
        yield path.resolve() if path.is_symlink() else path
        return
    stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_" + re.sub(r"[^\w.-]+", "_", name)[:40]
    for number in itertools.count(1):
        path = Path("outputs", f"{stem}-{number}" if number > 1 else stem)
        if not path.exists():
            yield path


@contextmanager
def wrap_write_errors(directory: Path) -> Iterator[None]:
    """Add ``out=`` and the final name of ``directory`` to an `OSError`, such as a full disk."""
    try:
        yield
    except OSError as error:
        if directory.suffix == _STAGING_SUFFIX:
            directory = directory.with_name(directory.stem.removeprefix("."))
        reason = os.strerror(error.errno) if error.errno else error
        advice = "Free disk space or grant write permission, or choose another out=DIRECTORY"
        raise OSError(error.errno, f"cannot write out={directory}: {reason}. {advice}") from error


@contextmanager
def _lock_staging_directory(lock_path: Path) -> Iterator[Path | None]:
    """Yield the staging path that the lock protects, or None if another process has the lock."""
    lock = FileLock(lock_path)
    staging_path = lock_path.with_suffix(_STAGING_SUFFIX)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        yield None
        return
    try:
        yield staging_path
    finally:
        shutil.rmtree(staging_path, ignore_errors=True)
        with suppress(OSError):  # Windows deletes it on release
            lock_path.unlink()
        lock.release()


def write_record(record: StudyRecord, directory: Path) -> None:
    """Write the tables, the user's YAML files, and the manifest with their checksums."""
    files = []
    for name, schema in TABLES.items():
        table = getattr(record, name)
        path = directory / f"{name}{schema.suffix}"
        if table.empty and name != "comparisons":
            continue
        if schema.suffix == ".parquet":
            table.to_parquet(path)
        else:
            write_csv(table, path, schema.text_columns)
        files.append(path)
    conf = {_CONF_PREFIX + name: text.encode() for name, text in record.conf.items()}
    write_files(directory, conf)
    files += [directory / name for name in conf]
    manifest = json.loads(record.manifest.model_dump_json())
    write_json_with_checksums(directory / MANIFEST_FILE, manifest, files)


def read_manifest(directory: Path, verify_checksums: bool = True) -> Manifest:
    """Read the manifest of the study in ``directory``, upgraded to the current format."""
    return load_manifest(directory, verify_checksums)[0]


def read_table(directory: Path, name: str, verify_checksums: bool = True) -> pd.DataFrame:
    """Read the table ``name`` as it is stored. It is empty if the study has no such table."""
    checksums = load_manifest(directory, verify_checksum=False)[1] if verify_checksums else None
    return _read_table(directory, name, checksums)


def read_study_markets(directory: Path) -> dict[str, pd.DataFrame]:
    """Read the study's bars by market, and verify them against the manifest's hash."""
    if not (path := directory / "bars.parquet").exists():
        raise StorageError(f"{directory} has no bars.parquet: restore it, or run the study again")
    bars = read_table(directory, "bars")
    return parse_stored_markets(path, bars, read_manifest(directory).data.sha256)


def read_record(directory: Path) -> StudyRecord:
    """Read and verify all tables of the study in ``directory``, upgraded to the current format.

    Raises
    ------
    StorageError
        If a file is missing or corrupt, or the format is newer than this release's.
    """
    manifest, checksums = load_manifest(directory)
    for file in _REQUIRED_FILES:
        if not (directory / file).exists():
            raise StorageError(
                f"{directory} has no {file}, which a report needs. `tsablate reproduce` can still "
                f"check its metrics, and this command repeats it: {shlex.join(manifest.command)}"
            )
    tables = {name: _read_table(directory, name, checksums) for name in TABLES}
    with wrap_parse_errors(directory):
        if checksums is None:
            tables = upgrade_tables(directory, manifest, tables)
        by_market = tables["market_effects"]
        verdicts = {name: from_comparison_table(tables[name], by_market) for name in VERDICT_TABLES}
        metric_tables = {name: tables[name] for name in METRIC_TABLES}
        files = checksums or {}
        conf = {
            name.removeprefix(_CONF_PREFIX): read_verified_file(directory, name, files).decode()
            for name in files
            if name.startswith(_CONF_PREFIX)
        }
        return StudyRecord(
            manifest, Verdicts(**verdicts), **metric_tables, conf=conf, folder=directory
        )


def _read_table(directory: Path, name: str, checksums: Checksums | None) -> pd.DataFrame:
    schema = TABLES[name]
    path = directory / f"{name}{schema.suffix}"
    if checksums is None and path.exists():
        data = read_legacy_table(path)
    elif checksums is not None and path.name in checksums:
        data = read_verified_file(directory, path.name, checksums)
    else:
        return pd.DataFrame()
    with wrap_parse_errors(path):
        if schema.suffix == ".parquet":
            return pd.read_parquet(io.BytesIO(data))
        dtypes = dict.fromkeys(schema.text_columns, "str")
        table = pd.read_csv(io.BytesIO(data), dtype=dtypes, keep_default_na=False, na_values=[""])
    for column in table.columns.intersection(schema.text_columns):
        table[column] = table[column].fillna("").str.removeprefix("'")
    return table
