"""Append the bars of a later file to a study's bars."""

import numpy as np
import pandas as pd

from tsablate.data.bars import (
    BAR_COLUMNS,
    MAX_GAP,
    MIN_GAP_BARS,
    PRICE_COLUMNS,
    describe_bar_size,
    find_modal_step,
    format_time,
)
from tsablate.errors import DataError

_MIN_BAR_COUNT = 5  # to determine a bar size, or the scale between two series
_ROUNDING_TOLERANCE = 0.1  # of the median absolute return: readjusted prices are rounded again
_MIN_SPLIT_RATIO = 1.2
_MIN_COMMON_FRACTION = 0.9  # a vendor may add or remove a few bars


def append_new_bars(study_bars: pd.DataFrame, new_bars: pd.DataFrame) -> pd.DataFrame:
    """Extend a study's bars with the later rows of ``new_bars``, on the study's price scale.

    Parameters
    ----------
    study_bars
        One market's bars as the study stored them.
    new_bars
        Cleaned bars of the same market that overlap or directly follow them.

    Raises
    ------
    DataError
        If the bar sizes differ, the overlapping bars differ, or a jump or gap separates the inputs.
    """
    if len(new_bars) >= _MIN_BAR_COUNT:
        new_bar_size, study_bar_size = (
            describe_bar_size(bars.index.asi8) for bars in (new_bars, study_bars)
        )
        if new_bar_size != study_bar_size:
            raise DataError(f"the bar size is {new_bar_size}, but the study's is {study_bar_size}")
    new_bars = new_bars[study_bars.columns]
    last_time = study_bars.index[-1]
    abs_returns = np.abs(np.diff(np.log(study_bars["close"].to_numpy())))
    if new_bars.index[0] > last_time:
        ratio = new_bars["open"].iloc[0] / study_bars["close"].iloc[-1]
        if abs(np.log(ratio)) > min(abs_returns.max(), np.log(_MIN_SPLIT_RATIO)):
            raise DataError(
                f"the first price is {ratio:.3g} times the study's last, as after a split or in "
                f"another market. Pass bars that start well before {format_time(last_time)}, so "
                "that the two can be matched"
            )
        gap = new_bars.index[0] - last_time
        if gap > MAX_GAP and gap.value > MIN_GAP_BARS * find_modal_step(study_bars.index.asi8):
            raise DataError(
                f"the first bar is {gap.days:,} days after the study's last, and features would "
                f"span the gap. Pass bars that start before {format_time(last_time)}"
            )
        return pd.concat([study_bars, new_bars])
    tolerance = max(_ROUNDING_TOLERANCE * float(np.median(abs_returns)), 1e-6)
    new_bars = _rescale_to_study(study_bars, new_bars, tolerance)
    # The study's last bar may have been unfinished. It was never a test bar.
    retained_bars = study_bars.iloc[:-1] if last_time in new_bars.index else study_bars
    return pd.concat([retained_bars, new_bars[new_bars.index > retained_bars.index[-1]]])


def _rescale_to_study(
    study_bars: pd.DataFrame, new_bars: pd.DataFrame, tolerance: float
) -> pd.DataFrame:
    """Rescale ``new_bars`` to ``study_bars``, reversing a later split or dividend adjustment."""
    start = max(study_bars.index[0], new_bars.index[0])
    end = min(study_bars.index[-1], new_bars.index[-1])
    times = study_bars.index.intersection(new_bars.index)
    overlap_length = max(len(bars.loc[start:end]) for bars in (study_bars, new_bars))
    if times.empty or len(times) < _MIN_COMMON_FRACTION * overlap_length:
        raise DataError(
            f"the overlap with the study disagrees: only {len(times):,} of its {overlap_length:,} "
            "bars have the same time in both. Check the market, and data.timezone="
        )
    study_overlap = study_bars.loc[times]
    new_overlap = new_bars.loc[times]
    is_closed = times < study_bars.index[-1]
    factor = float((study_overlap["open"] / new_overlap["open"]).median())
    if len(times) < _MIN_BAR_COUNT and abs(factor - 1) > tolerance:
        raise DataError(
            "the overlap with the study disagrees, and is too short to show a later split. Pass "
            f"bars that start well before {format_time(study_bars.index[-1])}"
        )
    scales = dict.fromkeys(PRICE_COLUMNS, 1.0 if abs(factor - 1) < 1e-12 else factor)
    volume_ratios = (study_overlap["volume"] / new_overlap["volume"])[
        is_closed & (study_overlap["volume"] * new_overlap["volume"] > 0)
    ]
    scales["volume"] = float(volume_ratios.median()) if len(volume_ratios) else 1 / scales["open"]
    for name in study_bars.columns.drop("volume"):  # vendors revise volumes
        if name in BAR_COLUMNS:
            is_equal = np.isclose(
                new_overlap[name] * scales[name], study_overlap[name], tolerance, 0
            )
        else:
            is_equal = np.isclose(new_overlap[name], study_overlap[name], 1e-6, 0, equal_nan=True)
        if len(mismatches := times[~is_equal & (is_closed | (name == "open"))]):
            time = mismatches[-1]
            raise DataError(
                f"the overlap with the study disagrees in {len(mismatches):,} of {len(times):,} "
                f"bars, by more than a later split or dividend explains: {name} is "
                f"{new_overlap[name][time]:g} at {format_time(time)}, where the study has "
                f"{study_overlap[name][time]:g}. Pass the study's market from the same source, "
                "or exclude the revised bars with data.start="
            )
    return new_bars.assign(**{name: new_bars[name] * scale for name, scale in scales.items()})
