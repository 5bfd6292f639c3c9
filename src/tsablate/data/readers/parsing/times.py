"""Parsing of a time column into UTC. The format is detected from the whole column."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, timedelta, tzinfo

import numpy as np
import pandas as pd
import pyarrow as pa

from tsablate.config.schema import ReadSettings
from tsablate.data.readers.parsing.cells import (
    DATA_PREFIX,
    raise_on_empty_cell,
    raise_on_invalid_cell,
)
from tsablate.data.readers.parsing.dates import (
    WallClockTimes,
    is_plausible_time,
    parse_text_dates,
    raise_on_invalid_time,
    resolve_two_digit_years,
)
from tsablate.data.readers.parsing.timezones import DAYLIGHT_SAVING_ZONES, parse_zone
from tsablate.errors import ConfigError

_COMPACT_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SPREADSHEET_EPOCH = pd.Timestamp("1899-12-30")
_EPOCH_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")


@dataclass(frozen=True)
class ParsedTimes:
    """A time column in UTC, and the format and zones that it was parsed with."""

    values: pd.DatetimeIndex  # in the order of the cells
    format: str  # the format's description in notes
    is_epoch: bool
    zones: tuple[str | None, ...]  # distinct, as written; None where the default zone was applied
    timezone: str | None  # the configured default zone
    has_local_times: bool  # some cells have an offset other than 0
    overridden_zone: str | None  # a header's zone that conflicts with ``timezone``

    @property
    def is_assumed_utc(self) -> bool:
        """Whether some cells have no zone, and no default zone is configured."""
        return None in self.zones and not self.timezone


def parse_times(cells: pd.Series, settings: ReadSettings, prefix: str = DATA_PREFIX) -> ParsedTimes:
    """Parse a column of text as UTC times.

    Parameters
    ----------
    cells
        A column from `concatenate_cells`.
    settings
        ``date_format`` overrides the detection. ``timezone`` applies to cells without a zone.
    prefix
        The prefix of the settings that error messages name.
    """
    raise_on_empty_cell(cells)
    timezone = settings.timezone
    default_zone = parse_zone(timezone or "UTC")
    if default_zone is None:
        raise ConfigError(
            f"{prefix}timezone={timezone} is not a time zone: write it as Asia/Seoul, "
            "America/New_York or +09:00"
        )
    cells, bracketed_zones = _split_bracketed_zones(cells)
    if settings.date_format:
        times = _parse_with_format(cells, settings.date_format, prefix)
    elif cells.str.fullmatch(r"-?\d+([.,]\d+)?([eE]\+?\d+)?").mean() > 0.5:
        times = _parse_numeric_times(cells, prefix)
    else:
        times = _parse_iso_times(cells) or parse_text_dates(cells, prefix)
    raise_on_invalid_time(cells, ~is_plausible_time(times.values), prefix)
    bracketed_zones = _filter_bracketed_zones(bracketed_zones, times)
    if len(bracketed_zones) and not timezone:
        times = _apply_bracketed_zones(times, bracketed_zones, cells, prefix)
    naive_times = times.values.as_unit("ns")
    zone_names = pd.Series(times.zones, index=cells.index, dtype="category")
    zones = {name: parse_zone(name) for name in zone_names.cat.categories}
    utc_times = np.empty(len(cells), np.int64)
    for name, zone in zones.items():
        rows = (zone_names == name).to_numpy()
        if zone is None and name and not timezone:
            problem = f"has the unknown or ambiguous zone {name}: set {prefix}timezone="
            raise_on_invalid_cell(cells, rows, problem, prefix)
        utc_times[rows] = _attach_zone(
            naive_times[rows], zone or default_zone, cells[rows], prefix
        ).asi8
    values = pd.DatetimeIndex(utc_times.view("M8[ns]"), tz="UTC", name="time")
    has_local_zone = any(zone and zone.utcoffset(None) != timedelta(0) for zone in zones.values())
    return ParsedTimes(
        values,
        times.format,
        times.is_epoch,
        zones=tuple(name if zone else None for name, zone in zones.items()),
        timezone=timezone,
        has_local_times=times.has_nonzero_offsets or has_local_zone,
        overridden_zone=_find_overridden_zone(bracketed_zones, naive_times, values),
    )


def _split_bracketed_zones(cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Split off RFC 9557 suffixes, as in ``09:00[Asia/Seoul]``. A header's zone has this form."""
    if not cells.str.endswith("]").any():
        return cells, cells[:0]
    zones = cells.str.replace(r"^[^\[]*\[?|\]$", "", regex=True)
    return cells.str.replace(r"\[.*\]$", "", regex=True), zones


