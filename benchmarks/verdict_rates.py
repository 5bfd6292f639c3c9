"""Measure the type I error rate and the power of the verdicts.

Predictions are simulated without training, and compared by tsablate's inference code.

    OMP_NUM_THREADS=1 python benchmarks/verdict_rates.py [one] [pooled] [--studies N] [--seed 0]
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit, ndtri

from tsablate.backtest.account import Prices
from tsablate.config.schema import BacktestSettings
from tsablate.evaluation.comparisons import InferenceConfig, compare_pairs
from tsablate.evaluation.metrics.evaluation import Evaluation
from tsablate.evaluation.metrics.runs import MarketRuns

BASE_ACCURACY = 0.54
BASELINE = "v0"
IMPROVED_VERSION = "v1"
FALSE_VERDICT = "false verdict"


@dataclass(frozen=True)
class Scenario:
    """The parameters of a simulation. Accuracies and their standard deviations are fractions."""

    name: str
    studies: int = 1000
    comparisons: int = 4
    seeds: int = 3
    bars: int = 10_000
    markets: int = 1
    gain: float = 0.0  # accuracy of IMPROVED_VERSION minus that of the other versions
    counted_verdict: str = FALSE_VERDICT  # or a verdict on IMPROVED_VERSION
    seed_deviation: float = 0.0
    drift_deviation: float = 0.0  # of each version's accuracy, shared by its seeds
    drift_bars: int = 300  # AR(1) time constant
    market_deviation: float = 0.0  # of each version's true accuracy between markets
    # Shares of a run's error variance. Two seeds then agree on 90% of bars, two versions on 82%.
    common_error: float = 0.85
    version_error: float = 0.10
    market_correlation: float = 0.0  # of returns and of errors
    common_drift: bool = False
    separate: bool = False  # seed effects are independent between markets; otherwise common


DRIFT = Scenario("Drift", drift_deviation=0.03)
SLOW_DRIFT = replace(DRIFT, name="Slow drift, one comparison", comparisons=1, drift_bars=3000)
GAIN = Scenario(
    "3-point gain", studies=500, seeds=5, gain=0.03, counted_verdict="better", seed_deviation=0.005
)
ONE_MARKET = (
    Scenario("Equal versions"),
    Scenario("Seed SD 2 points", seed_deviation=0.02),
    DRIFT,
    replace(DRIFT, name="Drift, one comparison", comparisons=1),
    replace(DRIFT, name="Drift, one comparison, 10 seeds", comparisons=1, seeds=10, studies=500),
    SLOW_DRIFT,
    replace(SLOW_DRIFT, name="Slow drift", comparisons=4, studies=500),
    replace(SLOW_DRIFT, name="Slow drift of 1 point, one comparison", drift_deviation=0.01),
    GAIN,
    replace(GAIN, name="3-point gain, independent errors", common_error=0, version_error=0),
)


def build_pooled_scenarios(market_count: int) -> list[Scenario]:
    """Build null scenarios with one comparison, so that no adjustment widens the interval."""
    bar_count = min(10_000, 100_000 // market_count)  # bounds the run time
    shared = Scenario("", studies=400, comparisons=1, bars=bar_count, markets=market_count)
    separate = replace(shared, separate=True, seeds=3 if market_count < 5 else 1)
    drifting = replace(separate, drift_deviation=0.03, drift_bars=3 * bar_count // 10)
    scenarios = [
        replace(separate, name="Independent"),
        replace(separate, name="Correlated", market_correlation=0.8),
        replace(separate, name="Seed effects independent by market", seed_deviation=0.02),
        replace(shared, name="Seed effects common to all markets", seed_deviation=0.02),
        replace(drifting, name="Slow drift common to all markets", common_drift=True),
    ]
    if market_count >= 10:
        scenarios += [
            replace(separate, name="Heterogeneous effects", market_deviation=0.01),
            replace(drifting, name="Slow drift independent by market"),
        ]
    return scenarios


POOLED_GAIN = Scenario(
    "1-point gain",
    studies=200,
    comparisons=1,
    markets=12,
    gain=0.01,
    counted_verdict="better",
    separate=True,
)
POOLED_NULL = replace(POOLED_GAIN, name="No gain", seeds=1, gain=0, counted_verdict="equivalent")
POOLED = (
    *(scenario for count in (2, 3, 10, 50) for scenario in build_pooled_scenarios(count)),
    replace(POOLED_GAIN, markets=1),
    POOLED_GAIN,
    replace(POOLED_GAIN, seeds=1),
    replace(POOLED_NULL, name="Gain of `equivalence`", gain=0.005),
    POOLED_NULL,
)


@dataclass(frozen=True)
class Rates:
    """The share of studies with the scenario's counted verdict, by family."""

    primary: float
    exploratory: float
    margin: float  # mean half-width of the primary interval


