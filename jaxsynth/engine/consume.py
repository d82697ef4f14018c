"""Handing a chunk's segments to the user's function, on the device.

These programs depend on the paths' length and on that function. They are small, and are compiled apart
from the network so that it never has to be compiled again.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Var
from jaxtyping import Array, Float, Int, PyTree

from jaxsynth import hardware
from jaxsynth.engine.rollout import Made
from jaxsynth.market.paths import Path

PATH_AXIS = -1
BAR_FIELDS = ("prices", "volumes", "returns")


class Frame(NamedTuple):
    """What a chunk needs besides its bars."""

    start_prices: Float[Array, "asset path"]
    times: Int[Array, "time #path"]
    slots: Int[Array, "time #path"]


def as_path(bars: Made, frame: Frame, symbols: tuple[str, ...], volumes: bool) -> Path:
    """A batch of paths on `PATH_AXIS`. Fields that are not in `bars` are zeros, which cost nothing unread."""
    shape = (len(frame.times), *frame.start_prices.shape)
    arrays: Any = {name: bars[name] if name in bars else jnp.zeros(shape, jnp.float32) for name in BAR_FIELDS}
    times, slots = (jnp.broadcast_to(x, (shape[0], shape[2])) for x in (frame.times, frame.slots))
    path = Path(**arrays, start_prices=frame.start_prices, times=times, slots=slots, symbols=symbols)
    return path if volumes else replace(path, volumes=None)


def example_path(length: int, symbols: tuple[str, ...], volumes: bool) -> Path:
    """The shapes of one path."""
    bars: Any = jax.ShapeDtypeStruct((length, len(symbols)), jnp.float32)
    start: Any = jax.ShapeDtypeStruct((len(symbols),), jnp.float32)
    clock: Any = jax.ShapeDtypeStruct((length,), jnp.int32)
    return Path(bars, bars if volumes else None, bars, start, clock, clock, symbols)


@dataclass(frozen=True)
class Traced:
    """A user's function of a path, equal to another exactly when they compute the same thing.

    `jit` goes by identity instead. It would recompile a lambda that is written again, and would miss a
    change to a global or captured variable.
    """

    function: Callable = field(compare=False)
    result: PyTree = field(compare=False)
    """The shapes that it returns."""
    program: str
    structure: Any
    reads: tuple[str, ...]
    """Which of `BAR_FIELDS` it reads. The others are never stored."""
    symbols: tuple[str, ...]
    volumes: bool

    @classmethod
    def of(cls, function: Callable, path: Path, *others: PyTree) -> "Traced":
        """Trace `function(path, *others)`."""

        def fresh(*arguments: Any) -> Any:
            return function(*arguments)

        traced = jax.jit(fresh, keep_unused=True).trace(path, *others)
        lowered, jaxpr = traced.lower(), traced.jaxpr.jaxpr
        used = {v for v in [*jaxpr.outvars, *(v for e in jaxpr.eqns for v in e.invars)] if isinstance(v, Var)}
        inputs = jax.tree.unflatten(jax.tree.structure((path, *others)), jaxpr.invars)[0]
        reads = tuple(name for name in BAR_FIELDS if getattr(inputs, name) in used)
        volumes = path.volumes is not None
        return cls(fresh, lowered.out_info, lowered.as_text(), lowered.out_tree, reads, path.symbols, volumes)

    def __call__(self, bars: Made, frame: Frame, *others: PyTree) -> PyTree:
        path = as_path(bars, frame, self.symbols, self.volumes)
        return jax.vmap(self.function, (PATH_AXIS, *[0] * len(others)))(path, *others)


def _place(length: int, path_axis: int, buffers: Made, segment: Made, at: Array) -> Made:
    pieces = {name: jnp.moveaxis(segment[name][:length], PATH_AXIS, path_axis) for name in buffers}
    return jax.tree.map(
        lambda x, piece: lax.dynamic_update_slice_in_dim(x, piece, at, int(path_axis == 0)), buffers, pieces
    )


def _apply(traced: Traced, buffers: Made, frame: Frame) -> PyTree:
    return traced(buffers, frame)


def _fold(traced: Traced, state: PyTree, segment: Made, frame: Frame) -> tuple[PyTree, Array]:
    return traced({name: x[: len(frame.times)] for name, x in segment.items()}, frame, state), segment["prices"][-1]


class Programs(NamedTuple):
    place: Callable
    """Write the first `length` bars of a segment into a chunk's buffers, in place."""
    apply: Callable
    """The function of each whole path."""
    fold: Callable
    """Each path's state after one more segment, and the segment's last prices."""


@cache
def programs() -> Programs:
    jit = partial(jax.jit, compiler_options=hardware.compiler_options(jax.local_devices()[0]))
    return Programs(
        jit(_place, static_argnums=(0, 1), donate_argnums=2),
        jit(_apply, static_argnums=0),
        jit(_fold, static_argnums=0),
    )
