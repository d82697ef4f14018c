"""From a file or DataFrame, long or wide, to checked rows of time, symbol, price and volume."""

import re
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from jaxsynth.errors import DataError, listing

# Column names for each role, best first, without case, spaces or punctuation.
_ROLES = {
    "time": ("timestamp", "datetime", "date", "time", "opentime", "index", "unnamed0"),
    "symbol": ("symbol", "ticker", "asset", "instrument"),
    "price": ("adjclose", "adjustedclose", "close", "closelast", "last", "price", "mid", "midprice"),
    "volume": ("volume", "vol"),
}
_OTHER_FIELDS = ("open", "high", "low", "bid", "ask")
_EMPTY = ["", "NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL", "None"]
_UTC_OFFSET = r"(?<=\d)\s?(?:Z|[+-]\d\d:?\d\d)$"
PARQUET = (".parquet", ".pq")


def _plain(name: object) -> str:
    return re.sub(r"[^a-z0-9]", "", str(name).lower())


def _find(columns: Any, role: str) -> Any:
    """The column that best fills a role, or None."""
    names = {_plain(column): column for column in columns}
    return next((names[name] for name in _ROLES[role] if name in names), None)


def load(path: Path) -> pd.DataFrame:
    """One Parquet or CSV file as it stands."""
    try:
        if path.suffix.lower() in PARQUET:
            return pd.read_parquet(path)
        # The separator is the one that cuts the header into the most names.
        first_row = partial(pd.read_csv, path, header=None, nrows=1, dtype=str, keep_default_na=False)
        separator, header = max(((s, first_row(sep=s).iloc[0]) for s in ",;\t"), key=lambda pair: len(pair[1]))
        if len(twice := header[header.duplicated() & (header != "")]):
            raise DataError(f"{path} has more than one column named {listing(twice)}.")
        symbol = _find(header, "symbol")
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            return pd.read_csv(
                path,
                sep=separator,
                dtype={symbol: str},
                keep_default_na=False,
                na_values={name: [""] if name == symbol else _EMPTY for name in header},
                index_col=False,
                low_memory=False,
            )
    except DataError:
        raise
    except (ValueError, EOFError, pa.ArrowException, pd.errors.ParserWarning) as error:
        raise DataError(f"Cannot read {path} as a table: {str(error).strip()}") from None


def rows(table: pd.DataFrame, source: str, name: str, date_format: str | None) -> tuple[pd.DataFrame, bool]:
    """Columns `time`, `symbol`, `price` and perhaps `volume`. And whether the table was long.

    A lone series gets the symbol `name`.
    """
    table = _with_flat_labels(table)
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()]
        raise DataError(f"{source} has more than one column named {listing(twice)}.")
    table = table.dropna(how="all")
    if table.empty:
        raise DataError(f"{source} has no rows.")
    time = _find(table.columns, "time")
    if time is None:
        time = next((c for c in table if pd.api.types.is_datetime64_any_dtype(table[c])), None)
    if time is None:
        raise DataError(
            f"{source} has no time column. Name one 'timestamp' or 'date'; it has {listing(table.columns)}. "
            "For undated data, use Market.from_array."
        )
    stamps, used = table[time], [time]
    if _plain(time) == "date" and (clock := next((c for c in table if _plain(c) == "time"), None)):
        stamps, used = (stamps.astype(str) + " " + table[clock].astype(str)).rename(time), [time, clock]
    times = _times(stamps, source, date_format)
    table = table.drop(columns=[c for c in table if c in used or _plain(c) in ("index", "unnamed0")])
    symbol = _find(table.columns, "symbol")
    if symbol is not None:
        _refuse(table[symbol], table[symbol].isna(), source, "is empty")
    parts = []
    for label, (price, volume) in _series(table.columns, symbol is not None, source, name).items():
        symbols = label if symbol is None else table[symbol].astype(str).str.strip()
        part = pd.DataFrame({"time": times, "symbol": symbols, "price": numbers(table[price], source, True)})
        parts.append(part if volume is None else part.assign(volume=numbers(table[volume], source, False)))
    return pd.concat(parts, ignore_index=True), symbol is not None


