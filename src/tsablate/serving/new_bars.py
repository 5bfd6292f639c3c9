"""Read the input of ``predict`` and ``confirm`` with the settings of a study."""

import logging
from collections.abc import Sequence
from functools import partial

from tsablate.config.schema import DataSettings, ReadSettings, flatten_settings
from tsablate.data.loading.file_parsing import has_multiple_markets
from tsablate.data.loading.loaded_markets import MarketSet
from tsablate.data.loading.market_settings import check_splits_name_markets
from tsablate.data.loading.prices import StudyReference, read_prices
from tsablate.data.markets import DEFAULT_MARKET_NAME
from tsablate.data.readers.file_discovery import Paths
from tsablate.data.readers.frames import Frames
from tsablate.data.readers.parsing.columns import MultipleMarketsError
from tsablate.errors import DataError
from tsablate.serving.saved_models import SavedVersion

logger = logging.getLogger(__name__)


def read_live_bars(
    path: str,
    saved_version: SavedVersion,
    study_data: DataSettings,
    overrides: ReadSettings,
    *,
    multi_market: bool = False,
    market_name: str | None = None,
) -> MarketSet:
    """Read the bars to predict on. Errors are collected per market.

    Parameters
    ----------
    path
        A file, archive, directory or pattern.
    saved_version
        The version used for prediction.
    study_data
        The study's ``data.`` settings.
    overrides
        The user's ``data.`` settings, which take precedence.
    multi_market
        Whether each file is a separate market (``--markets``).
    market_name
        The name of the only market at ``path`` (``--market``).

    Returns
    -------
    MarketSet
        The bars or the error of each market, not validated.
    """
    is_panel_study = study_data.markets is not None or len(saved_version.markets) > 1
    settings, reference = _merge_settings(saved_version, study_data, overrides, is_panel_study)
    # For a single-market study, a directory contains one market's periods, as with data.path=.
    if is_panel_study and market_name is None:
        multi_market = multi_market or has_multiple_markets(path, settings)
    columns = saved_version.settings.features.file_columns
    read_markets = partial(read_prices, path, settings, columns, reference=reference)
    try:
        market_set = read_markets(multi_market=multi_market, market_name=market_name)
    except MultipleMarketsError:
        if market_name is not None:
            raise
        market_set = read_markets(multi_market=True)
    for name in market_set.empty_markets:
        market_set.errors[name] = DataError(f"{path} has no prices of this market")
    names = market_set.markets.keys() | market_set.errors.keys()
    if not names:
        raise DataError(f"{path} contains no prices")
    check_splits_name_markets(overrides.splits, names)

    other_names = names - {*saved_version.markets, *saved_version.context}
    inherits_selection = is_panel_study and study_data.tickers and not overrides.tickers
    if inherits_selection and 0 < len(other_names) < len(names):
        logger.info("Only the study's markets are predicted: data.ticker= selects others.")
        for name in other_names:
            market_set.markets.pop(name, None)
            market_set.errors.pop(name, None)
    return market_set


def read_later_bars(
    source: Paths | Frames,
    saved_version: SavedVersion,
    study_data: DataSettings,
    overrides: ReadSettings,
    extra_columns: Sequence[str],
    *,
    multi_market: bool,
) -> MarketSet:
    """Read and validate the bars on which a study is to be confirmed.

    Parameters
    ----------
    source
        A path, a DataFrame, or a dict of DataFrames by market.
    saved_version
        Any version of the study.
    study_data
        The study's ``data.`` settings.
    overrides
        The user's ``data.`` settings, which take precedence.
    extra_columns
        The columns that the study's features read, besides prices and volume.
    multi_market
        Whether the study has several markets.
    """
    if DEFAULT_MARKET_NAME in saved_version.markets and not multi_market:
        # The later bars may have any name, so the keys must not name the study's file or ticker.
        events = saved_version.frame_reader.settings.model_dump(include={"splits", "real_moves"})
        study_data = study_data.model_copy(update=events)
    settings, reference = _merge_settings(saved_version, study_data, overrides, multi_market)
    return read_prices(
        source, settings, extra_columns, multi_market=multi_market or None, reference=reference
    ).validate_markets()


def _merge_settings(
    saved_version: SavedVersion,
    study_data: DataSettings,
    overrides: ReadSettings,
    is_panel_study: bool,
) -> tuple[ReadSettings, StudyReference]:
    # data.end would exclude the new bars, and a file need not contain all the selected markets.
    excluded = {"end", "ticker"} if is_panel_study else {"end"}
    fields = set(ReadSettings.model_fields) - excluded
    inherited_fields = fields - overrides.model_fields_set
    values = study_data.model_dump(mode="json", include=inherited_fields, exclude_defaults=True)
    if values:
        text = " ".join(f"{key}={value}" for key, value in flatten_settings(values, "data."))
        logger.info("Reading the file as the study did: %s", text)
    study_settings = ReadSettings().model_copy(update=study_data.model_dump(include=fields))
    return saved_version.frame_reader.merge_settings(study_settings, overrides)
