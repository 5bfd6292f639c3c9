"""The margin of error of a mean whose expected value drifts slowly over the test period.

The subblock means are modelled as white noise plus an AR(1) process. The process's variance ratio
and time constant are unknown, so the margin is a quantile of the posterior mixture over a grid of
them, weighted by the restricted likelihood with Jeffreys' prior on the scale.
"""

from functools import cache

import numpy as np
import scipy

from tsablate.arrays import FloatArray

TIME_CONSTANTS = np.geomspace(1 / 48, 2 / 3, 6)  # as fractions of the test period
VARIANCE_RATIOS = np.append(0, np.geomspace(2, 2048, 6))  # AR(1) variance over noise variance
PRIOR = np.where(VARIANCE_RATIOS == 0, 0.5, 0.5 / (len(VARIANCE_RATIOS) - 1))
# Below this alpha, the margin grows no faster than a t quantile with these degrees of freedom.
REFERENCE_ALPHA = 0.05
TAIL_DEGREES_OF_FREEDOM = 5


def compute_drift_margin(values: FloatArray, alpha: float) -> float:
    """Compute the half-width of a ``1 - alpha`` interval for the long-run mean of a series."""
    if not np.ptp(values) > 0:
        return 0.0
    t_cdf = scipy.special.stdtr
    t_quantile = scipy.special.stdtrit
    degrees_of_freedom = len(values) - 1
    eigenvectors, variances, mean_variances = _decompose_covariances(len(values))
    components = eigenvectors @ (values - values.mean())
    sums_of_squares = (components[:, None] ** 2 / variances).sum(axis=-1)
    deviances = np.log(variances).sum(-1) + degrees_of_freedom * np.log(sums_of_squares)
    posterior = scipy.special.softmax(np.log(PRIOR) - deviances / 2)
    standard_errors = np.sqrt(sums_of_squares / degrees_of_freedom * mean_variances)
    critical_value = t_quantile(degrees_of_freedom, 1 - min(alpha, REFERENCE_ALPHA) / 2)
    upper_bound = 2 * standard_errors.max() * critical_value

    def solve_margin(tail_probability: float) -> float:
        def compute_excess_probability(fraction: float) -> float:
            tails = t_cdf(degrees_of_freedom, -fraction * upper_bound / standard_errors)
            return float(2 * np.sum(posterior * tails) - tail_probability)

        return float(upper_bound * scipy.optimize.brentq(compute_excess_probability, 0, 1))

    # At a very small alpha, a high variance ratio with negligible posterior weight would dominate.
    reference_quantile = t_quantile(TAIL_DEGREES_OF_FREEDOM, 1 - REFERENCE_ALPHA / 2)
    max_ratio = t_quantile(TAIL_DEGREES_OF_FREEDOM, 1 - alpha / 2) / reference_quantile
    return min(solve_margin(alpha), solve_margin(REFERENCE_ALPHA) * max(max_ratio, 1))


@cache
def _decompose_covariances(length: int) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Diagonalise the covariance of a centred series of ``length`` values under each grid model.

    Returns the eigenvectors (time constants, length - 1, length), the variances along them (time
    constants, ratios, length - 1) and the variance of the mean (time constants, ratios).
    """
    indices = np.arange(length)
    lags = np.abs(indices - indices[:, None])
    correlations = np.exp(-lags / (length * TIME_CONSTANTS[:, None, None]))
    centring = np.eye(length) - 1 / length
    eigenvalues, eigenvectors = np.linalg.eigh(centring @ correlations @ centring)
    # The first eigenvector is the mean, which centring has removed.
    variances = 1 + VARIANCE_RATIOS[:, None] * eigenvalues[:, None, 1:]
    mean_variances = 1 / length + VARIANCE_RATIOS * correlations.mean(axis=(1, 2))[:, None]
    return eigenvectors[..., 1:].mT, variances, mean_variances
