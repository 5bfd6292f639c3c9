"""Purged time splits with the same boundaries for all markets: a holdout, or walk-forward folds."""

import math
from collections.abc import Collection
from dataclasses import astuple, dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from tsablate.arrays import IntArray
from tsablate.config.schema import SplitSettings
from tsablate.config.schema.preprocessing import parse_split_duration
from tsablate.errors import ConfigError

MIN_ROWS = {"training": 200, "validation": 50, "test": 50}
MAX_FOLDS = 1000
MAX_TIMESTAMP = np.iinfo(np.int64).max
MIN_MAJORITY_COVERAGE = 0.8  # of the median market's bar count; see `_select_majority_times`


@dataclass(frozen=True)
class FoldBoundaries:
    """The times at which each part of a fold starts, in nanoseconds since the epoch."""

    history: int  # the start of a rolling fold's warm-up
    validation: int
    test: int
    end: int


@dataclass(frozen=True)
class FoldRows:
    """One market's row indices. No training or validation label overlaps the next part."""

    train: range
    validation: range
    test: range


def to_epoch_nanoseconds(times: pd.DatetimeIndex) -> IntArray:
    """Convert ``times`` to nanoseconds since the epoch."""
    return np.asarray(times.as_unit("ns").asi8)


def make_fold_boundaries(
    markets: Collection[IntArray], settings: SplitSettings
) -> list[FoldBoundaries]:
    """Divide the test period into folds, each directly preceded by its validation period.

    The fractions ``split.validation`` and ``split.test`` are of all bars, warm-up included, so
    versions with different features or windows are tested on the same bars.

    Parameters
    ----------
    markets
        Each market's bar times, in nanoseconds since the epoch.
    settings
        The ``split.*`` settings.

    Returns
    -------
    list of FoldBoundaries
        In time order.

    Raises
    ------
    ConfigError
        If a date is invalid, outside the bars or out of order, or there are too many folds.
    """
    times = np.sort(np.concatenate(list(markets)))
    bar_count = len(times)
    test_index = _find_date_index(times, "test_start", settings.test_start)
    if test_index is None:
        test_index = bar_count - round(bar_count * settings.test)
    validation_index = _find_date_index(times, "validation_start", settings.validation_start)
    if validation_index is None:
        validation_index = max(0, test_index - round(bar_count * settings.validation))
    elif validation_index >= test_index:
        raise ConfigError(
            f"split.validation_start={settings.validation_start} must come before the start of "
            f"the test period, {pd.Timestamp(times[test_index], tz='UTC')}"
        )
    if not (settings.test_start and settings.validation_start):
        return _make_equal_folds(times, validation_index, test_index, settings)
    if settings.refit_every:
        dates = map(parse_split_date, (settings.validation_start, settings.test_start))
        step = _parse_nanoseconds(settings.refit_every)
        return _make_periodic_folds(times, settings, step, *(date.value for date in dates))
    # Fold boundaries are computed from the times that most markets share, so that adding a market
    # with other trading hours does not change them.
    validation_start, test_start = times[[validation_index, test_index]].tolist()
    majority_times = _select_majority_times(markets, times, validation_start)
    indices = majority_times.searchsorted([validation_start, test_start]).tolist()
    first_fold, *later_folds = _make_equal_folds(majority_times, indices[0], indices[1], settings)
    first_fold = FoldBoundaries(int(times[0]), validation_start, test_start, first_fold.end)
    return [first_fold, *later_folds]


def make_fold_rows(
    times: IntArray, boundaries: FoldBoundaries, first_row: int, horizon: int
) -> FoldRows:
    """Convert a fold's boundaries to one market's rows.

    Parameters
    ----------
    times
        The market's bar times, in nanoseconds since the epoch.
    boundaries
        The fold's boundaries.
    first_row
        The index of the first bar with a complete window of features.
    horizon
        The label horizon in bars. That many rows are purged before each boundary.

    Returns
    -------
    FoldRows
        A part is empty if the market has too few bars in it.
    """
    history, validation, test, end = times.searchsorted(astuple(boundaries)).tolist()
    return FoldRows(
        train=range(history + first_row, validation - horizon),
        validation=range(validation, test - horizon),
        test=range(test, min(end, len(times) - horizon)),
    )


