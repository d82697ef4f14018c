"""Markets that advance a few bars at a time, for agents that act between them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree
from numpy.typing import ArrayLike

from jaxsynth import hardware
from jaxsynth.engine import rollout
from jaxsynth.engine.controls import Controls, Plan
from jaxsynth.engine.job import Job
from jaxsynth.engine.overnight import draw_nights
from jaxsynth.engine.pilot import covariances
from jaxsynth.engine.rollout import State, Weights
from jaxsynth.errors import JaxsynthError, listing, whole_number
from jaxsynth.limits import check_memory
from jaxsynth.market.paths import Path
from jaxsynth.models.protocol import Method
from jaxsynth.noise import Noise


class Markets(NamedTuple):
    """The state of a simulation: a pytree of arrays."""

    bar: Int[Array, ""]
    """How many bars have been shown."""
    before: State
    """The model at the start of the block that holds the next bar, or the last one."""
    after: State
    block: dict[str, Float[Array, "time asset path"]]
    stale: Bool[Array, ""]
    """Whether `block` and `after` must be made again from `before`."""
    total: Float[Array, "asset path"]
    """The log return that has been shown."""
    pending: Float[Array, "asset path"]
    """Moves that the next bar will carry."""
    noise: Noise


class Script(NamedTuple):
    """What is fixed in advance."""

    weights: Weights
    slots: Int[Array, "time #path"]
    nights: Int[Array, "time #path"]
    times: Int[Array, "time #path"]
    drift: Float[Array, " asset"]
    controls: Controls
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
        paths = markets.total.shape[1]
        for name, move in moves.items():
            finite = isinstance(move, jax.core.Tracer) or np.isfinite(np.asarray(move, float)).all()
            if np.shape(move) not in ((), (paths,)) or not finite:
                raise JaxsynthError(f"The move of {name} must be a finite number, or one for each of {paths} paths.")
        sizes = jnp.stack([jnp.broadcast_to(jnp.asarray(move, jnp.float32), paths) for move in moves.values()])
        return _inject(self._method, tuple(map(self.symbols.index, moves)), self._script, markets, sizes)


@hardware.in_32_bits
def simulator(job: Job, weights: Weights, symbols: list[str], contagious: bool) -> Simulator:
    request, method = job.request, job.sampler.method
    size = request.total * (method.scratch_bytes + 64 * method.block * len(symbols))
    check_memory(size, f"Simulating {request.total:,} markets at once", "Take fewer at a time.")
    plan, rows = request.plan or Plan((), symbols, len(request.times)), np.arange(request.total)
    if plan.covariances is None and contagious:  # An agent's betas are those of the coming day.
        plan = plan.measured(covariances(job._replace(request=replace(request, steps=min(request.steps, 390)))), True)
    origin, bars = request.paths(rows)[0], rollout.segment_bars(method)
    slots, opens, times = (x[:, request.columns(origin)] for x in (*request.schedule, request.minutes))
    nights = rollout.numbered_nights(opens.reshape(-1, bars, opens.shape[1])).reshape(opens.shape).astype(np.int32)
    covariance = None if plan.covariances is None else plan.covariances[request.columns(origin)].astype(np.float32)
    weights = weights._replace(params=method.pack(weights.params))
    controls = request.controls(0, len(slots), origin)
    script = jax.device_put(Script(weights, slots, nights, times, request.drift, controls, covariance))  # type: ignore[arg-type]
    state = rollout.spread(method, jax.tree.map(jnp.asarray, jax.device_get(job.states)), jnp.asarray(origin))
    noise = Noise.of(request.seed, request.noise_ids(rows))
    shapes = jax.eval_shape(partial(_block, method), script, state, noise, 0)[1]
    blank, zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes), jnp.zeros_like(state.total)
    start = Markets(jnp.int32(0), state, state, blank, jnp.bool(False), zeros, zeros, jax.device_put(noise))
    return Simulator(tuple(symbols), request.steps, start, method, script)


def _block(method: Method, script: Script, state: State, noise: Noise, index: Any) -> tuple[State, PyTree]:
    """One block, with the noise that it would have within its segment."""
    bars, overnight = rollout.segment_bars(method), script.weights.overnight
    first = index - index % (bars // method.block)
    nights = -(-bars // method.layout.bars_per_day)
    shocks = None if overnight is None else draw_nights(overnight, noise.later(first), nights)
    timed = jax.tree.map(
        lambda x: lax.dynamic_slice_in_dim(x, index * method.block, method.block),
        rollout.Timed(script.slots, script.nights, script.controls.gain, script.controls.push),
    )
    inputs = noise.later(index), timed, shocks, script.drift, script.controls
    with jax.default_matmul_precision("highest"):
        state, made = rollout.one_block(method, script.weights, state, *inputs)
    return state, {name: x for name, x in made.items() if name != "prices"}


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _step(
    method: Method, symbols: tuple[str, ...], steps: int, bars: int, script: Script, markets: Markets
) -> tuple[Markets, Path]:
    first, offset = jnp.divmod(markets.bar, method.block)

    def one(held: tuple[State, State, PyTree], ahead: Array) -> tuple[tuple[State, State, PyTree], PyTree]:
        new = jnp.where(ahead == 0, offset == 0, ahead * method.block < offset + bars)

        def make() -> tuple[State, State, PyTree]:
            before = jax.tree.map(partial(jnp.where, new), held[1], held[0])
            return before, *_block(method, script, before, markets.noise, first + ahead)

        held = lax.cond(new | (markets.stale & (ahead == 0)), make, lambda: held)
        return held, held[2]

    touched = jnp.arange((bars + method.block - 2) // method.block + 1)
    held, blocks = lax.scan(one, (markets.before, markets.after, markets.block), touched)
    made = {name: lax.dynamic_slice_in_dim(x.reshape(-1, *x.shape[2:]), offset, bars) for name, x in blocks.items()}
    rows = markets.bar + jnp.arange(bars)
    made["returns"] = made["returns"].at[0].add(markets.pending)
    made = {name: jnp.where(rows[:, None, None] < steps, x, jnp.nan) for name, x in made.items()}
    totals, start = markets.total + made["returns"].cumsum(0), markets.before.start
    times, slots = (jnp.broadcast_to(x[rows], (bars, start.shape[1])) for x in (script.times, script.slots))
    prices = start * jnp.exp(totals)
    path = Path(prices, made.get("volumes"), made["returns"], start * jnp.exp(markets.total), times, slots, symbols)
    markets = Markets(markets.bar + bars, *held, jnp.bool(False), totals[-1], 0 * markets.pending, markets.noise)
    return markets, jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), path)


@partial(jax.jit, static_argnums=(0, 1))
def _inject(
    method: Method, assets: tuple[int, ...], script: Script, markets: Markets, sizes: Float[Array, "shocked path"]
) -> Markets:
    """The model sees the move as the last one before its current block, which it then makes again on the same noise."""
    which = np.array(assets)
    moves = jnp.zeros_like(markets.pending)
    if script.covariance is not None:
        rows = script.covariance[:, which]
        moves = (jnp.linalg.solve(rows[..., which], rows).transpose(1, 2, 0) * sizes[:, None]).sum(0)
    moves = moves.at[which].set(sizes)
    features = (moves / script.weights.scaling.scale[script.slots[markets.bar]].T)[None]
    before, after = (
        state._replace(carry=method.react(script.weights.params, state.carry, features))
        for state in (markets.before, markets.after)
    )
    return markets._replace(before=before, after=after, stale=jnp.bool(True), pending=markets.pending + moves)
