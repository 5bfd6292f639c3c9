"""Compare versions: test each contrast in each metric, adjusting for multiple comparisons."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from tsablate.errors import ConfigError
from tsablate.evaluation.contrasts import Contrast, InferenceConfig
from tsablate.evaluation.explanations import Explainer
from tsablate.evaluation.inference.estimation import Estimate, Verdict, estimate_contrast
from tsablate.evaluation.metrics.evaluation import Evaluation
from tsablate.evaluation.metrics.registry import COMPARED_METRICS, Metric, get_primary_metric
from tsablate.evaluation.results import Comparison, ComparisonKey, Family, MetricResult

FAMILY_ERROR_RATE = 0.05
MIN_IMBALANCE_RATIO = 1.5  # of the majority class to the minority class

ContrastWeights = Mapping[ComparisonKey, Mapping[str, float]]  # by contrast, then by version


def compare_pairs(
    evaluation: Evaluation, pairs: Sequence[tuple[str, str]], config: InferenceConfig
) -> tuple[Comparison, ...]:
    """Test the difference between each version and its baseline.

    Parameters
    ----------
    evaluation
        The runs of all versions in ``pairs``.
    pairs
        ``(version, baseline)`` names. A difference is the version minus the baseline.
    config
        The settings of the tests.

    Returns
    -------
    tuple of Comparison
        One for each pair, as from `evaluate_contrasts`.

    Raises
    ------
    ConfigError
        If a pair names the same version twice.
    """
    contrasts = {}
    for version, baseline in pairs:
        if version == baseline:
            raise ConfigError(f"'{version}' is compared with itself: use a different baseline")
        contrasts[ComparisonKey(version=version, baseline=baseline)] = {version: 1, baseline: -1}
    return evaluate_contrasts(evaluation, contrasts, config)


def evaluate_contrasts(
    evaluation: Evaluation, contrasts: ContrastWeights, config: InferenceConfig
) -> tuple[Comparison, ...]:
    """Estimate and test each contrast in every compared metric.

    The 95% intervals are Bonferroni-adjusted over all contrasts and the metrics of one family.

    Parameters
    ----------
    evaluation
        The runs of all versions in ``contrasts``.
    contrasts
        Each contrast's weights by version, which sum to zero.
    config
        The settings of the tests.

    Returns
    -------
    tuple of Comparison
        One for each contrast, in order.
    """
    versions = {version for weights in contrasts.values() for version in weights}
    families = _group_metrics(evaluation, versions, get_primary_metric(config.primary_metric))
    comparisons = []
    for key, weights in contrasts.items():
        contrast = Contrast(evaluation, weights, config)
        results = {}
        for family, metrics in families.items():
            alpha = FAMILY_ERROR_RATE / (len(contrasts) * len(metrics))
            for metric in metrics:
                result, estimate = _test_metric(key, contrast, metric, family, alpha)
                results[metric.name] = result
                if family == "primary":
                    market_effects = estimate.by_market
        comparisons.append(
            Comparison(
                **vars(key),
                results=results,
                labels_differ=contrast.labels_differ,
                by_market=market_effects,
            )
        )
    return tuple(comparisons)


def _group_metrics(
    evaluation: Evaluation, versions: Collection[str], primary_metric: Metric
) -> dict[Family, list[Metric]]:
    is_imbalanced = any(_has_imbalanced_labels(evaluation, version) for version in versions)
    conditions = ("always", "if imbalanced") if is_imbalanced else ("always",)
    tested_metrics = [metric for metric in COMPARED_METRICS if metric.verdict in conditions]
    return {
        "primary": [primary_metric],
        "exploratory": [metric for metric in tested_metrics if metric != primary_metric],
        "descriptive": [metric for metric in COMPARED_METRICS if metric.verdict == "never"],
    }


def _has_imbalanced_labels(evaluation: Evaluation, version: str) -> bool:
    markets = evaluation.versions[version].values()
    y_true = np.hstack([runs.y_true[runs.is_scored] for runs in markets])
    up_rate = float(y_true.mean()) if len(y_true) else 0.5
    return max(up_rate, 1 - up_rate) >= MIN_IMBALANCE_RATIO * min(up_rate, 1 - up_rate)


def _test_metric(
    key: ComparisonKey, contrast: Contrast, metric: Metric, family: Family, alpha: float
) -> tuple[MetricResult, Estimate]:
    equivalence = metric.equivalence
    if family == "primary" and contrast.config.equivalence is not None:
        equivalence = contrast.config.equivalence
    elif metric.unit == "wealth":  # prorate the margin for a test period shorter than one year
        equivalence *= min(contrast.duration_years, 1)

    if sample := contrast.build_sample(metric):
        estimate = estimate_contrast(sample, alpha)
    else:
        estimate = Estimate(np.nan, no_interval_causes=("no_common_bars",))
    verdict: Verdict = ""
    if family != "descriptive":
        verdict = estimate.get_verdict(equivalence, metric.lower_is_better)

    explainer = Explainer(contrast, metric, sample, estimate, key.kind == "interaction")
    remedy = ""
    if verdict == "inconclusive" and not estimate.no_interval_causes:
        remedy = explainer.describe_required_sample(equivalence, alpha)
    result = MetricResult(
        metric=metric.name,
        difference=estimate.difference,
        low=estimate.low,
        high=estimate.high,
        verdict=verdict,
        reason=explainer.describe_verdict(verdict, equivalence, remedy),
        family=family,
        period_margin=estimate.margins.period,
        seed_margin=estimate.margins.seeds,
        test_bars=contrast.count_bars(metric),
        markets=len(estimate.by_market),
        same_sign=sum(effect.difference * estimate.difference > 0 for effect in estimate.by_market),
        market_margin=estimate.margins.markets,
        left_out=explainer.describe_exclusions() if estimate.by_market else "",
        remedy=remedy,
    )
    return result, estimate
