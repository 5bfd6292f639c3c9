import empyrical
import numpy as np
import pandas as pd
import pytest
from forecasts import make_bars_from_prices, make_random_bars

from tsablate import run_backtest
from tsablate.errors import ConfigError, DataError


def backtest_values(bars, positions, cost_bps=0):
    return run_backtest(bars, pd.Series(positions, bars.index[: len(positions)]), cost_bps)


def make_random_positions(bars, seed=0):
    return pd.Series(np.random.default_rng(seed).integers(-1, 2, len(bars)), bars.index)


def test_signal_does_not_earn_the_return_of_its_bar():
    assert (
        backtest_values(
            make_bars_from_prices([100, 110, 110], [110, 110, 110]), [1, 0, 0]
        ).total_return
        == 0
    )


def test_a_signal_does_not_earn_the_gap_before_its_fill():
    assert backtest_values(
        make_bars_from_prices([100, 120], [100, 132]), [1]
    ).total_return == pytest.approx(0.1)


def test_initial_equity_counts_as_a_peak():
    result = backtest_values(make_bars_from_prices([100, 100, 50], [100, 50, 55]), [1, 1, 1])
    assert result.max_drawdown == pytest.approx(0.5)
    assert result.equity.tolist() == pytest.approx([1, 0.5, 0.55])


def test_a_short_is_held_in_units():
    assert backtest_values(
        make_bars_from_prices([100, 100, 110, 95]), [-1] * 4
    ).total_return == pytest.approx(0.05)


@pytest.mark.parametrize("positions", [[-1, -1, -1, 1, 1], [-1, 1, 1, -1, 1]])
def test_ruin_ends_trading(positions):
    bars = make_bars_from_prices([100, 100, 250, 50, 80])
    result = backtest_values(bars, positions)
    assert (result.total_return, result.max_drawdown, result.ruined) == (-1, 1, True)
    assert result.equity.tolist() == [1, 1, 0, 0, 0]
    assert result.trades[["exit_time", "exit_price", "net_return"]].values.tolist() == [
        [bars.index[2], 250, -1]
    ]
    assert np.isnan(result.break_even_bps)


def test_short_is_liquidated_by_an_intrabar_high():
    bars = make_bars_from_prices([100] * 4)
    bars.loc[bars.index[2], "high"] = 210
    result = backtest_values(bars, [-1] * 4)
    assert result.equity.tolist() == [1, 1, 0, 0]
    assert result.trades["exit_price"].tolist() == [200]


def test_every_entry_and_exit_pays_a_fee():
    result = backtest_values(make_bars_from_prices([100] * 4), [1, -1, 0], cost_bps=10)
    assert result.total_return == pytest.approx((0.999 / 1.001) ** 2 - 1)
    assert result.total_return == pytest.approx(-0.004, abs=1e-5)
    assert (result.trades["side"].tolist(), result.win_rate, result.gross_return) == ([1, -1], 0, 0)
    assert result.turnover == pytest.approx(4 / 1.001 * 365.25 / 3)


def test_an_open_trade_closes_at_the_last_close():
    bars = make_bars_from_prices([100, 100, 105], [100, 105, 110])
    result = backtest_values(bars, [1, 1, 1])
    assert result.win_rate == 1
    assert result.trades.values.tolist() == [
        [bars.index[1], bars.index[2], 1, 100, 110, pytest.approx(0.1)]
    ]


def test_win_rate_counts_costs():
    bars = make_bars_from_prices([100, 100], [100, 100.05])
    assert (backtest_values(bars, [1], 0).win_rate, backtest_values(bars, [1], 5).win_rate) == (
        1,
        0,
    )


@pytest.mark.parametrize("positions", [{0: 0, 1: 0, 2: 0, 3: 0}, {3: 1}])
def test_metrics_are_undefined_without_trades(positions):
    bars = make_random_bars(4)
    result = run_backtest(bars, pd.Series(list(positions.values()), bars.index[list(positions)]))
    assert (result.total_return, result.max_drawdown, len(result.trades)) == (0, 0, 0)
    assert np.isnan([result.sharpe, result.win_rate, result.break_even_bps]).all()


def test_sharpe_is_undefined_for_a_constant_return():
    prices = 100 * 1.01 ** np.arange(501)
    assert np.isnan(
        backtest_values(make_bars_from_prices(prices[:-1], prices[1:]), [1] * 500).sharpe
    )


