"""The tables of every version's and baseline's probabilities on the test rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tsablate.arrays import FloatArray
from tsablate.backtest.position_rules import compute_positions
from tsablate.config.schema import BUILT_IN_MEMBERS, BacktestSettings
from tsablate.config.schema.validation import apply_tuned_values
from tsablate.data.markets import Markets
from tsablate.study.baseline_runs import BaselineRun
from tsablate.study.plan import FittedStudy
from tsablate.study.planned_models import FoldEvaluation

_TIME_UNITS = ["ns", "us", "ms", "s"]  # finest first


def build_prediction_tables(
    fitted: FittedStudy, baselines: Mapping[str, BaselineRun]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Build the predictions of the versions and those of the baselines.

    The column ``version`` has the same categories in both, which makes concatenation fast.
    """
    plan = fitted.plan
    names = sorted([*plan.config.versions, *baselines])
    members = [*BUILT_IN_MEMBERS, *(name for model in plan.models for name in model.fit_jobs)]
    version_table = _PredictionTableBuilder(plan.fold_evaluations, plan.bars, names, members)
    for evaluation in plan.fold_evaluations:
        ensemble = fitted.ensembles[evaluation.model]
        p_by_member = evaluation.get_test_probabilities(fitted.results)
        p = ensemble.combine_probabilities(p_by_member)
        is_tuned = plan.config.versions[evaluation.version].tune.backtest_tuning.space
        rule = evaluation.model.settings.backtest if is_tuned else None
        columns = {f"p_{member}": member_p for member, member_p in p_by_member.items()}
        version_table.add_rows(
            evaluation,
            evaluation.version,
            rule,
            seed=evaluation.seed,
            p=p,
            threshold=ensemble.threshold,
            **columns,
        )

    evaluations = [evaluation for run in baselines.values() for evaluation in run.evaluations]
    baseline_table = _PredictionTableBuilder(evaluations, plan.bars, names, [])
    for name, run in baselines.items():
        settings = plan.config.versions[run.versions[0]]
        rules = {
            search.fold: apply_tuned_values(settings, search.best_trial.choice).backtest
            for search in run.searches
        }
        for evaluation, forecast in zip(run.evaluations, run.forecasts, strict=True):
            rule = rules.get(evaluation.fold)
            baseline_table.add_rows(
                evaluation, name, rule, seed=0, p=forecast.p, threshold=forecast.threshold
            )
    return version_table.to_frame(), baseline_table.to_frame()


class _PredictionTableBuilder:
    """Preallocated columns of narrow types, since a table can have tens of millions of rows."""

    def __init__(
        self,
        evaluations: Sequence[FoldEvaluation],
        markets: Markets,
        versions: list[str],
        members: list[str],
    ) -> None:
        self._markets = markets
        self._categories = {
            "market": pd.Index(sorted({evaluation.market for evaluation in evaluations})),
            "version": pd.Index(versions),
        }
        unit = min((bars.index.unit for bars in markets.values()), key=_TIME_UNITS.index)
        dtypes = {"time": f"M8[{unit}]", "market": "i4", "version": "i4", "seed": "i4"}
        dtypes |= {"fold": "i2", "label": "f4", **{f"p_{member}": "f4" for member in members}}
        dtypes |= {"p": "f8", "threshold": "f8"}
        row_count = sum(len(evaluation.prepared_fold.rows.test) for evaluation in evaluations)
        self._columns = {name: np.empty(row_count, dtype) for name, dtype in dtypes.items()}
        self._row_count = 0
        # By version, seed and market: each fold's evaluation, rule, and end index in the table.
        self._tuned_folds: dict[object, list[tuple[FoldEvaluation, BacktestSettings, int]]] = {}

    def add_rows(
        self, evaluation: FoldEvaluation, version: str, rule: BacktestSettings | None, **values: Any
    ) -> None:
        """Add the test rows, with other columns' ``values``. ``rule`` is None unless tuned."""
        fold = evaluation.prepared_fold
        rows = slice(fold.rows.test.start, fold.rows.test.stop)
        values |= {
            "time": fold.times[rows].view("M8[ns]"),
            "market": self._categories["market"].get_loc(evaluation.market),
            "version": self._categories["version"].get_loc(version),
            "fold": evaluation.fold,
            "label": fold.labels[rows],
        }
        start = self._row_count
        self._row_count += len(fold.rows.test)
        for name, column in self._columns.items():
            column[start : self._row_count] = values.get(name, np.nan)
        if rule:
            folds = self._tuned_folds.setdefault((version, evaluation.seed, evaluation.market), [])
            folds.append((evaluation, rule, self._row_count))

    def _compute_signals(self) -> FloatArray:
        """Compute the positions, which persist across folds; NaN for an untuned rule."""
        signals = np.full(self._row_count, np.nan)
        for folds in self._tuned_folds.values():
            evaluations, rules, end_indices = zip(*folds, strict=True)
            ranges = [evaluation.prepared_fold.rows.test for evaluation in evaluations]
            bar_rows = np.concatenate([np.arange(rows.start, rows.stop) for rows in ranges])
            rule_indices = np.repeat(np.arange(len(ranges)), list(map(len, ranges)))
            offsets = np.array(end_indices) - [rows.stop for rows in ranges]
            table_rows = bar_rows + offsets[rule_indices]
            p = self._columns["p"][table_rows]
            threshold = self._columns["threshold"][table_rows]
            close = self._markets[evaluations[0].market]["close"].to_numpy(float)
            horizon = evaluations[0].model.settings.label.horizon
            signals[table_rows] = compute_positions(
                p, threshold, rules, bar_rows, close, horizon, rule_indices
            )
        return signals

    def to_frame(self) -> pd.DataFrame:
        if self._tuned_folds:
            self._columns["signal"] = self._compute_signals()
        categoricals = {
            name: pd.Categorical.from_codes(self._columns[name], categories)
            for name, categories in self._categories.items()
        }
        times = pd.DatetimeIndex(self._columns["time"], tz="UTC")
        return pd.DataFrame(self._columns | categoricals | {"time": times}, copy=False)
