"""Settings passed as a dict are equivalent to command line overrides."""

import factories
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tsablate.config.composition.python_overrides import convert_overrides
from tsablate.config.composition.study_config import compose_study
from tsablate.config.composition.sweeps import OverridesParser


def test_dict_equals_command_line_overrides():
    nested = {
        "data": {"path": "my prices, 2024.csv", "columns": {"close": 5}},
        "split": "walk_forward",
        "split.folds": np.int64(3),
        "lstm": {"units": (8, 4), "l2": 1e-5},
        "factors": {"lstm.dropout": [0.1, 0.2], "use_smote": [False, True]},
    }
    expected = factories.make_config(
        "data.path=my prices, 2024.csv", "data.columns.close=5", "split=walk_forward",
        "split.folds=3", "lstm.units=[8,4]", "lstm.l2=1e-5", "factors.lstm.dropout=[0.1,0.2]",
        "factors.use_smote=[false,true]",
    )  # fmt: skip
    actual = compose_study(convert_overrides(nested)).config
    assert actual.versions == expected.versions
    assert actual.study.data == expected.study.data


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_categories=["Cc"])))
def test_string_values_round_trip(text):
    (override,) = convert_overrides({"members.m.params": {"a b.c": [text]}})
    assert OverridesParser.create().parse_override(str(override)).value() == {"a b.c": [text]}
    assert convert_overrides({"name": text})[0].parse_text_value() == text
