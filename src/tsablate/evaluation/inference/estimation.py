"""The point estimate and confidence interval of a contrast: a weighted sum of versions' metrics."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from tsablate.arrays import BoolArray, FloatArray
from tsablate.evaluation.inference.jackknife import MIN_BLOCK_HORIZONS, MIN_BLOCKS, MetricReplicates
from tsablate.evaluation.inference.margins import Margins, MarketPool

ROUNDING_TOLERANCE = 1e-12
MARKET_ALPHA = 0.05  # of a single market's interval, which has no verdict and is not adjusted
ZERO_MARGINS = Margins(0.0, 0.0, 0.0)

Verdict = Literal["better", "worse", "equivalent", "inconclusive", "identical", ""]
NoIntervalCause = Literal[
    "no_common_bars", "no_valid_runs", "labels_differ", "too_few_bars", "one_block", "one_seed"
]


@dataclass(frozen=True)
class Term:
    """One version's weight and replicates in a contrast."""

    version: str
    weight: float
    seeds: tuple[int, ...]
    replicates: MetricReplicates
    is_deterministic: bool
    has_independent_seeds: bool  # between markets


@dataclass(frozen=True)
class ContrastSample:
    """The replicates of one metric for all terms of a contrast, on the same bars."""

    terms: Sequence[Term]
    markets: Sequence[str]
    counts: FloatArray  # (markets, replicates): bar counts
    horizon: int  # of the labels, in bars
    has_equal_weights: bool  # for the markets, rather than weights by bar count
    max_range: float  # of the metric's values
    labels_differ: bool  # between the terms, in a metric that depends on the labels
    # Whether the terms cancel exactly, given whether any has a single seed. Lazily evaluated.
    is_identical: Callable[[bool], bool]

    @property
    def required_bar_count(self) -> int:
        """The number of bars that the longest market needs for an interval."""
        return MIN_BLOCKS * MIN_BLOCK_HORIZONS * self.horizon


@dataclass(frozen=True)
class RunSelection:
    """The runs included in an estimate: those that are not ruined and have a defined metric."""

    market_mask: BoolArray
    seed_masks: Sequence[BoolArray]  # for each term
    excluded_by_ruin: Literal["markets", "seeds", "all"]  # applies if any run is ruined
    undefined_markets: Sequence[str] = ()
    undefined_versions: Sequence[str] = ()


@dataclass(frozen=True)
class MarketEffect:
    """The difference in one market, with an unadjusted 95% interval from the time variance only."""

    market: str
    difference: float
    low: float
    high: float
    test_bars: int


@dataclass(frozen=True)
class Estimate:
    """The value of a contrast, with its confidence interval or the reasons it is undefined."""

    difference: float
    selection: RunSelection | None = None
    by_market: tuple[MarketEffect, ...] = ()
    margins: Margins = field(default_factory=Margins)
    no_interval_causes: tuple[NoIntervalCause, ...] = ()
    single_seed_terms: Sequence[Term] = ()  # those whose seed variance cannot be estimated
    is_identical: bool = False  # in all inputs of the metric
    ruin_penalties: tuple[float, float] = (0.0, 0.0)  # widen the lower and the upper bound
    max_magnitude: float = np.inf  # the upper bound of the contrast's absolute value

    @property
    def low(self) -> float:
        """The lower confidence bound, or NaN."""
        bound = self.difference - self.margins.total - self.ruin_penalties[0]
        return float(np.maximum(bound, -self.max_magnitude))

    @property
    def high(self) -> float:
        """The upper confidence bound, or NaN."""
        bound = self.difference + self.margins.total + self.ruin_penalties[1]
        return float(np.minimum(bound, self.max_magnitude))

    def get_verdict(self, equivalence: float, lower_is_better: bool) -> Verdict:
        """Return the verdict: whether the interval excludes 0 or lies within ±``equivalence``."""
        if self.is_identical:
            return "identical"
        if self.low > 0 or self.high < 0:  # false with a NaN margin
            return "better" if (self.difference > 0) != lower_is_better else "worse"
        is_equivalent = -equivalence <= self.low and self.high <= equivalence
        return "equivalent" if is_equivalent else "inconclusive"


