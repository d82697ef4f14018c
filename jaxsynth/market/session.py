"""When a market trades: its bars, its days, and the times that come next."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from jaxsynth.errors import DataError

DAY = 86_400
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


class Timeline(NamedTuple):
    """Consecutive bars of a session."""

    times: pd.Index
    slots: Int[np.ndarray, " time"]
    """Each bar's place in its trading day, from 0."""
    opens: Bool[np.ndarray, " time"]
    """True for an intraday bar that follows a closure, and so carries the overnight move."""


def seconds(times: pd.DatetimeIndex) -> Int[np.ndarray, " time"]:
    """Wall-clock seconds since 1970."""
    return times.tz_localize(None).to_numpy().astype("datetime64[s]").astype(np.int64)


def weekday(days: Int[np.ndarray, " day"]) -> Int[np.ndarray, " day"]:
    """The weekday, Monday being 0, of days counted from 1970."""
    return (days + 3) % 7


def exchange(name: str, first: int | None = None, last: int | None = None) -> Any:
    """The named exchange calendar, between two days counted from 1970."""
    import exchange_calendars

    start, end = (None if day is None else pd.Timestamp(np.datetime64(day, "D")) for day in (first, last))
    try:
        return exchange_calendars.get_calendar(name, start=start, end=end)
    except exchange_calendars.errors.InvalidCalendarName:
        raise DataError(f"Unknown calendar {name!r}. Use an exchange's code, such as XNYS or XLON.") from None
    except ValueError as error:
        raise DataError(f"The calendar {name} does not cover these dates: {error}") from None


