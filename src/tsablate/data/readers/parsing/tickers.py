"""Normalisation of ticker spellings, and matching of the tickers in settings."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import permutations

import pandas as pd

from tsablate.data.readers.parsing.headers import normalize_name
from tsablate.errors import ConfigError, DataError
from tsablate.text_formatting import format_count, format_list

ALL_TICKERS = "*"
# Case can be significant: Polygon's TpC is a preferred share of T, and TPC is another company.
_MIN_CONFLICTING_BARS = 5
_MAX_MISSPELLED_BARS = 4


def normalize_ticker(ticker: str) -> str:
    """Normalise case and Unicode form. Punctuation is preserved: C-PJ and CPJ are distinct."""
    return unicodedata.normalize("NFKC", ticker).casefold()


def group_spellings(
    tickers: Iterable[str], normalize: Callable[[str], str] = normalize_ticker
) -> list[list[str]]:
    """Return the groups of two or more tickers that are equal after ``normalize``."""
    groups = defaultdict[str, list[str]](list)
    for ticker in sorted(set(tickers)):
        groups[normalize(ticker)].append(ticker)
    return [group for group in groups.values() if len(group) > 1]


def map_spellings(rows: pd.DataFrame) -> dict[str, str]:
    """Map each variant spelling in ``rows`` (ticker, time, close) to the most frequent one.

    A variant with `_MIN_CONFLICTING_BARS` or more conflicting closes is a separate market.
    """
    replacements = {}
    for group in group_spellings(rows["ticker"].dropna().unique()):
        group_rows = rows.loc[rows["ticker"].isin(group), ["ticker", "time", "close"]]
        row_counts = group_rows["ticker"].value_counts()
        canonical, *variants = sorted(group, key=lambda ticker: -row_counts[ticker])
        canonical_rows = group_rows[group_rows["ticker"] == canonical].drop_duplicates("time")
        for variant in variants:
            overlap = canonical_rows.merge(group_rows[group_rows["ticker"] == variant], on="time")
            if (overlap["close_x"] != overlap["close_y"]).sum() < _MIN_CONFLICTING_BARS:
                replacements[variant] = canonical
    return replacements


def check_misspelled_tickers(markets: Mapping[str, pd.DataFrame]) -> None:
    """Raise if a punctuation variant of a ticker has 1 to 4 bars, at times the ticker lacks."""
    for group in group_spellings(markets, normalize_name):
        for name, variant in permutations(group, 2):
            times = markets[name].index
            variant_times = markets[variant].index
            is_rare = len(variant_times) <= _MAX_MISSPELLED_BARS < len(times)
            if is_rare and times.intersection(variant_times).empty:
                raise DataError(
                    f"{variant!r} has only {format_count(len(variant_times), 'bar')}, at times "
                    f"missing from {name!r}, so they may be one market. Correct the spelling in "
                    "the file, or select the markets with data.ticker=[A,B]"
                )


def match_ticker(reference: str, tickers: Collection[str]) -> str | None:
    """Match ``reference`` exactly, then ignoring case, then ignoring case and punctuation."""
    if reference in tickers:
        return reference
    for normalize in (normalize_ticker, normalize_name):
        key = normalize(reference)
        matches = sorted({ticker for ticker in tickers if normalize(ticker) == key})
        if len(matches) > 1:
            raise ConfigError(
                f"the market name {reference} is ambiguous between {format_list(matches)}: write "
                "one of these exactly in data.ticker, data.splits and data.real_moves"
            )
        if matches:
            return matches[0]
    return None
