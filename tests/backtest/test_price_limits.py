import numpy as np
import pandas as pd
import pytest
from forecasts import make_random_bars

from tsablate import run_backtest
from tsablate.backtest.price_limits import delay_blocked_orders
from tsablate.cli.arguments import main

PRICES = ["open", "high", "low", "close"]
LOCK_START = 50
LOCK_STOP = 54


def make_locked_bars(limit, seed=0, bar_count=120, locked_volume=0.005):
    bars = make_random_bars(bar_count, seed, volatility=0.008)
    for index in range(LOCK_START, LOCK_STOP):
        price = bars["close"].iloc[index - 1] * (1 + limit)
        bars.iloc[index:, :4] *= price / bars["close"].iloc[index]
        bars.iloc[index] = [price, price, price, price, locked_volume]
    return bars


def make_positions(bars, before, after):
    """Make positions whose change from ``before`` to ``after`` is due on the first locked bar."""
    values = np.where(np.arange(len(bars)) < LOCK_START - 1, before, after)
    return pd.Series(values, bars.index)


@pytest.mark.parametrize(
    ("seed", "bar_count", "size"), [(0, 60, 0.1), (1, 900, 0.05), (2, 99, 0.02)]
)
@pytest.mark.parametrize(("before", "after"), [(0, 1), (-1, 0), (1, 0), (0, -1), (1, -1), (0.2, 1)])
def test_order_is_delayed_until_the_limit_unlocks(seed, bar_count, size, before, after):
    bars = make_locked_bars(size * np.sign(after - before), seed, bar_count)
    positions = make_positions(bars, before, after)
    result = run_backtest(bars, positions)
    expected = run_backtest(bars, positions.shift(LOCK_STOP - LOCK_START, fill_value=before))
    assert (result.delayed_order_count, expected.delayed_order_count) == (1, 0)
    pd.testing.assert_series_equal(result.equity, expected.equity)


@pytest.mark.parametrize(("limit", "side"), [(0.1, -1), (-0.1, 1)])
def test_order_on_the_other_side_of_the_queue_fills(limit, side):
    bars = make_locked_bars(limit)
    result = run_backtest(bars, make_positions(bars, 0, side))
    assert result.trades["entry_time"].tolist() == [bars.index[LOCK_START]]


def test_order_is_cancelled_if_the_signal_ends_during_the_lock():
    bars = make_locked_bars(0.1)
    positions = make_positions(bars, 0, 1)
    positions.iloc[LOCK_STOP - 1 :] = 0
    result = run_backtest(bars, positions)
    assert (result.total_return, len(result.trades), result.delayed_order_count) == (0, 0, 1)


def test_lock_continues_at_an_unchanged_price():
    bars = make_locked_bars(0.1)
    bars.iloc[LOCK_STOP] = bars.iloc[LOCK_STOP - 1]
    result = run_backtest(bars, make_positions(bars, 0, 1))
    assert result.trades["entry_time"].tolist() == [bars.index[LOCK_STOP + 1]]


def test_resizing_is_a_buy_or_a_sale_by_units():
    # After a 20% rise, a short of 0.9 is 1.32 of the equity: a short of 1 needs a buy.
    targets = np.array([-0.9, -1.0])
    opens = np.array([100.0, 120.0])
    positions, order_count = delay_blocked_orders(targets, opens, np.array([0, 1], np.int8))
    assert (positions.tolist(), order_count) == ([-0.9, -0.9], 1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("flat_share", [0.1, 0.5, 1])
@pytest.mark.filterwarnings("ignore:bars. the open equals the close")
def test_flat_bars_of_illiquid_markets_and_close_only_files_are_not_locked(seed, flat_share):
    rng = np.random.default_rng(seed)
    bars = make_random_bars(500, seed, volatility=0.04)
    is_flat = rng.random(len(bars)) < flat_share
    bars.loc[is_flat, PRICES] = bars.loc[is_flat, ["close"] * 4].to_numpy()
    bars.loc[is_flat, "volume"] = 0.005
    positions = pd.Series(rng.choice([-1, 1], len(bars)), bars.index)
    assert run_backtest(bars, positions).delayed_order_count == 0


def test_flat_bar_on_ordinary_volume_is_not_locked():
    bars = make_locked_bars(0.1, locked_volume=1)
    assert run_backtest(bars, make_positions(bars, 0, 1)).delayed_order_count == 0


def test_compare_does_not_buy_at_a_locked_limit(project, capsys):
    bars = make_locked_bars(0.1)
    bars.to_csv("prices.csv", index_label="time")
    p = pd.Series(0.4, bars.index)
    p.iloc[LOCK_START - 1 : LOCK_STOP] = 0.6
    versions = pd.concat({"a": p.clip(upper=0.4), "b": p}, names=["version", "time"])
    versions.rename("p").to_csv("predictions.csv")
    settings = ["deterministic=[a,b]", "backtest.positions=long_flat", "tracking=false", "out=out"]
    assert main(["compare", "prices.csv", "predictions.csv", *settings]) == 0
    expected = bars["open"].iloc[LOCK_STOP + 1] / bars["open"].iloc[LOCK_STOP] - 1
    returns = pd.read_csv("out/metrics.csv", index_col="version")["gross_return"]
    assert returns["b"] == pytest.approx(expected)
    assert "1 order of b" in " ".join(capsys.readouterr().out.split())
