"""Units of time, and the parser of durations such as ``90d``."""

import re

import pandas as pd

# Arrays of times hold nanoseconds since the epoch: compare their differences with ``DAY.value``.
SECOND = pd.Timedelta(seconds=1)
MINUTE = pd.Timedelta(minutes=1)
HOUR = pd.Timedelta(hours=1)
DAY = pd.Timedelta(days=1)
WEEK = pd.Timedelta(weeks=1)

_UNITS = {"s": SECOND, "m": MINUTE, "min": MINUTE, "h": HOUR, "d": DAY, "w": WEEK}


def parse_duration(text: str) -> pd.Timedelta | None:
    """Parse a number followed by ``s``, ``m``, ``min``, ``h``, ``d`` or ``w``.

    Parameters
    ----------
    text
        A duration such as ``"90m"`` or ``"1.5d"``.

    Returns
    -------
    pandas.Timedelta or None
        None if ``text`` is not a duration, or exceeds the range of nanosecond times.
    """
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]+)", text.strip())
    if match is None or match[2] not in _UNITS:
        return None
    nanoseconds = float(match[1]) * _UNITS[match[2]].value
    return pd.Timedelta(round(nanoseconds)) if nanoseconds < pd.Timedelta.max.value else None
