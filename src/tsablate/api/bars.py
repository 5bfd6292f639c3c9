"""`read_bars` and `read_markets`: price files as validated DataFrames."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tsablate.data.loading.market_settings import parse_read_keywords
from tsablate.data.loading.prices import read_prices


def read_bars(
    path: str | Path, *, extra_columns: Sequence[str] = (), **settings: Any
) -> pd.DataFrame:
    """Read, clean and validate the bars of one market.

    Parameters
    ----------
    path
        A price file or archive, or a directory or glob pattern with the files of one market.
    extra_columns
        The names of numeric columns to read in addition to the prices and the volume.
    **settings
        The ``data.*`` settings without their prefix, such as ``timezone="Asia/Seoul"``. Required
        only for an ambiguous file.

    Returns
    -------
    pandas.DataFrame
        The columns ``open``, ``high``, ``low``, ``close`` and ``volume``, then ``extra_columns``,
        indexed by the bars' times in UTC.

    Raises
    ------
    DataError
        If the file is unreadable, ambiguous or invalid.
    ConfigError
        If a setting is unknown or invalid.

    Warns
    -----
    UserWarning
        For each suspected data quality problem.
    """
    market_set = read_prices(path, parse_read_keywords(settings), extra_columns, multi_market=False)
    (bars,) = market_set.validate_markets().bars.values()
    for warning in market_set.warnings:
        warnings.warn(f"{path}: {warning}", stacklevel=2)
    return bars


def read_markets(
    path: str | Path | Sequence[str | Path], *, extra_columns: Sequence[str] = (), **settings: Any
) -> dict[str, pd.DataFrame]:
    """Read, clean and validate the bars of multiple markets.

    Parameters
    ----------
    path
        A directory, a glob pattern, a list of files, an archive, or a file of several tickers.
    extra_columns
        The names of numeric columns to read in addition to the prices and the volume.
    **settings
        The ``data.*`` settings without their prefix, such as ``ticker=["A", "B"]``.

    Returns
    -------
    dict of str to pandas.DataFrame
        The bars by market name, each as `read_bars` returns them.

    Raises
    ------
    DataError
        If a market is unreadable, ambiguous or invalid. The message lists every such market.
    ConfigError
        If a setting is unknown or invalid.

    Warns
    -----
    UserWarning
        For each suspected data quality problem.
    """
    market_set = read_prices(path, parse_read_keywords(settings), extra_columns, multi_market=True)
    for warning in market_set.validate_markets().warnings:
        warnings.warn(warning, stacklevel=2)
    return market_set.bars
