"""``tune.*``: the settings that are tuned on validation rows, and their search spaces."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from tsablate.config.schema.base import PositiveInt, Settings, flatten_settings

MAX_DIMENSION_VALUES = 10_000
BACKTEST_PREFIX = "backtest."
TunedValues = Mapping[str, Any]  # dotted key -> value
_SYNTAX_HELP = (
    "write choice(A,B), range(START,STOP,STEP), interval(LOW,HIGH), int(interval(LOW,HIGH)) or "
    "tag(log,interval(LOW,HIGH)), in quotes inside a YAML flow mapping { }"
)
_TASK_KEY = re.compile(r"(label|split)(\..+)?|backtest\.(cost|carry)_bps")
_STRUCTURAL_KEY = re.compile(r"(features|tune)(\..+)?|pooling|members\.\w+\.(target|network|input)")


@dataclass(frozen=True)
class DiscreteDimension:
    """A search dimension from ``choice()``, or from ``range()`` if ``ordered``."""

    values: tuple[Any, ...]
    ordered: bool

    @property
    def boundary_values(self) -> tuple[Any, ...]:
        """The values to validate: if these are valid, every value of the dimension is."""
        return (*self.values[:2], *self.values[2:][-1:]) if self.ordered else self.values


@dataclass(frozen=True)
class IntervalDimension:
    """A search dimension over a closed interval, of integers if the bounds are integers."""

    low: float
    high: float
    log: bool

    @property
    def boundary_values(self) -> tuple[Any, ...]:
        """The values to validate: if these are valid, every value of the dimension is."""
        return self.low, self.high


@cache
def parse_dimension(text: str) -> DiscreteDimension | IntervalDimension:
    """Parse a search dimension in Hydra's sweep syntax, or raise `ValueError`."""
    from hydra.core.override_parser import types
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    def unwrap_value(value: Any) -> Any:
        if isinstance(value, dict):
            raise ValueError("a value must not be a dict: define a space for each setting")
        if isinstance(value, list):
            return [unwrap_value(element) for element in value]
        return value.text if isinstance(value, types.QuotedString) else value

    try:
        parsed_override = OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        raise ValueError(_SYNTAX_HELP) from None
    sweep = parsed_override.value()
    if not isinstance(sweep, types.Sweep) or not text.endswith(")"):
        raise ValueError(_SYNTAX_HELP)
    if isinstance(sweep, types.IntervalSweep) and sweep.tags <= {"log"}:
        if sweep.start is None or sweep.end is None or not sweep.start < sweep.end:
            raise ValueError("the lower end must be less than the upper end")
        if sweep.tags and sweep.start <= 0:
            raise ValueError("a log scale must start above 0")
        return IntervalDimension(sweep.start, sweep.end, bool(sweep.tags))
    if sweep.tags:
        raise ValueError("the only tag is log, on an interval")
    is_ordered = isinstance(sweep, types.RangeSweep)
    if isinstance(sweep, types.RangeSweep) and not sweep.step:
        raise ValueError("the step must not be 0")
    values = tuple(
        map(unwrap_value, islice(parsed_override.sweep_iterator(), MAX_DIMENSION_VALUES + 1))
    )
    if not 1 <= len(values) <= MAX_DIMENSION_VALUES:
        raise ValueError(f"the space must have from 1 to {MAX_DIMENSION_VALUES:,} values")
    return DiscreteDimension(values, is_ordered)


def _validate_space(settings: object) -> dict[str, str]:
    """Flatten the dotted or nested keys, and drop those whose value is null."""
    if not isinstance(settings, Mapping):
        raise ValueError("tune.space takes settings, as in tune.space.threshold=interval(0.4,0.6)")
    space = {}
    for key, value in sorted(dict(flatten_settings(settings)).items()):
        if value is None:
            continue
        if _TASK_KEY.fullmatch(key):
            raise ValueError(
                f"tune.space: {key} cannot be tuned, since it changes the task, and the easiest "
                f"task would be chosen. Compare its values with factors.{key}=[A,B]"
            )
        if _STRUCTURAL_KEY.fullmatch(key):
            raise ValueError(f"tune.space: {key} cannot be tuned: make a version of each value")
        space[key] = str(value).strip()
        try:
            parse_dimension(space[key])
        except ValueError as error:
            raise ValueError(f"tune.space.{key}={value}: {error}") from None
    return space


class TuneSettings(Settings):
    """``tune.*``: the search space, the objective and the number of trials."""

    trials: Annotated[PositiveInt, Field(le=10_000)] = 20
    metric: str | None = None  # None: the study's primary metric
    space: Annotated[dict[str, str], BeforeValidator(_validate_space)] = {}

    @property
    def dimensions(self) -> dict[str, DiscreteDimension | IntervalDimension]:
        """The parsed search space, by dotted key."""
        return {key: parse_dimension(text) for key, text in self.space.items()}

    def filter_space(self, *prefixes: str) -> Self:
        """Return a copy with only the keys that start with one of ``prefixes``."""
        space = {key: text for key, text in self.space.items() if key.startswith(prefixes)}
        return self.model_copy(update={"space": space})

    @property
    def backtest_tuning(self) -> Self:
        """A copy with only the ``backtest.*`` keys."""
        return self.filter_space(BACKTEST_PREFIX)

    def describe_dimension(self, key: str) -> str:
        """Describe how the setting ``key`` is tuned."""
        metric = f" by {self.metric}" if self.metric else ""
        return f"{self.space[key]}, tuned{metric} in {self.trials} trials"


def drop_backtest_values(tuned_values: TunedValues) -> dict[str, Any]:
    """Return ``tuned_values`` without the ``backtest.*`` keys."""
    return {
        key: value for key, value in tuned_values.items() if not key.startswith(BACKTEST_PREFIX)
    }
