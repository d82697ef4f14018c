"""Geometric Brownian motion: correlated Gaussian returns, and log-normal volumes, with no memory.

    x = L z

for each channel's features x, where z is standard normal and `L @ L.T` is the channel's correlation across assets.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsynth.market.features import Block, Clock, Transform, Window
from jaxsynth.models.baselines.resampling import by_channel
from jaxsynth.models.nn.layers import mix
from jaxsynth.noise import Noise
from jaxsynth.protocol import Method, Saved
from jaxsynth.stats.correlation import BYTES_A_PAIR, mixing, pairwise


class Mixings(NamedTuple):
    """Each channel's L."""

    returns: Float[Array, "asset asset"] | None
    volumes: Float[Array, "asset asset"] | None
    values: Float[Array, "asset asset"] | None


@dataclass(frozen=True)
class GBM(Method):
    name = "gbm"
    revision = 2
    params_record = Mixings
    centring = "usual"
    mean_size = (2 / np.pi) ** 0.5
    takes_values = True

    @classmethod
    def upgrade(cls, saved: Saved) -> Saved:
        return by_channel(saved)

    @property
    def features(self) -> Transform:
        return "standard"

    @property
    def block(self) -> int:
        return 40

    @property
    def recent_bars(self) -> int:
        return 0

    def fit_bytes(self, bars: int) -> int:
        return (16 * bars + BYTES_A_PAIR * self.layout.assets) * self.layout.assets

    def prepare(self, real: Window) -> Mixings:
        return Mixings(*(None if x is None else jnp.asarray(mixing(pairwise(np.asarray(x)))) for x in real.series))

    def start(self, params: Mixings, history: Window) -> tuple[()]:
        return ()

    def advance(self, params: Mixings, carry: tuple[()], noise: Noise, clock: Clock) -> tuple[tuple[()], Block]:
        moves, levels = noise.normals(0, (self.layout.assets, self.block))
        pairs = zip(params, (moves, levels, levels), strict=True)
        return carry, Block(*(None if factor is None else mix(factor, z) for factor, z in pairs))
