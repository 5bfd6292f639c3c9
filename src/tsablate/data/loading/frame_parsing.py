"""Convert DataFrames in the standard layout to rows, without parsing them as text."""

import json
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from tsablate.config.schema import ReadSettings
from tsablate.data.bars import BAR_COLUMNS, PRICE_COLUMNS, format_time, normalize_bars
from tsablate.data.cleaning.provenance import CleaningRecord
from tsablate.data.loading.loaded_markets import ParsedMarket
from tsablate.data.markets import DEFAULT_MARKET_NAME
from tsablate.data.readers.corporate_actions import is_action_header
from tsablate.data.readers.frames import Frames, convert_frames_to_file_groups
from tsablate.data.readers.market_rows import Diagnostics, MarketRows
from tsablate.data.readers.parsed_file import ParsedFile, load_price_tables, parse_price_cells
from tsablate.data.readers.parsing.tables import DEFAULT_READ_SETTINGS
from tsablate.data.readers.price_cells import read_price_cells
from tsablate.errors import ConfigError, DataError


class _FrameRows(MarketRows):
    """Rows whose messages identify a bar by its time, and show settings as Python keywords."""

    def format_location(self, row: int) -> str:
        return f"bar at {format_time(pd.Timestamp(self.times[row]))}"

    def format_setting(self, key: str, value: str | list[str]) -> str:
        name, _, subkey = key.partition(".")
        keywords = {name: {subkey: value} if subkey else value}
        return f"data={json.dumps(keywords, ensure_ascii=False)}"

    def get_source_path(self, row: int) -> None:
        return None


def index_frames_by_market(frames: Frames) -> dict[str, pd.DataFrame]:
    """Return ``frames`` by market name. A single DataFrame gets the default name."""
    if not isinstance(frames, Mapping):
        return {DEFAULT_MARKET_NAME: frames}
    by_name = {str(name): frame for name, frame in frames.items()}
    if not by_name:
        raise DataError("there are no markets: pass the bars of at least one")
    if len(by_name) < len(frames):
        raise DataError("two markets have the same name as text: rename one")
    return by_name


def parse_frame(frame: pd.DataFrame, name: str, settings: ReadSettings) -> ParsedMarket:
    """Convert the DataFrame of market ``name``, which has the layout of `check_bars`."""
    bars = normalize_bars(frame)
    times = frame.index if isinstance(frame.index, pd.DatetimeIndex) else pd.Index(frame["time"])
    _reject_file_settings(frame.columns, times, settings)
    rows = build_frame_rows(bars, "" if name == DEFAULT_MARKET_NAME else f"{name}.")
    # Like a file, a DataFrame may have rows without any price.
    is_empty = np.all([np.isnan(rows[column]) for column in PRICE_COLUMNS], axis=0)
    rows = rows.drop_rows(is_empty, "without prices")
    if not len(rows):
        raise DataError("bars have no row with prices")

    wall_times = times.tz_localize(None).as_unit("ns")
    has_local_times = not wall_times.equals(bars.index.tz_localize(None))
    dates = wall_times.normalize() if has_local_times else pd.NaT
    source_dates = pd.Series(dates, bars.index, dtype="datetime64[ns]")

    record = CleaningRecord.from_frame(frame)
    file = ParsedFile(rows, {}, set(), {}, False, False, pd.Categorical([]))
    if not record and (action_columns := _select_action_columns(bars, settings)):
        file = _parse_action_columns(bars[list(PRICE_COLUMNS)].assign(**action_columns)[~is_empty])
        rows = replace(rows, columns=file.rows.columns | rows.columns)
    file = replace(file, has_local_times=has_local_times)
    return ParsedMarket(name, (name,), rows, file, source_dates, record=record, frame=bars)


def build_frame_rows(bars: pd.DataFrame, market_prefix: str = "") -> MarketRows:
    """Wrap the columns of normalized ``bars`` as rows, without copying them."""
    columns = {name: bars[name].to_numpy() for name in BAR_COLUMNS}
    times = bars.index.as_unit("ns").asi8
    diagnostics = Diagnostics([], [])
    return _FrameRows(columns, times, bars, np.arange(len(bars)), diagnostics, market_prefix)


def _reject_file_settings(
    columns: pd.Index, times: pd.DatetimeIndex, settings: ReadSettings
) -> None:
    """Reject the file-only settings ``timezone`` and ``columns`` if they would alter the bars."""
    if settings.timezone and times.tz is None:
        raise ConfigError(
            f"timezone={settings.timezone} applies to files. Localize the times of a DataFrame "
            f"with tz_localize({settings.timezone!r})"
        )
    for role, header in settings.columns.items():
        if role in BAR_COLUMNS and header != role and header in columns:
            raise ConfigError(
                f"columns.{role}={header} applies to files. Rename the DataFrame's column to {role}"
            )


def _select_action_columns(bars: pd.DataFrame, settings: ReadSettings) -> dict[str, pd.Series]:
    """Select the columns of an adjusted close, splits, dividends, factors and contracts."""
    header = settings.columns.get("adj_close")
    if header is None:
        names = [name for name in bars.columns if isinstance(name, str) and is_action_header(name)]
        return {name: bars[name] for name in names}
    if header not in bars.columns:
        raise ConfigError(f"columns.adj_close={header}, but bars have no column of that name")
    return {"adj_close": bars[header]}


def _parse_action_columns(bars: pd.DataFrame) -> ParsedFile:
    (group,) = convert_frames_to_file_groups(bars)
    tables = load_price_tables(group, DEFAULT_READ_SETTINGS, ())
    return parse_price_cells(read_price_cells(tables, "bars", DEFAULT_READ_SETTINGS))
