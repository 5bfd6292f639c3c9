"""Random bars, and helpers that write and read price files."""

import numpy as np
import pandas as pd

from tsablate.config.schema import ReadSettings
from tsablate.data.loading.prices import read_prices


def make_random_walk(count=40, freq="D", start="2024-01-10", seed=0, level=100.0):
    """Create bars in full precision, each opening near the previous close."""
    random = np.random.default_rng(seed)
    close = level * np.exp(np.cumsum(random.normal(0, 0.01, count)))
    opens = np.r_[level, close[:-1]] * (1 + random.normal(0, 0.001, count))
    return pd.DataFrame(
        {
            "open": opens,
            "high": np.maximum(opens, close) * (1 + random.uniform(0.001, 0.01, count)),
            "low": np.minimum(opens, close) * (1 - random.uniform(0.001, 0.01, count)),
            "close": close,
            "volume": random.uniform(1e6, 2e6, count),
        },
        index=pd.date_range(start, periods=count, freq=freq, tz="UTC", unit="ns", name="time"),
    )


def assert_same_bars(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, check_exact=True, check_freq=False)


def read_market(path, extra_columns=(), **settings):
    """Read ``path`` as one market, and return its bars, notes and warnings."""
    market_set = read_prices(path, ReadSettings(**settings), extra_columns, multi_market=False)
    (market,) = market_set.validate_markets().markets.values()
    return market


def write_lines(directory, *lines, name="bars.csv", encoding="utf-8"):
    path = directory / name
    path.write_text("\n".join(lines) + "\n", encoding=encoding)
    return path
