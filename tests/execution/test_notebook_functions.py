"""Functions that cannot be imported are exported as generated modules."""

import factories
import numpy as np
import pytest

from tsablate.errors import ModelError
from tsablate.execution.user_code.notebook_functions import export_target
from tsablate.execution.user_code.source_code import load_object, prepend_import_path

BARS = factories.make_bars(50)


def make_feature(length, scale):
    def compute_average(series, window=length):
        return series.rolling(window).mean()

    def compute_feature(bars):
        return sum(np.log(compute_average(bars[name])) * scale for name in ("open", "close"))

    return compute_feature


def test_module_includes_referenced_values_and_is_named_by_content(tmp_path):
    functions = [make_feature(3, 1.0), make_feature(4, 1.0), make_feature(3, np.float64(2))]
    targets = [export_target(function, tmp_path) for function in functions]
    assert len(set(targets)) == 3
    assert export_target(make_feature(3, 1.0), tmp_path) == targets[0]
    with prepend_import_path(tmp_path):
        for function, target in zip(functions, targets, strict=True):
            assert load_object(target)(BARS).equals(function(BARS))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (make_feature(3, BARS["volume"]), "'scale'.*Series.*features.columns"),
        (lambda b: b, "lambda"),
    ],
)
def test_unexportable_value_is_named(function, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        export_target(function, tmp_path)
