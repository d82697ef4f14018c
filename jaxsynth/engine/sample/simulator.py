"""Markets that advance a few bars at a time, for agents that act between them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike

from jaxsynth import hardware
from jaxsynth.engine.sample import rollout
from jaxsynth.engine.sample.consume import Frame, as_paths
from jaxsynth.engine.sample.job import Job
from jaxsynth.engine.sample.pilot import covariances
from jaxsynth.engine.sample.plan import Plan
from jaxsynth.engine.stages.pipeline import Flow, Given, Ledger, Made, Schedule, State, Terms, price, reacted
from jaxsynth.engine.stages.weights import Weights
from jaxsynth.errors import JaxsynthError, listing, whole_number
from jaxsynth.limits import check_memory
from jaxsynth.market.features import Block
from jaxsynth.market.paths import Path, fields_from
from jaxsynth.noise import Noise
from jaxsynth.protocol import Method
from jaxsynth.stats.correlation import betas

_BETA_BARS = 390
"""An agent's betas are those of the coming day."""


class Markets(NamedTuple):
    """The state of a simulation: a pytree of arrays."""

    bar: Int[Array, ""]
    """How many bars have been shown."""
    before: State
    """The model at the start of the block that holds the next bar, or the last one."""
    after: State
    block: Made
    """Without its prices, which depend on the moves still to come."""
    stale: Bool[Array, ""]
    """Whether `block` and `after` must be made again from `before`."""
    shown: Ledger
    """The prices after the bars that have been shown."""
    pending: Float[Array, "asset path"]
    """Moves that the next bar will carry."""
    noise: Noise


class Script(NamedTuple):
    """What is fixed in advance."""

    weights: Weights
    schedule: Schedule
    terms: Terms
    labels: dict[str, Int[Array, "time #path"]]
    covariance: Float[Array, "#path asset asset"] | None


@dataclass(frozen=True, eq=False)
class Simulator:
    """Pure functions of a `Markets` state, usable under `jit`, `vmap` and `scan`. Make one with `Model.simulator`.

    Left alone, the markets follow the paths of `Model.sample` with `precision="float32"`.
    """

    symbols: tuple[str, ...]
    steps: int
    """The most bars that can be made."""
    start: Markets = field(repr=False)
    _method: Method = field(repr=False)
    _script: Script = field(repr=False)

    @hardware.in_32_bits
    def step(self, markets: Markets, bars: int = 1) -> tuple[Markets, Path]:
        """The next bars, with a leading path axis. Under `jit`, bars past `steps` are NaN."""
        bars = whole_number("bars", bars, most=self.steps)
        if not isinstance(markets.bar, jax.core.Tracer) and int(markets.bar) + bars > self.steps:
            raise JaxsynthError(f"The simulator was made for {self.steps:,} bars. Give it more days or steps.")
        return _step(self._method, self.symbols, self.steps, bars, self._script, markets)

    @hardware.in_32_bits
    def inject(self, markets: Markets, moves: Mapping[str, ArrayLike]) -> Markets:
        """Add log moves to some symbols, each one number or one for each path.

        The next bar carries them, with the other symbols' response, and is made by a model that has seen them.
        """
        if not isinstance(moves, Mapping) or not moves:
            raise JaxsynthError(f"inject takes log moves by symbol, such as {{{self.symbols[0]!r}: -0.01}}.")
        if unknown := [name for name in moves if name not in self.symbols]:
            raise JaxsynthError(f"inject names {listing(unknown)}, but the model has {listing(self.symbols)}.")
        paths = markets.pending.shape[1]
        for name, move in moves.items():
            finite = isinstance(move, jax.core.Tracer) or np.isfinite(np.asarray(move, float)).all()
            if np.shape(move) not in ((), (paths,)) or not finite:
                raise JaxsynthError(f"The move of {name} must be a finite number, or one for each of {paths} paths.")
        sizes = jnp.stack([jnp.broadcast_to(jnp.asarray(move, jnp.float32), paths) for move in moves.values()])
        return _inject(self._method, tuple(map(self.symbols.index, moves)), self._script, markets, sizes)


