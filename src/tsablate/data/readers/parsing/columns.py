"""Detection of the columns that contain the time, the prices, the volume and the ticker."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from tsablate.config.schema import ReadSettings
from tsablate.data.bars import BAR_COLUMNS, PRICE_COLUMNS
from tsablate.data.readers.parsing import headers
from tsablate.data.readers.parsing.headers import HeaderMatch, classify_header, normalize_name
from tsablate.data.readers.parsing.identifiers import find_identifier_columns
from tsablate.data.readers.parsing.tables import TextTable, resolve_configured_columns
from tsablate.data.readers.parsing.timezones import split_zone
from tsablate.errors import ConfigError, DataError

_SAMPLE_ROW_COUNT = 500
_CLOCK = r"(?i)^(오[전후] *)?\d{1,2}(:\d\d| *[ap]m)[^/]*$"
_COMPACT_CLOCK = r"^\d{1,6}$"
_MIDNIGHT = r"[ T]00:00(:00(\.0+)?)?Z?$"
_TIME_LIKE = r"\d{8}|\d+[^\d,]+\d+[^\d,]+\d|[A-Za-z]{3}\W+\d.*\d\d|^\d{4}-\d\d$"
_TICKER_LIKE = "^[A-Za-z^]{2}|^[A-Z]$"
_DERIVED_VOLUME = re.compile(
    "taker|buy|sell|short|quote|avg|average|mean|change|ratio|weighted|delta|^[se]?ma\\d*$|\\d"
)
_QUOTE_CURRENCY = re.compile("(usd[tc]?|eur|gbp|jpy|krw)$")
MULTIPLE_MARKETS_HINT = "To study them all, pass the file as data.markets= (read_markets in Python)"

_Matches = Mapping[int, HeaderMatch]  # by column index


class MultipleMarketsError(DataError):
    """A file that was read as a single market contains multiple markets."""


def detect_columns(table: TextTable, settings: ReadSettings) -> dict[str, int]:
    """Return the 0-based column index of each role. ``settings.columns`` overrides the header."""
    configured_indices = resolve_configured_columns(table, settings, headers.ROLES)
    if any(table.header):
        indices = _detect_by_header(table, configured_indices, next(iter(settings.tickers), None))
    else:
        indices = _detect_by_position(table, configured_indices)
    if missing_roles := [role for role in ("time", *PRICE_COLUMNS) if role not in indices]:
        raise DataError(
            f"{table.name}: found no column for {', '.join(missing_roles)}. "
            f"{table.describe_columns()}. "
            f"Set {' '.join(f'data.columns.{role}=' for role in missing_roles)} "
            "to a name or position"
        )
    indices |= find_identifier_columns(table, indices)
    if "series" in indices and "ticker" not in indices:
        raise ConfigError(
            f"{table.name}: data.columns.series= subdivides a ticker column, and none was found. "
            f"{table.describe_columns()}. Set data.columns.ticker= to a name or position"
        )
    return {role: indices[role] for role in headers.ROLES if role in indices}


def get_time_cells(table: TextTable, role_indices: Mapping[str, int]) -> pd.Series:
    """Return the time column as text, with the time-of-day column and header zone appended."""
    times = table.get_cells(role_indices["time"])
    if "clock" not in role_indices:
        return table.append_header_zone(times, role_indices["time"])
    clock = table.get_cells(role_indices["clock"])
    is_compact = clock.str.contains(_COMPACT_CLOCK)
    if is_compact.any():
        # Spreadsheets drop the leading zeros of 093000.
        max_length = int(clock[is_compact].str.len().max())
        hhmmss = clock.str.zfill(max_length + max_length % 2).str.ljust(6, "0").str
        clock = clock.mask(is_compact, hhmmss[:2] + ":" + hhmmss[2:4] + ":" + hhmmss[4:])
    datetime_cells = times.str.replace(_MIDNIGHT, "", regex=True) + " " + clock
    return table.append_header_zone(datetime_cells, role_indices["clock"], role_indices["time"])


def _sample_column(table: TextTable, index: int) -> pd.Series:
    return table.get_cells(index, _SAMPLE_ROW_COUNT).dropna()


def _sample_numbers(table: TextTable, indices: list[int]) -> list[pd.Series]:
    return [pd.to_numeric(_sample_column(table, index), errors="coerce") for index in indices]


def _is_mostly_matching(table: TextTable, index: int, pattern: str) -> bool:
    sample = _sample_column(table, index)
    return bool(sum(re.search(pattern, cell) is not None for cell in sample) > len(sample) / 2)


def _detect_by_position(table: TextTable, configured: Mapping[str, int]) -> dict[str, int]:
    """Assume the order: optional ticker, time, optional time of day, OHLCV."""
    columns = range(len(table.header))
    # Tickers can have six digits too, so YYMMDD is tried after the unambiguous formats.
    searches = ((columns[:3], _TIME_LIKE), (columns[:3], r"^\d{6}$"), (columns, _TIME_LIKE))
    dates = (i for scope, regex in searches for i in scope if _is_mostly_matching(table, i, regex))
    time = configured.get("time", next(dates, 0))
    indices = {"time": time}
    next_indices = list(columns[time + 1 :])
    if len(next_indices) > len(PRICE_COLUMNS) and _is_clock_column(table, next_indices[0], time):
        indices["clock"] = next_indices.pop(0)
    text_indices = [i for i in columns[: time + 3] if _is_mostly_matching(table, i, _TICKER_LIKE)]
    if tickers := [i for i in text_indices if i != time]:
        indices["ticker"] = tickers[0]
    numeric_indices = [
        i for i in next_indices if i not in text_indices and i not in configured.values()
    ]
    if not configured and _has_average_price(table, numeric_indices):
        del numeric_indices[len(PRICE_COLUMNS)]
    roles = [role for role in BAR_COLUMNS if role not in configured]
    return indices | dict(zip(roles, numeric_indices, strict=False)) | dict(configured)


def _has_average_price(table: TextTable, indices: list[int]) -> bool:
    """Detect Kraken's layout: OHLC, volume-weighted average price, volume and trade count."""
    if len(indices) != 7:
        return False
    columns = _sample_numbers(table, indices)
    _, high, low, close, average, volume, trades = pd.concat(columns, axis=1).to_numpy(float).T
    is_in_range = (low * 0.9999 <= average) & (average <= high * 1.0001)
    is_consistent = np.where(trades > 0, is_in_range & (volume > 0), volume == 0)
    is_consistent &= trades == trades.round()
    return bool(is_consistent.all() and (average != close)[trades > 0].any())


