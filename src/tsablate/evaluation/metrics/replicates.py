"""The jackknife replicates of a version's metrics, on each market and for each seed."""

from collections.abc import Mapping
from functools import cached_property
from typing import Self

import numpy as np

from tsablate.arrays import FloatArray
from tsablate.evaluation.inference.jackknife import Jackknife, MetricReplicates, build_jackknives
from tsablate.evaluation.metrics.registry import COMPARED_METRICS, Metric
from tsablate.evaluation.metrics.runs import MarketRuns, iter_backtests

_INPUT_ARRAYS = {
    "classes": ["y_pred", "y_true", "is_scored"],
    "probabilities": ["p", "y_true", "is_scored"],
}


class VersionReplicates:
    """One version's replicates by `Metric`, computed on first access.

    A return metric's replicates are log final wealth.

    Parameters
    ----------
    markets
        The version's runs by market.
    horizon
        The label horizon in bars, which sets the minimum block length.
    """

    def __init__(self, markets: Mapping[str, MarketRuns], horizon: int) -> None:
        self.markets = markets
        self.horizon = horizon
        self._cache: dict[str, MetricReplicates] = {}

    def __getitem__(self, metric: Metric) -> MetricReplicates:
        if metric.name not in self._cache:
            if metric.is_trading:
                self._cache |= self._compute_trading_replicates()
            else:
                self._cache[metric.name] = self._compute_prediction_replicates(metric)
        return self._cache[metric.name]

    def count_bars(self, metric: Metric) -> FloatArray:
        """Count the bars (markets, replicates) of ``metric``: only trading metrics include ties."""
        jackknives = self._jackknives if metric.is_trading else self._scored_jackknives
        return np.array([jackknife.counts for jackknife in jackknives])

    def has_equal(self, other: Self, *attributes: str) -> bool:
        """Return whether the runs' ``attributes`` equal those of ``other`` in every market."""
        return all(
            np.all(getattr(runs, name) == getattr(other_runs, name))
            for runs, other_runs in zip(self.markets.values(), other.markets.values(), strict=True)
            for name in attributes
        )

    def has_equal_inputs(self, other: Self, metric: Metric) -> bool:
        """Return whether all inputs of ``metric`` are equal, for each bar and each seed."""
        pair = [self._first_runs, other._first_runs]
        if pair[0].seeds != pair[1].seeds and min(len(runs.seeds) for runs in pair) > 1:
            return False
        costs = {(runs.rules.cost_bps, runs.rules.carry_bps) for runs in pair}
        if metric.source == "net" and len(costs) > 1:
            return False
        attributes = _INPUT_ARRAYS.get(metric.source, ["positions"])
        if metric.unit == "score":  # probabilities are ranked within folds
            attributes = [*attributes, "folds"]
        return self.has_equal(other, *attributes)

    @property
    def _first_runs(self) -> MarketRuns:
        return next(iter(self.markets.values()))

    @property
    def _times(self) -> list[np.ndarray]:
        return [runs.prices.times[runs.rows] for runs in self.markets.values()]

    @cached_property
    def _jackknives(self) -> list[Jackknife]:
        return build_jackknives(self._times, self.horizon)

    @cached_property
    def _scored_jackknives(self) -> list[Jackknife]:
        masks = [runs.is_scored for runs in self.markets.values()]
        return build_jackknives(self._times, self.horizon, masks)

    def _allocate_replicates(self) -> MetricReplicates:
        shape = (len(self.markets), len(self._first_runs.seeds))
        values = np.full((*shape, len(self._jackknives[0].counts)), np.nan)
        return MetricReplicates(values, np.zeros(shape, bool), np.zeros(len(self.markets)))

    def _compute_prediction_replicates(self, metric: Metric) -> MetricReplicates:
        assert metric.compute_replicates
        replicates = self._allocate_replicates()
        for market_index, runs in enumerate(self.markets.values()):
            if not runs.is_scored.any():
                continue
            jackknife = self._scored_jackknives[market_index]
            with np.errstate(divide="ignore", invalid="ignore"):  # 0 / 0 gives NaN, as intended
                for seed_index, scored in enumerate(runs.iter_scored_predictions()):
                    replicates.values[market_index, seed_index] = metric.compute_replicates(
                        scored, jackknife
                    )
                if metric.compute_resolution:
                    replicates.resolution[market_index] = metric.compute_resolution(scored.y_true)
        return replicates

    def _compute_trading_replicates(self) -> dict[str, MetricReplicates]:
        """Compute all trading metrics in one pass, so that each backtest runs once."""
        metrics = [metric for metric in COMPARED_METRICS if metric.is_trading]
        replicates = {metric.name: self._allocate_replicates() for metric in metrics}
        for market_index, runs in enumerate(self.markets.values()):
            jackknife = self._jackknives[market_index].expand_to_all_rows(runs.rows)
            for seed_index, backtest in enumerate(iter_backtests([runs])):
                for metric in metrics:
                    assert metric.compute_replicates
                    portfolio = getattr(backtest, metric.source)
                    if portfolio.is_ruined:
                        replicates[metric.name].is_ruined[market_index, seed_index] = True
                        continue
                    with np.errstate(divide="ignore", invalid="ignore"):
                        values = metric.compute_replicates(portfolio, jackknife)
                    replicates[metric.name].values[market_index, seed_index] = values
        return replicates
