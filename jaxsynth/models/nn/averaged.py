"""Adam beside a moving average of the weights, which is what is validated and saved."""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, Int, PyTree


def adam(rate: float, halved_at: float, b1: float = 0.9, b2: float = 0.99) -> optax.GradientTransformation:
    """The rate falls as 1 / step, so that no step depends on how many there will be."""
    steps = optax.chain(optax.clip_by_global_norm(10.0), optax.adam(lambda t: rate / (1 + t / halved_at), b1, b2))
    return optax.flatten(steps)  # One long loop compiles and runs faster than one for each array.


class Averaged(NamedTuple):
    params: PyTree
    average: PyTree
    optimiser: optax.OptState
    step: Int[Array, ""]

    @classmethod
    def of(cls, params: PyTree, optimiser: optax.GradientTransformation) -> "Averaged":
        return cls(params, params, optimiser.init(params), jnp.int32(0))

    def updated(self, gradient: PyTree, optimiser: optax.GradientTransformation) -> "Averaged":
        """The average covers about the last tenth of the steps."""
        updates, state = optimiser.update(gradient, self.optimiser, self.params)
        params = optax.apply_updates(self.params, updates)
        average = optax.incremental_update(params, self.average, 10 / (10 + self.step))
        return Averaged(params, average, state, self.step + 1)
