import compileall
import contextlib
import os
import signal
from pathlib import Path

import pytest
from filelock import FileLock

import tsablate
from tsablate.execution.interpreter import tune_interpreter

# As on the command line, before NumPy is imported.
tune_interpreter()
os.environ.pop("MLFLOW_TRACKING_URI", None)
# A background shell job ignores SIGINT, and the subprocesses of tests would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    # With PYTHONDONTWRITEBYTECODE set, every subprocess would compile the package again.
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(Path(tsablate.__file__).parent, quiet=2)


def pytest_collection_modifyitems(items):
    # xdist distributes whole files. With the short ones last, its workers finish together.
    slow_paths = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow_paths)


@pytest.fixture(scope="session")
def post_study(tmp_path_factory):
    """Train the default six versions with small models, once. Do not modify their directory."""
    import factories

    from tsablate.storage.study_directory import read_record

    base = tmp_path_factory.getbasetemp()
    # Each xdist worker has a subdirectory of a common base directory.
    project = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "post_study"
    project.mkdir(exist_ok=True)
    with FileLock(project.with_suffix(".lock")), contextlib.chdir(project):
        if not (project / "study").exists():
            tsablate.run_study([*factories.POST_STUDY, "out=study"])
    return read_record(project / "study")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Change to an empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
