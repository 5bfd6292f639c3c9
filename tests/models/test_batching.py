from dataclasses import replace
from itertools import islice

import factories
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsablate.models.networks.batching import get_labels_per_pass, iter_shuffled_epochs
from tsablate.preprocessing.windows import ResamplingResult, TrainingSet

FIRST_SYNTHETIC_ID = 1000


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    labels_per_pass=st.integers(1, 16),
    batch_size=st.sampled_from([16, 50, 64]),
    synthetic_count=st.sampled_from([0, 3, 300]),
    copy_counts=st.sampled_from([[1], [0, 1], [1, 1, 1, 4], [0, 0, 1, 2]]),
    seed=st.integers(0, 99),
)
def test_epoch_has_each_label_once_aligned_with_its_bar(
    labels_per_pass, batch_size, synthetic_count, copy_counts, seed
):
    generator = np.random.default_rng(seed)
    samples = factories.make_samples(count=900, window=20)
    samples.table[:, 0] = np.arange(900)  # the first feature identifies the row
    samples = replace(samples, train=np.delete(samples.train, [100, 300, 301, 305]))
    repeats = generator.choice(copy_counts, len(samples.train))
    real_rows = generator.permutation(samples.train.repeat(repeats))
    synthetic_ids = FIRST_SYNTHETIC_ID + np.arange(synthetic_count, dtype="f")
    synthetic_rows = np.repeat(synthetic_ids[:, None], samples.flat_width, axis=1)
    resampled = ResamplingResult(
        real_rows, synthetic_rows, np.ones(synthetic_count, "f"), np.empty((0, 2), int)
    )
    training = TrainingSet(samples, resampled, balanced=True)

    batches = list(next(iter_shuffled_epochs(training, batch_size, labels_per_pass, seed)))

    step_count = -(-len(training) // batch_size)
    assert step_count <= len(batches) <= 1.01 * step_count + 1
    training_rows = set(samples.train)
    actual = []
    for batch in batches:
        assert 0 < len(batch.windows) <= batch.max_window_count
        row_ids = batch.windows[:, -labels_per_pass:, 0].astype(int)
        has_label = batch.loss_weights > 0
        weights = batch.loss_weights[has_label] * batch.expected_label_count
        actual += zip(row_ids[has_label], batch.labels[has_label], weights, strict=True)
        for ids in map(np.compress, has_label, row_ids):
            assert ids[0] >= FIRST_SYNTHETIC_ID or training_rows >= set(range(ids[0], ids[-1]))
    expected = zip([*real_rows, *synthetic_ids], training.labels, training.weights, strict=True)
    np.testing.assert_allclose(sorted(actual), sorted(expected), rtol=1e-6)
    assert sum(batch.expected_label_count for batch in batches) == pytest.approx(len(training))
    assert len({round(b.expected_label_count / len(b.windows), 9) for b in batches}) == 1


def test_batch_of_64_labels_has_8_windows_with_a_new_offset_each_epoch():
    samples = factories.make_samples(count=5000, window=30)
    samples.table[:, 0] = np.arange(5000)
    offsets = set()
    for epoch in islice(iter_shuffled_epochs(TrainingSet(samples, None, False), 64, 8, seed=0), 6):
        batches = list(epoch)
        assert {batch.max_window_count for batch in batches} == {8}
        offsets.add(int(np.median(batches[0].windows[:, -1, 0] % 8)))
    assert len(offsets) > 2


@pytest.mark.parametrize(
    ("configured", "window", "batch_size", "expected"),
    [(16, 90, 64, 16), (8, 8, 64, 3), (8, 90, 4, 4)],
)
def test_labels_per_pass_is_limited_by_window_and_batch(configured, window, batch_size, expected):
    changes = {"labels_per_pass": configured, "batch_size": batch_size}
    lstm_settings = factories.make_version_settings().lstm.model_copy(update=changes)
    assert get_labels_per_pass(lstm_settings, window) == expected
