"""Markets in which many bars have no trade."""

import numpy as np
import pandas as pd
import pytest

import jaxsynth as js
from jaxsynth.market.bars import to_bars
from tests.tables import between, kinds, rebuilt, tables, walk


def thinned(share, stocks, bars_per_day=390, days=12, seed=0):
    """Tables in which the first symbol trades in a share of the bars."""
    prices, volumes = tables(stocks, days, bars_per_day)
    untraded = np.random.default_rng(seed).random(len(prices)) > share
    untraded[[0, -1]] = False
    prices.iloc[untraded, 0] = volumes.iloc[untraded, 0] = np.nan
    return prices, volumes


@pytest.mark.parametrize("stocks", [1, 3])
@pytest.mark.parametrize(("bars_per_day", "days"), [(390, 12), (13, 60), (1, 500)])
@pytest.mark.parametrize("share", [0.2, 0.5, 0.8])
def test_omitted_bars_have_no_volume(share, bars_per_day, days, stocks):
    prices, volumes = thinned(share, stocks, bars_per_day, days)
    got = rebuilt(prices, volumes)
    assert got.session.bars_per_day == bars_per_day and got.volumes.iloc[:, 0].sum() == volumes.iloc[:, 0].sum()
    assert np.nanmean(to_bars(got).volumes[:, 0]) == pytest.approx(volumes.iloc[:, 0].fillna(0).mean(), rel=0.03)
    traded = got.volumes.iloc[:, 0] > 0
    np.testing.assert_array_equal(got.prices.iloc[:, 0][traded], prices.iloc[:, 0].dropna())
    assert not np.nan_to_num(to_bars(got).returns[to_bars(got).volumes == 0]).any()


def test_a_night_is_not_learned_as_a_bar():
    prices, volumes = thinned(0.2, 2)
    prices.iloc[:, 0] *= 1.1 ** (np.arange(len(prices)) // 390)
    bars = to_bars(rebuilt(prices, volumes))
    assert np.nanmax(bars.returns[:, 0]) < 0.02 and (bars.overnight[1:, 0] > 0.05).all()


@pytest.mark.parametrize("stocks", [1, 3])
def test_halts_outages_and_half_days_stay_gaps(stocks):
    prices, volumes = thinned(0.4, stocks)
    halt, outage, half_day = slice(500, 560), slice(1250, 1255), slice(2160, 2340)
    prices.iloc[halt, 0] = prices.iloc[outage] = prices.iloc[half_day] = np.nan
    got = rebuilt(prices, volumes)
    bars = to_bars(got)
    assert np.isnan(bars.volumes[halt, 0]).all() and np.isnan(bars.volumes[half_day]).all()
    assert np.isnan(bars.volumes[outage]).all() == (stocks > 1)  # Alone, five quiet minutes are chance.
    assert kinds(got)["bars without a trade"] == (bars.volumes == 0).sum()
    assert kinds(got)["missing bars"] == np.isnan(bars.volumes).sum()


def test_holes_stay_gaps_where_the_vendor_writes_bars_of_no_volume():
    prices, volumes = thinned(0.9, 2)
    volumes.iloc[::3, 0] *= 0
    assert list(kinds(rebuilt(prices, volumes))) == ["missing bars"]


def test_a_model_of_a_thin_symbol_has_its_volume():
    prices, volumes = thinned(0.2, 2, 39, 60)
    made = js.fit(rebuilt(prices, volumes), "bootstrap").sample(64, days=10).volumes[..., 0]
    assert made.mean() == pytest.approx(volumes.iloc[:, 0].fillna(0).mean(), rel=0.1)


def trades(minutes, rate, seed):
    """Ticks in bursts, at so many bursts a minute."""
    rng = np.random.default_rng(seed)
    chosen = minutes[rng.random(len(minutes)) < rate]
    chosen = chosen.repeat(rng.integers(1, 4, len(chosen)))
    return walk((chosen + pd.to_timedelta(rng.integers(0, 60_000, len(chosen)), "ms")).sort_values(), size=1e-4)


@pytest.mark.parametrize("days", [1, 2, 9, 40])
@pytest.mark.parametrize("rate", [0.05, 0.4, 1])
@pytest.mark.parametrize("market", ["coin", "currency", "stock"])
def test_a_lull_in_ticks_loses_no_trade(market, rate, days):
    minutes = pd.date_range(
        "2023-01-01" if market == "coin" else "2023-01-02", periods=days * 1440, freq="min", unit="us"
    )
    if market == "stock":
        minutes = between(minutes[0], minutes[-1], [("09:30", "15:59")], "1min")
    elif market == "currency":
        minutes = minutes[(minutes + pd.Timedelta(hours=7)).day_of_week < 5]
    lull = (minutes.day == minutes[0].day) & minutes.hour.isin([3, 4, 14])
    ticks = trades(minutes[~lull], rate * np.where(minutes[~lull].hour < 6, 0.15, 1), days)
    got = js.read(ticks)
    assert got.session.bar == 60 and list(got.times) == list(ticks["time"].dt.floor("min").unique())
    if days > 2:
        assert got.session.bars_per_day == pytest.approx(390 if market == "stock" else 1440, rel=0.1)
        assert len(got.session.weekdays) == (7 if market == "coin" else 5)
