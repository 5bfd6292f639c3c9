"""The rules that convert probabilities to predicted classes and to positions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tsablate.arrays import BoolArray, FloatArray, IntArray
from tsablate.config.schema import BacktestSettings

SIZE_STEPS = 10  # position sizes are rounded up to tenths, which limits turnover
# Both windows are shorter than the features' warm-up.
SHORT_VOLATILITY_BARS = 24
LONG_VOLATILITY_BARS = 240


def predict_up(p: ArrayLike, threshold: ArrayLike) -> BoolArray:
    """Return whether each probability exceeds its threshold. Equality predicts down."""
    return np.asarray(p, dtype=float) > np.asarray(threshold, dtype=float)


def clip_positions(positions: ArrayLike, rules: BacktestSettings) -> FloatArray:
    """Clip ``positions`` to [-1, 1], or to [0, 1] if ``rules.positions`` is ``long_flat``."""
    return np.clip(positions, 0.0 if rules.positions == "long_flat" else -1.0, 1.0)


def compute_positions(
    p: FloatArray,
    threshold: ArrayLike,
    rules: Sequence[BacktestSettings],
    rows: IntArray,
    close: FloatArray,
    horizon: int = 1,
    rule_indices: IntArray | int = 0,
) -> FloatArray:
    """Compute the target position at the close of each of ``rows``.

    Parameters
    ----------
    p
        (rows,): the probabilities of up.
    threshold
        The decision threshold; a scalar or (rows,).
    rules
        The position rules; one for each fold if they are tuned.
    rows
        (rows,): ascending indices into ``close``.
    close
        The closes of all bars, for volatility sizing.
    horizon
        The label horizon in bars. The position is flat before the first row, and is reset to flat
        after a longer gap in ``rows``.
    rule_indices
        The index into ``rules`` that applies; a scalar or (rows,).

    Returns
    -------
    numpy.ndarray
        (rows,): fractions of equity, from -1 to 1.
    """

    def get_setting(name: str) -> np.ndarray:
        return np.array([getattr(rule, name) for rule in rules])[rule_indices]

    margins = p - np.asarray(threshold)
    entry_margins = get_setting("enter")
    exit_margins = get_setting("exit")
    min_holds = get_setting("min_hold")
    sizes: FloatArray | float = 1.0
    if any(rule.size != "full" for rule in rules):
        sizing = get_setting("size")
        sizes = np.where(sizing == "confidence", np.abs(margins) / get_setting("full_at"), 1.0)
        sizes = np.where(sizing == "volatility", _compute_volatility_ratio(close)[rows], sizes)
        sizes = np.ceil(SIZE_STEPS * sizes - 1e-9).clip(1, SIZE_STEPS) / SIZE_STEPS
    down_sides = np.where(get_setting("positions") == "long_flat", 0.0, -1.0)
    signals = np.where(predict_up(p, threshold), 1.0, down_sides) * sizes
    is_entry = (np.abs(margins) > entry_margins) | (entry_margins == 0)
    targets = np.where(is_entry, signals, 0.0) + 0.0  # the addition turns -0.0 into 0.0
    if np.all((exit_margins >= entry_margins) & (min_holds <= 1)):  # the rule is stateless
        return targets

    follows_gap = np.diff(rows, prepend=rows[:1] - horizon - 1) > horizon
    columns = np.broadcast_arrays(
        rows, follows_gap, margins, exit_margins, min_holds, signals, targets
    )
    positions = []
    position = 0.0
    hold_until_row = 0
    for row, is_reset, margin, exit_margin, min_hold, signal, target in zip(
        *(column.tolist() for column in columns), strict=True
    ):
        if is_reset:
            position = 0.0
            hold_until_row = 0
        if row >= hold_until_row:
            if position and (margin if position > 0 else -margin) > exit_margin:
                # The position stays open. Only a signal on the same side resizes it.
                target = signal if signal * position > 0 else position
            if target != position:
                position = target
                hold_until_row = row + min_hold if target else 0
        positions.append(position)
    return np.array(positions)


def find_state_independent_rows(
    p: FloatArray,
    threshold: FloatArray,
    rules: Sequence[BacktestSettings],
    rows: IntArray,
    close: FloatArray,
    horizon: int,
    rule_indices: IntArray,
) -> BoolArray:
    """Find the suffix of ``rows`` in which the position is independent of the initial state.

    The state is the side and age of an open position. The parameters are those of
    `compute_positions`, with a ``threshold`` and one of ``rule_indices`` for each row.
    """
    positions_from_flat = compute_positions(p, threshold, rules, rows, close, horizon, rule_indices)
    is_equal = np.ones(len(rows), bool)
    max_age = min(max(1, *(rule.min_hold for rule in rules)), rows[0])
    for age in range(1, max_age + 1):
        padded_rows = np.append(rows[0] - np.arange(age, 0, -1), rows)
        padded_thresholds = np.pad(threshold, (age, 0), "edge")
        padded_indices = np.pad(rule_indices, (age, 0), "edge")
        for extreme_p in (-1.0, 2.0):  # exceeds any entry margin
            padded_p = np.pad(p, (age, 0), constant_values=extreme_p)
            positions = compute_positions(
                padded_p, padded_thresholds, rules, padded_rows, close, horizon, padded_indices
            )
            is_equal &= positions[age:] == positions_from_flat
    return np.logical_and.accumulate(is_equal[::-1])[::-1]


def _compute_volatility_ratio(close: FloatArray) -> FloatArray:
    """Compute the trailing long-window volatility over the short-window one; 1 if undefined."""
    returns = pd.Series(np.log(close)).diff()
    long_volatility = returns.rolling(LONG_VOLATILITY_BARS).std()
    short_volatility = returns.rolling(SHORT_VOLATILITY_BARS).std()
    return np.asarray((long_volatility / short_volatility).fillna(1.0))
