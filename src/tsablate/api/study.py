"""`run_study`: compose the settings, run the workflow, then store, render and log the results."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from tsablate.api.progress import ProgressDisplay, log_progress, track_progress
from tsablate.api.publishing import publish_record
from tsablate.api.results import Study
from tsablate.config.composition.overrides import Override
from tsablate.config.composition.python_overrides import Overrides, convert_overrides
from tsablate.config.composition.study_config import compose_study
from tsablate.config.schema import StudyConfig, StudySettings, find_varying_keys, flatten_settings
from tsablate.data.loading.source import load_markets
from tsablate.data.readers.frames import Frames
from tsablate.errors import ConfigError
from tsablate.execution.cache import JobCache
from tsablate.execution.jobs import Job
from tsablate.execution.scheduling import JobScheduler
from tsablate.execution.user_code.notebook_functions import export_target
from tsablate.execution.user_code.source_code import prepend_import_path
from tsablate.storage.models import save_models
from tsablate.storage.study_directory import (
    read_manifest,
    reserve_output_directory,
    validate_output_directory,
)
from tsablate.study.plan import plan_study
from tsablate.study.record import StudyRecord
from tsablate.study.workflow import PreparedStudy, prepare_study, run_workflow
from tsablate.tracking.tracker import Tracker

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyRequest:
    """A validated study, and the user's YAML files that configure it."""

    study: PreparedStudy
    user_files: Mapping[str, str]  # text by path under conf/


def run_study(
    overrides: Overrides = (), bars: Frames | None = None, *, config_dir: str | Path | None = None
) -> Study:
    """Train, backtest and compare the versions of a study, as ``tsablate study`` does.

    The tables, the models and the report are written to the directory of the setting ``out``, and
    logged to MLflow unless ``tracking`` is false. Progress is logged to the logger ``tsablate`` at
    level INFO: call ``logging.basicConfig(level=logging.INFO)`` to display it.

    Parameters
    ----------
    overrides
        The settings: ``key=value`` strings as on the command line, or a dict with nested or dotted
        keys. In a dict, a function can be passed in place of its ``module.name``.
    bars
        A DataFrame of prices, or a dict of them by market, which is parsed and cleaned as a price
        file is. By default the bars are loaded from the source in the ``data.*`` settings.
    config_dir
        An additional directory of config files, with the same structure as ``conf/``.

    Returns
    -------
    Study
        The result tables and the output directory.

    Raises
    ------
    ConfigError
        If a setting is unknown, invalid or inconsistent with another.
    DataError
        If the bars are unreadable, invalid or too few.
    LeakageError
        If a feature or model depends on later bars.
    ModelError
        If a model or a feature function fails.
    StorageError
        If the output directory or the cache cannot be used.
    ServiceError
        If MLflow, a cluster or a worker process fails.

    Warns
    -----
    UserWarning
        For each suspected data quality problem, before training starts.
    """
    with TemporaryDirectory() as directory_name:
        # Functions that are defined in a notebook are written to modules in this directory.
        module_directory = Path(directory_name)
        parsed_overrides = convert_overrides(
            overrides, partial(export_target, directory=module_directory)
        )
        has_modules = any(module_directory.iterdir())
        with prepend_import_path(module_directory) if has_modules else nullcontext():
            request = prepare_request(
                parsed_overrides, str(config_dir) if config_dir else None, bars
            )
            record = execute_request(request, warn=partial(warnings.warn, stacklevel=3))
    return Study.from_record(record)


def prepare_request(
    overrides: Sequence[Override], config_dir: str | None, bars: Frames | None = None
) -> StudyRequest:
    """Compose the settings, load and preprocess the bars, and validate both without training."""
    composed_study = compose_study(overrides, config_dir)
    _check_directories(composed_study.config.study)
    command = ["tsablate", "study"]
    if config_dir:
        command += ["--config-dir", config_dir]
    command += [str(override) for override in overrides if override.key != "out"]
    if bars is not None:  # bars.parquet is relative to the study's output directory
        command.append("data.path=bars.parquet")
    study = prepare_study(composed_study.config, command, composed_study.notices, bars)
    return StudyRequest(study, composed_study.user_files)


def execute_request(
    request: StudyRequest,
    warn: Callable[[str], None],
    progress_display: ProgressDisplay = log_progress,
    mlflow_worker: Executor | None = None,
) -> StudyRecord:
    """Fit, predict, backtest and evaluate a study, then store, render and log its results.

    Parameters
    ----------
    request
        The result of `prepare_request`.
    warn
        Called with each data quality warning, before training starts.
    progress_display
        Returns the context manager that displays the workflow's progress.
    mlflow_worker
        The executor that logs to MLflow. If None, the current process logs.
    """
    study = request.study
    settings = study.plan.config.study
    cache = JobCache(settings.cache)
    scheduler = JobScheduler(cache)
    with reserve_output_directory(settings.out, settings.name) as output_directory:
        pending_jobs = scheduler.find_pending_jobs(study.plan.jobs)
        logger.info(_describe_workload(study, pending_jobs))
        for notice in study.notices:
            logger.info(notice.text)
        for warning in study.data.warnings:
            warn(warning)

        # Fail before training if the cache is not writable or the MLflow store is unavailable.
        pending_jobs += study.plan.tuning_fit_placeholders
        if pending_jobs:
            cache.check_writable()
        tracker = Tracker(settings.tracking, mlflow_worker)
        tracker.check_store()

        with track_progress(pending_jobs, progress_display) as on_done:
            result = run_workflow(study, scheduler, on_done)
            save_models(result.fitted, output_directory.staging_path / "models")
        record = replace(result.record, conf=request.user_files)
        return publish_record(record, output_directory, tracker)


