"""Modules that the user's code loads at run time are hashed and saved, or rejected."""

import sys
from pathlib import Path

import factories
import pytest

import tsablate
from tsablate.cli.arguments import main
from tsablate.errors import ModelError
from tsablate.execution.user_code.source_code import load_object, reload_user_code
from tsablate.preprocessing.causality_checks import check_causality

SOURCE = """
import importlib, importlib.util, runpy, sys
import numpy as np
{header}

def get_constant():
    {body}

def feature(bars):
    return bars.close * get_constant()

class Model:
    def fit(self, x, y):
        get_constant()
    def predict_proba(self, x):
        p = np.full(len(x), get_constant())
        return np.c_[1 - p, p]
"""
STUDY = [
    *factories.SMALL_DATA,
    "version=v2.1",
    "seeds=1",
    "workers=1",
    "tracking=false",
    "window=4",
    "members.custom.target=importer.Model",
    "weights={lstm:0,xgboost:0,lightgbm:0,custom:1}",
]
DEFERRED_IMPORT = "sys.path.insert(0, 'lib'); import helper; return helper.CONSTANT"
DYNAMIC_IMPORTS = [
    "sys.path.append('lib'); return importlib.import_module('hel' + 'per').CONSTANT",
    "sys.path += ['lib']; import helper; return helper.CONSTANT",
    "return runpy.run_path('lib/helper.py')['CONSTANT']",
    "spec = importlib.util.spec_from_file_location('helper', 'lib/helper.py'); "
    "helper = importlib.util.module_from_spec(spec); spec.loader.exec_module(helper); "
    "return helper.CONSTANT",
    "try: runpy.run_path('lib/helper.py')\n    except Exception: pass\n    return 0.5",
]


@pytest.fixture(autouse=True)
def _write_helper(project, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("lib").mkdir()
    Path("lib/helper.py").write_text("CONSTANT = 0.25\n")
    yield
    sys.modules.pop("helper", None)


def write_importer(body, header=""):
    Path("importer.py").write_text(SOURCE.format(header=header, body=body))


def test_path_change_in_function_is_rejected_before_training(capsys):
    write_importer(DEFERRED_IMPORT)
    with pytest.raises(ModelError, match=r"importer.py, line 7: .*sys.path.*helper"):
        factories.make_plan(*STUDY)
    assert main(["study", *STUDY]) == 2
    assert "helper" in capsys.readouterr().err


@pytest.mark.parametrize("body", DYNAMIC_IMPORTS)
def test_member_that_loads_unhashed_file_is_rejected(body):
    write_importer(body)
    snapshot = reload_user_code("importer.Model")
    with (
        pytest.raises(ModelError, match=r"importer loads .*helper.py"),
        snapshot.activate_imports(),
    ):
        load_object("importer.Model")().fit(None, None)


@pytest.mark.parametrize("body", DYNAMIC_IMPORTS)
def test_feature_that_loads_unhashed_file_is_rejected(body):
    write_importer(body)
    reload_user_code("importer.feature")
    with pytest.raises(ModelError, match=r"importer loads .*helper.py"):
        check_causality("importer.feature", factories.make_bars(400))


def test_literal_import_module_is_hashed():
    write_importer("return importlib.import_module('lib.helper').CONSTANT")
    original = reload_user_code("importer.Model")
    Path("lib/helper.py").write_text("CONSTANT = 0.125\n")
    assert "lib/helper.py" in original.to_files()
    assert reload_user_code("importer.Model").digest != original.digest


@pytest.mark.slow
def test_module_level_path_change_refits_and_saved_model_keeps_its_helper():
    write_importer("return helper.CONSTANT", "sys.path.insert(0, 'lib'); import helper")
    tsablate.run_study([*STUDY, "out=original"])
    Path("lib/helper.py").write_text("CONSTANT = 0.125\n")
    record, _ = factories.train_study(*STUDY)
    assert set(record.predictions.query("version == 'v2.1'")["p"]) == {0.125}
    forecaster = tsablate.load_forecaster("original", trust_code=True)
    assert set(forecaster.predict(factories.make_bars())["p"].dropna()) == {0.25}


def test_guarded_relative_import_above_the_top_level_package_is_ignored():
    Path("ideas").mkdir()
    Path("ideas/__init__.py").write_text(
        "try:\n    from .. import optional\nexcept ImportError:\n    pass\ndef feature(bars): ...\n"
    )
    try:
        assert set(reload_user_code("ideas.feature").sources) == {"ideas"}
    finally:
        sys.modules.pop("ideas", None)
