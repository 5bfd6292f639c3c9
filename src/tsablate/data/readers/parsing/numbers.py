"""Parsing of formatted numbers: decimal commas, digit grouping, currencies and ``38.1K``."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from tsablate.data.readers.parsing.cells import DATA_PREFIX, raise_on_invalid_cell, replace_patterns

# An explicit list, because three letters can also be a multiplier, such as MIL.
_CURRENCY_CODES = "USD[TC]?|EUR|GBP|JPY|KRW|CNY|CHF|CAD|AUD|HKD|INR|BRL|SEK|NOK|DKK|PLN|BTC|ETH"
_CURRENCY = rf"^({_CURRENCY_CODES})|({_CURRENCY_CODES}|[원주円元株])$|(US|HK|NT|[ACR])?\p{{Sc}}"
_SPACES = "[ \xa0\u2009\u202f'’_]"
# A suffix becomes an exponent in the text, because multiplying 38.13 by 1000 would round twice.
_EXPONENTS = {
    "[Kk천]": 3, "[만万萬]": 4, "[Mm]": 6, "[억亿億]": 8, "[Bb]": 9, "[T조]": 12, "%": -2,
}  # fmt: skip
_FULL_WIDTH = tuple(zip("０１２３４５６７８９．，－", "0123456789.,-", strict=True))
_GROUP_SEPARATORS = {".": ",", ",": "."}  # by decimal mark


@dataclass(frozen=True)
class ParsedNumbers:
    """Numeric columns, and the decimal mark that they were parsed with."""

    values: pd.DataFrame  # float64, NaN where empty
    decimal_mark: str = "."
    ambiguous_example: str | None = None  # a number that is valid with either decimal mark


def parse_numbers(
    cells: pd.DataFrame,
    decimal: str | None,
    separator: str | None,
    is_korean: bool = False,
    prefix: str = DATA_PREFIX,
) -> ParsedNumbers:
    """Parse columns of text as floats, with one decimal mark for all of them.

    Parameters
    ----------
    cells
        Columns from `concatenate_cells`.
    decimal
        The configured decimal mark, or None to detect it.
    separator
        The file's field separator, or None if it is not delimited text.
    is_korean
        Whether the header is Korean, in which case a comma is a thousands separator.
    prefix
        The prefix of the settings that error messages name.
    """
    if decimal == "." or (decimal is None and separator != ";"):
        try:
            return ParsedNumbers(_cast_to_floats(cells))
        except pa.ArrowInvalid:
            pass  # the slow path parses formatted numbers, or reports the invalid cell
    text = pd.DataFrame({name: _normalize_number_text(cells[name]) for name in cells}, cells.index)
    mark = decimal or _detect_decimal_mark(text)
    example = None if mark or is_korean else _find_ambiguous_number(text, separator, prefix)
    mark = mark or "."
    group_separator = _GROUP_SEPARATORS[mark]
    grouped_pattern = "|".join(
        rf"[1-9][0-9]{{0,2}}({s}[0-9]{{2,3}})*{s}[0-9]{{3}}" for s in (f"[{group_separator}]", " ")
    )
    number_pattern = (
        rf"[+-]?(([0-9]+|{grouped_pattern})([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][+-]?[0-9]+)?"
    )
    problem = (
        f"is not a number with a decimal {'point' if mark == '.' else 'comma'}. Correct the cell, "
        f"or set {prefix}decimal= if the file uses the other mark"
    )
    for name in cells:
        is_invalid = text[name].notna() & ~text[name].str.fullmatch(number_pattern)
        raise_on_invalid_cell(cells[name], is_invalid, problem, prefix)
        ungrouped_text = text[name].str.replace(group_separator, "").str.replace(" ", "")
        text[name] = ungrouped_text.str.replace(mark, ".")
    return ParsedNumbers(_cast_to_floats(text), mark, example)


def _cast_to_floats(cells: pd.DataFrame) -> pd.DataFrame:
    """Cast with Arrow, which rounds correctly, so that full-precision floats round-trip."""
    columns = {name: np.asarray(pa.array(cells[name]).cast(pa.float64())) for name in cells}
    return pd.DataFrame(columns, index=cells.index)


def _normalize_number_text(cells: pd.Series) -> pd.Series:
    """Reduce numbers to signs, digits, points, commas, single spaces and exponents."""
    if cells.dropna().str.fullmatch(r"[0-9.,]+").all():
        return cells
    replacements = [
        (r'^="(.*)"$', r"\1"),  # a spreadsheet's text formula
        (_SPACES, " "),
        *(() if cells.dropna().str.isascii().all() else _FULL_WIDTH),
        ("(?i)^true$", "1"),
        ("(?i)^false$", "0"),
        (_CURRENCY, ""),
        (r"^\((.*)\)$", r"-\1"),
        (r"^ *[−-] *", "-"),
        *((rf" *{suffix} *$", f"e{exponent}") for suffix, exponent in _EXPONENTS.items()),
    ]
    return replace_patterns(cells, replacements).str.strip()


def _detect_decimal_mark(text: pd.DataFrame) -> str | None:
    """Return the most frequent decimal mark among the unambiguous cells, if there are any."""
    counts = {}
    for mark, thousands in _GROUP_SEPARATORS.items():
        no_group_after = rf"^[^{mark}]*[{mark}](?:\d{{1,2}}|\d{{4,}})(?:[eE].*)?$"
        no_group_before = rf"^[+-]?(?:0?|\d{{4,}}|.*[{thousands} ]\d+)[{mark}]\d+(?:[eE].*)?$"
        repeated_thousands = rf"[{thousands}]\d+[{thousands}]"
        pattern = f"{no_group_after}|{no_group_before}|{repeated_thousands}"
        counts[mark] = sum(text[name].str.contains(pattern).sum() for name in text)
    return max(counts, key=lambda mark: counts[mark]) if any(counts.values()) else None


def _find_ambiguous_number(text: pd.DataFrame, separator: str | None, prefix: str) -> str | None:
    """Find a number like 1,234. Raise if the field separator does not imply a decimal point."""
    for name in text:
        has_comma = text[name].str.contains(",", regex=False)
        if separator != ",":
            problem = (
                "may have a decimal comma or a thousands separator, and no other number "
                f"determines which. Set {prefix}decimal=',' or {prefix}decimal='.'"
            )
            raise_on_invalid_cell(text[name], has_comma, problem, prefix)
        is_ambiguous = text[name].str.contains(".", regex=False) if separator == ";" else has_comma
        if is_ambiguous.any():
            return str(text[name][is_ambiguous].iloc[0])
    return None
