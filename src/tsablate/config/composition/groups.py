"""The config groups and their option files. Used by ``--help``, so avoid slow imports."""

from importlib import import_module
from pathlib import Path

NESTED_GROUPS = ("data", "features", "split", "resampler", "executor")
TOP_LEVEL_GROUPS = ("experiment", "version")  # their keys are not nested under the group's name
GROUPS = (*NESTED_GROUPS, *TOP_LEVEL_GROUPS)  # a group may select options of preceding groups


def get_search_paths(config_dir: str | None) -> list[tuple[Path, Path]]:
    """Return the (config directory, experiment directory) pairs, the built-in pair first."""
    conf = Path(import_module("tsablate.conf").__path__[0])
    experiments = Path(import_module("tsablate.experiments").__path__[0])
    search_paths = [(conf, experiments), (Path("conf"), Path("experiments"))]
    if config_dir is not None:
        directory = Path(config_dir).expanduser()
        search_paths.append((directory, directory / "experiments"))
    return search_paths


def list_option_files(group: str, config_dir: str | None) -> list[Path]:
    """Return the YAML files of ``group``. For equal stems, the later file has precedence."""
    paths = []
    for conf, experiments in get_search_paths(config_dir):
        for directory in [conf / group, experiments] if group == "experiment" else [conf / group]:
            paths += sorted([*directory.glob("*.yml"), *directory.glob("*.yaml")])
    return paths


def list_option_names(group: str, config_dir: str | None) -> list[str]:
    """Return the sorted names of the options of ``group``."""
    return sorted({path.stem for path in list_option_files(group, config_dir)})
