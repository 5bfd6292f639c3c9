"""The section that compares the reference post's tables and claims with the study's results."""

from collections.abc import Iterator

from tsablate.config.schema import StudyConfig
from tsablate.evaluation.metrics.formatting import (
    format_metric_value,
    format_number,
    format_percent,
)
from tsablate.evaluation.metrics.registry import METRICS
from tsablate.evaluation.results import Comparison, MetricResult
from tsablate.report.changes import (
    describe_changes,
    describe_effect_scope,
    find_resampling_comparisons,
)
from tsablate.report.document import Block, ReportTable, Subheading, TableCell
from tsablate.report.post.reference import (
    POST_EFFECTS,
    POST_VERSIONS,
    PROVENANCE,
    WEALTH_RATIO,
    PostVersion,
    find_post_comparison,
    locate_post_effect,
    match_post_versions,
)
from tsablate.report.rankings import average_over_seeds
from tsablate.study.record import StudyRecord

# The rows of the post's table: label, metric, and the corresponding metric before costs.
_METRIC_ROWS = (
    ("Accuracy", "accuracy", None),
    ("Recall of up", "recall_up", None),
    ("Return", "total_return", "gross_return"),
    ("Win rate", "win_rate", "gross_win_rate"),
    ("Sharpe", "sharpe", "gross_sharpe"),
    ("Maximum drawdown", "max_drawdown", "gross_max_drawdown"),
)


def build_post_section(record: StudyRecord) -> Iterator[Block]:
    """Yield the comparisons with the post that apply to the study's versions."""
    config = record.manifest.config
    if config is None or record.manifest.confirms:
        return
    blocks = [
        *_build_effect_blocks(record),
        *_build_prior_shift_blocks(record, config),
        *_build_post_tables(record),
        *_build_reweighting_blocks(record),
    ]
    if blocks:
        yield (
            "The post “SMOTE Was Poison” blamed SMOTE for a 24% drop in return. Its figures are "
            f"single runs {PROVENANCE}, with features, a label and a trading rule that it does "
            "not give. Ours are a reconstruction, so they can neither confirm nor refute its own."
        )
        yield from blocks


def _build_effect_blocks(record: StudyRecord) -> Iterator[Block]:
    labelled_comparisons = [
        (f"SMOTE {describe_effect_scope(record)}", comparison)
        for resampler_name, comparison in find_resampling_comparisons(record)
        if resampler_name == "SMOTE"
    ]
    if post_comparison := find_post_comparison(record, "v2.2", "v2.1"):
        labelled_comparisons.append(("The post's own step: four changes", post_comparison))
    if not labelled_comparisons:
        return
    rows = []
    exclusion_notes = []
    for label, comparison in labelled_comparisons:
        results = [comparison.results[metric] for metric in POST_EFFECTS]
        rows.append([TableCell(label, comparison.title), *map(_build_position_cell, results)])
        exclusion_notes += [result.left_out for result in results if result.left_out]
    first_results = labelled_comparisons[0][1].results
    headings = [f"{METRICS[name].heading} ({first_results[name].family})" for name in POST_EFFECTS]
    yield Subheading("Do the post's −0.26 points and −24% lie inside our intervals?")
    yield ReportTable(
        f"Its drop in return is a ratio of final wealth of ×{WEALTH_RATIO:.2f}. Inside means that "
        "this study cannot rule out such a drop, not that it found one. Below means that any "
        "drop here is smaller, and above that it is larger. A ratio compounds with "
        "the length of the test period, and the post's period is not ours.",
        ["Step", *headings],
        rows,
    )
    yield from dict.fromkeys(exclusion_notes)


def _build_position_cell(result: MetricResult) -> TableCell:
    position = locate_post_effect(result) or "cannot say"
    return TableCell(position, f"ours {result.difference_text}; {result.interval_text}", bold=True)


def _build_prior_shift_blocks(record: StudyRecord, config: StudyConfig) -> Iterator[Block]:
    paragraphs = []
    for comparison in record.verdicts.comparisons:
        if describe_changes(record, comparison).keys() == {"use_smote", "balance_prior"}:
            if not config.versions[comparison.version].use_smote:
                comparison = comparison.swap_versions()
            settings = config.versions[comparison.version]
            if not settings.balance_prior and settings.resampler.amount is None:
                paragraphs.append(_describe_prior_shift(comparison))
    if paragraphs:
        yield Subheading("Do the resampled rows do more than move the threshold?")
        yield from paragraphs


