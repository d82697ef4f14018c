"""Columns of text or numbers as times."""

import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxsynth.errors import DataError, JaxsynthError
from jaxsynth.io.read.cells import FIRST_ROWS, distinct, is_empty, refuse, sample, text, whole

_ADVICE = "Give its layout with --date-format (date_format=)"
_CLOCK = (
    r"(?P<hour>\d\d?)(?P<minute>:\d\d)(?P<second>(?::\d\d)?)(?P<fraction>(?:[.,:]\d+)?)\s*(?P<half>(?:[ap]\.?m\.?)?)"
)
_OFFSET = r"(?P<offset>(?:[+-]\d\d?(?::?\d\d)?)?)"
_ZONE = rf"\s*(?P<zone>(?:z|utc|gmt|[a-z]{{1,4}}t|[a-z]+/[a-z_]+)?)\s*{_OFFSET}"
_STAMP = rf"(?i)^(?P<date>.*?)(?:(?:^|[\st_,-]+){_CLOCK}{_ZONE}(?:\s*\(.*\))?)?$"
_COMPACT = r"^(?P<date>\d{8})[ T_-]?(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)?(?P<fraction>\d{3})?(?P<zone>Z)?$"
_YEAR_FIRST = r"\d{4}[-./]\d\d[-./]\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_SPELLED_DATE = (
    r"(?i)\W*(?:[a-z]{2,9}[.,]* )?(?:\d{1,4}[-/.年] ?\d\d?[-/.月] ?\d|\d{8}[ T_-]\d"
    rf"|\d\d?[- /]?{_MONTH}[- /,.]*\d\d|{_MONTH}\.? \d\d?,? \d{{4}}).*"
)
_ORDERS = ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%Y%m%d", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d")
_NO_DATE = r"^0 days |^1899-12-3\d |^1900-01-01 "
"""What pandas and spreadsheets put before a time of day that has no date."""
_EXCEL_DAYS = (10_000, 80_000)

Check = Callable[[Any, str], None]
"""Refuses the first of some marked values, with the problem."""


class Stamps(NamedTuple):
    wall: pd.Series
    """The times as written."""
    offset: pd.Series | float
    """Seconds ahead of UTC, where that is written; else NaN."""
    epoch: bool = False
    order: str | None = None
    """The order of day, month and year that the dates showed."""


class AmbiguousDates(DataError):
    """Another file of the same set may settle them."""


def check_layout(given: str | None) -> None:
    try:
        pd.to_datetime(["-"], format=given or "%Y", errors="coerce")
    except (ValueError, re.error) as error:
        raise JaxsynthError(f"date_format must be a strftime layout, such as %d/%m/%Y: {error}.") from None


def is_clock(column: pd.Series) -> bool:
    """Whether a column holds times of day alone: 09:30, 930, 093000, or a spreadsheet's share of a day."""
    cells = sample(column).str.replace(_NO_DATE, "", regex=True)
    return bool(len(cells) and whole(cells, rf"(?i){_CLOCK}{_ZONE}|\d{{1,6}}|0[.,]\d+").all())


def is_dates(column: pd.Series) -> bool:
    """Whether a column holds dates, spelled out or as 20240102, whatever its name."""
    if column.dtype.kind == "M":
        return True
    cells = sample(column)
    return bool(len(cells) and (whole(cells, _SPELLED_DATE).mean() > 0.7 or _is_compact(cells)))


def is_counted_time(column: pd.Series) -> bool:
    """Whether numbers pass for spreadsheet days, or for a count from 1970. Unlike amounts, they run one way."""
    cells = text(column.iloc[:FIRST_ROWS])
    cells = cells[whole(cells, r"\d{5}(?:[.,]\d+)?|[12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?")]
    if len(cells) < 0.9 * min(len(column), FIRST_ROWS):
        return False
    values = cells.str.replace(",", ".").astype(float).to_numpy()
    steps = np.sign(np.diff(values))
    steps = steps[steps != 0]
    return bool(len(steps) > 1 and abs(steps.mean()) > 0.8 and (values.min() > 1e8 or _are_weekdays(values)))


def _are_weekdays(days: Float[np.ndarray, " row"]) -> bool:
    """Spreadsheet days that skip Saturdays, or go by whole weeks, are neither row numbers nor seconds from midnight."""
    weekdays = set(days.astype(int) % 7)
    return (len(weekdays) >= 5 and 0 not in weekdays) or (len(weekdays) == 1 and len(set(days)) >= 5)


def _as_clock(column: pd.Series) -> pd.Series:
    cells = text(column).str.replace(_NO_DATE, "", regex=True)
    if whole(cells, r"\d{1,6}").all():
        digits = cells.str.pad(6, "left", "0") if cells.str.len().max() > 4 else cells.str.pad(4, "left", "0") + "00"
        return digits.str[:2] + ":" + digits.str[2:4] + ":" + digits.str[4:]
    if whole(cells, r"0(?:[.,]\d+)?").all():
        days = cells.str.replace(",", ".").astype(float)
        return text(pd.to_datetime(days, unit="D").dt.round("s").dt.strftime("%H:%M:%S"))
    return cells


