"""From a file, folder or glob to one table of rows."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxsynth.errors import DataError, listing
from jaxsynth.io.read import binary, cells, files, vendors
from jaxsynth.io.read.cells import NoPrices
from jaxsynth.io.read.delimited import Text, read_text
from jaxsynth.io.read.files import File
from jaxsynth.io.read.memory import check_reading
from jaxsynth.io.read.reader import Hints, Reader, Table
from jaxsynth.io.read.series import find_series
from jaxsynth.io.read.stamps import AmbiguousDates
from jaxsynth.io.read.tables import Rows, rows_of
from jaxsynth.market.market import Repair

_DAY = r"((?:19|20)\d\d)[-_.]?(0[1-9]|1[0-2])[-_.]?([0-3]\d)"
_PERIOD = re.compile(
    rf"(?<![a-z0-9])(?:{_DAY}|(?:19|20)\d\d(?:[-_.]?(?:0[1-9]|1[0-2]|q[1-4]))?)(?![a-z0-9])", re.IGNORECASE
)
_EXECUTIONS = (4, 5)
_NO_QUOTE = 9_999_999_999


def _symbol(file: Path) -> str:
    """The name without its period, so that KO_2024-01-02 and KO/2024-01-03 are both KO."""
    stem = files.stem(file)
    if partition := re.search(r"(?i)[/\\](?:symbol|ticker)=([^/\\]+)", str(file)):
        return partition[1]
    if known := next(filter(None, (re.search(pattern, stem) for pattern in vendors.FILE_NAMES)), None):
        return known["symbol"]
    if re.fullmatch(r"\d{4,6}(\.[A-Z]+)?", stem):  # A Tokyo or Shanghai ticker can look like a year.
        return stem
    rest = re.sub(r"([-_. ])[-_. ]+", r"\1", _PERIOD.sub("", stem)).strip("-_. ")
    folders = (name for name in map(files.stem, file.absolute().parents) if not re.fullmatch(r"[\d_-]+", name))
    return next(folders) or stem if rest in ("", "trade", "quote") else rest


def _half_of_lobster(path: Path, near: Mapping[Path, File], encoding: str) -> pd.DataFrame:
    if path not in near:
        if not path.is_file():
            raise DataError(
                f"LOBSTER needs a message file and its order book side by side, and {path.name} is missing."
            )
        with files.unpacked(path) as inside:
            return _half_of_lobster(next(iter(inside)), inside, encoding)
    table = read_text(near[path].read(), str(path), encoding).table
    return table[~cells.is_empty(table.iloc[:, 0])].reset_index(drop=True)


def _lobster(message: Path, book: Path, near: Mapping[Path, File], encoding: str) -> pd.DataFrame:
    """The best quotes after each message, and the size of each execution."""
    events, quotes = (_half_of_lobster(path, near, encoding) for path in (message, book))
    if len(events) != len(quotes) or events.shape[1] < 6 or quotes.shape[1] < 4:
        raise DataError(f"{message} and its order book must have LOBSTER's columns, and as many rows as each other.")
    kind, size = (cells.numbers(events.iloc[:, column], str(message)) for column in (1, 3))
    ask, bid = (cells.numbers(quotes.iloc[:, column], str(book)).abs() for column in (0, 2))
    # While one side of the book is empty, the last quotes stand.
    both = pd.DataFrame({"bid": bid, "ask": ask})[(ask < _NO_QUOTE) & (bid < _NO_QUOTE)].reindex(ask.index).ffill()
    return both.assign(time=events.iloc[:, 0], size=size.where(kind.isin(_EXECUTIONS), 0))


def _table(path: Path, frame: pd.DataFrame, **known: Any) -> Table:
    """A file's cells, with the symbol and the date that its name gives."""
    day = re.search(rf"(?<!\d){_DAY}(?!\d)", path.name)
    date = pd.to_datetime("".join(day.groups()), errors="coerce") if day else None
    return Table(frame, str(path), _symbol(path), date=None if pd.isna(date) else date, **known)


def _sheets(file: File, hints: Hints, notes: list[NoPrices]) -> dict[Path, Table]:
    """A workbook's sheets of prices. Where there are several, they are named as if it were their folder."""
    found = {}
    for name, data in binary.read_sheets(file).items():
        try:
            text = read_text(data, str(file.path / name), "utf-8")._replace(anglophone=True)
            find_series(Reader(_from_text(file.path / name, text, hints), hints))
            found[file.path / name] = text
        except NoPrices as note:
            notes.append(note)
    found = {file.path: found.popitem()[1]} if len(found) == 1 else found
    return {path: _from_text(path, text, hints) for path, text in found.items()}


