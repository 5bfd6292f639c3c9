from pathlib import Path

import factories
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tsablate.errors import ConfigError, LeakageError
from tsablate.preprocessing.leakage_screen import detect_target_leakage

pytestmark = pytest.mark.usefixtures("project")
BARS = factories.make_bars(3000, best_accuracy=0.5)
NEXT_RETURN = BARS["close"].pct_change().shift(-1).fillna(0)
NOISE = np.random.default_rng(0).normal(size=len(BARS))
STALE_CLOSE = Path(__file__).parents[3] / "shared" / "traps" / "stale-close.csv"


def plan_on_bars(bars, *overrides):
    bars.to_csv("bars.csv")
    return factories.make_plan("data.path=bars.csv", "version=v2.3", "seeds=1", *overrides)


@pytest.mark.parametrize(
    ("column", "overrides"),
    [
        (NEXT_RETURN, []),
        (-np.sign(NEXT_RETURN), ["label.min_move=0.002"]),
        (BARS["close"].shift(-1).ffill(), []),
        (NEXT_RETURN.shift(-4).fillna(0), ["label.horizon=12"]),
        (BARS["close"].pct_change(12).shift(-12).fillna(0), ["label.horizon=12"]),
        (BARS["close"].pct_change(100).shift(-100).fillna(0), ["label.horizon=100"]),
        (BARS["close"].pct_change(10).shift(-10).fillna(0), []),
        (NEXT_RETURN.where(BARS.index > BARS.index[1500], NOISE * 0.004), []),
    ],
    ids=[
        "return",
        "opposite sign",
        "price",
        "a later bar",
        "the horizon",
        "long horizon",
        "beyond the horizon",
        "part of the file",
    ],
)
def test_leaking_column_is_rejected_unless_trusted(column, overrides):
    bars = BARS.assign(leak=column)
    overrides = ["features.columns=[leak]", *overrides]
    with pytest.raises(LeakageError, match=r"feature 'leak'.*features\.trusted=\[leak\]"):
        plan_on_bars(bars, *overrides)
    assert plan_on_bars(bars, *overrides, "features.trusted=[leak]").fold_evaluations


def test_stale_close_is_rejected():
    with pytest.raises(LeakageError, match=r"close_place"):
        plan_on_bars(BARS.assign(close=BARS["open"]))


@pytest.mark.skipif(not STALE_CLOSE.exists(), reason="needs the shared files")
def test_shared_stale_close_file_is_rejected():
    with pytest.raises(LeakageError, match=r"close_place.*bar's high and low"):
        factories.make_plan(f"data.path={STALE_CLOSE}")


@pytest.mark.parametrize("overrides", [[], ["label.horizon=100"], ["label.min_move=0.005"]])
def test_causal_features_pass(overrides):
    assert plan_on_bars(
        BARS.assign(random_walk=NOISE.cumsum()), "features.columns=[random_walk]", *overrides
    ).fold_evaluations


def test_unknown_trusted_name_is_rejected():
    with pytest.raises(ConfigError, match=r"features\.trusted names 'leak'"):
        plan_on_bars(BARS, "features.trusted=[leak]")


def test_auc_agrees_with_scikit_learn():
    values = (NEXT_RETURN / 0.004 + 0.5 * NOISE).to_numpy()[:900]
    leak = detect_target_leakage(values[:, None], BARS["close"].to_numpy(), np.arange(900), [1])
    assert leak.auc == pytest.approx(roc_auc_score(NEXT_RETURN[:900] > 0, values))
