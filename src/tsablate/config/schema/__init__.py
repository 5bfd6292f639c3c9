"""Typed, validated settings. The defaults of a study are the YAML files in ``conf/``."""

# ruff: noqa: F401
from tsablate.config.schema.backtest import BacktestSettings
from tsablate.config.schema.base import Settings, flatten_settings
from tsablate.config.schema.commands import (
    CompareSettings,
    ConfirmSettings,
    FileSettings,
    PredictSettings,
)
from tsablate.config.schema.data import ALL_MOVES, DataSettings, ReadSettings, SyntheticSettings
from tsablate.config.schema.factors import (
    Factor,
    FactorStep,
    get_reference_levels,
    list_factor_steps,
)
from tsablate.config.schema.models import (
    BUILT_IN_MEMBERS,
    ClassifierSettings,
    LightgbmSettings,
    LogisticSettings,
    LstmSettings,
    NetworkSettings,
    TreeSettings,
    XgboostSettings,
)
from tsablate.config.schema.preprocessing import (
    FeatureSettings,
    LabelSettings,
    ResamplerSettings,
    SplitSettings,
)
from tsablate.config.schema.study import StudyConfig, StudySettings
from tsablate.config.schema.version import VersionSettings, find_varying_keys
