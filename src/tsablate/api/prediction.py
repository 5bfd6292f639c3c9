"""`load_forecaster`, and the reading of a forecaster's input bars."""

from pathlib import Path
from typing import Any

from tsablate.config.schema import DataSettings, ReadSettings
from tsablate.data.loading.loaded_markets import MarketSet
from tsablate.serving.forecaster import Forecaster, SeedSelection
from tsablate.serving.new_bars import read_live_bars
from tsablate.storage.models import open_models
from tsablate.storage.study_directory import read_manifest


def load_forecaster(
    folder: str | Path,
    version: str | None = None,
    *,
    seed: SeedSelection = None,
    trust_code: bool = False,
) -> Forecaster:
    """Load one trained version of a study, to predict on new bars.

    Parameters
    ----------
    folder
        The study's output directory.
    version
        The version's name. It can be omitted if the study has only one version.
    seed
        One of the study's seeds, or ``"all"`` to average them. The default is the first seed.
    trust_code
        Allow the user code that is stored with the study to run.

    Returns
    -------
    Forecaster
        The version's models. Call `Forecaster.predict` with bars.

    Raises
    ------
    StorageError
        If ``folder`` contains no saved models, or they are corrupt.
    InputError
        If the study has no such ``version`` or ``seed``, or it references user code and
        ``trust_code`` is false.
    """
    directory = Path(folder).expanduser()
    data_name = read_manifest(directory).data.name
    return Forecaster(open_models(directory / "models"), version, seed, trust_code, data_name)


def read_input_bars(
    forecaster: Forecaster, study_directory: str, path: str, overrides: ReadSettings, **layout: Any
) -> MarketSet:
    """Read the bars to predict on, with the read settings of the study.

    Parameters
    ----------
    forecaster
        A version of the study in ``study_directory``.
    study_directory
        The study's output directory.
    path
        The price file, directory or glob pattern.
    overrides
        The ``data.*`` settings that replace the study's.
    **layout
        ``multi_market`` and ``market_name``, as for `read_live_bars`.
    """
    config = read_manifest(Path(study_directory).expanduser()).config
    study_data = config.study.data if config else DataSettings()
    return read_live_bars(path, forecaster.saved_version, study_data, overrides, **layout)
