"""The screen for target leakage: columns with an implausible AUC for a future return's sign."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from tsablate.arrays import FloatArray, IntArray
from tsablate.errors import ConfigError, LeakageError
from tsablate.preprocessing.features import Features

MAX_PLAUSIBLE_AUC = 0.75  # the built-in features have an AUC below 0.65 on real markets
FALSE_POSITIVE_RATE = 1e-3  # family-wise, over all tests on one segment, for any row count
MIN_LOOKAHEAD_BARS = 24
MAX_LOOKAHEAD_BARS = 500
STUDY_SEARCH_COUNT = 1000  # the number of searches assumed for a study, which may have many markets
# A leak may affect only part of a file, so segments of it are screened as well.
MAX_SEGMENTS = 4
MIN_SEGMENT_ROWS = 500
MAX_SEGMENT_ROWS = 5_000  # a longer segment is subsampled


@dataclass(frozen=True)
class TargetLeakage:
    """A column that predicts a future return with an implausible AUC."""

    column: int
    auc: float
    description: str  # a predicate, to follow the column's name in a sentence


def detect_target_leakage(
    values: FloatArray,
    close: FloatArray,
    rows: IntArray,
    horizons: Collection[int],
    search_count: int = 1,
) -> TargetLeakage | None:
    """Find the column that best predicts the sign of a future return, if its AUC is implausible.

    Each column is tested in levels and in first differences. The differences detect a price or a
    moving average that includes a later bar.

    Parameters
    ----------
    values
        (rows, columns): the features or predictions to screen.
    close
        The closes of all bars.
    rows
        (rows,): ascending indices into ``close``.
    horizons
        The horizons of the cumulative returns to test, besides the return of each future bar.
    search_count
        The total number of calls to this function, for the Bonferroni adjustment.

    Returns
    -------
    TargetLeakage or None
        The leak with the highest AUC, if there is any.
    """
    lookahead = max(MIN_LOOKAHEAD_BARS, *horizons)
    offsets = sorted({*range(1, min(lookahead, MAX_LOOKAHEAD_BARS)), lookahead})
    spans = [(offset - 1, offset) for offset in offsets]
    spans += [(0, horizon) for horizon in horizons if horizon > 1]
    starts, ends = np.transpose(spans)
    column_count = values.shape[1]
    test_count = max(2 * column_count * len(spans) * search_count, 1)
    critical_z = -ndtri(FALSE_POSITIVE_RATE / test_count)

    differences = np.diff(values, axis=0, prepend=np.nan)
    follows_gap = np.diff(rows, prepend=-1) != 1
    differences[(differences == 0) | follows_gap[:, None]] = np.nan
    padded_close = np.append(close, np.full(lookahead, np.nan))
    segments = [np.arange(len(rows))]
    if (segment_count := min(len(rows) // MIN_SEGMENT_ROWS, MAX_SEGMENTS)) > 1:
        segments += np.array_split(segments[0], segment_count)

    leaks = []
    for segment in segments:
        indices = segment[:: math.ceil(len(segment) / MAX_SEGMENT_ROWS)]
        bar_rows = rows[indices, None]
        price_changes = padded_close[bar_rows + ends] - padded_close[bar_rows + starts]
        predictors = np.hstack([values[indices], differences[indices]])
        aucs, standard_errors = _compute_aucs(predictors, price_changes)
        # Overlapping returns reduce the effective sample size, unless the rows are far apart.
        overlaps = np.outer(np.isfinite(predictors).sum(axis=0) / len(segment), ends - starts)
        margins = critical_z * standard_errors * np.sqrt(overlaps.clip(1))
        for predictor, span in np.argwhere(aucs > np.maximum(MAX_PLAUSIBLE_AUC, 0.5 + margins)):
            is_difference, column = divmod(int(predictor), column_count)
            auc = float(aucs[predictor, span])
            qualifier = ", by its change from the previous bar," if is_difference else ""
            description = (
                f"predicts{qualifier} whether the price rises {_describe_span(*spans[span])}, "
                f"with an AUC of {auc:.2f}"
            )
            leaks.append(TargetLeakage(column, auc, description))
    return max(leaks, key=lambda leak: leak.auc, default=None)


def screen_features(
    features: Features, close: FloatArray, rows: range, horizon: int, trusted: Collection[str]
) -> None:
    """Raise `LeakageError` if a feature not in ``trusted`` leaks a future return on ``rows``."""
    for name in trusted:
        if name not in features.names:
            raise ConfigError(
                f"features.trusted names '{name}'; the features are {', '.join(features.names)}"
            )
    columns = [index for index, name in enumerate(features.names) if name not in trusted]
    values = features.values[rows.start : rows.stop]
    leaks = {}
    while leak := detect_target_leakage(
        values[:, columns], close, np.array(rows), [horizon], STUDY_SEARCH_COUNT
    ):
        leaks[features.names[columns.pop(leak.column)]] = leak
    if leaks:
        name, leak = next(iter(leaks.items()))
        raise LeakageError(
            f"feature '{name}' {leak.description} on the training rows. That is implausible for a "
            "real market, so the data has look-ahead bias: check for a column shifted to earlier "
            "rows, or a close recorded before the bar's high and low, as in some of Yahoo's "
            "daily FX. If every value was known at its bar's close, set "
            f"features.trusted=[{','.join([*trusted, *leaks])}]"
        )


def _compute_aucs(values: FloatArray, price_changes: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Compute the two-sided AUCs (columns, returns) and their standard errors, ignoring NaN."""
    ranks = pd.DataFrame(values).rank(pct=True).to_numpy()
    is_defined = np.isfinite(ranks).T.astype(float)
    ranks = np.nan_to_num(ranks).T
    is_up = price_changes > 0
    is_down = price_changes < 0
    up_counts = is_defined @ is_up
    down_counts = is_defined @ is_down
    with np.errstate(divide="ignore", invalid="ignore"):
        mean_rank_differences = ranks @ is_up / up_counts - ranks @ is_down / down_counts
        return 0.5 + np.abs(mean_rank_differences), np.sqrt((1 / up_counts + 1 / down_counts) / 12)


def _describe_span(start: int, end: int) -> str:
    if end == 1:
        return "in the next bar"
    return f"over the next {end} bars" if start == 0 else f"in the bar {end} ahead"
