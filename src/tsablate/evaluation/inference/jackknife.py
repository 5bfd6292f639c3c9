"""The block jackknife: a partition of the test period into blocks, and of those into subblocks.

A compared metric is recomputed with each block deleted, and with each subblock deleted. For a mean,
this gives the standard error of the block means. It also applies to ratios such as recall and the
Sharpe ratio, which may be undefined within a single block.

The *replicate* axis of an array holds the full-sample value, then the delete-one-block values, then
the delete-one-subblock values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np

from tsablate.arrays import BoolArray, FloatArray, IntArray

MAX_BLOCKS = 12
MIN_BLOCKS = 3
MIN_BLOCK_HORIZONS = 10  # block length in label horizons, so that few labels span two blocks
SUBBLOCKS_PER_BLOCK = 8


@dataclass(frozen=True)
class MetricReplicates:
    """One version's jackknife replicates of one metric. Undefined values are NaN."""

    values: FloatArray  # (markets, seeds, replicates)
    is_ruined: BoolArray  # (markets, seeds)
    resolution: FloatArray  # (markets,): the largest effect of one prediction on a hit rate


@dataclass(frozen=True)
class Jackknife:
    """The partition of one market's bars into subblocks."""

    edges: IntArray  # (subblocks + 1,): each subblock's first bar, then the number of bars

    @cached_property
    def counts(self) -> FloatArray:
        """The number of bars in each replicate."""
        return np.diff(self.edges) @ _build_inclusion_matrix(len(self.edges) - 1)

    def compute_sums(self, values: BoolArray | FloatArray) -> FloatArray:
        """Sum ``values`` (..., bars) over each replicate's bars, giving (..., replicates)."""
        has_bars = np.diff(self.edges) > 0
        subblock_sums = np.add.reduceat(values, self.edges[:-1][has_bars], axis=-1, dtype=float)
        return subblock_sums @ _build_inclusion_matrix(len(has_bars))[has_bars]

    def compute_means(self, values: BoolArray | FloatArray) -> FloatArray:
        """Average ``values`` (..., bars) over each replicate's bars, giving (..., replicates)."""
        return self.compute_sums(values) / self.counts

    def expand_to_all_rows(self, rows: IntArray) -> Self:
        """Extend this partition of ``rows`` to every bar from the first of them to the last."""
        return type(self)(np.append(rows, rows[-1] + 1)[self.edges] - rows[0])


def build_jackknives(
    times: Sequence[np.ndarray], horizon: int, masks: Sequence[BoolArray] | None = None
) -> list[Jackknife]:
    """Partition all markets at the same times, into subblocks with equal total bar counts.

    Parameters
    ----------
    times
        Each market's bar times, in ascending order.
    horizon
        The label horizon in bars, which sets the minimum block length.
    masks
        For each market, the bars to partition; by default all. The number of blocks does not depend
        on the masks, so versions with different ties have the same number of replicates.

    Returns
    -------
    list of Jackknife
        One for each market.
    """
    block_count = np.clip(max(map(len, times)) // (MIN_BLOCK_HORIZONS * horizon), 1, MAX_BLOCKS)
    subblock_count = block_count * SUBBLOCKS_PER_BLOCK
    if masks is not None:
        times = [market_times[mask] for market_times, mask in zip(times, masks, strict=True)]
    all_times = np.sort(np.concatenate(times))
    if not len(all_times):
        return [Jackknife(np.zeros(subblock_count + 1, np.int64)) for _ in times]
    starts = all_times[np.arange(subblock_count) * len(all_times) // subblock_count]
    return [
        Jackknife(np.append(np.searchsorted(market_times, starts), len(market_times)))
        for market_times in times
    ]


@cache
def _build_inclusion_matrix(subblock_count: int) -> FloatArray:
    """Build a (subblocks, replicates) matrix that is 1 where a replicate includes a subblock."""
    block_count = subblock_count // SUBBLOCKS_PER_BLOCK
    block_membership = np.repeat(np.eye(block_count), SUBBLOCKS_PER_BLOCK, axis=0)
    return 1 - np.hstack([np.zeros((subblock_count, 1)), block_membership, np.eye(subblock_count)])
