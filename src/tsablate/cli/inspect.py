"""``tsablate inspect``: show how price files are read, and their data quality warnings."""

import shlex
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
from rich.console import Console
from rich.table import Table

from tsablate.api.inspection import Inspection, inspect_files
from tsablate.config.composition.overrides import format_markets_override, parse_settings
from tsablate.config.schema import FileSettings, LabelSettings
from tsablate.data.bars import BAR_COLUMNS, describe_bar_size, describe_gaps, format_time
from tsablate.text_formatting import format_count, format_truncated_list, replace_control_characters

_PREVIEW_ROWS = 2  # at each end
_MAX_LISTED_MARKETS = 30


def run_command(arguments: Namespace) -> None:
    """Print a summary of the files, then their first and last bars or their markets."""
    # A shell expands *.csv to several arguments, which argparse assigns to ``settings``.
    paths = [arguments.file, *(text for text in arguments.settings if Path(text).exists())]
    overrides = [text for text in arguments.settings if text not in paths]
    settings = parse_settings(FileSettings, overrides)
    inspection = inspect_files(paths, settings)
    # Paths and headers may contain brackets and colons, which are not markup.
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(_build_summary_table(inspection, paths, settings.label))
    if len(inspection.markets) == 1:
        console.print(_build_preview_table(*inspection.markets.values()))
    else:
        console.print(_build_market_table(inspection))
        command = shlex.join(["tsablate", "study", format_markets_override(paths), *overrides])
        console.print(f"Next: {command}", soft_wrap=True)


def _build_summary_table(inspection: Inspection, paths: list[str], label: LabelSettings) -> Table:
    indexes = [bars.index for bars in inspection.markets.values()]
    start = min(index[0] for index in indexes)
    end = max(index[-1] for index in indexes)
    notes = inspection.notes
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    table.add_row("File", format_truncated_list(paths))
    if len(indexes) > 1:
        table.add_row("Markets", f"{len(indexes):,}")
    table.add_row("Bars", f"{sum(map(len, indexes)):,}")
    table.add_row("Range", f"{format_time(start)} to {format_time(end)} UTC")
    table.add_row("Bar size", describe_bar_size(max(indexes, key=len).asi8))
    if len(indexes) == 1:
        gaps = describe_gaps(indexes[0].asi8)
        table.add_row("Gaps", gaps)
        notes = [note for note in notes if note != gaps]
    table.add_row("Classes", _describe_class_balance(inspection, label))
    table.add_row("Study", _describe_bar_requirement(inspection))
    table.add_row("Reading", "\n".join(map(replace_control_characters, notes)))
    for warning in inspection.warnings:
        table.add_row("Warning", replace_control_characters(warning), style="yellow")
    return table


def _describe_class_balance(inspection: Inspection, label: LabelSettings) -> str:
    labels = np.concatenate(list(inspection.labels.values()))
    if len(labels) == 0:
        return "too few bars for a label"
    horizon = format_count(label.horizon, "bar")
    balance = f"{labels.mean():.1%} up, {1 - labels.mean():.1%} not up"
    if label.kind == "barriers":
        return f"{balance}, by the first barrier within {horizon}"
    return f"{balance}, {horizon} ahead"


def _describe_bar_requirement(inspection: Inspection) -> str:
    min_bar_count = inspection.min_bar_count
    deficits = {name: min_bar_count - len(bars) for name, bars in inspection.markets.items()}
    short_markets = [name for name, deficit in deficits.items() if deficit > 0]
    if len(deficits) == 1:
        if not short_markets:
            return f"enough bars: it needs {min_bar_count:,}"
        return f"too few bars: it needs {min_bar_count:,}, which is {max(deficits.values()):,} more"
    if not short_markets:
        return f"every market has the {min_bar_count:,} bars that it would need alone"
    names = replace_control_characters(format_truncated_list(short_markets))
    return f"a market alone needs {min_bar_count:,} bars. These have fewer: {names}"


def _build_market_table(inspection: Inspection) -> Table:
    """List the markets with the fewest bars, which are the most likely to have parsing errors."""
    markets = inspection.markets
    table = Table(box=None, padding=(0, 1), pad_edge=False, caption_justify="left")
    table.add_column("market", overflow="fold")
    for heading in ("bars", "first (UTC)", "last", "up", "last close"):
        table.add_column(heading, justify="right", overflow="fold")
    names = sorted(markets, key=lambda name: len(markets[name]))[:_MAX_LISTED_MARKETS]
    for name in sorted(names):
        bars = markets[name]
        labels = inspection.labels[name]
        table.add_row(
            replace_control_characters(name),
            f"{len(bars):,}",
            *map(format_time, bars.index[[0, -1]]),
            f"{labels.mean():.1%}" if len(labels) else "",
            f"{bars['close'].iloc[-1]:.6g}",
        )
    if len(names) < len(markets):
        table.caption = (
            f"The {len(names)} shortest of {len(markets):,}. data.ticker=[A,B] shows others."
        )
    return table


def _build_preview_table(bars: pd.DataFrame) -> Table:
    """List the first and last bars, for comparison with the file."""
    table = Table("time (UTC)", box=None, padding=(0, 1), pad_edge=False)
    for name in BAR_COLUMNS:
        table.add_column(name, justify="right", overflow="fold")
    preview = pd.concat([bars.head(_PREVIEW_ROWS), bars[_PREVIEW_ROWS:].tail(_PREVIEW_ROWS)])
    for time, *values in preview.itertuples():
        table.add_row(format_time(time), *(f"{value:.10g}" for value in values))
    return table
