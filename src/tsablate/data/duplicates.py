"""Detect duplicate markets, which would otherwise count as independent evidence."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tsablate.data.bars import PRICE_COLUMNS
from tsablate.errors import DataError
from tsablate.text_formatting import format_truncated_list

_MIN_EQUAL_BARS = 5
_MIN_EQUAL_FRACTION = 0.9  # of the common times: a later download may revise a few bars
_RELATIVE_TOLERANCE = 1e-9


def check_no_duplicates(markets: Mapping[str, pd.DataFrame]) -> None:
    """Raise for markets with equal prices over a period that includes the middle bar of one."""
    names = [name for name, bars in markets.items() if len(bars) >= _MIN_EQUAL_BARS]
    times = [markets[name].index.asi8 for name in names]
    closes = [markets[name]["close"].to_numpy() for name in names]
    # One bar of each market selects the candidates, since 2,000 markets make 2 million pairs.
    probe_times = np.array([values[len(values) // 2] for values in times])
    probe_closes = np.array([values[len(values) // 2] for values in closes])
    originals: dict[str, str] = {}
    for index, name in enumerate(names):
        if name in originals:
            continue
        rows = times[index].searchsorted(probe_times).clip(max=len(times[index]) - 1)
        is_candidate = times[index][rows] == probe_times
        is_candidate &= np.isclose(closes[index][rows], probe_closes, _RELATIVE_TOLERANCE, 0)
        for candidate_name in (names[i] for i in np.flatnonzero(is_candidate) if i != index):
            if candidate_name not in originals and _has_equal_prices(
                markets[name], markets[candidate_name]
            ):
                originals[candidate_name] = name
    if originals:
        pairs = format_truncated_list(
            [f"{copy!r} = {original!r}" for copy, original in originals.items()], 20
        )
        raise DataError(
            f"markets with equal bars would be counted twice: {pairs}. Remove one market of each "
            "pair from the input, or select the others with data.ticker=[A,B]"
        )


def _has_equal_prices(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    times = first.index.intersection(second.index)
    prices = [bars.loc[times, list(PRICE_COLUMNS)].to_numpy() for bars in (first, second)]
    equal_count = np.isclose(prices[0], prices[1], _RELATIVE_TOLERANCE, 0).all(axis=1).sum()
    return bool(equal_count >= max(_MIN_EQUAL_BARS, _MIN_EQUAL_FRACTION * len(times)))
