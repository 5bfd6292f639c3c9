"""The steps of a study, in order: load, preprocess, fit, predict, backtest and evaluate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from tsablate.config.schema import StudyConfig
from tsablate.data.loading.source import DataRecord, load_markets
from tsablate.data.markets import Markets
from tsablate.data.readers.frames import Frames
from tsablate.execution.jobs import Job
from tsablate.execution.scheduling import JobScheduler
from tsablate.study.analysis.evaluation import analyse_predictions
from tsablate.study.analysis.notices import attach_notices
from tsablate.study.baseline_runs import build_baseline_runs
from tsablate.study.manifest import Notice, make_note
from tsablate.study.manifest_builder import build_manifest
from tsablate.study.plan import (
    FittedStudy,
    StudyPlan,
    describe_market_coverage,
    plan_study,
    validate_members,
)
from tsablate.study.prediction_tables import build_prediction_tables
from tsablate.study.record import StudyRecord
from tsablate.study.training_tables import attach_training_tables
from tsablate.study.tuning.search import build_tuning_table
from tsablate.study.tuning.tuner import tune_versions


@dataclass(frozen=True)
class PreparedStudy:
    """A study that has passed every check that is possible before training.

    Attributes
    ----------
    plan
        The models and jobs, with the settings and the bars.
    data
        The description of the bars.
    command
        The command line that repeats the study.
    notices
        The notices that are known before training.
    """

    plan: StudyPlan
    data: DataRecord
    command: Sequence[str]
    notices: Sequence[Notice]


@dataclass(frozen=True)
class StudyResult:
    """The tables of a finished study, and the fitted models that produced them."""

    record: StudyRecord
    fitted: FittedStudy


def prepare_study(
    config: StudyConfig,
    command: Sequence[str] = (),
    notes: Sequence[str] = (),
    frames: Frames | None = None,
) -> PreparedStudy:
    """Load the bars, preprocess them, and plan and validate the fits.

    Parameters
    ----------
    config
        The study's settings.
    command
        The command line to record in the manifest.
    notes
        Texts to record in the manifest as notes.
    frames
        Bars to use instead of the source that ``config`` names.
    """
    markets, data = load_markets(config.study.data, config.file_columns, frames)
    return prepare_study_on_markets(config, markets, data, command, notes)


def prepare_study_on_markets(
    config: StudyConfig,
    markets: Markets,
    data: DataRecord,
    command: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> PreparedStudy:
    """Run `prepare_study` on ``markets`` that are already loaded, and that ``data`` describes."""
    plan = plan_study(config, markets)
    validate_members(plan)
    notices = [*describe_market_coverage(plan), *map(make_note, notes)]
    return PreparedStudy(plan, data, command, notices)


def run_workflow(
    study: PreparedStudy,
    scheduler: JobScheduler,
    on_done: Callable[[Job], None] = lambda job: None,
) -> StudyResult:
    """Fit, predict, backtest and evaluate. Only the scheduler's cache is written to.

    Parameters
    ----------
    study
        The result of `prepare_study`.
    scheduler
        Runs the jobs that its cache does not contain.
    on_done
        Called with each job that was run, as it finishes.
    """
    # Fit.
    with scheduler.keep_workers_alive():
        scheduler.run_jobs(study.plan.jobs, study.plan.config.study, on_done)
        plan, searches = tune_versions(study.plan, scheduler, on_done)
        scheduler.run_jobs(plan.jobs, plan.config.study, on_done)
    ensembles = {model: model.fit_ensemble(scheduler) for model in plan.models}
    fitted = FittedStudy(plan, scheduler, ensembles)
    baselines = build_baseline_runs(fitted)

    # Predict.
    predictions, baseline_predictions = build_prediction_tables(fitted, baselines)

    # Backtest and evaluate.
    manifest = build_manifest(plan, baselines, study.data, study.command)
    record = analyse_predictions(manifest, plan.bars, predictions, baseline_predictions)
    searches += [(name, search) for name, run in baselines.items() for search in run.searches]
    record = replace(
        attach_training_tables(record, fitted),
        predictions=_drop_unused_versions(predictions),
        baseline_predictions=_drop_unused_versions(baseline_predictions),
        tuning=build_tuning_table(searches),
    )
    return StudyResult(attach_notices(record, study.notices), fitted)


def _drop_unused_versions(table: pd.DataFrame) -> pd.DataFrame:
    names = table["version"]
    return table.assign(version=names.cat.set_categories(sorted(names.unique())))
