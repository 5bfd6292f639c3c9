"""Parse `ReadSettings` from keywords, and select the entries that apply to one market."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from tsablate.config.schema import ReadSettings
from tsablate.config.schema.data import parse_market_and_time
from tsablate.config.schema.validation import validate_settings
from tsablate.data.readers.market_rows import parse_time_ns
from tsablate.data.readers.parsing.headers import normalize_name
from tsablate.data.readers.parsing.tickers import group_spellings, match_ticker
from tsablate.errors import ConfigError


def parse_read_keywords(keywords: Mapping[str, Any]) -> ReadSettings:
    """Validate ``data.`` settings that were passed as keywords. None selects the default."""
    values = {key: value for key, value in keywords.items() if value is not None}
    return validate_settings(ReadSettings, values)


def list_similar_tickers(tickers: Iterable[str]) -> list[str]:
    """List the tickers that differ from another of ``tickers`` only in case or punctuation."""
    return sorted(ticker for group in group_spellings(tickers, normalize_name) for ticker in group)


def select_market_settings(
    names: Collection[str], tickers: Collection[str], settings: ReadSettings
) -> ReadSettings:
    """Keep one market's ``splits`` and ``real_moves``, keyed by time without the market.

    Parameters
    ----------
    names
        The names that refer to the market, such as its ticker and its file's stem.
    tickers
        The input's tickers, or only the similar ones. A key may spell its market with other case or
        punctuation, unless it matches another ticker: ``^GSPC.2020-01-02`` is not for ``GSPC``.
    settings
        The settings of all markets. A key that names no market applies to each.
    """
    split_keys = select_split_keys(settings.splits, names, tickers)
    splits = {time: settings.splits[key] for time, key in split_keys.items()}
    real_moves = tuple(dict(_iter_market_keys(settings.real_moves, names, tickers)))
    return settings.model_copy(update={"splits": splits, "real_moves": real_moves})


def check_splits_name_markets(splits: Mapping[str, float], names: Collection[str]) -> None:
    """Raise `ConfigError` if ``names`` has several markets, and a key of ``splits`` names none."""
    for key, ratio in splits.items():
        if len(names) > 1 and not parse_market_and_time(key)[0]:
            raise ConfigError(
                f"data.splits.{key} must name its market, as in "
                f"data.splits.{min(names)}.{key}={ratio:g}"
            )


def select_split_keys(
    keys: Iterable[str], names: Collection[str], tickers: Collection[str]
) -> dict[str, str]:
    """Map each time to the last of the market's keys for that instant, in any time format."""
    pairs = _iter_market_keys(keys, names, tickers)
    return dict({parse_time_ns(time): (time, key) for time, key in pairs}.values())


def _iter_market_keys(
    keys: Iterable[str], names: Collection[str], tickers: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yield the time and key of each ``[MARKET.]TIME`` key that applies to the market."""
    for key in keys:
        market, time = parse_market_and_time(key)
        if not market or any(_is_same_market(market, name, tickers) for name in names):
            yield time, key


def _is_same_market(first: str, second: str, tickers: Collection[str]) -> bool:
    if normalize_name(first) != normalize_name(second):
        return False
    return match_ticker(first, tickers) == match_ticker(second, tickers)
