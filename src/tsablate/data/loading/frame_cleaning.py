"""Clean one DataFrame that a public function receives, or mark it as cleaned."""

import pandas as pd

from tsablate.config.schema import ReadSettings
from tsablate.data.cleaning.provenance import CleaningRecord
from tsablate.data.loading.frame_parsing import build_frame_rows
from tsablate.data.loading.prices import read_prices


def clean_frame(frame: pd.DataFrame, market: str, settings: ReadSettings) -> pd.DataFrame:
    """Clean and validate one market's bars as the rows of a price file are.

    Parameters
    ----------
    frame
        Bars in the layout of `check_bars`. All its columns are kept, and the moves that an
        earlier cleaning pass accepted are not checked again.
    market
        The name by which ``settings`` refer to the market.
    settings
        The ``data.`` settings.
    """
    market_set = read_prices({market: frame}, settings, is_standard_layout=True)
    return market_set.validate_markets().bars[market]


def mark_cleaned(bars: pd.DataFrame) -> pd.DataFrame:
    """Return a study's stored ``bars``, of one market or stacked, with all their moves accepted."""
    marked = bars.copy(deep=False)
    if CleaningRecord.from_frame(bars) is None:
        CleaningRecord.from_rows(build_frame_rows(bars)).attach_to(marked)
    return marked
