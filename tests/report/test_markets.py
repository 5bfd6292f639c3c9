"""The report, the terminal summary and the MLflow run contents of a multi-market study."""

from xml.etree import ElementTree

import factories
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from report_records import (
    make_external_record,
    make_pooled_record,
    make_spike_bars,
    make_trained_record,
    replace_manifest,
    replace_result,
)
from rich.console import Console

from tsablate.report.contents import compose_report
from tsablate.report.document import ReportTable
from tsablate.report.figures import (
    MAX_CURVES_PER_FIGURE,
    build_version_curves,
    plot_curves,
    use_report_style,
)
from tsablate.report.headline import build_conclusion, build_headline, build_run_notes
from tsablate.report.markup import render_markdown
from tsablate.report.sections.setup import format_command
from tsablate.report.terminal import print_summary
from tsablate.study.manifest import Notice
from tsablate.tracking.contents import StudyContents


@pytest.fixture(scope="module")
def eight_markets():
    return make_pooled_record({"old": 0.5, "new": 0.55}, 8)


@pytest.fixture(scope="module")
def many_markets():
    return make_pooled_record({"old": 0.5, "new": 0.5}, 120, bar_count=400, equivalence=0.05)


def build_run_contents(record):
    return StudyContents(record, build_run_notes(record))


def extract_texts(figure):
    return [text for text in ElementTree.fromstring(figure.svg).itertext() if text.strip()]


def compute_differences(record):
    accuracy = record.markets.pivot(index="market", columns="version", values="accuracy")
    return (accuracy["new"] - accuracy["old"]).sort_values(ascending=False, kind="stable")


def test_pooled_conclusion_precedes_a_sorted_forest_plot(eight_markets, capsys):
    expected = compute_differences(eight_markets)
    conclusion, details = build_conclusion(eight_markets)
    assert "made accuracy better" in conclusion
    assert "(8 markets, " in conclusion
    assert details == f"The effect has the same sign in {(expected > 0).sum()} of 8 markets."
    labels = extract_texts(compose_report(eight_markets).figures[0])
    assert [label for label in labels if label in expected] == list(expected.index)
    print_summary(eight_markets, Console())
    output = capsys.readouterr().out
    lines = [line.split() for line in output.splitlines() if line.startswith("M0")]
    assert [line[:2] for line in lines] == [
        [name, f"{100 * x:+.2f}"] for name, x in expected.items()
    ]
    assert output.index("made accuracy better") < output.index("Pooled")
    assert "Trading figures are the portfolio's" in output


def test_many_markets_are_truncated_in_the_report_and_terminal(many_markets, capsys):
    document = compose_report(many_markets)
    expected = compute_differences(many_markets)
    assert {expected.index[0], expected.index[-1], "118 more"} <= set(
        extract_texts(document.figures[0])
    )
    tables = [
        block
        for blocks in document.sections.values()
        for block in blocks
        if isinstance(block, ReportTable)
    ]
    assert max(len(table.rows) for table in tables) == 50
    print_summary(many_markets, Console())
    assert len(capsys.readouterr().out.splitlines()) < 60


def test_equivalent_verdict_appears_in_every_output(many_markets):
    assert "left accuracy equivalent" in build_headline(many_markets)[0]
    document = compose_report(many_markets)
    assert "| **equivalent**" in render_markdown(document)
    assert any(", equivalent; same sign" in text for text in extract_texts(document.figures[0]))
    version_run = build_run_contents(many_markets).build_version_run("new")
    assert version_run.tags["verdict"].startswith("equivalent against old")
    three_versions = make_pooled_record(dict.fromkeys("abc", 0.5), 8, equivalence=0.3)
    assert "all 2 comparisons are decided as equivalent" in build_headline(three_versions)[0]


def test_inconclusive_verdict_states_the_required_sample_and_next_study(post_study):
    record = make_external_record({"a": 0.5, "b": 0.5})
    _, required_sample, next_study = build_conclusion(record)
    assert "To decide it would take about" in required_sample
    assert record.verdicts.comparisons[0].primary.reason.endswith(required_sample)
    assert next_study.startswith("One market rarely decides")
    inconclusive = replace_result(
        post_study, "v2.3_smote", "v2.3", "accuracy", verdict="inconclusive"
    )
    assert "tsablate study data.markets=" in build_conclusion(inconclusive)[-1]
    assert "rarely" not in " ".join(build_conclusion(make_pooled_record({"a": 0.5, "b": 0.5}, 6)))