def estimate_contrast(sample: ContrastSample, alpha: float) -> Estimate:
    """Estimate the contrast in ``sample`` with a ``1 - alpha`` confidence interval."""
    terms = sample.terms
    selection = _select_runs(sample)
    market_mask = selection.market_mask
    if not market_mask.any():
        if sample.is_identical(bool(_find_single_seed_terms(terms, selection, False))):
            return Estimate(0.0, margins=ZERO_MARGINS, is_identical=True)
        return Estimate(np.nan, selection, no_interval_causes=("no_valid_runs",))

    # Versions with the same seeds are paired; the others are independent samples.
    values_by_seeds: dict[tuple[int, ...], list[FloatArray]] = defaultdict(list)
    for term, seed_mask in zip(terms, selection.seed_masks, strict=True):
        values = term.replicates.values[market_mask][:, seed_mask]
        values_by_seeds[term.seeds].append(term.weight * values)
    groups = [np.sum(group, axis=0) for group in values_by_seeds.values()]
    pool = MarketPool(sample.counts[market_mask], sample.has_equal_weights)
    market_values = np.sum([runs.mean(axis=1) for runs in groups], axis=0)
    pooled_replicates = pool.compute_mean(market_values)
    difference = (
        float(pooled_replicates[0]) if abs(pooled_replicates[0]) > ROUNDING_TOLERANCE else 0.0
    )
    market_effects = _estimate_market_effects(sample, market_mask, market_values, pool)
    estimate = Estimate(difference, selection, market_effects)

    single_seed_terms = _find_single_seed_terms(terms, selection, pool.is_random_sample)
    if not difference and sample.is_identical(bool(single_seed_terms)):
        return replace(estimate, margins=ZERO_MARGINS, is_identical=True)
    if causes := _find_no_interval_causes(sample, pooled_replicates, bool(single_seed_terms)):
        return replace(estimate, no_interval_causes=causes, single_seed_terms=single_seed_terms)

    resolutions = [abs(term.weight) * term.replicates.resolution[market_mask] for term in terms]
    has_independent_seeds = all(t.is_deterministic or t.has_independent_seeds for t in terms)
    resolution = np.max(resolutions, axis=0)
    margins = pool.compute_margins(groups, alpha, resolution, has_independent_seeds)
    # Excluding ruined runs causes survivorship bias. The bounds therefore impute, for each one, the
    # largest absolute difference among the remaining markets, with the sign adverse to its version.
    max_effect = np.abs(market_values[:, 0]).max()
    positive_rate, negative_rate = _compute_excess_ruin_rates(terms, market_mask)
    lower_penalty = positive_rate * (max_effect + difference)
    upper_penalty = negative_rate * (max_effect - difference)
    return replace(
        estimate,
        margins=margins,
        ruin_penalties=(lower_penalty, upper_penalty),
        max_magnitude=sum(abs(term.weight) for term in terms) / 2 * sample.max_range,
    )


def _select_runs(sample: ContrastSample) -> RunSelection:
    """Exclude markets with a ruined run; if no market remains, exclude such seeds instead."""
    terms = sample.terms
    market_mask = ~np.any([term.replicates.is_ruined.any(axis=1) for term in terms], axis=0)
    excludes_seeds = not market_mask.any()
    masks_by_seeds = {term.seeds: np.ones(len(term.seeds), bool) for term in terms}
    if excludes_seeds:
        for term in terms:
            masks_by_seeds[term.seeds] &= ~term.replicates.is_ruined.any(axis=0)
    seed_masks = [masks_by_seeds[term.seeds] for term in terms]
    if not all(mask.any() for mask in seed_masks):
        return RunSelection(market_mask, seed_masks, "all")
    market_mask |= excludes_seeds
    undefined_by_version = {
        term.version: np.isnan(term.replicates.values[:, seed_mask, 0]).any(axis=1) & market_mask
        for term, seed_mask in zip(terms, seed_masks, strict=True)
    }
    is_undefined = np.any(list(undefined_by_version.values()), axis=0)
    return RunSelection(
        market_mask & ~is_undefined,
        seed_masks,
        "seeds" if excludes_seeds else "markets",
        undefined_markets=np.array(sample.markets)[is_undefined].tolist(),
        undefined_versions=[name for name, mask in undefined_by_version.items() if mask.any()],
    )


def _find_single_seed_terms(
    terms: Sequence[Term], selection: RunSelection, has_market_variance: bool
) -> list[Term]:
    """Find the terms whose seed variance cannot be estimated across seeds or across markets."""
    return [
        term
        for term, seed_mask in zip(terms, selection.seed_masks, strict=True)
        if seed_mask.sum() == 1
        and not term.is_deterministic
        and not (term.has_independent_seeds and has_market_variance)
    ]


def _find_no_interval_causes(
    sample: ContrastSample, pooled_replicates: FloatArray, has_single_seed: bool
) -> tuple[NoIntervalCause, ...]:
    if sample.labels_differ:
        return ("labels_differ",)
    causes: list[NoIntervalCause] = []
    if sample.counts[:, 0].max() < sample.required_bar_count:
        causes.append("too_few_bars")
    elif np.isnan(pooled_replicates).any():
        causes.append("one_block")
    if has_single_seed:
        causes.append("one_seed")
    return tuple(causes)


def _estimate_market_effects(
    sample: ContrastSample, market_mask: BoolArray, values: FloatArray, pool: MarketPool
) -> tuple[MarketEffect, ...]:
    markets = np.array(sample.markets)[market_mask]
    differences = values[:, 0]
    margins = pool.compute_market_margins(values, MARKET_ALPHA)
    bar_counts = sample.counts[market_mask, 0].astype(int)
    columns = (markets, differences, differences - margins, differences + margins, bar_counts)
    return tuple(map(MarketEffect, *(column.tolist() for column in columns)))


def _compute_excess_ruin_rates(
    terms: Sequence[Term], market_mask: BoolArray
) -> tuple[float, float]:
    """Compute the fractions of runs ruined only in positive terms, and only in negative terms."""
    positive_rates = [term.replicates.is_ruined.mean(axis=1) for term in terms if term.weight > 0]
    negative_rates = [term.replicates.is_ruined.mean(axis=1) for term in terms if term.weight <= 0]
    excess_rates = np.max(positive_rates, axis=0) - np.max(negative_rates, axis=0)
    if not market_mask.all():  # whole markets were excluded
        excess_rates = np.sign(excess_rates)
    return float(excess_rates.clip(0).mean()), float((-excess_rates).clip(0).mean())
