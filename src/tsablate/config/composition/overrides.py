"""The ``key=value`` arguments of a command line."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tsablate.config.composition.groups import GROUPS
from tsablate.config.schema.validation import SettingsT, validate_settings
from tsablate.errors import ConfigError

# Values that are plain text. Hydra's grammar would reject or reinterpret ordinary paths and dates.
_TEXT_KEY = re.compile(
    r"name|out|cache|base|baseline|version|executor\.address|split\.(validation|test)_start"
    r"|(data|predictions)\.(path|date_format|timezone|decimal|ticker|sheet|encoding|columns\..+)"
    r"|data\.(markets|start|end|splits\..+)"
)
_TEXT_LIST_KEY = re.compile(
    r"versions|deterministic|features\.(columns|drop|trusted)|data\.real_moves"
)
_TEXT_OR_LIST_KEYS = ("data.markets", "data.ticker")
_HYDRA_ALTERNATIVES = {
    "hydra.run.dir": "write out=DIRECTORY",
    "hydra.sweep.dir": "write out=DIRECTORY",
    "hydra.job.name": "write name=NAME",
    "hydra.launcher": "write workers=N, or executor=dask executor.address=tcp://HOST:PORT",
}


@dataclass(frozen=True)
class Override:
    """One ``key=value`` setting, with its value not yet parsed."""

    key: str
    value: str

    @classmethod
    def from_argument(cls, argument: str) -> "Override":
        """Parse a command-line argument. Raise `ConfigError` unless it is a supported setting."""
        key, separator, value = argument.partition("=")
        key = key.lstrip("+")
        if re.match(r"~?hydra\b", key):
            dotted_key = key.replace("/", ".")
            hints = (
                hint for name, hint in _HYDRA_ALTERNATIVES.items() if dotted_key.startswith(name)
            )
            raise ConfigError(
                f"{argument} has no effect, since Hydra only composes the settings: "
                + next(hints, "remove it")
            )
        if re.match(r"~[\w.]+$", key):
            raise ConfigError(
                f"{argument}: a setting cannot be deleted, so write {key[1:]}=VALUE. null clears a "
                "path or a date, [] a list, weights.NAME=0 drops a member, and versions=[...] "
                "chooses versions"
            )
        if not separator or not key or key.startswith(("-", "~")):
            example = shlex.quote(f"data.path={argument}") if Path(argument).suffix else "seeds=3"
            raise ConfigError(f"'{argument}' is not a setting: write key=value, such as {example}")
        return cls(key, strip_quotes(value) if key in GROUPS else value)

    def __str__(self) -> str:
        return f"{self.key}={self.value}"

    @property
    def is_list(self) -> bool:
        """Whether the value is a list of plain strings."""
        if self.key in _TEXT_OR_LIST_KEYS:
            return self.value.startswith("[") and self.value.endswith("]")
        return bool(_TEXT_LIST_KEY.fullmatch(self.key))

    @property
    def is_search_space(self) -> bool:
        """Whether the value is a tuning space, in which ``choice()`` is not a sweep."""
        return bool(re.fullmatch(r"(.+\.)?tune\.space\..+", self.key))

    @property
    def is_text(self) -> bool:
        """Whether the value bypasses Hydra's override grammar."""
        return self.is_list or self.is_search_space or bool(_TEXT_KEY.fullmatch(self.key))

    def parse_text_value(self) -> Any:
        """Parse a text value into a string, a list of strings, a column number or None."""
        if self.is_list:
            elements = re.findall(r"""\s*('[^']*'|"[^"]*"|[^,]+)""", self.value.strip("[]"))
            return [strip_quotes(element.strip()) for element in elements]
        if ".columns." in self.key and self.value.isdecimal():
            return int(self.value)
        return None if self.value == "null" else strip_quotes(self.value)

    def apply_to(self, tree: dict[str, Any]) -> None:
        """Set the parsed value in the nested dict ``tree``."""
        *parents, leaf = self.key.split(".")
        for parent in parents:
            tree = tree.setdefault(parent, {})
            if not isinstance(tree, dict):
                raise ConfigError(f"{self} conflicts with {parent}={tree}")
        try:
            tree[leaf] = self.parse_text_value() if self.is_text else yaml.safe_load(self.value)
        except yaml.YAMLError:
            raise ConfigError(f"cannot read the value of '{self}'") from None


def parse_settings(model: type[SettingsT], arguments: Sequence[str]) -> SettingsT:
    """Validate ``key=value`` arguments as ``model``, for a command that uses no config files."""
    tree: dict[str, Any] = {}
    for argument in arguments:
        Override.from_argument(argument).apply_to(tree)
    return validate_settings(model, tree)


def format_markets_override(paths: Sequence[str]) -> str:
    """Return the ``data.markets=`` argument that selects ``paths``."""
    if len(paths) == 1:
        return f"data.markets={paths[0]}"
    quoted_paths = (f'"{path}"' if "," in path else path for path in paths)
    return f"data.markets=[{','.join(quoted_paths)}]"


def strip_quotes(text: str) -> str:
    """Remove one pair of matching quotes around ``text``."""
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
