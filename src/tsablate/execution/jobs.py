"""Jobs: pure functions of their inputs, identified by a hash of inputs, parameters and code."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import Field, dataclass, fields, replace
from functools import cache, cached_property
from typing import Any, ClassVar, Protocol

from tsablate.errors import InputError, ModelError
from tsablate.execution.user_code.installed_packages import (
    check_same_environment,
    get_installed_versions,
)
from tsablate.execution.user_code.source_code import read_snapshot

# Random seeds and compiled networks are process-wide, and a cluster's worker may have threads.
_job_lock = threading.RLock()
StoreBlob = Callable[[bytes], Callable[[], bytes]]  # stores bytes and returns their reader


class JobInput(Protocol):
    """Input data of a job, loaded only on a cache miss."""

    @property
    def digest(self) -> str:
        """A hash of the data."""

    def load(self) -> Any:
        """Return the data."""


@dataclass(frozen=True)
class JobMetadata:
    """The attributes of a job that determine its scheduling order and its cache key."""

    title: str  # the job's name in messages
    module: str  # the module that computes the result; its code is part of the cache key
    libraries: tuple[str, ...] = ()  # distributions whose versions can change the result
    cost: float = 1.0  # relative run time, for ordering the jobs and estimating the remaining time
    runs_user_code: bool = False  # such jobs are the most likely to fail, so they run first


@dataclass(frozen=True, eq=False)
class Job:
    """A cacheable computation.

    Subclasses define `result_type`, `metadata`, `estimate_memory` and `compute_result`.

    Attributes
    ----------
    inputs
        Input data, and the jobs whose results this job depends on.
    result_type
        A dataclass of arrays, numbers, strings and bytes. A field with ``compare=False`` may hold
        any object: it is passed to a fused job, and is neither cached nor sent to the driver.
    is_fused
        Whether the job runs in the same task as its dependency. Its inputs must then be exactly
        one job followed by one `JobInput`.
    """

    inputs: tuple["JobInput | Job", ...]

    result_type: ClassVar[type]
    is_fused: ClassVar[bool] = False

    @cached_property
    def key(self) -> str:
        """The cache key: 32 hexadecimal digits."""
        input_keys = [
            source.key if isinstance(source, Job) else source.digest for source in self.inputs
        ]
        key_components = (input_keys, self.describe_environment(), self.get_parameters())
        return hashlib.sha256(repr(key_components).encode()).hexdigest()[:32]

    @property
    def dependencies(self) -> dict[str, "Job"]:
        """The jobs among the inputs, by key."""
        return {source.key: source for source in self.inputs if isinstance(source, Job)}

    @property
    def metadata(self) -> JobMetadata:
        """The job's title, module, libraries and relative cost."""
        raise NotImplementedError

    def describe_environment(self) -> str:
        """Describe the code and library versions in this process that the result depends on."""
        return _describe_environment(self.metadata.module, self.metadata.libraries)

    def get_parameters(self) -> object:
        """Return all other values that the result depends on. Their ``repr`` is hashed."""
        return None

    def estimate_memory(self) -> int:
        """Estimate the bytes that a worker needs to run the job."""
        raise NotImplementedError

    def compute_result(self, *inputs: Any, **unused: Any) -> Any:
        """Compute the result on a worker, where ``self.inputs`` is empty.

        The arguments follow the order of the inputs: the loaded data of each `JobInput`, and the
        result of each job.
        """
        raise NotImplementedError

    def summarize_result(self, result: Any, store_blob: StoreBlob) -> Any:
        """Return the part of ``result`` that the driver keeps in memory.

        ``store_blob`` moves large byte strings out of memory.
        """
        return result


def run_job(job: Job, environment: str, *inputs: Any) -> Any:
    """Compute the result of ``job`` on a worker.

    Parameters
    ----------
    job
        The job to run.
    environment
        The driver's ``job.describe_environment()``, which is part of the cache key.
    *inputs
        The arguments of ``job.compute_result``.

    Raises
    ------
    ServiceError
        If the worker's environment differs from ``environment``.
    ModelError
        If the job raises an exception other than `InputError` or OSError, which propagate.
    """
    check_same_environment(job.describe_environment(), environment)
    try:
        return job.compute_result(*inputs)
    except (InputError, OSError):
        raise
    except (Exception, SystemExit) as error:
        first_line = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"{job.metadata.title} failed: {type(error).__name__}: {first_line}. Check its settings"
        ) from error


def run_task(
    job: Job, environment: str, fused_job: Job | None, fused_input: Any, *inputs: Any
) -> list[Any]:
    """Run ``job``, and then the job that is fused with it, if any.

    Parameters
    ----------
    job, environment, *inputs
        As for `run_job`.
    fused_job
        A job with the same environment that takes the result of ``job`` and ``fused_input``.
    fused_input
        The loaded input data of ``fused_job``.

    Returns
    -------
    list
        The result of each job. The first has only its persisted fields.
    """
    with _job_lock:
        result = run_job(job, environment, *inputs)
        fused_results = [run_job(fused_job, environment, result, fused_input)] if fused_job else []
    transient_fields = {field.name: None for field in fields(job.result_type) if not field.compare}
    if transient_fields:
        result = replace(result, **transient_fields)
    return [result, *fused_results]


def get_persisted_fields(job: Job) -> list[Field[Any]]:
    """Return the fields of ``job.result_type`` that the cache stores."""
    return [field for field in fields(job.result_type) if field.compare]


@cache
def _describe_environment(module: str, libraries: tuple[str, ...]) -> str:
    versions = get_installed_versions(("numpy", *libraries))
    # A library's CPU-only distribution is normalised to the library's name.
    entries = {f"{name.removesuffix('-cpu')} {version}" for name, version in versions.items()}
    return f"{', '.join(sorted(entries))}, {module} {read_snapshot(module).digest[:16]}"
