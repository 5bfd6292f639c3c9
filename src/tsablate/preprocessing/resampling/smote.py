"""imbalanced-learn's SMOTE, with a neighbour search for only the rows that it samples.

The library finds the neighbours of every minority row, although it samples few rows if the classes
are nearly balanced. This module runs it on a column of row indices, and builds the synthetic rows
from its random draws. That overrides a private method, so a test compares the rows with the
library's.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from imblearn.over_sampling import SMOTE

from tsablate.arrays import IntArray
from tsablate.preprocessing.resampling.neighbours import CHUNK_ROWS, find_nearest_rows
from tsablate.preprocessing.windows import ResamplingResult, Samples


class _RecordingSmote(SMOTE):
    """Records SMOTE's random draws instead of interpolating."""

    def _generate_samples(
        self, x: Any, nn_data: Any, nn_num: Any, rows: Any, cols: Any, steps: Any, *_: Any
    ) -> Any:
        self.base_indices_ = rows
        self.neighbour_ranks_ = cols
        self.interpolation_weights_ = steps
        return x[rows]


class SmoteDraws:
    """SMOTE's random draws for oversampling the class ``minority`` to ``target_count`` rows."""

    def __init__(
        self, samples: Samples, minority: int, target_count: int, k_neighbors: int, seed: int
    ) -> None:
        labels = samples.labels[samples.train].astype(np.int64)
        self._sampler = _RecordingSmote(
            sampling_strategy={minority: target_count}, k_neighbors=k_neighbors, random_state=seed
        )
        self._sampler.fit_resample(samples.train[:, None].astype(np.float64), labels)
        self._samples = samples
        self._minority = minority
        self._minority_rows = samples.train[labels == minority]
        self._base_rows = self._minority_rows[self._sampler.base_indices_]
        self._unique_rows, self._unique_indices = np.unique(self._base_rows, return_inverse=True)

    def find_neighbours(self, partition: int = 0, partition_count: int = 1) -> IntArray:
        """Find the neighbours (rows, k_neighbors) of one partition of the unique base rows."""
        rows = np.array_split(self._unique_rows, partition_count)[partition]
        queries = self._samples.get_flat_rows(rows)
        count = self._sampler.k_neighbors + 1  # each row's nearest neighbour is itself
        return find_nearest_rows(self._samples, queries, self._minority_rows, count)[:, 1:]

    def build_result(self, partition_neighbours: Sequence[IntArray]) -> ResamplingResult:
        """Interpolate the synthetic rows, searching first if ``partition_neighbours`` is empty."""
        samples = self._samples
        neighbours = np.concatenate(partition_neighbours or [self.find_neighbours()])
        neighbour_rows = neighbours[self._unique_indices, self._sampler.neighbour_ranks_]
        synthetic_rows = np.empty((len(self._base_rows), samples.flat_width), np.float32)
        for start in range(0, len(synthetic_rows), CHUNK_ROWS):
            batch = slice(start, start + CHUNK_ROWS)
            base = samples.get_flat_rows(self._base_rows[batch])
            neighbour = samples.get_flat_rows(neighbour_rows[batch])
            weights = self._sampler.interpolation_weights_[batch]
            synthetic_rows[batch] = base + weights * (neighbour - base)
        labels = np.full(len(synthetic_rows), self._minority, np.float32)
        parents = np.column_stack([self._base_rows, neighbour_rows])
        return ResamplingResult(samples.train, synthetic_rows, labels, parents)
