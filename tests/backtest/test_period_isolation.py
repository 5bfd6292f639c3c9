"""No trading metric depends on the bars outside a traded period of a week or more."""

import numpy as np
import pandas as pd
import pytest
from forecasts import make_random_bars

from tsablate.config.schema import BacktestSettings
from tsablate.evaluation.metrics.evaluation import build_evaluation

TEST_START = pd.Timestamp("2020-04-06", tz="UTC")


def make_markets(seed, continuous_count):
    markets = {f"coin{i}": make_random_bars(3500, 10 * seed + i) for i in range(continuous_count)}
    stock = make_random_bars(3500, 10 * seed + 9).shift(freq="30min").between_time("14:30", "20:30")
    stock = stock[stock.index.day_of_week < 5].copy()
    locked_index = stock.index.searchsorted(TEST_START) + 3
    stock.iloc[locked_index:, :4] *= 1.1
    stock.iloc[locked_index] = [*[stock["close"].iloc[locked_index - 1] * 1.1] * 4, 0.01]
    return markets | {"stock": stock}


@pytest.mark.parametrize("continuous_count", [0, 4])
@pytest.mark.parametrize("seed", range(4))
def test_metrics_ignore_bars_outside_the_traded_period(seed, continuous_count):
    rng = np.random.default_rng(seed)
    markets = make_markets(seed, continuous_count)
    test_end = TEST_START + pd.Timedelta(days=int(rng.integers(8, 40)))
    frames = []
    altered_markets = {}
    for name, bars in markets.items():
        start, stop = bars.index.searchsorted([TEST_START, test_end])
        frames.append(pd.DataFrame({"market": name, "time": bars.index[start:stop]}))
        is_outside = ~np.isin(np.arange(len(bars)), np.arange(start, stop + 1))
        altered = bars.copy()
        altered[is_outside] = rng.uniform(1e-3, 1e-2, (is_outside.sum(), 1)).repeat(5, axis=1)
        altered_markets[name] = altered[~is_outside | (rng.random(len(bars)) < 0.3)]
    predictions = pd.concat(frames, ignore_index=True).assign(
        version="a", seed=0, fold=0, threshold=0.5
    )
    predictions["p"] = rng.random(len(predictions))
    predictions["label"] = rng.integers(2, size=len(predictions))
    rules = {"a": BacktestSettings(carry_bps=300)}
    expected, actual = (
        build_evaluation(bars, predictions, rules, {"a": 1}) for bars in (markets, altered_markets)
    )
    assert expected.metrics[["sharpe", "turnover"]].notna().all(axis=None)
    pd.testing.assert_frame_equal(actual.metrics, expected.metrics, check_exact=True)
    pd.testing.assert_frame_equal(
        actual.compute_market_metrics(), expected.compute_market_metrics()
    )
    pd.testing.assert_frame_equal(
        actual.compute_equity("a"), expected.compute_equity("a"), check_exact=True
    )
