"""The factors of a factorial study."""

from collections.abc import Sequence
from typing import NamedTuple

from tsablate.config.schema.base import Settings


class Factor(Settings):
    """One factor of a factorial study. Its first level is the reference."""

    name: str
    levels: tuple[str, ...]


class FactorStep(NamedTuple):
    """The design cell in which one factor is at ``level`` and all others at their reference."""

    factor_index: int
    factor: Factor
    level: str
    cell: tuple[str, ...]


def get_reference_levels(factors: Sequence[Factor]) -> tuple[str, ...]:
    """Return the first level of each factor."""
    return tuple(factor.levels[0] for factor in factors)


def list_factor_steps(factors: Sequence[Factor]) -> list[FactorStep]:
    """List the cells that differ from the reference cell in exactly one factor."""
    reference = get_reference_levels(factors)
    return [
        FactorStep(index, factor, level, (*reference[:index], level, *reference[index + 1 :]))
        for index, factor in enumerate(factors)
        for level in factor.levels[1:]
    ]
