"""A style-transfer model's two halves, each on its own: the autoencoder's paths, and a transfer onto given ones."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax
from jaxtyping import Array, Float

from jaxsynth import hardware
from jaxsynth.engine.job import Job, Rows
from jaxsynth.engine.rollout import Made, State, Weights
from jaxsynth.errors import JaxsynthError
from jaxsynth.io.paths import Paths
from jaxsynth.limits import check_memory
from jaxsynth.models.protocol import Method
from jaxsynth.models.style_transfer import StyleTransfer
from jaxsynth.models.style_transfer.autoencoder import standardised
from jaxsynth.noise import Noise


def style_of(method: Method) -> StyleTransfer:
    if not isinstance(method, StyleTransfer):
        raise JaxsynthError(f"This needs a style-transfer model, and this one is {method.name}.")
    return method


@partial(jax.jit, static_argnums=(0, 1))
def _autoencoded(method: StyleTransfer, steps: int, weights: Weights, noise: Noise) -> Float[Array, "path time 1"]:
    made = method.content(weights.params, noise, -(-steps // 4) * 4 + method.window)
    return (made * weights.params["size"] / made.std(0))[8 : 8 + steps].T[..., None]


@partial(jax.jit, static_argnums=0)
def _restyled(
    method: StyleTransfer, weights: Weights, states: State, noise: Noise, content: Float[Array, "block time path"]
) -> Float[Array, "path time 1"]:
    def step(carry: Any, inputs: tuple[Array, Array]) -> Any:
        return method.restyle(weights.params, carry, standardised(inputs[1]), noise.later(inputs[0]))

    carry = method.spread(states.carry, jnp.zeros(content.shape[2], int))
    made = lax.scan(step, carry, (jnp.arange(len(content)), content))[1].returns
    return made.reshape(-1, 1, content.shape[2]).transpose(2, 0, 1)


def _priced(like: Paths, returns: Float[np.ndarray, "path time 1"]) -> Paths:
    prices = like.start_prices[:, None] * np.exp(returns.cumsum(1, np.float64))
    return replace(like, prices=prices.astype(np.float32), volumes=None, returns=returns)


def _returns(job: Job, make: Any) -> Float[np.ndarray, "path time 1"]:
    """`make(rows, noise)`, a chunk at a time."""
    request = job.request
    check_memory(24 * request.total * request.steps, f"{request.total:,} paths", "Make fewer at a time.")

    @hardware.in_32_bits
    def run(rows: Rows, buffers: Made) -> tuple[Made, Made]:
        return {"returns": make(rows, Noise.of(request.seed, request.noise_ids(rows)))[:, : request.steps]}, buffers

    size = job.sampler.chunk_size(request.total, 1000 * request.steps)
    return job.reader(run, size, job.shapes(("returns",)))(0, request.total)["returns"]


def autoencoded(job: Job, symbols: list[str]) -> Paths:
    request, sampler, _ = job
    method, most = style_of(sampler.method), len(sampler.weights.params["content"])
    if request.steps > most:
        raise JaxsynthError(f"The model holds {most:,} bars of content, so its autoencoder's paths are no longer.")
    returns = _returns(job, lambda _, noise: _autoencoded(method, request.steps, sampler.weights, noise))
    origin, ids = request.paths(np.arange(request.total))
    times = [pd.RangeIndex(request.steps, name="timestamp")]
    return _priced(Paths(returns, None, returns, request.origins.prices[origin], symbols, ids, times, origin), returns)


def restyled(job: Job, paths: Paths) -> Paths:
    request, sampler, states = job
    method = style_of(sampler.method)
    blocks = -(-request.steps // method.block)
    bars = method.block * np.arange(blocks)[:, None] + np.arange(method.window)
    padding = [(0, 0), (method.overlap, blocks * method.block - request.steps)]

    def make(rows: Rows, noise: Noise) -> Array:
        content = np.pad(paths.returns[rows, :, 0], padding, "symmetric")[:, bars].transpose(1, 2, 0)
        content = content / (content.std((0, 1)) + 1e-30)
        return _restyled(method, sampler.weights, states, noise, content.astype(np.float32))

    scale = np.asarray(sampler.weights.scaling.scale)[request.schedule.slots[: request.steps, 0]]
    return _priced(paths, _returns(job, make) * scale)
