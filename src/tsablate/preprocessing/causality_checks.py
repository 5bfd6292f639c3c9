"""Look-ahead checks: a feature's value must not change when the later bars are removed.

A *cutoff* is the length of a prefix of the bars on which a feature function is run again.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd

from tsablate.arrays import FloatArray
from tsablate.errors import DataError, InputError, LeakageError
from tsablate.execution.user_code.source_code import load_isolated_object, load_object
from tsablate.preprocessing.cross_market import MarketView, has_markets_parameter
from tsablate.preprocessing.features import apply_feature_function
from tsablate.samples.indicators import WARM_UP_BARS

# A binary feature leaks at only some cutoffs, so many are tested. Early cutoffs are fast to run;
# late cutoffs cover a feature with a long warm-up or a slowly converging statistic.
EARLY_CUTOFF_COUNT = 32
EARLY_SPACING = 7
CROSS_MARKET_SPACING = 17  # covers every hour of a session, since a leak may occur at only one
LATE_CUTOFF_FRACTIONS = (0.31, 0.53, 0.72, 0.87)
WARM_UP_CUTOFFS = (40, 120)  # detect scaling by a global maximum or minimum that occurs early
# If every market reads every other, the cost of a cutoff is quadratic in the number of markets. So
# one market's check reads about this many markets in total, and the cutoffs rotate among markets.
MAX_MARKET_READS = 200
MIN_CUTOFF_COUNT = 2
MAX_DISCRETE_VALUES = 32  # a column with more distinct values is continuous, unless it is sparse
RARE_VALUES_PER_COLUMN = 3
MAX_EXTREME_VALUE_CUTOFFS = 4  # over all columns: each may require a run on nearly all bars
MAX_START_SENSITIVITY = 0.02  # in standard deviations of the feature


def check_causality(target: str, bars: pd.DataFrame, view: MarketView | None = None) -> None:
    """Check that a feature function returns the same values on prefixes of ``bars``.

    Parameters
    ----------
    target
        The import path of the function.
    bars
        One market's feature inputs.
    view
        The market's context, for a function with a ``markets`` parameter.

    Raises
    ------
    LeakageError
        If a value depends on a later bar. The message names the column and the time.
    """
    function = load_object(target)
    is_cross_market = has_markets_parameter(function)
    view = replace(view, accessed_markets=set()) if view and is_cross_market else None
    # The first run is on a prefix, so that no cache outside the module contains later bars yet.
    first_result = None
    with suppress(InputError):  # the run on all bars reports any error unrelated to length
        first_prefix = bars.iloc[: len(bars) * 2 // 3]
        first_result = apply_feature_function(target, function, first_prefix, view)
    full_result = apply_feature_function(target, function, bars, view)
    full_values = full_result.to_numpy(np.float64)
    is_finite = np.isfinite(full_values)
    # The tolerance scales with each column's magnitude, and is smaller than any exploitable leak.
    tolerance = 1e-9 * np.where(is_finite, np.abs(full_values), 0).mean(axis=0)
    warm_up = max(WARM_UP_BARS, int(is_finite.argmax(axis=0).max(initial=0)))

    def check_prefix(prefix_result: pd.DataFrame) -> None:
        cutoff = len(prefix_result)
        actual = prefix_result.reindex(columns=full_result.columns).to_numpy(np.float64)
        expected = full_values[:cutoff]
        if cutoff <= warm_up:
            actual = np.where(np.isnan(actual), expected, actual)
        if np.array_equal(actual, expected, equal_nan=True):
            return
        is_close = np.isclose(actual, expected, rtol=1e-9, atol=tolerance, equal_nan=True)
        if not is_close.all():
            row, column = np.argwhere(~is_close)[-1]
            truncated_input = "every market" if view else "the file"
            raise LeakageError(
                f"feature '{full_result.columns[column]}' of {target} has look-ahead bias: its "
                f"value at {bars.index[row]} is {expected[row, column]:.6g} on the whole file, but "
                f"{actual[row, column]:.6g} when {truncated_input} ends at "
                f"{bars.index[cutoff - 1]}. {_get_leak_advice(view)}"
            )

    cutoffs = _select_regular_cutoffs(warm_up, len(bars), view)
    cutoffs.update(_select_rare_value_cutoffs(full_values, warm_up))
    if not view or len(view.accessed_markets) * EARLY_CUTOFF_COUNT <= MAX_MARKET_READS:
        cutoffs.update(_select_extreme_value_cutoffs(full_values, warm_up))
        cutoffs.update(_select_event_cutoffs(bars, warm_up))
    # A newly imported module, called on growing prefixes, cannot have cached a later bar's value.
    with load_isolated_object(target) as isolated_function:
        for cutoff in sorted(cutoffs):
            try:
                result = apply_feature_function(target, isolated_function, bars.iloc[:cutoff], view)
            except InputError:
                if cutoff <= warm_up:
                    continue  # a function may reject a history shorter than its warm-up
                raise
            check_prefix(result)
    if first_result is not None:
        check_prefix(first_result)


def check_start_invariance(
    target: str, bars: pd.DataFrame, trained_from: datetime, view: MarketView | None = None
) -> None:
    """Check that a feature's last value is independent of the first bars, unlike a running sum.

    Parameters
    ----------
    target
        The import path of the feature function.
    bars
        The feature inputs to predict from.
    trained_from
        The time of the first bar in the study, for the error message.
    view
        The market's context, for a function with a ``markets`` parameter.

    Raises
    ------
    DataError
        If dropping the first fifth of ``bars`` changes the last value.
    """
    function = load_object(target)
    full_result, suffix_result = (
        apply_feature_function(target, function, inputs, view).astype(np.float64)
        for inputs in (bars, bars.iloc[len(bars) // 5 :])
    )
    changes = (suffix_result.iloc[-1] - full_result.iloc[-1]).abs().reindex(full_result.columns)
    is_sensitive = changes > MAX_START_SENSITIVITY * full_result.std()
    if is_sensitive.any():
        raise DataError(
            f"feature '{is_sensitive.idxmax()}' of {target} depends on where the file starts: pass "
            f"bars that start at {trained_from}, as in the study"
        )


def _get_leak_advice(view: MarketView | None) -> str:
    advice = (
        "Look for a centred window, a negative shift, back-filling, a statistic of the whole "
        "file, or a cache that returns the result of an earlier call."
    )
    if view:
        advice += (
            " Another market's bar is unavailable until it has closed, and with "
            "data.simultaneous_close=false a daily bar is unavailable until the next day: apply "
            'shift(1, freq="D") to it.'
        )
    return advice


def _select_regular_cutoffs(warm_up: int, bar_count: int, view: MarketView | None) -> set[int]:
    """Select the cutoffs that do not depend on the feature's values."""
    spacing = CROSS_MARKET_SPACING if view else EARLY_SPACING
    early_cutoffs = (warm_up + spacing * np.arange(1, EARLY_CUTOFF_COUNT + 1)).tolist()
    late_cutoffs = [
        warm_up + int(fraction * (bar_count - warm_up)) for fraction in LATE_CUTOFF_FRACTIONS
    ]
    cutoffs = [*WARM_UP_CUTOFFS, *early_cutoffs, *late_cutoffs]
    if view and view.accessed_markets:
        max_count = max(MAX_MARKET_READS // len(view.accessed_markets), MIN_CUTOFF_COUNT)
        if max_count < len(cutoffs):
            market_index = list(view.context.names).index(view.name)
            early_count = max_count - 1
            rotated_cutoffs = np.roll(early_cutoffs, -market_index * early_count)
            # Always include one late cutoff, at which most of the other markets have bars.
            cutoffs = [
                late_cutoffs[market_index % len(late_cutoffs)],
                *rotated_cutoffs[:early_count],
            ]
        # At the close of a truncated bar, another market's bar with the same start is still open.
        truncated_rows = view.context.get_schedule(view.name).truncated_rows
        cutoffs += (truncated_rows[truncated_rows >= warm_up][-1:] + 1).tolist()
    return {cutoff for cutoff in cutoffs if cutoff < bar_count}


def _select_rare_value_cutoffs(values: FloatArray, warm_up: int) -> Iterator[int]:
    """Yield cutoffs that end on the rarest values of each discrete or sparse column."""
    for column in values[:-1].T:
        distinct_values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
        if len(distinct_values) > MAX_DISCRETE_VALUES and counts.max() < len(column) / 2:
            continue
        for value in distinct_values[
            np.argsort(counts, kind="stable")[:-1][:RARE_VALUES_PER_COLUMN]
        ]:
            cutoffs = np.flatnonzero(column == value) + 1
            # The shortest prefix after the warm-up is the fastest to run.
            index = int(cutoffs.searchsorted(warm_up + EARLY_SPACING))
            yield int(cutoffs[min(index, len(cutoffs) - 1)])


def _select_extreme_value_cutoffs(values: FloatArray, warm_up: int) -> list[int]:
    """Select cutoffs that end on the columns' minima and maxima with the largest z-scores."""
    first_row = warm_up + EARLY_SPACING
    candidates = []
    for column in np.nan_to_num(values[first_row:-1], posinf=0, neginf=0).T:
        if len(column) and (std := column.std()):
            for row in (int(column.argmin()), int(column.argmax())):
                z_score = abs(column[row] - column.mean()) / std
                candidates.append((z_score, first_row + row + 1))
    return [cutoff for _, cutoff in sorted(candidates, reverse=True)[:MAX_EXTREME_VALUE_CUTOFFS]]


def _select_event_cutoffs(bars: pd.DataFrame, warm_up: int) -> list[int]:
    """Select cutoffs just before the extreme returns, and the largest range and volume."""
    first_row = warm_up + EARLY_SPACING
    if first_row >= len(bars):
        return []
    returns = bars["close"].pct_change()
    magnitudes = (-returns, returns, bars["high"] / bars["low"], bars["volume"])
    return [first_row + int(series.to_numpy()[first_row:].argmax()) for series in magnitudes]
