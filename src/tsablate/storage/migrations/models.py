"""Open the saved forecasters of formats 1 and 2."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from tsablate.checksums import Checksums, CorruptFileError
from tsablate.config.schema import ReadSettings
from tsablate.data.markets import DEFAULT_MARKET_NAME
from tsablate.durations import WEEK
from tsablate.serving.return_fingerprint import ReturnFingerprint
from tsablate.serving.saved_models import (
    INDEX_FILE,
    MemberPredictorFactory,
    SavedModels,
    SavedVersion,
)
from tsablate.serving.spacing import MAX_FEATURE_LOOKBACK, Spacing
from tsablate.serving.study_reader import StudyReader
from tsablate.storage.migrations.manifests import (
    MANIFEST_FILE,
    JsonObject,
    get_legacy_read_settings,
    load_manifest,
    upgrade_settings,
    validate_format,
)
from tsablate.storage.migrations.model_files import read_legacy_model
from tsablate.storage.parsing import parse_stored_markets, wrap_parse_errors


def upgrade_index(path: Path, values: JsonObject | list[JsonObject]) -> SavedModels:
    """Return the models that the index ``values``, read from ``path``, describes."""
    if not isinstance(values, dict):
        return _upgrade_format_1_index(path, values)
    validate_format(path, values)
    files = {(entry["version"], entry["seed"]): entry["file"] for entry in values["versions"]}
    models_class = _Format2Models if values["format_version"] == 2 else SavedModels
    return models_class(path.parent, files, values["checksums"])


def _upgrade_format_1_index(path: Path, entries: list[JsonObject]) -> SavedModels:
    directory = path.parent
    bars = _read_study_markets(directory).get(DEFAULT_MARKET_NAME)
    fingerprint = ReturnFingerprint() if bars is None else ReturnFingerprint.from_bars(bars)
    reader = _restore_study_reader(directory)

    @cache
    def get_spacing(window: int, bar_seconds: float) -> Spacing:
        if bars is not None:
            return Spacing.from_times(bars.index, window)
        # An MLflow model has only the bar size, so use limits that allow any market closure.
        lookback = window + MAX_FEATURE_LOOKBACK
        return Spacing(
            bar=bar_seconds,
            reach=lookback,
            longest_step=max(WEEK.total_seconds(), bar_seconds),
            closes=True,
            odd_in_a_row=3,
            odd_in_reach=lookback // 2,
        )

    versions = {}
    for entry in entries:
        market = entry | {
            "spacing": get_spacing(entry["settings"]["window"], entry["bar_seconds"]),
            "landmarks": fingerprint,
            # Only a shared model uses the start of validation, and format 1 has no shared models.
            "folds": [fold | {"validation_start": fold["test_start"]} for fold in entry["folds"]],
        }
        values = entry | {"markets": {DEFAULT_MARKET_NAME: market}}
        versions[entry["version"], entry["seed"]] = _upgrade_forecaster(values, reader)
    files = (file for file in directory.rglob("*") if file.is_file())
    checksums = dict.fromkeys(sorted(file.relative_to(directory).as_posix() for file in files), "")
    return _Format1Models(directory, dict.fromkeys(versions, path.name), checksums, versions)


def _upgrade_forecaster(values: JsonObject, reader: StudyReader) -> SavedVersion:
    """Convert a saved forecaster from the layout of format 2."""
    upgraded_fields = {
        "settings": upgrade_settings(values["settings"]),
        "simultaneous_close": True,
        "frame_reader": reader,
    }
    return SavedVersion.model_validate(values | upgraded_fields)


def _restore_study_reader(models_directory: Path) -> StudyReader:
    """Read the study's ``data.`` settings from the manifest in ``models_directory.parent``."""
    path = models_directory.parent / MANIFEST_FILE
    if not path.is_file():  # an MLflow model, which predicted every input row
        return StudyReader(settings=ReadSettings(filler="keep", trust_times=True))
    manifest, _ = load_manifest(path.parent)
    if manifest.config is None:
        raise CorruptFileError(path, "it has no config, but the study has saved models")
    data = manifest.config.study.data.model_copy(update=get_legacy_read_settings(manifest))
    markets = _read_study_markets(models_directory) if data.splits or data.real_moves else {}
    return StudyReader.from_study(data, markets)


