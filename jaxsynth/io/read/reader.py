"""Which columns of a table hold its times and symbols, and what the cells of a column say.

A column is known by the user's word, then by its name, and then by what it holds.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like, is_object_dtype

from jaxsynth.errors import DataError, JaxsynthError, listing
from jaxsynth.io.read import cells
from jaxsynth.io.read.stamps import Stamps, is_clock, is_counted_time, is_dates, stamps
from jaxsynth.io.read.vendors import FIELDS, Headerless, find, matches, plain
from jaxsynth.market.market import Repair

ADVICE = "Say which column is which with --columns time=A,price=B,volume=C (columns=)"
_ROLES = ("time", "clock", "symbol", "price", "bid", "ask", "volume")


class Hints(NamedTuple):
    """What is settled before a table is read, mostly by the user."""

    columns: Mapping[str, Any]
    symbols: Sequence[str] | None
    date_format: str | None
    decimal: str | None
    encoding: str
    date_order: str | None = None
    """The order of day, month and year that the other files of a set have shown."""


class Table(NamedTuple):
    cells: pd.DataFrame
    source: str
    name: str
    """The symbol of a lone series."""
    anglophone: bool = True
    layout: Headerless | None = None
    date: pd.Timestamp | None = None
    """The date in the file's name."""


def _chosen_columns(frame: pd.DataFrame, source: str, wanted: Mapping[str, Any]) -> dict[str, Any]:
    """The user's columns, by name or by number from 1. None says that there is no such column."""
    if odd := [role for role in wanted if role not in _ROLES]:
        raise JaxsynthError(f"columns takes {listing(_ROLES)}; not {listing(odd)}.")
    names = {str(index + 1): column for index, column in enumerate(frame)} | {str(column): column for column in frame}
    if missing := [name for name in wanted.values() if name is not None and str(name) not in names]:
        raise DataError(f"{source} has no column {listing(missing)}; it has {listing(frame.columns, 20)}.")
    return {role: None if name is None else names[str(name)] for role, name in wanted.items()}


def _is_unnamed(column: Any) -> bool:
    return bool(re.fullmatch(r"index|level\d|unnamed\d+", plain(column)))


def _could_be_days(column: pd.Series) -> bool:
    """A spreadsheet's days have five digits. So do seconds from midnight, but those start on a whole minute."""
    first = cells.sample(column)
    return bool(cells.whole(first, r"[2-5]\d{4}").all() and int(first.min()) % 60)


def _has_clock(column: pd.Series) -> bool:
    sample = cells.text(column[:1000]).str.replace(r"00?:00(:00(\.0+)?)?$", "", regex=True)
    return bool(sample.str.contains(r"\d:\d\d|\d{9}").any())


