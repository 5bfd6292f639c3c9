"""Summarise a study's conclusion as plain text, stating only what its results support."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from tsablate.evaluation.metrics.formatting import format_metric_range
from tsablate.evaluation.metrics.registry import METRICS, RETURN_METRICS
from tsablate.evaluation.results import Comparison, MetricResult
from tsablate.report.changes import (
    describe_effect_scope,
    find_resampling_comparisons,
    has_multiple_changes,
    list_treated_versions,
)
from tsablate.report.markets import PORTFOLIO_NOTE, describe_sign_agreement
from tsablate.report.post.reference import describe_post_effect
from tsablate.report.rankings import (
    average_over_seeds,
    describe_baseline_ranking,
    describe_net_returns,
)
from tsablate.report.tables import format_range, is_conclusive
from tsablate.study.record import StudyRecord
from tsablate.study.summaries import count_markets
from tsablate.text_formatting import format_count, format_list, format_truncated_list
from tsablate.tracking.notes import RunNotes

MAX_LISTED_VERDICTS = 4
_KIND_NOUNS = {"pair": "comparison", "main": "main effect", "interaction": "interaction"}


def build_headline(record: StudyRecord) -> list[str]:
    """Build the paragraphs of the conclusion, followed by the supplementary results."""
    return [*build_conclusion(record), *build_supplementary_results(record)]


def build_run_notes(record: StudyRecord) -> RunNotes:
    """Build the text that the study's MLflow runs display."""
    return RunNotes(build_headline(record), PORTFOLIO_NOTE if count_markets(record) > 1 else "")


def build_conclusion(record: StudyRecord) -> list[str]:
    """Build up to three paragraphs: the verdict, its details and the recommended next study."""
    if main_comparison := _find_main_comparison(record):
        conclusion, *details = _describe_verdict(record, main_comparison)
    elif record.verdicts.primary_comparisons:
        conclusion, *details = _summarize_verdicts(record, f"On {describe_sample(record)}")
        details += _describe_example_verdicts(record)
    else:
        conclusion = _describe_mean_metric(record)
        details = []
    if any(notice.level == "alert" for notice in record.manifest.notices):
        conclusion += " Distrust this until the study's alert is explained."
    if excluded_markets := list(record.manifest.left_out):
        details.append(f"Left out of the study: {format_truncated_list(excluded_markets)}.")
    detail_text = " ".join(filter(None, details))
    return list(filter(None, [conclusion, detail_text, _suggest_next_study(record)]))


def build_supplementary_results(record: StudyRecord) -> list[str]:
    """Build the paragraphs on final wealth, the other verdicts, the baselines and the costs."""
    paragraphs = []
    if main_comparison := _find_main_comparison(record):
        paragraphs.append(_describe_secondary_results(record, main_comparison))
        if len(record.verdicts.primary_comparisons) > 1:
            paragraphs.append(" ".join(_summarize_verdicts(record, "In all")))
    paragraphs += _describe_conclusive_verdicts(record)
    return [*paragraphs, describe_baseline_ranking(record), describe_net_returns(record)]


def select_featured_comparison(record: StudyRecord) -> Comparison | None:
    """Select the comparison to plot by market: the main comparison, or else the top-ranked."""
    return _find_main_comparison(record) or next(iter(_rank_comparisons(record)), None)


def describe_sample(record: StudyRecord, test_bars: int | None = None) -> str:
    """Describe the data set, with its counts of markets, test bars, folds and seeds.

    ``test_bars`` defaults to the range of the versions' counts.
    """
    runs = record.metrics.groupby("version")
    bar_counts = runs["test_bars"].first() if test_bars is None else [test_bars]
    bars = _format_count_range(bar_counts, "test bar")
    fold_count = record.folds["fold"].nunique()
    folds = f" in {fold_count} folds" if fold_count > 1 else ""
    market_count = count_markets(record)
    markets = f"{market_count:,} markets, " if market_count > 1 else ""
    seeds = _format_count_range(runs.size(), "seed")
    return f"{record.manifest.data.name} ({markets}{bars}{folds}, {seeds})"


