"""Create the adapter that corresponds to a model's settings."""

from typing import Any

import tsablate.config.schema as config
from tsablate.models.classifier import ClassifierAdapter
from tsablate.models.lightgbm import LightgbmAdapter
from tsablate.models.logistic import LogisticAdapter
from tsablate.models.lstm.adapter import LstmAdapter
from tsablate.models.networks.adapter import NetworkAdapter
from tsablate.models.protocol import ModelAdapter
from tsablate.models.xgboost import XgboostAdapter
from tsablate.preprocessing.features import list_user_functions

_ADAPTER_TYPES: dict[type, type[ModelAdapter[Any]]] = {
    config.LstmSettings: LstmAdapter,
    config.XgboostSettings: XgboostAdapter,
    config.LightgbmSettings: LightgbmAdapter,
    config.LogisticSettings: LogisticAdapter,
    config.ClassifierSettings: ClassifierAdapter,
    config.NetworkSettings: NetworkAdapter,
}


def create_adapter(settings: config.Settings) -> ModelAdapter[Any]:
    """Return the adapter for the type of ``settings``."""
    return _ADAPTER_TYPES[type(settings)](settings)


def create_member_adapters(version: config.VersionSettings) -> dict[str, ModelAdapter[Any]]:
    """Return the adapter of each member with a non-zero weight in ``version``, by name."""
    return {
        name: create_adapter(version.get_member_settings(name)) for name in version.active_weights
    }


def list_user_targets(version: config.VersionSettings) -> list[str]:
    """List the user's features and models that ``version`` references, as ``module.name``."""
    member_targets = (member.target for member in create_member_adapters(version).values())
    return [*list_user_functions(version.features), *filter(None, member_targets)]
