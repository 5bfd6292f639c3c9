from pathlib import Path

import factories
import pytest
from factories import SMALL_DATA, make_plan

from tsablate.errors import LeakageError, ModelError
from tsablate.execution import jobs

pytestmark = pytest.mark.usefixtures("project")
ONE_VERSION = [*SMALL_DATA, "version=v2.3_smote", "seeds=1"]
CUSTOM_MEMBER = [
    "members.custom.target=my_member.Custom",
    "weights={lstm:0,xgboost:0,lightgbm:0,custom:1}",
]


def get_fit_keys(*overrides):
    return {
        member: job.key
        for member, job in make_plan(*ONE_VERSION, *overrides).fold_evaluations[0].fit_jobs.items()
    }


@pytest.fixture(scope="module")
def default_keys():
    return get_fit_keys()


def test_default_study_has_seven_fits_per_seed():
    assert len(make_plan(*SMALL_DATA, "seeds=3").member_fit_keys) == 21


@pytest.mark.parametrize(
    ("override", "invalidated"),
    [
        ("weights={lstm:0.5,xgboost:0.25}", ""),
        ("threshold=0.6", ""),
        ("backtest.cost_bps=1", ""),
        ("calibration=isotonic", ""),
        ("lstm.dropout=0.1", "lstm"),
        ("lstm.decay_steps=50", "lstm"),
        ("xgboost.max_depth=2", "xgboost"),
        ("resampler.k_neighbors=3", "lstm xgboost lightgbm"),
        ("class_weight=balanced", "lstm xgboost lightgbm"),
        ("data.synthetic.seed=1", "lstm xgboost lightgbm"),
        ("label.horizon=2", "lstm xgboost lightgbm"),
        ("features.drop=[rsi]", "lstm xgboost lightgbm"),
        ("first_seed=1", "lstm xgboost lightgbm"),
    ],
)
def test_setting_invalidates_only_the_dependent_fits(default_keys, override, invalidated):
    keys = get_fit_keys(override)
    assert [name for name in keys if keys[name] != default_keys[name]] == invalidated.split()


def test_library_version_invalidates_its_fits(default_keys, monkeypatch):
    distribution = Path("site/lightgbm-99.dist-info")
    distribution.mkdir(parents=True)
    (distribution / "METADATA").write_text("Name: lightgbm\nVersion: 99\n")
    monkeypatch.syspath_prepend("site")
    jobs._describe_environment.cache_clear()
    keys = get_fit_keys()
    jobs._describe_environment.cache_clear()
    assert [name for name in keys if keys[name] != default_keys[name]] == ["lightgbm"]


def test_fit_key_covers_the_imported_modules():
    (evaluation,) = make_plan(*ONE_VERSION).fold_evaluations
    lstm = evaluation.fit_jobs["lstm"].metadata
    resampling = evaluation.model.resample_job.metadata
    assert {"tsablate.models.lstm.kernel", "tsablate.preprocessing.windows"} <= set(
        jobs.read_snapshot(lstm.module).sources
    )
    assert (
        "tsablate.preprocessing.resampling.neighbours"
        in jobs.read_snapshot(resampling.module).sources
    )


@pytest.mark.slow
@pytest.mark.usefixtures("worker_processes")
def test_editing_user_code_invalidates_the_fit():
    Path("helpers").mkdir()
    Path("my_member.py").write_text(
        "import numpy\n"
        "class Custom:\n"
        "    def fit(self, x, y):\n"
        "        from helpers.numbers import P\n"
        "        self.p = P\n"
        "    def predict_proba(self, x):\n"
        "        return numpy.tile([1 - self.p, self.p], (len(x), 1))\n"
    )
    outcomes = []
    for text in ("P = 0.25", "P = 0.75", "P = 0.75  # a comment"):
        Path("helpers/numbers.py").write_text(text)
        record, finished_jobs = factories.train_study(
            *SMALL_DATA, "version=v2.1", "seeds=1", "workers=1", *CUSTOM_MEMBER
        )
        outcomes.append((record.predictions["p"].iloc[0], bool(finished_jobs)))
    assert outcomes == [(0.25, True), (0.75, True), (0.75, False)]
    assert "custom probabilities are nearly constant" in str(record.manifest.notices)


def test_editing_a_feature_invalidates_the_fits():
    fit_keys = []
    for lag in (1, 2):
        Path("my_feature.py").write_text(f"def f(bars):\n    return bars.high.pct_change({lag})\n")
        fit_keys.append(get_fit_keys("features.extra=[my_feature.f]"))
    assert fit_keys[0]["xgboost"] != fit_keys[1]["xgboost"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (None, "my_member.Custom.*No module named"),
        ("class Custom(:", "my_member.py, line 1"),
        ("class Custom:\n    def fit(self): ...", "predict_proba"),
    ],
)
def test_invalid_member_is_rejected_before_training(code, message):
    if code:
        Path("my_member.py").write_text(code)
    with pytest.raises(ModelError, match=message):
        make_plan(*ONE_VERSION, *CUSTOM_MEMBER)


def test_leaking_feature_is_rejected():
    Path("leaking.py").write_text(
        "def ahead(bars):\n    return bars.close.shift(-1) / bars.close\n"
    )
    with pytest.raises(LeakageError, match=r"leaking\.ahead"):
        make_plan(*ONE_VERSION, "features.extra=[leaking.ahead]")


def test_module_that_shadows_the_standard_library_is_rejected():
    Path("wave.py").write_text("def f(bars):\n    return bars.close\n")
    with pytest.raises(ModelError, match=r"wave\.py"):
        make_plan(*ONE_VERSION, "features.extra=[wave.f]")


def test_member_that_depends_on_other_rows_is_rejected():
    Path("my_member.py").write_text(
        "import numpy\n"
        "class Custom:\n"
        "    def fit(self, x, y): ...\n"
        "    def predict_proba(self, x):\n"
        "        p = 0.5 + 0.1 * numpy.sign(numpy.roll(x[:, 0], -1))\n"
        "        return numpy.c_[1 - p, p]\n"
    )
    (evaluation,) = make_plan(*ONE_VERSION, *CUSTOM_MEMBER).fold_evaluations
    with pytest.raises(LeakageError, match=r"my_member\.Custom"):
        factories.fit_and_predict(evaluation, "custom")
