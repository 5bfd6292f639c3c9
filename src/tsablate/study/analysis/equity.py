"""The tables of equity and drawdown over time, and of the total return by trading cost."""

import numpy as np
import pandas as pd

from tsablate.evaluation.metrics.evaluation import Evaluation
from tsablate.study.manifest import Manifest
from tsablate.study.record import TABLES

TOTAL_BUCKETS = 480  # divided among the versions, which bounds the size of their figures
MIN_BUCKETS = 36
MAX_BUCKETS = 120
COST_STEPS = 6
_MAX_EQUITY = 1e300  # keeps the drawdown finite


def build_equity_table(manifest: Manifest, evaluation: Evaluation) -> pd.DataFrame:
    """Build the downsampled curves. Equity starts at 1, and drawdown is a negative fraction."""
    bucket_count = int(np.clip(TOTAL_BUCKETS // len(manifest.versions), MIN_BUCKETS, MAX_BUCKETS))
    tables = {}
    for version in manifest.versions:
        net = evaluation.compute_equity(version)
        gross = evaluation.compute_equity(version, gross=True)
        benchmark = evaluation.compute_equity(manifest.baselines[version]["buy_and_hold"])
        benchmark = benchmark.loc[net.index[0] : net.index[-1]]
        accounts = {"net": net, "gross": gross, "held": benchmark / benchmark.iloc[0]}
        for account, curves in accounts.items():
            equity = curves.clip(upper=_MAX_EQUITY)
            drawdown = equity / equity.cummax() - 1
            tables[version, account, "equity"] = downsample_curves(equity, bucket_count)
            tables[version, account, "drawdown"] = downsample_curves(drawdown, bucket_count)
    return pd.concat(tables, names=["version", "account", "figure", "time"]).reset_index()


def downsample_curves(curves: pd.DataFrame, bucket_count: int) -> pd.DataFrame:
    """Downsample curves, and preserve their extremes.

    Parameters
    ----------
    curves
        A row for each time and a column for each seed.
    bucket_count
        The number of equal ranges of rows.

    Returns
    -------
    pandas.DataFrame
        ``mean`` is the mean over seeds at both ends, and at each bucket's minimum and maximum.
        ``low`` and ``high``, at a bucket's first time, are the extremes over its rows and seeds.
        They are NaN for a single seed.
    """
    values = curves.to_numpy()
    mean = values.mean(axis=1)
    starts = np.unique(np.linspace(0, len(mean) - 1, bucket_count + 1).astype(int))
    indices = {0}
    for start, bucket in zip(starts, np.split(mean, starts[1:]), strict=True):
        indices |= {start + int(bucket.argmin()), start + int(bucket.argmax())}
    table = pd.DataFrame({"mean": mean[sorted(indices)]}, curves.index[sorted(indices)])
    if values.shape[1] == 1:
        return table.assign(low=np.nan, high=np.nan)
    low = np.minimum.reduceat(values.min(axis=1), starts)
    high = np.maximum.reduceat(values.max(axis=1), starts)
    return table.join(pd.DataFrame({"low": low, "high": high}, curves.index[starts]), how="outer")


def build_cost_table(manifest: Manifest, evaluation: Evaluation) -> pd.DataFrame:
    """Build the mean total return over seeds, from no cost to twice the highest ``cost_bps``."""
    configured_costs = [manifest.rules[version].cost_bps for version in manifest.versions]
    grid = np.linspace(0, max(2 * max(configured_costs), 10), COST_STEPS).tolist()
    costs = sorted({*grid, *configured_costs})
    return TABLES["costs"].build_table(
        (version, cost, mean)
        for version in manifest.versions
        for cost, mean in evaluation.compute_returns_by_cost(version, costs).mean(axis=1).items()
    )
