"""One fold's samples, and its training set after resampling.

Windows are gathered from the (bars, features) table one batch at a time, and never stored.
"""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tsablate.arrays import Float32Array, IntArray


def gather_windows(table: Float32Array, rows: IntArray, window: int) -> Float32Array:
    """Gather the ``window`` bars that end at each of ``rows``, as (rows, window, features)."""
    view = np.lib.stride_tricks.sliding_window_view(table, (window, table.shape[1]))
    return view[rows - (window - 1), 0]


def hash_arrays(*arrays: np.ndarray, context: object = None) -> str:
    """Compute the SHA-256 digest of the shapes and bytes of ``arrays`` and of ``repr(context)``."""
    digest = hashlib.sha256(repr(([array.shape for array in arrays], context)).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


@dataclass(frozen=True)
class Samples:
    """The input data of a fit. The bars of several markets are concatenated."""

    table: Float32Array  # (bars, features), standardised
    labels: Float32Array  # (bars,), NaN for a tie
    nominal: tuple[bool, ...]  # for each feature
    window: int
    train: IntArray  # row indices, without ties
    validation: IntArray  # row indices, with ties, which tuning needs for its backtests
    time_indices: IntArray | None = None  # with several markets: the rank of each bar's time

    def get_windows(self, rows: IntArray) -> Float32Array:
        """Return the windows that end at ``rows``, as (rows, window, features)."""
        return gather_windows(self.table, rows, self.window)

    def get_flat_rows(self, rows: IntArray) -> Float32Array:
        """Return a resampler's input (rows, `flat_width`): each window, then its last row again."""
        windows = self.get_windows(rows).reshape(len(rows), self.window * self.table.shape[1])
        return np.concatenate([windows, self.table[rows]], axis=1)

    @property
    def flat_width(self) -> int:
        """The number of columns from `get_flat_rows`."""
        return (self.window + 1) * self.table.shape[1]

    @cached_property
    def digest(self) -> str:
        """The hash of all fields, for cache keys."""
        arrays: list[np.ndarray] = [self.table, self.labels, self.train, self.validation]
        if self.time_indices is not None:
            arrays.append(self.time_indices)
        return hash_arrays(*arrays, context=(self.nominal, self.window))


@dataclass(frozen=True)
class ResamplingResult:
    """The training rows after resampling."""

    real_rows: IntArray  # row indices, repeated if the row was oversampled
    synthetic_rows: Float32Array  # in the layout of `Samples.get_flat_rows`
    synthetic_labels: Float32Array
    parents: IntArray  # (synthetic rows, 2): the base row and its neighbour; empty if unknown
    note: str = ""

    @classmethod
    def from_real_rows(cls, samples: Samples, rows: IntArray, note: str = "") -> Self:
        """Create a result with the given ``rows`` of ``samples``, and no synthetic rows."""
        synthetic_rows = np.empty((0, samples.flat_width), np.float32)
        return cls(rows, synthetic_rows, np.empty(0, np.float32), np.empty((0, 2), np.int64), note)


class TrainingSet:
    """The real training rows, followed by the synthetic rows, with labels and sample weights.

    Parameters
    ----------
    samples
        The fold's data.
    resampled
        The result of resampling, or None to use the training rows unchanged.
    balanced
        Whether to weight the classes inversely to their frequency.
    """

    def __init__(
        self, samples: Samples, resampled: ResamplingResult | None, balanced: bool
    ) -> None:
        resampled = resampled or ResamplingResult.from_real_rows(samples, samples.train)
        self.real_rows = resampled.real_rows
        self._synthetic_rows = resampled.synthetic_rows
        self.balanced = balanced
        # Members need finite targets, so a tied validation row gets label 0 and weight 0.
        self.samples = replace(samples, labels=np.nan_to_num(samples.labels))
        self.tied_rows: IntArray = np.flatnonzero(np.isnan(samples.labels))
        self.labels = np.concatenate([samples.labels[self.real_rows], resampled.synthetic_labels])
        classes = self.labels.astype(np.int64)
        class_weights = len(classes) / (2 * np.bincount(classes)) if balanced else np.ones(2)
        self.weights: Float32Array = class_weights[classes].astype(np.float32)

        # Early stopping must use the class priors of training. Otherwise, after rebalancing, the
        # untrained model has the lowest validation loss.
        weighted_counts = np.bincount(classes) * class_weights
        original_counts = np.bincount(samples.labels[samples.train].astype(np.int64))
        training_priors = weighted_counts / weighted_counts.sum()
        prior_ratios = training_priors / (original_counts / original_counts.sum())
        validation_classes = self.samples.labels[samples.validation].astype(np.int64)
        self.validation_weights: Float32Array = prior_ratios[validation_classes].astype(np.float32)
        self.validation_weights[np.isnan(samples.labels[samples.validation])] = 0

    def __len__(self) -> int:
        return len(self.labels)

    def get_last_rows(self) -> Float32Array:
        """Return the last row of every window (rows, features): the input of tabular models."""
        table = self.samples.table
        return np.concatenate([table[self.real_rows], self._synthetic_rows[:, -table.shape[1] :]])

    def get_windows(self, indices: IntArray) -> Float32Array:
        """Return the windows at ``indices`` of the training set, as (indices, window, features)."""
        real_count = len(self.real_rows)
        windows = self.samples.get_windows(self.real_rows[np.minimum(indices, real_count - 1)])
        is_synthetic = indices >= real_count
        flat_windows = self._synthetic_rows[indices[is_synthetic] - real_count, : -windows.shape[2]]
        windows[is_synthetic] = flat_windows.reshape(-1, *windows.shape[1:])
        return windows
