"""Validate a version's search space, and derive its longest window and its number of fits."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from tsablate.config.schema import BUILT_IN_MEMBERS, StudyConfig, VersionSettings
from tsablate.config.schema.tuning import (
    BACKTEST_PREFIX,
    DiscreteDimension,
    TunedValues,
    TuneSettings,
)
from tsablate.config.schema.validation import apply_tuned_values
from tsablate.errors import ConfigError
from tsablate.evaluation.metrics.registry import METRICS, TESTED_METRICS, Metric

MAX_CHECKED_CORNERS = 256
# Prefixes of the settings that the fit of every member depends on.
_COMMON_FIT_PREFIXES = ("window", "use_smote", "resampler.", "class_weight")


def get_tuning_metric(settings: VersionSettings, config: StudyConfig) -> Metric:
    """Get the metric that ``tune.metric`` names, which defaults to the primary metric."""
    supported_metrics = [metric.name for metric in (*TESTED_METRICS, METRICS["auc"])]
    name = settings.tune.metric or config.study.primary_metric
    if name not in supported_metrics:
        raise ConfigError(f"tune.metric={name!r} is not one of {', '.join(supported_metrics)}")
    return METRICS[name]


def validate_search_space(settings: VersionSettings, config: StudyConfig) -> None:
    """Raise `ConfigError` if a boundary value is invalid, or a key cannot affect the metric."""
    tune = settings.tune
    metric = get_tuning_metric(settings, config)
    if not tune.space:
        is_any_tuned = any(version.tune.space for version in config.versions.values())
        if tune != TuneSettings() and not is_any_tuned:
            raise ConfigError("tune has no space: add tune.space.KEY=choice(A,B), or remove tune")
        return
    for choice in iter_boundary_choices(tune):
        apply_tuned_values(settings, choice)
    boundaries = [dimension.boundary_values for dimension in tune.dimensions.values()]
    for corner in itertools.islice(itertools.product(*boundaries), MAX_CHECKED_CORNERS):
        apply_tuned_values(settings, dict(zip(tune.space, corner, strict=True)))
    effective_settings = settings.get_effective_settings()
    for key in tune.space:
        if key not in effective_settings:
            raise ConfigError(f"tune.space: {key} has no effect with this version's other settings")
        error_prefix = f"tune.space: {key} does not affect {metric.name}"
        if key.startswith(BACKTEST_PREFIX) and not metric.is_trading:
            raise ConfigError(f"{error_prefix}: set tune.metric=sharpe")
        if key in ("threshold", "tune_threshold") and metric.source == "probabilities":
            raise ConfigError(f"{error_prefix}: set tune.metric=balanced_accuracy")


def iter_boundary_choices(tune: TuneSettings) -> Iterator[TunedValues]:
    """Yield ``{key: value}`` for each boundary value of each tuned setting."""
    for key, dimension in tune.dimensions.items():
        yield from ({key: value} for value in dimension.boundary_values)


def apply_longest_window(settings: VersionSettings) -> VersionSettings:
    """Set ``window`` to its largest tuned value, so that every trial trains on the same rows."""
    if (windows := settings.tune.dimensions.get("window")) is None:
        return settings
    return settings.model_copy(update={"window": max(windows.boundary_values)})


def get_refit_space(settings: VersionSettings, *members: str) -> TuneSettings:
    """Get the part of the search space that requires new fits of ``members``."""
    prefixes = (f"{name}." if name in BUILT_IN_MEMBERS else f"members.{name}." for name in members)
    return settings.tune.filter_space(*_COMMON_FIT_PREFIXES, *prefixes)


def count_max_fits(settings: VersionSettings, member: str) -> int:
    """Count the fits of ``member`` that one search can request for one model."""
    grid = enumerate_grid(get_refit_space(settings, member))
    return len(grid) if grid else settings.tune.trials


def enumerate_grid(tune: TuneSettings) -> list[TunedValues] | None:
    """List every combination of values, or return None if there are over ``tune.trials``."""
    axes: list[Sequence[Any]] = []
    for dimension in tune.dimensions.values():
        if isinstance(dimension, DiscreteDimension):
            axes.append(dimension.values)
        elif isinstance(dimension.low, int) and dimension.high - dimension.low < tune.trials:
            axes.append(range(dimension.low, int(dimension.high) + 1))
        else:
            return None
    if math.prod(map(len, axes)) > tune.trials:
        return None
    return [dict(zip(tune.space, values, strict=True)) for values in itertools.product(*axes)]
