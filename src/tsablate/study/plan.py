"""Plan a study's models and jobs. Versions with equal training settings share fit jobs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from tsablate.config.schema import StudyConfig, VersionSettings
from tsablate.data.markets import Markets
from tsablate.errors import ConfigError, DataError, map_markets, prefix_error_context
from tsablate.evaluation.metrics.registry import get_primary_metric
from tsablate.execution.jobs import Job
from tsablate.execution.scheduling import JobScheduler
from tsablate.execution.user_code.source_code import SourceSnapshot, read_snapshot, reload_user_code
from tsablate.execution.workers import get_memory_limit
from tsablate.models import permutation
from tsablate.models.ensemble import Ensemble
from tsablate.models.registry import create_member_adapters, list_user_targets
from tsablate.preprocessing.preparation import TOO_FEW_LABELS, PreparedMarket, Preprocessor
from tsablate.preprocessing.splits import MIN_ROWS
from tsablate.study.importance import iter_importance_jobs
from tsablate.study.jobs import WORKER_BASE_BYTES
from tsablate.study.manifest import Notice, make_note, make_warning
from tsablate.study.planned_models import FoldEvaluation, MarketFolds, ModelFactory, PlannedModel
from tsablate.study.search_spaces import (
    apply_longest_window,
    count_max_fits,
    get_refit_space,
    iter_boundary_choices,
    validate_search_space,
)
from tsablate.text_formatting import format_count, format_truncated_list


@dataclass(frozen=True)
class StudyPlan:
    """Every model of a study, with the jobs that fit and apply it.

    Attributes
    ----------
    config
        The study's settings.
    bars
        The cleaned bars, by market.
    markets
        The preprocessed folds, by market.
    models
        Ordered by version, fold, seed and market.
    user_code
        The user's source code by target, as it was when the study was planned.
    model_factory
        Creates the models of tuning trials, which share jobs with ``models``.
    """

    config: StudyConfig
    bars: Markets
    markets: Mapping[str, PreparedMarket]
    models: list[PlannedModel]
    user_code: dict[str, SourceSnapshot]
    model_factory: ModelFactory

    @cached_property
    def fold_evaluations(self) -> list[FoldEvaluation]:
        """One entry for each model and each market that it is tested on."""
        return [
            FoldEvaluation(model.version, model.seed, model.fold, market, model)
            for model in self.models
            for market in model.test_pool.folds
        ]

    @cached_property
    def jobs(self) -> list[Job]:
        """The distinct jobs that do not depend on a tuned setting."""
        jobs = [job for model in self.models for job in model.jobs]
        jobs += iter_importance_jobs(self.models)
        return list({job.key: job for job in jobs}.values())

    @property
    def excluded_markets(self) -> dict[str, str]:
        """The ``exclusion_reason`` of each market that no version is tested on, by name."""
        return {
            name: market.exclusion_reason
            for name, market in self.markets.items()
            if market.exclusion_reason and not market.is_tested
        }

    @property
    def member_fit_keys(self) -> set[str]:
        """The keys of the members' fits that do not depend on a tuned setting."""
        return {model.fit_jobs[name].key for model in self.models for name in model.untuned_members}

    @property
    def tuning_fit_placeholders(self) -> list[Job]:
        """One placeholder for each fit that tuning may request. The count is an upper bound."""
        return [
            job
            for model in self.models
            for name, job in model.fit_jobs.items()
            if name not in model.untuned_members
            for _ in range(count_max_fits(model.settings, name))
        ]

    def group_by_run(self) -> list[list[FoldEvaluation]]:
        """Group `fold_evaluations` by version and seed."""
        runs: dict[tuple[str, int], list[FoldEvaluation]] = {}
        for evaluation in self.fold_evaluations:
            runs.setdefault((evaluation.version, evaluation.seed), []).append(evaluation)
        return list(runs.values())

    def compute_code_fingerprints(self) -> dict[str, str]:
        """Hash the source of each module and user's target that the fits depend on."""
        fit_jobs = (job for model in self.models for job in model.fit_jobs.values())
        modules = {job.metadata.module for job in (*self.jobs, *fit_jobs)} | {permutation.__name__}
        snapshots = {module: read_snapshot(module) for module in modules} | self.user_code
        return {name: snapshots[name].digest[:16] for name in sorted(snapshots)}


