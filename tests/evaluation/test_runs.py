import numpy as np
import pandas as pd
import pytest
from forecasts import (
    align_to_bars,
    make_evaluation,
    make_predictions,
    make_random_bars,
    simulate_probabilities,
)

from tsablate import run_backtest
from tsablate.config.schema import BacktestSettings
from tsablate.evaluation.metrics.registry import score_probabilities

BARS = make_random_bars(301)
FRAME = align_to_bars(
    BARS,
    make_predictions(
        BARS,
        a=simulate_probabilities(BARS, 0.6),
        b=simulate_probabilities(BARS, 0.5, 2, random_seed=1),
    ),
)
FRAME["fold"] = (FRAME["time"] >= BARS.index[100]).astype(int)
FRAME["threshold"] = 0.5 + 0.05 * FRAME["fold"]
LONG_FLAT = BacktestSettings(cost_bps=20, positions="long_flat")
EVALUATION = make_evaluation(BARS, FRAME.sample(frac=1, random_state=0), b=LONG_FLAT)


def backtest_rows(rows, cost_bps):
    down_position = 0 if rows["version"].iloc[0] == "b" else -1
    positions = np.where(rows["p"] > rows["threshold"], 1, down_position)
    return run_backtest(BARS, pd.Series(positions, rows["time"]), cost_bps)


@pytest.mark.parametrize("keys", [["version", "seed"], ["version", "seed", "fold"]])
def test_each_row_equals_a_separate_score_and_backtest(keys):
    table = EVALUATION.compute_fold_metrics() if "fold" in keys else EVALUATION.metrics
    groups = FRAME.groupby(keys)
    assert len(table) == groups.ngroups
    for key, rows in groups:
        cost_bps = 20 if key[0] == "b" else 5
        net, gross = backtest_rows(rows, cost_bps), backtest_rows(rows, 0)
        buy_and_hold = run_backtest(BARS, pd.Series(1, rows["time"]), cost_bps)
        expected = {
            **score_probabilities(rows["label"], rows["p"], rows["threshold"], rows["fold"]),
            **{name: value for name, value in vars(net).items() if name in table},
            "trades": len(net.trades),
            "gross_max_drawdown": gross.max_drawdown,
            "gross_win_rate": gross.win_rate,
            "buy_and_hold_return": buy_and_hold.total_return,
            "buy_and_hold_sharpe": buy_and_hold.sharpe,
            "buy_and_hold_max_drawdown": buy_and_hold.max_drawdown,
            "share_long": (rows["p"] > rows["threshold"]).mean(),
            "share_short": (rows["p"] <= rows["threshold"]).mean() * (key[0] == "a"),
            "test_bars": len(rows),
        }
        row = table.set_index(keys).loc[key].to_dict()
        if "fold" in keys:
            assert (row.pop("start"), row.pop("end")) == (rows["time"].min(), rows["time"].max())
        assert row == pytest.approx(expected)


def test_single_fold_metrics_equal_the_overall_metrics():
    evaluation = make_evaluation(BARS, FRAME.assign(fold=0))
    by_fold = evaluation.compute_fold_metrics().drop(columns=["fold", "start", "end"])
    pd.testing.assert_frame_equal(by_fold, evaluation.metrics)


def test_curves_equal_the_backtest_of_each_seed():
    rows = FRAME.query("version == 'b' and seed == 1")
    for gross, cost_bps in ((False, 20), (True, 0)):
        expected = backtest_rows(rows, cost_bps)
        curve = EVALUATION.compute_equity("b", gross)[1]
        pd.testing.assert_series_equal(curve, expected.equity, check_names=False)
        assert (
            EVALUATION.compute_returns_by_cost("b", [0, 7, 20]).loc[cost_bps, 1]
            == expected.total_return
        )


@pytest.mark.parametrize(
    "invalid_frame", [FRAME.iloc[1:], pd.concat([FRAME, FRAME]), FRAME.assign(p=np.nan)]
)
def test_inconsistent_or_nan_predictions_are_rejected(invalid_frame):
    with pytest.raises(ValueError, match=r"same bars|between 0 and 1"):
        make_evaluation(BARS, invalid_frame)


def test_position_is_flat_in_a_gap_of_the_predictions():
    rows = FRAME.query("version == 'a' and seed == 0")
    parts = [rows.iloc[:50], rows.iloc[250:]]
    positions = pd.concat([np.sign(p["p"] - p["threshold"]).set_axis(p["time"]) for p in parts])
    expected = run_backtest(BARS, positions.reindex(rows["time"], fill_value=0))
    metrics = make_evaluation(BARS, *parts).metrics
    assert metrics["total_return"].item() == pytest.approx(expected.total_return)
