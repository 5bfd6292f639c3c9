"""The comparison of external predictions, for ``tsablate compare`` and ``compare_versions``."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pandas as pd

from tsablate.config.schema import CompareSettings
from tsablate.data.markets import Markets
from tsablate.errors import ConfigError
from tsablate.study.analysis.evaluation import (
    analyse_predictions,
    build_rule_baseline_rows,
    make_baseline_name,
)
from tsablate.study.analysis.notices import attach_notices
from tsablate.study.external.alignment import check_prediction_leakage, match_predictions
from tsablate.study.external.bars import LoadedBars
from tsablate.study.manifest import Manifest, Notice, VersionPair, make_note, make_warning
from tsablate.study.record import StudyRecord
from tsablate.text_formatting import format_count, format_truncated_list


def run_comparison(
    bars: LoadedBars,
    predictions: pd.DataFrame,
    settings: CompareSettings,
    *,
    command: Sequence[str] = (),
    reading_notices: Sequence[Notice] = (),
    for_report: bool = True,
) -> StudyRecord:
    """Align ``predictions`` with ``bars``, screen them for leakage, and evaluate them.

    Parameters
    ----------
    bars
        The result of `load_bars`.
    predictions
        A row for each bar, version and seed, as `match_predictions` describes.
    settings
        The label, the trading rule, the baseline version and the options of the inference.
    command
        The command line to record in the manifest.
    reading_notices
        Notices from reading ``predictions``, to record in the manifest.
    for_report
        False omits the baselines and the tables that only the report reads, which dominate
        the run time. The comparisons and notices are the same.
    """
    markets = bars.markets
    label = settings.label
    aligned, dropped_rows = match_predictions(
        markets, predictions, label, settings.threshold, bars.source
    )
    versions = list(aligned["version"].unique())
    baseline = versions[0] if settings.baseline is None else settings.baseline
    _require_versions([baseline], versions, "baseline")
    _require_versions(settings.deterministic, versions, "deterministic version")
    _require_versions(settings.trusted, versions, "trusted version")
    check_prediction_leakage(markets, aligned, label.horizon, settings.trusted)

    rule_rows = build_rule_baseline_rows(markets, aligned, label) if for_report else {}
    names = {kind: make_baseline_name(kind, versions) for kind in rule_rows}
    frames = [rows.assign(version=names[kind]) for kind, rows in rule_rows.items()]
    baselines = pd.concat(frames, ignore_index=True) if frames else aligned.iloc[:0]
    manifest = Manifest(
        name=settings.name,
        command=command,
        data=bars.data,
        seeds=sorted(aligned["seed"].unique().tolist()),
        versions=versions,
        primary_metric=settings.primary_metric,
        equivalence=settings.equivalence,
        deterministic=settings.deterministic,
        separate=versions if settings.pooling == "separate" else (),
        horizon=label.horizon,
        pairs=[
            VersionPair(version=name, baseline=baseline) for name in versions if name != baseline
        ],
        rules=dict.fromkeys([*versions, *names.values()], settings.backtest),
        baselines=dict.fromkeys(versions, names) if names else {},
    )
    record = analyse_predictions(manifest, markets, aligned, baselines, for_report=for_report)
    notices = [*reading_notices, *_describe_coverage(markets, aligned, dropped_rows, label.horizon)]
    return attach_notices(record, notices, label.min_move)


def _require_versions(names: Collection[str], versions: Collection[str], role: str) -> None:
    for name in names:
        if name not in versions:
            raise ConfigError(
                f"the {role} '{name}' is not in the predictions: choose from {', '.join(versions)}"
            )


def _describe_coverage(
    markets: Markets, aligned: pd.DataFrame, dropped_rows: pd.DataFrame, horizon: int
) -> Iterator[Notice]:
    if len(dropped_rows):
        prediction_count = format_count(len(dropped_rows), "prediction")
        bar_count = format_count(len(dropped_rows.drop_duplicates()), "bar")
        names = format_truncated_list(list(dropped_rows["market"].unique()))
        scope = f" in {names}" if len(markets) > 1 else ""
        yield make_warning(
            f"Dropped {prediction_count} on {bar_count}{scope} that the price reader dropped "
            f"(first: row {dropped_rows.index[0]} of the predictions)."
        )
    test_rows = [
        np.unique(markets[str(market)].index.searchsorted(times))
        for market, times in aligned.groupby("market")["time"]
    ]
    period_length = sum(np.ptp(rows) + 1 for rows in test_rows)
    if flat_count := sum(int((np.diff(rows) - horizon).clip(0).sum()) for rows in test_rows):
        yield make_warning(
            f"The predictions have gaps: {flat_count:,} of the {period_length:,} bars of their "
            "period have none. Every version is flat there and pays to get out and in again, while "
            "buy-and-hold holds throughout."
        )
    if "signal" in aligned:
        text = "The positions traded, and the up and down calls, are those of the signal column."
        yield make_note(text)
