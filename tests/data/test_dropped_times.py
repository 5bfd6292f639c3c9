"""Predictions at the times of dropped rows are excluded, whichever way the bars were read."""

import numpy as np
import pandas as pd
import pytest
from sample_bars import make_random_walk

import tsablate
from tsablate.data.loading.prices import read_prices
from tsablate.errors import DataError

pytestmark = pytest.mark.usefixtures("project")


def test_compare_excludes_the_same_predictions_for_a_file_and_for_its_bars():
    prices = pd.concat({"A": make_random_walk(200), "B": make_random_walk(200, seed=1)})
    prices = prices.rename_axis(["market", "time"])
    prices.iloc[250:260] = np.nan
    prices.to_csv("prices.csv")
    rng = np.random.default_rng(0)
    predictions = pd.concat(
        prices[[]].reset_index().assign(version=version, p=rng.random(400)) for version in "ab"
    )
    markets = tsablate.read_markets("prices.csv")
    comparisons = []
    for bars in ("prices.csv", markets):
        with pytest.warns(UserWarning, match=r"20 predictions on 10 bars in B"):
            comparisons.append(tsablate.compare_versions(bars, predictions))
    pd.testing.assert_frame_equal(*comparisons)
    markets["B"].attrs.clear()
    with pytest.raises(DataError, match="time"):
        tsablate.compare_versions(markets, predictions)


def test_source_dates_are_local_and_include_rows_without_prices():
    dates = pd.date_range("2024-01-10", periods=40, unit="ns")
    bars = make_random_walk().set_axis(dates.tz_localize("Asia/Seoul").rename("time"))
    bars.iloc[7] = np.nan
    bars.to_csv("prices.csv")
    for market_set in (read_prices("prices.csv"), read_prices(bars, is_standard_layout=True)):
        assert len(market_set.bars["market"]) == 39
        source_dates = market_set.markets["market"].get_source_dates()
        assert source_dates.to_dict() == dict(zip(bars.index, dates, strict=True))
