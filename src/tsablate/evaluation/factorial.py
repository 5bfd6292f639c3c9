"""The main effects and two-way interactions of a factorial study, as contrasts."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from math import prod

from tsablate.config.schema import Factor, FactorStep, get_reference_levels, list_factor_steps
from tsablate.evaluation.comparisons import ContrastWeights
from tsablate.evaluation.results import ComparisonKey


def build_factorial_contrasts(
    factors: Sequence[Factor], cells: Mapping[str, tuple[str, ...]]
) -> ContrastWeights:
    """Build the contrast weights of a factorial design.

    In a full factorial design, a main effect compares a level with its factor's first level,
    averaged over the other factors. An interaction is the change in that effect with the level of a
    second factor: it is "better" if the joint effect is better than the sum of the two separate
    effects. A one-factor-at-a-time design has main effects only.

    Parameters
    ----------
    factors
        The factors and their levels.
    cells
        Each version's level of each factor.

    Returns
    -------
    ContrastWeights
        The main effects, then the interactions.
    """
    steps = list_factor_steps(factors)
    version_by_cell = {cell: version for version, cell in cells.items()}
    is_full_factorial = len(cells) == prod(len(factor.levels) for factor in factors)

    baseline = version_by_cell[get_reference_levels(factors)]
    contrasts: dict[ComparisonKey, Mapping[str, float]] = {}
    for step in steps:
        version = version_by_cell[step.cell]
        effect = f"{step.factor.name}: {_format_levels(step)}"
        key = ComparisonKey("main", effect, version, baseline)
        if is_full_factorial:
            contrasts[key] = _compute_effect_weights(cells, [step])
        else:
            contrasts[key] = {version: 1, baseline: -1}
    step_pairs = sorted(
        combinations(steps, 2), key=lambda pair: [step.factor_index for step in pair]
    )
    for first_step, second_step in step_pairs:
        if is_full_factorial and first_step.factor_index != second_step.factor_index:
            key = ComparisonKey(
                "interaction", f"{_format_step(first_step)} × {_format_step(second_step)}"
            )
            contrasts[key] = _compute_effect_weights(cells, [first_step, second_step])
    return contrasts


def _compute_effect_weights(
    cells: Mapping[str, tuple[str, ...]], steps: Sequence[FactorStep]
) -> dict[str, float]:
    """Compute the weights of the effect of ``steps``, averaged over the other factors."""
    replicate_count = len(cells) // prod(len(step.factor.levels) for step in steps)
    weights = {}
    for version, cell in cells.items():
        if sign := prod(_encode_level(step, cell[step.factor_index]) for step in steps):
            weights[version] = sign / replicate_count
    return weights


def _encode_level(step: FactorStep, level: str) -> int:
    """Return +1 for the level of ``step``, -1 for its factor's reference level, otherwise 0."""
    return (level == step.level) - (level == step.factor.levels[0])


def _format_levels(step: FactorStep) -> str:
    return f"{step.level} vs {step.factor.levels[0]}"


def _format_step(step: FactorStep) -> str:
    if len(step.factor.levels) > 2:
        return f"{step.factor.name} ({_format_levels(step)})"
    return step.factor.name