def _is_clock_column(table: TextTable, index: int, date_index: int) -> bool:
    """Detect a time-of-day column. Digits such as 093000 require repeated dates, unless zero."""
    if any(_is_mostly_matching(table, index, pattern) for pattern in (_CLOCK, "^0{4,6}$")):
        return True
    dates = _sample_column(table, date_index)
    return dates.nunique() <= len(dates) / 2 and _is_mostly_matching(table, index, _COMPACT_CLOCK)


def _detect_by_header(
    table: TextTable, configured: Mapping[str, int], ticker: str | None
) -> dict[str, int]:
    matches = _classify_headers(table, configured)
    qualifier = _select_price_qualifier(table, matches, configured, ticker)
    indices = dict(configured)
    for role in (*PRICE_COLUMNS, "adj_close"):
        if role not in indices and (candidates := _rank_columns(matches, role, qualifier)):
            _reject_ambiguous_columns(table, role, candidates, matches)
            indices[role] = candidates[0]
    if "ticker" not in indices and (candidates := _rank_columns(matches, "ticker")):
        indices["ticker"] = candidates[0]
    if "volume" not in indices and (candidates := _find_volume_columns(table, matches, qualifier)):
        indices["volume"] = _select_base_volume(table, candidates, indices.get("close"))
    times = _rank_columns(matches, "time") + _rank_columns(matches, "clock")
    times = times or [index for index, match in matches.items() if match.role == "time"]
    return _detect_time_columns(table, times, indices) | indices


