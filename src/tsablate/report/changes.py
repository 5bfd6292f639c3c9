"""Format settings for display, and find which settings a comparison changes."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath, PureWindowsPath

from tsablate.config.schema import StudyConfig, VersionSettings, find_varying_keys
from tsablate.evaluation.results import Comparison
from tsablate.study.record import StudyRecord

RESAMPLER_NAMES = {
    "smote": "SMOTE",
    "borderline": "Borderline-SMOTE",
    "adasyn": "ADASYN",
    "smote_tomek": "SMOTE with Tomek links",
    "smote_enn": "SMOTE with ENN",
    "smote_nc": "SMOTE-NC",
    "smote_n": "SMOTE-N",
    "random_over": "Random oversampling",
    "random_under": "Random undersampling",
}
_DIRECTORY_PREFIX = re.compile(r"""(?<![^\s='"(\[,])(?:[A-Z]:)?(?:[/\\][^\s/\\]+)+[/\\](?=\S)""")


def format_setting(value: object) -> str:
    """Format a setting's value. For privacy, an absolute path is reduced to its file name."""
    match value:
        case None:
            return "none"
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.10g}"
        case list() | tuple():
            return f"[{', '.join(map(format_setting, value))}]"
        case str() if PurePosixPath(value).is_absolute() or PureWindowsPath(value).is_absolute():
            return PureWindowsPath(value).name  # splits on both separators
    return str(value)


def strip_directories(text: str) -> str:
    """Reduce each absolute path in ``text`` to its file name."""
    return _DIRECTORY_PREFIX.sub("", text)


def format_version_setting(settings: VersionSettings, key: str) -> str:
    """Format the effective value of a dotted ``key``; if inactive, "unused" or 0 for a weight."""
    default = 0 if key.startswith("weights.") else "unused"
    return format_setting(settings.get_effective_settings().get(key, default))


def describe_changes(record: StudyRecord, comparison: Comparison) -> dict[str, str]:
    """Map each changed dotted key to "old → new".

    The result is empty for an interaction and for external predictions.
    """
    if record.manifest.config is None or comparison.kind == "interaction":
        return {}
    versions = record.manifest.config.versions
    pair = versions[comparison.baseline], versions[comparison.version]
    return {
        key: " → ".join(format_version_setting(settings, key) for settings in pair)
        for key in find_varying_keys(pair)
    }


def has_multiple_changes(record: StudyRecord, comparison: Comparison) -> bool:
    """Check whether a comparison changes more than one setting.

    The weights count as one setting because they sum to 1. The tuned settings also count as one.
    """
    keys = set(describe_changes(record, comparison))
    if keys and (config := record.manifest.config):
        pair = config.versions[comparison.version], config.versions[comparison.baseline]
        tuned_keys = {key for settings in pair for key in settings.tune.space}
        keys = {"tune" if key in tuned_keys else key for key in keys}
    return len({"weights" if key.startswith("weights.") else key for key in keys}) > 1


def format_comparison_title(record: StudyRecord, comparison: Comparison) -> str:
    """Return the comparison's title, with an asterisk if it changes multiple settings."""
    return f"{comparison.title} *" if has_multiple_changes(record, comparison) else comparison.title


def find_resampling_comparisons(record: StudyRecord) -> Iterator[tuple[str, Comparison]]:
    """Find the primary comparisons that change only ``use_smote``.

    Yields
    ------
    resampler_name, comparison
        The comparison is oriented so that its baseline does not resample.
    """
    config = record.manifest.config
    for comparison in record.verdicts.primary_comparisons:
        if config and describe_changes(record, comparison).keys() == {"use_smote"}:
            if not config.versions[comparison.version].use_smote:
                comparison = comparison.swap_versions()
            treatment_settings = [
                config.versions[name] for name in list_treated_versions(config, comparison)
            ]
            names = {
                settings.resampler.name for settings in treatment_settings if settings.use_smote
            }
            yield RESAMPLER_NAMES[names.pop()] if len(names) == 1 else "Resampling", comparison


def describe_effect_scope(record: StudyRecord) -> str:
    """Describe whether an effect is a one-factor contrast or a full-factorial main effect."""
    is_full_factorial = any(effect.kind == "interaction" for effect in record.verdicts.effects)
    return "averaged over the other factors" if is_full_factorial else "alone"


def list_treated_versions(config: StudyConfig, comparison: Comparison) -> list[str]:
    """List the treatment versions: for a main effect, all versions at its level."""
    if comparison.kind == "pair":
        return [comparison.version]
    levels = config.cells[comparison.version]
    baseline_levels = config.cells[comparison.baseline]
    factor_index = next(i for i, level in enumerate(levels) if level != baseline_levels[i])
    return [
        name for name, cell in config.cells.items() if cell[factor_index] == levels[factor_index]
    ]
