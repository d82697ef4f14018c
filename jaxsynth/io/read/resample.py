"""Putting rows on one clock, within chosen hours, and into bars of a chosen size."""

import re
from typing import Any

import numpy as np
import pandas as pd

from jaxsynth.errors import DataError, JaxsynthError
from jaxsynth.io.read import repairs
from jaxsynth.io.read.hours import learn_session
from jaxsynth.market.market import Repair
from jaxsynth.market.session import DAY, Session, exchange, seconds, weekday

_TICK_BAR, _WEEK = 60, 7 * DAY


def bar_seconds(bar: Any) -> int:
    words = {"daily": "1D", "hourly": "1h", "weekly": "7D"}
    text = (
        re.sub(r"^(\d*)\s*d$", r"\1D", re.sub(r"^1?w$", "7D", words.get(bar, bar).lower()))
        if isinstance(bar, str)
        else bar
    )
    try:
        size = pd.Timedelta(text if not isinstance(text, str) or text[:1].isdigit() else f"1{text}").total_seconds()
    except ValueError:
        size = 0
    if size % 1 or not (1 <= size <= DAY or size == _WEEK) or (isinstance(bar, str) and bar.endswith("M")):
        raise JaxsynthError(f"bar must be a length from 1s to 1D, such as 5min, or 1W; not {bar!r}.")
    return int(size)


def on_one_clock(rows: pd.DataFrame, epoch: bool, zone: str | None) -> pd.DataFrame:
    """An offset names no time zone, so the wall clock beside it is kept wherever that says enough.

    With `zone`, times that say what instant they are move to it, and the others are taken to be in it.
    """
    times, offset = rows["time"], rows["offset"]
    if offset.notna().all():
        utc = times - pd.to_timedelta(offset, "s")
        several = np.ptp(offset) > 0 and (times != times.dt.normalize()).any()
        # Markets in different zones, or one that trades through a change of the clocks.
        several = several and (np.ptp(offset) > 3600 or times.nunique() != utc.nunique())
        times = utc.dt.tz_localize("UTC") if zone or several or not offset.any() else times
    if zone:
        try:
            times = times.dt.tz_localize("UTC") if epoch else times
            times = pd.Series(Session(tz=zone).label(pd.DatetimeIndex(times)), rows.index)
        except (KeyError, ValueError):
            raise JaxsynthError(f"Unknown time zone {zone!r}. Use a name such as America/New_York.") from None
    return rows.drop(columns="offset").assign(time=times.dt.as_unit("us"))


def within_hours(rows: pd.DataFrame, hours: str, calendar: str | None, made: list[Repair]) -> pd.DataFrame:
    """The rows from the open up to, but not at, the close."""
    if hours == "regular" and calendar:
        ends = [
            times[-1][1].strftime("%H:%M") for times in (exchange(calendar).open_times, exchange(calendar).close_times)
        ]
        hours = "-".join(ends)
    spans = re.fullmatch(r"\s*([01]?\d|2[0-4]):([0-5]\d)\s*-\s*([01]?\d|2[0-4]):([0-5]\d)\s*", str(hours))
    if not spans:
        raise JaxsynthError(f"hours must be like 09:30-16:00, or 'regular' with a calendar; not {hours!r}.")
    first, last = (3600 * int(spans[i]) + 60 * int(spans[i + 1]) for i in (1, 3))
    wall = seconds(pd.DatetimeIndex(rows["time"]))
    if not np.ptp(wall % DAY):  # Daily bars have no hours to drop.
        return rows
    kept = (wall - first) % DAY < ((last - first) % DAY or DAY)
    if not kept.any():
        raise DataError(f"No row falls within {hours}. If the times are in another zone, use --timezone (timezone=).")
    if not kept.all():
        made.append(Repair("extended hours", int((~kept).sum()), f"rows outside {hours}; dropped"))
    return rows[kept]


def _are_ticks(times: pd.DatetimeIndex) -> bool:
    """Bars are mostly one length apart, and on whole seconds or whole minutes."""
    micro = times.as_unit("us").asi8
    gaps = np.diff(micro)
    if len(gaps) < 2 or np.median(gaps) > 3600e6:
        return False
    return np.median(gaps) < 1e6 or (
        np.unique(gaps, return_counts=True)[1].max() < len(gaps) / 2 and np.gcd.reduce(gaps) < 5e6
    )


def _gathered(rows: pd.DataFrame, times: pd.Index) -> pd.DataFrame:
    """Each bar's last price and total volume."""
    order = np.argsort(pd.DatetimeIndex(rows["time"]).asi8, kind="stable")
    groups = rows.assign(time=times).iloc[order].groupby(["time", "symbol"], sort=False, observed=True)
    bars = groups[["price"]].last()
    return (bars.assign(volume=groups["volume"].sum(min_count=1)) if "volume" in rows else bars).reset_index()


def in_bars(rows: pd.DataFrame, bar: int | None, like: Session | None, made: list[Repair]) -> pd.DataFrame:
    """Bars of so many seconds, or those of a session, each at the time that it starts. Ticks default to minutes."""
    times = pd.DatetimeIndex(rows["time"])
    distinct = times.unique().sort_values()
    if like and not bar:
        bar = _WEEK if len(like.weekdays) == 1 and not like.intraday else like.bar
    if _are_ticks(distinct):
        brief = distinct[-1] - distinct[0] < pd.Timedelta(seconds=2 * _TICK_BAR)
        size = int(np.gcd(bar or (1 if brief else _TICK_BAR), _TICK_BAR))
        made.append(Repair("ticks", len(rows), f"gathered into {size}-second bars"))
        rows = _gathered(rows, times - pd.to_timedelta(times.as_unit("us").asi8 % (size * 10**6), "us"))
        times = pd.DatetimeIndex(rows["time"])
        distinct = times.unique().sort_values()
    gap = int(np.diff(seconds(distinct)).clip(1).min(initial=_WEEK))
    if not bar or len(distinct) < 2 or gap == bar or (bar >= DAY and gap > bar // 2):
        return rows
    fine = learn_session(distinct)
    if like and fine.bar >= bar and not (gap > bar and len(distinct) > 20):
        return rows
    if bar % fine.bar:
        raise DataError(f"There are {fine}, which cannot make bars of {bar:,} seconds.")
    if bar == fine.bar:
        return rows
    rows = repairs.collapse_duplicates(rows, made)
    if bar < DAY:
        session = like or fine
        wall = session.wall_clock(session.label(pd.DatetimeIndex(rows["time"])))
        starts = pd.DatetimeIndex(rows["time"]) - pd.to_timedelta((wall - session.start) % DAY % bar, "s")
    else:
        days, slots = fine.locate(pd.DatetimeIndex(rows["time"]))
        rows, days = rows[slots >= 0], days[slots >= 0]
        days = days if bar == DAY else days - weekday(days) + max((like or fine).weekdays)
        starts = pd.DatetimeIndex(days.astype("datetime64[D]"))
    made.append(Repair("resampled rows", len(rows), "each bar has its last price and its total volume"))
    return _gathered(rows, starts.as_unit("us"))
