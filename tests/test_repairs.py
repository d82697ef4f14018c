"""What real data throws at a reader: duplicates, gaps, half days, late listings, splits and crashes."""

import logging

import numpy as np
import pandas as pd
import pytest

import jaxsynth as js
from jaxsynth.market.bars import to_bars
from tests.conftest import long_table
from tests.tables import kinds, rebuilt


def test_exact_duplicates_collapse_and_the_last_conflicting_row_wins(market, caplog):
    table = long_table(market)
    with caplog.at_level(logging.WARNING, "jaxsynth"):
        got = js.read(pd.concat([table, table[:5], table[10:12].assign(close=lambda t: t.close + 0.01)]))
    assert kinds(got) == {"duplicate rows": 5, "conflicting rows": 2}
    changed = got.prices[market.symbols] != market.prices
    assert changed.sum().sum() == (got.prices[market.symbols] == market.prices + 0.01).sum().sum() == 2
    assert caplog.text.count("duplicate rows") == 1


def test_overnight_moves_are_kept_apart(market):
    bars, moves = to_bars(market), np.log(market.prices).diff().to_numpy()
    assert np.isnan(bars.returns[::130]).all()
    np.testing.assert_allclose(bars.overnight[1:], moves[130::130], atol=1e-7)
    np.testing.assert_allclose(bars.returns[1:130], moves[1:130], atol=1e-7)


def test_a_missed_opening_bar_does_not_make_the_night_a_bar(market):
    prices = market.prices.copy()
    prices.iloc[130:132, 0] = np.nan
    bars = to_bars(rebuilt(prices))
    assert np.isnan(bars.returns[130:133, 0]).all()
    assert bars.overnight[1, 0] == pytest.approx(np.log(prices.iloc[132, 0] / prices.iloc[129, 0]))


def test_a_half_day_loses_its_stray_prints_and_shifts_nothing(market):
    prices = market.prices.copy()
    prices.iloc[330:390] = np.nan
    prices.iloc[[350, 380], 1] = 100.0
    got = rebuilt(prices)
    assert kinds(got) == {"half days": 1, "missing bars": 240}
    bars, whole = to_bars(got), to_bars(market)
    assert np.isnan(bars.returns[330:390]).all() and (bars.slots == whole.slots).all()
    np.testing.assert_array_equal(bars.returns[391:], whole.returns[391:])


@pytest.mark.parametrize("name", ["gbm", "garch", "bootstrap"])
def test_gaps_and_late_listings_are_not_learned_as_calm(name):
    market = js.simulated_market(3, days=60, bars_per_day=39)
    prices = market.prices.copy()
    prices.iloc[:, 0] = prices.iloc[:, 0].mask(np.random.default_rng(0).random(len(prices)) < 0.3)
    prices.iloc[:1170, 1] = np.nan
    got = rebuilt(prices)
    assert len(got) == len(market) and kinds(got)["late listings"] == 1
    made = js.fit(got, name).sample(64, days=20).returns.reshape(-1, 39, 3)[:, 1:]
    real = to_bars(market).returns.copy()
    real[:1170, 1] = np.nan
    np.testing.assert_allclose(made.std((0, 1)), np.nanstd(real, 0), rtol=0.15)


def test_filled_in_halts_and_pasts_are_read_as_missing(market):
    prices, volumes = market.prices.copy(), market.volumes.copy()
    prices.iloc[:400, 0], volumes.iloc[:400, 0] = prices.iloc[400, 0], 0
    prices.iloc[700:740, 1], volumes.iloc[700:740, 1] = prices.iloc[699, 1], 0
    got = rebuilt(prices, volumes)
    assert kinds(got)["filled-in bars"] == 440
    assert got.prices.iloc[:, 0].first_valid_index() == market.times[400]


@pytest.mark.parametrize("bars_per_day", [1, 39])
@pytest.mark.parametrize("ratio", [2, 3, 10, 0.1])
def test_splits_are_adjusted(ratio, bars_per_day):
    market = js.simulated_market(5, days=80, bars_per_day=bars_per_day)
    prices, volumes, row = market.prices.copy(), market.volumes.copy(), 50 * bars_per_day
    prices.iloc[:row, 2] *= ratio
    volumes.iloc[:row, 2] /= ratio
    got = rebuilt(prices, volumes)
    assert kinds(got) == {"splits": 1}
    np.testing.assert_allclose(got.prices, market.prices)
    np.testing.assert_allclose(got.volumes, market.volumes)


def test_a_crash_of_one_half_is_left_alone():
    market = js.simulated_market(5, days=80, bars_per_day=1)
    prices, volumes = market.prices.copy(), market.volumes.copy()
    prices.iloc[50:, 2] /= 2
    volumes.iloc[50:54, 2] *= [12, 5, 3, 2]
    got = rebuilt(prices, volumes)
    assert not got.repairs and np.nanmin(to_bars(got).returns) < -0.6


def test_a_doubtful_split_is_neither_adjusted_nor_learned_until_settled():
    prices = js.simulated_market(5, days=80, bars_per_day=1).prices.copy()
    prices.iloc[50:, 2] *= prices.iloc[49, 2] / prices.iloc[50, 2] / 1.5
    got = rebuilt(prices)
    assert kinds(got) == {"possible splits": 1} and np.nanmin(to_bars(got).returns) > -0.2
    np.testing.assert_array_equal(got.prices, prices)
    assert np.nanmin(to_bars(rebuilt(prices, splits="none")).returns) < -0.4
    settled = rebuilt(prices, splits=[(prices.columns[2], prices.index[50], 1.5)])
    assert settled.prices.iloc[49, 2] == pytest.approx(settled.prices.iloc[50, 2])


@pytest.mark.parametrize(
    ("file", "bars", "splits"),
    [
        ("djia_1min_2018", 391, None),
        ("largecap_1min_2019_2020", 390, "AAPL 4:1 on 2020-08-31, TSLA 5:1 on 2020-08-31; adjusted"),
        ("djia_daily_2000_2024", 1, None),
        ("btcusdt_1min_2022", 1440, None),
        ("audusd_1min_2015_2022", 1440, None),
        ("audusd_daily_2004_2023", 1, None),
    ],
)
def test_real_files(real_data, file, bars, splits):
    market = js.read(real_data / f"{file}.parquet")
    assert market.session.bars_per_day == bars
    assert [repair.detail for repair in market.repairs if "splits" in repair.kind] == ([splits] if splits else [])
    if splits:
        moves = np.log(market.prices).diff().loc["2020-03-09 09:30"]
        assert moves["OXY"] < -0.5 and moves["HAL"] < -0.3 and kinds(market)["half days"] == 5
    assert np.isfinite(js.fit(market, "gbm").sample(2, days=2).prices).all()
