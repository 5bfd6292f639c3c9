"""Build the names, parameters, metrics and tags of a study's runs, within MLflow's limits."""

import json
import math
import re
import shlex
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tsablate.config.schema import find_varying_keys, flatten_settings
from tsablate.evaluation.results import Comparison
from tsablate.study.record import ENSEMBLE, StudyRecord
from tsablate.study.summaries import count_markets, has_sign_agreement, select_first_fits
from tsablate.tracking.notes import RunNotes
from tsablate.tracking.store import ABLATED_PREFIX, LEVEL_TAG

MAX_CURVE_POINTS = 25
MAX_NOTICES = 6
MAX_NAME_LENGTH = 240
MAX_NAME_PART_LENGTH = 200  # of user-defined text in a name or key, to allow for a suffix
MAX_VALUE_LENGTH = 5000
MEMBER_METRICS = (
    "accuracy", "recall_up", "recall_down", "auc", "log_loss", "nearly_constant",
    "validation_auc", "validation_log_loss",
)  # fmt: skip
_LEVELS_BY_SEVERITY = ("alert", "warning", "note")


class MetricPoint(NamedTuple):
    """One value of an MLflow metric."""

    key: str
    value: float
    step: int = 0


@dataclass(frozen=True)
class RunContents:
    """The data of one MLflow run."""

    name: str
    params: dict[str, str]
    metrics: list[MetricPoint]
    tags: dict[str, str]


