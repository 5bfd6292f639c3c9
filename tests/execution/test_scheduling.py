"""The order of jobs, and the errors of jobs and workers.

The job classes are defined inside functions, so that they are pickled by value.
"""

import os
import signal
from dataclasses import dataclass

import pytest
from factories import make_config

from tsablate import errors
from tsablate.execution.cache import JobCache
from tsablate.execution.jobs import Job, JobMetadata, run_job, run_task
from tsablate.execution.scheduling import MAX_ATTEMPTS, JobScheduler
from tsablate.execution.workers import start_local_workers


def make_job(function):
    """Return a job without inputs that calls ``function``."""

    class FunctionJob(Job):
        metadata = JobMetadata("example job", "tsablate.arrays")

        def estimate_memory(self):
            return 1

        def compute_result(self):
            return function()

    return FunctionJob(())


def test_jobs_run_after_their_dependencies_and_only_once(tmp_path):
    @dataclass
    class Number:
        value: int
        digest = property(lambda self: str(self.value))

        def load(self):
            return self

    class SumJob(Job):
        result_type = Number
        metadata = JobMetadata("sum", "tsablate.arrays")

        def estimate_memory(self):
            return 1

        def compute_result(self, *numbers):
            return Number(sum(number.value for number in numbers))

    root = SumJob((Number(1), Number(2)))
    left = SumJob((root, Number(10)))
    right = SumJob((root, root))
    total = SumJob((left, right, SumJob((Number(1), Number(2)))))
    settings = make_config("workers=2").study
    scheduler = JobScheduler(JobCache(tmp_path))
    finished_jobs = []
    scheduler.run_jobs([total], settings, finished_jobs.append)
    assert scheduler[total].value == 22
    assert len(finished_jobs) == 4

    added = SumJob((total, left))
    scheduler.run_jobs([total, added], settings, finished_jobs.append)
    assert scheduler[added].value == 35
    assert finished_jobs[4:] == [added]
    assert JobScheduler(JobCache(tmp_path)).find_pending_jobs([root, added]) == []


@pytest.mark.parametrize("is_sigkill", [False, True])
def test_job_that_terminates_every_worker_raises_after_the_last_attempt(is_sigkill, tmp_path):
    def terminate_worker():
        (tmp_path / f"attempt-{os.getpid()}").touch()
        if is_sigkill:
            os.kill(os.getpid(), signal.SIGKILL)
        os._exit(1)

    scheduler = JobScheduler(JobCache(tmp_path))
    with pytest.raises(errors.ServiceError, match="example job") as caught:
        scheduler.run_jobs([make_job(terminate_worker)], make_config("workers=1").study, print)
    assert ("SIGKILL" if is_sigkill else "EXIT(1)") in str(caught.value)
    assert ("memory" in str(caught.value)) == is_sigkill
    assert len(list(tmp_path.glob("attempt-*"))) == MAX_ATTEMPTS


def test_exception_keeps_its_class_across_processes():
    error_types = [errors.ConfigError, errors.DataError, errors.LeakageError, errors.ModelError]
    error_types += [errors.StorageError, errors.ServiceError, FileNotFoundError]
    expected_types = {error_type: error_type for error_type in error_types}
    expected_types[KeyError] = errors.ModelError
    with start_local_workers(1) as pool:
        for raised_type, expected_type in expected_types.items():

            def raise_error(raised_type=raised_type):
                raise raised_type("window=3")

            job = make_job(raise_error)
            future = pool.executor.submit(run_task, job, job.describe_environment(), None, None)
            assert type(future.exception(timeout=120)) is expected_type
            assert "window=3" in str(future.exception())


def test_worker_with_other_library_versions_rejects_the_job():
    with pytest.raises(errors.ServiceError, match=r"xgboost 0\.1"):
        run_job(make_job(dict), "xgboost 0.1")
