"""From a table, long or wide, to checked rows of time, symbol, price and volume."""

import itertools
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxsynth.errors import DataError, JaxsynthError, listing
from jaxsynth.io.read import cells, vendors
from jaxsynth.io.read.stamps import Stamps, is_clock, stamps
from jaxsynth.io.read.vendors import FIELDS, find, matches, plain

_ROLES = ("time", "clock", "symbol", "price", "bid", "ask", "volume")
_ADVICE = "Say which column is which with --columns time=A,price=B,volume=C (columns=)"


class Hints(NamedTuple):
    """What the user has settled."""

    columns: Mapping[str, Any]
    symbols: Sequence[str] | None
    date_format: str | None
    decimal: str | None


class Table(NamedTuple):
    cells: pd.DataFrame
    source: str
    name: str
    """The symbol of a lone series."""
    anglophone: bool = True
    layout: vendors.Headerless | None = None
    date: pd.Timestamp | None = None
    """The date in the file's name."""


class Rows(NamedTuple):
    rows: pd.DataFrame
    """`time`, `offset` from UTC, `symbol`, `price` and perhaps `volume`."""
    long: bool
    stamps: Stamps


def _with_flat_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Move a meaningful index into the columns, and join two column levels as `symbol_field`."""
    if table.columns.nlevels == 2:
        known = [np.mean([plain(x) in FIELDS for x in table.columns.get_level_values(level)]) for level in (0, 1)]
        table = table.swaplevel(axis=1) if known[0] > known[1] else table
        table = table.set_axis(["_".join(str(p) for p in pair if p != "") for pair in table.columns], axis=1)
    if isinstance(table.index, pd.RangeIndex) and table.index.name is None and table.index.start == 0:
        return table
    labelled = not pd.api.types.is_numeric_dtype(table.index) or find(table.index.names, "time") is not None
    if not labelled and table.index.is_unique and table.index.is_monotonic_increasing:
        return table
    return table.reset_index(drop=not labelled or any(name in table for name in table.index.names))


def _chosen(table: pd.DataFrame, source: str, wanted: Mapping[str, Any]) -> dict[str, Any]:
    """The user's columns, by name or by number from 1. None says that there is no such column."""
    if odd := [role for role in wanted if role not in _ROLES]:
        raise JaxsynthError(f"columns takes {listing(_ROLES)}; not {listing(odd)}.")
    names = {str(index + 1): column for index, column in enumerate(table)} | {str(column): column for column in table}
    if missing := [name for name in wanted.values() if name is not None and str(name) not in names]:
        raise DataError(f"{source} has no column {listing(missing)}; it has {listing(table.columns, 20)}.")
    return {role: None if name is None else names[str(name)] for role, name in wanted.items()}


def _time_columns(table: Table, frame: pd.DataFrame, chosen: dict[str, Any]) -> tuple[Any, Any]:
    """The column of dates or whole times, and the one of times of day. The file's name can stand in for the first."""
    clocks = [c for c in matches(frame, "clock") if c not in chosen.values() and is_clock(frame[c])]
    dated = [c for c in matches(frame, "time") if c not in clocks] + [c for c in frame if frame[c].dtype.kind == "M"]
    time = chosen.get("time", next(iter(dated), None))
    if time is None and not (clocks and table.date):
        lacks = "has times of day, but no date in a column or in its name" if clocks else "has no time column"
        raise DataError(
            f"{table.source} {lacks}; it has {listing(frame.columns)}. {_ADVICE}. "
            "For undated data, use Market.from_array."
        )
    timed = time is not None and plain(time) not in ("index", "unnamed0") and _has_clock(frame[time])
    return time, chosen.get("clock", None if timed else next(iter(clocks), None))


def _has_clock(column: pd.Series) -> bool:
    sample = cells.text(column[:1000]).str.replace(r"00?:00(:00(\.0+)?)?$", "", regex=True)
    return bool(sample.str.contains(r"\d:\d\d|\d{9}").any())


