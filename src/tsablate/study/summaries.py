"""Queries of a study's record that both the report and MLflow tracking use."""

import pandas as pd

from tsablate.evaluation.results import MetricResult
from tsablate.study.record import StudyRecord


def count_markets(record: StudyRecord) -> int:
    """Count the markets that were tested, not those excluded from the study."""
    return 1 if record.markets.empty else record.markets["market"].nunique()


def has_sign_agreement(result: MetricResult) -> bool:
    """Check whether ``result.same_sign`` is defined: several markets, and a nonzero difference."""
    return result.markets > 1 and abs(result.difference) > 0


def select_first_fits(fits: pd.DataFrame, group_columns: list[str]) -> pd.DataFrame:
    """Select one row of ``fits`` per group: the first by seed, fold and market."""
    sorted_fits = fits.sort_values([key for key in ("seed", "fold", "market") if key in fits])
    return sorted_fits.drop_duplicates(group_columns).sort_index()
