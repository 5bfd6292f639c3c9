"""One hyperparameter search in rounds: a grid of up to ``tune.trials``, or else Optuna's TPE."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tsablate.config.schema.tuning import (
    DiscreteDimension,
    IntervalDimension,
    TunedValues,
    TuneSettings,
    drop_backtest_values,
)
from tsablate.evaluation.metrics.registry import Metric
from tsablate.study.search_spaces import enumerate_grid

# Trials that can train in parallel. It is constant, so that workers= does not affect the result.
TRIALS_PER_ROUND = 10
SIGNIFICANT_DIGITS = 4  # of a sampled float, so that a user can copy it into a config

_Dimension = DiscreteDimension | IntervalDimension


@dataclass(frozen=True)
class Trial:
    """One combination of tuned values, with its validation score."""

    choice: TunedValues
    score: float  # NaN if the trial is disqualified


class HyperparameterSearch:
    """The search of one seed and fold.

    Score `pending_choices` and call `record_scores` until `pending_choices` is empty.
    """

    def __init__(self, tune: TuneSettings, metric: Metric, seed: int, fold: int) -> None:
        self.metric = metric
        self.seed = seed
        self.fold = fold
        self.trials: list[Trial] = []
        self._sign = -1 if metric.lower_is_better else 1
        self._rounds = self._iter_rounds(tune)
        self.pending_choices = next(self._rounds)

    def record_scores(self, scores: Sequence[float]) -> None:
        """Record a score for each of `pending_choices`, and start the next round."""
        self.trials += [Trial(*pair) for pair in zip(self.pending_choices, scores, strict=True)]
        self.pending_choices = next(self._rounds, [])
        if not self.pending_choices and all(math.isnan(trial.score) for trial in self.trials):
            # Every trial is disqualified, so fall back to the configured trading rule.
            self.trials.append(Trial(drop_backtest_values(self.trials[0].choice), math.nan))

    @property
    def best_trial(self) -> Trial:
        """The first trial with the best score, or the fallback if all are disqualified."""
        best_trial = max(self.trials, key=self._get_objective_value)
        return self.trials[-1] if math.isnan(best_trial.score) else best_trial

    def _get_objective_value(self, trial: Trial) -> float:
        return -math.inf if math.isnan(trial.score) else self._sign * trial.score

    def _iter_rounds(self, tune: TuneSettings) -> Iterator[list[TunedValues]]:
        if choices := enumerate_grid(tune):
            yield choices
            return
        import optuna

        seed = int(np.random.SeedSequence([self.seed, self.fold]).generate_state(1)[0])
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=TRIALS_PER_ROUND)
        with _suppress_optuna_logs():
            study = optuna.create_study(direction="maximize", sampler=sampler)
        dimensions = tune.dimensions
        distributions = {
            key: _create_distribution(dimension) for key, dimension in dimensions.items()
        }
        for start in range(0, tune.trials, TRIALS_PER_ROUND):
            count = min(TRIALS_PER_ROUND, tune.trials - start)
            optuna_trials = [study.ask(distributions) for _ in range(count)]
            yield [
                {key: _decode_value(dimensions[key], trial.params[key]) for key in dimensions}
                for trial in optuna_trials
            ]
            with _suppress_optuna_logs():
                for optuna_trial, trial in zip(optuna_trials, self.trials[start:], strict=True):
                    study.tell(optuna_trial, self._get_objective_value(trial))


def build_tuning_table(searches: Iterable[tuple[str, HyperparameterSearch]]) -> pd.DataFrame:
    """Build the table from finished searches, each with the name of its version or baseline."""
    rows = []
    for version, search in searches:
        best_trial = search.best_trial
        for index, trial in enumerate(search.trials):
            keys = {"version": version, "seed": search.seed, "fold": search.fold, "trial": index}
            outcome = {
                "metric": search.metric.name,
                "score": trial.score,
                "chosen": trial is best_trial,
            }
            values = {key: _format_cell(value) for key, value in trial.choice.items()}
            rows.append(keys | outcome | values)
    return pd.DataFrame(rows)


def _format_cell(value: object) -> object:
    """Encode as JSON all but numbers and plain text, so that no cell is a spreadsheet formula."""
    is_plain = type(value) in (int, float) or (isinstance(value, str) and value[:1].isalnum())
    return value if is_plain else json.dumps(value)


@contextmanager
def _suppress_optuna_logs() -> Iterator[None]:
    from optuna import logging

    level = logging.get_verbosity()
    logging.set_verbosity(logging.WARNING)
    try:
        yield
    finally:
        logging.set_verbosity(level)


def _create_distribution(dimension: _Dimension) -> Any:
    """Convert a dimension. A discrete value is sampled by index, since it can be a list."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if isinstance(dimension, DiscreteDimension):
        indices = range(len(dimension.values))
        if dimension.ordered:
            return IntDistribution(0, indices[-1])
        return CategoricalDistribution(indices)
    if isinstance(dimension.low, int):
        return IntDistribution(dimension.low, int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _decode_value(dimension: _Dimension, sampled_value: Any) -> Any:
    if isinstance(dimension, DiscreteDimension):
        return dimension.values[sampled_value]
    if isinstance(dimension.low, int):
        return int(sampled_value)
    rounded_value = float(f"{sampled_value:.{SIGNIFICANT_DIGITS}g}")
    return min(max(rounded_value, dimension.low), dimension.high)
