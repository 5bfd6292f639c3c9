"""Discard the lines that TensorFlow logs before it reads ``TF_CPP_MIN_LOG_LEVEL``."""

from functools import partial

from tsablate.models.stderr_filter import filter_stderr

suppress_tensorflow_startup_logs = partial(
    filter_stderr, rb"WARNING: All log messages before absl::InitializeLog|I\d{4} "
)
