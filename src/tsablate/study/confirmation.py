"""Evaluate a study's saved forecasters on bars after its last bar, without training."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce

import pandas as pd

from tsablate.arrays import IntArray
from tsablate.config.schema import BacktestSettings, StudyConfig
from tsablate.config.schema.tuning import BACKTEST_PREFIX
from tsablate.data.appending import append_new_bars
from tsablate.data.bars import format_time
from tsablate.data.loading.source import DataRecord
from tsablate.data.markets import Markets
from tsablate.errors import DataError, map_markets, prefix_error_context, raise_market_errors
from tsablate.preprocessing.labels import make_labels
from tsablate.serving.forecaster import Forecaster, ForecastRequest
from tsablate.study.analysis.evaluation import (
    analyse_predictions,
    build_prediction_rows,
    build_rule_baseline_rows,
)
from tsablate.study.analysis.notices import attach_notices, group_versions_by_text
from tsablate.study.manifest import Manifest, make_note, make_warning
from tsablate.study.record import StudyRecord
from tsablate.text_formatting import format_count, format_truncated_list

ForecasterLoader = Callable[[str, int], Forecaster]  # takes a version and a seed
_Forecasts = dict[tuple[str, int], dict[str, pd.DataFrame]]  # by version and seed, then market
_NON_INHERITED_FIELDS = ("format_version", "created", "packages", "notices")


def evaluate_out_of_sample(
    study: Manifest,
    tuning: pd.DataFrame,
    stored_markets: Markets,
    new_markets: Markets,
    data: DataRecord,
    load_forecaster: ForecasterLoader,
    name: str,
    command: Sequence[str],
) -> StudyRecord:
    """Predict, backtest and evaluate the bars after a study's last one.

    Parameters
    ----------
    study
        The manifest of a study that trained its models.
    tuning
        The study's ``tuning`` table.
    stored_markets
        The study's bars, by market.
    new_markets
        The bars to append to ``stored_markets``, by market.
    data
        The description of ``new_markets``.
    load_forecaster
        Loads the study's forecaster of a version and a seed.
    name, command
        The name and the command line to record in the result's manifest.

    Raises
    ------
    DataError
        If ``new_markets`` do not continue the study's bars, or a version has no bar to score.
    """
    config = study.config
    assert config is not None
    # One cutoff for all markets, since their simultaneous bars are correlated.
    cutoff = max(bars.index[-1] for bars in stored_markets.values())
    if len(stored_markets) == len(new_markets) == 1:  # a single market's file may have any name
        new_markets = dict.fromkeys(stored_markets, *new_markets.values())
    with prefix_error_context(data.name):
        markets = _join_markets(stored_markets, new_markets, cutoff)
    forecasts, warnings = _forecast_later_bars(study, markets, cutoff, load_forecaster)
    test_rows, skipped_count = _select_test_rows(forecasts, markets, cutoff)
    predictions = _build_predictions(config, forecasts, markets, test_rows, cutoff)
    baselines, baseline_names = _build_baselines(study, config, predictions, markets)

    joined_data = DataRecord.from_bars(
        f"{data.name} after {format_time(cutoff)}",
        markets,
        notes=data.notes,
        warnings=data.warnings,
        local_times=data.local_times,
    )
    rules = {version: study.rules[version] for version in study.versions}
    rules |= {key: _get_baseline_rule(study, key, tuning) for key in baselines["version"].unique()}
    fields = {key: value for key, value in study if key not in _NON_INHERITED_FIELDS}
    fields |= {"name": name, "command": command, "confirms": study.name, "data": joined_data}
    manifest = Manifest.model_validate(fields | {"rules": rules, "baselines": baseline_names})

    notes = [
        f"These are the saved forecasters of {study.name}, on bars after {format_time(cutoff)} "
        "that it never saw. Nothing was trained. Once you change a version because of this result, "
        "these bars can confirm it no more.",
    ]
    if ignored_markets := sorted(new_markets.keys() - stored_markets.keys()):
        notes.append(f"Not in the study, and ignored: {format_truncated_list(ignored_markets)}.")
    if missing_markets := sorted(stored_markets.keys() - test_rows.keys() - study.left_out.keys()):
        warnings.append(
            f"Left out, without later bars to judge: {format_truncated_list(missing_markets)}. "
            "Markets that are chosen by how they fared bias the verdict."
        )
    unlabelled_messages = _describe_unlabelled_markets(study, predictions, test_rows)
    for group, text in group_versions_by_text(study, unlabelled_messages):
        warnings.append(f"Left out of {group}: {text}")
    if skipped_count:
        warnings.append(
            f"No signal for {format_count(skipped_count, 'later bar')}, after holes or spacing "
            "unlike any in the study. Every version is flat there."
        )
    record = analyse_predictions(manifest, markets, predictions, baselines)
    return attach_notices(record, [*map(make_note, notes), *map(make_warning, warnings)])


def _join_markets(
    stored_markets: Markets, new_markets: Markets, cutoff: pd.Timestamp
) -> dict[str, pd.DataFrame]:
    names = sorted(stored_markets.keys() & new_markets.keys())
    if not names:
        raise DataError(
            f"the study's markets are {format_truncated_list(list(stored_markets))}, "
            "and the new markets are "
            f"{format_truncated_list(list(new_markets))}: use the same tickers or file names"
        )
    if (last_time := max(new_markets[name].index[-1] for name in names)) <= cutoff:
        raise DataError(
            f"no bar is newer than the study's last, of {format_time(cutoff)}: the new bars end at "
            f"{format_time(last_time)}. Provide later bars, or rerun the study with an earlier "
            "data.end="
        )
    joined_markets = map_markets(
        names, lambda name: append_new_bars(stored_markets[name], new_markets[name])
    )
    # A cross-market feature may read the markets that ended within the study.
    ended_markets = {name: bars for name, bars in stored_markets.items() if bars.index[-1] < cutoff}
    return dict(sorted((ended_markets | joined_markets).items()))


def _forecast_later_bars(
    study: Manifest, markets: Markets, cutoff: pd.Timestamp, load_forecaster: ForecasterLoader
) -> tuple[_Forecasts, list[str]]:
    """Return ``p``, ``signal`` and ``threshold`` after ``cutoff``, and the forecasters' notes."""
    later_markets = [name for name, bars in markets.items() if bars.index[-1] > cutoff]
    tables: _Forecasts = {}
    notes = []
    for version in study.versions:
        for seed in study.seeds:
            forecaster = load_forecaster(version, seed)
            saved_version = forecaster.saved_version
            names = [name for name in later_markets if name in saved_version.markets]
            inputs = markets if saved_version.context else {name: markets[name] for name in names}
            forecasts, errors = forecaster.forecast_markets(
                inputs, ForecastRequest(all_closed=True)
            )
            failed_markets = [name for name in names if name in errors and name not in forecasts]
            with prefix_error_context(version):
                raise_market_errors({name: errors[name] for name in failed_markets}, len(names))
            tables[version, seed] = {}
            for name in names:
                table = forecasts[name].predictions.loc[lambda rows: rows.index > cutoff]
                threshold = saved_version.markets[name].folds[-1].ensemble.threshold
                tables[version, seed][name] = table.assign(threshold=threshold)
                notes.append(forecasts[name].note)
    return tables, [note for note in dict.fromkeys(notes) if note]


