"""``lstm``, ``xgboost``, ``lightgbm`` and the user's ``members``."""

import math
import re
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from tsablate.config.schema.base import (
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Settings,
    SubsampleRatio,
)

BUILT_IN_MEMBERS = ("lstm", "xgboost", "lightgbm")


def _validate_member_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ValueError("a member's name must match [a-z][a-z0-9_]*")
    return name


MemberName = Annotated[str, AfterValidator(_validate_member_name)]


def _serialize_params(params: dict[str, Any]) -> str:
    return yaml.safe_dump(params, default_flow_style=True, sort_keys=False, width=math.inf).strip()


# Stored as YAML text, since JSON has no infinity and would turn {0: 1} into {"0": 1}.
Params = Annotated[
    dict[str, Any],
    BeforeValidator(lambda value: yaml.safe_load(value) if isinstance(value, str) else value),
    PlainSerializer(_serialize_params, when_used="json"),
]


class LstmSettings(Settings):
    """``lstm.*``: the built-in LSTM's architecture and training."""

    units: tuple[PositiveInt, PositiveInt]
    dense_units: tuple[PositiveInt, PositiveInt]
    dropout: Annotated[float, Field(ge=0, lt=1)]
    l2: NonNegativeFloat
    learning_rate: PositiveFloat
    schedule: Literal["constant", "cosine"]
    decay_steps: PositiveInt | None  # None: the step count of max_epochs epochs
    decay_alpha: Annotated[float, Field(ge=0, le=1)]
    clipnorm: PositiveFloat
    batch_size: PositiveInt
    labels_per_pass: PositiveInt
    max_epochs: PositiveInt
    patience: PositiveInt


class TreeSettings(Settings):
    """The settings common to both gradient boosting members."""

    learning_rate: PositiveFloat
    row_subsample: SubsampleRatio
    column_subsample: SubsampleRatio
    max_rounds: PositiveInt
    patience: PositiveInt
    params: Params = {}  # passed to the library's trainer


class XgboostSettings(TreeSettings):
    """``xgboost.*``: the built-in XGBoost member."""

    max_depth: PositiveInt


class LightgbmSettings(TreeSettings):
    """``lightgbm.*``: the built-in LightGBM member."""

    num_leaves: Annotated[PositiveInt, Field(ge=2)]


class ClassifierSettings(Settings):
    """A scikit-learn-style classifier, referenced as ``module.Class``."""

    target: str
    params: Params = {}
    input: Literal["row", "window"] = "row"


class NetworkSettings(Settings):
    """A function from the window's shape to a Keras model, referenced as ``module.function``."""

    network: str
    params: Params = {}
    input: Literal["window"] = "window"
    learning_rate: PositiveFloat = 1e-3
    schedule: Literal["constant", "cosine"] = "constant"
    decay_steps: PositiveInt | None = 10_000
    decay_alpha: Annotated[float, Field(ge=0, le=1)] = 0.0
    clipnorm: PositiveFloat = 1.0
    batch_size: PositiveInt = 64
    max_epochs: PositiveInt = 20
    patience: PositiveInt = 4
    xla: bool = True


def _parse_user_member(value: Any) -> Any:
    """Select the class by the keys of ``value``: a union would report each error once per class."""
    if isinstance(value, Settings):
        return value
    keys = value if isinstance(value, dict) else ()
    if "network" in keys and "target" in keys:
        raise ValueError("target (a classifier) and network are mutually exclusive")
    return (NetworkSettings if "network" in keys else ClassifierSettings).model_validate(value)


UserMemberSettings = Annotated[
    ClassifierSettings | NetworkSettings, BeforeValidator(_parse_user_member)
]


class LogisticSettings(Settings):
    """The logistic regression baseline, which is fitted like a member."""

    max_iterations: PositiveInt = 1000


MemberSettings = (
    LstmSettings
    | XgboostSettings
    | LightgbmSettings
    | ClassifierSettings
    | NetworkSettings
    | LogisticSettings
)