def describe_oversampled_class(record: StudyRecord, versions: list[str]) -> str:
    """Describe the class that is oversampled in ``versions``, or return "" if there is none."""
    if record.classes.empty:
        return ""
    counts = record.classes[record.classes["version"].isin(versions)]
    original_minority_count = counts[["down_before", "up_before"]].min(axis=1)
    resampled_minority_count = counts["down_after"].where(
        counts["minority"] == "down", counts["up_after"]
    )
    oversampled_counts = counts[
        (resampled_minority_count > original_minority_count) | (counts["synthetic_rows"] > 0)
    ]
    if oversampled_counts.empty:
        return ""
    ratios = format_range(oversampled_counts["imbalance_ratio"], ".3f")
    classes = oversampled_counts["minority"].unique()
    name = f"the {classes[0]} class" if len(classes) == 1 else "up in some fits and down in others"
    return f"{name} (imbalance ratio {ratios})"


def _format_count_range(counts: Collection[int], noun: str) -> str:
    min_count = int(min(counts))
    max_count = int(max(counts))
    text = format_count(max_count, noun)
    return f"{min_count:,} to {text}" if min_count < max_count else text


def _find_resampling_comparison(record: StudyRecord) -> tuple[str, Comparison | None]:
    """Find the only SMOTE comparison, or else resampling comparison, and the resampler's name."""
    comparisons = list(find_resampling_comparisons(record))
    comparisons = [
        (name, comparison) for name, comparison in comparisons if name == "SMOTE"
    ] or comparisons
    return comparisons[0] if len(comparisons) == 1 else ("", None)


def _find_main_comparison(record: StudyRecord) -> Comparison | None:
    """Find the resampling comparison, or else the study's only primary comparison."""
    comparisons = record.verdicts.primary_comparisons
    _, resampling_comparison = _find_resampling_comparison(record)
    return resampling_comparison or (comparisons[0] if len(comparisons) == 1 else None)


def _rank_comparisons(record: StudyRecord) -> list[Comparison]:
    """Sort significant results first, then equivalent ones, each by descending magnitude."""

    def get_sort_key(comparison: Comparison) -> tuple[bool, bool, float]:
        result = comparison.primary
        magnitude = abs(result.difference) if result.has_interval else 0
        return result.is_significant, result.verdict == "equivalent", magnitude

    return sorted(record.verdicts.primary_comparisons, key=get_sort_key, reverse=True)


def _suggest_next_study(record: StudyRecord) -> str:
    main_comparison = _find_main_comparison(record)
    comparisons = [main_comparison] if main_comparison else record.verdicts.primary_comparisons
    verdicts = {comparison.primary.verdict for comparison in comparisons}
    if count_markets(record) > 1 or "inconclusive" not in verdicts:
        return ""
    instruction = "tsablate study data.markets=FOLDER split=walk_forward seeds=1"
    if record.manifest.config is None:
        instruction = (
            "give tsablate compare a folder of bars, and predictions with a market column."
        )
    return (
        "One market rarely decides: one history leaves too much to luck. "
        f"Pool 10 or more: {instruction}"
    )


def _describe_mean_metric(record: StudyRecord) -> str:
    metric = record.manifest.primary_metric
    versions = record.manifest.versions
    means = format_metric_range(average_over_seeds(record.metrics)[metric], metric)
    subject = versions[0] if len(versions) == 1 else f"the {len(versions)} versions"
    return (
        f"On {describe_sample(record)}, the mean {METRICS[metric].label} of {subject} is {means}. "
        "No two versions are compared."
    )


