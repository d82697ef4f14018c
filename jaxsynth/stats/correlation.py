"""Correlation matrices."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def pearson(x: Float[Array, "*batch time series"], floor: float = 1e-6) -> Float[Array, "*batch series series"]:
    """Differentiable correlations of complete data. `floor` keeps a constant series finite."""
    x = x - x.mean(-2, keepdims=True)
    x = x / jnp.sqrt((x**2).mean(-2, keepdims=True) + floor)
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
