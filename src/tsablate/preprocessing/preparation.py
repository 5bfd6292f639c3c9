"""The preprocessing of a study: from each market's bars to its folds in each version."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from tsablate.arrays import Float32Array
from tsablate.config.schema import FeatureSettings, LabelSettings, SplitSettings, VersionSettings
from tsablate.data.markets import Markets
from tsablate.errors import DataError, prefix_error_context
from tsablate.execution.user_code.source_code import SourceSnapshot, load_object, reload_user_code
from tsablate.preprocessing.causality_checks import check_causality
from tsablate.preprocessing.cross_market import MarketContext, MarketView
from tsablate.preprocessing.datasets import PreparedFold
from tsablate.preprocessing.features import (
    Features,
    list_feature_functions,
    make_features,
    select_feature_inputs,
)
from tsablate.preprocessing.labels import count_labels, make_labels
from tsablate.preprocessing.leakage_screen import screen_features
from tsablate.preprocessing.resampling.resamplers import CLASS_NAMES
from tsablate.preprocessing.scaling import Scaler
from tsablate.preprocessing.split_checks import SplitLayout, check_row_counts
from tsablate.preprocessing.splits import (
    MIN_ROWS,
    FoldBoundaries,
    FoldRows,
    make_fold_boundaries,
    make_fold_rows,
    to_epoch_nanoseconds,
)
from tsablate.samples.indicators import BUILT_IN_FUNCTIONS, WARM_UP_BARS

MIN_LABELS = {"training": 100, "validation": 25}  # rows that are not ties
TOO_FEW_ROWS = {part: f"fewer than {count} {part} rows" for part, count in MIN_ROWS.items()}
TOO_FEW_LABELS = (
    f"fewer than {MIN_LABELS['training']} training or {MIN_LABELS['validation']} validation rows "
    "whose price changes (label.ties=exclude)"
)


@dataclass(frozen=True)
class PreparedMarket:
    """One market's folds in all versions. Versions with the same samples share fold objects."""

    folds: Mapping[str, Mapping[int, PreparedFold]] = field(default_factory=dict)  # by version
    exclusion_reason: str = ""  # why it is excluded from testing in a fold with test bars

    @property
    def is_tested(self) -> bool:
        """Whether any fold has test rows."""
        return any(fold.rows.test for folds in self.folds.values() for fold in folds.values())


