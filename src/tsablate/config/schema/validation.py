"""Validate raw values as settings, with one message that names each invalid key."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, get_args

from pydantic import TypeAdapter, ValidationError

from tsablate.config.schema import Settings, StudySettings, VersionSettings
from tsablate.config.schema.tuning import TunedValues
from tsablate.errors import ConfigError

SettingsT = TypeVar("SettingsT", bound=Settings)


def validate_settings(
    model: type[SettingsT], values: Mapping[str, Any], error_prefix: str = ""
) -> SettingsT:
    """Validate ``values`` as an instance of ``model``.

    Parameters
    ----------
    model
        The class of settings.
    values
        The nested values.
    error_prefix
        Prepended to the error message, such as the name of a version.

    Raises
    ------
    ConfigError
        If any key is unknown, missing or invalid. The message names each one.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        messages = dict.fromkeys(_format_error(model, details) for details in error.errors())
        raise ConfigError(error_prefix + "; ".join(messages)) from None


def _format_error(model: type[Settings], error: Mapping[str, Any]) -> str:
    location = error["loc"]
    key = ".".join(map(str, location))
    match error["type"]:
        case "extra_forbidden":
            return f"there is no setting '{key}'{_suggest_key(key, model)}"
        case "value_error":
            return str(error["ctx"]["error"])
        case "missing" if isinstance(location[-1], int):
            return _format_list_error(model, key.rpartition(".")[0], error["input"])
        case "missing":
            return f"{key} is not set"
        case "tuple_type":
            return _format_list_error(model, key, error["input"])
        case "model_type":
            return f"{key}={error['input']!r}: it takes settings, as in {key}.KEY="
    return f"{key}={error['input']!r}: {error['msg'].lower()}"


def _format_list_error(model: type[Settings], key: str, value: object) -> str:
    """Describe a list setting of the wrong type or length, with an example if one validates."""
    annotation = dict(_iter_fields(model)).get(key)
    if annotation is None:  # the key names a member of a union type
        return f"{key} takes a list"
    item_count = 1 if ... in get_args(annotation) else len(get_args(annotation))
    example = list(value) if isinstance(value, list | tuple) else [value]
    example *= item_count
    try:
        TypeAdapter(annotation, config=Settings.model_config).validate_python(example)
    except ValidationError:
        expected_type = f"a list of {item_count} items" if item_count > 1 else "a list"
        return f"{key} takes {expected_type}, not {value!r}"
    return f"{key} takes a list, as in {key}=[{','.join(map(str, example))}]"


def apply_tuned_values(version: VersionSettings, tuned_values: TunedValues) -> VersionSettings:
    """Return ``version`` with ``tuned_values`` applied, and an empty search space.

    The keys of ``tuned_values`` are dotted. If it has weights, all weights are scaled to sum to 1.
    """
    values = version.model_dump(exclude={"tune"})
    for key, value in tuned_values.items():
        *parents, leaf = key.split(".")
        group = values
        for parent in parents:
            if not isinstance(group := group.setdefault(parent, {}), dict):
                raise ConfigError(f"tune.space: there is no setting '{key}'")
        group[leaf] = value
    weight_keys = [key for key in tuned_values if key.startswith("weights.")]
    weights = {key.split(".")[1]: tuned_values[key] for key in weight_keys}
    if weights:
        if not all(
            isinstance(weight, int | float) and 0 <= weight <= 1 for weight in weights.values()
        ):
            raise ConfigError("tune.space: a weight must be a number from 0 to 1")
        values["weights"] = _normalize_weights(version.weights, weights)
    try:
        return validate_settings(VersionSettings, values, "tune.space: ")
    except ConfigError as error:
        hint = ". Write int(interval(LOW,HIGH))" if "valid integer" in str(error) else ""
        raise ConfigError(f"{error}{hint}") from None


def _normalize_weights(base: Mapping[str, float], tuned: Mapping[str, float]) -> dict[str, float]:
    """Scale the untuned weights to sum to ``max(1 - sum(tuned), 0)``, then normalise all."""
    untuned_total = sum(weight for name, weight in base.items() if name not in tuned)
    scale = max(1 - sum(tuned.values()), 0) / untuned_total if untuned_total else 0
    weights = {name: weight * scale for name, weight in base.items()} | dict(tuned)
    if not (total := sum(weights.values())):
        return {name: (name in tuned) / len(tuned) for name in weights}
    return {name: weight / total for name, weight in weights.items()}


def _suggest_key(key: str, model: type[Settings]) -> str:
    keys = {name for name, _ in _iter_fields(model)}
    if model in (VersionSettings, StudySettings):  # a study's command line accepts both
        fields = dict([*_iter_fields(VersionSettings), *_iter_fields(StudySettings)])
        keys = {*fields, "version", "experiment"}
    if key in keys and "." in key:
        return " written like that: nest its parts"
    matches = (
        difflib.get_close_matches(key, keys, 1, cutoff=0.85)
        or sorted(name for name in keys if name.endswith(f".{key}"))
        or difflib.get_close_matches(key, keys, 1, cutoff=0.6)
    )
    return f" (did you mean '{matches[0]}'?)" if matches else ""


def _iter_fields(model: type[Settings], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the type of each setting."""
    for name, field in model.model_fields.items():
        yield prefix + name, field.annotation
        for annotation in (field.annotation, *get_args(field.annotation)):
            if isinstance(annotation, type) and issubclass(annotation, Settings):
                yield from _iter_fields(annotation, f"{prefix}{name}.")
