"""From tables, long or wide, to one table with rows of time, symbol, price and volume."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from jaxsynth.errors import DataError, JaxsynthError, listing
from jaxsynth.io.read import cells, keys, prices, vendors
from jaxsynth.io.read.memory import check_reading
from jaxsynth.io.read.reader import Hints, Reader, Table
from jaxsynth.io.read.series import Fields, find_series
from jaxsynth.market.market import Repair
from jaxsynth.market.session import Session

_NO_PRICE = 2.0**63
"""Among whole-number prices, the largest that there can be stands for none."""


class Rows(NamedTuple):
    rows: pd.DataFrame
    """`time`, `offset` from UTC, `symbol`, `price`, and perhaps `volume`, `bid`, `ask` and `adjusted`."""
    labels: pd.DataFrame
    """For the same rows, the other columns that could tell securities apart."""
    long: bool
    """Whether a column names the symbols."""
    epoch: bool
    """Whether the times were counted from 1970."""
    order: str | None
    """The order of day, month and year that the dates showed."""
    repairs: list[Repair]


def _price(reader: Reader, fields: Fields) -> dict[str, pd.Series]:
    price, adjusted = reader.numbers(reader.frame[fields.price]), pd.Series(True, reader.frame.index)
    negative = int((price < 0).sum())
    if negative and vendors.signs_quotes(fields.price):
        reader.made.append(prices.signed_quotes(negative))
        price = price.abs()
    elif negative and fields.unadjusted is not None:
        adjusted = ~prices.often_negative(price, adjusted if reader.symbol is None else reader.frame[reader.symbol])
        if not adjusted.all():
            detail = f"{fields.price!r} falls below zero in {reader.source}; {fields.unadjusted!r} is read instead"
            reader.made.append(Repair("negative adjusted closes", negative, detail))
            price = price.where(adjusted, reader.numbers(reader.frame[fields.unadjusted]))
    return {"price": price, "adjusted": adjusted} if fields.adjusted else {"price": price}


def _quotes(reader: Reader, fields: Fields) -> dict[str, pd.Series]:
    """Where a side is missing, the price is for now the other side."""
    written = [reader.numbers(reader.frame[name]) for name in (fields.bid, fields.ask)]
    bid, ask = (side.where((side > 0) & (side < _NO_PRICE)) for side in written)
    middle = ((bid + ask) / 2).fillna(bid).fillna(ask).fillna(written[0].where(written[0] <= 0))
    return {"price": middle, "bid": bid, "ask": ask}


def _in_currency(reader: Reader, found: dict[str, pd.Series]) -> dict[str, pd.Series]:
    """Some vendors write prices as whole numbers of a small unit."""
    written, layout = found.get("bid", found["price"]), reader.table.layout
    scale = layout.scale if layout else vendors.scale([reader.time, *reader.others], written)
    if scale == 1 or (written.dropna() % 1).any():
        return found
    return found | {name: x.where(x < _NO_PRICE) / scale for name, x in found.items() if name != "adjusted"}


def _volume(reader: Reader, name: Any, rows: pd.Index) -> pd.Series:
    column = reader.column(name, rows)
    return prices.checked_volumes(column, reader.numbers(column), reader.source, reader.made)


def _have_prices(reader: Reader, series: list[pd.Series]) -> Bool[np.ndarray, " row"]:
    """The other rows are empty ones, holidays, notes, and rows of zeros that have a zero for their time too."""
    filled = np.logical_or.reduce([price.notna().to_numpy() for price in series])
    if reader.time is not None and (zeros := (series[0] == 0).to_numpy()).any():
        filled[zeros] = ~cells.whole(cells.text(reader.frame[reader.time][zeros]), r"[0\W]+")
    if not filled.any():
        raise DataError(f"{reader.source} has no rows with a price.")
    return filled


def rows_of(table: Table, hints: Hints) -> Rows:
    reader = Reader(table, hints)
    frame, series = reader.frame, find_series(reader)
    check_reading(table.source, 0, len(frame) * len(series))
    measures = {
        name: _in_currency(reader, _quotes(reader, f) if f.price is None else _price(reader, f))
        for name, f in series.items()
    }
    filled = _have_prices(reader, [found["price"] for found in measures.values()])
    priced = frame.index[filled]
    for name, fields in series.items():
        if fields.volume is not None:
            quoted = fields.price is None
            measures[name]["volume"] = volume = _volume(reader, fields.volume, frame.index if quoted else priced)
            # Among quotes, a row with only a volume is a trade.
            filled = filled | (volume > 0).to_numpy() if quoted else filled
    kept = frame.index[filled]
    found = reader.times(kept)
    when = {"time": found.wall, "offset": found.offset}
    symbols = None if reader.symbol is None else reader.symbols(kept)
    # Of rows at one time, the last wins; in a file that runs backwards, that is the first.
    step = -1 if found.wall.iloc[0] > found.wall.iloc[-1] and found.wall.is_monotonic_decreasing else 1
    parts = [
        pd.DataFrame(when | {"symbol": name if symbols is None else symbols} | measured, kept)[::step]
        for name, measured in measures.items()
    ]
    stacked = pd.concat(parts, ignore_index=True)
    lone, *several = series.values()
    unused = [] if several else [c for c in reader.others if c not in (lone.price, lone.volume, lone.bid, lone.ask)]
    labels = {name: reader.column(name, kept).array[::step] for name in unused if keys.could_be_key(frame[name])}
    return Rows(
        stacked, pd.DataFrame(labels, stacked.index), symbols is not None, found.epoch, found.order, reader.made
    )


def _summed(repairs: Sequence[Repair]) -> list[Repair]:
    """One repair of each kind, with the first one's detail."""
    kinds: dict[str, Repair] = {}
    for repair in repairs:
        first = kinds.get(repair.kind, repair._replace(number=0))
        kinds[repair.kind] = first._replace(number=first.number + repair.number)
    return list(kinds.values())


