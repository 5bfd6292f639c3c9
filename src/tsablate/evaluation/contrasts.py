"""A contrast: versions on their common bars, with weights that sum to zero."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from tsablate.durations import DAY
from tsablate.evaluation.inference.estimation import ROUNDING_TOLERANCE, ContrastSample, Term
from tsablate.evaluation.metrics.evaluation import Evaluation
from tsablate.evaluation.metrics.registry import TESTED_METRICS, Metric


@dataclass(frozen=True)
class InferenceConfig:
    """The settings of the statistical tests, which are fixed before a study runs.

    Attributes
    ----------
    deterministic
        The versions whose predictions do not depend on the seed.
    separate
        The versions with one independently seeded model for each market.
    primary_metric
        The name of the metric that is the only member of the primary test family.
    equivalence
        The equivalence margin of the primary metric. None selects the metric's default.
    """

    deterministic: Collection[str] = ()
    separate: Collection[str] = ()
    primary_metric: str = "accuracy"
    equivalence: float | None = None


class Contrast:
    """A weighted sum of versions, such as the difference of a pair or a factorial effect."""

    def __init__(
        self, evaluation: Evaluation, weights: Mapping[str, float], config: InferenceConfig
    ) -> None:
        self._weights = weights
        self.config = config
        self._replicates = dict(zip(weights, evaluation.select_common_bars(weights), strict=True))
        self._first_version = next(iter(self._replicates.values()))
        self.seeds = {version: evaluation.get_seeds(version) for version in weights}
        self.bar_count = sum(len(runs.rows) for runs in self._first_version.markets.values())
        self.max_version_bar_count = max(
            sum(len(runs.rows) for runs in evaluation.versions[version].values())
            for version in weights
        )

    @cached_property
    def labels_differ(self) -> bool:
        """Whether any two versions have different labels on a common bar."""
        _, *others = self._replicates.values()
        return not all(
            self._first_version.has_equal(other, "y_true", "is_scored") for other in others
        )

    @property
    def seeds_differ(self) -> bool:
        """Whether any two versions with several seeds cannot be paired by seed."""
        return len({seeds for seeds in self.seeds.values() if len(seeds) > 1}) > 1

    @property
    def duration_years(self) -> float:
        """The mean length of the markets' test periods."""
        spans = [
            runs.prices.times[runs.rows[[0, -1]]] for runs in self._first_version.markets.values()
        ]
        return float(np.mean(np.diff(spans) / (365 * DAY).to_timedelta64())) if spans else 0.0

    @cached_property
    def is_identical(self) -> bool:
        """Whether the terms cancel in every tested metric."""
        return all(self._has_cancelling_terms(metric) for metric in TESTED_METRICS)

    def count_bars(self, metric: Metric) -> int:
        """Count the common bars that ``metric`` uses: only trading metrics include ties."""
        if metric.is_trading:
            return self.bar_count
        return sum(int(runs.is_scored.sum()) for runs in self._first_version.markets.values())

    def build_sample(self, metric: Metric) -> ContrastSample | None:
        """Collect the versions' replicates of ``metric``; None with fewer than 2 common bars."""
        if self.bar_count < 2:
            return None
        terms = [
            Term(
                version,
                weight,
                self.seeds[version],
                self._replicates[version][metric],
                is_deterministic=version in self.config.deterministic,
                has_independent_seeds=version in self.config.separate,
            )
            for version, weight in self._weights.items()
        ]
        return ContrastSample(
            terms,
            markets=list(self._first_version.markets),
            counts=self._first_version.count_bars(metric),
            horizon=self._first_version.horizon,
            # Return metrics weight all markets equally, regardless of their bar counts.
            has_equal_weights=metric.unit == "wealth",
            max_range=1 if metric.unit in ("share", "score") else np.inf,
            labels_differ=not metric.is_trading and self.labels_differ,
            is_identical=partial(self._is_identical_in, metric),
        )

    def _is_identical_in(self, metric: Metric, has_single_seed: bool) -> bool:
        # With a single seed, equal inputs may be due to chance, so all tested metrics must cancel.
        return self._has_cancelling_terms(metric) and (self.is_identical or not has_single_seed)

    def _has_cancelling_terms(self, metric: Metric) -> bool:
        """Return whether the weights sum to zero in each set of versions with equal inputs."""
        for replicates in self._replicates.values():
            total_weight = sum(
                self._weights[version]
                for version, other in self._replicates.items()
                if other is replicates or replicates.has_equal_inputs(other, metric)
            )
            if abs(total_weight) >= ROUNDING_TOLERANCE:
                return False
        return True
