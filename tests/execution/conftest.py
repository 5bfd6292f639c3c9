import contextlib
import os
import signal
import subprocess
import sys

import psutil
import pytest
from blocking_study import STUDY, write_member
from factories import train_study


@pytest.fixture(scope="session")
def expected_predictions(tmp_path_factory):
    """Return the predictions of the blocking study when nothing interrupts it."""
    with contextlib.chdir(tmp_path_factory.mktemp("uninterrupted")):
        write_member()
        return train_study(*STUDY, "workers=1")[0].predictions


@pytest.fixture
def start_python(project):
    """Yield a function that starts Python in a process group that is killed after the test."""
    processes = []

    def start_process(*arguments, **options):
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, *arguments]
        processes.append(psutil.Popen(command, start_new_session=True, **defaults | options))
        return processes[-1]

    yield start_process
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
