"""The typed results of comparisons, and their conversion to and from tables."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Literal, Self

import pandas as pd

from tsablate.evaluation.inference.estimation import MarketEffect, Verdict
from tsablate.evaluation.metrics.formatting import format_metric_difference

Family = Literal["primary", "exploratory", "descriptive"]
_OPPOSITE_VERDICTS: dict[Verdict, Verdict] = {"better": "worse", "worse": "better"}


@dataclass(frozen=True)
class MetricResult:
    """One metric of one comparison. The field names are the columns of comparisons.csv.

    For a return metric, the difference and its bounds are in log final wealth.
    """

    metric: str
    difference: float
    low: float
    high: float
    verdict: Verdict
    reason: str
    family: Family
    period_margin: float
    seed_margin: float
    test_bars: int
    markets: int  # the number included in the estimate
    same_sign: int  # the number of markets whose difference has the sign of the pooled difference
    market_margin: float  # NaN if there are too few markets to estimate their variance
    left_out: str  # describes the excluded markets or seeds, if any
    remedy: str  # describes the sample size required for a conclusive verdict

    @property
    def has_interval(self) -> bool:
        """Whether both confidence bounds are finite."""
        return math.isfinite(self.low) and math.isfinite(self.high)

    @property
    def is_significant(self) -> bool:
        """Whether the verdict is ``better`` or ``worse``."""
        return self.verdict in _OPPOSITE_VERDICTS

    @property
    def difference_text(self) -> str:
        """The formatted difference, with its unit."""
        return format_metric_difference(self.difference, self.metric)

    @property
    def interval_text(self) -> str:
        """The formatted confidence interval, without a unit."""
        if not self.has_interval:
            return "no interval"
        low = format_metric_difference(self.low, self.metric, with_unit=False)
        high = format_metric_difference(self.high, self.metric, with_unit=False)
        return f"{low} to {high}"

    def __str__(self) -> str:
        prefix = "95% interval " if self.has_interval else ""
        return f"{self.difference_text} ({prefix}{self.interval_text})"

    def swap_versions(self) -> Self:
        """Return baseline minus version, with ``reason`` cleared if `has_interval`."""
        return replace(
            _negate_interval(self),
            verdict=_OPPOSITE_VERDICTS.get(self.verdict, self.verdict),
            reason="" if self.has_interval else self.reason,
        )


@dataclass(frozen=True)
class ComparisonKey:
    """Identifies a pair of versions or a factorial effect.

    For a main effect, ``version`` and ``baseline`` are one pair that differs in that factor only.
    """

    kind: Literal["pair", "main", "interaction"] = "pair"
    effect: str = ""
    version: str = ""
    baseline: str = ""

    @property
    def title(self) -> str:
        """The effect's name, or else the names of both versions."""
        return self.effect or f"{self.version} against {self.baseline}"


@dataclass(frozen=True, kw_only=True)
class Comparison(ComparisonKey):
    """The results of one contrast in all compared metrics."""

    results: Mapping[str, MetricResult]  # by metric name
    labels_differ: bool
    by_market: tuple[MarketEffect, ...] = ()  # in the primary metric

    @property
    def primary(self) -> MetricResult:
        """The result in the primary metric."""
        return next(result for result in self.results.values() if result.family == "primary")

    def swap_versions(self) -> Self:
        """Return the comparison of the baseline against the version."""
        return replace(
            self,
            effect=f"the reverse of {self.effect}" if self.effect else "",
            version=self.baseline,
            baseline=self.version,
            results={metric: result.swap_versions() for metric, result in self.results.items()},
            by_market=tuple(map(_negate_interval, self.by_market)),
        )


_RESULT_COLUMNS = [field.name for field in fields(MetricResult)]
_KEY_COLUMNS = [field.name for field in fields(ComparisonKey)]


def to_comparison_table(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """Convert to a row for each comparison and metric, as in comparisons.csv and effects.csv."""
    has_effects = any(comparison.effect for comparison in comparisons)
    key_columns = _KEY_COLUMNS if has_effects else ["version", "baseline"]
    rows = [
        vars(comparison) | asdict(result) | {"primary": result.family == "primary"}
        for comparison in comparisons
        for result in comparison.results.values()
    ]
    columns = [*key_columns, "metric", "primary", *_RESULT_COLUMNS[1:], "labels_differ"]
    # The dtype keeps table[table["primary"]] a row selection when the table is empty.
    return pd.DataFrame(rows, columns=columns).astype({"primary": bool})


def to_market_table(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """Convert to a row for each comparison and market, in the primary metric."""
    return pd.DataFrame(
        {name: getattr(comparison, name) for name in _KEY_COLUMNS}
        | {"metric": comparison.primary.metric, **vars(effect)}
        for comparison in comparisons
        for effect in comparison.by_market
    )


def from_comparison_table(
    table: pd.DataFrame, markets: pd.DataFrame | None = None
) -> tuple[Comparison, ...]:
    """Rebuild the comparisons from their tables.

    Parameters
    ----------
    table
        As from `to_comparison_table`.
    markets
        As from `to_market_table`. Without it, ``by_market`` is empty.

    Returns
    -------
    tuple of Comparison
        In the order of ``table``.
    """
    market_rows = _group_rows(pd.DataFrame() if markets is None else markets)
    return tuple(
        Comparison(
            **vars(key),
            results={row["metric"]: _from_row(MetricResult, row) for row in rows},
            labels_differ=rows[-1]["labels_differ"],
            by_market=tuple(_from_row(MarketEffect, row) for row in market_rows[key]),
        )
        for key, rows in _group_rows(table).items()
    )


def _group_rows(table: pd.DataFrame) -> defaultdict[ComparisonKey, list[dict[str, Any]]]:
    groups = defaultdict(list)
    for row in table.to_dict("records"):
        groups[_from_row(ComparisonKey, row)].append(row)
    return groups


def _from_row(cls: Any, row: Mapping[str, Any]) -> Any:
    return cls(**{field.name: row[field.name] for field in fields(cls) if field.name in row})


def _negate_interval(result: Any) -> Any:
    return replace(result, difference=-result.difference, low=-result.high, high=-result.low)
