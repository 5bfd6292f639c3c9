"""Look-ahead that occurs only on rare bars, or that a cache conceals."""

from pathlib import Path

import factories
import numpy as np
import pytest

from tsablate.cli.arguments import main
from tsablate.errors import LeakageError
from tsablate.execution.user_code.source_code import reload_user_code
from tsablate.preprocessing.causality_checks import check_causality
from tsablate.preprocessing.cross_market import MarketContext, MarketView

SOURCE = """
import numpy as np
import pandas as pd
import talib

CACHE = {}

def next_return(bars):
    return bars.close.pct_change().shift(-1)

def centred(bars):
    return bars.close.rolling(5, center=True, min_periods=1).mean() / bars.close

def fall_flag(bars):
    return (next_return(bars) < -0.02).astype(int)

def fall_size(bars):
    return next_return(bars).where(next_return(bars) < -0.02, 0)

def fall_flag_or_monday(bars):
    return fall_flag(bars) | (bars.index.day_of_week == 0)

def fall_flag_in_continuous(bars):
    return bars.close.pct_change() + 1e-4 * fall_flag(bars)

def distant_fall_flag(bars):
    return fall_flag(bars).shift(-3, fill_value=0)

def other_fall_flag(bars, markets):
    return sum(fall_flag(other).reindex(bars.index) for other in markets.values())

def cache_once(bars):
    return CACHE.setdefault("once", centred(bars)).reindex(bars.index).fillna(0)

def cache_longest(bars):
    if len(CACHE.get("longest", ())) < len(bars):
        CACHE["longest"] = centred(bars)
    return CACHE["longest"].reindex(bars.index)

def cache_by_time(bars):
    values = [CACHE.setdefault(time, value) for time, value in centred(bars).items()]
    return pd.Series(values, bars.index)

def cache_in_file(bars):
    path = __import__("pathlib").Path(f"{bars.close.iloc[1]}.npy")
    if not path.exists() or len(np.load(path)) < len(bars):
        np.save(path, centred(bars))
    return np.load(path)[: len(bars)]

def causal_cache_by_time(bars):
    values = [CACHE.setdefault(time, value) for time, value in bars.close.diff().items()]
    return pd.Series(values, bars.index)

def causal(bars):
    returns = bars.close.pct_change()
    key = bars.close.to_numpy().tobytes()
    return pd.DataFrame({
        "rsi": talib.RSI(bars.close),
        "ewm": returns.ewm(span=30).std(),
        "rolling": returns.rolling(300).skew(),
        "expanding": returns.expanding().rank(pct=True),
        "hour": bars.index.hour,
        "month_start": bars.index.is_month_start,
        "past_fall": returns < -0.02,
        "cached": CACHE.setdefault(key, returns),
    })
"""
LEAKING_FUNCTIONS = [
    "fall_flag",
    "fall_size",
    "fall_flag_or_monday",
    "fall_flag_in_continuous",
    "distant_fall_flag",
    "cache_once",
    "cache_longest",
    "cache_by_time",
    "cache_in_file",
]


@pytest.fixture(autouse=True)
def _write_module(project):
    Path("rare_leaks.py").write_text(SOURCE)
    reload_user_code("rare_leaks.causal")


def make_bars(seed):
    """Make a random walk with exactly two returns below -2%, at random bars."""
    bars = factories.make_bars(700 + 100 * seed, seed=seed)
    generator = np.random.default_rng(seed)
    returns = generator.normal(0, 0.003, len(bars))
    returns[generator.integers(300, len(bars), 2)] = -0.03
    scale = 100 * np.exp(returns.cumsum()) / bars["close"]
    return bars.assign(**{name: bars[name] * scale for name in ("open", "high", "low", "close")})


@pytest.mark.parametrize("function", LEAKING_FUNCTIONS)
def test_leak_is_detected_on_every_market(function):
    for seed in range(10):
        with pytest.raises(LeakageError, match=f"rare_leaks.{function} has look-ahead bias"):
            check_causality(f"rare_leaks.{function}", make_bars(seed))


@pytest.mark.parametrize("market_count", [2, 60])
def test_rare_leak_from_other_markets_is_detected(market_count):
    for seed in range(3):
        markets = dict.fromkeys(map(str, range(market_count)), make_bars(seed))
        with pytest.raises(LeakageError, match="other_fall_flag has look-ahead bias"):
            check_causality(
                "rare_leaks.other_fall_flag", markets["0"], MarketView(MarketContext(markets), "0")
            )


def test_cache_shared_between_markets_is_detected():
    check_causality("rare_leaks.causal_cache_by_time", make_bars(0))
    with pytest.raises(LeakageError, match="cache"):
        check_causality("rare_leaks.causal_cache_by_time", make_bars(1))


@pytest.mark.parametrize("seed", range(3))
def test_causal_features_pass(seed):
    check_causality("rare_leaks.causal", make_bars(seed))


@pytest.mark.parametrize("function", ["fall_flag", "cache_longest"])
def test_cli_rejects_leak(function, capsys):
    make_bars(5).to_csv("prices.csv")
    arguments = ["study", "data.path=prices.csv", "version=v2.1", "window=4", "tracking=false"]
    assert main([*arguments, f"features.extra=[rare_leaks.{function}]"]) == 2
    assert function in capsys.readouterr().err
