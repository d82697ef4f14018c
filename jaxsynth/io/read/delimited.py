"""Text as a table of text: its separator, its title lines and its header."""

import csv
import io
import itertools
import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from jaxsynth.errors import DataError
from jaxsynth.io.read import vendors
from jaxsynth.io.read.cells import NoPrices

_FIRST_LINES = 200
_LAST_LINES = 15
"""So many of the first lines, from the end, show what a row of data is like."""
_SEPARATORS = "\t;|, "
_NUMBER = re.compile(r"[^\w]{0,3}\d[\d.,' ]*(e[-+]?\d+|[kmb])?[^\w]{0,3}", re.IGNORECASE)
_DATE = re.compile(
    r"\d[-/.]\d\d?[-/.]\d|\d:\d\d|^\d{8}|\d[- ][a-z]{3,9}[- ]\d|[a-z]{3}\.? \d\d?,? \d{4}", re.IGNORECASE
)


class Text(NamedTuple):
    table: pd.DataFrame
    """Without a header, its columns are numbered from 1."""
    named: bool
    anglophone: bool
    """Whether bare numbers lie between commas, as they cannot where the comma is the decimal mark."""


def _split(lines: list[str], separator: str) -> list[list[str]]:
    return [[cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])] for line in lines]


def _separator(lines: list[str]) -> str:
    """The first that cuts most rows. Commas come late, because they turn up inside numbers and dates."""
    filled = [line for line in lines if re.search(r"\d", line)] or lines
    cut = {s: sum(len(row) > 1 for row in _split([line for line in filled if s in line], s)) for s in _SEPARATORS}
    return next((s for s in _SEPARATORS if 2 * cut[s] > len(filled)), ",")


def _figures(cells: list[str]) -> frozenset[int]:
    """The places of the numbers and dates in a row."""
    return frozenset(index for index, cell in enumerate(cells) if _NUMBER.fullmatch(cell) or _DATE.search(cell))


def _is_data(cells: list[str], usual: frozenset[int]) -> bool:
    """A time beside a number; or figures, and no words, in the places where most rows have their figures."""
    filled = [cell for cell in cells if cell]
    if len(filled) < 2 or vendors.find(filled, "time"):
        return False
    if any(map(_DATE.search, filled)) and any(_NUMBER.fullmatch(c) and not _DATE.search(c) for c in filled):
        return True
    figures = _figures(cells)
    words = {index for index, cell in enumerate(cells) if cell} - figures
    return bool(cells[0]) and (not words or (len(figures & usual) > 1 and not words & usual))


def _two_levels(fields: list[str], symbols: list[str]) -> list[str] | None:
    """Names such as KO_Close, if one line has fields and the other their symbols, as yfinance writes them."""
    time = fields.index(vendors.find(fields, "time") or fields[0])
    pairs = list(itertools.zip_longest(symbols, fields, fillvalue=""))
    groups = defaultdict(set)
    for symbol, field in pairs[:time] + pairs[time + 1 :]:
        if vendors.plain(field) in vendors.FIELDS:
            groups[symbol].add(field)
    labelled = vendors.plain(pairs[time][0]) in ("", "symbols", *vendors.ROLES["symbol"])
    if (
        not labelled
        or not all(any(map(str.isalnum, symbol)) for symbol in groups)
        or len(set(map(frozenset, groups.values()))) != 1
    ):
        return None
    return ["date" if index == time else "_".join(filter(None, pair)) for index, pair in enumerate(pairs)]


def _unmerged(above: list[list[str]]) -> list[list[str]]:
    """A spreadsheet writes a merged cell once. It spans the names below it, which repeat."""
    lines = [list(cells) for cells in above]
    for upper, lower in itertools.pairwise(lines):
        if len(names := list(filter(None, lower))) > len(set(names)):
            for index in range(2, min(len(upper), len(lower))):
                upper[index] = upper[index] or (lower[index] and upper[index - 1])
    return lines


