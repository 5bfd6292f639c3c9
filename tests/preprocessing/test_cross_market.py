"""Feature functions with a ``markets`` parameter."""

from pathlib import Path

import factories
import numpy as np
import pandas as pd
import pytest

import tsablate
from tsablate.cli.arguments import main
from tsablate.errors import DataError, LeakageError, ModelError
from tsablate.preprocessing.causality_checks import check_causality
from tsablate.preprocessing.cross_market import MarketContext, MarketView
from tsablate.storage.study_directory import read_record

A, B, C, D = (factories.make_bars(1000, seed=seed) for seed in range(4))
SOURCE = """
import pandas as pd

def align_returns(other, bars, method="ffill"):
    return other["close"].pct_change().reindex(bars.index, method=method).fillna(0)

def other_return(bars, markets):
    return align_returns(markets["B"], bars)

def mean_return(bars, markets):
    with open("calls.log", "a") as log:
        print(len(bars), file=log)
    return sum(align_returns(other, bars) for other in markets.values()) / len(markets)

def cumulative_volume(bars, markets):
    return markets["B"]["volume"].cumsum().reindex(bars.index, method="ffill")

def next_return(bars, markets):
    return sum(align_returns(other.shift(-1), bars) for other in markets.values())

def previous_day_return(bars, markets):
    return align_returns(markets["B"].shift(1, freq="D"), bars)

def nearest_return(bars, markets):
    return align_returns(markets["B"], bars, "nearest")

def unclosed_bar_return(bars, markets):
    return align_returns(markets["B"].shift(freq="-59min"), bars)

def global_mean_ratio(bars, markets):
    return bars["close"] / markets["B"]["close"].mean()

def mutate_input(bars, markets):
    other = markets["B"]
    other.loc[:, "close"] = 1.0
    return bars["close"]

def with_parameter(bars, span=3):
    return bars["close"].diff(span)

def wrong_parameter_name(bars, others):
    return bars["close"]
"""


@pytest.fixture(autouse=True)
def _set_up_project(project):
    Path("cross_features.py").write_text(SOURCE)
    with factories.run_jobs_in_process():  # the workers do not compute features
        yield


def check_feature(function, markets, name="A", simultaneous_close=None):
    view = MarketView(MarketContext(markets, simultaneous_close=simultaneous_close), name)
    return check_causality(f"cross_features.{function}", markets[name], view)


@pytest.mark.parametrize("shift", ["0min", "20min", "-20min"])
def test_closed_bars_of_other_markets_pass(shift):
    markets = {"A": A, "B": B.shift(freq=shift), "C": C[600:], "D": D[:500]}
    for function in ("other_return", "mean_return", "mutate_input", "with_parameter"):
        check_feature(function, markets)
        check_feature(function, markets, "B")
    assert markets["B"]["close"].tolist() == B["close"].tolist() != [1.0] * len(B)


@pytest.mark.parametrize(
    ("function", "shift"),
    [
        ("next_return", "0min"),
        ("global_mean_ratio", "0min"),
        ("nearest_return", "20min"),
        ("unclosed_bar_return", "30min"),
    ],
)
def test_look_ahead_into_another_market_is_named(function, shift):
    with pytest.raises(
        LeakageError, match=f"'{function}' of cross_features.{function} has look-ahead bias"
    ):
        check_feature(function, {"A": A, "B": B.shift(freq=shift)})


def test_open_bar_with_the_same_start_is_look_ahead():
    with_truncated_bar = pd.concat([A[:803], A[803:].shift(freq="-30min")])
    with pytest.raises(LeakageError, match=f"value at {A.index[802]}".replace("+", r"\+")):
        check_feature("other_return", {"A": with_truncated_bar, "B": B})


@pytest.mark.parametrize("hour", [0, 8])
def test_same_date_is_look_ahead_without_simultaneous_close(hour):
    days = pd.date_range("2020-01-01", periods=1400, tz="UTC", unit="ns")
    exchange = A.set_axis(days[days.day_of_week < 5] + pd.Timedelta(hours=hour))
    markets = {"A": exchange, "B": B.set_axis(days[:1000])}
    same_calendar = {"A": exchange, "B": B.set_axis(exchange.index)}
    for pair in (markets, same_calendar):
        with pytest.raises(LeakageError, match="has look-ahead bias"):
            check_feature("other_return", pair, simultaneous_close=False)
        check_feature("previous_day_return", pair, simultaneous_close=False)
    check_feature("other_return", same_calendar, simultaneous_close=True)


@pytest.mark.parametrize("frequency", ["D", "B", "W"])
def test_daily_or_longer_bars_need_simultaneous_close_to_read_another_market(frequency):
    times = pd.date_range("2000-01-03", periods=1000, freq=frequency, tz="UTC", unit="ns")
    markets = {"A": A.set_axis(times), "B": B.set_axis(times)}
    for function in ("other_return", "previous_day_return"):
        with pytest.raises(ModelError, match=r"simultaneous_close=true.*simultaneous_close=false"):
            check_feature(function, markets)
    check_feature("other_return", markets, name="B")  # reads only the current market


