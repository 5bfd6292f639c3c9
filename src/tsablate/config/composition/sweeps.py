"""``--multirun``: expand comma-separated values and Hydra's sweep functions into jobs."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob
from hydra.errors import HydraException

from tsablate.config.composition.groups import GROUPS, list_option_names
from tsablate.config.composition.overrides import Override, strip_quotes
from tsablate.errors import ConfigError

_SWEEP_FUNCTION = re.compile(r"(choice|range|interval|glob|sort|shuffle|tag)\(.*\)")


def expand_sweep(
    overrides: Sequence[Override], config_dir: str | None = None
) -> list[list[Override]]:
    """Return the overrides of each combination of the swept values, in Hydra's order."""
    choices = []
    for override in overrides:
        values = _list_sweep_values(override, config_dir)
        choices.append([Override.from_argument(f"{override.key}={value}") for value in values])
    return [list(job) for job in itertools.product(*choices)]


def reject_sweeps(overrides: Sequence[Override], config_dir: str | None) -> None:
    """Raise `ConfigError` if an override is a sweep, which needs ``--multirun``."""
    for override in overrides:
        # Without -m, a comma in a path or a name is a literal character.
        is_text = override.is_text and override.key != "version"
        if is_text and not _SWEEP_FUNCTION.fullmatch(override.value):
            continue
        if _list_sweep_values(override, config_dir) != [override.value]:
            raise ConfigError(
                f"{override} is a sweep: add -m for a study per value, or write [a,b] for a list"
            )


def _list_sweep_values(override: Override, config_dir: str | None) -> list[str]:
    key = override.key
    value = override.value
    if override.is_search_space:
        return [value]
    if override.is_text and not _SWEEP_FUNCTION.fullmatch(value):
        if override.is_list:
            return re.findall(r"\[[^\]]*\]", value) or value.split(",")
        is_single_value = key in ("out", "cache", "data.decimal", "data.date_format")
        if is_single_value or Path(strip_quotes(value)).expanduser().exists():
            return [value]
        return value.split(",")
    try:
        parsed_override = OverridesParser.create().parse_override(str(override))
    except HydraException as error:
        if key in GROUPS and not _SWEEP_FUNCTION.fullmatch(value):  # file names are arbitrary text
            return value.split(",")
        raise ConfigError(f"cannot read '{override}': {str(error).splitlines()[0]}") from None
    if parsed_override.is_interval_sweep():
        raise ConfigError(
            f"{override} has no list of values: write -m {key}=range(START,STOP,STEP) or {key}=A,B"
        )
    if isinstance(pattern := parsed_override.value(), Glob):
        if key not in GROUPS:
            raise ConfigError(f"{override}: glob() is for {', '.join(GROUPS)}. Write {key}=A,B")
        values = pattern.filter(list_option_names(key, config_dir))
    else:
        values = (
            list(parsed_override.sweep_string_iterator())
            if parsed_override.is_sweep_override()
            else [value]
        )
    if not values:
        raise ConfigError(f"{override} gives no values")
    return values
