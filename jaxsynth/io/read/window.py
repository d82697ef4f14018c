"""Keeping the rows within chosen hours of the day."""

import re

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxsynth.errors import DataError, JaxsynthError
from jaxsynth.io.read.hours import HALF_HOUR, HOUR, SHORTEST_DAY, bar_size
from jaxsynth.market.market import Repair
from jaxsynth.market.session import DAY, exchange, seconds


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
