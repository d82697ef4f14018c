"""Telling the bars that a vendor omits for want of a trade from halts, outages and half days."""

from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int
from scipy import ndimage

from jaxsynth.errors import listing
from jaxsynth.io.read.hours import commonest
from jaxsynth.market.market import MarketData, Repair
from jaxsynth.market.session import weekday

_ODDS = 20
"""A hole is a halt if chance would make one so long in only one of this many symbols."""
_LEAST_SHARE = 0.03
"""A symbol that lacks fewer of its bars than this is not thin."""
_NEARBY_PERIODS = 9
"""A symbol's activity is measured over this many days, or weeks of daily bars."""


def fill_untraded_bars(market: MarketData, made: list[Repair]) -> MarketData:
    """Give a bar without a trade no volume and the last price, as the vendors that keep such bars do.

    The price is not carried across a closure, because the next trade would then hold the night's move as a bar's.
    """
    session, size = market.session, market.session.bars_per_day
    if market.volumes is None or not session.dated:
        return market
    days, slots = session.locate(market.times)
    # A thin market can pass whole days without a trade. The limit keeps a hole of years from filling the memory.
    dates = np.arange(days[0], days[-1] + 1)
    idle = dates - days[np.searchsorted(days, dates, "right") - 1]
    dates = dates[np.isin(weekday(dates), session.weekdays) & (idle < (7 if session.intraday else 31))]
    rows = np.searchsorted(dates, days) * size + slots
    periods = np.arange(len(dates) * size) // (size if session.intraday else len(session.weekdays))
    seen, volumes = market.prices.notna().to_numpy(), market.volumes.to_numpy()
    # A bar in which no symbol prints is an outage, unless the market as a whole is thin.
    open_bars = _untraded(rows, periods, size)
    open_bars[rows] = True
    untraded = np.zeros((len(periods), len(market.symbols)), bool)
    for column in np.flatnonzero((volumes > 0).any(0)):
        own = _untraded(rows[seen[:, column]], periods, size) & open_bars
        # A vendor that writes its bars of no volume has not omitted them.
        untraded[:, column] = own & (own.sum() > (volumes[:, column] == 0).sum())
    if not untraded.any():
        return market
    bars = np.union1d(rows, np.flatnonzero(untraded.any(1)))
    times, untraded = session.times(dates[bars // size], bars % size), untraded[bars]
    prices = market.prices.reindex(times)
    carried = prices.groupby(np.cumsum(session.grid(dates, 0, len(periods)).opens)[bars]).ffill()
    symbols = listing(np.array(market.symbols)[untraded.any(0)])
    made.append(Repair("bars without a trade", int(untraded.sum()), f"omitted in {symbols}; read as zero volume"))
    return replace(
        market, prices=prices.mask(untraded, carried), volumes=market.volumes.reindex(times).mask(untraded, 0)
    )


def _untraded(
    traded: Int[np.ndarray, " trade"], periods: Int[np.ndarray, " bar"], size: int
) -> Bool[np.ndarray, " bar"]:
    """The bars in holes that are short enough to be chance, if most days have such holes. Days have `size` bars.

    `periods` holds each bar's day or, for daily bars, its week.
    """
    untraded = np.zeros(len(periods), bool)
    holes = np.flatnonzero(np.diff(traded) > 1)
    first, after = traded[holes] + 1, traded[holes + 1]
    if size > 1 and len(holes):  # A hole that keeps coming back at the same time of day is a closure.
        shapes = first % size * len(periods) + after - first
        closure = shapes == commonest(shapes)
        first, after = (edge[~closure] if closure.mean() > 0.5 else edge for edge in (first, after))

    def habitual(first: Int[np.ndarray, " hole"], after: Int[np.ndarray, " hole"]) -> bool:
        many = (after - first).sum() > _LEAST_SHARE * len(traded)
        return many and 2 * len(np.unique(periods[first])) > len(pd.unique(periods[traded]))

    if not habitual(first, after):
        return untraded
    # A bar's chance of a trade is the share of bars that trade on nearby days, shaped by the time of day.
    by_slot = ndimage.uniform_filter1d(np.bincount(traded % size, minlength=size).astype(float), size // 13 + 1)
    listed = slice(periods[traded[0]], periods[traded[-1]] + 1)
    by_period = np.bincount(periods[traded], minlength=periods[-1] + 1) / np.bincount(periods)
    least = by_period[by_period > 0].mean() / 4
    by_period[listed] = np.maximum(ndimage.median_filter(by_period[listed], _NEARBY_PERIODS, mode="mirror"), least)
    chance = np.minimum(by_period[periods] * np.resize(by_slot / by_slot.mean(), len(periods)), 0.99)
    surprise = np.cumsum(-np.log1p(-chance))
    short = surprise[after - 1] - surprise[first - 1] < np.log(_ODDS * len(first))
    if not habitual(first[short], after[short]):
        return untraded
    untraded[first[short]] = untraded[after[short]] = True
    return np.logical_xor.accumulate(untraded)