def test_period_ends_at_the_close_after_the_last_position():
    bars = make_bars_from_prices([1, 2, 4, 8, 16, 32, 64], [2, 4, 8, 16, 32, 64, 128])
    result = run_backtest(bars, pd.Series([1, 1], bars.index[[3, 1]]), cost_bps=0)
    assert result.equity.index.equals(bars.index[1:5])
    assert result.equity.tolist() == pytest.approx([1, 2, 4, 8])


def test_sharpe_and_drawdown_agree_with_empyrical():
    bars = make_random_bars(2000)
    result = run_backtest(bars, make_random_positions(bars))
    returns = result.equity.pct_change().dropna()
    assert result.sharpe == pytest.approx(empyrical.sharpe_ratio(returns, annualization=8766))
    assert result.max_drawdown == pytest.approx(-empyrical.max_drawdown(returns))
    assert result.total_return == pytest.approx(empyrical.cum_returns_final(returns))


def test_return_is_zero_at_the_break_even_cost():
    bars = make_random_bars(500)
    oracle_positions = np.sign(bars["close"] - bars["open"]).shift(-1).dropna()
    break_even = run_backtest(bars, oracle_positions).break_even_bps
    assert run_backtest(bars, oracle_positions, break_even).total_return == pytest.approx(
        0, abs=1e-8
    )
    assert run_backtest(bars, -oracle_positions).break_even_bps < 0 < break_even


def simulate_ledger(bars, positions, cost):
    """Return the equity at each close and each trade's return, from a ledger of cash and units."""
    rows = bars.index.get_indexer(positions.index)
    targets = positions.reindex(bars.index).ffill().to_numpy()
    last = min(rows[-1] + 1, len(bars) - 1)
    cash = 1.0
    units = 0.0
    entry_equity = 1.0
    equity = [1.0]
    trades = []

    def close_position(price):
        nonlocal cash, units
        cash = max(cash + units * price - cost * abs(units) * price, 0)
        units = 0.0
        trades.append(cash / entry_equity - 1)

    for row, (open_price, high, _, close_price, _) in enumerate(bars.to_numpy()):
        if not rows[0] < row <= last:
            continue
        if units and np.sign(units) != targets[row - 1]:
            close_position(open_price)
        if not units and targets[row - 1] and cash > 0:
            entry_equity = cash
            units = targets[row - 1] * cash / (open_price * (1 + cost))
            cash -= units * open_price + cost * abs(units) * open_price
        if units < 0 and cash + units * high <= 0:
            close_position(high)
        if units and row == last:
            close_position(close_price)
        equity.append(cash + units * close_price)
    return equity, trades


def test_agrees_with_a_ledger_of_cash_and_units():
    ruin_count = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        bars = make_random_bars(int(rng.integers(2, 60)), seed, volatility=rng.choice([0.01, 0.4]))
        bars["high"] *= rng.uniform(1, 1.1, len(bars))
        positions = make_random_positions(bars, seed).sample(
            rng.integers(len(bars)) + 1, random_state=rng
        )
        cost_bps = rng.choice([0, 5, 300])
        equity, trades = simulate_ledger(bars, positions.sort_index(), cost_bps / 1e4)
        result = run_backtest(bars, positions, cost_bps)
        assert result.equity.tolist() == pytest.approx(equity), seed
        assert result.trades["net_return"].tolist() == pytest.approx(trades), seed
        ruin_count += result.ruined
    assert 10 < ruin_count < 100


def test_positions_match_bars_in_any_time_zone():
    bars = make_random_bars(50)
    positions = make_random_positions(bars)
    expected = run_backtest(bars, positions).total_return
    for converted in (positions.tz_convert("Asia/Seoul"), positions.tz_localize(None)):
        assert (
            run_backtest(bars, converted.set_axis(converted.index.as_unit("s"))).total_return
            == expected
        )


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda p: p.to_numpy(), "positions.*Series"),
        (lambda p: p.iloc[:0], "empty"),
        (lambda p: p * 1.5, "1.5 at 2020-01-01.*-1 and 1"),
        (lambda p: p.shift(1), "nan at 2020-01-01"),
        (lambda p: p.shift(1, freq="h"), "01:00.*bar time"),
        (lambda p: p.iloc[[0, 1, 1]], "2020-01-02.*duplicate"),
    ],
)
def test_invalid_positions_are_named(corrupt, message):
    bars = make_bars_from_prices([100] * 3)
    with pytest.raises(DataError, match=message):
        run_backtest(bars, corrupt(pd.Series(1, bars.index)))


@pytest.mark.parametrize("cost_bps", [-1, np.nan, "five"])
def test_invalid_cost_is_named(cost_bps):
    with pytest.raises(ConfigError, match="cost_bps"):
        backtest_values(make_bars_from_prices([100] * 3), [1], cost_bps)
