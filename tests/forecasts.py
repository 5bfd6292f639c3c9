"""Factories of small markets and predictions for the evaluation and backtest tests."""

import numpy as np
import pandas as pd

from tsablate.config.schema import BacktestSettings, LabelSettings
from tsablate.evaluation import comparisons
from tsablate.evaluation.metrics.evaluation import build_evaluation
from tsablate.evaluation.results import to_comparison_table
from tsablate.study.external.alignment import match_predictions


def make_bars_from_prices(opens, closes=None, freq="D"):
    opens = np.asarray(opens, dtype=float)
    closes = opens if closes is None else np.asarray(closes, dtype=float)
    return pd.DataFrame(
        {
            "open": opens,
            "high": np.maximum(opens, closes),
            "low": np.minimum(opens, closes),
            "close": closes,
            "volume": 1.0,
        },
        index=pd.date_range("2020-01-01", periods=len(opens), freq=freq, tz="UTC", unit="ns"),
    )


def make_random_bars(count, seed=0, volatility=0.01):
    """Make hourly bars, with a gap between each close and the next open."""
    steps = np.random.default_rng(seed).normal(0, volatility, (count, 2)) * [0.2, 1]
    prices = 100 * np.exp(np.cumsum(steps)).reshape(count, 2)
    return make_bars_from_prices(prices[:, 0], prices[:, 1], freq="h")


def get_up_labels(bars):
    return np.diff(bars["close"]) > 0


def make_runs(bars, version, probabilities, first_seed=0):
    """Make a run for each row of ``probabilities``, starting at the first bar."""
    return pd.concat(
        [
            pd.DataFrame({"time": bars.index[: len(p)], "version": version, "seed": seed, "p": p})
            for seed, p in enumerate(np.atleast_2d(probabilities), first_seed)
        ],
        ignore_index=True,
    )


def simulate_probabilities(bars, accuracy, seeds=3, random_seed=0):
    """Simulate probabilities (seeds, bars - 1) with an expected accuracy of ``accuracy``."""
    rng = np.random.default_rng(random_seed)
    shape = (seeds, len(bars) - 1)
    y_pred = get_up_labels(bars) == (rng.random(shape) < accuracy)
    return 0.5 + np.where(y_pred, 1, -1) * rng.uniform(0.01, 0.2, shape)


def make_predictions(bars, **versions):
    return pd.concat([make_runs(bars, name, p) for name, p in versions.items()], ignore_index=True)


def align_to_bars(bars, predictions, threshold=0.5, **label):
    return match_predictions({"m": bars}, predictions, LabelSettings(**label), threshold)[0]


def compare_to_table(evaluation, pairs, primary="accuracy"):
    return to_comparison_table(
        comparisons.compare_pairs(
            evaluation, pairs, comparisons.InferenceConfig(primary_metric=primary)
        )
    )


def make_evaluation(bars, *frames, horizons=(), **rules):
    """Evaluate aligned ``frames``, with any non-default ``rules`` by version."""
    frame = pd.concat(frames, ignore_index=True)
    rules = dict.fromkeys(frame["version"], BacktestSettings()) | rules
    return build_evaluation({"m": bars}, frame, rules, dict.fromkeys(rules, 1) | dict(horizons))
