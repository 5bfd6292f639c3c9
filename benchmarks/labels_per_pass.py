"""Measure the effect of `lstm.labels_per_pass` on test accuracy and log loss.

    python benchmarks/labels_per_pass.py [CASE ...] [--panels DIRECTORY] [key=value ...]

The real panels end before the test period of the published studies. Most of their bars are test
bars, which need no training and narrow the intervals. In the case `lagN`, a bar has the direction
of the bar N earlier with probability 0.9, so a shorter effective window would lower the accuracy.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import tsablate
from tsablate.config.schema import SyntheticSettings
from tsablate.data.synthetic import simulate_bars
from tsablate.samples.indicators import technical

LSTM_ONLY = ["experiment=labels_per_pass", "weights={lstm:1,xgboost:0,lightgbm:0}"]
PANELS = {
    "crypto": ("crypto-1h.csv.gz", "data.start=2019-07-01", "data.end=2021-07-01"),
    "fx": ("fx-1h.csv.gz", "data.start=2016-01-01", "data.end=2018-06-01"),
    "stocks": ("stocks-1d.csv.gz", "data.start=2003-01-01", "data.end=2014-06-01"),
}
LAGS = {f"lag{lag}": lag for lag in (10, 20, 45)}
MARKET_COUNT = 8
BAR_COUNT = 8_000
SAME_DIRECTION_PROBABILITY = 0.9


def simulate_lagged_market(lag, seed):
    """Simulate a random walk, and make the sign of each return depend on that ``lag`` earlier."""
    bars = simulate_bars(SyntheticSettings(bars=BAR_COUNT, best_accuracy=0.5, seed=seed))
    returns = np.log(bars["close"] / bars["open"]).to_numpy()
    rng = np.random.default_rng([seed, lag])
    signs = np.where(rng.random(BAR_COUNT) < SAME_DIRECTION_PROBABILITY, 1, -1)
    for index in range(lag, BAR_COUNT):
        signs[index] *= signs[index - lag]
    closes = 100 * np.exp(np.cumsum(signs * np.abs(returns)))
    opens = np.append(100, closes[:-1])
    open_and_close = bars[["open", "close"]]
    highs = np.maximum(opens, closes) * bars["high"] / open_and_close.max(axis=1)
    lows = np.minimum(opens, closes) * bars["low"] / open_and_close.min(axis=1)
    return bars.assign(open=opens, high=highs, low=lows, close=closes)


def prepare_case(case, panel_directory, temporary_directory):
    """Write the case's markets if they are simulated, and return its overrides."""
    if case in PANELS:
        file_name, *period = PANELS[case]
        split = ["split.validation=0.06", "split.test=0.72"]
        return [f"data.markets={panel_directory / file_name}", *period, *split]
    for seed in range(MARKET_COUNT):
        simulate_lagged_market(LAGS[case], seed).to_csv(temporary_directory / f"m{seed}.csv")
    feature_names = ",".join(technical(simulate_lagged_market(1, 0)))
    return [
        f"data.markets={temporary_directory}",
        "versions=[k1,k4,k8,k16]",
        "split.test=0.4",
        "lstm.learning_rate=0.002",  # the default rate does not converge in 10 epochs
        "lstm.max_epochs=10",
        f"features.trusted=[{feature_names}]",  # the signal would fail the leakage screen
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arguments", nargs="*", help=f"{', '.join(PANELS | LAGS)}, or key=value")
    parser.add_argument("--panels", type=Path, default=Path("data"))
    options = parser.parse_intermixed_args()
    overrides = [argument for argument in options.arguments if "=" in argument]
    cases = [argument for argument in options.arguments if "=" not in argument]
    for case in cases or PANELS | LAGS:
        with tempfile.TemporaryDirectory() as directory:
            case_overrides = prepare_case(case, options.panels, Path(directory))
            study = tsablate.run_study(
                [*LSTM_ONLY, *case_overrides, f"name={case}", "tracking=false", *overrides]
            )
        metrics = study.metrics[["version", "accuracy", "log_loss", "test_bars"]]
        comparisons = study.comparisons.query("metric in ('accuracy', 'log_loss')")
        columns = ["version", "baseline", "metric", "difference", "low", "high", "verdict"]
        print(case, metrics, comparisons[columns].to_string(index=False), sep="\n", flush=True)


if __name__ == "__main__":
    main()
