import numpy as np
import pandas as pd
import pytest
from forecasts import (
    make_bars_from_prices,
    make_predictions,
    make_random_bars,
    simulate_probabilities,
)
from scipy import stats

from tsablate import compare_versions, run_backtest
from tsablate.config.schema import BacktestSettings, LabelSettings
from tsablate.errors import DataError
from tsablate.evaluation.comparisons import InferenceConfig, compare_pairs
from tsablate.evaluation.inference.jackknife import build_jackknives
from tsablate.evaluation.inference.margins import MarketPool
from tsablate.evaluation.metrics.evaluation import build_evaluation
from tsablate.evaluation.results import from_comparison_table, to_comparison_table, to_market_table
from tsablate.study.external.alignment import match_predictions

# The simulated skill is far above a real market's, so it triggers the leakage alerts.
pytestmark = pytest.mark.filterwarnings("ignore:.*(leak|nearly constant)")

MARKETS = {f"m{number}": make_random_bars(1201, seed=number) for number in range(6)}
# Listed late, delisted, and with other trading hours.
UNBALANCED_PANEL = MARKETS | {
    "m0": MARKETS["m0"][700:],
    "m1": MARKETS["m1"][:90],
    "m2": MARKETS["m2"].shift(30, freq="min"),
}


def simulate_predictions(markets, gain=0.1, seeds=3):
    frames = []
    for number, (name, bars) in enumerate(markets.items()):
        old, new = (
            simulate_probabilities(bars, 0.5 + version_gain, seeds, 2 * number + bool(version_gain))
            for version_gain in (0, gain)
        )
        frames.append(make_predictions(bars, old=old, new=new).assign(market=name))
    return pd.concat(frames, ignore_index=True)


def compare_markets(markets, predictions, **options):
    trusted = predictions["version"].unique()  # the simulated skill resembles target leakage
    table = compare_versions(markets, predictions, "old", trusted=trusted, **options)
    return table.set_index("metric")


def evaluate_markets(markets, predictions):
    aligned, _ = match_predictions(markets, predictions, LabelSettings(), 0.5)
    rules = dict.fromkeys(predictions["version"].unique(), BacktestSettings())
    return build_evaluation(markets, aligned, rules, dict.fromkeys(rules, 1)), aligned


def test_mapping_of_one_market_equals_its_frame():
    one_market = {"m0": MARKETS["m0"]}
    single = compare_markets(MARKETS["m0"], simulate_predictions(one_market).drop(columns="market"))
    pd.testing.assert_frame_equal(
        compare_markets(one_market, simulate_predictions(one_market)), single
    )


@pytest.mark.parametrize("pooling", ["separate", "shared"])
@pytest.mark.parametrize("gain", [0.1, 1e-9])
def test_copies_of_a_market_do_not_narrow_the_interval(pooling, gain):
    one_market = {"m0": MARKETS["m0"]}
    # Equal bars are rejected. A power of 2 changes the prices and keeps the returns exact.
    copies = {f"copy {number}": MARKETS["m0"] * 2**number for number in range(10)}
    predictions = simulate_predictions(one_market, gain)
    replicated = pd.concat([predictions.assign(market=name) for name in copies], ignore_index=True)
    single, pooled = (
        compare_markets(one_market, predictions),
        compare_markets(copies, replicated, pooling=pooling),
    )
    assert pooled["difference"].tolist() == pytest.approx(single["difference"].tolist())
    assert (pooled["high"] >= single["high"] - 1e-9).all()


def test_result_is_invariant_to_market_and_row_order():
    predictions = simulate_predictions(UNBALANCED_PANEL)
    shuffled = compare_markets(
        dict(reversed(UNBALANCED_PANEL.items())), predictions.sample(frac=1, random_state=0)
    )
    pd.testing.assert_frame_equal(
        shuffled, compare_markets(UNBALANCED_PANEL, predictions), check_exact=True
    )


