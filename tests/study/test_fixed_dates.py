"""Walk-forward folds with fixed dates."""

from pathlib import Path

import factories
import pandas as pd
import pytest

import tsablate
from tsablate.errors import ConfigError, DataError
from tsablate.storage.study_directory import read_record
from tsablate.study.plan import plan_study

A, B, C = (factories.make_bars(1200, seed=seed) for seed in range(3))
TIMES = A.index
OVERRIDES = [*factories.SMALL_MODELS, *factories.TREES_ONLY, "experiment=pooling", "seeds=1"]
OVERRIDES += [f"split.validation_start='{TIMES[700].isoformat()}'"]
OVERRIDES += [f"split.test_start='{TIMES[800].isoformat()}'"]
EXPANDING = ["split.refit_every=5d"]
ROLLING = [*EXPANDING, "split.training=rolling", "split.training_length=25d"]


def plan_markets(markets, *overrides):
    return plan_study(factories.make_config(*OVERRIDES, *overrides), markets)


def get_fit_keys(markets, *overrides):
    models = plan_markets(markets, *overrides).models
    return {(model.market, model.fold): model.fit_jobs["xgboost"].key for model in models}


@pytest.mark.parametrize("overrides", [EXPANDING, ROLLING])
def test_appended_bars_invalidate_no_existing_fold(overrides):
    all_keys = get_fit_keys({"a": A, "b": B}, *overrides)
    for count, fold_count in ((1000, 2), (1041, 2), (1042, 3)):  # the third starts at bar 1040
        earlier = get_fit_keys({"a": A[:count], "b": B[:count]}, *overrides)
        assert earlier == {key: fit for key, fit in all_keys.items() if key[1] < fold_count}


@pytest.mark.parametrize("overrides", [EXPANDING, ROLLING, ["split.folds=3"]])
@pytest.mark.parametrize("added", [C.shift(freq="-20min"), C[TIMES.hour != 3].shift(freq="-1min")])
def test_market_with_other_hours_invalidates_only_the_shared_fits(overrides, added):
    before = get_fit_keys({"a": A, "b": B}, *overrides)
    after = get_fit_keys({"a": A, "b": B, "c": added}, *overrides)
    assert {market for (market, _), fit in after.items() if fit not in before.values()} == {"", "c"}


def test_rolling_folds_shift_all_their_ranges():
    rows = [
        item.prepared_fold.rows
        for item in plan_markets({"a": A}, *ROLLING).fold_evaluations
        if item.version == "shared"
    ]
    assert [(fold.train.start, fold.validation.start, fold.test) for fold in rows] == [
        (357 + offset, 700 + offset, range(800 + offset, min(920 + offset, 1199)))
        for offset in (0, 120, 240, 360)
    ]


def test_last_fold_with_one_row_is_reported_and_predicts(project):
    A[:922].to_csv("a.csv")
    overrides = [
        "data.path=a.csv",
        "out=study",
        "tracking=false",
        "workers=1",
        "label.kind=barriers",
    ]
    tsablate.run_study([*OVERRIDES, *EXPANDING, *overrides])
    tested = read_record(Path("study")).predictions.query("version == 'separate'")
    assert tested["fold"].value_counts().to_dict() == {0: 120, 1: 1}
    actual = tsablate.load_forecaster("study", "separate").predict(A)["p"][tested["time"]]
    pd.testing.assert_series_equal(actual, tested["p"], check_index=False, atol=1e-7)


@pytest.mark.parametrize(
    ("overrides", "error_class", "message"),
    [
        (["split.refit_every=90"], ConfigError, "'90'"),
        ([*EXPANDING, "split.training=rolling"], ConfigError, "split.training_length"),
        ([*ROLLING[:2], "split.training_length=9d"], DataError, "split.training_length=36d"),
    ],
)
def test_invalid_split_names_the_setting(overrides, error_class, message):
    with pytest.raises(error_class, match=message):
        plan_markets({"a": A}, *overrides)
