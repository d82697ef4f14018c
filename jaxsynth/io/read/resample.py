"""Putting rows into bars of a chosen size."""

from typing import Any

import numpy as np
import pandas as pd

from jaxsynth.errors import DataError, JaxsynthError
from jaxsynth.io.read.hours import SATURDAY, SHORTEST_DAY, SUNDAY, WEEK, bar_size, learn_session
from jaxsynth.io.read.mixtures import mismatch
from jaxsynth.io.read.periods import is_weekly, on_shared_stamps
from jaxsynth.io.read.rows import by_symbol, collapse_duplicates, distinct_times
from jaxsynth.market.market import Repair
from jaxsynth.market.session import DAY, Session, seconds, weekday

_TICK_BAR = 60
_UNITS = {"hourly": "h", "daily": "D", "d": "D", "weekly": "W", "w": "W"}


def bar_seconds(bar: Any) -> int:
    """The length of a bar that is given as a duration, or as text such as 5min, h or daily."""
    length = bar
    if isinstance(bar, str):
        unit = bar.lstrip("0123456789.")
        length = (bar.removesuffix(unit) or "1") + _UNITS.get(unit.strip().lower(), unit.lower())
    try:
        size = pd.Timedelta(length).total_seconds()
    except ValueError:
        size = 0
    if size % 1 or not (1 <= size <= DAY or size == WEEK) or str(bar).endswith("M"):  # M may mean months.
        raise JaxsynthError(f"bar must be a length from 1s to 1D, such as 5min, or 1W; not {bar!r}.")
    return int(size)


def _are_ticks(times: pd.DatetimeIndex) -> bool:
    """Bars are mostly one length apart, and on whole seconds or whole minutes."""
    gaps = np.diff(times.as_unit("us").asi8)
    if len(gaps) < 2 or np.median(gaps) > 3600e6:
        return False
    return np.median(gaps) < 1e6 or (
        np.unique(gaps, return_counts=True)[1].max() < len(gaps) / 2 and np.gcd.reduce(gaps) < 5e6
    )


def _gathered(rows: pd.DataFrame, times: pd.Index) -> pd.DataFrame:
    """Each bar's last price and total volume. `times` has each row's bar."""
    groups = rows.assign(time=times).groupby(["symbol", "time"], observed=True)
    bars = groups[["price"]].last()
    return (bars.assign(volume=groups["volume"].sum(min_count=1)) if "volume" in rows else bars).reset_index()


def in_bars(rows: pd.DataFrame, bar: int | None, like: Session | None, made: list[Repair]) -> pd.DataFrame:
    """Bars of so many seconds, or those of a session, each at the time that it starts. Ticks default to minutes."""
    if like and not bar:
        bar = WEEK if is_weekly(like) else like.bar
    times = pd.DatetimeIndex(rows["time"])
    if _are_ticks(distinct := distinct_times(rows)):
        brief = distinct[-1] - distinct[0] < pd.Timedelta(seconds=2 * _TICK_BAR)
        size = int(np.gcd(bar or (1 if brief else _TICK_BAR), _TICK_BAR))
        made.append(Repair("ticks", len(rows), f"gathered into {size}-second bars"))
        rows = _gathered(rows, times - pd.to_timedelta(times.as_unit("us").asi8 % (size * 10**6), "us"))
    rows = on_shared_stamps(rows, like, made)
    if not bar or _in_bars_already(rows, bar, like):
        return rows
    rows = collapse_duplicates(rows, made)
    made.append(Repair("resampled rows", len(rows), "each bar has its last price and its total volume"))
    if bar < DAY or not mismatch(rows):
        return _lengthened(rows, bar, like)
    # Symbols with different hours have each their own days.
    parts = [rows.iloc[own] for own in by_symbol(rows).values()]
    parts = [part if _in_bars_already(part, bar, like) else _lengthened(part, bar, like) for part in parts]
    rows = pd.concat([part.assign(time=part["time"].dt.tz_localize(None)) for part in parts], ignore_index=True)
    return on_shared_stamps(rows, like, [])


def _in_bars_already(rows: pd.DataFrame, bar: int, like: Session | None) -> bool:
    """Rows that cannot make such bars are refused. A short or thin history may merely look too coarse."""
    distinct = distinct_times(rows)
    steps = np.diff(seconds(distinct)).clip(1)
    shortest = int(steps.min(initial=WEEK))
    if len(distinct) < 2 or shortest == bar or (bar >= DAY and shortest > bar // 2):
        return True
    size = bar_size(steps)
    size = DAY if size > SHORTEST_DAY else size
    if like and size >= bar and not (shortest > bar and len(distinct) > 20):
        return True
    if bar % size:
        raise DataError(f"There are {learn_session(distinct)}, which cannot make bars of {bar:,} seconds.")
    return size == bar


def _lengthened(rows: pd.DataFrame, bar: int, like: Session | None) -> pd.DataFrame:
    """Intraday bars are counted from the open, and weeks are named by their last trading day."""
    times = pd.DatetimeIndex(rows["time"])
    if bar < DAY:
        session = like or learn_session(distinct_times(rows))
        wall = session.wall_clock(session.label(times))
        return _gathered(rows, (times - pd.to_timedelta((wall - session.start) % DAY % bar, "s")).as_unit("us"))
    fine = learn_session(distinct_times(rows))
    days, slots = fine.locate(times)
    rows, days = rows[slots >= 0], days[slots >= 0]
    if bar == WEEK:
        weekdays = set(fine.weekdays)
        if SUNDAY in weekdays and SATURDAY not in weekdays and len(weekdays) > 1:
            days, weekdays = days + 1, weekdays - {SUNDAY}  # Its week starts on Sunday.
        days = days - weekday(days) + max(like.weekdays if like else weekdays)
    return _gathered(rows, pd.DatetimeIndex(days.astype("datetime64[D]")).as_unit("us"))
