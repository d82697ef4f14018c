"""Where a model's data ends: its latest bars, and what it knows of the ones before."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxsynth.io.market import Market
from jaxsynth.market.session import Session

NEVER = -(2**40)
"""The last day of a symbol that has had no price."""

_IDLE_DAYS = 15
"""After so many trading days without a price, a symbol is taken to be delisted."""


class Summary(NamedTuple):
    """A few moving averages, which stand for all the bars up to some point."""

    method: PyTree | None
    """From `Method.summary`."""
    volatility: Float[Array, " asset"] | None
    """What sets the size of overnight moves."""


class Ending(NamedTuple):
    """What goes with a history's bars."""

    summary: Summary | None
    """Of everything up to the history's first row, that row included. None if the bars are all that is known."""
    last_days: Int[np.ndarray, " asset"]
    """The trading day of each symbol's last real price. A history's first row may only repeat that price."""
    shares: Float[np.ndarray, " asset"]
    """The history's shares for each share of the training data. They differ after a split."""

    @classmethod
    def of(cls, market: Market) -> "Ending":
        """For bars in the training data's shares, with nothing known of earlier ones."""
        return cls(None, days_last_seen(market, np.array([len(market)]))[0], np.ones(len(market.symbols)))


def days_last_seen(market: Market, rows: Int[np.ndarray, " origin"]) -> Int[np.ndarray, "origin asset"]:
    """The trading day of each symbol's last price among so many rows."""
    days = market.session.locate(market.times)[0]

    def of_symbol(seen: Bool[np.ndarray, " time"]) -> Int[np.ndarray, " origin"]:
        at = np.flatnonzero(seen)
        return np.append(NEVER, days[at])[np.searchsorted(at, rows)]

    return np.stack([of_symbol(seen) for seen in market.prices.notna().to_numpy().T], 1)


def still_trading(
    session: Session, last_days: Int[np.ndarray, "*origin asset"], days: Int[np.ndarray, "*origin 1"]
) -> Bool[np.ndarray, "*origin asset"]:
    """Which symbols are listed on these days, given the day of each one's last price."""
    return session.day_numbers(days) - session.day_numbers(last_days) < _IDLE_DAYS
