"""The settings that all versions share, and the resolved configuration of a study."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from tsablate.config.schema.base import NonNegativeFloat, PositiveInt, Settings
from tsablate.config.schema.data import DataSettings
from tsablate.config.schema.factors import Factor
from tsablate.config.schema.version import VersionSettings


def _validate_version_name(name: object) -> object:
    if not isinstance(name, str):
        raise ValueError(f"put the version name {name} in quotes: YAML reads 2.10 as 2.1")
    return name


def _is_pair(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2


VersionName = Annotated[str, BeforeValidator(_validate_version_name)]


class ExecutorSettings(Settings):
    """``executor.*``: run the jobs in local processes or on a Dask cluster."""

    name: Literal["local", "dask"]
    address: str | None = None

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        if self.name == "dask" and not self.address:
            raise ValueError("executor=dask needs executor.address=tcp://HOST:PORT")
        if self.name == "local" and self.address:
            raise ValueError("executor.address has no effect without executor=dask")
        return self


class StudySettings(Settings):
    """The settings that all versions of a study share."""

    name: str
    data: DataSettings
    seeds: Annotated[PositiveInt, Field(le=1000)]
    first_seed: Annotated[int, Field(ge=0, lt=2**30)]
    versions: tuple[VersionName, ...]
    define: dict[VersionName, dict[str, Any] | None]
    comparisons: tuple[tuple[VersionName, VersionName], ...] | None  # (version, baseline)
    primary_metric: str
    equivalence: NonNegativeFloat | None = None  # None: the primary metric's default
    base: VersionName
    factors: dict[str, list[Any] | dict[Any, dict[str, Any] | None]]
    design: Literal["grid", "one_at_a_time"]
    out: str | None
    cache: str
    workers: PositiveInt | None
    executor: ExecutorSettings
    tracking: bool = True

    @field_validator("comparisons", mode="before")
    @classmethod
    def _check_pairs(cls, value: object, info: ValidationInfo) -> object:
        if value is None or (isinstance(value, list | tuple) and all(map(_is_pair, value))):
            return value
        names = list(dict.fromkeys([*info.data.get("versions", ()), *info.data.get("define", ())]))
        if isinstance(value, list) and _is_pair(value) and all(name in names for name in value):
            example = ",".join(value)
        elif len(names) > 1:
            example = f"{names[1]},{names[0]}"
        else:
            example = "VERSION,BASELINE"
        raise ValueError(
            f"comparisons takes a list of [version,baseline] pairs, not {value!r}: write each "
            f"pair, as in comparisons=[[{example}]], or compare every version with the first, "
            "as in comparisons=null"
        )

    @field_validator("factors", mode="before")
    @classmethod
    def _check_levels(cls, value: object) -> object:
        for name, levels in value.items() if isinstance(value, dict) else ():
            if not isinstance(levels, list | tuple | dict):
                raise ValueError(
                    f"factors.{name} takes two or more levels, not {levels!r}: "
                    f"write factors.{name}=[VALUE1,VALUE2]"
                )
        return value


class StudyConfig(Settings):
    """A study with every version resolved, which is sufficient to reproduce it."""

    study: StudySettings
    versions: dict[str, VersionSettings]
    comparisons: tuple[tuple[str, str], ...]  # (version, baseline)
    factors: tuple[Factor, ...] = ()
    cells: dict[str, tuple[str, ...]] = {}  # version -> its level of each factor

    @property
    def seeds(self) -> list[int]:
        """The seeds with which each version is trained."""
        return list(range(self.study.first_seed, self.study.first_seed + self.study.seeds))

    @property
    def file_columns(self) -> list[str]:
        """The extra columns of the price file that any version uses."""
        columns = (version.features.file_columns for version in self.versions.values())
        return list(dict.fromkeys(name for names in columns for name in names))
