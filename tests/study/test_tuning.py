import contextlib
import shutil
from pathlib import Path

import factories
import numpy as np
import pandas as pd
import pytest

import tsablate
from tsablate.cli.arguments import main
from tsablate.config.composition.overrides import Override
from tsablate.config.composition.sweeps import expand_sweep
from tsablate.config.schema.validation import apply_tuned_values
from tsablate.execution.cache import JobCache
from tsablate.execution.scheduling import JobScheduler
from tsablate.storage.study_directory import read_record
from tsablate.study.jobs import FitJob
from tsablate.study.workflow import prepare_study, run_workflow

TINY = ["weights={lstm:0,xgboost:0,lightgbm:1}", "lightgbm.max_rounds=6", "window=1", "seeds=1"]
TINY += ["lightgbm.learning_rate=0.2", "workers=1", "tracking=false", "version=v2.3"]
MARKETS = {
    "A": factories.make_bars(1500, seed=1),
    "B": factories.make_bars(1500, seed=2).iloc[100:],
}
RULE_SPACE = {
    "backtest.enter": "interval(0,0.05)",
    "backtest.exit": "interval(-0.03,0)",
    "backtest.min_hold": "range(1,5)",
    "backtest.size": "choice(confidence,volatility)",
    "backtest.positions": "choice(long_short,long_flat)",
}
FIT_SPACE = {
    "lightgbm.learning_rate": "tag(log,interval(0.05,0.5))",
    "calibration": "choice(none,sigmoid)",
}


def make_tune_overrides(space, trials=12, metric="sharpe"):
    overrides = [f"tune.space.{key}={text}" for key, text in space.items()]
    return [*overrides, f"tune.trials={trials}", f"tune.metric={metric}"]


def run_tuned_study(*overrides, bars=None, on_done=lambda job: None):
    config = factories.make_config(*TINY, *overrides)
    scheduler = JobScheduler(JobCache(config.study.cache))
    return run_workflow(prepare_study(config, frames=bars), scheduler, on_done).record


@pytest.mark.slow
@pytest.mark.usefixtures("worker_processes")
def test_test_bars_and_worker_count_change_no_trial(project):
    overrides = make_tune_overrides(RULE_SPACE | FIT_SPACE)
    with factories.run_jobs_in_process():
        first = run_tuned_study(*overrides, bars=MARKETS)
    start = first.predictions["time"].min()
    other = {
        name: pd.concat(
            [bars[bars.index < start], factories.make_bars(1500, seed=seed).loc[start:]]
        )
        for seed, (name, bars) in enumerate(MARKETS.items(), 7)
    }
    for name, bars in other.items():  # without a jump, which the reader would reject
        later = bars.index >= start
        scale = MARKETS[name]["close"][~later].iloc[-1] / bars["open"][start]
        bars.loc[later, ["open", "high", "low", "close"]] *= scale
    second = run_tuned_study(*overrides, "workers=2", "cache=other", bars=other)
    assert (first.predictions["label"] != second.predictions["label"]).mean() > 0.3
    assert first.tuning["score"].nunique() > 12
    pd.testing.assert_frame_equal(first.tuning, second.tuning, check_exact=True)


def test_interrupted_study_resumes_and_dry_run_counts_its_fits(project, capsys):
    overrides = [*factories.SMALL_DATA, *make_tune_overrides(FIT_SPACE, 14, "log_loss")]
    fit_keys = []

    def record_fit(job):
        if isinstance(job, FitJob) and job.member.suffix:
            fit_keys.append(job.key)
            if len(fit_keys) == 11:
                raise KeyboardInterrupt

    assert main(["study", *TINY, *overrides, "--dry-run"]) == 0
    assert "0 to train. Tuning adds up to 14" in capsys.readouterr().out
    with pytest.raises(KeyboardInterrupt):
        run_tuned_study(*overrides, on_done=record_fit)
    resumed = run_tuned_study(*overrides, on_done=record_fit)
    assert len(set(fit_keys)) == len(fit_keys) == 14
    uninterrupted = run_tuned_study(*overrides, "cache=other")
    pd.testing.assert_frame_equal(resumed.tuning, uninterrupted.tuning, check_exact=True)
    assert (
        uninterrupted.tuning.query("chosen")["score"].item() == uninterrupted.tuning["score"].min()
    )


