"""Valid-looking files whose columns could be misinterpreted."""

import numpy as np
import pandas as pd
import pytest
from sample_bars import assert_same_bars, make_random_walk, read_market

from tsablate.config.schema import DataSettings
from tsablate.data.loading.source import load_markets
from tsablate.errors import DataError

PRICES = ["open", "high", "low", "close"]


@pytest.fixture
def read_frame(tmp_path):
    def write_and_read(frame, header=True, **settings):
        frame.to_csv(tmp_path / "bars.csv", header=header)
        return read_market(tmp_path / "bars.csv", **settings)

    return write_and_read


def set_open_to_previous_close(bars):
    bars = bars.assign(open=bars["close"].shift().bfill())
    return bars.assign(high=bars[PRICES].max(axis=1), low=bars[PRICES].min(axis=1))


def test_flat_bars_with_volume_are_kept_with_a_warning(read_frame):
    bars = make_random_walk(100)
    bars.iloc[50:60, :4] = bars["close"].iloc[49]
    (warning,) = read_frame(bars).warnings
    assert "10 bars" in warning and "not up" in warning


def test_repeated_opens_warn_only_where_the_market_closes(read_frame):
    daily = make_random_walk(300, "B")
    hourly = make_random_walk(2000, "h")
    hourly_fx = hourly[hourly.index.day_of_week < 5]
    for always_open in (daily, make_random_walk(300), hourly, hourly_fx):
        assert read_frame(set_open_to_previous_close(always_open)).warnings == []
    for exchange in (daily.drop(daily.index[5::25]), hourly_fx.between_time("9:00", "15:00")):
        assert (
            "repeats the previous close"
            in read_frame(set_open_to_previous_close(exchange)).warnings[0]
        )
    assert load_markets(DataSettings())[1].warnings == []


def test_open_copied_from_close_warns(read_frame):
    bars = make_random_walk()
    assert "open equals the close" in read_frame(bars.assign(open=bars["close"])).warnings[0]


def test_mixed_bar_sizes_warn(read_frame):
    bars = pd.concat([make_random_walk(200), make_random_walk(100, "h", "2024-08-01")])
    assert "mixed: 99 steps" in read_frame(bars, trust_times=True).warnings[-1]


@pytest.mark.parametrize("freq", ["h", "D"])
def test_last_trade_time_never_replaces_the_candle_time(read_frame, freq):
    bars = make_random_walk(freq=freq)
    upbit = bars.tz_localize(None).rename_axis("candle_date_time_utc")
    upbit = upbit.assign(market="BTC", timestamp=bars.index.as_unit("ms").asi8 + 3_000_000)
    other = upbit.assign(market="ETH", timestamp=upbit["timestamp"] + 1)
    assert_same_bars(read_frame(pd.concat([upbit, other]), ticker="BTC").bars, bars)
    with pytest.raises(DataError, match=r"line 41 and .*line 42 .* 2024-0"):
        read_frame(pd.concat([upbit, other[-1:].assign(market="BTC", volume=1.0)]))


def test_timestamp_is_preferred_to_date_and_start_to_end(read_frame):
    bars = make_random_walk(freq="h")
    start = bars.index.as_unit("ms").asi8
    dated = bars.set_axis(pd.Index(bars.index.date, name="date")).assign(timestamp=start)
    assert_same_bars(read_frame(dated).bars, bars)
    ended = bars.set_axis(pd.Index(start + 3_599_999, name="T")).assign(t=start)
    assert_same_bars(read_frame(ended).bars, bars)


def test_two_digit_years_in_a_format_are_in_the_past(read_frame):
    bars = make_random_walk(start="1962-01-02")
    formatted = bars.set_axis(bars.index.strftime("%y%m%d"))
    assert_same_bars(read_frame(formatted, date_format="%y%m%d").bars, bars)


@pytest.mark.parametrize("columns", [{}, {"time": 1}])
def test_price_column_is_not_inferred_to_be_volume(read_frame, columns):
    bars = make_random_walk()
    for price in (bars["close"] * 0.9, (bars["high"] + bars["low"]) / 2):
        with pytest.raises(DataError, match="looks like a price"):
            read_frame(bars.assign(volume=price), header=False, columns=columns)
    assert read_frame(bars.assign(volume=1.0), header=False, columns=columns).warnings == []


@pytest.mark.parametrize(
    "name",
    ["Close (Adjusted)", "Close_Adjusted", "AdjustmentClose", "Split Adjusted Close", "Adj. Price"],
)
def test_adjusted_close_is_applied(read_frame, name):
    bars = make_random_walk()
    market = read_frame(bars.assign(**{name: bars["close"] / 2}))
    assert np.allclose(market.bars[PRICES], bars[PRICES] / 2) and market.warnings == []


@pytest.mark.parametrize("template", ["{} (Adjusted)", "{}_Adjusted", "Adjustment {}"])
def test_a_file_of_adjusted_prices_only(read_frame, template):
    bars = make_random_walk()
    market = read_frame(bars.rename(columns={name: template.format(name) for name in PRICES}))
    assert market.bars[PRICES].equals(bars[PRICES])


def test_unused_adjustment_warns(read_frame):
    assert "'AdjLast2'" in read_frame(make_random_walk().assign(AdjLast2=0.5)).warnings[0]
    assert read_frame(make_random_walk().assign(Unadjusted=0.5)).warnings == []


def test_volume_of_minus_one_is_no_volume(read_frame):
    assert (read_frame(make_random_walk().assign(volume=-1.0)).bars["volume"] == 0).all()


def test_time_zone_for_epochs_warns(read_frame):
    bars = make_random_walk()
    epochs = bars.set_axis(pd.Index(bars.index.as_unit("s").asi8, name="time"))
    assert "had no effect" in read_frame(epochs, timezone="Asia/Seoul").warnings[0]


@pytest.mark.parametrize(("quote", "base"), [("USD", "BTC"), ("BTC", "ETH"), ("(USD)", "(EUR)")])
def test_base_volume_is_preferred(read_frame, quote, base):
    bars = make_random_walk()
    volumes = {f"Volume {quote}": bars["volume"] * bars["close"], f"Volume {base}": bars["volume"]}
    assert_same_bars(read_frame(bars[PRICES].assign(**volumes)).bars, bars)


def test_local_times_are_detected_in_every_format(read_frame, tmp_path):
    for zone in ("America/New_York", "UTC"):
        bars = make_random_walk(freq="h").tz_convert(zone)
        bars.to_parquet(tmp_path / "bars.parquet")
        formatted = bars.set_axis(bars.index.strftime("%d %b %Y %H:%M %z"))
        markets = [
            read_frame(bars),
            read_frame(formatted),
            read_frame(formatted, date_format="%d %b %Y %H:%M %z"),
        ]
        markets.append(read_market(tmp_path / "bars.parquet"))
        assert [market.has_local_times for market in markets] == [zone != "UTC"] * 4
