"""Select the saved folds for a market, and refit the scalers for an out-of-sample market."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from tsablate.data.bars import format_time
from tsablate.data.markets import DEFAULT_MARKET_NAME
from tsablate.errors import DataError
from tsablate.preprocessing.features import Features
from tsablate.preprocessing.scaling import Scaler
from tsablate.preprocessing.splits import MIN_ROWS
from tsablate.serving.return_fingerprint import ReturnFingerprint
from tsablate.serving.saved_models import SavedFold, SavedMarket, SavedVersion
from tsablate.serving.spacing import Spacing
from tsablate.text_formatting import format_count, format_truncated_list

SCALING_ROWS = MIN_ROWS["training"]


@dataclass(frozen=True)
class ResolvedMarketModel:
    """The saved market whose folds are used to predict on the input bars."""

    market: SavedMarket
    note: str | None = None  # describes the training data, if the bars may be of another market
    is_unseen: bool = False  # the folds' scalers were fitted on other markets


@dataclass(frozen=True)
class ModelResolver:
    """Matches bars to the saved markets of one version and seed."""

    saved: SavedVersion
    source: str  # replaces the default market name in messages

    def resolve_market(self, name: str, bars: pd.DataFrame) -> ResolvedMarketModel:
        """Select the saved market for ``bars``, by their ``name`` and their returns."""
        markets = self.saved.markets
        is_shared = self.saved.settings.pooling == "shared"
        saved_name = next(iter(markets)) if len(markets) == 1 else name
        if market := markets.get(saved_name):
            is_match = market.landmarks.match_bars(bars)
            if is_match or (is_match is None and name in (saved_name, DEFAULT_MARKET_NAME)):
                return ResolvedMarketModel(market)
            is_unnamed = saved_name == DEFAULT_MARKET_NAME
            may_be_same_market = is_match is None if is_unnamed else name == saved_name
            if may_be_same_market or not is_shared:
                note = self._describe_training_data(self._format_name(saved_name), market)
                if is_match is False:
                    note += " These bars' returns are not that market's."
                return ResolvedMarketModel(market, note)
        names = format_truncated_list(list(map(self._format_name, markets)))
        if not is_shared:
            is_unnamed = name == DEFAULT_MARKET_NAME
            problem = "the bars have no market name" if is_unnamed else f"none for {name!r}"
            raise DataError(
                f"{self.saved.version} has a model for each of {names}, and {problem}. If the "
                "bars are of one of these markets, add --market NAME (in Python, pass "
                "{name: bars}). Only pooling=shared predicts other markets"
            )
        has_volume = bool(bars["volume"].any())
        if all(market.has_volume != has_volume for market in markets.values()):
            has_volume = not has_volume
        market = self._generic_market.model_copy(update={"has_volume": has_volume})
        title = f"{format_count(len(markets), 'market')} ({names})"
        note = self._describe_training_data(title, market)
        note += " Any other is scaled by its own earlier bars."
        return ResolvedMarketModel(market, note, is_unseen=True)

    @cached_property
    def _generic_market(self) -> SavedMarket:
        """A shared model's folds, with a spacing that accepts the bars of any of its markets."""
        markets = self.saved.markets.values()
        folds = {fold.test_start: fold for market in markets for fold in market.folds}
        return SavedMarket(
            first_bar=min(market.first_bar for market in markets),
            spacing=Spacing.merge_spacings([market.spacing for market in markets]),
            has_volume=True,
            landmarks=ReturnFingerprint(),
            folds=[folds[start] for start in sorted(folds)],
        )

    def _format_name(self, name: str) -> str:
        return self.source if name == DEFAULT_MARKET_NAME else name

    def _describe_training_data(self, title: str, market: SavedMarket) -> str:
        start = format_time(pd.Timestamp(market.first_bar))
        end = format_time(pd.Timestamp(market.folds[-1].test_start))
        return f"{self.saved.version} was trained on {title}, from {start} to {end}."


def rescale_folds(
    folds: list[SavedFold], features: Features, times: pd.DatetimeIndex
) -> list[SavedFold]:
    """Refit the folds' scalers on an unseen market, using no bar later than those they scale.

    Each scaler is fitted on the bars before the fold's validation period or, if there are fewer
    than ``SCALING_ROWS`` or the predicted bar precedes that period, on the first ``SCALING_ROWS``
    bars, which get no prediction.
    """

    def rescale_fold(fold: SavedFold, end_index: int, start_time: object) -> SavedFold:
        rows = slice(features.first_row, max(end_index, features.first_row + SCALING_ROWS))
        scaler = Scaler.fit(features.values[rows])
        return fold.model_copy(update={"scaler": scaler, "test_start": start_time})

    first_fold = folds[0]
    rescaled_folds = [rescale_fold(first_fold, 0, min(times[0], first_fold.validation_start))]
    for fold in folds:
        start_time = fold.validation_start if fold is first_fold else fold.test_start
        rescaled_folds.append(
            rescale_fold(fold, times.searchsorted(fold.validation_start), start_time)
        )
    return rescaled_folds
