"""Retrain a stored study without the cache, and compare the results with the stored ones."""

import glob
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from tsablate.api.progress import ProgressDisplay, track_progress
from tsablate.checksums import FORMAT_VERSION, CorruptFileError
from tsablate.config.composition.overrides import Override
from tsablate.config.schema import StudyConfig
from tsablate.config.schema.validation import validate_settings
from tsablate.data.loading.source import DataRecord, load_markets
from tsablate.data.markets import DEFAULT_MARKET_NAME
from tsablate.errors import ConfigError, DataError, StorageError
from tsablate.execution.cache import JobCache
from tsablate.execution.scheduling import JobScheduler
from tsablate.execution.user_code.source_code import prepend_import_path
from tsablate.models.registry import list_user_targets
from tsablate.serving.forecaster import require_trust
from tsablate.serving.saved_models import CODE_DIRECTORY
from tsablate.storage import migrations
from tsablate.storage.models import open_models
from tsablate.storage.study_directory import read_manifest, read_table
from tsablate.study.manifest import Manifest
from tsablate.study.record import TABLES, StudyRecord
from tsablate.study.workflow import prepare_study_on_markets, run_workflow
from tsablate.text_formatting import format_truncated_list

logger = logging.getLogger(__name__)
TOLERANCE = 1e-9
# The description of the difference by column, or None where the values match.
TableComparison = dict[str, str | None]
_COMPARED_TABLES = [name for name, schema in TABLES.items() if schema.suffix == ".csv"]


@dataclass(frozen=True)
class Reproduction:
    """The differences between a stored study and its rerun."""

    tables: dict[str, TableComparison]
    # The stored and the current version, by package or module.
    environment_changes: dict[str, tuple[str | None, str | None]]
    checksum_errors: list[str]

    @property
    def is_reproduced(self) -> bool:
        """Whether every table matches, and no stored file was modified."""
        has_differences = any(any(table.values()) for table in self.tables.values())
        return not (has_differences or self.checksum_errors)


def reproduce_study(
    directory: Path, arguments: Sequence[str], trust_code: bool, progress_display: ProgressDisplay
) -> Reproduction:
    """Retrain every fit of a stored study, and compare the tables within `TOLERANCE`.

    Parameters
    ----------
    directory
        The study's output directory.
    arguments
        ``key=value`` settings for ``data.*``, ``workers`` and ``executor``.
    trust_code
        Allow the user code that is stored with the study to run.
    progress_display
        Returns the context manager that displays the workflow's progress.

    Raises
    ------
    DataError
        If the study's bars are not found, or their hash differs.
    """
    manifest = read_manifest(directory, verify_checksums=False)
    checksum_errors = _find_checksum_errors(directory)
    for message in checksum_errors:
        logger.warning(message)
    config = _build_config(directory, manifest, arguments)
    targets = [name for version in config.versions.values() for name in list_user_targets(version)]
    require_trust(list(dict.fromkeys(targets)), trust_code)
    if targets and (directory / "models").exists():
        open_models(directory / "models").read_user_code()  # verifies its checksums

    markets, data = load_markets(config.study.data, config.file_columns)
    if data.sha256 != manifest.data.sha256:
        bars_path = directory / "bars.parquet"
        setting = f"data.{_get_source_key(manifest)}={bars_path if bars_path.exists() else 'FILE'}"
        raise DataError(
            f"{data.name} is not the study's data: {_describe_data_changes(manifest.data, data)}. "
            f"Name the correct file with {setting}"
        )
    if len(markets) == 1:  # a single market is named after its file, which may have been renamed
        name = manifest.data.markets[0].name if manifest.data.markets else DEFAULT_MARKET_NAME
        markets = dict.fromkeys([name], *markets.values())
    logger.info("The data's hash matches (%s). Training every fit again.", data.sha256[:12])

    with prepend_import_path(directory / "models" / CODE_DIRECTORY), TemporaryDirectory() as cache:
        study = prepare_study_on_markets(config, markets, data, manifest.command)
        scheduler = JobScheduler(JobCache(cache))
        jobs = [*scheduler.find_pending_jobs(study.plan.jobs), *study.plan.tuning_fit_placeholders]
        with track_progress(jobs, progress_display) as on_done:
            record = run_workflow(study, scheduler, on_done).record

    stored_environment = {**manifest.packages, **manifest.code}
    current_environment = {**record.manifest.packages, **record.manifest.code}
    versions = {
        name: (stored_environment.get(name), current_environment.get(name))
        for name in stored_environment | current_environment
    }
    changes = {name: pair for name, pair in versions.items() if pair[0] != pair[1]}
    return Reproduction(_compare_tables(directory, manifest, record), changes, checksum_errors)


def _find_checksum_errors(directory: Path) -> list[str]:
    """List the checksum errors of the files that still parse, and can therefore be compared."""
    messages = []
    try:
        read_manifest(directory)
    except CorruptFileError as error:
        messages.append(str(error))
    for name in _COMPARED_TABLES:
        try:
            read_table(directory, name)
        except CorruptFileError as error:
            read_table(directory, name, verify_checksums=False)  # raises if it does not parse
            messages.append(str(error))
    return messages


