"""Read new bars with a study's settings, without applying a split adjustment twice."""

from collections.abc import Collection
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from tsablate.config.schema import ReadSettings
from tsablate.config.schema.data import parse_market_and_time
from tsablate.data.cleaning.provenance import CleaningRecord
from tsablate.data.loading.market_settings import list_similar_tickers, select_market_settings
from tsablate.data.loading.prices import StudyReference, read_prices
from tsablate.data.markets import DEFAULT_MARKET_NAME, Markets
from tsablate.data.readers.parsing.tickers import ALL_TICKERS, match_ticker

# These select rows or describe a file's text, so they do not apply to a DataFrame.
_FILE_SETTINGS = {"end", "ticker", "date_format", "decimal", "sheet", "encoding"}


class StudyReader(BaseModel):
    """The read settings and split metadata of a study, as stored with its forecaster."""

    settings: ReadSettings = ReadSettings()  # those that apply to DataFrames
    # By market and split time: the log return across the split in the study's adjusted bars.
    split_returns: dict[str, dict[str, float]] = {}
    similar_tickers: list[str] = []  # distinct markets that differ only in case or punctuation

    @classmethod
    def from_study(cls, data: ReadSettings, markets: Markets) -> Self:
        """Create the reader of a study.

        Parameters
        ----------
        data
            The study's ``data.`` settings.
        markets
            The study's cleaned bars by market. May be empty if they are unavailable.
        """
        values = data.model_dump(include=set(ReadSettings.model_fields) - _FILE_SETTINGS)
        if data.timezone == "UTC":  # the default for a DataFrame's naive times
            values["timezone"] = None
        settings = ReadSettings.model_validate(values)
        keys = (*settings.splits, *settings.real_moves)
        if not keys:
            return cls(settings=settings)
        records = filter(None, map(CleaningRecord.from_frame, markets.values()))
        source_tickers = [ticker for record in records for ticker in record.similar_tickers]
        tickers = list_similar_tickers([*markets, *source_tickers])
        if list(markets) == [DEFAULT_MARKET_NAME]:  # keys may name it by ticker or file name
            selected_tickers = [ticker for ticker in data.tickers if ticker != ALL_TICKERS]
            names = selected_tickers or [parse_market_and_time(key)[0] for key in keys]
            settings = select_market_settings(names, tickers, settings)
        split_returns = {
            name: {time: _compute_log_return(bars, time) for time in splits}
            for name, bars in markets.items()
            if (splits := select_market_settings([name], tickers, settings).splits)
        }
        return cls(settings=settings, split_returns=split_returns, similar_tickers=tickers)

    def merge_settings(
        self, study_settings: ReadSettings, overrides: ReadSettings, tickers: Collection[str] = ()
    ) -> tuple[ReadSettings, StudyReference]:
        """Combine the study's settings with the user's.

        Parameters
        ----------
        study_settings
            The study's settings that apply to the new input.
        overrides
            These replace the study's settings, but add to its ``splits`` and ``real_moves``.
        tickers
            Further tickers of distinct markets that differ only in case or punctuation.

        Returns
        -------
        settings, reference
            The arguments of `read_prices`. It applies a split of the study only to prices that
            are not adjusted for it yet.
        """
        events = {
            "splits": study_settings.splits | overrides.splits,
            "real_moves": (*study_settings.real_moves, *overrides.real_moves),
        }
        update = overrides.model_dump(exclude_unset=True) | events
        inherited_keys = study_settings.splits.keys() - overrides.splits.keys()
        split_returns = {key: self._get_split_return(key) for key in inherited_keys}
        reference = StudyReference([*self.similar_tickers, *tickers], split_returns)
        return study_settings.model_copy(update=update), reference

    def clean_bars(
        self,
        frame: pd.DataFrame,
        market: str,
        overrides: ReadSettings,
        tickers: Collection[str] = (),
    ) -> pd.DataFrame:
        """Clean the DataFrame of ``market``. `merge_settings` describes the other parameters."""
        # A DataFrame from read_bars has the standard column names, not those of the study's file.
        headers = frame.columns if isinstance(frame, pd.DataFrame) else ()
        columns = {role: name for role, name in self.settings.columns.items() if name in headers}
        study_settings = self.settings.model_copy(update={"columns": columns})
        settings, reference = self.merge_settings(study_settings, overrides, tickers)
        market_set = read_prices(
            {market: frame}, settings, is_standard_layout=True, reference=reference
        )
        return market_set.validate_markets().bars[market]

    def _get_split_return(self, key: str) -> float:
        """Return the adjusted log return at a key of ``data.splits``, or 0 if it is unknown."""
        market, time = parse_market_and_time(key)
        if market and DEFAULT_MARKET_NAME not in self.split_returns:
            name = match_ticker(market, self.split_returns)
        else:
            name = next(iter(self.split_returns), None)
        return self.split_returns[name].get(time, 0.0) if name else 0.0


def _compute_log_return(bars: pd.DataFrame, time: str) -> float:
    """Return the log return of the first bar from ``time`` on, or 0 outside the bars' range."""
    index = int(bars.index.searchsorted(pd.to_datetime(time, utc=True)))
    if index in (0, len(bars)):
        return 0.0
    return float(np.log(bars["close"].iloc[index] / bars["close"].iloc[index - 1]))
