"""Build, train, check, serialise and load a user's Keras model."""

import importlib
import re
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit

from tsablate.arrays import Float32Array, IntArray
from tsablate.config.schema import NetworkSettings
from tsablate.errors import InputError, ModelError
from tsablate.execution.user_code.source_code import load_object
from tsablate.models.networks.batching import Batch
from tsablate.models.networks.runtime import keras, serialize_network, tf
from tsablate.models.networks.training_loop import train_network
from tsablate.models.protocol import FitResult, Predictor
from tsablate.models.user_model import PROBABILITY_TOLERANCE, check_row_independence
from tsablate.preprocessing.windows import TrainingSet, gather_windows

WindowShape = tuple[int, int]  # bars, features
ROWS_PER_CALL = 256
OUTPUT_LAYER_HINT = 'end it with Dense(1, activation="sigmoid")'
_SERIALIZATION_HINT = (
    "Use no Lambda layer, define each custom layer at the top level of the function's module, and "
    "give it a get_config that returns all its arguments"
)
_MAX_MESSAGE_WORDS = 40
_EPSILON = 1e-7  # the clipping margin of probabilities, so that the log odds are finite


def build_user_network(settings: NetworkSettings, shape: WindowShape, seed: int) -> Any:
    """Call the user's function, and wrap its model so that the saved file records ``shape``.

    Raises
    ------
    ModelError
        If the result is not a trainable Keras model from one window to one value.
    """
    target = settings.network
    factory = load_object(target)
    keras.utils.set_random_seed(seed)
    model = factory(shape, **settings.params)
    if not isinstance(model, keras.Model):
        raise ModelError(f"{target} must return a keras.Model, not {type(model).__name__}")
    windows = keras.Input(shape)
    try:
        output = model(windows)
    except Exception as error:
        raise ModelError(
            f"{target} does not accept windows of shape {shape}, which is (bars, features): "
            f"begin it with keras.Input(shape). {summarize_keras_error(error)}"
        ) from error
    output_shape = getattr(output, "shape", "several outputs")
    if output_shape not in ((None, 1), (None,)):
        raise ModelError(
            f"{target} returns {output_shape}, but must return (None, 1), one probability per "
            f"window: reduce the time axis, and {OUTPUT_LAYER_HINT}"
        )
    if not model.trainable_variables:
        raise ModelError(f"{target} has no trainable weights")
    return keras.Model(windows, output)


class KerasLearner:
    """Minimises the log loss plus the network's regularisation losses with a compiled Adam step."""

    labels_per_pass = 1

    def __init__(self, network: Any, settings: NetworkSettings) -> None:
        self.network = network
        self.predict = make_predictor(network, settings.network)
        self._optimizer = keras.optimizers.Adam(clipnorm=settings.clipnorm)
        self._optimizer.build(network.trainable_variables)
        # Keras resets this to False, with a warning, where XLA cannot compile the network: on a
        # GPU, recurrent layers run on cuDNN, and ops are deterministic.
        with warnings.catch_warnings(action="ignore"):
            network.jit_compile = settings.xla
        self._step_function = tf.function(self._apply_gradients, jit_compile=network.jit_compile)
        self._compiled_steps: dict[int, Any] = {}  # by padded batch size

    def train_batch(self, batch: Batch, learning_rate: float) -> float:
        """Apply one Adam step, and return the weighted log loss without regularisation."""
        # A short batch is padded with copies of its rows, with a loss weight of zero. Rows of zeros
        # would bias the statistics of batch normalisation.
        padded_size = batch.max_window_count
        padded_indices = np.arange(padded_size)
        indices = padded_indices % len(batch.windows)
        loss_weights = batch.loss_weights[indices, 0] * (padded_indices == indices)
        arrays = (batch.windows[indices], batch.labels[indices, 0], loss_weights)
        tensors = [tf.constant(array) for array in (*arrays, np.float32(learning_rate))]
        if padded_size not in self._compiled_steps:
            self._compiled_steps[padded_size] = self._step_function.get_concrete_function(*tensors)
        return float(self._compiled_steps[padded_size](*tensors))

    def predict_logits(self, table: Float32Array, rows: IntArray) -> Float32Array:
        """Return the log odds of up for the window that ends at each of ``rows``."""
        return np.asarray(logit(self.predict(table, rows).clip(_EPSILON, 1 - _EPSILON)))

    def _apply_gradients(
        self, windows: Any, labels: Any, loss_weights: Any, learning_rate: Any
    ) -> Any:
        with tf.GradientTape() as tape:
            p = self.network(windows, training=True)
            # Keras uses the logits of a final sigmoid, so saturation does not zero the gradient.
            losses = keras.ops.binary_crossentropy(tf.reshape(labels, p.shape), p)
            log_loss = tf.reduce_sum(loss_weights * tf.reshape(losses, [-1]))
            objective = log_loss + sum(map(tf.reduce_sum, self.network.losses))
        self._optimizer.learning_rate = learning_rate
        self._optimizer.apply(tape.gradient(objective, self.network.trainable_variables))
        return log_loss


def fit_network(training: TrainingSet, settings: NetworkSettings, seed: int) -> FitResult:
    """Build and train the user's network, and verify its predictions after serialisation."""
    samples = training.samples
    target = settings.network
    network = build_user_network(settings, (samples.window, samples.table.shape[1]), seed)
    learner = KerasLearner(network, settings)
    result = train_network(learner, training, settings, seed, target, "Reduce its learning_rate")
    p = learner.predict(samples.table, samples.validation)
    model, predict = serialize_and_verify(network, target, samples.table, samples.validation, p)
    return replace(result, p_validation=p, model=model, predictor=predict)


