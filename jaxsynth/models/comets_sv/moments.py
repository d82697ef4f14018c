"""Statistics of forecast residuals that the generator is held to, beside the critic's score."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxsynth.market.features import Block
from jaxsynth.models.volatility.forecast import phases

Moments = dict[str, Array]


def moments(patches: Block, slots: Int[Array, " path"], bars_per_day: int) -> Moments:
    """Means over patches, for each asset or pair. Missing bars are zero, in generated patches too."""
    z, u = patches.returns, patches.levels
    found: Moments = {}
    levels = {}
    if z is not None:
        size, bounded = jnp.abs(z), z / jnp.sqrt(1 + z**2 / 100)
        market, levels["size"] = bounded.mean(1), jnp.abs(bounded) - 1
        found |= {
            "size": size.mean((0, 2)),
            "root": jnp.sqrt(size + 0.2).mean((0, 2)),
            "square": (bounded**2).mean((0, 2)),
            "tail": jax.nn.relu(size - 4).mean((0, 2)),
            "returns together": _products(bounded),
            "market size": jnp.abs(market).mean(),
            "market tail": jax.nn.relu(jnp.abs(market) - 2).mean(),
        }
    if u is not None:
        found |= {
            "level": u.mean((0, 2)),
            "level square": (u**2).mean((0, 2)),
            "level size": jnp.abs(u).mean((0, 2)),
            "level skew": (u * jnp.abs(u)).mean((0, 2)),
            **{f"level with {name}": (u * x).mean((0, 2)) for name, x in levels.items()},
        }
        levels["level"] = u
    for name, x in levels.items():
        found[f"{name} together"] = _products(x)
    if len(jax.tree.leaves(patches)[0]) == 1:
        return found

    means = {name: x.mean(0) for name, x in levels.items()}
    phase = phases(slots, bars_per_day)
    for name, x in levels.items():
        found[f"{name} of patches together"] = _products(means[name])
        found[f"{name} of patches skew"] = (means[name] * jnp.abs(means[name])).mean(1)
        found[f"{name} of patches by time"] = phase @ (means[name] ** 2).mean(0) / len(slots)
        for other, y in levels.items():
            found[f"{name} with {other} of patches"] = (means[name] * means[other]).mean(1)
            for lag in (1, 2, 5) if other == name else (1,):
                if lag < len(x):
                    found[f"{name} after {other} at {lag}"] = (x[lag:] * y[:-lag]).mean((0, 2))
    return found


def _products(x: Float[Array, "*bar asset path"]) -> Float[Array, "asset asset"]:
    x = jnp.moveaxis(x, -2, 0).reshape(x.shape[-2], -1)
    return x @ x.T / x.shape[1]


def distance(first: Moments, second: Moments, target: Moments, noise: Moments) -> Float[Array, ""]:
    """The mean squared error of a generator's moments, in units of their noise.

    Multiplying the errors of two independent batches keeps a batch's own noise out of it. Squaring one
    batch's error would reward a generator for being too tame.
    """
    terms = [((first[k] - target[k]) * (second[k] - target[k]) / noise[k] ** 2).mean() for k in target]
    return jnp.stack(terms).mean()
