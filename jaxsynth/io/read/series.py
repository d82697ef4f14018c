"""The series that a table holds: one, or in a wide table several, each with the columns of its price and volume."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from jaxsynth.errors import DataError, listing
from jaxsynth.io.read import cells, guesses, keys, prices
from jaxsynth.io.read.reader import ADVICE, Reader
from jaxsynth.io.read.stamps import is_counted_time, is_dates
from jaxsynth.io.read.vendors import FIELDS, find, matches, plain, signs_quotes
from jaxsynth.market.market import Repair

_MOST_FIELDS = 24
"""So many columns are looked at to tell what unknown names stand for."""
_FEW_SYMBOLS = 12
"""Among more columns than this, one that jumps about is taken for a penny stock."""


class Fields(NamedTuple):
    """The columns of one series. It has a price, or else a bid and an ask."""

    price: Any = None
    volume: Any = None
    bid: Any = None
    ask: Any = None
    adjusted: bool = False
    """Whether the price is an adjusted close."""
    unadjusted: Any = None
    """The plain close, which stands in for an adjusted one that is negative."""


def _nonzero(column: pd.Series) -> pd.Series:
    return column.abs() > 0 if column.dtype.kind in "iuf" else cells.text(column).str.contains("[1-9]")


def _volume(frame: pd.DataFrame, columns: Mapping[Any, Any], price: Any) -> Any:
    """The best named one that is not all zeros. A coin's own volume comes before its value in a currency."""
    adjusted = [c for c in columns if plain(c) == "adjvolume" and "adj" in plain(price)]
    coins = [c for c in columns if re.match(r"(?i)volume[ _]?\(?[a-z0-9]{2,6}\)?$", str(c))]
    coins.sort(key=lambda c: bool(re.search(r"(?i)usd|eur|gbp|jpy|quote|to$", str(c))))
    found = [columns[c] for c in (*adjusted, *matches(columns, "volume"), *coins)]
    return next((c for c in found if len(found) == 1 or _nonzero(frame[c]).any()), None)


def _named_fields(frame: pd.DataFrame, columns: Mapping[Any, Any], chosen: dict[str, Any]) -> Fields | None:
    """One series, from columns that are listed under the names of their fields."""
    bid, ask = (chosen.get(side, columns.get(find(columns, side))) for side in ("bid", "ask"))
    name = chosen.get("price", None if "bid" in chosen else find(columns, "price"))
    price, quoted = columns.get(name), bid is not None and ask is not None
    if price is None and not quoted:
        return None
    volume = chosen["volume"] if "volume" in chosen else _volume(frame, columns, name)
    # A feed of quotes has a last trade on few of its rows, if on any.
    if quoted and (price is None or ("price" not in chosen and _nonzero(frame[price]).mean() <= 0.9)):
        return Fields(volume=volume, bid=bid, ask=ask)
    adjusted = "adj" in plain(name) and "unadj" not in plain(name)
    closes = [column for column in columns if "adj" not in plain(column) and adjusted and "price" not in chosen]
    return Fields(price, volume, adjusted=adjusted, unadjusted=columns.get(find(closes, "price")))


def _by_symbol(columns: Sequence[Any]) -> dict[str, dict[str, Any]]:
    """Columns such as KO_close or Close KO, by symbol and then by field."""
    groups: dict[str, dict[str, Any]] = {}
    for column in columns:
        name = str(column)
        cuts = [(name[: cut.start()], name[cut.end() :]) for cut in re.finditer(r"(?<=.)[_. ](?=.)", name)]
        # The longest name of a field wins, and one at the end comes before one at the start.
        readings = [pair for pair in (*cuts, *(cut[::-1] for cut in cuts[::-1])) if plain(pair[1]) in FIELDS]
        if readings and plain(column) not in FIELDS:
            symbol, field = readings[0]
            groups.setdefault(symbol, {})[field] = column
    return groups


def _are_tickers(reader: Reader) -> bool:
    """LOW, MID and BID are tickers too, so a few such names among others do not make a table of fields."""
    fields = [column for column in reader.values if plain(column) in FIELDS]
    if reader.symbol is not None or reader.chosen.keys() - {"time", "clock"} or any(len(str(c)) > 4 for c in fields):
        return False
    others = [column for column in reader.values if column not in fields and not cells.is_words(reader.frame[column])]
    if len(others) <= len(fields) or not all(re.fullmatch(r"[A-Z0-9^][A-Z0-9.=/_-]*", str(c)) for c in fields + others):
        return False
    return not reader.repeats_times and not (any(map(signs_quotes, fields)) and "PERMNO" in others)


def _named_series(reader: Reader) -> dict[str, Fields]:
    """The series whose columns are known by their names, if there are any."""
    frame, columns = reader.frame, list(reader.values)
    if (lone := _named_fields(frame, dict(zip(columns, columns, strict=True)), reader.chosen)) is not None:
        return {} if _are_tickers(reader) else {reader.table.name: _with_guessed_volume(reader, lone)}
    groups = {
        symbol: _named_fields(frame, group, {})
        for symbol, group in _by_symbol(columns).items()
        if not all(cells.is_words(frame[column]) for column in group.values())
    }
    found = {symbol: fields for symbol, fields in groups.items() if fields is not None}
    return found if reader.symbol is None and len(found) == len(groups) else {}


