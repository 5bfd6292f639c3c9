"""The fraction of its learning-rate schedule that each LSTM fit used."""

import numpy as np
import pandas as pd

from tsablate.config.schema import StudyConfig
from tsablate.models.networks.training_loop import compute_decay_steps
from tsablate.study.record import StudyRecord


def compute_schedule_usage(record: StudyRecord, config: StudyConfig) -> pd.DataFrame:
    """Compute the fraction of each LSTM fit's schedule that had elapsed at its best epoch.

    Returns
    -------
    pandas.DataFrame
        The LSTM rows of ``record.fits``, joined with ``record.classes``, and ``schedule_used``:
        the fraction of ``lstm.decay_steps``, at most 1. A version that tunes an ``lstm.`` setting
        has no single schedule, and is omitted.
    """
    untuned_versions = [
        version
        for version, settings in config.versions.items()
        if not settings.tune.filter_space("lstm.").space
    ]
    fits = record.fits[
        (record.fits["member"] == "lstm") & record.fits["version"].isin(untuned_versions)
    ]
    fits = fits.merge(record.classes, on=["version", "seed", "fold", "market"])
    lstm_settings = [config.versions[version].lstm for version in fits["version"]]
    row_counts = fits["down_after"] + fits["up_after"]
    batch_counts = np.ceil(row_counts / [lstm.batch_size for lstm in lstm_settings])
    decay_steps = list(map(compute_decay_steps, lstm_settings, row_counts))
    return fits.assign(schedule_used=(fits["best_step"] * batch_counts / decay_steps).clip(upper=1))
