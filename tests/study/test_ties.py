"""A bar whose end price equals its start price is traded, but neither trained on nor scored."""

from dataclasses import replace

import factories
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, average_precision_score, log_loss, roc_auc_score

import tsablate
from tsablate.cli.arguments import main
from tsablate.config.schema import LabelSettings
from tsablate.errors import DataError
from tsablate.models.baselines import compute_rule_baselines
from tsablate.models.ensemble import fit_ensemble
from tsablate.models.networks.batching import iter_shuffled_epochs
from tsablate.preprocessing.labels import make_labels
from tsablate.preprocessing.windows import TrainingSet

pytestmark = [pytest.mark.usefixtures("project"), pytest.mark.filterwarnings("ignore:.*flat at")]

TREES = [
    "weights={lstm:0,xgboost:0,lightgbm:1}",
    "lightgbm.max_rounds=5",
    "window=4",
    "seeds=1",
    "workers=1",
    "tracking=false",
]
ALWAYS_DOWN = [*TREES, "version=v2.1", "threshold=0.999"]
PAIR = [*TREES, "versions=[v2.3,v2.3_smote]"]


def make_tick_bars(count=1200, seed=0):
    """Make a random walk in whole ticks, whose close is unchanged on 13% of bars."""
    random = np.random.default_rng(seed)
    close = 2000 + np.cumsum(random.normal(0, 3, count).round())
    open_ = np.append(close[0], close[:-1])
    columns = {
        "open": open_,
        "high": np.maximum(open_, close) + random.integers(0, 3, count),
        "low": np.minimum(open_, close) - random.integers(0, 3, count),
        "close": close,
        "volume": random.uniform(50, 150, count),
    }
    times = pd.date_range("2020-01-01", periods=count, freq="h", tz="UTC", name="time")
    return pd.DataFrame(columns, times)


def freeze_close(bars, start, stop=None):
    """Return ``bars`` with one open and close from index ``start`` to ``stop``."""
    bars = bars.copy()
    price = bars["close"].iloc[start]
    bars.iloc[start:stop, :4] = [price, price + 1, price - 1, price]
    return bars


def get_notice(record, keyword):
    (text,) = (notice.text for notice in record.manifest.notices if keyword in notice.text)
    return text


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [np.nan, 1, 0, np.nan]),
        ({"ties": "down"}, [0, 1, 0, np.nan]),
        ({"min_move": 0.001}, [0, 1, 0, np.nan]),
        ({"horizon": 2}, [1, np.nan, np.nan, np.nan]),
        ({"start": "next_open"}, [1, np.nan, 0, np.nan]),
    ],
)
def test_tie_has_no_label(settings, expected):
    bars = pd.DataFrame({"open": [5, 4, 6, 6], "close": [5, 5, 6, 5]})
    np.testing.assert_equal(make_labels(bars, LabelSettings(**settings)), expected)


def test_rounding_error_is_a_tie_and_one_tick_is_not():
    bars = pd.DataFrame({"close": [0.3, 0.1 * 3, 100_000.00, 100_000.01]})
    np.testing.assert_equal(make_labels(bars, LabelSettings()), [np.nan, 1, 1, np.nan])


def test_unchanged_bar_that_touches_both_barriers_is_a_tie():
    bars = pd.DataFrame({"open": [100, 101, 101], "close": [100, 101, 101]}, dtype=float)
    bars = bars.assign(high=[100, 101, 110], low=[100, 101, 90])
    assert np.isnan(make_labels(bars, LabelSettings(kind="barriers"))[1])
    assert make_labels(bars, LabelSettings(kind="barriers", ties="down"))[1] == 0


def test_ties_setting_has_no_effect_with_min_move():
    assert "label.ties" in factories.make_version_settings().get_effective_settings()
    assert (
        "label.ties"
        not in factories.make_version_settings("label.min_move=0.01").get_effective_settings()
    )