def _volume(frame: pd.DataFrame, columns: Mapping[Any, Any], price: Any) -> Any:
    """The best named one that is not all zeros. A coin's own volume comes before its value in a currency."""
    adjusted = [c for c in columns if plain(c) == "adjvolume" and "adj" in plain(price)]
    coins = [c for c in columns if re.match(r"(?i)volume[ _]?\(?[a-z0-9]{2,6}\)?$", str(c))]
    coins.sort(key=lambda c: bool(re.search(r"(?i)usd|eur|gbp|jpy|quote|to$", str(c))))
    found = [columns[c] for c in (*adjusted, *matches(columns, "volume"), *coins)]
    return next((c for c in found if len(found) == 1 or cells.text(frame[c]).str.contains("[1-9]").any()), None)


def _series(table: Table, frame: pd.DataFrame, long: bool, chosen: dict[str, Any]) -> dict[str, tuple[list[Any], Any]]:
    """Each series' price column, or its bid and ask, and its volume column. A wide table has several series."""
    columns = {column: column for column in frame}
    quotes = [chosen.get(side, find(columns, side)) for side in ("bid", "ask")]
    price = chosen.get("price", None if "bid" in chosen else find(columns, "price"))
    fields = [column for column in columns if plain(column) in FIELDS]
    # LOW, MID and BID are tickers too, so a few such names among others do not make a table of fields.
    tickers = (
        not long
        and not chosen.keys() - {"time", "clock"}
        and all(re.fullmatch(r"[A-Z0-9^][A-Z0-9.=/_-]*", str(c)) for c in columns)
    )
    tickers &= len(columns) > 2 * len(fields) and all(len(str(c)) <= 4 for c in fields)
    if not tickers and (price is not None or None not in quotes):
        # A feed of quotes has a last trade on few of its rows, if on any.
        traded = price is not None and (None in quotes or cells.text(frame[price]).str.contains("[1-9]").mean() > 0.9)
        return {table.name: ([price] if traded else quotes, chosen.get("volume", _volume(frame, columns, price)))}
    groups: dict[str, dict[str, Any]] = {}
    for column in columns:
        for pattern in (
            r"(?P<symbol>.+?)[_. ](?P<field>(?:adj[a-z]*[_. ]?)?[a-z]+)",
            r"(?P<field>(?:adj[a-z]*[_. ]?)?[a-z]+)[_. ](?P<symbol>.+)",
        ):
            parts = re.fullmatch(pattern, str(column), re.IGNORECASE)
            if parts and plain(parts["field"]) in FIELDS and plain(column) not in FIELDS:
                groups.setdefault(parts["symbol"], {})[parts["field"]] = column
                break
    if not long and groups and all(find(group, "price") for group in groups.values()):
        return {s: ([g[find(g, "price")]], _volume(frame, g, find(g, "price"))) for s, g in groups.items()}
    names = {plain(column) for column in columns}
    if (
        long
        or groups
        or not columns
        or (not tickers and (names <= FIELDS or "volume" in names or {"high", "low"} <= names))
    ):
        raise DataError(f"{table.source} has no price column; it has {listing(columns)}. {_ADVICE}.")
    return {str(column).strip(): ([column], None) for column in columns}


def _check_wide(prices: pd.DataFrame, source: str) -> None:
    """Refuse one series' fields under unknown names, which would pass for several symbols."""
    x = prices[:2000].to_numpy()
    if len(prices.columns) > 12 or np.isfinite(x).all(1).sum() < 5:
        return
    x = x[np.isfinite(x).all(1)]
    found = [
        f"{name!r} jumps like a volume"
        for name, z in zip(prices, np.log(x).T, strict=True)
        if np.median(np.abs(np.diff(z))) > 0.15
    ]
    for low, close, high in itertools.permutations(range(x.shape[1]), 3):
        between = (x[:, low] <= x[:, close]) & (x[:, close] <= x[:, high])
        if between.all() and ((x[:, close] - x[:, low]) / (x[:, high] - x[:, low] + 1e-300)).std() > 0.2:
            found.append(f"{prices.columns[low]!r} and {prices.columns[high]!r} look like a low and a high")
    if found and len(prices.columns) > 1:
        raise DataError(
            f"{source} has unknown column names, and {found[0]}. {_ADVICE}; or, if each is a symbol's price, "
            "list them with --symbols (symbols=)."
        )


