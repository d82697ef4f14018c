"""From a file, folder or glob to one table of rows."""

import glob
import os
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxsynth.errors import DataError, listing
from jaxsynth.io.read import cells, tables, vendors
from jaxsynth.io.read.delimited import read_text
from jaxsynth.io.read.stamps import AmbiguousDates
from jaxsynth.io.read.tables import Hints, Rows, Table
from jaxsynth.limits import check_memory

_PARQUET = (".parquet", ".pq")
_ENDING = re.compile(r"(\.(csv|tsv|txt|parquet|pq|gz|bz2|xz|zip|zst|tar))+$", re.IGNORECASE)
_DAY = r"((?:19|20)\d\d)[-_.]?(0[1-9]|1[0-2])[-_.]?([0-3]\d)"
_PERIOD = re.compile(
    rf"(?<![a-z0-9])(?:{_DAY}|(?:19|20)\d\d(?:[-_.]?(?:0[1-9]|1[0-2]|q[1-4]))?)(?![a-z0-9])", re.IGNORECASE
)
_EXECUTIONS = (4, 5)
_NO_QUOTE = 9_999_999_999


def files(path: Path) -> list[Path]:
    path = path.expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [f for f in path.rglob("*") if _ENDING.search(f.name) and f.is_file()]
        found = [f for f in found if not any(part.startswith((".", "__", "~$")) for part in f.relative_to(path).parts)]
        found = [f for f in found if not re.search(r"(?i)read_?me|licen[cs]e", f.name)]
    else:
        found = [Path(name) for name in glob.glob(str(path), recursive=True) if os.path.isfile(name)]
    if not found:
        raise FileNotFoundError(f"{path} has no CSV or Parquet files." if path.is_dir() else f"No such file: {path}")
    # An order book is read with its messages, and HistData puts a report beside each table.
    twins = {_twin(f, "message", "orderbook") for f in found} | {
        f.with_suffix(".txt") for f in found if f.name.startswith("DAT_") and f.suffix == ".csv"
    }
    return sorted(set(found) - twins)


def _twin(file: Path, own: str, other: str) -> Path | None:
    return file.with_name(file.name.replace(f"_{own}", f"_{other}")) if f"_{own}" in file.name else None


def _stem(file: Path) -> str:
    """The file's name without its table and compression endings, so that BRK.B.csv.gz is BRK.B."""
    return _ENDING.sub("", file.name) or file.name


def _symbol(file: Path) -> str:
    """The name without its period, so that KO_2024-01-02 and KO/2024-01-03 are both KO."""
    stem = _stem(file)
    if partition := re.search(r"(?i)[/\\](?:symbol|ticker)=([^/\\]+)", str(file)):
        return partition[1]
    if known := next(filter(None, (re.search(pattern, stem) for pattern in vendors.FILE_NAMES)), None):
        return known["symbol"]
    if re.fullmatch(r"\d{4,6}(\.[A-Z]+)?", stem):  # A Tokyo or Shanghai ticker can look like a year.
        return stem
    rest = re.sub(r"([-_. ])[-_. ]+", r"\1", _PERIOD.sub("", stem)).strip("-_. ")
    folders = (p.name for p in file.absolute().parents if not re.fullmatch(r"[\d_-]+", p.name))
    return next(folders) or stem if rest in ("", "trade") else rest


def _lobster(message: Path, book: Path, encoding: str) -> pd.DataFrame:
    """The best quotes after each message, and the size of each execution."""
    if missing := [file.name for file in (message, book) if not file.exists()]:
        raise DataError(f"LOBSTER needs a message file and its order book side by side, and {missing[0]} is missing.")
    events, quotes = (read_text(file, encoding).table for file in (message, book))
    events, quotes = (table[~cells.is_empty(table.iloc[:, 0])].reset_index(drop=True) for table in (events, quotes))
    if len(events) != len(quotes) or events.shape[1] < 6 or quotes.shape[1] < 4:
        raise DataError(f"{message} and its order book must have LOBSTER's columns, and as many rows as each other.")
    kind, size = (cells.numbers(events.iloc[:, column], str(message), False) for column in (1, 3))
    ask, bid = (
        cells.numbers(cells.text(quotes.iloc[:, column]).str.lstrip("-"), str(book), False) for column in (0, 2)
    )
    # While one side of the book is empty, the last quotes stand.
    both = pd.DataFrame({"bid": bid, "ask": ask})[(ask < _NO_QUOTE) & (bid < _NO_QUOTE)].reindex(ask.index).ffill()
    return both.assign(time=events.iloc[:, 0], size=size.where(kind.isin(_EXECUTIONS), 0))


