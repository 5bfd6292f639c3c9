"""Read price files with a study's loader, and summarise them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tsablate.arrays import FloatArray
from tsablate.config.composition.study_config import compose_default_version
from tsablate.config.schema import FileSettings
from tsablate.data.loading.prices import read_prices
from tsablate.data.markets import Markets
from tsablate.preprocessing.labels import make_labels
from tsablate.preprocessing.splits import count_required_bars
from tsablate.samples.indicators import WARM_UP_BARS


@dataclass(frozen=True)
class Inspection:
    """The bars and labels of price files, with the reader's notes and warnings."""

    markets: Markets
    labels: dict[str, FloatArray]  # by market, without the bars that have no label
    notes: list[str]
    warnings: list[str]
    min_bar_count: int  # required by a single-market study with the default settings


def inspect_files(paths: Sequence[str], settings: FileSettings) -> Inspection:
    """Read the markets in ``paths`` with ``settings.data``, and label them."""
    prices = read_prices(paths, settings.data).validate_markets()
    labels = {}
    for name, bars in prices.bars.items():
        market_labels = np.asarray(make_labels(bars, settings.label), np.float64)
        labels[name] = market_labels[~np.isnan(market_labels)]
    version = compose_default_version()
    first_row = WARM_UP_BARS + version.window - 1
    min_bar_count = count_required_bars(first_row, settings.label.horizon, version.split)
    return Inspection(prices.bars, labels, prices.notes, prices.warnings, min_bar_count)
