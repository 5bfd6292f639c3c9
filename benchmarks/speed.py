"""Measure tsablate's speed and memory, and compare it with plain scripts. Use an idle machine.

    python benchmarks/speed.py [PART ...] [--bars 47000] [--release path/to/another/tsablate]

All parts take over an hour on 2 cores, nearly all of it in the plain scripts of `study`.
`--peers keras` or `--peers torch` runs only one of those. `lstm` and `--peers torch` need PyTorch.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from imblearn.over_sampling import SMOTE
from loky import cpu_count
from plain_study import build_default_samples
from timing import (
    Measurement,
    compare_cases,
    run_command,
    time_call,
    time_command,
    time_study,
    time_uncached_study,
)

import tsablate
from tsablate.config.schema import ResamplerSettings, SyntheticSettings
from tsablate.data.synthetic import simulate_bars
from tsablate.execution.workers import WORKER_ENVIRONMENT
from tsablate.preprocessing.resampling.resamplers import resample_training_rows

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
TSABLATE = str(Path(sys.executable).with_name("tsablate"))
POST_BAR_COUNT = 47_000
POST_CLASS_COUNTS = (16_550, 16_229)
POST_VERSIONS = "versions=[v2.1,v2.2,v2.2.1,v2.3]"
TINY_MODELS = [
    "lstm.units=[2,2]",
    "lstm.batch_size=4096",
    "lstm.max_epochs=1",
    "xgboost.max_rounds=2",
    "lightgbm.max_rounds=2",
    "window=8",
]


def simulate_market(bar_count):
    return simulate_bars(SyntheticSettings(bars=bar_count, best_accuracy=0.55, seed=7))


def get_executables(options):
    if options.release:
        return {"tsablate": TSABLATE, "other release": options.release}
    return {"tsablate": TSABLATE}


def measure_startup(options):
    cases = {
        "tsablate --help": partial(time_command, TSABLATE, "--help"),
        "import pandas": partial(time_command, sys.executable, "-c", "import pandas"),
    }
    compare_cases("Start-up", cases, 3 * options.rounds)


def measure_smote(options):
    """Time SMOTE at the post's class counts. Only tsablate's time includes gathering windows."""
    samples = build_default_samples(simulate_market(48_000))
    train = samples.train[: sum(POST_CLASS_COUNTS)]
    labels = samples.labels.copy()
    labels[train] = np.random.default_rng(0).permutation(np.repeat([0, 1], POST_CLASS_COUNTS))
    samples = replace(samples, train=train, labels=labels)
    flat_rows = samples.get_flat_rows(train)
    synthetic_rows = {}

    def run_tsablate():
        result = resample_training_rows(samples, ResamplerSettings(name="smote"), 42)
        synthetic_rows["tsablate"] = result.synthetic_rows

    def run_imblearn():
        rows, _ = SMOTE(random_state=42).fit_resample(flat_rows, labels[train])
        synthetic_rows["imbalanced-learn"] = rows[len(train) :]

    cases = {
        "tsablate": partial(time_call, run_tsablate),
        "imbalanced-learn": partial(time_call, run_imblearn),
    }
    compare_cases("SMOTE", cases, options.rounds)
    is_identical = np.array_equal(*synthetic_rows.values())
    print(f"  {len(synthetic_rows['tsablate'])} rows added; identical: {is_identical}")


def run_epochs(framework, bar_count, epoch_count, per_core):
    """Return one result of lstm_epochs.py per process.

    With ``per_core``, one process runs on each core, in the environment of tsablate's workers.
    """
    process_count = cpu_count() if per_core else 1
    environment = os.environ | (WORKER_ENVIRONMENT if per_core else {})
    with tempfile.TemporaryDirectory() as barrier_directory:
        command = [sys.executable, BENCHMARK_DIRECTORY / "lstm_epochs.py", framework]
        command += [bar_count, epoch_count, barrier_directory, process_count]
        with ThreadPoolExecutor(process_count) as pool:
            futures = [
                pool.submit(run_command, command, env=environment) for _ in range(process_count)
            ]
        return [json.loads(future.result()) for future in futures]


def measure_lstm(options):
    def measure_throughput(framework, per_core):
        results = run_epochs(framework, 8000, 4, per_core)
        return Measurement(sum(result["windows"] / result["seconds"] for result in results))

    cases = {
        "tsablate": partial(measure_throughput, "tsablate", per_core=True),
        "Keras": partial(measure_throughput, "keras", per_core=False),
        "PyTorch": partial(measure_throughput, "torch", per_core=False),
        "PyTorch, a process per core": partial(measure_throughput, "torch", per_core=True),
    }
    title = "LSTM training on all cores, one label per pass"
    compare_cases(title, cases, options.rounds, "windows per second")


def simulate_predictions(bars):
    """Simulate two versions with five seeds each, on the last fifth of ``bars``."""
    levels = [bars.index[-len(bars) // 5 : -1], ["old", "new"], range(5)]
    table = pd.MultiIndex.from_product(levels, names=["time", "version", "seed"]).to_frame(False)
    return table.assign(p=np.random.default_rng(0).uniform(0.4, 0.6, len(table)))


def measure_commands(options):
    """Time the commands at two sizes. Each executable predicts with a small study that it ran."""
    executables = get_executables(options)
    with tempfile.TemporaryDirectory() as root:
        path = Path(root, "bars.csv")
        directories = {name: Path(tempfile.mkdtemp(dir=root)) for name in executables}

        def build_cases(*arguments):
            return {
                name: partial(time_command, executable, *arguments, directory=directories[name])
                for name, executable in executables.items()
            }

        simulate_market(options.bars).to_csv(path)
        overrides = [f"data.path={path}", "versions=[v2.3,v2.3_smote]", "seeds=1", "out=study"]
        cases = build_cases("study", *overrides, "lstm.max_epochs=1")
        compare_cases(f"{options.bars:,} bars, one epoch", cases, 1)
        compare_cases("report study", build_cases("report", "study"), options.rounds)
        for bar_count in (options.bars, 10 * options.bars):
            title = f"{bar_count:,} bars"
            bars = simulate_market(bar_count)
            bars.to_csv(path)
            predictions = simulate_predictions(bars)
            predictions.to_csv(Path(root, "p.csv"), index=False)
            for command in (
                "inspect ../bars.csv",
                "study --dry-run data.path=../bars.csv",
                "compare ../bars.csv ../p.csv",
                "predict study ../bars.csv --version v2.3",
                "predict study ../bars.csv --version v2.3 --out all.csv",
            ):
                compare_cases(f"{title}, {command}", build_cases(*command.split()), options.rounds)
            for function, *arguments in (
                (tsablate.read_bars, path),
                (tsablate.run_backtest, bars, np.sign(bars["close"].diff().dropna())),
                (tsablate.compare_versions, bars, predictions),
            ):
                seconds = time_call(partial(function, *arguments)).value
                print(f"{title}, {function.__name__}: {seconds:.2f} s")


def measure_scaling(options):
    def time_epoch(bar_count):
        results = run_epochs("tsablate", bar_count, 2, per_core=True)
        return Measurement(statistics.mean(result["seconds"] for result in results))

    bar_counts = (options.bars, 10 * options.bars)
    cases = {f"{count:,} bars": partial(time_epoch, count) for count in bar_counts}
    compare_cases("One LSTM epoch", cases, 1)


def measure_study(options):
    seed_count = 2
    with tempfile.TemporaryDirectory() as root:
        path = Path(root, "bars.csv")
        simulate_market(options.bars).to_csv(path)
        command = [TSABLATE, "study", f"data.path={path}", f"seeds={seed_count}", POST_VERSIONS]
        command += [f"lstm.max_epochs={options.epochs}", f"lstm.patience={options.epochs}"]
        commands = {
            "tsablate": command,
            "tsablate, labels_per_pass=1": [*command, "lstm.labels_per_pass=1"],
        }
        script = [sys.executable, BENCHMARK_DIRECTORY / "plain_study.py"]
        for peer in options.peers:
            commands[f"plain {peer} script"] = [*script, peer, path, seed_count, options.epochs]
        cases = {name: partial(time_uncached_study, *commands[name]) for name in commands}
        title = f"Four versions, {options.bars:,} bars, {seed_count} seeds, {options.epochs} epochs"
        compare_cases(title, cases, options.study_rounds)


def measure_default_study(options):
    cases = {
        name: partial(time_uncached_study, executable, "study")
        for name, executable in get_executables(options).items()
    }
    compare_cases("The default study", cases, options.study_rounds)


def measure_rerun(options):
    bars = simulate_market(options.bars + options.bars // 20)
    command = [
        TSABLATE,
        "study",
        "data.path=bars.csv",
        "seeds=2",
        f"split.validation_start={bars.index[int(0.7 * options.bars)].date()}",
        f"split.test_start={bars.index[int(0.85 * options.bars)].date()}",
        f"lstm.max_epochs={options.epochs}",
        f"lstm.patience={options.epochs}",
    ]
    changes = [
        "versions=[v2.1,v2.2,v2.2.1,reweighted]",
        "define.reweighted.weights={lstm:0.5,xgboost:0.3,lightgbm:0.2}",
        "threshold=0.51",
        "backtest.cost_bps=2",
    ]
    with tempfile.TemporaryDirectory() as directory:

        def time_run(bar_count, *overrides):
            bars[:bar_count].to_csv(Path(directory, "bars.csv"))
            return time_study(*command, *overrides, directory=directory)

        cases = {
            "first run": partial(time_run, options.bars, POST_VERSIONS),
            "weights, threshold, cost": partial(time_run, options.bars, *changes),
            "new bars appended": partial(time_run, len(bars), POST_VERSIONS),
        }
        compare_cases("Reruns with fixed split dates", cases, 1)


def time_synthetic_study(bar_count, market_count, *overrides):
    data = [f"data.synthetic.bars={bar_count}", f"data.synthetic.markets={market_count}"]
    settings = ["versions=[v2.3,v2.3_smote]", "seeds=1", "lstm.max_epochs=1"]
    return time_uncached_study(TSABLATE, "study", "data=synthetic", *data, *settings, *overrides)


def measure_markets(options):
    bar_count = max(options.bars // 10, 1000)
    cases = {
        f"{count} markets": partial(time_synthetic_study, bar_count, count) for count in (20, 200)
    }
    compare_cases(f"Two versions, one epoch, {bar_count:,} bars per market", cases, 1)


def measure_memory(options):
    """Measure peak memory. The first study has tiny models, so its main process is the largest."""
    with tempfile.TemporaryDirectory() as root:
        path = Path(root, "bars.csv")
        simulate_market(10 * options.bars).to_csv(path)
        arguments = ["study", f"data.path={path}", "experiment=factorial", "seeds=5", *TINY_MODELS]
        cases = {
            name: partial(time_uncached_study, executable, *arguments)
            for name, executable in get_executables(options).items()
        }
        compare_cases(f"16 versions × 5 seeds, {10 * options.bars:,} bars", cases, 1)
    cases = {"tsablate": partial(time_synthetic_study, options.bars, 25, "pooling=shared")}
    compare_cases(f"A shared model with SMOTE, 25 markets of {options.bars:,} bars", cases, 1)


PARTS = {
    "help": measure_startup,
    "smote": measure_smote,
    "lstm": measure_lstm,
    "scale": measure_scaling,
    "commands": measure_commands,
    "default": measure_default_study,
    "rerun": measure_rerun,
    "markets": measure_markets,
    "memory": measure_memory,
    "study": measure_study,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--study-rounds", type=int, default=1)
    parser.add_argument(
        "--bars", type=int, default=POST_BAR_COUNT, help="some parts also use ten times as many"
    )
    parser.add_argument("--release", type=os.path.abspath, help="another tsablate's executable")
    parser.add_argument("--epochs", type=int, default=10, help="for the parts study and rerun")
    peers = ("keras", "torch")
    parser.add_argument(
        "--peers", nargs="+", choices=peers, default=peers, help="for the part study"
    )
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)  # an interrupted run keeps its output so far
    for part in options.parts or PARTS:
        PARTS[part](options)


if __name__ == "__main__":
    main()
