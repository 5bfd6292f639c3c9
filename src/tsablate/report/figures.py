"""The size, style, legends and SVG export that all of the report's figures share.

Margins are fixed, because measuring text for an automatic layout is slower than rendering it.
Text is not converted to paths, so the browser's fonts display names in any writing system.
"""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from rich.cells import cell_len

from tsablate.report.document import SvgFigure
from tsablate.study.manifest import Manifest
from tsablate.text_formatting import format_count, format_list, replace_control_characters

FIGURE_WIDTH = 4.0  # inches, like all lengths in this module
LINE_HEIGHT = 0.16
MAX_LINE_LENGTH = 54  # characters
MAX_CURVES_PER_FIGURE = 6
MAX_CURVES = 24  # per call of `plot_curves`


class Colour(StrEnum):
    """The Okabe-Ito palette, which is distinguishable with common colour vision deficiencies."""

    BLUE = "#0072b2"
    ORANGE = "#e69f00"
    GREEN = "#009e73"
    PINK = "#cc79a7"
    RED = "#d55e00"
    GREY = "#767d86"
    BLACK = "#1b1f24"


_CURVE_COLOURS = (Colour.BLUE, Colour.ORANGE, Colour.GREEN, Colour.PINK, Colour.BLACK, Colour.RED)
_CURVE_MARKERS = "os^DvX"
_RC_PARAMS = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tsablate",  # for deterministic element ids
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": Colour.GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e9ed",
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
}


