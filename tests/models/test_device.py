"""The device that networks train on."""

import platform

import factories
import pytest

from tsablate.config.schema import NetworkSettings
from tsablate.data.loading.source import load_markets
from tsablate.errors import ConfigError, ServiceError
from tsablate.models.networks import device
from tsablate.study.manifest import get_environment
from tsablate.study.plan import plan_study

pytestmark = pytest.mark.usefixtures("project")
STUDY = [
    *factories.SMALL_DATA,
    *factories.SMALL_MODELS,
    "version=v2.3",
    "seeds=1",
    "members.gru.network=tsablate.experiments.networks.gru",
    "weights={lstm:0.4,xgboost:0.3,lightgbm:0,gru:0.3}",
]


def plan_first_fold():
    """Plan the study without validating its members, which would compile the GRU."""
    config = factories.make_config(*STUDY)
    markets, _ = load_markets(config.study.data, config.file_columns)
    return plan_study(config, markets).fold_evaluations[0]


@pytest.mark.parametrize("has_gpu", [False, True])
def test_xla_is_off_where_recurrent_layers_run_on_cudnn(has_gpu, monkeypatch):
    from tsablate.models.networks.keras_models import KerasLearner, build_user_network
    from tsablate.models.networks.runtime import tf

    monkeypatch.setattr("keras.src.backend.tensorflow.rnn._is_gpu_available", lambda: has_gpu)
    settings = NetworkSettings(network="tsablate.experiments.networks.gru")
    learner = KerasLearner(build_user_network(settings, (4, 3), seed=0), settings)
    specs = map(tf.TensorSpec, [(8, 4, 3), (8,), (8,), ()])
    step = learner._step_function.get_concrete_function(*specs)
    assert any("Cudnn" in operation.type for operation in step.graph.get_operations()) == has_gpu
    assert step.function_def.attr["_XlaMustCompile"].b != has_gpu


@pytest.mark.parametrize(
    ("has_driver", "distribution", "visible_devices", "expected"),
    [
        (True, "tensorflow", "0", "gpu"),
        (True, "tensorflow", "-1", "cpu"),
        (True, "tensorflow-cpu", "0", "cpu"),
        (False, "tensorflow", "0", "cpu"),
    ],
)
def test_gpu_needs_a_driver_and_a_cuda_build(
    has_driver, distribution, visible_devices, expected, monkeypatch, tmp_path
):
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(device, "_DRIVER_FILES", [tmp_path if has_driver else tmp_path / "absent"])
    monkeypatch.setattr(device, "get_installed_versions", lambda names: distribution in names)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert device.detect_device() == expected


def test_device_changes_the_manifest_and_only_the_keys_of_networks(monkeypatch):
    fits = {}
    for name in ("cpu", "gpu"):
        monkeypatch.setenv("TSABLATE_DEVICE", name)
        assert get_environment()["tensorflow_device"] == name
        fits[name] = plan_first_fold().fit_jobs
    assert fits["cpu"]["lstm"].key != fits["gpu"]["lstm"].key
    assert fits["cpu"]["gru"].key != fits["gpu"]["gru"].key
    assert fits["cpu"]["xgboost"].key == fits["gpu"]["xgboost"].key


@pytest.mark.parametrize("member", ["lstm", "gru"])
def test_fit_on_an_unplanned_device_is_rejected(member, monkeypatch):
    monkeypatch.setattr("tsablate.models.networks.runtime.GPUS", [])
    monkeypatch.setenv("TSABLATE_DEVICE", "gpu")
    with pytest.raises(ServiceError, match="TSABLATE_DEVICE=cpu"):
        factories.fit_and_predict(plan_first_fold(), member)


def test_unknown_device_is_rejected(monkeypatch):
    monkeypatch.setenv("TSABLATE_DEVICE", "tpu")
    with pytest.raises(ConfigError, match="TSABLATE_DEVICE=tpu"):
        device.detect_device()
