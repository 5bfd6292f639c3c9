import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from report_records import make_external_record, make_spike_bars, make_trained_record

from tsablate.api.report import rebuild_report
from tsablate.errors import StorageError
from tsablate.report.changes import format_setting
from tsablate.report.headline import build_headline, build_run_notes
from tsablate.report.writing import write_report
from tsablate.storage.study_directory import read_record, write_record
from tsablate.study.analysis.equity import downsample_curves
from tsablate.tracking.contents import StudyContents

SPECIAL_NAMES = ["<script>alert(1)</script>", "_a|b* $x^$ [c](d) `e` &amp;", "한국어 버전"]
EXPERIMENT = """
primary_metric: balanced_accuracy
members:
  linear: {target: sklearn.linear_model.LogisticRegression}
weights: {lstm: 0, xgboost: 0, lightgbm: 0.5, linear: 0.5}
factors:
  label.horizon: [1, 2]
  use_smote: [false, true]
"""


def read_report_files(directory):
    paths = [*directory.glob("report.*"), *directory.glob("figures/*")]
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def read_markdown(directory):
    return (directory / "report.md").read_text(encoding="utf-8")


def find_row(text, prefix):
    line = next(line for line in text.splitlines() if line.startswith(f"| {prefix}"))
    return [cell.strip() for cell in line.strip("|").split("|")]


@pytest.fixture(scope="module")
def special_names_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("special_names")
    record = make_external_record(dict(zip(SPECIAL_NAMES, (0.5, 0.55, 0.45), strict=True)))
    write_record(record, directory)
    write_report(record, directory)
    return directory


@pytest.fixture(scope="module")
def factorial_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("factorial")
    factors = ("use_smote", "tune_threshold", "balance_prior")
    overrides = [f"factors.{name}=[false,true]" for name in factors]
    overrides += ["factors.calibration=[none,sigmoid]", "weights={lstm:0,xgboost:0,lightgbm:1}"]
    record = replace(
        make_trained_record(directory / "cache", *overrides, "seeds=2"), folder=directory
    )
    write_report(record, directory)
    return record


@pytest.mark.slow
def test_version_groups_are_named_by_their_common_levels(factorial_study):
    text = read_markdown(factorial_study.folder)
    assert "| the 8 versions with use_smote=true | lightgbm |" in text
    assert "| every version | 0 |" in text
    versions = factorial_study.manifest.versions[:3]
    assert factorial_study.manifest.format_group_name(versions) == ", ".join(versions)


@pytest.mark.slow
def test_mlflow_gets_the_factorial_effects(factorial_study):
    run = StudyContents(factorial_study, build_run_notes(factorial_study)).build_study_run()
    effects = factorial_study.effects.query("primary")
    verdicts = {key: text for key, text in run.tags.items() if key.startswith("verdict/")}
    assert list(verdicts.values()) == effects["verdict"].tolist()
    assert "verdict/use_smote x tune_threshold" in verdicts
    metrics = {point.key: point.value for point in run.metrics}
    assert metrics["use_smote true vs false/accuracy_low"] == effects["low"].iloc[0]
    assert run.tags["mlflow.note.content"].count("\n- ") == 10


