import factories
import numpy as np
import pandas as pd
import pytest

from tsablate.config.schema import SyntheticSettings
from tsablate.data.synthetic import simulate_bars, simulate_markets


@pytest.mark.parametrize("best_accuracy", [0.5, 0.6])
def test_trend_rule_has_the_configured_accuracy_and_volatility_clusters(best_accuracy):
    bars = factories.make_bars(30_000, best_accuracy)
    close = bars["close"]
    is_correct = (close > close.shift(6)) == (close.shift(-1) > close)
    assert is_correct.iloc[6:-1].mean() == pytest.approx(best_accuracy, abs=0.01)
    assert np.log(close).diff().abs().autocorr(10) > 0.1
    assert (bars["low"] <= bars[["open", "close"]].min(axis=1)).all()
    assert (bars["high"] >= bars[["open", "close"]].max(axis=1)).all()


def test_markets_are_correlated_but_do_not_predict_each_other():
    settings = SyntheticSettings(bars=30_000, best_accuracy=0.6, seed=1, markets=3)
    markets = simulate_markets(settings)
    assert markets["SIM0001"].equals(simulate_bars(settings))
    close = pd.DataFrame({name: bars["close"] for name, bars in markets.items()})
    assert np.log(close).diff().corr().to_numpy().min() > 0.3
    is_uptrend, is_up = (close > close.shift(6))[6:-1], (close.shift(-1) > close)[6:-1]
    for name in markets:
        by_all_trends = (
            (is_uptrend == is_up)[name].groupby([is_uptrend[other] for other in markets]).mean()
        )
        np.testing.assert_allclose(by_all_trends, 0.6, atol=0.04)
