"""Turning a chunk's segments into prices on the device, and handing them to the user's function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from jaxsynth import hardware
from jaxsynth.market.features import Series
from jaxsynth.market.paths import Path

_JOINED_AT_ONCE = 32


class Frame(NamedTuple):
    """What a chunk needs besides its returns and volumes."""

    start_prices: Float[Array, "path asset"]
    times: Int[Array, "#path time"]
    slots: Int[Array, "#path time"]


def priced(series: Series, frame: Frame, symbols: tuple[str, ...]) -> Path:
    """A batch of paths, cut to the frame's length."""
    count, length = len(series.returns), frame.times.shape[1]
    returns, volumes = jax.tree.map(lambda x: x[:, :length], series)
    prices = frame.start_prices[:, None] * jnp.exp(jnp.cumsum(returns, 1))
    times, slots = (jnp.broadcast_to(x, (count, length)) for x in (frame.times, frame.slots))
    return Path(prices, volumes, returns, frame.start_prices, times, slots, symbols)


@jax.jit
def _join(segments: Sequence[Series]) -> Series:
    return jax.tree.map(lambda *xs: jnp.concatenate(xs, 1), *segments)


@dataclass(frozen=True)
class Traced:
    """A user's function, equal to another exactly when they compute the same thing.

    `jit` goes by identity instead. It would recompile a lambda that is written again, and would miss a
    change to a global or captured variable.
    """

    function: Callable = field(compare=False)
    program: str
    structure: Any
    result: PyTree = field(compare=False)
    """The shapes that it returns."""

    @classmethod
    def of(cls, function: Callable, *examples: PyTree) -> "Traced":
        def fresh(*arguments: Any) -> Any:
            return function(*arguments)

        lowered = jax.jit(fresh, keep_unused=True).lower(*examples)
        return cls(fresh, lowered.as_text(), lowered.out_tree, lowered.out_info)


def example_path(length: int, symbols: tuple[str, ...], volumes: bool) -> Path:
    """The shapes of one path."""
    bars: Any = jax.ShapeDtypeStruct((length, len(symbols)), jnp.float32)
    start: Any = jax.ShapeDtypeStruct((len(symbols),), jnp.float32)
    clock: Any = jax.ShapeDtypeStruct((length,), jnp.int32)
    return Path(bars, bars if volumes else None, bars, start, clock, clock, symbols)


@cache
def _compiled(function: Callable) -> Callable:
    options = hardware.compiler_options(jax.local_devices()[0])
    return jax.jit(function, static_argnums=(0, 1), compiler_options=options)


def _apply(traced: Traced, symbols: tuple[str, ...], segments: Sequence[Series], frame: Frame) -> PyTree:
    return jax.vmap(traced.function)(priced(_join(segments), frame, symbols))


def apply(traced: Traced, symbols: tuple[str, ...], segments: Sequence[Series], frame: Frame) -> PyTree:
    """The function of each whole path."""
    while len(segments) > _JOINED_AT_ONCE:  # A program with thousands of arguments compiles slowly.
        segments = [
            _join(segments[i : i + _JOINED_AT_ONCE]) for i in range(0, len(segments), _JOINED_AT_ONCE)
        ]
    return _compiled(_apply)(traced, symbols, segments, frame)


def _fold(
    traced: Traced, symbols: tuple[str, ...], state: PyTree, segment: Series, frame: Frame
) -> tuple[PyTree, Array]:
    block = priced(segment, frame, symbols)
    return jax.vmap(traced.function)(state, block), block.prices[:, -1]


def fold(
    traced: Traced, symbols: tuple[str, ...], state: PyTree, segment: Series, frame: Frame
) -> tuple[PyTree, Array]:
    """Each path's state after one more segment, and its last prices."""
    return _compiled(_fold)(traced, symbols, state, segment, frame)
