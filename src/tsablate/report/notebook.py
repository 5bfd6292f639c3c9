"""Render a study's summary as HTML for a notebook."""

from html import escape

import pandas as pd

from tsablate.evaluation.metrics.registry import METRICS
from tsablate.report.headline import build_conclusion, build_supplementary_results
from tsablate.report.terminal import build_verdict_rows
from tsablate.study.record import StudyRecord


def render_notebook_html(record: StudyRecord) -> str:
    """Render the conclusion, the primary verdicts and the notices as an HTML fragment."""
    conclusion, *details = build_conclusion(record)
    parts = _render_notices(record, "alert")
    parts.append(f"<p><strong>{escape(conclusion)}</strong></p>")
    parts += map(_render_paragraph, details)
    if record.verdicts.primary_comparisons:
        headings, rows = build_verdict_rows(record)
        metric_label = METRICS[record.manifest.primary_metric].label
        table = pd.DataFrame(rows, columns=[f"In {metric_label}", *headings])
        with pd.option_context("display.max_colwidth", None):
            parts.append(table.to_html(index=False, border=0, escape=True))
        if any(row[0].endswith(" *") for row in rows):
            parts.append(_render_paragraph("* changes several settings at once"))
    parts += _render_notices(record, "warning", "note")
    parts += map(_render_paragraph, build_supplementary_results(record))
    if record.folder is not None:
        parts.append(_render_paragraph(f"Report: {record.folder / 'report.html'}"))
    # These classes stop MathJax from typesetting text between dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _render_notices(record: StudyRecord, *levels: str) -> list[str]:
    return [
        f"<p><strong>{notice.level.capitalize()}: </strong>{escape(notice.text)}</p>"
        for notice in record.manifest.notices
        if notice.level in levels
    ]


def _render_paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"
