"""A whole sampling call as one pure function of the weights."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxsynth import hardware
from jaxsynth.engine.fitted import Fitted
from jaxsynth.engine.sample import rollout
from jaxsynth.engine.sample.beginnings import traced_begin
from jaxsynth.engine.sample.consume import Frame, as_paths
from jaxsynth.engine.sample.request import Request
from jaxsynth.engine.stages.pipeline import Made, Schedule, State
from jaxsynth.engine.stages.weights import Weights
from jaxsynth.market.paths import Path
from jaxsynth.protocol import block_by_block


def functional(fitted: Fitted, request: Request) -> Callable[..., Path]:
    """See `Model.functional`."""
    method, rows, steps = fitted.method, np.arange(request.total), request.steps
    schedule, terms, labels = request.schedule(rows, 0, steps), request.terms(rows), request.labels(rows, range(steps))
    length = min(request.segment, steps + -steps % method.block)
    schedule = jax.tree.map(lambda x: x[: steps + -steps % length], schedule)

    @hardware.in_32_bits
    def generate(weights: Weights, first_path: Any = 0) -> Path:
        noise = request.noise(rows)
        noise = noise._replace(ids=noise.ids + jnp.asarray(first_path, jnp.uint32))

        def segment(state: State, index: Array, schedule: Schedule) -> tuple[State, Made]:
            later = noise.later(index * (length // method.block))
            return rollout.next_bars(method, fitted.fields, packed, state, later, schedule, terms)

        with jax.default_matmul_precision(method.matmul_precision):
            packed = jax.tree.map(jnp.asarray, weights._replace(params=method.pack(weights.params)))
        origins = jnp.asarray(request.origins_of(rows))
        first = rollout.first_state(method, traced_begin(method, packed, request.origins), origins)
        made = block_by_block(segment, first, schedule, length)[1]
        frame = Frame(first.ledger, labels)  # type: ignore[arg-type]
        return as_paths(steps, tuple(fitted.symbols), made, frame)

    return generate
