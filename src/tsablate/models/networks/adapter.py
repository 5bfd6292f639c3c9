"""The adapter of a user's Keras network. Importing this module does not import TensorFlow."""

import hashlib
import importlib.util
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from tsablate.config.schema import NetworkSettings
from tsablate.execution.user_code.source_code import is_built_in
from tsablate.execution.user_code.tracebacks import report_user_errors
from tsablate.models.networks.device import KerasAdapter
from tsablate.models.protocol import FitResult, Predictor
from tsablate.models.user_model import UserModelAdapter
from tsablate.preprocessing.windows import Samples, TrainingSet


class NetworkAdapter(KerasAdapter[NetworkSettings], UserModelAdapter[NetworkSettings]):
    """The Keras model that the function ``members.NAME.network`` returns."""

    memory_settings = "its batch_size or window"

    @property
    def target(self) -> str:
        """The function that builds the model."""
        return self.settings.network

    @property
    def cost(self) -> float:
        """The approximate duration of a fit, relative to boosted trees."""
        return 20.0 * self.settings.max_epochs

    def estimate_memory(self, samples: Samples) -> int:
        """Return the bytes of one batch of windows, since the architecture is unknown."""
        return 4 * self.settings.batch_size * samples.window * samples.table.shape[1]

    def get_parameters(self) -> dict[str, Any]:
        """Return the settings, the device and, for a bundled network, a hash of its source file."""
        parameters = super().get_parameters()
        if is_built_in(self.target):  # a bundled example, which the source snapshot omits
            spec = importlib.util.find_spec(self.target.rpartition(".")[0])
            if spec and spec.origin:
                parameters["source"] = hashlib.sha256(Path(spec.origin).read_bytes()).hexdigest()
        return parameters

    def initialize_library(self) -> None:
        """Import and configure TensorFlow."""
        importlib.import_module("tsablate.models.networks.runtime")

    def validate_settings(self, name: str, samples: Samples, balanced: bool) -> None:
        """Check the numeric ranges, and run the network on random data."""
        from tsablate.models.networks.keras_models import run_smoke_test

        super().validate_settings(f"members.{name}", samples, balanced)
        with self._report_errors():
            run_smoke_test(self.settings, (samples.window, samples.table.shape[1]))

    def _fit_model(self, training: TrainingSet, seed: int) -> FitResult:
        from tsablate.models.networks.keras_models import fit_network

        self._check_device()
        return fit_network(training, self.settings, seed)

    def _load_predictor(self, model: bytes) -> Predictor:
        from tsablate.models.networks.keras_models import load_predictor

        return load_predictor(model, self.target)

    def _report_errors(self) -> AbstractContextManager[None]:
        from tsablate.models.networks.keras_models import summarize_keras_error

        return report_user_errors(f"{self.title} failed", self.target, summarize_keras_error)
