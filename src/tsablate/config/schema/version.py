"""The settings that may differ between the versions of a study."""

import itertools
import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from tsablate.config.schema import preprocessing
from tsablate.config.schema.backtest import BacktestSettings
from tsablate.config.schema.base import (
    NonNegativeFloat,
    Pooling,
    PositiveInt,
    Proportion,
    Settings,
    flatten_settings,
)
from tsablate.config.schema.models import (
    BUILT_IN_MEMBERS,
    LightgbmSettings,
    LstmSettings,
    MemberName,
    MemberSettings,
    UserMemberSettings,
    XgboostSettings,
)
from tsablate.config.schema.tuning import TuneSettings


class VersionSettings(Settings):
    """The complete settings of one version."""

    features: preprocessing.FeatureSettings
    window: Annotated[PositiveInt, Field(le=2000)]
    label: preprocessing.LabelSettings
    split: preprocessing.SplitSettings
    pooling: Pooling = "separate"
    use_smote: bool
    resampler: preprocessing.ResamplerSettings
    class_weight: Literal["none", "balanced"]
    lstm: LstmSettings
    xgboost: XgboostSettings
    lightgbm: LightgbmSettings
    members: dict[MemberName, UserMemberSettings]
    weights: dict[MemberName, NonNegativeFloat]
    balance_prior: bool
    calibration: Literal["none", "sigmoid", "isotonic"]
    threshold: Proportion
    tune_threshold: bool
    backtest: BacktestSettings
    tune: TuneSettings = TuneSettings()

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        for name in self.members:
            if name in BUILT_IN_MEMBERS:
                raise ValueError(f"members.{name} has a built-in member's name: choose another")
            if name not in self.weights:
                raise ValueError(f"members.{name} has no weight: set weights.{name}")
        member_names = [*BUILT_IN_MEMBERS, *self.members]
        for name in self.weights:
            if name not in member_names:
                raise ValueError(
                    f"weights.{name} names no member; the members are {', '.join(member_names)}"
                )
        total = sum(self.weights.values())
        if not math.isclose(total, 1, abs_tol=1e-6):
            terms = " + ".join(f"{name} {weight:g}" for name, weight in self.weights.items())
            raise ValueError(
                f"weights must sum to 1, but {terms} = {total:g} (a weight of 0 drops a member)"
            )
        return self

    @property
    def active_weights(self) -> dict[str, float]:
        """The weights of the members that are trained: those with a positive or tuned weight."""
        search_space = self.tune.space
        return {
            name: weight
            for name, weight in self.weights.items()
            if weight > 0 or f"weights.{name}" in search_space
        }

    def get_member_settings(self, name: str) -> MemberSettings:
        """Return the settings of the built-in or user-defined member ``name``."""
        return getattr(self, name) if name in BUILT_IN_MEMBERS else self.members[name]

    def get_effective_settings(self) -> dict[str, Any]:
        """Return the settings that affect the results, by dotted key."""
        unused_members = {*BUILT_IN_MEMBERS, *self.members} - set(self.active_weights)
        ignored_prefixes = [
            name if name in BUILT_IN_MEMBERS else f"members.{name}" for name in unused_members
        ]
        ignored_prefixes += [f"weights.{name}" for name in unused_members]
        ignored_prefixes += ["features.trusted", "tune"]
        search_space = self.tune.space
        is_constant_rate = self.lstm.schedule == "constant" and "lstm.schedule" not in search_space
        is_unused = {
            "label.width": self.label.kind != "barriers",
            "label.ties": self.label.min_move > 0,
            "split.folds": self.split.refit_every is not None,
            "resampler": not self.use_smote and "use_smote" not in search_space,
            "lstm.decay_steps": is_constant_rate,
            "lstm.decay_alpha": is_constant_rate,
            "backtest.full_at": self.backtest.size != "confidence"
            and "backtest.size" not in search_space,
            "threshold": self.tune_threshold and "tune_threshold" not in search_space,
        }
        ignored_prefixes += [key for key in is_unused if is_unused[key]]
        settings = dict(flatten_settings(self.model_dump(mode="json")))
        settings |= {key: self.tune.describe_dimension(key) for key in search_space}
        return {
            key: value
            for key, value in settings.items()
            if not any(key == prefix or key.startswith(f"{prefix}.") for prefix in ignored_prefixes)
        }


def find_varying_keys(versions: Iterable[VersionSettings]) -> list[str]:
    """Return the dotted keys whose values differ among the versions that use them."""
    all_settings = [version.get_effective_settings() for version in versions]
    varying_keys = []
    for key in dict.fromkeys(itertools.chain(*all_settings)):
        values = [settings[key] for settings in all_settings if key in settings]
        # For a weight or a member's parameter, absence from a version is itself a difference.
        is_optional = key.startswith(("weights.", "members.")) or ".params." in key
        is_absent = is_optional and len(values) < len(all_settings)
        if is_absent or any(value != values[0] for value in values[1:]):
            varying_keys.append(key)
    return varying_keys
