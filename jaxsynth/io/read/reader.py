"""A table whose columns of times and symbols are known, and whose cells can be asked for as values."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxsynth.errors import DataError, listing
from jaxsynth.io.read import cells, columns
from jaxsynth.io.read.columns import Hints, Table
from jaxsynth.io.read.stamps import Stamps, is_counted_time, is_dates, stamps
from jaxsynth.io.read.vendors import FIELDS, find, plain
from jaxsynth.market.market import Repair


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
    """`order` is that of the dates in the other files of a set. `made` collects the repairs."""

    def __init__(self, table: Table, hints: Hints, order: str | None) -> None:
        self.table, self.hints, self.order, self.source = table, hints, order, table.source
        self.frame = frame = _with_flat_labels(table.cells)
        if frame.columns.has_duplicates:
            repeated = frame.columns[frame.columns.duplicated()]
            raise DataError(f"{self.source} has more than one column named {listing(repeated)}.")
        if frame.empty:
            raise DataError(f"{self.source} has no rows with a price.")
        self.chosen = chosen = columns.chosen_columns(frame, self.source, hints.columns)
        self.symbol = chosen.get("symbol", find([c for c in frame if c not in chosen.values()], "symbol"))
        midnight = table.layout and table.layout.since_midnight
        found: tuple[Any, Any] = ("time", None) if midnight else columns.time_columns(table, frame, chosen, self.symbol)
        self.time, self.clock = found
        self.others = [c for c in frame if c not in (self.time, self.clock, self.symbol)]
        self.values = frame[[c for c in self.others if not columns.is_unnamed(c) or c in chosen.values()]]
        """The columns that could hold prices and volumes."""
        self.made: list[Repair] = []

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
        return stamps(days, clock, self.source, self.hints.date_format, self.order)

    def symbols(self, rows: pd.Index) -> pd.Series:
        column = self.column(self.symbol, rows)
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        names = cells.text(pd.Series(distinct)).str.replace(r"^'([=+@-])", r"\1", regex=True)
        problem = "is empty. If another column names every security, give it with --columns symbol=NAME (columns=)"
        cells.refuse(column, pd.Series((names == "").to_numpy(bool)[codes], rows), self.source, problem)
        return names.astype(str).str.normalize("NFC").take(codes).set_axis(rows)
