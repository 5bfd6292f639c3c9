"""Compare external predictions, from DataFrames or from files."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from tsablate.config.schema import BacktestSettings, CompareSettings, LabelSettings, ReadSettings
from tsablate.config.schema.validation import validate_settings
from tsablate.data.loading.market_settings import parse_read_keywords
from tsablate.data.readers.notes import describe_times, list_time_warnings
from tsablate.data.readers.parsing.files import create_file_group
from tsablate.data.readers.parsing.tables import load_tables, read_columns
from tsablate.errors import ConfigError, DataError, prefix_error_context
from tsablate.storage.study_directory import validate_output_directory
from tsablate.study.external.alignment import REQUIRED_COLUMNS, check_cutoff_column
from tsablate.study.external.bars import load_bars
from tsablate.study.external.comparison import run_comparison
from tsablate.study.manifest import Notice
from tsablate.study.record import StudyRecord

_OPTIONAL_COLUMNS = ("market", "seed", "fold", "label", "threshold", "signal")
_KEY_PREFIX = "predictions."  # prepended to setting keys in the reader's messages


def compare_versions(
    bars: pd.DataFrame | Mapping[str, pd.DataFrame] | str | Path,
    predictions: pd.DataFrame,
    baseline: str | None = None,
    *,
    primary_metric: str = "accuracy",
    cost_bps: float = 5,
    horizon: int = 1,
    label_start: Literal["close", "next_open"] = "close",
    min_move: float = 0.0,
    label_kind: Literal["direction", "barriers"] = "direction",
    label_width: float = 1.0,
    label_ties: Literal["exclude", "down"] = "exclude",
    threshold: float = 0.5,
    positions: Literal["long_short", "long_flat"] = "long_short",
    deterministic: Collection[str] = (),
    trusted: Collection[str] = (),
    pooling: Literal["separate", "shared"] = "shared",
    equivalence: float | None = None,
    data: Mapping[str, Any] | None = None,
    **backtest: float | str,
) -> pd.DataFrame:
    """Test each version in the external ``predictions`` against a baseline version.

    The checks and the statistics are those of ``tsablate compare``. No file is written.

    Parameters
    ----------
    bars
        A DataFrame as `read_bars` returns it, a dict of them by market, or the path of a price
        file. The labels are computed from these bars. DataFrames are validated as files are.
    predictions
        One row per bar, version and seed, with the columns ``time`` (the model's last input
        bar), ``version`` and ``p`` (the probability of the up class). Optional columns are
        ``market`` (a key of ``bars``), ``seed``, ``fold``, ``threshold`` and ``signal`` (the
        position).
    baseline
        The reference version of the comparisons. The default is the first version.
    primary_metric
        The metric of the primary comparisons.
    cost_bps
        The trading cost, in basis points of the value traded.
    horizon
        The prediction horizon in bars, as ``label.horizon``.
    label_start
        The price from which the return is measured, as ``label.start``.
    min_move
        The fractional return above which a bar is labelled up, as ``label.min_move``.
    label_kind
        Label by the return over the horizon, or by the first barrier reached, as ``label.kind``.
    label_width
        The distance to each barrier, in volatilities of the horizon, as ``label.width``.
    label_ties
        Exclude the bars whose price is unchanged, or label them down, as ``label.ties``.
    threshold
        The probability above which a prediction is up, unless ``predictions`` has that column.
    positions
        Go short or stay flat when the prediction is down, as ``backtest.positions``.
    deterministic
        The versions that do not depend on a seed, so that one seed gives a confidence interval.
    trusted
        The versions that are exempt from the leakage screen.
    pooling
        ``"separate"`` if each market had an independent model and seed, so that one seed gives a
        confidence interval. ``"shared"`` if one model predicted all markets.
    equivalence
        The largest difference in the primary metric that is negligible (the equivalence margin).
        The default depends on the metric.
    data
        The ``data.*`` settings without their prefix, such as ``{"splits": {"2024-06-10": 10}}``.
    **backtest
        Other ``backtest.*`` settings without their prefix, such as ``enter=0.02``.

    Returns
    -------
    pandas.DataFrame
        One row per pair of versions and metric, with the columns of ``comparisons.csv``.

    Raises
    ------
    DataError
        If ``bars`` or ``predictions`` is invalid, or there is only one version.
    LeakageError
        If a version that is not in ``trusted`` fails the leakage screen.
    ConfigError
        If another argument is invalid.

    Warns
    -----
    UserWarning
        For each alert and warning of the comparison.
    """
    label_values = {
        "horizon": horizon,
        "start": label_start,
        "min_move": min_move,
        "ties": label_ties,
    }
    label = validate_settings(
        LabelSettings, {**label_values, "kind": label_kind, "width": label_width}
    )
    backtest |= {"cost_bps": cost_bps, "positions": positions}
    backtest_settings = validate_settings(BacktestSettings, backtest)
    if not isinstance(data, Mapping | None):
        raise ConfigError(f"data={data!r} must be a dict of data.* settings")
    values = {
        "data": parse_read_keywords(data or {}),
        "label": label,
        "backtest": backtest_settings,
        "baseline": None if baseline is None else str(baseline),
        "deterministic": _list_versions(deterministic),
        "trusted": _list_versions(trusted),
        "primary_metric": primary_metric,
        "equivalence": equivalence,
        "pooling": pooling,
        "threshold": threshold,
    }
    settings = validate_settings(CompareSettings, values)
    loaded_bars = load_bars(bars, predictions, settings.data)
    record = run_comparison(loaded_bars, predictions, settings, for_report=False)
    if not record.manifest.pairs:
        raise DataError(
            f"the predictions hold only '{record.manifest.versions[0]}': add a version to compare "
            "it with"
        )
    for notice in record.manifest.notices:
        if notice.level != "note":
            warnings.warn(notice.text, stacklevel=2)
    return record.comparisons


def _list_versions(names: Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names]


def compare_files(
    bars_path: str, predictions_path: str, settings: CompareSettings, command: Sequence[str]
) -> StudyRecord:
    """Compute the results of ``tsablate compare``, without publishing them.

    ``command`` is the command line to record in the manifest.
    """
    validate_output_directory(settings.out)
    predictions, notices = _read_predictions(predictions_path, settings)
    bars = load_bars(bars_path, predictions, settings.data)
    if "threshold" in settings.model_fields_set:  # the setting overrides the file's columns
        predictions = predictions.drop(columns=["threshold", "signal"], errors="ignore")
    command = [argument for argument in command if not argument.startswith("out=")]
    with prefix_error_context(predictions_path):
        return run_comparison(bars, predictions, settings, command=command, reading_notices=notices)


def _read_predictions(path: str, settings: CompareSettings) -> tuple[pd.DataFrame, list[Notice]]:
    """Return the columns and the reader's notices. Times without a known zone are naive."""
    read_settings = ReadSettings(**settings.predictions.model_dump())
    # Predictions usually have the time zone of their source price file.
    timezone = settings.predictions.timezone or settings.data.timezone
    read_settings = read_settings.model_copy(update={"timezone": timezone})
    _check_unused_cutoff(path, read_settings)
    columns = read_columns(
        path, REQUIRED_COLUMNS, _OPTIONAL_COLUMNS, read_settings, prefix=_KEY_PREFIX
    )
    times = columns.times
    assert times is not None  # a required column
    note = f"The predictions' {describe_times(times, _KEY_PREFIX)}."
    if times.is_assumed_utc and times.values.is_normalized:
        note += " Daily or longer bars are matched by each market's local date instead."
    notices = [Notice(level="note", text=note)]
    if settings.predictions.timezone:
        time_warnings = list_time_warnings(times, _KEY_PREFIX)
        notices += [Notice(level="warning", text=text) for text in time_warnings]
    if times.is_assumed_utc:
        return columns.values.assign(time=times.values.tz_localize(None)), notices
    return columns.values, notices


def _check_unused_cutoff(path: str, settings: ReadSettings) -> None:
    """Raise if the file has Nixtla's ``cutoff`` column, but ``time`` maps to another column."""
    headers = [*REQUIRED_COLUMNS, *_OPTIONAL_COLUMNS, *map(str, settings.columns.values())]
    for table in load_tables(create_file_group(path), settings, headers, prefix=_KEY_PREFIX):
        cutoff_index = table.find_column("cutoff")
        time_index = table.find_column("time")
        if "time" in settings.columns:
            time_index = table.resolve_column("time", settings.columns["time"])
        if cutoff_index is None or time_index is None or time_index == cutoff_index:
            continue
        times = table.get_cells(time_index).rename(table.header[time_index])
        with prefix_error_context(path):
            correction = "set predictions.columns.time=cutoff"
            check_cutoff_column(times, table.get_cells(cutoff_index), correction)
