"""Correlation matrices."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

BYTES_A_PAIR = 72
"""The memory that `pairwise` and then `mixing` need, for each entry of their matrix."""


def standardised(x: Float[Array, "*batch time series"], floor: float) -> Float[Array, "*batch time series"]:
    x = x - x.mean(-2, keepdims=True)
    return x / jnp.sqrt((x**2).mean(-2, keepdims=True) + floor)


def pearson(x: Float[Array, "*batch time series"], floor: float = 1e-6) -> Float[Array, "*batch series series"]:
    """Differentiable correlations of complete data. `floor` keeps a constant series finite."""
    x = standardised(x, floor)
    return x.swapaxes(-1, -2) @ x / x.shape[-2]


def upper(matrix: Float[Array, "*batch series series"]) -> Float[Array, "*batch pair"]:
    """The entries above the diagonal."""
    rows, columns = np.triu_indices(matrix.shape[-1], 1)
    return matrix[..., rows, columns]


def pairwise(x: Float[np.ndarray, "*batch time series"]) -> Float[np.ndarray, "*batch series series"]:
    """Each pair's correlation over the times at which both were observed; NaN if it has none."""
    seen = np.isfinite(x).astype(x.dtype)
    x = np.where(seen > 0, x, 0)
    x = (x - x.sum(-2, keepdims=True) / np.maximum(seen.sum(-2, keepdims=True), 1)) * seen
    rows = x.swapaxes(-1, -2)
    count, total, square = seen.swapaxes(-1, -2) @ seen, rows @ seen, rows**2 @ seen
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = square - total**2 / count
        covariance = rows @ x - total * total.swapaxes(-1, -2) / count
        return np.where(count > 2, covariance / np.sqrt(variance * variance.swapaxes(-1, -2)), np.nan)


def mixing(correlation: Float[np.ndarray, "series series"]) -> Float[np.ndarray, "series series"]:
    """The L with unit rows whose `L @ L.T` is a valid correlation matrix close to an estimated one."""
    matrix = np.array(correlation, np.float64)
    off_diagonal = ~np.eye(len(matrix), dtype=bool)
    known = matrix[off_diagonal & np.isfinite(matrix)]
    matrix = np.where(off_diagonal, np.where(np.isfinite(matrix), matrix, known.mean() if len(known) else 0), 1)
    values, vectors = np.linalg.eigh(matrix)
    factor = np.linalg.cholesky((vectors * np.maximum(values, 1e-4)) @ vectors.T)
    return (factor / np.linalg.norm(factor, axis=1, keepdims=True)).astype(np.float32)


def betas(covariance: Any, moved: Int[np.ndarray, " moved"]) -> Any:
    """Every series' expected move, for a unit move in each of some series while the rest of those hold still.

    From (..., series, series) to (..., series, moved), in NumPy or in JAX.
    """
    rows = covariance[..., moved, :]
    return covariance.__array_namespace__().linalg.solve(rows[..., moved], rows).swapaxes(-1, -2)


def matrix_power(matrix: Float[np.ndarray, "series series"], power: float, least: float) -> np.ndarray:
    """A power of a symmetric matrix, whose eigenvalues are first raised to `least`."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, least) ** power) @ vectors.T


def completed_correlation(
    wanted: Float[np.ndarray, "series series"], like: Float[np.ndarray, "series series"]
) -> Float[np.ndarray, "series series"] | None:
    """A valid correlation matrix with the wanted entries, and near `like` where they are NaN; None if there is none."""
    matrix = like
    for _ in range(2000):  # Alternating projections.
        matrix = np.where(np.isnan(wanted), matrix, wanted)
        if np.linalg.eigvalsh(matrix)[0] > 0:
            return matrix
        matrix = matrix_power(matrix, 1, 1e-3)
    return None


def transport(
    covariance: Float[np.ndarray, "series series"], wanted: Float[np.ndarray, "series series"]
) -> Float[np.ndarray, "series series"]:
    """The linear map that gives series the wanted correlations, keeps their variances, and moves them least."""
    size = np.sqrt(np.diag(covariance))
    own = covariance / size / size[:, None]
    target = completed_correlation(wanted, own)
    target = completed_correlation(wanted, np.eye(len(own))) if target is None else target
    root, inverse = matrix_power(own, 0.5, 1e-9), matrix_power(own, -0.5, 1e-9)
    return size[:, None] * (inverse @ matrix_power(root @ target @ root, 0.5, 0) @ inverse) / size
