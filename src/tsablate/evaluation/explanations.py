"""The text fields of a result: the ``reason``, ``remedy`` and ``left_out`` columns."""

import math
from dataclasses import dataclass

import numpy as np

from tsablate.evaluation.contrasts import Contrast
from tsablate.evaluation.inference.estimation import ContrastSample, Estimate, NoIntervalCause, Term
from tsablate.evaluation.inference.margins import MIN_SAMPLED_MARKETS
from tsablate.evaluation.metrics.formatting import format_metric_difference
from tsablate.evaluation.metrics.registry import Metric
from tsablate.evaluation.results import Verdict
from tsablate.text_formatting import format_count, format_truncated_list

_RUIN_CONSEQUENCES = {
    "markets": "Those markets are left out.",
    "seeds": "Those seeds are left out.",
    "all": "That leaves no wealth or risk to compare.",
}
_METRIC_INPUTS = {"classes": "up and down calls", "probabilities": "probabilities"}


@dataclass(frozen=True)
class Explainer:
    """Formats the estimate of one contrast in one metric as sentences."""

    contrast: Contrast
    metric: Metric
    sample: ContrastSample | None  # None with fewer than 2 common bars
    estimate: Estimate
    is_interaction: bool

    def describe_verdict(self, verdict: Verdict, equivalence: float, remedy: str) -> str:
        """Return the ``reason`` column. ``remedy`` is from `describe_required_sample`."""
        contrast = self.contrast
        if causes := self.estimate.no_interval_causes:
            sentences = [self._describe_no_interval(cause) for cause in causes]
        elif self.estimate.is_identical:
            sentences = [self._describe_identity()]
        else:
            sentences = [self._describe_interval(verdict, equivalence), remedy]
        if self.estimate.by_market:
            sentences.append(self.describe_exclusions())
        if 0 < contrast.bar_count < contrast.max_version_bar_count:
            sentences.append(
                f"The test periods differ: compared on the {contrast.bar_count:,} common bars."
            )
        if contrast.seeds_differ:
            sentences.append("The seeds differ, so runs are not paired by seed.")
        return " ".join(filter(None, sentences))

    def describe_required_sample(self, equivalence: float, alpha: float) -> str:
        """Return the ``remedy`` column: the largest variance component and the required sample.

        For an unchanged difference, that sample's ``1 - alpha`` interval would exclude 0 or
        lie within ±``equivalence``.
        """
        estimate = self.estimate
        margins = estimate.margins
        magnitude = abs(estimate.difference)
        if any(estimate.ruin_penalties) and magnitude > margins.total:
            return "The survivors alone would decide it, but the ruined runs count the other way."
        data_component = "markets" if margins.markets > margins.period else "test period"
        component = "seeds" if margins.seeds > margins.data else data_component
        summary = f"Most of the doubt comes from the {component}."
        target_margin = max(magnitude, equivalence - magnitude)
        if not target_margin > 0:  # no sample is large enough
            return summary
        requirements = []
        if margins.seeds > margins.data:
            seed_count = max(map(len, self.contrast.seeds.values()))
            required_count = margins.estimate_seed_count(target_margin, alpha, seed_count)
            requirements.append(format_count(required_count, "seed"))
        if (data_multiple := margins.estimate_data_multiple(target_margin)) > 1:
            market_count = _round_up(data_multiple * len(estimate.by_market))
            requirements.append(format_count(market_count, "unrelated market"))
            if data_component != "markets":
                bar_count = _round_up(data_multiple * self.contrast.bar_count)
                requirements[-1] += f" or {bar_count:,} test bars"
        return f"{summary} To decide it would take about {', and '.join(requirements)}."

    def describe_exclusions(self) -> str:
        """Return the ``left_out`` column: the runs that are ruined or have an undefined metric."""
        sample = self.sample
        selection = self.estimate.selection
        assert sample is not None and selection is not None
        sentences = []
        if ruined_terms := [term for term in sample.terms if term.replicates.is_ruined.any()]:
            ruins = "; ".join(_describe_ruin(term, sample) for term in ruined_terms)
            sentences.append(f"Ruin: {ruins}. {_RUIN_CONSEQUENCES[selection.excluded_by_ruin]}")
        if selection.undefined_markets:
            runs = format_truncated_list(selection.undefined_versions)
            if len(selection.undefined_markets) < len(sample.markets):
                runs += f" in {format_truncated_list(selection.undefined_markets)}, left out"
            requirement, advice = _describe_requirement(self.metric)
            sentences.append(
                f"Undefined for a run of {runs}: this metric needs {requirement}. {advice}"
            )
        return " ".join(sentences)

    def _describe_interval(self, verdict: Verdict, equivalence: float) -> str:
        name = self.metric.name
        low = format_metric_difference(self.estimate.low, name, with_unit=False)
        high = format_metric_difference(self.estimate.high, name)
        difference = format_metric_difference(self.estimate.difference, name)
        if self.metric.unit == "wealth":
            difference = f"Final wealth {difference}"
        if verdict == "inconclusive":
            return f"{difference}, but anything from {low} to {high} is still possible."
        if verdict == "equivalent":
            limit = format_metric_difference(equivalence, name).lstrip("+")
            conclusion = f"Any difference is within {limit} either way, too small to matter."
        elif not verdict:
            conclusion = "No verdict: one class's recall can be traded for the other's."
        elif self.is_interaction:
            conclusion = f"Together the changes do {verdict} than their separate effects add up to."
        else:
            markets = ", the markets" if self.estimate.margins.markets >= 0 else ""
            conclusion = (
                f"That is more than the luck of the test period{markets} and the seeds explains."
            )
        return f"{difference} (from {low} to {high}). {conclusion}"

    def _describe_identity(self) -> str:
        if self.is_interaction:
            return "One of the changes alters nothing that this metric depends on."
        if self.contrast.is_identical:
            return "The predictions are the same on every bar."
        inputs = _METRIC_INPUTS.get(self.metric.source, "positions")
        return f"The {inputs} are the same on every bar, though the versions differ otherwise."

    def _describe_no_interval(self, cause: NoIntervalCause) -> str:
        if self.sample is None:
            return "The versions have fewer than 2 test bars in common."
        if cause == "no_valid_runs":
            return self.describe_exclusions()
        if cause == "labels_differ":
            return (
                "The labels differ, and one may simply be easier to predict: only the trading "
                "metrics can say which version is better."
            )
        if cause == "too_few_bars":
            bars = format_count(int(self.sample.counts[:, 0].max()), "test bar")
            return (
                f"Only {bars}: an interval needs at least {self.sample.required_bar_count}. Use "
                "more bars, or a larger split.test in a study."
            )
        if cause == "one_block":
            requirement, advice = _describe_requirement(self.metric)
            return (
                f"Only one block of the test period has {requirement}: an interval needs more. "
                f"{advice}"
            )
        return self._describe_single_seeds()

    def _describe_single_seeds(self) -> str:
        terms = self.estimate.single_seed_terms
        sentences = []
        if versions := [term.version for term in terms if len(term.seeds) > 1]:
            sentences.append(
                f"Ruin leaves only one seed of {' and '.join(versions)}, and an interval "
                "needs two. Use backtest.positions=long_flat, or judge by accuracy or log_loss."
            )
        if versions := [term.version for term in terms if len(term.seeds) == 1]:
            sentences.append(
                f"Only one seed of {' and '.join(versions)}: the seed's luck cannot be "
                "told from a real effect. Run at least 3 seeds. One is enough only for an untuned "
                f"version with pooling=separate on {MIN_SAMPLED_MARKETS} or more markets, or "
                "for another program's predictions that are named in deterministic."
            )
        return " ".join(sentences)


def _describe_ruin(term: Term, sample: ContrastSample) -> str:
    is_ruined = term.replicates.is_ruined
    text = f"version {term.version} lost all its equity"
    if len(term.seeds) > 1:
        text += f" with {is_ruined.any(axis=0).sum()} of {len(term.seeds)} seeds"
    if len(sample.markets) > 1:
        markets = np.array(sample.markets)[is_ruined.any(axis=1)].tolist()
        text += f" in {format_truncated_list(markets)}"
    return text


def _describe_requirement(metric: Metric) -> tuple[str, str]:
    """Return the condition under which ``metric`` is defined, and advice for satisfying it."""
    if metric.is_trading:
        return "returns that vary", (
            "Returns are constant while no position is held: judge by total_return, or trade more "
            "often with a lower backtest.enter or backtest.positions=long_short."
        )
    return (
        "bars of each class it scores",
        "Use a longer test period or a lower label.min_move, or judge by accuracy.",
    )


def _round_up(count: float) -> int:
    """Round ``count`` up to two significant digits."""
    step = 10 ** max(int(math.log10(count)) - 1, 0)
    return step * math.ceil(count / step)