class StudyContents:
    """Builds the contents of a study's runs from its record, without calling MLflow."""

    def __init__(self, record: StudyRecord, notes: RunNotes) -> None:
        manifest = record.manifest
        created = manifest.created.astimezone()
        self.record = record
        self.name = f"{manifest.name[:MAX_NAME_PART_LENGTH]} {created:%Y-%m-%d %H:%M:%S}"
        self.data_params = {"data.name": manifest.data.name, "data.sha256": manifest.data.sha256}
        self._notes = notes
        self._market_count = count_markets(record)
        config = manifest.config
        self._ablated_keys = find_varying_keys(config.versions.values()) if config else []
        self._seed_points: dict[str, dict[int, list[MetricPoint]]] = {}  # by version and seed
        for row in record.metrics.to_dict("records"):
            self._seed_points.setdefault(row["version"], {})[row["seed"]] = _to_points(row)
        self._add_member_metrics()
        self._add_class_counts()
        self._add_learning_curves()

    def build_study_run(self) -> RunContents:
        """Build the top-level run, which has the primary verdicts and their intervals."""
        manifest = self.record.manifest
        params = {
            "versions": manifest.versions,
            "seeds": manifest.seeds,
            "primary_metric": manifest.primary_metric,
            "data.markets": self._market_count,
            "data.bars": manifest.data.bars,
            "data.first": manifest.data.first,
            "data.last": manifest.data.last,
        }
        tags = {
            "command": shlex.join(manifest.command),
            "mlflow.note.content": self._build_description(),
        }
        if self.record.folder is not None:
            tags["folder"] = str(self.record.folder)
        comparisons = self.record.verdicts.primary_comparisons
        keys = _sanitize_keys(map(_format_comparison_key, comparisons))
        metrics = []
        for key, comparison in zip(keys, comparisons, strict=True):
            result = comparison.primary
            tags[f"verdict/{key}"] = result.verdict
            values = {"difference": result.difference, "low": result.low, "high": result.high}
            if has_sign_agreement(result):
                values |= {"markets": result.markets, "same_sign": result.same_sign}
            metrics += _to_points(values, f"{key}/{result.metric}_")
        return self._build_run("study", self.name, params, metrics, tags)

    def build_version_run(self, version: str) -> RunContents:
        """Build a version's run with means over seeds, omitting metrics undefined for any seed."""
        rows = self.record.metrics[self.record.metrics["version"] == version]
        means = rows.mean(numeric_only=True, skipna=False).to_dict()
        verdicts = [
            f"{comparison.primary.verdict} against {comparison.baseline}"
            for comparison in self.record.verdicts.comparisons
            if comparison.version == version
        ]
        tags = self.build_version_tags(version)
        if verdicts:
            tags["verdict"] = f"{'; '.join(verdicts)} in {self.record.manifest.primary_metric}"
        settings = self._get_settings(version)
        # MLflow's Compare page sorts parameters by name, upper case first, so "Version" and the
        # ablated keys are listed first.
        params = {"Version": version, "seeds": len(rows), **settings}
        params |= {ABLATED_PREFIX + key: settings.get(key, "unused") for key in self._ablated_keys}
        return self._build_run("version", version, params, _to_points(means), tags)

    def build_seed_runs(self, version: str) -> Iterator[RunContents]:
        """Build a run per seed, with its members' metrics, class counts and learning curves."""
        settings = self._get_settings(version)
        for seed, points in self._seed_points[version].items():
            name = f"{version[:MAX_NAME_PART_LENGTH]} seed {seed}"
            params = settings | {"seed": seed}
            yield self._build_run("seed", name, params, points, self.build_version_tags(version))

    def build_version_tags(self, version: str) -> dict[str, str]:
        """Build the tags that identify a version and state the costs in its trading metrics."""
        costs = f"{self.record.manifest.rules[version].cost_bps:g} bp a fill"
        description = (
            f"`total_return`, `sharpe`, `max_drawdown` and `win_rate` are after costs of {costs}; "
            f"those named `gross_…` are before costs. {self._notes.portfolio_note}"
        )
        return {
            "version": _format_value(version),
            "study": self.name,
            "costs": f"total_return and sharpe are after {costs}",
            "mlflow.note.content": description.strip(),
        }

    def build_market_table(self, version: str) -> pd.DataFrame | None:
        """Tabulate each market's means over seeds and its effects. Return None for one market."""
        if self._market_count == 1:
            return None
        runs = self.record.markets[self.record.markets["version"] == version].drop(columns="seed")
        table = runs.groupby("market").mean(numeric_only=True, skipna=False)
        for comparison in self.record.verdicts.comparisons:
            if comparison.version == version and comparison.by_market:
                column = f"{comparison.primary.metric} against {comparison.baseline}"
                differences = {effect.market: effect.difference for effect in comparison.by_market}
                table.insert(1, column, pd.Series(differences), allow_duplicates=True)
        return table.reset_index()

    def _build_run(
        self,
        level: str,
        name: str,
        params: Mapping[str, Any],
        metrics: list[MetricPoint],
        tags: Mapping[str, str],
    ) -> RunContents:
        params = {**params, **self.data_params}
        return RunContents(
            name.strip()[:MAX_NAME_LENGTH] or level,
            dict(zip(_sanitize_keys(params), map(_format_value, params.values()), strict=True)),
            metrics,
            {key: _format_value(value) for key, value in {**tags, LEVEL_TAG: level}.items()},
        )

    def _get_settings(self, version: str) -> dict[str, Any]:
        manifest = self.record.manifest
        if manifest.config is not None:
            return manifest.config.versions[version].get_effective_settings()
        rule = dict(flatten_settings(manifest.rules[version].model_dump(), "backtest."))
        return rule | {"label.horizon": manifest.horizon}

    def _build_description(self) -> str:
        """Build Markdown of the conclusion, notices and verdicts, up to `MAX_VALUE_LENGTH`."""
        conclusion, *details = map(_escape_markdown, self._notes.headline)
        notices = sorted(
            self.record.manifest.notices, key=lambda notice: _LEVELS_BY_SEVERITY.index(notice.level)
        )
        paragraphs = [conclusion]
        for notice in notices[:MAX_NOTICES]:
            text = _escape_markdown(textwrap.shorten(notice.text, 400))
            paragraphs.append(f"**{notice.level.capitalize()}:** {text}")
        if len(notices) > MAX_NOTICES:
            paragraphs.append(f"{len(notices) - MAX_NOTICES} more notices are in the report.")
        paragraphs += details
        paragraphs.append(
            "`total_return` and `sharpe` are after costs. The report, with every verdict, is "
            "`report.html` under Artifacts."
        )
        for comparison in self.record.verdicts.primary_comparisons:
            result = comparison.primary
            text = _escape_markdown(f"{comparison.title}, in {result.metric}. {result.reason}")
            verdict_line = f"- **{result.verdict}**: {text}"
            if len("\n\n".join([*paragraphs, verdict_line])) > MAX_VALUE_LENGTH:
                break
            paragraphs.append(verdict_line)
        return "\n\n".join(paragraphs)

    def _add_member_metrics(self) -> None:
        for row in self.record.members.to_dict("records"):
            if row["member"] == ENSEMBLE:  # the run already has the ensemble's test metrics
                points = _to_points({key: row[key] for key in row if key.startswith("validation_")})
            else:
                prefix = f"member/{row['member']}/"
                points = _to_points({key: row[key] for key in MEMBER_METRICS}, prefix)
            self._seed_points[row["version"]][row["seed"]] += points

    def _add_class_counts(self) -> None:
        if self.record.classes.empty:
            return
        by_fold = self.record.classes.groupby(["version", "seed", "fold"], as_index=False)
        for row in by_fold.mean(numeric_only=True).to_dict("records"):  # the mean over markets
            points = _to_points(row, f"classes/{self._format_fold_prefix(row)}")
            self._seed_points[row["version"]][row["seed"]] += points

    def _add_learning_curves(self) -> None:
        curves = self.record.curves
        if curves.empty:
            return
        indices_by_fit = curves.groupby("fit").indices
        steps = curves["step"].to_numpy()
        losses = {name: curves[name].to_numpy() for name in ("train_loss", "validation_loss")}
        fits = select_first_fits(self.record.fits, ["version", "seed", "fold", "member"])
        for fit in fits.to_dict("records"):
            indices = indices_by_fit.get(fit["fit"])
            if indices is None:  # a user's classifier has no learning curve
                continue
            is_logged = steps[indices] == fit["best_step"]
            is_logged[np.linspace(0, len(indices) - 1, MAX_CURVE_POINTS).round().astype(int)] = True
            prefix = f"curve/{fit['member']}/{self._format_fold_prefix(fit)}"
            self._seed_points[fit["version"]][fit["seed"]] += [
                MetricPoint(prefix + name, float(loss[index]), int(steps[index]))
                for name, loss in losses.items()
                for index in indices[is_logged]
                if math.isfinite(loss[index])
            ]

    def _format_fold_prefix(self, row: Mapping[str, Any]) -> str:
        fold_count = len(self.record.manifest.splits[row["version"]])
        return f"fold_{row['fold']}/" if fold_count > 1 else ""


