"""The LSTM's kernel, inference and training, compared with Keras."""

import subprocess
import sys
from functools import cache, partial

import factories
import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from tsablate.models.lstm.adapter import LstmAdapter
from tsablate.preprocessing.windows import TrainingSet, gather_windows

SAMPLES = factories.make_samples()
# The full-size network.
WINDOW = 90
FEATURE_COUNT = 21
DROPOUT = 0.4
L2 = 0.01


@pytest.fixture(scope="module", autouse=True)
def _configure_tensorflow():
    import tsablate.models.networks.runtime  # noqa: F401


def make_settings(**changes):
    small = {"units": (8, 4), "dense_units": (8, 4), "learning_rate": 0.01, "max_epochs": 3}
    return factories.make_version_settings().lstm.model_copy(update=small | changes)


def fit_lstm(training, seed=0, **changes):
    return LstmAdapter(make_settings(**changes)).fit(training, seed)


def predict_test_rows(fit):
    return SAMPLES.predict_test_rows(LstmAdapter(make_settings()), fit)


@pytest.fixture(scope="module")
def early_stopped_fit():
    return fit_lstm(TrainingSet(SAMPLES, None, False), max_epochs=200, patience=2)


@cache
def build_full_size_network():
    from tsablate.models.lstm.training import build_network

    defaults = factories.make_version_settings().lstm
    settings = defaults.model_copy(update={"dropout": DROPOUT, "l2": L2})
    network = build_network(settings, WINDOW, FEATURE_COUNT, seed=3)
    generator = np.random.default_rng(0)
    network.set_weights([w + generator.normal(0, 0.05, w.shape) for w in network.get_weights()])
    return network, settings


