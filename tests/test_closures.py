"""Nights, weekends, missing days and holes each count for what they are."""

import numpy as np
import pandas as pd
import pytest

import jaxsynth as js
from jaxsynth.market.bars import to_bars
from jaxsynth.market.session import DAY, Session, exchange


def made_up(times, sizes, drift=0.0):
    moves = np.random.default_rng(0).standard_normal((len(times), 3)) * np.reshape(sizes, (-1, 1)) + drift
    return pd.DataFrame(100 * np.exp(moves.cumsum(0)), times, ["A", "B", "C"])


def hours(days, first, count):
    return days.repeat(count) + pd.to_timedelta(np.tile(first + np.arange(count), len(days)), "h")


@pytest.mark.parametrize(("first", "count", "night", "weekend"), [(-6, 23, 3e-4, 45e-4), (10, 6, 6e-3, 6e-3)])
def test_a_break_and_a_weekend_each_have_their_own_gap(first, count, night, weekend, tmp_path):
    days = pd.bdate_range("2023-01-02", periods=300)
    sizes = np.full((len(days), count), 2e-3)
    sizes[:, 0] = np.where(days.day_of_week == 0, weekend, night)
    js.fit(made_up(hours(days, first, count), sizes), "gbm").save(tmp_path / "a.model")
    opens = js.load(tmp_path / "a.model").sample(400, days=5).returns[:, ::count]
    np.testing.assert_allclose(opens.std((0, 2)), [weekend, *[night] * 4], rtol=0.15)


def test_missing_days_are_not_learned_as_one_night():
    days = pd.bdate_range("2023-01-02", periods=1500)
    table = made_up(hours(days, 10, 6), 5e-3)
    kept = np.random.default_rng(1).random(len(days)) < 0.6
    opens = js.fit(table[kept.repeat(6)], "gbm").sample(100, days=100).returns[:, ::6]
    assert opens.std() == pytest.approx(5e-3, rel=0.1)


@pytest.mark.parametrize("frequency", ["B", "D"])
def test_missing_days_do_not_inflate_a_daily_bar(frequency):
    table = made_up(pd.date_range("2010-01-04", periods=3000, freq=frequency), 0.01)
    kept = np.random.default_rng(1).random(len(table)) < 0.6
    assert js.fit(table[kept], "gbm").sample(50, days=100).returns.std() == pytest.approx(0.01, rel=0.04)


def test_the_day_after_a_holiday_is_a_whole_bar():
    table = made_up(exchange("XNYS").sessions_in_range("2019-01-01", "2021-01-01"), 0.01)
    np.testing.assert_allclose(to_bars(js.read(table)).returns[1:], np.log(table).diff()[1:], rtol=1e-5)


def test_a_hole_of_years_does_not_inflate_the_historical_drift():
    table = made_up(pd.bdate_range("2010-01-04", periods=2520), 1e-4, 0.1 / 252)
    model = js.fit(pd.concat([table[:300], table[-300:]]), "gbm")
    np.testing.assert_allclose(model.historical_drift, 0.1, rtol=0.05)


def test_paths_reach_the_last_day_of_a_calendar_and_no_further():
    end = exchange("XSHG").bound_max()
    days = exchange("XSHG", *(day.value // 10**9 // DAY for day in (end - pd.Timedelta(days=90), end))).sessions
    session = Session(DAY, weekdays=(0, 1, 2, 3, 4), calendar="XSHG")
    assert list(session.following(days[-21:-20], 20)[0]) == list(days[-20:])
    with pytest.raises(js.DataError, match=f"no trading day after {days[-1]:%Y-%m-%d}"):
        session.following(days[-21:-20], 21)


def test_bars_shorter_than_a_minute_have_their_seconds():
    model = js.fit(made_up(pd.date_range("2024-01-01", periods=3 * 8640, freq="10s"), 1e-4), "gbm")
    minutes, seconds = model.map(lambda path: (path.times, path.seconds), 1, steps=20)
    assert list((60 * minutes[0].astype(int) + seconds[0]).astype("datetime64[s]")) == list(
        model.sample(1, steps=20).times
    )
