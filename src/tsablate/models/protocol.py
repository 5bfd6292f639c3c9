"""The interface that every model implements, and the result of a fit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tsablate.arrays import Float32Array, FloatArray, IntArray
from tsablate.config.schema import Settings
from tsablate.errors import ConfigError
from tsablate.preprocessing.windows import Samples, TrainingSet

# Takes standardised features shaped (bars, features) and row indices, and returns P(up) per row.
Predictor = Callable[[Float32Array, IntArray], Float32Array]
SettingsT = TypeVar("SettingsT", bound=Settings)
_MIN_FLOAT32 = float(np.finfo("f4").tiny)
_MAX_FLOAT32 = float(np.finfo("f4").max)


@dataclass(frozen=True)
class FitResult:
    """A fitted model and its training history.

    Attributes
    ----------
    p_validation
        P(up) for each validation row.
    curve
        The training and validation log loss, shaped (epochs or boosting rounds, 2).
    model
        The model, serialised in its library's format.
    best_step
        The epoch or boosting round that early stopping selected, numbered from 1.
    final_learning_rate
        The learning rate of a network's last step.
    predictor
        The in-memory predictor, which avoids deserialising ``model`` after the fit. It is never
        cached or sent to another process.
    """

    p_validation: Float32Array
    curve: FloatArray
    model: bytes = b""
    best_step: int = 0
    final_learning_rate: float = float("nan")
    predictor: Predictor | None = field(default=None, compare=False)

    @classmethod
    def from_predictor(
        cls, samples: Samples, predict: Predictor, curve: ArrayLike = (), **attributes: Any
    ) -> "FitResult":
        """Create a result by calling ``predict`` on the validation rows of ``samples``."""
        losses = np.array(curve, np.float64).reshape(-1, 2)
        p_validation = predict(samples.table, samples.validation)
        return cls(p_validation, losses, predictor=predict, **attributes)


@dataclass(frozen=True)
class ModelAdapter(Generic[SettingsT]):
    """Fits and loads one model type.

    A subclass imports its library inside `fit` and `load`, so that planning does not import it.

    Attributes
    ----------
    settings
        The model's section of the config.
    suffix
        The extension of the saved model's file. It is empty for a baseline, which is not saved.
    libraries
        The distributions whose versions can change a fit.
    max_values
        The maximum value that the library accepts, by setting name.
    memory_settings
        The settings that `estimate_memory` depends on, as text for an error message.
    """

    settings: SettingsT

    suffix: ClassVar[str]
    libraries: ClassVar[tuple[str, ...]]
    max_values: ClassVar[dict[str, int]] = {}
    memory_settings: ClassVar[str] = ""

    def fit(self, training: TrainingSet, seed: int) -> FitResult:
        """Fit the model on ``training``. The result is deterministic for each ``seed``."""
        raise NotImplementedError

    def load(self, model: bytes) -> Predictor:
        """Deserialise `FitResult.model`, and return its predictor."""
        raise NotImplementedError

    @property
    def target(self) -> str:
        """The user's ``module.name`` that the model runs, or an empty string."""
        return ""

    @property
    def uses_last_row_only(self) -> bool:
        """Whether the model's input is only the last row of the window."""
        return False

    @property
    def title(self) -> str:
        """The model's name in messages."""
        if self.target:
            return f"member {self.target}"
        return type(self).__name__.removesuffix("Adapter").lower()

    @property
    def cost(self) -> float:
        """The approximate duration of a fit, relative to boosted trees."""
        return 1.0

    def initialize_library(self) -> None:
        """Initialise the library before the user's code can import it with other options."""

    def estimate_memory(self, samples: Samples) -> int:
        """Return a lower bound on the bytes that training needs in addition to ``samples``."""
        return 0

    def get_parameters(self) -> dict[str, Any]:
        """Return the settings that can change a fit, for its cache key."""
        return self.settings.model_dump(mode="json")

    def validate_settings(self, name: str, samples: Samples, balanced: bool) -> None:
        """Detect, before any training, the settings that would make `fit` fail.

        Parameters
        ----------
        name
            The member's name, for error messages.
        samples
            The samples that the model will be fitted on.
        balanced
            Whether the fit will use balanced class weights.

        Raises
        ------
        InputError
            A `ConfigError` for an invalid setting, or a `ModelError` or `LeakageError` for an
            invalid user-defined model.
        """
        for key, value in self.settings:
            if (max_value := self.max_values.get(key)) and value and value > max_value:
                raise ConfigError(f"{name}.{key}={value} is too large: the maximum is {max_value}")
            if isinstance(value, float) and value and not _MIN_FLOAT32 <= value <= _MAX_FLOAT32:
                raise ConfigError(
                    f"{name}.{key}={value:g} is outside the float32 range that training uses: "
                    f"{'increase' if value < 1 else 'reduce'} it"
                )
