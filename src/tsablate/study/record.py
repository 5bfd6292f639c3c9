"""The results of a finished study: the only input of the report, the terminal and MLflow."""
# ruff: noqa: RUF009 (_define_table returns a dataclass field)

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import pandas as pd

from tsablate.evaluation.results import Comparison, to_comparison_table, to_market_table
from tsablate.study.manifest import Manifest

ENSEMBLE = "(ensemble)"  # its name in the table `members`; no member can have this name


@dataclass(frozen=True)
class TableSchema:
    """A table's file type and fixed columns. Those of the metrics and members are not listed."""

    columns: Mapping[str, type]
    suffix: str = ".csv"

    @property
    def text_columns(self) -> list[str]:
        """The names of the columns that hold strings."""
        return [name for name, dtype in self.columns.items() if dtype is str]

    def build_table(self, rows: Iterable[Any]) -> pd.DataFrame:
        """Build a table from tuples in the order of ``columns``."""
        return pd.DataFrame(rows, columns=list(self.columns))


def _define_table(suffix: str, keys: Mapping[str, type], **columns: type) -> Any:
    schema = TableSchema({**keys, **columns}, suffix)
    return field(default_factory=pd.DataFrame, metadata={"schema": schema})


_VERSION: dict[str, type] = {"version": str}
_RUN = _VERSION | {"seed": int}
_FOLD = _RUN | {"fold": int}
_MARKET: dict[str, type] = {"market": str}
_MODEL = _FOLD | _MARKET  # the market is empty where the model is shared
_PREDICTION = (
    _MARKET | _FOLD | {"time": pd.Timestamp, "label": float, "p": float, "threshold": float}
)
_VERDICT_TEXT_COLUMNS = (
    "kind",
    "effect",
    "version",
    "baseline",
    "metric",
    "verdict",
    "reason",
    "family",
    "left_out",
    "remedy",
    "market",
)


@dataclass(frozen=True)
class Verdicts:
    """The comparisons of a study. Each field is adjusted for multiplicity and stored separately."""

    comparisons: tuple[Comparison, ...]
    baseline_comparisons: tuple[Comparison, ...]
    effects: tuple[Comparison, ...]

    @property
    def primary_comparisons(self) -> tuple[Comparison, ...]:
        """The effects of a factorial study, or else the comparisons of versions."""
        return self.effects or self.comparisons


