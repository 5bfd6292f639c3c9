"""Import TensorFlow as Keras's backend: single-threaded, deterministic and without logs."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Any

from tsablate.models.networks.log_suppression import suppress_tensorflow_startup_logs

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["KERAS_BACKEND"] = "tensorflow"

with suppress_tensorflow_startup_logs():
    import keras
    import tensorflow as tf

    GPUS = tf.config.list_physical_devices("GPU")

__all__ = ["GPUS", "keras", "serialize_network", "tf"]

tf.get_logger().setLevel("ERROR")
# One thread per fit: the matrices are too small to parallelise, and results must be reproducible.
with contextlib.suppress(RuntimeError):  # raised if TensorFlow is already initialised
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    for gpu in GPUS:
        tf.config.experimental.set_memory_growth(gpu, True)
if GPUS:
    tf.config.experimental.enable_op_determinism()


def serialize_network(network: Any) -> bytes:
    """Return the contents of the ``.keras`` file of ``network``."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "network.keras")
        network.save(path)
        return path.read_bytes()