def stamps(column: pd.Series, clock: pd.Series | None, source: str, given: str | None, order: str | None) -> Stamps:
    """`given` is the user's layout, and `order` the order of dates in the other files of the set."""
    if clock is not None or column.dtype.kind == "M":
        refuse(column, is_empty(column), source, "is empty")
    if clock is not None:
        refuse(clock, is_empty(clock), source, "is empty")
        if column.dtype.kind == "M" or whole(text(column[:1]), r"\d{5}").all():
            column = stamps(column, None, source, None, None).wall.dt.strftime("%Y-%m-%d").rename(column.name)
        days = text(column).str.replace(r"[ T]00?:00(:00(\.0+)?)?$|\.0$", "", regex=True)
        column = (days + " " + _as_clock(clock)).rename(column.name)
    if column.dtype.kind == "M":
        return Stamps(pd.Series(pd.DatetimeIndex(column).as_unit("us"), column.index), np.nan)
    codes, cells = distinct(column)

    def check(bad: pd.Series | np.ndarray, problem: str) -> None:
        if bad.any():
            refuse(column, pd.Series(np.asarray(bad, bool)[codes], column.index), source, problem)

    check(is_empty(cells), "is empty")
    cells = cells.str.strip("='\"").str.replace(r"[\x{a0}\x{202f}]", " ", regex=True)
    if not given and whole(cells, r"-?\d+(?:[.,]\d+)?(?:[eE]\+?\d+)?").all() and not _is_compact(cells):
        found = _from_numbers(cells, str(column.name), check)
    else:
        found = _from_text(cells, given, order, check, f"{source}, column {column.name!r}")
    rows = (
        pd.DataFrame({"wall": found.wall.dt.as_unit("us"), "offset": found.offset}).take(codes).set_axis(column.index)
    )
    return found._replace(wall=rows["wall"], offset=rows["offset"])


