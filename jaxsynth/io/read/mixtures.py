"""Symbols that trade at different times, where a market has one session for all of them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from jaxsynth.errors import DataError, listing
from jaxsynth.io.read.hours import HALF_HOUR, SHORTEST_DAY, WEEK, bar_size, commonest, learn_session
from jaxsynth.io.read.rows import by_symbol, numbered
from jaxsynth.io.read.window import within_hours
from jaxsynth.market.market import Repair
from jaxsynth.market.session import DAY, Session, seconds, weekday

_TOLERATED = 0.1
"""The share of the day for which a symbol may be closed. It overstates the symbol's volatility by about 5%."""
_LEAST_DAYS_CLOSED = np.array([4, 4, 4, 4, 4, 1, 1])
"""How often a symbol must miss each weekday to be closed on it. Holidays can take several Mondays in a row."""


class _Timetable(NamedTuple):
    """When the symbols print."""

    times: pd.DatetimeIndex
    """Sorted and distinct."""
    wall: Int[np.ndarray, " time"]
    of_rows: Int[np.ndarray, " row"]
    """Each row's place in `times`."""
    partial: dict[str, np.ndarray]
    """The places of each symbol that lacks more than the tolerated share of the times between its first and last."""

    def session_of(self, symbols: list[str]) -> tuple[Session, Int[np.ndarray, " own"]]:
        """The session of some of the `partial` symbols alone, and the places at which any of them prints."""
        places = np.unique(np.concatenate([self.partial[symbol] for symbol in symbols]))
        return learn_session(self.times[places]), places


class Mismatch(NamedTuple):
    """Symbols that cannot share bars of this size with the rest."""

    symbols: list[str]
    bar: int
    """The shortest bar that all can share."""
    hours: bool
    """True if their hours differ, and False if their bars are longer."""


def _timetable(rows: pd.DataFrame) -> _Timetable:
    places, times = numbered(rows["time"])
    printed = {symbol: places[own] for symbol, own in by_symbol(rows).items()}
    partial = {symbol: own for symbol, own in printed.items() if len(own) < (1 - _TOLERATED) * (own[-1] - own[0] + 1)}
    return _Timetable(times, seconds(times), places, partial)


