"""Save a study's fitted models in ``models/``, and open such a directory of any format."""

import json
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from tsablate.errors import StorageError
from tsablate.serving.return_fingerprint import ReturnFingerprint
from tsablate.serving.saved_models import (
    CODE_DIRECTORY,
    INDEX_FILE,
    SavedFold,
    SavedMarket,
    SavedModels,
    SavedVersion,
    write_models,
)
from tsablate.serving.spacing import Spacing
from tsablate.serving.study_reader import StudyReader
from tsablate.storage.migrations.models import upgrade_index
from tsablate.storage.parsing import wrap_parse_errors
from tsablate.storage.study_directory import wrap_write_errors
from tsablate.study.search_spaces import apply_longest_window

if TYPE_CHECKING:  # `predict` imports this module, and needs no training code
    from tsablate.study.jobs import FitJob
    from tsablate.study.plan import FittedStudy


def save_models(fitted: "FittedStudy", directory: Path) -> None:
    """Write each distinct fit once, the user's code, and the forecaster of each version and seed.

    Parameters
    ----------
    fitted
        The fitted models, from `run_workflow`.
    directory
        The directory to create: ``models`` in the study directory.
    """
    plan = fitted.plan
    versions = _build_saved_versions(fitted)
    readers = {
        _get_file_name(member, job): fitted.results[job].read_model
        for model in plan.models
        for member, job in model.fit_jobs.items()
    }
    code_files = {
        f"{CODE_DIRECTORY}/{name}": content
        for snapshot in plan.user_code.values()
        for name, content in snapshot.to_files().items()
    }
    with wrap_write_errors(directory.parent):
        write_models(directory, versions, lambda file: readers[file](), code_files)


def _get_file_name(member: str, job: "FitJob") -> str:
    return f"{member}-{job.key}{job.member.suffix}"


def _build_saved_versions(fitted: "FittedStudy") -> list[SavedVersion]:
    plan = fitted.plan
    data = plan.config.study.data
    first_bars = {name: bars.index[0] for name, bars in plan.bars.items()}
    reader = StudyReader.from_study(data, plan.bars)

    @cache
    def describe_market(name: str, window: int) -> SavedMarket:
        bars = plan.bars[name]
        return SavedMarket(
            first_bar=bars.index[0],
            spacing=Spacing.from_times(bars.index, window),
            has_volume=bool(bars["volume"].any()),
            landmarks=ReturnFingerprint.from_bars(bars),
            folds=[],
        )

    versions = []
    for run in plan.group_by_run():
        first_evaluation = run[0]
        settings = apply_longest_window(plan.config.versions[first_evaluation.version])
        folds_by_market: dict[str, list[SavedFold]] = {}
        for evaluation in run:
            saved_fold = SavedFold(
                validation_start=evaluation.prepared_fold.validation_start,
                test_start=evaluation.prepared_fold.test_start,
                scaler=evaluation.prepared_fold.scaler,
                ensemble=fitted.ensembles[evaluation.model],
                members={
                    name: _get_file_name(name, job) for name, job in evaluation.fit_jobs.items()
                },
                choice=dict(evaluation.model.choice),
            )
            folds_by_market.setdefault(evaluation.market, []).append(saved_fold)
        saved_version = SavedVersion(
            version=first_evaluation.version,
            seed=first_evaluation.seed,
            settings=settings,
            feature_names=first_evaluation.prepared_fold.feature_names,
            markets={
                name: describe_market(name, settings.window).model_copy(update={"folds": folds})
                for name, folds in folds_by_market.items()
            },
            context=first_bars
            if first_evaluation.prepared_fold.features.uses_other_markets
            else {},
            simultaneous_close=data.simultaneous_close,
            frame_reader=reader,
        )
        versions.append(saved_version)
    return versions


def open_models(directory: Path) -> SavedModels:
    """Read the index of a study's ``models/``, or of a logged MLflow model, of any format."""
    path = directory / INDEX_FILE
    if not path.is_file():
        raise StorageError(f"there are no trained models in {directory}: {INDEX_FILE} is missing")
    with wrap_parse_errors(path):
        return upgrade_index(path, json.loads(path.read_bytes()))
