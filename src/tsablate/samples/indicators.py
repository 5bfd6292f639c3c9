"""The built-in feature functions. All are causal, and invariant to the scale of the prices."""

from typing import Any

import numpy as np
import pandas as pd
import talib

from tsablate.arrays import FloatArray

# After this many bars, the slowest recursion (ADX) depends on its initial value by about 1e-6.
WARM_UP_BARS = 250
BUILT_IN_FUNCTIONS = tuple(f"{__name__}.{name}" for name in ("technical", "regimes", "states"))


def technical(bars: pd.DataFrame) -> pd.DataFrame:
    """Compute the 21 continuous features of ``bars``: returns, trend, volatility and volume."""
    open_, high, low, close, volume = (
        bars[name].to_numpy(np.float64) for name in ("open", "high", "low", "close", "volume")
    )
    log_close = np.log(close)
    macd, _, macd_histogram = talib.MACD(close)
    upper_band, middle_band, lower_band = talib.BBANDS(close, timeperiod=20)
    # A relative tolerance, because rounding gives the bands a nonzero width at a constant price.
    band_width = np.where(upper_band - lower_band > 1e-6 * close, upper_band - lower_band, 0)
    features = {
        **{f"return_{lag}": talib.MOM(log_close, lag) for lag in (1, 3, 6, 12, 24)},
        "range": np.log(high / low),
        "body": np.log(close / open_),
        "close_place": _divide_or_default(close - low, high - low, 0.5),
        "sma_10_distance": close / talib.SMA(close, 10) - 1,
        "sma_50_distance": close / talib.SMA(close, 50) - 1,
        "macd": macd / close,
        "macd_histogram": macd_histogram / close,
        "rsi": talib.RSI(close, 14),
        "stochastic_k": talib.STOCHF(high, low, close, fastk_period=14, fastd_period=1)[0],
        "bollinger_b": _divide_or_default(close - lower_band, band_width, 0.5),
        "bollinger_width": band_width / middle_band,
        "natr": talib.NATR(high, low, close, 14),
        "adx": talib.ADX(high, low, close, 14),
        "volatility": _compute_volatility(bars, 24),
        "relative_volume": np.log1p(
            _divide_or_default(volume, bars["volume"].rolling(24).mean(), 1)
        ),
        "mfi": talib.MFI(high, low, close, volume, 14),
    }
    return pd.DataFrame(features, index=bars.index)


def regimes(bars: pd.DataFrame) -> pd.DataFrame:
    """Compute three nominal features: the weekday, the trend and the volatility regime."""
    close = bars["close"].to_numpy(np.float64)
    volatility_ratio = _divide_or_default(
        _compute_volatility(bars, 24), _compute_volatility(bars, 120), 1
    )
    features = {
        "weekday": bars.index.day_of_week,
        "trend": (close > talib.SMA(close, 10)).astype(int) + (close > talib.SMA(close, 50)),
        "volatility_regime": np.digitize(volatility_ratio, (0.8, 1.2)),
    }
    return pd.DataFrame(features, index=bars.index).astype("category")


def states(bars: pd.DataFrame) -> pd.DataFrame:
    """Compute three nominal features: bar direction, the close's third of the range, RSI zone."""
    continuous_features = technical(bars)
    features = {
        "last_direction": (continuous_features["return_1"] > 0).astype(int),
        "close_third": np.digitize(continuous_features["close_place"], (1 / 3, 2 / 3)),
        "rsi_zone": np.digitize(continuous_features["rsi"], (30, 50, 70)),
    }
    return pd.DataFrame(features, index=bars.index).astype("category")


def _compute_volatility(bars: pd.DataFrame, length: int) -> FloatArray:
    return np.asarray(np.log(bars["close"]).diff().rolling(length).std())


def _divide_or_default(numerator: Any, denominator: Any, default: float) -> FloatArray:
    denominator = np.asarray(denominator)
    return np.divide(
        numerator, denominator, out=np.full(len(denominator), default, float), where=denominator > 0
    )
