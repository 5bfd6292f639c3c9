"""Bar sizes, optional imports and the UTC clock, shared by all download sources."""

import importlib
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import TypeVar

import pandas as pd

from tsablate.data.bars import MAX_UTC_OFFSET
from tsablate.durations import parse_duration
from tsablate.errors import ConfigError

TimesT = TypeVar("TimesT", pd.Timestamp, pd.DatetimeIndex)


@dataclass(frozen=True)
class Timeframe:
    """A bar size in the notation of exchanges: 15m, 1h, 1d, 1w or 1M."""

    name: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[1-9]\d{0,2}[smhdwM]", self.name):
            raise ConfigError(
                f"--timeframe {self.name} is not a bar size: write 15m, 1h, 1d, 1w or 1M (a month)"
            )

    def check_supported(self, source: str, supported: Collection[str]) -> None:
        """Raise `ConfigError` unless this is one of the bar sizes that ``source`` supports."""
        if self.name not in supported:
            choices = ", ".join(supported)
            raise ConfigError(
                f"{source} has no {self.name} bars: set --timeframe to one of {choices}"
            )

    def get_end_time(self, start: TimesT) -> TimesT:
        """Return the close time of bars that open at ``start``, in UTC."""
        if not self.name.endswith("M"):
            return start + self.length
        # East of UTC, a month starts on the last UTC day of the previous month.
        return start + MAX_UTC_OFFSET + pd.DateOffset(months=int(self.name[:-1])) - MAX_UTC_OFFSET

    @cached_property
    def length(self) -> pd.Timedelta:
        """The duration of a bar. For months, it is measured from 2001-01-01."""
        start = pd.Timestamp("2001-01-01")
        return parse_duration(self.name) or self.get_end_time(start) - start


def import_extra(module: str) -> ModuleType:
    """Import a dependency of the ``fetch`` extra, or raise `ConfigError` if it is missing."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ConfigError(
            f"fetch needs {module}, which is not installed: pip install '.[fetch]' in a clone"
        ) from None


def get_utc_now() -> pd.Timestamp:
    """Return the current time in UTC."""
    return pd.Timestamp.now("UTC")
