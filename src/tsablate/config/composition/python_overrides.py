"""Convert settings passed in Python to command-line overrides."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from hydra.core.override_parser.types import Quote, QuotedString

from tsablate.config.composition.groups import GROUPS
from tsablate.config.composition.overrides import Override
from tsablate.errors import ConfigError

Overrides = str | Sequence[str] | Mapping[str, Any]
TargetResolver = Callable[[Any], str]  # a function or class -> module.name
_LITERAL_KEY_PARENTS = ("define", "factors", "space", "params")  # their child keys may contain dots


def convert_overrides(overrides: Overrides, get_target: TargetResolver = str) -> list[Override]:
    """Convert ``key=value`` strings, or a dict with nested or dotted keys, to overrides.

    ``get_target`` returns the ``module.name`` of each function or class among the values.
    """
    if isinstance(overrides, Mapping):
        arguments = list(_iter_arguments(overrides, "", get_target))
    else:
        arguments = [overrides] if isinstance(overrides, str) else list(overrides)
        if hasattr(overrides, "columns") or not all(isinstance(value, str) for value in arguments):
            raise ConfigError("settings are a dict, or a list of key=value. A DataFrame is bars=")
    return [Override.from_argument(argument) for argument in arguments]


def _iter_arguments(
    tree: Mapping[str, Any], prefix: str, get_target: TargetResolver
) -> Iterator[str]:
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and key.rpartition(".")[2] not in _LITERAL_KEY_PARENTS:
            if not value and key.startswith("define."):
                yield f"{key}={{}}"
            yield from _iter_arguments(value, f"{key}.", get_target)
        elif key in GROUPS or Override(key, "").is_text:
            yield f"{key}={_format_text_value(value)}"
        else:
            yield f"{key}={_format_hydra_value(key, value, get_target)}"


def _format_text_value(value: Any) -> str:
    """Format the value of a key that Hydra does not parse."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_format_text_value, value))}]"
    text = "null" if value is None else getattr(value, "__name__", str(value))
    if re.fullmatch(r"[\w./-]+", text) and (value is None or text != "null"):
        return text
    return f"'{text}'" if '"' in text else f'"{text}"'


def _format_hydra_value(key: str, value: Any, get_target: TargetResolver) -> str:
    """Format ``value`` in Hydra's override grammar."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, bool | int | float):
        return "null" if value is None else str(value).lower()
    if isinstance(value, Mapping):
        entries = []
        for name, element in value.items():
            escaped_name = re.sub(r"[\\()\[\]{}:=, ]", r"\\\g<0>", str(name))
            entries.append(f"{escaped_name}:{_format_hydra_value(key, element, get_target)}")
        return f"{{{','.join(entries)}}}"
    if isinstance(value, list | tuple | range):
        return f"[{','.join(_format_hydra_value(key, element, get_target) for element in value)}]"
    if callable(value):
        value = get_target(value)
    if not isinstance(value, str):
        raise ConfigError(
            f"{key} has type {type(value).__name__}: use a number, string, list, dict or function"
        )
    return str(QuotedString(value, Quote.single).with_quotes())
