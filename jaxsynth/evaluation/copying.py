"""Part 3 of the scorecard: whether generated windows lie closer to the training data than unseen real ones do.

A copy can be disguised, so windows are compared in three views. None of them sees a symbol's scale, the sign of a whole
window, or the direction of time.

    together   All symbols' moves at once. It finds a copy under the most noise.
    sizes      The sizes of those moves alone, which no change of signs can hide.
    alone      One symbol against every symbol, which finds copies that are renamed, shifted apart, or of some only.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.lib.stride_tricks import sliding_window_view

from jaxsynth.stats.facts import paired

WINDOW = 20
QUERIES = 300
ALLOWED = 0.02
"""The share of near-copies, beyond that of unseen real data, at which a model fails."""

_NEAR = 0.6
_UNUSUAL = 0.05
_FEWEST_MOVES, _LEAST_VARIETY = 15, 0.2
"""One symbol's window is told from chance by so many moves, whose sizes vary by this share of their mean."""
_ROWS_AT_ONCE = 1024

Windows = Float[np.ndarray, "window asset bar"]
Shapes = Float[np.ndarray, "row value"]
"""Unit vectors. A row of zeros is a window of which a view can say nothing."""


def _windows(returns: Float[np.ndarray, "time asset"]) -> Windows:
    """Signed square roots stop one large move from making unrelated windows look alike."""
    returns = np.nan_to_num(returns[:, paired(returns.shape[1])]).astype(np.float32)
    return sliding_window_view(np.sign(returns) * np.sqrt(np.abs(returns)), WINDOW, 0)


def _unit(x: Float[np.ndarray, "*rest value"]) -> Float[np.ndarray, "*rest value"]:
    return x / (np.sqrt(np.einsum("...i,...i->...", x, x))[..., None] + 1e-20)


def _moves(windows: Windows) -> Float[np.ndarray, "window asset 1"]:
    return (windows != 0).sum(2, keepdims=True, dtype=np.float32)


def _mean_size(windows: Windows) -> Float[np.ndarray, "window asset 1"]:
    return np.abs(windows).sum(2, keepdims=True) / np.maximum(_moves(windows), 1)


def _telling(windows: Windows) -> Bool[np.ndarray, "window asset 1"]:
    """A symbol that seldom moves, or always by one tick, repeats its patterns without any copying."""
    moves, squares = _moves(windows), np.einsum("wab,wab->wa", windows, windows)[..., None]
    return (moves >= _FEWEST_MOVES) & (squares > moves * _mean_size(windows) ** 2 * (1 + _LEAST_VARIETY**2))


def _together(windows: Windows) -> Shapes:
    """Each symbol weighs as much as it has moves."""
    return _unit((_unit(windows) * np.sqrt(_moves(windows))).reshape(len(windows), -1))


def _sizes(windows: Windows) -> Shapes:
    """A bar without a move counts as usual, because generated paths are given the gaps of the training data."""
    return _together((np.abs(windows) - _mean_size(windows)) * ((windows != 0) & _telling(windows)))


def _alone(windows: Windows) -> Shapes:
    """A row for each symbol of each window."""
    return _unit(windows).reshape(-1, WINDOW)


def _one_symbol(windows: Windows) -> Float[np.ndarray, "window 1 bar"]:
    """From each window, any symbol that can be told from chance."""
    telling, rows = _telling(windows), np.arange(len(windows))
    chosen = (telling[..., 0] * np.random.default_rng(0).uniform(1, 2, windows.shape[:2])).argmax(1)
    return (windows * telling)[rows, chosen][:, None]


class _View(NamedTuple):
    shapes: Callable[[Windows], Shapes]
    queries: Windows

    def distances(self, training: Windows) -> Float[np.ndarray, " query"]:
        """From each query, forwards or backwards and with either sign, to the nearest training window."""
        shapes = self.shapes(np.concatenate([self.queries, self.queries[..., ::-1]]))
        best = np.zeros(len(shapes), np.float32)
        step = _ROWS_AT_ONCE // len(self.shapes(training[:1]))
        for start in range(0, len(training), step):
            cosines = self.shapes(np.ascontiguousarray(training[start : start + step])) @ shapes.T
            best = np.maximum(best, np.maximum(cosines.max(0), -cosines.min(0)))
        return np.sqrt(np.maximum(2 - 2 * best.reshape(2, -1).max(0), 0))


def _queries(stretches: Sequence[Float[np.ndarray, "time asset"]], rng: np.random.Generator) -> Windows:
    each = -(-2 * QUERIES // len(stretches))
    picked = np.concatenate([w[rng.integers(len(w), size=each)] for w in map(_windows, stretches)])
    # Windows that hardly move match anything.
    moving = (picked != 0).mean((1, 2))
    return rng.permutation(picked[moving >= np.median(moving) * 0.9])[:QUERIES]


def nearest_distances(
    training: Float[np.ndarray, "time asset"], sources: Sequence[Sequence[Float[np.ndarray, "time asset"]]]
) -> list[Float[np.ndarray, " query"]]:
    """For each source of returns, the distance from some of its windows to the nearest training window, in any view.

    The last source must be unseen real data. Its distances put the views on one scale, which is that of the first.
    """
    rng, windows = np.random.default_rng(0), _windows(training)
    queries = [_queries(stretches, rng) for stretches in sources]
    stacked, unseen = np.concatenate(queries), slice(-len(queries[-1]), None)
    nearest = _View(_together, stacked).distances(windows)
    scale = np.quantile(nearest[unseen], _UNUSUAL)
    several = windows.shape[1] > 1  # With one symbol, "alone" is "together" again.
    for view in [_View(_sizes, stacked)] + [_View(_alone, _one_symbol(stacked))] * several:
        # A window with far fewer values to go by than the real ones have finds a match more easily than they do.
        values = np.count_nonzero(view.shapes(view.queries), axis=1)
        judged = values > np.median(values[unseen]) / 2
        if judged[unseen].mean() < _UNUSUAL:  # Too few real windows say what chance is.
            continue
        distances = view.distances(windows)
        if (own_scale := np.quantile(distances[unseen][judged[unseen]], _UNUSUAL)) > 0:
            nearest = np.where(judged, np.minimum(nearest, distances * scale / own_scale), nearest)
    return np.split(nearest, np.cumsum([len(q) for q in queries])[:-1])


def near_copies(distances: Float[np.ndarray, " query"], unseen: Float[np.ndarray, " other"]) -> float:
    """The share of windows under 0.6 of the distance that 95% of unseen real windows keep."""
    return float((distances < _NEAR * np.quantile(unseen, _UNUSUAL)).mean())
