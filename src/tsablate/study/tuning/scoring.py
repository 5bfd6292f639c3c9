"""Score a tuning trial on one fold's validation rows, over all markets."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from tsablate.arrays import FloatArray
from tsablate.backtest.account import Prices
from tsablate.backtest.position_rules import compute_positions, predict_up
from tsablate.config.schema import VersionSettings
from tsablate.data.markets import Markets
from tsablate.evaluation.metrics.registry import Metric, average_over_markets
from tsablate.evaluation.metrics.runs import MarketRuns, ScoredPredictions, iter_backtests
from tsablate.preprocessing.datasets import PreparedFold

# Applies to the mean over markets. Without it, maximizing the Sharpe ratio overfits backtest.enter
# to one profitable validation trade, and the rule makes no trade on the test rows.
MIN_TRADES_PER_MARKET = 10

# By market: the probability and the threshold at each validation row.
MarketProbabilities = Mapping[str, tuple[FloatArray, FloatArray]]


class ValidationScorer:
    """Computes a metric on the validation rows of ``folds``, with the prices in ``markets``."""

    def __init__(self, folds: Mapping[str, PreparedFold], markets: Markets) -> None:
        self._folds = folds
        self._markets = markets
        self._rows = {
            name: np.arange(fold.rows.validation.start, fold.rows.validation.stop)
            for name, fold in folds.items()
        }

    def score_trial(
        self, metric: Metric, probabilities: MarketProbabilities, settings: VersionSettings
    ) -> float:
        """Compute ``metric`` as metrics.csv does on test rows. NaN disqualifies the trial."""
        if metric.is_trading:
            runs = [self._build_runs(name, *probabilities[name], settings) for name in self._folds]
            account = getattr(next(iter_backtests(runs)), metric.source)
            can_be_flat = settings.backtest.enter or settings.backtest.positions == "long_flat"
            min_trades = MIN_TRADES_PER_MARKET * len(runs)
            if can_be_flat and metric.unit != "wealth" and account.trade_count < min_trades:
                return np.nan
            return float(metric.compute(account))
        scored_markets = []
        for name, rows in self._rows.items():
            p, threshold = probabilities[name]
            y_true = self._folds[name].labels[rows]
            y_pred = predict_up(p, threshold)
            scored_markets.append(
                ScoredPredictions.from_labels(y_true, p, y_pred, np.zeros_like(rows))
            )
        scored_markets = [market for market in scored_markets if len(market.p)]
        with np.errstate(invalid="ignore"):  # 0 / 0 is intended to be NaN
            values = [metric.compute(market) for market in scored_markets]
        if np.isnan(values).all():
            return np.nan
        by_market = [{metric.name: value} for value in values]
        return average_over_markets(by_market, [len(market.p) for market in scored_markets])[
            metric.name
        ]

    def _build_runs(
        self, market: str, p: FloatArray, threshold: FloatArray, settings: VersionSettings
    ) -> MarketRuns:
        prices = self._prices[market]
        rows = self._rows[market]
        horizon = settings.label.horizon
        labels = self._folds[market].labels[rows]
        positions = compute_positions(
            p, threshold, [settings.backtest], rows, prices.close, horizon
        )
        by_seed = (p[None], threshold[None], predict_up(p, threshold)[None], positions[None])
        return MarketRuns(
            prices, settings.backtest, (0,), rows, np.zeros_like(rows), labels, *by_seed, horizon
        )

    @cached_property
    def _prices(self) -> dict[str, Prices]:
        """The prices up to the bar that the last validation row trades, before the test period."""
        return {
            name: Prices.from_bars(self._markets[name].iloc[: rows[-1] + 2])
            for name, rows in self._rows.items()
        }
