"""Combine the members' probabilities into one calibrated probability and a decision threshold."""

from collections.abc import Mapping

import numpy as np
import scipy
from pydantic import BaseModel

from tsablate.arrays import Float32Array, FloatArray
from tsablate.config.schema import VersionSettings

_EPSILON = 1e-6  # the clipping margin of probabilities, so that the log odds are finite


class Ensemble(BaseModel):
    """A weighted mean of probabilities, followed by calibration and a prior correction.

    Attributes
    ----------
    weights
        The weight of each member.
    threshold
        The decision threshold: a probability above it predicts up.
    sigmoid
        The slope and intercept of Platt scaling, on the log odds.
    isotonic
        The input and output values of the knots of an isotonic regression.
    prior
        The probability that the prior correction maps to 0.5.
    """

    weights: dict[str, float]
    threshold: float
    sigmoid: tuple[float, float] | None = None
    isotonic: tuple[list[float], list[float]] | None = None
    prior: float | None = None

    def combine_probabilities(self, members: Mapping[str, Float32Array]) -> FloatArray:
        """Return the ensemble's P(up) per row, from each member's P(up) by name."""
        terms = [weight * members[name].astype(np.float64) for name, weight in self.weights.items()]
        p: FloatArray = np.sum(terms, axis=0).clip(0, 1)
        if self.sigmoid is not None:
            p = scipy.special.expit(self.sigmoid[0] * _compute_log_odds(p) + self.sigmoid[1])
        if self.isotonic is not None:
            p = np.interp(p, *self.isotonic)
        if self.prior is not None:
            p = scipy.special.expit(_compute_log_odds(p) - scipy.special.logit(self.prior))
        return p


def fit_ensemble(
    settings: VersionSettings,
    validation: Mapping[str, Float32Array],
    validation_labels: Float32Array,
    training_up_fraction: float,
) -> Ensemble:
    """Fit the calibration, the prior correction and the threshold on the validation rows.

    Parameters
    ----------
    settings
        Supplies the weights, ``calibration``, ``balance_prior``, ``threshold`` and
        ``tune_threshold``.
    validation
        Each member's P(up) on the validation rows, by name.
    validation_labels
        The labels of those rows: 1 for up, 0 for down, and NaN for a tie, which is ignored.
    training_up_fraction
        The fraction of up labels in training, after resampling and class weights.

    Returns
    -------
    Ensemble
        The fitted ensemble.
    """
    is_labelled = ~np.isnan(validation_labels)
    validation = {name: p[is_labelled] for name, p in validation.items()}
    y_true = validation_labels[is_labelled]
    ensemble = Ensemble(weights=settings.active_weights, threshold=settings.threshold)
    p_mean = ensemble.combine_probabilities(validation)
    if settings.calibration == "sigmoid":
        from sklearn.linear_model import LogisticRegression

        sigmoid = LogisticRegression(C=np.inf).fit(_compute_log_odds(p_mean)[:, None], y_true)
        ensemble.sigmoid = (float(sigmoid.coef_[0, 0]), float(sigmoid.intercept_[0]))
    elif settings.calibration == "isotonic":
        from sklearn.isotonic import IsotonicRegression

        # The first and last bins have few rows, and p = 0 or 1 would make the log loss unbounded.
        p_min = 1 / (len(p_mean) + 2)
        isotonic = IsotonicRegression(y_min=p_min, y_max=1 - p_min).fit(p_mean, y_true)
        ensemble.isotonic = (isotonic.X_thresholds_.tolist(), isotonic.y_thresholds_.tolist())
    if settings.balance_prior:
        is_calibrated = settings.calibration != "none"
        ensemble.prior = float(y_true.mean()) if is_calibrated else training_up_fraction
    if settings.tune_threshold:
        ensemble.threshold = find_best_threshold(ensemble.combine_probabilities(validation), y_true)
    return ensemble


def find_best_threshold(p: FloatArray, y_true: Float32Array) -> float:
    """Return the threshold on ``p`` that maximises the balanced accuracy."""
    values, value_indices = np.unique(p, return_inverse=True)
    if len(values) == 1:
        return 0.5
    up_counts = np.bincount(value_indices, y_true).cumsum()
    down_counts = np.bincount(value_indices, 1 - y_true).cumsum()
    best_index = int(np.argmax((down_counts / down_counts[-1] - up_counts / up_counts[-1])[:-1]))
    return float(values[best_index : best_index + 2].mean())


def _compute_log_odds(p: FloatArray) -> FloatArray:
    return np.asarray(scipy.special.logit(p.clip(_EPSILON, 1 - _EPSILON)))
