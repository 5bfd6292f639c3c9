"""One loader for each file format. Each returns a grid of cells."""

import contextlib
import csv
import io
import json
import re
import statistics
import zipfile
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa

from tsablate.config.schema import ReadSettings
from tsablate.data.readers.parsing import cells, files
from tsablate.data.readers.parsing.cells import TOP_ROW_COUNT, CellGrid
from tsablate.errors import ConfigError, DataError

# In order of preference: commas and spaces also occur inside numbers and dates.
_SEPARATORS = "\t;|, "
_PADDING_AFTER_QUOTE = re.compile(r'" +(?=[\t;|,\r\n])')
_NOT_SPACE = re.compile(r"\S")
_MIN_TABLE_WIDTH = 4

_Rows = list[list[Any]]


def load_grid(
    source: files.SourceFile, content: bytes, settings: ReadSettings, prefix: str
) -> CellGrid:
    """Load the cells of one file. Error messages name the ``settings`` with ``prefix``."""
    name = source.name
    if not content:
        raise DataError(f"{name} is empty")
    if source.format == "workbook":
        return _select_sheet(name, _load_workbook_sheets(name, content), settings.sheet, prefix)
    if source.format == "JSON":
        text = _decode_text(name, content, settings.encoding, prefix)
        return _select_sheet(name, _load_json_sheets(name, text), settings.sheet, prefix)
    if source.format in ("Parquet", "Feather"):
        return _load_arrow_grid(name, content, source.format)
    files.check_size(name, rows=max(content.count(b"\n"), content.count(b"\r")))
    utf8 = _decode_text(name, content, settings.encoding, prefix).encode()
    return _load_delimited_grid(name, utf8)


def _decode_text(name: str, content: bytes, encoding: str | None, prefix: str) -> str:
    if encoding is not None:
        try:
            return content.decode(encoding)
        except (LookupError, ValueError) as error:
            setting = f"{prefix}encoding={encoding}"
            raise DataError(f"{name} cannot be read as {setting}: {error}") from None
    matches = charset_normalizer.from_bytes(content)
    # With few non-ASCII letters, the best match for valid UTF-8 can be a Korean code page.
    match = next((m for m in matches if "utf_8" in m.could_be_from_charset), matches.best())
    if match is None:
        raise DataError(f"{name} is not text: set {prefix}encoding=, or add its format's suffix")
    return str(match)


def _load_delimited_grid(name: str, utf8: bytes) -> CellGrid:
    text = io.TextIOWrapper(io.BytesIO(utf8), "utf-8", newline="")
    separator = _detect_separator([line[:2000].strip() for line in islice(text, TOP_ROW_COUNT)])
    if b'"' not in utf8 and separator != " " and utf8.count(b"\r") == utf8.count(b"\r\n"):
        return cells.build_grid_from_unquoted_text(name, utf8, separator)
    text.seek(0)
    # Without strict, an unmatched quote would consume later rows. strict=True rejects padding.
    unpadded_lines = map(partial(_PADDING_AFTER_QUOTE.sub, '"'), text)
    reader = csv.reader(unpadded_lines, delimiter=separator, skipinitialspace=True, strict=True)

    def iter_numbered_rows() -> Iterator[tuple[int, list[str]]]:
        line = 1
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise DataError(f"{name}, line {line}: {error}. Check the line's quotes") from None

    return cells.build_grid_from_rows(name, iter_numbered_rows(), separator)


