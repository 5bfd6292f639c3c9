"""The LSTM's forward pass in NumPy, so that inference needs no TensorFlow and no compilation.

It is used for the validation rows, the test rows and ``predict``. Tests compare it with Keras.
"""

import io
import json
import zipfile
from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from tsablate.arrays import Float32Array, IntArray
from tsablate.models.lstm.blas import limit_blas_threads

_WINDOWS_PER_BATCH = 512
_LAYER_NAMES = ("lstm/cell", "lstm_1/cell", "dense", "dense_1", "dense_2")  # in a .keras file


class NumpyLstm:
    """Inference for the network of `build_network`.

    Parameters
    ----------
    weights
        In the order of the Keras model's ``get_weights``.
    window
        The number of bars per window.
    """

    def __init__(self, weights: Sequence[Float32Array], window: int) -> None:
        self._window = window
        kernel, recurrent_kernel, bias = weights[:3]
        self._input_weights = _pack_gate_weights(kernel)
        self._input_bias = _pack_gate_weights(bias)
        self._layer_1_weights = _pack_gate_weights(recurrent_kernel)
        self._layer_2_weights = _pack_gate_weights(*weights[3:6])
        self._dense_layers = list(zip(weights[6::2], weights[7::2], strict=True))

    @classmethod
    def from_keras_file(cls, model: bytes) -> "NumpyLstm":
        """Read the weights and the window length from the contents of a ``.keras`` file."""
        import h5py

        with zipfile.ZipFile(io.BytesIO(model)) as archive:
            input_layer = json.loads(archive.read("config.json"))["config"]["layers"][0]
            weights_file = io.BytesIO(archive.read("model.weights.h5"))
        with h5py.File(weights_file) as file:
            groups = [file[f"layers/{name}/vars"] for name in _LAYER_NAMES]
            weights = [dataset[()] for group in groups for dataset in group.values()]
        return cls(weights, input_layer["config"]["batch_shape"][1])

    def predict_probabilities(self, table: Float32Array, rows: IntArray) -> Float32Array:
        """Return P(up) for the window of ``table`` that ends at each of ``rows``."""
        probabilities: Float32Array = expit(self.predict_logits(table, rows))
        return probabilities

    def predict_logits(self, table: Float32Array, rows: IntArray) -> Float32Array:
        """Return the log odds of up for the window of ``table`` that ends at each of ``rows``."""
        unique_rows, inverse_indices = np.unique(rows, return_inverse=True)
        logits = np.empty(len(unique_rows), np.float32)
        start = 0
        # The training loop detects and reports a network that has diverged.
        with limit_blas_threads(), np.errstate(over="ignore", invalid="ignore"):
            while start < len(unique_rows):
                first_row = unique_rows[start]
                stop = int(np.searchsorted(unique_rows, first_row + _WINDOWS_PER_BATCH))
                batch_rows = unique_rows[start:stop]
                bars = table[first_row - self._window + 1 : batch_rows[-1] + 1]
                logits[start:stop] = self._predict_all_windows(bars)[batch_rows - first_row]
                start = stop
        return logits[inverse_indices]

    def _predict_all_windows(self, bars: Float32Array) -> Float32Array:
        """Return the logit of every window in ``bars``. The windows are the last axis."""
        window_count = len(bars) - self._window + 1
        units = self._layer_1_weights.shape[1]
        # The windows overlap, so each bar's input projection is computed once and shared.
        projected_inputs = self._input_weights @ bars.T + self._input_bias
        # The hidden states of both layers, then a row of ones for the second layer's bias.
        state = np.zeros((self._layer_2_weights.shape[1], window_count), np.float32)
        state[-1] = 1
        layer_1 = _LstmCell(self._layer_1_weights, state[:units], outputs=state[:units])
        layer_2 = _LstmCell(self._layer_2_weights, state, outputs=state[units:-1])
        for step in range(self._window):
            layer_1.run_step(projected_inputs[:, step : step + window_count])
            layer_2.run_step()
        hidden = np.concatenate([state[units:-1], bars[-window_count:].T])
        *hidden_layers, (output_kernel, output_bias) = self._dense_layers
        for kernel, bias in hidden_layers:
            hidden = np.maximum(kernel.T @ hidden + bias[:, None], 0)
        logits: Float32Array = (output_kernel * hidden).sum(axis=0) + output_bias
        return logits


def _pack_gate_weights(*weights: Float32Array) -> Float32Array:
    """Stack and scale ``weights`` for one tanh per step: sigmoid(z) = (tanh(z / 2) + 1) / 2."""
    input_gate, forget_gate, candidate, output_gate = np.split(np.vstack(weights).T, 4)
    packed_weights = np.vstack([input_gate / 2, forget_gate / 2, output_gate / 2, candidate])
    return np.ascontiguousarray(packed_weights)


class _LstmCell:
    """One LSTM layer, which reads ``inputs`` and overwrites ``outputs`` at each time step."""

    def __init__(self, weights: Float32Array, inputs: Float32Array, outputs: Float32Array) -> None:
        self._weights = weights
        self._inputs = inputs
        self._outputs = outputs
        self._gates = np.empty((4, *outputs.shape), np.float32)
        self._cell_state = np.zeros_like(outputs)

    def run_step(self, projected_inputs: Float32Array | None = None) -> None:
        gates = self._gates
        preactivations = np.matmul(
            self._weights, self._inputs, out=gates.reshape(len(self._weights), -1)
        )
        if projected_inputs is not None:
            preactivations += projected_inputs
        np.tanh(gates, out=gates)
        sigmoids = gates[:3]
        sigmoids *= 0.5
        sigmoids += 0.5
        input_gate, forget_gate, output_gate, candidate = gates
        self._cell_state *= forget_gate
        candidate *= input_gate
        self._cell_state += candidate
        np.tanh(self._cell_state, out=self._outputs)
        self._outputs *= output_gate