def _times(table: Table, frame: pd.DataFrame, time: Any, clock: Any, hints: Hints, order: str | None) -> Stamps:
    if table.layout and table.layout.since_midnight:
        if table.date is None:
            raise DataError(f"{table.source} counts time from midnight, so its name must hold the date, as YYYYMMDD.")
        elapsed = cells.numbers(frame["time"], table.source, False, hints.decimal)
        return Stamps((table.date + pd.to_timedelta(elapsed, table.layout.since_midnight)).dt.as_unit("us"), np.nan)
    days = pd.Series(table.date, frame.index, name=clock) if time is None else frame[time]
    return stamps(days, None if clock is None else frame[clock], table.source, hints.date_format, order)


def rows(table: Table, hints: Hints, order: str | None = None) -> Rows:
    """`order` is that of the dates in the other files of a set."""
    frame, source = _with_flat_labels(table.cells), table.source
    if frame.columns.has_duplicates:
        raise DataError(
            f"{source} has more than one column named {listing(frame.columns[frame.columns.duplicated()])}."
        )
    chosen = _chosen(frame, source, hints.columns)
    midnight = table.layout and table.layout.since_midnight
    time, clock = ("time", None) if midnight else _time_columns(table, frame, chosen)
    unnamed = [c for c in frame if re.fullmatch(r"index|level\d|unnamed\d+", plain(c)) and c not in chosen.values()]
    values = frame.drop(columns=list({time, clock, *unnamed} - {None}))
    symbol = chosen.get("symbol", find(values.columns, "symbol"))
    values = values if symbol is None else values.drop(columns=symbol)
    series = _series(table, values, symbol is not None, chosen)
    wide = len(series) > 1
    if wide and hints.symbols and set(hints.symbols) <= set(series):
        series = {name: series[name] for name in hints.symbols}

    @cache
    def shown() -> str | None:
        example = "" if time is None else str(frame[time].iloc[0])
        continental, pointed = (bool(re.search(p, example)) for p in (r"^\d\d?\.\d\d?\.\d", r":\d\d\.\d"))
        return cells.decimal_mark(values.iloc[:, :20], pointed or (table.anglophone and not continental))

    def number(column: Any, price: bool) -> pd.Series:
        return cells.numbers(frame[column], source, price, hints.decimal, shown)

    bare = wide and all(name == str(price[0]).strip() for name, (price, _) in series.items()) and not hints.symbols
    if bare and table.cells.columns.nlevels == 1:
        sample = {
            name: cells.numbers(frame[p[0]][:2000], source, False, hints.decimal, shown)
            for name, (p, _) in list(series.items())[:13]
        }
        _check_wide(pd.DataFrame(sample).replace(0, np.nan), source)
    prices: dict[str, Any] = {
        name: sum(number(c, True) for c in price) / len(price) for name, (price, _) in series.items()
    }
    # Rows without a price are empty ones, holidays or notes.
    kept = np.logical_or.reduce([x.notna().to_numpy() for x in prices.values()])
    if not kept.any():
        raise DataError(f"{source} has no rows with a price.")
    frame = frame if kept.all() else frame[kept]
    found = _times(table, frame, time, clock, hints, order)
    names: Any = None if symbol is None else cells.text(frame[symbol]).str.replace(r"^'([=+@-])", r"\1", regex=True)
    if symbol is not None:
        cells.refuse(frame[symbol], (names == "").astype(bool), source, "is empty")
    parts = []
    for name, (price, volume) in series.items():
        scaled = table.layout and table.layout.tick != 1 and (prices[name].dropna() * len(price) % 1 == 0).all()
        ticks = round(1 / table.layout.tick) if table.layout and scaled else 1
        part = {"time": found.wall, "offset": found.offset, "symbol": name if names is None else names.astype(str)}
        part |= {"price": prices[name][kept] / ticks} | ({} if volume is None else {"volume": number(volume, False)})
        # Of rows at one time, the last wins; in a file that runs backwards, that is the first.
        parts.append(pd.DataFrame(part)[:: -1 if _runs_backwards(found.wall) else 1])
    return Rows(pd.concat(parts, ignore_index=True), symbol is not None, found)


def _runs_backwards(times: pd.Series) -> bool:
    return bool(times.iloc[0] > times.iloc[-1] and times.is_monotonic_decreasing)
