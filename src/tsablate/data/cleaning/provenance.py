"""The record in ``DataFrame.attrs`` that prevents rejecting or readjusting cleaned bars.

It identifies each accepted move by its prices, so it is valid for slices but not for changed rows.
"""

import base64
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ValidationError

from tsablate.arrays import BoolArray, FloatArray, IntArray
from tsablate.config.schema import ReadSettings
from tsablate.data.bars import LONG_GAP
from tsablate.data.cleaning.jumps import LARGE_MOVE_RATIO
from tsablate.data.cleaning.non_trading_rows import find_filler
from tsablate.data.readers.market_rows import MarketRows, parse_time_ns

ATTRS_KEY = "tsablate_cleaning"
_Move = tuple[int, float, float, float, float]  # time, open, high, close, previous close


class CleaningRecord(BaseModel):
    """The results of a completed cleaning pass. Times are nanoseconds since the epoch."""

    last_time: int
    has_filler: bool
    split_times: list[int]  # of the declared splits that the prices are adjusted for
    moves: list[_Move]
    dropped_times: str = ""  # delta-encoded and compressed: there may be millions of filler rows
    similar_tickers: list[str] = []  # the source's tickers that differ only in case or punctuation

    @classmethod
    def from_rows(
        cls,
        rows: MarketRows,
        split_times: Iterable[int] = (),
        source_times: IntArray | None = None,
        similar_tickers: Collection[str] = (),
    ) -> Self:
        """Create the record of cleaned ``rows``, whose source had rows at ``source_times``."""
        return cls(
            last_time=int(rows.times.max()),
            has_filler=bool(find_filler(rows).any()),
            split_times=sorted({t for t in split_times if rows.times[0] < t <= rows.times[-1]}),
            moves=_list_moves(rows, _find_large_moves(rows)),
            dropped_times="" if source_times is None else _encode_dropped(rows.times, source_times),
            similar_tickers=list(similar_tickers),
        )

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Self | None:
        """Read the record of ``frame``, or return None if it has no valid one."""
        with suppress(ValidationError):
            return cls.model_validate_json(frame.attrs.get(ATTRS_KEY, ""))
        return None

    def attach_to(self, frame: pd.DataFrame) -> None:
        """Store the record in ``frame.attrs``."""
        # As text, which Parquet stores, and which pandas need not deep-copy in every operation.
        frame.attrs[ATTRS_KEY] = self.model_dump_json()

    def decode_dropped_times(self) -> IntArray:
        """Return the sorted times of the source's rows that were not kept as bars."""
        compressed = base64.b64decode(self.dropped_times)
        return np.frombuffer(compressed and zlib.decompress(compressed), "<i8").cumsum()

    def apply_to(self, rows: MarketRows, settings: ReadSettings) -> tuple[MarketRows, ReadSettings]:
        """Return ``rows`` with their accepted moves, and ``settings`` without completed steps."""
        is_large = _find_large_moves(rows)
        accepted_moves = set(self.moves)
        moves = _list_moves(rows, is_large)
        is_accepted = is_large.copy()
        is_accepted[is_large] = [move in accepted_moves for move in moves]
        if is_large[0]:  # the first bar of a slice has no previous close
            is_accepted[0] = moves[0][:-1] in {move[:-1] for move in accepted_moves}
        is_unexplained = np.r_[is_large & ~is_accepted, False]
        splits = {
            time: ratio
            for time, ratio in settings.splits.items()
            if parse_time_ns(time) not in self.split_times
            or is_unexplained[np.searchsorted(rows.times, parse_time_ns(time))]
        }
        overrides = {"splits": splits, "trust_times": True}
        if self.has_filler:
            overrides["filler"] = "keep"
        rows = replace(
            rows,
            accepted_times=tuple(rows.times[is_accepted]),
            ends_with_closed_bar=bool(rows.times[-1] <= self.last_time),
        )
        return rows, settings.model_copy(update=overrides)


def _encode_dropped(bar_times: IntArray, source_times: IntArray) -> str:
    """Encode the ``source_times`` that are not among the sorted ``bar_times``."""
    indices = bar_times.searchsorted(source_times).clip(max=len(bar_times) - 1)
    is_kept = bar_times[indices] == source_times
    # If cleaning moved bars to other times, the source's times do not identify them.
    is_unmoved = np.bincount(indices[is_kept], minlength=len(bar_times)).all()
    if is_kept.all() or not is_unmoved:
        return ""
    steps = np.diff(np.unique(source_times[~is_kept]), prepend=0)
    return base64.b64encode(zlib.compress(steps.astype("<i8").tobytes())).decode()


def _get_previous_closes(rows: MarketRows) -> FloatArray:
    return np.asarray(np.r_[rows["open"][0], rows["close"][:-1]])


def _find_large_moves(rows: MarketRows) -> BoolArray:
    """Flag every bar that some slice could reject as a bad print, a split or a long gap."""
    prices = [rows["open"], rows["high"], rows["close"], _get_previous_closes(rows)]
    is_large = np.maximum.reduce(prices) > LARGE_MOVE_RATIO * np.minimum.reduce(prices)
    return np.asarray(is_large | (np.diff(rows.times, prepend=rows.times[0]) > LONG_GAP.value))


def _list_moves(rows: MarketRows, mask: BoolArray) -> list[_Move]:
    columns = [rows.times, rows["open"], rows["high"], rows["close"], _get_previous_closes(rows)]
    return list(zip(*(column[mask].tolist() for column in columns), strict=True))
