"""The summary of the past: moving averages over patches of bars, at several time scales."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxsynth.market.features import Block, Series

Rates = Float[np.ndarray, " scale"]

_FAST_SCALES = 5
"""Signed returns are remembered over these alone. Slower averages would only fit the data's one crash."""


def cut(series: Series, patch: int) -> Block:
    """One real series as patches along the path axis. The last patch ends with it."""
    return Block(*jax.tree.map(lambda x: x[len(x) % patch :].reshape(-1, patch, x.shape[1]).transpose(1, 2, 0), series))


class Memory(NamedTuple):
    """Averages of absolute returns, volumes, signed returns and the market's absolute return."""

    size: Float[Array, "scale asset path"]
    volume: Float[Array, "scale asset path"] | None
    signed: Float[Array, "fast asset path"]
    common: Float[Array, "scale 1 path"]


def _observed(patches: Block, mean: Callable = jnp.mean) -> Memory:
    """The values that `Memory` averages, bar by bar."""
    market = mean(patches.returns, 1, keepdims=True)
    return Memory(jnp.abs(patches.returns), patches.volumes, patches.returns, jnp.abs(market))


def update(memory: Memory, patches: Block, rates: Rates) -> Memory:
    """Take in one complete patch for each path."""
    return jax.tree.map(
        lambda old, new: old + rates[: len(old), None, None] * (new.mean(0) - old), memory, _observed(patches)
    )


def moved(memory: Memory, moves: Float[Array, "time asset #path"], rates: Rates, patch: int) -> Memory:
    """About the memory, had these moves been added to the latest returns. Sizes add as independent moves' do."""
    ages = (len(moves) - 1 - np.arange(len(moves))) // patch
    weights = rates[:, None] * (1 - rates[:, None]) ** ages / patch

    def grown(averages: Array, added: Array) -> Array:
        usual = averages[len(rates) // 2] + 1e-3
        return averages + jnp.tensordot(weights, added**2 / (jnp.hypot(usual, added) + usual), 1)

    return memory._replace(
        size=grown(memory.size, moves),
        signed=memory.signed + jnp.tensordot(weights[:_FAST_SCALES], moves, 1),
        common=grown(memory.common, moves.mean(1, keepdims=True)),
    )


def remember(patches: Block, rates: Rates) -> tuple[Memory, Memory]:
    """The memory after consecutive real patches, without a path axis, and the memory before each.

    A missing bar leaves an average where it was, so halts are not remembered as calm. Where the past is
    short, an average covers what there is. With complete data this tends to `update`.
    """

    def average(values: Array, neutral: float, rates: Rates) -> tuple[Array, Array]:
        share = jnp.isfinite(values).mean(0)
        means = jnp.nan_to_num(values).mean(0) / jnp.maximum(share, 1e-6)

        def step(state: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
            (level, weight), (mean, share) = state, inputs
            rate = rates[:, None] * share
            weight = weight + rate * (1 - weight)
            return (level + rate / weight * (mean - level), weight), level

        level = jnp.full((len(rates), len(share)), neutral, jnp.float32)
        (last, _), before = lax.scan(step, (level, jnp.ones_like(level) * rates[:, None] / 4), (means.T, share.T))
        return last, jnp.moveaxis(before, 0, -1)

    observed = _observed(patches, _mean_of_seen)
    settings = (1, rates), (0, rates), (0, rates[:_FAST_SCALES]), (0.6, rates)
    pairs = [(None, None) if x is None else average(x, *s) for x, s in zip(observed, settings, strict=True)]
    return Memory(*(pair[0] for pair in pairs)), Memory(*(pair[1] for pair in pairs))  # type: ignore[arg-type]


def _mean_of_seen(x: Array, axis: int, keepdims: bool) -> Array:
    """`nanmean`, with a gradient that stays finite where nothing was seen."""
    count = jnp.isfinite(x).sum(axis, keepdims=keepdims)
    return jnp.where(count > 0, jnp.nan_to_num(x).sum(axis, keepdims=keepdims) / jnp.maximum(count, 1), jnp.nan)
