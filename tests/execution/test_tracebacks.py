"""An error in the user's code is reported with its file and line."""

from pathlib import Path

import factories
import pytest

from tsablate.cli.arguments import main
from tsablate.config.schema import ClassifierSettings, FeatureSettings, NetworkSettings
from tsablate.errors import ModelError
from tsablate.execution.user_code.source_code import reload_user_code
from tsablate.models.registry import create_adapter
from tsablate.preprocessing.features import make_features
from tsablate.preprocessing.windows import TrainingSet

pytestmark = pytest.mark.usefixtures("project")
MODEL = """\
import os
import numpy as np
def fail(stage):
    return {}[stage] if os.path.exists(stage) else None
fail("import")
class Model:
    def __init__(self):
        fail("construct")
    def __setstate__(self, state):
        fail("load")
    def fit(self, x, y):
        self.is_fitted = not fail("fit")
    def predict_proba(self, x):
        fail("predict")
        return np.full((len(x), 2), 0.5)
"""
NETWORK = """\
import keras
class Failing(keras.layers.Layer):
    def call(self, x, training=False):
        if training:
            return x * self.missing
        return x
def in_layer(shape):
    layers = [keras.layers.Flatten(), Failing(), keras.layers.Dense(1, "sigmoid")]
    return keras.Sequential([keras.Input(shape), *layers])
def in_function(shape):
    return keras.layers.Dense(-1)
"""
SAMPLES = factories.make_samples()


def get_feature_error(statement):
    Path("failing.py").write_text(f"import tsablate\ndef feature(bars):\n    {statement}\n")
    reload_user_code("failing.feature")
    with pytest.raises(ModelError, match=r"failing.py, line 3") as caught:
        make_features(factories.make_bars(300), FeatureSettings(functions=["failing.feature"]))
    return str(caught.value)


@pytest.mark.parametrize(
    ("statement", "is_bar_column"),
    [
        ("bars['funding']", True),
        ("bars[['close', 'funding']]", True),
        ("bars.loc[:, 'funding']", True),
        ("bars.tail(5)['funding']", True),
        ("bars.apply(lambda row: row['funding'], axis=1)", True),
        ("{}['funding']", False),
        ("bars.close['funding']", False),
        ("bars.loc['1980-01-01']", False),
        ("bars.describe().T['funding']", False),
    ],
)
def test_key_error_names_features_columns_only_for_bar_column(statement, is_bar_column):
    assert ("features.columns" in get_feature_error(statement)) == is_bar_column


def test_input_error_in_feature_keeps_its_message():
    message = get_feature_error("raise tsablate.InputError('set ' + 'data.example')")
    assert "failed: set data.example" in message


def test_missing_argument_inside_feature_is_not_attributed_to_its_signature():
    assert "f(bars)" not in get_feature_error("bars.rolling()")


@pytest.mark.parametrize("stage", ["import", "construct", "fit", "load", "predict"])
def test_classifier_error_has_location(stage):
    Path("failing.py").write_text(MODEL)
    Path(stage).touch()
    member = create_adapter(ClassifierSettings(target="failing.Model"))

    def fit_member():
        reload_user_code("failing.Model")
        member.fit(TrainingSet(SAMPLES, None, False), 0)

    with pytest.raises(ModelError, match=f"KeyError: '{stage}'.*failing.py, line 4") as caught:
        fit_member()
    assert str(caught.value).count("line 4") == 1


@pytest.mark.parametrize("stage", ["load", "predict"])
def test_saved_classifier_error_has_location(stage):
    Path("failing.py").write_text(MODEL)
    reload_user_code("failing.Model")
    member = create_adapter(ClassifierSettings(target="failing.Model"))
    fit = member.fit(TrainingSet(SAMPLES, None, False), 0)
    Path(stage).touch()
    with pytest.raises(ModelError, match=f"KeyError: '{stage}'.*failing.py, line 4"):
        SAMPLES.predict_test_rows(member, fit)


def test_worker_error_has_location(capsys):
    Path("failing.py").write_text(MODEL)
    Path("fit").touch()
    arguments = [*factories.SMALL_DATA, "version=v2.1", "seeds=1", "workers=1", "tracking=false"]
    arguments += ["members.custom.target=failing.Model", "window=4"]
    assert main(["study", *arguments, "weights={lstm:0,xgboost:0,lightgbm:0,custom:1}"]) == 2
    assert "failing.py, line 4" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(("function", "line_number"), [("in_layer", 5), ("in_function", 11)])
@pytest.mark.slow
def test_network_error_has_location(function, line_number):
    Path("failing_network.py").write_text(NETWORK)
    member = create_adapter(NetworkSettings(network=f"failing_network.{function}", xla=False))
    member.initialize_library()
    reload_user_code(member.target)
    with pytest.raises(ModelError, match=rf"\(failing_network.py, line {line_number}:"):
        member.validate_settings("custom", SAMPLES, False)
