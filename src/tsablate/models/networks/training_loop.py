"""The training loop of all networks: epochs, the learning rate schedule and early stopping."""

import math
from functools import partial
from typing import Any, Protocol

import numpy as np
import scipy

from tsablate.arrays import Float32Array, IntArray
from tsablate.config.schema import LstmSettings, NetworkSettings
from tsablate.errors import ModelError
from tsablate.models.networks.batching import Batch, iter_shuffled_epochs
from tsablate.models.protocol import FitResult
from tsablate.preprocessing.windows import TrainingSet

TrainingSettings = LstmSettings | NetworkSettings


class Learner(Protocol):
    """A Keras model with its optimiser and its compiled training step."""

    network: Any
    labels_per_pass: int

    def train_batch(self, batch: Batch, learning_rate: float) -> float:
        """Update the weights once, and return the batch's weighted log loss."""

    def predict_logits(self, table: Float32Array, rows: IntArray) -> Float32Array:
        """Return the log odds of up for the full window that ends at each of ``rows``."""


def train_network(
    learner: Learner,
    training: TrainingSet,
    settings: TrainingSettings,
    seed: int,
    name: str,
    divergence_hint: str,
) -> FitResult:
    """Train ``learner.network`` with early stopping, and restore the best epoch's weights.

    Parameters
    ----------
    learner
        The network, with its initial weights.
    training
        The training set, with its validation rows.
    settings
        The batch size, the learning rate schedule, ``max_epochs`` and ``patience``.
    seed
        The random seed of the batch order.
    name, divergence_hint
        The network's name and the suggested correction, for the error message.

    Returns
    -------
    FitResult
        Without ``model`` and ``predictor``, which the caller adds.

    Raises
    ------
    ModelError
        If no epoch has a finite validation loss.
    """
    samples = training.samples
    epochs = iter_shuffled_epochs(training, settings.batch_size, learner.labels_per_pass, seed)
    schedule = partial(compute_learning_rate, settings, len(training))
    curve: list[tuple[float, float]] = []
    best_weights = None
    best_loss = np.inf
    best_epoch = 0
    step_count = 0
    for epoch in range(1, settings.max_epochs + 1):
        total_loss = 0.0
        for batch in next(epochs):
            batch_loss = learner.train_batch(batch, schedule(step_count))
            total_loss += batch.expected_label_count * batch_loss
            step_count += 1
        logits = learner.predict_logits(samples.table, samples.validation)
        logits_64 = logits.astype(np.float64)
        losses = np.logaddexp(0, logits_64) - samples.labels[samples.validation] * logits_64
        validation_loss = float(np.average(losses, weights=training.validation_weights))
        curve.append((total_loss / len(training), validation_loss))
        if validation_loss < best_loss:
            best_weights = learner.network.get_weights()
            best_logits = logits
            best_loss = validation_loss
            best_epoch = epoch
        elif epoch - best_epoch >= settings.patience:
            break
    if best_weights is None:
        raise ModelError(
            f"{name}: the validation loss is {curve[-1][1]} after epoch {len(curve)} with "
            f"learning_rate={settings.learning_rate:g}. {divergence_hint}"
        )
    learner.network.set_weights(best_weights)
    return FitResult(
        scipy.special.expit(best_logits),
        np.array(curve),
        best_step=best_epoch,
        final_learning_rate=schedule(step_count - 1),
    )


def compute_decay_steps(settings: TrainingSettings, row_count: int) -> int:
    """Return ``decay_steps``, or if it is unset, the step count of ``max_epochs`` epochs."""
    return settings.decay_steps or settings.max_epochs * math.ceil(row_count / settings.batch_size)


def compute_learning_rate(settings: TrainingSettings, row_count: int, step: int) -> float:
    """Return the learning rate at ``step``. The cosine schedule is Keras's ``CosineDecay``."""
    if settings.schedule == "constant":
        return settings.learning_rate
    decay = (1 + math.cos(math.pi * min(step / compute_decay_steps(settings, row_count), 1))) / 2
    return settings.learning_rate * (settings.decay_alpha + (1 - settings.decay_alpha) * decay)
