import re

import numpy as np
import pandas as pd
import pytest
from forecasts import (
    align_to_bars,
    compare_to_table,
    get_up_labels,
    make_bars_from_prices,
    make_evaluation,
    make_predictions,
    make_random_bars,
    make_runs,
    simulate_probabilities,
)

from tsablate.api.compare import compare_versions
from tsablate.config.schema import BacktestSettings
from tsablate.errors import ConfigError, InputError

# The simulated skill is far above a real market's, so it triggers the leakage screen and alerts.
pytestmark = pytest.mark.filterwarnings("ignore:.*(leak|nearly constant)")
TRUSTED = ["old", "new"]

BARS = make_random_bars(1201)
RANDOM = simulate_probabilities(BARS, 0.5, seeds=5)
OTHER_RANDOM = simulate_probabilities(BARS, 0.5, seeds=5, random_seed=1)
SKILLED = simulate_probabilities(BARS, 0.75, seeds=5, random_seed=2)


def compare_probabilities(new, old, bars=BARS, **options):
    predictions = make_predictions(bars, old=old, new=new)
    table = compare_versions(bars, predictions, "old", trusted=TRUSTED, **options)
    return table.set_index("metric")


def compare_frames(new, old, /, **rules):
    return compare_to_table(make_evaluation(BARS, new, old, **rules), [("new", "old")]).set_index(
        "metric"
    )


def make_frame(version, p, first_seed=0, **options):
    return align_to_bars(BARS, make_runs(BARS, version, p, first_seed), **options)


def test_gain_is_better_in_every_metric_and_its_reverse_is_worse():
    gain, loss = compare_probabilities(SKILLED, RANDOM), compare_probabilities(RANDOM, SKILLED)
    assert gain["verdict"].tolist() == ["better"] * 6 + [""] * 2
    assert loss["verdict"].tolist() == ["worse"] * 6 + [""] * 2
    assert gain.loc["log_loss", "high"] < 0 < gain.loc["recall_up", "low"]
    assert gain["low"].tolist() == pytest.approx((-loss["high"]).tolist())
    assert gain.index[gain["primary"]].tolist() == ["accuracy"]


@pytest.mark.parametrize(("seeds", "first_seed"), [(5, 0), (3, 0), (2, 7)])
def test_differences_equal_those_of_the_metrics_table(seeds, first_seed):
    evaluation = make_evaluation(
        BARS, make_frame("new", SKILLED[:seeds], first_seed), make_frame("old", RANDOM)
    )
    metrics = evaluation.metrics.set_index("version")
    metrics[["gross_return", "total_return"]] = np.log1p(metrics[["gross_return", "total_return"]])
    table = compare_to_table(evaluation, [("new", "old")], "pr_auc").set_index("metric")
    means = metrics[table.index].groupby("version").mean()
    expected = means.loc["new"] - means.loc["old"]
    assert table["difference"].tolist() == pytest.approx(expected.tolist())
    assert f"×{np.exp(expected['total_return']):.2f}" in table.loc["total_return", "reason"]
    assert ("not paired by seed" in table.loc["accuracy", "reason"]) == (seeds != 5)


def test_compare_versions_reproduces_a_study_from_its_predictions():
    runs = pd.concat([make_frame("old", RANDOM, horizon=3), make_frame("new", SKILLED, horizon=3)])
    evaluation = make_evaluation(BARS, runs.assign(threshold=0.55), horizons={"old": 3, "new": 3})
    expected = compare_to_table(evaluation, [("new", "old")])
    shuffled = runs.assign(threshold=0.55).sample(frac=1, random_state=0)
    table = compare_versions(BARS, shuffled, "old", horizon=3, trusted=TRUSTED)
    pd.testing.assert_frame_equal(table, expected)


