"""run_backtest cleans and validates its bars like a price file."""

import pandas as pd
import pytest
from forecasts import make_bars_from_prices, make_random_bars

from tsablate import run_backtest
from tsablate.errors import ConfigError, DataError, InputError


@pytest.mark.parametrize(("seed", "bar_count", "ratio"), [(0, 100, 10), (1, 400, 2)])
def test_unadjusted_split_is_rejected_unless_declared(seed, bar_count, ratio):
    hourly = make_random_bars(bar_count, seed)
    adjusted = make_bars_from_prices(hourly["open"], hourly["close"])
    raw = adjusted.copy()
    positions = pd.Series(1, adjusted.index)
    raw.iloc[:60, :4] *= ratio
    date = f"{raw.index[60]:%Y-%m-%d}"
    with pytest.raises(DataError, match=date):
        run_backtest(raw, positions)
    expected = run_backtest(adjusted, positions, 0).total_return
    split = run_backtest(raw, positions, 0, data={"splits": {date: ratio}})
    assert split.total_return == pytest.approx(expected)
    real = run_backtest(raw, positions, 0, data={"real_moves": [date]})
    assert real.total_return == pytest.approx((1 + expected) / ratio - 1)


def test_position_on_a_dropped_bar_fills_at_the_next_open():
    bars = make_random_bars(60)
    bars.iloc[[0, 30, 31], [0, 1, 2, 4]] = 0  # halted
    positions = pd.Series([-1, 0, -1, 1, 1], bars.index[[0, 1, 29, 31, 40]])
    trades = run_backtest(bars, positions).trades
    assert trades[["entry_time", "side"]].values.tolist() == [[bars.index[32], 1]]
    with pytest.raises(DataError, match="first valid bar"):
        run_backtest(bars, positions.iloc[:1])


def test_naive_positions_are_rejected_with_bars_in_another_zone():
    bars = make_random_bars(60).tz_localize(None)
    positions = pd.Series(1, bars.index[20:30])
    data = {"timezone": "America/New_York"}
    with pytest.raises(InputError, match="tz_localize"):
        run_backtest(bars, positions, data=data)


def test_unknown_data_key_is_rejected():
    bars = make_random_bars(10)
    with pytest.raises(ConfigError, match="splitz"):
        run_backtest(bars, pd.Series(1, bars.index), data={"splitz": {}})
