"""Factories of study records for the report and tracking tests. None of them uses MLflow."""

from dataclasses import replace

import factories
import numpy as np
import pandas as pd

from tsablate.config.schema import BacktestSettings, LabelSettings
from tsablate.data.loading.source import DataRecord
from tsablate.evaluation.results import from_comparison_table
from tsablate.execution.cache import JobCache
from tsablate.execution.scheduling import JobScheduler
from tsablate.models.baselines import compute_rule_baselines
from tsablate.preprocessing.labels import make_labels
from tsablate.study.analysis.evaluation import analyse_predictions, build_prediction_rows
from tsablate.study.manifest import Manifest, VersionPair
from tsablate.study.workflow import prepare_study, run_workflow


def make_external_record(
    accuracies, seeds=4, metric="accuracy", cost_bps=5, markets=None, **manifest_fields
):
    """Make the record of external predictions with the expected ``accuracies`` by version.

    The first version is the baseline of every comparison.
    """
    markets = markets or {"m": factories.make_bars(2000, best_accuracy=0.5)}
    random = np.random.default_rng(0)
    predictions = []
    baseline_predictions = []
    for market, bars in markets.items():
        labels = make_labels(bars, LabelSettings())
        train = np.arange(199)
        test = np.arange(200, len(bars) - 1)
        for version, accuracy in accuracies.items():
            for seed in range(seeds):
                y_pred = (labels[test] == 1) == (random.random(len(test)) < accuracy)
                p = 0.5 + np.where(y_pred, 1, -1) * random.uniform(0.01, 0.1, len(test))
                rows = build_prediction_rows(market, bars, labels, test, version, seed, 0)
                predictions.append(rows.assign(p=p, threshold=0.5))
        baselines = compute_rule_baselines(bars["close"].to_numpy(), labels, train, test)
        for baseline in baselines:
            rows = build_prediction_rows(market, bars, labels, test, baseline.kind, 0, 0)
            baseline_predictions.append(rows.assign(p=baseline.p, threshold=baseline.threshold))
    baseline_names = {baseline.kind: baseline.kind for baseline in baselines}
    first_version, *other_versions = accuracies
    manifest = Manifest(
        name="compare",
        command=["tsablate", "compare", "my bars.csv", "p.csv"],
        data=DataRecord(name="my bars.csv", sha256="0" * 64, bars=len(bars), first="", last=""),
        seeds=list(range(seeds)),
        versions=list(accuracies),
        primary_metric=metric,
        horizon=1,
        pairs=[VersionPair(version=name, baseline=first_version) for name in other_versions],
        rules=dict.fromkeys([*accuracies, *baseline_names], BacktestSettings(cost_bps=cost_bps)),
        baselines=dict.fromkeys(accuracies, baseline_names),
        **manifest_fields,
    )
    return analyse_predictions(
        manifest,
        markets,
        pd.concat(predictions, ignore_index=True),
        pd.concat(baseline_predictions, ignore_index=True),
    )


def make_pooled_record(accuracies, market_count, bar_count=700, **options):
    """Make an external record of independent markets, with one seed per market."""
    markets = {
        f"M{index:03}": factories.make_bars(bar_count, best_accuracy=0.5, seed=index)
        for index in range(market_count)
    }
    return make_external_record(
        accuracies, seeds=1, markets=markets, separate=list(accuracies), **options
    )


def make_spike_bars(seed=0):
    """Make bars whose price triples within one test bar, which bankrupts a short position."""
    bars = factories.make_bars(400, best_accuracy=0.5, seed=seed)
    bars.loc[bars.index[300] :, ["high", "close"]] *= 3
    bars.loc[bars.index[301] :, ["open", "low"]] *= 3
    return bars


def make_trained_record(cache_directory, *overrides):
    defaults = [*factories.SMALL_DATA, *factories.SMALL_MODELS, "workers=1"]
    study = prepare_study(factories.make_config(*defaults, *overrides), ["tsablate"])
    with factories.run_jobs_in_process():
        return run_workflow(study, JobScheduler(JobCache(str(cache_directory)))).record


def replace_result(record, version, baseline, metric, **columns):
    """Replace ``columns`` in one row of the record's comparisons."""
    table = record.comparisons.copy()
    is_pair = (table.version == version) & (table.baseline == baseline)
    is_result = is_pair & (table.metric == metric)
    assert is_result.sum() == 1
    for name, value in columns.items():
        table.loc[is_pair if name == "labels_differ" else is_result, name] = value
    verdicts = replace(record.verdicts, comparisons=from_comparison_table(table))
    return replace(record, verdicts=verdicts)


def replace_settings(record, version, **settings):
    """Replace a version's settings in the manifest, without changing any result."""
    manifest = record.manifest.model_copy(deep=True)
    versions = manifest.config.versions
    versions[version] = versions[version].model_copy(update=settings)
    return replace(record, manifest=manifest)


def replace_manifest(record, **fields):
    return replace(record, manifest=record.manifest.model_copy(update=fields))
