"""The tables of a finished study agree with independent computations."""

import math
from dataclasses import replace

import factories
import numpy as np
import pandas as pd
import pytest
from factories import SMALL_DATA, SMALL_MODELS, TREES_ONLY, train_study
from sklearn.metrics import roc_auc_score

import tsablate
from tsablate.study.analysis.notices import describe_training


def select_run(record, version, seed=0):
    rows = record.predictions
    return rows[(rows["version"] == version) & (rows["seed"] == seed)].set_index("time")


def test_directory_has_the_documented_files(post_study):
    tables = {f"{name}.csv" for name in ("metrics", "folds", "comparisons", "members")}
    others = {"predictions.parquet", "manifest.json", "report.html", "report.md", "models"}
    assert tables | others <= {path.name for path in post_study.folder.iterdir()}
    assert list(post_study.predictions.columns) == [
        *("time", "market", "version", "seed", "fold", "label"),
        *("p_lstm", "p_xgboost", "p_lightgbm", "p", "threshold"),
    ]
    assert len(post_study.metrics) == 6 * 2
    assert len(list((post_study.folder / "models").glob("[lx]*-*"))) == 7 * 2
    assert post_study.manifest.data.simulated


def test_metrics_follow_from_the_predictions_and_bars(post_study):
    run = select_run(post_study, "v2.2", 1)
    close = post_study.bars["close"]
    weighted_mean = 0.20 * run["p_lstm"] + 0.45 * run["p_xgboost"] + 0.35 * run["p_lightgbm"]
    np.testing.assert_allclose(run["p"], weighted_mean, atol=1e-6)
    y_true = (close.shift(-1) > close).loc[run.index]
    row = post_study.metrics.query("version == 'v2.2' and seed == 1").iloc[0]
    assert row["accuracy"] == pytest.approx(((run["p"] > 0.5) == y_true).mean())
    backtest = tsablate.run_backtest(post_study.bars, np.sign(run["p"] - 0.5), cost_bps=5)
    assert row["total_return"] == pytest.approx(backtest.total_return)

    members = post_study.members.query("version == 'v2.2' and seed == 1").set_index("member")
    assert members.loc["lstm", "auc"] == pytest.approx(roc_auc_score(y_true, run["p_lstm"]))
    expected = members["accuracy"].iloc[:3] @ [0.20, 0.45, 0.35]
    assert row["weighted_member_accuracy"] == pytest.approx(expected)


def test_saved_version_predicts_the_same_in_several_threads(post_study, monkeypatch):
    monkeypatch.setattr("tsablate.serving.member_loader.ROWS_PER_TASK", 50)
    actual = tsablate.load_forecaster(post_study.folder, "v2.3").predict(post_study.bars)
    run = select_run(post_study, "v2.3")
    np.testing.assert_allclose(actual["p"].loc[run.index], run["p"], atol=1e-6)


def test_compare_versions_matches_the_study(post_study):
    table = tsablate.compare_versions(post_study.bars, post_study.predictions, baseline="v2.3")
    query = "version == 'v2.3_smote' and baseline == 'v2.3'"
    expected, actual = (rows.query(query)["difference"] for rows in (post_study.comparisons, table))
    np.testing.assert_allclose(expected, actual)


def test_smote_balances_the_classes_and_prior_correction_shifts_the_odds(post_study):
    counts = post_study.classes.query("version == 'v2.3_smote'").iloc[0]
    assert counts["up_after"] == counts["down_after"]
    assert counts["synthetic_rows"] == abs(counts["up_before"] - counts["down_before"]) > 0
    plain, shifted = (select_run(post_study, name)["p"] for name in ("v2.3", "v2.3_prior"))
    ratio = (shifted / (1 - shifted)) / (plain / (1 - plain))
    np.testing.assert_allclose(ratio, counts["down_before"] / counts["up_before"])


def test_diagnostics_agree_with_the_predictions(post_study):
    rows = post_study.predictions
    first, second = (rows[rows["version"] == name] for name in ("v2.2.1", "v2.2"))
    flipped = ((first["p"].to_numpy() > 0.5) != (second["p"].to_numpy() > 0.5)).sum() / 2
    flips = post_study.flips.set_index(["version", "baseline"])["flipped"]
    assert flips["v2.2.1", "v2.2"] == pytest.approx(flipped)

    accuracy = post_study.metrics.groupby("version")["accuracy"].mean()
    query = "version == 'v2.2' and weight_lstm == 0.25 and weight_xgboost == 0.45"
    assert post_study.weight_map.query(query)["accuracy"].item() == pytest.approx(
        accuracy["v2.2.1"]
    )

    calibration = post_study.calibration.query("version == 'v2.2'")
    assert calibration["mean_p"].is_monotonic_increasing
    share_up = np.average(calibration["share_up"], weights=calibration["bars"])
    assert share_up == pytest.approx(second["label"].mean())

    bars = post_study.bars
    next_returns = (
        bars["open"].shift(-2).fillna(bars["close"].iloc[-1]) / bars["open"].shift(-1) - 1
    )
    distance = (second["p"] - 0.5).abs()
    top_quintile = second[distance > distance.quantile(0.8)]
    profit = (
        1e4
        * (
            np.sign(top_quintile["p"] - 0.5) * next_returns.loc[top_quintile["time"]].to_numpy()
        ).mean()
    )
    top = post_study.confidence.query("version == 'v2.2'").iloc[-1]
    assert top["gross_bps"] == pytest.approx(profit)


