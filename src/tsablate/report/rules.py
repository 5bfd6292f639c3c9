"""Describe the versions' trading rules and costs."""

from collections.abc import Collection

from tsablate.config.schema import BacktestSettings
from tsablate.config.schema.tuning import BACKTEST_PREFIX
from tsablate.study.manifest import Manifest
from tsablate.text_formatting import format_list


def list_costs(manifest: Manifest) -> list[float]:
    """List the versions' distinct costs per fill in basis points, in ascending order."""
    return sorted({manifest.rules[version].cost_bps for version in manifest.versions})


def format_costs(manifest: Manifest) -> str:
    """Format the result of `list_costs`, without a unit."""
    return format_list([f"{cost:g}" for cost in list_costs(manifest)])


def describe_trading_rules(manifest: Manifest) -> list[str]:
    """Return one sentence for each distinct trading rule."""
    versions_by_rule: dict[str, list[str]] = {}
    for name in manifest.versions:
        space = manifest.config.versions[name].tune.backtest_tuning.space if manifest.config else {}
        tuned_keys = {key.removeprefix(BACKTEST_PREFIX) for key in space}
        description = _describe_rule(manifest.rules[name], tuned_keys)
        versions_by_rule.setdefault(description, []).append(name)
    if len(versions_by_rule) == 1:
        return [f"The position is {description}." for description in versions_by_rule]
    return [
        f"In {manifest.format_group_name(versions)}, the position is {description}."
        for description, versions in versions_by_rule.items()
    ]


def _describe_rule(rule: BacktestSettings, tuned_keys: Collection[str]) -> str:
    def format_distance(key: str) -> str:
        return "a tuned distance" if key in tuned_keys else f"{abs(getattr(rule, key)):g}"

    sides = "on a tuned choice of sides" if "positions" in tuned_keys else rule.positions
    full_size_distance = format_distance("full_at")
    size = {
        "full": "with all equity",
        "confidence": f"sized by confidence (in full at {full_size_distance} from the threshold)",
        "volatility": "sized by volatility",
    }[rule.size]
    clauses = ["of a tuned size" if "size" in tuned_keys else size]
    if rule.enter or rule.exit < 0 or "enter" in tuned_keys or "exit" in tuned_keys:
        clauses.append(f"opened when p is more than {format_distance('enter')} from the threshold")
        if "exit" in tuned_keys:
            clauses.append("held until p falls back to a tuned level")
        elif rule.exit > 0:
            exit_distance = rule.exit if "enter" in tuned_keys else min(rule.exit, rule.enter)
            clauses.append(f"held until p is back within {exit_distance:g} of it")
        elif rule.exit < 0:
            clauses.append(f"held until p is {format_distance('exit')} past it")
        else:
            clauses.append("held until p crosses it")
    if "min_hold" in tuned_keys:
        clauses.append("unchanged for at least a tuned number of bars")
    elif rule.min_hold > 1:
        clauses.append(f"unchanged for at least {rule.min_hold} bars")
    if rule.carry_bps:
        clauses.append(f"charged {rule.carry_bps:g} bp a year while short")
    text = f"{sides.replace('_', ' or ')} {format_list(clauses)}"
    if tuned_keys:
        text += ", with the tuned values chosen on each fold's validation rows"
    return text