def _with_flat_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Move a meaningful index into the columns, and join two column levels as `symbol_field`."""
    if table.columns.nlevels == 2:
        if _find(table.columns.get_level_values(0), "price") is not None:
            table = table.swaplevel(axis=1)
        table = table.set_axis(["_".join(str(p) for p in pair if p != "") for pair in table.columns], axis=1)
    labelled = not pd.api.types.is_numeric_dtype(table.index) or _find(table.index.names, "time") is not None
    return table.reset_index(drop=not labelled or any(name in table for name in table.index.names))


def _series(columns: pd.Index, long: bool, source: str, name: str) -> dict[str, tuple[Any, Any]]:
    """The price and volume column of each series: one pair in a long table, one a symbol in a wide one."""
    if (price := _find(columns, "price")) is not None:
        return {name: (price, _find(columns, "volume"))}
    fields = {*_ROLES["price"], *_ROLES["volume"], *_OTHER_FIELDS}
    groups: dict[str, dict[str, Any]] = {}
    for column in columns:
        for parts in (str(column).rpartition("_"), str(column).partition("_")[::-1]):
            if parts[0] and _plain(parts[2]) in fields:
                groups.setdefault(parts[0], {})[parts[2]] = column
                break
    plain = {_plain(column) for column in columns}
    if not long and groups and all(_find(group, "price") for group in groups.values()):
        return {s: (g[_find(g, "price")], g.get(_find(g, "volume"))) for s, g in groups.items()}
    # LOW and OPEN are tickers too, so one such name among others does not make a table of fields.
    if long or groups or plain <= fields or "volume" in plain or {"high", "low"} <= plain:
        raise DataError(f"{source} has no price column. Name one 'close' or 'price'; it has {listing(columns)}.")
    return {str(column).strip(): (column, None) for column in columns}


def _refuse(column: pd.Series, bad: pd.Series, source: str, problem: str) -> None:
    """Name the first bad cell. Rows count from 1, below the header."""
    if bad.any():
        row = bad.idxmax()
        value = "the cell" if pd.isna(column[row]) else repr(str(column[row]))
        others = f" ({bad.sum() - 1:,} more rows like it)" if bad.sum() > 1 else ""
        raise DataError(f"{source}, column {column.name!r}, row {row + 1}: {value} {problem}{others}.")


def numbers(column: pd.Series, source: str, price: bool) -> pd.Series:
    """A column of positive prices or non-negative volumes, with NaN for empty cells."""
    numeric = column.dtype.kind not in "bmM"
    values = pd.to_numeric(column if numeric else column.astype(str), errors="coerce").astype(np.float64)
    _refuse(column, column.notna() & ~np.isfinite(values), source, "is not a finite number")
    if price:
        _refuse(column, values <= 0, source, "is not a positive price")
    else:
        _refuse(column, values < 0, source, "is a negative volume")
    return values


def _times(column: pd.Series, source: str, date_format: str | None) -> pd.Series:
    _refuse(column, column.isna(), source, "is empty")
    if pd.api.types.is_datetime64_any_dtype(column):
        return pd.Series(pd.DatetimeIndex(column).as_unit("us"), column.index)
    codes, distinct = pd.factorize(column)
    if pd.api.types.is_numeric_dtype(column) and not date_format:
        if column.between(1e7, 1e8).all():
            date_format, distinct = "%Y%m%d", distinct.astype(np.int64)
        elif column.min() >= 1e8:
            # Seconds, milli-, micro- and nanoseconds since 1970 do not overlap between 1973 and 2286.
            unit = ("s", "ms", "us", "ns")[min(int(np.log10(column.min()) - 8) // 3, 3)]
            times = pd.to_datetime(column, unit=unit, errors="coerce")
            _refuse(column, times.isna() | (times.dt.year > 2286), source, "is not a time since 1970")
            return times.dt.as_unit("us")
        else:
            _refuse(column, column < 1e8, source, "is not a time; for undated data, use Market.from_array")
    text = distinct.astype(str).str.strip()
    # An offset other than UTC's names no time zone, so the wall clock beside it is what is kept.
    utc = text.str.contains(r"(?:Z|\+00:?00)$").all()
    text = text.where(~text.str.contains(":"), text.str.replace(_UTC_OFFSET, "", regex=True))
    readings = [pd.to_datetime(text, format=f, errors="coerce") for f in _formats(text[0], date_format)]
    readings.sort(key=lambda times: times.isna().sum())
    bad = pd.Series(readings[0].isna()[codes], column.index)
    _refuse(column, bad, source, "is not a time. Give its layout with --date-format (date_format=)")
    if len(readings) > 1 and not readings[1].hasnans and not readings[0].equals(readings[1]):
        example = text[readings[0] != readings[1]][0]
        raise DataError(
            f"{source}, column {column.name!r}: {example!r} could have the day or the month first. "
            "Say which with --date-format (date_format=), such as %d/%m/%Y."
        )
    times = readings[0].as_unit("us")
    return pd.Series((times.tz_localize("UTC") if utc and times.tz is None else times)[codes], column.index)


def _formats(example: str, given: str | None) -> list[str]:
    """The layouts that a first timestamp admits."""
    if given:
        return [given.removesuffix("%z").strip()]
    if re.match(r"\d{4}\D", example):
        return ["ISO8601"]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        guesses = {guess_datetime_format(example, dayfirst=first) for first in (False, True)}
    return [f for f in guesses if f and not f.startswith("%Y%d")] or ["ISO8601"]
