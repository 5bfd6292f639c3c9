from dataclasses import replace

import factories
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from imblearn.combine import SMOTEENN
from imblearn.over_sampling import ADASYN, SMOTE

from tsablate.config.schema import ResamplerSettings
from tsablate.errors import ConfigError
from tsablate.preprocessing.resampling import neighbours
from tsablate.preprocessing.resampling.limits import check_resampler
from tsablate.preprocessing.resampling.resamplers import resample_training_rows
from tsablate.preprocessing.windows import TrainingSet

SMOTE_SETTINGS = ResamplerSettings(name="smote")
RESAMPLER_NAMES = ResamplerSettings.model_fields["name"].annotation.__args__


def make_nominal_samples(samples, nominal):
    table = np.where(nominal, samples.table.round(), samples.table)
    return replace(samples, table=table, nominal=nominal)


def make_imbalanced_samples(count):
    samples = factories.make_samples()
    labels = np.zeros_like(samples.labels)
    labels[samples.train[:count]] = 1
    return replace(samples, labels=labels)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 1000),
    share_up=st.sampled_from([0.1, 0.4, 0.7]),
    k=st.integers(1, 7),
    window=st.sampled_from([1, 5, 30]),
)
def test_smote_rows_equal_those_of_imbalanced_learn(seed, share_up, k, window):
    samples = factories.make_samples(window=window, share_up=share_up, seed=seed)
    rows, labels = SMOTE(k_neighbors=k, random_state=seed).fit_resample(
        samples.get_flat_rows(samples.train), samples.labels[samples.train]
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbours, "CHUNK_ROWS", 16)
        actual = resample_training_rows(
            samples, ResamplerSettings(name="smote", k_neighbors=k), seed
        )
    assert np.array_equal(actual.synthetic_rows, rows[len(samples.train) :])
    assert np.array_equal(actual.synthetic_labels, labels[len(samples.train) :])


def test_synthetic_rows_lie_between_minority_training_rows():
    samples = factories.make_samples(share_up=0.2)
    result = resample_training_rows(samples, SMOTE_SETTINGS, 0)
    assert np.isin(result.parents, samples.train).all()
    assert (samples.labels[result.parents] == 1).all()
    parent_rows = np.stack([samples.get_flat_rows(rows) for rows in result.parents.T])
    assert (result.synthetic_rows >= parent_rows.min(axis=0) - 1e-6).all()
    assert (result.synthetic_rows <= parent_rows.max(axis=0) + 1e-6).all()


@pytest.mark.parametrize("name", RESAMPLER_NAMES)
def test_every_resampler_satisfies_the_contract(name):
    samples = factories.make_samples(share_up=0.25, window=2)
    if name in ("smote_nc", "smote_n"):
        samples = make_nominal_samples(samples, (name == "smote_n", True, True))
    resampler = ResamplerSettings(name=name)
    check_resampler(samples, resampler)
    result = resample_training_rows(samples, resampler, 0)
    training = TrainingSet(samples, result, balanced=False)
    assert np.isin(result.real_rows, samples.train).all()
    assert abs(training.labels.mean() - 0.5) < 0.15
    assert len(training.get_last_rows()) == len(training.get_windows(np.arange(len(training))))
    nominal = training.get_last_rows()[:, np.array(samples.nominal)]
    assert np.array_equal(nominal, nominal.round())

    # Rows after the training period have no effect.
    table = samples.table.copy()
    labels = samples.labels.copy()
    table[samples.validation[0] :] = 9
    labels[samples.validation[0] :] = 1
    modified = resample_training_rows(replace(samples, table=table, labels=labels), resampler, 0)
    assert np.array_equal(modified.synthetic_rows, result.synthetic_rows)
    assert np.array_equal(modified.real_rows, result.real_rows)


def test_training_set_equals_the_resampler_output():
    samples = factories.make_samples(share_up=0.25)
    rows, labels = SMOTEENN(smote=SMOTE(random_state=0)).fit_resample(
        samples.get_flat_rows(samples.train), samples.labels[samples.train]
    )
    training = TrainingSet(
        samples, resample_training_rows(samples, ResamplerSettings(name="smote_enn"), 0), False
    )
    windows = training.get_windows(np.arange(len(training))).reshape(len(training), -1)
    actual = np.column_stack([windows, training.get_last_rows(), training.labels])
    assert np.array_equal(np.unique(actual, axis=0), np.unique(np.c_[rows, labels], axis=0))


