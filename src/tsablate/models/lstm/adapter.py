"""The adapter of the LSTM. Importing this module does not import TensorFlow."""

from typing import Any, ClassVar

from tsablate.config.schema import LstmSettings
from tsablate.models.networks.batching import get_labels_per_pass
from tsablate.models.networks.device import KerasAdapter
from tsablate.models.protocol import FitResult, Predictor
from tsablate.preprocessing.windows import Samples, TrainingSet


class LstmAdapter(KerasAdapter[LstmSettings]):
    """The built-in two-layer LSTM."""

    max_values: ClassVar = {"decay_steps": 2**31 - 1}
    memory_settings = "lstm.units, lstm.dense_units, lstm.batch_size or window"

    def fit(self, training: TrainingSet, seed: int) -> FitResult:
        """Train the LSTM with early stopping, on ``self.device``."""
        from tsablate.models.lstm.training import fit_lstm

        self._check_device()
        return fit_lstm(training, self.settings, seed)

    def load(self, model: bytes) -> Predictor:
        """Read the weights of a ``.keras`` file into a predictor that needs only NumPy."""
        from tsablate.models.lstm.forward import NumpyLstm

        return NumpyLstm.from_keras_file(model).predict_probabilities

    @property
    def cost(self) -> float:
        """The approximate duration of a fit, relative to boosted trees."""
        return 5.0 * self.settings.max_epochs

    def get_parameters(self) -> dict[str, Any]:
        """Return the settings and the device, without the decay settings of a constant schedule."""
        unused_keys = ("decay_steps", "decay_alpha") if self.settings.schedule == "constant" else ()
        return {
            key: value for key, value in super().get_parameters().items() if key not in unused_keys
        }

    def estimate_memory(self, samples: Samples) -> int:
        """Return the bytes of the weights, the optimiser's state and one batch's activations."""
        settings = self.settings
        feature_count = samples.table.shape[1]
        lstm_1, lstm_2 = settings.units
        dense_1, dense_2 = settings.dense_units
        weight_count = 4 * lstm_1 * (feature_count + lstm_1) + 4 * lstm_2 * (lstm_1 + lstm_2)
        weight_count += dense_1 * (lstm_2 + feature_count + dense_2)
        # Each time step stores four gates, a cell state and an output for the backward pass.
        values_per_step = feature_count + 6 * (lstm_1 + lstm_2)
        values_per_window = samples.window * values_per_step + dense_1 + dense_2
        window_count = settings.batch_size // get_labels_per_pass(settings, samples.window)
        # Five float32 copies of the weights: two networks, the gradient and Adam's two moments.
        return 4 * (5 * weight_count + window_count * values_per_window)
