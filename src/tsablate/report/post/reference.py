"""The results that the reference post reports, and the matching versions of a study."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tsablate.config.schema import VersionSettings, find_varying_keys
from tsablate.evaluation.metrics.registry import RETURN_METRICS
from tsablate.evaluation.results import Comparison, MetricResult
from tsablate.study.record import StudyRecord
from tsablate.text_formatting import format_list

PROVENANCE = "from other, unpublished data"
_INTERPRETATIONS = {
    "below": "any drop over this test period is smaller",
    "inside": "this study cannot rule out a drop of that size",
    "above": "the drop over this test period is larger",
}
_POST_VARYING_KEYS = ("weights.", "use_smote", "lstm.dropout", "lstm.l2", "lstm.schedule")


@dataclass(frozen=True)
class PostVersion:
    """A model version of the reference post."""

    name: str
    weights: tuple[float, float, float]  # LSTM, XGBoost, LightGBM
    regularised: bool  # higher dropout, L2 and the cosine schedule
    smote: bool
    metrics: Mapping[str, float]  # the post does not state whether these are net of costs

    def match_settings(self, settings: VersionSettings) -> bool:
        """Compare the settings that the post varies; the rest are unreported or data-specific."""
        lstm = settings.lstm
        resampler = settings.resampler
        regularisation = (0.4, 0.01, "cosine") if self.regularised else (0.3, 0.0, "constant")
        weights = dict(zip(("lstm", "xgboost", "lightgbm"), self.weights, strict=True))
        return (
            settings.active_weights == weights
            and (lstm.dropout, lstm.l2, lstm.schedule) == regularisation
            and settings.use_smote == self.smote
            and (not self.smote or (resampler.name, resampler.amount) == ("smote", None))
            and (settings.class_weight, settings.calibration) == ("none", "none")
            and not (settings.balance_prior or settings.tune_threshold)
            and settings.threshold == 0.5
        )


def _make_metrics(*values: float) -> dict[str, float]:
    names = ("accuracy", "total_return", "win_rate", "sharpe", "max_drawdown", "recall_up")
    return dict(zip(names, values, strict=False))


_V2_1_METRICS = _make_metrics(0.6074, 326.87, 0.5463, 31.23, 0.412, 0.55)
_V2_2_METRICS = _make_metrics(0.6048, 248.06, 0.5446, 29.78, 0.4088, 0.56)
_V2_2_1_METRICS = _make_metrics(0.6025)
_V2_3_METRICS = _make_metrics(0.6067, 379.70, 0.5510, 32.00, 0.4041)
POST_VERSIONS = (
    PostVersion("v2.1", (0.35, 0.40, 0.25), regularised=False, smote=False, metrics=_V2_1_METRICS),
    PostVersion("v2.2", (0.20, 0.45, 0.35), regularised=True, smote=True, metrics=_V2_2_METRICS),
    PostVersion("v2.2.1", (0.25, 0.45, 0.3), regularised=True, smote=True, metrics=_V2_2_1_METRICS),
    PostVersion("v2.3", (0.35, 0.40, 0.25), regularised=True, smote=False, metrics=_V2_3_METRICS),
)
# The post's "−24%": the final wealth of v2.2 divided by that of v2.1.
WEALTH_RATIO = (1 + _V2_2_METRICS["total_return"]) / (1 + _V2_1_METRICS["total_return"])
POST_EFFECTS = {
    "accuracy": _V2_2_METRICS["accuracy"] - _V2_1_METRICS["accuracy"],
    **dict.fromkeys(RETURN_METRICS, math.log(WEALTH_RATIO)),
}


def match_post_versions(record: StudyRecord) -> dict[str, str]:
    """Map the post's version names to the study's.

    The matched versions differ from one another only in settings that the post varies.
    """
    versions = record.manifest.config.versions if record.manifest.config else {}
    candidates = [
        (post_version.name, name)
        for post_version in POST_VERSIONS
        for name, settings in versions.items()
        if post_version.match_settings(settings)
    ]
    # A version with the post's name takes precedence over a user's variant of it.
    candidates.sort(key=lambda names: names[0] != names[1])
    matches: dict[str, str] = {}
    for post_name, name in candidates:
        _, first_name = candidates[0]
        varying_keys = find_varying_keys([versions[first_name], versions[name]])
        if all(key.startswith(_POST_VARYING_KEYS) for key in varying_keys):
            matches.setdefault(post_name, name)
    return matches


def find_post_comparison(record: StudyRecord, version: str, baseline: str) -> Comparison | None:
    """Find the study's comparison of two versions, which are identified by the post's names."""
    matches = match_post_versions(record)
    expected_names = (matches.get(version), matches.get(baseline))
    comparisons = record.verdicts.comparisons
    swapped_comparisons = [comparison.swap_versions() for comparison in comparisons]
    for comparison in (*comparisons, *swapped_comparisons):
        if (comparison.version, comparison.baseline) == expected_names:
            return comparison
    return None


def locate_post_effect(result: MetricResult) -> str:
    """Locate the post's effect "below", "inside" or "above" the interval; "" if undefined."""
    if not result.has_interval:
        return ""
    effect = POST_EFFECTS[result.metric]
    if effect < result.low:
        return "below"
    return "above" if effect > result.high else "inside"


def describe_post_effect(gross: MetricResult, net: MetricResult) -> str:
    """Describe the post's effect relative to both intervals; "" if both are undefined."""
    positions = {"gross": locate_post_effect(gross), "net": locate_post_effect(net)}
    location = format_list(
        [f"{position} the {name} interval" for name, position in positions.items() if position]
    )
    if not location:
        return ""
    if positions["gross"] == positions["net"]:
        location = f"{positions['net']} both intervals, so {_INTERPRETATIONS[positions['net']]}"
    return (
        "The post “SMOTE Was Poison” blamed SMOTE for a return "
        f"24% lower (×{WEALTH_RATIO:.2f}, {PROVENANCE}). That lies {location}."
    )
