"""Split a training set into shuffled batches.

A *pass* is one forward pass over a window. Its loss covers up to ``labels_per_pass`` final bars.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tsablate.arrays import Float32Array, IntArray
from tsablate.config.schema import LstmSettings
from tsablate.preprocessing.windows import TrainingSet

_NO_LABEL = -1
# The maximum relative increase in steps per epoch that avoids padding each batch by one window.
_MAX_EXTRA_STEP_FRACTION = 0.01


@dataclass(frozen=True)
class Batch:
    """The input of one training step.

    Attributes
    ----------
    windows
        Shaped (windows, bars, features).
    labels
        The labels of each window's last bars, shaped (windows, labels per pass).
    loss_weights
        Each label's weight in the batch's loss, or 0 where there is no label. Same shape.
    expected_label_count
        ``len(windows)`` times the epoch's mean number of labels per window.
    max_window_count
        The number of windows in the epoch's largest batch.
    """

    windows: Float32Array
    labels: Float32Array
    loss_weights: Float32Array
    expected_label_count: float
    max_window_count: int


def get_labels_per_pass(settings: LstmSettings, window: int) -> int:
    """Cap ``labels_per_pass`` at ``batch_size``. Each label keeps 3/4 of ``window`` as input."""
    return min(settings.labels_per_pass, settings.batch_size, 1 + window // 4)


def iter_shuffled_epochs(
    training: TrainingSet, batch_size: int, labels_per_pass: int, seed: int
) -> Iterator[Iterator[Batch]]:
    """Yield an infinite sequence of epochs, each of which contains every label once.

    Parameters
    ----------
    training
        The training set.
    batch_size
        The mean number of labels per batch.
    labels_per_pass
        The maximum number of labels per window.
    seed
        Determines the grouping of labels into passes, and the order of the passes.
    """
    # Separate random streams, so that the number of rows does not change the dropout noise.
    order_generator = np.random.default_rng([seed, 2])
    offset_generator = np.random.default_rng([seed, 3])
    while True:
        offset = int(offset_generator.integers(labels_per_pass))
        passes = _group_into_passes(training, labels_per_pass, offset)
        yield _iter_batches(training, passes[order_generator.permutation(len(passes))], batch_size)


def _group_into_passes(training: TrainingSet, length: int, offset: int) -> IntArray:
    """Return ``training`` indices shaped (passes, length). The last column ends each window."""
    real_rows = training.real_rows
    row_order = np.argsort(real_rows, kind="stable")
    sorted_rows = real_rows[row_order]
    copy_numbers = np.arange(len(real_rows)) - np.searchsorted(sorted_rows, sorted_rows)
    # The copies of an oversampled row are assigned to different passes.
    copy_order = np.argsort(copy_numbers, kind="stable")
    indices = row_order[copy_order]
    rows = real_rows[indices]
    # A segment ends at each gap in the training rows, unless the gap consists of ties.
    skipped_counts = rows - np.searchsorted(training.samples.train, rows)
    segment_ids = skipped_counts - np.searchsorted(training.tied_rows, rows)
    group_keys = np.stack([copy_numbers[copy_order], segment_ids, (rows + offset) // length])
    is_pass_end = np.append(np.diff(group_keys).any(axis=0), True)
    pass_ids = np.cumsum(is_pass_end) - is_pass_end
    real_passes = np.full((is_pass_end.sum(), length), _NO_LABEL)
    real_passes[pass_ids, length - 1 - (rows[is_pass_end][pass_ids] - rows)] = indices
    synthetic_passes = np.full((len(training) - len(real_rows), length), _NO_LABEL)
    synthetic_passes[:, -1] = np.arange(len(real_rows), len(training))
    return np.concatenate([real_passes[np.argsort(real_passes[:, -1])], synthetic_passes])


def _iter_batches(training: TrainingSet, passes: IntArray, batch_size: int) -> Iterator[Batch]:
    passes_per_step = batch_size * len(passes) / len(training)
    if passes_per_step % 1 < _MAX_EXTRA_STEP_FRACTION * passes_per_step:
        passes_per_step = math.floor(passes_per_step)
    step_count = math.ceil(len(passes) / passes_per_step - 1e-9)
    starts = (np.arange(step_count) * passes_per_step).astype(np.int64)
    for start, stop in pairwise([*starts.tolist(), len(passes)]):
        indices = passes[start:stop]
        # With the actual label count, a synthetic row would have more weight than a real one.
        label_count = len(indices) * len(training) / len(passes)
        weights = training.weights[indices] * (indices != _NO_LABEL) / np.float32(label_count)
        windows = training.get_windows(indices[:, -1])
        labels = training.labels[indices]
        yield Batch(windows, labels, weights, label_count, math.ceil(passes_per_step))
