"""Studies of many markets: the common calendar, both poolings, and cache invalidation."""

from pathlib import Path

import factories
import numpy as np
import pandas as pd
import pytest
from factories import SMALL_MODELS, TREES_ONLY
from hypothesis import given, settings
from hypothesis import strategies as st

from tsablate.config.schema import SplitSettings
from tsablate.errors import LeakageError
from tsablate.preprocessing.resampling import resamplers
from tsablate.preprocessing.splits import make_fold_boundaries, make_fold_rows
from tsablate.preprocessing.windows import ResamplingResult, Samples
from tsablate.study.jobs import FitJob, NeighbourSearchJob, PredictJob
from tsablate.study.plan import plan_study

pytestmark = pytest.mark.usefixtures("project")
BOTH_POOLINGS = [*SMALL_MODELS, *TREES_ONLY, "experiment=pooling", "seeds=1", "workers=1"]
MARKETS = {name: factories.make_bars(1500, seed=seed) for seed, name in enumerate("abcde")}
TIMES = MARKETS["a"].index
A, B, C, D, E = MARKETS.values()
DATES = [
    f"split.validation_start='{TIMES[900].isoformat()}'",
    f"split.test_start='{TIMES[1100].isoformat()}'",
]


def write_markets(directory, **markets):
    """Write a file per market, and return the override that reads them."""
    Path(directory).mkdir()
    for name, bars in markets.items():
        bars.to_csv(f"{directory}/{name}.csv")
    return f"data.markets={directory}"


def plan_markets(markets, *overrides):
    return plan_study(factories.make_config(*BOTH_POOLINGS, *overrides), markets)


def get_member_fit_keys(finished_jobs):
    return {job.key for job in finished_jobs if isinstance(job, FitJob) and job.member.suffix}


@settings(max_examples=50, derandomize=True, deadline=None)
@given(seed=st.integers(0, 999), horizon=st.integers(1, 20), rolling=st.booleans())
def test_no_label_overlaps_a_later_split_of_any_market(seed, horizon, rolling):
    random = np.random.default_rng(seed)
    markets = [
        np.sort(random.choice(np.arange(*random.integers([0, 2000], [1500, 4000])), 400, False))
        for _ in range(4)
    ]
    training = "rolling" if rolling else "expanding"
    split = SplitSettings(validation=0.1, test=0.4, folds=3, training=training)
    calendar = make_fold_boundaries(markets, split)
    tested = sum(np.count_nonzero(times >= calendar[0].test) for times in markets)
    assert tested == pytest.approx(0.4 * 1600, abs=len(markets))
    for boundaries in calendar:
        folds = [(times, make_fold_rows(times, boundaries, 10, horizon)) for times in markets]
        for earlier, later in (("train", "validation"), ("validation", "test")):
            ends = [
                times[rows[-1] + horizon]
                for times, fold in folds
                if (rows := getattr(fold, earlier))
            ]
            starts = [times[rows[0]] for times, fold in folds if (rows := getattr(fold, later))]
            assert max(ends, default=-1) < min(starts, default=np.inf)


def test_late_halted_short_and_delisted_markets():
    data = write_markets(
        "m",
        complete=A,
        shifted=B.shift(freq="30min"),
        late=C[550:],
        halted=D[:1290].set_axis(TIMES.delete(slice(880, 1090))),
        short=E[-100:],
        delisted=E[:800] * 2,  # not a copy of last_days
        last_days=E[:1103],
    )
    record, _ = factories.train_study(*BOTH_POOLINGS, data, *DATES, "split.folds=2")
    tested = record.predictions.groupby(["version", "market"])["fold"].unique().map(list)
    expected = {"halted": [1], "last_days": [0], "late": [1], "shifted": [0, 1], "complete": [0, 1]}
    assert tested["shared"].to_dict() == tested["separate"].to_dict() == expected
    assert record.manifest.left_out == {"short": "fewer than 200 training rows"}
    notice_text = " ".join(notice.text for notice in record.manifest.notices)
    assert all(f"({name})" in notice_text for name in ("short", "late", "halted", "delisted"))
    first = record.classes.query("fold == 0").set_index("market").eval("down_before + up_before")
    # The shared model also learns from the delisted market and the halted one.
    assert first[""] == first.drop("").sum() + (800 - 258) + (880 - 258)
    assert record.manifest.splits["shared"][0].train.rows == first[""]
    ensemble = record.members.query("member == '(ensemble)'")
    np.testing.assert_allclose(ensemble["auc"], record.metrics["auc"])


