"""Tests of a random walk and of a distribution, moments and autocorrelation bands, for batches of paths."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.special import kolmogorov, ndtr

from jaxsynth.errors import JaxsynthError, whole_number

PerPath = Float[np.ndarray, "*path"]


def series(name: str, values: ArrayLike, least: int) -> Float[np.ndarray, "*path time"]:
    """Checked paths in float64."""
    x = np.asarray(values, np.float64)
    if not x.ndim or x.shape[-1] < least:
        raise JaxsynthError(f"{name} need at least {least} steps on their last axis; their shape is {x.shape}.")
    if not np.isfinite(x).all():
        raise JaxsynthError(f"{name} have missing or infinite values. Drop them first.")
    return x


def _lagged(x: np.ndarray, lag: int) -> np.ndarray:
    return np.einsum("...t,...t->...", x[..., lag:], x[..., : x.shape[-1] - lag])


class VarianceRatio(NamedTuple):
    ratio: PerPath
    z: PerPath
    p_value: PerPath


def variance_ratio(log_prices: ArrayLike, lags: int = 2, robust: bool = True, debiased: bool = True) -> VarianceRatio:
    """Lo and MacKinlay's test of a random walk, on overlapping moves of `lags` steps.

    `robust` allows for changing volatility. A constant path gives NaN.
    """
    q = whole_number("lags", lags, 2)
    p = series("Log prices", log_prices, q + 2)
    n = p.shape[-1] - 1
    drift = (p[..., -1:] - p[..., :1]) / n
    squares = (np.diff(p) - drift) ** 2
    total = squares.sum(-1)
    counts = (n - 1, q * (n - q + 1) * (1 - q / n)) if debiased else (n, n * q)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = _lagged(p[..., q:] - p[..., :-q] - q * drift, 0) / counts[1] / (total / counts[0])
        variance = 2 * (2 * q - 1) * (q - 1) / (3 * q)
        if robust:
            variance = n * sum((2 * (q - j) / q) ** 2 * _lagged(squares, j) for j in range(1, q)) / total**2
        z = np.sqrt(n / variance) * (ratio - 1)
    return VarianceRatio(ratio, z, 2 * ndtr(-np.abs(z)))


class KS(NamedTuple):
    distance: PerPath
    p_value: PerPath


def ks_test(returns: ArrayLike, real: ArrayLike) -> KS:
    """The two-sample Kolmogorov-Smirnov test of each path against one real sample, with the large-sample p-value.

    It assumes independent draws, so it rejects stretches of real data too. Test some as a control.
    """
    x, reference = np.sort(series("Returns", returns, 1)), np.sort(series("Real returns", np.ravel(real), 1))
    n, m = x.shape[-1], len(reference)
    # The gap is largest at one of the path's own values, or just before it.
    above = (np.arange(1, n + 1) / n - np.searchsorted(reference, x, "right") / m).max(-1)
    below = (np.searchsorted(reference, x, "left") / m - np.arange(n) / n).max(-1)
    distance = np.maximum(above, below)
    return KS(distance, kolmogorov(distance * np.sqrt(n * m / (n + m))))


class Moments(NamedTuple):
    mean: PerPath
    std: PerPath
    skew: PerPath
    kurtosis: PerPath
    """In excess of a Gaussian's."""


def moments(returns: ArrayLike) -> Moments:
    x = series("Returns", returns, 2)
    centred = x - x.mean(-1, keepdims=True)
    squares = centred**2
    variance = squares.mean(-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        skew, kurtosis = (squares * centred).mean(-1) / variance**1.5, (squares**2).mean(-1) / variance**2 - 3
    return Moments(x.mean(-1), np.sqrt(variance), skew, kurtosis)


class Bands(NamedTuple):
    low: Float[np.ndarray, " lag"]
    mean: Float[np.ndarray, " lag"]
    high: Float[np.ndarray, " lag"]
    paths: Float[np.ndarray, "*path lag"]


def autocorrelation_bands(returns: ArrayLike, lags: int = 30, level: float = 0.95) -> Bands:
    """Each path's autocorrelation at lags from 1, and the band that holds `level` of the paths."""
    if not 0 < level <= 1:
        raise JaxsynthError(f"level must be a share of the paths, such as 0.95; not {level!r}.")
    x = series("Returns", returns, whole_number("lags", lags) + 1)
    x = x - x.mean(-1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        each = np.stack([_lagged(x, lag) for lag in range(1, lags + 1)], -1) / _lagged(x, 0)[..., None]
    rows = each.reshape(-1, lags)
    low, high = np.quantile(rows, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return Bands(low, rows.mean(0), high, each)
