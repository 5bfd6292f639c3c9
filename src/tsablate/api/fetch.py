"""Download bars into a CSV file for each symbol, or extend those files."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tsablate.data.bars import describe_gaps, format_time
from tsablate.data.download.update import BarFileUpdate, build_file_stem
from tsablate.errors import ConfigError
from tsablate.text_formatting import format_count


def resolve_output_paths(
    arguments: Sequence[str], source: str, timeframe: str, out: str | None
) -> tuple[Path | None, dict[str, str | None]]:
    """Return the output directory, and the file of each distinct symbol, ignoring case.

    Each of ``arguments`` may be a comma-separated list of symbols. For one symbol the directory is
    None and the file is ``out``, unless ``out`` is a directory.
    """
    symbols = [
        symbol for text in arguments for symbol in re.split(r"\s*,\s*", text.strip("[]")) if symbol
    ]
    if not symbols:
        raise ConfigError("name a symbol, such as BTC/USDT")
    is_directory = out and (out.endswith("/") or Path(out).expanduser().is_dir())
    if len(symbols) == 1 and not is_directory:
        return None, {symbols[0]: out}
    default_directory = Path("data", build_file_stem(source.lower(), timeframe=timeframe))
    directory = Path(out or default_directory).expanduser()
    if directory.is_file() or directory.suffix.lower() == ".csv":
        raise ConfigError(f"--out {out} is a file, but several symbols need a directory")
    symbols_by_file: dict[str, str] = {}
    for symbol in symbols:
        file_name = f"{build_file_stem(symbol.upper())}.csv"
        first_symbol = symbols_by_file.setdefault(file_name, symbol)
        if first_symbol.upper() != symbol.upper():
            raise ConfigError(f"{first_symbol} and {symbol} would share {file_name}: remove one")
    return directory, {symbol: str(directory / name) for name, symbol in symbols_by_file.items()}


def fetch_symbol(
    symbol: str, on_status: Callable[[str], None], **options: Any
) -> tuple[Path, str, list[str]]:
    """Download the bars that are missing from the file of ``symbol``, and save them.

    Parameters
    ----------
    symbol
        The source's name of the market, such as ``BTC/USDT``.
    on_status
        Called with a description of the download's progress.
    **options
        ``source``, ``timeframe``, ``since``, ``until`` and ``out``, as for `BarFileUpdate`.

    Returns
    -------
    tuple
        The file's path, a summary of its bars, and a description of each requested period that
        the source did not return.
    """
    update = BarFileUpdate(symbol, on_status, **options)
    times = update.update_file().index
    new_bar_count = len(times) - (0 if update.saved_bars is None else len(update.saved_bars))
    summary = (
        f"{format_count(len(times), 'bar')} ({new_bar_count:,} new) from {format_time(times[0])} "
        f"to {format_time(times[-1])} UTC; {describe_gaps(times.asi8)}"
    )
    return update.path, summary, list(update.describe_missing_periods(times))