def _describe_prior_shift(comparison: Comparison) -> str:
    result = comparison.primary
    return (
        f"{comparison.baseline} shifts its probabilities to a 50:50 prior, which moves the "
        "threshold as balancing the classes would, and resamples nothing. Against it, "
        f"{comparison.version} differs in {METRICS[result.metric].label} by {result}: "
        f"{result.verdict}. {result.left_out}"
    ).strip()


def _build_post_tables(record: StudyRecord) -> Iterator[Block]:
    matches = match_post_versions(record)
    post_versions = [version for version in POST_VERSIONS if version.name in matches]
    if not post_versions:
        return
    study_names = [matches[version.name] for version in post_versions]
    means = average_over_seeds(record.metrics).loc[study_names]
    # The source is named in the first cell, the only sticky column on a narrow screen.
    rows_by_metric: dict[str, list[list[str]]] = {}
    for label, metric, gross_metric in _METRIC_ROWS:
        columns = {" gross": gross_metric, " net": metric} if gross_metric else {"": metric}
        rows = []
        for suffix, column in columns.items():
            cells = [format_metric_value(value, column) for value in means[column]]
            rows.append([f"{label}, here{suffix}", *cells])
        cells = [_format_reported_value(version, metric) for version in post_versions]
        rows_by_metric[metric] = [*rows, [f"{label}, the post", *cells]]
    headings = [
        name if name == version.name else f"{version.name} (here {name})"
        for version, name in zip(post_versions, study_names, strict=True)
    ]
    source_note = (
        f"Rows marked “the post” are {PROVENANCE}; it does not say if they are after costs."
    )
    yield Subheading("The post's tables, with our figures")
    yield ReportTable(
        f"Metrics. Ours are means over seeds. {source_note}",
        ["Metric", *headings],
        [row for rows in rows_by_metric.values() for row in rows],
    )
    weights = ["{:.2f} / {:.2f} / {:.2f}".format(*version.weights) for version in post_versions]
    regularisation_flags = [version.regularised for version in post_versions]
    component_rows = [
        ["Weights (LSTM / XGBoost / LightGBM), both", *weights],
        [
            "Regularisation, both",
            *("stronger" if is_regularised else "basic" for is_regularised in regularisation_flags),
        ],
        [
            "Learning rate, both",
            *(
                "cosine" if is_regularised else "constant"
                for is_regularised in regularisation_flags
            ),
        ],
        ["SMOTE, both", *("on" if version.smote else "off" for version in post_versions)],
    ]
    yield ReportTable(
        f"Ablation. Only the verdicts above say if a difference is more than luck. {source_note}",
        ["Component", *headings],
        [*component_rows, *rows_by_metric["total_return"]],
    )


def _format_reported_value(version: PostVersion, metric: str) -> str:
    """Format a value with the precision that the post reports."""
    if metric not in version.metrics:
        return "not given"
    value = version.metrics[metric]
    if metric in ("sharpe", "total_return"):
        return format_metric_value(value, metric)
    return f"{100 * value:g}%"


def _build_reweighting_blocks(record: StudyRecord) -> Iterator[Block]:
    comparison = find_post_comparison(record, "v2.2.1", "v2.2")
    if comparison is None:
        return
    names = [comparison.version, comparison.baseline]
    flips = record.flips[record.flips["version"].isin(names) & record.flips["baseline"].isin(names)]
    means = average_over_seeds(record.metrics).loc[comparison.version]
    member_accuracy = format_metric_value(means["weighted_member_accuracy"], "accuracy")
    ensemble_accuracy = format_metric_value(means["accuracy"], "accuracy")
    yield Subheading("Does the weighted mean of the members' accuracies predict the ensemble's?")
    yield (
        f"For {comparison.version} that mean is {member_accuracy} "
        f"and the real accuracy {ensemble_accuracy}. The post expected 60.67% "
        f"and got 60.25%, {PROVENANCE}. The change of weights from {comparison.baseline} flips "
        f"{format_number(flips['flipped'].iloc[0], 1)} calls a seed, "
        f"{format_percent(flips['share'].iloc[0])} of the test bars."
    )
