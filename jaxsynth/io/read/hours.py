"""Learning a session from timestamps."""

from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxsynth.errors import DataError
from jaxsynth.market.session import DAY, Session, exchange, seconds, weekday

# One zone for each set of daylight-saving rules that large exchanges follow.
_ZONES = ("America/New_York", "Europe/London", "Australia/Sydney")
_SHORTEST_BREAK = 15 * 60


def learn_session(times: pd.Index, calendar: str | None = None) -> Session:
    """The session that sorted, distinct timestamps regularly follow."""
    if not isinstance(times, pd.DatetimeIndex):
        if calendar:
            raise DataError("A calendar needs dated data.")
        return Session()
    if len(times) < 2:
        raise DataError("There is only one timestamp, so the bar size cannot be told.")
    bar = _commonest(np.diff(seconds(times)))
    if bar < 1:
        raise DataError("The rows are less than a second apart. Give a bar size with --bar (bar=).")
    if bar > 8 * DAY:
        raise DataError(f"The rows are {bar // DAY} days apart; bars can be seconds to weeks long.")
    session = Session(DAY if bar > 20 * 3600 else bar, tz=_zone_name(times), calendar=calendar)
    zones = (str(exchange(calendar).tz), *_ZONES) if calendar else _ZONES
    session = _steadiest_clock(session, times, zones)
    wall = session.wall_clock(times)
    if not session.intraday:
        days = np.unique(wall // DAY)
        return replace(session, start=_commonest(wall % DAY), weekdays=_weekdays(days, False))
    start, offsets = _hours(wall, bar)
    days, counts = np.unique((wall - start) // DAY, return_counts=True)
    # A few stray prints do not make a trading day.
    weekdays = _weekdays(days[counts >= 0.2 * np.median(counts)], len(offsets) * bar >= DAY)
    if session.tz and len(weekdays) == 7 and len(offsets) * bar >= DAY and session.tz != "UTC":
        # A market that never closes has no clock changes.
        start, offsets = _hours(seconds(times.tz_convert("UTC")), bar)
        session = replace(session, zone="UTC")
    return replace(session, start=start, offsets=offsets, weekdays=weekdays)


def _commonest(values: Int[np.ndarray, " n"]) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def _zone_name(times: pd.DatetimeIndex) -> str | None:
    """A name that pandas reads back as the same zone."""
    if times.tz is None:
        return None
    name = str(times.tz)
    try:
        pd.Timestamp(0, tz=name)
    except (KeyError, ValueError):
        raise DataError(f"The time zone {name} has no name. Use tz_convert with a named zone.") from None
    return name


def _steadiest_clock(session: Session, times: pd.DatetimeIndex, zones: tuple[str, ...]) -> Session:
    """Follow a local clock if the open moves by an hour with that zone's summer time, as it does in UTC."""
    opens = times[1:][np.diff(seconds(times)) >= min(DAY - 3600, session.bar + 3600)]
    if not len(opens):
        return session

    def steadiness(candidate: Session) -> int:
        return int(np.unique(candidate.wall_clock(opens) % DAY, return_counts=True)[1].max())

    best = max((replace(session, zone=zone) for zone in zones), key=steadiness)
    gain = steadiness(best) - steadiness(session)
    return best if gain > 0.5 * (len(opens) - steadiness(session)) else session


def _hours(wall: Int[np.ndarray, " time"], bar: int) -> tuple[int, tuple[int, ...]]:
    """The day's first bar, in seconds from midnight, and every regular bar's offset from it."""
    clock, counts = np.unique(wall % DAY, return_counts=True)
    # The opening and closing bars print on at least half as many days as the busiest bar does.
    core = clock[counts >= 0.5 * counts.max()]
    pauses = np.diff(core, prepend=core[-1] - DAY)
    steps = np.diff(wall)
    if pauses.max() > bar and (steps[(wall[1:] % DAY) == core[pauses.argmax()]] > bar).sum() >= (
        0.75 * (counts[clock == core[pauses.argmax()]][0] - 1)
    ):
        start = int(core[pauses.argmax()])
    else:  # Round the clock: the day starts when the week does, or else at midnight.
        weeks = wall[1:][steps > 1.5 * DAY]
        start = _commonest(weeks % DAY) if len(weeks) >= max(1, np.ptp(wall) / DAY / 14) else int(clock[0])
    length = int(((core - start) % DAY).max())
    offsets = np.sort((clock[counts >= 0.1 * counts.max()] - start) % DAY)
    offsets = offsets[offsets <= length]
    # A short hole is a quiet bar, where a long one is a lunch break.
    holes = np.diff(offsets)
    quiet = (holes > bar) & (holes <= _SHORTEST_BREAK) & (holes % bar == 0)
    fill = [np.arange(a, a + hole, bar) for a, hole in zip(offsets[:-1][quiet], holes[quiet], strict=True)]
    offsets = np.unique(np.concatenate([offsets, *fill]))
    if len(offsets) > 2 * length // bar + 1:
        raise DataError("The timestamps do not fall on regular bars. Give a bar size with --bar (bar=).")
    evening = start >= DAY // 2 and start + length >= DAY
    return start - DAY * evening, tuple(offsets.tolist())


def _weekdays(days: Int[np.ndarray, " day"], round_the_clock: bool) -> tuple[int, ...]:
    """The weekdays that usually trade. Where the data is too short to tell, the usual week is assumed."""
    seen = np.bincount(weekday(days), minlength=7)
    possible = np.bincount(weekday(np.arange(days[0], days[-1] + 1)), minlength=7)
    usual = (np.arange(7) < 5) | (seen > 0) | ((possible == 0) & (round_the_clock or seen[5] > 0))
    regular = np.where(possible > 1, seen >= 0.4 * possible, usual)
    if not regular.any():
        raise DataError("The dates follow no weekly pattern; bars can be seconds to weeks long.")
    return tuple(np.flatnonzero(regular).tolist())
