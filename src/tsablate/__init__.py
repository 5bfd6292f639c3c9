"""Test whether a change to a price-direction forecaster has a statistically significant effect."""

import importlib
from typing import TYPE_CHECKING, Any

from tsablate.errors import (
    ConfigError,
    DataError,
    InputError,
    LeakageError,
    ModelError,
    ServiceError,
    StorageError,
)

if TYPE_CHECKING:
    from tsablate.api.backtest import run_backtest
    from tsablate.api.bars import read_bars, read_markets
    from tsablate.api.compare import compare_versions
    from tsablate.api.confirmation import confirm
    from tsablate.api.prediction import load_forecaster
    from tsablate.api.results import Study, load_study
    from tsablate.api.study import run_study
    from tsablate.backtest.single_market import BacktestResult
    from tsablate.serving.forecaster import Forecaster

    __version__: str

__all__ = [
    "BacktestResult", "ConfigError", "DataError", "Forecaster", "InputError", "LeakageError",
    "ModelError", "ServiceError", "StorageError", "Study", "__version__", "compare_versions",
    "confirm", "load_forecaster", "load_study", "read_bars", "read_markets", "run_backtest",
    "run_study",
]  # fmt: skip

# Imported on first use, so that the command line starts without pandas.
_LAZY_IMPORTS = {
    "BacktestResult": "backtest.single_market",
    "Forecaster": "serving.forecaster",
    "Study": "api.results",
    "compare_versions": "api.compare",
    "confirm": "api.confirmation",
    "load_forecaster": "api.prediction",
    "load_study": "api.results",
    "read_bars": "api.bars",
    "read_markets": "api.bars",
    "run_backtest": "api.backtest",
    "run_study": "api.study",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("tsablate")
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module 'tsablate' has no attribute '{name}'")
    return getattr(importlib.import_module(f"tsablate.{_LAZY_IMPORTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
