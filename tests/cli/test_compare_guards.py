"""Each check of a comparison applies on the command line and in ``compare_versions``."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from sample_bars import make_random_walk

import tsablate
from tsablate.api.compare import compare_files
from tsablate.config.schema import CompareSettings
from tsablate.errors import DataError, LeakageError

ZONES = {"LON": "Europe/London", "NYC": "America/New_York", "TOK": "Asia/Tokyo"}


@dataclass
class Outcome:
    accuracy: pd.Series  # its row of the comparisons
    warnings: str


@pytest.fixture(params=["cli", "frames", "path"])
def compare(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_interface(markets, predictions, ties="exclude", **options):
        options["deterministic"] = ["a", "b"]
        write_prices(markets)
        if request.param == "cli":
            predictions.to_csv("predictions.csv", index=False)
            settings = CompareSettings(label={"ties": ties}, **options)
            record = compare_files("prices.csv", "predictions.csv", settings, [])
            table = record.comparisons
            texts = [notice.text for notice in record.manifest.notices if notice.level != "note"]
        else:
            bars = markets if request.param == "frames" else "prices.csv"
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                table = tsablate.compare_versions(bars, predictions, label_ties=ties, **options)
            texts = [str(warning.message) for warning in caught]
        return Outcome(table.set_index("metric").loc["accuracy"], " ".join(texts))

    return run_interface


def write_prices(markets):
    frames = [
        bars.set_axis(bars.index.astype(str)).assign(ticker=name) for name, bars in markets.items()
    ]
    pd.concat(frames).to_csv("prices.csv")


def make_predictions(markets, accuracy=0.5, seed=0):
    """Version a always calls down, and b is correct with probability ``accuracy``."""
    random = np.random.default_rng(seed)
    frames = []
    for name, bars in markets.items():
        is_up = np.diff(bars["close"]) > 0
        calls_up = is_up == (random.random(len(is_up)) < accuracy)
        for version, p in {"a": 0.4, "b": np.where(calls_up, 0.6, 0.4)}.items():
            columns = {"time": bars.index[:-1], "market": name, "version": version, "p": p}
            frames.append(pd.DataFrame(columns | {"is_correct": (p > 0.5) == is_up}))
    return pd.concat(frames, ignore_index=True)


def get_accuracy_difference(predictions):
    accuracy = predictions.groupby("version")["is_correct"].mean()
    return pytest.approx(accuracy["b"] - accuracy["a"])


def make_daily_markets(frequency, hour=0, bar_count=90):
    markets = {}
    for seed, (name, zone) in enumerate(ZONES.items()):
        bars = make_random_walk(bar_count, frequency, "2024-02-05", seed).tz_localize(None)
        markets[name] = bars.shift(hour, freq="h").tz_localize(zone)
    return markets


def format_as_dates(predictions):
    return predictions.assign(time=[time.strftime("%Y-%m-%d") for time in predictions["time"]])


@pytest.mark.parametrize(("seed", "bar_count"), [(0, 150), (1, 600)])
def test_oracle_with_zoned_times_is_rejected_or_alerted_if_trusted(compare, seed, bar_count):
    markets = {"X": make_random_walk(bar_count, "h", seed=seed)}
    predictions = make_predictions(markets, accuracy=1)
    with pytest.raises(LeakageError, match=r"version b .*trusted=\[b\]"):
        compare(markets, predictions)
    assert "b reaches a balanced accuracy" in compare(markets, predictions, trusted=["b"]).warnings


def test_leak_below_the_screen_is_alerted(compare):
    markets = {"X": make_random_walk(1000, "h")}
    assert "leak" in compare(markets, make_predictions(markets, accuracy=0.68)).warnings
    assert "leak" not in compare(markets, make_predictions(markets, accuracy=0.52)).warnings


def test_raw_split_is_rejected_until_declared(compare):
    bars = make_random_walk(120)
    predictions = make_predictions({"X": bars})
    bars.iloc[:60, :4] *= 10
    bars.iloc[:60, 4] /= 10
    with pytest.raises(DataError, match="split"):
        compare({"X": bars}, predictions)
    data = {"splits": {f"{bars.index[60]:%Y-%m-%d}": 10}}
    outcome = compare({"X": bars}, predictions, data=data)
    assert outcome.accuracy["difference"] == get_accuracy_difference(predictions)


@pytest.mark.parametrize("row", ["empty", "filler"])
def test_predictions_on_dropped_bars_are_dropped_and_counted(compare, row):
    markets = {"X": make_random_walk(80, "B"), "Y": make_random_walk(80, "B", seed=1)}
    predictions = make_predictions(markets)
    suspended = markets["Y"].index[40:45]
    last_close = markets["Y"]["close"].iloc[39]
    markets["Y"].loc[suspended] = np.nan if row == "empty" else [*[last_close] * 4, 0]
    outcome = compare(markets, predictions)
    assert "Dropped 10 predictions on 5 bars in Y" in outcome.warnings
    assert outcome.accuracy["test_bars"] == 2 * 79 - 5
    # Only X has rows at these times.
    markets["Y"] = markets["Y"].drop(suspended)
    with pytest.raises(DataError, match=r"Y: rows .*not the time of a bar"):
        compare(markets, predictions)


@pytest.mark.parametrize(("frequency", "hour"), [("B", 0), ("D", 0), ("D", 16), ("B", 20)])
def test_dates_match_each_market_local_date(compare, frequency, hour):
    markets = make_daily_markets(frequency, hour)
    predictions = make_predictions(markets, accuracy=0.55)
    outcome = compare(markets, format_as_dates(predictions))
    assert outcome.accuracy["difference"] == get_accuracy_difference(predictions)
    assert outcome.accuracy["test_bars"] == 3 * 89


@pytest.mark.parametrize("hour", [0, 16])
def test_bars_converted_to_utc_match_dates_only_where_the_calendar_is_unambiguous(compare, hour):
    def compare_in_utc(local_markets):
        predictions = make_predictions(local_markets, accuracy=0.55)
        markets = {name: bars.tz_convert("UTC") for name, bars in local_markets.items()}
        outcome = compare(markets, format_as_dates(predictions))
        assert outcome.accuracy["difference"] == get_accuracy_difference(predictions)

    compare_in_utc(make_daily_markets("B", hour))
    with pytest.raises(DataError, match=r"predictions\.timezone="):
        compare_in_utc(make_daily_markets("D", hour))


def test_intraday_times_without_a_zone_are_rejected_with_local_bars(compare):
    markets = {"X": make_random_walk(120, "h").tz_convert("Asia/Tokyo")}
    predictions = make_predictions(markets).query("time < '2024-01-13 00:00Z'")
    naive = predictions.assign(time=predictions["time"].dt.tz_localize(None))
    with pytest.raises(DataError, match=r"predictions\.timezone=.*tz_localize"):
        compare(markets, naive)


def test_times_without_a_zone_inherit_data_timezone(compare):
    markets = {"X": make_random_walk(120, "h").tz_convert("Asia/Tokyo")}
    predictions = make_predictions(markets)
    naive = predictions.assign(time=predictions["time"].dt.tz_localize(None))
    outcome = compare(markets, naive, data={"timezone": "Asia/Tokyo"})
    assert outcome.accuracy["difference"] == get_accuracy_difference(predictions)


def test_unused_cutoff_column_is_rejected_unless_it_is_a_threshold(compare):
    markets = {"X": make_random_walk(80)}
    predictions = make_predictions(markets)
    forecast_times = predictions["time"] + pd.Timedelta(days=1)
    with pytest.raises(DataError, match="unused column cutoff"):
        compare(markets, predictions.assign(cutoff=predictions["time"], time=forecast_times))
    for cutoff in (0.5, predictions["time"]):
        assert compare(markets, predictions.assign(cutoff=cutoff)).accuracy["test_bars"] == 79


def test_cutoff_message_names_a_setting_that_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    markets = {"X": make_random_walk(80)}
    write_prices(markets)
    predictions = make_predictions(markets).rename(columns={"time": "cutoff"})
    predictions["ds"] = predictions["cutoff"] + pd.Timedelta(days=1)
    predictions.to_csv("cv.csv", index=False)

    def compare_column(header):
        settings = CompareSettings(predictions={"columns": {"time": header}})
        return compare_files("prices.csv", "cv.csv", settings, [])

    with pytest.raises(DataError, match=r"predictions\.columns\.time=cutoff"):
        compare_column("ds")
    assert compare_column("cutoff").predictions["time"].min() == markets["X"].index[0]


def test_ties_are_scored_only_with_ties_down(compare):
    bars = make_random_walk(200, "h")
    bars.iloc[:, :4] = bars.iloc[:, :4].round()
    is_tie = np.diff(bars["close"]) == 0
    predictions = make_predictions({"X": bars})
    options = {"data": {"filler": "keep"}}
    assert 20 < is_tie.sum() < 150
    excluded = compare({"X": bars}, predictions, **options).accuracy
    assert excluded["difference"] == get_accuracy_difference(predictions[~np.tile(is_tie, 2)])
    down = compare({"X": bars}, predictions, ties="down", **options).accuracy
    assert down["difference"] == get_accuracy_difference(predictions)
