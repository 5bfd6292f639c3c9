import json
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import factories
import numpy as np
import pandas as pd
import pytest
from tracking_support import check_store, copy_store

import tsablate
from tsablate.errors import ConfigError, DataError
from tsablate.tracking.store import locate_store, suppress_mlflow_logs

GUIDE_PATH = Path(__file__).parents[2] / "docs" / "guides" / "mlflow.md"
WARM_UP_BARS = 257


def get_first_seed_predictions(record, version):
    return record.predictions.query("version == @version and seed == 0").set_index("time")


@pytest.mark.slow
def test_documented_example_reproduces_the_test_probabilities(post_study, project):
    copy_store(post_study, project)
    check_store()
    post_study.bars.to_csv("prices.csv")
    (example,) = re.findall(r"```python\n(.*?)```", GUIDE_PATH.read_text(encoding="utf-8"), re.S)
    script = example + "signals.to_parquet('signals.parquet')"
    subprocess.run([sys.executable, "-c", script], check=True)
    expected = get_first_seed_predictions(post_study, "v2.3")
    signals = pd.read_parquet("signals.parquet").set_index("time").loc[expected.index]
    np.testing.assert_allclose(signals["p"], expected["p"], atol=1e-6)
    assert signals["signal"].tolist() == np.where(expected["p"] > 0.5, 1, -1).tolist()
    suffixes = {path.suffix for path in project.glob("mlruns/*/models/*/artifacts/**/*")}
    assert suffixes == {"", ".json", ".keras", ".ubj", ".txt", ".yaml"}


@pytest.fixture(scope="module")
def record(tmp_path_factory, empty_store):
    """Run a study of a user's member, on integer prices with an extra column and no volume."""
    directory = tmp_path_factory.mktemp("user_member")
    shutil.copytree(empty_store, directory / "mlruns")
    bars = (factories.make_bars().drop(columns="volume") * 1000).round().astype(int)
    bars["funding"] = np.random.default_rng(0).integers(-9, 9, len(bars))
    bars.to_csv(directory / "prices.csv")
    overrides = [
        "version=v2.1", "seeds=1", "window=8", "workers=1", "data.path=prices.csv",
        "features.columns=[funding]", "split=walk_forward", "split.folds=2",
        "+members.linear.target=sklearn.linear_model.LogisticRegression",
        "weights={lstm:0,xgboost:0,lightgbm:0}", "+weights.linear=1", f"out={directory / 'study'}",
    ]  # fmt: skip
    with chdir(directory), factories.run_jobs_in_process():
        return tsablate.run_study(overrides)


@pytest.fixture(scope="module")
def model(record):
    with chdir(record.folder.parent), suppress_mlflow_logs():
        import mlflow

        (logged_model,) = mlflow.MlflowClient(locate_store().uri).search_logged_models(["1"])
        return mlflow.pyfunc.load_model(logged_model.artifact_location)


@pytest.fixture
def prices(record):
    return pd.read_csv(record.folder.parent / "prices.csv")


def test_signature_lists_the_version_columns(model):
    signature = model.metadata.signature
    required_columns = ["time", "open", "high", "low", "close", "funding"]
    assert signature.inputs.required_input_names() == required_columns
    assert signature.inputs.optional_input_names() == ["volume", "market"]
    assert signature.outputs.input_names() == ["time", "p", "signal", "in_sample", "market"]


@pytest.mark.parametrize("time_type", ["text", "naive", "Asia/Seoul"])
def test_predictions_match_the_test_probabilities_of_every_fold(record, model, prices, time_type):
    if time_type != "text":
        timezone = None if time_type == "naive" else time_type
        prices["time"] = pd.to_datetime(prices["time"]).dt.tz_convert(timezone)
    expected = get_first_seed_predictions(record, "v2.1")
    actual = model.predict(prices).set_index("time").loc[expected.index]
    np.testing.assert_allclose(actual["p"], expected["p"], atol=1e-6)


@pytest.mark.parametrize("time", ["03/04/2024", 1_700_000_000, 2024])
def test_ambiguous_times_are_rejected(model, prices, time):
    with pytest.raises(DataError, match=f"'{time}'.*read_bars"):
        model.predict(prices.assign(time=time))


def test_market_column_predicts_each_market_separately(model, prices):
    two_markets = pd.concat([prices.assign(market="B").head(900), prices.assign(market="A")])
    with pytest.warns(UserWarning, match=r"B: .*\b20\b"):
        assert set(model.predict(two_markets.iloc[880:])["market"]) == {"A"}
    params = {"include_in_sample": True}
    actual = model.predict(two_markets.sort_values("time"), params)
    expected = model.predict(prices, params)
    assert actual["market"].value_counts().to_dict() == {
        "A": len(expected),
        "B": 900 - WARM_UP_BARS,
    }
    assert actual.query("market == 'A'")["p"].tolist() == expected["p"].tolist()


def test_in_sample_rows_require_the_param_and_are_flagged(record, model, prices):
    predictions = model.predict(prices)
    assert list(predictions) == ["time", "p", "signal"]
    assert predictions["time"].iloc[0] == record.predictions["time"].min()
    all_rows = model.predict(prices, params={"include_in_sample": True})
    assert all_rows["in_sample"].tolist() == (all_rows["time"] < predictions["time"][0]).tolist()
    assert len(all_rows) == len(prices) - WARM_UP_BARS
    bars = prices.assign(time=pd.to_datetime(prices["time"]))
    assert model.get_raw_model().predict(bars)["p"].tolist() == predictions["p"].tolist()


def test_unadjusted_split_is_rejected_unless_the_data_param_declares_it(model, prices):
    unadjusted = prices.copy()
    unadjusted.loc[:1099, ["open", "high", "low", "close"]] *= 10
    with pytest.raises(DataError, match="splits"):
        model.predict(unadjusted)
    data = json.dumps({"splits": {prices["time"][1100]: 10}})
    actual = model.predict(unadjusted, params={"data": data})
    np.testing.assert_allclose(actual["p"], model.predict(prices)["p"], atol=1e-6)
    for invalid_data in ("splits=2", "[]"):
        with pytest.raises(ConfigError, match=r'params\["data"\]'):
            model.predict(prices, params={"data": invalid_data})


def test_model_requires_a_release_that_reads_its_format(model):
    path = model.get_raw_model().directory.with_name("requirements.txt")
    requirements = path.read_text().splitlines()
    assert [line for line in requirements if "tsablate" in line] == ["tsablate>=0.2.0"]


def test_too_few_bars_are_rejected(model, prices):
    with pytest.raises(DataError, match=rf"{WARM_UP_BARS + 1} bars.*\b20\b"):
        model.predict(prices.tail(20))
