"""Made-up tables for the tests of repairs."""

from functools import cache

import numpy as np
import pandas as pd

import jaxsynth as js


def kinds(market):
    return {repair.kind: repair.number for repair in market.repairs}


def rebuilt(prices, volumes=None, **options):
    return js.read(prices if volumes is None else pd.concat({"close": prices, "volume": volumes}, axis=1), **options)


@cache
def _simulated(stocks, days, bars_per_day, seed):
    return js.simulated_market(stocks, days=days, bars_per_day=bars_per_day, seed=seed)


def tables(stocks=5, days=80, bars_per_day=1, seed=0):
    """A simulated market's prices and volumes, which the test may change."""
    market = _simulated(stocks, days, bars_per_day, seed)
    return market.prices.copy(), market.volumes.copy()


def between(start, end, spans, step="5min", days="B"):
    """The stamps of some spans of the day, ends included, on each of some days."""
    hours = np.concatenate([pd.timedelta_range(f"{a}:00", f"{b}:00", freq=step) for a, b in spans])
    return pd.DatetimeIndex((pd.date_range(start, end, freq=days).to_numpy()[:, None] + hours).ravel()).as_unit("us")


def walk(times, symbol="A", seed=0, size=0.002):
    """A long table of one random walk."""
    rng = np.random.default_rng(seed)
    close = 100 * np.exp(size * rng.standard_normal(len(times)).cumsum())
    return pd.DataFrame({"time": times, "symbol": symbol, "close": close})


def walks(size=0.002, **times):
    """A long table with a walk for each symbol, at its own times."""
    parts = [walk(own, symbol, seed, size) for seed, (symbol, own) in enumerate(times.items())]
    return pd.concat(parts, ignore_index=True)
