"""The spacing of a study's bars in time, and the windows of new bars that deviate from it."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from tsablate.arrays import BoolArray, FloatArray, IntArray
from tsablate.data.bars import find_modal_step, format_bar_size, format_time
from tsablate.durations import WEEK

MAX_FEATURE_LOOKBACK = 120  # bars, among the built-in features
_STEP_MARGIN = 3
_MAX_MARKET_CLOSURE = pd.Timedelta(days=6)


class Spacing(BaseModel):
    """Statistics of the steps between consecutive bars, in seconds.

    A step is irregular ("odd" in the stored field names) if it is not 0.75 to 1.33 bar sizes.
    """

    bar: float  # the modal step
    reach: int  # the number of steps that one prediction depends on
    longest_step: float
    closes: bool  # whether the market closes at night or on weekends
    odd_in_a_row: int  # the maximum number of consecutive irregular steps
    odd_in_reach: int  # the maximum number of irregular steps among ``reach`` consecutive ones

    @classmethod
    def from_times(cls, times: pd.DatetimeIndex, window: int) -> Self:
        """Measure the spacing of bars at ``times``, for a model that reads ``window`` bars."""
        steps = _compute_steps(times)
        lookback = window + MAX_FEATURE_LOOKBACK
        modal_step = find_modal_step(times.as_unit("ns").asi8) / 1e9
        is_irregular = _find_irregular_steps(steps, modal_step)
        return cls(
            bar=modal_step,
            reach=lookback,
            longest_step=steps.max(),
            closes=bool(steps.mean() > 1.2 * modal_step),
            odd_in_a_row=_count_consecutive(is_irregular).max(),
            odd_in_reach=_count_in_window(is_irregular, lookback).max(),
        )

    @classmethod
    def merge_spacings(cls, spacings: Sequence[Self]) -> Self:
        """Return a spacing that accepts the bars of any of ``spacings`` (of equal bar size)."""
        maxima = {
            key: max(getattr(spacing, key) for spacing in spacings) for key in cls.model_fields
        }
        return cls(**maxima)

    @property
    def bar_size(self) -> pd.Timedelta:
        """The modal step."""
        return pd.Timedelta(seconds=self.bar)

    def find_irregular_windows(self, times: pd.DatetimeIndex) -> BoolArray:
        """Flag each bar whose prediction would depend on steps that deviate from this spacing."""
        is_gap, is_long_run, is_too_frequent = self._find_violations(_compute_steps(times))
        is_affected = _count_in_window(is_gap | is_long_run, self.reach) > 0
        return np.append(False, is_affected | is_too_frequent)

    def describe_irregularity(self, times: pd.DatetimeIndex) -> str:
        """Return the error message for ``times`` whose last bar has an irregular window."""
        times = times[-self.reach - self.odd_in_a_row - _STEP_MARGIN - 2 :]
        steps = _compute_steps(times)
        is_gap, is_long_run, _ = self._find_violations(steps)
        if is_gap.any() and not is_long_run.any():
            index = np.flatnonzero(is_gap)[-1]
            reason = (
                f"there is a gap of {_format_seconds(steps[index])} from "
                f"{format_time(times[index])} to {format_time(times[index + 1])}, and the study's "
                f"bars were at most {_format_seconds(self.longest_step)} apart"
            )
        else:
            irregular_steps = steps[_find_irregular_steps(steps, self.bar)]
            reason = (
                f"the study's bars were {_format_seconds(self.bar)} apart, but these are "
                f"{_format_seconds(pd.Series(irregular_steps).mode()[0])} apart in "
                f"{len(irregular_steps)} of the last {len(steps)} steps"
            )
        return (
            f"no signal for the bar of {format_time(times[-1], with_zone=True)}: {reason}. A "
            f"signal depends on the last {self.reach + 1} bars: supply them without gaps and with "
            "the study's bar size"
        )

    def _find_violations(self, steps: FloatArray) -> tuple[BoolArray, BoolArray, BoolArray]:
        # The margins allow for a holiday or a short outage that did not occur in the study.
        max_step = max(
            self.longest_step + min(self.longest_step, WEEK.total_seconds()),
            (1 + _STEP_MARGIN) * self.bar,
            _MAX_MARKET_CLOSURE.total_seconds() if self.closes else 0,
        )
        is_irregular = _find_irregular_steps(steps, self.bar)
        max_irregular_count = 1.25 * self.odd_in_reach + 0.05 * self.reach
        return (
            steps > max_step,
            _count_consecutive(is_irregular) > self.odd_in_a_row + _STEP_MARGIN,
            _count_in_window(is_irregular, self.reach) > max_irregular_count,
        )


def _compute_steps(times: pd.DatetimeIndex) -> FloatArray:
    return np.asarray(np.diff(times.as_unit("ns").asi8) / 1e9)


def _find_irregular_steps(steps: FloatArray, modal_step: float) -> BoolArray:
    # The tolerance allows for months and daylight-saving days, which vary in length.
    return (steps <= 0.75 * modal_step) | (steps >= 1.33 * modal_step)


def _count_consecutive(mask: BoolArray) -> IntArray:
    cumulative_count = mask.cumsum()
    return np.asarray(cumulative_count - np.maximum.accumulate(np.where(mask, 0, cumulative_count)))


def _count_in_window(mask: BoolArray, window: int) -> IntArray:
    cumulative_count = mask.cumsum()
    return np.asarray(
        cumulative_count - np.pad(cumulative_count, (window, 0))[: len(cumulative_count)]
    )


def _format_seconds(seconds: float) -> str:
    return format_bar_size(pd.Timedelta(seconds=seconds))
