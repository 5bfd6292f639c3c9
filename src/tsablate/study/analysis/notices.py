"""The alerts, warnings and notes about the validity of a study's metrics."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from tsablate.config.schema import StudyConfig
from tsablate.data.loading.source import DataRecord
from tsablate.evaluation.inference.margins import MIN_SAMPLED_MARKETS
from tsablate.evaluation.metrics.evaluation import Evaluation
from tsablate.study.analysis.schedules import compute_schedule_usage
from tsablate.study.manifest import Manifest, Notice, make_note, make_warning
from tsablate.study.record import StudyRecord
from tsablate.text_formatting import format_count, format_truncated_list

MAX_PLAUSIBLE_ACCURACY = 0.57  # typical accuracy on real markets is 51 to 56%
# label.min_move makes the label depend on volatility, which is far more predictable than direction.
MAX_PLAUSIBLE_MIN_MOVE_ACCURACY = 0.75
LEAK_Z_SCORE = 2.5
MIN_SCHEDULE_USAGE = 0.2  # over this fraction of a cosine schedule, the rate falls by 9.5%
_LEAK_ADVICE = (
    "Treat it as a leak until shown otherwise: look for a column, a feature or a time stamp that "
    "holds the future."
)


def attach_notices(
    record: StudyRecord, extra_notices: Iterable[Notice], min_move: float = 0
) -> StudyRecord:
    """Return ``record`` with all notices in its manifest, alerts first and ``extra_notices`` last.

    ``min_move`` is the ``label.min_move`` of external predictions, whose manifest has no config.
    """
    manifest = record.manifest
    notices = [
        *_detect_implausible_accuracy(record, min_move),
        *_describe_seed_count(record),
        *_describe_constant_probabilities(record),
        *_describe_ties(record),
    ]
    if manifest.config and not manifest.confirms:
        notices += describe_training(record, manifest.config)
    notices += [*manifest.notices, *_describe_data(manifest.data), *extra_notices]
    return replace(record, manifest=manifest.model_copy(update={"notices": notices}))


def group_versions_by_text(
    manifest: Manifest, texts: Iterable[tuple[str, str]]
) -> list[tuple[str, str]]:
    """Group the (version, text) pairs in ``texts`` by text, and return (group name, text)."""
    versions_by_text: dict[str, list[str]] = {}
    for version, text in texts:
        versions_by_text.setdefault(text, []).append(version)
    return [(manifest.format_group_name(names), text) for text, names in versions_by_text.items()]


def describe_delayed_orders(evaluation: Evaluation, versions: Sequence[str]) -> Iterator[Notice]:
    """Yield one warning with each version's count of delayed orders, unless all are zero."""
    descriptions = [
        f"{format_count(order_count, 'order')} of {version}"
        for version in versions
        if (order_count := evaluation.count_delayed_orders(version))
    ]
    if descriptions:
        yield make_warning(
            f"Delayed by bars locked at a price limit: {format_truncated_list(descriptions)}, over "
            "all markets and seeds. No buy fills at a locked upper limit, and no sale at a lower "
            "one."
        )


def _get_accuracy_limit(manifest: Manifest, version: str, min_move: float) -> float:
    best_accuracy = manifest.data.best_accuracy
    limit = best_accuracy or MAX_PLAUSIBLE_ACCURACY
    if best_accuracy and manifest.get_horizon(version) > 1:
        limit = 2 * best_accuracy - 0.5  # the simulated signal accumulates over a longer horizon
    if manifest.config:
        min_move = manifest.config.versions[version].label.min_move
    return max(limit, MAX_PLAUSIBLE_MIN_MOVE_ACCURACY) if min_move else limit


def _detect_implausible_accuracy(record: StudyRecord, min_move: float) -> Iterator[Notice]:
    outliers: dict[str, float] = {}  # by market: its highest implausible accuracy
    for version, runs in record.metrics.groupby("version", sort=False):
        limit = _get_accuracy_limit(record.manifest, str(version), min_move)
        horizon = record.manifest.get_horizon(str(version))
        markets = record.markets[record.markets["version"] == version].groupby("market")
        # Overlapping labels reduce the effective sample size, and markets may be fully correlated.
        standard_errors = 0.5 * np.sqrt(horizon / markets["test_bars"].min())
        accuracy = runs["balanced_accuracy"].mean()
        if accuracy > limit + LEAK_Z_SCORE * standard_errors.min():
            article = "this" if len(markets) == 1 else "a"
            text = (
                f"{version} reaches a balanced accuracy of {accuracy:.1%}, far above the "
                f"{limit:.0%} or so that {article} market allows. {_LEAK_ADVICE}"
            )
            yield Notice(level="alert", text=text)
            continue
        z_score = -ndtri(ndtr(-LEAK_Z_SCORE) / len(markets))  # Bonferroni-adjusted
        accuracies = markets["balanced_accuracy"].mean()
        for market, value in accuracies[accuracies > limit + z_score * standard_errors].items():
            outliers[market] = max(value, outliers.get(market, 0))
    if outliers:
        text = (
            f"In {format_truncated_list(sorted(outliers))}, a balanced accuracy of up to "
            f"{max(outliers.values()):.1%} is far above what a market allows. {_LEAK_ADVICE}"
        )
        yield Notice(level="alert", text=text)


