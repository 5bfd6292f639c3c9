import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from tracking_support import SMALL_MODEL_COUNT, check_store, copy_store, log_study

from tsablate.tracking.store import locate_store, open_store


@pytest.fixture
def original(small_study, project):
    """Create a directory with a store, and copy only its database to the working directory."""
    directory = project / "original"
    copy_store(small_study, directory)
    with chdir(directory):
        check_store()
    Path("mlruns").mkdir()
    shutil.copy(directory / "mlruns" / "mlflow.db", "mlruns")
    return directory


def get_artifact_uris():
    """Return the latest study's artifact URI, and those of all models."""
    with open_store(locate_store()) as store:
        models = store.client.search_logged_models([store.experiment_id])
        study_uri = store.find_latest_study().info.artifact_uri
    return study_uri, [model.artifact_location for model in models]


def count_uris_under(directory, *uris):
    return sum(uri.startswith(f"{(directory / 'mlruns').as_uri()}/") for uri in uris)


def test_copied_database_refers_to_the_original_artifacts(original, small_study, tmp_path_factory):
    download_directory = tmp_path_factory.mktemp("download")
    with open_store(locate_store()) as store:
        run_id = store.find_latest_study().info.run_id
        report = store.client.download_artifacts(run_id, "report.html", str(download_directory))
    assert Path(report).read_bytes() == (small_study.folder / "report.html").read_bytes()
    _, model_uris = get_artifact_uris()
    assert count_uris_under(original, *model_uris) == SMALL_MODEL_COUNT


def test_new_runs_do_not_modify_the_original_store(original, small_study, project):
    original_paths = set(original.rglob("*"))
    log_study(small_study, shutil.copytree(small_study.folder, project / "study"))
    assert set(original.rglob("*")) == original_paths
    study_uri, model_uris = get_artifact_uris()
    assert count_uris_under(project, study_uri) == 1
    assert count_uris_under(project, *model_uris) == SMALL_MODEL_COUNT
    assert count_uris_under(original, *model_uris) == SMALL_MODEL_COUNT


def test_temporarily_unavailable_artifacts_keep_their_uris(original, project):
    original.rename(project / "unmounted")
    study_uri, model_uris = get_artifact_uris()
    assert count_uris_under(original, study_uri, *model_uris) == 1 + SMALL_MODEL_COUNT


@pytest.mark.parametrize("corrupt_file", [Path.unlink, lambda path: path.write_bytes(b"truncated")])
def test_run_is_relocated_once_all_its_files_are_copied(original, project, corrupt_file):
    def copy_artifacts():
        shutil.copytree(original / "mlruns" / "tsablate", "mlruns/tsablate", dirs_exist_ok=True)

    check_store()
    copy_artifacts()
    corrupt_file(next(project.glob("mlruns/tsablate/*/artifacts/report.html")))
    study_uri, model_uris = get_artifact_uris()
    assert count_uris_under(original, study_uri) == 1
    assert count_uris_under(project, *model_uris) == SMALL_MODEL_COUNT
    copy_artifacts()
    study_uri, _ = get_artifact_uris()
    assert count_uris_under(project, study_uri) == 1
