"""Laying rows out as bars, and finding the bars that are missing or only filled in."""

from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxsynth.errors import DataError, listing
from jaxsynth.io.read.hours import learn_session
from jaxsynth.io.read.rows import by_symbol, numbered
from jaxsynth.market.market import MarketData, Repair
from jaxsynth.market.session import Session

MOST_CELLS = 500_000_000
"""The limit on bars times symbols."""
_NEARBY_DAYS = 5


def on_session(
    rows: pd.DataFrame, session: Session | None, calendar: str | None, source: str, made: list[Repair]
) -> MarketData:
    """Lay rows out as time by symbol, without those that fall outside the session. The default is their own session."""
    codes, stamps = numbered(rows["time"])
    session = session or learn_session(stamps, calendar)
    days, slots = session.locate(session.label(stamps) if session.dated else stamps)
    regular = (slots >= 0)[codes]
    if not regular.any():
        raise DataError(f"No row falls on the session ({session}).")
    if not regular.all():
        detail = f"outside the regular session; dropped, the first at {stamps[slots < 0][0]}"
        made.append(Repair("irregular rows", int((~regular).sum()), detail))
        rows, codes = rows[regular], codes[regular]
    places, bars = numbered(pd.Series((days * session.bars_per_day + slots)[slots >= 0]))
    row, symbols = places[np.cumsum(slots >= 0) - 1][codes], by_symbol(rows)
    if len(pd.unique(days)) * session.bars_per_day * len(symbols) > MOST_CELLS:
        raise DataError(f"Bars times symbols is over the limit of {MOST_CELLS:,}. Use fewer, or longer bars.")
    # Distinct timestamps can share a bar: two times on one date in daily data, say.
    if len(bars) < len(places) and (lost := rows.assign(time=row).duplicated(["time", "symbol"], keep="last")).any():
        made.append(Repair("rows sharing a bar", int(lost.sum()), "the latest row wins"))
        rows, row, symbols = rows[~lost], row[~lost], by_symbol(rows[~lost])
    times = session.times(*np.divmod(bars.to_numpy(), session.bars_per_day))

    def table(field: str) -> pd.DataFrame:
        values, given = np.full((len(times), len(symbols)), np.nan, order="F"), rows[field].to_numpy()
        for column, own in enumerate(symbols.values()):
            values[row[own], column] = given[own]
        return pd.DataFrame(values, times, pd.Index(list(symbols), name="symbol"), copy=False)

    return MarketData(table("price"), table("volume") if "volume" in rows else None, session, source=source)


def drop_empty_volumes(market: MarketData, made: list[Repair]) -> MarketData:
    """Currency feeds write zeros where they have no volumes."""
    if market.volumes is None or (market.volumes > 0).any(axis=None):
        return market
    made.append(Repair("empty volumes", len(market.symbols), "every volume is zero or empty; read as none"))
    return replace(market, volumes=None)


def blank(market: MarketData, cells: Bool[np.ndarray, "time symbol"]) -> MarketData:
    """Read some bars as missing."""
    prices = market.prices.mask(cells)
    rows = prices.notna().any(axis=1)
    volumes = None if market.volumes is None else market.volumes.mask(cells)[rows]
    return replace(market, prices=prices[rows], volumes=volumes)


def blank_filled_bars(market: MarketData, made: list[Repair]) -> MarketData:
    """Blank runs of one price that are too long to be quiet trading: filled halts, holidays or pasts."""
    filled = np.zeros(market.prices.shape, bool)
    for column, prices in enumerate(market.prices.to_numpy().T):
        rows = np.flatnonzero(np.isfinite(prices))
        starts = np.flatnonzero(np.diff(prices[rows], prepend=np.nan) != 0)
        lengths = np.diff(starts, append=len(rows))
        if len(starts) < 10:
            continue
        # Were repeats independent, a run this long would turn up in one market out of a million.
        repeat = np.clip((lengths > 1).mean(), 0.01, 0.99)
        longest = max(10, np.log(1e-6 / len(starts)) / np.log(repeat))
        if lengths.max() <= longest:
            continue
        run = np.repeat(np.arange(len(starts)), lengths)
        # A real run keeps its first bar. A run at the very start was filled backwards, from its last.
        real = np.where(run == 0, lengths[0] - 1, starts[run]) == np.arange(len(rows))
        stale = lengths[run] > longest
        if market.volumes is not None and (volumes := market.volumes.iloc[:, column].to_numpy()[rows]).any():
            # Changing volume shows that a run was really traded.
            same = np.diff(volumes, prepend=np.nan) == 0
            stale &= ~(volumes > 0) | same | np.roll(same, -1)
        filled[rows, column] = stale & ~real
    if not filled.any():
        return market
    symbols = listing(np.array(market.symbols)[filled.any(0)])
    made.append(Repair("filled-in bars", int(filled.sum()), f"long runs of one price in {symbols}; read as missing"))
    return blank(market, filled)