def _header(above: list[list[str]], width: int) -> tuple[list[Any] | None, int]:
    """The column names among the lines above the first row of data, and the number of lines up to their end."""
    full = [
        index
        for index, cells in enumerate(above)
        if sum(map(bool, cells)) >= max(width // 2, 1 + bool(cells and cells[0]))
        and not any(_DATE.search(cell) for cell in cells if cell is cells[0])
    ]
    if not full:
        return None, len(above)
    # A row of units or of notes may follow the names.
    end = next(
        (i for i in reversed(full) if vendors.find(above[i], "time") or vendors.find(above[i], "price")), full[-1]
    )
    for first, second in [pair for pair in ((end, end + 1), (end - 1, end)) if set(pair) <= set(full)]:
        for fields, symbols in ((above[first], above[second]), (above[second], above[first])):
            if names := _two_levels(fields, symbols):
                # pandas gives the index's name a line of its own.
                lone = second + 1 < len(above) and vendors.find(above[second + 1][:1], "time")
                return names, second + 1 + bool(lone)
    return above[end], end + 1


def read_text(data: bytes, source: str, encoding: str) -> Text:
    try:
        stream = io.TextIOWrapper(io.BytesIO(data), encoding)
        lines = [line.strip("\ufeff\r\n") for line in itertools.islice(stream, _FIRST_LINES)]
        if any("\0" in line for line in lines):
            raise UnicodeError
        separator = _separator(lines)
        rows = _split(lines, separator)
        shapes = Counter(_figures(cells) for cells in rows[::-1][:_LAST_LINES] if any(cells))
        usual = max(shapes, key=shapes.__getitem__, default=frozenset())
        first = next((index for index, cells in enumerate(rows) if _is_data(cells, usual)), None)
        if first is None:
            raise NoPrices(f"{source} has no rows of a time and a price among its first {_FIRST_LINES} lines.")
        width = Counter(len(cells) for cells in rows[first:] if sum(map(bool, cells)) > 1).most_common(1)[0][0]
        names, skipped = _header(_unmerged(rows[:first]), width)
        if names is not None and any(map(any, (cells[len(names) :] for cells in rows[first : first + 5]))):
            raise DataError(
                f"Cannot read {source}: line {first + 1} has more cells than the header's {len(names)}. "
                f"A number or date with {separator!r} in it needs quotes."
            )
        table = _body(data, encoding, separator, skipped, width, usual)
    except (UnicodeError, LookupError, pa.ArrowInvalid) as error:
        if isinstance(error, pa.ArrowInvalid) and "UTF8" not in str(error):
            raise
        raise DataError(
            f"{source} is not {encoding} text. Name its encoding with --encoding (encoding=), such as utf-16 or "
            "cp1252; or, if it is not text, end its name in its format, such as .xlsx or .parquet."
        ) from None
    if names is not None:
        names = [name or f"Unnamed: {index}" for index, name in enumerate([*names, *[""] * width][:width])]
        table = table.set_axis(names, axis=1)
        # Files that were joined end to end repeat their header.
        repeats = (table.iloc[:, 0].str.lstrip("\ufeff") == names[0]) | (table.iloc[:, -1] == names[-1]) & (
            table.iloc[:, 1] == names[1]
        )
        table = table[~repeats] if repeats.any() else table
    if len(table) and re.fullmatch(r"(Grand )?(Totals?|Sum|Average):?", table.iloc[-1, 0].strip()):
        table = table[:-1]
    return Text(table, names is not None, separator == "," and '"' not in lines[first])


def _body(data: bytes, encoding: str, separator: str, skipped: int, width: int, usual: frozenset[int]) -> pd.DataFrame:
    """A row with the wrong number of cells is an error, since its last number may be cut short; a note is not."""

    def odd(row: Any) -> str:
        cells = _split([row.text], separator)[0]
        return "error" if _is_data(cells, usual) else "skip"

    names = [str(index + 1) for index in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(skip_rows=skipped, column_names=names, encoding=encoding, block_size=1 << 23),
        pyarrow.csv.ParseOptions(delimiter=separator, invalid_row_handler=odd),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return table.to_pandas(types_mapper=pd.ArrowDtype)
