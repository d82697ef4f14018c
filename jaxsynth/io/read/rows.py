"""The order that rows are kept in, and the rows that are dropped before they become bars.

Once `in_order` has sorted them, each symbol's rows are together and in order of time. Every later step relies on that.
"""

from itertools import pairwise

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int, Shaped

from jaxsynth.errors import DataError, listing
from jaxsynth.io.read.hours import SATURDAY
from jaxsynth.market.market import Repair
from jaxsynth.market.session import DAY, seconds, weekday


def in_order(rows: pd.DataFrame) -> pd.DataFrame:
    """Sorted by symbol and then by time. Symbols, and rows of one time, keep the order of the source.

    The symbols become categories, since grouping by codes is several times faster than grouping by text.
    """
    codes, symbols = pd.factorize(rows["symbol"])
    rows = rows.assign(symbol=pd.Categorical.from_codes(codes, list(symbols)))
    return rows.iloc[sorting(codes, _instants(rows))].reset_index(drop=True)


def sorting(groups: Int[np.ndarray, " row"], times: Int[np.ndarray, " row"]) -> Int[np.ndarray, " row"]:
    """The stable order by group and then by time."""
    order = np.argsort(groups.astype(np.min_scalar_type(groups.max(initial=0))), kind="stable")
    # Most files are in order of time already, and then the cheaper sort is enough.
    backwards = (np.diff(times[order]) < 0) & (np.diff(groups[order]) == 0)
    return np.lexsort((times, groups)) if backwards.any() else order


def _instants(rows: pd.DataFrame) -> Int[np.ndarray, " row"]:
    return rows["time"].astype(np.int64).to_numpy()


def symbol_codes(rows: pd.DataFrame) -> Int[np.ndarray, " row"]:
    return rows["symbol"].array.codes


def by_symbol(rows: pd.DataFrame) -> dict[str, slice]:
    """Where each symbol's rows are."""
    symbols, codes = rows["symbol"].cat.categories, symbol_codes(rows)
    edges = np.append(codes.searchsorted(np.arange(len(symbols), dtype=codes.dtype)), len(rows))
    return {symbol: slice(*own) for symbol, own in zip(symbols, pairwise(edges), strict=True) if own[0] < own[1]}


def repeats(rows: pd.DataFrame, values: Shaped[np.ndarray, " row"]) -> Bool[np.ndarray, " row"]:
    """The rows with the symbol and the value of the row before."""
    codes = symbol_codes(rows)
    return np.append(False, (values[1:] == values[:-1]) & (codes[1:] == codes[:-1]))


def superseded(rows: pd.DataFrame) -> Bool[np.ndarray, " row"]:
    """The rows whose symbol has a later row of the same time."""
    return np.roll(repeats(rows, _instants(rows)), -1)


def weekdays_of(rows: pd.DataFrame) -> Int[np.ndarray, " row"]:
    return weekday(seconds(pd.DatetimeIndex(rows["time"])) // DAY)


def numbered(times: pd.Series) -> tuple[Int[np.ndarray, " row"], pd.Index]:
    """Each row's place among the distinct times, and those times in order."""
    index = pd.Index(times)
    if not index.is_monotonic_increasing:
        return index.factorize(sort=True)
    new = np.append(True, index[1:] != index[:-1])
    return np.cumsum(new) - 1, index[new]


def distinct_times(rows: pd.DataFrame) -> pd.DatetimeIndex:
    """In order. Among ticks, this is much quicker than `numbered`."""
    instants = np.sort(_instants(rows))
    return pd.DatetimeIndex(instants[np.append(True, instants[1:] != instants[:-1])], dtype=rows["time"].dtype)


def drop_empty_prices(rows: pd.DataFrame, source: str, made: list[Repair]) -> pd.DataFrame:
    """Drop the rows without a price, and name the symbols that this leaves with none."""
    priced = rows["price"].notna()
    if not priced.any():
        raise DataError(f"{source} has no prices.")
    if priced.all():
        return rows
    if empty := sorted(set(rows["symbol"].unique()) - set(rows["symbol"][priced].unique())):
        made.append(Repair("empty symbols", len(empty), f"{listing(empty)} had no prices; dropped"))
    return rows[priced]


def collapse_duplicates(rows: pd.DataFrame, made: list[Repair]) -> pd.DataFrame:
    """Keep one row for each time and symbol: the last in the source."""
    if not (dropped := superseded(rows)).any():
        return rows
    twins = dropped | np.roll(dropped, 1)
    exact = rows[twins].duplicated(keep="last").to_numpy()[dropped[twins]]
    copies, conflicts = rows[dropped][exact], rows[dropped][~exact]
    if len(copies):
        symbols = listing(copies["symbol"].unique())
        made.append(Repair("duplicate rows", len(copies), f"exact repeats in {symbols}; collapsed"))
    if len(conflicts):
        first = f"{conflicts['symbol'].iloc[0]} at {conflicts['time'].iloc[0]}"
        made.append(Repair("conflicting rows", len(conflicts), f"the last row wins; the first is {first}"))
    return rows[~dropped]


def drop_filled_weekends(rows: pd.DataFrame, made: list[Repair]) -> pd.DataFrame:
    """Some feeds repeat Friday's price all weekend, which would pass for a calm market that never closes."""
    days = weekdays_of(rows)
    if not (days == SATURDAY).any():
        return rows
    still, filled, closed = repeats(rows, rows["price"].to_numpy()), np.zeros(len(rows), bool), []
    for symbol, own in by_symbol(rows).items():
        saturdays = still[own][days[own] == SATURDAY]
        if len(saturdays) > 1 and saturdays.mean() > 0.95:
            closed.append(symbol)
            filled[own] = still[own] & (days[own] >= SATURDAY)
    if not closed:
        return rows
    made.append(
        Repair("filled-in weekends", int(filled.sum()), f"Friday's price repeats in {listing(closed)}; dropped")
    )
    return rows[~filled]
