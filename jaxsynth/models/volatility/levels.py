"""The last correction to a generator of windows: the mean and the spread of their volatility and volume.

A window's level is one number among thousands of values, so a network's loss hardly feels it. But forecast
intervals depend on its spread, and a rollout feeds on any error in its mean.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsynth.market.features import Block
from jaxsynth.models.volatility.forecast import Outlook
from jaxsynth.noise import Noise
from jaxsynth.records import present
from jaxsynth.stats.correlation import matrix_power
from jaxsynth.stats.series import mean

_STREAM = 100


class Levels(NamedTuple):
    """For log volatility, then volume."""

    shift: Float[Array, "2 asset"]
    market: Float[Array, "2 2"]
    """From two standard normals to the random part that all assets share."""
    own: Float[Array, "2 2"]
    """Likewise, to each asset's own."""

    @classmethod
    def none(cls, assets: int) -> "Levels":
        return cls(jnp.zeros((2, assets)), jnp.zeros((2, 2)), jnp.zeros((2, 2)))


def _of_windows(bars: Block, like: Block) -> Float[np.ndarray, "2 asset path"]:
    """Log mean sizes and mean volumes, over what `like` observed, and NaN if that is under half."""

    def seen(x: np.ndarray, real: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(real).mean(0) > 0.5, np.nan, mean(np.where(np.isnan(real), np.nan, x)))

    size = np.log(seen(np.abs(present(bars.returns)), np.asarray(like.returns)) + 0.01)
    volume = 0 * size if bars.volumes is None else seen(np.asarray(bars.volumes), np.asarray(like.volumes))
    return np.stack([size, volume])


def fit_levels(real: Block, made: Block) -> Levels:
    """From real windows and generated ones, both relative to the same forecasts."""
    wanted, got = _of_windows(real, real), _of_windows(made, real)
    errors = mean(wanted - got, 2, 0)
    common = errors.mean(1, keepdims=True)
    # Each asset's own error counts as far as it stands out from its sampling noise.
    noise = mean((wanted - got - errors[..., None]) ** 2, (1, 2), 0)[:, None] / wanted.shape[2]
    trust = np.clip(1 - noise / (errors.var(1, keepdims=True) + 1e-12), 0, 1)

    def covariances(x: np.ndarray) -> np.ndarray:
        """Of the part that all assets share, and of each one's own."""
        x, assets = x - mean(x, 2, 0)[..., None], x.shape[1]
        market = mean(x, 1)
        own = mean((x - market[:, None]) * (x - market[:, None])[:, None], (2, 3), 0) * assets / max(assets - 1, 1)
        return np.stack([mean(market * market[:, None], 2, 0) - own / assets, own])

    market, own = (matrix_power(missing, 0.5, 0) for missing in covariances(wanted) - covariances(got))
    return Levels(*(jnp.asarray(x, jnp.float32) for x in (common + trust * (errors - common), market, own)))


def with_levels(levels: Levels, outlook: Outlook, noise: Noise) -> Outlook:
    """The forecast, with the correction and a random draw of the spread that the generator lacks."""
    draws = jnp.stack(noise.normals(_STREAM, (1 + levels.shift.shape[1],)))
    added = levels.shift[..., None] + jnp.tensordot(levels.own, draws[:, 1:], 1)
    added += jnp.tensordot(levels.market, draws[:, :1], 1)
    volume = None if outlook.level is None else outlook.level + added[1]
    return outlook._replace(size=present(outlook.size) + added[0], level=volume)
