"""A style-transfer model's two halves, each on its own: the autoencoder's paths, and a transfer onto given ones."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax
from jaxtyping import Array, Float

from jaxsynth.engine.model import Model
from jaxsynth.engine.sample.consume import paths_first
from jaxsynth.engine.sample.devices import Program
from jaxsynth.engine.sample.request import Rows
from jaxsynth.engine.sample.rollout import Beginnings
from jaxsynth.engine.stages.pipeline import Given, Ledger, Made, Schedule, State, run_stages
from jaxsynth.engine.stages.weights import Weights
from jaxsynth.errors import JaxsynthError
from jaxsynth.io.paths import Paths
from jaxsynth.market.features import Block, Clock, MoveScale
from jaxsynth.market.paths import every_field
from jaxsynth.models.style_transfer.autoencoder import standardised
from jaxsynth.models.style_transfer.method import Carry, StyleTransfer
from jaxsynth.noise import Noise

_BYTES_A_BAR = 1000
_EDGE = 8
"""The bars at the start of a reconstruction that its padding distorts."""


def _bars(
    method: StyleTransfer,
    weights: Weights,
    returns: Float[Array, "time path"],
    clock: Clock,
    start: Float[Array, "1 path"],
) -> Made:
    given, features = Given(method, weights, Schedule(clock)), Block(returns[:, None], None)
    return paths_first(run_stages(given, State(None, Ledger.at(start)), features)[1])


def _autoencoded(
    method: StyleTransfer, steps: int, weights: Weights, noise: Noise, start: Float[Array, "1 path"]
) -> Made:
    with jax.default_matmul_precision(method.matmul_precision):
        made = method.content(weights.params, noise, -(-steps // 4) * 4 + method.window)
    scaling = weights.scaling._replace(returns=MoveScale(weights.params.size.reshape(1, 1), jnp.zeros(1)))
    returns, clock = (made / made.std(0))[_EDGE : _EDGE + steps], jnp.zeros((steps, 1), jnp.int32)
    return _bars(method, weights._replace(scaling=scaling), returns, clock, start)


def _restyled(
    method: StyleTransfer,
    weights: Weights,
    beginnings: Beginnings,
    noise: Noise,
    content: Float[Array, "block window path"],
    clock: Clock,
    start: Float[Array, "1 path"],
) -> Made:
    def step(carry: Carry, inputs: tuple[Array, Array]) -> tuple[Carry, Block]:
        return method.restyle(weights.params, carry, standardised(inputs[1]), noise.later(inputs[0]))

    carry = method.for_paths(beginnings.carries, jnp.zeros(content.shape[2], int))
    with jax.default_matmul_precision(method.matmul_precision):
        made = lax.scan(step, carry, (jnp.arange(len(content)), content))[1]
    return _bars(method, weights, jnp.reshape(made.returns, (-1, content.shape[2]))[: len(clock)], clock, start)  # type: ignore[arg-type]


class StyleModel(Model):
    """What `fit` and `load` return for style-transfer."""

    own_calls: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("autoencoded", "restyled"), "This needs a style-transfer model"
    )
    method: StyleTransfer

    def autoencoded(self, paths: int, *, steps: int, seed: int = 0, first_path: int = 0) -> Paths:
        """Undated high-frequency paths: real content, corrupted and reconstructed."""
        job = self.planner.job(
            paths,
            {"steps": steps, "seed": seed, "first_path": first_path, "precision": "float32", "distributed": False},
        )
        request, weights = job.request, job.sampler.weights
        if steps > (most := len(weights.params.content)):
            raise JaxsynthError(f"The model holds {most:,} bars of content, so its autoencoder's paths are no longer.")

        def make(rows: Rows) -> Made:
            start = request.origins.prices[request.origins_of(rows)].T.astype(np.float32)
            return job.devices.run(Program(_autoencoded, 2), self.method, steps, weights, request.noise(rows), start)

        return replace(job.paths_from(make, _BYTES_A_BAR * steps), timelines=[pd.RangeIndex(steps, name="timestamp")])

    def restyled(self, paths: Paths, *, seed: int = 0) -> Paths:
        """Your own paths of one symbol, in this model's style. They keep their times and start prices."""
        if not isinstance(paths, Paths) or len(paths.symbols) != 1 or not paths.returns.any(1).all():
            raise JaxsynthError("restyled takes Paths of one symbol, none of them constant: see Paths.from_arrays.")
        method, steps = self.method, paths.returns.shape[1]
        job = self.planner.job(len(paths), {"steps": steps, "seed": seed, "precision": "float32", "distributed": False})
        blocks = -(-steps // method.block)
        bars = method.block * np.arange(blocks)[:, None] + np.arange(method.window)
        padding = [(0, 0), (method.overlap, blocks * method.block - steps)]

        def make(rows: Rows) -> Made:
            content = np.pad(paths.returns[rows, :, 0], padding, "symmetric")[:, bars].transpose(1, 2, 0)
            content = (content / (content.std((0, 1)) + 1e-30)).astype(np.float32)
            clock, start = (
                job.request.schedule(rows, 0, steps).slots[:steps],
                paths.start_prices[rows].T.astype(np.float32),
            )
            inputs = job.sampler.weights, job.beginnings, job.request.noise(rows), content, clock, start
            return job.devices.run(Program(_restyled, 1), method, *inputs)

        made = job.paths_from(make, _BYTES_A_BAR * steps)
        return replace(paths, **every_field(made.by_field()))
