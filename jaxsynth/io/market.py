"""`Market`, and the ways to make one: from files, from a DataFrame and from arrays."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxsynth.errors import DataError, listing, one_of
from jaxsynth.files import PathLike
from jaxsynth.io.read import cells, resample, sources, tables
from jaxsynth.io.read.clean import clean
from jaxsynth.io.read.reader import Hints, Table
from jaxsynth.io.read.splits import Splits
from jaxsynth.io.read.stamps import check_layout
from jaxsynth.market.market import MarketData, Repair
from jaxsynth.market.session import Session, exchange

Source: TypeAlias = PathLike | pd.DataFrame | pd.Series


class Market(MarketData):
    """Real bars. Make one with `jaxsynth.read`, `Market.from_array` or `Market.from_values`."""

    @classmethod
    def from_array(
        cls,
        prices: ArrayLike,
        volumes: ArrayLike | None = None,
        *,
        symbols: Sequence[str] | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        """A market from (time, symbol) arrays. Without `times` it is undated, and is sampled by `steps`."""
        if np.ndim(prices) not in (1, 2) or not np.size(prices):
            raise DataError(f"Prices must have shape (time, symbol), not {np.shape(prices)}.")
        if volumes is not None and np.shape(volumes) != np.shape(prices):
            raise DataError(f"Volumes have shape {np.shape(volumes)}, but prices have {np.shape(prices)}.")
        length, width = np.reshape(prices, (np.shape(prices)[0], -1)).shape
        names = _names(symbols, width)
        index = pd.RangeIndex(length) if times is None else pd.DatetimeIndex(times).as_unit("us")
        if len(index) != length or index.hasnans:
            raise DataError(f"The prices have {length} rows, which need as many times.")
        rows = pd.DataFrame({"time": index[np.tile(np.arange(length), width)], "symbol": np.repeat(names, length)})
        for field, values in (("price", prices), ("volume", volumes)):
            if values is not None:
                table = pd.DataFrame(np.reshape(np.asarray(values), (length, width)), columns=names)
                rows[field] = np.concatenate([_checked(table[name], field) for name in names])
        return cls(**vars(clean(rows, "the array", None, None, "auto", False, [], None)))

    @classmethod
    def from_values(cls, values: ArrayLike, *, symbols: Sequence[str] | None = None) -> Self:
        """Data that is not prices: one (time, feature) series, or (sequence, time, feature) separate ones.

        Values may have any sign, and are modelled as levels. Generated ones are in `Paths.prices`.
        """
        array = np.asarray(values, np.float64)
        array = array[:, None] if array.ndim == 1 else array
        if array.ndim not in (2, 3) or not array.size or not np.isfinite(array).all():
            raise DataError(
                f"Values must be finite, shaped (time, feature) or (sequence, time, feature); not {array.shape}."
            )
        table = pd.DataFrame(array.reshape(-1, array.shape[-1]), columns=_names(symbols, array.shape[-1]))
        session = Session(offsets=tuple(range(array.shape[1] if array.ndim == 3 else 1)))
        return cls(table, None, session, source="the array", priced=False)


def read(
    source: Source,
    *,
    calendar: str | None = None,
    symbols: Sequence[str] | None = None,
    splits: Splits = "auto",
    bar: str | pd.Timedelta | None = None,
    hours: str | None = None,
    until: Any = None,
    timezone: str | None = None,
    columns: Mapping[str, Any] | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    session: Session | None = None,
    quiet: bool = False,
) -> Market:
    """Read prices, and volumes if there are any, from a long or wide table.

    Args:
        source: A text, Parquet, Feather or Excel file; a folder, archive or glob of them; or a DataFrame.
        calendar: An `exchange_calendars` name, such as "XNYS". Generated paths then skip its holidays.
        symbols: The symbols to keep. The default is all.
        splits: "auto" finds unadjusted splits, "none" trusts lasting jumps and the newest bar, and a list of
            `(symbol, date, new shares per old share)` adjusts exactly those.
        bar: Resample to bars of this length, such as "5min", "1h", "1D" or "1W". Ticks default to "1min".
        hours: Keep only these, such as "09:30-16:00"; or "regular", for the calendar's.
        until: Keep only the bars that have ended by this time. Nothing later is used, not even to adjust for splits.
        timezone: The zone to write times in. Times that name no zone or offset are taken to be in it already.
        columns: Where names are unknown, the name or number of the "time", "clock", "symbol", "price",
            "bid", "ask" or "volume" column.
        date_format: A `strftime` layout, for dates that are ambiguous.
        decimal: "." or ",", for numbers that are ambiguous.
        encoding: That of text files.
        session: The session to read the bars on. The default is learned from the timestamps.
        quiet: Do not log the repairs. They are in `Market.repairs` either way.
    """
    if symbols is not None:
        symbols = [symbols] if isinstance(symbols, str) else list(map(str, symbols))
        if not symbols:
            raise DataError("symbols is empty. Leave it out to keep them all.")
    one_of("decimal", decimal or ".", (".", ","))
    check_layout(date_format)
    hints = Hints(columns or {}, symbols, date_format, decimal, encoding)
    size = resample.bar_seconds(bar) if bar else None
    if not timezone and hours == "regular" and calendar:
        timezone = str(exchange(calendar).tz)
    made: list[Repair] = []
    label, parts = _parts(source, hints, made)
    rows, order = tables.joined(parts, label, hints, timezone, session, made)
    del parts
    market = Market(**vars(clean(rows, label, calendar, session, splits, quiet, made, size, until, hours)))
    if until is not None and (absent := [symbol for symbol in symbols or () if symbol not in market.prices]):
        raise DataError(f"{label} has no bar of {listing(absent)} before {until}.")
    return market.select([symbol for symbol in order if symbol in market.prices])


def _parts(source: Source, hints: Hints, made: list[Repair]) -> tuple[str, list[tables.Rows]]:
    """What messages call the source, and the rows of each of its tables."""
    if isinstance(source, str | os.PathLike):
        return str(source), sources.read_files(Path(source), hints, made)
    if isinstance(source, pd.Series):
        table = Table(source.to_frame(source.name or "price"), "the Series", str(source.name or "asset"))
    elif isinstance(source, pd.DataFrame):
        table = Table(source, "the DataFrame", "asset")
    else:
        raise DataError(f"Cannot read a {type(source).__name__}. For arrays, use Market.from_array.")
    return table.source, [tables.rows_of(table, hints)]


def _checked(column: pd.Series, field: str) -> pd.Series:
    """An array marks what is missing with NaN, so any other number must be a price or a volume."""
    values = cells.numbers(column, "the array")
    if field == "price":
        cells.refuse(column, values <= 0, "the array", "is not a positive price; for returns, use Market.from_values")
    cells.refuse(column, values < 0, "the array", "is a negative volume")
    return values


def _names(symbols: Sequence[str] | None, width: int) -> list[str]:
    names = [f"S{i}" for i in range(width)] if symbols is None else [str(symbol) for symbol in symbols]
    if len(names) != width or len(set(names)) != width:
        raise DataError(f"The array has {width} columns, which need as many distinct symbols.")
    return names
