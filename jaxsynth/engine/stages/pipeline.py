"""The one way from a model's features to bars.

A stage is a pure function from one `Flow` to the next. Prices go through `PRICE_STAGES`, and plain values through
`VALUE_STAGES`. Every sampling call runs these, a block at a time while it is in the cache.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from jaxsynth.engine.stages.martingale import LARGEST_LOG_MOVE, without_growth
from jaxsynth.engine.stages.overnight import overnight_moves, updated_volatility
from jaxsynth.engine.stages.twins import followed
from jaxsynth.engine.stages.weights import Weights
from jaxsynth.market.features import Block, Clock, at_times, exp_of_bars
from jaxsynth.noise import Noise
from jaxsynth.protocol import Method
from jaxsynth.records import present

Made = dict[str, Float[Array, "time asset path"]]
"""Generated bars, by the names of their fields in `BarFields`."""

_LONGEST_CHAIN, _LONGEST_TRIANGLE = 16, 512


class Ledger(NamedTuple):
    """What the stages keep from one block to the next."""

    start: Float[Array, "asset path"]
    """The last real prices, or the latest plain values."""
    total: Float[Array, "asset path"]
    """The log return since then. Pricing from these two keeps float32 accurate over years of minutes."""
    volatility: Float[Array, "asset path"] | None = None
    """Recent volatility, which sets the size of overnight moves."""

    @classmethod
    def at(cls, prices: Float[Array, "asset path"], volatility: Float[Array, "asset path"] | None = None) -> "Ledger":
        return cls(prices, jnp.zeros_like(prices), volatility)

    @property
    def prices(self) -> Float[Array, "asset path"]:
        return self.start * jnp.exp(self.total)


class State(NamedTuple):
    """A batch of paths between two blocks."""

    carry: PyTree
    ledger: Ledger


class Schedule(NamedTuple):
    """What is fixed in advance about each bar. A part that is None costs nothing."""

    slots: Clock
    nights: Int[Array, "time #path"] | None = None
    """From `numbered_nights`."""
    gain: Float[Array, "time asset 1"] | None = None
    """A scenario's factors on the returns."""
    push: Float[Array, "time asset #path"] | None = None
    """Its additions to them."""


class Pairing(NamedTuple):
    """The assets whose correlations a scenario sets, and the maps from their old returns to their new ones."""

    assets: Int[Array, " paired"]
    within_days: Float[Array, "paired paired #path"]
    overnight: Float[Array, "paired paired #path"]


class Terms(NamedTuple):
    """What a call asks of all its bars alike."""

    drift: Float[Array, " asset"] | None = None
    """The expected log return of a bar."""
    rate: Float[Array, " asset"] | None = None
    """Or, the log of its expected growth."""
    pairing: Pairing | None = None
    moving: Float[Array, "asset #path"] | None = None
    """0 for an asset whose price stays where it is, and otherwise 1."""
    shares: Float[Array, "asset #path"] | None = None
    """The factor on volumes: today's shares for each of those in the training data, or 0 if none trade."""


class Given(NamedTuple):
    """What the stages of one block read, and do not change."""

    method: Method
    weights: Weights
    schedule: Schedule
    terms: Terms = Terms()
    shocks: Float[Array, "night asset path"] | None = None
    """From `draw_nights`. Without them, an opening bar is like any other."""
    noise: Noise | None = None
    """The block's. Without it, twins are left as the model made them."""


class Flow(NamedTuple):
    """One block on its way through the stages."""

    state: State
    features: Block
    made: Made

    def with_bars(self, **fields: Float[Array, "time asset path"]) -> "Flow":
        return self._replace(made=self.made | fields)

    def with_ledger(self, **entries: Float[Array, "asset path"]) -> "Flow":
        return self._replace(state=self.state._replace(ledger=self.state.ledger._replace(**entries)))


Stage = Callable[[Flow, Given], Flow]


def decode(flow: Flow, given: Given) -> Flow:
    """Features into real units. Plain values go in the field of prices."""
    features = flow.features
    if given.method.layout.values and not given.method.takes_values:
        features = Block(None, None, features.returns)
    returns, volumes, values = given.weights.scaling.decode(features, given.schedule.slots, given.terms.shares)
    fields = {"returns": returns, "volumes": volumes, "prices": values}
    return flow.with_bars(**{name: x for name, x in fields.items() if x is not None})


def overnight(flow: Flow, given: Given) -> Flow:
    """An overnight move in the place of each opening bar's return."""
    volatility, nights, seen = flow.state.ledger.volatility, given.schedule.nights, flow.features.returns
    if given.shocks is None or volatility is None or nights is None or seen is None:
        return flow
    learned = present(given.weights.overnight)
    flow = flow.with_bars(returns=overnight_moves(learned, flow.made["returns"], given.shocks, volatility, nights))
    return flow.with_ledger(volatility=updated_volatility(volatility, seen, given.method.layout.bars_per_day))


