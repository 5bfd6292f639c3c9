import numpy as np
import pytest
from scipy import stats

from tsablate.evaluation.inference.drift import (
    PRIOR,
    TIME_CONSTANTS,
    VARIANCE_RATIOS,
    compute_drift_margin,
)
from tsablate.evaluation.inference.jackknife import build_jackknives
from tsablate.evaluation.inference.margins import MarketPool

JACKKNIFE = build_jackknives([np.arange(960)], 1)[0]


def compute_margins(*groups):
    groups = [JACKKNIFE.compute_means(values)[None] for values in groups]
    return MarketPool(JACKKNIFE.counts[None], has_equal_weights=False).compute_margins(
        groups, 0.05, np.zeros(1)
    )


def compute_t_margin(values):
    return stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def compute_seed_margin(values):
    alpha = 0.05 * (1 - 2 / len(values) ** 2)
    return stats.t.ppf(1 - alpha / 2, len(values) - 1) * stats.sem(values)


def test_a_mean_agrees_with_the_analysis_of_variance():
    rng = np.random.default_rng(0)
    block_effects = np.repeat(rng.normal(size=12), 80)
    values = rng.normal(size=(5, 960)) + 0.3 * rng.normal(size=(5, 1)) + 0.3 * block_effects
    subblocks = values.reshape(5, 96, 10).mean(axis=2)
    blocks = values.mean(axis=0).reshape(12, 80).mean(axis=1)
    residuals = (
        subblocks
        - subblocks.mean(axis=0)
        - subblocks.mean(axis=1, keepdims=True)
        + subblocks.mean()
    )
    period = max(compute_t_margin(blocks), compute_drift_margin(subblocks.mean(axis=0), 0.05))
    seeds = compute_seed_margin(values.mean(axis=1))
    overlap = stats.t.ppf(0.975, 380) ** 2 * np.sum(residuals**2) / 380 / 480
    result = compute_margins(values)
    assert (result.period, result.seeds) == pytest.approx((period, seeds))
    assert result.total == pytest.approx(np.sqrt(period**2 + seeds**2 - overlap))


@pytest.mark.parametrize("random_walk_scale", [0, 0.5])
def test_drift_margin_agrees_with_generalised_least_squares(random_walk_scale):
    rng, steps = np.random.default_rng(0), np.arange(48)
    subblocks = rng.normal(size=48) + random_walk_scale * rng.normal(size=48).cumsum()
    weights, standard_errors = [], []
    for time_constant in TIME_CONSTANTS:
        for variance_ratio, prior in zip(VARIANCE_RATIOS, PRIOR, strict=True):
            correlations = np.exp(-abs(steps - steps[:, None]) / (48 * time_constant))
            covariance = np.eye(48) + variance_ratio * correlations
            inverse = np.linalg.inv(covariance)
            residuals = subblocks - (inverse @ subblocks).sum() / inverse.sum()
            sum_of_squares = residuals @ inverse @ residuals
            weights.append(
                prior / np.sqrt(np.linalg.det(covariance) * inverse.sum() * sum_of_squares**47)
            )
            standard_errors.append(np.sqrt(sum_of_squares / 47 * covariance.mean()))
    tail_probabilities = 2 * stats.t.sf(
        compute_drift_margin(subblocks, 0.05) / np.array(standard_errors), 47
    )
    assert np.average(tail_probabilities, weights=weights) == pytest.approx(0.05)
    max_ratio = stats.t.ppf(0.9995, 5) / stats.t.ppf(0.975, 5)
    assert (
        1.5
        < compute_drift_margin(subblocks, 0.001) / compute_drift_margin(subblocks, 0.05)
        <= max_ratio + 1e-9
    )


def test_total_margin_is_at_least_the_block_and_the_seed_margin():
    for seed in range(30):
        values = np.random.default_rng(seed).normal(size=(8, 960))
        blocks = values.mean(axis=0).reshape(12, 80).mean(axis=1)
        min_margin = max(compute_t_margin(blocks), compute_t_margin(values.mean(axis=1)))
        assert compute_margins(values).total >= min_margin - 1e-12


def test_unpaired_groups_add_their_seed_margins_in_quadrature():
    three, two = np.array([1.0, 2, 4]), np.array([0.0, 1])
    result = compute_margins(*(np.tile(seeds[:, None], 960) for seeds in (three, two)))
    assert result.total == pytest.approx(
        np.hypot(compute_seed_margin(three), compute_seed_margin(two))
    )


def test_each_bar_counts_once_with_fewer_bars_than_subblocks():
    assert build_jackknives([np.arange(3)], 1)[0].compute_sums(np.array([1.0, 10, 100]))[0] == 111


@pytest.mark.parametrize(
    ("bar_count", "horizon", "blocks"), [(10_000, 1, 12), (55, 1, 5), (1000, 24, 4)]
)
def test_block_count_depends_on_the_bar_count_and_horizon(bar_count, horizon, blocks):
    assert len(build_jackknives([np.arange(bar_count)], horizon)[0].edges) == 8 * blocks + 1
