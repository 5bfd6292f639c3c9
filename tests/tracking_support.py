"""Helpers of the MLflow tracking tests."""

import shutil

from tsablate.report.headline import build_run_notes
from tsablate.tracking.tracker import Tracker

# Of the fixture `small_study`: 2 versions, each with 2 seeds and a logged model.
SMALL_MODEL_COUNT = 2
SMALL_RUN_COUNT = 1 + 2 + 2 * 2


def log_study(record, directory):
    """Log a study whose files are already in ``directory``, without a worker."""
    with Tracker(enabled=True).log_study(record, directory, build_run_notes(record)):
        pass


def check_store():
    Tracker(enabled=True).check_store()


def copy_store(record, working_directory):
    """Copy the MLflow store that ``record`` was logged to."""
    shutil.copytree(record.folder.parent / "mlruns", working_directory / "mlruns")
