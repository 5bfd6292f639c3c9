"""DataFrames are read as files are."""

import factories
import numpy as np
import pandas as pd
import pytest

from tsablate.config.schema import DataSettings
from tsablate.data.loading.source import load_markets
from tsablate.errors import ConfigError, DataError, InputError

BARS, OTHER = factories.make_bars(300), factories.make_bars(300, seed=1)
TITLED = BARS.rename(columns=str.title).rename_axis("Date")


def read_frames(frames, columns=(), **settings):
    return load_markets(DataSettings(**settings), columns, frames)[0]


def make_yfinance_frame(by_ticker=False, **markets):
    titled = {name: bars.rename(columns=str.title) for name, bars in markets.items()}
    frame = pd.concat(titled, axis=1, names=["Ticker", "Price"]).rename_axis("Date")
    return frame if by_ticker else frame.swaplevel(axis=1).sort_index(axis=1)


@pytest.mark.parametrize(
    "frame",
    [
        TITLED,
        TITLED.rename_axis(None).tz_convert("Asia/Tokyo"),
        TITLED.reset_index().iloc[::-1],
        TITLED.reset_index().set_index("Date", drop=False),
        TITLED.reset_index().astype(str).set_axis(np.arange(300) * 2),
        TITLED.assign(notes=[[1], "a", None] * 100),
        make_yfinance_frame(AAPL=BARS),
        make_yfinance_frame(True, AAPL=BARS),
    ],
)
def test_layouts_of_one_market(frame):
    before = frame.copy()
    (bars,) = read_frames(frame).values()
    pd.testing.assert_frame_equal(bars, BARS, check_freq=False, check_index_type=False)
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    "frames",
    [
        {"BTC-USD": make_yfinance_frame(X=BARS), "LOW": OTHER.assign(ticker="Y")},
        make_yfinance_frame(**{"BTC-USD": BARS, "LOW": OTHER}),
        make_yfinance_frame(True, **{"BTC-USD": BARS, "LOW": OTHER}),
        pd.concat({"BTC-USD": BARS, "LOW": OTHER}, names=["symbol"]),
    ],
)
def test_layouts_of_many_markets(frames):
    markets = read_frames(frames)
    assert list(markets) == ["BTC-USD", "LOW"]
    np.testing.assert_array_equal(np.array(list(markets.values())), [BARS, OTHER])


def test_unadjusted_split_is_rejected_and_can_be_declared():
    unadjusted = BARS.copy()
    unadjusted.iloc[:150, :4] *= 2
    with pytest.raises(DataError, match=r"bars\['B'\], row 151.*data\.splits\.B\."):
        read_frames({"A": OTHER, "B": unadjusted})
    (adjusted,) = read_frames(unadjusted, splits={f"{BARS.index[150]:%Y-%m-%dT%H:%M}": 2}).values()
    np.testing.assert_allclose(adjusted["close"], BARS["close"])


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (BARS["close"], "bars is a Series"),
        ({"A": "a.csv"}, r"bars\['A'\] is a str"),
        ("a.csv", "bars is a str"),
        ({}, "no markets"),
        (BARS[:0], "no rows"),
        (pd.DataFrame(), "no rows"),
        (BARS.drop(columns="close"), "close"),
        (BARS.reset_index(drop=True), "time"),
        (BARS.assign(low=BARS["low"].mask(np.arange(300) == 7, -1)), "row 8: low is -1"),
    ],
)
def test_invalid_frames_are_rejected(frames, message):
    with pytest.raises(InputError, match=message):
        read_frames(frames)


def test_two_data_sources_are_rejected():
    with pytest.raises(ConfigError, match=r"data\.path"):
        read_frames(BARS, path="prices.csv")
