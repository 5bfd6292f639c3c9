"""A ``models/`` directory: the members' files, the user's code, and their index.

The index only lists a file for each version and seed, so its size is independent of the market
count. That file contains the markets' folds, and the checksums of their members' files.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel, ValidationError

from tsablate.arrays import Float32Array, IntArray
from tsablate.checksums import (
    Checksums,
    CorruptFileError,
    read_verified_file,
    write_json_with_checksums,
)
from tsablate.config.schema import VersionSettings
from tsablate.config.schema.validation import apply_tuned_values
from tsablate.execution.user_code.source_code import write_files
from tsablate.models.ensemble import Ensemble
from tsablate.preprocessing.scaling import Scaler
from tsablate.serving.return_fingerprint import ReturnFingerprint
from tsablate.serving.spacing import Spacing
from tsablate.serving.study_reader import StudyReader

INDEX_FILE = "forecasters.json"
CODE_DIRECTORY = "code"


class SavedFold(BaseModel):
    """The scaler, ensemble and member files of one market and fold."""

    validation_start: datetime
    test_start: datetime
    scaler: Scaler
    ensemble: Ensemble
    members: dict[str, str]  # name -> file
    choice: dict[str, Any] = {}  # the tuned settings, by dotted key


class SavedMarket(BaseModel):
    """The folds of one market, and the properties of its bars that new bars are checked against."""

    first_bar: datetime
    spacing: Spacing
    has_volume: bool
    landmarks: ReturnFingerprint
    folds: list[SavedFold]

    @property
    def test_start(self) -> pd.Timestamp:
        """The time of the first test bar. Earlier bars are in-sample."""
        return pd.Timestamp(self.folds[0].test_start)


class SavedVersion(BaseModel):
    """One trained version and seed: the content of a ``forecaster-N.json`` file."""

    version: str
    seed: int
    settings: VersionSettings
    feature_names: tuple[str, ...]
    markets: dict[str, SavedMarket]
    # Each of the study's markets and its first bar, if a feature reads other markets.
    context: dict[str, datetime] = {}
    simultaneous_close: bool | None = None  # the study's data.simultaneous_close
    frame_reader: StudyReader = StudyReader()
    checksums: dict[str, str] = {}  # of the members' files

    def get_fold_settings(self, fold: SavedFold) -> VersionSettings:
        """Return the version's settings with the tuned values of ``fold``."""
        return apply_tuned_values(self.settings, fold.choice) if fold.choice else self.settings

    @property
    def has_integer_signals(self) -> bool:
        """Whether every signal is -1, 0 or 1."""
        is_size_tuned = "backtest.size" in self.settings.tune.space
        return self.settings.backtest.size == "full" and not is_size_tuned

    @property
    def member_files(self) -> list[str]:
        """The sorted names of the members' files."""
        folds = (fold for market in self.markets.values() for fold in market.folds)
        return sorted({file for fold in folds for file in fold.members.values()})


# Takes bars, and returns a function that predicts rows of them with each member of a fold.
MemberPredictorFactory = Callable[
    [pd.DataFrame], Callable[[SavedFold, IntArray], Mapping[str, Float32Array]]
]


@dataclass(frozen=True)
class SavedModels:
    """An opened ``models/`` directory. The migrations subclass it for older formats."""

    directory: Path
    version_files: Mapping[tuple[str, int], str]  # version and seed -> file
    checksums: Checksums

    def load_version(self, version: str, seed: int) -> SavedVersion:
        """Read and verify the file of ``version`` and ``seed``."""
        name = self.version_files[version, seed]
        try:
            return SavedVersion.model_validate_json(self.read_file(name, self.checksums))
        except ValidationError as error:
            raise CorruptFileError(self.directory / name, error) from None

    def read_file(self, name: str, checksums: Checksums) -> bytes:
        """Read the file ``name``, and verify it against its entry in ``checksums``."""
        return read_verified_file(self.directory, name, checksums)

    def read_user_code(self) -> dict[str, bytes]:
        """Read the user's code by path. A missing file raises, to prevent a fallback import."""
        names = (name for name in self.checksums if name.startswith(f"{CODE_DIRECTORY}/"))
        return {name: self.read_file(name, self.checksums) for name in names}

    def verify_predictions(
        self, saved: SavedVersion, folds: Iterable[int], create_predictor: MemberPredictorFactory
    ) -> None:
        """Raise if ``folds`` are corrupt. Only formats without checksums need to override this."""


def write_models(
    directory: Path,
    versions: Iterable[SavedVersion],
    read_member_file: Callable[[str], bytes],
    code: Mapping[str, bytes],
) -> None:
    """Write a ``models/`` directory.

    Parameters
    ----------
    directory
        The directory to create.
    versions
        The versions and seeds to save.
    read_member_file
        Returns the content of a member's file by name. Only one is in memory at a time.
    code
        The user's source files by relative path.
    """
    directory.mkdir(parents=True)
    write_files(directory, code)
    entries: list[dict[str, object]] = []
    checksums: dict[str, str] = {}
    for saved in versions:
        for file in saved.member_files:
            if file not in checksums:
                content = read_member_file(file)
                (directory / file).write_bytes(content)
                checksums[file] = hashlib.sha256(content).hexdigest()
        member_checksums = {file: checksums[file] for file in saved.member_files}
        text = saved.model_copy(update={"checksums": member_checksums}).model_dump_json()
        name = f"forecaster-{len(entries)}.json"
        (directory / name).write_text(text, encoding="utf-8")
        entries.append({"version": saved.version, "seed": saved.seed, "file": name})
    files = [*(str(entry["file"]) for entry in entries), *sorted(code)]
    write_json_with_checksums(
        directory / INDEX_FILE, {"versions": entries}, [directory / name for name in files]
    )
