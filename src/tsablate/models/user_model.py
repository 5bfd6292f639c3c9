"""Error reporting and look-ahead checks for the user's classifiers and networks.

The features of the next row contain the label of the current row. A model whose prediction for one
row depends on the other rows of the batch could therefore leak the label.
"""

from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from tsablate.arrays import Float32Array, IntArray
from tsablate.errors import InputError, LeakageError, ModelError
from tsablate.execution.user_code.tracebacks import (
    format_exception,
    format_location,
    report_user_errors,
)
from tsablate.models.protocol import FitResult, ModelAdapter, Predictor, SettingsT
from tsablate.preprocessing.windows import TrainingSet

MAX_CHECKED_ROWS = 8
PROBABILITY_TOLERANCE = 1e-5  # smaller differences are attributed to rounding


class UserModelAdapter(ModelAdapter[SettingsT]):
    """A model that runs the user's code. Subclasses define `_fit_model` and `_load_predictor`."""

    def fit(self, training: TrainingSet, seed: int) -> FitResult:
        """Fit the model, and check that it predicts each validation row independently."""
        samples = training.samples
        with self._report_errors():
            result = self._fit_model(training, seed)
            assert result.predictor is not None
            check_row_independence(self.title, result.predictor, samples.table, samples.validation)
        return replace(result, predictor=self._wrap_predictor(result.predictor))

    def load(self, model: bytes) -> Predictor:
        """Deserialise ``model``. This runs the user's code, so the caller must trust it."""
        try:
            return self._wrap_predictor(self._load_predictor(model))
        except Exception as error:
            # An exception from outside the user's code propagates: the file may be corrupt.
            location = format_location(error, self.target)
            if isinstance(error, InputError) or not location:
                raise
            raise ModelError(
                f"cannot load {self.title}: {format_exception(error)}{location}"
            ) from error

    def _fit_model(self, training: TrainingSet, seed: int) -> FitResult:
        """Fit the model. The result's predictor must come from the serialised model."""
        raise NotImplementedError

    def _load_predictor(self, model: bytes) -> Predictor:
        raise NotImplementedError

    def _report_errors(self) -> AbstractContextManager[None]:
        return report_user_errors(f"{self.title} failed", self.target)

    def _wrap_predictor(self, predict: Predictor) -> Predictor:
        """Add error reporting, and repeat each call with permuted rows to detect a difference."""

        def predict_checked(table: Float32Array, rows: IntArray) -> Float32Array:
            with self._report_errors():
                probabilities = predict(table, rows)
                # A dependence may be limited to feature values that no validation row has.
                if len(rows) > 1:
                    permutation = _make_permutation(len(rows))
                    _check_reordered_rows(
                        self.title, predict, table, rows, probabilities, permutation
                    )
            return probabilities

        return predict_checked


def check_row_independence(
    title: str, predict: Predictor, table: Float32Array, rows: IntArray
) -> None:
    """Check that the prediction for a row does not depend on the other rows of the batch.

    Parameters
    ----------
    title
        The model's name, for the error message.
    predict
        The model's predictor.
    table
        Standardised features, shaped (bars, features).
    rows
        The ascending indices of the rows to predict.

    Raises
    ------
    LeakageError
        If a probability changes by more than `PROBABILITY_TOLERANCE` when the batch changes.
    """
    expected = predict(table, rows)
    for index in np.linspace(0, len(rows) - 1, MAX_CHECKED_ROWS).astype(int):
        actual = predict(table, rows[index : index + 1])[0]
        if abs(actual - expected[index]) > PROBABILITY_TOLERANCE:
            raise _make_row_dependence_error(title)
    # Even and odd rows are in separate batches, so sorting cannot restore a row's successor.
    permutation = _make_permutation(len(rows))
    for indices in (permutation - permutation % 2, np.minimum(permutation | 1, len(rows) - 1)):
        _check_reordered_rows(title, predict, table, rows, expected, indices)


def _make_permutation(row_count: int) -> IntArray:
    """Return a permutation of ``range(row_count)`` in which i + 1 never directly follows i."""
    generator = np.random.default_rng(0)
    odd_rows = generator.permutation(np.arange(1, row_count, 2))
    even_rows = generator.permutation(np.arange(2, row_count, 2))
    return np.concatenate([odd_rows, [0], even_rows])


def _check_reordered_rows(
    title: str,
    predict: Predictor,
    table: Float32Array,
    rows: IntArray,
    expected: Float32Array,
    indices: IntArray,
) -> None:
    """Compare the predictions for ``rows[indices]`` with ``expected[indices]``."""
    actual = predict(table, rows[indices])
    differences = np.abs(actual - expected[indices])
    for batch_index in np.argsort(-differences)[:MAX_CHECKED_ROWS]:
        if differences[batch_index] <= PROBABILITY_TOLERANCE:
            return
        # Rounding error may depend on the batch index, and a tree can amplify it, but it never
        # depends on other rows' values. So a batch of this row's copies must give both results.
        index = indices[batch_index]
        p_repeated = predict(table, np.full_like(rows, rows[index]))
        errors = (
            p_repeated[index] - expected[index],
            p_repeated[batch_index] - actual[batch_index],
        )
        if np.abs(errors).max() > PROBABILITY_TOLERANCE / 2:
            raise _make_row_dependence_error(title)


def _make_row_dependence_error(title: str) -> LeakageError:
    return LeakageError(
        f"{title} returns a different probability for a row when the other rows of the batch "
        "change, which allows look-ahead: predict each row from that row only, without randomness"
    )