def _load(file: File, near: Mapping[Path, File], hints: Hints, notes: list[NoPrices]) -> dict[Path, Table]:
    """A file's tables by their paths. `near` has the other files of its archive."""
    path = file.path
    message = path.with_name(path.name.replace("_orderbook", "_message"))
    if book := vendors.order_book(message):
        return {path: _table(path, _lobster(message, book, near, hints.encoding), layout=vendors.LOBSTER)}
    if file.format in (".json", ".jsonl", ".ndjson"):
        raise DataError(f"{path} is JSON, which is not read. Load it with pandas.read_json, and pass the DataFrame.")
    if file.format in files.PARQUET + files.FEATHER:
        read = binary.read_parquet if file.format in files.PARQUET else binary.read_feather
        return {path: _table(path, read(file))}
    if file.format in files.WORKBOOKS:
        return _sheets(file, hints, notes)
    try:
        return {path: _from_text(path, read_text(file.read(), str(path), hints.encoding), hints)}
    except NoPrices as note:
        if file.format != ".txt":
            raise
        notes.append(note)
        return {}


def _from_text(path: Path, text: Text, hints: Hints) -> Table:
    """Without a header, the columns get the names of a known layout."""
    table = _table(path, text.table, anglophone=text.anglophone)
    if text.named or hints.columns:
        return table
    first = next(row for row in text.table[:200].astype(str).to_numpy().tolist() if "".join(row).strip())
    layout = vendors.headerless([cell.strip() for cell in first])
    if layout:
        names = {column: name for column, name in zip(text.table, layout.columns.split(), strict=False) if name != "-"}
        table = table._replace(cells=text.table[list(names)].rename(columns=names), layout=layout)
        table = table._replace(anglophone=table.anglophone or bool(re.search(r"(?i)histdata|\bDAT_", table.source)))
    if not layout or not _has_ranges(table, hints):
        raise DataError(
            f"{table.source} has no header, and its layout is unknown: {listing(first)}. Number its columns from 1 "
            "with --columns time=1,price=5,volume=6 (columns=)."
        )
    return table


def _has_ranges(table: Table, hints: Hints) -> bool:
    """Whether what a layout takes for highs and lows are so."""
    if "high" not in table.cells:
        return True
    names = ("open", "high", "low", "close")
    bars = np.stack([cells.numbers(table.cells[name][:200], table.source, hints.decimal) for name in names])
    bars = bars[:, (bars > 0).all(0)]
    return not bars.size or bool(np.mean((bars[1] == bars.max(0)) & (bars[2] == bars.min(0))) > 0.9)


def _keep_apart(parts: Mapping[Path, Rows]) -> None:
    """Files that differ in more than their period, such as HK_2018 and HK_2020 over the same days, are not joined."""
    alike = defaultdict(list)
    for file, part in parts.items():
        if not part.long and (part.rows["symbol"] == _symbol(file)).all():
            alike["" if re.fullmatch(r"(19|20)\d\d(\d\d)?", files.stem(file)) else _symbol(file)].append(file)
    for name, group in alike.items():
        if len(group) < 2:
            continue
        rows = pd.concat([parts[file].rows[["time", "price"]].drop_duplicates("time") for file in group])
        clash = rows.drop_duplicates().duplicated("time").mean() > 0.2
        if clash or not name:
            stems = [files.stem(file) for file in group]
            for file, stem in zip(group, stems, strict=True):
                folder = files.stem(file.absolute().parent)
                parts[file].rows["symbol"] = stem if clash and stems.count(stem) == 1 else folder


def read_files(path: Path, hints: Hints, made: list[Repair]) -> list[Rows]:
    """The rows of every table, in the order of their paths."""
    parts: dict[Path, Rows] = {}
    notes: list[NoPrices] = []
    unsettled, count = {}, 0
    for stored, near, share in files.each(path):
        with files.naming_damage(stored.path):
            loaded = _load(stored, near, hints, notes)
        for file, table in loaded.items():
            try:
                parts[file] = rows_of(table, hints)
            except AmbiguousDates:
                unsettled[file] = table
            count += len(parts[file].rows if file in parts else table.cells)
        check_reading(str(path), 0, count, share)
    if not parts and not unsettled:
        raise next(iter(notes), NoPrices(f"{path} has no rows."))
    if notes:
        made.append(Repair("skipped notes", len(notes), f"text files or sheets without prices. {notes[0]}"))
    orders = {part.order for part in parts.values()} - {None}
    hints = hints._replace(date_order=orders.pop() if len(orders) == 1 else None)
    parts |= {file: rows_of(table, hints) for file, table in unsettled.items()}
    _keep_apart(parts)
    return [parts[file] for file in sorted(parts)]
