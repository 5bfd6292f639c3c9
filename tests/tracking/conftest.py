import contextlib
import dataclasses
import shutil

import factories
import pytest
from tracking_support import check_store, copy_store

import tsablate
from tsablate.storage.study_directory import read_record


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Create an ``mlruns/`` without runs, to be copied: MLflow's migrations take seconds."""
    directory = tmp_path_factory.mktemp("empty_store")
    with contextlib.chdir(directory):
        check_store()
    return directory / "mlruns"


@pytest.fixture(scope="session")
def small_study(tmp_path_factory, empty_store):
    """Run and log a study of two tree-only versions. Its directory and store are read-only."""
    directory = tmp_path_factory.mktemp("small_study")
    shutil.copytree(empty_store, directory / "mlruns")
    with contextlib.chdir(directory), factories.run_jobs_in_process():
        tsablate.run_study([*factories.TINY_STUDY, "workers=1", "out=study"])
    return read_record(directory / "study")


@pytest.fixture
def study(small_study, project):
    """Copy `small_study` and its store to the working directory."""
    copy_store(small_study, project)
    directory = shutil.copytree(small_study.folder, project / "study")
    return dataclasses.replace(small_study, folder=directory)
