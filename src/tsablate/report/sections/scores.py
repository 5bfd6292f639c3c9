"""The sections on forecast quality: metrics, baselines, folds and calibration."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tsablate.evaluation.metrics.formatting import format_number, format_percent
from tsablate.evaluation.metrics.registry import METRICS
from tsablate.report.document import Block, FigureGroup, ReportTable, TableCell
from tsablate.report.figures import Colour, build_version_curves, plot_curves
from tsablate.report.rankings import find_best_scores
from tsablate.report.tables import (
    MAX_EXPANDED_DETAIL_ROWS,
    RETURN_AND_SHARPE,
    build_exclusion_notes,
    build_metric_table,
    build_result_cell,
)
from tsablate.study.record import StudyRecord
from tsablate.study.summaries import count_markets

_BASELINE_DESCRIPTIONS = {
    "logistic": "is a logistic regression on the last bar's features",
    "majority": "always calls the class that was more common before the test period",
    "reversal": "calls the opposite of the last bar's move",
    "buy_and_hold": "always calls up",
}


def build_scores_section(record: StudyRecord) -> Iterator[Block]:
    """Yield the classification metrics, and the counts of predictions that differ by version."""
    caption = "On the test bars. Means over seeds, with the lowest and highest seed."
    if count_markets(record) > 1:
        caption += " Each market is scored alone, and counts by its bars."
    yield build_metric_table(
        caption,
        record.metrics,
        ["accuracy", "balanced_accuracy", "recall_up", "recall_down", "auc", "pr_auc", "log_loss"],
    )
    flip_rows = []
    for row in record.flips.to_dict("records"):
        title = f"{row['version']} against {row['baseline']}"
        flip_rows.append([title, format_number(row["flipped"], 1), format_percent(row["share"])])
    if flip_rows:
        yield ReportTable(
            "Calls that differ between two versions run with the same seed, as a mean over seeds.",
            ["Comparison", "Flipped calls", "Share of bars"],
            flip_rows,
            collapsed=len(flip_rows) > MAX_EXPANDED_DETAIL_ROWS,
        )


def build_baselines_section(record: StudyRecord) -> Iterator[Block]:
    """Yield the metrics of the versions and baselines, and the comparisons between them."""
    manifest = record.manifest
    metric_label = METRICS[manifest.primary_metric].label
    kinds = list(dict.fromkeys(kind for names in manifest.baselines.values() for kind in names))
    description = "; ".join(f"{kind} {_BASELINE_DESCRIPTIONS[kind]}" for kind in kinds)
    if "logistic" in kinds and manifest.primary_metric == "balanced_accuracy":
        description += (
            ". As suits balanced accuracy, logistic's threshold is the training rows' share of up"
        )
    yield f"Simple rules that a forecaster has to beat: {description}."
    table = build_metric_table(
        "The versions, as means over seeds with the lowest and highest seed, then the baselines, "
        "which are scored and traded alike. Net is after costs.",
        pd.concat([record.metrics, record.baselines]),
        _list_summary_metrics(record),
    )
    best_names = (
        find_best_scores(record, record.metrics).index if len(manifest.versions) > 1 else []
    )
    annotations = dict.fromkeys(record.baselines["version"], "baseline")
    annotations |= dict.fromkeys(best_names, f"best {metric_label}")
    rows = [
        [TableCell(name.text, annotations.get(name.text, ""), name.text in best_names), *values]
        for name, *values in table.cells
    ]
    yield replace(table, rows=rows, collapsed=False)
    cells = {
        (comparison.version, comparison.baseline): build_result_cell(comparison.primary)
        for comparison in record.verdicts.baseline_comparisons
    }
    yield ReportTable(
        f"Each version against its baselines in {metric_label}, with 95% "
        "intervals that hold together. Inconclusive unless marked.",
        ["Version", *kinds],
        [
            [version, *(cells[version, names[kind]] for kind in kinds)]
            for version, names in manifest.baselines.items()
        ],
    )
    yield from build_exclusion_notes(record.verdicts.baseline_comparisons, "primary")


def build_folds_section(record: StudyRecord) -> Iterator[Block]:
    """Yield the metrics by fold, if there are at least two folds."""
    if record.folds["fold"].nunique() < 2:
        return
    yield (
        "Here each fold is scored and traded on its own, from an equity of 1. Everywhere else the "
        "folds are stitched into one period."
    )
    metric = record.manifest.primary_metric
    means = record.folds.groupby(["version", "fold"], sort=False, as_index=False)[metric].mean()

    def configure_axes(axes: Axes) -> None:
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        axes.set_xlabel("fold")
        if METRICS[metric].unit in ("share", "wealth"):
            axes.yaxis.set_major_formatter(PercentFormatter(1))

    curves = build_version_curves(record.manifest, means, "fold", metric)
    title = f"{METRICS[metric].heading} by fold"
    yield FigureGroup("Means over seeds.", plot_curves("folds", title, curves, configure_axes))
    yield build_metric_table(
        "By fold. Means over seeds, with the lowest and highest seed.",
        record.folds,
        _list_summary_metrics(record),
        group_columns=["version", "fold"],
    )


def build_calibration_section(record: StudyRecord) -> Iterator[Block]:
    """Yield the reliability curves, and accuracy and profit by confidence quintile."""
    pooled_units = "seeds and markets" if count_markets(record) > 1 else "seeds"
    yield (
        "Do the probabilities mean what they say, and are confident calls better ones? The "
        f"{pooled_units} are pooled. These curves have no "
        "intervals, so small gaps between them may be luck."
    )

    def configure_axes(axes: Axes) -> None:
        limits = record.calibration["mean_p"].agg(["min", "max"])
        axes.set(xlabel="forecast probability of up", ylabel="share that was up")
        axes.plot(limits, limits, ":", color=Colour.GREY, label="perfect")

    curves = build_version_curves(record.manifest, record.calibration, "mean_p", "share_up")
    figures = plot_curves("calibration", "Calibration", curves, configure_axes)
    x_axis: dict[str, Any] = {"xticks": range(1, 6), "xlabel": "least to most confident fifth"}
    for column, title, y_label in (
        ("accuracy", "Accuracy by confidence", "accuracy"),
        ("gross_bps", "Gross profit by confidence", "basis points a bar"),
    ):
        curves = build_version_curves(record.manifest, record.confidence, "bin", column)
        figures += plot_curves(f"confidence-{column}", title, curves, ylabel=y_label, **x_axis)
    yield FigureGroup(
        "Calibration is by tenth of the probabilities. Confidence is a probability's distance "
        "from the threshold. Profit here is before costs.",
        figures,
    )


def _list_summary_metrics(record: StudyRecord) -> list[str]:
    default_metrics = ["accuracy", "balanced_accuracy", *RETURN_AND_SHARPE]
    return list(dict.fromkeys([record.manifest.primary_metric, *default_metrics]))
