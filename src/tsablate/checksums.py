"""SHA-256 checksums of stored files, listed in the manifest and in the index of the models."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tsablate.errors import StorageError

FORMAT_VERSION = 3  # of the manifest and the index; storage.migrations reads earlier versions
Checksums = Mapping[str, str]  # relative path -> SHA-256


class CorruptFileError(StorageError):
    """A stored file is missing, unparsable or inconsistent with its checksum."""

    def __init__(self, path: Path, reason: object) -> None:
        short_reason = " ".join(str(reason).split()[:40])
        super().__init__(
            f"{path} is damaged: {short_reason}. Restore it from a copy, or run the study again"
        )


def write_json_with_checksums(path: Path, values: dict[str, Any], files: Iterable[Path]) -> None:
    """Write ``values`` as JSON, with the format version and checksums.

    Parameters
    ----------
    path
        The JSON file to write.
    values
        Its contents. The keys ``format_version``, ``checksums`` (of ``files``) and ``checksum``
        (of all other keys) are added.
    files
        Files in the directory of ``path``, or below it.
    """
    checksums = {
        file.relative_to(path.parent).as_posix(): _hash_bytes(file.read_bytes()) for file in files
    }
    values = values | {"format_version": FORMAT_VERSION, "checksums": checksums}
    text = json.dumps(values | {"checksum": _hash_values(values)}, indent=1, ensure_ascii=False)
    path.write_text(text + "\n", encoding="utf-8")


def verify_json_checksum(path: Path, values: dict[str, Any]) -> None:
    """Raise `CorruptFileError` unless ``values``, read from ``path``, match their checksum."""
    if values.get("checksum") != _hash_values(values):
        raise CorruptFileError(path, "it does not match its own checksum")


def read_verified_file(directory: Path, name: str, checksums: Checksums) -> bytes:
    """Read ``directory / name``, and raise `CorruptFileError` unless it matches its checksum."""
    path = directory / name
    if not path.is_file():
        raise CorruptFileError(path, "the file is missing")
    data = path.read_bytes()
    if _hash_bytes(data) != checksums.get(name):
        data = data.replace(b"\r\n", b"\n")  # git on Windows converts line endings
        if _hash_bytes(data) != checksums.get(name):
            raise CorruptFileError(path, "it does not match the checksum that the study recorded")
    return data


def _hash_values(values: dict[str, Any]) -> str:
    hashed_values = {key: value for key, value in values.items() if key != "checksum"}
    return _hash_bytes(json.dumps(hashed_values, sort_keys=True).encode())


def _hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
