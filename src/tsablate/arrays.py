"""Aliases of the NumPy array types that the packages exchange."""

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
Float32Array = NDArray[np.float32]  # the inputs and outputs of models
IntArray = NDArray[np.int64]  # row indices, or times in nanoseconds since the epoch
BoolArray = NDArray[np.bool_]
