"""A market as returns on its session's full grid, with overnight moves kept apart."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsynth.market.market import MarketData

_LONGEST_GAP_DAYS = 15


class Bars(NamedTuple):
    """Every regular bar of every day that has data. NaN marks what was not observed."""

    returns: Float[np.ndarray, "time asset"]
    """Log returns within a day. One that spans k bars is divided by the square root of k."""
    volumes: Float[np.ndarray, "time asset"] | None
    overnight: Float[np.ndarray, "night asset"]
    """The move into each bar of `opens`."""
    slots: Int[np.ndarray, " time"]
    opens: Bool[np.ndarray, " time"]
    rows: Int[np.ndarray, " row"]
    """Where each of the market's rows lies on the grid."""

    @property
    def days(self) -> Int[np.ndarray, " time"]:
        """Each bar's trading day, from 0."""
        return np.cumsum(self.slots == 0) - (self.slots[0] == 0)


def to_bars(market: MarketData) -> Bars:
    session = market.session
    size = session.bars_per_day
    days, slots = session.locate(market.times)
    dates, day = np.unique(days, return_inverse=True)
    rows = day * size + slots - slots[0]
    grid = session.grid(dates, int(slots[0]), int(rows[-1]) + 1)
    night = np.cumsum(grid.opens)
    returns = np.full((len(night), len(market.symbols)), np.nan, np.float32)
    overnight = np.full((night[-1], len(market.symbols)), np.nan, np.float32)
    if not market.priced:
        # Plain values take the place of volumes, which every model treats as levels. Their returns are
        # unrelated noise that is never shown, so that no model needs a case for having none.
        values = returns.copy()
        values[rows] = market.prices.to_numpy()
        returns[rows] = np.random.default_rng(0).standard_normal(market.prices.shape, np.float32)
        return Bars(returns, values, overnight, grid.slots, grid.opens, rows)
    for column, symbol in enumerate(market.symbols):
        prices = market.prices[symbol].to_numpy()
        seen = np.flatnonzero(np.isfinite(prices))
        at, moves = rows[seen], np.diff(np.log(prices[seen]))
        if session.dated:
            moves[np.diff(days[seen]) > _LONGEST_GAP_DAYS] = np.nan
        if excluded := [time for time, name in market.excluded if name == symbol]:
            moves[market.times[seen[1:]].isin(excluded)] = np.nan
        nights = np.diff(night[at])
        returns[at[1:], column] = np.where(nights == 0, moves / np.sqrt(np.diff(at)), np.nan)
        # A symbol that misses the opening bar carries its overnight move in its first print.
        gaps = (nights == 1) & (grid.slots[at[1:]] <= size // 10)
        overnight[night[at[1:]][gaps] - 1, column] = moves[gaps]
    volumes = None
    if market.volumes is not None:
        volumes = np.full_like(returns, np.nan)
        volumes[rows] = market.volumes.to_numpy()
    return Bars(returns, volumes, overnight, grid.slots, grid.opens, rows)
