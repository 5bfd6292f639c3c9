"""Measure how often a tuned version gets the verdict `better` on unpredictable data.

Each study is an independent random walk, with tiny trees. One version tunes the trees, the
threshold and the no-trade band over 50 trials, by Sharpe ratio. Costs are zero, because with costs
a band has a true effect.

    python benchmarks/tuning_rates.py [--studies 20] [--first 0]
"""

import argparse
import tempfile
from collections import Counter

from tsablate.config.composition.overrides import Override
from tsablate.config.composition.study_config import compose_study
from tsablate.execution.cache import JobCache
from tsablate.execution.scheduling import JobScheduler
from tsablate.study.record import StudyRecord
from tsablate.study.workflow import prepare_study, run_workflow

OVERRIDES = [
    "data=random_walk",
    "data.synthetic.bars=2000",
    "versions=[plain,tuned]",
    "seeds=3",
    "workers=1",
    "window=1",
    "weights={lstm:0,xgboost:0,lightgbm:1}",
    "lightgbm.max_rounds=5",
    "lightgbm.learning_rate=0.1",
    "backtest.cost_bps=0",
    "primary_metric=sharpe",
    "define.plain={}",
    "define.tuned.tune.trials=50",
    "define.tuned.tune.space.lightgbm.num_leaves=int(interval(2,31))",
    "define.tuned.tune.space.threshold=interval(0.48,0.52)",
    "define.tuned.tune.space.backtest.enter=interval(0,0.02)",
]


def run_null_study(data_seed: int) -> StudyRecord:
    """Run the study on one random walk, without a report or a study directory."""
    arguments = [*OVERRIDES, f"data.synthetic.seed={data_seed}"]
    config = compose_study([Override.from_argument(argument) for argument in arguments]).config
    with tempfile.TemporaryDirectory() as cache_directory:
        return run_workflow(prepare_study(config), JobScheduler(JobCache(cache_directory))).record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=20)
    parser.add_argument("--first", type=int, default=0, help="the first data seed")
    arguments = parser.parse_args()
    verdict_counts = Counter[str]()
    for seed in range(arguments.first, arguments.first + arguments.studies):
        record = run_null_study(seed)
        result = record.comparisons.query("primary").iloc[0]
        validation_sharpe = record.tuning.query("chosen and version == 'tuned'")["score"].mean()
        test_sharpe = record.metrics.query("version == 'tuned'")["sharpe"].mean()
        verdict_counts[result.verdict] += 1
        print(
            f"data seed {seed}: Sharpe {validation_sharpe:+.1f} on validation rows, "
            f"{test_sharpe:+.1f} on test rows; against plain {result.difference:+.1f} "
            f"({result.low:+.1f} to {result.high:+.1f}): {result.verdict}",
            flush=True,
        )
    print(dict(verdict_counts), "The nominal rate of `better` is 2.5%.")


if __name__ == "__main__":
    main()