def follow(flow: Flow, given: Given) -> Flow:
    """Twins move together, by day and by night."""
    if given.weights.twins is None or given.noise is None:
        return flow
    return flow.with_bars(returns=followed(given.weights.twins, flow.made["returns"], given.noise))


def reshape(flow: Flow, given: Given) -> Flow:
    """A scenario's correlations and volatility. The model does not see them, so they hold exactly."""
    returns, pairing, gain = flow.made["returns"], given.terms.pairing, given.schedule.gain
    if pairing is not None:
        old, nights = returns[:, None, pairing.assets], present(given.schedule.nights)[:, None]
        within, across = ((mixing * old).sum(2) for mixing in (pairing.within_days, pairing.overnight))
        returns = returns.at[:, pairing.assets].set(jnp.where(nights != 0, across, within))
    return flow.with_bars(returns=returns if gain is None else returns * gain)


def grow(flow: Flow, given: Given) -> Flow:
    """The expected growth, or the drift. Pegged and unlisted assets stay where they are."""
    returns, schedule, terms = flow.made["returns"], given.schedule, given.terms
    if terms.rate is not None:
        size = present(given.weights.scaling.returns).size[0][None, :, None]
        variance = (size if schedule.gain is None else size * schedule.gain) ** 2
        nights = present(schedule.nights)[:, None] != 0
        returns = without_growth(returns, given.method.centring or "bar", variance, nights) + terms.rate[:, None]
    if terms.drift is not None:
        if given.method.centring == "bar":
            returns = jnp.clip(returns, -LARGEST_LOG_MOVE, LARGEST_LOG_MOVE)
        returns += terms.drift[:, None]
    return flow.with_bars(returns=returns if terms.moving is None else returns * terms.moving)


def shock(flow: Flow, given: Given) -> Flow:
    """A scenario's shocks. The model sees them at their own size, so that they have their usual aftermath."""
    if (push := given.schedule.push) is None:
        return flow
    carry = reacted(given, flow.state.carry, push)
    return flow.with_bars(returns=flow.made["returns"] + push)._replace(state=flow.state._replace(carry=carry))


def price(flow: Flow, given: Given) -> Flow:
    """Returns into prices."""
    ledger = flow.state.ledger
    totals = ledger.total + _running_sum(flow.made["returns"])
    return flow.with_bars(prices=ledger.start * exp_of_bars(totals)).with_ledger(total=totals[-1])


def difference(flow: Flow, given: Given) -> Flow:
    """The changes of plain values, in the field of returns."""
    values = flow.made["prices"]
    changes = jnp.diff(values, axis=0, prepend=flow.state.ledger.start[None])
    return flow.with_bars(returns=changes).with_ledger(start=values[-1])


PRICE_STAGES: Sequence[Stage] = (decode, overnight, follow, reshape, grow, shock, price)
VALUE_STAGES: Sequence[Stage] = (decode, difference)


def run_stages(given: Given, state: State, features: Block) -> tuple[State, Made]:
    """Every field of these bars, and the state after them."""
    flow = Flow(state, features, {})
    for stage in VALUE_STAGES if given.method.layout.values else PRICE_STAGES:
        flow = stage(flow, given)
    return flow.state, flow.made


def reacted(given: Given, carry: PyTree, moves: Float[Array, "time asset #path"]) -> PyTree:
    """The method's carry once it has seen these log moves, which are in real units. It knows nothing of a peg's."""
    moves = moves if given.terms.moving is None else moves * given.terms.moving
    sizes = at_times(present(given.weights.scaling.returns).size, given.schedule.slots)
    return given.method.react(given.weights.params, carry, moves / sizes)


def _running_sum(x: Float[Array, "time asset path"]) -> Float[Array, "time asset path"]:
    """`cumsum`, but faster. A CPU does best with a triangle of ones, and a GPU fuses a short chain of additions."""

    def by_product(x: Array) -> Array:
        triangle = np.tri(len(x), dtype=np.float32)
        return jnp.dot(triangle, x.reshape(len(x), -1), precision="highest").reshape(x.shape)

    def by_additions(x: Array) -> Array:
        return jnp.stack(list(accumulate(x))) if len(x) <= _LONGEST_CHAIN else jnp.cumsum(x, 0)

    return (
        by_additions(x)
        if len(x) > _LONGEST_TRIANGLE
        else lax.platform_dependent(x, cpu=by_product, default=by_additions)
    )
