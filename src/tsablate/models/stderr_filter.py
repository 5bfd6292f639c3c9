"""Filter the log lines that native libraries write directly to standard error."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def filter_stderr(pattern: bytes) -> Iterator[None]:
    """Buffer standard error, and on exit write the lines that do not start with ``pattern``."""
    with tempfile.TemporaryFile() as buffer, os.fdopen(os.dup(2), "wb") as original_stderr:
        sys.stderr.flush()
        os.dup2(buffer.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(original_stderr.fileno(), 2)
            buffer.seek(0)
            original_stderr.writelines(line for line in buffer if not re.match(pattern, line))
