"""Compose the report from its summary and sections."""

from tsablate.report.changes import strip_directories
from tsablate.report.document import Block, Conclusion, Document
from tsablate.report.figures import use_report_style
from tsablate.report.headline import build_conclusion, build_supplementary_results
from tsablate.report.post.section import build_post_section
from tsablate.report.sections import effects, members, resampling, scores, setup, trading, verdicts
from tsablate.study.record import StudyRecord
from tsablate.text_formatting import format_count

_SECTION_BUILDERS = {
    "Verdicts": verdicts.build_verdicts_section,
    "Markets": effects.build_markets_section,
    "Versions and baselines": scores.build_baselines_section,
    "Beside the post": build_post_section,
    "Forecast scores": scores.build_scores_section,
    "Trading": trading.build_trading_section,
    "Tuning": setup.build_tuning_section,
    "Folds": scores.build_folds_section,
    "Members": members.build_members_section,
    "Features that matter": members.build_importance_section,
    "Calibration and confidence": scores.build_calibration_section,
    "Classes and resampling": resampling.build_resampling_section,
    "Data, split and command": setup.build_setup_section,
}


def compose_report(record: StudyRecord) -> Document:
    """Build the report's document, omitting empty sections."""
    manifest = record.manifest
    conclusion, *details = build_conclusion(record)
    notices = [
        notice.model_copy(update={"text": strip_directories(notice.text)})
        for notice in manifest.notices
    ]
    with use_report_style():
        summary: list[Block] = [
            *(notice for notice in notices if notice.level == "alert"),
            Conclusion(conclusion),
            *details,
            *effects.build_effect_figures(record),
            *(notice for notice in notices if notice.level != "alert"),
            *build_supplementary_results(record),
        ]
        sections = {title: list(build(record)) for title, build in _SECTION_BUILDERS.items()}
    title_suffix = " (simulated data)" if manifest.data.simulated else ""
    version_count = format_count(len(manifest.versions), "version")
    return Document(
        title=f"tsablate: {manifest.name}{title_suffix}",
        subtitle=f"{version_count} · {manifest.data.name} · run {manifest.created:%Y-%m-%d}",
        summary=summary,
        sections={title: blocks for title, blocks in sections.items() if blocks},
    )
