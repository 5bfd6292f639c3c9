"""Render a study's summary on a terminal console."""

import math
import textwrap
from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tsablate.evaluation.metrics.formatting import format_metric_value
from tsablate.evaluation.metrics.registry import METRICS, RETURN_METRICS
from tsablate.evaluation.results import Comparison, MetricResult
from tsablate.report.changes import format_comparison_title, has_multiple_changes
from tsablate.report.headline import (
    build_conclusion,
    build_supplementary_results,
    select_featured_comparison,
)
from tsablate.report.markets import MARKET_INTERVAL_NOTE, list_market_results
from tsablate.report.rankings import average_over_seeds
from tsablate.study.record import StudyRecord
from tsablate.study.summaries import count_markets, has_sign_agreement
from tsablate.text_formatting import replace_control_characters

MAX_FOREST_MARKETS = 20
PLOT_HALF_WIDTH = 14  # characters on each side of zero
MIN_NAME_WIDTH = 12
_NOTICE_STYLES = {"alert": "bold red", "warning": "yellow", "note": ""}
_ASCII_SIGNS = str.maketrans({"−": "-", "×": "x"})
_TRADING_METRICS = (
    "gross_return", "total_return", "sharpe", "max_drawdown", "win_rate", "break_even_bps",
    "share_long", "share_short",
)  # fmt: skip


def print_summary(record: StudyRecord, console: Console) -> None:
    """Write the conclusion, the notices, the metrics and the verdicts to ``console``."""
    console.print()
    _print_notices(console, record, "alert")
    conclusion, *details = build_conclusion(record)
    _print_text(console, f"{conclusion}\n", "bold")
    for paragraph in details:
        _print_text(console, f"{paragraph}\n")
    featured_comparison = select_featured_comparison(record)
    if featured_comparison and len(featured_comparison.by_market) > 1:
        metric_label = METRICS[featured_comparison.primary.metric].label
        _print_text(console, f"{featured_comparison.title}: {metric_label} by market", "bold")
        _print_table(
            console, ("Difference", "95% interval", ""), _build_forest_rows(featured_comparison)
        )
        _print_text(console, f"{MARKET_INTERVAL_NOTE}\n")
    _print_notices(console, record, "warning", "note")
    for paragraph in build_supplementary_results(record):
        _print_text(console, f"{paragraph}\n")
    _print_metrics(console, record)
    if record.verdicts.primary_comparisons:
        _print_verdicts(console, record)
    if record.folder is not None:
        report_line = _encode_text(console, f"\nReport: {record.folder / 'report.html'}")
        console.print(report_line, soft_wrap=True)  # line breaks would split the path


def build_verdict_rows(record: StudyRecord) -> tuple[list[str], list[list[str]]]:
    """Build a table of the primary verdicts.

    Returns
    -------
    headings, rows
        A row for each primary comparison. Its first cell, the title, has no heading.
    """
    has_multiple_markets = count_markets(record) > 1
    headings = ["Difference", "95% interval", "Verdict"]
    if has_multiple_markets:
        headings.append("Same sign")
    rows = []
    for comparison in record.verdicts.primary_comparisons:
        result = comparison.primary
        title = format_comparison_title(record, comparison)
        row = [title, result.difference_text, result.interval_text, result.verdict]
        if has_multiple_markets:
            row.append(f"{result.same_sign}/{result.markets}" if has_sign_agreement(result) else "")
        rows.append(row)
    return headings, rows


def _print_verdicts(console: Console, record: StudyRecord) -> None:
    comparisons = record.verdicts.primary_comparisons
    metric = record.manifest.primary_metric
    unit = ", as a ratio of final wealth" if metric in RETURN_METRICS else ""
    title = f"\nPrimary verdicts on {METRICS[metric].label}{unit}, corrected for their number"
    _print_text(console, title, "bold")
    _print_table(console, *build_verdict_rows(record))
    for comparison in comparisons:
        if comparison.primary.left_out:
            _print_text(console, f"{comparison.title}: {comparison.primary.left_out}")
    if any(has_multiple_changes(record, comparison) for comparison in comparisons):
        _print_text(console, "* changes several settings at once")


