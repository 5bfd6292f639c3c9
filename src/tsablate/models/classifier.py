"""A user's scikit-learn-style classifier, on the window's last row or on the full window."""

import inspect
import warnings
from collections.abc import Iterable
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tsablate.arrays import Float32Array, IntArray
from tsablate.config.schema import ClassifierSettings
from tsablate.errors import ConfigError, ModelError
from tsablate.execution.user_code.source_code import load_object
from tsablate.execution.user_code.tracebacks import (
    format_exception,
    format_location,
    report_user_errors,
)
from tsablate.models.protocol import FitResult, Predictor
from tsablate.models.user_model import UserModelAdapter
from tsablate.preprocessing.windows import Samples, TrainingSet, gather_windows

# The bounds on the input size of one predict_proba call.
MAX_BYTES_PER_CALL = 2**26
MIN_ROWS_PER_CALL = 64
BYTES_PER_VALUE = 4 + 8  # a float32 window, and the float64 copy that most estimators make
_TABULAR_LIBRARIES = ("sklearn.", "xgboost.", "lightgbm.")
_LEAF_TYPES = (str, bytes, int, float, np.generic, np.ndarray, type, FunctionType, ModuleType)


class ClassifierAdapter(UserModelAdapter[ClassifierSettings]):
    """An estimator with ``fit`` and ``predict_proba``, from ``members.NAME.target``."""

    suffix = ".skops"
    libraries = ("scikit-learn", "scipy", "skops")
    memory_settings = "window, or the number of features or of training rows"

    @property
    def target(self) -> str:
        """The estimator's class or factory function."""
        return self.settings.target

    @property
    def uses_last_row_only(self) -> bool:
        """Whether the setting ``input`` is ``row``."""
        return self.settings.input == "row"

    def estimate_memory(self, samples: Samples) -> int:
        """Return the bytes of all training windows, which ``fit`` receives as one array."""
        value_count = len(samples.train) * samples.window * samples.table.shape[1]
        return 0 if self.uses_last_row_only else BYTES_PER_VALUE * value_count

    def validate_settings(self, name: str, samples: Samples, balanced: bool) -> None:
        """Check that the estimator can be built, and accepts the input shape and class weights."""
        if not self.uses_last_row_only and self.target.startswith(_TABULAR_LIBRARIES):
            raise ConfigError(
                f"members.{name}.input=window passes rows × window × features, but {self.target} "
                "takes a 2-D array: name a function that returns a pipeline with a flattening step"
            )
        self._build_estimator(0, balanced)

    def _build_estimator(self, seed: int, balanced: bool) -> Any:
        """Return an unfitted estimator, with ``seed`` for each unset ``random_state``."""
        from sklearn.utils.validation import has_fit_parameter

        factory = load_object(self.target)
        with report_user_errors(f"cannot build {self.title}", self.target):
            accepts_seed = "random_state" in inspect.signature(factory).parameters
            defaults = {"random_state": seed} if accepts_seed else {}
            estimator = factory(**defaults | self.settings.params)
            if hasattr(estimator, "get_params"):  # each step of a pipeline has a random_state
                unseeded_keys = [
                    key
                    for key, value in estimator.get_params().items()
                    if key.rpartition("__")[2] == "random_state" and value is None
                ]
                estimator.set_params(**dict.fromkeys(unseeded_keys, seed))
        for method in ("fit", "predict_proba"):
            if not hasattr(estimator, method):
                raise ModelError(f"{self.title} has no {method} method")
        if balanced and not has_fit_parameter(estimator, "sample_weight"):
            raise ConfigError(
                f"class_weight=balanced needs a sample_weight argument in {self.target}.fit"
            )
        return estimator

    def _fit_model(self, training: TrainingSet, seed: int) -> FitResult:
        import skops.io

        estimator = self._build_estimator(seed, training.balanced)
        weights = {"sample_weight": training.weights} if training.balanced else {}
        if self.uses_last_row_only:
            payload = estimator
            inputs = training.get_last_rows()
        else:
            payload = (estimator, training.samples.window)
            inputs = training.get_windows(np.arange(len(training)))
        np.random.seed(seed)  # noqa: NPY002 - for estimators that use the global generator
        with warnings.catch_warnings(action="ignore"):
            estimator.fit(inputs, training.labels.astype(np.int64), **weights)
        try:
            # skops would follow a reference cycle and copy its objects until memory is exhausted.
            _check_acyclic(estimator, "self", {}, {})
            model = skops.io.dumps(payload)
            # The study predicts from the serialised copy, as `tsablate predict` will.
            predict = self._load_predictor(model)
        except Exception as error:
            cause = format_exception(error) + format_location(error, self.target)
            raise ModelError(
                f"{self.title} cannot be saved ({cause}). Its fitted attributes must be numbers, "
                "arrays, containers or estimators, without reference cycles. Exclude any other "
                "attribute with __getstate__"
            ) from error
        return FitResult.from_predictor(training.samples, predict, model=model)

    def _load_predictor(self, model: bytes) -> Predictor:
        import skops.io

        load_object(self.target)
        payload = skops.io.loads(model, trusted=skops.io.get_untrusted_types(data=model))
        estimator = payload if self.uses_last_row_only else payload[0]
        window = 1 if self.uses_last_row_only else payload[1]

        def predict_batch(table: Float32Array, rows: IntArray) -> Float32Array:
            inputs = table[rows] if self.uses_last_row_only else gather_windows(table, rows, window)
            output = np.asarray(estimator.predict_proba(inputs), np.float32)
            if output.shape != (len(rows), 2) or not ((output >= 0) & (output <= 1)).all():
                raise ModelError(
                    f"{self.target}.predict_proba must return two probabilities per row: down, up"
                )
            return output[:, 1]

        def predict(table: Float32Array, rows: IntArray) -> Float32Array:
            batch_size = max(MAX_BYTES_PER_CALL // (window * table[0].nbytes), MIN_ROWS_PER_CALL)
            batches = np.split(rows, range(batch_size, len(rows), batch_size))
            return np.concatenate([predict_batch(table, batch) for batch in batches])

        return predict


def _check_acyclic(
    value: Any, path: str, ancestor_paths: dict[int, str], visited: dict[int, Any]
) -> None:
    """Raise ValueError if the state of ``value`` has a reference cycle."""
    if id(value) in ancestor_paths:
        raise ValueError(f"{path} refers back to {ancestor_paths[id(value)]}")
    if id(value) in visited or value is None or isinstance(value, _LEAF_TYPES):
        return
    ancestor_paths[id(value)] = path
    for accessor, child in _iter_children(value):
        _check_acyclic(child, path + accessor, ancestor_paths, visited)
    del ancestor_paths[id(value)]
    visited[id(value)] = value  # the reference prevents the reuse of its id


def _iter_children(value: Any) -> Iterable[tuple[str, Any]]:
    """Return the objects that skops serialises with ``value``, as (path suffix, child)."""
    if isinstance(value, dict):
        return ((f".{key}", child) for key, child in value.items())
    if isinstance(value, list | tuple | set):
        return ((f"[{index}]", child) for index, child in enumerate(value))
    if isinstance(value, MethodType):
        return [("", value.__self__)]
    with suppress(Exception):  # skops reports such a value with a more specific error
        constructor, arguments, *state = value.__reduce__()
        is_stateless = constructor is type(value) and all(
            state_value is None for state_value in state
        )
        return [("", arguments if is_stateless else value.__getstate__())]
    return ()
