"""Nothing after `until` changes what is read."""

import numpy as np
import pandas as pd
import pytest

import jaxsynth as js
from jaxsynth.io.read.clean import clean
from tests.tables import between, kinds, rebuilt, tables, walk


def long(prices, volumes):
    return pd.DataFrame({"close": prices.stack(), "volume": volumes.stack()}).reset_index()


def assert_same(got, want):
    pd.testing.assert_frame_equal(got.prices, want.prices)
    pd.testing.assert_frame_equal(got.volumes, want.volumes)
    assert (got.session, got.repairs, got.splits) == (want.session, want.repairs, want.splits)


def spoiled(later):
    """Rows with a split, a bad print, repeats, other hours and a new symbol."""
    later = later.assign(close=later["close"] / 4, volume=later["volume"] * 4)
    later.iloc[0, later.columns.get_loc("close")] *= 100
    evening = later.assign(timestamp=later["timestamp"] + pd.Timedelta(minutes=427))
    return pd.concat([later, later[:5], evening, later[:9:3].assign(symbol="NEW")])


@pytest.mark.parametrize(
    ("bars_per_day", "bar", "until", "first_unused"),
    [
        (1, None, "2024-02-07", "2024-02-07"),
        (1, None, "2024-02-07 09:30", "2024-02-07"),
        (1, "1W", "2024-02-07", "2024-02-03"),
        (13, None, "2024-02-07 12:00", "2024-02-07 12:00"),
        (13, None, "2024-02-07 12:10", "2024-02-07 12:00"),
        (13, "1h", "2024-02-07 12:10", "2024-02-07 11:30"),
        (13, "1D", "2024-02-07 12:10", "2024-02-07"),
    ],
)
def test_the_result_is_that_of_a_table_that_ends_there(bars_per_day, bar, until, first_unused):
    table = long(*tables(3, bars_per_day=bars_per_day))
    earlier, later = (table[keep] for keep in (table["timestamp"] < first_unused, table["timestamp"] >= first_unused))
    later = spoiled(later) if bars_per_day > 1 else spoiled(later).drop_duplicates("close")
    assert_same(js.read(pd.concat([earlier, later]), bar=bar, until=until), js.read(earlier, bar=bar))


def test_a_later_rebound_does_not_settle_the_newest_bar():
    prices, volumes = tables()
    prices.iloc[50, 0] *= 0.6
    assert kinds(rebuilt(prices, volumes))["bad prints"] == 1
    with pytest.raises(js.DataError, match="newest bar"):
        rebuilt(prices, volumes, until=prices.index[51])


def test_a_listed_split_after_the_end_is_not_applied():
    prices, volumes = tables()
    got = rebuilt(prices, volumes, splits=[("SIM_OIL1", prices.index[60], 4)], until=prices.index[50])
    assert_same(got, rebuilt(prices[:50], volumes[:50]))


@pytest.mark.parametrize("fault", ["zeros", "negative prices", "conflicts"])
def test_later_faults_in_prices_are_neither_counted_nor_refused(fault):
    rows = long(*tables())
    until = rows["timestamp"].iloc[len(rows) // 2]
    earlier, later = rows[rows["timestamp"] < until], rows[rows["timestamp"] >= until]
    factors = {"zeros": [0], "negative prices": [-1], "conflicts": [1, 2]}[fault]
    faulty = pd.concat([earlier, *(later.assign(close=factor * later["close"]) for factor in factors)])
    assert_same(js.read(faulty, until=until), js.read(earlier))


def test_later_extended_hours_are_not_counted():
    rows = walk(between("2024-01-01", "2024-01-12", [("09:00", "15:55")])).rename(columns={"close": "price"})
    got = clean(rows, "the rows", None, None, "auto", True, [], None, "2024-01-03", "09:30-16:00")
    assert kinds(got) == {"extended hours": 12} and len(got) == 2 * 78


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York"])
def test_an_instant_in_another_zone(zone):
    times = between("2024-02-26", "2024-03-22", [("09:30", "15:30")], "30min").tz_localize("America/New_York")
    got = js.read(walk(times.tz_convert(zone)), until=times[-3])
    assert len(got) == len(times) - 3


@pytest.mark.parametrize("until", ["2001-01-01", "2024-01-01 12:00"])
def test_nothing_left_is_refused(until):
    with pytest.raises(
        js.DataError, match=r"(0 bars that end|only one timestamp) by.*first row is at 2024-01-01.*later --until"
    ):
        rebuilt(*tables(), until=until)


def test_undated_rows_end_at_a_row_number():
    rows = pd.DataFrame({"time": np.arange(9), "symbol": "A", "price": 100.0 + np.arange(9)})
    assert list(clean(rows, "the rows", None, None, "auto", True, [], None, 4).times) == [0, 1, 2, 3]