@contextmanager
def use_report_style() -> Iterator[None]:
    """Override the user's matplotlib settings with the report's, within the block."""
    with matplotlib.style.context(["default", _RC_PARAMS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def wrap_text(text: str, max_length: int = MAX_LINE_LENGTH) -> list[str]:
    """Wrap ``text`` to at most four lines, each ``max_length`` single-width characters wide."""
    text = replace_control_characters(text)
    width = max_length * len(text) // max(cell_len(text), 1)  # CJK characters are double-width
    return textwrap.wrap(text, max(width, 8), max_lines=4, placeholder="…") or [""]


def format_group_label(manifest: Manifest, versions: Sequence[str]) -> str:
    """Format the label of a curve that ``versions`` share, abbreviating a long list of names."""
    if len(versions) == 1 or sum(map(cell_len, versions)) <= MAX_LINE_LENGTH - 14:
        return format_list(versions)
    abbreviated_label = f"{versions[0]} and {format_count(len(versions) - 1, 'other')}"
    return min(manifest.format_group_name(versions), abbreviated_label, key=cell_len)


class Canvas:
    """A figure of fixed width whose elements are stacked from the top, below ``title``."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.figure = Figure(figsize=(FIGURE_WIDTH, 1))
        # Positions are offsets from the top until `render_svg` converts them to fractions.
        self._axes_layouts: list[tuple[Axes, float, float, float, float]] = []
        self._text_layouts: list[tuple[Text, float]] = []
        self._legend_top = 0.0
        lines = wrap_text(title, MAX_LINE_LENGTH - 6)
        self._add_text(lines, 0.04, weight="bold")
        self._height = LINE_HEIGHT * len(lines) + 0.14

    def add_subtitle(self, text: str) -> None:
        """Append wrapped text in a smaller font."""
        lines = wrap_text(text, MAX_LINE_LENGTH + 4)
        self._add_text(lines, self._height - 0.1, size=8.5)
        self._height += LINE_HEIGHT * len(lines)

    def _add_text(self, lines: list[str], top: float, **font: Any) -> None:
        text = self.figure.text(0.01, 1, "\n".join(lines), va="top", **font)
        self._text_layouts.append((text, top))

    def add_axes(
        self, height: float, bottom: float = 0.48, left: float = 0.8, right: float = 0.2
    ) -> Axes:
        """Append axes of ``height`` inches, with ``bottom``, ``left`` and ``right`` margins."""
        axes = self.figure.add_axes((0, 0, 1, 1))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        self._axes_layouts.append((axes, left, right, self._height, height))
        self._height += height + bottom
        return axes

    def add_legend(self, entries: Sequence[tuple[Artist, str]]) -> None:
        """Append a legend, in up to three columns depending on the label width."""
        labels = [wrap_text(label, MAX_LINE_LENGTH - 6) for _, label in entries]
        label_width = max(cell_len(line) for lines in labels for line in lines)
        column_count = max(1, min(3, MAX_LINE_LENGTH // (label_width + 6)))
        self.figure.legend(
            [handle for handle, _ in entries],
            ["\n".join(lines) for lines in labels],
            loc="upper left",
            ncols=column_count,
            columnspacing=1.2,
            labelspacing=0.3,
            borderaxespad=0,
        )
        row_count = math.ceil(sum(map(len, labels)) / column_count)
        self._legend_top = self._height
        self._height += LINE_HEIGHT * row_count + 0.12

    def render_svg(self, name: str) -> SvgFigure:
        """Position the elements, and export the figure under the file stem ``name``."""
        total_height = self._height
        self.figure.set_figheight(total_height)
        for text, top in self._text_layouts:
            text.set_y(1 - top / total_height)
        for axes, left, right, top, height in self._axes_layouts:
            width = (FIGURE_WIDTH - left - right) / FIGURE_WIDTH
            bottom = 1 - (top + height) / total_height
            axes.set_position((left / FIGURE_WIDTH, bottom, width, height / total_height))
        for legend in self.figure.legends:
            legend.set_bbox_to_anchor((0.01, 1 - self._legend_top / total_height))
        buffer = io.StringIO()
        empty_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        self.figure.savefig(buffer, format="svg", metadata=empty_metadata)
        return SvgFigure(name, self.title, _reduce_svg_size(buffer.getvalue()))


def _reduce_svg_size(svg: str) -> str:
    """Round paths to 0.1 pt and remove indentation and group ids, which halves the size."""

    def round_path(match: re.Match[str]) -> str:
        rounded_path = re.sub(r"\d+\.\d{2,}", lambda number: f"{float(number[0]):.1f}", match[1])
        return f'<path d="{" ".join(rounded_path.split())}"'

    svg = re.sub(r'<path d="([^"]*)"', round_path, svg[svg.index("<svg") :])
    return re.sub(r"\n +", "\n", re.sub(r'<g id="[^"]*"', "<g", svg))


@dataclass(frozen=True)
class Curve:
    """A labelled line. ``dotted_y`` is an optional second series in the same colour."""

    label: str
    x: ArrayLike
    y: ArrayLike
    dotted_y: ArrayLike | None = None


def build_version_curves(
    manifest: Manifest, table: pd.DataFrame, x_column: str, y_column: str
) -> list[Curve]:
    """Build a curve for each version in ``table``, and merge those with the same points."""
    curves_by_points: dict[bytes, list[Curve]] = {}
    for version, rows in table.groupby("version", sort=False):
        points = rows[[x_column, y_column]].to_numpy(float).T
        curves_by_points.setdefault(points.tobytes(), []).append(Curve(str(version), *points))
    return [
        replace(group[0], label=format_group_label(manifest, [curve.label for curve in group]))
        for group in curves_by_points.values()
    ]


def plot_curves(
    name: str,
    title: str,
    curves: Sequence[Curve],
    configure_axes: Callable[[Axes], None] | None = None,
    **axes_properties: Any,
) -> list[SvgFigure]:
    """Plot ``curves``, at most `MAX_CURVES_PER_FIGURE` per figure, with equal axis limits.

    Parameters
    ----------
    name
        The first figure's file stem. Later figures get a numeric suffix.
    title
        The title of every figure.
    curves
        Only the first `MAX_CURVES` are plotted.
    configure_axes
        Called after the curves are drawn. Labelled artists that it adds appear in the legend.
    **axes_properties
        Passed to ``Axes.set``.
    """
    plotted_curves = curves[:MAX_CURVES]
    figure_count = math.ceil(len(plotted_curves) / MAX_CURVES_PER_FIGURE)
    series = [
        (curve.x, y) for curve in plotted_curves for y in (curve.y, curve.dotted_y) if y is not None
    ]
    all_points = np.vstack([np.array(points, float).T for points in series])
    figures = []
    for number, indices in enumerate(
        np.array_split(np.arange(len(plotted_curves)), figure_count), 1
    ):
        curve_range = f"{indices[0] + 1} to {indices[-1] + 1} of {len(curves)}"
        canvas = Canvas(f"{title} ({curve_range})" if figure_count > 1 else title)
        axes = canvas.add_axes(1.8)
        axes.update_datalim(all_points)
        entries = _draw_curves(axes, [plotted_curves[index] for index in indices])
        if configure_axes:
            configure_axes(axes)
        axes.set(**axes_properties)
        canvas.add_legend([*entries, *zip(*axes.get_legend_handles_labels(), strict=True)])
        figures.append(canvas.render_svg(f"{name}-{number}" if number > 1 else name))
    return figures


def _draw_curves(axes: Axes, curves: Sequence[Curve]) -> list[tuple[Artist, str]]:
    """Draw with unfilled, offset markers, so that overlapping curves remain visible."""
    entries: list[tuple[Artist, str]] = []
    for index, curve in enumerate(curves):
        colour = _CURVE_COLOURS[index]
        stride = np.size(curve.x) // 6 if np.size(curve.x) > 12 else 1
        offset = index * stride // len(curves)
        (line,) = axes.plot(curve.x, curve.y, color=colour, markevery=(offset, stride))
        line.set(marker=_CURVE_MARKERS[index], mfc="none", ms=7 - 0.6 * index, mew=0.9)
        if curve.dotted_y is not None:
            axes.plot(curve.x, curve.dotted_y, ":", color=colour, lw=1)
        entries.append((line, curve.label))
    return entries


def compute_ratio_ticks(low: float, high: float) -> tuple[list[float], list[str]]:
    """Compute tick positions and labels for an axis of natural-log ratios in [low, high]."""
    log10_limits = np.array([low, high]) / np.log(10)
    decade_count = np.ptp(log10_limits)
    if decade_count > 2.4:
        exponents = np.asarray(MaxNLocator(5, integer=True).tick_values(*log10_limits))
    elif decade_count > 0.8:
        decades = np.arange(np.floor(log10_limits[0]), log10_limits[1])
        mantissas = [1, 2, 5] if decade_count < 1.7 else [1, 3]
        exponents = np.add.outer(decades, np.log10(mantissas)).ravel()
    else:
        ratios = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(*10**log10_limits))
        exponents = np.log10(ratios[ratios > 0])
    exponents = exponents[(exponents >= log10_limits[0]) & (exponents <= log10_limits[1])]
    return (exponents * np.log(10)).tolist(), list(map(_format_power_of_ten, exponents))


def _format_power_of_ten(exponent: float) -> str:
    if abs(exponent) < 4:
        return f"×{10**exponent:.5g}"
    return f"{10 ** (exponent % 1):.2g}e{exponent // 1:.0f}"
