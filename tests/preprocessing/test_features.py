import factories
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsablate.config.schema import FeatureSettings
from tsablate.errors import DataError, LeakageError, ModelError
from tsablate.preprocessing.causality_checks import check_causality
from tsablate.preprocessing.features import make_features
from tsablate.samples.indicators import BUILT_IN_FUNCTIONS

ALL_FEATURES = FeatureSettings(functions=BUILT_IN_FUNCTIONS)
PRICES = ["open", "high", "low", "close"]
BARS = factories.make_bars(900)


def compute_values(bars):
    features = make_features(bars, ALL_FEATURES)
    return features.values[features.first_row :]


@pytest.fixture
def write_feature(tmp_path, monkeypatch, request):
    """Return a function that writes a feature module, and returns the import path."""
    monkeypatch.chdir(tmp_path)
    module = f"features_{abs(hash(request.node.nodeid))}"

    def write_module(expression):
        (tmp_path / f"{module}.py").write_text(f"def custom(bars):\n    return {expression}\n")
        return f"{module}.custom"

    return write_module


def test_feature_sets_have_the_documented_sizes():
    sizes = {}
    for name in ("default", "mixed", "nominal"):
        features = make_features(BARS, factories.make_version_settings(f"features={name}").features)
        sizes[name] = (len(features.names), sum(features.nominal))
    assert sizes == {"default": (21, 0), "mixed": (24, 3), "nominal": (6, 6)}


@settings(max_examples=10, derandomize=True, deadline=None)
@given(cut=st.integers(251, 890))
def test_changing_every_later_bar_leaves_features_identical(cut):
    changed = BARS.copy()
    changed.iloc[cut + 1 :] = factories.make_bars(900, seed=1).iloc[cut + 1 :].to_numpy() * 3
    assert np.array_equal(compute_values(changed)[: cut - 249], compute_values(BARS)[: cut - 249])


@pytest.mark.parametrize("scale", [1e-10, 1e5])
def test_features_are_invariant_to_the_scale_of_price_and_volume(scale):
    np.testing.assert_allclose(
        compute_values(BARS * scale), compute_values(BARS), rtol=1e-6, atol=1e-9
    )


def test_values_do_not_depend_on_where_the_file_starts():
    late, full_history = compute_values(BARS.iloc[300:]), compute_values(BARS)[300:]
    assert (np.abs(late - full_history).max(axis=0) <= 1e-5 * full_history.std(axis=0)).all()


def test_constant_prices_and_zero_volume_give_finite_values():
    bars = BARS.assign(volume=0.0)
    bars.loc[bars.index[400:600], PRICES] = 101.3
    assert np.isfinite(compute_values(bars)).all()


@pytest.mark.parametrize("target", BUILT_IN_FUNCTIONS)
def test_built_in_features_pass_the_causality_check(target):
    check_causality(target, BARS)


@pytest.mark.parametrize(
    "leak",
    [
        "bars.close.rolling(5, center=True, min_periods=1).mean() / bars.close",
        "bars.close.shift(-1) / bars.close",
        "(bars.close.shift(-1) > bars.close).astype(int)",
        "(bars.close - bars.close.mean()) / bars.close.std()",
        "bars.close / bars.close.max()",
        "bars.volume.rank()",
        "bars.close.groupby(bars.index.date).transform('last') / bars.close",
        "bars.close.shift(-1) * 1e-15",
    ],
)
def test_feature_with_look_ahead_is_named(write_feature, leak):
    with pytest.raises(
        LeakageError, match=r"feature 'custom' of features_\d+\.custom has look-ahead bias"
    ):
        check_causality(write_feature(leak), BARS)


def test_long_warm_up_increases_the_first_row(write_feature):
    target = write_feature("(bars.close / bars.close.rolling(400).mean()).dropna()")
    check_causality(target, BARS)
    features = make_features(
        BARS, FeatureSettings(functions=BUILT_IN_FUNCTIONS[:1], extra=[target])
    )
    assert (features.first_row, features.names[-1]) == (399, "custom")


@pytest.mark.parametrize(
    ("expression", "error_class", "message"),
    [
        ("bars.close.where(bars.close != bars.close.iloc[500])", DataError, "'custom'.*2024-12-15"),
        ("bars.clos", ModelError, "AttributeError"),
        ("bars.close.reset_index(drop=True)", ModelError, "bars' index"),
        ("bars.close.map(lambda _: 'high')", ModelError, "one number per bar"),
    ],
)
def test_invalid_feature_is_reported(write_feature, expression, error_class, message):
    with pytest.raises(error_class, match=message):
        make_features(BARS, FeatureSettings(functions=[write_feature(expression)]))
