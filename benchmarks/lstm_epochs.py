"""Train one network in this process, and print the windows and seconds of its timed epochs.

    python benchmarks/lstm_epochs.py tsablate|keras|torch BARS EPOCHS BARRIER_DIRECTORY PROCESSES

Every epoch includes its validation pass. The first epoch includes compilation and is not timed.
After it, the process waits at a barrier for PROCESSES processes, so that the timed epochs run
concurrently.
"""

import importlib
import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

from plain_study import VERSIONS, build_default_samples

from tsablate.config.composition.study_config import compose_study
from tsablate.config.schema import SyntheticSettings
from tsablate.data.synthetic import simulate_bars
from tsablate.preprocessing.windows import TrainingSet

BARRIER_TIMEOUT_SECONDS = 600


def wait_at_barrier(directory, process_count):
    """Block until ``process_count`` processes have created a file in ``directory``."""
    Path(directory, str(os.getpid())).touch()
    deadline = time.monotonic() + BARRIER_TIMEOUT_SECONDS
    while len(list(Path(directory).iterdir())) < process_count:
        assert time.monotonic() < deadline, "another process failed to start"
        time.sleep(0.01)


def main(framework, bar_count, epoch_count, barrier_directory, process_count):
    market_settings = SyntheticSettings(bars=int(bar_count), best_accuracy=0.55, seed=1)
    samples = build_default_samples(simulate_bars(market_settings))
    epoch_count = int(epoch_count)
    end_times = []

    def on_epoch():
        if not end_times:
            wait_at_barrier(barrier_directory, int(process_count))
        end_times.append(time.time())

    if framework == "tsablate":
        from tsablate.models.lstm.training import fit_lstm

        class InstrumentedTrainingSet(TrainingSet):
            """A training set that calls ``on_epoch`` at the first batch and after each epoch.

            Starting at the first batch excludes the set-up time. Early stopping reads
            ``validation_weights`` once, at the end of each epoch.
            """

            def __getattribute__(self, name):
                if name == "validation_weights" or (name == "get_windows" and not end_times):
                    on_epoch()
                return super().__getattribute__(name)

        settings = compose_study([]).config.versions["v2.3"].lstm
        settings = settings.model_copy(
            update={"max_epochs": epoch_count - 1, "patience": epoch_count, "labels_per_pass": 1}
        )
        # All fits share the compiled step, so a fit on one batch replaces the first epoch.
        one_batch = replace(samples, train=samples.train[:64], validation=samples.validation[:64])
        fit_lstm(TrainingSet(one_batch, None, balanced=False), settings, seed=0)
        fit_lstm(InstrumentedTrainingSet(samples, None, balanced=False), settings, seed=0)
    else:
        training = (samples.get_windows(samples.train), samples.labels[samples.train])
        validation = (samples.get_windows(samples.validation), samples.labels[samples.validation])
        train_network = importlib.import_module(f"plain_{framework}").train_network
        train_network(*training, validation, VERSIONS["v2.3"], epoch_count, 0, on_epoch)
    assert len(end_times) == epoch_count
    window_count = len(samples.train) * (epoch_count - 1)
    print(json.dumps({"windows": window_count, "seconds": end_times[-1] - end_times[0]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
