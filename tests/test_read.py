"""Every tidy layout gives the same market, and bad input is named."""

import numpy as np
import pandas as pd
import pytest

import jaxsynth as js
from tests.conftest import long_table


@pytest.fixture
def tiny():
    return js.simulated_market(3, days=4, bars_per_day=13)


def assert_same(got, want, volumes=True):
    got = got.select(want.symbols)
    assert got.session == want.session and not got.repairs
    pd.testing.assert_frame_equal(got.prices, want.prices)
    if volumes:
        pd.testing.assert_frame_equal(got.volumes, want.volumes)
    else:
        assert got.volumes is None


LAYOUTS = {
    "long": long_table,
    "shuffled": lambda m: long_table(m).sample(frac=1, random_state=0).iloc[:, ::-1],
    "other names": lambda m: (
        long_table(m).set_axis(["Date", "Ticker", "Adj Close", "VOLUME"], axis=1).assign(Close=1.0)
    ),
    "indexed": lambda m: long_table(m).set_index(["timestamp", "symbol"]),
    "fields first": lambda m: pd.concat({"Close": m.prices, "Volume": m.volumes}, axis=1),
    "symbols first": lambda m: pd.concat({"close": m.prices, "volume": m.volumes}, axis=1).swaplevel(axis=1),
    "suffixes": lambda m: pd.concat([m.prices.add_suffix("_close"), m.volumes.add_suffix("_volume")], axis=1),
    "epoch": lambda m: long_table(m).assign(timestamp=lambda t: t.timestamp.dt.as_unit("ms").astype("int64")),
    "date and time": lambda m: (
        (t := long_table(m)).assign(date=t.timestamp.dt.date, time=t.timestamp.dt.time).iloc[:, 1:]
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_of_a_dataframe(tiny, layout):
    assert_same(js.read(LAYOUTS[layout](tiny)), tiny)


@pytest.mark.parametrize(
    "options", [{}, {"index": False}, {"encoding": "utf-8-sig", "lineterminator": "\r\n"}, {"sep": ";"}, {"sep": "\t"}]
)
def test_csv_as_it_is_saved(tiny, tmp_path, options):
    long_table(tiny).to_csv(tmp_path / "a.csv", **options)
    assert_same(js.read(tmp_path / "a.csv"), tiny)


def test_wide_files_without_volumes(tiny, tmp_path):
    tiny.prices.rename_axis(None).to_csv(tmp_path / "a.csv")
    tiny.prices.to_parquet(tmp_path / "a.parquet")
    for name in ("a.csv", "a.parquet"):
        assert_same(js.read(tmp_path / name), tiny, volumes=False)


def test_a_folder_or_glob_with_a_file_for_each_symbol(tiny, tmp_path):
    for symbol, rows in long_table(tiny).groupby("symbol"):
        rows.drop(columns="symbol").to_csv(tmp_path / f"{symbol}.csv.gz", index=False)
    assert_same(js.read(tmp_path), tiny)
    assert_same(js.read(tmp_path / "*.gz"), tiny)


def test_symbols_that_look_like_other_things(tiny, tmp_path):
    names = dict(zip(tiny.symbols, ["NA", "0700", "LOW"], strict=True))
    long_table(tiny).replace(names).to_csv(tmp_path / "long.csv", index=False)
    tiny.prices.rename(columns=names).to_csv(tmp_path / "wide.csv")
    assert js.read(tmp_path / "long.csv").symbols == ["0700", "LOW", "NA"]
    assert js.read(tmp_path / "wide.csv").symbols == ["NA", "0700", "LOW"]


def test_ambiguous_dates_are_refused_until_settled():
    table = pd.DataFrame({"date": [f"0{day}/02/2024" for day in (5, 6, 7, 8)], "close": [1.0, 2, 3, 4]})
    with pytest.raises(js.DataError, match=r"day or the month first.*date_format"):
        js.read(table)
    assert js.read(table, date_format="%d/%m/%Y").times[0] == pd.Timestamp("2024-02-05")
    table.loc[4] = ["13/02/2024", 5.0]
    assert js.read(table).times[0] == pd.Timestamp("2024-02-05")


def test_changing_utc_offsets_keep_the_wall_clock():
    times = pd.bdate_range("2024-03-25", periods=10, tz="Europe/London")
    market = js.read(pd.DataFrame({"date": times.astype(str), "close": np.arange(10.0, 20)}))
    assert list(market.times) == list(times.tz_localize(None))


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("close", "abc", "row 8: 'abc' is not a finite number"),
        ("close", np.inf, "row 8: 'inf' is not a finite number"),
        ("volume", -5, "column 'volume', row 8: .* negative volume"),
        ("timestamp", "soon", "column 'timestamp', row 8: 'soon' is not a time"),
        ("symbol", None, "column 'symbol', row 8: the cell is empty"),
    ],
)
def test_a_bad_cell_is_named(tiny, tmp_path, column, value, message):
    table = long_table(tiny).astype(object)
    table.loc[7, column] = value
    table.to_csv(tmp_path / "bad.csv", index=False)
    with pytest.raises(js.DataError, match=f"bad.csv.*{message}"):
        js.read(tmp_path / "bad.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("date,close\n", "no rows"),
        ("date,symbol,volume\n2024-01-02,A,1\n", "no price column"),
        ("date,open,volume\n2024-01-02,1,1\n", "no price column"),
        ("a,close\n1,2\n", "no time column"),
        ("date,close,close\n2024-01-02,1,2\n", "more than one column"),
        ("date,close\n2024-01-02,1,234.5\n2024-01-03,1,235.5\n", "Cannot read"),
        ("date;close\n2024-01-02;1,5\n2024-01-03;1.5\n", "is not a finite number"),
        ("date,close\n2024-01-31,1\n2024-02-29,2\n2024-03-31,3\n", "days apart"),
    ],
)
def test_a_bad_table_is_named(tmp_path, text, message):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(js.DataError, match=message) as caught:
        js.read(tmp_path / "bad.csv")
    assert "bad.csv" in str(caught.value)


def test_split_is_exclusive_and_fractions_fall_on_days(tiny):
    train, test = tiny.split("2024-01-03")
    assert len(train) == 26 and test.times[0] == pd.Timestamp("2024-01-03 09:30")
    assert len(tiny.split("2024-01-03 10:00")[0]) == 27
    assert len(tiny.split(0.7)[0]) == 39
    with pytest.raises(js.DataError, match="one side empty"):
        tiny.split("2030-01-01")


def test_undated_arrays():
    market = js.Market.from_array([[1.0, 2], [1.1, 2.1], [1.2, np.nan]])
    assert list(market.times) == [0, 1, 2] and market.symbols == ["S0", "S1"] and market.volumes is None
    with pytest.raises(js.DataError, match="column 'S1', row 2"):
        js.Market.from_array([[1.0, 2], [1.1, -2.1]])


def test_a_column_of_lists_is_left_out_or_named(tiny):
    table = long_table(tiny)
    assert_same(js.read(table.assign(conditions=[[1, 2]] * len(table))), tiny)
    for name in table:
        with pytest.raises(js.DataError, match=f"{name} in .* holds lists"):
            js.read(table.assign(**{name: [[x] for x in table[name]]}))
