"""``backtest.*``: the trading rule and its costs."""

from typing import Annotated, Literal

from pydantic import Field

from tsablate.config.schema.base import Proportion, Settings


class BacktestSettings(Settings):
    """The mapping from probabilities to positions, and the trading costs."""

    cost_bps: Annotated[float, Field(ge=0, le=1000)] = 5.0
    positions: Literal["long_short", "long_flat"] = "long_short"
    enter: Annotated[float, Field(ge=0, lt=1)] = 0.0  # |p - threshold| above which to open
    # Hold while p - threshold (negated for a short position) is above this value.
    exit: Annotated[float, Field(gt=-1, lt=1)] = 0.0
    min_hold: Annotated[int, Field(ge=0, strict=True)] = 1  # bars
    size: Literal["full", "confidence", "volatility"] = "full"
    full_at: Proportion = 0.05  # |p - threshold| at which size=confidence invests all equity
    carry_bps: Annotated[float, Field(ge=0, le=100_000)] = 0.0  # annual, on short positions
