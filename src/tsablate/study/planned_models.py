"""The models of a study, and the factory that deduplicates their datasets and jobs."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar, cast

from tsablate.arrays import BoolArray, Float32Array
from tsablate.config.schema import LogisticSettings, VersionSettings
from tsablate.config.schema.tuning import TunedValues
from tsablate.config.schema.validation import apply_tuned_values
from tsablate.execution.jobs import Job
from tsablate.execution.scheduling import JobScheduler
from tsablate.execution.user_code.source_code import SourceSnapshot
from tsablate.models.ensemble import Ensemble, fit_ensemble
from tsablate.models.registry import create_adapter
from tsablate.preprocessing.datasets import PredictionDataset, PreparedFold, TrainingDataset
from tsablate.preprocessing.resampling.limits import check_resampler
from tsablate.study.jobs import FitJob, PredictJob, ResampleJob, SyntheticRowAnalysisJob
from tsablate.study.search_spaces import get_refit_space

JobT = TypeVar("JobT", bound=Job)
MarketFolds = dict[str, PreparedFold]  # one fold, by market


@dataclass(frozen=True, eq=False)
class PlannedModel:
    """One version's ensemble for one seed and fold, of one market or shared by all."""

    version: str
    seed: int
    fold: int
    market: str  # empty if the model is shared
    training_pool: TrainingDataset
    test_pool: PredictionDataset
    fit_jobs: dict[str, FitJob]  # by member
    predict_jobs: dict[str, PredictJob]  # by member
    baseline_job: PredictJob  # predicts with the logistic baseline
    resample_job: ResampleJob | None
    analysis_job: SyntheticRowAnalysisJob | None
    settings: VersionSettings  # after tuning, `choice` replaces the search space
    choice: TunedValues = field(default_factory=dict)

    @property
    def training_jobs(self) -> Iterator[Job]:
        """The jobs that a tuning trial needs: the resampling and the fits."""
        if self.resample_job:
            yield from _list_with_dependencies(self.resample_job)
        yield from self.fit_jobs.values()

    @property
    def untuned_members(self) -> list[str]:
        """The members whose fits do not depend on a tuned setting."""
        return [name for name in self.fit_jobs if not get_refit_space(self.settings, name).space]

    @property
    def jobs(self) -> Iterator[Job]:
        """The jobs that do not depend on a tuned setting."""
        predict_jobs = [self.predict_jobs[name] for name in self.untuned_members]
        if self.resample_job and self.analysis_job and predict_jobs:
            yield from _list_with_dependencies(self.resample_job)
            yield self.analysis_job
        for job in (self.baseline_job, *predict_jobs):
            yield from _list_with_dependencies(job)

    def get_effective_class_counts(self, results: JobScheduler) -> tuple[int, int]:
        """Get the ratio of down to up training rows, after resampling and class weighting."""
        if self.settings.class_weight == "balanced":
            return 1, 1
        source = results[self.resample_job] if self.resample_job else self.training_pool
        return source.class_counts

    def get_validation_probabilities(
        self, results: JobScheduler, rows: BoolArray | slice
    ) -> dict[str, Float32Array]:
        """Get each member's probabilities on ``rows``, which selects among the validation rows."""
        return {name: results[job].p_validation[rows] for name, job in self.fit_jobs.items()}

    def fit_ensemble(
        self, results: JobScheduler, rows: BoolArray | slice = slice(None)
    ) -> Ensemble:
        """Fit the calibration and threshold on ``rows`` of the validation rows."""
        samples = self.training_pool.sample_metadata
        labels = samples.labels[samples.validation][rows]
        down_count, up_count = self.get_effective_class_counts(results)
        members = self.get_validation_probabilities(results, rows)
        return fit_ensemble(self.settings, members, labels, up_count / (down_count + up_count))


def _list_with_dependencies(job: Job) -> list[Job]:
    return [*job.dependencies.values(), job]


@dataclass(frozen=True)
class FoldEvaluation:
    """One version, with one seed, tested on one fold of one market."""

    version: str
    seed: int
    fold: int
    market: str
    model: PlannedModel

    @property
    def prepared_fold(self) -> PreparedFold:
        """The market's features, labels and row ranges in this fold."""
        return self.model.test_pool.folds[self.market]

    @property
    def fit_jobs(self) -> dict[str, FitJob]:
        """The model's fits, by member."""
        return self.model.fit_jobs

    def get_test_probabilities(self, results: JobScheduler) -> dict[str, Float32Array]:
        """Get each member's probabilities on the market's test rows."""
        rows = self.model.test_pool.get_market_slice(self.market)
        return {member: results[job].p[rows] for member, job in self.model.predict_jobs.items()}