def test_inconclusive_reason_names_the_interval_and_the_required_sample():
    few_seeds = compare_probabilities(OTHER_RANDOM[:2], RANDOM[:2]).loc["accuracy"]
    assert few_seeds["verdict"] == "inconclusive"
    assert f"{100 * few_seeds['high']:+.2f} points is still possible" in few_seeds["reason"]
    assert re.search(r"from the seeds.*about [\d,]+ seeds", few_seeds["reason"])
    equal_seeds = compare_probabilities(OTHER_RANDOM[[0, 0, 0]], RANDOM[[0, 0, 0]]).loc["accuracy"]
    assert re.search(r"about [\d,]+ unrelated markets or [\d,]+ test bars", equal_seeds["reason"])


def test_seed_effect_common_to_both_versions_cancels():
    seed_accuracies = np.linspace(0.45, 0.65, 5)[:, None]
    new, old = (
        simulate_probabilities(BARS, seed_accuracies + 0.04, 5),
        simulate_probabilities(BARS, seed_accuracies, 5),
    )
    assert compare_probabilities(new, old).loc["accuracy", "verdict"] == "better"
    assert compare_probabilities(new[::-1], old).loc["accuracy", "verdict"] == "inconclusive"


def test_more_comparisons_widen_each_interval():
    evaluation = make_evaluation(
        BARS, make_frame("a", RANDOM), make_frame("b", SKILLED), make_frame("c", OTHER_RANDOM)
    )
    single = compare_to_table(evaluation, [("b", "a")])
    multiple = compare_to_table(evaluation, [("b", "a"), ("c", "a")]).query("version == 'b'")
    assert (multiple["high"] > single["high"]).all()
    assert list(compare_to_table(evaluation, []).columns) == list(single.columns)


def test_long_horizon_does_not_change_the_blocks_of_other_pairs():
    frames = make_frame("new", SKILLED), make_frame("old", RANDOM)
    with_long_horizon = make_evaluation(
        BARS, *frames, make_frame("far", RANDOM, horizon=30), horizons={"far": 30}
    )
    pd.testing.assert_frame_equal(
        compare_to_table(with_long_horizon, [("new", "old")]),
        compare_to_table(make_evaluation(BARS, *frames), [("new", "old")]),
    )


def test_one_seed_is_inconclusive_unless_the_version_is_deterministic():
    row = compare_probabilities(SKILLED[0], RANDOM).loc["accuracy"]
    assert (row["verdict"], np.isnan(row["low"])) == ("inconclusive", True)
    assert "one seed of new" in row["reason"]
    single_seed, repeated = (
        compare_probabilities(SKILLED[0], RANDOM, deterministic=["new"]),
        compare_probabilities(SKILLED[[0] * 5], RANDOM),
    )
    assert single_seed.loc["accuracy", "verdict"] == "better"
    assert single_seed["low"].tolist() == pytest.approx(repeated["low"].tolist())
    both_deterministic = compare_probabilities(
        SKILLED[0], RANDOM[0], deterministic=["new", "old"]
    ).loc["accuracy"]
    assert (both_deterministic["verdict"], both_deterministic["seed_margin"]) == ("better", 0)


@pytest.mark.parametrize("p", [RANDOM, RANDOM[0]])
def test_equal_predictions_are_identical(p):
    table = compare_probabilities(p, p)
    assert set(table["verdict"]) == {"identical", ""}
    assert not table[["difference", "low", "high"]].any(axis=None)


def test_metric_is_identical_only_if_its_inputs_are_equal():
    def list_differing_metrics(table):
        return table.index[~table["verdict"].isin(["identical", ""])].tolist()

    old, shrunk = make_frame("old", RANDOM), 0.5 + (RANDOM - 0.5) / 2
    assert list_differing_metrics(compare_probabilities(shrunk, RANDOM)) == ["log_loss"]
    assert (
        len(list_differing_metrics(compare_probabilities(shrunk[0], RANDOM[0]))) == 6
    )  # another seed could change a class
    changed_metrics = list_differing_metrics(
        compare_frames(make_frame("new", RANDOM, threshold=0.6), old)
    )
    assert changed_metrics == [
        "accuracy",
        "balanced_accuracy",
        "sharpe",
        "gross_return",
        "total_return",
    ]
    higher_cost = compare_frames(make_frame("new", RANDOM), old, new=BacktestSettings(cost_bps=20))
    assert list_differing_metrics(higher_cost) == ["sharpe", "total_return"]
    assert higher_cost.loc["total_return", "verdict"] == "worse"