@dataclass(frozen=True)
class FittedStudy:
    """A study whose jobs have all finished.

    Attributes
    ----------
    plan
        The plan, in which each model has its tuned settings.
    results
        The summary of each job, indexed by the job.
    ensembles
        The ensemble of each model of ``plan``.
    """

    plan: StudyPlan
    results: JobScheduler
    ensembles: Mapping[PlannedModel, Ensemble]


def plan_study(config: StudyConfig, markets: Markets) -> StudyPlan:
    """Preprocess and validate the samples, read the user's code, and create the models.

    Parameters
    ----------
    config
        The study's settings.
    markets
        The cleaned bars, by market.

    Raises
    ------
    InputError
        If a setting is invalid, a feature leaks, or the bars are insufficient for the splits.
    """
    get_primary_metric(config.study.primary_metric)  # raises if it is unknown
    versions = {}
    for version, settings in config.versions.items():
        with prefix_error_context(version):
            validate_search_space(settings, config)
        versions[version] = apply_longest_window(settings)
    data = config.study.data
    preprocessor = Preprocessor(markets, versions, data.synthetic is None, data.simultaneous_close)
    user_code = _load_user_code(config, preprocessor.code)
    factory = ModelFactory(user_code, is_multi_market=len(markets) > 1)

    def prepare_market(name: str) -> PreparedMarket:
        market = preprocessor.prepare_market(name)
        # The resampler is validated here, so that one error lists every market that it fails on.
        for version, folds in market.folds.items():
            for fold in folds.values():
                if fold.rows.test and versions[version].pooling == "separate":
                    with prefix_error_context(version):
                        factory.get_datasets(versions[version], {name: fold})
        return market

    prepared_markets = map_markets(sorted(markets), prepare_market)
    models = []
    for version, settings in versions.items():
        with prefix_error_context(version):
            _validate_test_labels(prepared_markets, version)
            for fold_index in range(len(preprocessor.calendars[settings.split])):
                groups = _group_training_folds(prepared_markets, version, fold_index, settings)
                models += [
                    factory.create_model(version, settings, seed, fold_index, market, folds)
                    for seed in config.seeds
                    for market, folds in groups.items()
                ]
    return StudyPlan(config, markets, prepared_markets, models, user_code, factory)


def _load_user_code(
    config: StudyConfig, feature_code: Mapping[str, SourceSnapshot]
) -> dict[str, SourceSnapshot]:
    """Initialize the members' libraries, and read the source of each user's target once."""
    user_code = {}
    for version, settings in config.versions.items():
        with prefix_error_context(version):
            for adapter in create_member_adapters(settings).values():
                adapter.initialize_library()
            for target in list_user_targets(settings):
                if target not in user_code:
                    user_code[target] = feature_code.get(target) or reload_user_code(target)
    return user_code


def _validate_test_labels(markets: Mapping[str, PreparedMarket], version: str) -> None:
    folds = [fold for market in markets.values() for fold in market.folds.get(version, {}).values()]
    label_counts = [fold.count_labels(fold.rows.test) for fold in folds if fold.rows.test]
    if label_counts and not any(label_counts):
        raise DataError(
            "the price is unchanged after every test bar, so label.ties=exclude excludes all "
            "test labels. Check the prices, or set data.end= to a time before the constant prices"
        )


