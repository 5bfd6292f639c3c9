"""Worker pools: local processes or a Dask cluster, both with the `Executor` interface."""

import logging
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import psutil

from tsablate.config.schema import StudySettings
from tsablate.errors import ConfigError, InputError, ServiceError
from tsablate.execution.cluster_monitor import ClusterMonitor, PausedWorkerError
from tsablate.execution.interpreter import tune_interpreter
from tsablate.execution.jobs import run_task

WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # glibc would unmap each training step's buffers, and the next step would page-fault on them.
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "PYTHONWARNINGS": "ignore",
}
MIN_GROWTH_BYTES = 2**28
UNLIMITED_GROWTH_BYTES = 10**15
CONNECT_TIMEOUT_SECONDS = 10
RESUME_HINT = "Finished fits are cached: run the same command to resume."
_TLS_HINT = (
    "set the certificate paths in DASK_DISTRIBUTED__COMM__TLS__CA_FILE, "
    "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT and DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY"
)


@dataclass(frozen=True)
class WorkerPool:
    """An executor, with functions to count its workers and to share values with them."""

    executor: Executor
    count_workers: Callable[[], int]
    share_value: Callable[[Any], Any]  # returns the handle to pass to tasks instead of the value
    is_remote: bool = False  # shared values are stored in the cluster, not in this process


def start_workers(
    settings: StudySettings, job_count: int, job_bytes: int
) -> AbstractContextManager[WorkerPool]:
    """Start local workers, or connect to a Dask cluster.

    Parameters
    ----------
    settings
        ``executor`` selects the pool type, and ``workers`` limits a local pool's size.
    job_count
        The number of jobs. A local pool has at most one worker per job.
    job_bytes
        The maximum memory of one job. A local pool is limited to the available memory.

    Returns
    -------
    context manager
        Yields the pool. On exit it kills local workers, or disconnects from the cluster.
    """
    if settings.executor.name == "dask":
        return _connect_cluster(str(settings.executor.address))
    from loky import cpu_count

    available_bytes = _get_available_memory()
    max_worker_count = max(1, available_bytes // job_bytes)
    worker_count = min(settings.workers or cpu_count(), max_worker_count, job_count)
    # job_bytes includes TensorFlow, so importing it restarts a worker only if memory is low.
    surplus_bytes = available_bytes // worker_count - job_bytes
    return start_local_workers(worker_count, max(MIN_GROWTH_BYTES, min(job_bytes, surplus_bytes)))


@contextmanager
def start_local_workers(
    worker_count: int, max_growth_bytes: int = UNLIMITED_GROWTH_BYTES
) -> Iterator[WorkerPool]:
    """Start a pool of local processes, and kill them on exit.

    Parameters
    ----------
    worker_count
        The number of processes.
    max_growth_bytes
        A worker is replaced between jobs once its memory has grown by this many bytes since its
        first job. TensorFlow never releases the graphs that it traces for each network.
    """
    # Unlike multiprocessing, loky sets a worker's environment and does not rerun the user's script.
    from loky import ProcessPoolExecutor

    environment = WORKER_ENVIRONMENT | {"LOKY_MAX_MEMORY_LEAK_SIZE": str(max_growth_bytes)}
    executor = ProcessPoolExecutor(
        worker_count, initializer=_initialize_worker, initargs=(os.getpid(),), env=environment
    )
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "A worker was restarted", module="loky")
            yield WorkerPool(executor, lambda: worker_count, _get_value)
    finally:
        executor.shutdown(kill_workers=True)


def _initialize_worker(driver_pid: int) -> None:
    """Ignore SIGINT, which the driver handles, and exit when the driver terminates."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tune_interpreter()

    def monitor_driver() -> None:
        try:
            driver = psutil.Process(driver_pid)
            while driver.is_running() and driver.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        finally:
            os._exit(1)

    threading.Thread(target=monitor_driver, daemon=True).start()


def get_memory_limit() -> int:
    """Return the bytes of system memory, or a lower cgroup (v1 or v2) or SLURM RSS limit."""
    from distributed import system

    return int(system.memory_limit())


def _get_available_memory() -> int:
    remaining_bytes = get_memory_limit() - psutil.Process().memory_info().rss
    return min(psutil.virtual_memory().available, remaining_bytes)


def _connect_client(address: str) -> Any:
    from distributed import Client, Security

    try:
        security = Security()
        tls_files = security.get_tls_config_for_role("client")
        has_certificates = tls_files["ca_file"] and tls_files["cert"]
        if address.startswith(("tls://", "wss://")) and not has_certificates:
            raise ConfigError(f"executor.address={address} needs certificates: {_TLS_HINT}")
        return Client(
            address, timeout=CONNECT_TIMEOUT_SECONDS, security=security, set_as_default=False
        )
    except InputError:
        raise
    except Exception as error:  # an invalid address or certificate raises many exception types
        hint = f". For TLS, {_TLS_HINT}" if address.startswith("tls://") else ""
        raise ServiceError(
            f"cannot connect to a Dask scheduler at executor.address={address}: {error}{hint}"
        ) from None


@contextmanager
def _connect_cluster(address: str) -> Iterator[WorkerPool]:
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    def share_value(value: Any) -> Any:
        # As a task's result, the value is sent to each worker once. Unlike scattered data, it is
        # recomputed if all workers that store it terminate.
        return client.submit(_get_value, value, pure=False)

    with ExitStack() as stack, warnings.catch_warnings():
        # The client would log a traceback per broken connection, duplicating the error below.
        logger = logging.getLogger("distributed.client")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL + 1)
        client = stack.enter_context(_connect_client(address))
        warnings.filterwarnings("ignore", "Sending large graph")
        executor = client.get_executor(pure=False)
        monitor = ClusterMonitor(client, (run_task.__name__, _get_value.__name__))
        try:
            yield WorkerPool(executor, monitor.count_available_workers, share_value, is_remote=True)
        except PausedWorkerError as error:
            raise ServiceError(
                f"{error}. Restart the workers of executor.address={address}, with a higher "
                f"--memory-limit if this recurs. {RESUME_HINT}"
            ) from error
        except KilledWorker:
            raise ServiceError(
                f"a fit killed each worker that ran it: see the workers' logs. {RESUME_HINT}"
            ) from None
        except Exception as error:
            is_disconnected = isinstance(error, CancelledError | CommClosedError)
            if client.status == "running" and not is_disconnected:
                raise
            raise ServiceError(
                f"lost the connection to the Dask scheduler at executor.address={address}: "
                f"restart it. {RESUME_HINT}"
            ) from None
        finally:
            executor.shutdown(wait=False)


def _get_value(value: Any) -> Any:
    return value
