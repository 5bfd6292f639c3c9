"""Per-market results and text that the report and the terminal summary share."""

from dataclasses import replace

from tsablate.evaluation.results import Comparison, MarketEffect, MetricResult
from tsablate.study.summaries import has_sign_agreement

PORTFOLIO_NOTE = (
    "Trading figures are the portfolio's, which starts with an equal share in each market; "
    "verdicts on return and Sharpe are for a typical market."
)
MARKET_INTERVAL_NOTE = "A market's own interval is for its test period only, and uncorrected."


def describe_sign_agreement(result: MetricResult) -> str:
    """Describe how many markets have the pooled difference's sign, or return "" if undefined."""
    if not has_sign_agreement(result):
        return ""
    return f"same sign in {result.same_sign:,} of {result.markets:,} markets"


def list_market_results(
    comparison: Comparison, max_count: int
) -> list[tuple[MarketEffect, MetricResult]]:
    """List the per-market effects by descending difference, each with a result for formatting.

    If there are more than ``max_count`` markets, keep the highest and lowest ``max_count / 2``.
    """
    effects = sorted(comparison.by_market, key=lambda effect: -effect.difference)
    if len(effects) > max_count:
        del effects[max_count // 2 : -max_count // 2]
    template = replace(comparison.primary, verdict="")
    return [
        (effect, replace(template, difference=effect.difference, low=effect.low, high=effect.high))
        for effect in effects
    ]
