"""Margins of error from three variance components: time, markets and seeds.

Markets are averaged within time blocks, so correlated markets are not treated as independent.
The between-market variance is added by two-way clustering (Cameron, Gelbach and Miller 2011).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from tsablate.arrays import FloatArray
from tsablate.evaluation.inference.drift import compute_drift_margin
from tsablate.evaluation.inference.jackknife import SUBBLOCKS_PER_BLOCK

MIN_SAMPLED_MARKETS = 5  # fewer are a fixed effect: the verdict applies to those markets only
# The t quantile assumes normal errors, which cannot be verified with few markets or seeds. Their
# terms therefore use a fraction of alpha; for the seeds, it approaches 1 as the seed count grows.
MARKET_ALPHA_FRACTION = 0.8
COMMON_SEED_EFFECT_ALPHA = 0.001  # of the F test for a seed effect that all markets share
MAX_SEED_COUNT = 1000  # the upper bound of `Margins.estimate_seed_count`


@dataclass(frozen=True)
class Margins:
    """Half-widths of a confidence interval: the total, and that of each variance component."""

    total: float = np.nan
    period: float = np.nan
    seeds: float = np.nan
    markets: float = np.nan

    @property
    def data(self) -> float:
        """The larger of the time and the market margin."""
        return float(np.fmax(self.period, self.markets))

    def estimate_data_multiple(self, target_margin: float) -> float:
        """Estimate the multiple of the markets or test bars that would give ``target_margin``."""
        # If the seed component dominates, allocate half of the squared margin to the data.
        return min(self.total**2, 2 * self.data**2) / target_margin**2

    def estimate_seed_count(self, target_margin: float, alpha: float, seed_count: int) -> int:
        """Estimate the seed count, above the current ``seed_count``, for ``target_margin``."""
        seed_counts = np.arange(seed_count, MAX_SEED_COUNT + 1)
        widths = scipy.special.stdtrit(seed_counts - 1, 1 - alpha / 2) / np.sqrt(seed_counts)
        is_sufficient = self.seeds * widths / widths[0] <= target_margin / np.sqrt(2)
        return int(seed_counts[1:][is_sufficient[1:]].min(initial=MAX_SEED_COUNT))


class MarketPool:
    """A weighted average over markets of arrays whose last axis is the jackknife replicate.

    Parameters
    ----------
    counts
        (markets, replicates): the number of bars in each replicate.
    has_equal_weights
        Whether markets are weighted equally, rather than by their bar counts.
    """

    def __init__(self, counts: FloatArray, has_equal_weights: bool) -> None:
        weights = np.ones(len(counts)) if has_equal_weights else counts[:, 0]
        self.weights = weights / weights.sum()
        self.block_count = (counts.shape[1] - 1) // (1 + SUBBLOCKS_PER_BLOCK)
        self.is_random_sample = len(counts) >= MIN_SAMPLED_MARKETS
        self._retained_fractions = counts / counts[:, :1]
        self._replicate_weights = self.weights[:, None] * self._retained_fractions

    def compute_mean(self, values: FloatArray) -> FloatArray:
        """Average ``values`` (markets, ..., replicates) over markets, ignoring NaN.

        In each replicate, a market's weight is scaled by the fraction of its bars that is retained.
        """
        weights = np.broadcast_to(self._replicate_weights, np.moveaxis(values, 0, -2).shape)
        weights = np.where(np.isnan(values), 0, np.moveaxis(weights, -2, 0))
        with np.errstate(invalid="ignore"):
            return np.nansum(weights * values, axis=0) / weights.sum(axis=0)

    def compute_margins(
        self,
        groups: Sequence[FloatArray],
        alpha: float,
        resolution: FloatArray,
        has_independent_seeds: bool = False,
    ) -> Margins:
        """Compute the margins of error of the sum of the means of independent groups of runs.

        Parameters
        ----------
        groups
            Each is (markets, seeds, replicates).
        alpha
            The probability that the sampling error exceeds the total margin.
        resolution
            (markets,): the largest effect of one prediction on the metric.
        has_independent_seeds
            Whether each market's runs have random seeds independent of the other markets'.

        Returns
        -------
        Margins
            ``markets`` is NaN with fewer than `MIN_SAMPLED_MARKETS` markets.
        """
        # Until the return statement, the margins and their overlaps are squared half-widths.
        block_count = self.block_count
        market_values = np.sum([runs.mean(axis=1) for runs in groups], axis=0)
        pooled_replicates = self.compute_mean(market_values)
        block_replicates, subblock_replicates = np.split(pooled_replicates[1:], [block_count])
        influences = np.nan_to_num(self._replicate_weights * (market_values[:, :1] - market_values))
        block_influences, subblock_influences = np.split(influences[:, 1:], [block_count], axis=1)
        # Sign test: k discordant predictions all favour one version with probability 2 ** (1 - k),
        # regardless of their spacing. Correlated markets duplicate a discordant prediction.
        design_effect = _estimate_design_effect(subblock_influences)
        min_margin = np.log2(2 / alpha) * np.max(self.weights * resolution) * design_effect
        block_variance = _compute_jackknife_variance(block_replicates)
        pseudo_values = (1 - len(subblock_replicates)) * subblock_replicates
        period = max(
            _compute_squared_margin(block_variance, block_count - 1, alpha),
            compute_drift_margin(pseudo_values, alpha) ** 2,
            min_margin**2,
        )

        total = period
        markets = np.nan
        if self.is_random_sample:
            variance = self._compute_between_market_variance(market_values[:, 0])
            degrees_of_freedom = max(1 / np.sum(self.weights**2) - 1, 1)
            market_alpha = MARKET_ALPHA_FRACTION * alpha
            markets = _compute_squared_margin(variance, degrees_of_freedom, market_alpha)
            # Idiosyncratic noise is counted in both the time and the market component.
            variance = np.sum(block_influences**2) * block_count / (block_count - 1)
            overlap = _compute_squared_margin(variance, len(influences) * (block_count - 1), alpha)
            total = max(period + markets - overlap, period, markets)

        seeds = 0.0
        overlap = 0.0
        for runs in groups:
            seed_count = runs.shape[1]
            # Independent seed effects are already part of the between-market variance.
            is_in_market_variance = has_independent_seeds and self.is_random_sample
            if seed_count == 1 or (is_in_market_variance and not self._has_seed_effect(runs)):
                continue
            seed_values = self.compute_mean(runs)
            variance = seed_values[:, 0].var(ddof=1) / seed_count
            seed_alpha = (1 - 2 / seed_count**2) * alpha
            seeds += _compute_squared_margin(variance, seed_count - 1, seed_alpha)
            # A run's bar-level noise is counted in both the time and the seed component.
            residuals = (seed_values - seed_values.mean(axis=0))[:, 1 + block_count :]
            variance = _compute_jackknife_variance(residuals).sum() / (seed_count - 1) / seed_count
            degrees_of_freedom = (seed_count - 1) * (residuals.shape[1] - 1)
            overlap += _compute_squared_margin(variance, degrees_of_freedom, alpha)
        total = max(total + seeds - overlap, total, seeds)
        return Margins(*np.sqrt([total, period, seeds, markets]).tolist())

    def compute_market_margins(self, values: FloatArray, alpha: float) -> FloatArray:
        """Compute each market's time margin from its replicates ``values`` (markets, replicates).

        Blocks without bars of a market are excluded. The margin is NaN with fewer than 3 blocks.
        """
        blocks = slice(1, 1 + self.block_count)
        has_bars = self._retained_fractions[:, blocks] < 1
        block_counts = np.where(has_bars.sum(axis=1) > 2, has_bars.sum(axis=1), np.nan)
        deviations = (values[:, blocks] - values[:, :1]) * has_bars
        variances = np.sum(deviations**2, axis=1) * (block_counts - 1) / block_counts
        return scipy.special.stdtrit(block_counts - 1, 1 - alpha / 2) * np.sqrt(variances)

    def _compute_between_market_variance(self, values: FloatArray) -> FloatArray:
        """Compute the variance of the weighted mean of ``values`` (..., markets)."""
        deviations = values - (values @ self.weights)[..., None]
        return _compute_jackknife_variance(deviations * self.weights / (1 - self.weights))

    def _has_seed_effect(self, runs: FloatArray) -> bool:
        """Return whether an F test detects a seed effect that is common to all markets."""
        residuals = (runs[..., 0] - runs[..., 0].mean(axis=1, keepdims=True)).T  # (seeds, markets)
        common_variance = np.sum((residuals @ self.weights) ** 2)
        residual_variance = self._compute_between_market_variance(residuals).sum()
        numerator_df = len(residuals) - 1
        denominator_df = numerator_df * (len(self.weights) - 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            f_statistic = common_variance / residual_variance
            p_value = scipy.special.fdtrc(numerator_df, denominator_df, f_statistic)
        return bool(p_value < COMMON_SEED_EFFECT_ALPHA)


def _estimate_design_effect(influences: FloatArray) -> float:
    """Estimate the variance inflation from correlation in ``influences`` (markets, subblocks)."""
    independent_variance = np.sum(influences**2)
    if not independent_variance > 1e-24:
        return float(len(influences))
    clustered_variance = np.sum(influences.sum(axis=0) ** 2)
    return float(np.clip(clustered_variance / independent_variance, 1, len(influences)))


def _compute_jackknife_variance(replicates: FloatArray) -> FloatArray:
    return (replicates.shape[-1] - 1) * replicates.var(axis=-1)


def _compute_squared_margin(
    variance: float | FloatArray, degrees_of_freedom: float, alpha: float
) -> float:
    return float(scipy.special.stdtrit(degrees_of_freedom, 1 - alpha / 2) ** 2 * variance)
