"""The on-disk cache of job results: one ``.npz`` file per job, named by the job's key."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from tsablate.atomic import write_atomically
from tsablate.errors import StorageError
from tsablate.execution.jobs import Job, get_persisted_fields

MISSING = object()  # the result of a cache miss, since None is a valid result
_ENTRY_GLOB = "[0-9a-f]" * 32 + ".npz"


class JobCache:
    """A directory of job results. Writes are atomic, so concurrent studies can share it.

    Parameters
    ----------
    directory
        The value of the setting ``cache``. It is created at the first write.

    Raises
    ------
    StorageError
        If ``directory`` or one of its parents exists and is not a directory.
    """

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory).expanduser()
        for path in (self.directory, *self.directory.parents):
            if (path.exists() or path.is_symlink()) and not path.is_dir():
                raise StorageError(
                    f"cache={directory} must name a directory, but {path.absolute()} is not one"
                )

    def check_writable(self) -> None:
        """Raise OSError if a 64 KiB file cannot be written to the directory."""
        with self._report_write_errors(), tempfile.TemporaryFile(dir=self.directory) as file:
            file.write(bytes(2**16))

    def load_result(self, job: Job) -> Any:
        """Return the result of ``job``, or `MISSING` if its entry is absent or corrupt."""
        try:
            with np.load(self._get_path(job), allow_pickle=False) as entry:
                if entry.zip.testzip() is not None or entry["key"] != job.key:
                    return MISSING
                if entry["empty"]:
                    return None
                values = {
                    field.name: _restore_value(entry[field.name], field.type)
                    for field in get_persisted_fields(job)
                }
                return job.result_type(**values)
        except Exception:  # corruption raises many exception types, and a rerun replaces the entry
            return MISSING

    def store_result(self, job: Job, result: Any) -> None:
        """Write ``result``, an instance of ``job.result_type`` or None, as the entry of ``job``."""
        fields = () if result is None else get_persisted_fields(job)
        values = {field.name: getattr(result, field.name) for field in fields}
        arrays: dict[str, Any] = {
            name: np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value
            for name, value in values.items()
        }
        # If the cache is cleared during the write, the caller still has the result in memory.
        with (
            self._report_write_errors(),
            suppress(FileNotFoundError),
            write_atomically(self._get_path(job)) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            np.savez(file, key=job.key, empty=result is None, allow_pickle=False, **arrays)

    def list_files(self) -> list[Path]:
        """List the complete and partial cache entries in ``directory``, excluding other files."""
        return [
            *self.directory.glob(_ENTRY_GLOB),
            *self.directory.glob(f".partial-*-{_ENTRY_GLOB}"),
        ]

    @contextmanager
    def _report_write_errors(self) -> Iterator[None]:
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            yield
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot store fits in {self.directory.absolute()}: {error.strerror or error}. "
                "Make the directory writable, or select another with cache=",
            ) from error

    def _get_path(self, job: Job) -> Path:
        return self.directory / f"{job.key}.npz"


def _restore_value(array: np.ndarray, field_type: object) -> Any:
    if field_type is bytes:
        return array.tobytes()
    return array.item() if array.ndim == 0 else array
