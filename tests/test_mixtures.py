"""Symbols with different stamps, days and hours."""

import re

import numpy as np
import pandas as pd
import pytest

import jaxsynth as js
from jaxsynth.market.bars import to_bars
from tests.tables import between, kinds, walk, walks

DAYS = pd.bdate_range("2024-01-01", "2024-06-28").as_unit("us")
FRIDAYS = pd.date_range("2023-01-06", periods=60, freq="7D", unit="us")


def days(number):
    return pd.Timedelta(days=number)


def stock(step="30min", start="2024-01-01", end="2024-01-26"):
    return between(start, end, [("09:30", "15:59")], step)


def always(step="30min", start="2024-01-01", end="2024-01-27"):
    return pd.date_range(start, end, freq=step, inclusive="left", unit="us")


def currency():
    return always()[(always() + pd.Timedelta(hours=7)).day_of_week < 5]


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "Europe/London", "Europe/Berlin", "America/Chicago"])
def test_daily_bars_stamped_at_local_midnight_share_their_days(zone):
    table = walks(A=DAYS.tz_localize("America/New_York").tz_convert("UTC"), B=DAYS.tz_localize(zone).tz_convert("UTC"))
    got = js.read(table)
    assert list(got.times.date) == list(DAYS.date) and list(kinds(got)) == ["restamped rows"]
    np.testing.assert_array_equal(got.prices.T.to_numpy().ravel(), table["close"])
    pd.testing.assert_frame_equal(js.read(table, session=got.session).prices, got.prices)


@pytest.mark.parametrize(("usual", "odd"), [(0, -1), (-4, -3)], ids=["Good Friday", "a Monday holiday"])
def test_a_short_week_keeps_its_bar(usual, odd):
    times = FRIDAYS + pd.to_timedelta(np.where(np.isin(np.arange(60), [13, 30, 59]), odd, usual), "D")
    got = js.read(walk(times))
    assert list(got.times) == list(FRIDAYS + days(usual)) and kinds(got) == {"restamped rows": 3}
    assert list(js.read(walk(times)[-1:], session=got.session).times) == [got.times[-1]]


@pytest.mark.parametrize("shift", [-5, -4, -1, 2], ids=["the Sunday before", "Monday", "Thursday", "the Sunday after"])
def test_weekly_bars_on_different_weekdays_share_their_weeks(shift):
    first = walk(FRIDAYS)
    twin = first.assign(symbol="B", time=FRIDAYS + days(shift))[5:-5]
    prices = js.read(pd.concat([first, twin])).prices
    assert len(prices) == 60 and (prices["A"] == prices["B"]).sum() == 50


def test_a_week_from_sunday_to_thursday_is_resampled_whole():
    table = walk(DAYS - days(1))
    np.testing.assert_array_equal(js.read(table, bar="1W").prices["A"], table["close"][4::5])


def test_daily_stocks_and_a_coin_keep_their_risk_on_the_days_that_they_share():
    every_day = pd.date_range("2018-01-01", "2023-12-29", unit="us")
    open_days = every_day[every_day.day_of_week < 5].delete(slice(10, None, 29))
    got = js.read(walks(0.01, COIN=every_day, KO=open_days))
    assert list(got.times) == list(open_days) and kinds(got) == {"unshared days": len(every_day) - len(open_days)}
    yearly = np.nanstd(to_bars(got).returns, axis=0) * got.session.bars_per_year**0.5
    np.testing.assert_allclose(yearly, [0.01 * 365**0.5, 0.01 * 252**0.5], rtol=0.05)


def test_a_coin_beside_a_currency_keeps_the_currency_s_week():
    got = js.read(walks(COIN=always(), EUR=currency()))
    assert list(got.times) == list(currency()) and got.prices.notna().all(axis=None)


def in_utc(times, zone="America/New_York"):
    return times.tz_localize(zone).tz_convert("UTC")


SPRING = {"start": "2024-02-26", "end": "2024-03-23"}
MIXTURES = {
    "a coin": (lambda: walks(A=stock(), B=always()), {"hours", "bar"}),
    "a week of a coin": (lambda: walks(A=stock(end="2024-01-09"), B=always(end="2024-01-10")), {"hours", "bar"}),
    "a coin in UTC": (
        lambda: walks(A=in_utc(stock(**SPRING)), B=in_utc(always(**SPRING), "UTC")),
        {"hours", "timezone", "bar"},
    ),
    "a currency": (lambda: walks(A=stock(), B=currency()), {"hours", "bar"}),
    "hours that begin on the half": (lambda: walks(A=stock("1h"), B=always("1h")), {"bar"}),
    "Tokyo": (lambda: walks(A=in_utc(stock()), B=in_utc(stock(), "Asia/Tokyo")), {"bar"}),
    "London": (lambda: walks(A=in_utc(stock()), B=in_utc(stock(), "Europe/London")), {"bar"}),
    "longer bars": (lambda: walks(A=stock("5min"), B=stock("1min")), {"bar"}),
    "days beside minutes": (lambda: walks(A=DAYS[:20], B=stock()), {"bar"}),
    "weeks beside days": (lambda: walks(A=DAYS[::5], B=DAYS), {"bar"}),
}


@pytest.mark.parametrize("name", MIXTURES)
def test_different_hours_are_refused_with_remedies_that_work(name):
    make, remedies = MIXTURES[name]
    with pytest.raises(js.DataError, match=r"The (hours|bars) of A.*--symbols") as caught:
        js.read(make())
    named = dict(re.findall(r"--(hours|timezone|bar) (\S+)", str(caught.value)))
    assert named.keys() == remedies
    for options in filter(None, ({"bar": named.pop("bar")}, named)):
        got = js.read(make(), **options)
        assert got.symbols == ["A", "B"] and got.prices.notna().mean().min() > 0.99 and len(got.session.weekdays) <= 5


@pytest.mark.parametrize("seed", range(10))
def test_thin_trading_halts_and_holidays_are_not_different_hours(seed):
    rng = np.random.default_rng(seed)
    bar, end = rng.choice(["1min", "5min", "30min"]), rng.choice(["2024-01-02", "2024-01-05", "2024-01-26"])
    times = stock(str(bar), end=str(end))
    thin = times[rng.random(len(times)) < rng.choice([0.1, 0.3, 0.7])]
    halted = times[(times.day != 2) | (times.hour < 12)]
    got = js.read(walks(A=times, B=thin, C=halted, D=times[~times.day.isin([1, 15])]))
    assert got.prices["A"].count() == len(times)
    assert got.prices["B"].count() == len(thin)


def test_one_symbol_s_thin_extended_hours_are_dropped_and_not_refused():
    regular, early = stock("5min", end="2024-03-29"), between("2024-01-01", "2024-03-29", [("04:00", "09:00")])
    extended = regular.union(early[np.random.default_rng(0).random(len(early)) < 0.3])
    assert list(js.read(walks(A=regular, B=extended)).times) == list(regular)