def _with_flat_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Move a meaningful index into the columns, and join two column levels as `symbol_field`."""
    if table.columns.nlevels == 2:
        known = [np.mean([plain(x) in FIELDS for x in table.columns.get_level_values(level)]) for level in (0, 1)]
        table = table.swaplevel(axis=1) if known[0] > known[1] else table
        table = table.set_axis(["_".join(str(p) for p in pair if p != "") for pair in table.columns], axis=1)
    index = table.index
    if isinstance(index, pd.RangeIndex) and index.name is None and index.start == 0:
        return table
    labelled = not pd.api.types.is_numeric_dtype(index) or find(index.names, "time") is not None
    labelled = labelled or (index.name is not None and not index.is_unique)
    labelled = labelled or any(test(pd.Series(index[: cells.FIRST_ROWS])) for test in (is_dates, is_counted_time))
    if not labelled and index.is_unique and index.is_monotonic_increasing:
        return table
    return table.reset_index(drop=not labelled or any(name in table for name in index.names))


class Reader:
    """A table whose columns of times and symbols are known. `made` collects the repairs."""

    def __init__(self, table: Table, hints: Hints) -> None:
        self.table, self.hints, self.source = table, hints, table.source
        self.frame = frame = _with_flat_labels(table.cells)
        if frame.columns.has_duplicates:
            repeated = frame.columns[frame.columns.duplicated()]
            raise DataError(f"{self.source} has more than one column named {listing(repeated)}.")
        if frame.empty:
            raise DataError(f"{self.source} has no rows with a price.")
        kinds = frame.dtypes.items()
        nested = [
            name for name, kind in kinds if is_object_dtype(kind) and any(map(is_list_like, frame[name].iloc[:20]))
        ]
        if needed := [c for c in nested if plain(c) in FIELDS or find([c], "time") or find([c], "symbol")]:
            raise DataError(f"{listing(needed)} in {self.source} holds lists, where each row needs one value.")
        self.frame = frame = frame.drop(columns=nested)
        self.chosen = chosen = _chosen_columns(frame, self.source, hints.columns)
        self.symbol = chosen.get("symbol", find([c for c in frame if c not in chosen.values()], "symbol"))
        self.time, self.clock = self._time_columns()
        self.others = [c for c in frame if c not in (self.time, self.clock, self.symbol)]
        self.values = frame[[c for c in self.others if not _is_unnamed(c) or c in chosen.values()]]
        """The columns that could hold prices and volumes."""
        self.made: list[Repair] = []

    def _time_columns(self) -> tuple[Any, Any]:
        """The column of dates or whole times, and the one of times of day. A file's name can stand in for the first."""
        frame, chosen, layout = self.frame, self.chosen, self.table.layout
        if layout and layout.since_midnight:
            return "time", None
        free = [column for column in frame if column not in (*chosen.values(), self.symbol)]
        clocks = [column for column in matches(free, "clock") if is_clock(frame[column])]
        time = chosen["time"] if "time" in chosen else self._date_column(free, clocks)
        clocks = [column for column in clocks if column != time]
        if time is None and not ((clocks or chosen.get("clock")) and self.table.date):
            lacks = "has times of day, but no date in a column or in its name" if clocks else "has no time column"
            raise cells.NoPrices(
                f"{self.source} {lacks}; it has {listing(frame.columns)}. {ADVICE}. "
                "For undated data, use Market.from_array."
            )
        if "clock" in chosen or (time is not None and not _is_unnamed(time) and _has_clock(frame[time])):
            return time, chosen.get("clock")
        # Where a symbol's dates repeat, times of day tell its rows apart, whatever their name.
        keys = [time] if self.symbol is None else [time, self.symbol]
        if not clocks and frame.iloc[: cells.FIRST_ROWS].duplicated(keys).mean() > 0.4:
            clocks = [c for c in free if c != time and ":" in str(frame[c].iloc[0]) and is_clock(frame[c])]
        return time, next(iter(clocks), None)

    def _date_column(self, free: list[Any], clocks: list[Any]) -> Any:
        """The best named column of dates, or else the only one."""
        frame = self.frame
        named = [column for column in matches(free, "time") if column not in clocks]
        if named or (clocks and self.table.date and not any(is_dates(frame[column]) for column in free)):
            return next(iter(named), None)
        index = [column for column in free if plain(column) in ("index", "unnamed0", "level0")]
        others = [column for column in free if plain(column) not in FIELDS]
        for group, test in ((index, is_dates), (others, is_dates), (others, is_counted_time)):
            found = [column for column in group if test(frame[column])]
            # A date that is the same on every row says when a contract expires, or when the file was made.
            found = [column for column in found if len(found) == 1 or frame[column].nunique() > 1] or found
            if any(not frame[column].equals(frame[found[0]]) for column in found) and frame[found[0]].dtype.kind != "M":
                raise DataError(f"{self.source} has dates in each of {listing(found)}. {ADVICE}.")
            if found:
                return found[0]
        days = [column for column in clocks if plain(column) == "timestamp" and _could_be_days(frame[column])]
        return next(iter(days + index), None)

    @cached_property
    def decimal_mark(self) -> str | None:
        """What the whole table shows, for a column that could be read either way."""
        example = "" if self.time is None else str(self.frame[self.time].iloc[0])
        continental, pointed = (bool(re.search(p, example)) for p in (r"^\d\d?\.\d\d?\.\d", r":\d\d\.\d"))
        return cells.decimal_mark(self.values.iloc[:, :20], pointed or (self.table.anglophone and not continental))

    @cached_property
    def repeats_times(self) -> bool:
        """Whether many rows share a time, as they do not in a wide table."""
        times = self.frame[[name for name in (self.time, self.clock) if name is not None]]
        return bool(times.duplicated().mean() > 0.4)

    def numbers(self, column: pd.Series) -> pd.Series:
        return cells.numbers(column, self.source, self.hints.decimal, lambda: self.decimal_mark)

    def first_numbers(self, names: Sequence[Any]) -> pd.DataFrame:
        """The numbers in these columns' first rows, with percentages. What cannot be read is left out, not refused."""
        found = {}
        for name in names:
            column = self.frame[name].iloc[: cells.FIRST_ROWS]
            if column.dtype.kind not in "iuf":
                column = cells.text(column).str.rstrip("%").where(cells.are_numbers(column), "")
            with suppress(DataError):
                found[name] = self.numbers(column)
        return pd.DataFrame(found)

    def column(self, name: Any, rows: pd.Index) -> pd.Series:
        return self.frame[name] if len(rows) == len(self.frame) else self.frame[name].loc[rows]

    def times(self, rows: pd.Index) -> Stamps:
        layout, date = self.table.layout, self.table.date
        if layout and layout.since_midnight:
            if date is None:
                raise DataError(f"{self.source} counts time from midnight, so its name must hold the date: YYYYMMDD.")
            elapsed = cells.numbers(self.column("time", rows), self.source, self.hints.decimal)
            return Stamps((date + pd.to_timedelta(elapsed, layout.since_midnight)).dt.as_unit("us"), np.nan)
        days = pd.Series(date, rows, name=self.clock) if self.time is None else self.column(self.time, rows)
        clock = None if self.clock is None else self.column(self.clock, rows)
        return stamps(days, clock, self.source, self.hints.date_format, self.hints.date_order)

    def symbols(self, rows: pd.Index) -> pd.Series:
        column = self.column(self.symbol, rows)
        codes, distinct = cells.distinct(column)
        names = distinct.str.replace(r"^'([=+@-])", r"\1", regex=True)
        problem = "is empty. If another column names every security, give it with --columns symbol=NAME (columns=)"
        cells.refuse(column, pd.Series((names == "").to_numpy(bool)[codes], rows), self.source, problem)
        return names.astype(str).str.normalize("NFC").take(codes).set_axis(rows)
