"""The runs in a table of predictions, by version and market, and the tables of their metrics."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from tsablate.arrays import IntArray
from tsablate.backtest.account import Prices
from tsablate.backtest.position_rules import clip_positions, compute_positions, predict_up
from tsablate.config.schema import BacktestSettings
from tsablate.evaluation.metrics.registry import compute_metric_rows
from tsablate.evaluation.metrics.replicates import VersionReplicates
from tsablate.evaluation.metrics.runs import MarketRuns, iter_backtests


@dataclass(frozen=True)
class Evaluation:
    """The runs of several versions, whose metrics are computed lazily.

    A version has the same seeds on all its markets.
    """

    versions: Mapping[str, Mapping[str, MarketRuns]]  # by version, then by market
    _replicate_cache: dict[object, VersionReplicates] = field(default_factory=dict)

    def get_seeds(self, version: str) -> tuple[int, ...]:
        """Return the seeds of ``version``, in ascending order."""
        return self._get_runs(version)[0].seeds

    def select_common_bars(self, names: Collection[str]) -> list[VersionReplicates]:
        """Restrict the versions in ``names`` to the markets and bars that all of them predict.

        The result is cached for each version and set of bars, so that contrasts share it.
        """
        versions = [self.versions[name] for name in names]
        horizon = max(runs.horizon for markets in versions for runs in markets.values())
        common_rows = {}
        for market in sorted(set.intersection(*map(set, versions))):
            rows = reduce(_intersect_rows, (markets[market].rows for markets in versions))
            if len(rows):
                common_rows[market] = rows
        rows_key = tuple((market, hash(rows.tobytes())) for market, rows in common_rows.items())
        for name, markets in zip(names, versions, strict=True):
            if (key := (name, horizon, rows_key)) not in self._replicate_cache:
                selected_runs = {
                    market: markets[market].select_rows(np.isin(markets[market].rows, rows))
                    for market, rows in common_rows.items()
                }
                self._replicate_cache[key] = VersionReplicates(selected_runs, horizon)
        return [self._replicate_cache[name, horizon, rows_key] for name in names]

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A row for each version and seed, over all markets, with all folds as one period."""
        return pd.DataFrame(
            {"version": version, **row}
            for version in self.versions
            for row in compute_metric_rows(self._get_runs(version))
        )

    def compute_market_metrics(self, versions: Sequence[str] = ()) -> pd.DataFrame:
        """Compute a row for each market and seed of ``versions``; by default, of all versions."""
        return pd.DataFrame(
            {"market": market, "version": version, **row}
            for version in versions or self.versions
            for market, runs in self.versions[version].items()
            for row in self._compute_subset_rows(version, [runs])
        )

    def compute_fold_metrics(self, versions: Sequence[str] = ()) -> pd.DataFrame:
        """Compute a row for each seed and fold of ``versions``; by default, of all versions.

        Each fold is backtested separately from an equity of 1. The columns ``start`` and ``end``
        are the times of its first and last prediction.
        """
        rows = []
        for version in versions or self.versions:
            markets = self._get_runs(version)
            version_rows = []
            for fold in np.unique(np.concatenate([runs.folds for runs in markets])):
                subset = [
                    runs.select_rows(runs.folds == fold) for runs in markets if fold in runs.folds
                ]
                start = min(runs.prices.get_times(runs.rows[:1])[0] for runs in subset)
                end = max(runs.prices.get_times(runs.rows[-1:])[0] for runs in subset)
                keys = {"version": version, "seed": 0, "fold": fold, "start": start, "end": end}
                version_rows += [keys | row for row in self._compute_subset_rows(version, subset)]
            rows += sorted(version_rows, key=lambda row: row["seed"])
        return pd.DataFrame(rows)

    def compute_equity(self, version: str, gross: bool = False) -> pd.DataFrame:
        """Compute the portfolio's equity (time × seed) from 1, before costs if ``gross``."""
        curves = []
        for backtest in iter_backtests(self._get_runs(version)):
            portfolio = backtest.gross if gross else backtest.net
            curves.append(np.exp(portfolio.log_equity))
        return self._to_seed_frame(version, curves, backtest.calendar.index)

    def compute_returns_by_cost(self, version: str, costs_bps: Sequence[float]) -> pd.DataFrame:
        """Compute the total return as a fraction (cost × seed) at each cost in basis points."""
        returns = [
            [backtest.build_portfolio(cost_bps).total_return for cost_bps in costs_bps]
            for backtest in iter_backtests(self._get_runs(version))
        ]
        return self._to_seed_frame(version, returns, pd.Index(costs_bps, name="cost_bps"))

    def count_delayed_orders(self, version: str) -> int:
        """Count the orders delayed by a locked price limit, over all markets and seeds."""
        return sum(
            backtest.net.delayed_order_count
            for backtest in iter_backtests(self._get_runs(version))
            if any(period.lock_directions.any() for period in backtest.periods)
        )

    def _get_runs(self, version: str) -> list[MarketRuns]:
        return list(self.versions[version].values())

    def _to_seed_frame(self, version: str, columns: Sequence, index: pd.Index) -> pd.DataFrame:
        seeds = pd.Index(self.get_seeds(version), name="seed")
        return pd.DataFrame(np.transpose(columns), index, seeds)

    def _compute_subset_rows(
        self, version: str, subset: Sequence[MarketRuns]
    ) -> list[dict[str, Any]]:
        """Compute the metrics of a subset of a version's bars; reuse `metrics` for the full set."""
        if list(map(id, subset)) == list(map(id, self._get_runs(version))):
            return list(self.metrics[self.metrics["version"] == version].to_dict("records"))
        return list(compute_metric_rows(subset))


