"""The sections on the ensemble's members: metrics, training, weights and feature importance."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tsablate.config.schema import StudyConfig
from tsablate.evaluation.metrics.formatting import (
    UNDEFINED_TEXT,
    format_metric_difference,
    format_metric_range,
    format_metric_value,
    format_number,
)
from tsablate.report.document import Block, FigureGroup, ReportTable, Subheading, SvgFigure
from tsablate.report.figures import Canvas, Colour, Curve, format_group_label, plot_curves
from tsablate.report.rankings import average_over_seeds
from tsablate.report.tables import build_merged_table, build_metric_table, format_range
from tsablate.study.analysis.schedules import compute_schedule_usage
from tsablate.study.record import ENSEMBLE, StudyRecord
from tsablate.study.summaries import count_markets, select_first_fits
from tsablate.text_formatting import format_truncated_list

MAX_FEATURES = 5
MAX_CURVE_POINTS = 60
MAX_WEIGHT_MAPS = 3
_ACCURACY_COLUMNS = ["weighted_member_accuracy", "accuracy"]
_ACCURACY_HEADINGS = ["Weighted mean of members", "Real accuracy", "Real minus mean"]


def build_members_section(record: StudyRecord) -> Iterator[Block]:
    """Yield the members' metrics, their learning curves and the effect of their weights."""
    config = record.manifest.config
    if config is None or record.members.empty:
        return
    table = build_metric_table(
        "Each member alone at a threshold of 0.5, as a mean over seeds. Test bars unless stated.",
        record.members[record.members["member"] != ENSEMBLE],
        ["accuracy", "recall_up", "recall_down", "auc", "log_loss", "validation_auc"],
        group_columns=["version", "member"],
    )
    means = ([cell.text for cell in row] for row in table.cells)
    yield build_merged_table(
        record.manifest, table.caption, table.headings[1:], means, text_column_count=2
    )
    yield from _build_training_blocks(record, config)
    if record.members["member"].nunique() > 2:  # the ensemble and at least two members
        yield from _build_weight_blocks(record)
        yield from _build_weight_map_blocks(record)


def _build_training_blocks(record: StudyRecord, config: StudyConfig) -> Iterator[Block]:
    fits = record.fits[record.fits["steps"] > 0]
    if fits.empty:
        return
    yield Subheading("Training")
    first_fits = select_first_fits(fits, ["version", "member"])
    markets = sorted(set(first_fits["market"].dropna()) - {""}) if count_markets(record) > 1 else []
    scope = "The first seed and fold"
    if markets:
        scope += f", and of separate fits only those of {format_truncated_list(markets)}"
    figures = []
    for member, member_fits in first_fits.groupby("member", sort=False):
        figures += _plot_learning_curves(record, str(member), member_fits)
    yield FigureGroup(
        f"{scope}. Solid: log loss on the validation rows. Dotted: on the "
        "training rows, as the model saw them. Versions that share a fit share a line.",
        figures,
    )
    lstm_fits = compute_schedule_usage(record, config)
    if lstm_fits.empty:
        return
    rows = []
    for version, version_fits in lstm_fits.groupby("version", sort=False):
        lstm = config.versions[str(version)].lstm
        schedule_usage = UNDEFINED_TEXT
        if lstm.schedule == "cosine":
            schedule_usage = format_range(version_fits["schedule_used"], ".0%")
        initial_learning_rate = f"{lstm.learning_rate:.3g}"
        final_learning_rate = format_range(version_fits["final_learning_rate"], ".3g")
        epochs = [format_range(version_fits[column], "d") for column in ("steps", "best_step")]
        rows.append(
            [
                str(version),
                lstm.schedule,
                initial_learning_rate,
                final_learning_rate,
                *epochs,
                schedule_usage,
            ]
        )
    headings = ["Schedule", "First rate", "Rate reached", "Epochs run", "Epoch kept"]
    yield build_merged_table(
        record.manifest,
        "The LSTM's learning rate and epochs, from the lowest to the highest over all its fits. "
        "The rate reached is that of the last epoch run. The model is that of the epoch kept.",
        [*headings, "Schedule used by then"],
        rows,
        text_column_count=2,
    )


def _plot_learning_curves(record: StudyRecord, member: str, fits: pd.DataFrame) -> list[SvgFigure]:
    all_losses = record.curves[record.curves["fit"].isin(fits["fit"])]
    curves = []
    for fit_key, fit_rows in fits.groupby("fit", sort=False):
        losses = all_losses[all_losses["fit"] == fit_key]
        sampled_indices = np.linspace(0, len(losses) - 1, MAX_CURVE_POINTS).astype(int)
        losses = losses.iloc[np.union1d(sampled_indices, [losses["validation_loss"].argmin()])]
        label = format_group_label(record.manifest, fit_rows["version"].tolist())
        curves.append(Curve(label, *losses[["step", "validation_loss", "train_loss"]].to_numpy().T))

    def configure_axes(axes: Axes) -> None:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        step_name = "round" if member in ("xgboost", "lightgbm") else "epoch"
        axes.set(xlabel=step_name, ylabel="log loss")

    return plot_curves(f"learning-{member}", f"Learning curves: {member}", curves, configure_axes)


