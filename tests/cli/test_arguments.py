"""The parser, the help text, error reporting, and the modules that a command imports."""

import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import factories
import pytest
import yaml
from factories import POST_STUDY, SMALL_DATA, SMALL_MODELS, TREES_ONLY

from tsablate.cli.arguments import main

pytestmark = pytest.mark.usefixtures("project")


def run_in_subprocess(*commands):
    """Run ``commands`` in one new interpreter. Return its imported modules and standard error."""
    script = (
        "import contextlib, sys\n"
        "from tsablate.cli.arguments import main\n"
        f"for command in {commands!r}:\n"
        "    with contextlib.suppress(SystemExit):\n"
        "        assert main(command) == 0\n"
        "print('MODULES', *sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return set(process.stdout.partition("MODULES")[2].split()), process.stderr


def test_help_imports_no_heavy_library():
    modules, _ = run_in_subprocess(["--help"])
    assert not modules & {"pandas", "numpy", "hydra", "pydantic", "rich"}


@pytest.mark.slow
def test_mlflow_is_not_imported_without_tracking():
    settings = [*SMALL_DATA, *SMALL_MODELS, *TREES_ONLY, "seeds=1", "workers=1", "version=v2.3"]
    files = ["sweep/0/bars.parquet", "sweep/0/predictions.parquet"]
    modules, _ = run_in_subprocess(
        ["run", "-m", *settings, "out=sweep", "tracking=false"],
        ["compare", *files, "out=comparison", "tracking=false"],
    )
    assert "mlflow" not in modules
    assert Path("comparison/report.html").exists()
    assert not Path("mlruns").exists()


@pytest.mark.slow
def test_changing_weights_threshold_and_costs_trains_nothing(post_study):
    changes = ["versions=[v2.1,v2.3]", "weights={lstm:0.5,xgboost:0.25}", "threshold=0.52"]
    changes += ["backtest.cost_bps=1", "tracking=false"]  # tracking would start a loky worker
    cache = f"cache={post_study.folder.parent / '.tsablate-cache'}"
    modules, stderr = run_in_subprocess(["study", *POST_STUDY, *changes, cache])
    assert "8 cached, 0 to train" in stderr
    assert not modules & {"tensorflow", "keras", "xgboost", "lightgbm", "imblearn", "loky"}
    assert {path.name for path in Path().iterdir()} == {"outputs"}


@pytest.mark.parametrize(("argv", "exit_status"), [(["cache"], 0), (["run"], 2)])
def test_main_restores_the_sigterm_handler(argv, exit_status):
    original_handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        assert main(argv) == exit_status
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGTERM, original_handler)


def test_version_flag_prints_the_project_version(capsys):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"tsablate {project['project']['version']}\n"


@pytest.mark.parametrize("argv", [["--help"], ["run", "--help", "--config-dir=other"]])
def test_help_lists_user_config_options(argv, capsys):
    for name in ("conf/split/custom.yaml", "experiments/e.yml", "other/data/extra.yaml"):
        Path(name).parent.mkdir(parents=True)
        Path(name).touch()
    with pytest.raises(SystemExit):
        main(argv)
    output = " ".join(capsys.readouterr().out.split())
    assert "split= custom, holdout, walk_forward" in output
    assert "experiment= alternatives, e," in output
    assert ("data= extra," in output) == ("run" in argv)


@pytest.mark.parametrize(
    ("flags", "alternative"),
    [
        (["--info"], "--dry-run"),
        (["-cn", "x"], "experiment="),
        (["--config-name=x"], "experiment="),
    ],
)
def test_unsupported_hydra_flag_names_its_alternative(flags, alternative, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["study", *flags])
    assert alternative in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("flags", ["--cfg job", "--cfg all --resolve", "-c job --config-path ."])
def test_flags_are_accepted_between_settings(flags, capsys):
    assert main(["study", "seeds=2", *flags.split(), "data.decimal=,", "version=v2.1"]) == 0
    settings = yaml.safe_load(capsys.readouterr().out)
    assert (settings["seeds"], settings["data"]["decimal"]) == (2, ",")


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        (["run"], "version="),
        (["study", "version=v2.1", "data.path=absent.csv"], "absent.csv"),
        (["study", "data.path=short.csv"], "too few bars"),
        (["study", "short.csv"], "data.path=short.csv"),
        (["study", "experiment=experiments/post.yaml"], "Did you mean post?"),
        (["study", "version=v2.1", "out=finished"], "a finished study"),
        (["study", "version=v2.1", "out=short.csv"], "out=short.csv"),
        (["compare", "short.csv", "invalid.csv", "out=short.csv/a/b"], "short.csv is a file"),
        (["compare", "short.csv", "invalid.csv", "predictions.adjusted=all"], "'predictions.adj"),
        (["study", "--cfg", "hydra"], "--cfg job"),
        (["study", "version=v2.1", "out=."], "out=. "),
        (["study", "-m", "version=v2.1", "seeds=1,0"], "seeds=0"),
        (["inspect", "short.csv", "data.timzone=UTC"], "'data.timezone'"),
        (["compare", "short.csv", "invalid.csv"], "invalid.csv: row 3 of the predictions: time"),
        (["predict", ".", "short.csv"], "no manifest.json"),
        (["report", "finished"], "finished/manifest.json is"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(argv, expected, capsys):
    factories.make_bars(400).to_csv("short.csv")
    rows = ["time,version,p", "2024-12-30 10:00,a,0.5", "2030-01-01 10:00,a,0.5"]
    Path("invalid.csv").write_text("\n".join(rows) + "\n")
    Path("finished").mkdir()
    Path("finished/manifest.json").touch()
    paths_before = set(Path().rglob("*"))
    assert main(argv) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected in line
    assert set(Path().rglob("*")) == paths_before


@pytest.mark.parametrize("position", [None, 0, 1, 2, 3])
def test_debug_prints_the_traceback_with_its_causes(position, capsys):
    arguments = ["inspect", "prices.csv", "data.pth=x"]
    if position is not None:
        arguments.insert(position, "--debug")
    assert main(arguments) == 2
    stderr = capsys.readouterr().err
    assert "data.pth" in stderr.splitlines()[-1]
    for text in ("Traceback", 'validation.py", line', "ValidationError"):
        assert (text in stderr) == (position is not None)
