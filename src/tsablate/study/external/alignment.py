"""Validate external predictions, and align them with the bars."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from tsablate.arrays import BoolArray, FloatArray, IntArray
from tsablate.backtest.account import Prices
from tsablate.config.schema import LabelSettings
from tsablate.errors import ConfigError, DataError, LeakageError, map_markets
from tsablate.preprocessing.labels import make_labels
from tsablate.preprocessing.leakage_screen import MIN_LOOKAHEAD_BARS, detect_target_leakage
from tsablate.study.external.time_matching import (
    TIMEZONE_ADVICE,
    BarSource,
    parse_prediction_times,
    resolve_times,
)
from tsablate.text_formatting import format_truncated_list

REQUIRED_COLUMNS = ("time", "version", "p")
MAX_REPORTED_ROWS = 5
_NO_SOURCE = BarSource()


def match_predictions(
    markets: Mapping[str, pd.DataFrame],
    predictions: pd.DataFrame,
    label: LabelSettings,
    threshold: float,
    source: BarSource = _NO_SOURCE,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Match each prediction to its bar, and label it from the bars.

    Parameters
    ----------
    markets
        The cleaned bars, by market.
    predictions
        The columns ``time``, ``version`` and ``p``, and ``market`` if there are several.
        ``seed``, ``fold``, ``threshold``, ``signal`` and ``label`` are optional.
    label
        The definition of the label.
    threshold
        The decision threshold, unless ``predictions`` has that column.
    source
        The time zone and the local dates of the bars' source.

    Returns
    -------
    aligned : pandas.DataFrame
        The columns of predictions.parquet. A tie's label is NaN, and the rows of the last
        ``label.horizon`` bars are removed.
    dropped : pandas.DataFrame
        The market and time of each prediction on a bar that cleaning dropped.

    Raises
    ------
    DataError
        If rows are invalid. The message names them by the index of ``predictions``.
    """
    _check_columns(predictions)
    if not 0 < threshold < 1:
        raise ConfigError(f"threshold={threshold} must lie between 0 and 1")
    if "threshold" not in predictions:
        predictions = predictions.assign(threshold=float(threshold))
    if "market" not in predictions and len(markets) > 1:
        raise DataError(
            f"the bars are of {len(markets):,} markets, so the predictions need a column market"
        )
    names = predictions.get("market", pd.Series("", predictions.index)).astype("str")
    if len(markets) == 1 and names.nunique(dropna=False) == 1:  # a single market needs no name
        names = pd.Series(next(iter(markets)), predictions.index)
    problem = f"is not among {format_truncated_list(list(markets))}"
    _reject_rows(predictions, ~names.isin(markets), "market", problem)
    groups = predictions.groupby(names.to_numpy()).indices
    times = parse_prediction_times(predictions["time"], source.timezone)
    _reject_rows(predictions, times.isna(), "time", "is not a time: write it like 2024-01-31 16:00")
    problem = "is not the time of a bar: its year must be from 1800 to 2199"
    _reject_rows(predictions, ~times.dt.year.between(1800, 2199), "time", problem)
    dropped_by_market = {}

    def align_market(name: str) -> pd.DataFrame:
        bars = markets[name]
        market_predictions = predictions.iloc[groups[name]]
        utc_times = resolve_times(
            pd.DatetimeIndex(times.iloc[groups[name]]), name, bars.index, source
        )
        rows = _find_bar_rows(bars, market_predictions, utc_times, name, source)
        dropped_by_market[name] = pd.DataFrame(
            {"market": name, "time": utc_times}, market_predictions.index
        )[rows < 0]
        return _align_market_rows(bars, market_predictions[rows >= 0], rows[rows >= 0], label)

    parts = map_markets(groups, align_market)
    aligned = pd.concat(parts, names=["market"]).reset_index("market")
    if aligned["label"].isna().all():
        raise DataError(
            "every predicted bar is a tie (its end price equals its start price), so none can be "
            "scored: predict other bars, or set label.ties=down (label_ties= in Python)"
        )
    _check_markets_complete(aligned, set(parts))
    # Restore the input's order of versions, which determines the default baseline.
    order = pd.Index(predictions["version"].astype("str").unique()).get_indexer(aligned["version"])
    aligned = aligned.iloc[np.argsort(order, kind="stable")].reset_index(drop=True)
    return aligned, pd.concat(dropped_by_market.values())