def _load(file: Path, encoding: str, hints: Hints) -> Table:
    day = re.search(rf"(?<!\d){_DAY}(?!\d)", file.name)
    date = pd.to_datetime("".join(day.groups()), errors="coerce") if day else None
    table = Table(pd.DataFrame(), str(file), _symbol(file), date=None if pd.isna(date) else date)
    message, book = _twin(file, "orderbook", "message"), _twin(file, "message", "orderbook")
    if message or book:
        return table._replace(cells=_lobster(message or file, book or file, encoding), layout=vendors.LOBSTER)
    if file.suffix.lower() in _PARQUET:
        try:
            return table._replace(cells=pd.read_parquet(file))
        except (ValueError, pa.ArrowException) as error:
            raise DataError(f"Cannot read {file} as a table: {str(error).strip()}") from None
    text = read_text(file, encoding)
    table = table._replace(cells=text.table, anglophone=text.anglophone)
    if text.named or hints.columns:
        return table
    first = next(row for row in text.table[:200].astype(str).to_numpy().tolist() if "".join(row).strip())
    layout = vendors.headerless([cell.strip() for cell in first])
    if layout:
        names = {column: name for column, name in zip(text.table, layout.columns.split(), strict=False) if name != "-"}
        table = table._replace(cells=text.table[list(names)].rename(columns=names), layout=layout)
        table = table._replace(anglophone=table.anglophone or "HistData" in file.name or file.name.startswith("DAT_"))
    if not layout or not _has_ranges(table, hints):
        raise DataError(
            f"{file} has no header, and its layout is unknown: {listing(first)}. Number its columns from 1 with "
            "--columns time=1,price=5,volume=6 (columns=)."
        )
    return table


def _has_ranges(table: Table, hints: Hints) -> bool:
    """Whether what a layout takes for highs and lows are so."""
    if "high" not in table.cells:
        return True
    names = ("open", "high", "low", "close")
    bars = np.stack([cells.numbers(table.cells[name][:200], table.source, False, hints.decimal) for name in names])
    bars = bars[:, np.isfinite(bars).all(0)]
    return bool(np.mean((bars[1] == bars.max(0)) & (bars[2] == bars.min(0))) > 0.9)


def read_files(path: Path, encoding: str, hints: Hints) -> list[Rows]:
    parts: dict[Path, Rows] = {}
    unsettled, found = {}, files(path)
    # The least that reading takes: text at three times its size, and anything compressed at ten times.
    size = sum(f.stat().st_size * (3 if f.suffix.lower() in (".csv", ".tsv", ".txt") else 10) for f in found)
    check_memory(size, f"Reading {path}", "Read fewer files at once, resample each with bar=, and save them together.")
    for file in found:
        table = _load(file, encoding, hints)
        try:
            parts[file] = tables.rows(table, hints)
        except AmbiguousDates:
            unsettled[file] = table
    orders = {part.stamps.order for part in parts.values()} - {None}
    parts |= {
        f: tables.rows(table, hints, next(iter(orders)) if len(orders) == 1 else None) for f, table in unsettled.items()
    }

    # Files that differ in more than their period, such as HK_2018 and HK_2020 over the same days, stay apart.
    alike = defaultdict(list)
    for file in found:
        if not parts[file].long and (parts[file].rows["symbol"] == _symbol(file)).all():
            alike[
                _symbol(file) if len(found) < 2 or not re.fullmatch(r"(19|20)\d\d(\d\d)?", _stem(file)) else ""
            ].append(file)
    for name, group in alike.items():
        rows = pd.concat([parts[file].rows[["time", "price"]].drop_duplicates("time") for file in group])
        clash = rows.drop_duplicates().duplicated("time").mean() > 0.2
        if len(group) > 1 and (clash or not name):
            stems = [_stem(file) for file in group]
            for file, stem in zip(group, stems, strict=True):
                own = stem if stems.count(stem) == 1 else file.parent.name
                parts[file].rows["symbol"] = own if clash else file.absolute().parent.name
    return [parts[file] for file in found]
