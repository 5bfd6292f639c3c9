"""Parsing of the time zones in cells, headers and settings."""

import re
from datetime import timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

# Only unambiguous abbreviations: CST and IST each denote several zones.
_OFFSET_HOURS = {
    "Z": 0, "UTC": 0, "GMT": 0, "KST": 9, "JST": 9, "HKT": 8, "SGT": 8, "CET": 1, "CEST": 2,
    "EET": 2, "EEST": 3, "EST": -5, "EDT": -4, "PST": -8, "PDT": -7, "AEST": 10, "AEDT": 11,
}  # fmt: skip
# For a whole column, "EST" may mean that fixed offset or the local time of New York.
DAYLIGHT_SAVING_ZONES = {
    "EST": "America/New_York", "EDT": "America/New_York", "PST": "America/Los_Angeles",
    "PDT": "America/Los_Angeles", "CET": "Europe/Paris", "CEST": "Europe/Paris",
    "EET": "Europe/Athens", "EEST": "Europe/Athens", "AEST": "Australia/Sydney",
    "AEDT": "Australia/Sydney",
}  # fmt: skip
_ALIASES_BY_ZONE = {
    "America/New_York": "ET NY EASTERN EST/EDT",
    "America/Chicago": "CT CST/CDT",
    "America/Los_Angeles": "PT PACIFIC PST/PDT",
    "Europe/Paris": "CET/CEST",
    "Europe/London": "GMT/BST",
    "Europe/Moscow": "MSK МСК",
    "Asia/Seoul": "KOREA 한국",
    "Asia/Tokyo": "JAPAN 日本",
    "Asia/Shanghai": "BEIJING CHINA 北京",
    "Asia/Kolkata": "INDIA",
}
_ZONE_BY_ALIAS = {name: zone for zone, names in _ALIASES_BY_ZONE.items() for name in names.split()}
_AMBIGUOUS_ABBREVIATIONS = (
    "CST CDT IST BST MST MDT MT AST GST SAST NZST NZDT BRT ICT WIB WET CENTRAL MOUNTAIN"
)
_ABBREVIATIONS = sorted(
    [*_OFFSET_HOURS.keys() - {"Z"}, *_ZONE_BY_ALIAS, *_AMBIGUOUS_ABBREVIATIONS.split()], key=len
)[::-1]
_OFFSET = r"(?:UTC|GMT)? ?([+-]) ?(\d{1,2}):?(\d\d)?"
# In order of precedence. The last treats any bracketed abbreviation that ends in T as a zone.
_HEADER_ZONE_PATTERNS = (
    r"(?i)(?:(?:UTC|GMT) ?|(?<=[(\[ ]))[+-] ?\d[\d:.]*",
    r"\b(?:Africa|America|Asia|Atlantic|Australia|Europe|Pacific|US|Etc)/[\w/+-]+",
    rf"(?i)(?<![a-zа-я])(?:{'|'.join(_ABBREVIATIONS)})(?![a-zа-я])",
    r"(?<=[(\[])(?!TEXT|INT)[A-Z]{2,3}T(?=[)\]])",
)


def parse_zone(name: str) -> tzinfo | None:
    """Parse an abbreviation, offset, alias or IANA name. Return None if unknown or ambiguous."""
    if name.upper() in _OFFSET_HOURS:
        return timezone(timedelta(hours=_OFFSET_HOURS[name.upper()]))
    try:
        if offset := re.fullmatch(_OFFSET, name.upper()):
            shift = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
            return timezone(shift if offset[1] == "+" else -shift)
        return ZoneInfo(_ZONE_BY_ALIAS.get(name.upper(), name))
    except (KeyError, ValueError, OSError):
        return None


def split_zone(header: str) -> tuple[str, str]:
    """Split a header such as ``Date (KST)`` into the remainder and the zone, which may be empty."""
    spaced_header = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).replace("−", "-")
    for pattern in _HEADER_ZONE_PATTERNS:
        if match := re.search(pattern, spaced_header):
            return spaced_header.replace(match[0], " "), match[0]
    return header, ""


def find_header_zone(header: str) -> str:
    """Find the zone that a header names directly or by its city, or return an empty string."""
    if zone := split_zone(header)[1]:
        return zone
    words = re.sub(r"[\W_]+", "_", f" {header} ").casefold()
    if words.count("_") < 3:  # one word: avoids listing the zones for most files
        return ""
    return next((zone for city, zone in _get_zones_by_city().items() if city in words), "")


@cache
def _get_zones_by_city() -> dict[str, str]:
    zones = sorted(zone for zone in available_timezones() if re.match("Am|As|Au|Af|Eu", zone))
    return {f"_{zone.rpartition('/')[2].casefold()}_": zone for zone in zones}
