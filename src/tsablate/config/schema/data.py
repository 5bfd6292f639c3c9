"""``data.*``: the source of the bars, and the file reading options."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from fractions import Fraction
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tsablate.config.schema.base import PositiveFloat, PositiveInt, Settings, flatten_settings

ALL_MOVES = "all"
MAX_MARKETS = 2_000
MAX_BARS = 20_000_000  # summed over all markets


def _validate_bar_time(time: object) -> str:
    with suppress(ValueError):
        if 1800 <= datetime.fromisoformat(str(time)).year < 2200:
            return str(time)
    raise ValueError(f"{time} is not a time: write 2024-10-28 or 2024-10-28T13:30")


def parse_market_and_time(entry: str) -> tuple[str, str]:
    """Split an entry such as ``BRK.B.2010-01-21`` into its market, which may be empty, and time."""
    match = re.fullmatch(rf"(.+)\.(\d{{4}}-\d\d-\d\d.*|{ALL_MOVES})", entry)
    return (match[1], match[2]) if match else ("", entry)


def _validate_split_time(entry: object) -> str:
    _validate_bar_time(parse_market_and_time(str(entry))[1])
    return str(entry)


def _validate_real_move(entry: object) -> str:
    is_all_moves = parse_market_and_time(str(entry))[1] == ALL_MOVES
    return str(entry) if is_all_moves else _validate_split_time(entry)


def _flatten_splits(splits: object) -> object:
    """Restore the ``MARKET.TIME`` keys, which composition nests at each dot."""
    if not isinstance(splits, Mapping):
        return splits
    tree = {str(key): _flatten_splits(value) for key, value in splits.items()}
    return dict(flatten_settings(tree))


def _parse_split_ratio(ratio: object) -> float:
    try:
        return float(Fraction(str(ratio).replace(":", "/")))
    except (ValueError, ArithmeticError):
        raise ValueError(f"{ratio} is not a split's ratio: write 2, 3/2 or 1/10") from None


BarTime = Annotated[str, BeforeValidator(_validate_bar_time)]
RealMove = Annotated[str, BeforeValidator(_validate_real_move)]
SplitTime = Annotated[str, BeforeValidator(_validate_split_time)]
SplitRatio = Annotated[PositiveFloat, BeforeValidator(_parse_split_ratio)]


class TableSettings(Settings):
    """Settings that disambiguate a table. Most files need none of them."""

    columns: dict[str, int | str] = {}  # role -> header name, or 1-based column number
    date_format: str | None = None
    timezone: str | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    encoding: str | None = None


class ReadSettings(TableSettings):
    """Settings that disambiguate, filter and clean a table of prices."""

    ticker: str | tuple[str, ...] | None = None
    bad_prices: Literal["refuse", "drop"] = "refuse"
    # New shares per old share, by the TIME or MARKET.TIME of the first bar after the split.
    splits: Annotated[dict[SplitTime, SplitRatio], BeforeValidator(_flatten_splits)] = {}
    real_moves: tuple[RealMove, ...] = ()  # bars exempt from split and outlier detection
    adjusted: Literal["none", "splits", "all"] | None = None  # the adjustments already applied
    trust_times: bool = False
    filler: Literal["drop", "keep"] = "drop"
    start: BarTime | None = None
    end: BarTime | None = None  # exclusive

    @property
    def tickers(self) -> tuple[str, ...]:
        """``ticker`` as a tuple, which is empty if it is not set."""
        return (self.ticker,) if isinstance(self.ticker, str) else self.ticker or ()


class SyntheticSettings(Settings):
    """``data.synthetic.*``: simulated bars with a known maximum accuracy."""

    bars: Annotated[PositiveInt, Field(le=2_000_000)] = 30_000
    best_accuracy: Annotated[float, Field(ge=0.5, lt=1)] = 0.6
    seed: Annotated[int, Field(ge=0)] = 0
    markets: Annotated[PositiveInt, Field(le=MAX_MARKETS)] = 1

    @model_validator(mode="after")
    def _check_total_bar_count(self) -> Self:
        if self.bars * self.markets > MAX_BARS:
            raise ValueError(f"the limit is {MAX_BARS:,} bars in total: reduce bars or markets")
        return self


class DataSettings(ReadSettings):
    """The source of the bars: ``path``, ``markets``, ``synthetic`` or the built-in NASDAQ data."""

    path: str | None = None
    markets: str | tuple[str, ...] | None = None
    synthetic: SyntheticSettings | None = None
    # Whether daily or longer bars of the same date close at the same time in every market.
    simultaneous_close: bool | None = None

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        sources = {
            "data.path": self.path,
            "data.markets": self.markets,
            "simulated data": self.synthetic,
        }
        names = [name for name, value in sources.items() if value is not None]
        if len(names) > 1:
            raise ValueError(f"{names[0]} and {names[1]} are mutually exclusive: remove one")
        return self