def _closed(
    places: Int[np.ndarray, " own"],
    wall: Int[np.ndarray, " time"],
    cells: Int[np.ndarray, " time"],
    least_days: np.ndarray,
) -> Bool[np.ndarray, " cell"]:
    """The cells, weekdays or half hours, in which the others trade and a symbol is absent too often for chance."""
    size, span = len(least_days), slice(places[0], places[-1] + 1)
    own, offered = np.bincount(cells[places], minlength=size), np.bincount(cells[span], minlength=size)
    days = np.bincount(pd.unique(wall[span] // DAY * size + cells[span]) % size, minlength=size)
    share = own / np.maximum(offered, 1)
    usual = min(np.average(share, weights=own), 0.9999)
    return (share < 0.2 * usual) & ((1 - usual) ** offered < 1e-3) & (days >= least_days)


def _mismatch(table: _Timetable) -> Mismatch | None:
    if not table.partial:
        return None
    half_hours, bar = table.wall % DAY // HALF_HOUR, bar_size(np.diff(table.wall))
    shorter_day, longer_bars = [], {}
    for symbol, places in table.partial.items():
        closed = _closed(places, table.wall, half_hours, np.full(DAY // HALF_HOUR, 2))
        if bar < SHORTEST_DAY and closed[half_hours[places[0] : places[-1] + 1]].mean() > _TOLERATED:
            shorter_day.append(symbol)
        steps = np.diff(table.wall[places])
        if len(steps) >= 5 and (step := commonest(steps)) >= 2 * bar and (steps == step).mean() > 0.6:
            longer_bars[symbol] = step
    longest = max(longer_bars.values(), default=0)
    if longest > SHORTEST_DAY or (longer_bars and not shorter_day):
        return Mismatch(list(longer_bars), int(np.lcm.reduce([*longer_bars.values()])), False)
    return Mismatch(shorter_day, DAY, True) if shorter_day else None


def mismatch(rows: pd.DataFrame, table: _Timetable | None = None) -> Mismatch | None:
    """Rows outside the regular session do not count, as they will be dropped: one symbol's thin evenings, say."""
    table = table or _timetable(rows)
    if not (found := _mismatch(table)):
        return None
    try:
        regular = rows[(learn_session(table.times).locate(table.times)[1] >= 0)[table.of_rows]]
    except DataError:
        return found
    return found if regular["symbol"].nunique() < rows["symbol"].nunique() or _mismatch(_timetable(regular)) else None


def on_shared_days(rows: pd.DataFrame, made: list[Repair]) -> pd.DataFrame:
    """Keep the days of the symbols with the shortest week, and refuse symbols whose hours or bar sizes differ.

    A coin's move over a dropped weekend becomes part of its move into Monday, so every symbol keeps its risk.
    """
    if len(by_symbol(rows)) == 1:
        return rows
    table = _timetable(rows)
    if found := mismatch(rows, table):
        raise DataError(_refusal(rows, table, found))
    weekdays = weekday(table.wall // DAY)
    groups: dict[bytes, list[str]] = {}
    for symbol, places in table.partial.items():
        if (closed := _closed(places, table.wall, weekdays, _LEAST_DAYS_CLOSED)).any():
            groups.setdefault(closed.tobytes(), []).append(symbol)
    shared = np.ones(len(table.times), bool)
    for symbols in groups.values():
        session, places = table.session_of(symbols)
        days = session.locate(table.times)[0]
        unlisted = (days < days[places[0]]) | (days > days[places[-1]])
        shared &= np.isin(weekday(days), session.weekdays) & (unlisted | np.isin(days, days[places]))
    if shared.all():
        return rows
    kept, closed_symbols = shared[table.of_rows], listing(symbol for symbols in groups.values() for symbol in symbols)
    detail = f"rows of {listing(rows['symbol'][~kept].unique())} on days without {closed_symbols}; dropped"
    made.append(Repair("unshared days", int((~kept).sum()), detail))
    return rows[kept]


def _refusal(rows: pd.DataFrame, table: _Timetable, found: Mismatch) -> str:
    size = "1W" if found.bar >= WEEK else "1D" if found.bar > SHORTEST_DAY else f"{found.bar}s"
    remedies = f"use longer bars with --bar {size} (bar=), or read them apart with --symbols (symbols=)"
    others = listing(symbol for symbol in rows["symbol"].unique() if symbol not in found.symbols) or "each other"
    if not found.hours:
        return f"The bars of {listing(found.symbols)} are longer than those of {others}. To read them, {remedies}."
    if hours := _shared_hours(rows, table, found.symbols):
        remedies = f"keep the hours that they share with {hours}, {remedies}"
    return (
        f"The hours of {listing(found.symbols)} differ from those of {others}. A market has one session, so they would "
        f"be made to trade while they are closed, at too much risk. To read them, {remedies}."
    )


def _shared_hours(rows: pd.DataFrame, table: _Timetable, symbols: list[str]) -> str | None:
    """The options that keep the hours of the symbols with a shorter day, if all the symbols agree within those."""
    try:
        session = table.session_of(symbols)[0]
        if not session.intraday or (session.zone and not session.tz):
            return None
        edges = (session.start, session.start + session.offsets[-1] + session.bar)
        hours = "-".join(f"{pd.Timestamp(edge, unit='s'):%H:%M}" for edge in edges)
        local = rows.assign(time=rows["time"].dt.tz_convert(session.zone)) if session.zone else rows
        within = within_hours(local, hours, None, [])
    except DataError:
        return None
    if mismatch(within) or within["symbol"].nunique() < rows["symbol"].nunique():
        return None
    return f"--hours {hours} (hours=)" + (f" and --timezone {session.zone} (timezone=)" if session.zone else "")
