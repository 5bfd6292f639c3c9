"""Load the bars that a study's ``data`` settings specify, and describe them for its manifest."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from tsablate.config.schema import DataSettings, SyntheticSettings
from tsablate.data.loading.loaded_markets import MarketSet
from tsablate.data.loading.prices import is_path_source, read_prices
from tsablate.data.markets import DEFAULT_MARKET_NAME, Markets
from tsablate.data.readers.file_discovery import Paths, normalize_paths
from tsablate.data.readers.frames import Frames
from tsablate.data.synthetic import simulate_markets
from tsablate.errors import ConfigError
from tsablate.text_formatting import format_count, format_truncated_list


class _BarsRecord(BaseModel):
    name: str
    sha256: str  # of the cleaned bars, so it is independent of the file's layout
    bars: int
    first: str
    last: str


class MarketRecord(_BarsRecord):
    """The manifest's description of one market's bars."""

    notes: list[str] = []  # about this market only, including warnings


class DataRecord(_BarsRecord):
    """The manifest's description of a study's bars and their source."""

    best_accuracy: float | None = None  # known only for simulated bars
    local_times: bool = False  # the file has its times in a zone other than UTC
    from_frames: bool = False  # so the only file is the study's bars.parquet
    notes: list[str] = []
    warnings: list[str] = []
    markets: tuple[MarketRecord, ...] = ()  # empty in format 1

    @classmethod
    def from_bars(
        cls,
        name: str,
        markets: Markets,
        market_notes: Mapping[str, list[str]] | None = None,
        **fields: Any,
    ) -> Self:
        """Describe cleaned bars.

        Parameters
        ----------
        name
            The title of the data.
        markets
            The bars by market.
        market_notes
            The notes by market.
        **fields
            The fields that the bars do not determine, such as ``local_times``.
        """
        records = tuple(
            MarketRecord(
                name=market,
                sha256=hash_bars(bars),
                bars=len(bars),
                first=bars.index[0].isoformat(),
                last=bars.index[-1].isoformat(),
                notes=(market_notes or {}).get(market, []),
            )
            for market, bars in markets.items()
        )
        return cls(
            name=name,
            sha256=_combine_hashes({record.name: record.sha256 for record in records}),
            bars=sum(record.bars for record in records),
            first=min(record.first for record in records),
            last=max(record.last for record in records),
            markets=records,
            **fields,
        )

    @property
    def simulated(self) -> bool:
        """Whether the bars come from ``data.synthetic``."""
        return self.best_accuracy is not None


def load_markets(
    settings: DataSettings, extra_columns: Sequence[str] = (), frames: Frames | None = None
) -> tuple[dict[str, pd.DataFrame], DataRecord]:
    """Read or simulate a study's bars.

    Parameters
    ----------
    settings
        The ``data.`` settings. Without a source in them or in ``frames``, the built-in NASDAQ
        Composite is read.
    extra_columns
        The names of numeric columns to keep after open, high, low, close and volume.
    frames
        The argument ``bars=``: a DataFrame, or a dict of DataFrames by market.

    Returns
    -------
    markets : dict
        The validated bars by market, sorted by name.
    record : DataRecord
        Their description.
    """
    if frames is not None and (settings.path or settings.markets or settings.synthetic):
        raise ConfigError(
            "bars= and the settings both specify the data: leave one out, or set "
            "data.path, data.markets and data.synthetic to null"
        )
    if is_path_source(frames):
        raise ConfigError(
            f"bars is a {type(frames).__name__}: pass a DataFrame or a dict of DataFrames by "
            "market, or name a file in data.path"
        )
    if settings.synthetic is not None:
        return _simulate_study_data(settings.synthetic)
    sources = (frames, settings.markets, settings.path)
    source = next((source for source in sources if source is not None), None)
    title = None
    if source is None:
        # Importing arch would take seconds, so its file is read directly.
        source = str(distribution("arch").locate_file("arch/data/nasdaq/nasdaq.csv.gz"))
        title = "NASDAQ Composite (built in)"
    multi_market = settings.markets is not None
    market_set = read_prices(source, settings, extra_columns, multi_market=multi_market)
    return market_set.validate_markets().bars, describe_source(source, market_set, title)


def describe_source(
    source: Paths | Frames, market_set: MarketSet, title: str | None = None
) -> DataRecord:
    """Describe the bars read from ``source``. ``title`` defaults to its file or market names."""
    from_frames = not is_path_source(source)
    if not from_frames:
        names = sorted(Path(path).name or path for path in normalize_paths(source))
    elif list(market_set.markets) == [DEFAULT_MARKET_NAME]:
        names = ["a DataFrame"]
    else:
        names = list(market_set.markets)
    return DataRecord.from_bars(
        title or format_truncated_list(names, 3),
        market_set.bars,
        {name: market.market_messages for name, market in market_set.markets.items()},
        local_times=market_set.has_local_times,
        from_frames=from_frames,
        notes=market_set.notes,
        warnings=market_set.warnings,
    )


def hash_bars(bars: pd.DataFrame) -> str:
    """Compute the SHA-256 of the times and columns of ``bars``, independent of column order."""
    digest = hashlib.sha256(bars.index.as_unit("ns").asi8.astype("<i8").tobytes())
    for name in sorted(bars.columns):
        digest.update(name.encode() + np.asarray(bars[name], "<f8").tobytes())
    return digest.hexdigest()


def hash_markets(markets: Markets) -> str:
    """Hash names and bars. A single market's name is omitted, so that its file may be renamed."""
    return _combine_hashes({name: hash_bars(bars) for name, bars in markets.items()})


def _combine_hashes(hashes: Mapping[str, str]) -> str:
    if len(hashes) == 1:
        return next(iter(hashes.values()))
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()


def _simulate_study_data(settings: SyntheticSettings) -> tuple[dict[str, pd.DataFrame], DataRecord]:
    markets = simulate_markets(settings)
    has_signal = settings.best_accuracy != 0.5
    noun = "simulated market" if has_signal else "simulated random walk"
    subject = f"a {noun}" if len(markets) == 1 else format_count(len(markets), noun)
    title = f"{subject} with a planted signal" if has_signal else subject
    return markets, DataRecord.from_bars(title, markets, best_accuracy=settings.best_accuracy)
