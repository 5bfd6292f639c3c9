"""The metrics that depend on the order of the probabilities: AUC and average precision."""

import numpy as np
import pandas as pd

from tsablate.arrays import BoolArray, FloatArray, IntArray

# A quantile depends on the fold's later rows, which would bias a metric over many short folds.
MAX_RANKED_FOLDS = 20


class Ranking:
    """Rows in descending order of ``p``. Each distinct value of ``p`` is one threshold."""

    def __init__(self, y_true: BoolArray, p: FloatArray) -> None:
        self._order = np.argsort(-p)
        self._y_true = y_true[self._order]
        threshold_indices = np.flatnonzero(np.diff(p[self._order], append=-1))
        # Both are cumulative counts at each threshold.
        self._predicted_positives = threshold_indices + 1
        self._true_positives = np.cumsum(self._y_true)[threshold_indices]

    def compute_auc(self) -> float:
        """Compute the area under the ROC curve; NaN unless both classes occur."""
        false_positives = self._predicted_positives - self._true_positives
        if self._true_positives[-1] == 0 or false_positives[-1] == 0:
            return np.nan
        true_positive_rates = np.append(0, self._true_positives) / self._true_positives[-1]
        false_positive_rates = np.append(0, false_positives) / false_positives[-1]
        return float(np.trapezoid(true_positive_rates, false_positive_rates))

    def compute_average_precision(self) -> float:
        """Compute the average precision; NaN without a positive label."""
        if self._true_positives[-1] == 0:
            return np.nan
        precisions = self._true_positives / self._predicted_positives
        return float(np.average(precisions, weights=np.diff(self._true_positives, prepend=0)))

    def compute_precision_influences(self) -> FloatArray:
        """Compute the average precision's gradient with respect to row weights, in input order."""
        precisions = self._true_positives / self._predicted_positives
        increments = np.diff(self._true_positives, prepend=0) / self._predicted_positives
        # A row contributes to the precision at its threshold and at every lower one.
        numerator_terms = np.cumsum(increments[::-1])[::-1]
        denominator_terms = np.cumsum((increments * precisions)[::-1])[::-1]
        positive_terms = precisions - self.compute_average_precision() + numerator_terms
        row_counts = np.diff(self._predicted_positives, prepend=0)
        thresholds = np.repeat(np.arange(len(row_counts)), row_counts)
        influences = np.empty(len(thresholds))
        influences[self._order] = (
            self._y_true * positive_terms[thresholds] - denominator_terms[thresholds]
        )
        return influences / self._true_positives[-1]


def compute_fold_quantiles(p: FloatArray, folds: IntArray) -> FloatArray:
    """Compute each probability's quantile within its fold, since folds differ in calibration.

    With one fold, or more than `MAX_RANKED_FOLDS`, ``p`` is returned unchanged.
    """
    if not 1 < len(pd.unique(folds)) <= MAX_RANKED_FOLDS:
        return p
    groups = pd.Series(p).groupby(folds)
    return np.asarray((groups.rank() - 0.5) / groups.transform("size"))