@pytest.mark.slow
def test_rebuilt_report_is_identical_and_imports_no_training_library(post_study, tmp_path):
    directory = tmp_path / "moved"
    shutil.copytree(
        post_study.folder, directory, ignore=shutil.ignore_patterns("report.*", "figures")
    )
    script = (
        "import sys; from tsablate.cli.arguments import main;"
        "assert main(['report', sys.argv[1]]) == 0;"
        "assert not {'tensorflow', 'keras', 'mlflow', 'matplotlib.pyplot'} & set(sys.modules)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, directory], capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert read_report_files(directory) == read_report_files(post_study.folder)
    assert not list(directory.glob(".*"))


def test_failed_rebuild_keeps_the_old_report(special_names_directory, tmp_path):
    directory = shutil.copytree(special_names_directory, tmp_path / "copy")
    write_record(replace(read_record(directory), calibration=pd.DataFrame()), directory)
    with pytest.raises(StorageError, match="missing a table"):
        rebuild_report(directory)
    assert read_report_files(directory) == read_report_files(special_names_directory)
    assert not list(directory.glob(".*"))


def test_default_report_compares_the_post_with_the_study(post_study):
    text = read_markdown(post_study.folder)
    means = post_study.metrics.groupby("version")["accuracy"].mean()
    expected = [f"{means[name]:.2%}" for name in ("v2.1", "v2.2", "v2.2.1", "v2.3")]
    assert find_row(text, "Accuracy, here")[1:] == expected
    assert find_row(text, "Return, the post")[1:] == [
        "+32,687%",
        "+24,806%",
        "not given",
        "+37,970%",
    ]
    assert (
        "Several settings at once: use_smote false → true" in find_row(text, "v2.2 against v2.1")[0]
    )
    results = post_study.comparisons.query("version == 'v2.2'").set_index("metric")
    for column, metric, post_effect in (
        (1, "accuracy", -0.0026),
        (3, "total_return", np.log(24_906 / 32_787)),
    ):
        position = ("below", "inside", "above")[
            np.searchsorted(results.loc[metric, ["low", "high"]], post_effect)
        ]
        assert find_row(text, "The post's own step")[column].startswith(f"**{position}**")
    flipped = post_study.flips.query("version == 'v2.2.1'")["flipped"].item()
    for phrase in (
        "(simulated data)",
        "from other, unpublished data",
        "Both parents are training rows, so no test data leaks.",
        f"flips {flipped:.1f} calls",
        "v2.3_prior shifts its probabilities",
        "Rate reached",
        "the best baseline",
        "With 2 seeds every interval is very wide",
    ):
        assert phrase in text


def test_figures_are_small_and_linked_and_contain_no_absolute_path(post_study):
    files = read_report_files(post_study.folder)
    sizes = {name: len(data) for name, data in files.items() if name.endswith(".svg")}
    links = re.findall(r"\]\((figures/.*?)\)", read_markdown(post_study.folder))
    assert sorted(links) == sorted(sizes)
    assert max(sizes.values()) < 150_000
    assert sum(sizes.values()) < 600_000
    assert not any(os.fsencode(post_study.folder.parent) in data for data in files.values())
    assert format_setting(["/home/me/mine.py:signal"]) == "[mine.py:signal]"


def test_names_are_escaped_in_markdown_and_figures(special_names_directory):
    tokens = MarkdownIt("commonmark").enable("table").parse(read_markdown(special_names_directory))
    inline = [child for token in tokens for child in token.children or []]
    assert set(SPECIAL_NAMES) <= {child.content for child in inline if child.type == "text"}
    assert not {"html_inline", "link_open", "code_inline", "em_open"} & {
        child.type for child in inline
    }
    assert set(SPECIAL_NAMES) <= set(
        ElementTree.parse(special_names_directory / "figures/cost.svg").getroot().itertext()
    )
    assert "tsablate compare 'my bars.csv' p.csv" in read_markdown(special_names_directory)
    assert "## Beside the post" not in read_markdown(special_names_directory)


@pytest.mark.slow
def test_factorial_walk_forward_with_two_labels_and_a_user_member(project):
    (project / "experiments").mkdir()
    (project / "experiments/mine.yaml").write_text(EXPERIMENT)
    overrides = ("experiment=mine", "split=walk_forward", "split.folds=2", "seeds=2")
    record = make_trained_record(project / "cache", *overrides)
    write_report(record, project)
    text = read_markdown(project)
    effect = record.effects.query("primary and effect == 'use_smote: true vs false'").iloc[0]
    conclusion = build_headline(record)[0]
    assert conclusion.startswith("SMOTE averaged over the other factors")
    assert f"{100 * effect.difference:+.2f} points" in conclusion.replace("−", "-")
    assert "in 2 folds" in conclusion
    assert "SMOTE alone" not in text
    predictions = record.baseline_predictions
    logistic = predictions[predictions["version"].str.startswith("logistic")].iloc[0]
    counts = record.classes.iloc[0]
    share_up = counts["up_before"] / (counts["up_before"] + counts["down_before"])
    assert logistic["threshold"] == pytest.approx(share_up)
    assert "the best baseline" not in text  # the baselines differ by label
    assert "label.horizon 1 → 2" in find_row(text, "label.horizon: 2 vs 1")[0]
    assert "interaction" in find_row(text, "label.horizon × use_smote")[0]
    assert "## Folds" in text
    assert "| linear |" in text


@pytest.mark.filterwarnings("error")
def test_bankrupt_single_version_gets_a_report(tmp_path):
    record = make_external_record({"always wrong": 0.0}, seeds=1, markets={"m": make_spike_bars()})
    write_report(record, tmp_path)
    assert "the mean return over seeds is −100.0%" in read_markdown(tmp_path)
    assert "## Verdicts" not in read_markdown(tmp_path)


def test_downsampling_preserves_a_single_bar_minimum():
    times = pd.date_range("2020-01-01", periods=470_000, freq="min", tz="UTC")
    equity = pd.DataFrame(1.0, index=times, columns=[0, 1])
    equity.iloc[123_457, 1] = 0.2
    equity.iloc[-1] = 1.5
    table = downsample_curves(equity, bucket_count=100)
    assert len(table) <= 303
    assert (table["low"].min(), table["mean"].min(), table["mean"].iloc[-1]) == (0.2, 0.6, 1.5)


def test_stored_curves_end_at_the_stored_returns(post_study):
    means = post_study.metrics.groupby("version")[["total_return", "gross_return"]].mean()
    curves = post_study.equity.groupby(["figure", "account", "version"])
    by_cost = post_study.costs.set_index(["cost_bps", "version"])["total_return"].sort_index()
    for account, cost, metric in (("net", 5, "total_return"), ("gross", 0, "gross_return")):
        np.testing.assert_allclose(curves["mean"].last()["equity", account] - 1, means[metric])
        np.testing.assert_allclose(by_cost[cost], means[metric])
    max_drawdowns = post_study.metrics.groupby("version")["max_drawdown"].max()
    np.testing.assert_allclose(-curves["low"].min()["drawdown", "net"], max_drawdowns)


@pytest.mark.slow
def test_html_makes_no_requests_logs_no_errors_and_fits_narrow_screens(
    post_study, factorial_study, special_names_directory
):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None and os.environ.get("CI") != "true":
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    events = []
    request_urls = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(event))
        page.on("request", lambda request: request_urls.append(request.url))
        for directory in (post_study.folder, factorial_study.folder, special_names_directory):
            page.set_viewport_size({"width": 1280, "height": 800})
            page.goto((directory / "report.html").as_uri())
            assert page.locator("img").first.bounding_box()["y"] < 700
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            page.set_viewport_size({"width": 360, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
            hash_row = page.locator("tr", has_text="SHA-256").bounding_box()
            assert hash_row["x"] + hash_row["width"] <= 360
            page.emulate_media(media="print")
            page.set_viewport_size({"width": 700, "height": 1000})  # A4 without its margins
            assert page.evaluate("document.documentElement.scrollWidth") <= 700
            page.emulate_media(media="screen")
        assert set(SPECIAL_NAMES) <= set(page.locator("td").all_inner_texts())
        assert page.locator("script").count() == 1  # the navigation script
    assert events == []
    assert {url.partition(":")[0] for url in request_urls} <= {"file", "data"}
