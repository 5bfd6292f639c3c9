"""Interval plots of the comparisons, and forest plots of their per-market effects."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from rich.cells import cell_len

from tsablate.evaluation.metrics.formatting import is_shown_in_points
from tsablate.evaluation.metrics.registry import METRICS, RETURN_METRICS
from tsablate.evaluation.results import Comparison, MetricResult
from tsablate.report.changes import format_comparison_title, has_multiple_changes
from tsablate.report.document import Block, FigureGroup, ReportTable, SvgFigure, TableCell
from tsablate.report.figures import LINE_HEIGHT, Canvas, Colour, compute_ratio_ticks, wrap_text
from tsablate.report.headline import select_featured_comparison
from tsablate.report.markets import (
    MARKET_INTERVAL_NOTE,
    describe_sign_agreement,
    list_market_results,
)
from tsablate.report.tables import MAX_EXPANDED_DETAIL_ROWS, format_exclusion_marker
from tsablate.study.record import StudyRecord
from tsablate.study.summaries import has_sign_agreement
from tsablate.text_formatting import replace_control_characters

MAX_PLOTTED_COMPARISONS = 24
MAX_ADDITIONAL_FOREST_PLOTS = 6
MAX_LABELLED_MARKETS = 24
MAX_TABULATED_MARKETS = 50
_VERDICT_STYLES = {
    "better": (Colour.BLUE, "^"),
    "worse": (Colour.RED, "v"),
    "equivalent": (Colour.GREEN, "s"),
}


def build_effect_figures(record: StudyRecord) -> Iterator[Block]:
    """Yield the figures of the report's summary, if the study has comparisons."""
    comparisons = record.verdicts.primary_comparisons
    featured_comparison = select_featured_comparison(record)
    if featured_comparison is None:
        return
    metrics = list(dict.fromkeys([record.manifest.primary_metric, *RETURN_METRICS]))
    caption = (
        "Each mark is a difference, and its line the 95% interval, widened for the number of "
        "comparisons. A line that crosses the upright one is inconclusive, which does not show "
        "that there is no effect, unless it is short enough to be marked equivalent. Returns are "
        "ratios of final wealth, on a log scale."
    )
    figures = []
    if len(featured_comparison.by_market) > 1:
        figures.append(_plot_forest(featured_comparison).render_svg("markets"))
        caption += f" They are for a typical market. {MARKET_INTERVAL_NOTE}"
        # Limit the row to 3 figures. A single comparison's forest plot shows its primary result.
        metrics = metrics[1:] if len(comparisons) == 1 else [metrics[0], metrics[-1]]
    if any(has_multiple_changes(record, comparison) for comparison in comparisons):
        caption += " * Changes several settings at once."
    if any(comparison.results[name].left_out for comparison in comparisons for name in metrics):
        caption += " † Leaves out markets or seeds, which are named under Verdicts."
    plotted_comparisons = comparisons[:MAX_PLOTTED_COMPARISONS]
    if len(plotted_comparisons) < len(comparisons):
        caption += (
            f" The first {len(plotted_comparisons)} of {len(comparisons)} are drawn; "
            "the tables have all."
        )
    figures += [_plot_intervals(record, plotted_comparisons, metric) for metric in metrics]
    yield FigureGroup(caption, figures)


def build_markets_section(record: StudyRecord) -> Iterator[Block]:
    """Yield the featured comparison's per-market table, after the other forest plots."""
    featured_comparison = select_featured_comparison(record)
    if featured_comparison is None or len(featured_comparison.by_market) < 2:
        return
    yield (
        f"{MARKET_INTERVAL_NOTE} Some markets exclude zero by luck, so only the pooled figure gets "
        "a verdict. markets.csv has each market's scores, and market_effects.csv its differences."
    )
    featured_titles = (  # its versions may have been swapped
        featured_comparison.title,
        featured_comparison.swap_versions().title,
        featured_comparison.title.removeprefix("the reverse of "),
    )
    other_comparisons = [
        comparison
        for comparison in record.verdicts.primary_comparisons
        if comparison.title not in featured_titles and has_sign_agreement(comparison.primary)
    ]
    if other_comparisons:
        figures = [
            _plot_forest(comparison).render_svg(f"markets-{number}")
            for number, comparison in enumerate(other_comparisons[:MAX_ADDITIONAL_FOREST_PLOTS], 2)
        ]
        caption = "The other comparisons"
        if len(figures) < len(other_comparisons):
            caption += f": the first {len(figures)} of {len(other_comparisons)}"
        yield FigureGroup(f"{caption}.", figures)
    rows: list[list[str | TableCell]] = []
    for effect, result in list_market_results(featured_comparison, MAX_TABULATED_MARKETS):
        difference = TableCell(result.difference_text, result.interval_text)
        rows.append([effect.market, f"{effect.test_bars:,}", difference])
    scope = "Every market"
    if len(rows) < len(featured_comparison.by_market):
        scope = (
            f"The {len(rows) // 2} highest and lowest of "
            f"{len(featured_comparison.by_market):,} markets"
        )
    yield ReportTable(
        f"{scope}: {featured_comparison.title}, "
        f"in {METRICS[featured_comparison.primary.metric].label}.",
        ["Market", "Test bars", "Difference"],
        rows,
        collapsed=len(rows) > MAX_EXPANDED_DETAIL_ROWS,
    )


