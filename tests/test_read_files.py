"""Every format and archive gives the same market, and one that will not fit in memory is refused in time."""

import bz2
import gzip
import io
import lzma
import sys
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

import jaxsynth as js
from jaxsynth.arguments import ReadOptions
from tests.conftest import finished, python
from tests.reading import DAYS, SERIALS, counts, walk

BARS = pd.DataFrame({"date": DAYS, "close": walk(0), "volume": counts(0)})
CSV = BARS.to_csv(index=False).encode()


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(members):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def feather(table, **options):
    data = io.BytesIO()
    pyarrow.feather.write_feather(table, data, **options)
    return data.getvalue()


def workbook(sheets):
    """The least of an OpenDocument spreadsheet, from rows of numbers, dates and text."""

    def cell(x):
        if isinstance(x, pd.Timestamp):
            return f'<table:table-cell office:value-type="date" office:date-value="{x.isoformat()}"/>'
        kind = f'"string" office:string-value="{x}"' if isinstance(x, str) else f'"float" office:value="{x}"'
        return f"<table:table-cell office:value-type={kind}/>"

    def sheet(name, rows):
        lines = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
        return f'<table:table table:name="{name}">{lines}</table:table>'

    content = f"<office:document-content>{''.join(sheet(*x) for x in sheets.items())}</office:document-content>"
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped({"mimetype": kind, "META-INF/manifest.xml": "<manifest:manifest/>", "content.xml": content})


SHEET = [["Daily prices"], ["Date", "Close", "Volume"], *BARS.to_numpy().tolist()]
PACKERS = {
    "csv.gz": gzip.compress,
    "csv.bz2": bz2.compress,
    "csv.xz": lambda data: lzma.compress(data, preset=0),
    "csv.zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "zip": lambda data: zipped({"data.csv": data, "README.txt": "Prices", "__MACOSX/._data.csv": "\0"}),
    "tar.gz": lambda data: gzip.compress(tarred({"./data.csv": data})),
}
FILES = {ending: pack(CSV) for ending, pack in PACKERS.items()} | {
    "feather": feather(BARS),
    "parquet": BARS.set_index("date").to_parquet(),
    "parquet.zip": zipped({"data.parquet": BARS.to_parquet()}),
    "ods": workbook({"About": [["Made on", DAYS[0]]], "Sheet1": SHEET}),
}


def assert_bars(market, symbols):
    assert market.symbols == symbols and list(market.times) == list(DAYS)
    assert (walk(0) == market.prices.T).all(axis=None) and (counts(0) == market.volumes.T).all(axis=None)


@pytest.mark.parametrize("ending", FILES)
def test_a_format_is_read_alone_and_in_a_folder(ending, tmp_path):
    (file := tmp_path / f"BRK.B.{ending}").write_bytes(FILES[ending])
    (tmp_path / "KO.csv").write_bytes(CSV)
    assert_bars(js.read(file), ["BRK.B"])
    assert_bars(js.read(tmp_path), ["BRK.B", "KO"])


