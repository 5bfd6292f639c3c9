"""Parsing of textual dates. The order of day, month and year is inferred from the whole column."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tsablate.arrays import BoolArray
from tsablate.data.readers.parsing.cells import (
    format_source_location,
    raise_on_invalid_cell,
    replace_patterns,
)
from tsablate.errors import DataError

_DATETIME_PATTERN = (
    r"^(?P<date>.*?)(?:[\sT_,@-]+"
    r"(?P<clock>\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s*[AaPp]\.?[Mm]\.?)?|\d{1,2}[ -]?[AaPp][Mm])"
    r"\s*(?P<zone>(?:UTC|GMT)?\s?[+-]\d{1,2}(?::?\d\d)?|[A-Za-z][A-Za-z_/]*)?"
    r"(?P<year> \d{4})?(?: \(.*\)| [A-Z]{3,4})?)?$"
)
_NORMALIZATIONS = (
    ("[\xa0\u202f]", " "),
    (r"^(\d{4}\D?\d\d\D?\d\d)[ T_](\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4"),
    (r"^(\d{4}\D?\d\d\D?\d\d)[ T_](\d\d)(\d\d)\b", r"\1 \2:\3"),
    (r"^(\d{4}-\d\d-\d\d)[ T](\d\d)$", r"\1 \2:00"),
    (r"(\d+)시 *(\d\d)분", r"\1:\2"),
    (r"오전 *([\d:]+)", r"\1 AM"),
    (r"오후 *([\d:]+)", r"\1 PM"),
)
_DATE_FORMATS = (
    "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%Y/%m", "%m/%Y",
    "%Y%m%d", "%y%m%d", "%d%m%y", "%m%d%y", "%Y%m",
)  # fmt: skip
_FIELDS = {"y": "year", "m": "month", "d": "day"}
# A candidate format is excluded if its irregularity is at least this multiple of the minimum.
_MIN_IRREGULARITY_RATIO = 5


@dataclass(frozen=True)
class WallClockTimes:
    """Naive times, with the zones that the cells specify."""

    values: pd.DatetimeIndex  # NaT where a cell does not match the format
    format: str  # the format's description in notes
    zones: pd.Series | str = ""  # as written, for each cell or for all; empty if absent
    has_nonzero_offsets: bool = False  # ``values`` were converted to UTC from such offsets
    is_epoch: bool = False


def parse_text_dates(cells: pd.Series, prefix: str) -> WallClockTimes:
    """Parse dates with separators, month names or six digits, and an optional time of day.

    Dates and times of day repeat, so each distinct one is parsed only once. ``prefix`` is the
    prefix of the settings that error messages name.
    """
    parts = pc.extract_regex(pa.array(replace_patterns(cells, _NORMALIZATIONS)), _DATETIME_PATTERN)
    date, clock, zone, year = (
        pd.Series(pd.array(pc.struct_field(parts, part), dtype="str"), cells.index).fillna("")
        for part in ("date", "clock", "zone", "year")
    )
    clock_codes, clocks = pd.factorize(clock)
    clocks = "1970-01-01 " + clocks.str.replace("-", " ").str.replace(",", ".")
    clock_offsets = pd.to_datetime(clocks, format="mixed", errors="coerce") - pd.Timestamp(0)
    # Nanoseconds would overflow on a mistyped year.
    time_of_day = clock_offsets.as_unit("us")[clock_codes]
    date_codes, dates = pd.factorize(date + year)
    has_full_year = dates.str.contains(r"\d{4}")
    candidates = []
    for days, time_format in _parse_date_candidates(dates):
        times = resolve_two_digit_years(days, has_full_year)[date_codes] + time_of_day
        candidates.append(WallClockTimes(times, time_format, zone))
    best_candidate = max(candidates, key=lambda candidate: candidate.values.notna().sum())
    raise_on_invalid_time(cells, best_candidate.values.isna(), prefix)
    valid_candidates = [candidate for candidate in candidates if not candidate.values.hasnans]
    return _select_most_regular(valid_candidates, cells, prefix)


def raise_on_invalid_time(
    cells: pd.Series,
    is_invalid: BoolArray | pd.Series,
    prefix: str,
    problem: str = "is not a time in the column's format",
) -> None:
    """Call `raise_on_invalid_cell` with ``problem`` and the settings that may correct it."""
    hint = f"set {prefix}date_format= (such as '%d/%m/%Y %H:%M') or {prefix}columns.time="
    raise_on_invalid_cell(cells, is_invalid, f"{problem}. Correct the cell, or {hint}", prefix)


def is_plausible_time(times: pd.DatetimeIndex) -> BoolArray:
    """Return a mask of the ``times`` in the years 1800 to 2199."""
    return np.asarray((times >= "1800") & (times < "2200"))


def _parse_date_candidates(dates: pd.Index) -> list[tuple[pd.DatetimeIndex, str]]:
    has_month_name = dates.str.contains("(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec")
    candidates = []
    if has_month_name.mean() > 0.5:
        days = pd.to_datetime(
            dates.where(has_month_name), format="mixed", errors="coerce", utc=True
        )
        candidates.append((days.tz_localize(None), "dates with month names"))
        if len(dates) > 2:  # enough to determine whether 24-Jan-15 starts with its year
            days = pd.to_datetime(dates, format="%y-%b-%d", errors="coerce")
            candidates.append((days, "dates with the year first"))
        return candidates
    numbers = dates.str.replace(r"(?i)(mon|tue|wed|thu|fri|sat|sun)[a-z]*", "", regex=True)
    numbers = numbers.str.replace(r"[^0-9A-Za-z:]+", "/", regex=True).str.strip("/")
    for pattern in _DATE_FORMATS:
        # Without the length check, strptime would also parse 230103 as 2301-0-3.
        is_eligible = ("/" in pattern) | (numbers.str.len() == len(pattern.replace("%Y", "2000")))
        days = pd.to_datetime(numbers.where(is_eligible), format=pattern, errors="coerce")
        if "%y" in pattern:
            days = resolve_two_digit_years(days)
        time_format = f"dates with the {_FIELDS[pattern[1].lower()]} first"
        # Six digits match %Y%m only if the year is plausible.
        candidates.append((days.where(is_plausible_time(days)), time_format))
    return candidates


def resolve_two_digit_years(
    days: pd.DatetimeIndex, has_full_year: np.ndarray | np.bool_ = np.False_
) -> pd.DatetimeIndex:
    """Subtract 100 years from future dates unless ``has_full_year``: ``%y`` parses 62 as 2062."""
    is_future = (days.year > pd.Timestamp.now().year + 1) & ~has_full_year
    return days.where(~is_future, days - pd.DateOffset(years=100))


def _select_most_regular(
    candidates: list[WallClockTimes], cells: pd.Series, prefix: str
) -> WallClockTimes:
    """Select the monotonic candidate with the most regular spacing. Raise if that is ambiguous."""
    monotonic_candidates = [
        candidate
        for candidate in candidates
        if candidate.values.is_monotonic_increasing or candidate.values.is_monotonic_decreasing
    ]
    best, *others = sorted(monotonic_candidates or candidates, key=_measure_irregularity)
    threshold = _MIN_IRREGULARITY_RATIO * _measure_irregularity(best)
    for other in others:
        is_different = best.values != other.values
        if is_different.any() and _measure_irregularity(other) < threshold:
            row = int(is_different.argmax())
            raise DataError(
                f"{format_source_location(cells, row)}: {cells.iloc[row]!r} may be "
                f"{best.values[row]:%d %B %Y} or {other.values[row]:%d %B %Y}, and the other dates "
                f"are ambiguous too. Set {prefix}date_format=, such as "
                "'%d/%m/%Y' or '%m/%d/%Y %H:%M'"
            )
    return best


def _measure_irregularity(times: WallClockTimes) -> float:
    """Return the maximum step divided by the median step, or by 1 day if that is 365 or more."""
    steps = np.diff(np.sort(times.values.to_numpy())) / np.timedelta64(1, "D")
    steps = steps[steps > 0]
    if len(steps) == 0:
        return 1.0
    median_step = np.quantile(steps, 0.5, method="lower")
    return float(steps.max() / (median_step if median_step < 365 else 1))
