"""Validated bars by market name, and their conversion to and from one long table."""

from collections.abc import Mapping

import pandas as pd

from tsablate.config.schema.data import MAX_MARKETS
from tsablate.errors import DataError

Markets = Mapping[str, pd.DataFrame]
DEFAULT_MARKET_NAME = "market"  # for bars that have no market name


def check_market_count(count: int) -> None:
    """Raise if ``count`` exceeds the maximum number of markets."""
    if count > MAX_MARKETS:
        raise DataError(
            f"there are {count:,} markets or more, and the limit is {MAX_MARKETS:,}: name "
            "fewer files, or select some with data.ticker=[A,B]"
        )


def stack_markets(markets: Markets) -> pd.DataFrame:
    """Concatenate the markets' bars, with their names in a last column ``market``."""
    return pd.concat([bars.assign(market=name) for name, bars in markets.items()])


def split_markets(stacked: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Invert `stack_markets`."""
    return {str(name): bars.drop(columns="market") for name, bars in stacked.groupby("market")}
