"""Measure alternative programs in alternating order, and print the results side by side."""

import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import psutil


class Measurement(NamedTuple):
    value: float
    details: str = ""


def time_call(function):
    """Measure the wall time of ``function()``, in seconds."""
    start = time.perf_counter()
    function()
    return Measurement(time.perf_counter() - start)


def run_command(arguments, **options):
    """Return the command's standard output, or exit with its standard error if it fails."""
    process = subprocess.run(
        map(str, arguments), capture_output=True, text=True, check=False, **options
    )
    if process.returncode:
        raise SystemExit(process.stderr)
    return process.stdout


def time_command(*arguments, directory=None):
    """Measure a command's wall time, its largest process's memory and the CPU utilisation."""
    peak_bytes = 0
    psutil.cpu_percent()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(time_call, lambda: run_command(arguments, cwd=directory))
        while wait([future], timeout=0.1).not_done:
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    peak_bytes = max(peak_bytes, process.memory_info().rss)
    details = f"largest process {peak_bytes / 1e9:.2f} GB, CPU {psutil.cpu_percent():.0f}%"
    return Measurement(future.result().value, details if peak_bytes else "")


def time_study(*arguments, directory):
    """Measure a command that writes a metrics.csv, and add its mean log loss and accuracy."""
    seconds, details = time_command(*arguments, directory=directory)
    latest = max(Path(directory).rglob("metrics.csv"), key=lambda path: path.stat().st_mtime)
    loss, accuracy = pd.read_csv(latest)[["log_loss", "accuracy"]].mean()
    return Measurement(seconds, f"log loss {loss:.4f}, accuracy {accuracy:.2%}, {details}")


def time_uncached_study(*arguments):
    """Run `time_study` with an empty cache and no MLflow store."""
    with tempfile.TemporaryDirectory() as directory:
        return time_study(*arguments, directory=directory)


def compare_cases(title, cases, rounds, unit="seconds"):
    """Call each function in ``cases`` once per round, and print its median `Measurement`.

    The order reverses every round, to cancel a drift in machine speed. Ratios are relative to the
    first case.
    """
    results = {name: [] for name in cases}
    for round_index in range(rounds):
        for name in reversed(cases) if round_index % 2 else cases:
            results[name].append(cases[name]())
            print(f"  ({name}: {results[name][-1].value:,.2f})", file=sys.stderr, flush=True)
    print(f"{title}: {unit}, median (minimum to maximum) of {rounds}")
    reference = statistics.median(value for value, _ in next(iter(results.values())))
    for name, measurements in results.items():
        values, details = zip(*measurements, strict=True)
        median = statistics.median(values)
        ratio = median / reference if unit == "seconds" else reference / median
        value_range = f"({min(values):,.2f} to {max(values):,.2f})"
        print(f"  {name:<28}{median:>10,.2f} {value_range:<26}{ratio:6.2f}×  {details[-1]}")
