"""The ``loader_module`` of logged MLflow models."""

from tsablate.tracking.pyfunc_model import _load_pyfunc  # noqa: F401
