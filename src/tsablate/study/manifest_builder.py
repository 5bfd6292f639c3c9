"""Build the manifest of a study that trained its models."""

from collections.abc import Mapping, Sequence

import pandas as pd

from tsablate.config.schema import BacktestSettings, VersionSettings
from tsablate.data.loading.source import DataRecord
from tsablate.preprocessing.datasets import PreparedFold
from tsablate.study.baseline_runs import BaselineRun
from tsablate.study.manifest import FoldSpans, Manifest, TimeSpan, VersionPair
from tsablate.study.plan import StudyPlan


def build_manifest(
    plan: StudyPlan, baselines: Mapping[str, BaselineRun], data: DataRecord, command: Sequence[str]
) -> Manifest:
    """Build the manifest from the tuned ``plan`` and the ``baselines`` by name."""
    config = plan.config
    rules = {version: _get_rule(settings) for version, settings in config.versions.items()}
    baseline_names = {}
    for version in config.versions:
        names = {run.kind: name for name, run in baselines.items() if version in run.versions}
        baseline_names[version] = names
        rules |= dict.fromkeys(names.values(), rules[version])
    return Manifest(
        name=config.study.name,
        command=command,
        data=data,
        seeds=config.seeds,
        versions=list(config.versions),
        primary_metric=config.study.primary_metric,
        equivalence=config.study.equivalence,
        # All markets share the tuned values, so tuning variance appears only between seeds.
        separate=[
            version
            for version, settings in config.versions.items()
            if settings.pooling == "separate" and not settings.tune.space
        ],
        horizon=max(settings.label.horizon for settings in config.versions.values()),
        pairs=[VersionPair(version=name, baseline=base) for name, base in config.comparisons],
        rules=rules,
        baselines=baseline_names,
        config=config,
        splits={version: _compute_fold_spans(plan, version) for version in config.versions},
        left_out=plan.excluded_markets,
        features={
            evaluation.version: evaluation.prepared_fold.feature_names
            for evaluation in plan.fold_evaluations
        },
        code=plan.compute_code_fingerprints(),
    )


def _get_rule(settings: VersionSettings) -> BacktestSettings:
    if "backtest.positions" in settings.tune.space:  # any fold's tuned rule may open shorts
        return settings.backtest.model_copy(update={"positions": "long_short"})
    return settings.backtest


def _compute_fold_spans(plan: StudyPlan, version: str) -> list[FoldSpans]:
    """Compute the periods of each fold, over all markets."""
    folds_by_index: dict[int, list[PreparedFold]] = {}
    for model in plan.models:
        if model.version == version and model.seed == plan.config.seeds[0]:
            folds_by_index.setdefault(model.fold, []).extend(model.training_pool.folds.values())
    return [
        FoldSpans(**{part: _compute_span(folds, part) for part in FoldSpans.model_fields})
        for folds in folds_by_index.values()
    ]


def _compute_span(folds: list[PreparedFold], part: str) -> TimeSpan:
    ranges = [(fold.times, rows) for fold in folds if (rows := getattr(fold.rows, part))]
    return TimeSpan(
        first=pd.Timestamp(min(times[rows[0]] for times, rows in ranges), tz="UTC"),
        last=pd.Timestamp(max(times[rows[-1]] for times, rows in ranges), tz="UTC"),
        rows=sum(len(rows) for _, rows in ranges),
    )
