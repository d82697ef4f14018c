"""Learning a session from timestamps."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import ndimage

from jaxsynth.errors import DataError
from jaxsynth.market.session import DAY, Session, exchange, seconds, weekday

HOUR, WEEK = 3600, 7 * DAY
HALF_HOUR = HOUR // 2
FRIDAY, SATURDAY, SUNDAY = 4, 5, 6
SHORTEST_DAY = 20 * HOUR
"""Rows that are further apart than this are daily or weekly bars, whatever their stamps."""

# One zone for each set of daylight-saving rules that large exchanges follow.
_ZONES = ("America/New_York", "Europe/London", "Australia/Sydney")
_SHORTEST_BREAK = 15 * 60
_NEARLY_ALL_DAY = 21 * HOUR
_RECENT_DAYS = 10
_NEARBY_HOLES = 9


class _Prints(NamedTuple):
    """Intraday timestamps, and how often each time of day is among them."""

    wall: Int[np.ndarray, " time"]
    bar: int
    clock: Int[np.ndarray, " clock"]
    """The distinct times of day, in seconds from midnight."""
    counts: Int[np.ndarray, " clock"]
    usual: Bool[np.ndarray, " clock"]
    """Those that print on at least half as many days as the busiest does, as the opening and closing bars do."""


def learn_session(times: pd.Index, calendar: str | None = None) -> Session:
    """The session that sorted, distinct timestamps regularly follow."""
    if not isinstance(times, pd.DatetimeIndex):
        if calendar:
            raise DataError("A calendar needs dated data.")
        return Session()
    if len(times) < 2:
        raise DataError("There is only one timestamp, so the bar size cannot be told.")
    bar = bar_size(np.diff(seconds(times)))
    if bar < 1:
        raise DataError("The rows are less than a second apart. Give a bar size with --bar (bar=).")
    if bar > 8 * DAY:
        raise DataError(f"The rows are {bar // DAY} days apart; bars can be seconds to weeks long.")
    session = Session(DAY if bar > SHORTEST_DAY else bar, tz=_zone_name(times), calendar=calendar)
    zones = (str(exchange(calendar).tz), *_ZONES) if calendar else _ZONES
    session = _steadiest_clock(session, times, zones)
    wall = session.wall_clock(times)
    if not session.intraday:
        days = np.unique(wall // DAY)
        return replace(session, start=commonest(wall % DAY), weekdays=_weekdays(days, False))
    start, offsets = _hours(wall, bar)
    weekdays = _weekdays(_trading_days(wall - start, offsets[-1]), len(offsets) * bar >= DAY)
    if session.tz and len(weekdays) == 7 and len(offsets) * bar >= DAY and session.tz != "UTC":
        # A market that never closes has no clock changes.
        start, offsets = _hours(seconds(times.tz_convert("UTC")), bar)
        session = replace(session, zone="UTC")
    return replace(session, start=start, offsets=tuple(offsets.tolist()), weekdays=weekdays)


def commonest(values: Int[np.ndarray, " n"]) -> int:
    """Of several that are equally common, the smallest."""
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def bar_size(steps: Int[np.ndarray, " step"]) -> int:
    """The usual step between rows or, where trading is so thin that none is usual, the step that all are made of."""
    usual = commonest(steps)
    return int(np.gcd.reduce(steps)) if usual < SHORTEST_DAY and (steps == usual).mean() < 1 / 3 else usual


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
    """Follow a local clock if the hours move with that zone's summer time, as they do in UTC."""
    wall = seconds(times)
    opens = times[1:][np.diff(wall) >= min(DAY - HOUR, session.bar + HOUR)]
    if not len(opens):
        return session
    half_hours = times[np.diff(wall // HALF_HOUR, prepend=-1) != 0]

    def odd_opens(candidate: Session) -> int:
        clock = candidate.wall_clock(opens) % DAY
        return int((clock != commonest(clock)).sum())

    def by_half_hour(candidate: Session) -> Int[np.ndarray, " half_hour"]:
        return np.bincount(candidate.wall_clock(half_hours) % DAY // HALF_HOUR)

    def odd_rows(candidate: Session) -> int:
        counts = by_half_hour(candidate)
        return int(counts[counts < counts.max() / 2].sum())

    candidates = [replace(session, zone=zone) for zone in zones]
    if odd_opens(best := min(candidates, key=odd_opens)) < odd_opens(session) / 2:
        return best
    # Thin trading has no steady open. On the right clock it still crowds into the fewest hours, and keeps to them.
    best = max((session, *candidates), key=lambda candidate: (by_half_hour(candidate) ** 2).sum())
    return best if odd_rows(best) + 1 < (odd_rows(session) + 1) / 2 else session


def _hours(wall: Int[np.ndarray, " time"], bar: int) -> tuple[int, Int[np.ndarray, " slot"]]:
    """The day's first bar, in seconds from midnight, and every regular bar's offset from it."""
    clock, counts = np.unique(wall % DAY, return_counts=True)
    prints = _Prints(wall, bar, clock, counts, counts >= 0.5 * counts.max())
    if (thin := _thin_hours(prints)) is not None:
        core = traded = thin
    else:
        regular = _regular_hours(prints)
        core, traded = clock[regular], clock[regular | (counts >= 0.1 * counts.max())]
    start = _open(wall, core, bar)
    length = int(((core - start) % DAY).max())
    offsets = np.sort((traded - start) % DAY)
    offsets = _without_holes(offsets[offsets <= length], bar, _SHORTEST_BREAK)
    if len(offsets) > 2 * length // bar + 1:
        raise DataError("The timestamps do not fall on regular bars. Give a bar size with --bar (bar=).")
    evening = start >= DAY // 2 and start + length >= DAY
    return start - DAY * evening, offsets


def _without_holes(
    times: Int[np.ndarray, " time"], bar: int, longest: int | Float[np.ndarray, " hole"]
) -> Int[np.ndarray, " bar"]:
    """Sorted times with the bars in their short holes. A short hole is a lull, where a long one is a break."""
    holes = np.diff(times)
    lull = (holes > bar) & (holes <= longest) & (holes % bar == 0)
    filling = [np.arange(first, first + hole, bar) for first, hole in zip(times[:-1][lull], holes[lull], strict=True)]
    return np.unique(np.concatenate([times, *filling]))


def _thin_hours(prints: _Prints) -> Int[np.ndarray, " bar"] | None:
    """The times of day of a market whose bars often have no trade, or None for one that prints steadily.

    How often one bar prints then says little, so each half hour is judged as a whole. The market may be thin all day,
    or trade nearly round the clock and be thin for a part of it.
    """
    wall, bar, clock, counts, usual = prints
    block = max(HALF_HOUR, bar)
    blocks, size = wall // block, DAY // block + 1
    days_traded = np.bincount(blocks[np.diff(blocks, prepend=-1) != 0] * block % DAY // block, minlength=size)
    busy = days_traded >= 0.25 * days_traded.max()
    sparse = np.bincount(clock // block, counts, size) < 0.5 * counts.max() * block / bar
    thin_all_day = np.median(counts[usual]) < 0.85 * counts.max() or (np.diff(wall) == bar).mean() < 1 / 3
    if DAY % bar or not (thin_all_day or (busy.sum() * block >= _NEARLY_ALL_DAY and sparse[busy].any())):
        return None
    no_weekend = {SATURDAY, SUNDAY} <= set(weekday(pd.unique(wall // DAY)))
    stray = (days_traded[clock // block] < 0.1 * days_traded.max()) & (not no_weekend)
    traded = clock[usual | ((clock % bar == commonest(wall % bar)) & ~stray)]
    traded = np.append(traded, traded[0] + DAY)
    # With every day laid on one clock, a break is twenty times as long as the holes on either side of it.
    nearby = ndimage.median_filter(np.diff(traded) - bar, _NEARBY_HOLES, mode="wrap")
    beside = np.maximum(*(np.roll(nearby, side * (_NEARBY_HOLES // 2 + 1)) for side in (-1, 1)))
    longest = np.maximum(20.0 * beside * (len(traded) > 3 * _NEARBY_HOLES), _SHORTEST_BREAK)
    return np.unique(_without_holes(traded, bar, longest) % DAY)


def _regular_hours(prints: _Prints) -> Bool[np.ndarray, " clock"]:
    """The usual times of day, and those that have lately become so because the day was made longer."""
    wall, bar, clock, counts, usual = prints
    dates = np.unique(wall // DAY)
    latest_first = dates[: -_RECENT_DAYS - 1 : -1, None] * DAY + clock
    seen, due = np.isin(latest_first, wall[wall >= latest_first.min()]), latest_first <= wall[-1]
    run = (np.logical_and.accumulate(seen | ~due) & due).sum(0)
    earlier_share = (counts - run) / np.maximum(len(dates) - run, 1)
    new = ((run >= 2) & (earlier_share**run < 0.01)) | (seen.sum(0) >= 0.7 * _RECENT_DAYS)
    # Stray prints can repeat by chance, but they neither continue the day nor fill half an hour.
    kept = np.flatnonzero(new | usual)
    stretch = np.cumsum(np.diff(clock[kept], prepend=clock[kept[0]]) > bar)
    real = (np.bincount(stretch, usual[kept]) > 0) | ((np.bincount(stretch) - 1) * bar >= HALF_HOUR)
    return np.isin(np.arange(len(clock)), kept[real[stretch]])


def _open(wall: Int[np.ndarray, " time"], core: Int[np.ndarray, " bar"], bar: int) -> int:
    """The time of day that follows the longest pause. Round the clock, it is when the week starts, or midnight."""
    pauses, steps = np.diff(core, prepend=core[-1] - DAY), np.diff(wall)
    first = int(core[pauses.argmax()])
    steps_into_first = steps[wall[1:] % DAY == first]
    if pauses.max() > bar and (steps_into_first > bar).sum() >= 0.75 * ((wall % DAY == first).sum() - 1):
        return first
    weekends = np.flatnonzero(steps > 1.5 * DAY)
    if len(weekends) < max(1, np.ptp(wall) / DAY / 14):
        return int(core[0])
    # Days change after the weeks' last bars and by their first ones. In a thin market, both wander.
    earliest = commonest(wall[weekends + 1] % DAY) - DAY // 2
    opens, closes = ((times - earliest) % DAY for times in (wall[weekends + 1], wall[weekends] + bar))
    between = min(np.sort(np.append(opens, closes))[len(weekends)], DAY // 2)
    return int(opens[opens >= between].min() + earliest) % DAY


def _trading_days(elapsed: Int[np.ndarray, " time"], length: int) -> Int[np.ndarray, " day"]:
    """The days with more than a few stray prints. Times are counted so that days run from midnight to `length`."""
    days, counts = np.unique(elapsed[elapsed % DAY <= length] // DAY, return_counts=True)
    # The data may begin and end in mid-session.
    return days[(counts >= 0.2 * np.median(counts)) | (days == days[0]) | (days == days[-1])]


def _weekdays(days: Int[np.ndarray, " day"], round_the_clock: bool) -> tuple[int, ...]:
    """The weekdays that usually trade. Where the data is too short to tell, the usual week is assumed."""
    seen = np.bincount(weekday(days), minlength=7)
    possible = np.bincount(weekday(np.arange(days[0], days[-1] + 1)), minlength=7)
    usual = (np.arange(7) < 5) | (seen > 0) | ((possible == 0) & (round_the_clock or seen[5] > 0))
    share = seen / np.maximum(possible, 1)
    return tuple(np.flatnonzero(np.where(possible > 1, share >= 0.4 * share.max(), usual)).tolist())