def test_the_amount_is_a_percentage_of_the_minority():
    result = resample_training_rows(
        make_imbalanced_samples(40), ResamplerSettings(name="smote", amount=200), 0
    )
    assert len(result.synthetic_rows) == 80


def test_five_minority_rows_are_too_few_for_five_neighbours():
    with pytest.raises(ConfigError, match=r"needs 6 training rows .* there are 5"):
        check_resampler(make_imbalanced_samples(5), SMOTE_SETTINGS)
    assert (
        len(resample_training_rows(make_imbalanced_samples(6), SMOTE_SETTINGS, 0).synthetic_rows)
        > 0
    )


def test_equal_classes_get_no_rows():
    samples = make_imbalanced_samples(172)
    samples = replace(samples, train=samples.train[:344])
    result = resample_training_rows(samples, SMOTE_SETTINGS, 0)
    assert len(result.synthetic_rows) == 0
    assert "added no rows" in result.note


def test_adasyn_on_nearly_balanced_classes_returns_a_note():
    result = resample_training_rows(
        make_imbalanced_samples(170), ResamplerSettings(name="adasyn"), 0
    )
    assert "too nearly balanced" in result.note


@pytest.mark.parametrize(("name", "feature_set"), [("smote_nc", "mixed"), ("smote_n", "nominal")])
def test_nominal_resamplers_name_the_required_features(name, feature_set):
    with pytest.raises(ConfigError, match=f"features={feature_set}"):
        check_resampler(factories.make_samples(), ResamplerSettings(name=name))


def test_resampling_over_the_size_limit_is_rejected():
    large = factories.make_samples(count=200_000, features=21, window=90, share_up=0.49)
    check_resampler(large, SMOTE_SETTINGS)
    with pytest.raises(ConfigError, match="size limit"):
        check_resampler(large, ResamplerSettings(name="smote_enn"))


def make_noise_samples(share_up, seed, count=1000):
    samples = factories.make_samples(count=count, features=6, seed=seed)
    up_count = round(share_up * len(samples.train))
    labels = np.zeros_like(samples.labels)
    labels[np.random.default_rng(seed).choice(samples.train, up_count, replace=False)] = 1
    return replace(samples, labels=labels)


@pytest.mark.parametrize(("seed", "count"), [(0, 1000), (1, 1000), (2, 2500)])
def test_adasyn_adds_no_more_rows_than_requested(seed, count):
    samples = make_noise_samples(0.385, seed, count)
    labels = samples.labels[samples.train]
    library_rows, library_labels = ADASYN(random_state=seed).fit_resample(
        samples.get_flat_rows(samples.train), labels
    )
    assert library_labels.mean() > 0.5
    result = resample_training_rows(samples, ResamplerSettings(name="adasyn"), seed)
    assert np.concatenate([labels, result.synthetic_labels]).mean() == 0.5
    assert np.array_equal(result.real_rows, samples.train)
    assert set(map(bytes, result.synthetic_rows)) < set(map(bytes, library_rows[len(labels) :]))
    assert result.note == ""


@pytest.mark.parametrize(
    ("options", "share_up", "expected"),
    [
        ({"name": "smote_enn"}, 0.48, "deleted more than half"),
        ({"name": "smote_enn"}, 0.25, "the larger class"),
        ({"name": "smote", "amount": 200}, 0.45, "the larger class"),
        ({"name": "adasyn"}, 0.432, "less than half of the requested"),
    ],
)
def test_unexpected_class_counts_get_a_note(options, share_up, expected):
    result = resample_training_rows(
        make_noise_samples(share_up, 0), ResamplerSettings(**options), 0
    )
    assert expected in result.note


@pytest.mark.parametrize("name", ["smote", "smote_tomek", "random_over", "random_under"])
def test_balanced_class_counts_get_no_note(name):
    assert (
        resample_training_rows(make_noise_samples(0.15, 0), ResamplerSettings(name=name), 0).note
        == ""
    )


def test_study_warns_when_most_real_rows_are_deleted(project):
    options = ["version=v2.3_smote", "resampler=smote_enn", "seeds=2", "workers=1"]
    with factories.run_jobs_in_process():
        record, _ = factories.train_study(
            *factories.SMALL_DATA, *factories.SMALL_MODELS, *factories.TREES_ONLY, *options
        )
    (notice,) = (notice for notice in record.manifest.notices if "smote_enn" in notice.text)
    assert notice.level == "warning"
    assert "deleted more than half" in notice.text