def _group_training_folds(
    markets: Mapping[str, PreparedMarket], version: str, fold_index: int, settings: VersionSettings
) -> dict[str, MarketFolds]:
    """Return the training data of each model in one fold, by market, or under "" if shared."""
    all_folds = {name: market.folds.get(version, {}) for name, market in markets.items()}
    folds = {name: folds[fold_index] for name, folds in all_folds.items() if fold_index in folds}
    test_row_count = sum(len(fold.rows.test) for fold in folds.values())
    if settings.split.refit_every and test_row_count:
        # The last fold may have only a few rows, so the minimum applies to all folds together.
        test_row_count = sum(
            len(fold.rows.test) for by_index in all_folds.values() for fold in by_index.values()
        )
    elif settings.split.refit_every and fold_index > 0:
        return {}
    if test_row_count < MIN_ROWS["test"]:
        tied_markets = [
            name for name in markets if markets[name].exclusion_reason == TOO_FEW_LABELS
        ]
        if tied_markets:
            raise DataError(
                f"fold {fold_index} cannot be tested: in {format_truncated_list(tied_markets)} "
                f"there are {TOO_FEW_LABELS}. Use more bars or longer bars, or set label.ties=down "
                "to label an unchanged price down"
            )
        raise DataError(
            f"fold {fold_index} has fewer than {MIN_ROWS['test']} test rows in markets with "
            f"{MIN_ROWS['training']} training and {MIN_ROWS['validation']} validation rows before "
            "them: use markets that overlap for longer, or change split.validation_start and "
            "split.test_start"
        )
    if settings.pooling == "shared":
        return {"": folds}
    return {name: {name: fold} for name, fold in folds.items() if fold.rows.test}


def validate_members(plan: StudyPlan) -> None:
    """Raise `ConfigError` before training if a member's settings are invalid for its data."""
    for version, models in groupby(plan.models, lambda model: model.version):
        with prefix_error_context(version):
            _validate_version_members(plan, list(models))


def _validate_version_members(plan: StudyPlan, models: Sequence[PlannedModel]) -> None:
    # Validation differs between models only by row count, so the smallest model is sufficient.
    smallest_model = min(models, key=_count_training_rows)
    largest_samples = max(models, key=_count_training_rows).training_pool.sample_metadata
    boundary_choices = iter_boundary_choices(
        get_refit_space(smallest_model.settings, *smallest_model.fit_jobs)
    )
    boundary_models = [
        plan.model_factory.apply_choice([smallest_model], choice)[0] for choice in boundary_choices
    ]
    is_local = plan.config.study.executor.name == "local"  # a cluster's memory is unknown
    for model in boundary_models or [smallest_model]:
        for name, job in model.fit_jobs.items():
            job.member.validate_settings(name, job.sample_metadata, job.balanced)
            required_bytes = max(
                map(job.member.estimate_memory, (job.sample_metadata, largest_samples))
            )
            # Reading the limit is slow compared with a cached rerun, so small members skip it.
            if (
                is_local
                and required_bytes > WORKER_BASE_BYTES
                and required_bytes > get_memory_limit()
            ):
                raise ConfigError(
                    f"{name} needs at least {required_bytes // 10**9:,} GB, but there are "
                    f"{get_memory_limit() / 1e9:,.1f}: lower {job.member.memory_settings}"
                )


def _count_training_rows(model: PlannedModel) -> int:
    return len(model.training_pool.sample_metadata.train)


def describe_market_coverage(plan: StudyPlan) -> Iterator[Notice]:
    """Yield notices on the markets that are excluded from some folds, or are never tested."""
    groups: dict[tuple[bool, str], list[str]] = {}
    for name, market in plan.markets.items():
        groups.setdefault((market.is_tested, market.exclusion_reason), []).append(name)
    for (is_tested, reason), names in groups.items():
        count = f"{format_count(len(names), 'market')} of {len(plan.markets):,}"
        markets = f"{count} ({format_truncated_list(names)})"
        if reason and is_tested:
            yield make_note(f"Left out of some folds, with {reason}: {markets}.")
        elif reason:
            yield make_warning(f"Left out of every version, with {reason}: {markets}.")
        elif not is_tested:
            yield make_note(
                f"With no bars to test, and so of use only to a shared model: {markets}."
            )
