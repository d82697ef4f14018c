"""Which columns of a table hold its times: by the user's word, then by name, and then by what the columns hold."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from jaxsynth.errors import DataError, JaxsynthError, listing
from jaxsynth.io.read import cells, vendors
from jaxsynth.io.read.stamps import is_clock, is_counted_time, is_dates
from jaxsynth.io.read.vendors import FIELDS, matches, plain

ADVICE = "Say which column is which with --columns time=A,price=B,volume=C (columns=)"
_ROLES = ("time", "clock", "symbol", "price", "bid", "ask", "volume")


class Hints(NamedTuple):
    """What the user has settled."""

    columns: Mapping[str, Any]
    symbols: Sequence[str] | None
    date_format: str | None
    decimal: str | None


class Table(NamedTuple):
    cells: pd.DataFrame
    source: str
    name: str
    """The symbol of a lone series."""
    anglophone: bool = True
    layout: vendors.Headerless | None = None
    date: pd.Timestamp | None = None
    """The date in the file's name."""


def chosen_columns(frame: pd.DataFrame, source: str, wanted: Mapping[str, Any]) -> dict[str, Any]:
    """The user's columns, by name or by number from 1. None says that there is no such column."""
    if odd := [role for role in wanted if role not in _ROLES]:
        raise JaxsynthError(f"columns takes {listing(_ROLES)}; not {listing(odd)}.")
    names = {str(index + 1): column for index, column in enumerate(frame)} | {str(column): column for column in frame}
    if missing := [name for name in wanted.values() if name is not None and str(name) not in names]:
        raise DataError(f"{source} has no column {listing(missing)}; it has {listing(frame.columns, 20)}.")
    return {role: None if name is None else names[str(name)] for role, name in wanted.items()}


def is_unnamed(column: Any) -> bool:
    return bool(re.fullmatch(r"index|level\d|unnamed\d+", plain(column)))


def _could_be_days(column: pd.Series) -> bool:
    """A spreadsheet's days have five digits. So do seconds from midnight, but those start on a whole minute."""
    first = cells.sample(column)
    return bool(cells.whole(first, r"[2-5]\d{4}").all() and int(first.min()) % 60)


def _dates(table: Table, frame: pd.DataFrame, free: list[Any], clocks: list[Any]) -> Any:
    """The best named column of dates, or else the only one."""
    named = [column for column in matches(free, "time") if column not in clocks]
    if named or (clocks and table.date and not any(is_dates(frame[column]) for column in free)):
        return next(iter(named), None)
    index = [column for column in free if plain(column) in ("index", "unnamed0", "level0")]
    others = [column for column in free if plain(column) not in FIELDS]
    for group, test in ((index, is_dates), (others, is_dates), (others, is_counted_time)):
        found = [column for column in group if test(frame[column])]
        # A date that is the same on every row says when a contract expires, or when the file was made.
        found = [column for column in found if len(found) == 1 or frame[column].nunique() > 1] or found
        if any(not frame[column].equals(frame[found[0]]) for column in found) and frame[found[0]].dtype.kind != "M":
            raise DataError(f"{table.source} has dates in each of {listing(found)}. {ADVICE}.")
        if found:
            return found[0]
    days = [column for column in clocks if plain(column) == "timestamp" and _could_be_days(frame[column])]
    return next(iter(days + index), None)


def _has_clock(column: pd.Series) -> bool:
    sample = cells.text(column[:1000]).str.replace(r"00?:00(:00(\.0+)?)?$", "", regex=True)
    return bool(sample.str.contains(r"\d:\d\d|\d{9}").any())


def time_columns(table: Table, frame: pd.DataFrame, chosen: dict[str, Any], symbol: Any) -> tuple[Any, Any]:
    """The column of dates or whole times, and the one of times of day. The file's name can stand in for the first."""
    free = [column for column in frame if column not in (*chosen.values(), symbol)]
    clocks = [column for column in matches(free, "clock") if is_clock(frame[column])]
    time = chosen["time"] if "time" in chosen else _dates(table, frame, free, clocks)
    clocks = [column for column in clocks if column != time]
    if time is None and not ((clocks or chosen.get("clock")) and table.date):
        lacks = "has times of day, but no date in a column or in its name" if clocks else "has no time column"
        raise cells.NoPrices(
            f"{table.source} {lacks}; it has {listing(frame.columns)}. {ADVICE}. "
            "For undated data, use Market.from_array."
        )
    if "clock" in chosen or (time is not None and not is_unnamed(time) and _has_clock(frame[time])):
        return time, chosen.get("clock")
    # Where a symbol's dates repeat, times of day tell its rows apart, whatever their name.
    if (
        not clocks
        and frame.iloc[: cells.FIRST_ROWS].duplicated([time] if symbol is None else [time, symbol]).mean() > 0.4
    ):
        clocks = [c for c in free if c != time and ":" in str(frame[c].iloc[0]) and is_clock(frame[c])]
    return time, next(iter(clocks), None)
