"""The data of one model, from one or several markets. Feature tables are scaled on demand."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from tsablate.arrays import Float32Array, IntArray
from tsablate.preprocessing.features import Features
from tsablate.preprocessing.labels import count_labels
from tsablate.preprocessing.scaling import Scaler
from tsablate.preprocessing.splits import FoldRows
from tsablate.preprocessing.windows import Samples, hash_arrays


@dataclass(frozen=True, eq=False)
class PreparedFold:
    """One market in one fold. Rows are indices into its bars. The test rows may be empty."""

    features: Features
    labels: Float32Array
    times: IntArray  # in nanoseconds since the epoch
    window: int
    rows: FoldRows
    scaler: Scaler
    # The fold's boundaries, which are equal for all markets.
    validation_start: pd.Timestamp
    test_start: pd.Timestamp

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the feature columns."""
        return self.features.names

    def count_labels(self, part: range) -> int:
        """Count the rows in ``part`` that are not ties."""
        return count_labels(self.labels, part)


@dataclass(frozen=True)
class PredictionInput:
    """A scaled feature table (bars, features), and the indices of the rows to predict."""

    table: Float32Array
    rows: IntArray


class _StackedFolds:
    """The ``parts`` of each market's fold, concatenated into one table."""

    parts: tuple[str, ...]  # attributes of `FoldRows`; predictions are for the last part

    def __init__(self, folds: Mapping[str, PreparedFold]) -> None:
        self.folds = folds
        self._spans = []  # each fold, with the bars that the windows of its parts span
        self._market_slices = {}
        offset = 0
        for market, fold in folds.items():
            parts = [getattr(fold.rows, part) for part in self.parts]
            nonempty_parts = [rows for rows in parts if rows]
            span = slice(nonempty_parts[0].start - fold.window + 1, nonempty_parts[-1].stop)
            self._spans.append((fold, span))
            self._market_slices[market] = slice(offset, offset + len(parts[-1]))
            offset += len(parts[-1])

    def get_market_slice(self, market: str) -> slice:
        """Return the slice of the model's predictions that belongs to ``market``."""
        return self._market_slices[market]

    def _build_table(self) -> Float32Array:
        return np.concatenate(
            [fold.scaler.transform(fold.features.values[span]) for fold, span in self._spans]
        )

    def _get_table_rows(self, part: str) -> IntArray:
        table_rows = []
        offset = 0
        for fold, span in self._spans:
            rows = getattr(fold.rows, part)
            table_rows.append(np.arange(rows.start, rows.stop) + offset - span.start)
            offset += span.stop - span.start
        return np.concatenate(table_rows)


class TrainingDataset(_StackedFolds):
    """Training and validation rows. Neither they nor their digest include a later bar."""

    parts = ("train", "validation")

    @cached_property
    def sample_metadata(self) -> Samples:
        """The samples with a broadcast NaN table, which uses no memory; for checks and counts."""
        labels = np.concatenate([fold.labels[span] for fold, span in self._spans])
        first_fold, _ = self._spans[0]
        nominal = first_fold.features.nominal
        table = np.broadcast_to(np.float32(np.nan), (len(labels), len(nominal)))
        train, validation = map(self._get_table_rows, self.parts)
        labelled_train = train[~np.isnan(labels[train])]
        return Samples(table, labels, nominal, first_fold.window, labelled_train, validation)

    @cached_property
    def class_counts(self) -> tuple[int, int]:
        """The numbers of training rows labelled down and up."""
        samples = self.sample_metadata
        up_count = int(np.count_nonzero(samples.labels[samples.train]))
        return len(samples.train) - up_count, up_count

    @cached_property
    def digest(self) -> str:
        """The hash of the samples, for cache keys."""
        return self.load().digest

    def load(self) -> Samples:
        """Build the samples with their scaled feature table."""
        times = np.concatenate([fold.times[span] for fold, span in self._spans])
        time_indices = np.unique(times, return_inverse=True)[1] if len(self.folds) > 1 else None
        return replace(self.sample_metadata, table=self._build_table(), time_indices=time_indices)


class PredictionDataset(_StackedFolds):
    """Test rows, without their labels."""

    parts = ("test",)

    @cached_property
    def digest(self) -> str:
        """The hash of the input, for cache keys."""
        prediction_input = self.load()
        return hash_arrays(prediction_input.table, prediction_input.rows)

    def load(self) -> PredictionInput:
        """Build the scaled feature table, and the indices of its test rows."""
        return PredictionInput(self._build_table(), self._get_table_rows("test"))
