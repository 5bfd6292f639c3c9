"""The tables that describe training: members, fits, classes, synthetic rows and importance."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from statistics import mean

import numpy as np
import pandas as pd

from tsablate.arrays import Float32Array, FloatArray
from tsablate.backtest.position_rules import predict_up
from tsablate.evaluation.metrics.diagnostics import build_weight_table
from tsablate.evaluation.metrics.registry import (
    NEARLY_CONSTANT_STD,
    average_over_markets,
    compute_prediction_metrics,
)
from tsablate.evaluation.metrics.runs import ScoredPredictions
from tsablate.execution.scheduling import JobScheduler
from tsablate.preprocessing.resampling.resamplers import CLASS_NAMES
from tsablate.study.importance import build_importance_table
from tsablate.study.plan import FittedStudy, StudyPlan
from tsablate.study.planned_models import FoldEvaluation, PlannedModel
from tsablate.study.record import ENSEMBLE, TABLES, StudyRecord

VALIDATION_METRICS = ("accuracy", "auc", "log_loss")


def attach_training_tables(record: StudyRecord, fitted: FittedStudy) -> StudyRecord:
    """Return ``record`` with the training tables and ``weighted_member_accuracy`` added."""
    plan = fitted.plan
    members = _build_member_table(fitted)
    member_rows = members[members["member"] != ENSEMBLE]
    weighted_accuracies = member_rows["weight"] * member_rows["accuracy"]
    accuracy_by_run = weighted_accuracies.groupby(
        [member_rows["version"], member_rows["seed"]]
    ).sum()
    fits, curves = _build_fit_tables(fitted)
    synthetic_rows, autocorrelation = _build_synthetic_row_tables(fitted)
    class_rows = (_describe_classes(model, fitted.results) for model in plan.models)
    return replace(
        record,
        metrics=record.metrics.join(
            accuracy_by_run.rename("weighted_member_accuracy"), ["version", "seed"]
        ),
        members=members,
        weight_map=_build_weight_maps(plan, record.predictions),
        importance=build_importance_table(plan.models, fitted.results, plan.bars),
        fits=fits,
        curves=curves,
        classes=TABLES["classes"].build_table(class_rows),
        synthetic_rows=synthetic_rows,
        autocorrelation=autocorrelation,
    )


def _get_model_key(model: PlannedModel) -> tuple[str, int, int, str]:
    return model.version, model.seed, model.fold, model.market


def _build_member_table(fitted: FittedStudy) -> pd.DataFrame:
    """Score each member and ensemble over all folds. A member's threshold is 0.5."""
    score_cache: dict[object, dict[str, float]] = {}  # versions share members
    keys = []
    scores = []
    for run in fitted.plan.group_by_run():
        by_market: dict[str, list[FoldEvaluation]] = {}
        for evaluation in run:
            by_market.setdefault(evaluation.market, []).append(evaluation)
        label_counts = [
            sum(map(_count_test_labels, evaluations)) for evaluations in by_market.values()
        ]
        # Tuned weights differ by fold.
        fold_weights = {
            evaluation.fold: evaluation.model.settings.weights for evaluation in run
        }.values()
        weights = {name: mean(fold[name] for fold in fold_weights) for name in run[0].fit_jobs}
        for member, weight in {**weights, ENSEMBLE: 1.0}.items():
            cache_key = tuple(
                evaluation.model.predict_jobs.get(member, evaluation.model) for evaluation in run
            )
            if cache_key not in score_cache:
                markets = [
                    _score_member(evaluations, member, fitted) for evaluations in by_market.values()
                ]
                score_cache[cache_key] = average_over_markets(markets, label_counts)
            keys.append((run[0].version, run[0].seed, member, weight))
            scores.append(score_cache[cache_key])
    return TABLES["members"].build_table(keys).join(pd.DataFrame(scores))


def _count_test_labels(evaluation: FoldEvaluation) -> int:
    return evaluation.prepared_fold.count_labels(evaluation.prepared_fold.rows.test)