def test_many_markets_use_few_cutoffs_and_detect_a_leak():
    markets = {"A": A} | {f"M{number}": B for number in range(199)}
    check_feature("mean_return", markets)
    assert len(Path("calls.log").read_text().split()) == 4
    with pytest.raises(LeakageError, match="has look-ahead bias"):
        check_feature("next_return", markets)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("other_return", "The markets are A and C"),
        ("wrong_parameter_name", "parameter named 'markets'"),
    ],
)
def test_feature_error_names_the_markets_or_the_parameter(function, message):
    with pytest.raises(ModelError, match=message):
        check_feature(function, {"A": A, "C": C})


def train_forecaster(feature, *overrides, **markets):
    Path("bars").mkdir()
    for name, bars in markets.items():
        bars.to_csv(f"bars/{name}.csv")
    overrides += (
        "data.markets=bars",
        f"features.extra=[cross_features.{feature}]",
        "out=study",
        "seeds=1",
    )
    overrides += ("features.functions=[]", "version=v2.3", "tracking=false", "workers=1")
    tsablate.run_study([*factories.SMALL_MODELS, *factories.TREES_ONLY, *overrides])
    return tsablate.load_forecaster("study", trust_code=True)


@pytest.mark.parametrize("pooling", ["separate", "shared"])
@pytest.mark.filterwarnings("ignore:.*(was trained on|cannot be used)")
@pytest.mark.slow
def test_predict_requires_the_study_markets_and_reads_no_later_bar(pooling, capsys):
    markets = {"A": A, "B": B.shift(freq="20min"), "stub": C[-100:]}
    forecaster = train_forecaster("mean_return", f"pooling={pooling}", **markets)
    expected = read_record(Path("study")).predictions.set_index(["market", "time"])["p"]
    assert expected.nunique() > 5

    def predict_p(inputs):
        return forecaster.predict(inputs).set_index("market", append=True).swaplevel()["p"]

    full_history = predict_p(markets)
    np.testing.assert_allclose(full_history[expected.index], expected, atol=1e-7)
    assert predict_p(markets | {"new": D})["A"].equals(full_history["A"])
    changed = predict_p(markets | {"B": pd.concat([B[:950], D[950:]]).shift(freq="20min")})
    assert changed["A"][: A.index[950]].equals(full_history["A"][: A.index[950]])
    assert not changed["A"].equals(full_history["A"])

    for inputs in ({"A": A}, markets | {"B": B[::2], "stub": C[-100::2]}):
        with pytest.raises(DataError, match=r"reads the market B, .* no usable bars of B and stub"):
            forecaster.predict(inputs)
    with pytest.warns(UserWarning, match="reads stub, whose bars end before"):
        forecaster.predict(markets | {"stub": C[-100:-5]})
    if pooling == "separate":
        assert main(["predict", "study", "bars", "--trust-code"]) == 0
        assert main(["predict", "study", "bars/A.csv", "--trust-code"]) == 2
        assert "reads the market B" in capsys.readouterr().err


@pytest.mark.slow
def test_daily_prediction_does_not_depend_on_the_length_of_the_history():
    days = pd.date_range("2020-01-01", periods=1000, tz="UTC", unit="ns", name="time")
    holidays = days[600:900:50]  # under 1% of all the bars, but over 1% of the last 450
    markets = {"A": A.set_axis(days), "B": B.set_axis(days).drop(holidays)}
    forecaster = train_forecaster("other_return", "data.simultaneous_close=true", **markets)
    expected = read_record(Path("study")).predictions.set_index(["market", "time"])["p"]["A"]
    assert expected[days[-13:-1]].nunique() > 5
    for end in days[-13:-1]:
        recent = {name: bars[:end].tail(450) for name, bars in markets.items()}
        latest = forecaster.predict(recent, latest_only=True).query("market == 'A'")
        assert latest["p"].item() == pytest.approx(expected[end], abs=1e-7)
    assert main(["reproduce", "study", "data.markets=bars", "workers=1", "--trust-code"]) == 0


def test_study_bar_size_overrides_the_modal_step_of_a_short_history():
    hour = pd.Timedelta(hours=1).value
    schedule = MarketContext({"A": A[::24]}, step=hour).get_schedule("A")
    assert set(schedule.closes - schedule.starts) == {hour}


def test_predict_requires_only_the_accessed_markets_from_their_start():
    forecaster = train_forecaster("cumulative_volume", A=A, B=B, C=C)
    assert set(forecaster.predict({"A": A, "B": B})["market"]) == {"A", "B"}
    with pytest.raises(DataError, match=r"A, B: feature .* depends on where the file starts"):
        forecaster.predict({"A": A, "B": B[100:]})
