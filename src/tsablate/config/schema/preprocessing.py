"""The preprocessing settings: ``features``, ``label``, ``split`` and ``resampler``."""

import re
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from tsablate.config.schema.base import PositiveFloat, PositiveInt, Proportion, Settings


def parse_split_duration(text: str) -> timedelta:
    """Parse a validated `Duration`."""
    from tsablate.durations import parse_duration  # deferred, since it imports pandas

    duration = parse_duration(text.lower())
    assert duration is not None
    return duration


def _validate_duration(text: str) -> str:
    # Minutes are excluded, since 3m could mean three months.
    if not re.fullmatch(r"[1-9]\d{0,3} *[hdw]", text.lower()):
        raise ValueError(f"'{text}' is not a duration: write 12h, 90d or 26w, up to 9999")
    return text


Duration = Annotated[str, AfterValidator(_validate_duration)]


class FeatureSettings(Settings):
    """``features.*``: the feature functions and the file columns that the models use."""

    functions: tuple[str, ...]
    extra: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    trusted: tuple[str, ...] = ()  # features exempt from the leakage screen

    @property
    def file_columns(self) -> list[str]:
        """The columns to read from the price file besides prices and volume."""
        return [
            name for name in self.columns if name not in ("open", "high", "low", "close", "volume")
        ]


class LabelSettings(Settings):
    """``label.*``: the definition of the up and down classes."""

    kind: Literal["direction", "barriers"] = "direction"
    horizon: PositiveInt = 1
    start: Literal["close", "next_open"] = "close"
    min_move: Annotated[float, Field(ge=0, lt=1)] = 0.0
    ties: Literal["exclude", "down"] = "exclude"  # for an end price equal to the start price
    width: PositiveFloat = 1.0  # the distance to each barrier, in volatilities of the horizon

    @property
    def excludes_ties(self) -> bool:
        """Whether bars with an unchanged price have no label. With ``min_move``, they are down."""
        return self.ties == "exclude" and not self.min_move

    @model_validator(mode="after")
    def _check_min_move(self) -> Self:
        if self.kind == "barriers" and self.min_move:
            raise ValueError("label.min_move is invalid with label.kind=barriers: set label.width")
        return self


class SplitSettings(Settings):
    """``split.*``: the training, validation and test periods of each fold."""

    validation: Proportion
    test: Proportion
    validation_start: str | None = None
    test_start: str | None = None
    folds: PositiveInt = 1
    training: Literal["expanding", "rolling"] = "expanding"
    refit_every: Duration | None = None  # replaces folds
    training_length: Duration | None = None  # of rolling folds with fixed dates

    @model_validator(mode="after")
    def _check_refit_settings(self) -> Self:
        if self.refit_every and not (self.validation_start and self.test_start):
            raise ValueError("split.refit_every needs split.validation_start and split.test_start")
        if bool(self.training_length) != bool(self.refit_every and self.training == "rolling"):
            raise ValueError(
                "split.training_length (such as 730d) is needed with split.refit_every and "
                "split.training=rolling together, and has no effect otherwise"
            )
        return self

    @model_validator(mode="after")
    def _check_proportions(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError(
                f"split.validation={self.validation:g} and split.test={self.test:g} leave no rows "
                "to train on: their sum must be below 1"
            )
        return self


class ResamplerSettings(Settings):
    """``resampler.*``: the resampling of training rows, which ``use_smote`` enables."""

    name: Literal[
        "smote", "borderline", "adasyn", "smote_tomek", "smote_enn", "smote_nc", "smote_n",
        "random_over", "random_under",
    ]  # fmt: skip
    k_neighbors: PositiveInt = 5
    amount: PositiveFloat | None = None  # rows to add, in percent of the minority; None balances

    @model_validator(mode="after")
    def _check_amount(self) -> Self:
        if self.name == "random_under" and self.amount is not None:
            raise ValueError("random_under adds no rows, so resampler.amount must be unset")
        return self