def test_market_that_one_version_cannot_train_is_excluded_from_all():
    planned = plan_markets({"a": A, "b": B[420:]}, *DATES, "define.long.label.horizon=30")
    assert {trial.market for trial in planned.fold_evaluations} == {"a"}
    assert list(planned.excluded_markets) == ["b"]
    assert not plan_markets({"a": A, "b": B[420:]}, *DATES).excluded_markets


def test_separate_seed_depends_on_the_name_and_shared_table_scales_each_market():
    def get_seeds(markets):
        return {
            model.market: model.fit_jobs["xgboost"].seed
            for model in plan_markets(markets, "first_seed=7").models
        }

    three = get_seeds({"a": A, "b": B, "c": C})
    assert (three[""], len(set(three.values()))) == (7, 4)
    assert get_seeds({"b": C, "z": A})["b"] == three["b"]
    assert get_seeds({"b": B}) == {"b": 7, "": 7}
    wide_range = B.assign(high=B["high"] * 1.1)
    samples = plan_markets({"a": A, "b": wide_range}).models[-1].training_pool.load()
    for rows in np.split(samples.train, 2):
        np.testing.assert_allclose(samples.table[rows].mean(axis=0), 0, atol=0.02)
        assert np.isfinite(samples.get_windows(rows)).all()


def test_changing_later_bars_changes_no_earlier_prediction():
    overrides = [*BOTH_POOLINGS, *DATES, "split.folds=2", "use_smote=true", "calibration=sigmoid"]
    overrides += ["tune_threshold=true", "label.horizon=3"]
    before = factories.train_study(*overrides, write_markets("one", a=A, b=B, c=C))[0].predictions
    for cutoff in (1110, 1301):
        other = pd.concat(
            [B[:cutoff], D[cutoff:] * (B["close"].iloc[cutoff - 1] / D["open"].iloc[cutoff])]
        )
        after = factories.train_study(
            *overrides, write_markets(f"at{cutoff}", a=A, b=other, c=C[:cutoff])
        )[0].predictions
        merged = before.merge(after, on=["version", "market", "time"])
        is_equal = (merged["p_x"] == merged["p_y"]) & (
            merged["threshold_x"] == merged["threshold_y"]
        )
        is_earlier = merged["time"] < TIMES[cutoff]
        assert is_equal[is_earlier].all()
        assert is_earlier.sum() == 2 * (3 * (cutoff - 1100) - 3)
        assert not is_equal.all()


def test_added_market_trains_only_its_fits_and_the_shared_ones():
    factories.train_study(*BOTH_POOLINGS, *DATES, "split.folds=2", write_markets("two", a=A, c=C))
    record, finished_jobs = factories.train_study(
        *BOTH_POOLINGS, *DATES, "split.folds=2", write_markets("three", a=A, b=B[90:], c=C)
    )
    assert get_member_fit_keys(finished_jobs) == set(
        record.fits.query("market in ('b', '')")["fit"]
    )


@pytest.mark.slow
def test_appended_bars_train_nothing():
    overrides = [
        *BOTH_POOLINGS,
        *DATES,
        "use_smote=true",
        "weights={lstm:0.4,xgboost:0.3,lightgbm:0.3}",
    ]
    before = factories.train_study(*overrides, write_markets("old", a=A[:1300], b=B[:1300]))[
        0
    ].predictions
    record, finished_jobs = factories.train_study(*overrides, write_markets("new", a=A, b=B))
    assert {type(job) for job in finished_jobs} == {PredictJob}
    earlier = record.predictions[record.predictions["time"] <= before["time"].max()]
    pd.testing.assert_frame_equal(earlier.reset_index(drop=True), before, atol=1e-6)


