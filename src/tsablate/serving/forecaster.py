"""The forecaster: a trained version, loaded from ``models/`` and applied to new bars."""

import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from tsablate.arrays import Float32Array, FloatArray, IntArray
from tsablate.backtest.position_rules import compute_positions, find_state_independent_rows
from tsablate.config.schema import BacktestSettings, ReadSettings
from tsablate.data.bars import check_bars, format_time
from tsablate.data.loading.frame_parsing import index_frames_by_market
from tsablate.data.loading.market_settings import (
    check_splits_name_markets,
    list_similar_tickers,
    parse_read_keywords,
)
from tsablate.data.markets import DEFAULT_MARKET_NAME, Markets, stack_markets
from tsablate.errors import ConfigError, DataError, InputError, ModelError, raise_market_errors
from tsablate.execution.user_code.source_code import prepend_import_path
from tsablate.models.registry import list_user_targets
from tsablate.preprocessing.causality_checks import check_start_invariance
from tsablate.preprocessing.cross_market import MarketView
from tsablate.preprocessing.features import (
    Features,
    list_user_functions,
    make_features,
    select_feature_inputs,
)
from tsablate.serving import expiry
from tsablate.serving.context import LiveContext, describe_stale_markets, has_different_start
from tsablate.serving.member_loader import MemberLoader
from tsablate.serving.model_resolution import (
    SCALING_ROWS,
    ModelResolver,
    ResolvedMarketModel,
    rescale_folds,
)
from tsablate.serving.saved_models import CODE_DIRECTORY, SavedMarket, SavedModels, write_models

SeedSelection = int | Literal["all"] | None


@dataclass(frozen=True)
class ForecastRequest:
    """The options of `Forecaster.predict`, and the modification time of each market's file."""

    latest_only: bool = False
    max_age: str | None = None
    all_closed: bool = False
    include_in_sample: bool = False
    modified_times: Mapping[str, pd.Timestamp] = field(default_factory=dict)


@dataclass(frozen=True)
class MarketForecast:
    """The predictions for one market, and the metadata that is reported with them."""

    predictions: pd.DataFrame
    irregular_bar_count: int  # bars without a signal, because their window is irregular
    spacing_error: str | None  # the reason, if the last closed bar is irregular
    open_bar_time: pd.Timestamp | None  # of a last bar that was omitted as unfinished
    valid_until: pd.Timestamp  # of the last closed bar's signal
    expired: bool
    test_start: pd.Timestamp  # earlier bars are in-sample
    omitted_in_sample_count: int  # bars that only include_in_sample would add
    note: str | None  # the training data, if that may be another market, and stale inputs


@dataclass(frozen=True)
class _SeedPredictions:
    """One seed's output. Each array has one element per predicted bar."""

    p: FloatArray
    threshold: FloatArray
    fold_indices: IntArray  # into ``rules``
    rules: list[BacktestSettings]  # by fold


@dataclass(frozen=True)
class _PredictionRange:
    """The bars to predict, as indices into a market's closed bars."""

    start: int
    trading_start: int  # the first predictable bar that is not in-sample
    omitted_in_sample_count: int
    is_truncated: bool  # positions depend on signals before the first predictable bar


