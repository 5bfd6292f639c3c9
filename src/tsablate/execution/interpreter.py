"""Interpreter settings for the CLI and worker processes. The Python API does not apply them."""

import atexit
import gc
import os


def tune_interpreter() -> None:
    """Reduce the overhead of garbage collection and OpenBLAS. Call it before importing NumPy."""
    # A full collection traverses every object of the libraries, repeatedly during their import and
    # again at exit. The young generations keep their thresholds.
    gc.set_threshold(*gc.get_threshold()[:2], 300)
    atexit.register(gc.freeze)
    # OpenBLAS's idle threads would busy-wait for 2**28 cycles, on a core that a worker needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
