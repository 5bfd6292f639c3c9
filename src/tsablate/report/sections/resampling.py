"""The section on resampling: class counts, and diagnostics of the synthetic rows."""

from collections.abc import Iterator

from tsablate.evaluation.metrics.formatting import format_number, format_percent
from tsablate.report.document import Block, FigureGroup, Subheading
from tsablate.report.figures import Curve, format_group_label, plot_curves
from tsablate.report.headline import describe_oversampled_class
from tsablate.report.rankings import average_over_seeds
from tsablate.report.tables import build_merged_table, merge_version_rows
from tsablate.study.record import StudyRecord
from tsablate.study.summaries import count_markets

MAX_AUTOCORRELATION_FIGURES = 3
_COUNT_COLUMNS = ["down_before", "up_before", "down_after", "up_after", "synthetic_rows"]


def build_resampling_section(record: StudyRecord) -> Iterator[Block]:
    """Yield the class counts, and tests of the reference post's three hypotheses about SMOTE."""
    if record.classes.empty:
        return
    manifest = record.manifest
    class_rows = ([name, describe_oversampled_class(record, [name])] for name in manifest.versions)
    for versions, oversampled_class in merge_version_rows(manifest, class_rows):
        if oversampled_class:
            yield f"Resampling oversampled {oversampled_class}, in {versions}."
    by_fold = record.classes.groupby(["version", "fold"], sort=False)
    means = by_fold[["imbalance_ratio", *_COUNT_COLUMNS]].mean()
    rows = []
    for (version, fold), ratio, *counts in means.itertuples():
        count_cells = [format_number(count, 0) for count in counts]
        rows.append([version, str(fold), format_number(ratio, 3), *count_cells])
    caption = (
        "Training rows before and after resampling, as a mean over seeds. The imbalance ratio is "
        "the larger class over the smaller, before. Validation and test rows are never resampled."
    )
    if count_markets(record) > 1:
        caption += " Separate fits give the mean of a market, a shared fit the rows of all."
    headings = ["Fold", "Imbalance ratio", "Down", "Up", "Down after", "Up after", "Synthetic"]
    yield build_merged_table(manifest, caption, headings, rows)
    if not record.synthetic_rows.empty:
        yield from _build_autocorrelation_blocks(record)
        yield from _build_neighbour_blocks(record)


def _build_autocorrelation_blocks(record: StudyRecord) -> Iterator[Block]:
    if record.autocorrelation.empty:
        return
    yield Subheading("Do synthetic windows lose their autocorrelation?")
    spread_ratios = average_over_seeds(record.synthetic_rows)["spread_ratio"]
    tables_by_version = dict(list(record.autocorrelation.groupby("version", sort=False)))
    versions_by_values: dict[bytes, list[str]] = {}
    rows = []
    for version, table in tables_by_version.items():
        values = table[["real", "synthetic"]].to_numpy()  # a row per lag
        versions_by_values.setdefault(values.tobytes(), []).append(version)
        max_difference = abs(values[:, 0] - values[:, 1]).max()
        cells = [format_number(value, 3) for value in (*values[0], max_difference)]
        rows.append([version, *cells, format_percent(spread_ratios[version])])
    yield build_merged_table(
        record.manifest,
        "Autocorrelation within a window, as a mean over features and a sample of windows. Spread "
        "is the standard deviation within a synthetic window, as a share of a real one's.",
        ["Real, lag 1", "Synthetic, lag 1", "Largest gap at any lag", "Spread"],
        rows,
    )
    lags = record.autocorrelation["lag"].unique()
    version_groups = list(versions_by_values.values())
    figures = []
    for number, versions in enumerate(version_groups[:MAX_AUTOCORRELATION_FIGURES], 1):
        table = tables_by_version[versions[0]]
        title = f"Autocorrelation in {format_group_label(record.manifest, versions)}"
        curves = [Curve(column, table["lag"], table[column]) for column in ("real", "synthetic")]
        name = f"autocorrelation-{number}"
        figures += plot_curves(name, title, curves, xticks=lags, xlabel="lag in bars")
    caption = "Real against synthetic windows of the same class."
    if len(version_groups) > MAX_AUTOCORRELATION_FIGURES:
        caption += f" The first {MAX_AUTOCORRELATION_FIGURES} resamplings are drawn."
    yield FigureGroup(caption, figures)


def _build_neighbour_blocks(record: StudyRecord) -> Iterator[Block]:
    means = average_over_seeds(record.synthetic_rows)
    parent_distances = [format_number(distance, 0) for distance in means["median_parent_gap"]]
    cells = means.map(format_percent).assign(gap=parent_distances)
    yield Subheading("Do synthetic rows bring in the future?")
    yield (
        "A synthetic row is made from a real row and a neighbour, which may be later in time. "
        "Both parents are training rows, so no test data leaks."
    )
    yield build_merged_table(
        record.manifest,
        "The two parents of a synthetic row, as a mean over all fits. "
        "n/a: the resampler does not tell a row's parents, or there are too few rows.",
        ["Median gap in bars", "Within 5 bars", "Neighbour is the later one"],
        cells[["gap", "parents_within_5_bars", "neighbour_is_later"]].itertuples(),
    )
    yield Subheading("Do synthetic rows land among the other class?")
    yield build_merged_table(
        record.manifest,
        "The share of a row's nearest real neighbours that are of the other class, leaving out "
        "rows within one window of a parent. If interpolating crossed into the other class, the "
        "share would be higher for synthetic rows. It comes from a sample and has no interval.",
        ["Around synthetic rows", "Around real rows"],
        cells[["synthetic_other_class", "real_other_class"]].itertuples(),
    )
