"""When a market trades: its bars, its days, and the times that come next."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from jaxsynth.errors import DataError

DAY = 86_400
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


class Grid(NamedTuple):
    """Consecutive bars of a session."""

    slots: Int[np.ndarray, "time *origin"]
    """Each bar's place in its trading day, from 0."""
    closures: Int[np.ndarray, "time *origin"]
    """For an intraday bar that follows a closure, the days since the last trading day: 1 for a night, 3 for a weekend.

    Any other bar has 0.
    """

    @property
    def opens(self) -> Bool[np.ndarray, "time *origin"]:
        """True for the bars that carry an overnight move."""
        return self.closures > 0


def seconds(times: pd.DatetimeIndex) -> Int[np.ndarray, " time"]:
    """Wall-clock seconds since 1970."""
    return times.tz_localize(None).to_numpy().astype("datetime64[s]").astype(np.int64)


def weekday(days: Int[np.ndarray, "*day"]) -> Int[np.ndarray, "*day"]:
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


def _open_days(name: str, first: int, last: int) -> Int[np.ndarray, " day"]:
    """An exchange's trading days between two days, as far as its holidays are known."""
    try:
        known = exchange(name, first, last)
    except DataError:
        if (end := exchange(name).bound_max()) is None:
            raise
        last = min(last, int(seconds(pd.DatetimeIndex([end]))[0] // DAY))
        known = exchange(name, min(first, last - 30), last)
    return seconds(known.sessions) // DAY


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

    def ends(self, times: pd.Index) -> pd.Index:
        """The time by which each bar is certainly over.

        A daily bar's stamp does not say when the market closed, so it lasts until midnight. A weekly bar that is
        dated Thursday to Saturday is named by its last day, and any other by its first.
        """
        if not self.dated:
            return times + 1
        if self.intraday:
            return times + pd.Timedelta(seconds=self.bar)
        length = 7 if len(self.weekdays) == 1 and self.weekdays[0] not in (3, 4, 5) else 1
        days = self.locate(times)[0] + length
        return replace(self, start=0).times(days, np.zeros_like(days))

    def hours_closed(self, days: Any) -> Any:
        """Between the last bar of one trading day and the first of the next, if that is so many days later."""
        return (days * DAY - self.offsets[-1] - self.bar) / 3600

    def closures(
        self, before: Int[np.ndarray, "*bar"], days: Int[np.ndarray, "*bar"], slots: Int[np.ndarray, "*bar"]
    ) -> Int[np.ndarray, "*bar"]:
        """`Grid.closures` for some bars, given their trading days and the trading day before each of those."""
        return np.where(self.intraday & (slots == 0) & (self.hours_closed(days - before) > 0), days - before, 0)

    def day_numbers(self, days: Int[np.ndarray, "*day"]) -> Int[np.ndarray, "*day"]:
        """Days counted along the session's weekdays alone, so that a Monday is one after a Friday."""
        weeks = (days + 3) // 7
        return weeks * len(self.weekdays) + np.searchsorted(self.weekdays, weekday(days))

    def grid(self, days: Int[np.ndarray, " day"], first: int, count: int) -> Grid:
        """`count` bars of the given trading days, from slot `first` of the first. That one follows its usual eve."""
        day, slots = np.divmod(np.arange(first, first + count), self.bars_per_day)
        eve = next(days[0] - back for back in range(1, 8) if weekday(days[0] - back) in self.weekdays)
        return Grid(slots, self.closures(np.append(eve, days)[day], days[day], slots))

    def days_after(self, day: int, count: int) -> Int[np.ndarray, " count"]:
        """The next trading days, without the calendar's holidays. There are fewer if the calendar ends."""
        span = 7 * count // len(self.weekdays) + 7
        days = day + 1 + np.arange(span + span // 6 + 30 if self.calendar else span)
        keep = np.isin(weekday(days), self.weekdays)
        if self.calendar:
            keep &= np.isin(days, _open_days(self.calendar, day, int(days[-1])))
        return days[keep][:count]

    def following(self, last: pd.Index, steps: int) -> "Timelines":
        """The `steps` bars after each of some bars."""
        days, slots = self.locate(last)
        ahead = self.days_after(int(days.min()), int(np.ptp(days)) + steps // self.bars_per_day + 1)
        needed = np.searchsorted(ahead, days, "right") + (slots + steps) // self.bars_per_day
        if needed.max() > len(ahead):
            end = np.datetime64(int(ahead.max(initial=days.max())), "D")
            raise DataError(
                f"The calendar {self.calendar} lists no trading day after {end}, and the paths go further. "
                "Shorten them, upgrade exchange_calendars, or fit without a calendar."
            )
        return Timelines(self, days, slots, ahead, steps)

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


@dataclass(frozen=True, eq=False)
class Timelines(Sequence[pd.Index]):
    """The bars that follow each of some origins. Nothing is worked out until it is asked for, so origins cost little.

    As a sequence, it holds each origin's times. Bars count from 0.
    """

    session: Session
    last_days: Int[np.ndarray, " origin"]
    last_slots: Int[np.ndarray, " origin"]
    """The day and slot of the bar before each origin's first."""
    ahead: Int[np.ndarray, " day"]
    """The trading days that follow the earliest of those."""
    steps: int
    _times: dict[int, pd.Index] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.last_days)

    def __getitem__(self, origin: int) -> pd.Index:  # type: ignore[override]
        if origin not in self._times:
            self._times[origin] = self.times(np.arange(self.steps), np.array([origin]))
        return self._times[origin]

    def _days(self, later: Int[np.ndarray, "*time origin"], origins: Int[np.ndarray, " origin"]) -> np.ndarray:
        """The trading days so many after each origin's own, which may be a holiday."""
        own = self.last_days[origins]
        coming = self.ahead.take(np.searchsorted(self.ahead, own, "right") + later - 1, mode="clip")
        return np.where(later > 0, coming, own)

    def _places(self, bars: Int[np.ndarray, " time"], origins: Int[np.ndarray, " origin"]) -> tuple[Any, Any]:
        """How many days after its origin's each bar lies, and its slot."""
        return np.divmod(self.last_slots[origins] + 1 + bars[:, None], self.session.bars_per_day)

    def times(self, bars: Int[np.ndarray, " time"], origins: Int[np.ndarray, " origin"]) -> pd.Index:
        """Bar by bar, and within each bar origin by origin."""
        later, slots = self._places(bars, origins)
        return self.session.times(self._days(later, origins).ravel(), slots.ravel())

    def grid(self, bars: Int[np.ndarray, " time"], origins: Int[np.ndarray, " origin"]) -> Grid:
        """With a column for each origin. Past `steps` the slots go on, and nothing is an open."""
        later, slots = self._places(bars, origins)
        closures = np.zeros(slots.shape, np.int32)
        bar, column = np.nonzero((slots == 0) & (bars < self.steps)[:, None])
        before, days = (self._days(later[bar, column] - back, origins[column]) for back in (1, 0))
        closures[bar, column] = self.session.closures(before, days, slots[bar, column])
        return Grid(slots, closures)
