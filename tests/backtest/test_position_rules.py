"""The position rule and the account, each against a bar-by-bar reference implementation."""

import numpy as np
import pandas as pd
import pytest
from forecasts import (
    align_to_bars,
    make_bars_from_prices,
    make_evaluation,
    make_predictions,
    make_random_bars,
    simulate_probabilities,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq

from tsablate import compare_versions, run_backtest
from tsablate.backtest.position_rules import compute_positions, find_state_independent_rows
from tsablate.config.schema import BacktestSettings

DETERMINISTIC = settings(derandomize=True, deadline=None, max_examples=150)
SIXTY_FOURTHS = st.integers(-6, 6).map(lambda steps: steps / 64)  # exact, so that ties happen


def apply_rule(p, rows=None, close=None, **rules):
    rows = np.arange(len(p)) if rows is None else np.array(rows)
    close = np.ones(rows[-1] + 1) if close is None else close
    return compute_positions(np.array(p), 0.5, [BacktestSettings(**rules)], rows, close).tolist()


def simulate_rule(p, enter, exit_margin, min_hold, allows_short):
    side = 0
    age = 0
    for margin in np.array(p) - 0.5:
        age += 1
        if side == 0 or (age >= min_hold and side * margin <= exit_margin):
            target = 0
            if margin > enter:
                target = 1
            elif allows_short and (-margin > enter or margin == enter == 0):
                target = -1
            if target != side:
                age = 0
            side = target
        yield side


@DETERMINISTIC
@given(
    st.lists(SIXTY_FOURTHS.map(lambda margin: 0.5 + margin), min_size=1, max_size=40),
    SIXTY_FOURTHS.map(abs),
    SIXTY_FOURTHS,
    st.integers(0, 5),
    st.sampled_from(["long_short", "long_flat"]),
)
def test_margins_and_minimum_hold_agree_with_the_reference(p, enter, exit_margin, min_hold, sides):
    expected = list(simulate_rule(p, enter, exit_margin, min_hold, sides == "long_short"))
    assert (
        apply_rule(p, enter=enter, exit=exit_margin, min_hold=min_hold, positions=sides) == expected
    )


@DETERMINISTIC
@given(st.integers(0, 1000), SIXTY_FOURTHS.map(abs), SIXTY_FOURTHS, st.integers(0, 5))
def test_state_independent_positions_equal_those_of_the_full_history(
    seed, enter, exit_margin, min_hold
):
    p, rows = 0.5 + np.random.default_rng(seed).normal(0, 0.05, 60), np.arange(60)
    rules = [BacktestSettings(enter=enter, exit=exit_margin, min_hold=min_hold)]
    suffix_arguments = (
        p[30:],
        np.full(30, 0.5),
        rules,
        rows[30:],
        np.ones(60),
        1,
        np.zeros(30, int),
    )
    is_independent = find_state_independent_rows(*suffix_arguments)
    full_history = compute_positions(p, 0.5, rules, rows, np.ones(60))
    assert (
        compute_positions(*suffix_arguments)[is_independent].tolist()
        == full_history[30:][is_independent].tolist()
    )
    assert is_independent.all() or exit_margin < enter or min_hold > 1


def test_the_default_is_long_above_the_threshold_and_else_short():
    assert apply_rule([0.51, 0.5, 0.49]) == [1, -1, -1]


def test_gap_closes_the_position():
    assert apply_rule([0.6, 0.51, 0.51], rows=[0, 1, 5], enter=0.05) == [1, 1, 0]


def test_position_carries_over_to_the_rule_of_the_next_fold():
    rules = [BacktestSettings(enter=0.01), BacktestSettings(enter=0.2)]
    p, rows = np.array([0.6, 0.6, 0.4]), np.arange(3)
    positions = compute_positions(p, 0.5, rules, rows, np.ones(3), 1, np.array([0, 1, 1]))
    assert positions.tolist() == [1, 1, 0]


def test_confidence_sizing_uses_tenths_and_respects_the_minimum_hold():
    p = [0.501, 0.52, 0.6, 0.47]
    assert apply_rule(p, size="confidence") == [0.1, 0.4, 1, -0.6]
    assert apply_rule(p, size="confidence", min_hold=2) == [0.1, 0.1, 1, 1]


def test_volatility_sizing_uses_past_bars_only():
    returns = np.random.default_rng(0).normal(0, 0.01, 400) * np.where(np.arange(400) < 370, 1, 5)
    close = np.exp(returns.cumsum())
    sizes = apply_rule([0.6] * 400, close=close, size="volatility")
    assert min(sizes[:370]) >= 0.7 and sizes[-1] <= 0.5
    assert apply_rule([0.6] * 380, close=close[:380], size="volatility") == sizes[:380]


def simulate_account(bars, targets, cost, carry):
    """Return the equity at each close of hourly bars, with a target at each but the last."""
    cash = 1.0
    units = 0.0
    position = 0.0
    equity = [1.0]
    for (open_price, high, _, close_price, _), target in zip(
        bars.to_numpy()[1:], targets, strict=True
    ):
        if target != position:
            before = cash + units * open_price

            def compute_residual(after, before=before, target=target, value=units * open_price):
                return before - cost * abs(target * after - value) - after

            if compute_residual(0) <= 0:
                break
            after = brentq(compute_residual, 0, 2 * before, xtol=1e-15 * before)
            units = target * after / open_price
            cash = (1 - target) * after
            position = target
        cash -= carry * max(-units, 0) * open_price / 8766
        if cash + units * high <= 0:
            break
        equity.append(cash + units * close_price)
    else:
        equity[-1] = max(equity[-1] - cost * abs(units) * close_price, 0)
    return equity + [0] * (len(bars) - len(equity))


@DETERMINISTIC
@given(
    st.lists(st.sampled_from([-1, -0.7, -0.2, 0, 0.3, 0.5, 1]), min_size=1, max_size=40),
    st.integers(0, 1000),
    st.sampled_from([0.01, 0.4]),
    st.sampled_from([0, 5, 300]),
    st.sampled_from([0, 50_000]),
)
def test_fractional_positions_and_carry_agree_with_the_reference(
    targets, seed, volatility, cost_bps, carry_bps
):
    bars = make_random_bars(len(targets) + 1, seed, volatility)
    result = run_backtest(bars, pd.Series(targets, bars.index[:-1]), cost_bps, carry_bps)
    expected = simulate_account(bars, targets, cost_bps / 1e4, carry_bps / 1e4)
    assert result.equity.tolist() == pytest.approx(expected)
    assert np.prod(1 + result.trades["net_return"]) == pytest.approx(expected[-1])
    assert result.gross_return == pytest.approx(simulate_account(bars, targets, 0, 0)[-1] - 1)


def test_short_pays_annual_carry_and_resizing_is_one_trade():
    bars = make_bars_from_prices([100] * 366)
    result = run_backtest(bars, pd.Series(-1, bars.index[:-1]), 0, carry_bps=300)
    assert result.total_return == pytest.approx(-0.03, rel=1e-3)
    resized = run_backtest(bars[:4], pd.Series([0.5, 1, 0.5], bars.index[:3]), 10)
    assert (len(resized.trades), resized.total_return) == (1, pytest.approx(-0.002, rel=0.01))


def test_version_is_evaluated_with_its_position_rule():
    bars = make_random_bars(601)
    predictions = make_predictions(
        bars,
        old=simulate_probabilities(bars, 0.5),
        new=simulate_probabilities(bars, 0.6, random_seed=1),
    )
    band = BacktestSettings(enter=0.1, exit=-0.05, carry_bps=900)
    metrics = make_evaluation(bars, align_to_bars(bars, predictions), new=band, old=band).metrics
    run = predictions.query("version == 'new' and seed == 0")
    position = pd.Series(apply_rule(run["p"], enter=0.1, exit=-0.05), run["time"])
    row = metrics.set_index(["version", "seed"]).loc["new", 0]
    expected = run_backtest(bars, position, 5, 900)
    assert row["total_return"] == pytest.approx(expected.total_return)
    assert (row["share_long"], row["share_short"]) == ((position > 0).mean(), (position < 0).mean())
    assert run_backtest(bars, position, row["break_even_bps"], 900).total_return == pytest.approx(0)
    table = compare_versions(bars, predictions, enter=0.1, exit=-0.05, carry_bps=900).set_index(
        "metric"
    )
    means = metrics.groupby("version")["sharpe"].mean()
    assert table.loc["sharpe", "difference"] == pytest.approx(means["new"] - means["old"])
