"""Write CSV tables, escaping user-supplied text against spreadsheet formula injection."""

from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

import pandas as pd


def write_csv(table: pd.DataFrame, target: Path | TextIO, text_columns: Sequence[str]) -> None:
    """Write ``table`` without its index.

    A spreadsheet evaluates text that starts like a formula, so such a value in ``text_columns``
    is prefixed with an apostrophe. Other columns are not escaped, to preserve negative numbers.
    """
    escaped_table = table.copy()
    for name in table.columns.intersection(text_columns):
        text = table[name].astype("str")
        escaped_table[name] = text.str.replace(r"^([=+\-@\t\r'])", r"'\1", regex=True)
    for name in table.select_dtypes(bool):
        escaped_table[name] = table[name].map({True: "true", False: "false"})
    escaped_table.to_csv(target, index=False, lineterminator="\n")
