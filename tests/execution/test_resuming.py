"""Interrupted studies and corrupt cache entries must not change the predictions."""

import errno
import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from blocking_study import (
    STUDY,
    release_blocked_seeds,
    set_blocked_seed,
    wait_for_blocked_workers,
    wait_until,
    write_member,
)
from factories import TINY_STUDY, make_plan, run_jobs_in_process, train_study

from tsablate.cli.arguments import main
from tsablate.execution.cache import MISSING, JobCache
from tsablate.execution.scheduling import JobScheduler
from tsablate.study.jobs import FitJob

pytestmark = pytest.mark.slow
COMMAND = ["-m", "tsablate", "study", *STUDY, "workers=1"]


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def get_member_seeds(jobs):
    return {job.seed for job in jobs if isinstance(job, FitJob) and job.code}


def test_interrupted_study_leaves_no_process_and_resumes(start_python, expected_predictions):
    write_member()
    jobs = make_plan(*STUDY).jobs
    # The first run fits seed 0 before it blocks on seed 1, and the second run fits seed 2.
    for signal_number, pending_seeds in ((signal.SIGINT, {1, 2}), (signal.SIGKILL, {1})):
        set_blocked_seed(1)
        study = start_python(*COMMAND, "out=study")
        wait_for_blocked_workers()
        children = study.children(recursive=True)
        if signal_number == signal.SIGINT:
            os.killpg(study.pid, signal.SIGINT)  # Ctrl-C signals the whole process group
            stderr = study.communicate()[1]
            assert study.returncode == 130
            assert "Traceback" not in stderr
        else:
            study.kill()
        wait_until(lambda children=children: all(map(has_exited, children)))
        assert not Path("study").exists()
        pending_jobs = JobScheduler(JobCache(".tsablate-cache")).find_pending_jobs(jobs)
        assert get_member_seeds(pending_jobs) == pending_seeds
        release_blocked_seeds()

    record, finished_jobs = train_study(*STUDY, "workers=1")
    assert get_member_seeds(finished_jobs) == {1}
    pd.testing.assert_frame_equal(record.predictions, expected_predictions, check_exact=True)


def test_killed_worker_is_replaced_while_two_studies_share_the_cache(
    start_python, expected_predictions
):
    write_member()
    set_blocked_seed(2)
    studies = [start_python(*COMMAND), start_python(*COMMAND)]
    os.kill(wait_for_blocked_workers(2)[0], signal.SIGKILL)
    release_blocked_seeds()
    for study in studies:
        stderr = study.communicate()[1]
        assert study.returncode == 0, stderr
        assert "Traceback" not in stderr
    directories = list(Path("outputs").iterdir())
    assert len(directories) == 2
    for directory in directories:
        predictions = pd.read_parquet(directory / "predictions.parquet")
        pd.testing.assert_frame_equal(predictions, expected_predictions, check_exact=True)


def test_full_disk_and_corrupt_entries_rerun_only_the_affected_jobs(project, monkeypatch, capsys):
    original_savez = np.savez
    written_files = []

    def save_until_disk_is_full(file, **arrays):
        if len(written_files) == 5:
            file.write(b"partial")
            raise OSError(errno.ENOSPC, "No space left on device")
        original_savez(file, **arrays)
        written_files.append(file)

    with monkeypatch.context() as patch, run_jobs_in_process():
        patch.setattr(np, "savez", save_until_disk_is_full)
        assert main(["study", *TINY_STUDY, "workers=1", "tracking=false", "out=study"]) == 1
    stderr = capsys.readouterr().err
    assert f"{project / '.tsablate-cache'}: No space left on device" in stderr
    assert "cache=. Finished fits" in stderr
    cache = JobCache(".tsablate-cache")
    plan = make_plan(*TINY_STUDY)
    assert len(cache.list_files()) == 5
    assert not Path("study").exists()
    with run_jobs_in_process():
        original, finished_jobs = train_study(*TINY_STUDY, "workers=1")
    assert len(finished_jobs) == len(plan.jobs) - 5

    corrupt_jobs = [
        plan.fold_evaluations[-1].fit_jobs["xgboost"],
        plan.fold_evaluations[0].fit_jobs["lightgbm"],
    ]
    truncated_path, bit_flipped_path = (cache.directory / f"{job.key}.npz" for job in corrupt_jobs)
    truncated_path.write_bytes(truncated_path.read_bytes()[:-100])
    content = bytearray(bit_flipped_path.read_bytes())
    content[len(content) // 2] ^= 1
    bit_flipped_path.write_bytes(content)
    assert [cache.load_result(job) for job in corrupt_jobs] == [MISSING, MISSING]
    repaired, finished_jobs = train_study(*TINY_STUDY, "workers=2")
    assert {job.key for job in finished_jobs} == {job.key for job in corrupt_jobs}
    pd.testing.assert_frame_equal(repaired.predictions, original.predictions, check_exact=True)

    (cache.directory / "unrelated.npz").touch()
    for arguments in (["cache"], ["cache", "--clear"]):
        assert main(arguments) == 0
        assert f" {len(plan.jobs)} entries" in capsys.readouterr().out
    assert [path.name for path in cache.directory.iterdir()] == ["unrelated.npz"]