def run_smoke_test(settings: NetworkSettings, shape: WindowShape) -> None:
    """Check the network's output range, serialisation, row independence and training step.

    Raises
    ------
    ModelError
        If the output is invalid, or the network cannot be saved or compiled.
    LeakageError
        If a row's probability depends on the other rows of the batch.
    """
    target = settings.network
    window, feature_count = shape
    row_count = 32
    network = build_user_network(settings, shape, seed=0)
    learner = KerasLearner(network, settings)
    generator = np.random.default_rng(0)
    table = generator.standard_normal((window - 1 + row_count, feature_count), np.float32)
    rows = np.arange(window - 1, len(table))
    initial_weights = [(variable, variable.numpy()) for variable in network.trainable_variables]
    # The weights are perturbed because small initial weights may keep a logit within [0, 1], and
    # zero weights mask the effect of a layer.
    outputs = []
    for noise_scale in (3.0, 3.0, 3.0, 0.3, 0.02):
        for variable, values in initial_weights:
            variable.assign(values + generator.normal(0, noise_scale, values.shape))
        outputs.append(learner.predict(table, rows))
    if not np.isfinite(outputs[-1]).all():
        raise ModelError(f"{target} returns NaN for standard normal features")
    if np.ptp(outputs) == 0:
        raise ModelError(
            f"{target} returns the constant {outputs[0][0]:g} for all inputs and weights: "
            f"{OUTPUT_LAYER_HINT}"
        )
    _, predict = serialize_and_verify(network, target, table, rows, outputs[-1])
    check_row_independence(f"member {target}", predict, table, rows)
    labels = np.ones((row_count, 1), np.float32)
    windows = gather_windows(table, rows, window)
    batch = Batch(windows, labels, np.full_like(labels, 1 / row_count), row_count, row_count)
    try:
        learner.train_batch(batch, settings.learning_rate)
    except Exception as error:
        if settings.xla and "XLA" in str(error):
            raise ModelError(f"XLA cannot compile a layer of {target}: set xla=false") from error
        raise


def make_predictor(network: Any, target: str) -> Predictor:
    """Return the predictor of ``network``. ``target`` is its name in error messages.

    The batch size is fixed, so a row's rounding error does not depend on the number of rows.
    """
    batch_shape = (ROWS_PER_CALL, *network.input_shape[1:])
    function = tf.function(lambda windows: network(windows, training=False))
    predict_batch = function.get_concrete_function(tf.TensorSpec(batch_shape))

    def predict(table: Float32Array, rows: IntArray) -> Float32Array:
        p = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), ROWS_PER_CALL):
            batch_rows = rows[start : start + ROWS_PER_CALL]
            windows = gather_windows(table, np.resize(batch_rows, ROWS_PER_CALL), batch_shape[1])
            output = np.ravel(predict_batch(tf.constant(windows)))
            p[start : start + len(batch_rows)] = output[: len(batch_rows)]
        if (invalid_values := p[(p < 0) | (p > 1)]).size:
            raise ModelError(
                f"{target} returns {invalid_values[0]:.3g}, which is not a probability: "
                f"{OUTPUT_LAYER_HINT}"
            )
        return p

    return predict


def load_predictor(model: bytes, target: str) -> Predictor:
    """Load a ``.keras`` file, with the classes in the module of ``target`` as custom objects."""
    load_object(target)
    namespace = vars(importlib.import_module(target.rpartition(".")[0]))
    classes = {value.__name__: value for value in namespace.values() if isinstance(value, type)}
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        path = Path(directory, "network.keras")
        path.write_bytes(model)
        network = keras.saving.load_model(path, classes, compile=False, safe_mode=True)
    return make_predictor(network, target)


def serialize_and_verify(
    network: Any, target: str, table: Float32Array, rows: IntArray, expected: Float32Array
) -> tuple[bytes, Predictor]:
    """Serialise ``network``, and return the file's contents and the reloaded model's predictor.

    Raises
    ------
    ModelError
        If the model cannot be reloaded, or its predictions for ``rows`` differ from ``expected``.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            model = serialize_network(network)
        predict = load_predictor(model, target)
    except Exception as error:
        raise ModelError(
            f"{target} cannot be saved and reloaded ({summarize_keras_error(error)}). "
            f"{_SERIALIZATION_HINT}"
        ) from error
    if not np.allclose(predict(table, rows), expected, 0, PROBABILITY_TOLERANCE):
        raise ModelError(
            f"{target} returns different probabilities after it is saved and reloaded. Make its "
            f"inference deterministic. {_SERIALIZATION_HINT}"
        )
    return model, predict


def summarize_keras_error(error: BaseException) -> str:
    """Return one line for ``error``, without Keras's ANSI colours, configs and argument lists."""
    if isinstance(error, InputError):
        return str(error)
    text = re.sub(r"\x1b\[\d+m", "", str(error)).rpartition("Exception encountered: ")[2]
    words = re.split(r"Arguments received|Full object config|This carries a", text)[0].split()
    if len(words) > _MAX_MESSAGE_WORDS:
        words = [*words[:_MAX_MESSAGE_WORDS], "…"]
    return f"{type(error).__name__}: {' '.join(words)}"
