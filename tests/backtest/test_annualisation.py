import numpy as np
import pandas as pd
import pytest
from forecasts import make_bars_from_prices, make_random_bars
from pandas.tseries.holiday import USFederalHolidayCalendar

from tsablate import run_backtest
from tsablate.backtest.annualisation import estimate_bars_per_year


def make_session_times(days):
    session = pd.timedelta_range("14:30:00", periods=26, freq="15min")
    return (days.values[:, None] + session.values).ravel()


def test_continuous_15_minute_bars():
    times = pd.date_range("2021", "2023", freq="15min").values
    assert estimate_bars_per_year(times) == pytest.approx(35_064)


def test_us_stock_15_minute_bars():
    holidays = USFederalHolidayCalendar().holidays("2021", "2023")
    days = pd.bdate_range("2021", "2023").difference(holidays)
    assert estimate_bars_per_year(make_session_times(days)) == pytest.approx(6550, rel=0.01)


@pytest.mark.parametrize("days", [2, 3, 5, 6, 10, 13, 23])
def test_short_sample_accounts_for_weekends(days):
    times = make_session_times(pd.bdate_range("2024-01-08", periods=days))
    assert estimate_bars_per_year(times) == pytest.approx(26 * 5 * 365.25 / 7)


@pytest.mark.parametrize(("freq", "expected"), [("B", 260.9), ("W", 52.18), ("MS", 12)])
def test_daily_weekly_and_monthly_bars(freq, expected):
    times = pd.date_range("2021-01-04", periods=25, freq=freq).values
    assert estimate_bars_per_year(times) == pytest.approx(expected, rel=0.002)


def test_one_bar_has_no_rate():
    assert np.isnan(estimate_bars_per_year(pd.date_range("2021", periods=1).values))


def test_daily_bars_within_a_week_account_for_weekends():
    bars = make_bars_from_prices([100] * 400, [101] * 400, freq="B")
    monday_to_thursday = bars.loc["2021-06-07":"2021-06-10"].index
    result = run_backtest(bars, pd.Series(1, monday_to_thursday))
    assert result.bars_per_year == pytest.approx(5 * 365.25 / 7)


@pytest.mark.parametrize("bar_count", [2, 20, 26, 40, 78, 130, 156, 200, 260])
@pytest.mark.parametrize("last_day", ["2024-02-05", "2024-02-07", "2024-02-09"])
def test_short_intraday_period_is_annualised_over_a_whole_week(bar_count, last_day):
    times = pd.DatetimeIndex(make_session_times(pd.bdate_range("2024-01-08", last_day)), tz="UTC")
    bars = make_random_bars(len(times)).set_axis(times)
    positions = pd.Series(1, times[-bar_count:])
    expected = 26 * 5 * 365.25 / 7
    assert run_backtest(bars, positions).bars_per_year == pytest.approx(expected)
    # Bars before the week that ends with the period have no effect.
    sparse_history = pd.concat([bars[:-260:3], bars[-260:]])
    assert run_backtest(sparse_history, positions).bars_per_year == pytest.approx(expected)