@hardware.in_32_bits
def simulator(job: Job) -> Simulator:
    request, method, symbols = job.request, job.sampler.method, job.fitted.symbols
    size = request.total * (method.scratch_bytes + 64 * method.block * len(symbols))
    check_memory(size, f"Simulating {request.total:,} markets at once", "Take fewer at a time.")
    plan, rows = request.plan or Plan((), symbols), np.arange(request.total)
    if plan.covariances is None and method.contagious:
        plan = plan.measured(covariances(job, _BETA_BARS), True)
    covariance: Any = None if plan.covariances is None else plan.covariances[request.columns(rows)].astype(np.float32)
    weights, beginnings = jax.device_put(jax.device_get((job.sampler.weights, job.beginnings)))  # On one device.
    schedule, labels = request.schedule(rows, 0, request.steps), request.labels(rows, range(request.steps))
    script = jax.device_put(Script(weights, schedule, request.terms(rows), labels, covariance))  # type: ignore[arg-type]
    state = rollout.first_state(method, beginnings, jnp.asarray(request.origins_of(rows)))
    pending, noise = jnp.zeros_like(state.ledger.total), jax.device_put(request.noise(rows))
    blank = dict.fromkeys(_kept(method), jnp.zeros((method.block, *pending.shape)))
    start = Markets(jnp.int32(0), state, state, blank, jnp.bool(False), state.ledger, pending, noise)
    return Simulator(tuple(symbols), request.steps, start, method, script)


def _kept(method: Method) -> tuple[str, ...]:
    return tuple(name for name in fields_from(method.layout.channels) if name != "prices")


def _scheduled(script: Script, first: Array, bars: int) -> Schedule:
    return jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, first, bars), script.schedule)


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _step(
    method: Method, symbols: tuple[str, ...], steps: int, bars: int, script: Script, markets: Markets
) -> tuple[Markets, Path]:
    first, offset = jnp.divmod(markets.bar, method.block)

    def one(held: tuple[State, State, Made], ahead: Array) -> tuple[tuple[State, State, Made], Made]:
        new = jnp.where(ahead == 0, offset == 0, ahead * method.block < offset + bars)

        def make() -> tuple[State, State, Made]:
            before, index = jax.tree.map(partial(jnp.where, new), held[1], held[0]), first + ahead
            inputs = markets.noise.later(index), _scheduled(script, index * method.block, method.block), script.terms
            return before, *rollout.next_bars(method, _kept(method), script.weights, before, *inputs)

        held = lax.cond(new | (markets.stale & (ahead == 0)), make, lambda: held)
        return held, held[2]

    touched = jnp.arange((bars + method.block - 2) // method.block + 1)
    held, blocks = lax.scan(one, (markets.before, markets.after, markets.block), touched)
    made = {name: lax.dynamic_slice_in_dim(x.reshape(-1, *x.shape[2:]), offset, bars) for name, x in blocks.items()}
    made["returns"] = made["returns"].at[0].add(markets.pending)
    given = Given(method, script.weights, _scheduled(script, markets.bar, bars))
    after, _, made = price(Flow(State(None, markets.shown), Block(None, None), made), given)
    rows = markets.bar + jnp.arange(bars)
    made = {name: jnp.where(rows[:, None, None] < steps, x, jnp.nan) for name, x in made.items()}
    frame = Frame(markets.shown, {name: x[rows] for name, x in script.labels.items()})
    path = as_paths(bars, symbols, made, frame)
    return Markets(markets.bar + bars, *held, jnp.bool(False), after.ledger, 0 * markets.pending, markets.noise), path


@partial(jax.jit, static_argnums=(0, 1))
def _inject(
    method: Method, assets: tuple[int, ...], script: Script, markets: Markets, sizes: Float[Array, "shocked path"]
) -> Markets:
    """The model sees the move as the last one before its current block, which it then makes again on the same noise."""
    which, moves = np.array(assets), jnp.zeros_like(markets.pending)
    if script.covariance is not None:
        moves = (betas(script.covariance, which).transpose(1, 2, 0) * sizes).sum(1)
    moves = moves.at[which].set(sizes)
    given = Given(method, script.weights, _scheduled(script, markets.bar, 1), script.terms)
    with jax.default_matmul_precision(method.matmul_precision):
        before, after = (
            state._replace(carry=reacted(given, state.carry, moves[None])) for state in (markets.before, markets.after)
        )
    return markets._replace(before=before, after=after, stale=jnp.bool(True), pending=markets.pending + moves)
