"""Package a version's ensemble as an MLflow model, and attach it to the version's run."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from tsablate.checksums import FORMAT_VERSION
from tsablate.data.bars import PRICE_COLUMNS
from tsablate.serving.forecaster import Forecaster
from tsablate.storage.models import open_models
from tsablate.study.manifest import DEVICE_KEY
from tsablate.tracking.contents import MAX_NAME_PART_LENGTH, StudyContents
from tsablate.tracking.store import TrackingStore

if TYPE_CHECKING:
    from mlflow.models import ModelSignature

_EXCLUDED_REQUIREMENTS = ("python", "system", "hydra-core", DEVICE_KEY)
_MIN_RELEASE_BY_FORMAT = {3: "0.2.0"}  # every later release also reads the format


def log_model(
    store: TrackingStore, run_id: str, contents: StudyContents, version: str, study_directory: Path
) -> dict[str, str | None]:
    """Log the ensemble of the version's first seed, without loading its members.

    Returns
    -------
    dict
        The logged model's id, keyed by seed. The id is None if the server does not support logged
        models: MLflow 2 and Azure ML store a model among its run's artifacts.
    """
    from mlflow.entities import LoggedModelOutput
    from mlflow.models import Model
    from mlflow.pyfunc import add_to_model

    forecaster = Forecaster(open_models(study_directory / "models"), version, trust_code=True)
    seed = str(forecaster.saved_version.seed)
    model_id = _create_logged_model(store, run_id, contents, version, seed)
    with tempfile.TemporaryDirectory(prefix=".model", dir=study_directory) as directory:
        # `mlflow.pyfunc.save_model` writes the same files, but also resets the caller's tracing.
        model = Model(run_id=run_id, model_id=model_id, signature=_build_signature(forecaster))
        add_to_model(model, "tsablate.reporting.model", data="data", python_env="python_env.yaml")
        model.save(Path(directory, "MLmodel"))
        forecaster.export_models(Path(directory, "data"))
        _write_environment(contents.record.manifest.packages, Path(directory))
        if model_id is None:
            store.client.log_artifacts(run_id, directory, "model")
        else:
            store.client.log_model_artifacts(model_id, directory)
            store.client.log_outputs(run_id, [LoggedModelOutput(model_id, step=0)])
            store.client.finalize_logged_model(model_id, "READY")
    uri = f"runs:/{run_id}/model" if model_id is None else f"models:/{model_id}"
    store.client.set_tag(run_id, "model_uri", uri, synchronous=True)
    return {seed: model_id}


def _create_logged_model(
    store: TrackingStore, run_id: str, contents: StudyContents, version: str, seed: str
) -> str | None:
    """Return the new model's id, or None if a server rejects the request."""
    from mlflow.exceptions import MlflowException

    # MLflow forbids these characters in a model's name.
    name = re.sub(r"""[/:.%"']""", "_", version)[:MAX_NAME_PART_LENGTH] or "model"
    params = {"version": version, "seed": seed, "study": contents.name, **contents.data_params}
    tags = contents.build_version_tags(version)
    try:
        model = store.client.create_logged_model(store.experiment_id, name, run_id, tags, params)
    except MlflowException:
        if not store.location.is_server:
            raise
        return None
    return model.model_id


def _build_signature(forecaster: Forecaster) -> "ModelSignature":
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, ParamSchema, ParamSpec, Schema

    saved_version = forecaster.saved_version
    required_columns = ["time", *PRICE_COLUMNS, *saved_version.settings.features.file_columns]
    columns = dict.fromkeys([*required_columns, "volume", "market"])
    # MLflow's `datetime` rejects time zones and its `double` rejects integers, both of which are
    # common in price files. The forecaster validates the values instead.
    inputs = [ColSpec(AnyType(), name, required=name in required_columns) for name in columns]
    outputs = [
        ColSpec("datetime", "time"),
        ColSpec("double", "p"),
        ColSpec("long" if saved_version.has_integer_signals else "double", "signal"),
        ColSpec("boolean", "in_sample", required=False),
        ColSpec("string", "market", required=False),
    ]
    params = [ParamSpec("include_in_sample", "boolean", False), ParamSpec("data", "string", "{}")]
    return ModelSignature(Schema([*inputs]), Schema([*outputs]), ParamSchema(params))


def _write_environment(packages: Mapping[str, str], directory: Path) -> None:
    specifiers = {
        name: f"=={release}"
        for name, release in packages.items()
        if name not in _EXCLUDED_REQUIREMENTS
    }
    specifiers["tsablate"] = f">={_MIN_RELEASE_BY_FORMAT[FORMAT_VERSION]}"
    requirements = "".join(f"{name}{specifier}\n" for name, specifier in specifiers.items())
    (directory / "requirements.txt").write_text(requirements)
    environment = {"python": packages["python"], "dependencies": ["-r requirements.txt"]}
    (directory / "python_env.yaml").write_text(yaml.safe_dump(environment))
