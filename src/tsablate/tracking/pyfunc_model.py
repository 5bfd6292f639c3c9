"""The MLflow pyfunc wrapper of a version's ensemble, which ``mlflow.pyfunc.load_model`` imports."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

import tsablate.tracking.store  # noqa: F401  (disables MLflow's telemetry)
from tsablate.data.markets import split_markets
from tsablate.errors import ConfigError, DataError
from tsablate.serving.forecaster import Forecaster
from tsablate.storage.models import open_models


class EnsembleModel:
    """Adapts the forecaster exported to ``model_directory`` to MLflow's pyfunc interface."""

    def __init__(self, model_directory: Path) -> None:
        # Loading any MLflow model executes its author's code, so the caller already trusts it.
        self.forecaster = Forecaster(open_models(model_directory), version=None, trust_code=True)

    def predict(self, bars: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Predict each bar from the study's first test bar onwards.

        Parameters
        ----------
        bars
            Prices, with a ``time`` column and, for multiple markets, a ``market`` column.
        params
            Optionally ``include_in_sample`` (bool) and ``data`` (reader settings as JSON text).

        Returns
        -------
        pandas.DataFrame
            The columns ``time``, ``p`` and ``signal``, and ``market`` if ``bars`` has it.
        """
        params = params or {}
        bars = bars.assign(time=_parse_times(bars["time"]))
        if "market" in bars and bars["market"].isna().any():
            raise DataError("the column market has missing values: set it in every row")
        predictions = self.forecaster.predict(
            split_markets(bars) if "market" in bars else bars,
            include_in_sample=params.get("include_in_sample", False),
            data=_parse_data_param(params.get("data", "{}")),
        )
        return predictions.reset_index()

    def get_raw_model(self) -> Forecaster:
        """Return the wrapped forecaster. MLflow's ``PyFuncModel.get_raw_model`` calls this."""
        return self.forecaster


def _load_pyfunc(path: str) -> EnsembleModel:
    """Load the model. MLflow requires this name for a loader module's entry point."""
    return EnsembleModel(Path(path))


def _parse_data_param(text: str) -> dict[str, Any]:
    message = f"""params["data"]={text!r} is not a JSON object, such as '{{"filler": "keep"}}'"""
    try:
        settings = json.loads(text)
    except json.JSONDecodeError as error:
        raise ConfigError(message) from error
    if not isinstance(settings, dict):
        raise ConfigError(message)
    return settings


def _parse_times(values: pd.Series) -> pd.Series:
    """Parse timestamps or ISO 8601 text, which are unambiguous. Naive times are not localised."""
    # Numeric values are ambiguous (a year, a date, or an epoch time in any unit), so reject them.
    is_numeric = pd.api.types.is_numeric_dtype(values)
    parseable_values = pd.Series(pd.NaT, values.index) if is_numeric else values
    times = pd.to_datetime(parseable_values, format="ISO8601", utc=True, errors="coerce")
    is_invalid = times.isna()
    if is_invalid.any():
        raise DataError(
            f"the time '{values[is_invalid].iloc[0]}' is not a timestamp or ISO 8601 text: "
            "pass tsablate.read_bars(path).reset_index()"
        )
    if all(pd.Timestamp(value).tz is None for value in values):
        return times.dt.tz_localize(None)
    return times
