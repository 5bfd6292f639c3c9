"""The inputs of the metrics: a version's test predictions, and their backtests.

A *run* is one version trained with one seed.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from tsablate.arrays import BoolArray, Float32Array, FloatArray, IntArray
from tsablate.backtest.account import Holdings, Prices, TradingPeriod
from tsablate.backtest.portfolio import Portfolio, PortfolioCalendar
from tsablate.config.schema import BacktestSettings
from tsablate.evaluation.metrics.ranking import Ranking, compute_fold_quantiles


@dataclass(frozen=True)
class ScoredPredictions:
    """One run's predictions on one market, without ties. Each array is (bars,), possibly empty."""

    y_true: BoolArray
    p: FloatArray
    y_pred: BoolArray
    folds: IntArray

    @classmethod
    def from_labels(
        cls, labels: Float32Array, p: FloatArray, y_pred: BoolArray, folds: IntArray
    ) -> Self:
        """Select the rows whose label is not NaN: a tie is not scored."""
        is_scored = ~np.isnan(labels)
        return cls(labels[is_scored] == 1, p[is_scored], y_pred[is_scored], folds[is_scored])

    @cached_property
    def ranking(self) -> Ranking:
        """The rows ordered by their probability's quantile within its fold."""
        return Ranking(self.y_true, compute_fold_quantiles(self.p, self.folds))

    @property
    def log_losses(self) -> FloatArray:
        """Each row's log loss in nats, clipped at about 36 as in scikit-learn."""
        epsilon = np.finfo(float).eps
        return -np.log(np.abs(self.p - ~self.y_true).clip(epsilon, 1 - epsilon))


@dataclass(frozen=True)
class RunBacktest:
    """One run's backtest on a set of markets."""

    periods: Sequence[TradingPeriod]
    positions: Sequence[FloatArray]
    calendar: PortfolioCalendar
    rules: BacktestSettings
    get_buy_and_hold: Callable[[], Portfolio]  # cached, and shared by all seeds

    def build_portfolio(self, cost_bps: float) -> Portfolio:
        """Build the portfolio with a transaction cost of ``cost_bps`` basis points."""
        return Portfolio(self._holdings, self.calendar, cost_bps)

    @cached_property
    def net(self) -> Portfolio:
        """The portfolio after transaction costs and carry."""
        return self.build_portfolio(self.rules.cost_bps)

    @cached_property
    def gross(self) -> Portfolio:
        """The portfolio before transaction costs and carry."""
        if not self.rules.carry_bps:
            return self.build_portfolio(0)
        return Portfolio(list(map(Holdings, self.periods, self.positions)), self.calendar, 0)

    @property
    def buy_and_hold(self) -> Portfolio:
        """The portfolio with a position of 1 in every market on every bar, after costs."""
        return self.get_buy_and_hold()

    @cached_property
    def _holdings(self) -> list[Holdings]:
        return [
            Holdings(period, positions, self.rules.carry_bps)
            for period, positions in zip(self.periods, self.positions, strict=True)
        ]


@dataclass(frozen=True)
class MarketRuns:
    """All runs of one version on one market. They have the same bars."""

    prices: Prices
    rules: BacktestSettings
    seeds: tuple[int, ...]
    rows: IntArray  # (bars,): ascending indices into the prices
    folds: IntArray  # (bars,)
    labels: Float32Array  # (bars,): 1, 0, or NaN for a tie, which is traded but not scored
    p: FloatArray  # (seeds, bars)
    thresholds: FloatArray  # (seeds, bars)
    y_pred: BoolArray  # (seeds, bars)
    positions: FloatArray  # (seeds, bars)
    horizon: int = 1  # of the labels, in bars
    is_buy_and_hold: bool = False  # if true, the position persists through prediction gaps

    @property
    def y_true(self) -> BoolArray:
        """Whether each label is up."""
        return np.equal(self.labels, 1)

    @property
    def is_scored(self) -> BoolArray:
        """Whether each label is not a tie."""
        return ~np.isnan(self.labels)

    def iter_scored_predictions(self) -> Iterator[ScoredPredictions]:
        """Yield each seed's predictions without the ties."""
        for p, y_pred in zip(self.p, self.y_pred, strict=True):
            yield ScoredPredictions.from_labels(self.labels, p, y_pred, self.folds)

    def select_rows(self, mask: BoolArray) -> Self:
        """Restrict the runs to the bars where ``mask`` (bars,) is true."""
        if mask.all():
            return self
        names = ("rows", "folds", "labels", "p", "thresholds", "y_pred", "positions")
        return replace(self, **{name: getattr(self, name)[..., mask] for name in names})


def iter_backtests(markets: Sequence[MarketRuns]) -> Iterator[RunBacktest]:
    """Yield one version's backtest on all of ``markets``, for each seed."""
    # A prediction expires after its horizon, so the position is flat in longer gaps.
    periods = [
        TradingPeriod(runs.prices, runs.rows, np.inf if runs.is_buy_and_hold else runs.horizon)
        for runs in markets
    ]
    calendar = PortfolioCalendar(periods)
    rules = markets[0].rules

    @cache
    def get_buy_and_hold() -> Portfolio:
        holdings = [
            Holdings(TradingPeriod(runs.prices, runs.rows), np.ones_like(runs.positions[0]))
            for runs in markets
        ]
        return Portfolio(holdings, calendar, rules.cost_bps)

    for positions in zip(*(runs.positions for runs in markets), strict=True):
        yield RunBacktest(periods, positions, calendar, rules, get_buy_and_hold)
