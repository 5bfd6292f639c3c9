"""Render a `Document` as HTML or Markdown."""

import base64
import hashlib
import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from tsablate.report import document as doc
from tsablate.study.manifest import Notice
from tsablate.text_formatting import replace_control_characters

FIGURE_DIRECTORY = "figures"
# Inline syntax, syntax at the start of a line, and text that git hosts convert to links.
_MARKDOWN_SYNTAX = re.compile(
    r"[\\`*\[\]<>|&#~$@]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?!\d)|:(?=//|\w+:)|(?<=www)\."
)
# MLflow displays the page in a sandboxed iframe, where fragment links do not scroll.
_NAVIGATION_SCRIPT = (
    'for (const link of document.querySelectorAll("nav a"))'
    " link.onclick = () => { document.querySelector(link.hash).scrollIntoView();"
    " return self === top; };"
)


def render_html(document: doc.Document) -> str:
    """Render a self-contained HTML page that makes no network requests."""
    environment = Environment(
        loader=PackageLoader("tsablate.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["class_name"] = lambda block: type(block).__name__
    environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    script_hash = base64.b64encode(hashlib.sha256(_NAVIGATION_SCRIPT.encode()).digest()).decode()
    template = environment.get_template("report.html")
    return template.render(document=document, script=_NAVIGATION_SCRIPT, script_hash=script_hash)


def render_markdown(document: doc.Document) -> str:
    """Render Markdown that links to the figures in `FIGURE_DIRECTORY`."""
    parts = [f"# {_escape_markdown(document.title)}", _escape_markdown(document.subtitle)]
    parts += map(_render_block, document.summary)
    for title, blocks in document.sections.items():
        parts += [f"## {_escape_markdown(title)}", *map(_render_block, blocks)]
    return "\n\n".join(parts) + "\n"


def _render_block(block: doc.Block) -> str:
    match block:
        case str():
            return _escape_markdown(block)
        case doc.Conclusion(text):
            return f"**{_escape_markdown(text)}**"
        case doc.Subheading(text):
            return f"### {_escape_markdown(text)}"
        case Notice():
            return f"> **{block.level.capitalize()}:** {_escape_markdown(block.text)}"
        case doc.ShellCommand(text):
            longest_backtick_run = max(map(len, re.findall("`+", text)), default=0)
            fence = "`" * max(3, longest_backtick_run + 1)
            return f"{fence}sh\n{text}\n{fence}"
        case doc.FigureGroup(caption, figures):
            links = (
                f"![{_escape_markdown(figure.description)}]({FIGURE_DIRECTORY}/{figure.name}.svg)"
                for figure in figures
            )
            return "\n".join([*links, "", _escape_markdown(caption)])
        case doc.ReportTable():
            return _render_table(block)


def _render_table(table: doc.ReportTable) -> str:
    column_indices = range(len(table.headings))
    alignments = ["---" if index < table.text_column_count else "--:" for index in column_indices]
    body = [map(_render_cell, row) for row in table.cells]
    rows = [map(_escape_markdown, table.headings), alignments, *body]
    text = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    if table.collapsed:
        text = f"<details><summary>Show the table</summary>\n\n{text}\n\n</details>"
    return f"{_escape_markdown(table.caption)}\n\n{text}"


def _render_cell(cell: doc.TableCell) -> str:
    text = f"**{_escape_markdown(cell.text)}**" if cell.bold else _escape_markdown(cell.text)
    return f"{text} ({_escape_markdown(cell.detail)})" if cell.detail else text


def _escape_markdown(text: str) -> str:
    escaped_text = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", replace_control_characters(text).strip())
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped_text)  # "1. " would start an ordered list
