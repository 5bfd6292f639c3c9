"""What ``tsablate`` exports, and how the library reports status."""

import logging

import factories
import pytest

import tsablate
from tsablate import errors


@pytest.mark.parametrize("name", tsablate.__all__)
def test_every_exported_name_resolves(name):
    assert getattr(tsablate, name)


def test_every_exception_class_is_exported():
    classes = [value for value in vars(errors).values() if isinstance(value, type)]
    expected = {cls.__name__ for cls in classes if issubclass(cls, errors.InputError)}
    assert expected <= set(tsablate.__all__)


@factories.run_jobs_in_process()
def test_run_study_logs_and_warns_but_does_not_print(project, caplog, capsys):
    bars = factories.make_bars()
    bars["open"] = bars["close"]
    settings = {
        "version": "v2.3",
        "seeds": 1,
        "window": 4,
        "weights": {"lstm": 0, "xgboost": 0, "lightgbm": 1},
        "lightgbm.max_rounds": 5,
        "workers": 1,
        "tracking": False,
    }
    with caplog.at_level(logging.INFO, "tsablate"), pytest.warns(match="open") as warnings:
        study = tsablate.run_study(settings, bars)
    assert isinstance(study, tsablate.Study)
    assert [str(warning.message) for warning in warnings] == list(study.manifest.data.warnings)
    assert {warning.filename for warning in warnings} == {__file__}
    assert "0 cached, 1 to train" in caplog.text
    assert capsys.readouterr() == ("", "")
