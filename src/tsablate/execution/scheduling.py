"""Run the uncached jobs in dependency order, and cache each result on completion."""

import re
import tempfile
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, cast

from tsablate.config.schema import StudySettings
from tsablate.errors import ServiceError
from tsablate.execution.cache import MISSING, JobCache
from tsablate.execution.jobs import Job, JobInput, run_task
from tsablate.execution.workers import RESUME_HINT, WorkerPool, start_workers

MAX_ATTEMPTS = 3  # consecutive pools that raise BrokenExecutor before any job finishes
MAX_CACHED_INPUTS = 2  # loaded in the driver process
MAX_IN_MEMORY_BLOB_BYTES = 2**26

JobCallback = Callable[[Job], None]


class _SpooledBlobStore:
    """Byte strings in a spooled temporary file, since the cache may be cleared during a study."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MAX_IN_MEMORY_BLOB_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __call__(self, content: bytes) -> Callable[[], bytes]:
        offset = self._file.seek(0, 2)
        size = self._file.write(content)

        def read_blob() -> bytes:
            self._file.seek(offset)
            return self._file.read(size)

        return read_blob


class _InputLoader:
    """Loads inputs on demand. A cluster receives each input once and stores it until last use."""

    def __init__(self, jobs: Iterable[Job], pool: WorkerPool) -> None:
        self._pool = pool
        self._remaining_uses = Counter(
            source.digest for job in jobs for source in job.inputs if not isinstance(source, Job)
        )
        self._handles: dict[str, Any] = {}  # by digest, least recently used first

    def acquire_input(self, data: JobInput) -> Any:
        if (handle := self._handles.pop(data.digest, MISSING)) is MISSING:
            handle = self._pool.share_value(data.load())
        self._remaining_uses[data.digest] -= 1
        if self._remaining_uses[data.digest]:
            self._handles[data.digest] = handle
        if not self._pool.is_remote and len(self._handles) > MAX_CACHED_INPUTS:
            del self._handles[next(iter(self._handles))]
        return handle


class JobScheduler:
    """Runs jobs and keeps a summary of each result, which ``scheduler[job]`` returns.

    `run_jobs` may be called any number of times.

    Parameters
    ----------
    cache
        The persistent store of job results.
    """

    def __init__(self, cache: JobCache) -> None:
        self._cache = cache
        self._store_blob = _SpooledBlobStore()
        self._summaries: dict[str, Any] = {}  # by job key
        self._keep_alive = False
        self._pool_stack = ExitStack()
        # (pool, job count, bytes per job): the last two are the arguments of start_workers.
        self._idle_pool: tuple[WorkerPool, int, int] | None = None

    def __getitem__(self, job: Job) -> Any:
        return self._summaries[job.key]

    @contextmanager
    def keep_workers_alive(self) -> Iterator[None]:
        """Reuse the workers across `run_jobs` calls: start-up can take longer than the jobs."""
        self._keep_alive = True
        try:
            yield
        finally:
            self._keep_alive = False
            self._idle_pool = None
            self._pool_stack.close()

    def find_pending_jobs(self, jobs: Iterable[Job]) -> list[Job]:
        """Load the cached results of ``jobs``, and return the uncached jobs, deduplicated."""
        jobs_by_key = {job.key: job for job in jobs}
        for key, job in jobs_by_key.items():
            if key in self._summaries:
                continue
            if (result := self._cache.load_result(job)) is not MISSING:
                self._summaries[key] = job.summarize_result(result, self._store_blob)
        return [job for key, job in jobs_by_key.items() if key not in self._summaries]

    def run_jobs(self, jobs: Iterable[Job], settings: StudySettings, on_done: JobCallback) -> None:
        """Run the uncached jobs and their dependencies. A broken worker pool is restarted.

        Parameters
        ----------
        jobs
            The jobs whose results are required.
        settings
            Its ``executor`` and ``workers`` select the pool type and size.
        on_done
            Called with each job that finishes.

        Raises
        ------
        ServiceError
            If `MAX_ATTEMPTS` consecutive pools fail before finishing a job, or a cluster fails.
        InputError
            If a job raises it. The subclass is preserved.
        """
        while jobs := self.find_pending_jobs(jobs):
            # Imported here because it takes about 50 ms, and a cached study starts no workers.
            from tenacity import Retrying, retry_if_exception_cause_type, stop_after_attempt

            is_broken = retry_if_exception_cause_type(BrokenExecutor)
            retry = Retrying(retry=is_broken, stop=stop_after_attempt(MAX_ATTEMPTS), reraise=True)
            retry(self._run_on_pool, jobs, settings, on_done)

    def _run_on_pool(self, jobs: list[Job], settings: StudySettings, on_done: JobCallback) -> None:
        """Run ``jobs`` on one pool. Its failure is an error only if no job has finished on it."""
        finished_count = len(self._summaries)
        running_tasks: dict[Future[Any], list[Job]] = {}
        job_bytes = max(job.estimate_memory() for job in jobs)
        try:
            with self._acquire_pool(settings, len(jobs), job_bytes) as pool:
                self._dispatch_jobs(jobs, pool, running_tasks, on_done)
        except BrokenExecutor as error:
            if len(self._summaries) == finished_count:
                titles = sorted({job.metadata.title for job, *_ in running_tasks.values()})
                raise ServiceError(
                    f"workers terminate repeatedly while running {' or '.join(titles) or 'a job'}: "
                    f"{_describe_worker_exit(error)}. {RESUME_HINT}"
                ) from error

    @contextmanager
    def _acquire_pool(
        self, settings: StudySettings, job_count: int, job_bytes: int
    ) -> Iterator[WorkerPool]:
        pool, max_job_count, max_job_bytes = self._idle_pool or (None, 0, 0)
        self._idle_pool = None
        with self._pool_stack as stack:
            if pool is None or job_count > max_job_count or job_bytes > max_job_bytes:
                stack.close()
                pool = stack.enter_context(start_workers(settings, job_count, job_bytes))
                max_job_count = job_count
                max_job_bytes = job_bytes
            yield pool
            if self._keep_alive:
                self._idle_pool = (pool, max_job_count, max_job_bytes)
                self._pool_stack = stack.pop_all()

    def _dispatch_jobs(
        self,
        jobs: list[Job],
        pool: WorkerPool,
        running_tasks: dict[Future[Any], list[Job]],
        on_done: JobCallback,
    ) -> None:
        # The longest jobs run first, so that all workers finish at about the same time.
        jobs = sorted(
            self._add_dependencies(jobs),
            key=lambda job: (not job.metadata.runs_user_code, -job.metadata.cost),
        )
        pending_jobs = {job.key: job for job in jobs if job.key not in self._summaries}
        dependents: dict[str, list[Job]] = defaultdict(list)  # by the key of their dependency
        for job in pending_jobs.values():
            for key in job.dependencies:
                dependents[key].append(job)
        # dependency_results[job key][dependency key] is the handle of the dependency's result.
        dependency_results: dict[str, dict[str, Any]] = defaultdict(dict)
        loader = _InputLoader(pending_jobs.values(), pool)

        def is_leaf_task(job: Job) -> bool:
            return all(dependent.is_fused for dependent in dependents.get(job.key, ()))

        ready_jobs = (job for job in jobs if not job.dependencies or job.key not in pending_jobs)
        queue = deque(sorted(ready_jobs, key=is_leaf_task))

        def finish_job(job: Job, result: Any) -> None:
            if job.key not in self._summaries:
                self._summaries[job.key] = job.summarize_result(result, self._store_blob)
                on_done(job)
            blocked_jobs = dependents.pop(job.key, [])
            handle = pool.share_value(result) if blocked_jobs else None
            for dependent in reversed(blocked_jobs):
                dependency_results[dependent.key][job.key] = handle
                if len(dependency_results[dependent.key]) == len(dependent.dependencies):
                    queue.appendleft(dependent)  # depth first, to limit the results in memory

        def start_job(job: Job) -> None:
            results = dependency_results.pop(job.key, {})
            # Another process may have cached the result since the last lookup.
            if (result := self._cache.load_result(job)) is not MISSING:
                finish_job(job, result)
                return
            if job.key not in pending_jobs:  # its cache entry was deleted: run_jobs reschedules it
                del self._summaries[job.key]
                return
            inputs = [
                results[source.key] if isinstance(source, Job) else loader.acquire_input(source)
                for source in job.inputs
            ]
            task_jobs = [job]
            fused_arguments: tuple[Job | None, Any] = (None, None)
            if fused_job := next(
                (other_job for other_job in dependents.get(job.key, ()) if other_job.is_fused), None
            ):
                dependents[job.key].remove(fused_job)
                task_jobs.append(fused_job)
                fused_input = loader.acquire_input(cast(JobInput, fused_job.inputs[1]))
                fused_arguments = (replace(fused_job, inputs=()), fused_input)
            environment = job.describe_environment()
            future = pool.executor.submit(
                run_task, replace(job, inputs=()), environment, *fused_arguments, *inputs
            )
            running_tasks[future] = task_jobs

        while queue or running_tasks:
            worker_count = pool.count_workers()
            while queue and len(running_tasks) < worker_count:
                start_job(queue.popleft())
            # The timeout refreshes worker_count, so that new cluster workers receive jobs.
            done_futures, _ = wait(running_tasks, timeout=5, return_when=FIRST_COMPLETED)
            for future in sorted(done_futures, key=lambda future: future.exception() is not None):
                for result, job in zip(future.result(), running_tasks.pop(future), strict=True):
                    self._cache.store_result(job, result)
                    finish_job(job, result)

    def _add_dependencies(self, jobs: list[Job]) -> list[Job]:
        """Add the transitive dependencies, except those of finished jobs, which are cached."""
        unfinished_jobs = (job for job in jobs if job.key not in self._summaries)
        dependencies = [
            dependency for job in unfinished_jobs for dependency in job.dependencies.values()
        ]
        if dependencies:
            jobs = jobs + self._add_dependencies(dependencies)
        return list({job.key: job for job in jobs}.values())


def _describe_worker_exit(error: BrokenExecutor) -> str:
    # loky reports the exit codes only in its message.
    exit_codes = re.search(r"exit codes of the workers are \{(.+)\}", str(error))
    if exit_codes is None:
        return str(error).partition(". ")[0]
    if "SIGKILL" in exit_codes[1]:
        return "they receive SIGKILL, which the system sends when out of memory. Try workers=1"
    return f"their exit code is {exit_codes[1]}, so the job's code crashes or exits"
