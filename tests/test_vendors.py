"""A market survives a round trip through each vendor's layout. The numbers are made up."""

import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import jaxsynth as js
from tests.conftest import long_table


def made_up(seed, bars_per_day, stocks=1):
    """Prices in cents, some over 1,000, and volumes in tens of thousands."""
    market = js.simulated_market(stocks, days=30 if bars_per_day == 1 else 3, bars_per_day=bars_per_day, seed=seed)
    prices = (market.prices * 990 / market.prices.iloc[0]).round(2)
    return replace(market, prices=prices, volumes=(market.volumes // 1e4 + 1) * 1e4)


def assert_same(got, want, volumes=True):
    assert list(got.times.tz_localize(None)) == list(want.times)
    np.testing.assert_allclose(got.prices, want.prices, rtol=1e-12)
    assert (got.volumes is not None) == volumes
    if volumes:
        np.testing.assert_allclose(got.volumes, want.volumes, rtol=1e-12)


def continental(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


# The lines above the rows, and one row from its time, open, high, low, close and volume.
DAILY = {
    "yahoo": (
        "Date,Open,High,Low,Close,Adj Close,Volume\n2020-01-01,null,null,null,null,null,null",
        "{t:%Y-%m-%d},{o},{h},{l},{h},{c},{v}",
    ),
    "yfinance": (
        "Price,Close,High,Low,Open,Volume\nTicker,KO,KO,KO,KO,KO\nDate,,,,,",
        "{t:%Y-%m-%d},{c},{h},{l},{o},{v}",
    ),
    "yfinance, resaved": ("Volume,Close,Date,\nKO,KO,,", "{v},{c},{t:%Y-%m-%d},"),
    "nasdaq": ("Date, Close/Last, Volume, Open", "{t:%m/%d/%Y}, ${c}, {v}, ${o}"),
    "investing": (
        '\ufeff"Date","Price","Open","Vol.","Change %"',
        '"{t:%b %d, %Y}","{c:,.2f}","{o:,.2f}","{millions}M","1%"',
    ),
    "investing, Brazil": (
        '"Data","Último","Abertura","Vol."',
        '"{t:%d.%m.%Y}","{european}","{european}","{thousands}K"',
    ),
    "stooq": ("<TICKER>,<PER>,<DATE>,<TIME>,<CLOSE>,<VOL>", "KO.US,D,{t:%Y%m%d},000000,{c},{v}"),
    "a spreadsheet": ("sep=;\nKO prices;;\n;;\nDATUM;SCHLUSS;VOLUMEN\n;;", "{t:%d.%m.%y};{european} €;{v}"),
    "serial days": ("date\tclose\tvolume", "{serial}\t{c}\t{v}"),
    "two-digit years": ("Date|Last|Volume", "{t.month}/{t.day}/{t:%y}|{c}|{v:,}"),
    "a month by name": ("Date Close Volume", "{t:%d-%b-%y} {c} {v}"),
    "lean, daily": ("", "{t:%Y%m%d} 00:00,{ticks},{ticks},{ticks},{ticks},{v}"),
}
INTRADAY = {
    "binance": ("", "{ms},{o},{h},{l},{c},{v},{ms},1.0,7,1.0,1.0,0"),
    "binance, microseconds": ("", "{ms}000,{o},{h},{l},{c},{v},{ms}999,1.0,7,1.0,1.0,0"),
    "cryptodatadownload": (
        "https://example.com\nunix,date,symbol,close,Volume USDT,Volume BTC",
        "{ms},{t},BTC/USDT,{c},1,{v}",
    ),
    "histdata": ("", "{t:%Y%m%d %H%M%S};{o};{h};{l};{c};{v}"),
    "metatrader 4": ("", "{t:%Y.%m.%d,%H:%M},{o},{h},{l},{c},{v}"),
    "metatrader 5": ("<DATE>\t<TIME>\t<CLOSE>\t<TICKVOL>\t<VOL>", "{t:%Y.%m.%d\t%H:%M:%S}\t{c}\t{v}\t0"),
    "dukascopy": ("Local time,Close,Volume", "{t:%Y.%m.%d %H:%M:%S}.000 GMT+0300,{c},{v}"),
    "a clock without its zeros": ("Date,Time,Close,Volume", "{t:%Y%m%d},{t.hour}{t:%M}00,{c},{v}"),
    "twelve hours": ("Time,Last,Volume", '"{t:%a, %d %b %Y %I:%M %p} EST",{c},{v}'),
    "compact": ("datetime,close,volume", "{t:%Y%m%d%H%M},{c},{v}"),
    "nanoseconds": ("window_start,close,volume", "{ms}000000,{c},{v}"),
}


def lines(market, row):
    for t, c, v in zip(market.times, market.prices.iloc[:, 0], market.volumes.iloc[:, 0].astype(int), strict=True):
        yield row.format(
            t=t,
            o=round(c - 1, 2),
            h=round(c + 1, 2),
            l=round(c - 2, 2),
            c=c,
            v=v,
            ms=t.value // 10**6,
            ticks=round(c * 1e4),
            millions=v / 1e6,
            thousands=continental(v / 1e3),
            european=continental(c),
            serial=(t - pd.Timestamp("1899-12-30")).days,
        )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", [*DAILY, *INTRADAY])
def test_a_round_trip(layout, seed, tmp_path):
    market, (header, row) = made_up(seed, 1 if layout in DAILY else 13), (DAILY | INTRADAY)[layout]
    rows = list(lines(market, row))[:: -1 if seed == 1 else 1]
    footer = ["", "Downloaded from our site on 2024-05-06"] if seed == 2 else []
    text = ("\r\n" if seed else "\n").join([*header.splitlines(), *rows[:5], *[""] * seed, *rows[5:], *footer])
    path = tmp_path / ("KO.zip" if seed == 2 else "KO.csv")
    if seed == 2:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("KO.csv", text)
    else:
        path.write_bytes(text.encode())
    assert_same(js.read(path), market)


def test_several_tickers_from_yfinance(tmp_path):
    market = made_up(0, 1, 3)
    names = dict(zip(market.symbols, ["NA", "LOW", "BRK_B"], strict=True))
    fields = {"Close": 2 * market.prices, "Adj Close": market.prices, "Low": market.prices, "Volume": market.volumes}
    frame = pd.concat(fields, axis=1, names=["Price", "Ticker"]).rename(columns=names).rename_axis("Date")
    for table in (frame, frame.swaplevel(axis=1)):
        table.to_csv(tmp_path / "all.csv")
        for source in (table, tmp_path / "all.csv"):
            assert js.read(source).symbols == list(names.values())
            assert_same(js.read(source), market)


@pytest.mark.parametrize(
    "name", ["{s}_{t:%Y-%m-%d}.csv", "{s}/{t:%Y%m%d}.csv.gz", "{t:%Y-%m-%d}/{s}.csv", "{s}-30m-{t:%Y-%m-%d}.zip"]
)
def test_a_file_for_each_symbol_and_day(name, tmp_path):
    market = made_up(0, 13, 2)
    table = long_table(market).replace(dict(zip(market.symbols, ["AA", "BB"], strict=True)))
    for (s, t), rows in table.groupby(["symbol", table.timestamp.dt.date]):
        (path := tmp_path / name.format(s=s, t=t)).parent.mkdir(exist_ok=True)
        rows.drop(columns="symbol").to_csv(path, index=False)
    assert js.read(tmp_path).symbols == ["AA", "BB"]
    assert_same(js.read(tmp_path), market)


def test_tickers_that_look_like_periods_stay_apart(tmp_path):
    market = made_up(0, 1, 2)
    for symbol, name in zip(market.symbols, ["HK_2018", "HK_2020"], strict=True):
        market.prices[symbol].rename("close").to_csv(tmp_path / f"{name}.csv")
    assert js.read(tmp_path).symbols == ["HK_2018", "HK_2020"]


def test_one_day_s_file_settles_the_dates_of_the_others(tmp_path):
    for day in (11, 12, 13):
        (tmp_path / f"KO_2024-03-{day}.csv").write_text(
            f"time,close\n{day}/03/2024 10:00,{day}\n{day}/03/2024 10:01,{day}.5\n"
        )
    assert list(js.read(tmp_path).times[::2]) == list(pd.date_range("2024-03-11 10:00", periods=3))


def test_lean_minutes(tmp_path):
    (tmp_path / "20190102_ko_minute_trade.csv").write_text(
        "34200000,470000,471000,469000,470500,7\n34260000,1,2,1,2,9\n"
    )
    market = js.read(tmp_path)
    assert market.symbols == ["ko"] and market.times[1] == pd.Timestamp("2019-01-02 09:31")
    assert market.prices.iloc[0, 0] == 47.05 and list(market.volumes.iloc[:, 0]) == [7, 9]


def test_lobster_gives_mid_prices_and_executed_volume(tmp_path):
    events = [(34200.1, 1, 50), (34230.5, 4, 10), (34259.9, 5, 5), (34260.0, 3, 99), (34330.2, 4, 7), (34331.3, 3, 1)]
    books = [(1000, 990), (1002, 990), (1004, 996), (1010, 1000), (1020, 1010), (9999999999 / 100, 1010)]
    name = "KO_2012-06-21_34200000_57600000_{}_1.csv"
    (tmp_path / name.format("message")).write_text(
        "".join(f"{t},{kind},1,{size},100000,-1\n" for t, kind, size in events)
    )
    with pytest.raises(js.DataError, match=r"orderbook_1\.csv is missing"):
        js.read(tmp_path)
    (tmp_path / name.format("orderbook")).write_text("".join(f"{a * 100:.0f},1,{b * 100},1\n" for a, b in books))
    for source in (tmp_path, *tmp_path.iterdir()):
        market = js.read(source)
        assert list(market.times) == list(pd.date_range("2012-06-21 09:30", periods=3, freq="min"))
        assert list(market.prices["KO"]) == [10.0, 10.05, 10.15] and list(market.volumes["KO"]) == [15, 0, 7]


@pytest.mark.parametrize("bar", [None, "10s", "5min"])
def test_ticks_become_the_bars_that_pandas_makes(bar):
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2024-01-02 10:00") + pd.to_timedelta(np.sort(rng.integers(0, 1800_000, 5000)), "ms")
    ticks = pd.DataFrame({"bid": 100 + rng.random(5000), "ask": 101 + rng.random(5000), "size": 1.0}, times)
    want = ticks.assign(mid=(ticks.bid + ticks.ask) / 2).resample(bar or "1min").agg({"mid": "last", "size": "sum"})
    for table in (ticks, ticks[::-1]):
        market = js.read(table, bar=bar)
        np.testing.assert_allclose(np.hstack([market.prices, market.volumes]), want)


@pytest.mark.parametrize(
    ("bar", "rule"), [("1h", {"rule": "1h", "offset": "30min"}), ("1D", {"rule": "1D"}), ("1W", {"rule": "W-FRI"})]
)
def test_bars_are_resampled_from_the_open(bar, rule):
    market = js.simulated_market(2, days=24, bars_per_day=39)
    got, prices = (
        js.read(long_table(market), bar=bar).select(market.symbols),
        market.prices.resample(**rule).last().dropna(),
    )
    assert_same(got, replace(market, prices=prices, volumes=market.volumes.resample(**rule).sum().loc[prices.index]))
    # A history in finer bars is read in the model's.
    assert_same(js.read(long_table(market), session=got.session).select(market.symbols), got)
    with pytest.raises(js.DataError, match="cannot make bars"):
        js.read(long_table(market), bar="1min")


def test_extended_hours_are_dropped_on_the_exchange_s_clock():
    local = pd.date_range("2024-03-07", "2024-03-13", freq="30min", tz="America/New_York")
    local = local[(local.day_of_week < 5) & (local.hour >= 4) & (local.hour < 20)]
    table = pd.DataFrame({"time": local.as_unit("s").asi8, "close": 100.0 + np.arange(len(local))})
    for options in ({"hours": "regular", "calendar": "XNYS"}, {"hours": "09:30-16:00", "timezone": "America/New_York"}):
        assert list(js.read(table, **options).times) == list(local[local.indexer_between_time("09:30", "15:59")])
    assert len(js.read(made_up(0, 1).prices, hours="09:30-16:00")) == 30


def test_offsets_of_different_markets_are_aligned():
    instants = pd.date_range("2024-01-02 15:00", periods=4, freq="h", tz="UTC")
    zones = {"KO": "America/New_York", "SAP": "Europe/Berlin"}
    rows = [(str(t.tz_convert(zone)), name, 1.0 + t.hour) for name, zone in zones.items() for t in instants]
    market = js.read(pd.DataFrame(rows, columns=["time", "symbol", "close"]))
    assert list(market.times) == list(instants) and market.prices["KO"].equals(market.prices["SAP"])


def test_filled_weekends_are_not_a_calm_market():
    market = made_up(0, 1)
    assert_same(js.read(market.prices.asfreq("D").ffill()), market, volumes=False)


TWO_DATES = "Tag,Valuta,Wert\n2024-01-02,2024-01-04,1.5\n2024-01-03,2024-01-05,2.5"
RANGES = "".join(f"2024-01-{d + 1:02},{10 + d + d % 3},{13 + d},{9 + d}\n" for d in range(12))


@pytest.mark.parametrize(
    ("text", "message", "options", "price"),
    [
        ("date;close\n2024-01-02;119.380\n2024-01-03;119.508", "--decimal", {"decimal": ","}, 119380),
        ('date,close\n2024-01-02,"119,380"\n2024-01-03,"119,508"', "--decimal", {"decimal": ","}, 119.38),
        ("date,close\n05/02/24,1.5\n06/02/24,2.5", "--date-format", {"date_format": "%d/%m/%y"}, 1.5),
        (TWO_DATES, "dates in each of Tag, Valuta.*--columns", {"columns": {"time": "Tag"}}, 1.5),
        (f"date,Slot,Hoog,Laag\n{RANGES}", "a low and a high.*--columns", {"columns": {"price": "Slot"}}, 10),
        ("2024-01-02,7,1.5\n2024-01-03,9,2.5", "no header.*--columns", {"columns": {"time": 1, "price": 3}}, 1.5),
        ("2024-01-02,3,2,4,1,9\n2024-01-03,3,2,4,1,9", "no header", {"columns": {"time": 1, "price": 2}}, 3),
        ("date,close\n2024-01-02,1.5\n2024-01-03,2.5".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, 1.5),
        ("Data;Último\n2024-01-02;1,5\n2024-01-03;2".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, 1.5),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(text, message, options, price, tmp_path):
    (tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(js.DataError, match=message):
        js.read(tmp_path / "a.csv")
    assert js.read(tmp_path / "a.csv", **options).prices.iloc[0, 0] == price


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,close\n1.73569E+12,1.5\n1.73570E+12,2.5", "rounded by a spreadsheet"),
        ("date,close,volume\n2024-01-02,101.5,7\n2024-01-03,102.5,8\n2024-01-04,10", "Expected 3 columns"),
        ("time,close\n09:30,1.5\n09:31,2.5", "no date"),
        ("date,close\n2024-01-02,abc\n2024-01-03,2.5\n2024-01-04,2.5", "row 1: 'abc'"),
    ],
)
def test_a_damaged_file_is_not_misread(text, message, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(js.DataError, match=message):
        js.read(tmp_path / "a.csv")


def test_the_real_samples_read(real_data):
    markets = {file.name: js.read(file, quiet=True) for file in (real_data / "vendor").iterdir()}
    for market in markets.values():
        assert len(market.symbols) == 1 and np.abs(np.log(market.prices).diff()).max(axis=None) < 0.15
        assert pd.Timestamp("2003") < market.times[0].tz_localize(None) < pd.Timestamp("2027")
    assert markets["investing_ibovespa_decimal_comma.csv"].prices.min(axis=None) > 90_000
