"""A small seeded sample of the benchmark, which detects a large loss of error control or power."""

import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

benchmark = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "verdict_rates.py"))
)


@pytest.mark.parametrize(
    "scenario",
    [
        *benchmark.ONE_MARKET[:3],
        *(replace(s, bars=1000) for s in benchmark.build_pooled_scenarios(6)[:4]),
    ],
    ids=lambda s: s.name,
)
@pytest.mark.slow
def test_false_positive_rate_is_controlled(scenario):
    studies = 50
    rates = benchmark.measure_rates(replace(scenario, studies=studies))
    max_rate = stats.binom.ppf(0.99, studies, 0.05) / studies
    assert max(rates.primary, rates.exploratory) <= max_rate


def test_false_positive_rate_is_controlled_under_slow_drift():
    studies = 100
    rates = benchmark.measure_rates(replace(benchmark.SLOW_DRIFT, studies=studies))
    assert rates.primary <= stats.binom.ppf(0.99, studies, 0.10) / studies


def test_three_point_gain_is_detected():
    assert benchmark.measure_rates(replace(benchmark.GAIN, studies=20)).primary >= 0.9


def test_twelve_markets_narrow_the_interval_and_detect_one_point():
    pooled, single = (
        benchmark.measure_rates(replace(benchmark.POOLED_GAIN, markets=count, studies=6))
        for count in (12, 1)
    )
    assert single.margin / pooled.margin >= 2.5 and pooled.primary == 1


def test_simulation_has_the_specified_accuracy_variance_and_agreement():
    rng = np.random.default_rng(0)
    scenario = benchmark.Scenario("", comparisons=1, seeds=2, bars=100_000, gain=0.03)
    old, new = (
        markets["m0"] for markets in benchmark.simulate_study(scenario, rng).versions.values()
    )
    accuracies = [np.mean(runs.y_pred == runs.y_true) for runs in (old, new)]
    assert accuracies == pytest.approx([0.54, 0.57], abs=0.005)
    assert np.mean(old.y_pred[0] == old.y_pred[1]) == pytest.approx(0.90, abs=0.01)
    assert np.mean(old.y_pred == new.y_pred) == pytest.approx(0.82, abs=0.01)
    noisy = benchmark.Scenario("", comparisons=0, seeds=100, seed_deviation=0.02)
    runs = benchmark.simulate_study(noisy, rng).versions["v0"]["m0"]
    assert (runs.y_pred == runs.y_true).mean(axis=1).std() == pytest.approx(0.02, rel=0.2)


def test_drift_has_the_specified_variance_and_autocorrelation():
    series = benchmark.simulate_drift((1_000_000,), 300, np.random.default_rng(0))
    assert series.std() == pytest.approx(1, abs=0.05)
    assert np.corrcoef(series[:-300], series[300:])[0, 1] == pytest.approx(np.exp(-1), abs=0.05)
