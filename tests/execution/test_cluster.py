"""Studies on a Dask cluster whose workers terminate or pause. It listens on 127.0.0.1 only."""

import logging
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import psutil
import pytest
from blocking_study import (
    CRASHING_SOURCE,
    STUDY,
    release_blocked_seeds,
    set_blocked_seed,
    wait_for_blocked_workers,
    wait_until,
    write_member,
)
from factories import make_config, train_study

from tsablate.errors import ServiceError
from tsablate.execution import cluster_monitor
from tsablate.execution.workers import start_workers


def kill_blocked_worker():
    try:
        os.kill(wait_for_blocked_workers()[0], signal.SIGKILL)
    finally:
        release_blocked_seeds()


@pytest.mark.slow
def test_cluster_without_user_files_handles_worker_and_scheduler_failures(
    start_python, expected_predictions, project
):
    from distributed import Client

    worker_directory = project / "workers"
    worker_directory.mkdir()
    options = {"cwd": worker_directory, "stderr": subprocess.DEVNULL}
    flags = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    flags += ["--scheduler-file", str(project / "scheduler.json")]
    environment = os.environ | {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1"}
    scheduler = start_python(
        "-m", "distributed.cli.dask_scheduler", "--port", "0", *flags, env=environment, **options
    )

    def start_worker():
        command = ["-m", "distributed.cli.dask_worker", "--nthreads=1", "--no-nanny"]
        return start_python(*command, *flags, **options)

    processes = [scheduler, start_worker(), start_worker()]
    wait_until(Path("scheduler.json").exists)
    with Client(scheduler_file="scheduler.json", set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
        address = client.scheduler.address
        assert all("//127.0.0.1:" in name for name in (address, *client.nthreads()))
    sockets = [socket for process in processes for socket in process.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    overrides = [*STUDY, "executor=dask", f"executor.address={address}"]

    # One worker is killed during a fit.
    write_member()
    set_blocked_seed(2)
    with ThreadPoolExecutor(1) as background:
        kill = background.submit(kill_blocked_worker)
        record, _ = train_study(*overrides)
        kill.result()
    pd.testing.assert_frame_equal(record.predictions, expected_predictions, check_exact=True)
    assert not list(worker_directory.rglob("*.npz"))

    # A fit terminates every worker that runs it.
    start_worker()
    write_member(CRASHING_SOURCE)
    with pytest.raises(ServiceError, match="killed each worker") as caught:
        train_study(*overrides, "seeds=1")
    assert "memory" not in str(caught.value)

    # The scheduler is killed. A subprocess shows everything that Dask logs to standard error.
    write_member()
    set_blocked_seed(0)
    start_worker()
    study = start_python("-m", "tsablate", "study", *overrides, "seeds=1", "cache=other")
    wait_for_blocked_workers()
    scheduler.kill()
    stderr = study.communicate(timeout=120)[1]
    assert study.returncode == 2, stderr
    assert len(stderr.splitlines()) < 5, stderr
    assert f"Dask scheduler at executor.address={address}" in stderr


@pytest.fixture
def cluster(monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr(cluster_monitor, "PAUSE_TIMEOUT_SECONDS", 0.5)
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    ) as local_cluster:
        yield local_cluster


def connect_pool(cluster):
    config = make_config("executor=dask", f"executor.address={cluster.scheduler_address}")
    return start_workers(config.study, 1, 1)


def simulate_memory_pressure(worker):
    """Reduce the worker's memory limit, so that Dask's memory monitor pauses it."""
    worker.memory_manager.memory_limit = psutil.Process().memory_info().rss // 2


def poll_until(pool, condition):
    wait_until(lambda: condition(pool.count_workers()), timeout=60)


@pytest.mark.slow
def test_work_continues_until_every_worker_is_paused(cluster):
    with connect_pool(cluster) as pool:
        assert pool.count_workers() == 2
        simulate_memory_pressure(cluster.workers[0])
        poll_until(pool, lambda worker_count: worker_count == 1)
        future = pool.executor.submit(time.sleep, 2 * cluster_monitor.PAUSE_TIMEOUT_SECONDS)
        poll_until(pool, lambda _: future.done())
    simulate_memory_pressure(cluster.workers[1])
    with pytest.raises(ServiceError, match="--memory-limit"), connect_pool(cluster) as pool:
        poll_until(pool, lambda _: False)


@pytest.mark.slow
def test_task_queued_on_paused_worker_raises(cluster):
    from distributed import Client, Event

    def run_task():
        return None

    worker = cluster.workers[0]
    with Client(cluster, set_as_default=False) as client:
        release = Event(client=client)
        futures = [client.submit(lambda event: event.wait(60), release, workers=[worker.address])]
        with pytest.raises(ServiceError, match=worker.address), connect_pool(cluster) as pool:
            poll_until(pool, lambda _: worker.state.executing)
            futures.append(client.submit(run_task, workers=[worker.address]))
            poll_until(pool, lambda _: worker.state.ready)
            simulate_memory_pressure(worker)
            poll_until(pool, lambda worker_count: worker_count == 1)
            # There is no error while the paused worker still executes a task.
            deadline = time.monotonic() + 3 * cluster_monitor.PAUSE_TIMEOUT_SECONDS
            poll_until(pool, lambda _: time.monotonic() > deadline)
            release.set()
            poll_until(pool, lambda _: False)
        assert release.is_set()
