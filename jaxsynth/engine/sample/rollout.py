"""From histories to a state, and from a state to the next bars. All of it is pure JAX."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from jaxsynth.engine.stages.overnight import draw_nights
from jaxsynth.engine.stages.pipeline import Given, Ledger, Made, Schedule, State, Terms, run_stages
from jaxsynth.engine.stages.weights import Weights
from jaxsynth.market.features import Block, Clock
from jaxsynth.noise import Noise
from jaxsynth.protocol import Method, block_by_block


class Beginnings(NamedTuple):
    """What the paths from each origin begin with, stacked on axis 0."""

    carries: PyTree
    prices: Float[Array, "origin asset"]
    volatility: Float[Array, "origin asset"] | None


def segment_bars(method: Method) -> int:
    """The bars whose nights are drawn together, and the most in one dispatch: whole blocks, about a day of minutes."""
    return -(-(390 if method.layout.bars_per_day > 30 else 64) // method.block) * method.block


def first_state(method: Method, beginnings: Beginnings, origins: Int[Array, " path"]) -> State:
    """A batch of paths, each at its own origin."""
    prices, volatility = jax.tree.map(lambda x: x[origins].T, (beginnings.prices, beginnings.volatility))
    return State(method.for_paths(beginnings.carries, origins), Ledger.at(prices, volatility))


@partial(jax.jit, static_argnums=0)
def _advance(method: Method, params: PyTree, carry: PyTree, noise: Noise, clock: Clock) -> tuple[PyTree, Block]:
    """Under `jit`, so that the network is traced once for all the programs that hold it."""
    return method.advance(params, carry, noise, clock)


def next_bars(
    method: Method,
    fields: Sequence[str],
    weights: Weights,
    state: State,
    noise: Noise,
    schedule: Schedule,
    terms: Terms,
    blank: Callable = jnp.zeros,
) -> tuple[State, Made]:
    """These fields of the scheduled bars, which are whole blocks within one segment. `noise` is the first block's."""
    bars, shocks = segment_bars(method), None

    def step(state: State, index: Array, schedule: Schedule) -> tuple[State, Made]:
        carry, features = _advance(method, weights.params, state.carry, noise.later(index), schedule.slots)
        given = Given(method, weights, schedule, terms, shocks, noise.later(index))
        state, made = run_stages(given, state._replace(carry=carry), features)
        return state, {name: made[name] for name in fields}

    with jax.default_matmul_precision(method.matmul_precision):
        if weights.overnight is not None:
            of_segment = noise._replace(block=noise.block - noise.block % (bars // method.block))
            shocks = draw_nights(weights.overnight, of_segment, -(-bars // method.layout.bars_per_day))
        return block_by_block(step, state, schedule, method.block, blank)
