"""Columns are known by what they hold, and each security gets its own symbol, whatever the names."""

import numpy as np
import pandas as pd
import pytest

import jaxsynth as js
from tests import reading
from tests.reading import DAYS, SERIALS, counts, securities, walk

read = reading.read


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("labels", "levels"),
    [
        ({"instrument_id": [38, 412, 7]}, [20, 50, 300]),
        ({"PERMNO": [10001, 10002, 10003], "COMNAM": ["A INC", "B INC", "C INC"]}, [50, 50, 50]),
        ({"tic": ["A", "B", "C"], "gvkey": [1, 2, 3], "exchg": [11, 11, 14]}, [20, 50, 51]),
        ({"Wertpapier": ["A AG", "B AG", "C AG"], "Land": ["DE", "DE", "AT"]}, [50, 50, 50]),
        ({"x": [5, 6, 7]}, [20, 50, 300]),
        ({"expiry": ["2024-03-15", "2024-06-21", "2024-09-20"]}, [50, 50, 50]),
    ],
)
def test_the_column_that_makes_rows_unique_names_the_securities(read, labels, levels, seed):
    table, prices = securities(seed, levels, **labels)
    table = [table, table.sort_values("date", ascending=False), table.sample(frac=1, random_state=0)][seed]
    names = [str(name) for name in next(iter(labels.values()))]
    market = read(table[table.columns[::-1]] if seed == 1 else table)
    assert market.symbols == sorted(names) and not market.repairs
    np.testing.assert_array_equal(market.prices[names].T, prices)
    assert read(table, symbols=names[1:2]).symbols == names[1:2]


def test_a_key_that_tells_every_security_apart_wins_over_one_that_nearly_does(read):
    table, _ = securities(0, 10 * 1.2 ** np.arange(14), gvkey=[1, *range(1, 14)], tic=list("ABCDEFGHIJKLMN"))
    assert read(table).symbols == list("ABCDEFGHIJKLMN")


def test_a_key_may_take_several_columns(read):
    table, prices = securities(0, [9, 5, 4, 8], strike=[97.5, 102.5, 97.5, 102.5], right=["C", "C", "P", "P"])
    market = read(table)
    assert len(market.symbols) == 4
    for close, words in zip(prices, [{"97.5", "C"}, {"102.5", "C"}, {"97.5", "P"}, {"102.5", "P"}], strict=True):
        (name,) = (name for name in market.symbols if all(word in name for word in words))
        np.testing.assert_array_equal(market.prices[name], close)


def test_a_file_for_each_day_has_the_same_symbols_throughout(tmp_path):
    labels = {"symbol": ["A", "B", "A"], "Gattung": ["share", "share", "bond"]}
    table, prices = securities(0, [20, 50, 1000], **labels)
    table = table[(table.date < DAYS[12]) & ((table.Gattung == "share") | table.date.isin(DAYS[3:5]))]
    for folder, rows in (
        ("named", table),
        ("unnamed", table[table.Gattung == "share"].rename(columns={"symbol": "x"})),
    ):
        (tmp_path / folder).mkdir()
        for day, part in rows.groupby("date"):
            part.to_csv(tmp_path / folder / f"cm{day:%d%b%Y}.csv", index=False)
        market = js.read(tmp_path / folder)
        assert market.symbols == (["A", "A.bond", "B"] if folder == "named" else ["A", "B"])
        np.testing.assert_array_equal(market.prices[["A", "B"]].T, [close[:12] for close in prices[:2]])


def test_where_no_line_is_plainly_the_share_none_gets_the_bare_symbol(read):
    table, _ = securities(0, [1000, 20], symbol=["A", "A"], series=["N1", "EQ"])
    assert read(table).symbols == ["A.EQ", "A.N1"]


