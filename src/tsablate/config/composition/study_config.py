"""Compose command-line overrides into a study whose versions are all resolved and validated."""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from tsablate.config.composition.factorial_design import build_design_cells, flatten_factors
from tsablate.config.composition.overrides import Override
from tsablate.config.composition.repository import ConfigRepository, open_repository
from tsablate.config.composition.sweeps import reject_sweeps
from tsablate.config.schema import StudyConfig, StudySettings, VersionSettings, find_varying_keys
from tsablate.config.schema.base import flatten_settings
from tsablate.config.schema.validation import validate_settings
from tsablate.errors import ConfigError

DEFAULT_EXPERIMENT = "post"


@dataclass(frozen=True)
class ComposedStudy:
    """The result of `compose_study`.

    Attributes
    ----------
    config
        The validated settings of the study and of each version.
    shared_settings
        The settings before any version is applied. A single version's settings are included.
    notices
        Messages about the user's config files.
    user_files
        The text of the user's YAML files that the study uses, by path under ``conf/``.
    """

    config: StudyConfig
    shared_settings: dict[str, Any]
    notices: list[str]
    user_files: dict[str, str]


def compose_study(overrides: Sequence[Override], config_dir: str | None = None) -> ComposedStudy:
    """Compose the config files and ``overrides`` into a validated study.

    Parameters
    ----------
    overrides
        The ``key=value`` settings. If a key is repeated, its last value applies.
    config_dir
        An additional directory of config files, with the same structure as ``conf/``.

    Raises
    ------
    ConfigError
        If a file is unreadable, or a setting is unknown, invalid or inconsistent with another.
    """
    reject_sweeps(overrides, config_dir)
    override_map = {override.key: override for override in overrides}
    if "version" in override_map:
        if "versions" in override_map:
            raise ConfigError("set version= or versions=, not both")
        override_map["versions"] = Override(
            "versions", f'["{override_map.pop("version").parse_text_value()}"]'
        )
    default_name = override_map["experiment"].value if "experiment" in override_map else "study"
    if "experiment" not in override_map and not any(
        key.startswith("factors") for key in override_map
    ):
        default_name = "study" if "versions" in override_map else DEFAULT_EXPERIMENT
        override_map["experiment"] = Override("experiment", DEFAULT_EXPERIMENT)
    with open_repository(config_dir) as repository:
        shared_values = repository.compose_settings(None, override_map.values())
        config = _resolve_study(repository, override_map, shared_values, default_name)
        if len(config.versions) == 1:
            shared_values |= next(iter(config.versions.values())).model_dump(mode="json")
        values = [override.value for override in override_map.values() if not override.is_text]
        user_files = repository.collect_user_files([*config.versions, *values, config.study.base])
        return ComposedStudy(config, shared_values, repository.notices, user_files)


def compose_default_version() -> VersionSettings:
    """Return the settings of a version that changes none of the defaults."""
    with open_repository(None) as repository:
        _, version_values = _partition_settings(repository.compose_settings(None, []))
    return validate_settings(VersionSettings, version_values)


def _resolve_study(
    repository: ConfigRepository,
    overrides: dict[str, Override],
    shared_values: dict[str, Any],
    default_name: str,
) -> StudyConfig:
    study_values, base_values = _partition_settings(shared_values)
    study_values["name"] = shared_values["name"] or default_name
    if isinstance(study_values["factors"], dict):
        study_values["factors"] = flatten_factors(study_values["factors"])
    study = validate_settings(StudySettings, study_values)
    factors, cells = build_design_cells(study)
    inline_versions = {
        name: dict(flatten_settings(settings or {})) for name, settings in study.define.items()
    }
    inline_versions |= {name: cell.settings for name, cell in cells.items()}
    if "versions" in overrides:
        names = list(study.versions)
        factors = ()
        cells = {}
    else:
        names = list(dict.fromkeys([*study.versions, *inline_versions]))
    if not names:
        raise ConfigError("the study has no versions: set versions, define or factors")
    if len(set(names)) < len(names):
        raise ConfigError(f"versions lists {max(names, key=names.count)} twice")

    config_names = {name: name for name in names}
    versions = {}
    for name in names:
        repository.check_option("version", name, list(inline_versions))
        if name in inline_versions:
            settings = dict(inline_versions[name])
            base = name if name in repository.list_options("version") else study.base
            config_names[name] = repository.add_version(settings.pop("version", base), settings)
        composed_values = repository.compose_settings(config_names[name], overrides.values())
        study_values, version_values = _partition_settings(composed_values)
        for key, value in study_values.items():
            if value != shared_values[key]:
                raise ConfigError(
                    f"{name} changes '{key}', which all versions of a study must share to be "
                    "compared: set it in the experiment or on the command line"
                )
        # An error in the shared settings is not attributed to the first version.
        error_prefix = "" if version_values == base_values else f"{name}: "
        versions[name] = validate_settings(VersionSettings, version_values, error_prefix)

    def compose_without_overrides(name: str) -> VersionSettings:
        experiment = [overrides["experiment"]] if "experiment" in overrides else []
        _, values = _partition_settings(repository.compose_settings(config_names[name], experiment))
        return validate_settings(VersionSettings, values, f"{name}: ")

    _reject_identical_versions(versions, overrides, compose_without_overrides)
    _reject_unused_resampler(versions, overrides, inline_versions, cells)
    is_subset = "versions" in overrides and "comparisons" not in overrides
    return StudyConfig(
        study=study,
        versions=versions,
        comparisons=_resolve_comparisons(study, names, is_subset),
        factors=factors,
        cells={name: cell.levels for name, cell in cells.items()},
    )


