import math
from dataclasses import replace

import pytest
from report_records import make_external_record, replace_manifest, replace_result, replace_settings

from tsablate.evaluation.metrics.formatting import format_metric_difference
from tsablate.report.changes import find_resampling_comparisons
from tsablate.report.headline import build_headline
from tsablate.report.post.reference import find_post_comparison, match_post_versions
from tsablate.study.manifest import Notice

SMOTE_PAIR = ("v2.3_smote", "v2.3")
WORSE_RESULT = {"difference": -0.02, "low": -0.031, "high": -0.009, "verdict": "worse"}


def join_headline(record):
    return " ".join(build_headline(record))


def test_default_study_concludes_with_the_smote_comparison(post_study):
    bars = post_study.metrics["test_bars"].iloc[0]
    assert build_headline(replace_result(post_study, *SMOTE_PAIR, "accuracy", **WORSE_RESULT))[
        0
    ] == (
        "SMOTE alone (v2.3_smote against v2.3) made accuracy worse: −2.00 points (95% interval "
        f"−3.10 to −0.90), on a simulated market with a planted signal ({bars} test bars, 2 seeds)."
    )


def test_oversampled_class_is_named(post_study):
    counts = post_study.classes.query("version == 'v2.3_smote'").iloc[0]
    oversampled_class = "up" if counts.up_after > counts.up_before else "down"
    assert f"SMOTE oversampled the {oversampled_class} class" in join_headline(post_study)


def test_comparison_that_removes_smote_is_swapped(post_study):
    record = replace_result(post_study, *SMOTE_PAIR, "accuracy", **WORSE_RESULT)
    record = replace_settings(
        replace_settings(record, "v2.3_smote", use_smote=False), "v2.3", use_smote=True
    )
    assert build_headline(record)[0].startswith(
        "SMOTE alone (v2.3 against v2.3_smote) made accuracy better: +2.00 points (95% interval "
        "+0.90 to +3.10)"
    )


def test_confounded_comparison_is_not_attributed_to_smote(post_study):
    record = replace_settings(post_study, "v2.3_smote", window=30)
    text = join_headline(
        replace_result(record, *SMOTE_PAIR, "accuracy", **WORSE_RESULT, labels_differ=True)
    )
    assert "SMOTE" not in text
    assert "several settings change at once" in text
    assert "the labels differ" in text


def test_smote_takes_precedence_over_another_resampler(post_study):
    base_settings = post_study.manifest.config.versions["v2.1"]
    adasyn = base_settings.resampler.model_copy(update={"name": "adasyn"})
    record = replace_settings(
        post_study, "v2.2", **vars(base_settings) | {"use_smote": True, "resampler": adasyn}
    )
    assert {name for name, _ in find_resampling_comparisons(record)} == {"SMOTE", "ADASYN"}
    assert build_headline(record)[0].startswith("SMOTE alone (v2.3_smote against v2.3)")


def test_another_resampler_is_named_without_the_post_effect(post_study):
    resampler = post_study.manifest.config.versions["v2.3"].resampler
    adasyn = resampler.model_copy(update={"name": "adasyn"})
    text = join_headline(replace_settings(post_study, "v2.3_smote", resampler=adasyn))
    assert text.startswith("ADASYN alone")
    assert "24%" not in text


@pytest.mark.parametrize(
    ("gross", "net", "expected"),
    [
        (0.75, 0.75, "lies inside both intervals, so this study cannot rule out"),
        (0.77, 0.77, "lies below both intervals, so any drop over this test period is smaller."),
        (0.4, 0.4, "lies above both intervals, so the drop over this test period is larger."),
        (0.77, 0.75, "lies below the gross interval and inside the net interval."),
    ],
)
def test_post_effect_is_located_as_a_wealth_ratio(post_study, gross, net, expected):
    record = post_study
    for metric, low in (("gross_return", math.log(gross)), ("total_return", math.log(net))):
        record = replace_result(
            record, *SMOTE_PAIR, metric, difference=low + 0.2, low=low, high=low + 0.4
        )
    assert expected in join_headline(record)


def test_post_versions_are_matched_by_settings(post_study):
    assert match_post_versions(post_study) == {
        name: name for name in ("v2.1", "v2.2", "v2.2.1", "v2.3")
    }
    assert find_post_comparison(post_study, "v2.2", "v2.1").title == "v2.2 against v2.1"
    assert "v2.3" not in match_post_versions(
        replace_settings(post_study, "v2.3", class_weight="balanced")
    )
    assert (
        find_post_comparison(replace_settings(post_study, "v2.2", window=30), "v2.2", "v2.1")
        is None
    )


def test_version_with_the_post_name_takes_precedence_over_variants(post_study):
    manifest = post_study.manifest.model_copy(deep=True)
    versions = manifest.config.versions
    variants = {f"long {name}": versions.pop(name) for name in list(versions)}
    versions |= {
        name: settings.model_copy(update={"window": 30}) for name, settings in variants.items()
    }
    versions["v2.3"] = variants["long v2.3"]
    assert match_post_versions(replace(post_study, manifest=manifest)) == {"v2.3": "v2.3"}


def test_significant_improvement_is_stated_with_its_sign():
    text = join_headline(make_external_record({"old": 0.5, "new": 0.7}))
    assert text.startswith("Going from old to new made accuracy better: +")
    assert "new beats all the baselines on accuracy." in text
    assert "exploratory: better" in text
    assert "post" not in text


def test_lower_log_loss_is_better():
    text = join_headline(make_external_record({"old": 0.5, "new": 0.7}, metric="log_loss"))
    assert text.startswith("Going from old to new made log loss better: −0.0")


def test_equal_versions_are_inconclusive_and_negative_returns_are_stated():
    text = join_headline(make_external_record({"a": 0.5, "b": 0.5}, cost_bps=30))
    assert "changed accuracy by no more than luck can explain" in text
    assert "No version is shown to beat all the baselines" in text
    assert "Every version loses money after costs of 30 bp" in text


def test_multiple_comparisons_are_counted_and_significant_ones_listed():
    conclusion, details, *_ = build_headline(make_external_record({"a": 0.5, "b": 0.5, "c": 0.3}))
    assert "1 of the 2 comparisons shows a difference in accuracy" in conclusion
    assert details.startswith("c against a is worse, −")


@pytest.mark.parametrize("versions", [{"a": 0.5, "b": 0.7}, {"a": 0.5, "b": 0.7, "c": 0.7}])
def test_single_seed_has_a_reason_instead_of_a_verdict(versions):
    text = join_headline(make_external_record(versions, seeds=1))
    assert "verdict on accuracy" in text
    assert "Only one seed" in text
    assert "better" not in text


def test_single_version_is_described_and_an_alert_is_mentioned():
    record = make_external_record({"only": 0.7})
    record = replace_manifest(record, notices=[Notice(level="alert", text="A leak.")])
    conclusion = build_headline(record)[0]
    assert f"accuracy of only is {record.metrics['accuracy'].mean():.2%}" in conclusion
    assert "No two versions are compared. Distrust this" in conclusion


def test_rounding_preserves_a_small_difference():
    assert format_metric_difference(0.00001, "accuracy") == "+0.001 points"
    assert format_metric_difference(math.log(0.999), "total_return") == "×0.999"
    assert format_metric_difference(math.nan, "sharpe") == "n/a"
