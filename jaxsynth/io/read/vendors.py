"""All that is known of particular vendors: their column names, their headerless layouts and their file names."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

# Column names for each role, best first, without case, accents, spaces or punctuation.
_NAMES = {
    "time": "timestamp datetime date time opentime localtime gmttime utctime timeutc dateutc timestamputc tradedate "
    "tradingday dtyyyymmdd datum fecha data transacttime windowstart tsevent unix unixtimestamp epoch",
    "clock": "time timestamp zeit uhrzeit hora heure",
    "symbol": "symbol ticker asset instrument sym pair",
    "price": "adjclose adjustedclose closeadj closeadjusted adjcloseprice adjustedcloseprice close closeprice "
    "closingprice closelast pxlast last lastprice price mid midprice ultimo fechamento cierre zuletzt schluss "
    "schlusskurs dernier cloture chiusura zamkniecie prc dlyprc prccd 收盘 收盘价 終値",
    "bid": "bid bidprice bestbid bidclose closebid bidpx00",
    "ask": "ask askprice bestask askclose closeask offer askpx00",
    "volume": "volume vol realvolume basevolume totalvolume pxvolume volumen wolumen size qty quantity "
    "tickvol tickvolume dlyvol cshtrd 成交量 出来高",
    "other": "open high low adjopen adjhigh adjlow adjvolume dividends stocksplits capitalgains repaired vwap",
}
ROLES = {role: names.split() for role, names in _NAMES.items()}
FIELDS = {name for role in ("price", "bid", "ask", "volume", "other") for name in ROLES[role]}


class Headerless(NamedTuple):
    """A layout that is known by its first row, with the cells joined by commas."""

    first_row: str
    columns: str
    """A dash is a column that is not needed."""
    scale: float = 1
    """What a price of 1 is written as, where all prices are whole numbers."""
    since_midnight: str | None = None
    """The unit of times that count from the midnight of the date in the file's name."""


_N, _DAY = r"[^,]*\d[^,]*", r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"
_QUOTES, _QUOTE_COLUMNS = r"(,[\d.]*){8,10}", "time - - - bid - - - - ask"
LOBSTER = Headerless("", "time bid ask size", 1e4, "s")
"""What a message file and its order book make together."""
HEADERLESS = {
    "Binance bars": Headerless(
        rf"\d{{10,16}}(,{_N}){{5}},\d{{10,16}}(,{_N}){{4,5}}", "time open high low close volume"
    ),
    "Binance trades": Headerless(rf"\d+(,{_N}){{3}},\d{{13,16}}(,true|,false)+", "- price qty - time"),
    "Binance joined trades": Headerless(rf"\d+(,{_N}){{4}},\d{{13,16}}(,true|,false)+", "- price qty - - time"),
    "HistData ticks": Headerless(rf"\d{{8}} \d{{9}}(,{_N}){{3}}", "time bid ask"),
    "TrueFX": Headerless(rf"[a-z]{{3}}/?[a-z]{{3}}(,{_N}){{3}}", "symbol time bid ask"),
    "Lean days and hours": Headerless(rf"\d{{8}} \d\d:\d\d(,{_N}){{5}}", "time open high low close volume", 1e4),
    "Lean minutes": Headerless(rf"(0|\d{{1,5}}000)(,{_N}){{5}}", "time open high low close volume", 1e4, "ms"),
    "Lean quotes by day or hour": Headerless(rf"\d{{8}} \d\d:\d\d{_QUOTES}", _QUOTE_COLUMNS, 1e4),
    "Lean quotes by minute": Headerless(rf"(0|\d{{1,5}}000){_QUOTES}", _QUOTE_COLUMNS, 1e4, "ms"),
    "ccxt, Kraken": Headerless(rf"\d{{10,13}}(,{_N}){{5,6}}", "time open high low close volume"),
    "MetaTrader, Kibot": Headerless(
        rf"({_DAY}|\d{{8}}),\d\d?:[^,]*(,{_N}){{4,7}}", "date time open high low close volume"
    ),
    "HistData, FirstRate": Headerless(rf"({_DAY}|\d{{8}})[^,]*(,{_N}){{4,6}}", "time open high low close volume"),
}

FILE_NAMES = (
    r"(?P<symbol>[A-Z0-9]+(?:_PERP)?)-(?:\d+(?:[smhdw]|mo)|trades|aggTrades)-\d{4}-\d\d",  # Binance
    r"(?:DAT|HISTDATA_COM)_[A-Z]+_(?P<symbol>[A-Z0-9]+)_(?:M1|T)",  # HistData
    r"(?P<symbol>[A-Z.]+)_\d{4}-\d\d-\d\d_\d+_\d+_(?:message|orderbook)",  # LOBSTER
    r"^\d{8}_(?P<symbol>[^_]+)_(?:second|minute)_(?:trade|quote)",  # Lean
    r"(?P<symbol>[^_]+)_\d{8}_(?:second|minute)_(?:trade|quote)",
    r"^[A-Z0-9_]+_(?P<symbol>[^_,]+), (?:\d+[SDWM]?|[DWM])(?![A-Za-z0-9])",  # TradingView
)
COMPANIONS = (
    (r"_message", "_orderbook"),  # LOBSTER's order book is read with its messages.
    (r"^(DAT_.*)\.(?:csv|xlsx)$", r"\1.txt"),  # HistData's report.
    (r"_trade\.", "_quote."),  # Lean's quotes are read only where it has no trades.
    (r"_trade\.", "_openinterest."),
)
"""A pattern in the name of a table, and what takes its place in the name of a file that is not read by itself."""


def order_book(message: Path) -> Path | None:
    """The LOBSTER order book that belongs to a file, if it is named like a file of messages."""
    return message.with_name(message.name.replace("_message", "_orderbook")) if "_message" in message.name else None


def signs_quotes(price: object) -> bool:
    """CRSP puts a minus sign before the middle of the bid and the ask, on a day without a trade."""
    return plain(price).endswith("prc")


def scale(columns: Iterable[Any], prices: pd.Series) -> float:
    """Databento, known by its times, writes prices as billionths unless it is asked not to."""
    return 1e9 if any(plain(column) in ("tsevent", "tsrecv") for column in columns) and prices.median() > 1e6 else 1


@lru_cache(1 << 14, typed=True)
def plain(name: Any) -> str:
    """Alpha Vantage numbers its columns, and others add a unit in brackets."""
    text = unicodedata.normalize("NFKD", str(name)).lower()
    letters = re.sub(r"^\d\. |\s[(\[][^()]*[)\]]$|[\W_]", "", text.strip())
    return re.sub(r"[^a-z0-9]", "", letters) or letters


def matches(columns: Iterable[Any], role: str) -> list[Any]:
    """The columns that could fill a role, best first."""
    known = [column for column in columns if plain(column) in ROLES[role]]
    return sorted(known, key=lambda column: ROLES[role].index(plain(column)))


def find(columns: Iterable[Any], role: str) -> Any:
    return next(iter(matches(columns, role)), None)


def headerless(cells: list[str]) -> Headerless | None:
    row = ",".join(cell.replace(",", ".").removesuffix(".0") for cell in cells).rstrip(",").lower()
    return next((layout for layout in HEADERLESS.values() if re.fullmatch(layout.first_row, row)), None)
