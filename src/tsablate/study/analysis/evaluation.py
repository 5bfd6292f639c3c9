"""Backtest predictions, and compute their metrics, verdicts and diagnostics."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from tsablate.arrays import Float32Array, IntArray
from tsablate.config.schema import LabelSettings
from tsablate.data.markets import Markets, stack_markets
from tsablate.evaluation.comparisons import InferenceConfig, compare_pairs, evaluate_contrasts
from tsablate.evaluation.factorial import build_factorial_contrasts
from tsablate.evaluation.metrics.diagnostics import (
    build_calibration_table,
    build_confidence_table,
    build_flips_table,
)
from tsablate.evaluation.metrics.evaluation import Evaluation, build_evaluation
from tsablate.models.baselines import compute_rule_baselines
from tsablate.preprocessing.labels import make_labels
from tsablate.study.analysis.equity import build_cost_table, build_equity_table
from tsablate.study.analysis.notices import describe_delayed_orders
from tsablate.study.manifest import Manifest
from tsablate.study.record import TABLES, StudyRecord, Verdicts

_EVALUATED_COLUMNS = [*TABLES["predictions"].columns, "signal", "call"]


def build_prediction_rows(
    market: str,
    bars: pd.DataFrame,
    labels: Float32Array,
    rows: IntArray,
    version: str,
    seed: int,
    fold: int,
) -> pd.DataFrame:
    """Build the key and label columns of predictions.parquet for ``bars.iloc[rows]``."""
    run = {"version": version, "seed": seed, "fold": fold}
    return pd.DataFrame({"time": bars.index[rows], "market": market, **run, "label": labels[rows]})


def make_baseline_name(name: str, versions: Collection[str]) -> str:
    """Append a suffix to ``name`` until it differs from all ``versions``."""
    while name in versions:
        name += " (baseline)"
    return name


def build_rule_baseline_rows(
    markets: Markets, predictions: pd.DataFrame, label: LabelSettings
) -> dict[str, pd.DataFrame]:
    """Predict the bars of ``predictions`` with each baseline that needs no fit, by its kind.

    A kind that is undefined for any market is omitted.
    """
    frames_by_kind: dict[str, list[pd.DataFrame]] = {}
    times_by_market = predictions.groupby("market")["time"]
    for market, times in times_by_market:
        bars = markets[str(market)]
        labels = make_labels(bars, label)
        test = np.unique(bars.index.searchsorted(times))
        # The bars before the first prediction serve as training rows.
        train = np.flatnonzero(~np.isnan(labels[: max(test[0] - label.horizon, 0)]))
        for baseline in compute_rule_baselines(bars["close"].to_numpy(), labels, train, test):
            rows = build_prediction_rows(str(market), bars, labels, test, baseline.kind, 0, 0)
            rows = rows.assign(p=baseline.p, threshold=baseline.threshold)
            frames_by_kind.setdefault(baseline.kind, []).append(rows)
    return {
        kind: pd.concat(frames)
        for kind, frames in frames_by_kind.items()
        if len(frames) == len(times_by_market)
    }


def backtest_predictions(
    manifest: Manifest, markets: Markets, predictions: pd.DataFrame, baselines: pd.DataFrame
) -> Evaluation:
    """Backtest the versions' ``predictions`` together with those of the ``baselines``."""
    columns = predictions.columns.intersection(_EVALUATED_COLUMNS)
    all_predictions = pd.concat(
        [predictions[columns], baselines.filter(columns)], ignore_index=True
    )
    horizons = {version: manifest.get_horizon(version) for version in manifest.versions}
    horizons |= {name: horizons[version] for version, name in manifest.baseline_pairs}
    buy_and_hold_names = {names["buy_and_hold"] for names in manifest.baselines.values()}
    return build_evaluation(markets, all_predictions, manifest.rules, horizons, buy_and_hold_names)


def analyse_predictions(
    manifest: Manifest,
    markets: Markets,
    predictions: pd.DataFrame,
    baselines: pd.DataFrame,
    *,
    for_report: bool = True,
) -> StudyRecord:
    """Backtest the predictions, and compute the tables that do not depend on training.

    Parameters
    ----------
    manifest
        Names the versions, baselines, pairs and trading rules.
    markets
        The bars, by market.
    predictions, baselines
        The rows of predictions.parquet and of baseline_predictions.parquet.
    for_report
        Whether to add the bars, the equity curves and the diagnostics, which are slow to compute.
    """
    evaluation = backtest_predictions(manifest, markets, predictions, baselines)
    metrics = evaluation.metrics
    is_version = metrics["version"].isin(manifest.versions)
    config = manifest.config
    pairs = manifest.version_pairs
    deterministic = {*manifest.deterministic, *baselines["version"].unique()}
    inference = InferenceConfig(
        deterministic, manifest.separate, manifest.primary_metric, manifest.equivalence
    )
    effects = (
        build_factorial_contrasts(config.factors, config.cells) if config and config.factors else {}
    )
    notices = list(describe_delayed_orders(evaluation, manifest.versions))
    record = StudyRecord(
        manifest.model_copy(update={"notices": notices}),
        Verdicts(
            comparisons=compare_pairs(evaluation, pairs, inference),
            baseline_comparisons=compare_pairs(evaluation, manifest.baseline_pairs, inference),
            effects=evaluate_contrasts(evaluation, effects, inference),
        ),
        predictions=predictions,
        baseline_predictions=baselines,
        metrics=metrics[is_version].reset_index(drop=True),
        markets=evaluation.compute_market_metrics(manifest.versions),
        folds=evaluation.compute_fold_metrics(manifest.versions),
        baselines=metrics[~is_version].drop(columns="seed").reset_index(drop=True),
    )
    if not for_report:
        return record
    return replace(
        record,
        bars=stack_markets(markets),
        equity=build_equity_table(manifest, evaluation),
        costs=build_cost_table(manifest, evaluation),
        calibration=build_calibration_table(evaluation, manifest.versions),
        confidence=build_confidence_table(evaluation, manifest.versions),
        flips=build_flips_table(evaluation, pairs),
    )