def _score_member(
    evaluations: list[FoldEvaluation], member: str, fitted: FittedStudy
) -> dict[str, float]:
    """Score one member, or the ensemble, on the test and validation rows of one market."""
    test_folds: list[Sequence[np.ndarray]] = []
    validation_folds: list[Sequence[np.ndarray]] = []
    has_constant_fold = False  # scores pooled over folds cannot detect a constant fold
    for evaluation in evaluations:
        ensemble = fitted.ensembles[evaluation.model]
        fold = evaluation.prepared_fold
        market_rows = evaluation.model.training_pool.get_market_slice(evaluation.market)
        p_validation = evaluation.model.get_validation_probabilities(fitted.results, market_rows)
        threshold = ensemble.threshold if member == ENSEMBLE else 0.5
        for folds, rows, members in (
            (validation_folds, fold.rows.validation, p_validation),
            (test_folds, fold.rows.test, evaluation.get_test_probabilities(fitted.results)),
        ):
            p: FloatArray | Float32Array
            p = ensemble.combine_probabilities(members) if member == ENSEMBLE else members[member]
            labels = fold.labels[rows.start : rows.stop]
            folds.append(np.broadcast_arrays(labels, p, threshold, evaluation.fold))
        has_constant_fold |= bool(p.std(dtype=float) < NEARLY_CONSTANT_STD)  # on the test rows
    scores = _score_folds(test_folds)
    scores["nearly_constant"] = scores["nearly_constant"] or has_constant_fold
    validation_scores = _score_folds(validation_folds)
    return scores | {f"validation_{name}": validation_scores[name] for name in VALIDATION_METRICS}


def _score_folds(folds: list[Sequence[np.ndarray]]) -> dict[str, float]:
    """Score one market's folds together. Each is its labels, p, thresholds and fold indices."""
    labels, p, thresholds, fold_indices = np.hstack(folds)
    y_pred = predict_up(p, thresholds)
    return compute_prediction_metrics(
        ScoredPredictions.from_labels(labels, p, y_pred, fold_indices)
    )


def _build_weight_maps(plan: StudyPlan, predictions: pd.DataFrame) -> pd.DataFrame:
    """Build one map for each distinct set of two or three fits, under its first version's name."""
    tables: dict[frozenset[str], pd.DataFrame] = {}
    for evaluation, *_ in sorted(plan.group_by_run(), key=lambda run: run[0].version):
        key = frozenset(job.key for job in evaluation.fit_jobs.values())
        is_first_seed = evaluation.seed == plan.config.seeds[0]
        if is_first_seed and len(evaluation.fit_jobs) in (2, 3) and key not in tables:
            rows = predictions[predictions["version"] == evaluation.version]
            tables[key] = build_weight_table(rows, list(evaluation.fit_jobs))
            tables[key].insert(0, "version", evaluation.version)
    return pd.concat(tables.values(), ignore_index=True) if tables else pd.DataFrame()


def _build_fit_tables(fitted: FittedStudy) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Build the tables ``fits`` and ``curves``."""
    rows = []
    curves = {}
    for model in fitted.plan.models:
        for member, job in model.fit_jobs.items():
            fit = fitted.results[job]
            values = (member, job.key, len(fit.curve), fit.best_step, fit.final_learning_rate)
            rows.append((*_get_model_key(model), *values))
            curves[job.key] = fit.curve
    lengths = [len(curve) for curve in curves.values()]
    columns = (
        pd.array(list(curves), "str").repeat(lengths),
        np.concatenate([np.arange(1, length + 1) for length in lengths]),
        *np.concatenate(list(curves.values())).T,
    )
    curve_table = pd.DataFrame(dict(zip(TABLES["curves"].columns, columns, strict=True)))
    return TABLES["fits"].build_table(rows), curve_table


def _describe_classes(model: PlannedModel, results: JobScheduler) -> tuple[object, ...]:
    """Return the model's row of the table ``classes``."""
    original_counts = model.training_pool.class_counts
    minority = CLASS_NAMES[int(np.argmin(original_counts))]
    summary = results[model.resample_job] if model.resample_job else None
    resampled_counts = summary.class_counts if summary else original_counts
    resampling = (summary.synthetic_count, summary.note) if summary else (0, "")
    return (
        *_get_model_key(model),
        *original_counts,
        *resampled_counts,
        max(original_counts) / min(original_counts),
        minority,
        *resampling,
    )


def _build_synthetic_row_tables(fitted: FittedStudy) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Build the tables ``synthetic_rows`` and ``autocorrelation``."""
    rows = []
    lag_rows = []
    for model in fitted.plan.models:
        if model.analysis_job and (statistics := fitted.results[model.analysis_job]):
            values = asdict(statistics)
            real_autocorrelation = values.pop("real_autocorrelation")
            synthetic_autocorrelation = values.pop("synthetic_autocorrelation")
            key = dict(zip(TABLES["synthetic_rows"].columns, _get_model_key(model), strict=True))
            rows.append(key | values)
            by_lag = enumerate(
                zip(real_autocorrelation, synthetic_autocorrelation, strict=False), 1
            )
            lag_rows += [(model.version, lag, *pair) for lag, pair in by_lag]
    lags = TABLES["autocorrelation"].build_table(lag_rows)
    return pd.DataFrame(rows), lags.groupby(["version", "lag"], sort=False, as_index=False).mean()
