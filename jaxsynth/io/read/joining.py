"""The rows of all a source's tables as one table, with one security to a symbol and nothing but real prices."""

from collections.abc import Sequence

import pandas as pd

from jaxsynth.errors import DataError, listing
from jaxsynth.io.read import conflicts, keys, prices
from jaxsynth.io.read.columns import Hints
from jaxsynth.io.read.tables import Rows
from jaxsynth.market.market import Repair


def _summed(repairs: Sequence[Repair]) -> list[Repair]:
    """One repair of each kind, with the first one's detail."""
    kinds: dict[str, Repair] = {}
    for repair in repairs:
        first = kinds.get(repair.kind, repair._replace(number=0))
        kinds[repair.kind] = first._replace(number=first.number + repair.number)
    return list(kinds.values())


def joined(parts: Sequence[Rows], source: str, hints: Hints, made: list[Repair]) -> tuple[pd.DataFrame, list[str]]:
    """The rows of the wanted symbols, and the order of those symbols."""
    if len({str(part.rows["time"].dt.tz) for part in parts}) > 1:
        raise DataError(f"The files of {source} are in different time zones.")
    made += _summed([repair for part in parts for repair in part.repairs])
    rows, long = pd.concat([part.rows for part in parts], ignore_index=True), any(part.long for part in parts)
    labels = pd.concat([part.labels for part in parts], ignore_index=True)
    named = rows if hints.columns.get("symbol", "") is None else keys.separated(rows, labels, long, made)
    # Columns have an order that means something. Rows do not, and must not change the market.
    order = list(named["symbol"].unique())
    rows, order = named, sorted(order) if long or named is not rows else order
    if hints.symbols is not None:
        if missing := [symbol for symbol in hints.symbols if symbol not in order]:
            raise DataError(f"{source} lacks {listing(missing)}; it has {listing(order)}.")
        rows = rows[rows["symbol"].isin(hints.symbols)]
    rows = prices.positive_prices(prices.mid_prices(rows, made), source, made)
    if len(rows):
        conflicts.refuse_clashes(rows, source)
    return rows, list(hints.symbols or order)