def _describe_change(record: StudyRecord, main_comparison: Comparison) -> str:
    resampler_name, _ = _find_resampling_comparison(record)
    if resampler_name:
        return f"{resampler_name} {describe_effect_scope(record)} ({main_comparison.title})"
    if main_comparison.kind == "pair":
        return f"Going from {main_comparison.baseline} to {main_comparison.version}"
    return f"The change {main_comparison.title}"


def _describe_verdict(record: StudyRecord, main_comparison: Comparison) -> Iterator[str]:
    result = main_comparison.primary
    metric_label = METRICS[result.metric].label
    estimate = f"final wealth {result}" if result.metric in RETURN_METRICS else str(result)
    if result.verdict == "identical":
        outcome = f"left {metric_label} exactly as it was"
    elif result.is_significant:
        outcome = f"made {metric_label} {result.verdict}: {estimate}"
    elif result.verdict == "equivalent":
        outcome = (
            f"left {metric_label} equivalent, any change being too small to matter: {estimate}"
        )
    elif result.has_interval:
        outcome = f"changed {metric_label} by no more than luck can explain: {estimate}"
    else:
        outcome = f"gets no verdict on {metric_label}: {estimate}"
    change = _describe_change(record, main_comparison)
    sample = describe_sample(record, result.test_bars)
    yield f"{change} {outcome}, on {sample}.{_describe_confounders(record, [main_comparison])}"
    if sign_agreement := describe_sign_agreement(result):
        yield f"The effect has the {sign_agreement}."
    if result.verdict == "inconclusive" and result.has_interval:
        yield result.remedy
    if result.left_out not in result.reason or result.has_interval:
        yield result.left_out
    if not result.has_interval:
        yield result.reason


def _describe_confounders(record: StudyRecord, comparisons: Sequence[Comparison]) -> str:
    titles_by_caveat = {
        "several settings change at once, so no single one can be given the credit or blame": [
            comparison.title
            for comparison in comparisons
            if has_multiple_changes(record, comparison)
        ],
        "the labels differ, and one may simply be easier to forecast": [
            comparison.title for comparison in comparisons if comparison.labels_differ
        ],
    }
    return "".join(
        f" Here {caveat}." if len(comparisons) == 1 else f" In {format_list(titles)}, {caveat}."
        for caveat, titles in titles_by_caveat.items()
        if titles
    )


def _describe_secondary_results(record: StudyRecord, main_comparison: Comparison) -> str:
    """Describe the oversampled class, if any, and the effect on final wealth."""
    resampler_name, _ = _find_resampling_comparison(record)
    if resampler_name and record.manifest.config:
        versions = list_treated_versions(record.manifest.config, main_comparison)
        if oversampled_class := describe_oversampled_class(record, versions):
            wealth_description = _describe_wealth_ratio(
                main_comparison, include_post=resampler_name == "SMOTE"
            )
            return f"{resampler_name} oversampled {oversampled_class}. {wealth_description}"
    return _describe_wealth_ratio(main_comparison, include_post=False)


def _describe_wealth_ratio(comparison: Comparison, include_post: bool) -> str:
    def format_ratio(result: MetricResult, cost_label: str) -> str:
        interval = "" if result.verdict == "identical" else f"{result.interval_text}; "
        verdict = f"{result.family}: {result.verdict}"
        return f"{result.difference_text} {cost_label} ({interval}{verdict})"

    gross, net = (comparison.results[metric] for metric in RETURN_METRICS)
    if undefined_results := [result for result in (gross, net) if math.isnan(result.difference)]:
        return f"Final wealth is not compared here. {undefined_results[0].reason}"
    scope = " in a typical market" if max(gross.markets, net.markets) > 1 else ""
    ratios = f"{format_ratio(gross, 'before costs')} and {format_ratio(net, 'after costs')}"
    sentences = [f"The ratio of final wealth{scope} is {ratios}."]
    if gross.left_out == net.left_out:
        sentences.append(net.left_out)
    else:
        exclusions = {"Before": gross.left_out, "After": net.left_out}
        sentences += [f"{prefix} costs: {note}" for prefix, note in exclusions.items() if note]
    if include_post:
        sentences.append(describe_post_effect(gross, net))
    return " ".join(filter(None, sentences))


