"""Limit BLAS to one thread while any thread of the process is predicting.

BLAS threads synchronise at each of a window's small matrix products, which is slow under CPU
contention. The limit is process-wide, so it is reference-counted.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_active_limit = ExitStack()
_reference_count = 0
_get_controller = cache(ThreadpoolController)  # locating the libraries takes milliseconds


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread until the last concurrent caller exits the block."""
    global _reference_count
    with _lock:
        if not _reference_count:
            _active_limit.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        _reference_count += 1
    try:
        yield
    finally:
        with _lock:
            _reference_count -= 1
            if not _reference_count:
                _active_limit.close()