@dataclass(frozen=True)
class Session:
    """A market's regular bars. The default is that of undated data, whose times are row numbers.

    Undated data that comes as separate sequences has one "day" for each.
    """

    bar: int = 0
    """Seconds between bars."""
    start: int = 0
    """Seconds from the trading date's midnight to its first bar; negative if that is the evening before."""
    offsets: tuple[int, ...] = (0,)
    """Seconds from the day's first bar to each of its bars."""
    weekdays: tuple[int, ...] = tuple(range(7))
    tz: str | None = None
    """The time zone that timestamps are written in."""
    zone: str | None = None
    """The time zone whose clock the session follows, where that is not `tz`."""
    calendar: str | None = None

    @property
    def dated(self) -> bool:
        return self.bar > 0

    @property
    def sequences(self) -> bool:
        return not self.dated and self.bars_per_day > 1

    @property
    def intraday(self) -> bool:
        return 0 < self.bar < DAY

    @property
    def bars_per_day(self) -> int:
        return len(self.offsets)

    @property
    def has_nights(self) -> bool:
        """Whether intraday bars ever follow a closure: each night, each weekend, or on holidays."""
        always = DAY - self.offsets[-1] <= self.bar and len(self.weekdays) == 7 and not self.calendar
        return self.intraday and not always

    @property
    def bars_per_year(self) -> float:
        """252 days for a five-day week, and 365 for a market that never closes."""
        days = len(self.weekdays)
        return self.bars_per_day * (252 if days == 5 else 365 * days / 7)

    def label(self, times: pd.DatetimeIndex) -> pd.DatetimeIndex:
        """Write times in this session's zone. Where either side has none, the wall clock is kept."""
        if times.tz is not None and (self.tz or self.zone):
            times = times.tz_convert(self.tz or "UTC")
            return times if self.tz else times.tz_localize(None)
        naive = times.tz_localize(None)
        return naive.tz_localize(self.tz, ambiguous=np.ones(len(times), bool), nonexistent="shift_forward")

    def wall_clock(self, times: pd.DatetimeIndex) -> Int[np.ndarray, " time"]:
        """Seconds since 1970 on the clock that the session follows."""
        if self.zone:
            times = (times if self.tz else times.tz_localize("UTC")).tz_convert(self.zone)
        return seconds(times)

    def locate(self, times: pd.Index) -> tuple[Int[np.ndarray, " time"], Int[np.ndarray, " time"]]:
        """Each time's trading day, counted from 1970, and its slot, which is -1 off the session."""
        if not self.dated:
            return np.divmod(times.to_numpy(np.int64), self.bars_per_day)
        if not self.intraday:
            days, slots = self.wall_clock(times) // DAY, np.zeros(len(times), np.int64)
        else:
            days, offsets = np.divmod(self.wall_clock(times) - self.start, DAY)
            slots = pd.Index(self.offsets).get_indexer(offsets)
        return days, np.where(np.isin(weekday(days), self.weekdays), slots, -1)

    def times(self, days: Int[np.ndarray, " time"], slots: Int[np.ndarray, " time"]) -> pd.Index:
        """The inverse of `locate`."""
        if not self.dated:
            return pd.Index(days * self.bars_per_day + slots, name="timestamp")
        wall = days * DAY + self.start + np.asarray(self.offsets)[slots]
        times = pd.DatetimeIndex(wall.astype("datetime64[s]"), name="timestamp").as_unit("us")
        return self.label(Session(tz=self.zone).label(times) if self.zone else times)

    def grid(self, days: Int[np.ndarray, " day"], first: int, count: int) -> Timeline:
        """`count` bars of the given trading days, from slot `first` of the first one."""
        day, slots = np.divmod(np.arange(first, first + count), self.bars_per_day)
        closed = np.diff(days, prepend=days[0] - 1) * DAY - self.offsets[-1] > self.bar
        return Timeline(self.times(days[day], slots), slots, self.intraday & closed[day] & (slots == 0))

    def days_after(self, day: int, count: int) -> Int[np.ndarray, " count"]:
        """The next trading days, without the calendar's holidays."""
        span = 7 * count // len(self.weekdays) + 7
        days = day + 1 + np.arange(span + span // 6 + 30 if self.calendar else span)
        keep = np.isin(weekday(days), self.weekdays)
        if self.calendar:
            keep &= np.isin(days, seconds(exchange(self.calendar, day, int(days[-1])).sessions) // DAY)
        return days[keep][:count]

    def following(self, last: pd.Index, steps: int) -> list[Timeline]:
        """The `steps` bars after each of some bars."""
        days, slots = self.locate(last)
        count = steps // self.bars_per_day + 1
        ahead = self.days_after(int(days.min()), int(np.ptp(days)) + count)
        starts = np.searchsorted(ahead, days, "right")
        return [
            self.grid(np.append(day, ahead[start : start + count]), int(slot) + 1, steps)
            for day, slot, start in zip(days, slots, starts, strict=True)
        ]

    def steps_to_close(self, last: pd.Index, days: int) -> Int[np.ndarray, " origin"]:
        """Bars from each of some bars to the `days`-th coming close."""
        return days * self.bars_per_day - (self.locate(last)[1] + 1) % self.bars_per_day

    def __str__(self) -> str:
        if not self.dated:
            return f"sequences of {self.bars_per_day} steps" if self.sequences else "undated bars"
        names = [_WEEKDAYS[day] for day in self.weekdays]
        week = {5: "Mon to Fri", 7: "every day"}.get(len(names)) if self.weekdays[-1] < len(names) else None
        parts = ["daily bars"]
        if self.intraday:
            size, unit = next((self.bar // s, u) for s, u in _UNITS if self.bar % s == 0)
            first, last = (pd.Timestamp(self.start + self.offsets[i], unit="s") for i in (0, -1))
            hours = f"{first:%H:%M} to {last:%H:%M} {self.zone or self.tz or ''}".strip()
            parts = [f"{self.bars_per_day} {size}-{unit} bars a day", hours]
        parts.append(week or " ".join(names))
        return ", ".join(parts + ([f"calendar {self.calendar}"] if self.calendar else []))


_UNITS = ((3600, "hour"), (60, "minute"), (1, "second"))