def count_required_bars(first_row: int, horizon: int, settings: SplitSettings) -> int:
    """Count the bars required for `MIN_ROWS` in each part, in a split by fractions.

    ``first_row`` and ``horizon`` are as in `make_fold_rows`.
    """
    excluded_count = horizon + 1  # the purged rows, and one for rounding
    training_fraction = 1 - settings.validation - settings.test
    bar_counts = (
        (MIN_ROWS["training"] + first_row + excluded_count) / training_fraction,
        (MIN_ROWS["validation"] + excluded_count) / settings.validation,
        (MIN_ROWS["test"] + excluded_count) * settings.folds / settings.test,
    )
    return math.ceil(max(bar_counts))


def parse_split_date(text: str) -> pd.Timestamp:
    """Parse an ISO 8601 date or time, as UTC unless it has an offset."""
    return pd.to_datetime(text, format="ISO8601", utc=True)


def _select_majority_times(markets: Collection[IntArray], times: IntArray, start: int) -> IntArray:
    """Select the times at which at least half of the active markets have a bar.

    If those cover too few bars from ``start`` on, trading hours differ, and all times are returned.
    """
    unique_times, market_counts = np.unique(times, return_counts=True)
    first_times, last_times = np.sort([market[[0, -1]] for market in markets], axis=0).T
    started_counts = first_times.searchsorted(unique_times, side="right")
    active_counts = started_counts - last_times.searchsorted(unique_times)
    majority_times = unique_times[2 * market_counts >= active_counts]
    median_bar_count = np.median([np.count_nonzero(market >= start) for market in markets])
    if np.count_nonzero(majority_times >= start) > MIN_MAJORITY_COVERAGE * median_bar_count:
        return majority_times
    return unique_times


def _make_periodic_folds(
    times: IntArray, settings: SplitSettings, step: int, validation_start: int, test_start: int
) -> list[FoldBoundaries]:
    """Make a fold every ``step`` nanoseconds, at dates that are independent of the bars."""
    fold_numbers = np.unique((times[times >= test_start] - test_start) // step).tolist()
    if len(fold_numbers) > MAX_FOLDS:
        raise ConfigError(
            f"split.refit_every={settings.refit_every} makes {len(fold_numbers):,} folds, and the "
            f"limit is {MAX_FOLDS:,}: increase split.refit_every"
        )
    folds = []
    for number in fold_numbers:
        validation = validation_start + number * step
        test = test_start + number * step
        history = -MAX_TIMESTAMP
        if settings.training_length:
            history = max(validation - _parse_nanoseconds(settings.training_length), history)
        folds.append(FoldBoundaries(history, validation, test, min(test + step, MAX_TIMESTAMP)))
    return folds


def _make_equal_folds(
    times: IntArray, validation_index: int, test_index: int, settings: SplitSettings
) -> list[FoldBoundaries]:
    """Make ``settings.folds`` folds with equal numbers of test bars."""
    edges = np.linspace(test_index, len(times), settings.folds + 1).round().astype(int).tolist()
    times = np.append(times, MAX_TIMESTAMP)
    folds = []
    for start, end in pairwise(edges):
        offset = start - test_index
        history_index = offset if settings.training == "rolling" else 0
        indices = [history_index, validation_index + offset, start, end]
        folds.append(FoldBoundaries(*times[indices].tolist()))
    return folds


def _find_date_index(times: IntArray, key: str, text: str | None) -> int | None:
    """Find the index of the first of ``times`` at or after the date in ``split.<key>``."""
    if text is None:
        return None
    try:
        date = parse_split_date(text)
    except ValueError:
        raise ConfigError(f"split.{key}={text} is not a date such as 2021-06-30") from None
    first_time, last_time = pd.to_datetime(times[[0, -1]], utc=True)
    if not first_time < date <= last_time:
        raise ConfigError(f"split.{key}={text} lies outside the bars, {first_time} to {last_time}")
    return int(times.searchsorted(date.value))


def _parse_nanoseconds(duration: str) -> int:
    return int(pd.Timedelta(parse_split_duration(duration)).value)
