"""Zeros, negative numbers, returns and one-sided quotes."""

import numpy as np
import pandas as pd
import pytest

import jaxsynth as js
from tests import reading
from tests.reading import DAYS, counts, securities, walk

read = reading.read


def kinds(market):
    return {repair.kind: repair.number for repair in market.repairs}


@pytest.mark.parametrize("seed", range(4))
def test_zeros_and_stray_negative_prices_are_missing_bars(read, seed):
    table, _ = securities(seed, [20, 50], symbol=["A", "B"])
    rows = np.random.default_rng(seed).choice(np.arange(1, 59), 5, replace=False)
    table.loc[rows[:3], ["close", "volume"]] = 0
    table.loc[rows[3:], "close"] *= -1
    wide = table.pivot(index="date", columns="symbol", values="close")
    for market in (read(table), read(wide.reset_index())):
        np.testing.assert_array_equal(market.prices, wide.where(wide > 0))
        assert kinds(market) == {"zero prices": 3, "negative prices": 2, "missing bars": 5}


@pytest.mark.parametrize("filler", [0, -99.99])
def test_a_stand_in_before_a_listing_is_no_price(read, filler):
    table = pd.DataFrame({"date": DAYS, "A": walk(0), "B": np.r_[[filler] * 40, walk(1)[40:]]})
    assert read(table).prices.count().tolist() == [60, 20]


def test_a_row_of_zeros_may_have_no_time(tmp_path):
    rows = [f"{t:%Y-%m-%d},{c},5" for t, c in zip(DAYS, walk(0), strict=True)]
    (tmp_path / "a.csv").write_text("\n".join(["date,close,volume", "0,0,0", *rows, "0000-00-00,0.0,0"]))
    np.testing.assert_array_equal(js.read(tmp_path / "a.csv").prices["a"], walk(0))


def test_rows_of_zeros_do_not_hide_a_layout_without_a_header(tmp_path):
    rows = [f"{t:%Y%m%d} 000000;{c};{c + 1};{c - 1};{c};5" for t, c in zip(DAYS, walk(0), strict=True)]
    rows[:8] = [f"{t:%Y%m%d} 000000;0;0;0;0;0" for t in DAYS[:8]]
    (tmp_path / "a.csv").write_text("\n".join(rows))
    np.testing.assert_array_equal(js.read(tmp_path / "a.csv").prices["a"], walk(0)[8:])


@pytest.mark.parametrize("name", ["PRC", "price"])
def test_a_minus_sign_on_days_without_a_trade_marks_a_quote(read, name):
    table, prices = securities(0, [20, 50], PERMNO=[1, 2], SHROUT=[5, 6], SICCD=[7, 7], EXCHCD=[1, 1])
    table.loc[::3, "close"] *= -1
    table.loc[::3, "volume"] = 0
    table = table.rename(columns={"close": name, "volume": "VOL"}).drop(columns="trades")
    market = read(table)
    np.testing.assert_array_equal(market.prices.T, prices)
    assert kinds(market) == {"signed quotes": 40}
    np.testing.assert_array_equal(read(table[:60]).prices.T, prices[:1])


def test_the_order_of_the_rows_does_not_hide_a_quote():
    close, traded = np.geomspace(10, 90, 60).round(2), np.arange(60) % 3 > 0
    table = pd.DataFrame({"date": DAYS, "close": np.where(traded, close, -close), "volume": counts(0) * traded})
    np.testing.assert_array_equal(js.read(table.sample(frac=1, random_state=0)).prices["asset"], close)


def test_only_the_symbol_whose_adjusted_close_is_negative_loses_it(read):
    table, prices = securities(0, [20, 50], symbol=["A", "B"])
    market = read(table.assign(adj_close=np.r_[prices[0] / 2, prices[1] - np.linspace(70, 0, 60)]))
    np.testing.assert_array_equal(market.prices.T, [prices[0] / 2, prices[1]])


