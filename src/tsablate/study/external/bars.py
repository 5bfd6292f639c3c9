"""Load the bars that external predictions are compared on, from price files or DataFrames."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tsablate.config.schema import ReadSettings
from tsablate.data.bars import BAR_COLUMNS
from tsablate.data.loading.prices import read_prices
from tsablate.data.loading.source import DataRecord, describe_source
from tsablate.data.markets import Markets
from tsablate.data.readers.frames import Frames
from tsablate.study.external.time_matching import BarSource


@dataclass(frozen=True)
class LoadedBars:
    """Cleaned bars by market, with their description and the time zone of their source."""

    markets: Markets
    data: DataRecord
    source: BarSource


def load_bars(
    bars: Frames | str | Path, predictions: pd.DataFrame, settings: ReadSettings
) -> LoadedBars:
    """Read and clean ``bars``: a path, a DataFrame, or a dict of DataFrames by market.

    A directory or pattern is read as the parts of one market, unless ``predictions`` names
    several markets.
    """
    if isinstance(bars, str | Path):
        has_market = isinstance(predictions, pd.DataFrame) and "market" in predictions
        is_multi_market = has_market and len(predictions["market"].drop_duplicates()) > 1
        market_set = read_prices(
            str(bars), settings, multi_market=is_multi_market
        ).validate_markets()
        markets = market_set.bars
        data = describe_source(str(bars), market_set)
    else:
        market_set = read_prices(bars, settings, is_standard_layout=True).validate_markets()
        markets = {name: frame[list(BAR_COLUMNS)] for name, frame in market_set.bars.items()}
        data = DataRecord.from_bars("bars", markets, local_times=market_set.has_local_times)
    return LoadedBars(markets, data, BarSource(market_set, settings.timezone))
