"""Resolution of a path, pattern or archive to the bytes of each file, within a size limit."""

import bz2
import glob
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from tsablate.errors import ConfigError, DataError

# Ten years of continuous minute bars are 5.3 million rows: 0.85 GB in Binance's wide layout.
MAX_BYTES = 1_500_000_000
MAX_ROWS = 8_000_000

FORMATS_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".dat", ".prn"], "text"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "JSON"),
    **dict.fromkeys([".parquet", ".pq"], "Parquet"),
    **dict.fromkeys([".feather", ".arrow", ".ftr"], "Feather"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "workbook"),
}
SUPPORTED_FORMATS = "CSV, JSON, Parquet, Feather or xlsx"
_CODECS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
_DOCUMENTATION_STEMS = ("readme", "license", "licence")
_FREQTRADE_STEM = re.compile(r"(.+)-\d+[a-zA-Z]+-(futures|mark|index|premiumIndex|funding_rate)")
# zipfile reports passwords and unknown compression methods as RuntimeError.
_READ_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


@dataclass(frozen=True)
class SourceFile:
    """A file, an archive member or a serialised DataFrame, which is read on demand."""

    name: str
    size: int  # bytes, decompressed
    read_bytes: Callable[[], bytes]
    path: Path | None = None  # the file or archive on disk; None for a DataFrame

    @property
    def format(self) -> str:
        """A value of `FORMATS_BY_SUFFIX`. An unknown suffix means delimited text."""
        if self.path is None:
            return "Feather"
        name = PurePath(self.name.lower())
        suffix = PurePath(name.stem).suffix if name.suffix in _CODECS else name.suffix
        return FORMATS_BY_SUFFIX.get(suffix, "text")


@dataclass(frozen=True)
class FileGroup:
    """Files whose tables are concatenated."""

    path: str  # the group's name in messages
    list_sources: Callable[[], list[SourceFile]]  # lazy, since it decompresses to measure sizes
    stem: str = ""  # the market's name if the files have no ticker
    is_subdirectory: bool = False
    has_explicit_name: bool = False  # ``stem`` takes precedence over a ticker


def check_size(name: str, *, size: int = 0, rows: int = 0) -> None:
    """Raise `DataError` if ``size`` exceeds `MAX_BYTES` or ``rows`` exceeds `MAX_ROWS`."""
    if size > MAX_BYTES or rows > MAX_ROWS:
        raise DataError(
            f"{name} is too large: the limit is {MAX_BYTES / 1e9:g} GB unpacked and "
            f"{MAX_ROWS:,} rows. Use a shorter period or longer bars"
        )


def create_file_group(path: str | Path) -> FileGroup:
    """Create one group of all the files in a file, archive, directory or glob pattern."""
    name = str(path)
    stem = get_stem(PurePath(path))
    return FileGroup(name, lambda: list_source_files(name, _find_matching_files(name)), stem)


def get_stem(file: PurePath) -> str:
    """Return the name of ``file`` without its format and compression suffixes."""
    while file.suffix.lower() in (*FORMATS_BY_SUFFIX, *_CODECS, ".zip"):
        file = file.with_suffix("")
    return file.name


def list_source_files(name: str, files: Sequence[Path]) -> list[SourceFile]:
    """Expand the archives among ``files``, and check the total size of the group ``name``."""
    sources = []
    size = 0
    for file in files:
        with translate_read_errors(file):
            members = _expand_file(file)
        sources += members
        size += sum(source.size for source in members)
        check_size(name, size=size)
    auxiliary_stems = find_auxiliary_stems(get_stem(PurePath(source.name)) for source in sources)
    return [source for source in sources if get_stem(PurePath(source.name)) not in auxiliary_stems]


def find_auxiliary_stems(stems: Iterable[str]) -> set[str]:
    """Find the mark, index and funding files that Freqtrade stores with a pair's traded prices."""
    matches = [match for stem in stems if (match := _FREQTRADE_STEM.fullmatch(stem))]
    traded_pairs = {match[1] for match in matches if match[2] == "futures"}
    return {match[0] for match in matches if match[1] in traded_pairs and match[2] != "futures"}


def read_files(group: FileGroup) -> Iterator[tuple[SourceFile, bytes]]:
    """Yield each file of ``group`` with its content, after checking their total size."""
    with translate_read_errors(group.path):
        sources = group.list_sources()
    check_size(group.path, size=sum(source.size for source in sources))
    for source in sources:
        with translate_read_errors(source.name):
            content = source.read_bytes()
        yield source, content


@contextmanager
def translate_read_errors(name: str | Path) -> Iterator[None]:
    """Convert I/O and decompression errors to a `DataError` that names the file ``name``."""
    try:
        yield
    except _READ_ERRORS as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"{name} cannot be read: {reason}") from None


def expand_pattern(pattern: str, predicate: Callable[[Path], bool] | None = None) -> list[Path]:
    """List the sorted matches of a glob pattern that satisfy ``predicate``, or raise if none."""
    location = Path(pattern).expanduser()
    matches = map(Path, glob.glob(str(location), recursive=True))  # noqa: PTH207
    if not (paths := sorted(filter(predicate, matches))):
        raise DataError(f"{pattern}: there is no such file (looked for {location.absolute()})")
    return paths


def _find_matching_files(path: str) -> list[Path]:
    if not path.strip():
        raise ConfigError("the path of the file is empty")
    location = Path(path).expanduser()
    if location.is_file():
        return [location]
    if location.is_dir():
        files = [file for file in location.iterdir() if is_table_file(file) and file.is_file()]
        if not files:
            raise DataError(f"{path} is a directory without {SUPPORTED_FORMATS} files")
        return sorted(files)
    files = expand_pattern(path, Path.is_file)
    # A broad pattern also matches the checksum files that exchanges publish with their archives.
    return [file for file in files if is_table_file(file)] or files


def is_table_file(file: PurePath, other_suffixes: Sequence[str] = (*_CODECS, ".zip")) -> bool:
    """Return whether ``file`` has a supported suffix, and is not hidden, a lock or a README."""
    is_ignored = file.name.startswith((".", "~$")) or file.stem.lower() in _DOCUMENTATION_STEMS
    return not is_ignored and file.suffix.lower() in (*FORMATS_BY_SUFFIX, *other_suffixes)


def _expand_file(file: Path) -> list[SourceFile]:
    if codec := _CODECS.get(file.suffix.lower()):
        size = 0  # counted by streaming, because gzip's size field wraps at 4 GB
        with codec.open(file) as stream:
            while size <= MAX_BYTES and (chunk := stream.read(2**20)):
                size += len(chunk)
        return [SourceFile(str(file), size, partial(_read_stream, codec.open, file, size), file)]
    if file.suffix.lower() != ".zip":
        return [SourceFile(str(file), file.stat().st_size, file.read_bytes, file)]
    archive = zipfile.ZipFile(file)  # stays open, since reopening it for each member is slow
    sources = []
    for member in sorted(archive.infolist(), key=lambda member: member.filename):
        if not member.is_dir() and is_table_file(PurePath(member.filename), ("",)):
            read = partial(_read_stream, archive.open, member, member.file_size)
            sources.append(SourceFile(f"{file}/{member.filename}", member.file_size, read, file))
    if not sources:
        raise DataError(f"{file} contains no {SUPPORTED_FORMATS} file")
    return sources


def _read_stream(opener: Callable[[Any], Any], file: Path | zipfile.ZipInfo, size: int) -> bytes:
    with opener(file) as stream:
        return bytes(stream.read(size))