class Forecaster:
    """One trained version of a study, which predicts on new bars.

    Use `load_forecaster` to create one.

    Parameters
    ----------
    models
        The study's saved models.
    version
        The version's name. May be None if there is only one.
    seed
        The seed whose models are used, ``"all"`` for the mean over seeds, or None for the first.
    trust_code
        Whether to run the user-defined models and feature functions that the study saved.
    source
        The name of the study's market in messages, if it has no ticker.

    Attributes
    ----------
    seeds : list of int
        The seeds whose probabilities are averaged.
    directory : pathlib.Path
        The directory of the saved models.
    saved_version : SavedVersion
        The settings, markets and folds of the first of ``seeds``.
    """

    def __init__(
        self,
        models: SavedModels,
        version: str | None,
        seed: SeedSelection = None,
        trust_code: bool = False,
        source: str = "one market",
    ) -> None:
        names = list(dict.fromkeys(name for name, _ in models.version_files))
        if version is None and len(names) == 1:
            version = names[0]
        if version is None or version not in names:
            problem = "name a version" if version is None else f"there is no version '{version}'"
            raise ConfigError(f"{problem}: choose --version from {', '.join(names)}")
        seeds = sorted(saved_seed for name, saved_seed in models.version_files if name == version)
        if seed not in (None, "all", *seeds):
            raise ConfigError(f"there is no seed {seed}: choose from {seeds}, or all")
        self.seeds = seeds if seed == "all" else [seeds[0] if seed is None else seed]
        self.directory = models.directory
        saved_versions = [models.load_version(version, saved_seed) for saved_seed in self.seeds]
        self.saved_version = saved_versions[0]
        self._settings = self.saved_version.settings
        self._models = models
        self._resolvers = [ModelResolver(saved, source) for saved in saved_versions]
        self._loaders = [MemberLoader(models, saved) for saved in saved_versions]
        require_trust(list_user_targets(self._settings), trust_code)
        self._read_user_code()
        # Verify checksums on load, not at the first prediction, except for per-market models.
        if len(self.saved_version.markets) == 1 or self._settings.pooling == "shared":
            for saved in saved_versions:
                for file in saved.member_files:
                    models.read_file(file, saved.checksums)

    def export_models(self, directory: Path) -> None:
        """Copy the models of this version and its first seed.

        Parameters
        ----------
        directory
            A new directory, which gets the layout of a study's ``models/``.
        """
        read_file = self._loaders[0].read_file
        write_models(directory, [self.saved_version], read_file, self._read_user_code())

    def predict(
        self,
        bars: pd.DataFrame | Markets,
        latest_only: bool = False,
        *,
        max_age: str | None = None,
        all_closed: bool = False,
        include_in_sample: bool = False,
        data: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """Predict the probability of a rise, and the position, at each closed bar.

        Each bar is predicted by the latest fold whose test period had started by then, and earlier
        bars by the first fold. A bar whose window is spaced differently from the study's bars has
        no row.

        Parameters
        ----------
        bars
            A DataFrame with a ``DatetimeIndex`` or a ``time`` column, oldest first, and the columns
            ``open``, ``high``, ``low``, ``close`` and optionally ``volume``; or a dict of them by
            market. They are cleaned as a price file is, with the study's ``data.`` settings.
        latest_only
            Whether to return only the row of the last closed bar.
        max_age
            The maximum time since the last bar closed: a duration such as ``"90m"``, a number of
            bars such as ``"3"``, or ``""`` for as long as the signal is valid. None sets no limit.
        all_closed
            Whether to treat the last bar as closed although its period has not ended.
        include_in_sample
            Whether to add the bars before the study's first test bar, and the boolean column
            ``in_sample``.
        data
            Further ``data.`` settings, such as ``{"splits": {"2024-10-28": 2}}``.

        Returns
        -------
        pandas.DataFrame
            The columns ``p`` (0 to 1) and ``signal`` (the position, -1 to 1), indexed by UTC time.
            ``attrs["valid_until"]`` (ISO 8601) and ``attrs["expired"]`` describe the last signal.
            For a dict of bars there is also the column ``market``, both ``attrs`` are dicts by
            market, and ``attrs["faults"]`` has the error message of each market without rows.

        Raises
        ------
        InputError
            If no market can be predicted: its bars are invalid, too few, in-sample or older than
            ``max_age``, or its last closed bar has no row. An older row is therefore never
            mistaken for the latest signal.

        Warns
        -----
        UserWarning
            If only some markets can be predicted, or the bars may be of a market that the version
            was not trained on.
        """
        frames = index_frames_by_market(bars)
        markets, input_errors = self._clean_markets(frames, parse_read_keywords(data or {}))
        request = ForecastRequest(latest_only, max_age, all_closed, include_in_sample)
        forecasts, errors = self.forecast_markets(markets, request)
        errors |= input_errors
        forecasts = {name: forecasts[name] for name in forecasts if name not in errors}
        try:
            raise_market_errors(dict(sorted(errors.items())), len(frames))
        except InputError as error:
            if not forecasts:
                raise
            warnings.warn(str(error), stacklevel=2)
        for note in dict.fromkeys(filter(None, (forecast.note for forecast in forecasts.values()))):
            warnings.warn(note, stacklevel=2)
        # Times are ISO 8601 strings, which Parquet can store.
        attrs: dict[str, dict[str, object]] = {
            "valid_until": {name: forecasts[name].valid_until.isoformat() for name in forecasts},
            "expired": {name: forecasts[name].expired for name in forecasts},
        }
        if isinstance(bars, Mapping):
            table = stack_markets({name: forecasts[name].predictions for name in forecasts})
            table.attrs = attrs | {"faults": {name: str(error) for name, error in errors.items()}}
        else:
            table = forecasts[DEFAULT_MARKET_NAME].predictions
            table.attrs = {key: values[DEFAULT_MARKET_NAME] for key, values in attrs.items()}
        return table

    def forecast_markets(
        self, markets: Markets, request: ForecastRequest
    ) -> tuple[dict[str, MarketForecast], dict[str, InputError]]:
        """Forecast bars that have been cleaned already, and collect the errors by market.

        Parameters
        ----------
        markets
            The cleaned bars by market.
        request
            The options, as for `predict`.

        Returns
        -------
        forecasts : dict
            The forecasts by market.
        errors : dict
            The errors by market. If only its last bar has no signal, a market is in both dicts.
        """
        forecasts: dict[str, MarketForecast] = {}
        errors: dict[str, InputError] = {}
        context = LiveContext(
            self.saved_version, markets, request.all_closed, request.modified_times
        )
        # Import the study's saved copy of the user's code, not the current source files.
        code_directory = self.directory / CODE_DIRECTORY
        with prepend_import_path(code_directory) if self._read_user_code() else nullcontext():
            for name in context.predicted_markets:
                try:
                    bars = check_bars(markets[name])
                    forecasts[name] = self._forecast_market(name, bars, request, context)
                    if message := forecasts[name].spacing_error:
                        raise DataError(message)
                except InputError as error:
                    errors[name] = error
        return forecasts, errors

    def _clean_markets(
        self, frames: Markets, overrides: ReadSettings
    ) -> tuple[dict[str, pd.DataFrame], dict[str, InputError]]:
        saved = self.saved_version
        check_splits_name_markets(overrides.splits, frames)
        tickers = list_similar_tickers(frames)
        markets = {}
        errors = {}
        for name, frame in frames.items():
            # Unnamed bars take the settings of the study's only market.
            is_only_market = name == DEFAULT_MARKET_NAME and len(saved.markets) == 1
            market = next(iter(saved.markets)) if is_only_market else name
            try:
                markets[name] = saved.frame_reader.clean_bars(frame, market, overrides, tickers)
            except InputError as error:
                errors[name] = error
        return markets, errors

    def _forecast_market(
        self, name: str, all_bars: pd.DataFrame, request: ForecastRequest, context: LiveContext
    ) -> MarketForecast:
        models = [resolver.resolve_market(name, all_bars) for resolver in self._resolvers]
        market = models[0].market
        now = pd.Timestamp.now("UTC")
        spacing = market.spacing
        bar_size = spacing.bar_size
        bars = context.select_closed_bars(name, all_bars, bar_size, now)
        if bars.empty:
            raise DataError("none of these bars has closed yet")
        is_irregular = spacing.find_irregular_windows(bars.index)
        spacing_error = spacing.describe_irregularity(bars.index) if is_irregular[-1] else None
        volume_features = {"relative_volume", "mfi"} & set(self.saved_version.feature_names)
        if volume_features and market.has_volume != bool(bars["volume"].any()):
            subject = "these bars" if market.has_volume else "the study's bars"
            raise DataError(f"{subject} have no volume, so the volume features would be wrong")
        horizon = self._settings.label.horizon
        valid_until = expiry.compute_expiry_time(bars.index, bar_size, horizon)
        if request.max_age is not None:
            expiry.check_max_age(bars.index[-1], bar_size, valid_until, now, request.max_age)

        view = context.get_market_view(name, bars)
        features = self._compute_features(market, bars, view)
        selection = self._select_range(models, features, bars.index, request)
        indices = selection.start + np.flatnonzero(~is_irregular[selection.start :])
        if spacing_error and (request.latest_only or not len(indices)):
            raise DataError(spacing_error)
        by_seed = [
            self._predict_seed(loader, model, features, bars.index, indices)
            for loader, model in zip(self._loaders, models, strict=True)
        ]
        predictions = self._combine_seeds(by_seed, bars, indices, selection)
        if request.include_in_sample:
            predictions = predictions.assign(in_sample=predictions.index < market.test_start)
        irregular_bar_count = int(is_irregular[selection.start :].sum())
        notes = filter(None, [models[0].note, describe_stale_markets(view, bars)])
        return MarketForecast(
            predictions.tail(1) if request.latest_only else predictions,
            irregular_bar_count=0 if request.latest_only else irregular_bar_count,
            spacing_error=spacing_error,
            open_bar_time=all_bars.index[-1] if len(all_bars) > len(bars) else None,
            valid_until=valid_until,
            expired=now >= valid_until,
            test_start=market.test_start,
            omitted_in_sample_count=selection.omitted_in_sample_count,
            note=" ".join(notes) or None,
        )

    def _compute_features(
        self, market: SavedMarket, bars: pd.DataFrame, view: MarketView | None = None
    ) -> Features:
        saved = self.saved_version
        features = make_features(bars, self._settings.features, view)
        if features.names != saved.feature_names:
            raise DataError(
                f"these bars' features differ from those {saved.version} was trained on"
            )
        is_start_changed = bars.index[0] != market.first_bar or has_different_start(view, saved)
        if is_start_changed and len(bars) > features.first_row:
            for target in list_user_functions(self._settings.features):
                inputs = select_feature_inputs(bars, self._settings.features)
                check_start_invariance(target, inputs, market.first_bar, view)
        return features

    def _select_range(
        self,
        models: list[ResolvedMarketModel],
        features: Features,
        times: pd.DatetimeIndex,
        request: ForecastRequest,
    ) -> _PredictionRange:
        """Select the bars whose probabilities the requested signals depend on."""
        scaling_rows = SCALING_ROWS if models[0].is_unseen else 0
        first_index = features.first_row + max(self._settings.window - 1, scaling_rows)
        if len(times) <= first_index:
            raise DataError(
                f"a prediction needs {first_index + 1} bars, but there are {len(times)}"
            )
        test_start = models[0].market.test_start
        trading_start = max(first_index, int(times.searchsorted(test_start)))
        start = first_index if request.include_in_sample else trading_start
        if start == len(times):
            raise DataError(
                f"every bar is in-sample: they end at {format_time(times[-1])}, before the "
                f"study's first test bar at {format_time(test_start)}. Pass later bars, or add "
                "--include-in-sample (in Python, include_in_sample=True)"
            )
        folds = (fold for model in models for fold in model.market.folds)
        rules = (self.saved_version.get_fold_settings(fold).backtest for fold in folds)
        # With a band or a minimum holding time, a position depends on all the earlier ones.
        is_stateful = any(rule.exit < rule.enter or rule.min_hold > 1 for rule in rules)
        is_truncated = is_stateful and not models[0].note and times[first_index - 1] >= test_start
        if not request.latest_only:
            return _PredictionRange(start, trading_start, start - first_index, is_truncated)
        if not is_stateful:
            start = len(times) - 1
        elif trading_start < len(times):
            start = trading_start
        return _PredictionRange(start, trading_start, 0, is_truncated)

    def _combine_seeds(
        self,
        by_seed: list[_SeedPredictions],
        bars: pd.DataFrame,
        indices: IntArray,
        selection: _PredictionRange,
    ) -> pd.DataFrame:
        """Return ``p`` and ``signal`` at the ``indices`` whose position is determined."""
        p, threshold = np.mean([(seed.p, seed.threshold) for seed in by_seed], axis=0)
        # Tuned position rules differ by seed, so the signals are averaged instead.
        if not self._settings.tune.backtest_tuning.space:
            by_seed = [replace(by_seed[0], p=p, threshold=threshold)]
        close = bars["close"].to_numpy()
        signals = [
            self._compute_signals(seed, indices, close, selection.trading_start) for seed in by_seed
        ]
        signal = np.mean(signals, axis=0) if len(signals) > 1 else signals[0]
        predictions = pd.DataFrame({"p": p, "signal": signal}, index=bars.index[indices])
        if not selection.is_truncated:
            return predictions
        horizon = self._settings.label.horizon
        is_determined = [
            find_state_independent_rows(
                seed.p, seed.threshold, seed.rules, indices, close, horizon, seed.fold_indices
            )
            for seed in by_seed
        ]
        predictions = predictions[np.all(is_determined, axis=0)]
        if predictions.empty:
            raise DataError(
                f"{self.saved_version.version} holds its positions, and the latest still depends "
                f"on its position before {bars.index[selection.start]:%Y-%m-%d %H:%M}: pass "
                "earlier bars"
            )
        return predictions

    def _predict_seed(
        self,
        loader: MemberLoader,
        model: ResolvedMarketModel,
        features: Features,
        times: pd.DatetimeIndex,
        indices: IntArray,
    ) -> _SeedPredictions:
        market = model.market
        folds = rescale_folds(market.folds, features, times) if model.is_unseen else market.folds
        starts = pd.to_datetime([fold.test_start for fold in folds], utc=True).as_unit("ns")
        fold_indices = (starts.searchsorted(times[indices], side="right") - 1).clip(0)
        used_folds = np.unique(fold_indices).tolist()

        def create_predictor(bars: pd.DataFrame) -> partial[dict[str, Float32Array]]:
            return partial(loader.predict_probabilities, self._compute_features(market, bars))

        self._models.verify_predictions(loader.saved, used_folds, create_predictor)
        p, threshold = np.empty((2, len(indices)))
        for fold_index in used_folds:
            fold = folds[fold_index]
            is_in_fold = fold_indices == fold_index
            by_member = loader.predict_probabilities(features, fold, indices[is_in_fold])
            p[is_in_fold] = fold.ensemble.combine_probabilities(by_member)
            threshold[is_in_fold] = fold.ensemble.threshold
        rules = [loader.saved.get_fold_settings(fold).backtest for fold in folds]
        return _SeedPredictions(p, threshold, fold_indices, rules)

    def _compute_signals(
        self, seed: _SeedPredictions, indices: IntArray, close: FloatArray, trading_start: int
    ) -> np.ndarray:
        """Apply the position rule, restarting flat at ``trading_start`` as the backtest did."""
        horizon = self._settings.label.horizon
        dtype = np.int64 if self.saved_version.has_integer_signals else np.float64
        signal = np.empty(len(indices), dtype)
        for mask in (indices < trading_start, indices >= trading_start):
            inputs = (seed.p[mask], seed.threshold[mask], seed.rules, indices[mask])
            signal[mask] = compute_positions(*inputs, close, horizon, seed.fold_indices[mask])
        return signal

    def _read_user_code(self) -> dict[str, bytes]:
        return self._models.read_user_code() if list_user_targets(self._settings) else {}


def require_trust(targets: list[str], trust_code: bool) -> None:
    """Raise `ModelError` if there are user-defined ``targets`` and ``trust_code`` is false."""
    if targets and not trust_code:
        raise ModelError(
            f"this study names code that is not tsablate's ({', '.join(targets)}). "
            "If you trust where it came from, add --trust-code"
        )