def _describe_seed_count(record: StudyRecord) -> Iterator[Notice]:
    manifest = record.manifest
    exempt_versions = set(manifest.deterministic)
    # From MIN_SAMPLED_MARKETS separately seeded markets, market variance includes seed variance.
    if record.markets["market"].nunique() >= MIN_SAMPLED_MARKETS:
        exempt_versions.update(manifest.separate)
    affected_versions = [version for version in manifest.versions if version not in exempt_versions]
    if len(manifest.seeds) == 2 and manifest.pairs and affected_versions:
        scope = f" of {manifest.format_group_name(affected_versions)}" if exempt_versions else ""
        yield make_note(
            f"With 2 seeds every interval{scope} is very wide: run 5 or more for a verdict."
        )


def _describe_constant_probabilities(record: StudyRecord) -> Iterator[Notice]:
    scores = record.metrics.assign(member="") if record.members.empty else record.members
    for member, runs in scores[scores["nearly_constant"]].groupby("member", sort=False):
        subject = f"{str(member).strip('()')} probabilities" if member else "probabilities"
        seed_counts = runs.groupby("version", sort=False).size()
        scope = "; ".join(
            f"{record.manifest.format_group_name(list(group.index))} "
            f"({format_count(seed_count, 'seed')})"
            for seed_count, group in seed_counts.groupby(seed_counts, sort=False)
        )
        if record.markets["market"].nunique() > 1:
            scope += ", in most markets"
        if record.folds["fold"].nunique() > 1:
            scope += ", in at least one fold"
        yield make_warning(
            f"The {subject} are nearly constant in {scope}: next to nothing was learnt."
        )


def _describe_ties(record: StudyRecord) -> Iterator[Notice]:
    """Count each version's tied test bars and training rows, over all markets and folds."""
    tie_rows = record.predictions.loc[record.predictions["label"].isna(), ["version", "seed"]]
    texts = []
    for version, run in record.metrics.drop_duplicates("version").set_index("version").iterrows():
        counts = []
        if tie_count := int(
            ((tie_rows["version"] == version) & (tie_rows["seed"] == run["seed"])).sum()
        ):
            bar_count = tie_count + run["test_bars"]
            counts.append(
                f"{tie_count:,} of {bar_count:,} test bars ({tie_count / bar_count:.1%}) are "
                "predicted and traded, but not scored"
            )
        if len(classes := record.classes):
            models = classes[(classes["version"] == version) & (classes["seed"] == run["seed"])]
            row_count = sum(fold.train.rows for fold in record.manifest.splits[str(version)])
            if tie_count := row_count - models[["down_before", "up_before"]].to_numpy().sum():
                counts.append(f"{tie_count:,} of {row_count:,} training rows are not trained on")
        if counts:
            texts.append((str(version), "; ".join(counts)))
    for group, text in group_versions_by_text(record.manifest, texts):
        yield make_note(
            f"Ties (end price equal to start price, label.ties=exclude) in {group}: {text}."
        )


def describe_training(record: StudyRecord, config: StudyConfig) -> Iterator[Notice]:
    """Yield warnings on unsuitable learning-rate schedules, and the resamplers' notes."""
    texts = [*_describe_schedules(record, config), *_describe_resampling(record)]
    for group, text in group_versions_by_text(record.manifest, texts):
        yield make_warning(f"In {group}, {text}")


def _describe_schedules(record: StudyRecord, config: StudyConfig) -> Iterator[tuple[str, str]]:
    """Yield (version, message) for each cosine schedule that is too long or too short."""
    cosine_settings = {
        version: settings.lstm
        for version, settings in config.versions.items()
        if settings.lstm.schedule == "cosine"
    }
    fits = compute_schedule_usage(record, config)
    for version, version_fits in fits[fits["version"].isin(cosine_settings)].groupby(
        "version", sort=False
    ):
        lstm = cosine_settings[str(version)]
        min_rate = version_fits["final_learning_rate"].min()
        same_decay_versions = [
            name
            for name in cosine_settings
            if cosine_settings[name].decay_steps == lstm.decay_steps
        ]
        usage = fits[fits["version"].isin(same_decay_versions)].drop_duplicates("fit")[
            "schedule_used"
        ]
        if (usage < MIN_SCHEDULE_USAGE).mean() > 0.5:
            advice = (
                f"lstm.decay_steps={lstm.decay_steps} is too many for these bars and epochs."
                if lstm.decay_steps
                else "It spans lstm.max_epochs, so lower that."
            )
            text = (
                "most LSTMs kept an epoch at which the cosine schedule had lowered the rate by "
                f"less than 10%, so this study says little about the schedule. {advice}"
            )
            yield str(version), text
        elif lstm.decay_steps and min_rate <= lstm.learning_rate * lstm.decay_alpha * 1.01:
            text = (
                f"the cosine schedule ran out, and training went on at a rate of {min_rate:.0e}. "
                f"lstm.decay_steps={lstm.decay_steps} is too few for these bars."
            )
            yield str(version), text


def _describe_resampling(record: StudyRecord) -> Iterator[tuple[str, str]]:
    market_counts = record.classes.groupby("version")["market"].nunique()
    for (version, note), models in record.classes.groupby(["version", "note"], sort=False):
        if note:
            scope = f"in {models['market'].nunique():,} of {market_counts[version]:,} markets "
            yield version, scope + note if market_counts[version] > 1 else note


def _describe_data(data: DataRecord) -> Iterator[Notice]:
    if data.simulated:
        yield make_note(
            "These bars are simulated. The best possible accuracy on the next bar is "
            f"{data.best_accuracy:.0%}, and the figures say nothing about any real market."
        )
    yield from map(make_warning, data.warnings)
