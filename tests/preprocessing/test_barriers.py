import math

import factories
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tsablate
from tsablate.cli.arguments import main
from tsablate.config.schema import LabelSettings
from tsablate.errors import ConfigError, DataError
from tsablate.preprocessing.datasets import TrainingDataset
from tsablate.preprocessing.labels import make_labels
from tsablate.preprocessing.preparation import Preprocessor
from tsablate.storage.study_directory import read_manifest

OVERRIDES = ("label.kind=barriers", "label.horizon=6", "label.width=0.5")
LABEL = LabelSettings(kind="barriers", horizon=6, width=0.5)


def get_direction(start, end, label):
    return math.nan if end == start and label.ties == "exclude" else end > start


def iter_reference_labels(bars, label):
    rows = list(bars.itertuples())
    for index in range(len(rows)):
        future_bars = rows[index + 1 : index + 1 + label.horizon]
        if len(future_bars) < label.horizon:
            yield math.nan
            continue
        past = range(max(1, index - 99), index + 1)
        squares = [math.log(rows[row].close / rows[row - 1].close) ** 2 for row in past]
        log_distance = label.width * math.sqrt(label.horizon * sum(squares) / max(len(squares), 1))
        start = rows[index].close if label.start == "close" else future_bars[0].open
        upper, lower = start * math.exp(log_distance), start * math.exp(-log_distance)
        for bar in future_bars if log_distance else ():
            if not lower < bar.open < upper:
                yield bar.open > start
            elif bar.high >= upper and bar.low <= lower:
                yield get_direction(start, bar.close, label)
            elif bar.high >= upper or bar.low <= lower:
                yield bar.high >= upper
            else:
                continue
            break
        else:
            yield get_direction(start, future_bars[-1].close, label)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 999),
    count=st.sampled_from([1, 5, 60, 260]),
    flat=st.sampled_from([0, 120]),
    horizon=st.integers(1, 12),
    width=st.floats(0.05, 3),
    start=st.sampled_from(["close", "next_open"]),
    ties=st.sampled_from(["exclude", "down"]),
)
def test_barrier_labels_agree_with_a_bar_by_bar_reference(
    seed, count, flat, horizon, width, start, ties
):
    rng = np.random.default_rng(seed)
    steps = 0.01 * rng.standard_t(3, (count, 2))  # the opening gap, then the intrabar return
    steps[20 : 20 + flat] = 0
    open_, close = 100 * np.exp(steps.cumsum().reshape(count, 2).T)
    above, below = np.exp(rng.exponential(0.01, (2, count)))
    high, low = np.maximum(open_, close) * above, np.minimum(open_, close) / below
    bars = pd.DataFrame({"open": open_, "high": high, "low": low, "close": close})
    label = LabelSettings(kind="barriers", horizon=horizon, width=width, start=start, ties=ties)
    np.testing.assert_equal(
        make_labels(bars, label), np.array([*iter_reference_labels(bars, label)], float)
    )


def test_training_data_is_independent_of_the_test_period():
    def make_dataset(bars):
        version = factories.make_version_settings(*OVERRIDES)
        return TrainingDataset(
            {"m": Preprocessor({"m": bars}, {"v": version}).prepare_market("m").folds["v"][0]}
        )

    bars = factories.make_bars()
    dataset = make_dataset(bars)
    rows = dataset.folds["m"].rows
    assert (rows.train.stop + 6, rows.validation.stop + 6) == (840, 960)
    for factor in (0.5, 2):
        assert make_dataset(pd.concat([bars[:960], bars[960:] * factor])).digest == dataset.digest


def test_volatility_does_not_predict_barrier_labels():
    """Otherwise the leakage alert would need a higher threshold, as it does with min_move."""
    bars = factories.make_bars(60_000, best_accuracy=0.5)
    absolute_returns = np.log(bars["close"]).diff().abs()
    is_volatility_rising = (
        absolute_returns.rolling(10).mean() > absolute_returns.rolling(100).mean()
    ).to_numpy()
    labels = make_labels(bars, LABEL)
    assert [
        np.nanmean(labels[mask]) for mask in (is_volatility_rising, ~is_volatility_rising)
    ] == pytest.approx([0.5, 0.5], abs=0.015)


def test_compare_and_inspect_use_the_barriers(project, capsys):
    bars = factories.make_bars(3000, best_accuracy=0.5)
    labels = make_labels(bars, LABEL)[:-6]
    is_correct = np.random.default_rng(0).random(len(labels)) < 0.68
    p = {
        "random": np.where(is_correct, 0.6, 0.4),
        "oracle": np.where(is_correct == labels, 0.6, 0.4),
    }
    predictions = pd.DataFrame({"time": bars.index[:-6], "label": labels, **p})
    predictions = predictions.melt(["time", "label"], var_name="version", value_name="p")
    keywords = {"horizon": 6, "label_kind": "barriers", "deterministic": list(p)}
    table = tsablate.compare_versions(bars, predictions, label_width=0.5, **keywords)
    assert table.set_index("metric")["verdict"]["accuracy"] == "better"
    with pytest.raises(DataError, match=r"disagrees .* barriers 1 wide"):
        tsablate.compare_versions(bars, predictions, **keywords)

    bars.to_csv("bars.csv")
    predictions.to_csv("p.csv", index=False)
    assert main(["inspect", "bars.csv", *OVERRIDES]) == 0
    assert f"{labels.mean():.1%} up" in capsys.readouterr().out
    assert (
        main(["compare", "bars.csv", "p.csv", *OVERRIDES, "out=comparison", "tracking=false"]) == 0
    )
    (alert,) = (
        notice.text
        for notice in read_manifest(project / "comparison").notices
        if notice.level == "alert"
    )
    assert alert.startswith("oracle")
    assert "57%" in alert


def test_barriers_reject_min_move():
    with pytest.raises(ConfigError, match=r"set label\.width"):
        factories.make_version_settings(*OVERRIDES, "label.min_move=0.01")