def _is_compact(cells: pd.Series) -> bool:
    """20240102, perhaps with a time of day. As seconds or milliseconds since 1970, these would be far off."""
    return bool(whole(cells, r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:\.0|[0-2]\d[0-5]\d(?:[0-5]\d)?)?").mean() > 0.9)


def _from_numbers(cells: pd.Series, name: str, check: Check) -> Stamps:
    check(whole(cells, r"\d[.,]?\d{0,7}[eE].*"), "has been rounded by a spreadsheet, and is no longer a time")
    cells = cells.str.replace(",", ".")
    values = cells.astype(float).to_numpy()
    in_range = _EXCEL_DAYS[0] < values.min() and values.max() < _EXCEL_DAYS[1]
    if in_range and (name.lower() != "time" or _are_weekdays(values)):
        return Stamps(pd.Series(pd.to_datetime(values, unit="D", origin="1899-12-30").round("s")), np.nan)
    check(np.full(len(values), np.abs(values).max() < 1e8), "is not a time; for undated data, use Market.from_array")
    # Seconds to nanoseconds since 1970 do not overlap after 1973, and a vendor may change its unit midway.
    sizes = np.abs(values) if values.min() > 1e8 else np.full(len(values), np.abs(values).max())
    micro = values * 1000.0 ** (2 - np.clip((np.log10(sizes) - 8) // 3, 0, 3))
    check(np.abs(micro) > 7e15, "is not a time since 1970")
    return Stamps(pd.Series(micro.round().astype("datetime64[us]")), np.nan, epoch=True)


def _number(cells: pd.Series) -> np.ndarray:
    codes, parts = distinct(cells)
    return np.array([float(part.replace(":", "") or 0) for part in parts])[codes]


def _as_given(cells: pd.Series, given: str, check: Check) -> Stamps:
    """Times in the user's layout. An offset at their end counts, whether or not the layout mentions it."""
    layout = re.sub(r"(?:\s*(?:(?:%Z)?%z|(?<!%)Z|UTC|GMT|[+-]\d\d:?\d\d))+$", "", given)
    end = r":\d\d" if layout == given else r"\d"
    zone = "" if "%Z" in layout else "z|utc|gmt"
    parts = cells.str.extract(rf"(?i)^(?P<wall>.*?{end}(?:[.,]\d+)?(?:\s?[ap]m)?)\s*(?P<zone>{zone}|){_OFFSET}$")
    # An offset in the middle is left to pandas, which gives the instant.
    inner = "%z" in layout
    times = pd.to_datetime(parts["wall"].fillna(cells).astype(str), format=layout, errors="coerce", utc=inner)
    check(times.isna(), f"does not match {given}")
    return Stamps(times.dt.tz_localize(None), 0.0) if inner else Stamps(times, _offsets(parts.fillna("")))


def _from_text(cells: pd.Series, given: str | None, order: str | None, check: Check, where: str) -> Stamps:
    if given and re.search("%[HIz]", given):
        return _as_given(cells, given, check)
    if not given and whole(cells, _YEAR_FIRST).all():  # The usual spelling, which pandas reads quickest.
        times = pd.to_datetime(cells.astype(str), format="ISO8601", errors="coerce", cache=False)
        if not times.hasnans:
            return Stamps(times, np.nan)

    if whole(cells, _COMPACT[1:-1]).all():
        parts = cells.str.extract(_COMPACT).assign(half="", offset="")
    else:
        parts = cells.str.replace(r"^(\d{8})\.0$", r"\1", regex=True).str.extract(_STAMP)
    parts = parts.astype(cells.dtype).fillna("")
    hour, minute, second = (_number(parts[name]) for name in ("hour", "minute", "second"))
    half = parts["half"].str[:1].str.lower().to_numpy(str)
    check((hour > np.where(half == "", 24, 12)) | (minute > 59) | (second > 60), f"is not a time. {_ADVICE}")
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "p"))
    fraction = ("0." + parts["fraction"].str.lstrip(".,:") + "0").astype(float).to_numpy()
    clock = (1e6 * (3600 * hour + 60 * minute + second + fraction)).round().astype("timedelta64[us]")

    codes, dates = pd.factorize(parts["date"])
    days, order = _dates(
        pd.Series(dates, dtype=cells.dtype), given, order, lambda bad, why: check(bad[codes], why), where
    )
    return Stamps(pd.Series(days.to_numpy()[codes] + clock), _offsets(parts), order=order)


def _offsets(parts: pd.DataFrame) -> pd.Series:
    """Seconds ahead of UTC, from the `zone` and the `offset` as they are written."""
    codes, zones = pd.factorize(parts["zone"].str.lower() + " " + parts["offset"])
    return pd.Series(np.array([_offset(*zone.split(" ")) for zone in zones])[codes])


def _offset(zone: str, offset: str) -> float:
    if not offset:
        return 0.0 if zone in ("z", "utc", "gmt") else np.nan
    digits = offset[1:].replace(":", "")
    hours, minutes = (digits[:-2], digits[-2:]) if len(digits) > 2 else (digits, "0")
    return float(f"{offset[0]}1") * (3600 * int(hours) + 60 * int(minutes))


def _dates(
    cells: pd.Series, given: str | None, hint: str | None, check: Check, where: str
) -> tuple[pd.Series, str | None]:
    """One reading must fit every date. Reading each on its own would swap days and months wherever it could."""
    numeric = cells.str.replace(r"^[A-Za-z]{2,9}[.,]*\s+(\d+[-/.])", r"\1", regex=True)
    numeric = numeric.str.replace(r"[-/.年月]\s*", "/", regex=True).str.rstrip("/日").astype(str)
    if given:
        readings = {given: pd.to_datetime(cells.astype(str), format=given, errors="coerce")}
    elif whole(cells, r".*[A-Za-z]{3}.*").all() and not numeric.str.fullmatch(r"[\d/]+").all():  # Months by name.
        with warnings.catch_warnings(action="ignore"):
            complete = cells.astype(str).where(whole(cells, r".*\d+\D+\d\d.*|\d\d?[A-Za-z]{3}\d+"))
            readings = {"": pd.to_datetime(complete, format="mixed", errors="coerce", dayfirst=True)}
    else:
        shapes = {
            f: numeric.str.fullmatch(r"\d{8}" if "/" not in f else r".*\d{4}.*" if "Y" in f else r"[\d/]{5,8}")
            for f in _ORDERS
        }
        readings = {f: pd.to_datetime(numeric.where(shapes[f]), format=f, errors="coerce") for f in _ORDERS}
    best = min(readings.values(), key=lambda days: days.isna().sum())
    check(best.isna().to_numpy(), f"does not match {given}" if given else f"is not a time. {_ADVICE}")
    # Two digits for a year that is still to come mean the last century.
    short = not cells.str.contains(r"\d{4}").any()
    latest = pd.Timestamp.now() + pd.DateOffset(years=5)
    fits = {f: d.mask(short & (d > latest), d - pd.DateOffset(years=100)) for f, d in readings.items() if not d.hasnans}
    if len(fits) > 1 and "%y/%m/%d" in fits and len(cells) > 1:  # Days taken for years spread over decades.
        spans = {f: days.max() - days.min() for f, days in fits.items()}
        fits = {f: days for f, days in fits.items() if spans[f] < max(5 * min(spans.values()), pd.Timedelta(days=360))}
    if hint in fits:
        return fits[hint], hint
    (order, days), *others = fits.items()
    for _, other in others:
        if not other.equals(days):
            raise AmbiguousDates(
                f"{where}: {cells[other != days].iloc[0]!r} could have the day or the month first. "
                "Say which with --date-format (date_format=), such as %d/%m/%Y."
            )
    return days, None if others else order