def test_few_discordant_predictions_are_inconclusive():
    perfect = np.where(get_up_labels(BARS), 0.6, 0.4)
    imperfect = perfect.copy()
    imperfect[:500:100] = 1 - imperfect[:500:100]
    row = compare_probabilities(perfect, imperfect, deterministic=["new", "old"]).loc["accuracy"]
    assert (row["difference"], row["verdict"]) == (pytest.approx(5 / 1200), "inconclusive")


def test_a_difference_without_variance_still_has_an_interval():
    perfect = np.where(get_up_labels(BARS), 0.6, 0.4)
    row = compare_probabilities([perfect] * 3, [1 - perfect] * 3).loc["accuracy"]
    assert row["verdict"] == "better"
    assert 0.99 < row["low"] < 1


@pytest.mark.parametrize(("bar_count", "horizon"), [(1, 1), (2, 1), (29, 1), (700, 24)])
def test_too_few_bars_give_no_interval(bar_count, horizon):
    table = compare_probabilities(SKILLED[:, :bar_count], RANDOM[:, :bar_count], horizon=horizon)
    assert table["low"].isna().all()
    assert "test bars" in table.loc["log_loss", "reason"]


def test_class_may_be_absent_from_a_block_but_not_from_the_period():
    closes = BARS["close"].to_numpy().copy()
    closes[:301] = np.linspace(50, closes[300], 301)
    bars = make_bars_from_prices(closes)
    table = compare_probabilities(
        simulate_probabilities(bars, 0.8, 5),
        simulate_probabilities(bars, 0.5, 5, random_seed=1),
        bars,
    )
    assert table.loc["balanced_accuracy", "verdict"] == "better"
    # Precision cannot differ where every label is up, which the margin treats as drift.
    assert table.loc["pr_auc", "low"] < table.loc["pr_auc", "difference"] > 0.2
    for length, reason in ((300, "Undefined"), (320, "Only one block")):
        row = compare_probabilities(SKILLED[:, :length], RANDOM[:, :length], bars).loc[
            "balanced_accuracy"
        ]
        assert (row["verdict"], reason in row["reason"]) == ("inconclusive", True)


def test_a_version_that_never_trades_has_a_return_but_no_sharpe():
    table = compare_probabilities(SKILLED, np.full((5, 1200), 0.4), positions="long_flat")
    assert table.loc[["total_return", "sharpe"], "verdict"].tolist() == ["better", "inconclusive"]
    assert "Undefined" in table.loc["sharpe", "reason"]


def test_ruined_seed_is_named_and_excluded():
    bars = BARS.copy()
    bars.loc[bars.index[600], "high"] *= 3
    new, old = SKILLED.copy(), RANDOM.copy()
    new[:, 599], old[:, 599] = [0.4, 0.6, 0.6, 0.6, 0.6], 0.6
    data = {"real_moves": [bars.index[600].isoformat()]}
    table = compare_probabilities(new, old, bars, data=data)
    trading = table.loc[["sharpe", "gross_return", "total_return"]]
    surviving_seeds = compare_probabilities(new[1:], old[1:], bars, data=data).loc[trading.index]
    pd.testing.assert_frame_equal(
        trading[["difference", "high"]], surviving_seeds[["difference", "high"]]
    )
    assert trading["low"].tolist() == pytest.approx(
        (surviving_seeds["low"] - 0.4 * surviving_seeds["difference"]).tolist()
    )
    assert trading["reason"].str.contains("new lost all its equity with 1 of 5 seeds").all()
    new[:, 599] = 0.4
    all_ruined = compare_probabilities(new, old, bars, data=data).loc["total_return"]
    assert (np.isnan(all_ruined["difference"]), all_ruined["verdict"]) == (True, "inconclusive")
    assert table.loc["accuracy", "verdict"] == "better"


