"""Rows that give one symbol different prices at one time, and whether they can be corrections."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxsynth.errors import DataError
from jaxsynth.io.read.rows import sorting, superseded, symbol_codes

FAR = 0.05
"""Log prices that differ by more than this at one time are not revisions of each other."""


class Prices(NamedTuple):
    """The rows as arrays, without the signs of their prices."""

    time: Int[np.ndarray, " row"]
    """Microseconds since 1970."""
    price: Float[np.ndarray, " row"]

    @property
    def are_bars(self) -> bool:
        """Whether all are on whole minutes. Ticks may share a time, at prices that are close."""
        return not (self.time % 60_000_000).any()


class Steps(NamedTuple):
    """From each row of a security to its next in time."""

    security: Int[np.ndarray, " step"]
    start: Int[np.ndarray, " step"]
    end: Int[np.ndarray, " step"]
    size: Float[np.ndarray, " step"]
    """How far the log price moves."""
    tied: Bool[np.ndarray, " step"]
    """Whether the two rows have one time."""

    @property
    def conflicts(self) -> Bool[np.ndarray, " step"]:
        return self.tied & (self.size > 0)


def prices_of(rows: pd.DataFrame) -> Prices:
    time = rows["time"].to_numpy("datetime64[us]").view(np.int64)
    if "offset" in rows and rows["offset"].any():
        time = time - (1e6 * rows["offset"].fillna(0).to_numpy()).astype(np.int64)
    return Prices(time, rows["price"].abs().to_numpy())


def steps_of(rows: Prices, securities: Int[np.ndarray, " row"]) -> Steps:
    order = sorting(securities, rows.time)
    order = order[rows.price[order] > 0]
    same, gaps = np.diff(securities[order]) == 0, np.diff(rows.time[order])
    size, end = np.abs(np.diff(np.log(rows.price[order]))), order[1:][same]
    return Steps(securities[end], order[:-1][same], end, size[same], gaps[same] == 0)


def find_clashing(rows: Prices, steps: Steps) -> Int[np.ndarray, " security"]:
    """The securities with too many conflicting rows for those to be corrections."""
    conflicts = steps.conflicts
    if not conflicts.any():
        return np.zeros(0, int)
    counted, size = (~steps.tied, conflicts, conflicts & (steps.size > FAR)), steps.security.max() + 1
    times, close, far = (np.bincount(steps.security[marked], minlength=size) for marked in counted)
    return np.flatnonzero((far >= np.maximum(5, times / 200)) | (rows.are_bars & (close >= np.maximum(3, times / 3))))


def _revised(rows: Prices, steps: Steps) -> pd.Index:
    """The securities that were saved twice: their conflicting prices are close, and make the same moves."""
    conflicts = steps.conflicts
    found = pd.DataFrame({"gap": steps.size[conflicts], "price": np.log(rows.price[steps.end[conflicts]])})
    groups = found.groupby(securities := steps.security[conflicts])
    moves = groups.diff().abs().groupby(securities).mean()
    return moves.index[(groups["gap"].median() < FAR) & (moves["gap"] < 0.2 * moves["price"])]


def refuse_clashes(rows: pd.DataFrame, source: str) -> None:
    """Many conflicting rows are several securities under one name, and the last of them must not simply win."""
    if not (superseded(rows)[:-1] & (np.diff(rows["price"]) != 0)).any():
        return
    priced = prices_of(rows)
    steps = steps_of(priced, symbol_codes(rows))
    clashing = find_clashing(priced, steps)
    if len(clashing) and len(clashing := np.setdiff1d(clashing, _revised(priced, steps))):
        conflicts = np.flatnonzero(steps.conflicts & (steps.security == clashing[0]))
        first, second = (rows.iloc[ends[conflicts[0]]] for ends in (steps.start, steps.end))
        raise DataError(
            f"{source} has {len(conflicts):,} conflicting rows of {first.symbol}, such as {first.price:g} and "
            f"{second.price:g} at {first.time}, and no column was found that tells them apart. If they are several "
            "securities or times of day, name the columns with --columns symbol=A,clock=B,price=C (columns=). "
            "If they are corrections, drop the rows that they correct."
        )
