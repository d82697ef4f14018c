"""Statistics along the first axis, for each column, that skip NaN."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float


def mean(x: np.ndarray, axis: int | tuple[int, ...] = 0, empty: float = np.nan) -> np.ndarray:
    """The mean of what was observed, or `empty` if nothing was."""
    seen = np.isfinite(x)
    count = seen.sum(axis)
    return np.where(count > 0, np.where(seen, x, 0).sum(axis, np.float64) / np.maximum(count, 1), empty)


def spread(x: np.ndarray) -> np.ndarray:
    return np.sqrt(mean((x - mean(x)) ** 2))


def quantiles(
    x: Float[np.ndarray, "time series"], levels: Sequence[float] | np.ndarray
) -> Float[np.ndarray, "level series"]:
    """As `np.nanquantile`, in one sort."""
    ordered = np.sort(x, 0)
    last = np.maximum(np.isfinite(x).sum(0) - 1, 0)
    position = np.asarray(levels)[:, None] * last
    lower = position.astype(int)
    low, high = (np.take_along_axis(ordered, rows, 0) for rows in (lower, np.minimum(lower + 1, last)))
    return low + (position - lower) * (high - low)


def correlation(x: np.ndarray, y: np.ndarray, lags: Sequence[int] = (0,)) -> Float[np.ndarray, "lag ..."]:
    """The correlation of x with y some steps later, about their whole-sample means and variances."""
    seen = [np.isfinite(z).astype(np.float32) for z in (x, y)]
    x, y = (np.nan_to_num(z - mean(z).astype(z.dtype)) for z in (x, y))

    def product(a: np.ndarray, b: np.ndarray, lag: int) -> np.ndarray:
        return np.einsum("t...,t...->...", a[: max(len(a) - lag, 0)], b[lag:])

    with np.errstate(divide="ignore", invalid="ignore"):
        scale = np.sqrt(product(x, x, 0) / seen[0].sum(0)) * np.sqrt(product(y, y, 0) / seen[1].sum(0))
        return np.stack([product(x, y, lag) / product(seen[0], seen[1], lag) / scale for lag in lags])


def autocorrelation(x: np.ndarray, lags: Sequence[int]) -> Float[np.ndarray, "lag ..."]:
    return correlation(x, x, lags)


def rolling_sum(x: Float[np.ndarray, "time series"], bars: int) -> Float[np.ndarray, "window series"]:
    """Overlapping sums; NaN where any bar is missing."""
    totals, gaps = (np.cumsum(np.pad(z, [(1, 0), (0, 0)]), 0, np.float64) for z in (np.nan_to_num(x), np.isnan(x)))
    return np.where(gaps[bars:] == gaps[:-bars], totals[bars:] - totals[:-bars], np.nan)


def wasserstein(a: Float[np.ndarray, "a series"], b: Float[np.ndarray, "b series"]) -> Float[np.ndarray, " series"]:
    """The 1-Wasserstein distance between two samples, from 200 of their quantiles."""

    def steps(x: np.ndarray) -> np.ndarray:
        rows = (np.arange(0.5, 200)[:, None] / 200 * np.isfinite(x).sum(0)).astype(int)
        return np.take_along_axis(np.sort(x, 0), rows, 0)

    return np.abs(steps(a) - steps(b)).mean(0)


def crps(draws: Float[np.ndarray, "draw ..."], outcome: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    """The continuous ranked probability score, in the form whose mean does not depend on the number of draws."""
    count = len(draws)
    ranks = (2 * np.arange(count) - count + 1) / (count * (count - 1))
    return np.abs(draws - outcome).mean(0) - np.tensordot(ranks, np.sort(draws, 0), 1)
