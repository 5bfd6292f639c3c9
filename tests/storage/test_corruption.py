"""A corrupt or missing file raises an error that names it."""

import errno
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from factories import TINY_STUDY, run_jobs_in_process
from stored_studies import extract_archive

import tsablate
from tsablate.checksums import CorruptFileError
from tsablate.cli.arguments import main
from tsablate.errors import DataError
from tsablate.serving.forecaster import Forecaster
from tsablate.storage.migrations.model_files import read_legacy_model
from tsablate.storage.models import open_models
from tsablate.storage.study_directory import read_record
from tsablate.tracking.pyfunc_model import EnsembleModel


@pytest.fixture
def current_study(post_study, project):
    return Path(shutil.copytree(post_study.folder, "study"))


@pytest.fixture
def format_1_study(project):
    extract_archive(1, project)
    return Path("study")


def truncate_half(data):
    return data[: len(data) // 2]


def drop_last_line(data):
    return b"".join(data.splitlines(keepends=True)[:-1])


def replace_digit(data, after=rb""):
    offset = re.search(after + rb"\D*\d", data).end() - 1
    return data[:offset] + (b"2" if data[offset] == ord("1") else b"1") + data[offset + 1 :]


def assert_corruption_detected(path, corrupt, read):
    original = path.read_bytes()
    path.write_bytes(corrupt(original))
    with pytest.raises(CorruptFileError, match=re.escape(str(path))):
        read()
    path.write_bytes(original)


@pytest.mark.parametrize("corrupt", [truncate_half, drop_last_line, replace_digit])
def test_every_table_and_model_is_verified(current_study, corrupt):
    tables = [
        *current_study.glob("*.csv"),
        *current_study.glob("*.parquet"),
        current_study / "manifest.json",
    ]
    assert len(tables) > 15
    for path in tables:
        assert_corruption_detected(path, corrupt, lambda: read_record(current_study))
    forecaster = tsablate.load_forecaster(current_study, "v2.3")
    forecaster.export_models(Path("logged"))
    for name in [
        *forecaster.saved_version.member_files,
        "forecasters.json",
        open_models(current_study / "models").version_files["v2.3", 0],
    ]:
        assert_corruption_detected(
            current_study / "models" / name,
            corrupt,
            lambda: tsablate.load_forecaster(current_study, "v2.3"),
        )
    for name in [*forecaster.saved_version.member_files, "forecasters.json", "forecaster-0.json"]:
        assert_corruption_detected(
            Path("logged", name), corrupt, lambda: EnsembleModel(Path("logged"))
        )


def test_missing_table_is_named_and_the_report_is_unchanged(current_study, capsys):
    report = (current_study / "report.html").read_bytes()
    (current_study / "flips.csv").unlink()
    assert main(["report", "study"]) == 2
    assert re.search(r"flips\.csv .*missing", capsys.readouterr().err)
    assert (current_study / "report.html").read_bytes() == report


def test_crlf_line_endings_are_accepted(current_study, post_study):
    for path in [
        *current_study.rglob("*.csv"),
        *current_study.rglob("*.json"),
        *current_study.rglob("*.txt"),
    ]:
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    pd.testing.assert_frame_equal(read_record(current_study).metrics, post_study.metrics)
    actual, expected = (
        tsablate.load_forecaster(directory, "v2.3").predict(post_study.bars, latest_only=True)
        for directory in (current_study, post_study.folder)
    )
    pd.testing.assert_frame_equal(actual, expected)


def test_user_code_is_verified_before_it_runs(project, capsys):
    Path("mine.py").write_text("def wick(bars):\n    return bars.high / bars.close - 1\n")
    overrides = ["features.extra=[mine.wick]", "tracking=false", "out=s"]
    with run_jobs_in_process():
        study = tsablate.run_study([*TINY_STUDY, *overrides])
    tsablate.load_forecaster("s", "v2.3", trust_code=True).export_models(Path("logged"))
    assert_corruption_detected(
        Path("logged/code/mine.py"), replace_digit, lambda: EnsembleModel(Path("logged"))
    )
    study.bars.to_csv("prices.csv")
    shutil.rmtree("s/models/code")
    for arguments in (["predict", "s", "prices.csv", "--version", "v2.3"], ["reproduce", "s"]):
        assert main([*arguments, "--trust-code"]) == 2
        assert re.search(r"mine\.py .*missing", capsys.readouterr().err)


@pytest.mark.parametrize("file", ["forecasters.json", "report.html"])
def test_full_disk_names_the_setting_and_leaves_no_directory(project, monkeypatch, capsys, file):
    write_text = Path.write_text

    def write_or_fail(path, *arguments, **options):
        if path.name == file:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_text(path, *arguments, **options)

    monkeypatch.setattr(Path, "write_text", write_or_fail)
    with run_jobs_in_process():
        assert main(["study", *TINY_STUDY, "tracking=false", "out=results/v2.3"]) == 1
    assert f"cannot write out={Path('results/v2.3')}: No space left" in capsys.readouterr().err
    assert not list(Path("results").iterdir())


def test_format_1_tables_are_validated_against_each_other(format_1_study):
    assert read_record(format_1_study).manifest.format_version == 1
    for path in [*format_1_study.glob("*.csv"), *format_1_study.glob("*.parquet")]:
        assert_corruption_detected(
            path, lambda data: data[:-2], lambda: read_record(format_1_study)
        )
    names = "metrics folds baselines comparisons baseline_comparisons members fits classes"
    for name in names.split():
        assert_corruption_detected(
            format_1_study / f"{name}.csv", drop_last_line, lambda: read_record(format_1_study)
        )
    accuracy = rb"\nplain,0,0\."
    assert_corruption_detected(
        format_1_study / "metrics.csv",
        lambda data: replace_digit(data, accuracy),
        lambda: read_record(format_1_study),
    )


def test_format_1_models_must_reproduce_their_test_predictions(format_1_study):
    bars = pd.read_parquet(format_1_study / "bars.parquet")
    (market,) = Forecaster(
        open_models(format_1_study / "models"), "plain"
    ).saved_version.markets.values()
    members = market.folds[-1].members

    def predict_latest():
        return tsablate.load_forecaster(format_1_study, "plain").predict(bars, latest_only=True)

    lightgbm = format_1_study / "models" / members["lightgbm"]
    index = format_1_study / "models" / "forecasters.json"
    assert_corruption_detected(
        lightgbm, lambda data: replace_digit(data, rb"leaf_value=-?0\."), predict_latest
    )
    assert_corruption_detected(
        index, lambda data: data.replace(b'"threshold":0.5', b'"threshold":0.6'), predict_latest
    )
    for file in members.values():
        assert_corruption_detected(format_1_study / "models" / file, truncate_half, predict_latest)
    with pytest.raises(DataError, match=r"500 hours.*1 hour"):
        Forecaster(open_models(format_1_study / "models"), "plain").predict(
            bars.drop(bars.index[-510:-11])
        )


def test_corrupt_format_1_lightgbm_file_is_rejected_before_loading(format_1_study):
    path = min(format_1_study.glob("models/lightgbm-*"))
    random = np.random.default_rng(0)
    assert read_legacy_model(path) == path.read_bytes()
    corruptions = [
        lambda data, offset=offset: data[:offset]
        for offset in random.integers(path.stat().st_size, size=50)
    ]
    for field in (b"tree_sizes", b"num_leaves", b"left_child", b"right_child", b"max_feature_idx"):
        corruptions.append(lambda data, field=field: replace_digit(data, field))
    for corrupt in corruptions:
        assert_corruption_detected(path, corrupt, lambda: read_legacy_model(path))


def test_format_1_model_without_bars_rejects_irregular_spacing(format_1_study):
    bars = pd.read_parquet(format_1_study / "bars.parquet")
    forecaster = Forecaster(
        open_models(Path(shutil.copytree(format_1_study / "models", "logged"))), "plain"
    )
    assert forecaster.predict(bars[bars.index.day_of_week < 5], latest_only=True)["p"].item() > 0
    for rows, message in (
        (np.r_[:590, 1089:1100], "500 hours"),
        (np.r_[:900, 900:1100:4], "4 hours"),
    ):
        with pytest.raises(DataError, match=message):
            forecaster.predict(bars.iloc[rows])
