"""Grouping of the files in ``data.markets``: one group for each file or subdirectory."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path, PurePath

from tsablate.data.readers.parsing import files
from tsablate.data.readers.parsing.files import FileGroup, SourceFile
from tsablate.errors import ConfigError, DataError

Paths = str | Path | Iterable[str | Path]


def normalize_paths(paths: Paths) -> list[str]:
    """Convert ``paths`` to a list of strings. Raise `ConfigError` for an empty path."""
    texts = [str(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]
    if not texts or not all(map(str.strip, texts)):
        raise ConfigError("the path of the file is empty")
    return texts


def find_file_groups(paths: Sequence[str]) -> list[FileGroup]:
    """Find the file groups in files, archives, directories and glob patterns, sorted by path.

    If there are several ``paths``, each directory or archive among them is one group.
    """
    groups: dict[str, FileGroup] = {}
    for path in sorted(paths):
        with files.translate_read_errors(path):
            for group in _find_groups_at(path, is_only_path=len(paths) == 1):
                groups.setdefault(os.path.realpath(group.path), group)
    auxiliary_stems = files.find_auxiliary_stems(group.stem for group in groups.values())
    price_groups = [group for group in groups.values() if group.stem not in auxiliary_stems]
    return sorted(price_groups, key=lambda group: group.path)


def _find_groups_at(path: str, is_only_path: bool) -> list[FileGroup]:
    location = Path(path).expanduser()
    if location.is_file():
        if is_only_path and location.suffix.lower() == ".zip":
            return _group_archive_members(location)
        return [files.create_file_group(path)]
    if location.is_dir():
        root = location if is_only_path else location.resolve().parent
        matches = [location if is_only_path else location.resolve()]
    else:
        root = Path(*takewhile(lambda name: glob.escape(name) == name, location.parts))
        matches = files.expand_pattern(path)
    members_by_child: dict[Path, list[Path]] = {}
    for file in sorted({file for match in matches for file in _iter_table_files(match)}):
        members_by_child.setdefault(root / file.relative_to(root).parts[0], []).append(file)
    if not members_by_child:
        raise DataError(f"{path} contains no {files.SUPPORTED_FORMATS} files")
    groups = []
    for child, members in members_by_child.items():
        list_sources = partial(files.list_source_files, str(child), members)
        groups.append(
            FileGroup(str(child), list_sources, files.get_stem(child), members != [child])
        )
    return groups


def _iter_table_files(location: Path) -> Iterator[Path]:
    if location.is_dir():
        for child in location.iterdir():
            is_cycle = child.is_symlink() and location.resolve().is_relative_to(child.resolve())
            if not child.name.startswith(".") and not is_cycle:
                yield from _iter_table_files(child)
    elif files.is_table_file(location):
        yield location


def _group_archive_members(archive: Path) -> list[FileGroup]:
    """Group the members by the children of their deepest common directory."""
    sources = files.list_source_files(str(archive), [archive])
    if len(sources) == 1:
        return [files.create_file_group(archive)]
    root = PurePath(os.path.commonpath([source.name for source in sources]))
    members_by_child: dict[PurePath, list[SourceFile]] = {}
    for source in sources:
        child = root.joinpath(*PurePath(source.name).relative_to(root).parts[:1])
        members_by_child.setdefault(child, []).append(source)
    return [
        FileGroup(
            str(child), members.copy, files.get_stem(child), PurePath(members[0].name) != child
        )
        for child, members in members_by_child.items()
    ]
