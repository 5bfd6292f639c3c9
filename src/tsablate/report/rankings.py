"""Rank the versions, and describe them relative to the baselines and to trading costs."""

from collections.abc import Sequence

import pandas as pd

from tsablate.evaluation.metrics.formatting import format_metric_range, format_metric_value
from tsablate.evaluation.metrics.registry import METRICS
from tsablate.report.markets import PORTFOLIO_NOTE
from tsablate.report.rules import format_costs
from tsablate.study.record import StudyRecord
from tsablate.study.summaries import count_markets
from tsablate.text_formatting import format_count, format_list, format_truncated_list


def average_over_seeds(runs: pd.DataFrame) -> pd.DataFrame:
    """Average the numeric columns by version. A NaN for any seed propagates to the mean."""
    return runs.groupby("version", sort=False).mean(numeric_only=True, skipna=False)


def find_best_scores(record: StudyRecord, runs: pd.DataFrame) -> pd.Series:
    """Find the best mean of the primary metric in ``runs``, with one entry per tied version.

    The result is empty if the versions differ in labels or test period, because their scores are
    then not comparable.
    """
    metric = record.manifest.primary_metric
    scores = average_over_seeds(runs)[metric].dropna()
    baseline_sets = {tuple(names.values()) for names in record.manifest.baselines.values()}
    test_bar_counts = {*record.metrics["test_bars"], *record.baselines["test_bars"]}
    is_comparable = len(baseline_sets) == len(test_bar_counts) == 1
    best_score = scores.min() if METRICS[metric].lower_is_better else scores.max()
    return scores[(scores == best_score) & is_comparable]


def describe_baseline_ranking(record: StudyRecord) -> str:
    """Describe which versions are significantly better or worse than their baselines."""
    manifest = record.manifest
    metric_label = METRICS[manifest.primary_metric].label
    verdicts = [
        (comparison.version, comparison.primary.verdict)
        for comparison in record.verdicts.baseline_comparisons
    ]
    non_superior_versions = {version for version, verdict in verdicts if verdict != "better"}
    superior_versions = [
        version for version in manifest.versions if version not in non_superior_versions
    ]
    inferior_versions = list(
        dict.fromkeys(version for version, verdict in verdicts if verdict == "worse")
    )
    if superior_versions:
        verb = "beat" if 1 < len(superior_versions) < len(manifest.versions) else "beats"
        text = (
            f"{_format_versions(record, superior_versions)} {verb} all the baselines "
            f"on {metric_label}."
        )
    elif len(manifest.versions) == 1:
        text = f"{manifest.versions[0]} is not shown to beat all the baselines on {metric_label}."
    else:
        text = f"No version is shown to beat all the baselines on {metric_label}."
    if superior_versions and "logistic" not in manifest.baselines[superior_versions[0]]:
        text += " Logistic regression, usually the hardest to beat, is not among them here."
    if inferior_versions:
        verb = "are" if 1 < len(inferior_versions) < len(manifest.versions) else "is"
        text += f" {_format_versions(record, inferior_versions)} {verb} worse than at least one."
    return text + _describe_best_scores(record)


def _describe_best_scores(record: StudyRecord) -> str:
    metric = record.manifest.primary_metric
    best_versions = find_best_scores(record, record.metrics)
    best_baselines = find_best_scores(record, record.baselines)
    if best_versions.empty or best_baselines.empty:
        return ""
    scores = (
        f"{format_metric_value(best_versions.iloc[0], metric)}; the best baseline, "
        f"{best_baselines.index[0]}, has {format_metric_value(best_baselines.iloc[0], metric)}"
    )
    if len(record.manifest.versions) == 1:
        return f" It has {scores}."
    names = format_truncated_list(best_versions.index.tolist(), 2)
    tie_note = " (tied)" if len(best_versions) > 1 else ""
    return f" The best version, {names}{tie_note}, has {scores}. A ranking is no verdict."


def _format_versions(record: StudyRecord, versions: Sequence[str]) -> str:
    if len(versions) == len(record.manifest.versions) > 1:
        return "Every version"
    return format_list(versions) if len(versions) <= 3 else format_count(len(versions), "version")


def describe_net_returns(record: StudyRecord) -> str:
    """Describe the range of the versions' mean returns, and how many are negative after costs."""
    versions = record.manifest.versions
    means = average_over_seeds(record.metrics)
    costs = f"after costs of {format_costs(record.manifest)} bp a fill"
    negative_count = int((means["total_return"] < 0).sum())
    net_range, gross_range, buy_and_hold_range = (
        format_metric_range(means[column], "total_return")
        for column in ("total_return", "gross_return", "buy_and_hold_return")
    )
    returns = f"{net_range} (before costs {gross_range}; buy-and-hold {buy_and_hold_range})"
    note = f" {PORTFOLIO_NOTE}" if count_markets(record) > 1 else ""
    if negative_count == len(versions):
        subject = _format_versions(record, versions)
        return f"{subject} loses money {costs}: the mean return over seeds is {returns}.{note}"
    text = f"The mean return over seeds {costs} is {returns}."
    if negative_count:
        verb = "loses" if negative_count == 1 else "lose"
        text += f" {negative_count} of the {len(versions)} versions {verb} money."
    return f"{text} These returns describe one test period and forecast nothing.{note}"