def test_single_market_set_equals_a_path():
    as_set, _ = factories.train_study(*BOTH_POOLINGS, write_markets("one", a=A))
    as_path, finished_jobs = factories.train_study(*BOTH_POOLINGS, "data.path=one/a.csv")
    assert not finished_jobs
    for name in ("metrics", "comparisons", "members", "baselines"):
        pd.testing.assert_frame_equal(getattr(as_set, name), getattr(as_path, name))
    assert (as_path.comparisons["difference"] == 0).all()


def test_one_error_lists_every_invalid_market():
    hint = {name: bars.assign(hint=bars["volume"]) for name, bars in MARKETS.items()}
    hint["b"]["hint"] = B["close"].pct_change().shift(-1).fillna(0)
    hint["d"].loc[TIMES[700], "hint"] = np.inf
    with pytest.raises(LeakageError, match=r"(?s)2 of the 5 .*b: .*hint.*d: .*infinite"):
        plan_markets(hint, "features.columns=[hint]")


def test_leak_in_one_market_is_alerted_by_name():
    markets = MARKETS | {"c": factories.make_bars(1500, best_accuracy=0.9, seed=2)}
    markets |= {name: factories.make_bars(1500, 0.5, ord(name)) for name in "abdefghijk"}
    names = ",".join(plan_markets({"a": A}).fold_evaluations[0].prepared_fold.feature_names)
    record, _ = factories.train_study(
        *BOTH_POOLINGS, write_markets("m", **markets), f"features.trusted=[{names}]"
    )
    (alert,) = (notice.text for notice in record.manifest.notices if notice.level == "alert")
    assert alert.startswith("In c, ")


def test_partitioned_neighbour_search_gives_the_same_rows(monkeypatch):
    overrides = [
        *BOTH_POOLINGS,
        write_markets("m", a=A, b=B),
        "use_smote=true",
        "versions=[shared]",
    ]
    expected, _ = factories.train_study(*overrides)
    monkeypatch.setattr(resamplers, "OPERATIONS_PER_PARTITION", 10**6)
    partitioned, finished_jobs = factories.train_study(*overrides)
    assert sum(isinstance(job, NeighbourSearchJob) for job in finished_jobs) > 1
    pd.testing.assert_frame_equal(partitioned.predictions, expected.predictions, check_exact=True)


@pytest.mark.slow
@pytest.mark.usefixtures("worker_processes")
def test_cluster_gives_equal_predictions_and_receives_each_input_once(monkeypatch):
    from distributed import Client, LocalCluster

    overrides = [*BOTH_POOLINGS, write_markets("m", a=A, b=B, c=C), "use_smote=true"]
    with factories.run_jobs_in_process():
        local, _ = factories.train_study(*overrides)
    sent = []
    submit = Client.submit

    def record_submission(client, function, *inputs, **options):
        sent.extend(inputs)
        return submit(client, function, *inputs, **options)

    monkeypatch.setattr(Client, "submit", record_submission)
    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp",
        processes=False,
        **loopback,
    ) as cluster:
        executor = ["executor=dask", f"executor.address={cluster.scheduler_address}", "cache=other"]
        remote, _ = factories.train_study(*overrides, *executor)
    pd.testing.assert_frame_equal(remote.predictions, local.predictions, check_exact=True)
    rows = 1200 - 250 - 1  # from the end of the warm-up to the last validation row
    assert sorted(len(value.table) for value in sent if isinstance(value, Samples)) == [
        rows
    ] * 3 + [3 * rows]
    assert sum(isinstance(value, ResamplingResult) for value in sent) == 4