def test_securities_that_never_share_a_time_stay_apart(read):
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2024-01-02 10:00") + pd.to_timedelta(np.cumsum(rng.integers(1, 2000, 2000)), "ms")
    which, buys = rng.integers(0, 2, (2, 2000))
    price = np.where(which, walk(1, 100, 2000, 1e-4), walk(2, 104, 2000, 1e-4)) + 0.02 * buys
    ticks = pd.DataFrame({"time": times, "side": np.where(buys, "B", "S"), "product": which, "price": price})
    market = read(ticks)
    assert market.symbols == ["0", "1"]
    assert market.prices.ffill().iloc[-1].tolist() == pytest.approx(ticks.groupby("product").price.last().tolist())
    # Trades of one security are one series, though they share seconds and bounce between the sides.
    assert read(ticks[which == 0].assign(time=lambda t: t.time.dt.floor("5s"))).symbols == ["asset"]

    table, _ = securities(0, [20, 50], PERMNO=[1, 2])
    assert read(table.iloc[np.r_[:30, 90:120]]).symbols == ["1", "2"]


def test_a_roll_a_change_of_name_and_a_few_corrections_leave_one_series(read):
    table, (close,) = securities(0, [50], contract=["H"], name=["OLD"], source=["first"])
    table.loc[30:, ["contract", "name"]] = ["M", "NEW"]
    corrected = table.iloc[[5, 20, 40]].assign(source="final", close=lambda t: t.close + 0.01, trades=6)
    market = read(pd.concat([table, corrected]))
    close[[5, 20, 40]] += 0.01
    assert market.symbols == ["asset"] and [repair.kind for repair in market.repairs] == ["conflicting rows"]
    np.testing.assert_allclose(market.prices["asset"], close)


@pytest.mark.parametrize("levels", [[20, 50], [50, 50]])
def test_many_conflicts_without_a_key_are_refused(read, levels):
    table, _ = securities(0, levels)
    with pytest.raises(js.DataError, match=r"conflicting rows of asset.*--columns symbol="):
        read(table.assign(row_id=range(len(table))))


def test_a_series_that_was_saved_twice_keeps_its_later_prices(read):
    table, (close,) = securities(0, [50])
    market = read(pd.concat([table, table.assign(close=(0.99 * close).round(2))]))
    np.testing.assert_array_equal(market.prices["asset"], (0.99 * close).round(2))


def test_a_bond_stays_apart_though_it_is_rare_and_near_the_share_s_price(read):
    table, prices = securities(0, [50, 20], symbol=["A", "B"], series=["EQ", "EQ"])
    market = read(pd.concat([table, table[3:5].assign(series="N1", close=50.0, volume=1)]))
    assert market.symbols == ["A", "A.N1", "B"]
    np.testing.assert_array_equal(market.prices[["A", "B"]].T, prices)


def test_a_long_table_needs_no_known_name_at_all(read):
    table, prices = securities(0, [20, 50], x=[7, 8])
    np.testing.assert_array_equal(read(table[["x", "close", "date"]].set_axis(list("abc"), axis=1)).prices.T, prices)


def test_a_series_or_columns_without_names():
    assert js.read(pd.Series(walk(0), DAYS)).symbols == ["asset"]
    assert js.read(pd.DataFrame(np.c_[walk(0), walk(1)], DAYS)).symbols == ["0", "1"]


def test_conflicts_in_a_symbol_that_is_not_wanted_do_no_harm(read):
    table, prices = securities(0, [20, 50, 80], symbol=["A", "B", "B"])
    with pytest.raises(js.DataError, match="conflicting rows of B"):
        read(table)
    np.testing.assert_array_equal(read(table, symbols=["A"]).prices["A"], prices[0])


def test_a_column_of_field_names_is_not_a_key(read):
    table, _ = securities(0, [20, 20, 9000], field=["open", "close", "volume"])
    with pytest.raises(js.DataError, match="conflicting rows"):
        read(table.rename(columns={"close": "value"})[["date", "field", "value"]])