def test_different_periods_are_compared_on_their_common_bars():
    table = compare_frames(make_frame("new", SKILLED[:, :600]), make_frame("old", RANDOM))
    assert (
        table["low"].tolist()
        == compare_probabilities(SKILLED[:, :600], RANDOM[:, :600])["low"].tolist()
    )
    assert table["reason"].str.contains("the 600 common bars").all()
    late = make_frame("old", RANDOM).loc[lambda rows: rows["time"] > BARS.index[700]]
    disjoint = compare_frames(make_frame("new", SKILLED[:, :600]), late).loc["accuracy"]
    assert (disjoint["verdict"], disjoint["test_bars"]) == ("inconclusive", 0)


def test_different_labels_are_reported():
    table = compare_frames(make_frame("new", RANDOM, min_move=0.005), make_frame("old", RANDOM))
    assert "labels differ" in table.loc["accuracy", "reason"]
    assert table.loc["accuracy", "verdict"] != "identical"
    assert table.loc["total_return", "verdict"] == "identical"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "v9"}, "baseline 'v9'.*old, new"),
        ({"deterministic": ["v9"]}, "deterministic version 'v9'"),
        ({"primary_metric": "profit"}, "profit.*accuracy"),
        ({"trusted": "v9"}, "trusted version 'v9'"),
        ({"label_ties": "up"}, "ties='up'"),
        ({"data": {"split": 2}}, "split"),
        ({"horizon": 0}, "horizon"),
        ({"threshold": 50}, "threshold"),
        ({"positions": "short"}, "positions"),
    ],
)
def test_invalid_options_are_named(options, message):
    with pytest.raises(ConfigError, match=message):
        compare_versions(BARS, make_predictions(BARS, old=RANDOM, new=OTHER_RANDOM), **options)


def test_single_version_is_rejected():
    with pytest.raises(InputError, match="only 'old'"):
        compare_versions(BARS, make_predictions(BARS, old=RANDOM))


@pytest.mark.parametrize("seed_count", [1, 3])
def test_undefined_sharpe_names_the_version_and_an_effective_setting(seed_count):
    never_long = np.random.default_rng(0).uniform(0.3, 0.4, (seed_count, 1200))
    reason = compare_probabilities(SKILLED[:seed_count], never_long, positions="long_flat").loc[
        "sharpe", "reason"
    ]
    assert "run of old:" in reason
    assert "backtest.positions=long_short" in reason
    assert "seeds" not in reason
    table = compare_probabilities(SKILLED[:seed_count], never_long, positions="long_short")
    assert np.isfinite(table.loc["sharpe", "difference"])


def test_other_causes_of_no_interval_precede_the_seed_count():
    single_trade = np.full((1, 1200), 0.4)
    single_trade[0, 50] = 0.6
    reason = compare_probabilities(SKILLED[:1], single_trade, positions="long_flat").loc[
        "sharpe", "reason"
    ]
    assert reason.index("backtest.enter") < reason.index("3 seeds")
    reason = compare_probabilities(SKILLED[:1, :20], RANDOM[:1, :20]).loc["sharpe", "reason"]
    assert reason.index("split.test") < reason.index("3 seeds")


def test_ruined_seeds_are_not_reported_as_too_few_seeds():
    bars = BARS.copy()
    bars.loc[bars.index[600], "high"] *= 3
    new, old = SKILLED[:3].copy(), RANDOM[:3].copy()
    new[:, 599] = [0.4, 0.4, 0.6]
    old[:, 599] = 0.6
    data = {"real_moves": ["all"]}
    reason = compare_probabilities(new, old, bars, data=data).loc["sharpe", "reason"]
    assert "backtest.positions=long_flat" in reason
    assert "at least 3 seeds" not in reason
    long_flat = compare_probabilities(new, old, bars, positions="long_flat", data=data)
    assert np.isfinite(long_flat.loc["sharpe", "low"])


def test_other_columns_of_the_bars_are_ignored():
    bars = BARS.assign(market="m", sector="energy")
    bars[0] = np.nan
    pd.testing.assert_frame_equal(
        compare_probabilities(SKILLED, RANDOM, bars), compare_probabilities(SKILLED, RANDOM)
    )
