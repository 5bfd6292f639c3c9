"""The baselines of a study's versions. Versions with identical baselines share them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tsablate.config.schema.validation import apply_tuned_values
from tsablate.models.baselines import BaselineForecast, compute_rule_baselines
from tsablate.study.analysis.evaluation import make_baseline_name
from tsablate.study.plan import FittedStudy
from tsablate.study.planned_models import FoldEvaluation
from tsablate.study.search_spaces import get_tuning_metric
from tsablate.study.tuning.scoring import ValidationScorer
from tsablate.study.tuning.search import HyperparameterSearch


@dataclass(frozen=True)
class BaselineRun:
    """One baseline's forecasts on the test rows of every fold and market."""

    kind: str
    versions: list[str]  # the versions that are compared with this baseline
    evaluations: list[FoldEvaluation]
    forecasts: Sequence[BaselineForecast]  # one for each evaluation
    searches: list[HyperparameterSearch]  # of its trading rule, by fold; empty if not tuned


def build_baseline_runs(fitted: FittedStudy) -> dict[str, BaselineRun]:
    """Build the distinct baselines, by name. Each has its version's samples and trading rule."""
    config = fitted.plan.config
    version_runs = {run[0].version: run for run in fitted.plan.group_by_run()}
    forecast_cache: dict[object, list[tuple[BaselineForecast, ...]]] = {}
    runs_by_kind: dict[str, dict[object, BaselineRun]] = {}
    # Sorted, so that no name depends on the order of the versions.
    for version, evaluations in sorted(version_runs.items()):
        datasets = tuple(evaluation.model.training_pool for evaluation in evaluations)
        if datasets not in forecast_cache:
            by_evaluation = [
                _forecast_baselines(fitted, evaluation, "test") for evaluation in evaluations
            ]
            forecast_cache[datasets] = list(zip(*by_evaluation, strict=True))
        settings = config.versions[version]
        tune = settings.tune.backtest_tuning
        rows = tuple(
            (evaluation.market, evaluation.fold, evaluation.prepared_fold.rows.test)
            for evaluation in evaluations
        )
        for forecasts in forecast_cache[datasets]:
            kind = forecasts[0].kind
            values = tuple((hash(part.p.tobytes()), part.threshold) for part in forecasts)
            tuning_key = None
            if tune.space and kind != "buy_and_hold":
                metric = get_tuning_metric(settings, config)
                tuning_key = (repr(tune.space), tune.trials, metric, settings.split)
            key = (settings.label, settings.backtest, rows, values, tuning_key)
            runs = runs_by_kind.setdefault(kind, {})
            if key not in runs:
                searches = _tune_trading_rule(fitted, kind, evaluations) if tuning_key else []
                runs[key] = BaselineRun(kind, [], evaluations, forecasts, searches)
            runs[key].versions.append(version)
    runs_by_name = {}
    for kind, runs in runs_by_kind.items():
        for run in runs.values():
            name = f"{kind} for {run.versions[0]}" if len(runs) > 1 else kind
            runs_by_name[make_baseline_name(name, config.versions)] = run
    return runs_by_name


def _tune_trading_rule(
    fitted: FittedStudy, kind: str, evaluations: list[FoldEvaluation]
) -> list[HyperparameterSearch]:
    """Search the version's space of trading rules on the baseline's probabilities, by fold."""
    config = fitted.plan.config
    settings = config.versions[evaluations[0].version]
    metric = get_tuning_metric(settings, config)
    searches = []
    for fold_index in dict.fromkeys(evaluation.fold for evaluation in evaluations):
        fold_evaluations = {
            evaluation.market: evaluation
            for evaluation in evaluations
            if evaluation.fold == fold_index
        }
        probabilities = {}
        for market, evaluation in fold_evaluations.items():
            forecasts = _forecast_baselines(fitted, evaluation, "validation")
            forecast = next(forecast for forecast in forecasts if forecast.kind == kind)
            probabilities[market] = forecast.p, np.full(len(forecast.p), forecast.threshold)
        folds = {
            market: evaluation.prepared_fold for market, evaluation in fold_evaluations.items()
        }
        scorer = ValidationScorer(folds, fitted.plan.bars)
        search = HyperparameterSearch(settings.tune.backtest_tuning, metric, 0, fold_index)
        while search.pending_choices:
            trial_settings = (
                apply_tuned_values(settings, choice) for choice in search.pending_choices
            )
            search.record_scores(
                [scorer.score_trial(metric, probabilities, trial) for trial in trial_settings]
            )
        searches.append(search)
    return searches


def _forecast_baselines(
    fitted: FittedStudy, evaluation: FoldEvaluation, part: Literal["validation", "test"]
) -> list[BaselineForecast]:
    model = evaluation.model
    market = evaluation.market
    fold = evaluation.prepared_fold
    threshold = 0.5
    # With threshold=0.5 the logistic baseline rarely predicts the minority class, which
    # understates its balanced accuracy.
    if fitted.plan.config.study.primary_metric == "balanced_accuracy":
        down_count, up_count = model.training_pool.class_counts
        threshold = up_count / (down_count + up_count)
    if part == "test":
        p = fitted.results[model.baseline_job].p[model.test_pool.get_market_slice(market)]
    else:
        (fit_job,) = model.baseline_job.dependencies.values()
        p = fitted.results[fit_job].p_validation[model.training_pool.get_market_slice(market)]
    rows = getattr(fold.rows, part)
    train_rows = np.arange(fold.rows.train.start, fold.rows.train.stop)
    close = fitted.plan.bars[market]["close"].to_numpy()
    return [
        BaselineForecast("logistic", p.astype(float), threshold),
        *compute_rule_baselines(close, fold.labels, train_rows, np.arange(rows.start, rows.stop)),
    ]
