"""Validate the tables of format 1 against each other, and add the tables and columns it omits."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tsablate.checksums import CorruptFileError
from tsablate.data.markets import DEFAULT_MARKET_NAME
from tsablate.evaluation.metrics.registry import score_probabilities
from tsablate.storage.parsing import parse_stored_markets, wrap_parse_errors
from tsablate.study.manifest import Manifest
from tsablate.study.record import ENSEMBLE, VERDICT_TABLES

_Tables = Mapping[str, pd.DataFrame]
_RUN = ["version", "seed"]
_MARKET_TABLES = (
    "bars",
    "predictions",
    "baseline_predictions",
    "fits",
    "classes",
    "synthetic_rows",
)


def read_legacy_table(path: Path) -> bytes:
    """Read a table's file that has no checksum, and raise `CorruptFileError` if it is truncated."""
    data = path.read_bytes()
    if path.suffix == ".csv" and not data.endswith(b"\n"):
        raise CorruptFileError(path, "its last line is truncated")
    return data


def upgrade_tables(directory: Path, manifest: Manifest, tables: _Tables) -> dict[str, pd.DataFrame]:
    """Validate the format-1 ``tables`` of ``directory``, and add missing tables and columns."""
    # Imported here, since loading a saved forecaster imports this module but not these modules.
    from tsablate.evaluation.factorial import build_factorial_contrasts
    from tsablate.study.analysis.equity import build_cost_table, build_equity_table
    from tsablate.study.analysis.evaluation import backtest_predictions

    parse_stored_markets(directory / "bars.parquet", tables["bars"], manifest.data.sha256)
    _validate_row_keys(directory, manifest, tables)
    _validate_metrics(directory, tables)
    upgraded_tables = dict(tables)
    for name in _MARKET_TABLES:
        if len(tables[name]):
            upgraded_tables[name] = tables[name].assign(market=DEFAULT_MARKET_NAME)
    upgraded_tables["markets"] = tables["metrics"].assign(market=DEFAULT_MARKET_NAME)
    # Format 1 filled orders at locked price limits. With low=0, no bar counts as locked.
    markets = {DEFAULT_MARKET_NAME: tables["bars"].assign(low=0.0)}
    evaluation = backtest_predictions(
        manifest, markets, upgraded_tables["predictions"], upgraded_tables["baseline_predictions"]
    )
    upgraded_tables["equity"] = build_equity_table(manifest, evaluation)
    upgraded_tables["costs"] = build_cost_table(manifest, evaluation)
    for name in VERDICT_TABLES:
        if len(tables[name]):
            keys = ["effect"] if name == "effects" else ["version", "baseline"]
            upgraded_tables[name] = _upgrade_verdicts(tables[name], keys)
    if manifest.config and len(tables["effects"]):
        contrasts = build_factorial_contrasts(manifest.config.factors, manifest.config.cells)
        effect_keys = pd.DataFrame(map(vars, contrasts))
        upgraded_tables["effects"] = upgraded_tables["effects"].merge(
            effect_keys, "left", on=["kind", "effect"]
        )
    return upgraded_tables


def _upgrade_verdicts(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Add the newer columns. ``keys`` are the columns that identify one comparison."""
    labels_differ = table["reason"].str.startswith("The labels differ")
    return table.assign(
        labels_differ=labels_differ.groupby([table[key] for key in keys]).transform("any"),
        markets=1,
        market_margin=np.nan,
        left_out="",
        remedy="",
        same_sign=(table["difference"].abs() > 0).astype(int),
    )


def _validate_row_keys(directory: Path, manifest: Manifest, tables: _Tables) -> None:
    """Raise unless the tables have a row for every run, fold and pair in the manifest."""

    def require_rows(file: str, keys: list[str], expected: Iterable[tuple[Any, ...]]) -> None:
        with wrap_parse_errors(directory / file):
            rows = tables[Path(file).stem].reindex(columns=keys).drop_duplicates()
            if missing_keys := set(expected) - set(rows.itertuples(index=False, name=None)):
                example = ", ".join(map("{} {}".format, keys, min(missing_keys)))
                raise ValueError(f"it has no row for {example}, which the manifest lists")

    if manifest.config is None:  # the versions of external predictions may differ in their seeds
        require_rows("predictions.parquet", ["version"], [(name,) for name in manifest.versions])
    else:
        runs = [(version, seed) for version in manifest.versions for seed in manifest.seeds]
        folds = [(*run, index) for run in runs for index in range(len(manifest.splits[run[0]]))]
        settings = manifest.config.versions
        fits = [(*fold, name) for fold in folds for name in settings[fold[0]].active_weights]
        members = [
            (*run, name) for run in runs for name in [*settings[run[0]].active_weights, ENSEMBLE]
        ]
        require_rows("predictions.parquet", _RUN, runs)
        require_rows("classes.csv", [*_RUN, "fold"], folds)
        require_rows("fits.csv", [*_RUN, "fold", "member"], fits)
        require_rows("members.csv", [*_RUN, "member"], members)
    baselines = [(name,) for _, name in manifest.baseline_pairs]
    require_rows("baseline_predictions.parquet", ["version"], baselines)
    with wrap_parse_errors(directory / "baseline_comparisons.csv"):
        metrics = set(tables["baseline_comparisons"]["metric"])
    for file, pairs in (
        ("comparisons.csv", manifest.version_pairs),
        ("baseline_comparisons.csv", manifest.baseline_pairs),
    ):
        rows = [(*pair, metric) for pair in pairs for metric in metrics]
        require_rows(file, ["version", "baseline", "metric"], rows)


def _validate_metrics(directory: Path, tables: _Tables) -> None:
    """Raise unless the stored metrics agree with the stored predictions."""
    predictions = tables["predictions"]
    for name, keys, source in (
        ("metrics", _RUN, predictions),
        ("folds", [*_RUN, "fold"], predictions),
        ("baselines", ["version"], tables["baseline_predictions"]),
    ):
        with wrap_parse_errors(directory / f"{name}.csv"):
            expected = source.groupby(keys).apply(_score_rows)
            _require_equal_values(tables[name], expected, "the stored predictions")
    if predictions["fold"].nunique() == 1:  # then folds.csv repeats every metric
        with wrap_parse_errors(directory / "metrics.csv"):
            expected = tables["folds"].set_index(_RUN).select_dtypes("number").drop(columns="fold")
            _require_equal_values(tables["metrics"], expected, "folds.csv")


def _score_rows(rows: pd.DataFrame) -> pd.Series:
    scores = score_probabilities(rows["label"], rows["p"], rows["threshold"])
    scores["test_bars"] = len(rows)
    return pd.Series(scores, ["accuracy", "share_up", "brier", "log_loss", "test_bars"], float)


def _require_equal_values(table: pd.DataFrame, expected: pd.DataFrame, source: str) -> None:
    if len(table) != len(expected):
        raise ValueError(f"it has {len(table)} rows, but {len(expected)} according to {source}")
    stored_table = table.set_index(expected.index.names).reindex(expected.index)
    for column in expected:
        actual = stored_table[column].astype(float)
        if not np.allclose(actual, expected[column], rtol=1e-9, atol=1e-9, equal_nan=True):
            raise ValueError(f"its {column} disagrees with {source}")