TIMES = {
    "text": DAYS.strftime("%Y-%m-%d"),
    "dotted": DAYS.strftime("%d.%m.%Y"),
    "named months": DAYS.strftime("%d%b%Y"),
    "compact": DAYS.strftime("%Y%m%d").astype(int),
    "milliseconds": DAYS.as_unit("ms").astype("int64"),
    "spreadsheet days": SERIALS,
}


@pytest.mark.parametrize("form", TIMES)
@pytest.mark.parametrize("name", ["caldt", "timestamp", "Time"])
def test_the_only_column_of_dates_is_the_time(read, form, name):
    table, prices = securities(0, [20, 30000], symbol=["A", "B"], made=["2024-05-06"] * 2, row=[1, 2])
    table = table.drop(columns="date").assign(**{name: np.tile(TIMES[form], 2)})
    market = read(table if form == "text" else table.drop(columns="made"))
    assert list(market.times) == list(DAYS)
    np.testing.assert_array_equal(market.prices.T, prices)


def test_an_index_of_row_numbers_is_not_the_time(tmp_path):
    pd.DataFrame({"Tag": DAYS, "close": walk(0)}).to_csv(tmp_path / "a.csv")
    assert list(js.read(tmp_path / "a.csv").times) == list(DAYS)


def test_times_of_day_tell_a_day_s_rows_apart_whatever_their_name(read):
    times = pd.DatetimeIndex([day + pd.Timedelta(hours=hour) for day in DAYS[:10] for hour in range(10, 16)])
    table = pd.DataFrame({"Dag": times.strftime("%Y-%m-%d"), "Tijd": times.strftime("%H:%M"), "close": walk(0)})
    assert list(read(table).times) == list(times)
    with pytest.raises(js.DataError, match="clock="):
        read(table.assign(Tijd=100 * times.hour))


@pytest.mark.parametrize("seed", range(4))
def test_a_close_is_found_among_fields_in_any_language(read, seed):
    rng, close, volume = np.random.default_rng(seed), walk(seed), counts(seed)
    opening = (np.r_[close[0], close[:-1]] * np.exp(rng.normal(0, 0.003, 60))).round(2)
    high, low = np.maximum(opening, close) + rng.random(60) / 4, np.minimum(opening, close) - rng.random(60) / 4
    fields = {"시가": opening, "고가": high.round(2), "저가": low.round(2), "종가": close, "거래량": volume}
    fields |= {"거래대금": (volume * (high + low) / 2).round()} if seed % 2 else {}
    table = pd.DataFrame({"날짜": DAYS} | fields)
    market = read(table[rng.permutation(table.columns)][:: -1 if seed > 1 else 1])
    np.testing.assert_array_equal(np.hstack([market.prices, market.volumes]).T, [close, volume])


@pytest.mark.parametrize("seed", range(10))
def test_the_prices_of_unrelated_stocks_are_not_taken_for_fields(seed):
    prices = pd.DataFrame({f"s{k}": walk([seed, k], 40 * 1.15**k, step=0.004 * (1 + k % 3)) for k in range(8)}, DAYS)
    np.testing.assert_array_equal(js.read(prices).prices, prices)


def test_a_wide_table_may_have_text_and_flags_beside_its_prices(read):
    prices = pd.DataFrame({"KO": walk(0), "LOW": walk(1), "MID": walk(2), "PEP": walk(3), "XOM": walk(4)})
    notes = {"Weekday": DAYS.day_name(), "Comment": [None] * 58 + ["Q1 results", "see 2"], "Last checked": True}
    market = read(prices.assign(date=DAYS, **notes))
    assert market.symbols == list(prices) and market.repairs[0][:2] == ("text columns", 3)
    np.testing.assert_array_equal(market.prices, prices)
    with pytest.raises(js.DataError, match="column 'KO', row 3: 'halted'"):
        read(prices.assign(date=DAYS, KO=["1.5", "1.6", "halted", *prices.KO[3:]]))


