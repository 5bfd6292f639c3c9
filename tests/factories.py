"""Factories of small bars, configs, samples and studies for tests."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from unittest import mock

import numpy as np

from tsablate.config.composition.overrides import Override
from tsablate.config.composition.study_config import compose_study
from tsablate.config.schema import SyntheticSettings
from tsablate.data.synthetic import simulate_bars
from tsablate.execution.cache import JobCache
from tsablate.execution.jobs import run_task
from tsablate.execution.scheduling import JobScheduler
from tsablate.execution.workers import WorkerPool
from tsablate.preprocessing.windows import Samples
from tsablate.study.workflow import prepare_study, run_workflow

SMALL_MODELS = [
    "window=8",
    "lstm.units=[8,4]",
    "lstm.dense_units=[8,4]",
    "lstm.max_epochs=2",
    "lstm.learning_rate=0.01",
    "xgboost.max_rounds=15",
    "lightgbm.max_rounds=15",
]
SMALL_DATA = ["data=synthetic", "data.synthetic.bars=1200"]
TREES_ONLY = ["weights={lstm:0,xgboost:0.5,lightgbm:0.5}"]
POST_STUDY = [*SMALL_DATA, *SMALL_MODELS, "seeds=2"]
TINY_STUDY = [*SMALL_DATA, *SMALL_MODELS, *TREES_ONLY, "versions=[v2.3,v2.3_smote]", "seeds=2"]


def make_bars(count=1200, best_accuracy=0.6, seed=0):
    return simulate_bars(SyntheticSettings(bars=count, best_accuracy=best_accuracy, seed=seed))


def make_config(*overrides, config_dir=None):
    return compose_study([Override.from_argument(text) for text in overrides], config_dir).config


@cache
def make_version_settings(*overrides):
    """Return the settings of version v2.1 with ``overrides``."""
    return make_config("version=v2.1", *overrides).versions["v2.1"]


@dataclass(frozen=True, kw_only=True)
class SamplesWithTest(Samples):
    test: np.ndarray

    def predict_test_rows(self, member, fit):
        return member.load(fit.model)(self.table, self.test)


def make_samples(count=500, features=3, window=6, share_up=0.3, seed=0):
    """Make random features, with a label that is a noisy function of the first one."""
    random = np.random.default_rng(seed)
    table = random.normal(size=(count, features)).astype(np.float32)
    score = table[:, 0] + 0.5 * random.normal(size=count)
    labels = (score > np.quantile(score, 1 - share_up)).astype(np.float32)
    train = np.arange(window - 1, int(count * 0.7))
    validation = np.arange(int(count * 0.7), int(count * 0.85))
    test = np.arange(int(count * 0.85), count)
    return SamplesWithTest(table, labels, (False,) * features, window, train, validation, test=test)


def make_plan(*overrides):
    return prepare_study(make_config(*overrides)).plan


def fit_and_predict(evaluation, member):
    """Fit ``member`` in this process, without resampling, and return its test probabilities."""
    model = evaluation.model
    job = model.fit_jobs[member]
    inputs = (model.predict_jobs[member], model.test_pool.load(), model.training_pool.load())
    return run_task(job, job.describe_environment(), *inputs)[1].p


@contextmanager
def run_jobs_in_process():
    """Replace the worker processes with one thread, which saves their start-up of 2 to 3 seconds.

    Use it in tests whose subject is not the workers, the user's code or bitwise repeatability.
    """

    @contextmanager
    def start_thread(*arguments, **options):
        with ThreadPoolExecutor(1) as executor:
            yield WorkerPool(executor, lambda: 1, lambda value: value)

    with mock.patch("tsablate.execution.scheduling.start_workers", start_thread):
        yield


def train_study(*overrides, bars=None):
    """Run the workflow without storing or rendering. Return the record and the finished jobs."""
    config = make_config(*overrides)
    study = prepare_study(config, frames=bars)
    finished_jobs = []
    scheduler = JobScheduler(JobCache(config.study.cache))
    return run_workflow(study, scheduler, finished_jobs.append).record, finished_jobs