def _align_market_rows(
    bars: pd.DataFrame, predictions: pd.DataFrame, rows: IntArray, label: LabelSettings
) -> pd.DataFrame:
    versions = predictions["version"].astype("str")
    _reject_rows(predictions, versions.isna() | (versions == ""), "version", "is empty: name it")
    aligned = pd.DataFrame(
        {
            "time": bars.index[rows],
            "version": versions.array,
            "seed": _parse_integers(predictions, "seed"),
            "fold": _parse_integers(predictions, "fold"),
            "label": make_labels(bars, label)[rows],
            "p": _parse_probabilities(predictions, "p"),
            "threshold": _parse_probabilities(predictions, "threshold"),
        },
        index=predictions.index,
    )
    if "signal" in predictions:
        aligned["signal"] = _parse_numbers(predictions, "signal")
        # A version whose signals are all empty is traded on its p.
        has_signals = predictions["signal"].notna().groupby(versions.to_numpy()).transform("any")
        is_invalid = has_signals.to_numpy() & ~(aligned["signal"].abs() <= 1).to_numpy()
        _reject_rows(
            predictions, is_invalid, "signal", "is not a position: give a number from -1 to 1"
        )
        # signal=0 predicts down if the version never shorts; otherwise p determines the class.
        can_short = aligned.groupby("version")["signal"].transform("min") < 0
        is_directional = aligned["signal"].notna() & ~(can_short & (aligned["signal"] == 0))
        aligned["call"] = (aligned["signal"] > 0).astype(float).where(is_directional)
    _check_duplicates(aligned)
    has_label = rows < len(bars) - label.horizon
    if not has_label.any():
        raise DataError(
            f"no prediction has a label yet: the bars must continue for {label.horizon} more "
            "after a prediction's time"
        )
    if "label" in predictions:
        _check_labels(bars, predictions, rows, label)
    aligned = aligned[has_label]
    _check_times_complete(aligned)
    return aligned


def _check_labels(
    bars: pd.DataFrame, predictions: pd.DataFrame, rows: IntArray, label: LabelSettings
) -> None:
    """Raise unless the column ``label`` agrees with the labels of the bars."""
    actual = _parse_numbers(predictions, "label")
    # Programs differ in how they label a tie, so a tie's label is not validated.
    expected = make_labels(bars, label.model_copy(update={"ties": "exclude"}))[rows]
    is_barriers = label.kind == "barriers"
    rule = f"barriers {label.width:g} wide" if is_barriers else f"minimum move {label.min_move:g}"
    _reject_rows(
        predictions,
        ~np.isnan(expected) & ~np.isnan(actual) & (actual != expected),
        "label",
        f"disagrees with the bars (horizon {label.horizon}, from the {label.start}, {rule}): time "
        "must be the last bar the model saw, and the label settings those it was trained with. "
        "Without a label column, the labels are computed from the bars",
    )


def check_prediction_leakage(
    markets: Mapping[str, pd.DataFrame],
    aligned: pd.DataFrame,
    horizon: int,
    trusted: Collection[str],
) -> None:
    """Raise `LeakageError` if a version not in ``trusted`` predicts returns implausibly well."""
    horizons = {*range(1, MIN_LOOKAHEAD_BARS + 1), horizon}
    for (version, market), run in aligned.groupby(["version", "market"], sort=False):
        if version in trusted:
            continue
        bars = markets[market]
        scope = f" in {market}" if len(markets) > 1 else ""
        mean = run.groupby("time")[run.columns.intersection(["p", "signal"])].mean()
        rows = bars.index.searchsorted(mean.index)
        close = bars["close"].to_numpy()
        if leak := detect_target_leakage(mean.to_numpy(), close, rows, horizons, len(markets)):
            raise LeakageError(
                f"the {mean.columns[leak.column]} of version {version}{scope} "
                f"{leak.description}, so it depends on later bars. Check that these are not "
                "training rows, and that time is the last bar that the model saw. If the times "
                f"are local, {TIMEZONE_ADVICE}. If every input was known at the bar's close, set "
                f"trusted=[{','.join([*trusted, version])}]"
            )


def check_cutoff_column(times: pd.Series, cutoffs: pd.Series, correction: str) -> None:
    """Raise `DataError` if a column ``cutoff`` holds times that differ from ``times``.

    In Nixtla's cross-validation output, ``cutoff`` is the model's last input bar.
    ``correction`` is the instruction for selecting that column, included in the error message.
    """
    cutoff_text = cutoffs.astype("str").dropna()
    is_threshold = pd.to_numeric(cutoff_text, errors="coerce").between(0, 1).all()
    if not is_threshold and not cutoff_text.equals(times.astype("str")):
        raise DataError(
            f"the predictions have an unused column cutoff beside {times.name}. In "
            "cross-validation output, cutoff is the last bar that the model saw and ds the bar "
            f"that it forecast, and time must be the former: {correction}. If {times.name} is the "
            "last bar seen, rename or remove the column cutoff"
        )


def _check_columns(predictions: pd.DataFrame) -> None:
    expected = "the columns time, version, p and optionally seed"
    if not isinstance(predictions, pd.DataFrame):
        raise DataError(f"predictions must be a DataFrame with {expected}")
    if missing_columns := [name for name in REQUIRED_COLUMNS if name not in predictions]:
        columns = ", ".join(map(str, predictions.columns)) or "none"
        raise DataError(
            f"the predictions have no column {' or '.join(missing_columns)} (found: {columns}): "
            f"they need {expected}"
        )
    if predictions.columns.has_duplicates:
        duplicate = predictions.columns[predictions.columns.duplicated()][0]
        raise DataError(f"the predictions have two columns named {duplicate}: keep one")
    if predictions.empty:
        raise DataError("the predictions have no rows: give one per bar, version and seed")
    if "cutoff" in predictions:
        correction = "use cutoff as the column time"
        check_cutoff_column(predictions["time"], predictions["cutoff"], correction)


