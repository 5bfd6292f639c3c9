"""Diagnostic tables: calibration, accuracy by confidence, disagreement and ensemble weights."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tsablate.arrays import FloatArray
from tsablate.backtest.position_rules import predict_up
from tsablate.evaluation.metrics.evaluation import Evaluation
from tsablate.evaluation.metrics.runs import MarketRuns

CALIBRATION_BINS = 10
CONFIDENCE_BINS = 5
WEIGHT_STEPS = 20


def build_calibration_table(evaluation: Evaluation, versions: Sequence[str]) -> pd.DataFrame:
    """Build the mean probability and the rate of up labels by decile of ``p``, seeds pooled."""
    tables = []
    for version in versions:
        markets = evaluation.versions[version].values()
        p = np.hstack([runs.p[:, runs.is_scored] for runs in markets])
        y_true = np.hstack([runs.y_true[runs.is_scored] for runs in markets])
        columns = {"mean_p": p, "share_up": np.broadcast_to(y_true, p.shape)}
        tables.append(_average_by_quantile(version, p, CALIBRATION_BINS, columns))
    return pd.concat(tables, ignore_index=True)


def build_confidence_table(evaluation: Evaluation, versions: Sequence[str]) -> pd.DataFrame:
    """Build the accuracy and gross return by quintile of the distance of ``p`` from the threshold.

    The return is in basis points per bar, from the open at which the order fills to the next open,
    or to the last close. Ties are included in the return, but excluded from accuracy.
    """
    tables = []
    for version in versions:
        markets = evaluation.versions[version].values()
        distances = np.hstack([np.abs(runs.p - runs.thresholds) for runs in markets])
        hits = [np.where(runs.is_scored, runs.y_pred == runs.y_true, np.nan) for runs in markets]
        columns = {
            "mean_distance": distances,
            "accuracy": np.hstack(hits),
            "gross_bps": np.hstack([_compute_gross_bps(runs) for runs in markets]),
        }
        tables.append(_average_by_quantile(version, distances, CONFIDENCE_BINS, columns))
    return pd.concat(tables, ignore_index=True)


def build_flips_table(evaluation: Evaluation, pairs: Sequence[tuple[str, str]]) -> pd.DataFrame:
    """Build the count and fraction of bars on which a pair predicts different classes.

    Both are means over the versions' common seeds. A pair without a common seed is omitted.
    """
    rows = []
    for pair in pairs:
        version_seeds, baseline_seeds = map(evaluation.get_seeds, pair)
        common_seeds, *seed_indices = np.intersect1d(
            version_seeds, baseline_seeds, return_indices=True
        )
        replicates = evaluation.select_common_bars(pair)
        if len(common_seeds) and replicates[0].markets:
            version_y_pred, baseline_y_pred = (
                np.hstack([runs.y_pred[indices] for runs in version.markets.values()])
                for version, indices in zip(replicates, seed_indices, strict=True)
            )
            disagreement_rate = float(np.mean(version_y_pred != baseline_y_pred))
            rows.append((*pair, disagreement_rate * version_y_pred.shape[1], disagreement_rate))
    return pd.DataFrame(rows, columns=["version", "baseline", "flipped", "share"])


def build_weight_table(predictions: pd.DataFrame, members: Sequence[str]) -> pd.DataFrame:
    """Build the ensemble's accuracy at a threshold of 0.5 on a grid of weights, in steps of 0.05.

    The accuracies are on test rows: selecting weights from this table is tuning on the test set.

    Parameters
    ----------
    predictions
        One version's test rows, with ``label`` and a column ``p_NAME`` for each member.
    members
        The members' names.

    Returns
    -------
    pandas.DataFrame
        A column ``weight_NAME`` for each member; ``accuracy``; and ``weighted_member_accuracy``,
        the weighted mean of the members' accuracies.
    """
    predictions = predictions[predictions["label"].notna()]
    p = predictions[[f"p_{member}" for member in members]].to_numpy(np.float64).T.copy()
    y_true = predictions["label"].to_numpy() == 1
    steps = itertools.product(range(WEIGHT_STEPS + 1), repeat=len(members))
    grid = np.array([step for step in steps if sum(step) == WEIGHT_STEPS]) / WEIGHT_STEPS
    table = pd.DataFrame(grid, columns=[f"weight_{member}" for member in members])
    table["accuracy"] = [np.mean(predict_up(weights @ p, 0.5) == y_true) for weights in grid]
    table["weighted_member_accuracy"] = grid @ (predict_up(p, 0.5) == y_true).mean(axis=1)
    return table


def _compute_gross_bps(runs: MarketRuns) -> FloatArray:
    fill_prices = np.append(runs.prices.open[1:], runs.prices.close[-1])
    return 1e4 * runs.positions * (fill_prices[1:] / fill_prices[:-1] - 1)[runs.rows]


def _average_by_quantile(
    version: str, values: FloatArray, bin_count: int, columns: dict[str, NDArray]
) -> pd.DataFrame:
    """Average each of ``columns`` by quantile of ``values``, all (seeds, bars), ignoring NaN."""
    edges = np.quantile(values, np.arange(1, bin_count) / bin_count) if values.size else np.empty(0)
    bin_indices = np.searchsorted(edges, values.ravel())
    counts = np.bincount(bin_indices)
    bins = np.flatnonzero(counts)  # equal values share a bin, so some bins may be empty
    means = {}
    for name, column in columns.items():
        sums = np.bincount(bin_indices, np.nan_to_num(column).ravel())
        defined_counts = np.bincount(bin_indices, ~np.isnan(column).ravel())
        with np.errstate(invalid="ignore"):  # a bin may contain only ties
            means[name] = sums[bins] / defined_counts[bins]
    return pd.DataFrame(
        {"version": version, "bin": bins + 1, "bars": counts[bins] / len(values), **means}
    )