def _detect_separator(lines: list[str]) -> str:
    """Return the modal separator of the lines with the most digits, which excludes titles."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    separators = []
    for line in sorted(lines, key=lambda line: -sum(map(str.isdigit, line)))[:9]:
        repeated_separators = "".join(
            char for char in _SEPARATORS.strip(" ") if line.count(char) > 1
        )
        with contextlib.suppress(csv.Error):
            separators.append(sniffer.sniff(line, repeated_separators or _SEPARATORS).delimiter)
    return statistics.mode(separators or ",")


def _load_arrow_grid(name: str, content: bytes, format_name: str) -> CellGrid:
    from pyarrow import dataset

    format_class = dataset.ParquetFileFormat if format_name == "Parquet" else dataset.IpcFileFormat
    try:
        fragment = format_class().make_fragment(pa.py_buffer(content))
        files.check_size(name, rows=fragment.count_rows())
        batches = []
        size = 0
        for batch in fragment.to_batches():
            size += batch.nbytes
            files.check_size(name, size=size)
            batches.append(batch)
        table = pa.Table.from_batches(batches, fragment.physical_schema)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{name} cannot be read as {format_name}: {error}") from None

    def get_column(index: int) -> pa.Array:
        column = table.column(index)
        if pa.types.is_timestamp(column.type) and column.type.tz:
            column = column.cast(pa.timestamp(column.type.unit, "UTC"))
        try:
            return column.cast(pa.large_string())
        except pa.ArrowException:
            raise DataError(
                f"{name}: column {table.column_names[index]!r} has the type {column.type}, "
                "not numbers, times or text"
            ) from None

    # pandas stores an unnamed index under a generated name.
    header = ["" if label.startswith("__index_level_") else label for label in table.column_names]
    row_numbers = np.arange(1, len(table) + 1)
    widths = np.full(len(table), len(header))
    zones = [getattr(column_type, "tz", None) for column_type in table.schema.types]
    local_time_indices = [
        i for i, zone in enumerate(zones) if zone not in (None, "UTC", "Etc/UTC", "+00:00")
    ]
    return CellGrid(name, row_numbers, widths, get_column, [], header, None, local_time_indices)


def _load_workbook_sheets(name: str, content: bytes) -> dict[str, _Rows]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if zipfile.is_zipfile(io.BytesIO(content)):
            members = zipfile.ZipFile(io.BytesIO(content)).infolist()
            files.check_size(name, size=sum(member.file_size for member in members))
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        load = partial(workbook.get_sheet_by_name, load_merged_cells=False)
        return {key: load(key).to_python(skip_empty_area=False) for key in workbook.sheet_names}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise DataError(f"{name} cannot be read as a workbook: {error}") from None


def _load_json_sheets(name: str, text: str) -> dict[str, _Rows]:
    # Numbers remain text, so that a version 2.10 does not become 2.1.
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)
    documents = []
    offset = 0
    try:
        while start := _NOT_SPACE.search(text, offset):  # JSON Lines: one document per line
            document, offset = decoder.raw_decode(text, start.start())
            documents.append(document)
        return dict(_iter_json_tables(documents[0] if len(documents) == 1 else documents, ""))
    except json.JSONDecodeError as error:
        raise DataError(f"{name}, line {error.lineno}: not JSON ({error.msg})") from None
    except RecursionError:
        raise DataError(f"{name} is nested too deeply to be a table") from None


def _iter_json_tables(node: Any, key: str) -> Iterator[tuple[str, _Rows]]:
    """Yield each table of rows, records or columns in a JSON document, with its dotted key."""
    if not isinstance(node, list | dict) or not node:
        return
    if isinstance(node, list):
        if _is_list_of(node, list):
            yield key, node
        elif _is_list_of(node, dict):
            yield key, _convert_frame_to_rows(pd.json_normalize(node))
    elif _is_flat(node.get("columns"), list) and _is_list_of(node.get("data"), list):
        labelled_rows = zip(
            node.get("index") or [""] * len(node["data"]), node["data"], strict=False
        )
        yield key, [["", *node["columns"]], *([label, *row] for label, row in labelled_rows)]
    elif len(columns := {k: v for k, v in node.items() if _is_flat(v, list)}) >= _MIN_TABLE_WIDTH:
        frame = pd.DataFrame({name: pd.Series(values) for name, values in columns.items()})
        yield key, _convert_frame_to_rows(frame)
    elif len(node) > 1 and all(_is_flat(child, dict) for child in node.values()):
        is_keyed_by_time = all(any(map(str.isdigit, name)) for name in node)
        frame = pd.DataFrame.from_dict(node, orient="index" if is_keyed_by_time else "columns")
        yield key, _convert_frame_to_rows(frame.reset_index(names=""))
    else:
        for name, child in node.items():
            yield from _iter_json_tables(child, f"{key}.{name}".lstrip("."))


def _is_list_of(node: Any, item_type: type) -> bool:
    return isinstance(node, list) and all(isinstance(item, item_type) for item in node)


def _is_flat(node: Any, container: type[list] | type[dict]) -> bool:
    values = node.values() if isinstance(node, dict) else node
    return isinstance(node, container) and not any(isinstance(v, list | dict) for v in values)


def _convert_frame_to_rows(frame: pd.DataFrame) -> _Rows:
    return [list(frame.columns), *frame.to_numpy(object, na_value=None).tolist()]


def _select_sheet(
    name: str, sheets: Mapping[str, _Rows], sheet: str | None, prefix: str
) -> CellGrid:
    """Select ``sheet``, or by default the only sheet that contains a table."""
    if not sheets:
        raise DataError(f"{name} contains no table")
    if sheet is None:
        tables = [key for key, rows in sheets.items() if _contains_table(rows)]
        if len(tables) > 1:
            raise DataError(
                f"{name} contains several tables: set {prefix}sheet= to one of {tables}"
            )
        sheet = next(iter(tables or sheets))
    elif sheet not in sheets:
        raise ConfigError(
            f"{name} has no sheet {sheet!r}: set {prefix}sheet= to one of {[*sheets]}"
        )
    rows = ([_format_cell(cell) for cell in row] for row in sheets[sheet])
    grid_name = f"{name} [{sheet}]" if len(sheets) > 1 else name
    return cells.build_grid_from_rows(grid_name, enumerate(rows, 1))


def _contains_table(rows: _Rows) -> bool:
    return sum(len(row) - row.count("") >= _MIN_TABLE_WIDTH for row in rows[:TOP_ROW_COUNT]) > 1


def _format_cell(cell: object) -> str:
    if cell is None:
        return ""
    # Spreadsheets store integers, such as the date 20240102, as floats.
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
