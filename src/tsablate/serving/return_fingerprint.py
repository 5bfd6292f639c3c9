"""Identify a market by a sample of its returns, independently of its name."""

import numpy as np
import pandas as pd
from pydantic import BaseModel

from tsablate.arrays import FloatArray, IntArray

_SAMPLE_COUNT = 24
_MIN_COMMON_COUNT = 3  # of sampled times, for a comparison


class ReturnFingerprint(BaseModel):
    """Sampled log returns. Unlike prices, they are invariant to later back-adjustment."""

    times: list[int] = []  # nanoseconds
    returns: list[float] = []

    @classmethod
    def from_bars(cls, bars: pd.DataFrame) -> "ReturnFingerprint":
        """Sample ``bars``, more densely towards the end, which new bars most likely overlap."""
        rows = len(bars) - np.unique(np.geomspace(1, len(bars) - 1, _SAMPLE_COUNT).astype(np.int64))
        returns = _compute_log_returns(bars, rows)
        return cls(times=bars.index.asi8[rows].tolist(), returns=returns.tolist())

    def match_bars(self, bars: pd.DataFrame) -> bool | None:
        """Return whether ``bars`` are of this market, or None if the overlap is too short."""
        rows = bars.index.asi8.searchsorted(self.times).clip(max=len(bars) - 1)
        is_common = (bars.index.asi8[rows] == self.times) & (rows > 0)
        if is_common.sum() < _MIN_COMMON_COUNT:
            return None
        is_equal = np.isclose(_compute_log_returns(bars, rows), self.returns, rtol=0.01, atol=1e-6)
        return bool(is_equal[is_common].mean() > 0.5)


def _compute_log_returns(bars: pd.DataFrame, rows: IntArray) -> FloatArray:
    close = bars["close"].to_numpy()
    return np.asarray(np.log(close[rows] / close[rows - 1]).round(7))
