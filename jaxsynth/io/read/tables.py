"""From a table, long or wide, to rows of time, symbol, price and volume."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from jaxsynth.errors import DataError
from jaxsynth.io.read import cells, keys, prices, vendors
from jaxsynth.io.read.columns import Hints, Table
from jaxsynth.io.read.memory import check_reading
from jaxsynth.io.read.reader import Reader
from jaxsynth.io.read.series import Fields, find_series
from jaxsynth.market.market import Repair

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


def rows(table: Table, hints: Hints, order: str | None = None) -> Rows:
    """`order` is that of the dates in the other files of a set."""
    reader = Reader(table, hints, order)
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
    joined = pd.concat(parts, ignore_index=True)
    lone, *several = series.values()
    unused = [] if several else [c for c in reader.others if c not in (lone.price, lone.volume, lone.bid, lone.ask)]
    labels = {name: reader.column(name, kept).array[::step] for name in unused if keys.could_be_key(frame[name])}
    return Rows(joined, pd.DataFrame(labels, joined.index), symbols is not None, found.epoch, found.order, reader.made)