def _classify_headers(table: TextTable, configured: Mapping[str, int]) -> _Matches:
    matches = {
        index: match
        for index, header in enumerate(table.header)
        if index not in configured.values() and (match := classify_header(header))
    }
    opens = [index for index, match in matches.items() if match.role == "open"]
    adjusted_opens = [index for index in opens if headers.is_adjusted_header(table.header[index])]
    has_close = any(match.role == "close" for match in matches.values())
    if (opens and opens == adjusted_opens) or not has_close:
        # With "Adj Open", "Adj Close" is the close of the same set of prices.
        adjusted_closes = [index for index, match in matches.items() if match.role == "adj_close"]
        qualifier = matches[adjusted_opens[0]].qualifier if adjusted_opens else "adj"
        matches |= dict.fromkeys(adjusted_closes, HeaderMatch("close", 0, qualifier))
    return matches


def _rank_columns(matches: _Matches, role: str, qualifier: str = "") -> list[int]:
    indices = [i for i in matches if matches[i].role == role and matches[i].qualifier == qualifier]
    return sorted(indices, key=lambda index: matches[index].rank)


def _find_volume_columns(table: TextTable, matches: _Matches, qualifier: str) -> list[int]:
    """Find the volume columns of the highest precedence, preferring those that are not all zero."""
    volumes = _rank_columns(matches, "volume", qualifier) or _rank_columns(matches, "volume")
    if not volumes and not qualifier:
        volumes = [
            index
            for index, match in matches.items()
            if match.role == "volume" and not _DERIVED_VOLUME.search(match.qualifier)
        ]
    # MetaTrader fills either its real volume or its tick volume.
    nonzero_indices = [i for i in volumes if _sample_column(table, i).str.contains("[1-9]").any()]
    volumes = nonzero_indices or volumes
    return [index for index in volumes if matches[index].rank == matches[volumes[0]].rank]


def _select_base_volume(table: TextTable, volumes: list[int], close: int | None) -> int:
    """Select the base volume, using quote volume = base volume * close, or else the headers."""
    names = {index: normalize_name(table.header[index]) for index in volumes}
    volumes = sorted(volumes, key=lambda index: bool(_QUOTE_CURRENCY.search(names[index])))
    if len(volumes) == 1 or close is None:
        return volumes[0]
    samples = _sample_numbers(table, [*volumes[:2], close])
    log_first, log_second, log_price = (np.log(sample.where(sample > 0)) for sample in samples)
    error_if_quote = (log_first - log_second - log_price).abs().median()
    error_if_base = (log_first - log_second + log_price).abs().median()
    return volumes[1] if error_if_quote < min(error_if_base / 2, 0.1) else volumes[0]


def _select_price_qualifier(
    table: TextTable, matches: _Matches, configured: Mapping[str, int], ticker: str | None
) -> str:
    """Select the qualifier common to the OHLC columns: empty, a ticker, or a type like "bid"."""
    roles_by_qualifier: dict[str, set[str]] = {}
    for match in matches.values():
        roles_by_qualifier.setdefault(match.qualifier, set(configured)).add(match.role)
    qualifiers = [key for key, roles in roles_by_qualifier.items() if roles >= set(PRICE_COLUMNS)]
    if not qualifiers or set(configured) >= set(PRICE_COLUMNS):
        return ""
    if ticker is not None and normalize_name(ticker) in qualifiers:
        return normalize_name(ticker)
    if "" in qualifiers:
        return ""
    if len(qualifiers) == 1 and ticker is None:
        return qualifiers[0]
    choices = ", ".join(qualifiers[:20]).upper() + (", ..." if len(qualifiers) > 20 else "")
    message = f"{table.name} contains the prices of {choices}: set data.ticker= to one of them"
    if len(qualifiers) == 1 or headers.PRICE_QUALIFIERS.issuperset(qualifiers):
        raise DataError(message)
    raise MultipleMarketsError(f"{message}. {MULTIPLE_MARKETS_HINT}")