def _build_forest_rows(comparison: Comparison) -> list[list[str]]:
    """Build a text forest plot: the pooled effect, then the per-market effects."""
    market_results = list_market_results(comparison, MAX_FOREST_MARKETS)
    named_results = [("Pooled", comparison.primary)]
    named_results += [(effect.market, result) for effect, result in market_results]
    values = [
        x for _, result in named_results for x in (result.low, result.difference, result.high)
    ]
    max_magnitude = max(map(abs, filter(math.isfinite, values)), default=0)
    scale = PLOT_HALF_WIDTH / (max_magnitude or 1)
    rows = [
        [name, result.difference_text, result.interval_text, _draw_interval(result, scale)]
        for name, result in named_results
    ]
    if omitted_count := len(comparison.by_market) - len(market_results):
        rows.insert(1 + len(market_results) // 2, [f"({omitted_count:,} more)"])
    return rows


def _draw_interval(result: MetricResult, scale: float) -> str:
    """Draw an interval centred on zero, with ``scale`` characters per unit."""
    symbols = {}
    if result.has_interval:
        offsets = range(round(scale * result.low), round(scale * result.high) + 1)
        symbols = dict.fromkeys(offsets, "-")
    symbols[0] = "|"
    if math.isfinite(result.difference):
        symbols[round(scale * result.difference)] = "o"
    offsets = range(-PLOT_HALF_WIDTH, PLOT_HALF_WIDTH + 1)
    return f"[{''.join(symbols.get(offset, ' ') for offset in offsets)}]"


def _print_metrics(console: Console, record: StudyRecord) -> None:
    candidate_metrics = dict.fromkeys(
        ["accuracy", record.manifest.primary_metric, *_TRADING_METRICS]
    )
    # Older study formats lack some of these metrics.
    metrics = [name for name in candidate_metrics if name in record.metrics]
    version_means = average_over_seeds(record.metrics)
    rows = [
        (str(name), *(format_metric_value(values[metric], metric) for metric in metrics))
        for table in (version_means, record.baselines.set_index("version"))
        for name, values in table.iterrows()
    ]
    rows.insert(len(version_means), ("",))
    headings = [textwrap.fill(METRICS[name].heading, 6, break_long_words=False) for name in metrics]
    console.print(Text("Means over seeds, then the baselines. Net is after costs.", "bold"))
    _print_table(console, headings, rows, column_gap=1)


def _print_table(
    console: Console, headings: Sequence[str], rows: Sequence[Sequence[str]], column_gap: int = 2
) -> None:
    """Print ``rows``. On a narrow terminal, wrap the name column but never truncate a value."""
    value_columns = (Column(heading, justify="right", no_wrap=True) for heading in headings)
    name_column = Column(overflow="fold")
    table = Table(name_column, *value_columns, box=None, pad_edge=False, header_style="dim")
    table.padding = (0, 0, 0, column_gap)
    cells = [[_encode_text(console, cell) for cell in row] for row in rows]
    for row in cells:
        table.add_row(*row)
    table.width = console.measure(table, options=console.options.update_width(10**6)).maximum
    if console.is_terminal:
        min_width = table.width - max(row[0].cell_len for row in cells) + MIN_NAME_WIDTH
        table.width = min(table.width, max(console.width, min_width))
    console.print(table, crop=False)


def _print_notices(console: Console, record: StudyRecord, *levels: str) -> None:
    for notice in record.manifest.notices:
        if notice.level in levels:
            text = f"{notice.level.capitalize()}: {notice.text}\n"
            _print_text(console, text, _NOTICE_STYLES[notice.level])


def _print_text(console: Console, text: str, style: str = "") -> None:
    console.print(_encode_text(console, text, style), soft_wrap=not console.is_terminal)


def _encode_text(console: Console, text: str, style: str = "") -> Text:
    """Create literal text without control characters, in the console's encoding."""
    lines = text.translate(_ASCII_SIGNS).split("\n")
    sanitized_text = "\n".join(map(replace_control_characters, lines))
    return Text(sanitized_text.encode(console.encoding, "replace").decode(console.encoding), style)
