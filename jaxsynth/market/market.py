"""A cleaned table of prices and volumes, with its session."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxsynth.errors import DataError, listing
from jaxsynth.market.session import Session


class Repair(NamedTuple):
    """One kind of change made while reading, and how often it was made."""

    kind: str
    number: int
    detail: str

    def __str__(self) -> str:
        return f"{self.kind} ({self.number:,}): {self.detail}"


class Split(NamedTuple):
    """A change in the unit that a symbol is quoted in. Earlier bars have been restated in the new one."""

    time: Any
    """That of the first bar in the new unit."""
    symbol: str
    price_ratio: float
    """Earlier prices were divided by this: the new shares for each old one."""
    volume_ratio: float
    """Earlier volumes were multiplied by this."""


@dataclass(frozen=True, eq=False, repr=False)
class MarketData:
    """Real bars. `jaxsynth.Market` adds the ways to make them."""

    prices: pd.DataFrame
    """Time by symbol. NaN where a symbol has no bar; nothing is filled in."""
    volumes: pd.DataFrame | None
    session: Session
    repairs: tuple[Repair, ...] = ()
    excluded: tuple[tuple[Any, str], ...] = ()
    """The time and symbol of each move that may be a split. Models do not learn from these."""
    source: str = "the data"
    priced: bool = True
    """False if `prices` holds plain values, from `from_values`."""
    splits: tuple[Split, ...] = ()

    @property
    def symbols(self) -> list[str]:
        return list(self.prices.columns)

    @property
    def channels(self) -> tuple[str, ...]:
        """What a model learns from: returns and perhaps volumes, or plain values."""
        return ("returns", *["volumes"] * (self.volumes is not None)) if self.priced else ("values",)

    @property
    def times(self) -> pd.Index:
        return self.prices.index

    def __len__(self) -> int:
        return len(self.prices)

    def __getitem__(self, rows: slice) -> Self:
        """A range of bars by position, on the same session."""
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError("A Market takes a range of rows, as in market[:1000]. For symbols, use select.")
        volumes = None if self.volumes is None else self.volumes.iloc[rows]
        return replace(self, prices=self.prices.iloc[rows], volumes=volumes)

    def __repr__(self) -> str:
        span = f" from {self.times[0]} to {self.times[-1]}" if len(self) else ""
        return f"<Market: {len(self.symbols)} symbols, {len(self):,} bars{span}; {self.session}>"

    def select(self, symbols: Sequence[str]) -> Self:
        """These symbols alone, in this order."""
        symbols = list(dict.fromkeys([symbols] if isinstance(symbols, str) else symbols))
        if missing := [symbol for symbol in symbols if symbol not in self.prices]:
            raise DataError(f"{self.source} lacks {listing(missing)}; it has {listing(self.symbols)}.")
        volumes = None if self.volumes is None else self.volumes[symbols]
        excluded = tuple((time, symbol) for time, symbol in self.excluded if symbol in symbols)
        splits = tuple(split for split in self.splits if split.symbol in symbols)
        return replace(self, prices=self.prices[symbols], volumes=volumes, excluded=excluded, splits=splits)

    def as_times(self, times: Sequence[Any] | pd.Index) -> pd.Index:
        """Times in any usual form, on this market's clock; or row numbers, if undated."""

        def read(time: Any) -> Any:
            try:
                if not self.session.dated:
                    return int(time)
                if isinstance(time, int | float | np.number) or pd.isna(stamp := pd.Timestamp(time)):
                    raise ValueError
            except (TypeError, ValueError):
                form = "a time such as 2018-04-10 or '2018-04-10 12:00'" if self.session.dated else "a row number"
                raise DataError(f"Cannot read {time!r} as {form}.") from None
            return stamp

        def labelled(stamps: Any) -> pd.DatetimeIndex:
            return self.session.label(pd.DatetimeIndex(stamps)).as_unit("us")

        if self.session.dated and isinstance(times, pd.DatetimeIndex) and not times.hasnans:
            return labelled(times)
        found = [read(time) for time in times]
        if not self.session.dated:
            return pd.Index(found, np.int64)
        if len({stamp.tzinfo for stamp in found}) > 1:
            found = [labelled([stamp])[0] for stamp in found]
        return labelled(found)

    def counts_before(self, times: Sequence[Any] | pd.Index) -> Int[np.ndarray, " time"]:
        """The number of bars that have ended by each time, or that come before each row number in undated data."""
        return self.session.ends(self.times).searchsorted(self.as_times(times), "right")

    def count_before(self, time: Any) -> int:
        return int(self.counts_before([time])[0])

    def split(self, at: Any) -> tuple[Self, Self]:
        """The bars that have ended by a time, and the rest. A fraction splits at the nearest start of a day."""
        if isinstance(at, float):
            if not 0 < at < 1:
                raise DataError(f"The fraction to split at must lie between 0 and 1, not {at}.")
            starts = np.flatnonzero(np.diff(self.session.locate(self.times)[0])) + 1
            row = round(at * len(self))
            row = int(starts[np.abs(starts - row).argmin()]) if len(starts) else row
        else:
            row = self.count_before(at)
        if not 0 < row < len(self):
            raise DataError(
                f"Splitting at {at} leaves one side empty: {self.source} runs from {self.times[0]} to {self.times[-1]}."
            )
        return self[:row], self[row:]

    def joined(self, later: "MarketData") -> Self:
        """These bars, then later ones of the same symbols on the same session."""
        volumes = None if self.volumes is None else pd.concat([self.volumes, later.volumes])
        excluded, splits = (tuple(dict.fromkeys(getattr(self, x) + getattr(later, x))) for x in ("excluded", "splits"))
        prices = pd.concat([self.prices, later.prices])
        return replace(self, prices=prices, volumes=volumes, excluded=excluded, splits=splits)

    def summary(self) -> pd.DataFrame:
        """One row for each symbol."""
        columns = {
            "bars": self.prices.count(),
            "first": self.prices.apply(pd.Series.first_valid_index),
            "last": self.prices.apply(pd.Series.last_valid_index),
            "last price": self.prices.ffill().iloc[-1],
        }
        return pd.DataFrame(columns if self.volumes is None else {**columns, "median volume": self.volumes.median()})

    def tail(self, bars: int) -> Self:
        """The last bars. A symbol that is missing from the first of them takes its latest earlier price."""
        first = max(len(self) - bars, 0)
        tail = self[first:]
        prices = tail.prices.copy()
        prices.iloc[0] = self.prices.iloc[: first + 1].ffill().iloc[-1]
        return replace(tail, prices=prices, volumes=None if tail.volumes is None else tail.volumes.copy())
