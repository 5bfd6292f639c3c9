"""Commands reject unknown keys before they act, and change only files that tsablate wrote."""

import shutil
import tarfile
from pathlib import Path

import factories
import numpy as np
import pytest

from tsablate.cli.arguments import main
from tsablate.storage.study_directory import reserve_output_directory

pytestmark = pytest.mark.usefixtures("project")
STORED_STUDY = Path(__file__).parents[1] / "storage" / "format-1.tar.xz"


def write_cache_entry(directory, key="a" * 32):
    path = Path(directory, f"{key}.npz")
    path.parent.mkdir(exist_ok=True)
    np.savez(path, key=key, empty=False, p=np.zeros(1000))
    return path


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def study_directory(project):
    with tarfile.open(STORED_STUDY) as archive:
        for member in archive:
            if member.isfile() and member.name.removeprefix("./").startswith("study/"):
                Path(member.name).parent.mkdir(parents=True, exist_ok=True)
                with Path(member.name).open("wb") as file:
                    shutil.copyfileobj(archive.extractfile(member), file)
    return Path("study")


@pytest.mark.parametrize(
    "command",
    [
        ["cache", "--clear"],
        ["study", "tracking=false"],
        ["study", "--cfg", "job"],
        ["run", "version=v2.3", "tracking=false"],
        ["inspect", "prices.csv"],
        ["compare", "prices.csv", "predictions.csv"],
        ["confirm", "study", "prices.csv"],
        ["predict", "study", "prices.csv", "--version=plain", "--out=signals.csv"],
        ["reproduce", "study"],
        ["fetch", "--source=no-such-source", "BTC/USDT"],
    ],
    ids=" ".join,
)
def test_an_unknown_key_is_rejected_before_any_file_changes(command, study_directory, capsys):
    write_cache_entry(".tsablate-cache")
    files_before = read_files()
    assert main([*command, "cahce=old"]) == 2
    assert "cahce" in capsys.readouterr().err
    assert read_files() == files_before


@pytest.mark.parametrize("argument", ["out=old", "data.path=old", "experiment=misspelt"])
def test_cache_rejects_arguments_that_select_no_cache(argument):
    entry = write_cache_entry(".tsablate-cache")
    Path("experiments").mkdir()
    Path("experiments/misspelt.yaml").write_text("versions: [v2.3]\ncahce: old")
    assert main(["cache", argument, "--clear"]) == 2
    assert entry.exists()


def test_clearing_deletes_only_the_entries_of_the_selected_cache():
    default_entry = write_cache_entry(".tsablate-cache")
    write_cache_entry("old")
    truncated_entry = write_cache_entry("old", "b" * 32)
    truncated_entry.write_bytes(truncated_entry.read_bytes()[:600])
    user_file = Path("old", "c" * 32 + ".npz")
    np.savez(user_file, key="embeddings", values=np.ones(3))
    assert main(["cache", "cache=old", "--clear"]) == 0
    assert set(read_files()) == {default_entry, user_file}


@pytest.mark.parametrize("name", ["report.md", "report.html", "figures/cost.svg"])
def test_report_does_not_overwrite_a_user_file(name, study_directory, capsys):
    path = study_directory / name
    path.write_text("Notes on this tsablate study")
    files_before = read_files()
    assert main(["report", "study"]) == 2
    assert str(path) in capsys.readouterr().err
    assert read_files() == files_before


def test_report_replaces_an_earlier_or_truncated_report(study_directory):
    path = study_directory / "report.md"
    assert main(["report", "study"]) == 0
    expected = path.read_bytes()
    path.write_bytes(expected[:100])
    assert main(["report", "study"]) == 0
    assert path.read_bytes() == expected


@pytest.mark.parametrize("out", ["notes", "notes/a.txt", "notes/a.txt/b", "."])
def test_out_does_not_overwrite_a_user_file(out, capsys):
    Path("notes").mkdir()
    Path("notes/a.txt").write_text("notes")
    assert main(["study", *factories.TINY_STUDY, "tracking=false", f"out={out}"]) == 2
    assert f"out={out}" in capsys.readouterr().err
    assert read_files() == {Path("notes/a.txt"): b"notes"}


@pytest.mark.parametrize("argument", ["workerss=1", "executors=dask", "data.pth=prices.csv"])
def test_reproduce_rejects_a_misspelt_key(argument, study_directory, capsys):
    assert main(["reproduce", "study", argument]) == 2
    assert argument.partition("=")[0] in capsys.readouterr().err


def test_out_does_not_overwrite_a_file_created_during_the_study():
    with reserve_output_directory("results", "study") as output_directory:
        (output_directory.staging_path / "manifest.json").write_text("{}")
        Path("results").write_text("notes")
        with pytest.raises(OSError, match="out=results"):
            output_directory.finalize_directory()
    assert Path("results").read_text() == "notes"