@pytest.mark.parametrize("ending", FILES)
def test_a_damaged_file_is_named(ending, tmp_path):
    whole = FILES[ending]
    for data in (whole[: len(whole) // 2], whole[:40] + bytes(len(whole) - 40), b""):
        (file := tmp_path / f"KO.{ending}").write_bytes(data)
        with pytest.raises(js.DataError, match=r"KO\."):
            js.read(file)


def test_an_archive_and_a_workbook_are_read_like_a_folder(tmp_path):
    members = {"all/PEP.csv": CSV, "all/KO.csv.gz": gzip.compress(CSV), "all/notes.txt": b"Closing prices."}
    sets = {"a.zip": zipped(members), "a.tgz": gzip.compress(tarred(members))}
    for name, data in (sets | {"a.ods": workbook({"KO": SHEET, "PEP": SHEET})}).items():
        (tmp_path / name).write_bytes(data)
        assert_bars(js.read(tmp_path / name), ["KO", "PEP"])


def test_sheets_of_other_things_do_not_hide_the_prices(tmp_path):
    returns = [["Date", "KO"], *zip(DAYS[1:], np.diff(np.log(walk(0))), strict=True)]
    others = {"Dividends": [["Date", "Dividends"], [DAYS[5], 0.5]], "Returns": returns}
    (tmp_path / "KO.ods").write_bytes(workbook(others | {"Prices": SHEET}))
    assert_bars(market := js.read(tmp_path), ["KO"])
    assert market.repairs[0][:2] == ("skipped notes", 2)
    (tmp_path / "KO.ods").write_bytes(workbook({"Returns": returns}))
    with pytest.raises(js.DataError, match="Returns seems to hold returns"):
        js.read(tmp_path)


def test_a_merged_cell_names_every_column_below_it(tmp_path):
    rows = [[day, close, volume, close, volume] for day, close, volume in SHEET[2:]]
    above = [["", "KO", "", "PEP", ""], ["Dates", *["PX_LAST", "PX_VOLUME"] * 2]]
    (tmp_path / "a.ods").write_bytes(workbook({"Sheet1": [*above, *rows]}))
    assert_bars(js.read(tmp_path / "a.ods"), ["KO", "PEP"])


def test_histdata_s_report_is_passed_over(tmp_path):
    rows = "".join(f"20190102 10{minute:02}00;1.5;1.7;1.4;1.6{minute};0\n" for minute in range(5))
    report = "HistData.com (c) 2012\n" + "Gap of 61s found between 20190102100500 and 20190102100601.\n" * 9
    members = {"DAT_ASCII_EURUSD_M1_2019.csv": rows, "DAT_ASCII_EURUSD_M1_2019.txt": report}
    (tmp_path / "HISTDATA_COM_ASCII_EURUSD_M12019.zip").write_bytes(zipped(members))
    assert js.read(tmp_path).prices["EURUSD"].tolist() == [1.6, 1.61, 1.62, 1.63, 1.64]


@pytest.mark.parametrize("packed", [False, True])
def test_lean_s_quotes_are_read_where_it_has_no_trades(packed, tmp_path):
    texts = {
        "trade": "34200000,470000,471000,469000,470500,7\n34260000,470000,471000,469000,470600,9\n",
        "quote": "34200000,1,1,1,470000,5,1,1,1,470200,6\n34260000,,,,,0,1,1,1,470400,6\n",
    }
    (folder := tmp_path / "ko").mkdir()
    for kind, text in texts.items():
        name = f"20190102_ko_minute_{kind}.csv"
        data = zipped({name: text}) if packed else text.encode()
        (folder / (f"20190102_{kind}.zip" if packed else name)).write_bytes(data)
    assert js.read(folder).prices["ko"].tolist() == [47.05, 47.06]
    next(folder.glob("*trade*")).unlink()
    assert js.read(folder).prices["ko"].tolist() == pytest.approx([47.01, 47.02])


def test_lobster_is_read_from_its_archive(tmp_path):
    name = "KO_2012-06-21_34200000_57600000_{}_1.csv"
    members = {
        name.format("message"): "34200.1,4,1,5,100000,1\n34260.2,4,1,7,100000,1\n34330.5,1,1,9,100000,1\n",
        name.format("orderbook"): "100100,1,99900,1\n100200,1,100000,1\n100300,1,100100,1\n",
        "LOBSTER_SampleFiles_ReadMe.txt": "Samples",
    }
    (tmp_path / "sample.zip").write_bytes(zipped(members))
    assert js.read(tmp_path / "sample.zip").prices["KO"].tolist() == [10, 10.01, 10.02]


@pytest.mark.parametrize("header", ["date,symbol,close", "Tag,Name,Wert"])
def test_spreadsheet_days_beside_symbols(header, tmp_path):
    rows = [
        f"{day},{name},{x * (1 + k)}" for day, x in zip(SERIALS, walk(0), strict=True) for k, name in enumerate("AB")
    ]
    (tmp_path / "a.csv").write_text("\n".join(["Prices,2023", header, *rows]))
    market = js.read(tmp_path / "a.csv")
    assert list(market.times) == list(DAYS) and market.prices.to_dict("list") == {"A": [*walk(0)], "B": [*2 * walk(0)]}


@pytest.mark.parametrize("first", ["", "Tag"])
def test_tickers_that_are_numbers_are_still_a_header(first, tmp_path):
    pd.DataFrame({"7203": walk(0), "6758": walk(1)}, DAYS.rename(first)).to_csv(tmp_path / "a.csv")
    assert js.read(tmp_path / "a.csv").symbols == ["7203", "6758"]


UNDER_A_CAP = """
import resource, sys, time
import psutil
import jaxsynth as js
from jaxsynth.errors import JaxsynthError

process, (fitting, *others) = psutil.Process(), sys.argv[1:]
js.read(fitting)  # Threads and allocators set aside their address space.
cap = process.memory_info().vms + 300_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
print(len(js.read(fitting)))
for path in others:
    start = time.process_time()
    try:
        js.read(path)
    except JaxsynthError as error:
        print(time.process_time() - start, error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces a cap on address space.")
def test_small_files_that_unpack_past_a_cap_are_refused_at_once(tmp_path):
    block, blocks = b"2024-01-02,1.5\n" * 100_000, 1000
    # These formats allow one stream after another, and a gzip's own note of its size then counts only the last.
    files = {ending: PACKERS[ending](CSV) + PACKERS[ending](block) * blocks for ending in list(PACKERS)[:4]}
    files["zip"] = zipped({"a.csv": b"date,close\n" + block * 30})
    files["tar.gz"] = gzip.compress(tarred({"a.csv": b""})[:512]) + gzip.compress(block) * blocks
    batch = pa.table({"date": np.zeros(100_000, "datetime64[s]"), "close": np.ones(100_000)})
    tall = pa.concat_tables([batch] * 30)
    wordy = batch.append_column("note", pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 20_000]))
    files["feather"] = feather(tall, compression="zstd")
    files["xlsx"] = zipped({"xl/worksheets/sheet1.xml": block * 30})
    for ending, data in files.items():
        (tmp_path / f"large.{ending}").write_bytes(data)
    pyarrow.parquet.write_table(tall, tmp_path / "large.parquet")
    pyarrow.parquet.write_table(wordy, tmp_path / "large.wordy.parquet", store_schema=False)
    (tmp_path / "large.folder").mkdir()
    for index in range(200):
        pyarrow.parquet.write_table(batch[:20_000], tmp_path / "large.folder" / f"{index}.parquet")
    (tmp_path / "fits.csv.gz").write_bytes(gzip.compress(CSV))

    large = sorted(tmp_path.glob("large.*"))
    bars, *refusals = finished(python("-c", UNDER_A_CAP, tmp_path / "fits.csv.gz", *large)).splitlines()
    assert int(bars) == len(BARS)
    for path, refusal in zip(large, refusals, strict=True):
        assert f"Reading {path} would take" in refusal and float(refusal.split()[0]) < 2


def test_the_command_line_picks_a_symbol_with_a_comma(tmp_path):
    pd.DataFrame({"Acme, Inc.": walk(0), "B": walk(1), "C": walk(2)}, DAYS).to_csv(tmp_path / "a.csv")
    assert ReadOptions(symbols='C, "Acme, Inc."')(str(tmp_path / "a.csv")).symbols == ["C", "Acme, Inc."]
