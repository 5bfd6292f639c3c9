"""The feature table, from built-in functions, users' functions and columns of the price file."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tsablate.arrays import FloatArray
from tsablate.config.schema import FeatureSettings
from tsablate.errors import ConfigError, DataError, ModelError
from tsablate.execution.user_code.source_code import load_object
from tsablate.execution.user_code.tracebacks import format_exception, format_location
from tsablate.preprocessing.cross_market import MarketView, OtherMarkets, has_markets_parameter
from tsablate.samples.indicators import BUILT_IN_FUNCTIONS, WARM_UP_BARS
from tsablate.text_formatting import format_truncated_list


@dataclass(frozen=True)
class Features:
    """One market's unscaled feature table."""

    values: FloatArray  # (bars, features)
    names: tuple[str, ...]
    nominal: tuple[bool, ...]  # for each feature
    first_row: int  # the first row after the warm-up; `values[first_row:]` is finite
    uses_other_markets: bool = False  # whether any function has a ``markets`` parameter


def list_feature_functions(settings: FeatureSettings) -> tuple[str, ...]:
    """List the import paths of all feature functions in ``settings``."""
    return (*settings.functions, *settings.extra)


def list_user_functions(settings: FeatureSettings) -> list[str]:
    """List the import paths of the feature functions that are not built in."""
    return [path for path in list_feature_functions(settings) if path not in BUILT_IN_FUNCTIONS]


def select_feature_inputs(bars: pd.DataFrame, settings: FeatureSettings) -> pd.DataFrame:
    """Select the prices, the volume and the columns in ``settings``, for training and serving."""
    for name in settings.file_columns:
        if name not in bars:
            raise DataError(f"features.columns names '{name}', which these bars do not have")
    return bars[["open", "high", "low", "close", "volume", *dict.fromkeys(settings.file_columns)]]


def make_features(
    bars: pd.DataFrame, settings: FeatureSettings, view: MarketView | None = None
) -> Features:
    """Compute the feature table of one market.

    Parameters
    ----------
    bars
        The market's validated bars.
    settings
        The ``features.*`` settings.
    view
        The market's context, for functions with a ``markets`` parameter.

    Returns
    -------
    Features
        A column of dtype ``category``, whose categories must be numbers, is nominal.

    Raises
    ------
    ConfigError
        If feature names are duplicated or unknown, or no feature remains.
    DataError
        If a column or market is missing, or a value after the warm-up is not finite.
    ModelError
        If a feature function fails.
    """
    bars = select_feature_inputs(bars, settings)
    functions = [(target, load_object(target)) for target in list_feature_functions(settings)]
    frames = [
        apply_feature_function(target, function, bars, view) for target, function in functions
    ]
    table = pd.concat([*frames, bars[list(settings.columns)]], axis=1)
    if table.columns.has_duplicates:
        duplicate = table.columns[table.columns.duplicated()][0]
        raise ConfigError(f"two features are named '{duplicate}': rename one")
    for name in settings.drop:
        if name not in table:
            raise ConfigError(f"features.drop names '{name}'; the features are {', '.join(table)}")
    table = table.drop(columns=list(settings.drop))
    if table.columns.empty:
        raise ConfigError("the feature set is empty: check features.drop and features.functions")

    values = table.to_numpy(np.float64)
    is_finite = np.isfinite(values)
    first_row = max(WARM_UP_BARS, int(is_finite.argmax(axis=0).max()))
    invalid_cells = np.argwhere(~is_finite[first_row:])
    if len(invalid_cells):
        row, column = invalid_cells[0]
        raise DataError(
            f"feature '{table.columns[column]}' is NaN or infinite at "
            f"{bars.index[first_row + row]}: impute that value from earlier bars only"
        )
    nominal = tuple(isinstance(dtype, pd.CategoricalDtype) for dtype in table.dtypes)
    uses_other_markets = any(has_markets_parameter(function) for _, function in functions)
    return Features(values, tuple(table.columns), nominal, first_row, uses_other_markets)


def apply_feature_function(
    target: str,
    function: Callable[..., Any],
    bars: pd.DataFrame,
    view: MarketView | None = None,
) -> pd.DataFrame:
    """Call ``function``, imported from ``target``, and return a frame indexed as ``bars``."""
    result = _call_function(target, function, bars, view)
    if isinstance(result, np.ndarray) and result.shape == (len(bars),):
        result = pd.Series(result, index=bars.index)
    if isinstance(result, pd.Series):
        result = result.to_frame(target.rpartition(".")[2])
    if not isinstance(result, pd.DataFrame) or not result.index.isin(bars.index).all():
        raise ModelError(f"feature {target} must return a Series or DataFrame on the bars' index")
    try:
        frame = result.reindex(bars.index).rename(columns=str)
        frame.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ModelError(f"feature {target} must return one number per bar: {error}") from error
    return frame


def _call_function(
    target: str, function: Callable[..., Any], bars: pd.DataFrame, view: MarketView | None
) -> object:
    keywords = {}
    if has_markets_parameter(function):
        view = view or MarketView.from_single_market(bars)
        keywords["markets"] = OtherMarkets(view, bars)
    bars_copy = bars.copy()
    try:
        return function(bars_copy, **keywords)
    except (Exception, SystemExit) as error:
        message = format_exception(error) + format_location(error, target)
        if isinstance(error, KeyError):
            containers = _list_indexed_containers(error)
            if any(_has_bar_columns(container, bars, bars_copy) for container in containers):
                message += f". The bars have {', '.join(bars)}: name any other in features.columns"
            if view and any(isinstance(container, OtherMarkets) for container in containers):
                names = format_truncated_list(list(view.context.names), 20)
                message += f". The markets are {names}"
        elif isinstance(error, TypeError) and _is_signature_error(error):
            message += (
                ". A feature function's signature is f(bars) or f(bars, markets), with the second "
                "parameter named 'markets'"
            )
        raise ModelError(f"feature {target} failed: {message}") from error
    finally:
        # Raise even if the function handled the missing market: its values differ from training.
        if view and (
            missing_markets := sorted(view.accessed_markets - view.context.markets.keys())
        ):
            unavailable_markets = sorted(view.context.names - view.context.markets.keys())
            raise DataError(
                f"feature {target} reads the market {format_truncated_list(missing_markets)}, "
                "but there are no usable bars of "
                f"{format_truncated_list(unavailable_markets)}: pass the study's markets together, "
                "with their names and the study's bar size (a directory, or in Python a dict)"
            )


def _list_indexed_containers(error: KeyError) -> list[object]:
    """Return the objects whose column or key lookup is in the traceback of ``error``."""
    return [
        frame.f_locals.get("self")
        for frame, _ in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_name == "__getitem__"
        or (frame.f_code.co_name == "xs" and frame.f_locals.get("axis") == 1)  # .loc[:, column]
    ]


def _has_bar_columns(container: object, bars: pd.DataFrame, bars_copy: pd.DataFrame) -> bool:
    """Return whether ``container`` is the function's argument, or a slice or row of ``bars``."""
    if isinstance(container, pd.Series):
        return container.index.equals(bars.columns)
    is_slice = isinstance(container, pd.DataFrame) and container.columns.equals(bars.columns)
    return is_slice or container is bars_copy


def _is_signature_error(error: TypeError) -> bool:
    """Return whether the call of the feature function failed, rather than a call inside it."""
    frame_count = len(list(traceback.walk_tb(error.__traceback__)))
    return frame_count == 1 and "required positional argument" in str(error)
