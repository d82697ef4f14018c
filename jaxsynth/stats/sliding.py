"""A moving average over many overlapping windows, for the cost of one pass."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

_ENOUGH_WEIGHT = 0.85
"""A moving average has about this much of its weight within two of its time scales."""


class Step(NamedTuple):
    """The map from x to `(1 - rate) x + push`. One step after another is a step too."""

    rate: Float[Array, "*shape"]
    push: Float[Array, "*shape"]

    def __call__(self, x: Float[Array, "..."] | float) -> Float[Array, "..."]:
        return x - self.rate * x + self.push

    def then(self, later: "Step") -> "Step":
        return Step(self.rate + later.rate * (1 - self.rate), later(self.push))


def filled_out(
    total: Float[Array, "*shape"], weight: Float[Array, "*shape"], usual: Float[Array, "..."] | float
) -> Float[Array, "*shape"]:
    """A moving average from a weighted sum of what was seen. If that is too little, the usual value makes up the rest.

    Five wild days then say that this week was wild, and not that the whole year was.
    """
    lacking = jnp.maximum(_ENOUGH_WEIGHT - weight, 0)
    return (total + lacking * usual) / (weight + lacking)


def all_as_one(steps: Step) -> Step:
    """Steps along axis 0, each weighted by what the later ones keep. A GPU would launch every turn of a scan."""
    kept = lax.cumprod(jnp.concatenate([1 - steps.rate[1:], jnp.ones_like(steps.rate[:1])]), reverse=True)
    return Step(*((x * kept).sum(0, keepdims=True) for x in steps))


def over_windows(step_of: Callable[[PyTree], Step], inputs: PyTree, shifts: Int[Array, " window"]) -> Step:
    """All the steps of each window as one, stacked on axis 0.

    A window covers half of `inputs`, and starts its shift into them. So it is an end of the first half and then a
    beginning of the second, and two scans outwards from the middle serve every window.
    """
    half = len(jax.tree.leaves(inputs)[0]) // 2
    if len(shifts) == 1:
        return all_as_one(
            jax.vmap(step_of)(jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, shifts[0], half), inputs))
        )
    shapes = jax.eval_shape(lambda: step_of(jax.tree.map(lambda x: x[0], inputs)))
    nothing = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)

    def outwards(rows: slice, extended: Callable[[Step, Step], Step], counts: Array) -> Step:
        def grow(total: Step, row: PyTree) -> tuple[Step, Step]:
            return (extended(total, step_of(row)),) * 2

        totals = lax.scan(grow, nothing, jax.tree.map(lambda x: x[rows], inputs))[1]
        return jax.tree.map(
            lambda x: jnp.where((counts > 0).reshape(-1, *[1] * (x.ndim - 1)), x[counts - 1], 0), totals
        )

    ends = outwards(slice(half - 1, None, -1), lambda total, earlier: earlier.then(total), half - shifts)
    return ends.then(outwards(slice(half, None), Step.then, shifts))
