"""Notes and warnings about the detected columns, number formats and time formats."""

import unicodedata

from tsablate.data.readers.market_rows import Diagnostics
from tsablate.data.readers.parsing.cells import DATA_PREFIX
from tsablate.data.readers.parsing.numbers import ParsedNumbers
from tsablate.data.readers.parsing.times import ParsedTimes
from tsablate.data.readers.price_cells import PriceCells, TableLayout


def describe_price_file(
    source: PriceCells, times: ParsedTimes, numbers: ParsedNumbers
) -> Diagnostics:
    """Build the notes and warnings of one price file from the results of its parsing stages."""
    notes = []
    if len(names := [layout.table.name for layout in source.layouts]) > 1:
        notes.append(f"joined {len(names)} files, {names[0]} to {names[-1]}")
    notes += dict.fromkeys(map(_describe_layout, source.layouts))
    if source.is_verbatim:
        notes.append("these are the bars that a study stored, so they are taken as they are")
    notes += [*source.row_notes, describe_times(times)]
    if numbers.decimal_mark == ",":
        notes.append("numbers have a decimal comma")

    warnings = list_time_warnings(times)
    if example := numbers.ambiguous_example:
        warnings.append(
            f"numbers such as {example} were read as {example.replace(',', '')}. If the "
            "decimal mark is a comma, set data.decimal=','"
        )
    for layout in source.layouts:
        if indices := layout.find_unused_adjusted_columns():
            labels = ", ".join(map(layout.table.format_column_label, indices))
            warnings.append(
                f"nothing was adjusted by {labels}. If there is an adjusted close, set "
                "data.columns.adj_close= to it"
            )
    return Diagnostics(notes, list(dict.fromkeys(warnings)))


def describe_times(times: ParsedTimes, prefix: str = DATA_PREFIX) -> str:
    """Describe the format and time zone of ``times``, naming settings with ``prefix``."""
    note = f"times are {times.format}"
    for zone in times.zones:
        if zone is None:
            note += f", taken as {times.timezone or f'UTC ({prefix}timezone= changes that)'}"
        elif len(times.zones) == 1 and zone != "UTC":
            note += f", in {zone}"
    return note


def list_time_warnings(times: ParsedTimes, prefix: str = DATA_PREFIX) -> list[str]:
    """List the conflicts between ``times`` and the setting ``timezone``, named with ``prefix``."""
    setting = f"{prefix}timezone={times.timezone}"
    warnings = []
    if times.timezone and times.is_epoch:
        warnings.append(f"{setting} had no effect: epoch times are UTC by definition")
    if times.overridden_zone:
        warnings.append(f"{setting} overrules the file's {times.overridden_zone}")
    return warnings


def describe_spelling(variant: str, canonical: str) -> str:
    """Describe the replacement of a ticker, with escapes if both spellings render identically."""
    if unicodedata.normalize("NFC", variant) == unicodedata.normalize("NFC", canonical):
        return f"read ticker {variant!a} as {canonical!a}"
    return f"read ticker {variant!r} as {canonical!r}"


def _describe_layout(layout: TableLayout) -> str:
    table = layout.table
    heading = "columns" if any(table.header) else "no header, so by position"
    roles = [f"{role} = {table.format_column_label(i)}" for role, i in layout.role_indices.items()]
    return f"{heading}: {', '.join(roles)}"
