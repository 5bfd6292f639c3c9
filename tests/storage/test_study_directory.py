import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from tsablate.errors import StorageError
from tsablate.storage.study_directory import (
    read_manifest,
    read_record,
    reserve_output_directory,
    write_record,
)


@pytest.mark.parametrize("name", ["=1+1", "-x", "'quoted", "2.10", "NA", '한국, "어"'])
def test_names_are_escaped_in_csv_and_round_trip(post_study, tmp_path, name):
    metrics = post_study.metrics.assign(version=name)
    write_record(replace(post_study, metrics=metrics), tmp_path)
    cell = pd.read_csv(tmp_path / "metrics.csv", dtype=str, keep_default_na=False)["version"][0]
    assert cell[0] not in "=+-@"
    pd.testing.assert_frame_equal(read_record(tmp_path).metrics, metrics, check_exact=True)


def test_record_is_immutable_and_requires_its_columns(post_study):
    with pytest.raises(AttributeError):
        post_study.folder = None
    with pytest.raises(ValueError, match="frozen"):
        post_study.manifest.notices = []
    with pytest.raises(ValueError, match=r"fits .*best_step"):
        replace(post_study, fits=post_study.fits.drop(columns="best_step"))


def test_newer_format_is_rejected(post_study, tmp_path):
    manifest = json.loads((post_study.folder / "manifest.json").read_text("utf-8"))
    (tmp_path / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(StorageError, match="newer tsablate"):
        read_manifest(tmp_path)


def test_reserved_directory_is_locked_and_appears_only_when_finalized(project):
    with reserve_output_directory("out", "name") as first:
        with (
            pytest.raises(StorageError, match="out=out"),
            reserve_output_directory("out", "name"),
        ):
            pass
        (first.staging_path / "file").touch()
        assert not Path("out").exists()
        first.finalize_directory()
    assert [str(path) for path in sorted(Path().rglob("*"))] == ["out", "out/file"]


def test_staging_files_of_a_killed_study_are_removed(project):
    with reserve_output_directory(None, "a/b") as killed:
        (killed.staging_path / "file").touch()
        shutil.copytree("outputs", "stale")
    with reserve_output_directory("stale/next", "name"):
        pass
    assert not list(Path("stale").iterdir())


def test_finalize_merges_into_a_directory_that_is_no_longer_empty(project):
    Path("out").mkdir()
    with reserve_output_directory("out", "name") as destination:
        (destination.staging_path / "manifest.json").touch()
        Path("out/log").touch()
        destination.finalize_directory()
    assert {path.name for path in Path("out").iterdir()} == {"log", "manifest.json"}
