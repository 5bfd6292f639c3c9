"""The device that networks train on, determined without importing TensorFlow."""

import os
import platform
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tsablate.errors import ConfigError, ServiceError
from tsablate.execution.user_code.installed_packages import get_installed_versions
from tsablate.models.protocol import ModelAdapter, SettingsT

DEVICE_VARIABLE = "TSABLATE_DEVICE"
_DRIVER_FILES = (Path("/dev/nvidiactl"), Path("/dev/dxg"))  # NVIDIA on Linux, and on WSL


def detect_device() -> str:
    """Return "cpu" or "gpu". It is part of the cache key, so each fit verifies it."""
    if device := os.environ.get(DEVICE_VARIABLE):
        if device not in ("cpu", "gpu"):
            raise ConfigError(f"{DEVICE_VARIABLE}={device} is not a device: set it to cpu or gpu")
        return device
    if platform.system() == "Darwin":
        return "gpu" if get_installed_versions(("tensorflow-metal",)) else "cpu"
    has_visible_gpu = (
        platform.machine() == "x86_64"  # TensorFlow's other wheels have no CUDA support
        and any(path.exists() for path in _DRIVER_FILES)
        and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
    )
    # The distribution tensorflow-cpu never uses a GPU.
    return "gpu" if has_visible_gpu and get_installed_versions(("tensorflow",)) else "cpu"


@dataclass(frozen=True)
class KerasAdapter(ModelAdapter[SettingsT]):
    """A Keras network, whose fit depends on the device."""

    device: str = field(default_factory=detect_device)  # set by the driver, checked by the worker

    suffix = ".keras"
    libraries = ("tensorflow", "tensorflow-cpu", "keras", "scipy")

    def get_parameters(self) -> dict[str, Any]:
        """Return the settings and the device."""
        return super().get_parameters() | {"device": self.device}

    def _check_device(self) -> None:
        """Raise `ServiceError` if TensorFlow in this process does not use ``self.device``."""
        from tsablate.models.networks.runtime import GPUS

        actual_device = "gpu" if GPUS else "cpu"
        if actual_device != self.device:
            raise ServiceError(
                f"the study was planned for the {self.device}, but TensorFlow on a worker uses the "
                f"{actual_device}: run the command with the environment variable "
                f"{DEVICE_VARIABLE}={actual_device}. All workers must use the same kind of device"
            )
