"""Run the searches of a plan, and replace each tuned model with that of its best trial."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tsablate.config.schema.tuning import TunedValues, drop_backtest_values
from tsablate.config.schema.validation import apply_tuned_values
from tsablate.errors import prefix_error_context
from tsablate.execution.jobs import Job
from tsablate.execution.scheduling import JobScheduler
from tsablate.preprocessing.splits import MIN_ROWS
from tsablate.study.plan import StudyPlan
from tsablate.study.planned_models import PlannedModel
from tsablate.study.search_spaces import get_tuning_metric
from tsablate.study.tuning.scoring import MarketProbabilities, ValidationScorer
from tsablate.study.tuning.search import HyperparameterSearch


def tune_versions(
    plan: StudyPlan, scheduler: JobScheduler, on_done: Callable[[Job], None]
) -> tuple[StudyPlan, list[tuple[str, HyperparameterSearch]]]:
    """Return the tuned plan, and each finished search with the name of its version.

    The pending trials of all searches are scheduled as one batch, to maximize worker utilization.
    """
    groups: dict[tuple[str, int, int], list[PlannedModel]] = {}
    for model in plan.models:
        if model.settings.tune.space:
            groups.setdefault((model.version, model.seed, model.fold), []).append(model)
    if not groups:
        return plan, []
    scorer_cache: dict[object, ValidationScorer] = {}  # versions and seeds share scorers
    tuners = [_FoldTuner(plan, models, scorer_cache) for models in groups.values()]
    while active_tuners := [tuner for tuner in tuners if tuner.search.pending_choices]:
        jobs = [job for tuner in active_tuners for job in tuner.plan_round()]
        scheduler.run_jobs(jobs, plan.config.study, on_done)
        for tuner in active_tuners:
            tuner.score_round(scheduler)
    replacements: dict[PlannedModel, PlannedModel] = {}
    for tuner in tuners:
        best_models = tuner.apply_choice(tuner.search.best_trial.choice)
        replacements.update(zip(tuner.models, best_models, strict=True))
    tuned_plan = replace(plan, models=[replacements.get(model, model) for model in plan.models])
    return tuned_plan, [(tuner.models[0].version, tuner.search) for tuner in tuners]


class _FoldTuner:
    """The search of one version, seed and fold."""

    def __init__(
        self,
        plan: StudyPlan,
        models: list[PlannedModel],
        scorer_cache: dict[object, ValidationScorer],
    ) -> None:
        first_model = models[0]
        metric = get_tuning_metric(first_model.settings, plan.config)
        self.models = models
        self.search = HyperparameterSearch(
            first_model.settings.tune, metric, first_model.seed, first_model.fold
        )
        self._factory = plan.model_factory
        folds = {
            market: fold
            for model in models
            for market, fold in model.training_pool.folds.items()
            if len(fold.rows.validation) >= MIN_ROWS["validation"]
        }
        scorer = ValidationScorer(folds, plan.bars)
        self._scorer = scorer_cache.setdefault(tuple(folds.values()), scorer)
        # Trials that differ only in the trading rule share their models.
        self._trial_models: dict[str, list[PlannedModel]] = {}

    def apply_choice(self, choice: TunedValues) -> list[PlannedModel]:
        with prefix_error_context(self.models[0].version):
            return self._factory.apply_choice(self.models, choice)

    def plan_round(self) -> list[Job]:
        """Create the models of the pending trials, and return their training jobs."""
        choices = map(drop_backtest_values, self.search.pending_choices)
        distinct_choices = {repr(choice): choice for choice in choices}
        self._trial_models = {
            key: self.apply_choice(choice) for key, choice in distinct_choices.items()
        }
        models = (model for models in self._trial_models.values() for model in models)
        return [job for model in models for job in model.training_jobs]

    def score_round(self, results: JobScheduler) -> None:
        """Score the pending trials, whose jobs have finished."""
        scores = []
        previous_key = None
        for choice in self.search.pending_choices:
            key = repr(drop_backtest_values(choice))
            if key != previous_key:
                probabilities = _predict_validation_rows(self._trial_models[key], results)
                previous_key = key
            settings = apply_tuned_values(self.models[0].settings, choice)
            scores.append(self._scorer.score_trial(self.search.metric, probabilities, settings))
        self.search.record_scores(scores)


def _predict_validation_rows(
    models: list[PlannedModel], results: JobScheduler
) -> MarketProbabilities:
    """Predict the validation rows, with calibration and threshold cross-fitted on two halves."""
    probabilities = {}
    for model in models:
        dataset = model.training_pool
        sizes = [len(fold.rows.validation) for fold in dataset.folds.values()]
        is_first_half = np.concatenate([np.arange(size) < size // 2 for size in sizes])
        labels = dataset.sample_metadata.labels[dataset.sample_metadata.validation]
        p, threshold = np.empty((2, len(is_first_half)))
        for half_mask in (is_first_half, ~is_first_half):
            has_both_classes = 0 in labels[~half_mask] and 1 in labels[~half_mask]
            ensemble = model.fit_ensemble(results, ~half_mask if has_both_classes else slice(None))
            members = model.get_validation_probabilities(results, half_mask)
            p[half_mask] = ensemble.combine_probabilities(members)
            threshold[half_mask] = ensemble.threshold
        for market in dataset.folds:
            rows = dataset.get_market_slice(market)
            probabilities[market] = p[rows], threshold[rows]
    return probabilities
