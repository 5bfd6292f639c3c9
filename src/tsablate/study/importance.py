"""Permutation importance of the features, for members that use one row, on validation rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from tsablate.arrays import FloatArray, IntArray
from tsablate.data.markets import Markets
from tsablate.execution.jobs import JobMetadata
from tsablate.execution.scheduling import JobScheduler
from tsablate.models.permutation import predict_with_permuted_features, select_evenly_spaced
from tsablate.models.protocol import FitResult
from tsablate.preprocessing.datasets import PreparedFold
from tsablate.preprocessing.windows import Samples
from tsablate.study.jobs import MemberJob, PredictResult
from tsablate.study.planned_models import PlannedModel
from tsablate.study.record import TABLES

MAX_SAMPLED_MODELS = 16  # of a version that has a model for each market
# The validation sample size is the maximum of the per-version and per-market row counts.
ROWS_PER_VERSION = 2000
ROWS_PER_MARKET = 250
MAX_CORRELATION_ROWS = 5000  # per market
_EPSILON = 1e-6  # keeps the log loss finite


@dataclass(frozen=True, eq=False)
class PermutationJob(MemberJob):
    """Predicts with each feature permuted. Its inputs are a `FitJob` and its training dataset."""

    max_rows: int

    result_type = PredictResult

    @property
    def metadata(self) -> JobMetadata:
        """The job's title, module and relative cost."""
        return JobMetadata(self.member.title, predict_with_permuted_features.__module__, cost=0.1)

    def get_parameters(self) -> object:
        """Return the sample size."""
        return self.max_rows

    def select_rows(self, samples: Samples) -> IntArray:
        """Select up to ``max_rows`` evenly spaced validation rows that have a label."""
        labelled_rows = samples.validation[~np.isnan(samples.labels[samples.validation])]
        return labelled_rows[select_evenly_spaced(len(labelled_rows), self.max_rows)]

    def compute_result(self, fit: FitResult, samples: Samples) -> PredictResult:
        """Compute probabilities of shape (1 + features, rows). The first row is unpermuted."""
        with self._activate_code():
            predict = self.member.load(fit.model)
            table = samples.table[self.select_rows(samples)]
            return PredictResult(predict_with_permuted_features(predict, table))


_MemberJobs = dict[str, PermutationJob]


def iter_importance_jobs(models: Sequence[PlannedModel]) -> Iterator[PermutationJob]:
    """Yield the jobs whose results `build_importance_table` reads."""
    for version_models in _select_first_models(models).values():
        for jobs in _create_permutation_jobs(version_models).values():
            yield from jobs.values()


def build_importance_table(
    models: Sequence[PlannedModel], results: JobScheduler, markets: Markets
) -> pd.DataFrame:
    """Build the table of each version's features, in descending order of importance."""

    @cache  # versions share folds
    def get_correlations(market: str, fold: PreparedFold) -> FloatArray:
        return _compute_rank_correlations(fold, markets[market]["close"].to_numpy())

    rows = []
    for version, version_models in _select_first_models(models).items():
        if not (jobs := _create_permutation_jobs(version_models)):
            continue
        losses = np.hstack([_compute_log_losses(model, jobs[model], results) for model in jobs])
        increases = (losses[1:] - losses[0]).mean(axis=1)
        folds = {
            market: fold
            for model in version_models
            for market, fold in model.training_pool.folds.items()
            if fold.rows.validation
        }
        by_market = np.ma.masked_invalid(
            [get_correlations(*market_fold) for market_fold in folds.items()]
        )
        sizes = [len(fold.rows.validation) for fold in folds.values()]
        correlations = np.ma.filled(np.ma.average(by_market, axis=0, weights=sizes), np.nan)
        names = next(iter(folds.values())).feature_names
        rows += [
            (version, names[index], increases[index], correlations[index], losses.shape[1])
            for index in np.argsort(-increases, kind="stable")
        ]
    return TABLES["importance"].build_table(rows)


def _select_first_models(models: Sequence[PlannedModel]) -> dict[str, list[PlannedModel]]:
    """Select the models of the first seed and fold, by version."""
    models_by_version: dict[str, list[PlannedModel]] = {}
    for model in models:
        # The validation rows of a later fold are the test rows of an earlier one.
        if model.seed == models[0].seed and model.fold == 0:
            models_by_version.setdefault(model.version, []).append(model)
    return models_by_version


def _create_permutation_jobs(models: list[PlannedModel]) -> dict[PlannedModel, _MemberJobs]:
    """Sample one version's models, and create a job for each member that uses one row."""
    sampled_models = [
        models[index] for index in select_evenly_spaced(len(models), MAX_SAMPLED_MODELS)
    ]
    jobs_by_model: dict[PlannedModel, _MemberJobs] = {}
    for model in sampled_models:
        market_count = min(len(model.training_pool.folds), MAX_SAMPLED_MODELS)
        max_rows = max(ROWS_PER_VERSION // len(sampled_models), ROWS_PER_MARKET * market_count)
        for name in model.untuned_members:
            fit = model.fit_jobs[name]
            if fit.member.uses_last_row_only and model.settings.weights[name]:
                job = PermutationJob((fit, model.training_pool), fit.member, fit.code, max_rows)
                jobs_by_model.setdefault(model, {})[name] = job
    return jobs_by_model


def _compute_log_losses(
    model: PlannedModel, jobs: _MemberJobs, results: JobScheduler
) -> FloatArray:
    """Compute the log loss of the members' weighted mean, of shape (1 + features, rows)."""
    weights = [model.settings.weights[name] for name in jobs]
    p = np.average([results[job].p for job in jobs.values()], axis=0, weights=weights)
    p = p.clip(_EPSILON, 1 - _EPSILON)
    samples = model.training_pool.sample_metadata
    labels = samples.labels[next(iter(jobs.values())).select_rows(samples)].astype(np.int64)
    # Weight the classes as in training, or a permutation would improve a rebalanced model.
    original_counts = np.array(model.training_pool.class_counts)
    effective_counts = np.array(model.get_effective_class_counts(results))
    class_weights = (effective_counts / effective_counts.sum()) / (
        original_counts / original_counts.sum()
    )
    return np.asarray(-np.log(np.where(labels, p, 1 - p)) * class_weights[labels])


def _compute_rank_correlations(fold: PreparedFold, close: FloatArray) -> FloatArray:
    """Compute each feature's Spearman correlation with the next return; NaN if it is constant."""
    validation = fold.rows.validation
    rows = validation.start + select_evenly_spaced(len(validation), MAX_CORRELATION_ROWS)
    columns = np.column_stack([fold.features.values[rows], close[rows + 1] / close[rows]])
    # scipy.stats.spearmanr rounds differently, and importing it adds 0.6 s to a cached rerun.
    ranks = pd.DataFrame(columns).rank().to_numpy() - (len(rows) + 1) / 2
    norms = np.linalg.norm(ranks, axis=0)
    with np.errstate(invalid="ignore"):
        return np.asarray((ranks[:, :-1] * ranks[:, -1:]).sum(axis=0) / norms[:-1] / norms[-1])