def derive_market_seed(seed: int, market: str) -> int:
    """Derive a separate seed for ``market`` from the study's ``seed``.

    With a common seed, the variance between markets would omit the variance between seeds.
    """
    digest = hashlib.sha256(f"{seed} {market}".encode(errors="backslashreplace")).digest()
    return int.from_bytes(digest[:4]) % 2**30


class ModelFactory:
    """Creates models, and each distinct dataset and job only once.

    Parameters
    ----------
    user_code
        The user's source code, by target.
    is_multi_market
        Whether the study has several markets. Each separate model then has a derived seed.
    """

    def __init__(self, user_code: Mapping[str, SourceSnapshot], is_multi_market: bool) -> None:
        self._user_code = user_code
        self._is_multi_market = is_multi_market
        self._datasets: dict[object, tuple[TrainingDataset, PredictionDataset]] = {}
        self._validated_resamplers: set[object] = set()
        self._jobs: dict[str, Job] = {}
        self._folds_by_window: dict[tuple[PreparedFold, int], PreparedFold] = {}

    def apply_choice(
        self, models: Sequence[PlannedModel], choice: TunedValues
    ) -> list[PlannedModel]:
        """Recreate one version's ``models`` with tuned values, keeping members and baseline."""
        settings = apply_tuned_values(models[0].settings, choice)
        tuned_models = []
        for model in models:
            folds = {
                market: self._get_fold_with_window(fold, settings.window)
                for market, fold in model.training_pool.folds.items()
            }
            members = list(model.fit_jobs)
            tuned_model = self.create_model(
                model.version, settings, model.seed, model.fold, model.market, folds, members
            )
            tuned_models.append(
                replace(tuned_model, baseline_job=model.baseline_job, choice=choice)
            )
        return tuned_models

    def get_datasets(
        self, settings: VersionSettings, folds: MarketFolds
    ) -> tuple[TrainingDataset, PredictionDataset]:
        """Get the training and test datasets of ``folds``, and validate the resampler on them."""
        key = tuple(folds.values())
        if key not in self._datasets:
            tested_folds = {market: fold for market, fold in folds.items() if fold.rows.test}
            self._datasets[key] = TrainingDataset(folds), PredictionDataset(tested_folds)
        if settings.use_smote and (key, settings.resampler) not in self._validated_resamplers:
            check_resampler(self._datasets[key][0].sample_metadata, settings.resampler)
            self._validated_resamplers.add((key, settings.resampler))
        return self._datasets[key]

    def create_model(
        self,
        version: str,
        settings: VersionSettings,
        study_seed: int,
        fold_index: int,
        market: str,
        folds: MarketFolds,
        members: Sequence[str] = (),
    ) -> PlannedModel:
        """Create the model that trains on ``folds``.

        ``market`` is empty for a shared model. ``members`` defaults to ``active_weights``.
        """
        training, test = self.get_datasets(settings, folds)
        has_market_seed = market and self._is_multi_market
        seed = derive_market_seed(study_seed, market) if has_market_seed else study_seed
        resample_job = None
        if settings.use_smote:
            resample_job = self._get_job(
                ResampleJob.from_dataset(training, settings.resampler, seed)
            )
        inputs = (training, resample_job) if resample_job else (training,)
        is_balanced = settings.class_weight == "balanced"
        fit_jobs = {}
        for name in members or settings.active_weights:
            adapter = create_adapter(settings.get_member_settings(name))
            code = self._user_code.get(adapter.target)
            fit_jobs[name] = self._get_job(FitJob(inputs, adapter, code, is_balanced, seed))
        baseline_fit = FitJob((training,), create_adapter(LogisticSettings()), None, False, 0)

        def get_predict_job(fit: FitJob) -> PredictJob:
            return self._get_job(PredictJob((fit, test), fit.member, fit.code))

        return PlannedModel(
            version=version,
            seed=study_seed,
            fold=fold_index,
            market=market,
            training_pool=training,
            test_pool=test,
            fit_jobs=fit_jobs,
            predict_jobs={name: get_predict_job(fit) for name, fit in fit_jobs.items()},
            baseline_job=get_predict_job(self._get_job(baseline_fit)),
            resample_job=resample_job,
            analysis_job=self._get_job(SyntheticRowAnalysisJob(inputs)) if resample_job else None,
            settings=settings,
        )

    def _get_fold_with_window(self, fold: PreparedFold, window: int) -> PreparedFold:
        if fold.window == window:
            return fold
        return self._folds_by_window.setdefault((fold, window), replace(fold, window=window))

    def _get_job(self, job: JobT) -> JobT:
        """Return the first job that was created with the key of ``job``."""
        return cast(JobT, self._jobs.setdefault(job.key, job))
