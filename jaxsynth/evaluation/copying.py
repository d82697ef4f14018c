"""Part 3 of the scorecard: whether generated windows lie closer to the training data than unseen real ones do."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from jaxsynth.stats.facts import paired

WINDOW = 20
QUERIES = 300
ALLOWED = 0.02
"""The share of near-copies, beyond that of unseen real data, at which a model fails."""


def _shapes(windows: Float[np.ndarray, "window asset bar"]) -> Float[np.ndarray, "window value"]:
    """Unit vectors, so that a rescaled copy is still a copy."""
    flat = windows.reshape(len(windows), -1)
    return flat / (np.sqrt(np.einsum("ij,ij->i", flat, flat))[:, None] + 1e-20)


def _windows(returns: Float[np.ndarray, "time asset"]) -> Float[np.ndarray, "window asset bar"]:
    """Signed square roots stop one large move from making unrelated windows look alike."""
    returns = np.nan_to_num(returns[:, paired(returns.shape[1])]).astype(np.float32)
    return sliding_window_view(np.sign(returns) * np.sqrt(np.abs(returns)), WINDOW, 0)


def nearest_distances(
    training: Float[np.ndarray, "time asset"], sources: Sequence[Sequence[Float[np.ndarray, "time asset"]]]
) -> list[Float[np.ndarray, " query"]]:
    """For each source of returns, the distance from some of its windows to the nearest training window."""
    rng, queries = np.random.default_rng(0), []
    for stretches in sources:
        each = -(-2 * QUERIES // len(stretches))
        picked = np.concatenate([w[rng.integers(len(w), size=each)] for w in map(_windows, stretches)])
        # Windows that hardly move match anything.
        moving = (picked != 0).mean((1, 2))
        queries.append(_shapes(rng.permutation(picked[moving >= np.median(moving) * 0.9])[:QUERIES]))
    windows, stacked = _windows(training), np.concatenate(queries)
    best = np.full(len(stacked), -1.0, np.float32)
    for start in range(0, len(windows), 8192):
        best = np.maximum(best, (stacked @ _shapes(windows[start : start + 8192]).T).max(1))
    return np.split(np.sqrt(np.maximum(2 - 2 * best, 0)), np.cumsum([len(q) for q in queries])[:-1])


def near_copies(distances: Float[np.ndarray, " query"], unseen: Float[np.ndarray, " other"]) -> float:
    """The share of windows under 0.6 of the distance that 95% of unseen real windows keep."""
    return float((distances < 0.6 * np.quantile(unseen, 0.05)).mean())
