"""From a history to real-unit returns and volumes, a segment at a time. All of it is pure JAX."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxsynth.engine.overnight import Overnight, draw_overnight, recent_level
from jaxsynth.market.features import Block, Scaling
from jaxsynth.models.protocol import Clock, Method, Window
from jaxsynth.noise import Noise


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


class Schedule(NamedTuple):
    """What is known in advance about the bars to make."""

    slots: Clock
    opens: Bool[Array, "time #path"]


def segment_bars(method: Method) -> int:
    """The bars of one dispatch: whole blocks, and about a day of minutes."""
    return -(-(390 if method.layout.bars_per_day > 30 else 64) // method.block) * method.block


def context_bars(method: Method) -> int:
    """The bars of history that the method and the overnight moves depend on."""
    return max(method.context, 3 * method.layout.bars_per_day)


def begin(method: Method, weights: Weights, history: Window) -> State:
    """One path's state after `context_bars` of history in real units."""
    history = history._replace(series=weights.scaling.encode(*history))
    carry = method.start(weights.params, jax.tree.map(lambda x: x[-method.context :], history))
    day = method.layout.bars_per_day
    return State(carry, recent_level(history.series.returns[-3 * day :], day))


def spread(method: Method, states: State, origins: Int[Array, " path"]) -> State:
    """A state for a batch of paths, from results of `begin` stacked on axis 0."""
    return State(method.spread(states.carry, origins), states.level[origins].T)


def segment(
    method: Method,
    weights: Weights,
    state: State,
    noise: Noise,
    schedule: Schedule,
    drift: Float[Array, " asset"],
    blocks: Array | None = None,
) -> tuple[State, Block]:
    """The next `segment_bars` bars. With `blocks`, only that many blocks of them are meaningful.

    For data that is not prices, the block's `returns` are the values themselves.
    """
    carry, features = method.unroll(weights.params, state.carry, noise, schedule.slots, blocks)
    returns, volumes = weights.scaling.decode(features, schedule.slots)
    level = state.level
    if volumes is not None and not method.layout.priced:
        return State(carry, level), Block(volumes, None)
    if weights.overnight is not None:
        day = method.layout.bars_per_day
        level, moves = draw_overnight(weights.overnight, level, features.returns, schedule.opens, noise, day)
        returns = jnp.where(schedule.opens[:, None], moves, returns)
    return State(carry, level), Block(returns + drift[:, None], volumes)
