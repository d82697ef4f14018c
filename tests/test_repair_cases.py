"""Small made-up files in the layouts of real downloads, each with an oddity and its right reading."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxsynth as js
from jaxsynth.market.bars import to_bars
from jaxsynth.market.market import Split
from tests.tables import kinds

FOLDER = Path(__file__).parent / "fixtures" / "repairs"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def read(name):
    return js.read(FOLDER / f"{name}.csv", **EXPECTED[f"{name}.csv"].get("options", {}))


@pytest.mark.parametrize("file", EXPECTED)
def test_the_right_reading(file):
    market, want = read(file.removesuffix(".csv")), EXPECTED[file]
    closes = market.prices.iloc[:, 0]
    assert market.symbols == want["symbols"] and str(market.times[0]).startswith(want["first_time"])
    assert len(market) + kinds(market).get("bad prints", 0) == want["bars"]
    assert (closes.iloc[0], closes.iloc[-1]) == pytest.approx((want["first_close"], want["last_close"]))
    assert (None if market.volumes is None else market.volumes.iloc[0, 0]) == want["first_volume"]
    assert market.prices.notna().all(axis=None) and not market.excluded
    assert not kinds(market).keys() & {"irregular rows", "extended hours", "half days", "splits"}


def test_a_switch_to_pounds_leaves_volumes_alone():
    market, table = read("unit_switch_last_rows"), pd.read_csv(FOLDER / "unit_switch_last_rows.csv")
    np.testing.assert_array_equal(market.volumes.iloc[:, 0], table["Volume"])
    assert market.splits == (Split(pd.Timestamp("2023-06-14"), "unit_switch_last_rows", 100, 1),)


def test_paths_follow_the_longer_day():
    market = read("tokyo_longer_day")
    assert market.session.following(market.times[-1:], 11)[0][-1] == pd.Timestamp("2024-11-08 15:00")


def test_a_coin_s_crash_is_learned():
    market = read("coin_crash")
    assert not market.repairs and np.expm1(np.nanmin(to_bars(market).returns)) == pytest.approx(-0.345, abs=1e-3)
    assert js.read(FOLDER / "coin_crash.csv", until="2023-03-13").prices.iloc[-1, 0] == 4239.29


def test_thin_futures_follow_american_summer_time():
    market = read("futures_thin_before_dst")
    summer = market.session.following(pd.DatetimeIndex(["2024-07-09 20:00"], tz="UTC"), 23)[0].tz_convert("US/Central")
    assert (summer[0].hour, summer[-1].hour) == (17, 15)


def test_neither_a_bad_print_nor_its_rebound_is_learned():
    market, table = read("one_day_bad_print"), pd.read_csv(FOLDER / "one_day_bad_print.csv")
    np.testing.assert_array_equal(market.prices.iloc[:, 0], table["Close"].drop(30))
    assert np.nanmax(np.abs(to_bars(market).returns)) < 0.05