def compute_keras_gradients(network, windows, labels, loss_weights, masks):
    import keras
    import tensorflow as tf

    cross_entropy = keras.losses.BinaryCrossentropy(from_logits=True, reduction="sum")
    label_count = labels.shape[1]

    # One trace serves every prefix length, since each trace of an LSTM's gradient takes a second.
    @tf.function(input_signature=[tf.TensorSpec((), tf.int32)])
    def compute_label_gradients(index):
        bar_count = WINDOW - label_count + 1 + index  # a label must depend on no later bar
        with tf.GradientTape() as tape:
            hidden = network.get_layer("lstm_1")(windows) * masks[0]
            hidden = network.get_layer("lstm_2")(hidden[:, :bar_count])
            hidden *= tf.gather(masks[1], index, axis=1)
            hidden = tf.concat([hidden, tf.gather(windows, bar_count - 1, axis=1)], 1)
            for name in ("dense_1", "dense_2", "logit"):
                hidden = network.get_layer(name)(hidden)
            y_true = tf.gather(labels, index, axis=1)[:, None]
            loss = cross_entropy(y_true, hidden, tf.gather(loss_weights, index, axis=1))
            objective = loss + sum(network.losses) / label_count
        return loss, tape.gradient(objective, network.trainable_variables)

    losses, gradients = zip(*map(compute_label_gradients, range(label_count)), strict=True)
    return float(sum(losses)), [sum(terms) for terms in zip(*gradients, strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("label_count", "batch_size", "kernel_options"),
    [(1, 32, [True]), (8, 9, [True, False])],
    ids=["batch_last", "units_last_and_unfused"],
)
def test_gradients_equal_those_of_keras_layers(label_count, batch_size, kernel_options):
    import tensorflow as tf

    from tsablate.models.lstm.training import LstmLearner

    network, settings = build_full_size_network()
    learners = [LstmLearner(network, label_count, 1.0, is_fused) for is_fused in kernel_options]
    learners[0].reset_state(network.get_weights(), settings, seed=0)
    generator = np.random.default_rng(1)
    windows = generator.normal(size=(batch_size, WINDOW, FEATURE_COUNT)).astype(np.float32)
    labels = generator.integers(2, size=(batch_size, label_count)).astype(np.float32)
    loss_weights = (generator.integers(3, size=labels.shape) / 64).astype(np.float32)
    noise = learners[0].draw_noise(batch_size)
    scales = ((noise.T >= DROPOUT * 2**16) / (1 - DROPOUT)).astype(np.float32)
    masks = [
        scales[:, : WINDOW * 64].reshape(-1, WINDOW, 64),
        scales[:, WINDOW * 64 :].reshape(-1, label_count, 32),
    ]
    assert np.mean(masks[0] == 0) == pytest.approx(DROPOUT, abs=0.01)
    expected_loss, expected_gradients = compute_keras_gradients(
        network, windows, labels, loss_weights, masks
    )

    for learner, is_fused in zip(learners, kernel_options, strict=True):
        step = partial(learner.compute_gradients, learner.build_recurrences(batch_size))
        compiled_step = tf.function(step, jit_compile=is_fused, autograph=False)
        # The second call starts with the activations of the first in its buffers.
        for _ in range(2):
            loss, gradients = compiled_step(
                windows, labels.ravel(), loss_weights.ravel(), noise, DROPOUT, L2
            )
            assert float(loss) == pytest.approx(expected_loss, abs=1e-6)
            for actual, expected in zip(gradients, expected_gradients, strict=True):
                assert np.abs(actual - expected).max() < 2e-5 * np.abs(expected).max()


def test_numpy_inference_equals_keras_for_any_subset_of_rows(tmp_path):
    network, settings = build_full_size_network()
    network.save(tmp_path / "lstm.keras")
    predict = LstmAdapter(settings).load((tmp_path / "lstm.keras").read_bytes())
    generator = np.random.default_rng(2)
    table = generator.normal(size=(700, FEATURE_COUNT)).astype(np.float32)
    rows = np.arange(WINDOW - 1, 700)
    p = predict(table, rows)
    np.testing.assert_allclose(p, network(gather_windows(table, rows, WINDOW))[:, 0], atol=1e-6)
    for indices in ([-1], np.arange(7, 300), generator.permutation(len(rows))[:45], []):
        np.testing.assert_allclose(predict(table, rows[indices]), p[indices], atol=1e-6)


@pytest.mark.slow
def test_training_equals_keras_fit_on_the_same_batches():
    """Cover Adam, gradient clipping, L2, the schedule, class weights and a short last batch."""
    import keras

    from tsablate.models.lstm.training import build_network

    settings = make_settings(
        dropout=0, l2=0.01, schedule="cosine", decay_steps=8, max_epochs=1, labels_per_pass=1
    )
    training = TrainingSet(SAMPLES, None, balanced=True)
    fit = LstmAdapter(settings).fit(training, seed=1)

    network = build_network(settings, SAMPLES.window, 3, seed=1)
    schedule = keras.optimizers.schedules.CosineDecay(0.01, 8, alpha=1e-5)
    optimizer = keras.optimizers.Adam(schedule, clipnorm=1.0)
    network.compile(optimizer, "binary_crossentropy", run_eagerly=True)
    order = np.random.default_rng([1, 2]).permutation(len(training))
    assert len(order) % 64
    network.fit(
        training.get_windows(order),
        training.labels[order],
        sample_weight=training.weights[order],
        batch_size=64,
        shuffle=False,
        verbose=0,
    )
    expected = network(SAMPLES.get_windows(SAMPLES.test))[:, 0]
    np.testing.assert_allclose(predict_test_rows(fit), expected, atol=1e-5)
    assert fit.final_learning_rate == pytest.approx(float(schedule(5)))


@pytest.mark.parametrize("row_count", [500, 1500])
def test_unset_decay_steps_span_all_epochs(row_count):
    training = TrainingSet(factories.make_samples(count=row_count), None, balanced=False)
    step_count = 3 * -(-len(training) // 64)
    implicit = fit_lstm(training, schedule="cosine", labels_per_pass=1, decay_steps=None)
    explicit = fit_lstm(training, schedule="cosine", labels_per_pass=1, decay_steps=step_count)
    assert np.array_equal(implicit.curve, explicit.curve)
    assert implicit.final_learning_rate < 0.02 * make_settings().learning_rate


@pytest.mark.slow
def test_fit_is_accurate_reproducible_and_restores_the_best_epoch(early_stopped_fit):
    training = TrainingSet(SAMPLES, None, balanced=False)
    other_seed_fit = fit_lstm(training, seed=1, max_epochs=200, patience=2)
    same_seed_fit = fit_lstm(training, seed=0, max_epochs=200, patience=2)
    p = predict_test_rows(early_stopped_fit)
    assert np.array_equal(p, predict_test_rows(same_seed_fit))
    assert not np.array_equal(p, predict_test_rows(other_seed_fit))
    assert roc_auc_score(SAMPLES.labels[SAMPLES.test], p) > 0.75  # by chance, 0.5 ± 0.07
    assert len(early_stopped_fit.curve) == early_stopped_fit.best_step + 2
    validation_loss = log_loss(SAMPLES.labels[SAMPLES.validation], early_stopped_fit.p_validation)
    assert validation_loss == pytest.approx(early_stopped_fit.curve[:, 1].min(), abs=1e-5)


@pytest.mark.slow
def test_saved_model_loads_in_keras_without_tsablate(early_stopped_fit, tmp_path):
    (tmp_path / "lstm.keras").write_bytes(early_stopped_fit.model)
    np.save(tmp_path / "x.npy", SAMPLES.get_windows(SAMPLES.test))
    script = (
        "import keras, numpy, os, sys\n"
        "numpy.save('p.npy', keras.models.load_model('lstm.keras')(numpy.load('x.npy')))\n"
        "assert 'tsablate' not in sys.modules\n"
        "os._exit(0)"  # TensorFlow's finalisation is slow
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
    actual = np.load(tmp_path / "p.npy")[:, 0]
    np.testing.assert_allclose(actual, predict_test_rows(early_stopped_fit), atol=1e-6)


def test_inference_does_not_import_tensorflow(early_stopped_fit):
    script = (
        "import numpy, sys\n"
        "from tsablate.models.lstm.adapter import LstmAdapter\n"
        "predict = LstmAdapter(None).load(sys.stdin.buffer.read())\n"
        "predict(numpy.ones((9, 3), 'f'), numpy.array([8]))\n"
        "assert not {'tensorflow', 'keras'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], input=early_stopped_fit.model, check=True)
