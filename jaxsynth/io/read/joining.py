"""The rows of all a source's tables as one table, with one security to a symbol and one clock."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxsynth.errors import DataError, JaxsynthError, listing
from jaxsynth.io.read import keys
from jaxsynth.io.read.columns import Hints
from jaxsynth.io.read.tables import Rows
from jaxsynth.market.market import Repair
from jaxsynth.market.session import Session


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
    return rows, list(hints.symbols or order)


def on_one_clock(rows: pd.DataFrame, epoch: bool, zone: str | None) -> pd.DataFrame:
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
