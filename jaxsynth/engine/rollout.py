"""From a history to prices, returns and volumes, a segment at a time. All of it is pure JAX."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxsynth.engine.controls import Controls
from jaxsynth.engine.overnight import Overnight, draw_nights, overnight_moves, recent_level, updated_level
from jaxsynth.market.features import Scaling, exp_of_bars
from jaxsynth.models.protocol import Clock, Method, Window, block_by_block
from jaxsynth.noise import Noise

Made = dict[str, Float[Array, "time asset path"]]
"""Generated bars: "prices", "returns" and perhaps "volumes"."""


class Weights(NamedTuple):
    """Everything that was learned."""

    params: PyTree
    """The method's own parameters."""
    scaling: Scaling
    overnight: Overnight | None


class State(NamedTuple):
    carry: PyTree
    level: Float[Array, "asset path"]
    """Recent volatility, which sets the size of overnight moves."""
    start: Float[Array, "asset path"]
    """The last real prices."""
    total: Float[Array, "asset path"]
    """The log return since then. Pricing from these two keeps float32 accurate over years of minutes."""


class Schedule(NamedTuple):
    """What is known in advance about the bars to make."""

    slots: Clock
    opens: Bool[Array, "time #path"]


class Timed(NamedTuple):
    """What one block needs to know of its bars."""

    slots: Clock
    nights: Int[Array, "time #path"]
    """0, or at an open its number within the segment, from 1."""
    gain: Float[Array, "time asset 1"] | None
    push: Float[Array, "time asset #path"] | None


def numbered_nights(opens: Bool[Array | np.ndarray, "*segment time #path"]) -> Int[Array, "*segment time #path"]:
    return jnp.where(opens, jnp.cumsum(opens, -2), 0)


def segment_bars(method: Method) -> int:
    """The bars of one dispatch: whole blocks, and about a day of minutes."""
    return -(-(390 if method.layout.bars_per_day > 30 else 64) // method.block) * method.block


def context_bars(method: Method) -> int:
    """The bars of history that the method and the overnight moves depend on."""
    return max(method.context, 3 * method.layout.bars_per_day)


def begin(method: Method, weights: Weights, history: Window, prices: Float[Array, " asset"]) -> State:
    """One path's state after `context_bars` of history in real units, which ended at these prices."""
    history = history._replace(series=weights.scaling.encode(*history))
    carry = method.start(weights.params, jax.tree.map(lambda x: x[-method.context :], history))
    day = method.layout.bars_per_day
    return State(carry, recent_level(history.series.returns[-3 * day :], day), prices, jnp.zeros_like(prices))


def spread(method: Method, states: State, origins: Int[Array, " path"]) -> State:
    """A state for a batch of paths, from results of `begin` stacked on axis 0."""
    return State(method.spread(states.carry, origins), *(x[origins].T for x in states[1:]))


def _running_sum(x: Float[Array, "time asset path"]) -> Float[Array, "time asset path"]:
    """On a CPU, a product with a triangle of ones is several times faster than `cumsum`."""

    def by_product(x: Array) -> Array:
        return jnp.dot(np.tri(len(x), dtype=np.float32), x.reshape(len(x), -1)).reshape(x.shape)

    return lax.platform_dependent(x, cpu=by_product, default=lambda x: jnp.cumsum(x, 0))


def _recorrelated(returns: Float[Array, "time asset path"], timed: Timed, controls: Controls) -> Array:
    assert controls.mixing is not None
    old = returns[:, controls.paired]
    within, overnight = ((mixing * old[:, None]).sum(2) for mixing in controls.mixing)
    return returns.at[:, controls.paired].set(jnp.where(timed.nights[:, None] > 0, overnight, within))


def one_block(
    method: Method,
    weights: Weights,
    state: State,
    noise: Noise,
    timed: Timed,
    shocks: Float[Array, "night asset path"] | None,
    drift: Float[Array, " asset"],
    controls: Controls,
) -> tuple[State, Made]:
    """One block, all the way to prices while it is still in the cache.

    The model never sees a scenario's correlations or volatility, so they hold exactly for as long as asked.
    """
    level = state.level
    carry, features = method.advance(weights.params, state.carry, noise, timed.slots)
    returns, volumes = weights.scaling.decode(features, timed.slots)
    if volumes is not None and not method.layout.priced:  # Plain values; `start` is the latest.
        changes = volumes - jnp.concatenate([state.start[None], volumes[:-1]])
        return state._replace(carry=carry, start=volumes[-1]), {"prices": volumes, "returns": changes}
    if shocks is not None:
        returns = overnight_moves(returns, shocks, level, timed.nights)
        level = updated_level(level, features.returns, method.layout.bars_per_day)
    if controls.mixing is not None:
        returns = _recorrelated(returns, timed, controls)
    if timed.gain is not None:
        returns *= timed.gain
    if timed.push is not None:
        returns += timed.push
        scale = weights.scaling.scale[timed.slots].swapaxes(1, 2) * (1 if timed.gain is None else timed.gain)
        carry = method.react(weights.params, carry, timed.push / scale)
    returns += drift[:, None]
    totals = state.total + _running_sum(returns)
    made = {"prices": state.start * exp_of_bars(totals), "returns": returns}
    return State(carry, level, state.start, totals[-1]), made if volumes is None else {**made, "volumes": volumes}


def segment(
    method: Method,
    weights: Weights,
    state: State,
    noise: Noise,
    schedule: Schedule,
    drift: Float[Array, " asset"],
    controls: Controls,
    blocks: Array | None = None,
) -> tuple[State, Made]:
    """The next `segment_bars` bars. With `blocks`, only that many blocks of them are made."""
    day, overnight = method.layout.bars_per_day, weights.overnight
    shocks = None if overnight is None else draw_nights(overnight, noise, -(-len(schedule.slots) // day))

    def step(state: State, index: Array, timed: Timed) -> tuple[State, Made]:
        return one_block(method, weights, state, noise.later(index), timed, shocks, drift, controls)

    timed = Timed(schedule.slots, numbered_nights(schedule.opens), controls.gain, controls.push)
    return block_by_block(step, state, timed, method.block, blocks)
