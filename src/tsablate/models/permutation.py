"""Predictions for the permutation importance of a model that uses only the window's last row."""

import numpy as np

from tsablate.arrays import Float32Array, IntArray
from tsablate.models.protocol import Predictor


def select_evenly_spaced(count: int, max_count: int) -> IntArray:
    """Return up to ``max_count`` evenly spaced indices in ``range(count)``."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.int64)


def predict_with_permuted_features(predict: Predictor, table: Float32Array) -> Float32Array:
    """Predict each row of ``table`` unchanged, and then with one feature permuted at a time.

    All models use the same permutation, so their probabilities can be averaged.

    Parameters
    ----------
    predict
        The model's predictor.
    table
        Standardised features, shaped (rows, features).

    Returns
    -------
    numpy.ndarray
        P(up), shaped (1 + features, rows).
    """
    rows = np.arange(len(table))
    permutation = np.random.default_rng(0).permutation(rows)
    probabilities = [predict(table.copy(), rows)]
    for feature in range(table.shape[1]):
        permuted_table = table.copy()
        permuted_table[:, feature] = table[permutation, feature]
        probabilities.append(predict(permuted_table, rows))
    return np.array(probabilities, np.float32)