def test_series_side_by_side_with_dates_of_their_own_are_refused(read):
    table = pd.DataFrame({"Date": DAYS, "KO": walk(0), "Date 2": DAYS + pd.offsets.BDay(3), "PEP": walk(1)})
    with pytest.raises(js.DataError, match="'Date 2' has dates of its own"):
        read(table)


@pytest.mark.parametrize(
    ("written", "given"),
    [
        ("%d/%m/%Y %H:%M%z", "%d/%m/%Y %H:%M%z"),
        ("%d/%m/%Y %H:%M %z", "%d/%m/%Y %H:%M"),
        ("%d.%m.%Y %H:%M:%S.000 GMT%z", "%d.%m.%Y %H:%M:%S.%f GMT%z"),
        ("%d/%m/%Y %I:%M %p %z", "%d/%m/%Y %I:%M %p"),
        ("%d%m%Y%H%M%z", "%d%m%Y%H%M%z"),
        ("%a %b %d %H:%M %z %Y", "%a %b %d %H:%M %z %Y"),
        ("%d/%m/%Y %H:%M%z", "%d/%m/%Y"),
    ],
)
def test_a_date_format_keeps_the_offsets(written, given):
    instants = pd.date_range("2024-01-02 15:00", periods=4, freq="h", tz="UTC")
    zones = {"KO": "America/New_York", "SAP": "Europe/Berlin"}
    rows = [
        (t.tz_convert(zone).strftime(written), name, 1.0 + t.hour) for name, zone in zones.items() for t in instants
    ]
    table = pd.DataFrame(rows, columns=["time", "symbol", "close"])
    market = js.read(table, date_format=given)
    assert list(market.times) == list(instants) and market.prices["KO"].equals(market.prices["SAP"])
    assert js.read(table[:4], date_format=given, timezone="Asia/Tokyo").times[0] == instants[0]


@pytest.mark.parametrize(
    ("layout", "zone"), [("%d/%m/%YT%H:%MZ", "UTC"), ("%d%m%Y-%H%M", None), ("%H:%M %d-%m-%Y", None)]
)
def test_a_date_format_sees_an_offset_only_where_there_is_one(layout, zone):
    times = pd.date_range("2024-01-02 10:00", periods=4, freq="h", tz=zone)
    table = pd.DataFrame({"time": times.strftime(layout), "close": walk(0, length=4)})
    assert list(js.read(table, date_format=layout).times) == list(times)


def test_symbols_that_are_numbers_can_be_chosen_as_numbers():
    table, prices = securities(0, [20, 50], PERMNO=[10001, 10002])
    np.testing.assert_array_equal(js.read(table, symbols=[10002]).prices["10002"], prices[1])
    with pytest.raises(js.DataError, match="symbols is empty"):
        js.read(table, symbols=[])


def test_a_column_of_bytes_that_are_no_text_is_passed_over():
    table = pd.DataFrame({"date": DAYS, "close": walk(0), "hash": [bytes([255, row]) for row in range(60)]})
    np.testing.assert_array_equal(js.read(table).prices["asset"], walk(0))


@pytest.mark.parametrize("layout", ["%Y-%m-%d", "%Y.%m.%d"])
def test_the_hour_24_is_the_next_midnight(layout):
    table = pd.DataFrame({"time": DAYS.strftime(f"{layout} 24:00"), "close": walk(0)})
    assert list(js.read(table).times) == list(DAYS + pd.Timedelta(days=1))


def test_of_two_times_on_one_date_the_later_is_the_daily_bar():
    table = pd.DataFrame({"time": DAYS + pd.Timedelta(hours=16), "close": walk(0)})
    morning = pd.DataFrame({"time": [DAYS[5] + pd.Timedelta(hours=10)], "close": walk(0)[5] + 0.1})
    np.testing.assert_array_equal(js.read(pd.concat([table, morning], ignore_index=True)).prices["asset"], walk(0))
