"""The examples of docs/guides/custom-models.md, and the feature importance that it describes."""

import re
import shlex
from pathlib import Path

import factories
import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from tsablate.cli.arguments import main

pytestmark = pytest.mark.usefixtures("project")
GUIDE = (Path(__file__).parents[2] / "docs" / "guides" / "custom-models.md").read_text("utf-8")
FAST_STUDY = [
    "seeds=1",
    "workers=1",
    "tracking=false",
    "xgboost.max_rounds=20",
    "lightgbm.max_rounds=20",
]


def write_examples():
    """Write the guide's files, and return the arguments of its commands."""
    commands = []
    for language, text in re.findall(r"```(\w+)\n(.*?)```", GUIDE, re.DOTALL):
        if language == "sh":
            commands += [shlex.split(line)[1:] for line in text.splitlines()]
        else:
            path = Path(text.splitlines()[0].removeprefix("# "))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    return commands


def write_predictable_bars(path, lag, seed=0):
    """Write bars whose next return depends on the column ``signal``, ``lag`` bars earlier."""
    bars = factories.make_bars(2500)
    signal, noise, residuals = np.random.default_rng(seed).normal(size=(3, len(bars)))
    close = 100 * np.exp(np.cumsum(0.002 * (0.5 * np.roll(signal, lag + 1) + residuals)))
    prices = {name: bars[name] * close / bars["close"] for name in ("open", "high", "low", "close")}
    bars = bars.assign(**prices, signal=signal, noise=noise)
    bars.to_csv(path)
    return bars


@pytest.mark.slow
def test_examples_run_and_the_saved_network_reproduces_the_study():
    factories.make_bars().to_csv("prices.csv")
    study_command, predict_command = write_examples()
    assert main([*study_command, *FAST_STUDY, "window=6"]) == 0
    assert main(predict_command) == 0
    expected = pd.read_parquet("outputs/models/predictions.parquet").query("version == 'gru'")
    signals = pd.read_csv("signals.csv", parse_dates=["time"], index_col="time")
    assert expected["p"].std() > 0.01
    np.testing.assert_allclose(signals["p"].loc[expected["time"]], expected["p"], atol=1e-7)
    assert main([argument for argument in predict_command if argument != "--trust-code"]) == 2
    assert set(pd.read_csv("outputs/models/importance.csv")["version"]) == {"firm_trees", "forest"}
    assert "Rise in log loss" in Path("outputs/models/report.html").read_text("utf-8")


@pytest.mark.usefixtures("in_process_workers")
def test_window_classifier_detects_a_lagged_signal_that_trees_cannot():
    write_examples()
    write_predictable_bars("prices.csv", lag=40)
    features = ["features.functions=[]", "features.columns=[signal,noise]"]
    record, _ = factories.train_study(
        "data.path=prices.csv", "versions=[firm_trees,lags]", "window=48", *features, *FAST_STUDY
    )
    auc = record.metrics.set_index("version")["auc"]
    assert auc["lags"] > 0.64
    assert auc["firm_trees"] < 0.57


@pytest.mark.usefixtures("in_process_workers")
@pytest.mark.parametrize("pooling", ["separate", "shared"])
def test_importance_ranks_the_signal_first_and_noise_near_zero(pooling):
    Path("markets").mkdir()
    markets = [write_predictable_bars(f"markets/m{seed}.csv", 0, seed) for seed in range(2)]
    overrides = ["data.markets=markets", "version=v2.1", f"pooling={pooling}", "window=1"]
    overrides += [*FAST_STUDY, *factories.TREES_ONLY, "features.columns=[signal,noise]"]
    record, _ = factories.train_study(*overrides)
    importance = record.importance.set_index("feature")
    assert importance.index[0] == "signal"
    assert importance.loc["signal", "log_loss_increase"] > 0.02
    assert abs(importance.loc["noise", "log_loss_increase"]) < 0.003
    span = record.manifest.splits["v2.1"][0].validation
    assert set(importance["rows"]) == {span.rows}
    correlations = []
    for bars in markets:
        rows = bars.assign(next_return=bars["close"].pct_change().shift(-1))[span.first : span.last]
        correlations.append(spearmanr(rows["signal"], rows["next_return"]).statistic)
    assert importance.loc["signal", "rank_correlation"] == pytest.approx(np.mean(correlations))
    _, rerun_jobs = factories.train_study(*overrides)
    assert rerun_jobs == []
