"""The base class and the field types of all settings."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Pooling = Literal["separate", "shared"]  # a model per market, or one for all
PositiveInt = Annotated[int, Field(ge=1, strict=True)]
Proportion = Annotated[float, Field(gt=0, lt=1)]
SubsampleRatio = Annotated[float, Field(gt=0, le=1)]
PositiveFloat = Annotated[float, Field(gt=0)]
NonNegativeFloat = Annotated[float, Field(ge=0)]


class Settings(BaseModel):
    """An immutable group of settings that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


def flatten_settings(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the nested settings of ``tree`` as pairs of a dotted key and a value."""
    for key, value in tree.items():
        if isinstance(value, Mapping) and all(isinstance(child_key, str) for child_key in value):
            yield from flatten_settings(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