def test_tuned_version_equals_the_untuned_version_with_its_choice(project):
    space = {"weights.xgboost": "choice(0.25,0.5)", "lightgbm.num_leaves": "range(2,4)"}
    space |= {"use_smote": "choice(true,false)", "backtest.enter": "choice(0.01)"}
    common = [*factories.SMALL_DATA, "xgboost.max_rounds=4"]
    record = run_tuned_study(*common, *make_tune_overrides(space, 50))
    trials = record.tuning.query("version == 'v2.3'")
    assert len(trials) == 8
    chosen = trials[trials["chosen"]].iloc[0]
    assert chosen["score"] == trials["score"].max()
    chosen_values = chosen[list(space)].to_dict()
    chosen_values["lightgbm.num_leaves"] = int(chosen_values["lightgbm.num_leaves"])
    overrides = [f"{key}={value}" for key, value in chosen_values.items()]
    untuned = run_tuned_study(
        *common, *overrides, f"weights.lightgbm={1 - chosen['weights.xgboost']}"
    )
    pd.testing.assert_frame_equal(record.metrics, untuned.metrics)


def test_band_without_trades_wins_by_return_but_not_by_sharpe(project):
    overrides = [*factories.SMALL_DATA, "backtest.cost_bps=100"]
    for metric, band in (("sharpe", 0), ("total_return", 0.9)):
        record = run_tuned_study(
            *overrides, *make_tune_overrides({"backtest.enter": "choice(0.9,0)"}, metric=metric)
        )
        chosen = record.tuning.query("chosen").set_index("version")["backtest.enter"]
        assert chosen[["v2.3", "logistic", "reversal"]].tolist() == [band] * 3
        trades = record.baselines.set_index("version")["trades"]
        assert (trades["logistic"] == 0, trades["buy_and_hold"]) == (bool(band), 1)
    record = run_tuned_study(
        *overrides, *make_tune_overrides({"backtest.enter": "choice(0.8,0.9)"})
    )
    assert record.tuning.query("chosen")["backtest.enter"].isna().all()
    assert record.metrics["trades"].item() > 10


def test_calibration_is_cross_fitted(project):
    space = {"calibration": "choice(isotonic,sigmoid)"}
    record = run_tuned_study(
        "data=random_walk",
        "data.synthetic.bars=1500",
        *make_tune_overrides(space, metric="log_loss"),
    )
    assert record.tuning.query("chosen")["calibration"].item() == "sigmoid"


