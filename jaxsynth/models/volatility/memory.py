"""The summary of the past: moving averages over patches of bars, at several time scales.

    average[k] += rate[k] (mean over the patch - average[k])

The rates fall geometrically, from 1 to one over the longest time scale.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxsynth.market.features import Block, Series
from jaxsynth.stats.sliding import Step, all_as_one, filled_out, over_windows

Rates = Float[np.ndarray, " scale"]

FAST_SCALES = 5
"""Signed returns are remembered over these alone. Slower averages would only fit the data's one crash."""


def cut(series: Series, patch: int) -> Block:
    """One real series as patches along the path axis. The last patch ends with it."""
    return Block(*jax.tree.map(lambda x: x[len(x) % patch :].reshape(-1, patch, x.shape[1]).transpose(1, 2, 0), series))


class Memory(NamedTuple):
    """Averages of absolute returns, levels, signed returns and the market's absolute return.

    Those of a channel that the market lacks are None.
    """

    size: Float[Array, "scale asset *path"] | None
    level: Float[Array, "scale asset *path"] | None
    signed: Float[Array, "fast asset *path"] | None
    common: Float[Array, "scale 1 *path"] | None


_NEUTRAL: Any = Memory(1, 0, 0, 0.6)  # type: ignore[arg-type]
"""Where each average starts, with the weight of a quarter of a patch."""


def _observed(patches: Block | Series, mean_over_assets: Callable) -> Memory:
    """The values that `Memory` averages, bar by bar."""
    if patches.returns is None:
        return Memory(None, patches.levels, None, None)
    market = mean_over_assets(patches.returns)
    return Memory(jnp.abs(patches.returns), patches.levels, patches.returns, jnp.abs(market))


def update(memory: Memory, patches: Block, rates: Rates) -> Memory:
    """Take in one complete patch for each path."""
    return jax.tree.map(
        lambda old, new: old + rates[: len(old), None, None] * (new.mean(0) - old),
        memory,
        _observed(patches, partial(jnp.mean, axis=1, keepdims=True)),
    )


def moved(memory: Memory, moves: Float[Array, "time asset #path"], rates: Rates, patch: int) -> Memory:
    """About the memory, had these moves been added to the latest returns. Sizes add as independent moves' do."""
    assert memory.size is not None and memory.signed is not None and memory.common is not None
    ages = (len(moves) - 1 - np.arange(len(moves))) // patch
    weights = rates[:, None] * (1 - rates[:, None]) ** ages / patch

    def grown(averages: Array, added: Array) -> Array:
        usual = averages[len(rates) // 2] + 1e-3
        return averages + jnp.tensordot(weights, added**2 / (jnp.hypot(usual, added) + usual), 1)

    return memory._replace(
        size=grown(memory.size, moves),
        signed=memory.signed + jnp.tensordot(weights[:FAST_SCALES], moves, 1),
        common=grown(memory.common, moves.mean(1, keepdims=True)),
    )


def _real_averages(real: Series, patch: int, rates: Rates, averaged: Callable, *others: Memory) -> list[Any]:
    """`averaged(step_of, inputs, first, *others)` for each of the memory's fields that these real bars have.

    A missing bar leaves an average where it was, so halts are not remembered as calm. So each average is a weighted
    sum over its total weight, and where the past is short it covers what there is. `first` is that pair before any
    patch. With complete data this tends to `update`.
    """

    def one(values: Array | None, neutral: float, rates: Rates, *others: Array | None) -> Any:
        if values is None:
            return None

        def step_of(means: tuple[Array, Array]) -> Step:
            return Step(*(rates[:, None] * x for x in means))

        # Written out, the sum over a patch is three times faster on a CPU than a reduction.
        bars = jnp.unstack(values[len(values) % patch :].reshape(-1, patch, values.shape[1]), axis=1)
        shares, sums = (reduce(jnp.add, parts) / patch for parts in zip(*map(_seen_and_value, bars), strict=True))
        weight = jnp.ones(values.shape[1]) * rates[:, None] / 4
        return averaged(step_of, (shares, sums), (neutral * weight, weight), *others)

    return list(map(one, _observed(real, _mean_of_seen), _NEUTRAL, (rates, rates, rates[:FAST_SCALES], rates), *others))


@jax.jit
def _seen_and_value(x: Float[Array, "patch asset"]) -> tuple[Float[Array, "patch asset"], Float[Array, "patch asset"]]:
    return jnp.where(jnp.isnan(x), 0.0, 1.0), jnp.where(jnp.isnan(x), 0, x)


def _stepped(step: Step, total: Array, weight: Array) -> tuple[Array, Array]:
    return step(total), step._replace(push=step.rate)(weight)


def remember(real: Series, patch: int, rates: Rates) -> Memory:
    """The memory before each patch that `cut` makes of the training data."""

    def averaged(step_of: Callable, inputs: Any, first: tuple[Array, Array]) -> Array:
        before = lax.scan(lambda pair, x: (_stepped(step_of(x), *pair), pair[0] / pair[1]), first, inputs)[1]
        return jnp.moveaxis(before, 0, -1)

    return Memory(*_real_averages(real, patch, rates, averaged))


def recall(
    real: Series, patch: int, rates: Rates, shifts: Int[Array, " window"] | None, before: Memory, known: bool
) -> Memory:
    """The memory after a history, stacked on axis 0: after half of its patches from each shift, or else after them all.

    If the memory `before` the history is not `known`, it is the usual one, and only makes up for a lack of bars.
    """

    def averaged(step_of: Callable, inputs: Any, first: tuple[Array, Array], before: Array) -> Array:
        step = all_as_one(jax.vmap(step_of)(inputs)) if shifts is None else over_windows(step_of, inputs, shifts)
        return step(before) if known else filled_out(*_stepped(step, *first), before)

    return Memory(*_real_averages(real, patch, rates, averaged, before))


def _mean_of_seen(x: Float[Array, "time asset"]) -> Float[Array, "time 1"]:
    """`nanmean` over assets, with a gradient that stays finite where nothing was seen."""
    seen, ones = ~jnp.isnan(x), jnp.ones((x.shape[1], 1))
    count, total = (jnp.dot(part, ones, precision="highest") for part in (1.0 * seen, jnp.where(seen, x, 0)))
    return jnp.where(count > 0, total / jnp.maximum(count, 1), jnp.nan)