def _select_test_rows(
    forecasts: _Forecasts, markets: Markets, cutoff: pd.Timestamp
) -> tuple[dict[str, IntArray], int]:
    """Return the rows with a signal from every version, and the count of the other later bars."""
    test_rows = {}
    skipped_count = 0
    for name in sorted(set.intersection(*map(set, forecasts.values()))):
        times = reduce(pd.Index.intersection, (run[name].index for run in forecasts.values()))
        skipped_count += int((markets[name].index > cutoff).sum()) - len(times)
        if len(times):
            test_rows[name] = markets[name].index.searchsorted(times)
    return test_rows, skipped_count


def _build_predictions(
    config: StudyConfig,
    forecasts: _Forecasts,
    markets: Markets,
    test_rows: Mapping[str, IntArray],
    cutoff: pd.Timestamp,
) -> pd.DataFrame:
    frames = []
    for version, settings in config.versions.items():
        version_frames = []
        for name, rows in test_rows.items():
            bars = markets[name]
            labels = make_labels(bars, settings.label)
            rows = rows[rows + settings.label.horizon < len(bars)]  # keeps ties, which are traded
            if len(rows) == 0:
                continue
            for seed in config.seeds:
                frame = build_prediction_rows(name, bars, labels, rows, version, seed, 0)
                version_frames.append(frame.join(forecasts[version, seed][name], on="time"))
        if not any(frame["label"].notna().any() for frame in version_frames):
            raise DataError(
                f"{version} has no bar after {format_time(cutoff)} with both a signal and a known "
                "label that is not a tie: provide more bars, with no gap after the study's"
            )
        frames += version_frames
    return pd.concat(frames, ignore_index=True).astype({"signal": float})


def _describe_unlabelled_markets(
    study: Manifest, predictions: pd.DataFrame, test_rows: Mapping[str, IntArray]
) -> Iterator[tuple[str, str]]:
    """Yield (version, message) if a market has too few new bars for ``label.horizon``."""
    markets_by_version = predictions.groupby("version")["market"].unique()
    for version in study.versions:
        if missing_markets := sorted(test_rows.keys() - set(markets_by_version[version])):
            horizon = study.get_horizon(version)
            text = (
                f"{format_truncated_list(missing_markets)}. With label.horizon={horizon}, "
                f"a market needs at least {horizon + 1} later bars for one label."
            )
            yield version, text


def _build_baselines(
    study: Manifest, config: StudyConfig, predictions: pd.DataFrame, markets: Markets
) -> tuple[pd.DataFrame, dict[str, dict[str, str]]]:
    """Return the rows of the baselines that need no fit, and their names by version and kind."""
    frames: dict[str, pd.DataFrame] = {}
    names = {}
    for version, names_by_kind in study.baselines.items():
        version_rows = predictions[predictions["version"] == version]
        rows = build_rule_baseline_rows(markets, version_rows, config.versions[version].label)
        names[version] = {kind: name for kind, name in names_by_kind.items() if kind in rows}
        frames |= {name: rows[kind].assign(version=name) for kind, name in names[version].items()}
    return pd.concat(frames.values(), ignore_index=True), names


def _get_baseline_rule(study: Manifest, name: str, tuning: pd.DataFrame) -> BacktestSettings:
    """Get the trading rule of baseline ``name``: that of its last fold if it is tuned."""
    if tuning.empty:
        return study.rules[name]
    rule = study.rules[name].model_dump()
    chosen_trial = tuning[(tuning["version"] == name) & tuning["chosen"]].nlargest(1, "fold")
    for values in chosen_trial.filter(like=BACKTEST_PREFIX).dropna(axis=1).to_dict("records"):
        for key, value in values.items():
            # A column with empty cells stores integers as floats.
            is_integer = isinstance(value, float) and value.is_integer()
            rule[str(key).removeprefix(BACKTEST_PREFIX)] = int(value) if is_integer else value
    return BacktestSettings(**rule)