def test_a_level_that_crosses_zero_is_refused(read):
    table = pd.DataFrame({"date": DAYS, "A": walk(0), "B": walk(1), "SPREAD": np.linspace(-3, 3, 60).round(2)})
    with pytest.raises(js.DataError, match=r"30 of the 60 prices of SPREAD are negative.*from_values"):
        read(table)


def test_a_volume_of_minus_one_is_none(read):
    table = pd.DataFrame({"date": DAYS, "close": walk(0), "volume": np.r_[-1, -99, counts(0)[2:]]})
    market = read(table)
    np.testing.assert_array_equal(market.volumes["asset"], np.r_[np.nan, np.nan, counts(0)[2:]])
    assert market.prices.count().item() == 60 and kinds(market) == {"unknown volumes": 2}
    assert read(table.assign(volume=-1)).volumes is None


RETURNS = {
    "wide": lambda r: r.reset_index(),
    "one": lambda r: r[["A"]].reset_index(),
    "with percent signs": lambda r: r.map("{:.2%}".format).reset_index(),
    "plus one": lambda r: (1 + r).reset_index(),
    "long": lambda r: r.rename_axis(columns="ticker").stack().rename("ret").reset_index(),
    "called closes": lambda r: r.rename_axis(columns="ticker").stack().rename("close").reset_index(),
    "beside volumes": lambda r: r[["A"]].assign(volume=counts(0)).reset_index(),
}


@pytest.mark.parametrize("form", RETURNS)
def test_returns_are_refused_with_a_remedy_that_works(read, form):
    returns = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (60, 3)), DAYS.rename("date"), list("ABC"))
    with pytest.raises(js.DataError, match=r"returns, not prices.*js.read\(\(1 \+ returns\).cumprod\(\)\)"):
        read(RETURNS[form](returns))
    np.testing.assert_allclose(js.read((1 + returns).cumprod()).prices.pct_change()[1:], returns[1:])


def test_a_stablecoin_is_not_taken_for_returns():
    prices = pd.DataFrame({"USDX": 1 + np.random.default_rng(0).normal(0, 0.001, 60)}, DAYS)
    np.testing.assert_array_equal(js.read(prices).prices, prices)


@pytest.mark.parametrize("seed", range(3))
def test_a_tick_with_one_side_keeps_the_other(seed, tmp_path):
    rng = np.random.default_rng(seed)
    times = pd.Timestamp("2024-01-02 23:30") + pd.to_timedelta(np.cumsum(rng.integers(1, 9000, 900)), "ms")
    bid, kind = walk(seed, 5000, 900, 1e-4), np.r_[0, rng.integers(1, 4, 899)]
    ticks = pd.DataFrame({"<BID>": bid, "<ASK>": bid + 1, "<LAST>": bid, "<VOLUME>": 2.0}, times)
    ticks = ticks.where(np.stack([kind < 2, kind % 2 == 0, kind == 3, kind == 3], axis=1))
    stamped = {"<DATE>": times.strftime("%Y.%m.%d"), "<TIME>": times.strftime("%H:%M:%S.%f").str[:-3]}
    table = pd.DataFrame(stamped, times).join(ticks).assign(**{"<FLAGS>": 2 * kind})
    table[:: -1 if seed == 1 else 1].to_csv(tmp_path / "a.csv", sep="\t", index=False, na_rep="0" * (seed == 2))
    market = js.read(tmp_path / "a.csv")
    np.testing.assert_allclose(market.prices["a"], ticks.iloc[:, :2].ffill().mean(axis=1).resample("1min").last())
    np.testing.assert_array_equal(market.volumes["a"].fillna(0), ticks["<VOLUME>"].resample("1min").sum())


def test_yesterday_s_bid_is_not_joined_to_today_s_ask(read):
    table = pd.DataFrame({"date": DAYS, "bid": walk(0), "ask": walk(0) + 1})
    np.testing.assert_array_equal(read(table.assign(ask=np.nan)).prices["asset"], walk(0))
    table.loc[7, "bid"] = np.nan
    assert list(read(table).times) == list(DAYS.delete(7))
