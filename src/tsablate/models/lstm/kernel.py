"""The forward and backward pass of ``keras.layers.LSTM``, optimised for XLA on one CPU core.

A time step is one matrix product (a row of ones multiplies the bias) and one tanh, since
sigmoid(z) = (tanh(z / 2) + 1) / 2. The fastest memory layout depends on the batch size:

- From `_MIN_BATCH_LAST_SIZE` windows, the batch is the last axis, so each gate is contiguous. The
  weight gradient is accumulated at each step, while its operands are in the CPU cache.
- A smaller batch would leave SIMD lanes unused, so the units are the last axis. The weight
  gradient is one matrix product after the loop.

Tests compare both layouts with the Keras layer. The prefix ``d_`` denotes a gradient.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

Tensor = Any
_MIN_BATCH_LAST_SIZE = 32  # windows


class FusedLstm:
    """Applies the weights of a Keras LSTM layer to inputs shaped (steps, features, batch).

    Parameters
    ----------
    layer
        A built ``keras.layers.LSTM``.
    step_count
        The number of time steps per window.
    batch_size
        The number of windows per call.
    """

    def __init__(self, layer: Any, step_count: int, batch_size: int) -> None:
        self._layer = layer
        self._step_count = step_count
        self._batch_size = batch_size
        self._is_batch_last = batch_size >= _MIN_BATCH_LAST_SIZE
        self._unit_axis = 0 if self._is_batch_last else 1  # of one step's features or units
        # For the backward pass: the hidden and cell states (zero at index 0), and the gates.
        # They persist between calls because XLA would zero-fill new buffers each time.
        state_size = (step_count + 1, layer.units)
        self._buffers = [
            tf.Variable(tf.zeros((length, *self._get_step_shape(units))), trainable=False)
            for length, units in (state_size, state_size, (step_count, 4 * layer.units))
        ]

    def __call__(self, inputs: Tensor) -> Tensor:
        """Return the hidden state of every step, shaped (steps, units, batch)."""
        cell = self._layer.cell
        weights = tf.concat([cell.kernel, cell.recurrent_kernel, cell.bias[None]], axis=0)

        @tf.custom_gradient
        def apply_layer(inputs: Tensor, weights: Tensor) -> tuple[Tensor, Callable[..., Any]]:
            initial_values = [buffer.read_value() for buffer in self._buffers]
            activations = self._run_forward(inputs, weights, initial_values)
            for buffer, value in zip(self._buffers, activations, strict=True):
                buffer.assign(value)
            outputs = activations[0][1:]
            return outputs, lambda grad: self._run_backward(inputs, weights, activations, grad)

        axes = (0, 1, 2) if self._is_batch_last else (0, 2, 1)
        return tf.transpose(apply_layer(tf.transpose(inputs, axes), weights), axes)

    def _run_forward(self, inputs: Tensor, weights: Tensor, buffers: list[Tensor]) -> list[Tensor]:
        gate_scales = np.repeat(np.array([0.5, 0.5, 1, 0.5], np.float32), self._layer.units)
        project_to_gates = self._make_projection(weights * gate_scales)

        # Reading each value back from its buffer lets XLA compute it in place, without a copy.
        def run_step(
            t: Tensor, hiddens: Tensor, cells: Tensor, gates: Tensor
        ) -> tuple[Tensor, ...]:
            step_inputs = self._stack_inputs(_read_step(inputs, t), _read_step(hiddens, t))
            gates = _write_step(gates, t, tf.tanh(project_to_gates(step_inputs)))
            input_gate, forget_gate, candidate, output_gate = self._split_gates(gates, t)
            retained_cell_state = _to_sigmoid(forget_gate) * _read_step(cells, t)
            cells = _write_step(
                cells, t + 1, retained_cell_state + _to_sigmoid(input_gate) * candidate
            )
            hidden = _to_sigmoid(output_gate) * tf.tanh(_read_step(cells, t + 1))
            return _write_step(hiddens, t + 1, hidden), cells, gates

        return self._run_loop(run_step, *buffers)

    def _run_backward(
        self, inputs: Tensor, weights: Tensor, activations: list[Tensor], d_outputs: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the gradients of ``inputs`` and ``weights``. XLA eliminates an unused one."""
        hiddens, cells, gates = activations
        feature_count = inputs.shape[1 + self._unit_axis]
        kernel = weights[:feature_count]
        project_to_hidden = self._make_projection(tf.transpose(weights[feature_count:-1]))

        def run_step(
            iteration: Tensor, d_hidden: Tensor, d_cell: Tensor, *accumulators: Tensor
        ) -> tuple[Tensor, ...]:
            t = self._step_count - 1 - iteration
            input_gate, forget_gate, candidate, output_gate = self._split_gates(gates, t)
            cell_tanh = tf.tanh(_read_step(cells, t + 1))
            d_hidden += _read_step(d_outputs, t)
            d_cell += d_hidden * _to_sigmoid(output_gate) * (1 - cell_tanh * cell_tanh)
            d_gates = tf.concat(
                [
                    d_cell * candidate * _to_sigmoid_derivative(input_gate),
                    d_cell * _read_step(cells, t) * _to_sigmoid_derivative(forget_gate),
                    d_cell * _to_sigmoid(input_gate) * (1 - candidate * candidate),
                    d_hidden * cell_tanh * _to_sigmoid_derivative(output_gate),
                ],
                self._unit_axis,
            )
            if self._is_batch_last:
                step_inputs = self._stack_inputs(_read_step(inputs, t), _read_step(hiddens, t))
                d_weights = accumulators[1] + tf.matmul(step_inputs, d_gates, transpose_b=True)
                accumulators = _write_step(accumulators[0], t, kernel @ d_gates), d_weights
            else:
                accumulators = (_write_step(accumulators[0], t, d_gates),)
            return project_to_hidden(d_gates), d_cell * _to_sigmoid(forget_gate), *accumulators

        shapes = [self._get_step_shape(self._layer.units)] * 2
        shapes += [inputs.shape, weights.shape] if self._is_batch_last else [gates.shape]
        _, _, *accumulators = self._run_loop(run_step, *map(tf.zeros, shapes))
        if self._is_batch_last:
            return accumulators[0], accumulators[1]
        all_inputs = self._stack_inputs(inputs, hiddens[:-1])
        d_gates = accumulators[0]
        d_inputs = tf.einsum("tbg,fg->tbf", d_gates, kernel)
        return d_inputs, tf.einsum("tbf,tbg->fg", all_inputs, d_gates)

    def _get_step_shape(self, units: int) -> tuple[int, int]:
        return (units, self._batch_size) if self._is_batch_last else (self._batch_size, units)

    def _split_gates(self, gates: Tensor, t: Tensor) -> list[Tensor]:
        return tf.split(_read_step(gates, t), 4, self._unit_axis)

    def _make_projection(self, weights: Tensor) -> Callable[[Tensor], Tensor]:
        """Return a function that multiplies by ``weights``, transposing them at most once."""
        if self._is_batch_last:
            return partial(tf.matmul, tf.transpose(weights))
        return lambda values: values @ weights

    def _stack_inputs(self, features: Tensor, hidden: Tensor) -> Tensor:
        ones = tf.ones((*hidden.shape[:-2], *self._get_step_shape(1)))
        return tf.concat([features, hidden, ones], self._unit_axis - 2)

    def _run_loop(
        self, run_step: Callable[..., tuple[Tensor, ...]], *state: Tensor
    ) -> list[Tensor]:
        final_state = tf.while_loop(
            lambda t, *_: t < self._step_count,
            lambda t, *state: (t + 1, *run_step(t, *state)),
            (0, *map(tf.stop_gradient, state)),
        )
        return list(final_state[1:])


def _to_sigmoid(half_tanh: Tensor) -> Tensor:
    """Convert tanh(z / 2) to sigmoid(z)."""
    return 0.5 * half_tanh + 0.5


def _to_sigmoid_derivative(half_tanh: Tensor) -> Tensor:
    """Convert tanh(z / 2) to the derivative of sigmoid(z)."""
    return 0.25 * (1 - half_tanh * half_tanh)


def _read_step(buffer: Tensor, t: Tensor) -> Tensor:
    return xla.dynamic_slice(buffer, [t, 0, 0], [1, *buffer.shape[1:]])[0]


def _write_step(buffer: Tensor, t: Tensor, value: Tensor) -> Tensor:
    return xla.dynamic_update_slice(buffer, value[None], [t, 0, 0])
