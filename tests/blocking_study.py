"""A small study with a member whose fit blocks on demand, for tests that interrupt it."""

import time
from pathlib import Path

from factories import SMALL_DATA

# While the file `block_seed_N` exists, the fit of seed N waits and records its process ID.
BLOCKING_SOURCE = """
import os, pathlib, time
from sklearn.tree import ExtraTreeClassifier

class Model(ExtraTreeClassifier):
    def fit(self, x, y):
        flag = pathlib.Path({directory!r}, f"block_seed_{{self.random_state}}")
        while flag.exists():
            flag.with_name(f"blocked-{{os.getpid()}}").touch()
            time.sleep(0.05)
        self.min_samples_leaf = 50
        return super().fit(x, y)
"""
CRASHING_SOURCE = """
import os

class Model:
    def fit(self, x, y):
        os._exit(1)

    def predict_proba(self, x): ...
"""
STUDY = [
    *SMALL_DATA,
    "version=v2.3_smote",
    "window=4",
    "seeds=3",
    "tracking=false",
    "members.tree.target=blocking_member.Model",
    "weights={lstm:0,xgboost:0,lightgbm:0,tree:1}",
]


def write_member(source=BLOCKING_SOURCE):
    """Write the module of the study's member to the current directory."""
    Path("blocking_member.py").write_text(source.format(directory=str(Path.cwd())))


def set_blocked_seed(seed):
    Path(f"block_seed_{seed}").touch()


def release_blocked_seeds():
    for path in Path().glob("block_seed_*"):
        path.unlink()


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def wait_for_blocked_workers(count=1):
    """Return the process IDs of the next ``count`` workers that block."""
    for path in Path().glob("blocked-*"):  # a worker that is still blocked recreates its file
        path.unlink()
    wait_until(lambda: len(list(Path().glob("blocked-*"))) >= count)
    return [int(path.name.partition("-")[2]) for path in Path().glob("blocked-*")]