@pytest.mark.parametrize(
    ("best_step", "last_rate", "warning"),
    [(1, 0.005, "says little about the schedule"), (2, 0.005, None), (2, 1e-7, "schedule ran out")],
)
def test_schedule_warning_depends_on_the_best_epoch(post_study, best_step, last_rate, warning):
    batch_count = math.ceil(post_study.manifest.splits["v2.3"][0].train.rows / 64)
    config = factories.make_config(*factories.POST_STUDY, f"lstm.decay_steps={8 * batch_count}")
    fits = post_study.fits.assign(best_step=best_step, final_learning_rate=last_rate)
    texts = [notice.text for notice in describe_training(replace(post_study, fits=fits), config)]
    assert len(texts) == (1 if warning else 0)
    assert all(warning in text and "v2.1" not in text for text in texts)


@pytest.mark.parametrize(("best_step", "warning"), [(1, "lstm.max_epochs"), (8, None)])
def test_schedule_that_spans_max_epochs_is_never_too_short(post_study, best_step, warning):
    config = factories.make_config(
        *factories.POST_STUDY, "lstm.decay_steps=null", "lstm.max_epochs=8"
    )
    fits = post_study.fits.assign(best_step=best_step, final_learning_rate=1e-7)
    texts = [notice.text for notice in describe_training(replace(post_study, fits=fits), config)]
    assert len(texts) == (1 if warning else 0)
    assert all(warning in text for text in texts)


def test_baselines_follow_their_rules(post_study):
    y_pred = post_study.baseline_predictions.eval("up = p > threshold")
    y_pred = y_pred.pivot(index="time", columns="version", values="up")
    assert set(y_pred) == {"majority", "reversal", "logistic", "buy_and_hold"}
    assert y_pred["buy_and_hold"].all()
    assert (y_pred["reversal"] == (post_study.bars["close"].diff() < 0).loc[y_pred.index]).all()
    assert (y_pred["majority"] == (post_study.classes["minority"].iloc[0] == "down")).all()


@pytest.mark.slow
@pytest.mark.usefixtures("worker_processes")
def test_later_prices_and_worker_count_change_no_earlier_prediction(post_study, project):
    """A seed is also bitwise repeatable in new worker processes."""
    bars = post_study.bars.drop(columns="market")
    cutoff = bars.index[1100]
    bars.iloc[1101:] = factories.make_bars(seed=5).iloc[1101:].to_numpy() * 2
    bars.to_csv("changed.csv")
    overrides = [
        "data.path=changed.csv",
        "version=v2.3_smote",
        "seeds=1",
        "first_seed=1",
        "workers=1",
    ]
    record, _ = train_study(*SMALL_MODELS, *overrides)
    before, after = (
        select_run(study, "v2.3_smote", 1).filter(regex="^p") for study in (post_study, record)
    )
    pd.testing.assert_frame_equal(after[:cutoff], before[:cutoff], check_exact=True)
    assert (after != before).iloc[-1].all()


@pytest.mark.slow
def test_every_resampler_runs_from_its_experiment(project):
    overrides = ["window=2", "seeds=1", "label.min_move=0.002"]
    record, _ = train_study(
        "experiment=resamplers", *SMALL_DATA, *SMALL_MODELS, *TREES_ONLY, *overrides
    )
    classes = record.classes.set_index("version")
    changed = classes.index[classes["up_after"] != classes["up_before"]]
    assert set(classes.index) - set(changed) == {"none", "mixed", "nominal", "random_under"}
    assert classes.loc["random_under", "down_after"] == classes.loc["none", "up_before"]
    assert len(record.comparisons.query("primary and metric == 'balanced_accuracy'")) == 9


def test_factorial_walk_forward_study_has_effects_and_pooled_folds(project):
    factors = ["factors.class_weight=[none,balanced]", "factors.tune_threshold=[false,true]"]
    overrides = ["split=walk_forward", "split.folds=2", "seeds=2"]
    record, _ = train_study(*SMALL_DATA, *SMALL_MODELS, *TREES_ONLY, *factors, *overrides)
    accuracy = record.metrics.groupby("version", sort=False)["accuracy"].mean().to_numpy()
    effects = record.effects.query("primary")["difference"]
    signs = np.array([[-0.5, -0.5, 0.5, 0.5], [-0.5, 0.5, -0.5, 0.5], [1, -1, -1, 1]])
    np.testing.assert_allclose(effects, signs @ accuracy, atol=1e-12)
    folds = record.folds.iloc[:2]
    assert folds["fold"].tolist() == [0, 1]
    pooled = np.average(folds["accuracy"], weights=folds["test_bars"])
    assert pooled == pytest.approx(record.metrics["accuracy"].iloc[0])
    ensemble = record.members.query("member == '(ensemble)'").iloc[0]
    assert record.metrics["auc"].iloc[0] == pytest.approx(ensemble["auc"])


@pytest.mark.parametrize(("market", "best_accuracy"), [("random_walk", 0.5), ("synthetic", 0.6)])
def test_accuracy_matches_the_simulated_optimum(project, market, best_accuracy):
    record, _ = train_study(f"data={market}", "version=v2.3", "seeds=1", *TREES_ONLY)
    assert record.metrics["accuracy"].item() == pytest.approx(best_accuracy, abs=0.02)
    assert not [notice for notice in record.manifest.notices if notice.level == "alert"]


def test_leaking_column_raises_an_alert(project):
    bars = factories.make_bars()
    bars.assign(hint=bars["close"].pct_change().shift(-1).fillna(0)).to_csv("prices.csv")
    overrides = ["data.path=prices.csv", "features.columns=[hint]", "version=v2.3", "seeds=1"]
    record, _ = train_study(*SMALL_MODELS, *TREES_ONLY, *overrides, "features.trusted=[hint]")
    notice = record.manifest.notices[0]
    assert notice.level == "alert"
    assert "leak" in notice.text
