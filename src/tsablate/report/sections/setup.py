"""The sections on the study's data, environment, split, command, and fixed and tuned settings."""

import re
import shlex
from collections.abc import Iterator, Sequence

import pandas as pd

from tsablate.config.schema import StudyConfig, find_varying_keys
from tsablate.evaluation.metrics.registry import METRICS
from tsablate.models.registry import list_user_targets
from tsablate.report.changes import format_setting, format_version_setting, strip_directories
from tsablate.report.document import Block, ReportTable, ShellCommand, Subheading, TableCell
from tsablate.report.tables import build_merged_table, merge_version_rows
from tsablate.study.manifest import Manifest, TimeSpan
from tsablate.study.record import StudyRecord
from tsablate.study.summaries import count_markets
from tsablate.text_formatting import format_count, format_truncated_list

MAX_LISTED_ITEMS = 20  # data notes, and excluded markets
_OVERRIDE_TOKEN = re.compile(r"""[^=,\[\]{}'"]+""")  # a key, a value or a list element
_TIME_FORMAT = "%Y-%m-%d %H:%M"


def build_setup_section(record: StudyRecord) -> Iterator[Block]:
    """Yield the information that is required to reproduce the study."""
    manifest = record.manifest
    yield _build_data_table(record)
    if excluded_markets := list(manifest.left_out.items()):
        caption = f"{format_count(len(excluded_markets), 'market')} left out of every version."
        if len(excluded_markets) > MAX_LISTED_ITEMS:
            caption += " manifest.json has the others."
        rows = excluded_markets[:MAX_LISTED_ITEMS]
        yield ReportTable(caption, ["Market", "Why"], rows, text_column_count=2)
    if manifest.config is None:
        yield (
            "These predictions were made by another program. Nothing here checks that it kept "
            "the test bars, and the future, out of its training."
        )
    else:
        yield _build_split_table(record)
        yield from _build_settings_tables(manifest, manifest.config)
    yield Subheading("To run it again")
    command = format_command(manifest.command)
    yield ShellCommand(command)
    if command != shlex.join(manifest.command):
        yield "Folders are left out of its paths. manifest.json has them in full."
    if manifest.config is not None and not manifest.confirms:
        yield "To retrain from this folder's manifest and check the figures:"
        has_user_code = any(map(list_user_targets, manifest.config.versions.values()))
        flag = " --trust-code" if has_user_code else ""
        yield ShellCommand(f"tsablate reproduce .{flag}")


def format_command(arguments: Sequence[str]) -> str:
    """Join a command line, reducing absolute paths, including list elements, to file names."""
    return shlex.join(
        _OVERRIDE_TOKEN.sub(lambda match: format_setting(match[0]), argument)
        for argument in arguments
    )


def _build_data_table(record: StudyRecord) -> ReportTable:
    manifest = record.manifest
    data = manifest.data
    times = record.bars.index
    period = f"{times.min():{_TIME_FORMAT}} to {times.max():{_TIME_FORMAT}}"
    rows = [["Bars", f"{data.name}: {data.bars:,} bars from {period} UTC"]]
    if (market_count := count_markets(record)) > 1:
        rows.append(["Markets tested", f"{market_count:,}"])
    notes = [strip_directories(note) for note in data.notes[:MAX_LISTED_ITEMS]]
    if omitted_count := len(data.notes) - len(notes):
        notes.append(f"{omitted_count:,} more notes are in manifest.json.")
    packages = ", ".join(f"{name} {release}" for name, release in manifest.packages.items())
    rows += [
        *(["Read as", note] for note in notes),
        ["SHA-256 of the bars", data.sha256],
        ["Seeds", ", ".join(map(str, manifest.seeds))],
        ["Environment", packages],
    ]
    caption = "The data and the environment."
    return ReportTable(caption, ["Item", "Value"], rows, text_column_count=2)


def _build_split_table(record: StudyRecord) -> ReportTable:
    manifest = record.manifest
    rows = (
        [version, str(fold), *map(_build_span_cell, (spans.train, spans.validation, spans.test))]
        for version, folds in manifest.splits.items()
        for fold, spans in enumerate(folds)
    )
    caption = "The split by time, in UTC. No label reaches across a boundary."
    if manifest.confirms:
        caption += " It is that of the study that trained these forecasters."
    if count_markets(record) > 1:
        caption += " All markets split at the same instants, and their rows count together."
    headings = ["Fold", "Training", "Validation", "Test"]
    return build_merged_table(manifest, caption, headings, rows, text_column_count=5)


def _build_span_cell(span: TimeSpan) -> TableCell:
    period = f"{span.first:{_TIME_FORMAT}} to {span.last:{_TIME_FORMAT}}"
    return TableCell(f"{span.rows:,} rows", period)


def _build_settings_tables(manifest: Manifest, config: StudyConfig) -> Iterator[Block]:
    varying_keys = find_varying_keys(config.versions.values())
    if varying_keys:
        yield ReportTable(
            "The settings that differ between the versions.",
            ["Version", *varying_keys],
            [
                [name, *(format_version_setting(settings, key) for key in varying_keys)]
                for name, settings in config.versions.items()
            ],
            text_column_count=1 + len(varying_keys),
        )
    common_settings = {
        key: format_setting(value)
        for settings in config.versions.values()
        for key, value in settings.get_effective_settings().items()
        if key not in varying_keys
    }
    version_features = ([name, ", ".join(features)] for name, features in manifest.features.items())
    feature_rows = [
        (f"features of {versions}", features)
        for versions, features in merge_version_rows(manifest, version_features)
    ]
    yield ReportTable(
        "The other settings, where a version uses them, and the features.",
        ["Setting", "Value"],
        [*common_settings.items(), *feature_rows],
        text_column_count=2,
        collapsed=True,
    )


def build_tuning_section(record: StudyRecord) -> Iterator[Block]:
    """Yield a table of each tuned setting's search space and selected values."""
    config = record.manifest.config
    if record.tuning.empty or config is None:
        return
    yield (
        "Each seed and fold chose its settings on that fold's validation rows, all markets "
        "together. The best of many validation scores is flattered by luck, so only the test "
        "figures count. A choice that varies widely was mostly luck. tuning.csv has every trial."
    )
    version_by_baseline = {name: version for version, name in record.manifest.baseline_pairs}
    rows = []
    for name, trials in record.tuning[record.tuning["chosen"]].groupby("version", sort=False):
        if name in version_by_baseline:  # a baseline tunes only its version's trading rule
            tuning = config.versions[version_by_baseline[name]].tune.backtest_tuning
        else:
            tuning = config.versions[str(name)].tune
        metric_label = METRICS[trials["metric"].iloc[0]].label
        for key, space in tuning.space.items():
            rows.append([str(name), key, space, metric_label, _format_selected_values(trials[key])])
    yield ReportTable(
        "The values chosen, over seeds and folds. Where no trial traded enough to count, the "
        "trading rule stays as written.",
        ["Version", "Setting", "Space", "Chosen by", "Chosen"],
        rows,
        text_column_count=5,
    )


def _format_selected_values(values: pd.Series) -> str:
    numbers = pd.to_numeric(values.dropna().astype("str"), errors="coerce")
    if numbers.notna().all() and numbers.nunique() > 1:
        parts = [f"{numbers.min():g} to {numbers.max():g}"]
    else:
        parts = [format_setting(value) for value in values.dropna().unique().tolist()]
    if values.isna().any():
        parts.append("as written")
    return format_truncated_list(parts)