def _filter_bracketed_zones(bracketed_zones: pd.Series, times: WallClockTimes) -> pd.Series:
    """Discard the bracketed zone of cells that have another zone, and of a column of dates."""
    if bracketed_zones.empty or (times.values == times.values.normalize()).all():
        return bracketed_zones[:0]
    return bracketed_zones.where(pd.Series(times.zones, index=bracketed_zones.index) == "", "")


def _find_overridden_zone(
    bracketed_zones: pd.Series, naive: pd.DatetimeIndex, utc: pd.DatetimeIndex
) -> str | None:
    """Find the first unambiguous bracketed zone in which ``utc`` differs from ``naive``."""
    for name in bracketed_zones.unique():
        zone = parse_zone(name)
        rows = (bracketed_zones == name).to_numpy()
        is_unambiguous = zone is not None and name.upper() not in DAYLIGHT_SAVING_ZONES
        if is_unambiguous and (utc[rows].tz_convert(zone).tz_localize(None) != naive[rows]).any():
            return str(name)
    return None


def _apply_bracketed_zones(
    times: WallClockTimes, bracketed_zones: pd.Series, cells: pd.Series, prefix: str
) -> WallClockTimes:
    for name in bracketed_zones.unique():
        if region := DAYLIGHT_SAVING_ZONES.get(name.upper()):
            region_times = times.values.tz_localize(parse_zone(name)).tz_convert(region)
            is_ambiguous = (bracketed_zones == name) & (
                region_times.tz_localize(None) != times.values
            )
            problem = (
                f"is labelled {name}, but {region} has another offset on that day. Set "
                f"{prefix}timezone={region} for its local time, or {prefix}timezone={name} for a "
                "fixed offset"
            )
            raise_on_invalid_cell(cells, is_ambiguous, problem, prefix)
    return replace(times, zones=bracketed_zones.where(bracketed_zones != "", times.zones))


def _attach_zone(
    naive_times: pd.DatetimeIndex, zone: tzinfo, cells: pd.Series, prefix: str
) -> pd.DatetimeIndex:
    # pandas resolves the repeated hour at the end of daylight saving time from ascending order.
    order = slice(None, None, -1 if naive_times[0] > naive_times[-1] else 1)
    try:
        return naive_times[order].tz_localize(zone, ambiguous="infer")[order]
    except ValueError:
        times = naive_times.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    problem = (
        f"is skipped or repeated by a clock change in {zone}. Check {prefix}timezone=, which can "
        "also be a fixed offset such as -05:00"
    )
    raise_on_invalid_cell(cells, times.isna(), problem, prefix)
    return times


