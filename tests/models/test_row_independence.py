"""A member's probability for a row must not depend on the other rows of the batch."""

from pathlib import Path

import factories
import numpy as np
import pytest

from tsablate.cli.arguments import main
from tsablate.config.schema import ClassifierSettings
from tsablate.errors import LeakageError
from tsablate.execution.user_code.source_code import reload_user_code
from tsablate.models.registry import create_adapter
from tsablate.models.user_model import check_row_independence
from tsablate.preprocessing.windows import TrainingSet

TARGET = "lookahead.RareLookahead"
SOURCE = """
import numpy as np

class RareLookahead:
    def __init__(self, z_threshold=2.0):
        self.z_threshold = z_threshold
    def fit(self, x, y):
        pass
    def predict_proba(self, x):
        returns = x[:, 0] if x.ndim == 2 else x[:, -1, 0]
        next_returns = np.append(returns[1:], 0)
        p = 0.5 + 0.4 * np.sign(next_returns) * (np.abs(next_returns) > self.z_threshold)
        return np.c_[1 - p, p]
"""


@pytest.fixture(autouse=True)
def _write_module(project):
    Path("lookahead.py").write_text(SOURCE)
    reload_user_code(TARGET)


def make_adapter(**settings):
    return create_adapter(ClassifierSettings(target=TARGET, **settings))


@pytest.mark.parametrize("input_kind", ["row", "window"])
@pytest.mark.parametrize("row_count", [1000, 5000])
def test_rare_lookahead_is_rejected(input_kind, row_count):
    for seed in range(5):
        training = TrainingSet(factories.make_samples(row_count, seed=seed), None, False)
        with pytest.raises(LeakageError, match=TARGET):
            make_adapter(input=input_kind).fit(training, seed)


def test_lookahead_only_on_test_rows_is_rejected():
    samples = factories.make_samples()
    samples.table[samples.test[20], 0] = 5
    adapter = make_adapter(params={"z_threshold": 4.5})
    fit = adapter.fit(TrainingSet(samples, None, False), 0)
    for predict in (fit.predictor, adapter.load(fit.model)):
        with pytest.raises(LeakageError, match=TARGET):
            predict(samples.table, samples.test)


def test_lookahead_that_ignores_row_order_is_rejected():
    def predict(table, rows):
        return np.where((rows == 101) & (102 in rows), 0.9, 0.5)

    with pytest.raises(LeakageError, match="example member"):
        check_row_independence("example member", predict, np.zeros((500, 1)), np.arange(500))


def test_rounding_that_depends_on_batch_position_is_accepted():
    def predict(table, rows):
        # Row 7 is on a split threshold, so rounding in the first positions changes its leaf.
        rounding = 1e-7 * (np.arange(len(rows)) < 8)
        return np.where((rows == 7) & (rounding > 0), 0.6, 0.5) + rounding

    table = np.zeros((500, 1))
    rows = np.arange(500)
    check_row_independence("example member", predict, table, rows)
    assert make_adapter()._wrap_predictor(predict)(table, rows)[7] > 0.6


@pytest.mark.usefixtures("in_process_workers")
def test_cli_rejects_rare_lookahead(capsys):
    arguments = [*factories.SMALL_DATA, "version=v2.1", "seeds=1", "tracking=false", "window=4"]
    arguments += [f"members.custom.target={TARGET}"]
    assert main(["study", *arguments, "weights={lstm:0,xgboost:0,lightgbm:0,custom:1}"]) == 2
    stderr = capsys.readouterr().err
    assert TARGET in stderr
    assert "look-ahead" in stderr
