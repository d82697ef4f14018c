"""The daily data as a library of styles, and the choice of one for each window.

The data is a circle, so that every day is in as many windows as any other. A path's next style starts where
volatility was about what the path's is now. That choice moves evenly among ranks, so in the long run calm years
and crises come as often as they did.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.ndimage import gaussian_filter1d

from jaxsynth.noise import Noise, below

RECENT = 64
"""The bars that set a path's current volatility."""
_WEIGHTS = (0.95 ** np.arange(RECENT)[::-1]).astype(np.float32)
_NEAR = 0.04
"""How far in rank a style may be from the path, as a share of the data."""


class Library(NamedTuple):
    """Daily returns as a slow envelope of volatility times a texture."""

    envelope: Float[Array, " day"]
    texture: Float[Array, " day"]
    order: Int[Array, " day"]
    """The days, from the calmest recent past to the wildest."""
    levels: Float[Array, " day"]
    """The `recent_level` of each, in that order."""


def recent_level(returns: Float[Array, "time *batch"]) -> Float[Array, "*batch"]:
    """The mean size of the last `RECENT` returns. Missing ones do not count, and with none it is the usual size."""
    total = jnp.tensordot(_WEIGHTS, jnp.abs(jnp.nan_to_num(returns)), 1)
    return (total + 0.08) / (jnp.tensordot(_WEIGHTS, jnp.isfinite(returns).astype(jnp.float32), 1) + 0.1)


def envelope_of(returns: Any, smoothing: float) -> Any:
    """The root mean square around each bar, on a circle. Time comes first."""
    if isinstance(returns, np.ndarray):
        return np.sqrt(gaussian_filter1d(returns**2, smoothing, 0, mode="wrap")) + 1e-3
    return (
        jnp.sqrt(gaussian_filter1d(np.eye(len(returns), dtype=np.float32), smoothing, mode="wrap") @ returns**2) + 1e-3
    )


def library(returns: Float[np.ndarray, " day"], smoothing: float) -> Library:
    """Without `smoothing`, the envelope is flat."""
    returns = returns - returns.mean()
    envelope = envelope_of(returns, smoothing) if smoothing else np.ones_like(returns)
    texture = returns / envelope
    envelope, texture = envelope * returns.std() / np.sqrt((envelope**2).mean()), texture / texture.std()
    before = np.arange(len(returns)) + np.arange(-RECENT, 0)[:, None]
    levels = np.asarray(recent_level(jnp.asarray(returns[before % len(returns)])))
    order = np.argsort(levels, kind="stable")
    floats = partial(jnp.asarray, dtype=jnp.float32)
    return Library(floats(envelope), floats(texture), jnp.asarray(order, jnp.int32), floats(levels[order]))


def rank_of_level(styles: Library, level: Float[Array, "*batch"]) -> Int[Array, "*batch"]:
    return jnp.minimum(jnp.searchsorted(styles.levels, level), len(styles.levels) - 1).astype(jnp.int32)


def candidates(
    styles: Library, rank: Int[Array, " path"], noise: Noise, count: int, near: bool
) -> Int[Array, "count path"]:
    """Days on which a style may start: anywhere, or near this rank, with ranks past either end reflected."""
    days, bits = len(styles.order), noise.bits(0, (count,))[0]
    if not near:
        return below(bits, days)
    reach = max(int(_NEAR * days), 1)
    ranks = (rank + below(bits, 2 * reach + 1) - reach) % (2 * days)
    return styles.order[jnp.minimum(ranks, 2 * days - 1 - ranks)]


def stretch(values: Float[Array, " day"], starts: Int[Array, "*batch"], first: int, last: int) -> Array:
    """The values from `first` to `last` bars after each start, time first, round the circle."""
    return values[(starts + jnp.arange(first, last).reshape(-1, *[1] * starts.ndim)) % len(values)]
