"""The settings of the commands without training: predict, confirm, inspect and compare."""

from tsablate.config.schema.backtest import BacktestSettings
from tsablate.config.schema.base import NonNegativeFloat, Pooling, Proportion, Settings
from tsablate.config.schema.data import ReadSettings, TableSettings
from tsablate.config.schema.preprocessing import LabelSettings


class PredictSettings(Settings):
    """The settings of ``tsablate predict``."""

    data: ReadSettings = ReadSettings()


class ConfirmSettings(PredictSettings):
    """The settings of ``tsablate confirm``."""

    name: str | None = None
    out: str | None = None
    tracking: bool = True


class FileSettings(PredictSettings):
    """The settings of ``tsablate inspect``: how bars are read and labelled."""

    label: LabelSettings = LabelSettings()


class CompareSettings(FileSettings):
    """The settings of ``tsablate compare``."""

    name: str = "compare"
    predictions: TableSettings = TableSettings()
    baseline: str | None = None
    deterministic: tuple[str, ...] = ()
    trusted: tuple[str, ...] = ()  # versions exempt from the leakage screen
    primary_metric: str = "accuracy"
    equivalence: NonNegativeFloat | None = None
    pooling: Pooling = "shared"  # the conservative assumption for external predictions
    threshold: Proportion = 0.5
    backtest: BacktestSettings = BacktestSettings()
    out: str | None = None
    tracking: bool = True