@pytest.fixture(scope="module", params=["one", "separate", "shared"])
def saved_study(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("tuned")
    is_single = request.param == "one"
    markets = {"A": MARKETS["A"]} if is_single else MARKETS
    space = RULE_SPACE | {"lightgbm.num_leaves": "range(2,5)", "window": "choice(2,5)"}
    overrides = [
        *TINY,
        *make_tune_overrides(space, 4),
        "split=walk_forward",
        "split.folds=2",
        "seeds=2",
    ]
    with contextlib.chdir(directory), factories.run_jobs_in_process():
        pooling = "separate" if is_single else request.param
        tsablate.run_study([*overrides, f"pooling={pooling}", "out=study"], markets)
        shutil.rmtree(".tsablate-cache")
    return directory / "study", markets


def test_predict_returns_the_traded_positions(saved_study):
    directory, markets = saved_study
    record = read_record(directory)
    assert not record.manifest.separate
    assert record.tuning.query("chosen and version == 'v2.3'")["backtest.enter"].nunique() > 2
    for seed, rows in [*record.predictions.groupby("seed"), ("all", record.predictions)]:
        traded = rows.groupby(["market", "time"])[["p", "signal"]].mean()
        forecaster = tsablate.load_forecaster(directory, seed=seed)
        actual = forecaster.predict(markets).reset_index().set_index(["market", "time"])
        np.testing.assert_allclose(actual.loc[traded.index, ["p", "signal"]], traded, atol=1e-7)
        assert traded["signal"].nunique() > 3
        recent = forecaster.predict({"A": markets["A"].iloc[-500:]})["signal"]
        assert recent.tolist() == actual["signal"]["A"][recent.index].tolist()
        for end in range(-4, 0):
            latest = forecaster.predict({"A": markets["A"].iloc[:end]}, latest_only=True)
            assert latest["signal"].item() == actual["signal"]["A", latest.index[0]]
        for market, bars in markets.items() if seed != "all" else ():
            signals = actual["signal"][market][traded.loc[market].index]
            metrics = record.markets.set_index(["market", "seed"]).loc[market, seed]
            result = tsablate.run_backtest(bars, signals)
            assert result.total_return == pytest.approx(metrics["total_return"])


def test_tuned_study_reproduces_and_its_report_describes_the_tuning(saved_study, capsys):
    directory, _ = saved_study
    assert main(["reproduce", str(directory), "workers=1"]) == 0
    assert "tuning.csv: " in capsys.readouterr().out
    report = (directory / "report.md").read_text("utf-8")
    assert "unchanged for at least a tuned number of bars" in report
    assert "## Tuning" in report


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("label.horizon=choice(1,2)", "label.horizon"),
        ("backtest.cost_bps=interval(0,5)", "backtest.cost_bps"),
        ("pooling=choice(shared,separate)", "make a version of each"),
        ("lightgbm.num_leafs=choice(2,3)", "did you mean 'lightgbm.num_leaves'"),
        ("lightgbm.num_leaves=interval(2,9)", "Write int(interval"),
        ("lightgbm.num_leaves=range(1,9)", "num_leaves=1: input should be greater"),
        ("lightgbm.num_leaves=range(9,1)", "from 1 to"),
        ("lightgbm.num_leaves=[2,3]", "write choice"),
        ("lightgbm.params.no_such=choice(2,3)", "no_such"),
        ("threshold=interval(0.6,0.4)", "lower end"),
        ("threshold=intervall(0.4,0.6)", "write choice"),
        ("threshold=tag(log,interval(0,0.6))", "above 0"),
        ("threshold.x=choice(1,2)", "no setting"),
        ("weights.xgboost=interval(0,2)", "from 0 to 1"),
        ("xgboost.max_depth=choice(2,3)", "no effect"),
        ("backtest.enter=interval(0,0.1)", "set tune.metric=sharpe"),
        ("window=choice(1,900)", "too few bars"),
        ("threshold=choice(0.4,0.5) tune.metric=profit", "is not one of"),
        ("threshold=null tune.trials=5", "has no space"),
    ],
)
def test_invalid_space_is_reported_once_before_training(project, capsys, override, message):
    assert main(["study", *TINY, *factories.SMALL_DATA, *f"tune.space.{override}".split()]) == 2
    error_output = capsys.readouterr().err
    assert message in error_output
    assert len(error_output.strip().splitlines()) == 1
    assert not Path(".tsablate-cache").exists()


def test_yaml_define_and_command_line_give_the_same_space(project):
    Path("conf/version").mkdir(parents=True)
    Path("conf/version/custom.yaml").write_text(
        "tune:\n  space:\n    backtest.enter: choice(0, 0.1)"
    )
    override = "tune.space.backtest.enter=choice(0, 0.1)"
    for overrides in (
        ["version=custom"],
        ["version=v2.3", override],
        ["version=custom", "tune.space.backtest.enter='choice(0, 0.1)'"],
        ["version=x", f"define.x.{override}"],
        ["version=x", "define={x:{tune:{space:{backtest.enter:'choice(0, 0.1)'}}}}"],
        ["experiment=trading", "version=band", override, "tune.space.backtest.exit=null"],
    ):
        (version,) = factories.make_config(*overrides).versions.values()
        assert version.tune.space == {"backtest.enter": "choice(0, 0.1)"}
    assert (
        len(
            expand_sweep(
                [Override.from_argument(override), Override.from_argument("tune.trials=2,3")]
            )
        )
        == 2
    )


def test_untuned_weights_are_rescaled():
    weights = apply_tuned_values(factories.make_version_settings(), {"weights.lstm": 0.87}).weights
    assert weights == pytest.approx({"lstm": 0.87, "xgboost": 0.08, "lightgbm": 0.05})
