"""Read a manifest of any format, and upgrade the settings that it stores."""

import json
from pathlib import Path
from typing import Any

from tsablate.checksums import FORMAT_VERSION, Checksums, verify_json_checksum
from tsablate.errors import StorageError
from tsablate.storage.parsing import wrap_parse_errors
from tsablate.study.manifest import Manifest

MANIFEST_FILE = "manifest.json"
JsonObject = dict[str, Any]
_READ_SETTINGS_BY_FORMAT: dict[int, JsonObject] = {
    1: {"filler": "keep"},
    2: {"simultaneous_close": True},
}


def load_manifest(
    directory: Path, verify_checksum: bool = True
) -> tuple[Manifest, Checksums | None]:
    """Return the upgraded manifest, and the checksums of its tables, which are None in format 1."""
    path = directory / MANIFEST_FILE
    if not path.is_file():
        raise StorageError(f"{directory} is not a study directory: it has no {MANIFEST_FILE}")
    with wrap_parse_errors(path):
        values = json.loads(path.read_bytes())
        if values["format_version"] == 1 and not {"checksum", "checksums"} & set(values):
            values["checksums"] = None
        else:
            validate_format(path, values, verify_checksum)
        if values["format_version"] < 3 and (config := values.get("config")):
            versions = dict(config["versions"])
            config["versions"] = {name: upgrade_settings(versions[name]) for name in versions}
        return Manifest.model_validate(values), values["checksums"]


def validate_format(path: Path, values: JsonObject, verify_checksum: bool = True) -> None:
    """Raise `StorageError` if ``values``, read from ``path``, are of a newer format or corrupt."""
    if values["format_version"] > FORMAT_VERSION:
        raise StorageError(f"{path.parent} was written by a newer tsablate: upgrade to open it")
    if verify_checksum:
        verify_json_checksum(path, values)


def upgrade_settings(settings: JsonObject) -> JsonObject:
    """Convert one version's settings from format 1 or 2."""
    label = settings["label"] | {"ties": "down"}
    lstm = {"labels_per_pass": 1} | settings["lstm"]  # format 1 has no such setting
    return settings | {"label": label, "lstm": lstm}


def get_legacy_read_settings(manifest: Manifest) -> JsonObject:
    """Get the ``data.`` settings that read a price file as the manifest's release did."""
    return dict(_READ_SETTINGS_BY_FORMAT.get(manifest.format_version, {}))