@pytest.mark.parametrize(("count", "seed"), [(8000, 0), (12_000, 1), (20_000, 2)])
@pytest.mark.parametrize("interface", ["python", "cli"])
def test_always_down_scores_half_on_a_coarse_random_walk(interface, count, seed, capsys):
    bars = make_tick_bars(count, seed)
    overrides = [*ALWAYS_DOWN, "split.test=0.5", "out=study"]
    if interface == "python":
        study = tsablate.run_study(overrides, bars=bars)
    else:
        bars.to_csv("bars.csv")
        assert main(["study", "data.path=bars.csv", *overrides]) == 0
        study = tsablate.load_study("study")
        assert get_notice(study, "label.ties") in capsys.readouterr().out
    moves = np.diff(bars["close"])[count // 2 :]
    (metrics,) = study.metrics.itertuples()
    assert metrics.accuracy == pytest.approx(np.mean(moves[moves != 0] < 0))
    assert metrics.accuracy == pytest.approx(0.5, abs=0.025)
    assert np.mean(moves <= 0) > 0.55
    assert metrics.test_bars == np.count_nonzero(moves)
    expected_count = f"{np.sum(moves == 0):,} of {len(moves):,} test bars"
    assert expected_count in get_notice(study, "label.ties")
    assert expected_count in (study.folder / "report.html").read_text("utf-8")


def test_tie_rules_have_equal_returns_and_no_verdict_on_accuracy():
    versions = ["base=v2.1", "define={exclude:{},down:{label:{ties:down}}}"]
    overrides = [*TREES, "threshold=0.999", *versions, "versions=[exclude,down]"]
    study, _ = factories.train_study(*overrides, bars=make_tick_bars())
    metrics = study.metrics.set_index("version")
    assert metrics["accuracy"]["down"] > metrics["accuracy"]["exclude"] + 0.03
    assert metrics["total_return"]["down"] == metrics["total_return"]["exclude"]
    assert study.verdicts.comparisons[0].labels_differ


def test_every_table_excludes_ties():
    bars = make_tick_bars(2000)
    overrides = [*PAIR, "calibration=sigmoid", "tune_threshold=true", "seeds=2"]
    study, _ = factories.train_study(*overrides, bars=bars)
    scored = study.predictions.dropna(subset="label")
    for (version, seed), run in scored.groupby(["version", "seed"], observed=True):
        expected = {
            "accuracy": accuracy_score(run["label"], run["p"] > run["threshold"]),
            "auc": roc_auc_score(run["label"], run["p"]),
            "pr_auc": average_precision_score(run["label"], run["p"]),
            "log_loss": log_loss(run["label"], run["p"]),
        }
        ensembles = study.members[study.members["member"] == "(ensemble)"]
        for table in (study.metrics, study.markets, study.folds, ensembles):
            row = table[(table["version"] == version) & (table["seed"] == seed)].iloc[0]
            assert row[list(expected)].to_dict() == pytest.approx(expected)
    assert study.calibration["bars"].sum() == len(scored) / 2
    train_moves = np.diff(bars["close"])[253:1399]
    expected_counts = [np.sum(train_moves < 0), np.sum(train_moves > 0)]
    assert study.classes[["down_before", "up_before"]].iloc[0].tolist() == expected_counts
    assert f"{np.sum(train_moves == 0)} of 1,146 training rows" in get_notice(study, "label.ties")
    assert np.isfinite(study.importance["log_loss_increase"]).all()


@pytest.mark.parametrize("metric", ["accuracy", "pr_auc", "sharpe"])
def test_tuning_scores_are_finite_with_ties(metric):
    tune = [f"tune.metric={metric}", "tune.trials=2"]
    space = "tune.space={lightgbm.max_rounds:'choice(2,5)'}"
    overrides = [*TREES, "version=v2.1", "calibration=isotonic", *tune, space]
    study, _ = factories.train_study(*overrides, bars=make_tick_bars())
    assert np.isfinite(study.tuning["score"]).all()


@pytest.mark.parametrize("pooling", ["separate", "shared"])
def test_markets_without_labels_are_excluded_from_scoring(pooling):
    markets = {
        "moving": make_tick_bars(),
        "tied_in_part": freeze_close(make_tick_bars(seed=1), 1060),
        "tied_in_test": freeze_close(make_tick_bars(seed=2), 955),
        "tied_in_validation": freeze_close(make_tick_bars(seed=3), 835, 965),
    }
    study, _ = factories.train_study(*PAIR, "seeds=2", f"pooling={pooling}", bars=markets)
    assert "label.ties" in study.manifest.left_out["tied_in_validation"]
    unscored = study.markets[study.markets["market"] == "tied_in_test"]
    assert unscored["accuracy"].isna().all()
    assert unscored["total_return"].notna().all()
    result = study.verdicts.comparisons[0].primary
    accuracy = study.metrics.groupby("version")["accuracy"].mean()
    assert result.difference == pytest.approx(accuracy["v2.3_smote"] - accuracy["v2.3"])
    assert result.low < result.difference < result.high
    assert "tied_in_test" in result.left_out


@pytest.mark.parametrize(("start", "stop"), [(260, 830), (835, 965), (955, None)])
def test_split_with_only_ties_is_rejected(start, stop):
    with pytest.raises(DataError, match=r"label\.ties"):
        tsablate.run_study(ALWAYS_DOWN, bars=freeze_close(make_tick_bars(), start, stop))


def test_ties_have_zero_weight_and_do_not_split_lstm_passes():
    samples = factories.make_samples(count=3000, window=30)
    samples.labels[::5] = np.nan
    samples = replace(samples, train=samples.train[samples.train % 5 > 0])
    training = TrainingSet(samples, None, balanced=True)
    np.testing.assert_equal(training.validation_weights == 0, samples.validation % 5 == 0)
    assert np.isfinite(training.samples.labels).all()
    batches = list(next(iter_shuffled_epochs(training, 64, 8, seed=0)))
    assert sum(np.count_nonzero(batch.loss_weights) for batch in batches) == len(samples.train)
    assert sum(len(batch.windows) for batch in batches) <= np.ptp(samples.train) / 8 + 2


def test_ties_do_not_affect_calibration_or_threshold():
    random = np.random.default_rng(0)
    p = random.random(200, "f")
    labels = random.choice(np.float32([0, 1, np.nan]), 200)
    settings = factories.make_version_settings(
        *TREES[:1], "calibration=sigmoid", "tune_threshold=true"
    )
    labelled = ~np.isnan(labels)
    expected = fit_ensemble(settings, {"lightgbm": p[labelled]}, labels[labelled], 0.5)
    assert fit_ensemble(settings, {"lightgbm": p}, labels, 0.5) == expected


def test_majority_baseline_ignores_ties():
    labels = np.float32([1, np.nan, np.nan, 1, 0, 1])
    majority, *_ = compute_rule_baselines(np.ones(6), labels, np.arange(5), np.array([5]))
    assert majority.p == pytest.approx([2 / 3])


def test_confirm_trades_ties_and_names_a_market_without_a_label(capsys):
    markets = {"LONG": make_tick_bars(1400), "SHORT": make_tick_bars(1203, seed=1)}
    earlier = {name: bars[:1200] for name, bars in markets.items()}
    study = tsablate.run_study([*ALWAYS_DOWN, "label.horizon=3"], bars=earlier)
    confirmed = tsablate.confirm(study.folder, markets, {"tracking": False}, trust_code=True)
    assert "label.horizon=3" in get_notice(confirmed, "SHORT")
    tie_count = (markets["LONG"]["close"][1200:].diff(3) == 0).sum()
    assert f"{tie_count} of 197 test bars" in get_notice(confirmed, "label.ties")
    assert len(confirmed.predictions) == 197

    pd.concat(markets, names=["ticker"]).to_csv("later.csv")
    assert main(["confirm", str(study.folder), "later.csv", "--trust-code", "tracking=false"]) == 0
    assert get_notice(confirmed, "SHORT") in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:The probabilities are nearly constant")
def test_compare_counts_ties_and_does_not_score_them():
    bars = make_tick_bars()
    versions = {"time": bars.index[300:-1], "up": 0.6, "down": 0.4}
    predictions = pd.DataFrame(versions).melt("time", var_name="version", value_name="p")
    moves = np.diff(bars["close"])[300:]
    table = tsablate.compare_versions(bars, predictions, deterministic=["up", "down"])
    result = table.set_index("metric").loc["accuracy"]
    assert result["difference"] == pytest.approx(-np.sign(moves[moves != 0]).mean())

    bars.to_csv("bars.csv")
    predictions.to_csv("predictions.csv", index=False)
    assert main(["compare", "bars.csv", "predictions.csv", "out=study", "tracking=false"]) == 0
    expected_count = f"{np.sum(moves == 0)} of {len(moves)} test bars"
    assert expected_count in get_notice(tsablate.load_study("study"), "label.ties")
