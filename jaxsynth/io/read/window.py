"""Keeping the rows within chosen hours of the day, or up to a chosen time."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxsynth.errors import DataError, JaxsynthError
from jaxsynth.io.read.hours import HALF_HOUR, HOUR, SHORTEST_DAY, bar_size
from jaxsynth.market.market import MarketData, Repair
from jaxsynth.market.session import DAY, Session, exchange, seconds

LaidOut = tuple[MarketData, set[str]]
"""Bars, with the repairs that they needed, and the symbols that cannot have splits."""


def within_hours(rows: pd.DataFrame, hours: str, calendar: str | None, made: list[Repair]) -> pd.DataFrame:
    """The rows from the open to the close. One that is stamped at the close is kept if its bar ends then."""
    if hours == "regular" and calendar:
        ends = [
            times[-1][1].strftime("%H:%M") for times in (exchange(calendar).open_times, exchange(calendar).close_times)
        ]
        hours = "-".join(ends)
    spans = re.fullmatch(r"\s*([01]?\d|2[0-4]):([0-5]\d)\s*-\s*([01]?\d|2[0-4]):([0-5]\d)\s*", str(hours))
    if not spans:
        raise JaxsynthError(f"hours must be like 09:30-16:00, or 'regular' with a calendar; not {hours!r}.")
    opening, closing = (HOUR * int(spans[i]) + 60 * int(spans[i + 1]) for i in (1, 3))
    wall = seconds(pd.DatetimeIndex(rows["time"]))
    distinct = np.sort(pd.unique(wall))
    if len(distinct) < 2 or not np.ptp(distinct % DAY) or np.median(np.diff(distinct)) > SHORTEST_DAY:
        return rows  # Daily bars have no hours to drop.
    elapsed, length = (wall - opening) % DAY, (closing - opening) % DAY or DAY
    kept = elapsed < length
    if length < DAY and _stamped_at_their_ends(distinct, opening, closing):
        # A bar at the open is then the opening auction, unless it is the last of the earlier hours.
        kept = (elapsed <= length) & ((elapsed > 0) | ~(elapsed >= DAY - HOUR).any())
    if not kept.any():
        raise DataError(f"No row falls within {hours}. If the times are in another zone, use --timezone (timezone=).")
    if not kept.all():
        made.append(Repair("extended hours", int((~kept).sum()), f"rows outside {hours}; dropped"))
    return rows[kept]


def _stamped_at_their_ends(wall: Int[np.ndarray, " time"], opening: int, closing: int) -> bool:
    """Trading starts and stops at round times. Stamps from 09:35 to 15:00 are ends, and 09:30 to 14:55 are starts."""
    steps = np.diff(wall)
    bar = bar_size(steps)
    pauses = np.flatnonzero(steps > max(bar, HALF_HOUR))
    firsts, lasts = wall[np.append(0, pauses + 1)], wall[np.append(pauses, -1)]

    def roundness(starts: Int[np.ndarray, " stretch"], stops: Int[np.ndarray, " stretch"]) -> int:
        edges = np.append(starts, stops)
        return int((edges % HALF_HOUR == 0).sum() + np.isin(edges % DAY, (opening, closing % DAY)).sum())

    return bar > 1 and roundness(firsts - bar, lasts) - roundness(firsts, lasts + bar) > len(firsts) / 2


def laid_out_until(
    lay_out: Callable[[pd.DataFrame], LaidOut], rows: pd.DataFrame, until: Any, session: Session | None, source: str
) -> LaidOut:
    """What `lay_out` makes of the rows whose bars have ended by `until`.

    When a bar ends is known only once the bars are laid out. So if one turns out to be unfinished, they are laid out
    again without its rows.
    """
    times = rows["time"]
    if times.dtype.kind != "M":
        clocks = [Session()]
    elif session and session.dated:
        clocks, times = [session], session.label(pd.DatetimeIndex(times))
    else:  # Times without a zone may yet turn out to be in UTC.
        own = Session(DAY, tz=None if times.dt.tz is None else str(times.dt.tz))
        clocks = [own, replace(own, zone="UTC")]
    limit = max(MarketData(pd.DataFrame(), None, clock).as_times([until])[0] for clock in clocks)

    def too_few(count: str) -> DataError:
        first = f"its first row is at {times.min()}"
        return DataError(f"{source} has {count} by {until}: {first}. Give a later --until (until=).")

    begun = times[(times < limit) & (rows["price"].abs() > 0)]
    if not len(begun) or (not session and begun.min() == begun.max()):
        raise too_few("only one timestamp" if len(begun) else "0 bars that end")
    market, unsplit = lay_out(rows[times < limit])
    if 0 < (ended := market.count_before(until)) < len(market):
        market, unsplit = lay_out(rows[times < market.session.ends(market.times)[ended - 1]])
    market = market[: market.count_before(until)]
    if not len(market):
        raise too_few("0 bars that end")
    return market.select([symbol for symbol in market.symbols if market.prices[symbol].notna().any()]), unsplit