def _describe_workload(study: PreparedStudy, pending_jobs: Sequence[Job]) -> str:
    """Describe the size of ``study``, and the number of its fits in ``pending_jobs``."""
    plan = study.plan
    config = plan.config
    fit_count = len(plan.member_fit_keys)
    pending_count = len(plan.member_fit_keys & {job.key for job in pending_jobs})
    markets = f"{len(plan.bars):,} markets, " if len(plan.bars) > 1 else ""
    description = (
        f"{config.study.name}: {len(config.versions)} × {len(config.seeds)} (versions × seeds) on "
        f"{study.data.name}, {markets}{study.data.bars:,} bars. {fit_count:,} distinct fits: "
        f"{fit_count - pending_count:,} cached, {pending_count:,} to train."
    )
    if tuning_count := len(plan.tuning_fit_placeholders):
        description += f" Tuning adds up to {tuning_count:,}, less those that are cached."
    return description


def describe_dry_run(study: PreparedStudy) -> str:
    """Describe the settings and comparisons of ``study`` as YAML, then its notices and its fits."""
    config = study.plan.config
    varying_keys = find_varying_keys(config.versions.values())
    shared_settings: dict[str, Any] = {}
    versions = {}
    for name, version in config.versions.items():
        settings = version.get_effective_settings()
        shared_settings |= {
            key: value for key, value in settings.items() if key not in varying_keys
        }
        versions[name] = {key: settings[key] for key in varying_keys if key in settings}
    summary = {
        "data": dict(flatten_settings(config.study.data.model_dump(exclude_defaults=True))),
        "shared": shared_settings,
        "versions": versions,
        "comparisons": [f"{version} vs {baseline}" for version, baseline in config.comparisons],
    }
    pending_jobs = JobScheduler(JobCache(config.study.cache)).find_pending_jobs(study.plan.jobs)
    summary_yaml = yaml.safe_dump(summary, sort_keys=False, allow_unicode=True)
    notices = [notice.text for notice in study.notices]
    return "\n".join([summary_yaml, *notices, _describe_workload(study, pending_jobs)])


def list_pending_sweep_jobs(
    jobs: Sequence[Sequence[Override]], config_dir: str | None
) -> list[list[Override]]:
    """Give each job of a sweep a numbered subdirectory of ``out``, and drop the finished jobs.

    All pending jobs except the first are validated here, so that errors precede any training.
    """
    pending_jobs = []
    for index, job in enumerate(jobs):
        overrides = [_append_job_index(override, index) for override in job]
        config = compose_study(overrides, config_dir).config
        if _is_finished(config):
            logger.info("%s is finished already.", config.study.out)
        else:
            pending_jobs.append(overrides)
    for overrides in pending_jobs[1:]:
        prepare_request(overrides, config_dir)
    return pending_jobs


def _append_job_index(override: Override, index: int) -> Override:
    if override.key != "out" or override.parse_text_value() is None:
        return override
    return Override("out", str(Path(override.parse_text_value(), str(index))))


def _is_finished(config: StudyConfig) -> bool:
    """Return whether ``out`` contains a study with the same settings, data and code."""
    directory = Path(config.study.out or "").expanduser()
    if config.study.out is None or not (directory / "manifest.json").exists():
        return False
    manifest = read_manifest(directory)
    markets, data = load_markets(config.study.data, config.file_columns)
    # These settings affect no result.
    ignored_fields = {"study": {"workers", "executor", "cache", "out", "tracking"}}
    return (
        manifest.config is not None
        and manifest.config.model_dump(exclude=ignored_fields)
        == config.model_dump(exclude=ignored_fields)
        and manifest.data.sha256 == data.sha256
        # A superset test: tuned settings may add code fingerprints to the manifest.
        and manifest.code.items() >= plan_study(config, markets).compute_code_fingerprints().items()
    )


def _check_directories(settings: StudySettings) -> None:
    cache = JobCache(settings.cache)  # raises if it cannot be a directory
    validate_output_directory(settings.out)
    if settings.out is None:
        return
    output_directory = Path(settings.out).expanduser().resolve()
    for directory in (cache.directory, "mlruns"):
        if Path(directory).expanduser().resolve().is_relative_to(output_directory):
            raise ConfigError(f"out={settings.out} must not contain {directory}: choose another")
