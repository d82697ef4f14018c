"""Reading a table as it stood at an earlier time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pandas as pd

from jaxsynth.errors import DataError
from jaxsynth.market.market import MarketData
from jaxsynth.market.session import DAY, Session

LaidOut = tuple[MarketData, set[str]]


def laid_out_until(
    lay_out: Callable[[pd.DataFrame], LaidOut], rows: pd.DataFrame, until: Any, session: Session | None, source: str
) -> LaidOut:
    """What `lay_out` makes of the rows whose bars have ended by `until`.

    When a bar ends is known only once the bars are laid out. So if one turns out to be unfinished, they are laid out
    again without its rows.
    """
    times = rows["time"]
    if times.dtype.kind != "M":
        clocks = [Session()]
    elif session and session.dated:
        clocks, times = [session], session.label(pd.DatetimeIndex(times))
    else:  # Times without a zone may yet turn out to be in UTC.
        own = Session(DAY, tz=None if times.dt.tz is None else str(times.dt.tz))
        clocks = [own, replace(own, zone="UTC")]
    limit = max(MarketData(pd.DataFrame(), None, clock).as_times([until])[0] for clock in clocks)

    def too_few(count: str) -> DataError:
        first = f"its first row is at {times.min()}"
        return DataError(f"{source} has {count} by {until}: {first}. Give a later --until (until=).")

    begun = times[(times < limit) & rows["price"].notna()]
    if not len(begun) or (not session and begun.min() == begun.max()):
        raise too_few("only one timestamp" if len(begun) else "0 bars that end")
    market, unsplit = lay_out(rows[times < limit])
    if 0 < (ended := market.count_before(until)) < len(market):
        market, unsplit = lay_out(rows[times < market.session.ends(market.times)[ended - 1]])
    market = market[: market.count_before(until)]
    if not len(market):
        raise too_few("0 bars that end")
    return market.select([symbol for symbol in market.symbols if market.prices[symbol].notna().any()]), unsplit
