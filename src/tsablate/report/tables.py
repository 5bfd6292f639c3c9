"""Table builders shared by the report's sections."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from tsablate.evaluation.metrics.formatting import format_metric_range, format_metric_value
from tsablate.evaluation.metrics.registry import METRICS
from tsablate.evaluation.results import Comparison, MetricResult
from tsablate.report.document import ReportTable, TableCell
from tsablate.study.manifest import Manifest
from tsablate.text_formatting import format_list

# A table whose row count exceeds its limit is collapsed.
MAX_EXPANDED_ROWS = 24
MAX_EXPANDED_DETAIL_ROWS = 8
RETURN_AND_SHARPE = ("gross_return", "total_return", "gross_sharpe", "sharpe")


def build_metric_table(
    caption: str,
    runs: pd.DataFrame,
    metrics: Sequence[str],
    group_columns: Sequence[str] = ("version",),
) -> ReportTable:
    """Tabulate each metric's mean by group of ``runs``, and its range for multi-row groups."""
    rows = []
    for group_keys, group in runs.groupby(list(group_columns), sort=False):
        cells = [TableCell(str(key)) for key in group_keys]
        for column, values in zip(metrics, group[list(metrics)].to_numpy(float).T, strict=True):
            metric = column.removeprefix("validation_")
            value_range = format_metric_range(values, metric) if len(values) > 1 else ""
            cells.append(TableCell(format_metric_value(values.mean(), metric), value_range))
        rows.append(cells)
    headings = [*map(str.capitalize, group_columns), *map(_format_heading, metrics)]
    return ReportTable(caption, headings, rows, len(group_columns), len(rows) > MAX_EXPANDED_ROWS)


def format_range(values: pd.Series, format_spec: str) -> str:
    """Format "min to max", or a single value if both are equal after formatting."""
    bounds = (format(bound, format_spec) for bound in (values.min(), values.max()))
    return " to ".join(dict.fromkeys(bounds))


def is_conclusive(result: MetricResult) -> bool:
    """Check whether the verdict is better, worse or equivalent."""
    return result.is_significant or result.verdict == "equivalent"


def format_exclusion_marker(result: MetricResult) -> str:
    """Return the footnote marker if ``result`` excludes markets or seeds, and otherwise ""."""
    return " †" if result.left_out else ""


def build_result_cell(result: MetricResult) -> TableCell:
    """Build a cell with the difference, a conclusive verdict and the interval."""
    if result.verdict == "identical":
        return TableCell("identical")
    verdict = f" {result.verdict}" if is_conclusive(result) else ""
    text = result.difference_text + verdict + format_exclusion_marker(result)
    return TableCell(text, result.interval_text, bold=is_conclusive(result))


def build_exclusion_notes(comparisons: Iterable[Comparison], family: str) -> Iterator[ReportTable]:
    """Yield the footnotes of `format_exclusion_marker` for the results in ``family``, if any."""
    labels_by_note: dict[tuple[str, str], list[str]] = {}
    for comparison in comparisons:
        for result in comparison.results.values():
            if result.family == family and result.left_out:
                labels = labels_by_note.setdefault((comparison.title, result.left_out), [])
                labels.append(METRICS[result.metric].label)
    rows = [
        [TableCell(title, format_list(labels)), TableCell(note)]
        for (title, note), labels in labels_by_note.items()
    ]
    if rows:
        yield ReportTable(
            "† What these figures leave out.",
            ["Figure", "Left out"],
            rows,
            text_column_count=2,
            collapsed=len(rows) > MAX_EXPANDED_DETAIL_ROWS,
        )


def merge_version_rows(manifest: Manifest, rows: Iterable[Sequence[Any]]) -> list[list[Any]]:
    """Merge rows that differ only in the first cell, the version, and name each group."""
    versions_by_cells: dict[tuple[str | TableCell, ...], list[str]] = {}
    for version, *cells in rows:
        versions_by_cells.setdefault(tuple(cells), []).append(version)
    return [
        [manifest.format_group_name(versions), *cells]
        for cells, versions in versions_by_cells.items()
    ]


def build_merged_table(
    manifest: Manifest,
    caption: str,
    headings: Sequence[str],
    rows: Iterable[Any],
    text_column_count: int = 1,
) -> ReportTable:
    """Tabulate the result of `merge_version_rows`. ``headings`` omits the version column."""
    merged_rows = merge_version_rows(manifest, rows)
    collapsed = len(merged_rows) > MAX_EXPANDED_ROWS
    return ReportTable(caption, ["Version", *headings], merged_rows, text_column_count, collapsed)


def _format_heading(column: str) -> str:
    metric = column.removeprefix("validation_")
    return METRICS[metric].heading if metric == column else f"Validation {METRICS[metric].label}"
