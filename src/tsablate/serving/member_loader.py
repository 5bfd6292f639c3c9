"""Load and verify saved members on first use, and run them on all cores."""

from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial

import numpy as np

from tsablate.arrays import Float32Array, IntArray
from tsablate.checksums import CorruptFileError
from tsablate.errors import InputError
from tsablate.models.protocol import Predictor
from tsablate.models.registry import create_adapter
from tsablate.preprocessing.features import Features
from tsablate.serving.saved_models import SavedFold, SavedModels, SavedVersion

ROWS_PER_TASK = 1024
MAX_LOADED_MEMBERS = 256  # a model for each of hundreds of markets and folds would exhaust memory


class MemberLoader:
    """The members of one version and seed, with an LRU cache of loaded members."""

    def __init__(self, models: SavedModels, saved: SavedVersion) -> None:
        self.saved = saved
        self._models = models
        self._folds_by_file: dict[str, SavedFold] = {}  # any fold that uses the file
        self._get_member = lru_cache(MAX_LOADED_MEMBERS)(self._load_member)

    def read_file(self, file: str) -> bytes:
        """Read a member's file, and verify its checksum."""
        return self._models.read_file(file, self.saved.checksums)

    def predict_probabilities(
        self, features: Features, fold: SavedFold, rows: IntArray
    ) -> dict[str, Float32Array]:
        """Predict the ascending ``rows`` of ``features`` with each member of ``fold``, by name."""
        self._folds_by_file |= dict.fromkeys(fold.members.values(), fold)
        start = rows[0] - self.saved.settings.window + 1
        table = fold.scaler.transform(features.values[start : rows[-1] + 1])
        return {
            name: self._get_member(name, file)(table, rows - start)
            for name, file in fold.members.items()
        }

    def _load_member(self, name: str, file: str) -> Predictor:
        settings = self.saved.get_fold_settings(self._folds_by_file[file])
        content = self.read_file(file)
        adapter = create_adapter(settings.get_member_settings(name))
        try:
            predict = adapter.load(content)
        except InputError:
            raise
        except Exception as error:
            raise CorruptFileError(
                self._models.directory / file, "its library cannot load it"
            ) from error
        # User-defined models may not be thread-safe.
        return predict if adapter.target else partial(_predict_in_parallel, predict)


def _predict_in_parallel(predict: Predictor, table: Float32Array, rows: IntArray) -> Float32Array:
    if len(rows) <= ROWS_PER_TASK:
        return predict(table, rows)
    from loky import cpu_count

    chunks = np.split(rows, range(ROWS_PER_TASK, len(rows), ROWS_PER_TASK))
    first_result = predict(table, chunks[0])  # not concurrent, so the library initializes once
    with ThreadPoolExecutor(cpu_count()) as pool:
        return np.concatenate([first_result, *pool.map(partial(predict, table), chunks[1:])])
