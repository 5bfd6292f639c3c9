"""Run a command's MLflow calls in a worker process, or in this process if there is no worker.

This module imports neither MLflow nor pandas, so the worker can start before they are loaded.
"""

import importlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from tsablate.errors import ServiceError
from tsablate.execution.workers import start_local_workers
from tsablate.tracking.notes import RunNotes

if TYPE_CHECKING:
    from tsablate.study.record import StudyRecord

# Large and never logged, so their rows are not sent to the worker.
_UNLOGGED_TABLES = ("bars", "predictions", "baseline_predictions")


class RunLoggingError(ServiceError):
    """The MLflow store was opened, but logging a study to it failed."""


class Tracker:
    """Logs studies to MLflow.

    Parameters
    ----------
    enabled
        If false, every method is a no-op.
    worker
        The executor from `start_mlflow_worker`, which starts to open the store immediately.
        Without it, or once its process has terminated, MLflow is called in this process.
    """

    def __init__(self, enabled: bool, worker: Executor | None = None) -> None:
        self._enabled = enabled
        self._worker = worker if enabled else None
        self._wait_for_store = cache(self._submit_with_fallback(_check_store))

    def check_store(self) -> None:
        """Raise `ServiceError` if the store cannot be opened for writing."""
        if self._enabled:
            self._wait_for_store()

    @contextmanager
    def log_study(self, record: "StudyRecord", directory: Path, notes: RunNotes) -> Iterator[None]:
        """Log a study. A worker logs its runs and models while the block writes the report.

        Parameters
        ----------
        record
            The finished study.
        directory
            Contains the study's tables and models. Its files are uploaded after the block.
        notes
            The text of the runs' descriptions.

        Raises
        ------
        ServiceError
            If the store cannot be opened.
        RunLoggingError
            If the block completed and the store was opened, but logging failed.
        """
        if not self._enabled:
            yield
            return
        from tsablate.tracking.runs import finish_logging, start_logging

        record = replace(record, **{name: getattr(record, name)[:0] for name in _UNLOGGED_TABLES})
        wait_for_runs = self._submit_with_fallback(start_logging, record, directory, notes)
        with self._cancel_on_error(directory):
            yield
        # Checked after the block, as the worker may still be opening the store. A failure skips
        # the abort, which would wait for an unreachable server's timeout a second time.
        self.check_store()
        with self._cancel_on_error(directory):
            try:
                wait_for_runs()
                self._submit_task(finish_logging, directory)()
            except Exception as error:
                raise RunLoggingError(str(error)) from error

    @contextmanager
    def _cancel_on_error(self, directory: Path) -> Iterator[None]:
        """Terminate the study's open runs if the block raises."""
        from tsablate.tracking.runs import finish_logging

        try:
            yield
        except BaseException as error:
            # The original exception may not be picklable.
            cause = RuntimeError() if isinstance(error, Exception) else KeyboardInterrupt()
            # If the worker has terminated, the next `open_store` terminates the runs.
            with suppress(type(cause), BrokenExecutor):
                self._submit_task(finish_logging, directory, cause)()
            raise

    def _submit_task(self, task: Callable[..., None], *arguments: object) -> Callable[[], None]:
        """Return a function that waits for ``task`` or, without a worker, runs it."""
        if self._worker is None:
            return partial(task, *arguments)
        return self._worker.submit(task, *arguments).result

    def _submit_with_fallback(
        self, task: Callable[..., None], *arguments: object
    ) -> Callable[[], None]:
        """Submit ``task``, falling back to this process if the worker has terminated."""
        try:
            return self._submit_task(task, *arguments)
        except BrokenExecutor:
            self._worker = None
            return self._submit_task(task, *arguments)


@contextmanager
def start_mlflow_worker(enabled: bool) -> Iterator[Executor | None]:
    """Start a worker process that performs the slow MLflow import concurrently with data loading.

    Yields
    ------
    Executor or None
        The worker to pass to `Tracker`, or None if ``enabled`` is false.
    """
    if not enabled:
        yield None
        return
    existing_threads = set(threading.enumerate())
    try:
        with start_local_workers(1) as workers:
            workers.executor.submit(_import_mlflow)
            yield workers.executor
    finally:
        # loky's feeder thread releases its semaphores on exit; join it to avoid a leak warning.
        for thread in set(threading.enumerate()) - existing_threads:
            if thread.name == "QueueFeederThread":
                thread.join(timeout=1)


def _import_mlflow() -> None:
    importlib.import_module("tsablate.tracking.runs")
    from tsablate.tracking.store import suppress_mlflow_logs

    with suppress_mlflow_logs():
        importlib.import_module("mlflow.store.tracking.sqlalchemy_store")


def _check_store() -> None:
    from tsablate.tracking.store import locate_store, open_store

    with open_store(locate_store()):
        pass