def _read_study_markets(models_directory: Path) -> dict[str, pd.DataFrame]:
    """Read the bars in ``models_directory.parent``. An MLflow model has none."""
    path = models_directory.parent / "bars.parquet"
    if not (path.is_file() and path.with_name(MANIFEST_FILE).is_file()):
        return {}
    manifest, _ = load_manifest(path.parent)
    with wrap_parse_errors(path):
        return parse_stored_markets(path, pd.read_parquet(path), manifest.data.sha256)


class _Format2Models(SavedModels):
    def load_version(self, version: str, seed: int) -> SavedVersion:
        name = self.version_files[version, seed]
        with wrap_parse_errors(self.directory / name):
            values = json.loads(self.read_file(name, self.checksums))
            return _upgrade_forecaster(values, _restore_study_reader(self.directory))


@dataclass(frozen=True)
class _Format1Models(SavedModels):
    versions: Mapping[tuple[str, int], SavedVersion]
    verified_folds: set[tuple[str, int, int]] = field(default_factory=set)  # version, seed, fold

    def load_version(self, version: str, seed: int) -> SavedVersion:
        return self.versions[version, seed]

    def read_file(self, name: str, checksums: Checksums) -> bytes:
        return read_legacy_model(self.directory / name)

    def verify_predictions(
        self, saved: SavedVersion, folds: Iterable[int], create_predictor: MemberPredictorFactory
    ) -> None:
        keys = {(saved.version, saved.seed, fold) for fold in folds} - self.verified_folds
        if keys:
            _verify_forecaster(self.directory, saved, [fold for *_, fold in keys], create_predictor)
            self.verified_folds.update(keys)


def _verify_forecaster(
    directory: Path,
    saved: SavedVersion,
    fold_indices: Iterable[int],
    create_predictor: MemberPredictorFactory,
) -> None:
    """Raise unless a format-1 forecaster reproduces its study's stored test predictions, if any."""
    bars = _read_study_markets(directory).get(DEFAULT_MARKET_NAME)
    path = directory.parent / "predictions.parquet"
    if bars is None or not path.is_file():
        return
    with wrap_parse_errors(path):
        filters = [("version", "==", saved.version), ("seed", "==", saved.seed)]
        rows_by_fold = dict(list(pd.read_parquet(path, filters=filters).groupby("fold")))
    index_path = directory / INDEX_FILE
    predict_members = create_predictor(bars)
    saved_folds = saved.markets[DEFAULT_MARKET_NAME].folds
    if list(rows_by_fold) != list(range(len(saved_folds))):
        raise CorruptFileError(index_path, f"its folds differ from those of {path.name}")
    for fold_index in sorted(fold_indices):
        fold = saved_folds[fold_index]
        rows = rows_by_fold[fold_index]
        with wrap_parse_errors(index_path):
            expected = {name: rows[f"p_{name}"].to_numpy() for name in fold.members}
            p = fold.ensemble.combine_probabilities(expected)
        if not (
            np.allclose(p, rows["p"], rtol=0, atol=1e-9)
            and (rows["threshold"] == fold.ensemble.threshold).all()
            and rows["time"].min() == fold.test_start
        ):
            reason = f"its weights, threshold or test_start do not match {path.name}"
            raise CorruptFileError(index_path, reason)
        for name, actual in predict_members(fold, bars.index.searchsorted(rows["time"])).items():
            # LSTM rounding errors depend on the processor, and its zip file has checksums.
            tolerance = 5e-3 if name == "lstm" else 1e-6
            if not np.allclose(actual, expected[name], rtol=0, atol=tolerance):
                raise CorruptFileError(
                    directory / fold.members[name],
                    f"it does not reproduce the probabilities in {path.name} (or {INDEX_FILE} or "
                    "the saved code has changed)",
                )
