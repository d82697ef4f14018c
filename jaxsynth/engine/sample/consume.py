"""Handing a chunk's segments to the user's function, on the device.

These programs depend on the paths' length and on that function. They are small, and are compiled apart
from the network so that it never has to be compiled again.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Var
from jaxtyping import Array, Int, PyTree

from jaxsynth.engine.sample.devices import Program
from jaxsynth.engine.sample.request import LABELS
from jaxsynth.engine.stages.pipeline import Ledger, Made
from jaxsynth.market.paths import Path, every_field

PATH_AXIS = -1


class Frame(NamedTuple):
    """What a chunk needs besides its bars."""

    before: Ledger
    labels: dict[str, Int[Array, "time #path"]]


def of_each_path(
    function: Callable,
    length: int,
    fields: tuple[str, ...],
    symbols: tuple[str, ...],
    made: Made,
    frame: Frame,
    *others: PyTree,
) -> PyTree:
    """`function(path, *others)` for the first `length` bars of each path, with the results path first.

    What was not made is zeros, which cost nothing while they are not read.
    """
    start_prices = frame.before.prices
    blank = jnp.zeros((length, *start_prices.shape), jnp.float32)
    parts = every_field({name: made.get(name, blank)[:length] for name in fields})
    parts |= {name: jnp.broadcast_to(frame.labels.get(name, jnp.int32(0)), blank.shape[::2]) for name in LABELS}

    def of_one(parts: dict[str, Any], *others: PyTree) -> PyTree:
        return function(Path(**parts, symbols=symbols), *others)

    return jax.vmap(of_one, (PATH_AXIS, *[0] * len(others)))({**parts, "start_prices": start_prices}, *others)


def as_paths(length: int, symbols: tuple[str, ...], made: Made, frame: Frame) -> Path:
    """A batch, path first."""
    return of_each_path(lambda path: path, length, tuple(made), symbols, made, frame)


def paths_first(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jnp.moveaxis(x, PATH_AXIS, 0), tree)


def example_path(length: int, fields: tuple[str, ...], symbols: tuple[str, ...]) -> Path:
    """The shapes of one path."""
    bars = every_field(dict.fromkeys(fields, jax.ShapeDtypeStruct((length, len(symbols)), jnp.float32)))
    start: Any = jax.ShapeDtypeStruct((len(symbols),), jnp.float32)
    labels: Any = dict.fromkeys(LABELS, jax.ShapeDtypeStruct((length,), jnp.int32))
    return Path(**bars, **labels, start_prices=start, symbols=symbols)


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
    """Which of the fields it reads. The others are never stored."""
    labels: tuple[str, ...]
    """Likewise for `LABELS`."""
    fields: tuple[str, ...]
    symbols: tuple[str, ...]

    @classmethod
    def of(cls, function: Callable, path: Path, *others: PyTree) -> "Traced":
        """Trace `function(path, *others)`."""

        def fresh(*arguments: Any) -> Any:
            return function(*arguments)

        traced = jax.jit(fresh, keep_unused=True).trace(path, *others)
        lowered, jaxpr = traced.lower(), traced.jaxpr.jaxpr
        used = {v for v in [*jaxpr.outvars, *(v for e in jaxpr.eqns for v in e.invars)] if isinstance(v, Var)}
        inputs = jax.tree.unflatten(jax.tree.structure((path, *others)), jaxpr.invars)[0]
        fields = tuple(path.by_field())
        reads, labels = (tuple(name for name in names if getattr(inputs, name) in used) for names in (fields, LABELS))
        return cls(fresh, lowered.out_info, lowered.as_text(), lowered.out_tree, reads, labels, fields, path.symbols)

    def __call__(self, length: int, made: Made, frame: Frame, *others: PyTree) -> PyTree:
        return of_each_path(self.function, length, self.fields, self.symbols, made, frame, *others)


def _place(length: int, buffers: Made, made: Made, at: Int[Array, ""]) -> Made:
    return jax.tree.map(lambda whole, x: lax.dynamic_update_slice_in_dim(whole, x[:length], at, 0), buffers, made)


PLACE = Program(_place, 1, donated=1)
"""Write the first `length` bars of a segment into a chunk's buffers, in place."""
APPLY = Program(Traced.__call__, 2, user_code=True)
"""The user's function of each path or stretch."""
PATHS_FIRST = Program(paths_first, 0)
