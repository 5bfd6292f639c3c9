"""An error that stops a study names the setting or the code that caused it."""

import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from factories import SMALL_DATA, SMALL_MODELS, TINY_STUDY, TREES_ONLY, fit_and_predict, make_plan

from tsablate.cli.arguments import main
from tsablate.errors import ModelError

pytestmark = pytest.mark.usefixtures("project")
ONE_VERSION = [*SMALL_DATA, *SMALL_MODELS, "version=v2.3", "seeds=1"]
MEMBER_SOURCE = """
import threading
from sklearn.ensemble import RandomForestClassifier

class Custom:
    def fit(self, x, y):
        self.forest = RandomForestClassifier(20).fit(x, y)
        self.extra = {extra}
    def predict_proba(self, x):
        return self.forest.predict_proba(x)

class CustomWithState(Custom):
    def __getstate__(self):
        return dict(forest=self.forest)
"""


def fit_custom_member(name, extra):
    Path("my_member.py").write_text(MEMBER_SOURCE.format(extra=extra))
    weights = "weights={lstm:0,xgboost:0,lightgbm:0,custom:1}"
    (evaluation,) = make_plan(
        *ONE_VERSION, f"members.custom.target=my_member.{name}", weights
    ).fold_evaluations
    return fit_and_predict(evaluation, "custom")


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("[self]", r"self.extra\[0\]"),
        ("self.predict_proba", "self.extra"),
        ("lambda x: x", "lambda"),
        ("threading.Lock()", "lock"),
    ],
)
def test_unserializable_member_is_rejected(extra, cause):
    with pytest.raises(ModelError, match=f"my_member.Custom .*{cause}"):
        fit_custom_member("Custom", extra)


@pytest.mark.parametrize(
    ("name", "extra"), [("CustomWithState", "self"), ("Custom", "[self.forest] * 2")]
)
def test_member_with_an_excluded_cycle_or_a_shared_attribute_is_serialized(name, extra):
    assert fit_custom_member(name, extra).std() > 0


@pytest.mark.parametrize(
    "override",
    [
        "lightgbm.num_leaves=1000000",
        "lightgbm.row_subsample=1e-9",
        "lightgbm.row_subsample=0.002",
        "xgboost.row_subsample=1e-9",
        "xgboost.column_subsample=1e-60",
        "xgboost.max_depth=3000000000",
        "xgboost.learning_rate=1e300",
        "lstm.l2=1e300",
        "lstm.units=[1000000,8]",
        "lstm.dense_units=[1000000,1000000]",
        "lstm.batch_size=100000000000",
        "cache=notes.txt",
        "cache=notes.txt/fits",
    ],
)
def test_invalid_setting_is_named_before_training(override, capsys):
    Path("notes.txt").write_text("text")
    assert main(["study", *ONE_VERSION, override]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert override.partition("=")[0] in line
    assert [path.name for path in Path().iterdir()] == ["notes.txt"]


def test_maximum_num_leaves_equals_any_sufficient_value():
    probabilities = []
    for leaf_count in (500, 2**17):
        (evaluation,) = make_plan(
            *ONE_VERSION, f"lightgbm.num_leaves={leaf_count}"
        ).fold_evaluations
        probabilities.append(fit_and_predict(evaluation, "lightgbm").tolist())
    assert probabilities[0] == probabilities[1]


def test_unwritable_cache_is_detected_before_training(capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    script = (
        "import resource, sys; from tsablate.cli.arguments import main\n"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, {limits[1]}))\n"
        "sys.dont_write_bytecode = True; sys.exit(main(sys.argv[1:]))"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, "study", *TINY_STUDY, "cache=fits", "tracking=false"],
        capture_output=True,
        text=True,
    )
    assert f"{Path('fits').absolute()}: File too large" in process.stderr
    assert "cache=" in process.stderr
    assert process.returncode == 1
    assert not list(Path("fits").iterdir())


@pytest.mark.usefixtures("worker_processes")
def test_tls_without_certificates_is_rejected(capsys):
    assert (
        main(
            [
                "study",
                *TINY_STUDY,
                "tracking=false",
                "executor=dask",
                "executor.address=tls://127.0.0.1:0",
            ]
        )
        == 2
    )
    assert "certificates" in capsys.readouterr().err


def test_sweep_resumes_with_other_workers_and_another_cache(capsys):
    sweep = ["study", "-m", *ONE_VERSION, *TREES_ONLY, "tracking=false", "backtest.cost_bps=0,5"]
    assert main([*sweep, "workers=1", "out=sweep"]) == 0
    shutil.rmtree("sweep/1")
    assert main([*sweep, "workers=2", "cache=other", f"out={Path('sweep').absolute()}"]) == 0
    assert capsys.readouterr().err.count("finished already") == 1
    assert main([*sweep, "executor=dask", "executor.address=tcp://127.0.0.1:0", "out=sweep"]) == 0
    assert capsys.readouterr().err.count("finished already") == 2
    assert main([*sweep, "threshold=0.6", "out=sweep"]) == 2


@pytest.mark.slow
def test_lstm_fit_suppresses_only_startup_logs():
    overrides = [*ONE_VERSION, "workers=1", "weights={lstm:1,xgboost:0,lightgbm:0}"]
    script = (
        f"import os, sys; sys.path.append({str(Path(__file__).parents[1])!r})\n"
        "import factories\n"
        f"factories.train_study(*{overrides})\n"
        "from tsablate.models.networks import log_suppression\n"
        "with log_suppression.suppress_tensorflow_startup_logs():\n"
        "    os.write(2, b'E0000 a real error\\n')"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "E0000 a real error\n")
