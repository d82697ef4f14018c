"""The block bootstrap: stretches of real bars from random days, at the same time of day.

    x[t + k] = real[d, slot(t) + k]    for k from 0 to length - 1

where the day d is drawn afresh for each block, and is the same for every asset and channel.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsynth.market.features import Block, Clock, Transform, Window
from jaxsynth.models.baselines.resampling import by_channel, completed
from jaxsynth.noise import Noise, below
from jaxsynth.protocol import Method, Saved


class Days(NamedTuple):
    """Each channel's real features, as whole days end to end."""

    returns: Float[Array, "bar asset"] | None
    volumes: Float[Array, "bar asset"] | None
    values: Float[Array, "bar asset"] | None


@dataclass(frozen=True)
class Bootstrap(Method):
    name = "bootstrap"
    revision = 2
    params_record = Days
    centring = "usual"
    real_data = "every training bar"
    takes_values = True

    length: int = 30

    @classmethod
    def upgrade(cls, saved: Saved) -> Saved:
        return by_channel(saved)

    @property
    def features(self) -> Transform:
        return "standard"

    @property
    def block(self) -> int:
        return self.length

    @property
    def least_bars(self) -> int:
        return 2 * self.length

    @property
    def recent_bars(self) -> int:
        return 0

    def prepare(self, real: Window) -> Days:
        """The first and last days are filled out with the same bars of another day."""
        size = self.layout.bars_per_day
        first, count = int(real.slots[0]), len(real.slots)
        rows = np.arange(-first, count + -(first + count) % size)
        rows = np.where(rows < 0, rows + size, np.where(rows >= count, rows - size, rows))
        return Days(*jax.tree.map(lambda x: jnp.asarray(completed(np.asarray(x)[rows])), real.series))

    def start(self, params: Days, history: Window) -> tuple[()]:
        return ()

    def advance(self, params: Days, carry: tuple[()], noise: Noise, clock: Clock) -> tuple[tuple[()], Block]:
        size, count = self.layout.bars_per_day, len(jax.tree.leaves(params)[0])
        day = below(noise.bits(0, ())[0], count // size)
        rows = (day * size + clock[0] + jnp.arange(self.length)[:, None]) % count
        return carry, Block(*jax.tree.map(lambda x: x[rows].swapaxes(1, 2), params))
