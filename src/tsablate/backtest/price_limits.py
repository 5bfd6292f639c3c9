"""Bars locked at an exchange's price limit, and the orders that cannot fill on them."""

import numpy as np
from numpy.typing import NDArray

from tsablate.arrays import BoolArray, FloatArray

MIN_LIMIT_RETURN = 0.019  # a 2% limit, after rounding to the tick size
MAX_RELATIVE_VOLUME = 0.5  # of the median volume of the bars with a range
# A limit also bounds the other bars' returns, up to tick rounding and limit changes.
RETURN_QUANTILE = 0.9
RETURN_TOLERANCE = 0.9
# With more unexplained flat bars, the market is illiquid or its file has only closes.
MAX_FLAT_BAR_SHARE = 0.02
MAX_FLAT_BAR_COUNT = 2  # applies to short periods, where it exceeds the share


def detect_limit_locks(
    close: FloatArray, volume: FloatArray, is_flat: BoolArray
) -> NDArray[np.int8]:
    """Return, for each bar after the first, +1 at a locked upper limit, -1 at a lower one, else 0.

    ``is_flat`` marks the bars whose high equals their low. All three arrays have equal length.
    """
    directions = np.zeros(len(close) - 1, np.int8)
    if is_flat.all() or not is_flat[1:].any():
        return directions
    max_volume = MAX_RELATIVE_VOLUME * np.median(volume[~is_flat])
    returns = close[1:] / close[:-1] - 1
    is_flat = is_flat[1:]
    min_return = MIN_LIMIT_RETURN
    if not is_flat.all():
        return_quantile = float(np.quantile(np.abs(returns[~is_flat]), RETURN_QUANTILE))
        min_return = max(min_return, RETURN_TOLERANCE * return_quantile)
    is_limit_return = is_flat & (np.abs(returns) >= min_return)
    unexplained_count = np.count_nonzero(is_flat & ~is_limit_return & (returns != 0))
    if unexplained_count > max(MAX_FLAT_BAR_COUNT, MAX_FLAT_BAR_SHARE * len(returns)):
        return directions
    has_low_volume = volume[1:] <= max_volume
    is_locked = is_limit_return & has_low_volume
    directions[is_locked] = np.sign(returns[is_locked])
    # Intraday, a lock continues while the price equals the limit.
    is_unchanged = is_flat & has_low_volume & (returns == 0)
    return directions[np.maximum.accumulate(np.where(is_unchanged, 0, np.arange(len(returns))))]


def delay_blocked_orders(
    targets: FloatArray, opens: FloatArray, lock_directions: NDArray[np.int8]
) -> tuple[FloatArray, int]:
    """Return the position held on each bar, and the number of delayed orders.

    A buy at a locked upper limit, or a sale at a lower one, leaves the position unchanged.
    An order that is delayed for several bars counts once.
    """
    positions = targets.copy()
    delayed_order_count = 0
    for index in np.flatnonzero(lock_directions):
        previous_position = positions[index - 1] if index else 0.0
        if targets[index] == previous_position:
            continue
        order = targets[index] - previous_position
        if targets[index] * previous_position > 0:
            order = _compute_resizing_order(positions[:index], opens[: index + 1], targets[index])
        if order * lock_directions[index] > 0:
            positions[index] = previous_position
            if index == 0 or targets[index] != targets[index - 1]:
                delayed_order_count += 1
    return positions, delayed_order_count


def _compute_resizing_order(positions: FloatArray, opens: FloatArray, target: float) -> float:
    """Return the value to buy (positive) or sell at the last open, per unit of equity at entry.

    The number of units is fixed, so the position's fraction of equity has drifted since its entry.
    """
    entry_index = np.flatnonzero(np.diff(positions, prepend=0))[-1]
    price_ratio = opens[-1] / opens[entry_index]
    equity = 1 + positions[-1] * (price_ratio - 1)
    return float(target * equity - positions[-1] * price_ratio)