def _build_weight_blocks(record: StudyRecord) -> Iterator[Block]:
    yield Subheading("Weights")
    yield (
        "An ensemble averages probabilities and then applies a threshold, so its accuracy is not "
        "the weighted mean of its members' accuracies."
    )
    rows = []
    for version, *accuracies in average_over_seeds(record.metrics)[_ACCURACY_COLUMNS].itertuples():
        cells = [format_metric_value(value, "accuracy") for value in accuracies]
        difference = format_metric_difference(accuracies[1] - accuracies[0], "accuracy")
        rows.append([version, *cells, difference])
    yield ReportTable(
        "At each version's own weights, as a mean over seeds. The real accuracy also includes any "
        "calibration, shifted prior or other threshold that the version has.",
        ["Version", *_ACCURACY_HEADINGS],
        rows,
    )


def _build_weight_map_blocks(record: StudyRecord) -> Iterator[Block]:
    if record.weight_map.empty:
        return
    weight_maps = [
        (str(version), table.dropna(axis=1))
        for version, table in record.weight_map.groupby("version", sort=False)
    ]
    rows = []
    for version, table in weight_maps:
        ranges = [format_metric_range(table[column], "accuracy") for column in _ACCURACY_COLUMNS]
        differences = table["accuracy"] - table["weighted_member_accuracy"]
        min_difference = format_metric_difference(differences.min(), "accuracy", with_unit=False)
        max_difference = format_metric_difference(differences.max(), "accuracy")
        rows.append([version, *ranges, f"{min_difference} to {max_difference}"])
    yield ReportTable(
        "Over all weights in steps of 0.05, at a threshold of 0.5, for each distinct set of fitted "
        "members. These are test bars: to pick weights from them is to tune on the test.",
        ["Members of", *_ACCURACY_HEADINGS],
        rows,
    )
    figures = [
        _plot_weight_map(version, table).render_svg(f"weights-{number}")
        for number, (version, table) in enumerate(weight_maps[:MAX_WEIGHT_MAPS], 1)
    ]
    caption = "Test accuracy under other weights, without intervals."
    if len(weight_maps) > MAX_WEIGHT_MAPS:
        caption += f" The first {MAX_WEIGHT_MAPS} sets of members are drawn."
    yield FigureGroup(caption, figures)
    yield FigureGroup(
        "If the weighted mean were right, every dot would lie on the dotted line.",
        [_plot_accuracy_scatter(*weight_maps[0]).render_svg("weights-mean")],
    )


def _plot_weight_map(version: str, table: pd.DataFrame) -> Canvas:
    """Plot accuracy by weights: a line for two members, and a ternary contour plot for three."""
    canvas = Canvas(f"Accuracy (%) by weights, with the members of {version}")
    weights = table.filter(regex="^weight_")
    members = [column.removeprefix("weight_") for column in weights.columns]
    accuracy = 100 * table["accuracy"].to_numpy()
    if len(members) == 2:
        axes = canvas.add_axes(1.9)
        axes.plot(weights.iloc[:, 0], accuracy, "o-", color=Colour.BLUE)
        axes.set_xlabel(f"weight of {members[0]}; {members[1]} has the rest")
        return canvas
    axes = canvas.add_axes(2.3, bottom=0.08, left=0.15, right=0.9)
    vertices = np.array([[0.5, 1.0], [0.0, 0.0], [1.0, 0.0]])
    levels = MaxNLocator(6).tick_values(accuracy.min() - 0.005, accuracy.max() + 0.005)
    x_values, y_values = (weights.to_numpy() @ vertices).T
    contours = axes.tricontourf(x_values, y_values, accuracy, levels=levels, cmap="cividis")
    canvas.figure.colorbar(contours, cax=axes.inset_axes((1.05, 0.1, 0.04, 0.8)))
    alignments = ("center", "left", "right")
    for member, (x, y), alignment in zip(members, vertices, alignments, strict=True):
        label_y = y + (0.03 if y else -0.08)
        axes.text(x, label_y, f"only {member}", ha=alignment, size=8.5, color=Colour.BLACK)
    axes.set(xlim=(0, 1), ylim=(-0.1, 1.1))
    axes.set_axis_off()
    return canvas


def _plot_accuracy_scatter(version: str, table: pd.DataFrame) -> Canvas:
    """Plot the ensemble's accuracy against the weighted mean of its members' accuracies."""
    canvas = Canvas(f"Real against expected accuracy (%), with the members of {version}")
    axes = canvas.add_axes(1.7)
    member_accuracy = 100 * table["weighted_member_accuracy"]
    (points,) = axes.plot(member_accuracy, 100 * table["accuracy"], ".", color=Colour.BLUE, ms=3)
    limits = [member_accuracy.min(), member_accuracy.max()]
    (diagonal,) = axes.plot(limits, limits, ":", color=Colour.GREY)
    axes.set(xlabel="weighted mean of the members", ylabel="real")
    canvas.add_legend([(points, "one set of weights"), (diagonal, "equal")])
    return canvas


def build_importance_section(record: StudyRecord) -> Iterator[Block]:
    """Yield a table of each version's most important features."""
    if record.importance.empty:
        return
    top_features = record.importance.groupby("version", sort=False).head(MAX_FEATURES)
    columns = ["version", "feature", "log_loss_increase", "rank_correlation"]
    rows = [
        [version, feature, format_number(loss_increase, 4, "+"), format_number(correlation, 3, "+")]
        for version, feature, loss_increase, correlation in top_features[columns].itertuples(
            index=False
        )
    ]
    yield build_merged_table(
        record.manifest,
        "The features whose shuffling hurts the trees and row members most, on the validation rows "
        "of the first seed and fold. importance.csv has them all. These are leads, not verdicts: "
        "to test a feature, compare versions with and without it.",
        ["Feature", "Rise in log loss", "Rank correlation with the next return"],
        rows,
        text_column_count=2,
    )
