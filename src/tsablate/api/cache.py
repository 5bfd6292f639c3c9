"""Measure or clear the cache of fits."""

from collections.abc import Sequence
from pathlib import Path

from tsablate.config.composition.overrides import Override
from tsablate.config.composition.study_config import compose_study
from tsablate.errors import ConfigError
from tsablate.execution.cache import JobCache

_HEADER_BYTES = 512  # covers an entry's first array, which contains its key


def scan_cache(arguments: Sequence[str], clear: bool) -> tuple[Path, int, int]:
    """Return a cache's directory, entry count and size in bytes. Clear it if ``clear`` is true.

    ``arguments`` select the study's cache, by ``cache=DIRECTORY`` or ``experiment=NAME``.
    """
    overrides = [Override.from_argument(argument) for argument in arguments]
    for override in overrides:
        if override.key not in ("cache", "experiment"):
            raise ConfigError(
                f"`tsablate cache` has no setting '{override.key}': "
                "it takes cache=DIRECTORY or experiment=NAME"
            )
    cache = JobCache(compose_study(overrides).config.study.cache)
    entries = [path for path in cache.list_files() if _is_cache_entry(path)]
    byte_count = sum(entry.stat().st_size for entry in entries)
    if clear:
        for entry in entries:
            entry.unlink(missing_ok=True)
    return cache.directory, len(entries), byte_count


def _is_cache_entry(path: Path) -> bool:
    """Check that the stored key equals ``path.stem``: other programs also use hashes as names."""
    if not path.is_file():
        return False
    if path.name.startswith(".partial-"):
        return True
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)  # not parsed, so that a truncated entry also matches
    return b"key.npy" in header and path.stem.encode("utf-32-le") in header
