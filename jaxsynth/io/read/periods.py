"""Giving one stamp to daily or weekly bars that are of the same day or week."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxsynth.io.read.hours import FRIDAY, HOUR, SATURDAY, SHORTEST_DAY, SUNDAY, commonest
from jaxsynth.io.read.rows import by_symbol, in_order
from jaxsynth.market.market import Repair
from jaxsynth.market.session import DAY, Session, seconds, weekday

_SUNDAY_BEFORE = -1
"""The place in a week, counted from Monday, of a Sunday that names the days after it."""


class _Dated(NamedTuple):
    """One symbol's rows."""

    rows: slice
    days: Int[np.ndarray, " row"]
    clock: int
    """Its usual time of day."""


def is_weekly(session: Session) -> bool:
    return len(session.weekdays) == 1 and not session.intraday


def on_shared_stamps(rows: pd.DataFrame, like: Session | None, made: list[Repair]) -> pd.DataFrame:
    """Restamp daily bars whose time of day depends on the symbol, and weekly bars whose weekday varies."""
    times, own_rows = pd.DatetimeIndex(rows["time"]), by_symbol(rows).values()
    step = _usual_step(seconds(times[max(own_rows, key=lambda own: own.stop - own.start)]))
    if step < SHORTEST_DAY or (like and like.intraday):
        return rows
    weekly = step > 4 * DAY if like and is_weekly(like) else not like and 6 * DAY < step < 8 * DAY
    distinct = pd.unique(wall := seconds(times))
    if not weekly and len(distinct) == len(np.unique(distinct // DAY)):
        return rows
    if min(_usual_step(wall[own]) for own in own_rows) < (4 * DAY if weekly else SHORTEST_DAY):
        return rows  # The symbols have bars of different sizes.
    symbols = [_dated(own, wall[own]) for own in own_rows]
    same_clock = len({symbol.clock for symbol in symbols}) == 1
    if weekly:
        days = _week_names(symbols, np.log(rows["price"].to_numpy()), like)
    else:
        days = [symbol.days + (not same_clock and _stamped_the_evening_before(symbol)) for symbol in symbols]
    day = np.concatenate(days)
    shift = day - np.concatenate([symbol.days for symbol in symbols])
    if same_clock and not shift.any():
        return rows
    shared = wall + shift * DAY if same_clock else day * DAY
    moved = pd.DatetimeIndex(shared.astype("datetime64[s]")).as_unit("us")
    moved = like.times(day, np.zeros_like(day)) if like else Session(tz=times.tz).label(moved)  # type: ignore[arg-type]
    if count := int((shared != wall).sum()):
        made.append(Repair("restamped rows", count, f"bars of one {'week' if weekly else 'day'} were given one stamp"))
    return in_order(rows.assign(time=moved))


def _usual_step(wall: Int[np.ndarray, " row"]) -> float:
    steps = np.diff(wall)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else np.inf


def _dated(rows: slice, wall: Int[np.ndarray, " row"]) -> _Dated:
    """Summer time can push a stamp across midnight, which does not change its day."""
    clock = commonest(wall % DAY)
    drift = (wall - clock + DAY // 2) % DAY - DAY // 2
    return _Dated(rows, np.where(np.abs(drift) <= HOUR, wall - drift, wall) // DAY, clock)


def _stamped_the_evening_before(symbol: _Dated) -> bool:
    """Midnight in Tokyo is 15:00 on the day before in UTC, so its week seems to run from Sunday to Thursday."""
    counts = np.bincount(weekday(symbol.days), minlength=7)
    return bool(symbol.clock >= 11 * HOUR and counts[SUNDAY] > 2 * (counts[FRIDAY] + counts[SATURDAY]))


def _weeks(days: Int[np.ndarray, " row"], place: int) -> Int[np.ndarray, " row"]:
    """The Monday of each bar's week, for a symbol whose stamps usually have this place in the week."""
    days = days + (place == _SUNDAY_BEFORE)
    return days - weekday(days)


def _week_names(symbols: list[_Dated], logs: Float[np.ndarray, " row"], like: Session | None) -> list[np.ndarray]:
    """Each row's day, once every week is named by the same weekday: the session's, or else the commonest."""

    def moves(symbol: _Dated, place: int) -> pd.Series:
        return pd.Series(logs[symbol.rows]).groupby(_weeks(symbol.days, place)).last().diff()

    places = [commonest(weekday(symbol.days)) for symbol in symbols]
    if SUNDAY in places:
        plain = [moves(symbol, place) for symbol, place in zip(symbols, places, strict=True) if place != SUNDAY]
        others = pd.concat(plain, axis=1).mean(axis=1) if plain else pd.Series(dtype=float)

        def agreement(symbol: _Dated, place: int) -> tuple[float, int]:
            """A Sunday may end a week or begin one. Moving with the others tells which, or else sharing their weeks."""
            both = pd.concat([moves(symbol, place), others], axis=1).dropna().rank()
            strength = abs(both.corr().iloc[0, 1]) * np.sqrt(len(both)) if len(both) > 2 else 0
            return strength if strength > 3 else 0, len(both)

        for index in np.flatnonzero(np.array(places) == SUNDAY):
            ends_week = agreement(symbols[index], SUNDAY) > agreement(symbols[index], _SUNDAY_BEFORE)
            places[index] = SUNDAY if ends_week else _SUNDAY_BEFORE
    name = like.weekdays[0] if like else commonest(np.array(places))
    name = _SUNDAY_BEFORE if name == SUNDAY and SUNDAY not in places else name
    return [_weeks(symbol.days, place) + name for symbol, place in zip(symbols, places, strict=True)]
