"""Atomic file replacement: a reader gets the old or the new contents, never a partial file."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces ``path`` if the block exits without an exception."""
    path = path.resolve()  # replace a symbolic link's target, not the link
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".partial-{secrets.token_hex(6)}-{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("ab") as file:
            os.fsync(file)
        if path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