def test_bankrupt_and_excluded_markets_are_named():
    markets = {"A": factories.make_bars(400, 0.5, 0), "B": factories.make_bars(400, 0.5, 1)}
    markets["SPIKE"] = make_spike_bars(seed=2)
    record = make_external_record({"right": 0.6, "wrong": 0.0}, markets=markets)
    record = replace_manifest(record, left_out={"TINY": "too few training rows"})
    assert "Left out of the study: TINY." in build_conclusion(record)[1]
    assert "in SPIKE" in next(
        text for text in build_headline(record) if "ratio of final wealth" in text
    )
    text = render_markdown(compose_report(record))
    assert "| TINY | too few training rows |" in text
    assert "in SPIKE" in text[text.index("† What these figures leave out") :].split("\n\n")[1]


def test_best_version_is_annotated_in_the_baseline_table(eight_markets):
    assert "The best version, new, has" in " ".join(build_headline(eight_markets))
    blocks = compose_report(eight_markets).sections["Versions and baselines"]
    table = next(block for block in blocks if isinstance(block, ReportTable))
    annotations = {row[0].text: row[0].detail for row in table.cells}
    baselines = dict.fromkeys(eight_markets.baselines["version"], "baseline")
    assert annotations == {"old": "", "new": "best accuracy", **baselines}


def test_absolute_paths_are_reduced_to_file_names(eight_markets):
    command = ["tsablate", "study", "data.markets=[/home/me/a b/x.csv,C:\\me\\y.csv]", "d=in/z.csv"]
    assert format_command(command) == "tsablate study 'data.markets=[x.csv,y.csv]' d=in/z.csv"
    notices = [Notice(level="warning", text="/home/me/x.csv lacks 1/2 of BTC/USDT.")]
    text = render_markdown(
        compose_report(replace_manifest(eight_markets, command=command, notices=notices))
    )
    assert "/home" not in text
    assert "x.csv lacks 1/2 of BTC/USDT." in text


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 15), min_size=1, max_size=16))
def test_distinct_curves_have_unique_styles_and_identical_ones_merge(eight_markets, slopes):
    rows = [(f"v{index}", x, slope * x) for index, slope in enumerate(slopes) for x in (0, 1)]
    table = pd.DataFrame(rows, columns=["version", "x", "y"])
    curves = build_version_curves(eight_markets.manifest, table, "x", "y")
    with use_report_style():
        figures = plot_curves("name", "Title", curves)
    legends = [
        [text for text in extract_texts(figure) if text.startswith("v")] for figure in figures
    ]
    assert sum(map(len, legends)) == len(set(slopes))
    assert max(map(len, legends)) <= MAX_CURVES_PER_FIGURE


def test_mlflow_gets_a_market_table_and_a_constant_metric_count(eight_markets, many_markets):
    def count_points(record):
        contents = build_run_contents(record)
        runs = [
            contents.build_study_run(),
            contents.build_version_run("new"),
            *contents.build_seed_runs("new"),
        ]
        return [len(run.metrics) for run in runs]

    assert count_points(eight_markets) == count_points(many_markets)
    table = build_run_contents(many_markets).build_market_table("new").set_index("market")
    np.testing.assert_allclose(
        table["accuracy against old"], compute_differences(many_markets).sort_index()
    )


def test_mlflow_description_keeps_alerts_when_truncated(eight_markets):
    notices = [Notice(level="note", text="word " * 900)] * 9 + [Notice(level="alert", text="Leak")]
    record = replace_manifest(eight_markets, notices=notices)
    description = build_run_contents(record).build_study_run().tags["mlflow.note.content"]
    assert "**Alert:** Leak" in description
    assert "are after costs" in description


def test_separate_and_shared_fits_are_plotted_and_logged_once(tmp_path):
    overrides = ["data.synthetic.markets=3", "weights={lstm:0,xgboost:0,lightgbm:1}", "seeds=1"]
    record = make_trained_record(tmp_path, *overrides, "factors.pooling=[separate,shared]")
    document = compose_report(record)
    (learning_figure,) = (
        figure for figure in document.figures if figure.name.startswith("learning")
    )
    assert set(record.manifest.versions) <= set(extract_texts(learning_figure))
    assert f"only those of {record.markets['market'].min()}." in render_markdown(document)
    for version in record.manifest.versions:
        points = next(build_run_contents(record).build_seed_runs(version)).metrics
        assert len({(point.key, point.step) for point in points}) == len(points)
        assert {"curve/lightgbm/train_loss", "classes/up_before"} <= {point.key for point in points}