def _format_comparison_key(comparison: Comparison) -> str:
    if comparison.kind == "pair":
        return f"{comparison.version} vs {comparison.baseline}"
    return comparison.title.replace(": ", " ").replace(" × ", " x ")


def _to_points(row: Mapping[str, Any], prefix: str = "") -> list[MetricPoint]:
    """Convert a row's finite metrics. MLflow would display infinity as 1.8e308."""
    return [
        MetricPoint(prefix + name, float(value))
        for name, value in row.items()
        if name not in ("seed", "fold", "market")
        and isinstance(value, int | float)
        and math.isfinite(value)
    ]


def _sanitize_keys(names: Iterable[str]) -> list[str]:
    """Convert user-defined names to valid MLflow keys, appending a number on a collision."""
    keys: dict[str, None] = {}
    for name in names:
        prefix = ABLATED_PREFIX if name.startswith(ABLATED_PREFIX) else ""
        sanitized_name = re.sub(r"[^\w. -]|^\.", "_", name.removeprefix(prefix))
        stem = prefix + sanitized_name[:MAX_NAME_PART_LENGTH]
        key = stem
        number = 1
        while key in keys:
            number += 1
            key = f"{stem} {number}"
        keys[key] = None
    return list(keys)


def _format_value(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= MAX_VALUE_LENGTH else text[: MAX_VALUE_LENGTH - 1] + "…"


def _escape_markdown(text: str) -> str:
    """Replace Markdown syntax with HTML entities, as MLflow renders descriptions as Markdown."""
    return re.sub(r"[\\`*_\[\]<>&#|~\n]", lambda match: f"&#{ord(match[0])};", text)