def _listed(market: MarketData) -> Bool[np.ndarray, "time symbol"]:
    """True from each symbol's first price to its last."""
    seen = market.prices.notna().to_numpy()
    return np.logical_or.accumulate(seen) & np.logical_or.accumulate(seen[::-1])[::-1]


def trim_half_days(market: MarketData, made: list[Repair]) -> MarketData:
    """Find days that close early, and drop the stray prints after their close."""
    days, slots = market.session.locate(market.times)
    dates, day = np.unique(days, return_inverse=True)
    size = market.session.bars_per_day
    if len(dates) < 3 or size < 4 or not market.session.has_nights:
        return market
    coverage, listed = np.zeros((len(dates), size)), _listed(market).sum(1)
    coverage[day, slots] = market.prices.notna().to_numpy().sum(1) / listed
    # The close is the bar after which under a third of the usual symbols print.
    close = np.cumsum(coverage - coverage.mean(0) / 3, axis=1).argmax(1)
    early = (close < 0.9 * size - 1) & (close > 0.2 * size)
    early[-1] = False  # The data may simply end in mid-session.
    for date in np.flatnonzero(early).tolist():
        early[date] = _closed_early(coverage, date, close[date], listed[np.searchsorted(day, date)])
    if not early.any():
        return market
    stray = market.prices.notna().to_numpy() & (early[day] & (slots > close[day]))[:, None]
    detail = f"{listing(dates[early].astype('datetime64[D]'), 5)}; {stray.sum():,} later prints dropped"
    made.append(Repair("half days", int(early.sum()), detail))
    return blank(market, stray)


def _closed_early(coverage: Float[np.ndarray, "day slot"], day: int, close: int, symbols: int) -> bool:
    """Whether a day's silence after `close` is no halt, no chance in thin trading, and not how such days end.

    `coverage` is the share of the symbols that print.
    """
    sides = coverage[max(day - _NEARBY_DAYS, 0) : day], coverage[day + 1 : day + 1 + _NEARBY_DAYS]
    usual, own = np.min([side.mean(0) for side in sides if len(side)], axis=0), coverage[day]
    last_bars = slice(-max(1, len(own) // 20), None)
    if own[last_bars].sum() >= 2 / 3 * usual[last_bars].sum():
        return False
    activity = min(own[: close + 1].sum() / max(usual[: close + 1].sum(), 1e-9), 1)
    chance, printed = np.minimum(activity * usual[close + 1 :], 0.99), own[close + 1 :]
    # The log odds of a close: each silent bar speaks for it, and each later print against.
    return bool(symbols * (-np.log1p(-chance) * (1 - printed) - 3 * printed).sum() > 10)


def count_gaps(market: MarketData, made: list[Repair]) -> None:
    """Report late listings, early ends and missing bars. Nothing is filled in: models skip them."""
    days, slots = market.session.locate(market.times)
    day = np.unique(days, return_inverse=True)[1]
    position = day * market.session.bars_per_day + slots
    seen = market.prices.notna().to_numpy()
    first, last = seen.argmax(0), len(seen) - 1 - seen[::-1].argmax(0)
    for kind, rows, odd in (("late listings", first, day[first] > 0), ("early ends", last, day[last] < day[-1])):
        if odd.any():
            cases = list(map("{} at {}".format, market.prices.columns[odd], market.times[rows[odd]]))
            made.append(Repair(kind, len(cases), f"{listing(cases, 5)}; the other symbols keep all their bars"))
    known = seen if market.volumes is None else seen | (market.volumes == 0).to_numpy() & _listed(market)
    if missing := int((position[last] - position[first] + 1 - known.sum(0)).sum()):
        made.append(Repair("missing bars", missing, "gaps, halts and short days; left out of training"))
