"""What the data says about a jump in a price: how unusual it is, and what volume and the other symbols did."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsynth.market.market import MarketData

LARGE_MOVE = 0.3
"""The smallest log move between days that may be a split: a fall of 26%, or a rise of 35%."""
SURGE = 3.0
"""Volume surges when it is this many times the usual."""
CROWD = 3
"""The number of other symbols that it takes to show what the market did."""
NEARBY = 30
"""The number of bars, or of days, that show what is usual."""

_ORDINARY_DAY = 0.012
"""The size of a day's move that is assumed where there are too few bars to measure it."""
_LEAST_MOVES = 5


def middle(values: Float[np.ndarray, " n"]) -> float:
    """The median of the positive values, or NaN."""
    positive = values[values > 0]
    return float(np.median(positive)) if len(positive) else np.nan


def power_of_ten(move: float) -> int:
    """The power of ten that a log move is near, or 0 if it is near none."""
    power = round(move / np.log(10))
    return power if abs(move - power * np.log(10)) < 0.1 * min(abs(power), 2) else 0


class Trading(NamedTuple):
    """Volume as a multiple of what it was before a jump. NaN where that is not known."""

    that_day: float
    later: float
    """In the second half of the days that follow, by when a surge has faded."""


@dataclass(frozen=True)
class Track:
    """One symbol's bars, without its gaps. `bar` arguments count these."""

    market: MarketData
    table: Float[np.ndarray, "time symbol"]
    """The prices of all the symbols."""
    column: int
    symbol: str
    rows: Int[np.ndarray, " bar"]
    logs: Float[np.ndarray, " bar"]
    volumes: Float[np.ndarray, " bar"]
    days: Int[np.ndarray, " bar"]
    slots: Int[np.ndarray, " bar"]

    def without(self, bars: slice | Bool[np.ndarray, " bar"]) -> Self:
        if not len(self.rows[bars]):
            return self
        rows, logs, volumes, days, slots = (
            np.delete(values, bars) for values in (self.rows, self.logs, self.volumes, self.days, self.slots)
        )
        return replace(self, rows=rows, logs=logs, volumes=volumes, days=days, slots=slots)

    @cached_property
    def moves(self) -> Float[np.ndarray, " bar"]:
        """The log move into each bar."""
        return np.diff(self.logs, prepend=self.logs[0])

    @cached_property
    def opens(self) -> Int[np.ndarray, " day"]:
        """Each day's first bar."""
        return np.flatnonzero(np.diff(self.days, prepend=self.days[0] - 1))

    def starts_day(self, bar: int) -> bool:
        return bool(self.days[bar] != self.days[bar - 1])

    def usual_move(self, first: int, last: int) -> float:
        """The size of a bar's move just before bar `first` or just after bar `last`, whichever is larger."""
        before, after = self.moves[max(first - NEARBY, 0) : first], self.moves[last + 1 : last + 1 + NEARBY]
        # A crisis shows first in the nearest moves. They are few, so they count for half.
        sides = before, after, before[-_LEAST_MOVES:] / 2, after[:_LEAST_MOVES] / 2
        return _usual(sides, _ORDINARY_DAY / np.sqrt(self.market.session.bars_per_day))

    def usual_daily_move(self, bar: int) -> float:
        """The size of a whole day's move before the day of a bar, or after it if the days before are too few."""
        day, daily = self._day(bar), self._daily_moves
        before = daily[max(day - NEARBY, 0) : day]
        return _usual(
            (before if len(before) > _LEAST_MOVES else np.append(before, daily[day + 1 :][:NEARBY]),), _ORDINARY_DAY
        )

    def agitation(self, bar: int) -> float:
        """The size of the moves in the ten days after a bar, as a multiple of those before it."""
        size = self.market.session.bars_per_day
        before = np.abs(self.moves[max(bar - NEARBY * size, 0) : bar])
        after = np.abs(self.moves[bar + 1 : bar + 1 + 10 * size])
        return middle(after) / middle(before) if min(len(before), len(after)) >= 3 else np.nan

    def surge(self, bar: int) -> float:
        """A bar's volume as a multiple of the usual: that of the bars before it, or at its time of day if larger."""
        same_time = self.volumes[:bar][self.slots[:bar] == self.slots[bar]]
        return float(self.volumes[bar] / np.fmax(middle(self.volumes[:bar][-NEARBY:]), middle(same_time[-NEARBY:])))

    def trading(self, bar: int) -> Trading:
        """Days are compared up to the time at which this bar's day ends, as it may be unfinished."""
        day = self._day(bar)
        edges = np.append(self.opens, len(self.rows))
        span = slice(edges[max(day - NEARBY, 0)], edges[min(day + NEARBY + 1, len(self.opens))])
        comparable = (self.slots[span] <= self.slots[edges[day + 1] - 1]) & np.isfinite(self.volumes[span])
        days = self.days[span][comparable]
        dates, index = np.unique(days, return_inverse=True)
        means = np.bincount(index, self.volumes[span][comparable]) / np.bincount(index)
        usual, today = middle(means[dates < self.days[bar]]), self.days[bar]
        later = means[dates > today]
        return Trading(middle(means[dates == today]) / usual, middle(later[len(later) // 2 :]) / usual)

    def others(self, bar: int) -> Float[np.ndarray, " other"]:
        """The other symbols' log moves over the same time as the move into a bar."""
        before, after = np.log(np.delete(self.table[self.rows[[bar - 1, bar]]], self.column, axis=1))
        return (after - before)[np.isfinite(after - before)]

    def others_follow(self, bar: int) -> bool:
        """Whether a quarter of the other symbols moved the same way, by a fifth as much or by 7%."""
        move, others = self.moves[bar], self.others(bar)
        return bool(len(others) and (others * np.sign(move) > min(abs(move) / 5, 0.07)).mean() >= 0.25)

    def market_follows(self, bar: int) -> bool:
        """Whether most of a crowd of other symbols moved the same way by 5%."""
        others = self.others(bar)
        return bool(len(others) >= CROWD and np.median(others) * np.sign(self.moves[bar]) > 0.05)

    def volume_surges(self, bar: int) -> bool:
        return self.surge(bar) >= SURGE

    def value_surges(self, bar: int) -> bool:
        """Whether volume surges by more than the smaller shares of a split would explain."""
        return self.volume_surges(bar) and bool(self.surge(bar) * np.exp(self.moves[bar]) >= 2)

    def _day(self, bar: int) -> int:
        return int(np.searchsorted(self.opens, bar, "right")) - 1

    @cached_property
    def _daily_moves(self) -> Float[np.ndarray, " day"]:
        closes = self.logs[np.append(self.opens[1:] - 1, -1)]
        return np.diff(closes, prepend=closes[0])


def _usual(sides: tuple[np.ndarray, ...], assumed: float) -> float:
    """The largest of some samples' median moves. Prices move in ticks, so moves of nothing do not count."""
    sizes = [np.abs(side[side != 0]) for side in sides]
    if measured := [middle(side) for side in sizes if len(side) >= _LEAST_MOVES]:
        return max(measured)
    # Of a few moves, all but the smallest may belong to bad prints.
    return float(max(assumed, min(np.concatenate(sizes), default=0)))


def tracks(market: MarketData) -> Iterator[Track]:
    days, slots = market.session.locate(market.times)
    prices = market.prices.to_numpy()
    volumes = np.full(prices.shape, np.nan) if market.volumes is None else market.volumes.to_numpy()
    for column, symbol in enumerate(market.symbols):
        if len(rows := np.flatnonzero(np.isfinite(prices[:, column]))):
            logs = np.log(prices[rows, column])
            yield Track(market, prices, column, symbol, rows, logs, volumes[rows, column], days[rows], slots[rows])
