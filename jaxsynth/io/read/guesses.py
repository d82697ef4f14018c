"""What columns of numbers are, where their names do not say. Each function takes a table's first rows."""

import itertools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxsynth.io.read.vendors import FIELDS, plain

_LEAST_ROWS = 5


class Range(NamedTuple):
    """The columns of a bar's low and high, and those of the prices that lie between them."""

    low: Any
    high: Any
    inside: list[Any]


def _logs(numbers: pd.DataFrame) -> pd.DataFrame:
    """The logs of the columns that are mostly positive, on the rows where all of those are."""
    positive = numbers.loc[:, (numbers > 0).mean() > 0.8]
    return np.log(positive[(positive > 0).all(axis=1)])


def _typical_step(values: pd.Series) -> float:
    return float(values.diff().abs().median())


def _roams(low: Float[np.ndarray, " row"], price: Float[np.ndarray, " row"], high: Float[np.ndarray, " row"]) -> bool:
    """A close lands anywhere in its range, which is as wide as a few moves. A stock between two others stays put."""
    place = (price - low) / (high - low)
    narrow = np.median(high - low) < 8 * np.abs(np.diff(price)).mean()
    return bool(narrow and 0.1 < place.std() < np.diff(place).std())


def find_range(numbers: pd.DataFrame) -> Range | None:
    """The low and the high that have the most prices between them."""
    logs = _logs(numbers)
    if len(logs) < _LEAST_ROWS:
        return None
    x, names, found = logs.to_numpy(), list(logs), []
    below = (x[:, :, None] <= x[:, None, :]).mean(0) > 0.99
    for low, high in itertools.permutations(range(len(names)), 2):
        if not below[low, high] or (wide := x[:, high] > x[:, low]).sum() < _LEAST_ROWS:
            continue
        between = [k for k in np.flatnonzero(below[low] & below[:, high]) if k not in (low, high)]
        if any(_roams(x[wide, low], x[wide, k], x[wide, high]) for k in between):
            found.append(Range(names[low], names[high], [names[k] for k in between]))
    return max(found, key=lambda bar: len(bar.inside), default=None)


def find_close(numbers: pd.DataFrame, bar: Range, in_order: Callable[[], pd.Index]) -> Any:
    """The one price in the range that is not the open; or else the one that the next bar's open follows."""
    closes = [c for c in bar.inside if plain(c) not in FIELDS and not re.search("open|av(era)?g|mean", plain(c))]
    if len(closes) == 1 and any("open" in plain(column) for column in bar.inside):
        return closes[0]
    logs = _logs(numbers[bar.inside].loc[in_order()])
    pairs = list(itertools.permutations(logs, 2))
    gaps = {(close, opening): (logs[opening] - logs[close].shift()).abs().median() for close, opening in pairs}
    if len(logs) < 4 * _LEAST_ROWS or not gaps:
        return None
    close, opening = min(gaps, key=gaps.__getitem__)
    return close if close in closes and gaps[close, opening] < 0.6 * gaps[opening, close] else None


def jumpy(numbers: pd.DataFrame) -> list[Any]:
    """The columns that change from row to row by far more than a price does."""
    logs = _logs(numbers)
    return [name for name, column in logs.items() if len(logs) >= _LEAST_ROWS and _typical_step(column) > 0.15]


def _amounts(numbers: pd.DataFrame) -> list[Any]:
    """The columns that could be a volume or a value traded. They seldom repeat, as a count of shares would."""
    named = [name for name in jumpy(numbers) if not re.search("cap|outst|shrout|float", plain(name))]
    return [name for name in named if numbers[name].nunique() > numbers[name].count() / 2]


def _is_whole(values: pd.Series) -> bool:
    return not (values.dropna() % 1).any()


def largest_count(numbers: pd.DataFrame) -> Any:
    """The largest amount that is in whole numbers, as more shares change hands than trades are made."""
    counts = [name for name in _amounts(numbers) if _is_whole(numbers[name])]
    return max(counts, key=lambda name: numbers[name].median(), default=None)


def find_volume(numbers: pd.DataFrame, price: Any) -> Any:
    """The column that, times the price, is in proportion to another: the value traded."""
    logs = _logs(numbers)
    amounts = [name for name in _amounts(numbers) if name != price and price in logs]
    misfits = {}
    for volume, value in itertools.permutations(amounts, 2):
        ratio = logs[value] - logs[volume] - logs[price]
        if abs(ratio.median()) < 0.05 or _is_whole(numbers[volume]):
            misfits[volume, value] = (ratio - ratio.median()).abs().median()
    best = min(misfits, key=misfits.__getitem__, default=None)
    return best[0] if best and misfits[best] < 0.03 else None


def are_returns(values: pd.Series) -> bool:
    """Returns fall on both sides of zero, and one says little about the next."""
    values = values.dropna()
    moved = values[values != 0]
    return bool(len(moved) > 2 and 0.15 < (moved < 0).mean() < 0.85 and moved.diff().std() > 0.8 * moved.std())


def _are_growth_factors(values: pd.Series) -> bool:
    """Returns plus one. A price that is pegged to 1 strays less, and stays where it has strayed."""
    spread = values.std()
    return bool(
        values.count() >= 50 and 0.004 < spread < 0.2 and values.diff().std() > 1.2 * spread and are_returns(values - 1)
    )


def find_returns(numbers: pd.DataFrame, least_share: float) -> list[Any]:
    """The columns of returns, if they are at least such a share of all."""
    if all(_are_growth_factors(column) for _, column in numbers.items()):
        return list(numbers)
    found = [name for name, column in numbers.items() if are_returns(column)]
    return found if len(found) >= least_share * numbers.shape[1] else []
