"""The metric definitions. Each is a column of metrics.csv."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from tsablate.arrays import BoolArray, FloatArray
from tsablate.backtest.annualisation import compute_annual_sharpe
from tsablate.backtest.portfolio import Portfolio
from tsablate.backtest.position_rules import predict_up
from tsablate.errors import ConfigError
from tsablate.evaluation.inference.jackknife import Jackknife
from tsablate.evaluation.metrics.runs import MarketRuns, ScoredPredictions, iter_backtests

# Below this standard deviation, nearly all probabilities lie within 0.01 of their mean.
NEARLY_CONSTANT_STD = 0.005


@dataclass(frozen=True)
class Metric:
    """The definition of one metric.

    Attributes
    ----------
    name
        The column name.
    label
        The name for display.
    compute
        Takes a `Portfolio` for a trading metric, else `ScoredPredictions`. NaN means undefined.
    source
        The input: predicted classes, probabilities, or the name of a portfolio of `RunBacktest`.
    unit
        A ``share`` is formatted in percent. Differences in a ``share`` or a ``score`` are in
        percentage points. ``wealth`` is a return, compared as log final wealth.
    decimals
        The precision for display.
    lower_is_better
        Whether a decrease is an improvement.
    compute_replicates
        Takes the input of ``compute`` and a `Jackknife`. Without it, the metric is not compared.
    verdict
        The condition under which a compared metric has a verdict in addition to its interval.
    equivalence
        The default equivalence margin: the largest difference that is negligible.
    compute_resolution
        Takes the labels, and returns the largest effect of one prediction on the metric.
    """

    name: str
    label: str
    compute: Callable[[Any], float]
    source: Literal["classes", "probabilities", "net", "gross", "buy_and_hold"]
    unit: Literal["share", "score", "wealth", "number"] = "share"
    decimals: int = 1
    lower_is_better: bool = False
    compute_replicates: Callable[[Any, Jackknife], FloatArray] | None = None
    verdict: Literal["always", "if imbalanced", "never"] = "always"
    equivalence: float = 0.005
    compute_resolution: Callable[[BoolArray], float] | None = None

    @property
    def is_trading(self) -> bool:
        """Whether the metric is computed from a backtest."""
        return self.source not in ("classes", "probabilities")

    @property
    def heading(self) -> str:
        """The label with an initial capital."""
        return self.label[0].upper() + self.label[1:]


def _define_recall(
    name: str, label: str, *selectors: Callable[[BoolArray], BoolArray], **options: Any
) -> Metric:
    """Define the mean hit rate over the bar masks that ``selectors`` compute from the labels."""

    def compute_mean_rate(scored: ScoredPredictions, count: Callable[[BoolArray], Any]) -> Any:
        is_correct = scored.y_pred == scored.y_true
        masks = [select(scored.y_true) for select in selectors]
        rates = [np.divide(count(is_correct & mask), count(mask)) for mask in masks]
        return np.mean(rates, axis=0)

    def compute_resolution(y_true: BoolArray) -> float:
        return max(1 / select(y_true).sum() for select in selectors) / len(selectors)

    return Metric(
        name,
        label,
        lambda scored: float(compute_mean_rate(scored, np.count_nonzero)),
        "classes",
        compute_replicates=lambda scored, jackknife: compute_mean_rate(
            scored, jackknife.compute_sums
        ),
        compute_resolution=compute_resolution,
        **options,
    )


def _compute_precision_replicates(scored: ScoredPredictions, jackknife: Jackknife) -> FloatArray:
    # A first-order approximation, which avoids a pass over the ranking for each replicate.
    influences = scored.ranking.compute_precision_influences()
    shifts = jackknife.compute_means(influences) * len(scored.p)
    has_positives = jackknife.compute_sums(scored.y_true) > 0
    return np.where(has_positives, scored.ranking.compute_average_precision() + shifts, np.nan)


def _compute_wealth_replicates(portfolio: Portfolio, jackknife: Jackknife) -> FloatArray:
    return jackknife.compute_means(portfolio.log_returns) * len(portfolio.log_returns)


def _compute_sharpe_replicates(portfolio: Portfolio, jackknife: Jackknife) -> FloatArray:
    returns = np.expm1(portfolio.log_returns)
    counts = jackknife.counts
    means = jackknife.compute_means(returns)
    variances = (jackknife.compute_means(returns**2) - means**2) * counts / (counts - 1)
    sharpes = compute_annual_sharpe(means, np.sqrt(variances), portfolio.calendar.bars_per_year)
    # Raw moments lose precision near zero variance, so `Portfolio.sharpe` detects constant returns.
    return sharpes if np.isfinite(portfolio.sharpe) else np.full_like(sharpes, np.nan)


def _define_trading(name: str, label: str, source: Any, attribute: str, **options: Any) -> Metric:
    """Define a metric that is an ``attribute`` of the `Portfolio` named by ``source``."""
    return Metric(name, label, attrgetter(attribute), source, **options)


_define_return = partial(_define_trading, attribute="total_return", unit="wealth", equivalence=0.01)
_define_sharpe = partial(
    _define_trading, attribute="sharpe", unit="number", decimals=2, equivalence=0.1
)
_define_drawdown = partial(_define_trading, attribute="max_drawdown", lower_is_better=True)
_define_net_number = partial(_define_trading, source="net", unit="number")
_define_probabilistic = partial(Metric, source="probabilities", unit="number", decimals=4)
_select_up = np.asarray
_select_down = np.logical_not

_DEFINITIONS = (
    _define_recall("accuracy", "accuracy", np.ones_like, decimals=2),
    _define_recall("balanced_accuracy", "balanced accuracy", _select_up, _select_down, decimals=2),
    _define_recall("recall_up", "recall of up", _select_up, verdict="never"),
    _define_recall("recall_down", "recall of down", _select_down, verdict="never"),
    _define_probabilistic(
        "auc", "AUC", lambda scored: scored.ranking.compute_auc(), unit="score", decimals=3
    ),
    _define_probabilistic(
        "log_loss",
        "log loss",
        lambda scored: float(scored.log_losses.mean()),
        lower_is_better=True,
        equivalence=0.0005,
        compute_replicates=lambda scored, jackknife: jackknife.compute_means(scored.log_losses),
    ),
    _define_probabilistic(
        "pr_auc",
        "PR-AUC",
        lambda scored: scored.ranking.compute_average_precision(),
        unit="score",
        decimals=3,
        compute_replicates=_compute_precision_replicates,
        verdict="if imbalanced",
    ),
    _define_probabilistic(
        "brier", "Brier score", lambda scored: float(np.mean((scored.p - scored.y_true) ** 2))
    ),
    Metric("share_up", "share of up calls", lambda scored: float(scored.y_pred.mean()), "classes"),
    _define_probabilistic("p_std", "deviation of p", lambda scored: float(scored.p.std())),
    _define_probabilistic(
        "nearly_constant",
        "nearly constant",
        lambda scored: bool(scored.p.std() < NEARLY_CONSTANT_STD),
    ),
    _define_sharpe("sharpe", "net Sharpe", "net", compute_replicates=_compute_sharpe_replicates),
    _define_return(
        "gross_return", "gross return", "gross", compute_replicates=_compute_wealth_replicates
    ),
    _define_return(
        "total_return", "net return", "net", compute_replicates=_compute_wealth_replicates
    ),
    _define_drawdown("max_drawdown", "net drawdown", "net"),
    _define_trading("win_rate", "net win rate", "net", "win_rate"),
    _define_sharpe("gross_sharpe", "gross Sharpe", "gross"),
    _define_drawdown("gross_max_drawdown", "gross drawdown", "gross"),
    _define_trading("gross_win_rate", "gross win rate", "gross", "win_rate"),
    _define_net_number("trades", "trades", attribute="trade_count", decimals=0),
    _define_net_number("turnover", "turnover a year", attribute="turnover", decimals=0),
    _define_net_number("break_even_bps", "break-even cost (bp)", attribute="break_even_bps"),
    _define_trading("share_long", "time long", "net", "share_long", decimals=0),
    _define_trading("share_short", "time short", "net", "share_short", decimals=0),
    _define_return("buy_and_hold_return", "buy-and-hold return", "buy_and_hold"),
    _define_sharpe("buy_and_hold_sharpe", "buy-and-hold Sharpe", "buy_and_hold"),
    _define_drawdown("buy_and_hold_max_drawdown", "buy-and-hold drawdown", "buy_and_hold"),
)
METRICS = {metric.name: metric for metric in _DEFINITIONS}
COMPARED_METRICS = [metric for metric in _DEFINITIONS if metric.compute_replicates]
TESTED_METRICS = [metric for metric in COMPARED_METRICS if metric.verdict != "never"]
RETURN_METRICS = tuple(metric.name for metric in COMPARED_METRICS if metric.unit == "wealth")


def get_primary_metric(name: str) -> Metric:
    """Return the metric called ``name``, or raise `ConfigError` if it cannot have a verdict."""
    if METRICS.get(name) not in TESTED_METRICS:
        choices = ", ".join(metric.name for metric in TESTED_METRICS)
        raise ConfigError(f"primary_metric={name!r} is not one of {choices}")
    return METRICS[name]


def compute_prediction_metrics(predictions: ScoredPredictions) -> dict[str, float]:
    """Compute all classification metrics, by name. An undefined metric is NaN."""
    metrics = [metric for metric in _DEFINITIONS if not metric.is_trading]
    if not len(predictions.p):  # every bar is a tie
        return {metric.name: np.nan for metric in metrics} | {"nearly_constant": False}
    with np.errstate(invalid="ignore"):  # 0 / 0 gives NaN, as intended
        return {metric.name: metric.compute(predictions) for metric in metrics}


def compute_metric_rows(markets: Sequence[MarketRuns]) -> Iterator[dict[str, Any]]:
    """Yield all metrics of each seed of one version, over ``markets``. Undefined ones are NaN."""
    bar_counts = [int(runs.is_scored.sum()) for runs in markets]
    predictions_by_seed = zip(*(runs.iter_scored_predictions() for runs in markets), strict=True)
    seed_runs = zip(markets[0].seeds, predictions_by_seed, iter_backtests(markets), strict=True)
    for seed, predictions, backtest in seed_runs:
        market_metrics = list(map(compute_prediction_metrics, predictions))
        metrics = average_over_markets(market_metrics, bar_counts)
        for metric in _DEFINITIONS:
            if metric.is_trading:
                metrics[metric.name] = metric.compute(getattr(backtest, metric.source))
        yield {"seed": seed, **metrics, "test_bars": sum(bar_counts)}


def average_over_markets(
    market_metrics: Sequence[Mapping[str, float]], bar_counts: Sequence[int]
) -> dict[str, float]:
    """Average each metric over the markets in which it is defined.

    Scoring the concatenated rows instead would inflate the metrics of a version that only learns
    each market's base rate.

    Parameters
    ----------
    market_metrics
        Each market's values, by metric name.
    bar_counts
        Each market's number of scored bars, which is its weight.

    Returns
    -------
    dict
        The weighted means by metric name. A boolean metric is the weighted majority value.
    """
    values = np.array([list(metrics.values()) for metrics in market_metrics], float)
    weights = np.where(np.isnan(values), 0, np.array(bar_counts)[:, None])
    with np.errstate(invalid="ignore"):
        means = np.sum(np.nan_to_num(values) * (weights / weights.sum(axis=0)), axis=0).tolist()
    return {
        name: mean > 0.5 if isinstance(first_value, bool) else mean
        for (name, first_value), mean in zip(market_metrics[0].items(), means, strict=True)
    }


def score_probabilities(
    label: ArrayLike, p: ArrayLike, threshold: ArrayLike = 0.5, fold: ArrayLike = 0
) -> dict[str, float]:
    """Compute all classification metrics of one series of probabilities.

    Parameters
    ----------
    label
        (rows,): 1 for up, 0 for down, or NaN for a tie, which is not scored.
    p
        (rows,): the probabilities of up.
    threshold, fold
        The decision threshold and the fold number; each a scalar or (rows,).

    Returns
    -------
    dict
        The values by metric name.

    Raises
    ------
    ValueError
        If the shapes differ, a value is out of range, or every label is NaN.
    """
    labels = np.asarray(label, np.float32)
    p = np.asarray(p, dtype=float)
    if labels.ndim != 1 or labels.shape != p.shape or len(p) == 0:
        raise ValueError(f"expected one probability per label, got {p.shape} for {labels.shape}")
    is_tie = np.isnan(labels)
    if is_tie.all() or not np.all((is_tie | (labels == 1) | (labels == 0)) & (p >= 0) & (p <= 1)):
        raise ValueError("labels must be 0, 1 or NaN (not all), and probabilities between 0 and 1")
    y_pred = predict_up(p, threshold)
    folds = np.broadcast_to(fold, p.shape)
    return compute_prediction_metrics(ScoredPredictions.from_labels(labels, p, y_pred, folds))