def _reject_ambiguous_columns(
    table: TextTable, role: str, candidates: list[int], matches: _Matches
) -> None:
    first, *others = candidates
    for other in others:
        has_equal_rank = matches[other].rank == matches[first].rank
        if has_equal_rank and not table.get_cells(other).equals(table.get_cells(first)):
            raise DataError(
                f"{table.name}: columns {first + 1} ({table.format_column_label(first)}) and "
                f"{other + 1} ({table.format_column_label(other)}) may both be the {role}. "
                f"Set data.columns.{role}= to a position"
            )


def _detect_time_columns(
    table: TextTable, candidates: list[int], role_indices: Mapping[str, int]
) -> dict[str, int]:
    """Select the ``time`` and ``clock`` columns. ``candidates`` is in order of precedence."""
    clocks = [i for i in candidates if _is_mostly_matching(table, i, _CLOCK)]
    compact_indices = [i for i in candidates if _is_mostly_matching(table, i, _COMPACT_CLOCK)]
    other_indices = [i for i in candidates if i not in clocks + compact_indices]
    dates = [i for i in other_indices if _is_mostly_matching(table, i, r"\d")]
    if "time" in role_indices:
        dates = [role_indices["time"]]
    elif not dates:
        names = enumerate(map(normalize_name, table.header))
        unnamed_indices = [i for i, name in names if i == 0 or name in ("", "index", "unnamed0")]
        unused_indices = [i for i in unnamed_indices if i not in (*role_indices.values(), *clocks)]
        dates = [i for i in unused_indices if _is_mostly_matching(table, i, _TIME_LIKE)]
        dates = dates or compact_indices[:1] or candidates[:1]
    if not dates:
        return {}
    time = _select_bar_time_column(table, dates, role_indices.get("ticker"))
    for index in compact_indices:
        if normalize_name(split_zone(table.header[index])[0]) in headers.CLOCK_HEADERS:
            clocks.append(index)
    clocks = [index for index in clocks if index != time]
    if clocks and not _has_time_of_day(table, time):
        return {"time": time, "clock": clocks[0]}
    return {"time": time}


def _has_time_of_day(table: TextTable, index: int) -> bool:
    sample = _sample_column(table, index).str.replace(_MIDNIGHT, "", regex=True)
    return bool(sample.str.contains(r":|\d{9}").any())


def _select_bar_time_column(table: TextTable, ranked: list[int], ticker: int | None) -> int:
    """Prefer ``ranked[0]``, since the other columns may be a bar's end or last trade time."""

    def count_distinct(index: int) -> int:
        key = [_sample_column(table, i) for i in (index, ticker) if i is not None]
        return len(pd.concat(key, axis=1).drop_duplicates())

    best_index = ranked[0]
    if not _has_time_of_day(table, best_index):
        # In intraday data, a timestamp column has many more distinct values than a date column.
        best_index = next(
            (i for i in ranked[1:] if count_distinct(i) > 1.5 * count_distinct(best_index)),
            best_index,
        )
    names = list(map(normalize_name, table.header))
    for index in ranked:
        # Hyperliquid has a bar's start under "t" and its end under "T".
        if index != best_index and names[index] == names[best_index]:
            times = table.get_cells(index, _SAMPLE_ROW_COUNT)
            if (times < table.get_cells(best_index, _SAMPLE_ROW_COUNT)).mean() > 0.5:
                best_index = index
    return best_index