def _with_guessed_volume(reader: Reader, fields: Fields) -> Fields:
    unknown = [column for column in reader.values if plain(column) not in FIELDS and column != fields.price]
    if fields.volume is not None or fields.price is None or "volume" in reader.chosen or len(unknown) < 2:
        return fields
    first = reader.first_numbers([fields.price, *unknown[:_MOST_FIELDS]])
    return fields._replace(volume=guesses.find_volume(first, fields.price))


def _guessed_bars(reader: Reader, first: pd.DataFrame, bar: guesses.Range) -> Fields | None:
    """The close and the volume among an open, a high and a low."""

    def in_order() -> pd.Index:
        times = reader.times(reader.frame.index[~cells.is_empty(reader.frame[bar.high])]).wall
        rows = times[times.index.isin(first.index)].sort_values(kind="stable").index
        return rows if reader.symbol is None else reader.symbols(rows).loc[rows].sort_values(kind="stable").index

    if (close := guesses.find_close(first, bar, in_order)) is None:
        return None
    named = _volume(reader.frame, {column: column for column in reader.values}, close)
    found = (named, guesses.find_volume(first, close), guesses.largest_count(first))
    volume = reader.chosen.get("volume", next((column for column in found if column is not None), None))
    detail = f"{close!r} behaves like a close, and is the price; the volume is {volume!r}"
    reader.made.append(Repair("unknown columns", 1, detail))
    return Fields(close, volume)


def _refuse_unknown(reader: Reader, evidence: str) -> NoReturn:
    raise DataError(
        f"{reader.source} has unknown column names, and {evidence}. {ADVICE}; or list the columns that are symbols' "
        "prices with --symbols (symbols=)."
    )


def _check_wide(reader: Reader, first: pd.DataFrame, skipped: list[Any]) -> None:
    """Refuse what would pass for a price for each symbol, and is not."""
    frame = reader.frame
    if 1 < first.shape[1] <= _FEW_SYMBOLS and (amounts := guesses.jumpy(first)):
        _refuse_unknown(reader, f"{amounts[0]!r} jumps like a volume")
    for name in first.columns[(first == 0).mean() > 0.5] if first.shape[1] > 1 else ():
        # Zeros may stand for the time before a listing or after it, but not for most of the time between.
        filled = np.flatnonzero(reader.numbers(frame[name]).dropna())
        if not len(filled) or len(filled) < np.ptp(filled) / 2:
            _refuse_unknown(reader, f"{name!r} is mostly zeros")
    for name in skipped if first.shape[1] > 1 and reader.time is not None else ():
        dated = is_dates(frame[name]) and frame[name].nunique() > frame[name].count() / 2
        if dated and not cells.text(frame[name]).equals(cells.text(frame[reader.time])):
            _refuse_unknown(reader, f"{name!r} has dates of its own, which the columns after it may follow")


def _unnamed_series(reader: Reader) -> dict[str, Fields]:
    """One series whose fields have unknown names; or else a price for each symbol, beside any text."""
    times = [name for name in matches(reader.values, "time") if is_counted_time(reader.frame[name])]
    skipped = [name for name, column in reader.values.items() if cells.is_words(column) or name in times]
    numeric = [name for name in reader.values if name not in skipped]
    if len(numeric) == 2 and reader.repeats_times:  # Of a long table's two columns of numbers, one names the security.
        numeric = [name for name in numeric if not keys.could_be_key(reader.frame[name])] or numeric
    names, symbols = set(map(plain, numeric)), {str(name).strip(): Fields(name) for name in numeric}
    fields = names <= FIELDS or "volume" in names or {"high", "low"} <= names
    wide = reader.symbol is None and not _by_symbol(numeric) and (not fields or _are_tickers(reader))
    if wide and reader.hints.symbols and set(reader.hints.symbols) <= set(symbols):
        return symbols
    first = reader.first_numbers(numeric[:_MOST_FIELDS])
    bar = guesses.find_range(first) if len(numeric) <= _MOST_FIELDS else None
    if bar and (guessed := _guessed_bars(reader, first, bar)):
        return {reader.table.name: guessed}
    if not bar and (returns := guesses.find_returns(first, least_share=0.5 if wide else 0)):
        prices.refuse_returns(reader.source, returns)
    if not wide:
        raise cells.NoPrices(f"{reader.source} has no price column; it has {listing(reader.values, 20)}. {ADVICE}.")
    if bar and len(numeric) <= _FEW_SYMBOLS:
        _refuse_unknown(reader, f"{bar.low!r} and {bar.high!r} look like a low and a high")
    _check_wide(reader, first, skipped)
    if skipped and len(numeric) > 1:
        reader.made.append(Repair("text columns", len(skipped), f"no prices in {listing(skipped)}; skipped"))
    return symbols


def find_series(reader: Reader) -> dict[str, Fields]:
    """Each series by its symbol. A long table is one series, with the symbols in a column."""
    found, wanted = _named_series(reader) or _unnamed_series(reader), reader.hints.symbols
    return {name: found[name] for name in wanted} if wanted and set(wanted) <= set(found) else found