def joined(
    parts: Sequence[Rows], source: str, hints: Hints, timezone: str | None, session: Session | None, made: list[Repair]
) -> tuple[pd.DataFrame, list[str]]:
    """The rows of the wanted symbols, on one clock and with one security to a symbol; and the order of the symbols."""
    if len({str(part.rows["time"].dt.tz) for part in parts}) > 1:
        raise DataError(f"The files of {source} are in different time zones.")
    made += _summed([repair for part in parts for repair in part.repairs])
    rows = pd.concat([part.rows for part in parts], ignore_index=True)
    labels = pd.concat([part.labels for part in parts], ignore_index=True)
    long, epoch = any(part.long for part in parts), all(part.epoch for part in parts)
    named = rows if hints.columns.get("symbol", "") is None else keys.separated(rows, labels, long, made)
    # Columns have an order that means something. Rows do not, and must not change the market.
    order = list(named["symbol"].unique())
    rows, order = named, sorted(order) if long or named is not rows else order
    if hints.symbols is not None:
        if missing := [symbol for symbol in hints.symbols if symbol not in order]:
            raise DataError(f"{source} lacks {listing(missing)}; it has {listing(order)}.")
        rows, order = rows[rows["symbol"].isin(hints.symbols)], list(hints.symbols)
    return _on_one_clock(rows, epoch, timezone or (session.tz if session and epoch else None)), order


def _on_one_clock(rows: pd.DataFrame, epoch: bool, zone: str | None) -> pd.DataFrame:
    """An offset names no time zone, so the wall clock beside it is kept wherever that says enough.

    With `zone`, times that say what instant they are move to it, and the others are taken to be in it.
    """
    times, offset = rows["time"], rows["offset"]
    if offset.notna().all():
        utc = times - pd.to_timedelta(offset, "s")
        several = np.ptp(offset) > 0 and (times != times.dt.normalize()).any()
        # Markets in different zones, or one that trades through a change of the clocks.
        several = several and (np.ptp(offset) > 3600 or times.nunique() != utc.nunique())
        times = utc.dt.tz_localize("UTC") if zone or several or not offset.any() else times
    if zone:
        try:
            times = times.dt.tz_localize("UTC") if epoch else times
            times = pd.Series(Session(tz=zone).label(pd.DatetimeIndex(times)), rows.index)
        except (KeyError, ValueError):
            raise JaxsynthError(f"Unknown time zone {zone!r}. Use a name such as America/New_York.") from None
    return rows.drop(columns="offset").assign(time=times.dt.as_unit("us"))
