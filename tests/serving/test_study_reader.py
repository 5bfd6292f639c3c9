"""New bars, in files or DataFrames, are read with the study's settings."""

import contextlib
from pathlib import Path

import factories
import numpy as np
import pandas as pd
import pytest

import tsablate
from tsablate.cli.arguments import main
from tsablate.config.schema import DataSettings, ReadSettings
from tsablate.data.bars import PRICE_COLUMNS
from tsablate.data.loading.source import load_markets
from tsablate.serving.new_bars import read_later_bars, read_live_bars
from tsablate.serving.study_reader import StudyReader
from tsablate.tracking.pyfunc_model import EnsembleModel

pytestmark = pytest.mark.usefixtures("project")
BARS = factories.make_bars()
FAST_STUDY = {
    "version": "v2.3",
    "weights": {"lstm": 0, "xgboost": 0, "lightgbm": 1},
    "lightgbm.max_rounds": 15,
    "window": 8,
    "seeds": 1,
    "workers": 1,
    "tracking": False,
}


def scale_prices_before(bars, row, factor):
    factors = np.where(np.arange(len(bars)) < row, factor, 1)
    return bars.assign(**{name: bars[name] * factors for name in PRICE_COLUMNS})


def format_bar_time(row):
    return f"{BARS.index[row]:%Y-%m-%dT%H:%M}"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Train on a file with local times, a split, a similar real move, and a bad price."""
    directory = tmp_path_factory.mktemp("declared")
    raw = scale_prices_before(scale_prices_before(BARS, 1100, 10), 500, 5)
    raw.loc[raw.index[1050], "close"] = -1
    raw.tz_convert("Asia/Seoul").tz_localize(None).to_csv(directory / "ACME.csv")
    settings = {
        "data.path": "ACME.csv",
        "data.timezone": "Asia/Seoul",
        "data.bad_prices": "drop",
        "data.splits": {f"ACME.{format_bar_time(1100)}": 10},
        "data.real_moves": [format_bar_time(500)],
        "out": str(directory / "study"),
    }
    with contextlib.chdir(directory), factories.run_jobs_in_process():
        return tsablate.run_study(FAST_STUDY | settings)


def test_every_interface_reads_raw_and_adjusted_bars_as_the_study_did(study):
    path = study.folder.parent / "ACME.csv"
    forecaster = tsablate.load_forecaster(study.folder)
    forecaster.export_models(Path("logged"))
    assert main(["predict", str(study.folder), str(path), "--out", "signals.csv"]) == 0
    tables = [pd.read_csv("signals.csv", parse_dates=["time"])]
    naive = pd.read_csv(path, parse_dates=["time"])
    for predict in (forecaster.predict, EnsembleModel(Path("logged")).predict):
        with pytest.raises(tsablate.InputError, match="timezone=Asia/Seoul"):
            predict(naive)
    raw = naive.assign(time=naive["time"].dt.tz_localize("Asia/Seoul"))
    adjusted = study.bars.reset_index()
    adjusted.attrs.clear()  # as after a round trip through CSV
    for frame in (raw, adjusted, study.bars.reset_index()):
        tables.append(forecaster.predict(frame).reset_index())
        tables.append(EnsembleModel(Path("logged")).predict(frame))
    expected = study.predictions.set_index("time")["p"]
    assert expected.nunique() > 5
    for table in tables:
        np.testing.assert_allclose(
            table.set_index("time")["p"][expected.index], expected, atol=1e-7
        )


def test_new_split_is_rejected_until_data_declares_it(study):
    forecaster = tsablate.load_forecaster(study.folder)
    raw = scale_prices_before(study.bars, 1150, 10)
    with pytest.raises(tsablate.InputError, match="splits"):
        forecaster.predict(raw)
    splits = {raw.index[1150].isoformat(): 10}
    assert forecaster.predict(raw, data={"splits": splits}).index[-1] == raw.index[-1]
    with pytest.warns(UserWarning, match=r"B: .*splits"):
        predictions = forecaster.predict({"A": study.bars, "B": raw})
    assert set(predictions["market"]) == {"A"}
    with pytest.raises(tsablate.InputError, match="no setting 'split'"):
        forecaster.predict(raw, data={"split": splits})


@pytest.mark.parametrize("ratio", [1.02, 0.98, 2, 0.1])
@pytest.mark.parametrize("adjusted_move", [0.95, 1, 1.05])
def test_declared_split_is_applied_to_a_frame_exactly_once(ratio, adjusted_move):
    adjusted = scale_prices_before(BARS, 600, adjusted_move)
    settings = ReadSettings(splits={f"A.{format_bar_time(600)}": ratio})
    reader = StudyReader.from_study(settings, {"A": adjusted, "B": BARS})
    for frame in (adjusted, scale_prices_before(adjusted, 600, ratio)):
        cleaned = reader.clean_bars(frame, "A", ReadSettings())
        np.testing.assert_allclose(cleaned["close"], adjusted["close"])


OTHER_BARS = factories.make_bars(seed=1)
SMALL_SPLIT = 1.1  # too small to be rejected when it is applied by mistake


def write_indices(markets):
    pd.concat(markets, names=["ticker"]).to_csv("indices.csv")
    return "indices.csv"


def read_close(study, path, **settings):
    """Return the closes by market that ``tsablate predict`` reads from ``path``."""
    saved_version = tsablate.load_forecaster(study.folder).saved_version
    study_data = study.manifest.config.study.data
    market_set = read_live_bars(path, saved_version, study_data, ReadSettings(**settings))
    return {name: bars["close"] for name, bars in market_set.validate_markets().bars.items()}


@pytest.fixture(scope="module")
def index_study(tmp_path_factory):
    """Train on ^GSPC, which has a small split, and GSPC, which falls as much at that time."""
    directory = tmp_path_factory.mktemp("indices")
    raw = {
        "^GSPC": scale_prices_before(BARS, 600, SMALL_SPLIT),
        "GSPC": scale_prices_before(OTHER_BARS, 600, SMALL_SPLIT),
    }
    settings = {
        "data.markets": "indices.csv",
        "data.splits": {f"^GSPC.{format_bar_time(600)}": SMALL_SPLIT},
        "data.end": format_bar_time(1100),
        "out": str(directory / "study"),
    }
    with contextlib.chdir(directory), factories.run_jobs_in_process():
        write_indices(raw)
        return tsablate.run_study(FAST_STUDY | settings)


@pytest.mark.parametrize("factor", [1, SMALL_SPLIT])
def test_declared_split_is_applied_to_a_file_exactly_once(index_study, factor):
    other = scale_prices_before(OTHER_BARS, 600, SMALL_SPLIT)
    path = write_indices({"^GSPC": scale_prices_before(BARS, 600, factor), "GSPC": other})
    np.testing.assert_allclose(read_close(index_study, path)["^GSPC"], BARS["close"])
    confirmation = tsablate.confirm(index_study.folder, path, ["tracking=false", "out=confirmed"])
    np.testing.assert_allclose(confirmation.bars.query("market == '^GSPC'")["close"], BARS["close"])


def test_split_that_the_user_declares_again_is_always_applied(index_study):
    splits = {f"^GSPC.{format_bar_time(600)}": SMALL_SPLIT}
    closes = read_close(index_study, write_indices({"^GSPC": BARS}), splits=splits)
    expected = scale_prices_before(BARS, 600, 1 / SMALL_SPLIT)
    np.testing.assert_allclose(closes["^GSPC"], expected["close"])


def test_split_without_a_market_is_rejected_for_several_markets(index_study, capsys):
    markets = {"^GSPC": BARS, "GSPC": OTHER_BARS}
    time = format_bar_time(700)
    with pytest.raises(tsablate.ConfigError, match=r"data\.splits\.GSPC\."):
        tsablate.load_forecaster(index_study.folder).predict(markets, data={"splits": {time: 1.1}})
    path = write_indices(markets)
    assert main(["predict", str(index_study.folder), path, f"data.splits.{time}=1.1"]) == 2
    assert "data.splits.GSPC." in capsys.readouterr().err


def test_split_is_not_applied_to_a_market_with_a_similar_ticker(index_study):
    bars = scale_prices_before(OTHER_BARS, 600, SMALL_SPLIT)
    for markets in ({"^GSPC": BARS, "GSPC": bars}, {"GSPC": bars}):
        closes = read_close(index_study, write_indices(markets))
        np.testing.assert_array_equal(closes["GSPC"], bars["close"])
    reader = tsablate.load_forecaster(index_study.folder).saved_version.frame_reader
    cleaned = reader.clean_bars(bars, "GSPC", ReadSettings())
    np.testing.assert_array_equal(cleaned["close"], bars["close"])


def test_study_of_one_ticker_does_not_store_the_settings_of_a_similar_one():
    path = write_indices({"^GSPC": BARS, "GSPC": OTHER_BARS})
    key = f"^GSPC.{format_bar_time(600)}"
    data = DataSettings(path=path, ticker="GSPC", splits={key: SMALL_SPLIT}, real_moves=(key,))
    settings = StudyReader.from_study(data, load_markets(data)[0]).settings
    assert (settings.splits, settings.real_moves) == ({}, ())


@pytest.mark.parametrize(("ratio", "factor"), [(SMALL_SPLIT, 1), (1, SMALL_SPLIT)])
def test_split_is_overridden_by_another_notation_of_its_time(ratio, factor):
    settings = ReadSettings(splits={format_bar_time(600): SMALL_SPLIT})
    reader = StudyReader.from_study(settings, {"A": BARS})
    overrides = ReadSettings(splits={BARS.index[600].isoformat(): ratio})
    cleaned = reader.clean_bars(scale_prices_before(BARS, 600, SMALL_SPLIT), "A", overrides)
    np.testing.assert_allclose(cleaned["close"], scale_prices_before(BARS, 600, factor)["close"])


def test_split_of_a_renamed_market_is_applied_to_a_frame():
    raw = scale_prices_before(BARS, 600, SMALL_SPLIT)
    path = write_indices({"OLD": raw.iloc[:300], "NEW": raw.iloc[300:]})
    data = DataSettings(path=path, ticker="*", splits={f"NEW.{format_bar_time(600)}": SMALL_SPLIT})
    markets, _ = load_markets(data)
    np.testing.assert_allclose(markets["market"]["close"], BARS["close"])
    cleaned = StudyReader.from_study(data, markets).clean_bars(raw, "market", ReadSettings())
    np.testing.assert_allclose(cleaned["close"], BARS["close"])


@pytest.mark.parametrize("factor", [1, 10])
def test_split_that_names_the_study_file_applies_to_later_bars_of_any_name(study, factor):
    saved_version = tsablate.load_forecaster(study.folder).saved_version
    study_data = study.manifest.config.study.data
    frame = scale_prices_before(scale_prices_before(BARS, 1100, factor), 500, 5)
    frame.to_csv("later.csv")
    for source in (frame, "later.csv"):
        market_set = read_later_bars(
            source, saved_version, study_data, ReadSettings(), (), multi_market=False
        )
        expected = scale_prices_before(BARS, 500, 5)
        np.testing.assert_allclose(market_set.bars["market"]["close"], expected["close"])
