"""The format-independent model of a report. All text is plain: the renderers escape it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from tsablate.study.manifest import Notice


@dataclass(frozen=True)
class Conclusion:
    """An emphasised paragraph."""

    text: str


@dataclass(frozen=True)
class Subheading:
    """A heading within a section."""

    text: str


@dataclass(frozen=True)
class ShellCommand:
    """A command line, rendered as a code block."""

    text: str


@dataclass(frozen=True)
class TableCell:
    """A table cell, with an optional second line of smaller text in ``detail``."""

    text: str
    detail: str = ""
    bold: bool = False


@dataclass(frozen=True)
class ReportTable:
    """A table with a caption.

    The first ``text_column_count`` columns are left-aligned text, and the others are numeric.
    A ``collapsed`` table is hidden until the reader expands it.
    """

    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str | TableCell]]
    text_column_count: int = 1
    collapsed: bool = False

    @property
    def cells(self) -> list[list[TableCell]]:
        """The rows, with every string converted to a `TableCell`."""
        return [
            [TableCell(cell) if isinstance(cell, str) else cell for cell in row]
            for row in self.rows
        ]


@dataclass(frozen=True)
class SvgFigure:
    """A rendered plot. ``name`` is its file's stem, so it must not contain unvalidated input."""

    name: str
    description: str
    svg: str


@dataclass(frozen=True)
class FigureGroup:
    """Figures with one caption, laid out side by side if the viewport is wide enough."""

    caption: str
    figures: Sequence[SvgFigure]


# A string is a paragraph.
Block = str | Conclusion | Subheading | ShellCommand | ReportTable | FigureGroup | Notice


@dataclass(frozen=True)
class Document:
    """A complete report. ``summary`` precedes the table of contents."""

    title: str
    subtitle: str
    summary: Sequence[Block]
    sections: Mapping[str, Sequence[Block]]  # by title

    @property
    def figures(self) -> list[SvgFigure]:
        """All figures, in document order."""
        blocks = chain(self.summary, *self.sections.values())
        groups = [block for block in blocks if isinstance(block, FigureGroup)]
        return [figure for group in groups for figure in group.figures]