@dataclass(frozen=True, repr=False)
class StudyRecord:
    """The immutable results of a study.

    Each table is a DataFrame with the columns of the output file of the same name. A table that
    does not apply to the study is empty, and has no file.

    Attributes
    ----------
    manifest
        The resolved settings, the hash of the data, the package versions and the notices.
    verdicts
        The rows of ``comparisons``, ``baseline_comparisons`` and ``effects``, as objects.
    bars
        The cleaned bars of all markets, indexed by time.
    predictions
        The label and the probability ``p`` of each test bar, by version, seed and market.
    baseline_predictions
        The same columns for the baselines.
    metrics
        The classification and trading metrics of each version and seed, over all markets.
    markets
        The same metrics by market.
    folds
        The same metrics by fold.
    baselines
        The same metrics of each baseline.
    equity
        The downsampled equity and drawdown curves of each version.
    costs
        Each version's mean total return at several values of ``cost_bps``.
    calibration
        The observed frequency of up moves, by decile of the probability.
    confidence
        The accuracy and gross return, by quintile of the distance from the threshold.
    flips
        The number and fraction of bars on which two compared versions predict opposite classes.
    members
        The weight and the test and validation metrics of each ensemble member.
    tuning
        The values and the validation score of each tuning trial.
    weight_map
        The test accuracy on a grid of ensemble weights.
    importance
        Each feature's permutation importance and rank correlation, on validation rows.
    fits
        The key, step count, best step and final learning rate of each member's fit.
    curves
        The training and validation loss of each fit, by step.
    classes
        The class counts of each model's training rows, before and after resampling.
    synthetic_rows
        Statistics of the rows that the resampler added.
    autocorrelation
        The autocorrelation within real and synthetic windows, by lag.
    conf
        The text of the user's YAML files, by path under ``conf/``.
    folder
        The output directory, or None if the record has not been saved.
    """

    manifest: Manifest
    verdicts: Verdicts
    bars: pd.DataFrame = _define_table(
        ".parquet", _MARKET, open=float, high=float, low=float, close=float
    )
    predictions: pd.DataFrame = _define_table(".parquet", _PREDICTION)
    baseline_predictions: pd.DataFrame = _define_table(".parquet", _PREDICTION)
    metrics: pd.DataFrame = _define_table(".csv", _RUN, test_bars=int)
    markets: pd.DataFrame = _define_table(".csv", _MARKET | _RUN, test_bars=int)
    folds: pd.DataFrame = _define_table(
        ".csv", _FOLD, start=pd.Timestamp, end=pd.Timestamp, test_bars=int
    )
    baselines: pd.DataFrame = _define_table(".csv", _VERSION, test_bars=int)
    equity: pd.DataFrame = _define_table(
        ".parquet", _VERSION, account=str, figure=str, time=pd.Timestamp,
        mean=float, low=float, high=float,
    )  # fmt: skip
    costs: pd.DataFrame = _define_table(".csv", _VERSION, cost_bps=float, total_return=float)
    calibration: pd.DataFrame = _define_table(
        ".csv", _VERSION, bin=int, bars=float, mean_p=float, share_up=float
    )
    confidence: pd.DataFrame = _define_table(
        ".csv", _VERSION, bin=int, bars=float, mean_distance=float, accuracy=float, gross_bps=float
    )
    flips: pd.DataFrame = _define_table(".csv", _VERSION, baseline=str, flipped=float, share=float)
    members: pd.DataFrame = _define_table(".csv", _RUN, member=str, weight=float)
    tuning: pd.DataFrame = _define_table(
        ".csv", _FOLD, trial=int, metric=str, score=float, chosen=bool
    )
    weight_map: pd.DataFrame = _define_table(
        ".csv", _VERSION, accuracy=float, weighted_member_accuracy=float
    )
    importance: pd.DataFrame = _define_table(
        ".csv", _VERSION, feature=str, log_loss_increase=float, rank_correlation=float, rows=int
    )
    fits: pd.DataFrame = _define_table(
        ".csv", _MODEL, member=str, fit=str, steps=int, best_step=int, final_learning_rate=float
    )
    curves: pd.DataFrame = _define_table(
        ".parquet", {"fit": str}, step=int, train_loss=float, validation_loss=float
    )
    classes: pd.DataFrame = _define_table(
        ".csv", _MODEL, down_before=int, up_before=int, down_after=int, up_after=int,
        imbalance_ratio=float, minority=str, synthetic_rows=int, note=str,
    )  # fmt: skip
    synthetic_rows: pd.DataFrame = _define_table(".csv", _MODEL)
    autocorrelation: pd.DataFrame = _define_table(
        ".csv", _VERSION, lag=int, real=float, synthetic=float
    )
    conf: Mapping[str, str] = field(default_factory=dict)
    folder: Path | None = None

    def __post_init__(self) -> None:
        for name, schema in METRIC_TABLES.items():
            table = getattr(self, name)
            if len(table) and (
                missing_columns := [key for key in schema.columns if key not in table]
            ):
                raise ValueError(f"the table {name} has no column {', '.join(missing_columns)}")

    @property
    def comparisons(self) -> pd.DataFrame:
        """The difference, confidence interval and verdict of each pair of versions, by metric."""
        return to_comparison_table(self.verdicts.comparisons)

    @property
    def baseline_comparisons(self) -> pd.DataFrame:
        """The columns of `comparisons`, for each version against its baselines."""
        return to_comparison_table(self.verdicts.baseline_comparisons)

    @property
    def effects(self) -> pd.DataFrame:
        """The main effects and interactions of a factorial study, with their verdicts."""
        return to_comparison_table(self.verdicts.effects)

    @property
    def market_effects(self) -> pd.DataFrame:
        """The difference in the primary metric by market, with unadjusted 95% intervals."""
        return to_market_table([*self.verdicts.effects, *self.verdicts.comparisons])


METRIC_TABLES: dict[str, TableSchema] = {
    table.name: table.metadata["schema"] for table in fields(StudyRecord) if table.metadata
}
# The other columns of a verdict table are the fields of a MetricResult.
VERDICT_TABLES = {
    table.name: TableSchema(dict.fromkeys(_VERDICT_TEXT_COLUMNS, str)) for table in fields(Verdicts)
}
TABLES = METRIC_TABLES | VERDICT_TABLES | {"market_effects": VERDICT_TABLES["effects"]}
