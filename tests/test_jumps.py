"""Bad prints, switches of unit and splits are repaired, and real crashes are not."""

import re

import numpy as np
import pandas as pd
import pytest

import jaxsynth as js
from jaxsynth.io.read.clean import clean
from jaxsynth.market.bars import to_bars
from jaxsynth.market.market import Split
from tests.tables import kinds, rebuilt, tables

SIZES = [{"bars_per_day": 1, "days": 80}, {"bars_per_day": 39, "days": 12}]
both_sizes = pytest.mark.parametrize("size", SIZES, ids=["daily", "intraday"])


def from_array(prices, volumes):
    return js.Market.from_array(prices, volumes, symbols=list(prices), times=prices.index)


@both_sizes
@pytest.mark.parametrize("seed", range(12))
def test_prints_that_revert_are_read_as_missing(size, seed):
    rng, (prices, volumes) = np.random.default_rng(seed), tables(**size)
    want = prices.copy()
    for column in range(3):
        first, length = rng.integers(1, len(prices) - 4), rng.integers(1, 4)
        prices.iloc[first : first + length, column] *= rng.choice([100, 0.01, 10, 0.1, 2, 0.465, 1e-4, 3.3])
        want.iloc[first : first + length, column] = np.nan
    got = from_array(prices, volumes if seed % 2 else None)
    np.testing.assert_array_equal(got.prices, want)
    assert kinds(got)["bad prints"] == want.isna().sum().sum() and not got.splits and not got.excluded


def test_the_good_bars_between_two_bad_prints_are_kept():
    prices, volumes = tables(**SIZES[1])
    prices.iloc[[0, 50, 52, 60], 0] *= 100
    prices.iloc[100, 0] *= 1.06
    prices.iloc[200] /= 100
    got = rebuilt(prices, volumes).prices.reindex(prices.index)
    assert list(np.flatnonzero(got.iloc[:, 0].isna())) == [0, 50, 52, 60, 100, 200]


@both_sizes
@pytest.mark.parametrize("backing", ["volume", "other symbols"])
def test_a_real_fall_and_rebound_is_kept(size, backing):
    prices, volumes = tables(**size)
    prices.iloc[60, 0] *= 0.6
    if backing == "volume":
        volumes.iloc[60, 0] *= 12
    else:
        prices.iloc[60, 1:] *= 0.88
    assert not rebuilt(prices, volumes).repairs


@both_sizes
@pytest.mark.parametrize("factor", [100, 0.01, 10, 0.1, 1000])
@pytest.mark.parametrize("bars", [3, 80])
def test_a_newest_bar_that_is_off_by_a_power_of_ten_is_set_aside(size, factor, bars):
    prices, volumes = (table[-bars:].copy() for table in tables(**size))
    prices.iloc[-1, 0] *= factor
    got = rebuilt(prices, volumes, session=rebuilt(*tables(**size)).session)
    assert kinds(got)["bad prints"] == 1 and got.prices.ffill().iloc[-1, 0] == prices.iloc[-2, 0]


@both_sizes
@pytest.mark.parametrize("fall", [0.3, 0.5, 0.62])
@pytest.mark.parametrize("bars", [2, 5, 80])
def test_a_crash_on_the_newest_bar_is_kept_if_backed_and_else_refused(size, fall, bars):
    session, (prices, volumes) = rebuilt(*tables(**size)).session, (table[-bars:].copy() for table in tables(**size))
    prices.iloc[-1, 0] *= 1 - fall
    volumes.iloc[-1] = volumes.iloc[-2]
    with pytest.raises(js.DataError, match=r"newest bar of SIM_TECH1.*--splits none"):
        rebuilt(prices, volumes, session=session)
    busy, widespread = volumes.copy(), prices.copy()
    busy.iloc[-1, 0] *= 15
    widespread.iloc[-1, 1:] *= 0.85
    for got in (
        rebuilt(prices, busy, session=session),
        rebuilt(widespread, volumes, session=session),
        rebuilt(prices, volumes, session=session, splits="none"),
    ):
        assert not got.repairs and not got.excluded and got.prices.iloc[-1, 0] == prices.iloc[-1, 0]


def test_the_last_few_minutes_in_another_unit_are_set_aside():
    prices, volumes = tables(**SIZES[1])
    prices.iloc[-2:, 0] *= 100
    got = rebuilt(prices, volumes)
    assert kinds(got) == {"bad prints": 2} and got.prices.ffill().iloc[-1, 0] == prices.iloc[-3, 0]


def test_an_ordinary_fall_on_the_newest_bar_needs_no_backing():
    prices = tables()[0]
    prices.iloc[-1, 0] *= 0.78
    assert not rebuilt(prices).repairs


def test_splits_on_the_newest_bar_do_not_back_each_other_and_can_be_listed():
    (prices, volumes), want = tables(2), tables(2)[0] / 4
    prices.iloc[-1] /= 4
    volumes.iloc[-1] = 4 * volumes.median()
    with pytest.raises(js.DataError, match="If it is a 4:1 split") as caught:
        rebuilt(prices, volumes)
    date = re.search(r"--splits SIM_TECH1:(\S+):4 ", str(caught.value))[1]
    np.testing.assert_allclose(rebuilt(prices, volumes, splits=[(s, date, 4) for s in prices]).prices, want)