def _plot_intervals(
    record: StudyRecord, comparisons: Sequence[Comparison], metric: str
) -> SvgFigure:
    results = [comparison.results[metric] for comparison in comparisons]
    canvas = Canvas(f"{METRICS[metric].heading} ({results[0].family})")
    labels = [wrap_text(_format_label(record, comparison, metric)) for comparison in comparisons]
    y_positions = np.cumsum([LINE_HEIGHT * len(lines) + 0.2 for lines in labels])
    axes = canvas.add_axes(y_positions[-1] + 0.02, left=0.12, right=0.12)
    values = [x for result in results for x in (result.low, result.difference, result.high)]
    left_limit = _configure_difference_axis(axes, metric, values)
    background = {"facecolor": "white", "edgecolor": "none", "pad": 0.6}
    for y, lines, result in zip(y_positions, labels, results, strict=True):
        _draw_interval(axes, result, y - 0.1)
        axes.text(left_limit, y - 0.19, "\n".join(lines), size=8.5, va="bottom", bbox=background)
    axes.set_ylim(y_positions[-1] + 0.02, 0)
    return canvas.render_svg(f"effects-{metric}")


def _plot_forest(comparison: Comparison) -> Canvas:
    """Plot the pooled effect above the sorted per-market effects.

    With more than `MAX_LABELLED_MARKETS` markets, only the first and last are labelled.
    """
    pooled_result = comparison.primary
    effects = [effect for effect, _ in list_market_results(comparison, len(comparison.by_market))]
    label_all = len(effects) <= MAX_LABELLED_MARKETS
    intervals = np.array([(effect.low, effect.difference, effect.high) for effect in effects])
    height = 0.135 * len(effects) if label_all else 2.2
    y_positions = 0.36 + height * (np.arange(len(effects)) + 0.5) / len(effects)
    pooled_y = 0.16
    labels = {pooled_y: "Pooled"}
    for index in range(len(effects)) if label_all else (0, -1):
        name = replace_control_characters(effects[index].market)
        labels[y_positions[index]] = name if len(name) <= 18 else f"{name[:9]}…{name[-8:]}"
    if not label_all:
        labels[y_positions.mean()] = f"{len(effects) - 2:,} more"
    canvas = Canvas(f"{METRICS[pooled_result.metric].heading} by market: {comparison.title}")
    estimate = f"{pooled_result.difference_text}, {_format_verdict(pooled_result)}"
    canvas.add_subtitle("; ".join(filter(None, [estimate, describe_sign_agreement(pooled_result)])))
    left_margin = min(0.14 + 0.078 * max(map(cell_len, labels.values())), 1.9)
    axes = canvas.add_axes(height + 0.44, left=left_margin, right=0.12)
    # Above `MAX_LABELLED_MARKETS`, exclude outlying interval bounds from the axis limits.
    magnitudes = np.abs(intervals[np.isfinite(intervals)])
    max_magnitude = np.quantile(magnitudes, 1 if label_all else 0.99)
    values = [max_magnitude, *intervals[:, 1], pooled_result.low, pooled_result.high]
    left_limit = _configure_difference_axis(axes, pooled_result.metric, values)
    low, difference, high = _get_axis_scale(pooled_result.metric) * intervals.T
    if label_all:
        axes.hlines(y_positions, low, high, color=Colour.GREY, lw=1)
        axes.plot(difference, y_positions, "o", color=Colour.BLACK, ms=3)
    else:
        axes.fill_betweenx(y_positions, low, high, color=Colour.GREY, alpha=0.35, lw=0)
        axes.plot(difference, y_positions, color=Colour.BLACK)
    _draw_interval(axes, pooled_result, pooled_y)
    axes.axhline(0.32, color=Colour.GREY, lw=0.6)
    for y, label in labels.items():
        weight = "bold" if y == pooled_y else "normal"
        axes.text(1.03 * left_limit, y, label, size=8, ha="right", va="center", weight=weight)
    axes.set_ylim(height + 0.44, 0)
    return canvas


def _get_axis_scale(metric: str) -> int:
    return 100 if is_shown_in_points(metric) else 1


def _draw_interval(axes: Axes, result: MetricResult, y: float) -> None:
    colour, marker = _VERDICT_STYLES.get(result.verdict, (Colour.GREY, "o"))
    scale = _get_axis_scale(result.metric)
    axes.plot([scale * result.low, scale * result.high], [y, y], color=colour, lw=2)
    axes.plot(scale * result.difference, y, marker, color=colour, ms=5.5)


def _configure_difference_axis(axes: Axes, metric: str, values: Sequence[float]) -> float:
    """Set a symmetric x axis that contains ``values``, and return its left limit."""
    scale = _get_axis_scale(metric)
    magnitudes = [abs(scale * value) for value in values if math.isfinite(value)]
    limit = 1.08 * (max(magnitudes, default=0) or 0.1)
    axes.axvline(0, color=Colour.BLACK, lw=0.8, zorder=1)
    axes.spines["left"].set_visible(False)
    label = "difference in points" if is_shown_in_points(metric) else "difference"
    if METRICS[metric].lower_is_better:
        label += "; less is better"
    if metric in RETURN_METRICS:
        axes.set_xticks(*compute_ratio_ticks(-0.94 * limit, 0.94 * limit))
        label = "ratio of final wealth"
    axes.set(xlim=(-limit, limit), yticks=[], xlabel=label)
    return -limit


def _format_verdict(result: MetricResult) -> str:
    return result.verdict if result.has_interval else "no interval"


def _format_label(record: StudyRecord, comparison: Comparison, metric: str) -> str:
    result = comparison.results[metric]
    verdict = _format_verdict(result)
    suffix = "" if verdict == "inconclusive" else f" ({verdict})"
    return format_comparison_title(record, comparison) + suffix + format_exclusion_marker(result)