def _find_bar_rows(
    bars: pd.DataFrame,
    predictions: pd.DataFrame,
    utc_times: pd.DatetimeIndex,
    market: str,
    source: BarSource,
) -> IntArray:
    """Return each time's index in ``bars``, or -1 where cleaning dropped the bar."""
    rows = Prices.from_bars(bars).find_rows(utc_times)
    if (rows < 0).any():
        source_times = source.get_local_dates(market, bars.index).index
        is_dropped = utc_times.isin(source_times) & (rows >= 0).any()
        _reject_rows(
            predictions,
            (rows < 0) & ~is_dropped,
            "time",
            f"is not the time of a bar: the bars run from {bars.index[0]} to {bars.index[-1]}, "
            "and a time without a zone is read as UTC",
        )
    return rows


def _parse_numbers(predictions: pd.DataFrame, column: str) -> FloatArray:
    return pd.to_numeric(predictions[column], errors="coerce").to_numpy(float, na_value=np.nan)


def _parse_probabilities(predictions: pd.DataFrame, column: str) -> FloatArray:
    values = _parse_numbers(predictions, column)
    is_invalid = ~((values >= 0) & (values <= 1))
    _reject_rows(predictions, is_invalid, column, "is not a probability: give a number from 0 to 1")
    return values


def _parse_integers(predictions: pd.DataFrame, column: str) -> IntArray:
    if column not in predictions:
        return np.zeros(len(predictions), dtype=np.int64)
    values = _parse_numbers(predictions, column)
    is_invalid = ~(np.abs(values) < 2**53) | (values != np.round(values))
    _reject_rows(
        predictions, is_invalid, column, f"is not a valid integer: number the {column}s from 0"
    )
    return values.astype(np.int64)


def _check_duplicates(aligned: pd.DataFrame) -> None:
    key = ["version", "seed", "time"]
    duplicate_rows = aligned[aligned.duplicated(key, keep=False).to_numpy()]
    if len(duplicate_rows):
        first_key = duplicate_rows[key].iloc[0]
        indices = duplicate_rows.index[(duplicate_rows[key] == first_key).all(axis=1).to_numpy()]
        raise DataError(
            f"{_format_row_list(indices)} of the predictions are all for version "
            f"{first_key['version']}, seed {first_key['seed']} at {first_key['time']}: "
            f"keep one, or give each run a distinct seed ({len(duplicate_rows):,} rows are "
            "repeated in all)"
        )


def _check_markets_complete(aligned: pd.DataFrame, markets: set[str]) -> None:
    runs = aligned[["market", "version", "seed"]].drop_duplicates()
    market_counts = runs.value_counts(["version", "seed"])
    if market_counts.min() < len(markets):
        version, seed = market_counts.idxmin()
        run_markets = runs["market"][(runs["version"] == version) & (runs["seed"] == seed)]
        missing_markets = format_truncated_list(sorted(markets - set(run_markets)))
        raise DataError(
            f"version {version}, seed {seed} has no predictions for {missing_markets}: give every "
            "version and seed the same markets"
        )


def _check_times_complete(aligned: pd.DataFrame) -> None:
    """Raise unless all runs have the same times, since omitted bars bias the comparison."""
    runs = aligned.groupby(["version", "seed"], sort=False)
    sizes = runs.size()
    time_count = aligned["time"].nunique()
    if sizes.min() < time_count:
        version, seed = sizes.idxmin()
        is_in_run = aligned["time"].isin(runs.get_group((version, seed))["time"]).to_numpy()
        missing_rows = aligned[~is_in_run].drop_duplicates("time")
        raise DataError(
            f"version {version}, seed {seed} is missing {len(missing_rows):,} of {time_count:,} "
            f"times, such as {missing_rows['time'].iloc[0]}, which other runs have in "
            f"{_format_row_list(missing_rows.index)} of the predictions: give every version and "
            "seed the same times"
        )


def _reject_rows(
    predictions: pd.DataFrame, is_invalid: BoolArray | pd.Series, column: str, problem: str
) -> None:
    if is_invalid.any():
        values = predictions[column][np.asarray(is_invalid)]
        value = "an empty cell" if pd.isna(values.iloc[0]) else f"'{values.iloc[0]}'"
        raise DataError(
            f"{_format_row_list(values.index)} of the predictions: {column} ({value}) {problem}"
        )


def _format_row_list(index: pd.Index) -> str:
    index_text = ", ".join(map(str, index[:MAX_REPORTED_ROWS]))
    omitted_count = len(index) - MAX_REPORTED_ROWS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return f"{'row' if len(index) == 1 else 'rows'} {index_text}{suffix}"