def test_scores_are_weighted_by_bars_and_returns_equally():
    evaluation, aligned = evaluate_markets(UNBALANCED_PANEL, simulate_predictions(UNBALANCED_PANEL))
    (comparison,) = compare_pairs(evaluation, [("new", "old")], InferenceConfig())
    hits = ((aligned["p"] > 0.5) == aligned["label"]).groupby(aligned["version"]).mean()
    assert comparison.primary.difference == pytest.approx(hits["new"] - hits["old"])
    means = evaluation.metrics.groupby("version").mean()
    for metric in ("accuracy", "balanced_accuracy", "log_loss"):
        expected = means.loc["new", metric] - means.loc["old", metric]
        assert comparison.results[metric].difference == pytest.approx(expected)
    markets = evaluation.compute_market_metrics()
    wealth = np.log1p(markets["total_return"]).groupby(markets["version"]).mean()
    assert comparison.results["total_return"].difference == pytest.approx(
        wealth["new"] - wealth["old"]
    )
    accuracies = markets.groupby(["version", "market"])["accuracy"].mean()
    effects = {effect.market: effect.difference for effect in comparison.by_market}
    assert effects == pytest.approx((accuracies["new"] - accuracies["old"]).to_dict())
    assert (comparison.primary.markets, comparison.primary.verdict) == (6, "better")
    assert comparison.primary.same_sign == sum(effect > 0 for effect in effects.values())
    tables = to_comparison_table([comparison]), to_market_table([comparison])
    assert repr(from_comparison_table(*tables)) == repr((comparison,))


def test_portfolio_equity_is_the_mean_over_markets():
    evaluation, aligned = evaluate_markets(
        UNBALANCED_PANEL, simulate_predictions(UNBALANCED_PANEL, seeds=1)
    )

    def run_backtests(cost_bps):
        return [
            run_backtest(
                UNBALANCED_PANEL[name], np.sign(rows["p"] - 0.5).set_axis(rows["time"]), cost_bps
            )
            for name, rows in aligned.query("version == 'new'").groupby("market")
        ]

    results = run_backtests(5)
    equity = (
        pd.concat([result.equity for result in results], axis=1, sort=True)
        .ffill()
        .fillna(1)
        .mean(axis=1)
    )
    assert evaluation.compute_equity("new")[0].tolist() == pytest.approx(equity.tolist())
    row = evaluation.metrics.set_index("version").loc["new"]
    assert row["total_return"] == pytest.approx(equity.iloc[-1] - 1)
    assert row["max_drawdown"] == pytest.approx((1 - equity / equity.cummax()).max())
    assert row["trades"] == sum(len(result.trades) for result in results)
    at_break_even = [result.total_return for result in run_backtests(row["break_even_bps"])]
    assert np.mean(at_break_even) == pytest.approx(0, abs=1e-9)


def test_single_seed_has_an_interval_only_with_separate_models():
    predictions = simulate_predictions(MARKETS, seeds=1)
    assert (
        compare_markets(MARKETS, predictions, pooling="separate").loc["accuracy", "verdict"]
        == "better"
    )
    assert "Only one seed" in compare_markets(MARKETS, predictions).loc["accuracy", "reason"]
    four_markets = predictions[predictions["market"] < "m4"]
    assert (
        "Only one seed"
        in compare_markets(MARKETS, four_markets, pooling="separate").loc["accuracy", "reason"]
    )


def test_gain_in_one_market_is_inconclusive():
    predictions = simulate_predictions(MARKETS, gain=1e-9)
    predictions = pd.concat(
        [
            predictions[predictions["market"] != "m0"],
            simulate_predictions({"m0": MARKETS["m0"]}, gain=0.4),
        ]
    )
    row = compare_markets(MARKETS, predictions, pooling="separate").loc["accuracy"]
    assert row["period_margin"] < row["difference"] < row["market_margin"]
    assert row["verdict"] == "inconclusive"
    assert "from the markets. To decide it would take about" in row["reason"]


def test_interval_within_the_equivalence_margin_is_equivalent():
    predictions = simulate_predictions(MARKETS, gain=1e-9)
    row = compare_markets(MARKETS, predictions).loc["accuracy"]
    max_bound = max(-row["low"], row["high"])
    assert row["verdict"] == "inconclusive"
    assert (
        compare_markets(MARKETS, predictions, equivalence=1.01 * max_bound)["verdict"].iloc[0]
        == "equivalent"
    )
    assert (
        compare_markets(MARKETS, predictions, equivalence=0.99 * max_bound)["verdict"].iloc[0]
        == "inconclusive"
    )
    assert (
        compare_markets(MARKETS, simulate_predictions(MARKETS), equivalence=0.5)["verdict"].iloc[0]
        == "better"
    )


