"""Feature standardisation, fitted on training rows only."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from tsablate.arrays import Float32Array, FloatArray

MAX_Z_SCORE = 5.0


class Scaler(BaseModel):
    """Each feature's training mean and standard deviation. Saved models store both fields."""

    mean: list[float]
    scale: list[float]

    @classmethod
    def fit(cls, training_values: FloatArray) -> Self:
        """Fit to ``training_values`` (rows, features). A constant feature gets a scale of 1."""
        # Rounding gives a constant column a nonzero standard deviation, so test the range instead.
        scale = np.where(np.ptp(training_values, axis=0) > 0, training_values.std(axis=0), 1)
        return cls(mean=training_values.mean(axis=0).tolist(), scale=scale.tolist())

    def transform(self, values: FloatArray) -> Float32Array:
        """Standardise ``values`` (rows, features), and clip them to ±`MAX_Z_SCORE`."""
        scaled = values - np.array(self.mean)
        scaled /= np.array(self.scale)
        scaled.clip(-MAX_Z_SCORE, MAX_Z_SCORE, out=scaled)
        # Only warm-up rows are NaN, and no window includes them.
        return np.nan_to_num(scaled.astype(np.float32, order="C"))
