"""A whole sampling call as one pure function of the weights."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxsynth import hardware
from jaxsynth.engine import consume, rollout
from jaxsynth.engine.job import frame_of
from jaxsynth.engine.request import Request
from jaxsynth.engine.rollout import Made, State, Weights
from jaxsynth.io.market import Market
from jaxsynth.market.paths import Path
from jaxsynth.models.protocol import Method, block_by_block
from jaxsynth.noise import Noise


def functional(method: Method, request: Request, like: Market) -> Callable[..., Path]:
    """See `Model.functional`."""
    rows, length = np.arange(request.total), rollout.context_bars(method)
    origin = request.paths(rows)[0]
    windows = [request.origins.window(i, length) for i in range(len(request.times))]
    histories = jax.tree.map(lambda *xs: np.stack(xs), *windows)
    schedule = jax.tree.map(lambda x: x[:, request.columns(origin)], request.schedule)
    controls = request.controls(0, len(schedule.slots), origin)
    bars, frame = rollout.segment_bars(method), frame_of(request, rows)

    @hardware.in_32_bits
    def generate(weights: Weights, first_path: Any = 0) -> Path:
        weights = weights._replace(params=method.pack(weights.params))
        noise = Noise.of(request.seed, request.noise_ids(rows) + jnp.asarray(first_path, jnp.uint32))

        def step(state: State, index: Array, inputs: Any) -> tuple[State, Made]:
            later, own = noise.later(index * (bars // method.block)), controls._replace(gain=inputs[1], push=inputs[2])
            return rollout.segment(method, weights, state, later, inputs[0], jnp.asarray(request.drift), own)

        prices = request.origins.prices.astype(np.float32)
        states = jax.lax.map(lambda inputs: rollout.begin(method, weights, *inputs), (histories, prices))
        first = rollout.spread(method, states, jnp.asarray(origin))
        made = block_by_block(step, first, (schedule, controls.gain, controls.push), bars)[1]
        priced = {name: x[: request.steps] for name, x in made.items()}
        path = consume.as_path(priced, frame, tuple(like.symbols), like.volumes is not None)
        return jax.tree.map(lambda x: jnp.moveaxis(x, consume.PATH_AXIS, 0), path)

    return generate
