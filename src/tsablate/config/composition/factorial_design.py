"""Expand the factors of an experiment into versions."""

import itertools
import json
from dataclasses import dataclass
from typing import Any

from tsablate.config.schema import StudySettings, flatten_settings
from tsablate.config.schema.factors import Factor, get_reference_levels, list_factor_steps
from tsablate.errors import ConfigError

MAX_CELLS = 256


@dataclass(frozen=True)
class DesignCell:
    """One combination of factor levels, and its settings by dotted key."""

    levels: tuple[str, ...]
    settings: dict[str, Any]


def flatten_factors(factors: dict[str, Any]) -> dict[str, Any]:
    """Restore the dotted factor names that Hydra nests, as in ``factors.lstm.dropout=[...]``."""
    flat_factors: dict[str, Any] = {}
    for name, levels in factors.items():
        if isinstance(levels, dict) and any(isinstance(value, list) for value in levels.values()):
            flat_factors.update(flatten_settings(levels, f"{name}."))
        else:
            flat_factors[name] = levels
    return flat_factors


def build_design_cells(study: StudySettings) -> tuple[tuple[Factor, ...], dict[str, DesignCell]]:
    """Return the factors, and the design's cells by version name, the reference cell first."""
    if not study.factors:
        return (), {}
    levels = {name: _parse_levels(name, values) for name, values in study.factors.items()}
    keys = {name: set().union(*settings.values()) for name, settings in levels.items()}
    for first_name, second_name in itertools.combinations(levels, 2):
        if shared_keys := keys[first_name] & keys[second_name]:
            raise ConfigError(
                f"factors {first_name} and {second_name} both set {min(shared_keys)}: merge them"
            )
    factors = tuple(Factor(name=name, levels=tuple(levels[name])) for name in levels)
    if study.design == "grid":
        grid = itertools.product(*(factor.levels for factor in factors))
        combinations = list(itertools.islice(grid, MAX_CELLS + 1))
    else:
        combinations = [get_reference_levels(factors)]
        combinations += [step.cell for step in list_factor_steps(factors)]
    if len(combinations) > MAX_CELLS:
        raise ConfigError(f"factors define over {MAX_CELLS} versions: try design=one_at_a_time")
    cells = {}
    for combination in combinations:
        pairs = list(zip(levels, combination, strict=True))
        settings = dict(setting for name, level in pairs for setting in levels[name][level].items())
        version_name = " ".join(f"{name}={level}" for name, level in pairs)
        cells[version_name] = DesignCell(combination, settings)
    return factors, cells


def _parse_levels(name: str, values: list[Any] | dict[Any, Any]) -> dict[str, dict[str, Any]]:
    """Return the settings by level, from a list of values of ``name`` or from named levels."""
    levels = {}
    if isinstance(values, list):
        for value in values:
            level = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            levels[level] = dict(flatten_settings({name: value}))
    else:
        for key, settings in values.items():
            if isinstance(key, bool):  # YAML parses the names on and off as booleans
                key = "on" if key else "off"
            levels[str(key)] = dict(flatten_settings(settings or {}))
    if len(levels) < max(len(values), 2):
        raise ConfigError(f"factor {name} needs two or more levels, all different")
    return levels