def _parse_with_format(cells: pd.Series, date_format: str, prefix: str) -> WallClockTimes:
    setting = f"{prefix}date_format={date_format}"
    try:
        times = pd.to_datetime(cells.array, format=date_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise ConfigError(f"{setting} is not a format: {error}") from None
    if "%" not in date_format:
        raise ConfigError(f"{setting} needs strptime directives, as in '%d/%m/%Y %H:%M'")
    raise_on_invalid_cell(cells, times.isna(), f"does not match {setting}", prefix)
    naive_times = times.tz_localize(None)
    if "%y" in date_format:
        naive_times = resolve_two_digit_years(naive_times)
    time_format = f"read as {date_format}"
    if "%z" in date_format.lower():
        return WallClockTimes(naive_times, time_format, "UTC", _has_offsets(cells, date_format))
    return WallClockTimes(naive_times, time_format)


def _has_offsets(cells: pd.Series, date_format: str) -> bool:
    """Test up to 50 evenly spaced ``cells`` for a non-zero UTC offset, which rarely changes."""
    sample = cells.iloc[:: len(cells) // 50 + 1]
    return any(pd.to_datetime(cell, format=date_format).utcoffset() for cell in sample)


def _parse_numeric_times(cells: pd.Series, prefix: str) -> WallClockTimes:
    digits = cells.str.replace(r"\.0+$", "", regex=True)
    if digits.str.fullmatch(r"\d{6}").mean() > 0.5:
        return parse_text_dates(digits, prefix)
    length = len(digits.iloc[0])
    pattern = _COMPACT_FORMATS.get(length)
    if pattern and digits.str.fullmatch(rf"(19|20)\d{{{length - 2}}}").mean() > 0.5:
        naive_times = pd.to_datetime(digits.array, format=pattern, errors="coerce")
        # Otherwise ten digits are epoch seconds after 2030, and twelve are milliseconds.
        if naive_times.notna().mean() > 0.9 or length < 10:
            naive_times = naive_times.where(digits.str.len() == length)
            return WallClockTimes(naive_times, f"read as {pattern}")
    numbers = pd.to_numeric(digits.str.replace(",", "."), errors="coerce")
    raise_on_invalid_time(cells, ~(numbers.abs() < 9e18), prefix)
    current_day_number = (pd.Timestamp.now() - _SPREADSHEET_EPOCH).days
    if numbers.between(10_000, current_day_number + 366).all():
        days = pd.to_datetime(numbers.to_numpy(), unit="D", origin=_SPREADSHEET_EPOCH)
        return WallClockTimes(days.round("s"), "spreadsheet day numbers")
    is_rounded = cells.str.fullmatch(r"\d[.,]?\d{0,5}[eE].*")
    if is_rounded.mean() > 0.5:
        problem = "has lost digits, as in a spreadsheet. Export the file again"
        raise_on_invalid_cell(cells, is_rounded, problem, prefix)
    return _parse_epoch_times(cells, numbers.to_numpy(), prefix)


def _parse_epoch_times(cells: pd.Series, numbers: np.ndarray, prefix: str) -> WallClockTimes:
    """Parse epoch times, inferring the unit per value if all are recent: files can mix units."""
    magnitudes = np.abs(numbers)
    if magnitudes.max() < 1e8:
        raise_on_invalid_time(cells, magnitudes >= 0, prefix, "is not a date or an epoch time")
    units = np.searchsorted([1e10, 1e13, 1e16], magnitudes)
    # Near 1970 the magnitude does not determine the unit.
    if not (np.abs(numbers / 1000.0**units - 1.7e9) < 7e8).all():
        units[:] = np.quantile(units, 0.75, method="higher")
    seconds = magnitudes / 1000.0**units
    # A 0 or a truncated number is near 1970, decades before all the other times.
    is_outlier = (seconds < 1e8) & (not ((seconds >= 1e8) & (seconds < 9e8)).any())
    raise_on_invalid_time(cells, is_outlier | (seconds > 7e9), prefix)
    nanoseconds = numbers * 1000 ** (3 - units)
    naive_times = pd.DatetimeIndex(nanoseconds.astype(np.int64).view("M8[ns]"))
    if numbers.dtype.kind == "f":
        naive_times = naive_times.round("ms")
    unit_names = " and ".join(_EPOCH_UNITS[unit] for unit in np.unique(units))
    return WallClockTimes(naive_times, f"epoch {unit_names}", "UTC", is_epoch=True)


def _parse_iso_times(cells: pd.Series) -> WallClockTimes | None:
    """Parse with Arrow's fast cast, or return None unless every cell is ISO 8601."""
    text = pa.array(cells)
    for zone in (None, UTC):
        try:
            text[:1].cast(pa.timestamp("ns", zone))  # fail fast on the first cell
            times = text.cast(pa.timestamp("ns", zone)).cast(pa.timestamp("ns"))
        except pa.ArrowInvalid:
            continue
        naive_times = pd.DatetimeIndex(np.asarray(times))
        has_offsets = _has_offsets(cells, "ISO8601")
        return WallClockTimes(naive_times, "ISO 8601", "UTC" if zone else "", has_offsets)
    return None
