"""Users' Keras networks."""

from pathlib import Path

import factories
import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from tsablate.config.schema import NetworkSettings
from tsablate.errors import LeakageError, ModelError
from tsablate.execution.user_code.source_code import reload_user_code
from tsablate.models.registry import create_adapter
from tsablate.preprocessing.windows import TrainingSet

STUDY = [*factories.SMALL_DATA, "seeds=1", "window=6"]
SAMPLES = factories.make_samples(share_up=0.2)
SOURCE = """
import keras
from keras import layers as L

class SubtractBatchMean(L.Layer):
    def call(self, x):
        return x - keras.ops.mean(x, axis=0)

class Scale(L.Layer):
    def __init__(self, factor=1.0, **options):
        super().__init__(**options)
        self.factor = factor
    def call(self, x):
        return x * self.factor

class ScaleWithoutConfig(Scale):
    def get_config(self):
        return {"name": self.name}

def build(shape, *hidden, activation="sigmoid", units=1):
    return keras.Sequential([keras.Input(shape), L.Flatten(), *hidden, L.Dense(units, activation)])

def valid(shape):
    return build(shape, Scale(2.0), L.Dense(8, kernel_regularizer="l2"), L.BatchNormalization(),
                 L.Dropout(0.2))
def raises(shape): return 1 / 0
def no_model(shape): return None
def transposed(shape): return build(shape[::-1])
def two_outputs(shape): return build(shape, activation="softmax", units=2)
def logit(shape): return build(shape, L.Dense(1, "sigmoid"), activation=None)
def softmax(shape): return build(shape, activation="softmax")
def lambda_layer(shape): return build(shape, L.Lambda(lambda x: 2 * x))
def incomplete_config(shape): return build(shape, ScaleWithoutConfig(2.0))
def batch_dependent(shape): return build(shape, SubtractBatchMean())
def nan_penalty(shape):
    return build(shape, L.Dense(2, kernel_regularizer=lambda w: keras.ops.sum(w) * float("nan")))
"""


@pytest.fixture(autouse=True)
def _write_module(project):
    Path("my_models.py").write_text(SOURCE)


def make_adapter(name, **settings):
    adapter = create_adapter(NetworkSettings(network=f"my_models.{name}", xla=False, **settings))
    adapter.initialize_library()
    reload_user_code(adapter.target)
    return adapter


@pytest.mark.slow
def test_fit_is_accurate_reproducible_early_stopped_and_weighted():
    adapter = make_adapter("valid", learning_rate=0.05, patience=2)
    adapter.validate_settings("custom", SAMPLES, False)
    training = TrainingSet(SAMPLES, None, False)
    fit, same_seed_fit, other_seed_fit = (adapter.fit(training, seed) for seed in (0, 0, 1))
    p = SAMPLES.predict_test_rows(adapter, fit)
    assert roc_auc_score(SAMPLES.labels[SAMPLES.test], p) > 0.8
    assert np.array_equal(fit.p_validation, same_seed_fit.p_validation)
    assert not np.array_equal(fit.p_validation, other_seed_fit.p_validation)
    assert len(fit.curve) == fit.best_step + 2
    validation_loss = log_loss(SAMPLES.labels[SAMPLES.validation], fit.p_validation)
    assert validation_loss == pytest.approx(fit.curve[:, 1].min(), abs=1e-4)
    weighted_fit = adapter.fit(TrainingSet(SAMPLES, None, True), 0)
    assert weighted_fit.p_validation.mean() > fit.p_validation.mean() + 0.03


@pytest.mark.filterwarnings("ignore:invalid value encountered")
def test_divergence_names_the_network_and_its_learning_rate():
    adapter = make_adapter("nan_penalty", learning_rate=0.5, max_epochs=1)
    with pytest.raises(ModelError, match=r"my_models\.nan_penalty.* nan .*learning_rate=0\.5"):
        adapter.fit(TrainingSet(SAMPLES, None, False), 0)


@pytest.mark.parametrize(
    ("name", "error_type", "pattern"),
    [
        ("raises", ModelError, "ZeroDivisionError"),
        ("no_model", ModelError, "keras.Model, not NoneType"),
        ("transposed", ModelError, r"shape \(6, \d+\)"),
        ("two_outputs", ModelError, r"\(None, 2\)"),
        ("logit", ModelError, "not a probability.*sigmoid"),
        ("softmax", ModelError, "constant 1 "),
        ("lambda_layer", ModelError, "cannot be saved.*Lambda"),
        ("incomplete_config", ModelError, "different probabilities.*get_config"),
        ("batch_dependent", LeakageError, "batch"),
    ],
)
def test_invalid_network_is_rejected_before_training(name, error_type, pattern):
    member = [f"members.custom.network=my_models.{name}"]
    member += ["weights={lstm:0,xgboost:0,lightgbm:0,custom:1}"]
    with pytest.raises(error_type, match=f"my_models.{name}.*{pattern}") as caught:
        factories.make_plan(*STUDY, "version=v2.1", *member)
    assert "\n" not in str(caught.value)


@pytest.mark.slow
def test_bundled_networks_are_valid_and_compared_with_the_lstm():
    plan = factories.make_plan("experiment=networks", *STUDY)
    assert plan.config.comparisons == (("gru", "lstm"), ("cnn", "lstm"))
    assert [list(model.fit_jobs) for model in plan.models] == [["lstm"], ["gru"], ["cnn"]]
