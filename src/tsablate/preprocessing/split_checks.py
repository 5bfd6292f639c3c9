"""Validation of the row counts of a split, and the search for settings that meet `MIN_ROWS`."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from tsablate.arrays import IntArray
from tsablate.config.schema import SplitSettings
from tsablate.config.schema.preprocessing import parse_split_duration
from tsablate.errors import ConfigError, DataError
from tsablate.preprocessing.splits import (
    MAX_TIMESTAMP,
    MIN_ROWS,
    count_required_bars,
    make_fold_boundaries,
    make_fold_rows,
    parse_split_date,
)

CANDIDATE_FRACTIONS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
DEFAULT_FRACTIONS = {"validation": 0.1, "test": 0.2}
MAX_TRAINING_DAYS = 9999  # the longest duration that the settings accept

Overrides = dict[str, Any]  # by dotted key


@dataclass(frozen=True)
class SplitLayout:
    """The inputs that determine the row count of each part of a fold."""

    markets: Collection[IntArray]  # each market's bar times, in nanoseconds since the epoch
    split: SplitSettings
    warm_up: int
    window: int
    horizon: int

    @property
    def first_row(self) -> int:
        """The index of the first bar with a complete window of features."""
        return self.warm_up + self.window - 1

    def count_rows(self) -> Iterator[IntArray]:
        """Yield each fold's training, validation and test row counts, shaped (markets, 3)."""
        folds = make_fold_boundaries(self.markets, self.split)
        if self.split.refit_every:  # a periodic fold may have any length, or be incomplete
            folds = [replace(folds[0], end=MAX_TIMESTAMP)]
        for boundaries in folds:
            counts = []
            for times in self.markets:
                rows = make_fold_rows(times, boundaries, self.first_row, self.horizon)
                counts.append((len(rows.train), len(rows.validation), len(rows.test)))
            yield np.array(counts)

    def apply_overrides(self, overrides: Overrides) -> Self:
        """Return a copy with ``overrides`` applied."""
        split = {
            key.removeprefix("split."): value
            for key, value in overrides.items()
            if key.startswith("split.")
        }
        return replace(
            self,
            split=self.split.model_copy(update=split),
            window=overrides.get("window", self.window),
            horizon=overrides.get("label.horizon", self.horizon),
        )

    def has_enough_rows(self) -> bool:
        """Return whether every fold has a market with ``MIN_ROWS`` in all three parts."""
        min_row_counts = list(MIN_ROWS.values())
        try:
            return all((counts >= min_row_counts).all(axis=1).any() for counts in self.count_rows())
        except ConfigError:  # the candidate's dates are out of order
            return False


def check_row_counts(layout: SplitLayout) -> None:
    """Raise `DataError` if a fold has a part in which no market has ``MIN_ROWS``."""
    for counts in layout.count_rows():
        for (part, min_row_count), count in zip(MIN_ROWS.items(), counts.max(axis=0), strict=True):
            if count < min_row_count:
                raise DataError(_describe_insufficient_rows(layout, part, int(count)))


def _describe_insufficient_rows(layout: SplitLayout, part: str, row_count: int) -> str:
    has_several_markets = len(layout.markets) > 1
    per_market = " per market" if has_several_markets else ""
    settings = _get_settings(layout, part)
    corrections = []
    if overrides := _find_overrides(layout, settings):
        corrections.append(f"set {_format_overrides(overrides)}")
    if not (layout.split.test_start or layout.split.validation_start):
        bar_count = count_required_bars(layout.first_row, layout.horizon, layout.split)
        corrections.append(f"use at least {bar_count:,} bars{per_market}")
    correction = ", or ".join(corrections) or "use more bars"
    warm_up_note = ""
    if part == "training":
        warm_up_note = f" (the first {layout.first_row} bars are the feature and window warm-up)"
    return (
        f"too few bars: {sum(map(len, layout.markets)):,} leave "
        f"{'at most ' if has_several_markets else ''}{row_count} {part} rows{per_market} with "
        f"{_format_overrides(settings)}, and {MIN_ROWS[part]} are needed{warm_up_note}. "
        f"{correction[0].upper()}{correction[1:]}."
    )


def _get_settings(layout: SplitLayout, part: str) -> Overrides:
    """Get the settings that bound ``part``, the most likely cause of too few rows first."""
    split = layout.split
    settings: Overrides = {}
    if part == "training":
        if split.training_length:
            settings["split.training_length"] = split.training_length
        settings["window"] = layout.window
    if part == "test" and split.folds > 1 and not split.refit_every:
        settings["split.folds"] = split.folds
    for name in ("validation", "test"):
        # A validation period with a fixed start ends where the test period starts.
        if part in (name, "training") or (part == "validation" and split.validation_start):
            key = f"{name}_start" if getattr(split, f"{name}_start") else name
            settings[f"split.{key}"] = getattr(split, key)
    if layout.horizon > 1:
        settings["label.horizon"] = layout.horizon
    return settings


def _find_overrides(layout: SplitLayout, settings: Overrides) -> Overrides:
    """Find one override of ``settings`` that meets ``MIN_ROWS``; fall back to the default split."""
    times = np.sort(np.concatenate(list(layout.markets)))
    candidates = [
        {key: value}
        for key, current_value in settings.items()
        for value in _list_candidates(key, current_value, times)
    ]
    candidates.append(_make_default_split(layout.split, times))
    for overrides in candidates:
        if layout.apply_overrides(overrides).has_enough_rows():
            return overrides
    return {}


def _list_candidates(key: str, current_value: Any, times: IntArray) -> list[Any]:
    """List other values of ``key``, the nearest to ``current_value`` first."""
    if key in ("split.validation", "split.test"):
        return sorted(CANDIDATE_FRACTIONS, key=lambda fraction: abs(fraction - current_value))
    if key.endswith("_start"):
        dates = [_format_date(times, fraction) for fraction in np.arange(0.05, 1, 0.05)]
        start = parse_split_date(current_value)
        return sorted(dates, key=lambda date: abs(pd.Timestamp(date, tz="UTC") - start))
    if key == "split.training_length":
        days = max(parse_split_duration(current_value).days, 1)
        return [f"{min(days * 2**power, MAX_TRAINING_DAYS)}d" for power in range(1, 14)]
    return [current_value // 2**power for power in range(1, current_value.bit_length())]


def _make_default_split(split: SplitSettings, times: IntArray) -> Overrides:
    """Make overrides for one fold of ``DEFAULT_FRACTIONS``, as dates where ``split`` has dates."""
    overrides: Overrides = {"split.folds": 1} if split.folds > 1 else {}
    start_fraction = 1 - sum(DEFAULT_FRACTIONS.values())
    for name, fraction in DEFAULT_FRACTIONS.items():
        if getattr(split, f"{name}_start"):
            overrides[f"split.{name}_start"] = _format_date(times, start_fraction)
        else:
            overrides[f"split.{name}"] = fraction
        start_fraction += fraction
    return overrides


def _format_date(times: IntArray, fraction: float) -> str:
    """Format the ``fraction`` quantile of the sorted ``times`` in ISO 8601."""
    time = pd.Timestamp(times[int(fraction * len(times))])
    return time.isoformat().removesuffix("T00:00:00")


def _format_overrides(overrides: Overrides) -> str:
    return " ".join(f"{key}={value}" for key, value in overrides.items())