def _build_config(directory: Path, manifest: Manifest, arguments: Sequence[str]) -> StudyConfig:
    if manifest.config is None:
        raise StorageError(f"{directory} evaluated external predictions: there is nothing to train")
    if manifest.confirms:
        raise StorageError(f"{directory} trained nothing: reproduce the study {manifest.confirms}")
    override_values: dict[str, Any] = {}
    for override in map(Override.from_argument, arguments):
        key = "executor.name" if override.key == "executor" else override.key
        if key != "workers" and not key.startswith(("data.", "executor.")):
            raise ConfigError(
                f"{override} would change the study: only data, workers and executor can"
            )
        Override(key, override.value).apply_to(override_values)
    values = manifest.config.model_dump()
    study = values["study"]
    # The manifest is untrusted, so it never selects the cluster that the data is sent to.
    study["executor"] = {"name": "local", **override_values.get("executor", {})}
    study["workers"] = override_values.get("workers")
    # The stored read settings may be invalid for another file, so they are not merged.
    source = override_values.get("data") or _locate_bars(directory, manifest, study["data"])
    simultaneous_close = {"simultaneous_close": study["data"]["simultaneous_close"]}
    study["data"] = simultaneous_close | source | migrations.get_legacy_read_settings(manifest)
    return validate_settings(StudyConfig, values)


def _locate_bars(directory: Path, manifest: Manifest, data: dict[str, Any]) -> dict[str, Any]:
    """Return the stored settings ``data`` if they still apply, or else those of bars.parquet."""
    key = _get_source_key(manifest)
    bars_path = directory / "bars.parquet"
    if not manifest.data.from_frames:
        paths = [data[key]] if isinstance(data[key], str) else data[key] or ()
        missing_paths = [path for path in paths if not _has_matching_path(path)]
        # Earlier format versions used a different reader, for example for non-trading rows.
        is_outdated = paths and manifest.format_version < FORMAT_VERSION and bars_path.exists()
        if not (missing_paths or is_outdated):
            return data
        if not bars_path.exists():
            raise DataError(
                f"the study's bars are not at {format_truncated_list(missing_paths)}: name them "
                f"with data.{key}=FILE"
            )
    read_table(directory, "bars")  # verifies its checksum
    return {key: str(bars_path)}


def _get_source_key(manifest: Manifest) -> str:
    uses_markets = manifest.config is not None and manifest.config.study.data.markets is not None
    return "markets" if uses_markets or len(manifest.data.markets) > 1 else "path"


def _has_matching_path(pattern: str) -> bool:
    path = Path(pattern).expanduser()
    return path.exists() or any(glob.iglob(str(path), recursive=True))  # noqa: PTH207


def _describe_data_changes(stored: DataRecord, current: DataRecord) -> str:
    stored_hashes = {market.name: market.sha256 for market in stored.markets}
    current_hashes = {market.name: market.sha256 for market in current.markets}
    if len(stored_hashes) <= 1 and len(current_hashes) == 1:
        return (
            f"its hash is {current.sha256[:12]} ({current.bars:,} bars), not {stored.sha256[:12]} "
            f"({stored.bars:,} bars, {stored.first} to {stored.last})"
        )
    changes = {
        "the bars differ in": [
            name
            for name in stored_hashes
            if name in current_hashes and current_hashes[name] != stored_hashes[name]
        ],
        "missing markets:": [name for name in stored_hashes if name not in current_hashes],
        "unexpected markets:": [name for name in current_hashes if name not in stored_hashes],
    }
    return "; ".join(
        f"{change} {format_truncated_list(names, 20)}" for change, names in changes.items() if names
    )


def _compare_tables(
    directory: Path, manifest: Manifest, record: StudyRecord
) -> dict[str, TableComparison]:
    comparisons = {}
    for name in _COMPARED_TABLES:
        stored_table = read_table(directory, name, verify_checksums=False)
        current_table = getattr(record, name)
        if stored_table.empty and (
            current_table.empty or migrations.is_table_newer(manifest, name)
        ):
            continue
        if manifest.format_version < FORMAT_VERSION and not stored_table.empty:
            current_table = current_table.filter(items=stored_table.columns)
        differences: TableComparison
        if len(stored_table) != len(current_table):  # the key "" denotes the whole table
            differences = {"": f"had {len(stored_table)} rows, and now has {len(current_table)}"}
        else:
            columns = [
                *current_table.select_dtypes("number"),
                *current_table.filter(items=["verdict"]),
            ]
            differences = {
                key: _describe_difference(stored_table, current_table, key) for key in columns
            }
        for column, text in differences.items():
            if text and (methods := migrations.list_method_changes(manifest, name, column)):
                differences[column] = f"{text} (the method has changed: {'; '.join(methods)})"
        comparisons[name] = differences
    return comparisons


def _describe_difference(stored: pd.DataFrame, current: pd.DataFrame, column: str) -> str | None:
    if column not in stored:
        return f"{column} was not stored"
    if column == "verdict":
        changed_count = (stored[column] != current[column]).sum()
        return f"{changed_count} verdicts differ" if changed_count else None
    stored_values = pd.to_numeric(stored[column], errors="coerce")
    is_different = ~np.isclose(
        stored_values, current[column], rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True
    )
    if not is_different.any():
        return None
    rows = f"{is_different.sum()} rows"
    has_several_markets = "market" in current and current["market"].nunique() > 1
    if has_several_markets and (markets := sorted(set(current["market"][is_different]) - {""})):
        rows += f" of {format_truncated_list(markets)}"
    max_difference = (stored_values - current[column])[is_different].abs().max()
    return f"{column} differs in {rows}, by up to {max_difference:.3g}"
