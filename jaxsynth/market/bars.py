"""A market of prices as returns on its session's full grid, with overnight moves kept apart."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxsynth.market.market import MarketData
from jaxsynth.market.session import Grid, Session

_LONGEST_GAP_DAYS = 15
_MOST_HOLIDAYS, LONGEST_HOLIDAY = 0.08, 5
"""Holidays take up to this share of a market's weekdays, and up to so many in a row."""


class Bars(NamedTuple):
    """Every regular bar of every day that has data. NaN marks what was not observed."""

    returns: Float[np.ndarray, "time asset"]
    """Log returns within a day. One that spans k bars, or missing days, is divided by the square root of k."""
    volumes: Float[np.ndarray, "time asset"] | None
    overnight: Float[np.ndarray, "night asset"]
    """The move into each bar of `opens`, unless a weekday without data lies before it."""
    slots: Int[np.ndarray, " time"]
    closures: Int[np.ndarray, " time"]
    """See `Grid`."""
    rows: Int[np.ndarray, " row"]
    """Where each of the market's rows lies on the grid."""
    drift: Float[np.ndarray, " asset"]
    """The mean log return of a bar, nights included. A move across a long hole, or a possible split, does not count."""

    @property
    def opens(self) -> Bool[np.ndarray, " time"]:
        return self.closures > 0

    @property
    def days(self) -> Int[np.ndarray, " time"]:
        """Each bar's trading day, from 0."""
        return days_of(self.slots)


def days_of(slots: Int[np.ndarray, " time"]) -> Int[np.ndarray, " time"]:
    """The trading day of each of some consecutive bars, from 0."""
    return np.cumsum(slots == 0) - (slots[0] == 0)


def on_grid(market: MarketData) -> tuple[Grid, Int[np.ndarray, " row"]]:
    """Every regular bar of the days that have data, and where each of the market's rows lies among them."""
    session = market.session
    days, slots = session.locate(market.times)
    dates, day = np.unique(days, return_inverse=True)
    rows = day * session.bars_per_day + slots - slots[0]
    return session.grid(dates, int(slots[0]), int(rows[-1]) + 1), rows


def placed(table: pd.DataFrame, rows: Int[np.ndarray, " row"]) -> Float[np.ndarray, "time asset"]:
    """A table's rows at their places on the grid, with NaN between them."""
    values = np.full((rows[-1] + 1, table.shape[1]), np.nan, np.float32)
    values[rows] = table.to_numpy()
    return values


def _missing_days(session: Session, numbers: Int[np.ndarray, " row"]) -> Int[np.ndarray, " row"]:
    """How many trading days the data has left out, up to each row. A few weekdays here and there are holidays."""
    skipped = np.maximum(np.diff(numbers, prepend=numbers[0]) - 1, 0)
    short = skipped <= LONGEST_HOLIDAY
    few = skipped[short].sum() <= LONGEST_HOLIDAY + _MOST_HOLIDAYS * len(np.unique(numbers))
    has_holidays = few and (1 < len(session.weekdays) < 7 or session.calendar is not None)
    return np.cumsum(np.where(short & has_holidays, 0, skipped))


def to_bars(market: MarketData) -> Bars:
    session = market.session
    size = session.bars_per_day
    (grid, rows), days = on_grid(market), session.locate(market.times)[0]
    night, numbers = np.cumsum(grid.opens), session.day_numbers(days)
    elapsed = rows + size * _missing_days(session, numbers) if session.dated else rows
    returns = np.full((len(night), len(market.symbols)), np.nan, np.float32)
    overnight = np.full((night[-1], len(market.symbols)), np.nan, np.float32)
    drift = np.zeros(len(market.symbols))
    for column, symbol in enumerate(market.symbols):
        prices = market.prices[symbol].to_numpy()
        seen = np.flatnonzero(np.isfinite(prices))
        at, moves, spans = rows[seen], np.diff(np.log(prices[seen])), np.diff(elapsed[seen])
        if session.dated:
            moves[np.diff(days[seen]) > _LONGEST_GAP_DAYS] = np.nan
        if excluded := [time for time, name in market.excluded if name == symbol]:
            moves[market.times[seen[1:]].isin(excluded)] = np.nan
        drift[column] = np.nansum(moves) / max(spans[np.isfinite(moves)].sum(), 1)
        nights = np.diff(night[at])
        returns[at[1:], column] = np.where(nights == 0, moves / np.sqrt(spans), np.nan)
        # A symbol that misses the opening bar, or the closing one, still has its overnight move between two prints.
        gaps = (nights == 1) & (np.diff(numbers[seen]) == 1)
        gaps &= spans <= (np.median(spans[gaps]) if gaps.any() else 0) + size // 5
        overnight[night[at[1:]][gaps] - 1, column] = moves[gaps]
    volumes = None if market.volumes is None else placed(market.volumes, rows)
    return Bars(returns, volumes, overnight, grid.slots, grid.closures, rows, drift)
