"""The built-in configs and the user's, composed by Hydra.

Hydra would silently prefer a built-in config to a user's of the same name. So all of them are
copied into one temporary directory, where the user's replace the built-in ones, with a notice.
"""

import difflib
import re
import tempfile
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tsablate.config.composition import groups
from tsablate.config.composition.overrides import Override
from tsablate.errors import ConfigError

# Matches a line such as ``split: walk_forward`` or ``lstm.dropout: 0.1``.
_SHORTHAND = re.compile(rf"""(?m)^({"|".join(groups.NESTED_GROUPS)}): *["']?\w|^\w+\.[\w.]+:""")
# Composing these would be a third of the work for each version, and none has an effect.
_UNUSED_HYDRA_GROUPS = (
    "output", "launcher", "sweeper", "help", "hydra_help", "hydra_logging", "job_logging", "env",
)  # fmt: skip
_READ_ERRORS = (yaml.YAMLError, OmegaConfBaseException, HydraException, ValueError, TypeError)


class ConfigRepository:
    """The options of all config groups, in one directory that Hydra composes from.

    The layers, in increasing precedence, are the built-in defaults, the user's defaults, the
    experiment, the version and the command line. In any layer, ``split: walk_forward`` expands to
    that option's settings. Create a repository with `open_repository`.
    """

    def __init__(self, directory: Path, config_dir: str | None) -> None:
        self._directory = directory
        self._source_paths: dict[tuple[str, str], Path] = {}  # by group and option
        self._default_texts: list[str] = []  # of each config.yaml that has an effect
        self._generated_count = 0
        self.notices: list[str] = []
        if config_dir is not None and not Path(config_dir).expanduser().is_dir():
            raise ConfigError(f"--config-dir {config_dir} is not a directory")
        for group in groups.GROUPS:
            for path in groups.list_option_files(group, config_dir):
                self._add_option(group, path)
        search_paths = groups.get_search_paths(config_dir)
        self._write_defaults(*(conf / "config.yaml" for conf, _ in search_paths))

    def list_options(self, group: str) -> list[str]:
        """Return the names of the options of ``group``."""
        return [name for option_group, name in self._source_paths if option_group == group]

    def check_option(
        self, group: str, name: str, extra_options: Sequence[str] = (), error_prefix: str = ""
    ) -> None:
        """Raise `ConfigError` unless ``name`` is an option of ``group`` or in ``extra_options``."""
        options = [*self.list_options(group), *extra_options]
        if name not in options:
            stem = re.sub(r"\.ya?ml$", "", Path(name).name)  # in case the name is a path
            matches = difflib.get_close_matches(stem, options, n=1)
            hint = f"Did you mean {matches[0]}? " if matches else ""
            directory = "experiments" if group == "experiment" else f"conf/{group}"
            raise ConfigError(
                f"{error_prefix}there is no {group} '{name}'. {hint}Choose from "
                f"{', '.join(options)}, or write {directory}/{stem}.yaml"
            )

    def add_version(self, base: str, settings: Mapping[str, Any]) -> str:
        """Register the version ``base`` with ``settings`` applied, and return its config name."""
        self.check_option("version", base)
        self._generated_count += 1
        name = f"_generated_{self._generated_count}"
        config = {"defaults": [base, "_self_"], **self._expand_shorthand(settings)}
        self._write_option("version", name, OmegaConf.to_yaml(config))
        return name

    def compose_settings(
        self, version: str | None, overrides: Collection[Override]
    ) -> dict[str, Any]:
        """Compose all layers into a nested dict. With ``version=None``, omit that layer."""
        hydra_overrides = [f"version='{version}'"] if version else []
        top_level_options = [("version", version)]
        nested_options = {}
        for override in overrides:
            if override.key == "experiment":
                self.check_option(override.key, override.value)
                hydra_overrides.append(f"experiment='{override.value}'")
                top_level_options.append((override.key, override.value))
            elif override.key in groups.NESTED_GROUPS and not override.value.startswith("{"):
                nested_options[override.key] = override.value
            elif not override.is_text:
                # With ++ Hydra accepts any key, and validation reports the unknown ones.
                hydra_overrides.append(f"++{override}")
        paths = [self._source_paths[key] for key in top_level_options if key in self._source_paths]
        sources = ", ".join(map(str, [*paths, *overrides]))
        with self._wrap_read_errors(f"the settings ({sources})"):
            command_line = self._expand_shorthand(nested_options)
            OmegaConf.save(command_line, self._directory / "command_line.yaml")
            config = self._compose_config("config", hydra_overrides)
            tree: Any = OmegaConf.to_container(config, resolve=True)
            for override in overrides:
                if override.is_text:
                    override.apply_to(tree)
        return dict(tree)

    def collect_user_files(self, references: Sequence[str]) -> dict[str, str]:
        """Return the text of the user's files that ``references`` name, directly or transitively.

        An option can be selected in many ways, so a file is included if its name occurs as a token
        in a reference or in an included file. The keys are paths within one ``--config-dir``.
        """
        built_in_defaults, *user_defaults = self._default_texts
        if len(user_defaults) > 1:
            user_defaults = [(self._directory / "user_defaults.yaml").read_text(encoding="utf-8")]
        files = {"config.yaml": user_defaults[0]} if user_defaults else {}
        built_in_directories = [path.resolve() for path in groups.get_search_paths(None)[0]]
        pending_texts = [built_in_defaults, *user_defaults, *references]
        unreferenced = dict(self._source_paths)
        while pending_texts:
            text = re.sub(r"(?m)(^|\s)#.*", "", pending_texts.pop())  # without comments
            for group, name in list(unreferenced):
                if re.search(rf"(?<![\w.-]){re.escape(name)}(\.ya?ml)?(?![\w.:=-])", text):
                    path = unreferenced.pop((group, name))
                    pending_texts.append(path.read_text(encoding="utf-8-sig"))
                    if not any(map(path.resolve().is_relative_to, built_in_directories)):
                        directory = "experiments" if group == "experiment" else group
                        files[f"{directory}/{name}.yaml"] = pending_texts[-1]
        return dict(sorted(files.items()))

    def _compose_config(
        self, name: str, hydra_overrides: Sequence[str] = (), is_option: bool = False
    ) -> DictConfig:
        """Compose the config ``name``. An option of a nested group reads only nested groups."""
        patterns = [f"{group}/*" for group in groups.NESTED_GROUPS] if is_option else ["**/*.yaml"]
        paths = sorted(path for pattern in patterns for path in self._directory.glob(pattern))
        files = tuple((path.relative_to(self._directory), path.read_bytes()) for path in paths)
        return _compose_cached(name, tuple(hydra_overrides), files)

    def _read_file(self, path: Path) -> str:
        text = path.read_text(encoding="utf-8-sig")
        if re.search(r"^hydra[:.]", text, re.MULTILINE):
            self.notices.append(f"The hydra keys of {path} have no effect: see out= and workers=.")
        return text

    def _add_option(self, group: str, path: Path) -> None:
        with self._wrap_read_errors(str(path)):
            text = self._read_file(path)
            if group in groups.TOP_LEVEL_GROUPS and _SHORTHAND.search(text):
                text = OmegaConf.to_yaml(self._expand_shorthand(_parse_yaml(text), f"{path}: "))
        if self._write_option(group, path.stem, text):
            self.notices.append(f"{path} replaces the built-in {group} '{path.stem}'.")
        self._source_paths[group, path.stem] = path

    def _write_option(self, group: str, name: str, text: str) -> bool:
        """Write an option's file, and return whether it replaced a different one."""
        path = self._directory / group / f"{name}.yaml"
        if group in groups.TOP_LEVEL_GROUPS:
            text = f"# @package _global_\n{text}"
        is_replacement = path.exists() and path.read_text(encoding="utf-8") != text
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return is_replacement

    def _write_defaults(self, built_in_path: Path, *user_paths: Path) -> None:
        self._default_texts.append(built_in_path.read_text(encoding="utf-8"))
        built_in = _parse_yaml(self._default_texts[0])
        layers = built_in["defaults"]
        user_defaults = OmegaConf.create()
        for path in filter(Path.is_file, user_paths):
            with self._wrap_read_errors(str(path)):
                text = self._read_file(path)
                settings = _parse_yaml(text)
                if settings == built_in:
                    continue
                self.notices.append(f"{path} changes the defaults.")
                self._default_texts.append(text)
                for entry in settings.pop("defaults", ()):
                    if entry not in layers and isinstance(entry, dict):
                        settings = entry | settings
                user_defaults.merge_with(self._expand_shorthand(settings, f"{path}: "))
        OmegaConf.save(user_defaults, self._directory / "user_defaults.yaml")
        index = layers.index({"experiment": None})
        layers = [*layers[:index], "user_defaults", *layers[index:], "command_line"]
        layers += [{f"override hydra/{group}": None} for group in _UNUSED_HYDRA_GROUPS]
        OmegaConf.save(built_in | {"defaults": layers}, self._directory / "config.yaml")

    def _expand_shorthand(self, settings: Mapping[str, Any], error_prefix: str = "") -> Any:
        """Nest the dotted keys, and replace each option's name with its settings."""
        tree = OmegaConf.create()
        for key, value in settings.items():
            if key in groups.NESTED_GROUPS and isinstance(value, str):
                self.check_option(key, value, error_prefix=error_prefix)
                tree.merge_with({key: self._compose_config(f"{key}/{value}", is_option=True)[key]})
            else:
                OmegaConf.update(tree, key, value)
        return tree

    @contextmanager
    def _wrap_read_errors(self, source: str) -> Iterator[None]:
        try:
            yield
        except _READ_ERRORS as error:
            cause = error.__cause__ or error
            summary = str(cause).split("\n\n")[0].replace(f"{self._directory}/", "")
            raise ConfigError(f"cannot read {source}: {' '.join(summary.split())}") from None


@lru_cache(maxsize=256)
def _compose_cached(name: str, hydra_overrides: tuple[str, ...], files: Hashable) -> DictConfig:
    """Call Hydra once for equal ``files``, since a sweep composes each job several times.

    Interpolations are not yet resolved. The caller must not modify the result.
    """
    return compose(name, list(hydra_overrides))


def _parse_yaml(text: str) -> dict[str, Any]:
    tree = OmegaConf.to_container(OmegaConf.create(text))
    if not isinstance(tree, dict):
        raise ValueError("it must be a mapping of keys to values")
    return {str(key): value for key, value in tree.items()}


@contextmanager
def open_repository(config_dir: str | None) -> Iterator[ConfigRepository]:
    """Initialize Hydra on a temporary repository, and restore its global state afterwards."""
    with tempfile.TemporaryDirectory() as directory:
        # The calling program may be a Hydra application itself.
        previous_hydra = GlobalHydra.instance().hydra
        GlobalHydra.instance().hydra = None
        try:
            with initialize_config_dir(directory, version_base="1.3"):
                yield ConfigRepository(Path(directory), config_dir)
        finally:
            GlobalHydra.instance().hydra = previous_hydra
