"""The examples of the tutorial and the README run in order, with small models."""

import contextlib
import fnmatch
import re
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import factories
import pandas as pd
import pytest
from omegaconf import OmegaConf

from tsablate.cli.arguments import main
from tsablate.study.record import TABLES

REPOSITORY = Path(__file__).parents[2]
# The README's example reads the price files that the tutorial writes.
PAGES = (REPOSITORY / "docs" / "tutorial.md", REPOSITORY / "README.md")
OUTPUT_FILES_PAGE = REPOSITORY / "docs" / "reference" / "output-files.md"
COMPARISON_COMMANDS = ("study", "confirm", "compare")

pytestmark = pytest.mark.slow


def iter_examples():
    """Yield each Python block as text, and each tsablate command as a tuple of arguments."""
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            yield code
        elif language in ("sh", "bash"):
            for command in re.split(r"\n|&&", code.replace("\\\n", " ")):
                arguments = shlex.split(command, comments=True)
                if arguments and Path(arguments[0]).name == "tsablate":
                    yield tuple(arguments[1:])


EXAMPLES = list(dict.fromkeys(iter_examples()))  # a command on both pages runs once


def write_small_defaults():
    """Override the built-in configs with one small member, two folds and two versions."""
    Path("conf/split").mkdir(parents=True)
    Path("experiments").mkdir()
    overrides = [*factories.SMALL_MODELS, "seeds=1", "workers=1", "tracking=false"]
    defaults = OmegaConf.from_dotlist(overrides)
    defaults.weights = {"lstm": 0, "xgboost": 0, "lightgbm": 1}
    OmegaConf.save(defaults, "conf/config.yaml")
    OmegaConf.save({"validation": 0.1, "test": 0.2, "folds": 2}, "conf/split/walk_forward.yaml")
    OmegaConf.save({"versions": ["v2.3", "v2.3_smote"], "tracking": True}, "experiments/post.yaml")


def assert_ui_responds(arguments):
    command = [sys.executable, "-m", "tsablate", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            with urlopen(url, timeout=60) as response:
                assert b"mlflow" in response.read().lower()
        finally:
            process.kill()


@pytest.fixture(scope="module")
def study_directories(tmp_path_factory):
    """Run every example, and return the study directories that they wrote."""
    directory = tmp_path_factory.mktemp("tutorial")
    with contextlib.chdir(directory), factories.run_jobs_in_process():
        write_small_defaults()
        for example in EXAMPLES:
            if isinstance(example, str):
                exec(example, {})
            elif example[0] == "ui":
                assert_ui_responds(example)
            elif example[0] == "fetch":
                pytest.fail("fetch would call a live service: use tests/local_exchange.py")
            elif example[0] in COMPARISON_COMMANDS and Path("mlruns").exists():
                # An MLflow worker takes seconds to start, and the UI needs only one study.
                assert main([*example, "tracking=false"]) == 0, example
            else:
                assert main(list(example)) == 0, example
    manifests = directory.rglob("manifest.json")
    return [path.parent for path in manifests if "mlruns" not in path.relative_to(directory).parts]


def test_every_comparison_example_writes_verdicts_and_a_report(study_directories):
    comparison_examples = [
        example
        for example in EXAMPLES
        if "run_study(" in example or example[0] in COMPARISON_COMMANDS
    ]
    assert len(study_directories) == len(comparison_examples) > 0
    for directory in study_directories:
        primary_rows = pd.read_csv(directory / "comparisons.csv").query("primary")
        assert len(primary_rows) > 0
        assert primary_rows["verdict"].notna().all()
        assert (directory / "report.html").exists()


def test_every_output_file_column_and_figure_is_documented(study_directories, post_study):
    output_names = {name + schema.suffix for name, schema in TABLES.items()}
    output_names |= {column for schema in TABLES.values() for column in schema.columns}
    for directory in (*study_directories, post_study.folder):
        for path in directory.iterdir():
            output_names.add(f"{path.name}/" if path.is_dir() else path.name)
        output_names |= {f"figures/{path.name}" for path in directory.glob("figures/*")}
        for path in directory.glob("*.csv"):
            output_names |= set(pd.read_csv(path, nrows=0))
        for path in directory.glob("*.parquet"):
            output_names |= set(pd.read_parquet(path))
    for name in re.findall(r"`([^`]+)`", OUTPUT_FILES_PAGE.read_text("utf-8")):
        pattern = re.sub(r"MEMBER|METRIC", "*", name).replace("-N", "-[0-9]*")
        output_names -= set(fnmatch.filter(output_names, pattern))
    assert output_names == set()
