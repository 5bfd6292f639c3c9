"""The LSTM's architecture in Keras layers, and its training. This module imports TensorFlow."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

# This import is first because it configures TensorFlow, which the kernel imports directly.
from tsablate.models.networks.runtime import GPUS, keras, serialize_network, tf

# isort: split
from tsablate.arrays import Float32Array, IntArray
from tsablate.config.schema import LstmSettings
from tsablate.models.lstm.forward import NumpyLstm
from tsablate.models.lstm.kernel import FusedLstm, Tensor
from tsablate.models.networks.batching import Batch, get_labels_per_pass
from tsablate.models.networks.training_loop import train_network
from tsablate.models.protocol import FitResult
from tsablate.preprocessing.windows import TrainingSet

# Maps inputs shaped (steps, features, batch) to hidden states shaped (steps, units, batch).
Recurrence = Callable[[Tensor], Tensor]
NOISE_LEVELS = 2**16  # dropout compares uniform 16-bit noise with its rate
_DIVERGENCE_HINT = "Reduce lstm.learning_rate, lstm.l2 or lstm.dropout"
_MAX_CACHED_LEARNERS = 4
_learners: dict[tuple[object, ...], "LstmLearner"] = {}


def build_network(settings: LstmSettings, window: int, feature_count: int, seed: int) -> Any:
    """Build the Keras model, with initial weights that depend only on ``seed``.

    The layers are LSTM, dropout, LSTM, dropout, concatenation with the window's last row, two
    dense layers and a sigmoid output. The input is shaped (batch, ``window``, ``feature_count``).
    """
    seeds = iter(np.random.default_rng([seed, 0]).integers(2**31 - 1, size=7).tolist())
    windows = keras.Input((window, feature_count), name="windows")
    hidden = windows
    for number, units in enumerate(settings.units, 1):
        hidden = keras.layers.LSTM(
            units,
            return_sequences=number == 1,
            kernel_initializer=keras.initializers.GlorotUniform(next(seeds)),
            recurrent_initializer=keras.initializers.Orthogonal(seed=next(seeds)),
            name=f"lstm_{number}",
        )(hidden)
        hidden = keras.layers.Dropout(settings.dropout)(hidden)
    # Without this skip connection, the default L2 penalty reduces the output to a constant.
    last_row = keras.layers.Flatten()(keras.layers.Cropping1D((window - 1, 0))(windows))
    hidden = keras.layers.Concatenate()([hidden, last_row])
    for number, units in enumerate(settings.dense_units, 1):
        hidden = keras.layers.Dense(
            units,
            activation="relu",
            kernel_initializer=keras.initializers.GlorotUniform(next(seeds)),
            kernel_regularizer=keras.regularizers.L2(settings.l2),
            name=f"dense_{number}",
        )(hidden)
    logit = keras.layers.Dense(
        1, kernel_initializer=keras.initializers.GlorotUniform(next(seeds)), name="logit"
    )(hidden)
    return keras.Model(windows, keras.layers.Activation("sigmoid")(logit))


class LstmLearner:
    """Trains the LSTM with Adam, compiling one training step per batch size.

    Compilation takes seconds, so dropout, L2 and the learning rate are arguments of the step, and
    one instance is reused for all fits of the same architecture. Call `reset_state` per fit.

    Parameters
    ----------
    network
        A model from `build_network`.
    labels_per_pass
        The number of final bars of each window whose labels are in the loss.
    clipnorm
        The maximum norm of each weight's gradient.
    use_fused_kernel
        Whether to use `FusedLstm` with XLA, or the Keras layers, which use cuDNN on a GPU.
    """

    def __init__(
        self, network: Any, labels_per_pass: int, clipnorm: float, use_fused_kernel: bool
    ) -> None:
        self.network = network
        self.labels_per_pass = labels_per_pass
        self._use_fused_kernel = use_fused_kernel
        self._window = network.input_shape[1]
        self._lstm_layers = [network.get_layer(name) for name in ("lstm_1", "lstm_2")]
        self._dense_layers = [network.get_layer(name) for name in ("dense_1", "dense_2")]
        self._optimizer = keras.optimizers.Adam(clipnorm=clipnorm)
        self._optimizer.build(network.trainable_variables)
        self._compiled_steps: dict[int, Callable[..., Tensor]] = {}  # by padded batch size

    def reset_state(self, weights: list[Float32Array], settings: LstmSettings, seed: int) -> None:
        """Start a fit: set the weights and rates, seed the dropout and reset the optimiser."""
        self._settings = settings
        self._generator = np.random.default_rng([seed, 1])
        self.network.set_weights(weights)
        for variable in self._optimizer.variables:
            variable.assign(np.zeros(variable.shape, variable.dtype))

    def predict_logits(self, table: Float32Array, rows: IntArray) -> Float32Array:
        """Return the log odds of up for the window that ends at each of ``rows``."""
        return NumpyLstm(self.network.get_weights(), self._window).predict_logits(table, rows)

    def train_batch(self, batch: Batch, learning_rate: float) -> float:
        """Apply one Adam step, and return the weighted log loss without the L2 term."""
        padded_size = _round_up_batch_size(batch.max_window_count)
        # Pack the targets and rates into one tensor: an argument's overhead equals one time step.
        targets = [
            _pad_rows(values, padded_size).ravel() for values in (batch.labels, batch.loss_weights)
        ]
        rates = [self._settings.dropout, self._settings.l2, learning_rate]
        packed_inputs = np.concatenate([*targets, rates], dtype=np.float32)
        arrays = (
            _pad_rows(batch.windows, padded_size),
            packed_inputs,
            self.draw_noise(padded_size),
        )
        tensors = [tf.constant(array) for array in arrays]
        if padded_size not in self._compiled_steps:
            step = partial(self._apply_gradients, self.build_recurrences(padded_size))
            # A concrete function skips tf.function's matching of arguments to traces.
            function = tf.function(step, jit_compile=self._use_fused_kernel, autograph=False)
            self._compiled_steps[padded_size] = function.get_concrete_function(*tensors)
        return float(self._compiled_steps[padded_size](*tensors))

    def draw_noise(self, batch_size: int) -> NDArray[np.uint16]:
        """Draw the dropout noise of both layers, shaped (activations, ``batch_size``).

        The first layer's units at every step precede the second layer's at the labelled steps.
        """
        units_1, units_2 = (layer.units for layer in self._lstm_layers)
        value_count = (self._window * units_1 + self.labels_per_pass * units_2) * batch_size
        bits = self._generator.bit_generator.random_raw(value_count // 4 + 1)
        return bits.view(np.uint16)[:value_count].reshape(-1, batch_size)

    def build_recurrences(self, batch_size: int) -> list[Recurrence]:
        """Return the functions that apply the two LSTM layers to ``batch_size`` windows."""
        if self._use_fused_kernel:
            return [FusedLstm(layer, self._window, batch_size) for layer in self._lstm_layers]
        return [partial(_apply_keras_lstm, layer) for layer in self._lstm_layers]

    def compute_gradients(
        self,
        recurrences: list[Recurrence],
        windows: Tensor,
        labels: Tensor,
        loss_weights: Tensor,
        noise: Tensor,
        dropout: Tensor,
        l2: Tensor,
    ) -> tuple[Tensor, list[Tensor]]:
        """Compute the loss and the gradients of one batch.

        Parameters
        ----------
        recurrences
            From `build_recurrences`.
        windows
            Shaped (batch, bars, features).
        labels, loss_weights
            Flattened from (batch, labels per pass).
        noise
            From `draw_noise`.
        dropout, l2
            The dropout rate, and the L2 coefficient of the dense layers.

        Returns
        -------
        log_loss : Tensor
            The weighted sum of the log losses.
        gradients : list of Tensor
            The gradients of that sum plus the L2 term, one per trainable variable.
        """
        label_count = self.labels_per_pass
        lstm_1, lstm_2 = recurrences

        def apply_dropout(values: Tensor, noise: Tensor) -> Tensor:
            mask = tf.cast(tf.reshape(noise, values.shape), tf.float32) >= dropout * NOISE_LEVELS
            return values * tf.where(mask, 1 / (1 - dropout), 0.0)

        noise_split = self._window * self._lstm_layers[0].units
        with tf.GradientTape() as tape:
            hidden = apply_dropout(lstm_1(tf.transpose(windows, (1, 2, 0))), noise[:noise_split])
            hidden = apply_dropout(lstm_2(hidden)[-label_count:], noise[noise_split:])
            hidden = tf.concat([tf.transpose(hidden, (2, 0, 1)), windows[:, -label_count:]], axis=2)
            hidden = tf.reshape(hidden, (-1, hidden.shape[2]))
            for layer in self._dense_layers:
                hidden = layer(hidden)
            logits = self.network.get_layer("logit")(hidden)[:, 0]
            losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)
            log_loss = tf.reduce_sum(loss_weights * losses)
            squared_norms = [tf.reduce_sum(tf.square(layer.kernel)) for layer in self._dense_layers]
            objective = log_loss + l2 * tf.add_n(squared_norms)
        return log_loss, tape.gradient(objective, self.network.trainable_variables)

    def _apply_gradients(
        self, recurrences: list[Recurrence], windows: Tensor, packed_inputs: Tensor, noise: Tensor
    ) -> Tensor:
        label_count = windows.shape[0] * self.labels_per_pass
        labels, loss_weights, rates = tf.split(packed_inputs, [label_count, label_count, 3])
        log_loss, gradients = self.compute_gradients(
            recurrences, windows, labels, loss_weights, noise, dropout=rates[0], l2=rates[1]
        )
        self._optimizer.learning_rate = rates[2]
        self._optimizer.apply(gradients)
        return log_loss


def fit_lstm(training: TrainingSet, settings: LstmSettings, seed: int) -> FitResult:
    """Train the LSTM. The fits of a process share compiled steps, so this is not thread-safe."""
    window = training.samples.window
    feature_count = training.samples.table.shape[1]
    network = build_network(settings, window, feature_count, seed)
    learner = _get_learner(settings, window, feature_count)
    learner.reset_state(network.get_weights(), settings, seed)
    result = train_network(learner, training, settings, seed, "lstm", _DIVERGENCE_HINT)
    weights = learner.network.get_weights()
    network.set_weights(weights)
    predict = NumpyLstm(weights, window).predict_probabilities
    return replace(result, model=serialize_network(network), predictor=predict)


def _get_learner(settings: LstmSettings, window: int, feature_count: int) -> LstmLearner:
    """Return a cached learner, shared by fits that differ only in rates and epoch counts."""
    labels_per_pass = get_labels_per_pass(settings, window)
    architecture = (settings.units, settings.dense_units, window, feature_count)
    key = (architecture, settings.clipnorm, labels_per_pass)
    if key not in _learners:
        if len(_learners) == _MAX_CACHED_LEARNERS:
            del _learners[next(iter(_learners))]
        network = build_network(settings, window, feature_count, seed=0)
        _learners[key] = LstmLearner(
            network, labels_per_pass, settings.clipnorm, use_fused_kernel=not GPUS
        )
    return _learners[key]


def _round_up_batch_size(size: int) -> int:
    """Round up to 2, 4, ... 16, 20, 24, ... 32, 40, ...: each size takes seconds to compile."""
    multiple = max(2, 1 << size.bit_length() >> 3)
    return -(-size // multiple) * multiple


def _pad_rows(values: Float32Array, row_count: int) -> Float32Array:
    """Append rows of zeros, which have a loss weight of zero."""
    if len(values) == row_count:
        return values
    padding = np.zeros((row_count - len(values), *values.shape[1:]), np.float32)
    return np.concatenate([values, padding])


def _apply_keras_lstm(layer: Any, inputs: Tensor) -> Tensor:
    """Apply the Keras layer with the input and output layout of `FusedLstm`."""
    sequences = tf.transpose(inputs, (2, 0, 1))
    previous_return_sequences = layer.return_sequences
    layer.return_sequences = True
    try:
        return tf.transpose(layer(sequences, training=True), (1, 2, 0))
    finally:
        layer.return_sequences = previous_return_sequences