class Preprocessor:
    """Computes and checks the features, labels and folds of a study's versions.

    Features, labels and folds that several versions share are computed once.

    Parameters
    ----------
    markets
        Validated bars by market.
    versions
        The settings of each version.
    screen_leakage
        Whether to screen the features for target leakage. Synthetic bars are not screened, because
        their signal may have any strength.
    simultaneous_close
        The setting ``data.simultaneous_close``.

    Attributes
    ----------
    code
        The source of each feature function, as it was run.
    calendars
        The fold boundaries of each distinct split.
    """

    def __init__(
        self,
        markets: Markets,
        versions: Mapping[str, VersionSettings],
        screen_leakage: bool = False,
        simultaneous_close: bool | None = None,
    ) -> None:
        self.code: dict[str, SourceSnapshot] = {}
        self.calendars: dict[SplitSettings, list[FoldBoundaries]] = {}
        self._markets = markets
        self._versions = versions
        self._screen_leakage = screen_leakage
        self._times = {name: to_epoch_nanoseconds(bars.index) for name, bars in markets.items()}
        self._context = MarketContext(markets, simultaneous_close=simultaneous_close)
        self._checked_functions: set[object] = set()
        self._checked_splits: set[object] = set()
        for name, version in versions.items():
            with prefix_error_context(name):
                if version.split not in self.calendars:
                    boundaries = make_fold_boundaries(self._times.values(), version.split)
                    self.calendars[version.split] = boundaries
                self._check_split(version, WARM_UP_BARS)  # checked first: its error is specific
                for target in list_feature_functions(version.features):
                    if target not in self.code:
                        self.code[target] = reload_user_code(target)
                        load_object(target)

    def prepare_market(self, market: str) -> PreparedMarket:
        """Build the folds of ``market`` in all versions; none if it has too few rows to train.

        Raises
        ------
        InputError
            If a feature fails or leaks, or the labels have one class.
        """
        label_settings = {version.label for version in self._versions.values()}
        labels = {label: make_labels(self._markets[market], label) for label in label_settings}
        fold_rows, exclusion_reason = self._select_fold_rows(market, WARM_UP_BARS, labels)
        if not fold_rows:  # the market may have too few bars to compute its features
            return PreparedMarket(exclusion_reason=exclusion_reason)

        features: dict[FeatureSettings, Features] = {}
        for name, version in self._versions.items():
            if version.features not in features:
                with prefix_error_context(name):
                    features[version.features] = self._make_features(market, version.features)
        # All versions use the longest warm-up, so that the training length is not a confounder.
        warm_up = max(table.first_row for table in features.values())
        if len(self._markets) == 1:
            for name, version in self._versions.items():
                with prefix_error_context(name):
                    self._check_split(version, warm_up)
        fold_rows, exclusion_reason = self._select_fold_rows(market, warm_up, labels)

        folds_by_settings: dict[object, dict[int, PreparedFold]] = {}
        folds = {}
        for name, rows in fold_rows.items():
            version = self._versions[name]
            key = (version.features, version.window, version.label, version.split)
            if key not in folds_by_settings:
                with prefix_error_context(name):
                    folds_by_settings[key] = self._make_folds(
                        market, version, features[version.features], labels[version.label], rows
                    )
            folds[name] = folds_by_settings[key]
        return PreparedMarket(folds, exclusion_reason)

    def _check_split(self, version: VersionSettings, warm_up: int) -> None:
        times = self._times.values()
        layout = SplitLayout(times, version.split, warm_up, version.window, version.label.horizon)
        if (key := (version.split, layout.first_row, layout.horizon)) not in self._checked_splits:
            check_row_counts(layout)
            self._checked_splits.add(key)

    def _select_fold_rows(
        self, market: str, warm_up: int, labels: Mapping[LabelSettings, Float32Array]
    ) -> tuple[dict[str, dict[int, FoldRows]], str]:
        """Return the rows by version and fold number, and the reason for any exclusion.

        A market excluded from training or testing in one version's fold is excluded in all. The
        training selection ignores later bars, to avoid survivorship bias in a shared model.
        """
        folds_by_test_start: dict[int, dict[tuple[str, int], FoldRows]] = {}
        for name, version in self._versions.items():
            first_row = warm_up + version.window - 1
            horizon = version.label.horizon
            for number, boundaries in enumerate(self.calendars[version.split]):
                fold = make_fold_rows(self._times[market], boundaries, first_row, horizon)
                folds_by_test_start.setdefault(boundaries.test, {})[name, number] = fold

        selected_rows: dict[str, dict[int, FoldRows]] = {name: {} for name in self._versions}
        exclusion_reason = ""
        for folds in folds_by_test_start.values():
            has_test_rows = all(fold.test for fold in folds.values())
            fold_labels = [labels[self._versions[name].label] for name, _ in folds]
            training_rows = [fold.train for fold in folds.values()]
            validation_rows = [fold.validation for fold in folds.values()]
            training_reason = _describe_insufficient_data("training", training_rows, fold_labels)
            validation_reason = _describe_insufficient_data(
                "validation", validation_rows, fold_labels
            )
            fold_reason = training_reason or validation_reason
            if fold_reason and has_test_rows:
                exclusion_reason = fold_reason
            if training_reason:
                continue
            is_tested = has_test_rows and not fold_reason
            for (name, number), fold in folds.items():
                selected_rows[name][number] = fold if is_tested else replace(fold, test=range(0))

        if not all(selected_rows.values()):
            has_too_few_labels = exclusion_reason == TOO_FEW_LABELS
            return {}, TOO_FEW_LABELS if has_too_few_labels else TOO_FEW_ROWS["training"]
        is_tested = all(any(fold.test for fold in rows.values()) for rows in selected_rows.values())
        for name, rows in selected_rows.items():
            selected_rows[name] = {
                number: rows[number] if is_tested else replace(rows[number], test=range(0))
                for number in sorted(rows)
            }
        return selected_rows, exclusion_reason

    def _make_features(self, market: str, settings: FeatureSettings) -> Features:
        bars = select_feature_inputs(self._markets[market], settings)
        view = MarketView(self._context, market)
        for target in list_feature_functions(settings):
            # A user's function is checked on every market: it may leak only at a gap, for example.
            key = target if target in BUILT_IN_FUNCTIONS else (target, settings.columns, market)
            if key not in self._checked_functions:
                check_causality(target, bars, view)
                self._checked_functions.add(key)
        return make_features(bars, settings, view)

    def _make_folds(
        self,
        market: str,
        version: VersionSettings,
        features: Features,
        labels: Float32Array,
        fold_rows: dict[int, FoldRows],
    ) -> dict[int, PreparedFold]:
        folds = {}
        for number, rows in fold_rows.items():
            _check_both_classes("training", labels, rows.train)
            if rows.test:
                _check_both_classes("validation", labels, rows.validation)
            scaler = Scaler.fit(features.values[rows.train.start : rows.train.stop])
            boundaries = self.calendars[version.split][number]
            starts = pd.to_datetime([boundaries.validation, boundaries.test], utc=True)
            folds[number] = PreparedFold(
                features, labels, self._times[market], version.window, rows, scaler, *starts
            )
        if self._screen_leakage:
            start = fold_rows[min(fold_rows)].train.start
            stop = fold_rows[max(fold_rows)].train.stop
            close = self._markets[market]["close"].to_numpy()
            horizon = version.label.horizon
            screen_features(features, close, range(start, stop), horizon, version.features.trusted)
        return folds


def _describe_insufficient_data(
    part: str, rows: Sequence[range], labels: Sequence[Float32Array]
) -> str:
    """Return the exclusion reason if ``part`` is below `MIN_ROWS` or `MIN_LABELS`, else ``""``."""
    if min(map(len, rows)) < MIN_ROWS[part]:
        return TOO_FEW_ROWS[part]
    return TOO_FEW_LABELS if min(map(count_labels, labels, rows)) < MIN_LABELS[part] else ""


def _check_both_classes(part: str, labels: Float32Array, rows: range) -> None:
    part_labels = labels[rows.start : rows.stop]
    classes = np.unique(part_labels[~np.isnan(part_labels)])
    if len(classes) == 1:
        raise DataError(
            f"every {part} label is {CLASS_NAMES[int(classes[0])]}, and a classifier needs both "
            "classes: check the prices, or lower label.min_move (a fraction: 0.002 is 0.2%)"
        )