def _intersect_rows(left: IntArray, right: IntArray) -> IntArray:
    return left if np.array_equal(left, right) else np.intersect1d(left, right, assume_unique=True)


def build_evaluation(
    markets: Mapping[str, pd.DataFrame],
    predictions: pd.DataFrame,
    rules: Mapping[str, BacktestSettings],
    horizons: Mapping[str, int],
    buy_and_hold_versions: Collection[str] = (),
) -> Evaluation:
    """Group a table of predictions into runs, and compute their positions.

    Parameters
    ----------
    markets
        Validated bars by market.
    predictions
        Has the columns ``market``, ``time``, ``version``, ``seed``, ``fold``, ``label``, ``p`` and
        ``threshold``. The optional columns ``signal`` and ``call`` (1 or 0) override the position
        and the predicted class that ``p`` implies.
    rules
        Each version's costs and position rule.
    horizons
        Each version's label horizon in bars. The intervals are adjusted for overlapping labels.
    buy_and_hold_versions
        The versions with a position of 1 on every bar.

    Returns
    -------
    Evaluation
        The versions in order of appearance, each with its markets sorted by name.

    Raises
    ------
    ValueError
        If a value is out of range, or the seeds of a version differ in their bars or labels.
    """
    prices = {market: Prices.from_bars(bars) for market, bars in markets.items()}
    times = pd.DatetimeIndex(predictions["time"])
    seeds = predictions["seed"].to_numpy()
    folds = predictions["fold"].to_numpy()
    labels = predictions["label"].to_numpy().astype(np.float32, copy=False)
    p = predictions["p"].to_numpy()
    thresholds = predictions["threshold"].to_numpy()
    signals = predictions["signal"].to_numpy(float) if "signal" in predictions else None
    classes = predictions["call"].to_numpy(float) if "call" in predictions else None
    is_valid_label = (labels == 0) | (labels == 1) | np.isnan(labels)  # NaN is a tie
    if not np.all(is_valid_label & (p >= 0) & (p <= 1) & np.isfinite(thresholds)):
        raise ValueError(
            "each prediction needs a label of 0, 1 or NaN, a finite threshold and p between 0 and 1"
        )

    versions: dict[str, dict[str, MarketRuns]] = {
        version: {} for version in predictions["version"].unique()
    }
    groups = predictions.groupby(["version", "market"], observed=True).indices
    for (version, market), group in sorted(groups.items()):
        bar_rows = prices[market].find_rows(times[group])
        indices, rows = _reshape_by_seed(version, group, bar_rows, seeds[group], labels)
        run_p = p[indices].astype(float, copy=False)
        run_thresholds = thresholds[indices]
        y_pred = predict_up(run_p, run_thresholds)
        if classes is not None:
            y_pred = np.where(np.isnan(classes[indices]), y_pred, classes[indices] == 1)
        rule = rules[version]
        horizon = horizons[version]
        if signals is not None and np.isfinite(signals[indices]).all():
            positions = clip_positions(signals[indices], rule)
        elif version in buy_and_hold_versions:
            positions = np.ones(indices.shape)
        else:
            close = prices[market].close
            positions = np.array(
                [
                    compute_positions(seed_p, seed_thresholds, [rule], rows, close, horizon)
                    for seed_p, seed_thresholds in zip(run_p, run_thresholds, strict=True)
                ]
            )
        versions[version][market] = MarketRuns(
            prices[market],
            rule,
            seeds=tuple(seeds[indices[:, 0]].tolist()),
            rows=rows,
            folds=folds[indices[0]].astype(np.int64),
            labels=labels[indices[0]],
            p=run_p,
            thresholds=run_thresholds,
            y_pred=y_pred,
            positions=positions,
            horizon=horizon,
            is_buy_and_hold=version in buy_and_hold_versions,
        )
    return Evaluation(versions)


def _reshape_by_seed(
    version: str, group: IntArray, bar_rows: IntArray, seeds: IntArray, all_labels: np.ndarray
) -> tuple[IntArray, IntArray]:
    """Return the table indices in ``group`` as (seeds, bars), and the bars' rows in the prices."""
    seed_count = len(np.unique(seeds))
    if len(group) % seed_count:
        raise ValueError(f"each seed of {version} needs the same bars")
    order = np.lexsort((bar_rows, seeds))
    indices = group[order].reshape(seed_count, -1)
    rows = bar_rows[order].reshape(seed_count, -1)
    has_same_label = np.isclose(all_labels[indices], all_labels[indices[0]], equal_nan=True)
    is_consistent = (rows == rows[0]) & has_same_label & (rows >= 0)
    if not is_consistent.all() or np.any(np.diff(rows[0]) <= 0):
        raise ValueError(f"each seed of {version} needs the same bars and labels, each bar once")
    return indices, rows[0].copy()
