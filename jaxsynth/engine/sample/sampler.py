"""One backend of one model on the devices, making a chunk's bars a segment at a time."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Int, PyTree

from jaxsynth import hardware
from jaxsynth.engine.sample import rollout
from jaxsynth.engine.sample.devices import Devices, Program
from jaxsynth.engine.sample.request import Request, Rows
from jaxsynth.engine.sample.rollout import Beginnings
from jaxsynth.engine.stages.pipeline import Ledger, Made, Pairing, Schedule, State, Terms
from jaxsynth.engine.stages.weights import Weights
from jaxsynth.noise import Noise
from jaxsynth.protocol import Method

_MOST_WASTE = 1 / 16
"""The share of a path's work that may go on bars past its end, to spare compiling another program."""
_MANY_CHUNKS = 8
"""From so many on, a job's last blocks get a program of their own. A dispatch for each costs a CPU a third more."""


class Segment(NamedTuple):
    """Some bars of a chunk's paths. `made` may run on past them."""

    bars: range
    made: Made
    before: Ledger


def _by_path(axis: int) -> P:
    return P(*[None] * axis, "path")


def _state_spec(method: Method) -> State:
    return State(_by_path(method.path_axis), _by_path(1))  # type: ignore[arg-type]


def _first_state(method: Method, mesh: Mesh, beginnings: Beginnings, origins: Int[Array, " path"]) -> State:
    first = partial(rollout.first_state, method)
    if mesh.size == 1:
        return first(beginnings, origins)
    inputs, outputs = (P(), _by_path(0)), _state_spec(method)
    return jax.shard_map(first, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)(beginnings, origins)


def _next_bars(
    method: Method,
    fields: tuple[str, ...],
    mesh: Mesh,
    weights: Weights,
    carry: PyTree,
    ledger: Ledger,
    noise: Noise,
    schedule: Schedule,
    terms: Terms,
) -> tuple[State, Made]:
    state = State(carry, ledger)
    make = partial(rollout.next_bars, method, fields, blank=jax.lax.empty)
    if mesh.size == 1:
        return make(weights, state, noise, schedule, terms)

    def column(axis: int) -> P:
        return P() if schedule.slots.shape[1] == 1 else _by_path(axis)

    inputs = (
        P(),
        _state_spec(method),
        Noise(P(), _by_path(0), P()),  # type: ignore[arg-type]
        Schedule(column(1), column(1), P(), column(2)),  # type: ignore[arg-type]
        Terms(P(), P(), terms.pairing and Pairing(P(), column(2), column(2)), column(1), column(1)),  # type: ignore[arg-type]
    )
    sharded = jax.shard_map(
        make, mesh=mesh, in_specs=inputs, out_specs=(_state_spec(method), _by_path(2)), check_vma=False
    )
    return sharded(weights, state, noise, schedule, terms)


NEXT_BARS = Program(_next_bars, 3, donated=4)
"""It overwrites the carry, which can be large."""


def _joined(*blocks: Made) -> Made:
    return jax.tree.map(lambda *xs: jnp.concatenate(xs), *blocks)


def _bars_at_once(request: Request, bars: int, block: int, chunk: int) -> int:
    """For a segment of which so many bars are wanted: all of it, its blocks that are needed, or one block."""
    needed = bars + -bars % block
    if request.segment - needed <= _MOST_WASTE * request.steps:
        return request.segment
    return needed if request.total >= _MANY_CHUNKS * chunk else block


class Sampler:
    """Every loop over blocks has a fixed length, so the network is compiled for a few such lengths."""

    @hardware.in_32_bits
    def __init__(self, method: Method, weights: Weights, devices: Devices) -> None:
        self.method, self.devices = method, devices
        self.weights = devices.replicated(weights._replace(params=method.pack(weights.params)))

    def first_state(self, beginnings: Beginnings, origins: Int[np.ndarray, " path"]) -> State:
        return self.devices.run(Program(_first_state, 2), self.method, self.devices.mesh, beginnings, origins)

    def next_bars(
        self, fields: tuple[str, ...], state: State, noise: Noise, schedule: Schedule, terms: Terms
    ) -> tuple[State, Made]:
        inputs = self.weights, *state, noise, schedule, terms
        return self.devices.run(NEXT_BARS, self.method, fields, self.devices.mesh, *inputs)

    def segments(
        self, request: Request, beginnings: Beginnings, rows: Rows, fields: tuple[str, ...]
    ) -> Iterator[Segment]:
        """These fields of one chunk's paths. No other field is stored."""
        devices, block = self.devices, self.method.block
        state = self.first_state(beginnings, request.origins_of(rows))
        noise, terms = request.noise(rows), request.terms(rows)
        for at in range(0, request.steps, request.segment):
            bars, before = range(at, min(at + request.segment, request.steps)), state.ledger
            schedule, parts = request.schedule(rows, at, len(bars)), []
            length = _bars_at_once(request, len(bars), block, len(rows))
            for first in range(0, len(bars), length):
                own = noise._replace(block=np.uint32((at + first) // block))  # type: ignore[arg-type]
                part = Schedule(*(None if x is None else x[first : first + length] for x in schedule))  # type: ignore[arg-type]
                state, made = self.next_bars(fields, state, own, part, terms)
                parts.append(made)
            yield Segment(bars, parts[0] if len(parts) == 1 else devices.run(Program(_joined, 0), *parts), before)
