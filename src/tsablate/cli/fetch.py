"""``tsablate fetch``: download bars, or extend an existing price file."""

import re
import shlex
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from tsablate.api.fetch import fetch_symbol, resolve_output_paths
from tsablate.errors import ConfigError, map_markets

_OPTIONS = ("source", "timeframe", "since", "until", "out")
# key=value, except Yahoo's suffixes for currencies and futures, as in eurusd=x and gc=f.
_SETTING_PATTERN = re.compile(r"[a-z_.]+=(?![xfXF]$)")


def run_command(arguments: Namespace) -> None:
    """Download the bars of ``arguments.symbols``."""
    if setting := next(filter(_SETTING_PATTERN.match, arguments.symbols), None):
        flags = ", ".join(f"--{name}" for name in _OPTIONS)
        raise ConfigError(f"{setting}: fetch takes no key=value settings. Its options are {flags}")
    fetch_bars(arguments.symbols, **{name: getattr(arguments, name) for name in _OPTIONS})


def fetch_bars(symbols: Sequence[str], out: str | None, **options: Any) -> Path:
    """Download and describe each symbol, and return the output file or directory.

    A failed download does not abort the others: all errors are raised after the last symbol.
    """
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    source = options["source"]
    directory, paths = resolve_output_paths(symbols, source, options["timeframe"], out)

    def download_symbol(symbol: str) -> Path:
        with console.status(Text(f"connecting to {source}")) as status:
            path, summary, missing_periods = fetch_symbol(
                symbol, lambda line: status.update(Text(line)), out=paths[symbol], **options
            )
        console.print(f"{path}: {summary}")
        for period in missing_periods:
            console.print(f"Warning: {source} returned incomplete data: {period}", style="yellow")
        return path

    if directory is None:
        path = download_symbol(*paths)
        console.print(f"Next: tsablate study data.path={shlex.quote(str(path))}")
        return path
    try:
        map_markets(paths, download_symbol)
    finally:
        if any(path and Path(path).exists() for path in paths.values()):
            console.print(f"Next: tsablate study data.markets={shlex.quote(str(directory))}")
    return directory
