"""The rows of one market during cleaning, with their notes and warnings."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from tsablate.arrays import BoolArray, FloatArray, IntArray
from tsablate.config.schema import ALL_MOVES, ReadSettings
from tsablate.data.bars import PRICE_COLUMNS, find_modal_step, format_time
from tsablate.data.readers.parsing.cells import SourceKey, format_source_location
from tsablate.durations import DAY, HOUR
from tsablate.text_formatting import format_count

# Robust statistics of a market are unreliable with fewer bars.
MIN_BARS_FOR_STATISTICS = 20
MIN_SESSION_BREAK = 3 * HOUR.value  # nanoseconds


@dataclass
class Diagnostics:
    """Messages about one file or market."""

    notes: list[str]  # detected formats, dropped rows and adjustments
    warnings: list[str]  # possible data errors


@dataclass(frozen=True)
class MarketRows:
    """The rows of a market as NumPy arrays, which avoid a DataFrame's overhead per market.

    Methods that return rows do not copy ``diagnostics``.
    """

    columns: dict[str, FloatArray]  # each of shape (n_rows,)
    times: IntArray  # nanoseconds, UTC
    source: pd.DataFrame  # the rows as parsed, indexed by file and line
    source_indices: IntArray  # each row's index in ``source``
    diagnostics: Diagnostics
    market_prefix: str = ""  # such as "AAPL.", if settings must name the market
    accepted_times: tuple[int, ...] = ()  # of price moves that an earlier cleaning accepted
    ends_with_closed_bar: bool = False  # an earlier cleaning verified that the last bar is closed

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, name: str) -> FloatArray:
        return self.columns[name]

    @cached_property
    def bar_size(self) -> int:
        """The modal time step, in nanoseconds."""
        return find_modal_step(self.times) if len(self) > 1 else DAY.value

    def find_flat_bars(self) -> BoolArray:
        """Return a mask of the bars whose four prices equal the previous close."""
        is_unchanged = [self[name][1:] == self["close"][:-1] for name in PRICE_COLUMNS]
        return np.r_[False, np.all(is_unchanged, axis=0)]

    def format_location(self, row: int) -> str:
        """Format the file and line of ``row``."""
        return format_source_location(self.source, int(self.source_indices[row]))

    def get_source_path(self, row: int) -> Path | None:
        """Return the file or archive on disk that contains ``row``, or None for a DataFrame."""
        source: SourceKey = self.source.index[int(self.source_indices[row])][0]
        return source.path

    def format_setting_time(self, row: int) -> str:
        """Format the time of ``row`` as a setting's value that needs no shell quoting."""
        return format_time(pd.Timestamp(self.times[row])).replace(" ", "T")

    def format_setting(self, key: str, value: str | list[str]) -> str:
        """Format ``data.KEY=VALUE`` as a shell argument."""
        if isinstance(value, list):
            return f"'data.{key}=[{','.join(value)}]'"
        return f"data.{key}={value}"

    def format_real_move(self, row: int, settings: ReadSettings) -> str:
        """Format the setting ``real_moves`` with the time of ``row`` appended."""
        moves = [*settings.real_moves, self.format_setting_time(row)]
        return self.format_setting("real_moves", [self.market_prefix + move for move in moves])

    def find_real_moves(self, settings: ReadSettings) -> BoolArray:
        """Return a mask of the rows in ``settings.real_moves`` or ``accepted_times``."""
        if ALL_MOVES in settings.real_moves:
            return np.ones(len(self), bool)
        is_real = np.isin(self.times, self.accepted_times)
        for time in settings.real_moves:
            start = parse_time_ns(time)
            length = 1 if ":" in time else DAY.value
            is_real |= (self.times >= start) & (self.times < start + length)
        return is_real

    def describe_rows(self, mask: BoolArray, description: str) -> str:
        """Describe the rows in ``mask`` by their count, ``description`` and first location."""
        first_location = self.format_location(int(mask.argmax()))
        return format_row_summary(int(mask.sum()), description, first_location)

    def select_rows(self, rows: BoolArray | IntArray) -> Self:
        """Select ``rows``, a mask or an array of indices."""
        columns = {name: values[rows] for name, values in self.columns.items()}
        indices = self.source_indices[rows]
        return replace(self, columns=columns, times=self.times[rows], source_indices=indices)

    def drop_rows(self, mask: BoolArray, description: str) -> Self:
        """Drop the rows in ``mask``, and add a note with their ``description``."""
        if not mask.any():
            return self
        self.diagnostics.notes.append(f"dropped {self.describe_rows(mask, description)}")
        return self.select_rows(~mask)

    def with_columns(self, **columns: FloatArray) -> Self:
        """Return a copy with ``columns`` added or replaced."""
        return replace(self, columns=self.columns | columns)


def format_row_summary(count: int, description: str, first_location: str) -> str:
    """Format a summary such as ``3 rows without prices (first: a.csv, line 7)``."""
    return f"{format_count(count, 'row')} {description} (first: {first_location})"


def parse_time_ns(time: str) -> int:
    """Parse a setting's time as epoch nanoseconds. It is UTC unless it has an offset."""
    return int(pd.Timestamp(time).value)
