"""The published studies open, and match the commands in publish.sh."""

import os
import re
import subprocess
from pathlib import Path

import factories
import pytest

from tsablate.storage.study_directory import read_manifest, read_table

RESULTS = Path(__file__).parents[2] / "experiments" / "results"
SCRIPT = RESULTS.with_name("publish.sh")


@pytest.mark.parametrize("name", sorted(directory.name for directory in RESULTS.iterdir()))
def test_published_study_opens_and_has_the_settings_of_its_command(name, project):
    directory = RESULTS / name
    manifest = read_manifest(directory)
    config = factories.make_config(*manifest.command[2:], "label.ties=down")
    assert config.versions == manifest.config.versions
    assert len(read_table(directory, "metrics")) == len(manifest.versions) * len(manifest.seeds)
    figures = re.findall(r"figures/[\w.-]+", (directory / "report.md").read_text("utf-8"))
    assert figures
    assert all((directory / figure).exists() for figure in figures)


def test_script_runs_the_commands_of_the_published_studies(tmp_path):
    recorder = tmp_path / "tsablate"
    recorder.write_text(
        '#!/bin/sh\necho "$@"\nfor last; do :; done\n'
        'mkdir -p "${last#out=}" && cd "${last#out=}"\n'
        "touch report.md figures manifest.json a.csv"
    )
    recorder.chmod(0o755)
    path = {"PATH": f"{tmp_path}{os.pathsep}{os.defpath}"}
    output = subprocess.check_output(["sh", SCRIPT], cwd=tmp_path, env=path, text=True)
    stored = [" ".join(read_manifest(directory).command[1:]) for directory in RESULTS.iterdir()]
    assert sorted(line.partition(" out=")[0] for line in output.splitlines()) == sorted(stored)


def test_published_studies_contain_no_bars_or_models():
    suffixes = {path.suffix for path in RESULTS.rglob("*") if path.is_file()}
    assert suffixes == {".md", ".svg", ".csv", ".json"}
    assert {path.name for path in RESULTS.rglob("*.json")} == {"manifest.json"}
