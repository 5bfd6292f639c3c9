"""The section that tabulates the verdicts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tsablate.evaluation.metrics.registry import METRICS
from tsablate.evaluation.results import Comparison
from tsablate.report.changes import describe_changes, format_comparison_title, has_multiple_changes
from tsablate.report.document import Block, ReportTable, Subheading, TableCell
from tsablate.report.markets import describe_sign_agreement
from tsablate.report.tables import (
    MAX_EXPANDED_DETAIL_ROWS,
    build_exclusion_notes,
    build_result_cell,
    format_exclusion_marker,
    is_conclusive,
)
from tsablate.study.record import StudyRecord
from tsablate.study.summaries import count_markets

_SECONDARY_FAMILY_CAPTIONS = {
    "exploratory": "Exploratory verdicts, with 95% intervals: leads to test on new data, not "
    "findings. Inconclusive unless marked. A ratio of final wealth is a geometric mean over "
    "seeds, so it differs from the ratio of mean returns.",
    "descriptive": "Recall, with 95% intervals. It gets no verdict, since one class's recall "
    "can be traded for the other's.",
}


def build_verdicts_section(record: StudyRecord) -> Iterator[Block]:
    """Yield the tables of the factorial effects, then those of the pairwise comparisons."""
    effects = record.verdicts.effects
    pairs = record.verdicts.comparisons
    if not effects and not pairs:
        return
    yield (
        f"The primary metric is {METRICS[record.manifest.primary_metric].label}. An interval "
        "allows for the luck of the test period and of the seeds, and is widened so that all of "
        "a table's verdicts hold together at 95%. It allows for an edge that visibly wanders, but "
        "not for a change in the market after the test period, or other studies on the same bars."
    )
    if count_markets(record) > 1:
        yield (
            "The markets are pooled, and those that move together count once. From about five, "
            "an interval also allows for the spread between them. Verdicts on return and Sharpe "
            "are for a typical market, and not for the portfolio."
        )
    if effects:
        yield Subheading("Effects of the factors")
        yield (
            "A main effect is a level against its factor's first, averaged over the other "
            "factors. An interaction is better when two changes together do better than their "
            "separate effects add up to."
            if any(comparison.kind == "interaction" for comparison in effects)
            else "Each effect is one change from the first levels of all factors."
        )
        yield from _build_verdict_tables(record, effects, "Effect")
    if pairs:
        if effects:
            yield Subheading("Comparisons of versions")
        for table in _build_verdict_tables(record, pairs, "Comparison"):
            yield replace(table, collapsed=True) if effects else table


def _build_verdict_tables(
    record: StudyRecord, comparisons: Sequence[Comparison], title_heading: str
) -> Iterator[ReportTable]:
    metric_label = METRICS[record.manifest.primary_metric].label
    yield ReportTable(
        f"Primary verdicts on {metric_label}, with 95% intervals. Equivalent is a "
        "decided answer: the whole interval is too near zero to matter.",
        [f"{title_heading}, and what differs", "Difference", "Verdict"],
        [_build_primary_row(record, comparison) for comparison in comparisons],
    )
    yield from build_exclusion_notes(comparisons, "primary")
    for family, caption in _SECONDARY_FAMILY_CAPTIONS.items():
        first_results = comparisons[0].results
        metrics = [name for name, result in first_results.items() if result.family == family]
        rows: list[list[str | TableCell]] = [
            [comparison.title, *(build_result_cell(comparison.results[name]) for name in metrics)]
            for comparison in comparisons
        ]
        headings = [title_heading, *(METRICS[name].heading for name in metrics)]
        yield ReportTable(caption, headings, rows)
        yield from build_exclusion_notes(comparisons, family)
    reason_rows = []
    for comparison in comparisons:
        for result in comparison.results.values():
            is_interval_missing = comparison.primary.has_interval and not result.has_interval
            if result.family == "primary" or is_interval_missing:
                detail = f"{METRICS[result.metric].label}, {result.family}"
                reason_rows.append([TableCell(comparison.title, detail), TableCell(result.reason)])
    yield ReportTable(
        "The reason for each primary verdict, and for each missing interval.",
        [title_heading, "Reason"],
        reason_rows,
        text_column_count=2,
        collapsed=len(reason_rows) > MAX_EXPANDED_DETAIL_ROWS,
    )


def _build_primary_row(record: StudyRecord, comparison: Comparison) -> list[TableCell]:
    result = comparison.primary
    return [
        TableCell(format_comparison_title(record, comparison), _format_changes(record, comparison)),
        TableCell(result.difference_text + format_exclusion_marker(result), result.interval_text),
        TableCell(result.verdict, describe_sign_agreement(result), bold=is_conclusive(result)),
    ]


def _format_changes(record: StudyRecord, comparison: Comparison) -> str:
    if comparison.kind == "interaction":
        return "interaction"
    changes = describe_changes(record, comparison)
    text = "; ".join(f"{key} {change}" for key, change in changes.items())
    return f"Several settings at once: {text}" if has_multiple_changes(record, comparison) else text