def _reject_identical_versions(
    versions: dict[str, VersionSettings],
    overrides: dict[str, Override],
    compose_without_overrides: Callable[[str], VersionSettings],
) -> None:
    """Raise if ``overrides`` remove the only difference between two versions."""
    effective_settings = {
        name: version.get_effective_settings() for name, version in versions.items()
    }
    for first_name, second_name in itertools.combinations(versions, 2):
        if effective_settings[first_name] != effective_settings[second_name]:
            continue
        if keys := find_varying_keys(map(compose_without_overrides, (first_name, second_name))):
            override_keys = [key for key in overrides if _is_prefix_of_any(key, keys)]
            # weights and use_smote can disable the settings of a member or the resampler.
            override_keys = override_keys or [
                key for key in overrides if key.startswith(("weights", "use_smote"))
            ]
            source = " ".join(str(overrides[key]) for key in override_keys) or "the command line"
            raise ConfigError(
                f"{source} makes {first_name} and {second_name} identical, since they differ only "
                f"in {', '.join(keys)}. Put the setting in a separate version, or exclude one of "
                "the two with versions=[...]"
            )


def _reject_unused_resampler(
    versions: dict[str, VersionSettings],
    overrides: dict[str, Override],
    inline_versions: dict[str, dict[str, Any]],
    cells: Collection[str],
) -> None:
    """Raise if ``resampler`` is set only for versions that never enable ``use_smote``."""
    resampled_versions = {
        name
        for name, version in versions.items()
        if version.use_smote or "use_smote" in version.tune.space
    }
    # The command line and a design's cells may set a resampler that only some versions use.
    sources: dict[str, Collection[str]] = (
        {} if resampled_versions else {"the command line": overrides}
    )
    for name in versions:
        if not (resampled_versions if name in cells else name in resampled_versions):
            sources[name] = inline_versions.get(name, ())
    for source, keys in sources.items():
        if any(key.partition(".")[0] == "resampler" for key in keys):
            raise ConfigError(
                f"{source} sets a resampler, which has no effect without use_smote=true"
            )


def _partition_settings(values: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split ``values`` into the study's settings and the version's."""
    study = {key: values.get(key) for key in StudySettings.model_fields}
    return study, {key: value for key, value in values.items() if key not in study}


def _is_prefix_of_any(prefix: str, keys: Sequence[str]) -> bool:
    return any(f"{key}.".startswith(f"{prefix}.") for key in keys)


def _resolve_comparisons(
    study: StudySettings, names: list[str], is_subset: bool
) -> tuple[tuple[str, str], ...]:
    """Return the declared pairs, then each unpaired version against the first baseline."""
    pairs = []
    for pair in dict.fromkeys(study.comparisons or ()):
        if pair[0] == pair[1]:
            raise ConfigError(f"comparisons pairs {pair[0]} with itself")
        if set(pair) <= set(names):
            pairs.append(pair)
        elif not is_subset:
            unknown_name = min(set(pair) - set(names))
            raise ConfigError(
                f"comparisons names {unknown_name}, which is not among {', '.join(names)}"
            )
    paired_names = {name for pair in pairs for name in pair}
    baseline = names[0] if is_subset or not pairs else pairs[0][1]
    pairs += [(name, baseline) for name in names if name not in {*paired_names, baseline}]
    if len(names) > 1 and not any(baseline in pair for pair in pairs):
        pairs.append((names[0], names[1]))
    return tuple(pairs)
