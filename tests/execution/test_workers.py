"""The size and the memory limits of the local worker pool."""

import os
import subprocess
import sys
import time

import psutil
import pytest
from factories import make_config

from tsablate.execution.workers import start_workers

MIB = 2**20


@pytest.mark.slow
def test_worker_is_replaced_only_after_it_exceeds_its_growth_limit(recwarn):
    def allocate_memory(byte_count):
        vars(sys).setdefault("leaked_blocks", []).append(b"x" * byte_count)
        time.sleep(1.1 if byte_count else 0)  # loky checks at most once per second
        return os.getpid()

    with start_workers(make_config("workers=1").study, 4, 300 * MIB) as pool:
        pids = [
            pool.executor.submit(allocate_memory, size * MIB).result(timeout=120)
            for size in (0, 200, 200, 0)
        ]
    assert pids[0] == pids[1] == pids[2] != pids[3]
    assert not recwarn.list


def test_available_memory_respects_the_rss_limit_of_slurm():
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_RSS, (2**30, 2**30))\n"
        "from tsablate.execution import workers; print(workers._get_available_memory())"
    )
    assert 0 < int(subprocess.check_output([sys.executable, "-c", script])) < 2**30


@pytest.mark.parametrize(
    ("job_bytes", "expected"),
    [(MIB, 4), (psutil.virtual_memory().total, 1)],
    ids=["small_job", "large_job"],
)
def test_worker_count_is_limited_by_memory(job_bytes, expected):
    with start_workers(make_config("workers=4").study, 10, job_bytes) as pool:
        assert pool.count_workers() == expected
