"""Write a study's report files."""

import logging
from pathlib import Path

from tsablate.report.markup import FIGURE_DIRECTORY, render_html, render_markdown
from tsablate.study.record import StudyRecord


def write_report(record: StudyRecord, output_directory: Path) -> None:
    """Write ``report.html``, ``report.md`` and ``figures/*.svg``.

    The HTML file embeds the figures, and the Markdown file links to them.

    Parameters
    ----------
    record
        The finished study.
    output_directory
        An existing directory. Files with the same names are overwritten.
    """
    logger = logging.getLogger("matplotlib")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)  # the first import logs a warning as it builds the font cache
    try:
        from tsablate.report.contents import compose_report

        document = compose_report(record)
    finally:
        logger.setLevel(previous_level)
    (output_directory / FIGURE_DIRECTORY).mkdir(exist_ok=True)
    files = {f"{FIGURE_DIRECTORY}/{figure.name}.svg": figure.svg for figure in document.figures}
    files |= {"report.md": render_markdown(document), "report.html": render_html(document)}
    for name, text in files.items():
        (output_directory / name).write_text(text, encoding="utf-8", errors="replace", newline="\n")
