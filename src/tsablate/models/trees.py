"""The training inputs and the validation of settings that XGBoost and LightGBM share."""

import difflib
import re
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np

from tsablate.config.schema import TreeSettings
from tsablate.errors import ConfigError
from tsablate.models.protocol import FitResult, ModelAdapter
from tsablate.models.stderr_filter import filter_stderr
from tsablate.preprocessing.windows import Samples, TrainingSet

MIN_ROWS_PER_TREE = 20  # LightGBM fails in any round whose subsample is empty
SMOKE_TEST_ROWS = 200
# The keyword arguments data, label and weight, which the dataset classes of both libraries take.
Split = dict[str, Any]
TreeSettingsT = TypeVar("TreeSettingsT", bound=TreeSettings)


class TreeAdapter(ModelAdapter[TreeSettingsT]):
    """Gradient-boosted trees on the window's last row.

    Attributes
    ----------
    loss_name
        The library's name for the log loss.
    allowed_params
        The canonical names of the library's parameters that ``params`` may contain.
    reserved_params
        Maps a parameter's canonical name to the tsablate setting that controls it. A parameter
        in neither collection is constant in tsablate or unsupported.
    """

    uses_last_row_only = True
    loss_name: ClassVar[str]
    allowed_params: ClassVar[Collection[str]]
    reserved_params: ClassVar[Mapping[str, str]]

    def get_param_aliases(self) -> Mapping[str, str]:
        """Map every parameter name that the library accepts to its canonical name."""
        raise NotImplementedError

    def fit(self, training: TrainingSet, seed: int) -> FitResult:
        """Train the booster, and keep the trees up to the best validation round."""
        samples = training.samples
        train = Split(data=training.get_last_rows(), label=training.labels, weight=training.weights)
        validation = Split(
            data=samples.table[samples.validation],
            label=samples.labels[samples.validation],
            weight=training.validation_weights,
        )
        model, best_round, history = self._train_booster(train, validation, seed)
        curve = np.transpose([history[split][self.loss_name] for split in ("train", "validation")])
        return FitResult.from_predictor(
            samples, self.load(model), curve, model=model, best_step=best_round
        )

    def _train_booster(self, train: Split, validation: Split, seed: int) -> tuple[bytes, int, Any]:
        """Return the serialised booster, its round count, and the losses by split and metric."""
        raise NotImplementedError

    def validate_settings(self, name: str, samples: Samples, balanced: bool) -> None:
        """Check the subsample size, and the keys and values of ``params``."""
        row_count = len(samples.train)
        subsample = self.settings.row_subsample
        if subsample * row_count < min(MIN_ROWS_PER_TREE, row_count / 2):
            raise ConfigError(
                f"{name}.row_subsample={subsample:g} samples fewer than {MIN_ROWS_PER_TREE} of "
                f"the {row_count:,} training rows per tree: increase it"
            )
        super().validate_settings(name, samples, balanced)
        if self.settings.params:
            self._validate_param_keys(name)
            self._validate_param_values(name, samples.nominal)

    def _validate_param_keys(self, name: str) -> None:
        aliases = self.get_param_aliases()
        first_keys: dict[str, str] = {}  # by canonical name
        for key in self.settings.params:
            setting = f"{name}.params.{key}"
            canonical_name = aliases.get(key)
            if canonical_name is None:
                matches = difflib.get_close_matches(key, aliases, 1)
                hint = f" (did you mean '{matches[0]}'?)" if matches else ""
                raise ConfigError(f"{setting} is not a parameter of {name}'s trees{hint}")
            if replacement := self.reserved_params.get(canonical_name):
                raise ConfigError(f"{setting} is set by tsablate: use {replacement}")
            if canonical_name not in self.allowed_params:
                raise ConfigError(f"{setting} is set by tsablate or is unsupported: remove it")
            if first_keys.setdefault(canonical_name, key) != key:
                raise ConfigError(
                    f"{setting} is an alias of {first_keys[canonical_name]}: remove one"
                )

    def _validate_param_values(self, name: str, nominal: tuple[bool, ...]) -> None:
        """Train one round on random data, since the library validates values only in training."""
        shape = (SMOKE_TEST_ROWS, len(nominal))
        table = np.random.default_rng(0).standard_normal(shape, np.float32)
        rows = np.arange(SMOKE_TEST_ROWS)
        samples = Samples(table, (rows % 2).astype(np.float32), nominal, 1, rows, rows)
        settings = self.settings.model_copy(update={"max_rounds": 1, "row_subsample": 0.9})
        try:
            with filter_stderr(rb"\[LightGBM\]|\s*$"):
                type(self)(settings).fit(TrainingSet(samples, None, False), 0)
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0]
            cause = re.sub(r"^\[.*?\] \S+:\d+: | at /.*", "", first_line)
            raise ConfigError(f"{name}.params={settings.params} is invalid: {cause}") from error
