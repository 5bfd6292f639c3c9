"""The contents of manifest.json: a study's data, settings, comparisons and notices."""

import platform
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from tsablate.checksums import FORMAT_VERSION
from tsablate.config.schema import BacktestSettings, StudyConfig
from tsablate.data.loading.source import DataRecord
from tsablate.execution.user_code.installed_packages import get_installed_versions
from tsablate.models.networks.device import detect_device

RECORDED_PACKAGES = (
    "tsablate", "tensorflow", "tensorflow-cpu", "keras", "xgboost", "xgboost-cpu", "lightgbm",
    "imbalanced-learn", "scikit-learn", "skops", "ta-lib", "numpy", "scipy", "pandas", "pyarrow",
    "hydra-core", "mlflow",
)  # fmt: skip
DEVICE_KEY = "tensorflow_device"


def get_environment() -> dict[str, str]:
    """Get the Python version, the platform, the TensorFlow device and the package versions."""
    return {
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        DEVICE_KEY: detect_device(),
        **get_installed_versions(RECORDED_PACKAGES),
    }


class Notice(BaseModel, frozen=True):
    """An alert, warning or note about a study's results.

    Attributes
    ----------
    level
        ``alert``: the results are probably invalid. ``warning``: they may be misleading.
        ``note``: for information.
    text
        The message.
    """

    level: Literal["alert", "warning", "note"]
    text: str


def make_warning(text: str) -> Notice:
    """Return ``text`` as a notice of level ``warning``."""
    return Notice(level="warning", text=text)


def make_note(text: str) -> Notice:
    """Return ``text`` as a notice of level ``note``."""
    return Notice(level="note", text=text)


class VersionPair(BaseModel, frozen=True):
    """A comparison of ``version`` with ``baseline``, which is another version."""

    version: str
    baseline: str


class TimeSpan(BaseModel, frozen=True):
    """The first and last time of a set of rows, and the row count."""

    first: datetime
    last: datetime
    rows: int


class FoldSpans(BaseModel, frozen=True):
    """The training, validation and test periods of one fold."""

    train: TimeSpan
    validation: TimeSpan
    test: TimeSpan


class Manifest(BaseModel, frozen=True):
    """The description of a study.

    ``config``, ``splits``, ``left_out``, ``features`` and ``code`` are empty for the results of
    ``tsablate compare``, which trains nothing.

    Attributes
    ----------
    format_version
        The version of the study directory's format.
    name
        The study's name.
    created
        The time of creation, in UTC.
    command
        The arguments of the command line that repeats the study.
    data
        The source, size and hash of the bars.
    seeds
        The random seeds.
    versions
        The names of the versions.
    primary_metric
        The name of the metric that the primary verdicts are computed from.
    equivalence
        The equivalence margin, or None for the primary metric's default.
    deterministic
        The versions whose predictions do not depend on a seed.
    separate
        The versions with a separate model and seed for each market.
    horizon
        The longest label horizon, in bars.
    pairs
        The compared pairs of versions.
    rules
        The trading rule of each version and baseline.
    baselines
        By version and kind of baseline: the baseline's name in the tables.
    notices
        The alerts, warnings and notes.
    packages
        The platform and the package versions.
    confirms
        For the results of ``tsablate confirm``, the name of the confirmed study; else empty.
    config
        The resolved settings.
    splits
        By version: the periods of each fold, over all markets.
    left_out
        By market: the reason why no version is tested on it.
    features
        By version: the names of the features.
    code
        By module: the hash of the source code that the fits depend on.
    """

    format_version: int = FORMAT_VERSION
    name: str
    created: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    command: Sequence[str]
    data: DataRecord
    seeds: Sequence[int]
    versions: Sequence[str]
    primary_metric: str
    equivalence: float | None = None
    deterministic: Sequence[str] = ()
    separate: Sequence[str] = ()
    horizon: int
    pairs: Sequence[VersionPair]
    rules: Mapping[str, BacktestSettings]
    baselines: Mapping[str, Mapping[str, str]]
    notices: Sequence[Notice] = ()
    packages: Mapping[str, str] = Field(default_factory=get_environment)
    confirms: str = ""
    config: StudyConfig | None = None
    splits: Mapping[str, Sequence[FoldSpans]] = {}
    left_out: Mapping[str, str] = {}
    features: Mapping[str, Sequence[str]] = {}
    code: Mapping[str, str] = {}

    @property
    def version_pairs(self) -> list[tuple[str, str]]:
        """The names in ``pairs``, as (version, baseline)."""
        return [(pair.version, pair.baseline) for pair in self.pairs]

    @property
    def baseline_pairs(self) -> list[tuple[str, str]]:
        """Each version with the name of each of its baselines."""
        return [
            (version, name) for version, names in self.baselines.items() for name in names.values()
        ]

    def get_horizon(self, version: str) -> int:
        """Get the label horizon of ``version``, in bars."""
        return self.config.versions[version].label.horizon if self.config else self.horizon

    def format_group_name(self, versions: Sequence[str]) -> str:
        """List ``versions``, or name their common factor levels, since factorial names are long."""
        config = self.config
        group = set(versions)
        if len(group) > 1 and group == set(self.versions):
            return "every version"
        if len(group) > 1 and config and group <= set(config.cells):
            by_factor = zip(*(config.cells[version] for version in group), strict=True)
            common_levels = {
                i: levels[0] for i, levels in enumerate(by_factor) if len(set(levels)) == 1
            }
            matching_versions = {
                version
                for version, cell in config.cells.items()
                if all(cell[index] == level for index, level in common_levels.items())
            }
            if common_levels and matching_versions == group:
                terms = (
                    f"{config.factors[index].name}={level}"
                    for index, level in common_levels.items()
                )
                return f"the {len(group)} versions with {' '.join(terms)}"
        return ", ".join(versions)
