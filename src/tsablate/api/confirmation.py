"""`confirm`: evaluate a study's saved forecasters on later bars."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tsablate.api.prediction import load_forecaster
from tsablate.api.publishing import publish_evaluation
from tsablate.api.results import Study
from tsablate.config.composition.overrides import parse_settings
from tsablate.config.composition.python_overrides import Overrides, convert_overrides
from tsablate.config.schema import ConfirmSettings
from tsablate.data.loading.source import describe_source
from tsablate.data.readers.frames import Frames
from tsablate.errors import StorageError
from tsablate.serving.new_bars import read_later_bars
from tsablate.storage.study_directory import (
    read_manifest,
    read_study_markets,
    read_table,
    validate_output_directory,
)
from tsablate.study.confirmation import evaluate_out_of_sample
from tsablate.study.record import StudyRecord
from tsablate.tracking.tracker import Tracker


def confirm(
    folder: str | Path,
    bars: str | Path | Frames,
    overrides: Overrides = (),
    *,
    trust_code: bool = False,
) -> Study:
    """Evaluate a study's saved forecasters on later bars, as ``tsablate confirm`` does.

    No model is trained. The study's comparisons are repeated on the bars after its last bar, and
    the results are written to a new directory.

    Parameters
    ----------
    folder
        The output directory of a study that trained models.
    bars
        A path, a DataFrame, or a dict of DataFrames by market. May overlap the study's bars.
    overrides
        The settings ``out``, ``name``, ``tracking`` and ``data.*``, as for `run_study`. The
        ``data.*`` settings default to the study's.
    trust_code
        Allow the user code that is stored with the study to run.

    Returns
    -------
    Study
        The results on the later bars only.

    Raises
    ------
    DataError
        If ``bars`` are invalid, conflict with the study's bars, or include too few later bars.
    StorageError
        If ``folder`` contains no forecasters, or is corrupt.
    InputError
        If a setting is invalid, or the study references user code and ``trust_code`` is false.
    """
    arguments = list(map(str, convert_overrides(overrides)))
    settings = parse_settings(ConfirmSettings, arguments)
    record = evaluate_later_bars(folder, bars, settings, arguments, trust_code)
    return Study.from_record(publish_evaluation(record, settings.out, Tracker(settings.tracking)))


def evaluate_later_bars(
    study_directory: str | Path,
    bars: str | Path | Frames,
    settings: ConfirmSettings,
    arguments: Sequence[str],
    trust_code: bool,
) -> StudyRecord:
    """Compute the results of `confirm`, without publishing them.

    ``arguments`` are ``settings`` as ``key=value`` strings, for the command in the manifest.
    """
    validate_output_directory(settings.out)
    directory = Path(study_directory).expanduser()
    manifest = read_manifest(directory)
    if manifest.config is None or manifest.confirms:
        raise StorageError(
            f"{study_directory} has no forecasters: name the directory of a study that trained"
        )
    stored_bars = read_study_markets(directory)
    load_version = partial(load_forecaster, directory, trust_code=trust_code)
    market_set = read_later_bars(
        bars,
        load_version(manifest.versions[0]).saved_version,
        manifest.config.study.data,
        settings.data,
        manifest.config.file_columns,
        multi_market=len(stored_bars) > 1,
    )
    source = str(bars) if isinstance(bars, str | Path) else "BARS"
    command = ["tsablate", "confirm", str(study_directory), source]
    if trust_code:
        command.append("--trust-code")
    command += [argument for argument in arguments if not argument.startswith("out=")]
    return evaluate_out_of_sample(
        manifest,
        read_table(directory, "tuning"),
        stored_bars,
        market_set.bars,
        describe_source(bars, market_set),
        lambda version, seed: load_version(version, seed=seed),
        settings.name or f"{manifest.name} on later bars",
        command,
    )