def simulate_study(scenario: Scenario, rng: np.random.Generator) -> Evaluation:
    """Simulate every version's predictions on hourly random walks with Student's t returns."""
    market_count = scenario.markets
    seed_count = scenario.seeds
    bar_count = scenario.bars

    def draw_noise(*shape: int, distribution=rng.standard_normal) -> np.ndarray:
        """Draw an array of shape (markets, *shape), correlated between markets."""
        idiosyncratic = distribution((market_count, *shape))
        common = distribution((1, *shape))
        correlation = scenario.market_correlation
        return np.sqrt(1 - correlation) * idiosyncratic + np.sqrt(correlation) * common

    returns = 0.003 * draw_noise(bar_count + 1, distribution=lambda shape: rng.standard_t(4, shape))
    closes = 100 * np.exp(np.cumsum(returns, axis=1))
    opens = closes / np.exp(returns)
    highs = np.maximum(opens, closes)
    times = np.datetime64("2020-01-01", "ns") + np.arange(bar_count + 1) * np.timedelta64(1, "h")
    prices = [Prices(times, *columns) for columns in zip(opens, highs, closes, strict=True)]
    y_true = returns[:, 1:] > 0
    rows = np.arange(bar_count)
    common_error = np.sqrt(scenario.common_error) * draw_noise(1, bar_count)
    seed_error_scale = np.sqrt(1 - scenario.common_error - scenario.version_error)
    versions = {}
    for name in (f"v{index}" for index in range(1 + scenario.comparisons)):
        accuracy = draw_accuracy(scenario, name, rng)
        if scenario.separate:
            seed_noise = rng.standard_normal((market_count, seed_count, bar_count))
        else:
            seed_noise = draw_noise(seed_count, bar_count)
        version_error = np.sqrt(scenario.version_error) * draw_noise(1, bar_count)
        error = common_error + version_error + seed_error_scale * seed_noise
        # The error has variance 1, so the score has the label's sign with probability `accuracy`.
        scores = np.where(y_true, 1, -1)[:, None] * ndtri(accuracy) + error
        versions[name] = {
            f"m{market_index}": MarketRuns(
                prices[market_index],
                BacktestSettings(),
                tuple(range(seed_count)),
                rows,
                folds=np.zeros_like(rows),
                labels=y_true[market_index].astype(np.float32),
                p=p,
                thresholds=np.broadcast_to(0.5, p.shape),
                y_pred=p > 0.5,
                positions=np.where(p > 0.5, 1.0, -1.0),
            )
            for market_index, p in enumerate(expit(2 * ndtri(BASE_ACCURACY) * scores))
        }
    return Evaluation(versions)


def draw_accuracy(scenario: Scenario, version: str, rng: np.random.Generator) -> np.ndarray:
    """Draw a version's true accuracy, in a shape that broadcasts to (markets, seeds, bars)."""
    gain = scenario.gain if version == IMPROVED_VERSION else 0.0
    seed_shape = (scenario.markets if scenario.separate else 1, scenario.seeds, 1)
    accuracy = BASE_ACCURACY + gain + scenario.seed_deviation * rng.standard_normal(seed_shape)
    accuracy = accuracy + scenario.market_deviation * rng.standard_normal((scenario.markets, 1, 1))
    if scenario.drift_deviation:
        drift_shape = (1 if scenario.common_drift else scenario.markets, 1, scenario.bars)
        drift = simulate_drift(drift_shape, scenario.drift_bars, rng)
        accuracy = accuracy + scenario.drift_deviation * drift
    return accuracy


def simulate_drift(
    shape: tuple[int, ...], time_constant: int, rng: np.random.Generator
) -> np.ndarray:
    """Simulate stationary AR(1) series of variance 1 along the last axis."""
    autocorrelation = np.exp(-1 / time_constant)
    innovations = rng.standard_normal(shape)
    innovations[..., 1:] *= np.sqrt(1 - autocorrelation**2)
    return lfilter([1], [1, -autocorrelation], innovations)


def measure_rates(scenario: Scenario, seed: int = 0) -> Rates:
    """Simulate the scenario's studies and count their verdicts."""
    rng = np.random.default_rng(seed)
    counted_verdicts = {scenario.counted_verdict}
    if scenario.counted_verdict == FALSE_VERDICT:
        counted_verdicts = {"better", "worse"}
    outcomes = []
    for _ in range(scenario.studies):
        evaluation = simulate_study(scenario, rng)
        pairs = [(name, BASELINE) for name in evaluation.versions if name != BASELINE]
        config = InferenceConfig(separate=evaluation.versions if scenario.separate else ())
        comparisons = compare_pairs(evaluation, pairs, config)
        families = {
            result.family
            for comparison in (comparisons[:1] if scenario.gain else comparisons)
            for result in comparison.results.values()
            if result.verdict in counted_verdicts
        }
        primary = comparisons[0].primary
        half_width = (primary.high - primary.low) / 2
        outcomes.append(["primary" in families, "exploratory" in families, half_width])
    return Rates(*np.mean(outcomes, axis=0).tolist())


def main() -> None:
    tables = {"one": ONE_MARKET, "pooled": POOLED}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", default=list(tables), help="one, pooled")
    parser.add_argument("--studies", type=int, help="per scenario (default: 200 to 1,000)")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print("| Scenario | Markets | Seeds | Studies | Counts | Primary | Exploratory | Margin |")
    print("|---|---|---|---|---|---|---|---|")
    for table in arguments.tables:
        for index, scenario in enumerate(tables[table]):
            scenario = replace(scenario, studies=arguments.studies or scenario.studies)
            rates = measure_rates(scenario, 100 * arguments.seed + index)
            print(
                f"| {scenario.name} | {scenario.markets} | {scenario.seeds} | "
                f"{scenario.studies:,} | {scenario.counted_verdict} | {rates.primary:.1%} | "
                f"{rates.exploratory:.1%} | {100 * rates.margin:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