def _summarize_verdicts(record: StudyRecord, prefix: str) -> list[str]:
    """Count the significant, equivalent and undefined results, in a sentence after ``prefix``."""
    metric_label = METRICS[record.manifest.primary_metric].label
    comparisons = record.verdicts.primary_comparisons
    kind_counts = Counter(_KIND_NOUNS[comparison.kind] for comparison in comparisons)
    total_text = format_list([format_count(count, noun) for noun, count in kind_counts.items()])
    results = [comparison.primary for comparison in comparisons]
    no_interval_count = sum(not result.has_interval for result in results)
    if no_interval_count == len(results):
        return [
            f"{prefix}, none of the {total_text} gets a verdict on {metric_label}.",
            f"{comparisons[0].title}: {results[0].reason}",
        ]
    significant_count = sum(result.is_significant for result in results)
    verb = "shows" if significant_count < 2 else "show"
    text = (
        f"{prefix}, {significant_count or 'none'} of the {total_text} {verb} a difference in "
        f"{metric_label} that can be told from luck."
    )
    equivalent_count = sum(result.verdict == "equivalent" for result in results)
    equivalence = f"decided as equivalent: any difference in {metric_label} is too small to matter."
    if equivalent_count == len(results):
        text = f"{prefix}, all {total_text} are {equivalence}"
    elif equivalent_count:
        text += f" {equivalent_count} {'is' if equivalent_count == 1 else 'are'} {equivalence}"
    if no_interval_count:
        text += f" For {no_interval_count} of them there is no interval."
    return [text]


def _describe_example_verdicts(record: StudyRecord) -> Iterator[str]:
    """Describe the top-ranked conclusive result and the largest inconclusive difference."""
    ranked_comparisons = _rank_comparisons(record)
    if not any(comparison.primary.has_interval for comparison in ranked_comparisons):
        return
    if is_conclusive(ranked_comparisons[0].primary):
        yield _format_verdict(ranked_comparisons[0]) + _describe_confounders(
            record, ranked_comparisons[:1]
        )
    for comparison in ranked_comparisons:
        if comparison.primary.verdict == "inconclusive" and comparison.primary.has_interval:
            yield f"{_format_verdict(comparison)} {comparison.primary.remedy}".strip()
            return


def _describe_conclusive_verdicts(record: StudyRecord) -> Iterator[str]:
    ranked_comparisons = _rank_comparisons(record)
    conclusive_comparisons = [
        comparison for comparison in ranked_comparisons if is_conclusive(comparison.primary)
    ]
    listed_comparisons = conclusive_comparisons[:MAX_LISTED_VERDICTS]
    # The conclusion has already stated the featured comparison's verdict.
    if listed_comparisons and listed_comparisons != [select_featured_comparison(record)]:
        prefix = (
            f"The {len(listed_comparisons)} largest: "
            if len(conclusive_comparisons) > len(listed_comparisons)
            else ""
        )
        verdicts = " ".join(map(_format_verdict, listed_comparisons))
        yield prefix + verdicts + _describe_confounders(record, listed_comparisons)


def _format_verdict(comparison: Comparison) -> str:
    title = comparison.title
    result = comparison.primary
    estimate = ", ".join(filter(None, [str(result), describe_sign_agreement(result)]))
    if comparison.kind != "interaction":
        text = f"{title} is {result.verdict}, {estimate}."
    elif result.is_significant:
        text = f"{title} do {result.verdict} together than their effects add up to, {estimate}."
    elif result.verdict == "inconclusive":
        text = f"The interaction {title} is inconclusive, {estimate}."
    else:
        text = f"{title} together are equivalent to the sum of their effects, {estimate}."
    return f"{text} {result.left_out}".strip()