@both_sizes
@pytest.mark.parametrize("factor", [100, 0.01, 1000])
@pytest.mark.parametrize("rows", [slice(50, None), slice(-4, None), slice(20, 45)], ids=["long", "last", "block"])
def test_a_switch_of_unit_restates_prices_alone(size, factor, rows):
    (prices, volumes), want = tables(**size), tables(**size)[0]
    prices.iloc[rows, 0] /= factor
    want.iloc[:, 0] /= factor if rows.stop is None else 1
    got = rebuilt(prices, volumes)
    np.testing.assert_allclose(got.prices, want)
    np.testing.assert_array_equal(got.volumes, volumes)
    assert kinds(got) == {"unit switches": len(got.splits)}
    assert got.splits[0] == (prices.index[rows.start], "SIM_TECH1", pytest.approx(factor), 1)


def test_found_and_listed_splits_are_recorded():
    prices, volumes = tables()
    prices.iloc[:50, 2] *= 4
    split = Split(prices.index[50], "SIM_OIL1", 4, 4)
    assert rebuilt(prices, volumes).splits == (split._replace(volume_ratio=1),)
    volumes.iloc[:50, 2] /= 4
    assert rebuilt(prices, volumes).splits == (split,)
    assert rebuilt(prices, volumes, splits=[(split.symbol, split.time, 4)]).splits == (split,)
    assert rebuilt(prices, volumes, splits="none").splits == ()


@pytest.mark.parametrize("surge", [[10], [10, 8, 6, 4, 3, 2, 2], [10] * 10], ids=["a day", "fading", "two weeks"])
def test_deep_falls_on_ten_times_the_volume_are_kept(surge):
    prices, volumes = tables(100, days=90)
    kept = 0
    for group in np.split(np.arange(100), 4):
        # Each of 25 symbols falls on a day of its own, so that none backs another.
        own_prices, own_volumes = prices.iloc[:, group].copy(), volumes.iloc[:, group].copy()
        for column, fall in enumerate(np.linspace(0.45, 0.85, 100)[group]):
            own_prices.iloc[32 + column :, column] *= 1 - fall
            own_volumes.iloc[32 + column : 32 + column + len(surge), column] *= surge
        kept += (np.nanmin(to_bars(from_array(own_prices, own_volumes)).returns, axis=0) < -0.5).sum()
    assert kept >= 95


def halved(times):
    prices = tables(1, days=len(times), seed=1)[0].set_axis(times)
    prices.iloc[50:] *= prices.iloc[49] / prices.iloc[50] / 2
    return prices


@pytest.mark.parametrize("adjusted", [True, False])
def test_adjusted_closes_have_no_splits(adjusted):
    prices = halved(pd.bdate_range("2024-01-01", periods=80))
    rows = pd.DataFrame({"time": prices.index, "symbol": "A", "price": prices.iloc[:, 0], "adjusted": adjusted})
    both = pd.concat([rows, rows.drop(columns="adjusted").assign(symbol="B")], ignore_index=True)
    got = clean(both, "the rows", None, None, "auto", True, [], None)
    assert [split.symbol for split in got.splits] == (["B"] if adjusted else ["A", "B"])


def test_a_coin_has_no_splits_alone_or_beside_stocks():
    coin = halved(pd.date_range("2024-01-01", periods=112)).set_axis(["COIN"], axis=1)
    for table in (coin, coin.join(tables(2)[0])):
        got = js.read(table)
        assert not got.splits and not got.excluded and np.nanmin(to_bars(got).returns) < -0.69


def test_real_crashes_are_kept_with_volumes_or_as_the_newest_bar(real_data):
    table = pd.read_parquet(
        real_data / "sp500_daily_2006_2024.parquet", columns=["timestamp", "symbol", "close", "volume"]
    )
    market = js.read(table)
    assert "bad prints" not in kinds(market) and not market.excluded
    assert [split.symbol for split in market.splits] == ["EXPE"]  # It spun off TripAdvisor.
    crashes = {"AIG": "2008-09-15", "STT": "2009-01-20", "APA": "2020-03-09", "PCG": "2019-01-14", "OXY": "2020-03-09"}
    for symbol, day in crashes.items():
        got = js.read(table[table["symbol"] == symbol], until=pd.Timestamp(day) + pd.Timedelta(days=1))
        assert to_bars(got).returns[-1, 0] < -0.7


def test_real_prices_without_volumes_have_no_bad_prints(real_data):
    for file in ("djia_daily_2000_2024", "sp500_daily_2006_2024", "largecap_1min_2019_2020"):
        market = js.read(real_data / f"{file}.parquet", columns={"volume": None})
        assert "bad prints" not in kinds(market)
        assert {split.symbol for split in market.splits} == ({"AAPL", "TSLA"} if "largecap" in file else set())
        assert "AAPL" not in {symbol for _, symbol in market.excluded}
