"""A version's metrics do not depend on the other versions, or on their order."""

from pathlib import Path

import factories
import pandas as pd
import pytest

pytestmark = pytest.mark.usefixtures("project")
SMALL = [*factories.SMALL_MODELS[1:], *factories.TREES_ONLY, "seeds=2", "workers=1"]


@pytest.fixture(autouse=True)
def version_files(project):
    Path("conf/version").mkdir(parents=True)
    Path("conf/version/reduced.yaml").write_text("window: 20\nfeatures: {drop: [return_6, rsi]}\n")
    Path("conf/version/long.yaml").write_text("label: {horizon: 24}\n")


def test_version_order_changes_no_value():
    first, second = (
        factories.train_study(
            *factories.SMALL_DATA, *SMALL, f"versions={order}", "comparisons=[[reduced,v2.1]]"
        )[0]
        for order in ("[v2.1,reduced]", "[reduced,v2.1]")
    )
    assert first.manifest.baselines == second.manifest.baselines
    assert first.manifest.baselines["reduced"]["logistic"] == "logistic for reduced"
    for name in ("metrics", "baselines", "comparisons", "baseline_comparisons", "weight_map"):
        actual, expected = (
            getattr(record, name).sort_values("version", kind="stable", ignore_index=True)
            for record in (first, second)
        )
        pd.testing.assert_frame_equal(actual, expected)


def test_unpaired_version_gets_the_same_baseline_in_any_order():
    for order in ("[v2.1,reduced,long]", "[reduced,v2.1,long]", "[long,reduced,v2.1]"):
        config = factories.make_config(f"versions={order}", "comparisons=[[reduced,v2.1]]")
        assert config.comparisons == (("reduced", "v2.1"), ("long", "v2.1"))


def test_longer_horizon_of_another_version_does_not_suppress_an_alert():
    factories.make_bars(1500, best_accuracy=0.73).to_csv("bars.csv")
    features = factories.make_plan(*factories.SMALL_DATA).fold_evaluations[0].prepared_fold.features
    trusted = f"features.trusted=[{','.join(features.names)}]"
    record, _ = factories.train_study("data.path=bars.csv", *SMALL, "versions=[v2.1,long]", trusted)
    alerts = [notice.text for notice in record.manifest.notices if notice.level == "alert"]
    assert any(text.startswith("v2.1 reaches") for text in alerts)
