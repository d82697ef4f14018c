"""What the detection score's classifier sees of a window: a few dozen statistics of each asset's bars."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsynth.stats.series import autocorrelation, correlation, mean, spread

Series = Float[np.ndarray, "time origin asset"]
Past = Float[np.ndarray, "past origin asset"]
Found = dict[str, Float[np.ndarray, "origin asset"]]

_TINY = 1e-9
_PATCH = 16
"""The bars that several models make at once. Their paths may jump between two such patches."""


class Windows(NamedTuple):
    """NaN marks a missing bar."""

    returns: Series
    levels: Series | None
    """The log of one plus the volume."""


def _shape(name: str, x: Series) -> Found:
    z = (x - mean(x)) / (spread(x) + _TINY)
    squares = z * z
    found = {"skew": mean(squares * z), "kurtosis": mean(squares**2), "highest": np.fmax.reduce(z)}
    return {f"{name}, {what}": value for what, value in (found | {"lowest": np.fmin.reduce(z)}).items()}


def _memory(name: str, x: Series, lags: tuple[int, ...]) -> Found:
    return {f"{name} at lag {lag}": value for lag, value in zip(lags, autocorrelation(x, lags), strict=True)}


def _in_runs(x: Series, bars: int) -> Float[np.ndarray, "run origin asset"]:
    return mean(x.reshape(-1, bars, *x.shape[1:]), 1)


def _others(x: Series) -> Series:
    """The mean of the other assets."""
    seen, x = np.isfinite(x), np.nan_to_num(x)
    return (x.sum(2, keepdims=True) - x) / np.maximum(seen.sum(2, keepdims=True) - seen, 1)


def _of_returns(returns: Series, past: Past) -> Found:
    level = np.sqrt(mean(returns**2)) + _TINY
    z = returns / level
    sizes, runs = np.abs(z), (5, len(z) // 4, len(z))
    found = {
        "volatility": np.log(level),
        "volatility over the past's": np.log(level / (spread(past) + _TINY)),
        "volatility's spread": spread(np.log(_in_runs(sizes, min(10, len(z) // 4)) + 0.01)),
        "mean size": mean(sizes),
        "zero returns": mean(1 - np.sign(sizes)),
        "leverage": correlation(z, sizes, [1])[0],
        **{f"variance ratio at {bars}": bars * mean(_in_runs(z, bars) ** 2) for bars in runs},
        **_shape("return", z),
        **_memory("return", z, (1, 2, 3)),
        **_memory("size", sizes, (1, 2, 3)),
    }
    if z.shape[2] > 1:
        market = _others(z)
        found["return with the market's"], found["return after the market's"] = correlation(market, z, (0, 1))
        found["size with the market's"] = correlation(sizes, np.abs(market))[0]
    return found


def _of_volumes(levels: Series, past: Past, returns: Series) -> Found:
    steps, sizes = np.abs(np.diff(levels, axis=0)), np.abs(returns)
    found = {
        "volume": mean(levels),
        "volume over the past's": mean(levels) - mean(past),
        "volume's spread": spread(levels),
        "volume's spread over the past's": spread(levels) / (spread(past) + _TINY),
        "volume's step": mean(steps),
        "volume's first step": mean(levels[:3]) - mean(past[-3:]),
        "volume's step between patches": mean(steps[_PATCH - 1 :: _PATCH]) / (mean(steps) + _TINY),
        "volume with return": correlation(levels, returns)[0],
        "volume before size": correlation(levels, sizes, [1])[0],
        **_shape("volume", levels),
        **_memory("volume", levels, (1, 2, 5)),
    }
    found["volume with size"], found["volume after size"] = correlation(sizes, levels, (0, 1))
    if levels.shape[2] > 1:
        found["volume with the market's"] = correlation(levels, _others(levels - mean(levels)))[0]
    return found


def clues(windows: Windows, past: Windows) -> Found:
    """Of windows whose length is a multiple of 20, given the real bars before them. NaN where one is undefined."""
    found = _of_returns(windows.returns, past.returns)
    if windows.levels is not None and past.levels is not None:
        found |= _of_volumes(windows.levels, past.levels, windows.returns)
    return {name: np.where(np.isfinite(x), x, np.nan) for name, x in found.items()}
