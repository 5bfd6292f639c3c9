"""Users' classifiers that take whole windows."""

from pathlib import Path

import factories
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tsablate.config.schema import ClassifierSettings, ResamplerSettings
from tsablate.errors import InputError, LeakageError
from tsablate.execution.user_code.source_code import reload_user_code
from tsablate.models import classifier
from tsablate.models.registry import create_adapter
from tsablate.preprocessing.resampling.resamplers import resample_training_rows
from tsablate.preprocessing.windows import TrainingSet

SAMPLES = factories.make_samples(share_up=0.2)
SOURCE = """
import numpy as np

class Linear:
    def fit(self, x, y):
        assert x.ndim == 3 and len(x) == len(y)
        self.slopes = (x[y == 1].mean(0) - x[y == 0].mean(0)).ravel()
    def predict_proba(self, x):
        p = 1 / (1 + np.exp(-x.reshape(len(x), -1) @ self.slopes))
        return np.c_[1 - p, p]

class Lookahead(Linear):
    def predict_proba(self, x):
        return super().predict_proba(np.roll(x, -1, axis=0))
"""


@pytest.fixture(autouse=True)
def _write_module(project):
    Path("my_classifiers.py").write_text(SOURCE)


def make_adapter(name):
    target = f"my_classifiers.{name}"
    reload_user_code(target)
    return create_adapter(ClassifierSettings(target=target, input="window"))


@pytest.mark.parametrize("name", ["smote", "adasyn", "smote_enn", "random_over", "random_under"])
def test_classifier_fits_resampled_windows_and_predicts_in_batches(name, monkeypatch):
    adapter = make_adapter("Linear")
    resampled = resample_training_rows(SAMPLES, ResamplerSettings(name=name), 0)
    fit = adapter.fit(TrainingSet(SAMPLES, resampled, False), 0)
    p = SAMPLES.predict_test_rows(adapter, fit)
    assert roc_auc_score(SAMPLES.labels[SAMPLES.test], p) > 0.8
    monkeypatch.setattr(classifier, "MAX_BYTES_PER_CALL", 1)
    assert len(p) > classifier.MIN_ROWS_PER_CALL
    np.testing.assert_allclose(SAMPLES.predict_test_rows(adapter, fit), p, atol=1e-6)


def test_classifier_that_reads_the_next_window_is_rejected():
    with pytest.raises(LeakageError, match=r"my_classifiers\.Lookahead"):
        make_adapter("Lookahead").fit(TrainingSet(SAMPLES, None, False), 0)


def test_windows_that_exceed_the_memory_limit_are_rejected(monkeypatch):
    monkeypatch.setattr("tsablate.study.plan.get_memory_limit", lambda: 10**9)
    with pytest.raises(InputError, match=r"custom .* \d+ GB.* window"):
        factories.make_plan(
            *factories.SMALL_DATA,
            "data.synthetic.bars=12000",
            "version=v2.1",
            "seeds=1",
            "window=2000",
            "members.custom={target:my_classifiers.Linear,input:window}",
            "weights={lstm:0,xgboost:0,lightgbm:0,custom:1}",
        )
