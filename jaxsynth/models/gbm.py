"""Geometric Brownian motion: correlated Gaussian returns, and log-normal volumes, with no memory."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jaxsynth.market.features import Block, Features
from jaxsynth.models.layers import mix
from jaxsynth.models.protocol import Clock, Method, Window
from jaxsynth.noise import Noise
from jaxsynth.stats.correlation import mixing, pairwise


@dataclass(frozen=True)
class GBM(Method):
    name = "gbm"

    @property
    def features(self) -> Features:
        return "standard"

    @property
    def block(self) -> int:
        return 40

    def prepare(self, real: Window) -> PyTree:
        channels = real.series._asdict().items()
        return {name: jnp.asarray(mixing(pairwise(np.asarray(x)))) for name, x in channels if x is not None}

    def start(self, params: PyTree, history: Window) -> PyTree:
        return ()

    def advance(self, params: PyTree, carry: PyTree, noise: Noise, clock: Clock) -> tuple[PyTree, Block]:
        returns, volumes = noise.normals(0, (self.layout.assets, self.block))
        mixed = mix(params["volumes"], volumes) if self.layout.volumes else None
        return carry, Block(mix(params["returns"], returns), mixed)