def test_ruined_market_is_named_and_excluded():
    predictions = simulate_predictions(MARKETS)
    closes = MARKETS["m3"]["close"].to_numpy().copy()
    closes[600:] *= 3
    markets = MARKETS | {"m3": make_bars_from_prices(closes, freq="h")}
    predictions.loc[(predictions["market"] == "m3") & (predictions["version"] == "old"), "p"] = 0.4
    data = {"real_moves": ["m3.2020-01-26"]}
    row = compare_markets(markets, predictions, data=data).loc["total_return"]
    assert "old lost all its equity with 3 of 3 seeds in m3" in row["reason"]
    remaining = compare_markets(markets, predictions[predictions["market"] != "m3"], data=data).loc[
        "total_return"
    ]
    assert (row["markets"], row["verdict"]) == (5, remaining["verdict"])
    assert row["high"] > remaining["high"]
    columns = ["difference", "low"]
    assert row[columns].tolist() == pytest.approx(remaining[columns].tolist())


@pytest.mark.slow
def test_excluding_ruined_markets_causes_no_survivorship_bias():
    verdicts = []
    for study in range(6):
        markets = {
            f"m{n}": make_random_bars(1001, 40 * study + n, volatility=0.03) for n in range(40)
        }
        rules = {"old": np.full(1000, 0.6), "short": np.full(1000, 0.4)}
        predictions = pd.concat(
            [make_predictions(bars, **rules).assign(market=n) for n, bars in markets.items()]
        )
        config = InferenceConfig(deterministic=list(rules), primary_metric="sharpe")
        (comparison,) = compare_pairs(
            evaluate_markets(markets, predictions)[0], [("short", "old")], config
        )
        assert comparison.primary.markets < 35 and comparison.primary.difference > 0
        verdicts.append(comparison.primary.verdict)
    assert "better" not in verdicts


def test_equivalence_margin_of_returns_scales_with_the_period():
    markets = {f"m{n}": make_random_bars(121, n, volatility=0.0002) for n in range(10)}
    row = compare_markets(markets, simulate_predictions(markets, 1e-9), pooling="separate").loc[
        "gross_return"
    ]
    assert -0.01 < row["low"] < 0 < row["high"] < 0.01 and row["verdict"] == "inconclusive"


def test_margin_agrees_with_two_way_clustering():
    rng = np.random.default_rng(1)
    values = rng.normal(size=(8, 960)) + 0.1 * rng.normal(size=(8, 1)) + rng.normal(size=960)
    jackknife = build_jackknives([np.arange(960)], 1)[0]
    pool = MarketPool(np.tile(jackknife.counts, (8, 1)), has_equal_weights=False)
    margins = pool.compute_margins([jackknife.compute_means(values)[:, None]], 0.05, np.zeros(8))
    cells = values.reshape(8, 12, 80).mean(axis=2)
    markets = stats.t.ppf(0.98, 7) * stats.sem(cells.mean(axis=1))
    overlap = stats.t.ppf(0.975, 88) ** 2 * np.sum(stats.sem(cells, axis=1) ** 2) / 8**2
    assert margins.markets == pytest.approx(markets)
    assert margins.period >= stats.t.ppf(0.975, 11) * stats.sem(cells.mean(axis=0)) - 1e-12
    assert margins.total == pytest.approx(np.sqrt(margins.period**2 + markets**2 - overlap))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda predictions: predictions.drop(columns="market"), "need a column market"),
        (
            lambda predictions: predictions.replace({"market": {"m1": "x"}}),
            r"market \('x'\) is not among m0",
        ),
        (
            lambda predictions: predictions.query("market != 'm2' or version != 'new'"),
            "no predictions for m2",
        ),
        (
            lambda predictions: predictions.assign(
                p=predictions["p"] + predictions["market"].isin(["m1", "m4"])
            ),
            r"(?s)2 of the 6 markets.*m1: rows.*m4: rows",
        ),
    ],
)
def test_predictions_that_mismatch_the_markets_are_named(corrupt, message):
    with pytest.raises(DataError, match=message):
        compare_markets(MARKETS, corrupt(simulate_predictions(MARKETS)))
