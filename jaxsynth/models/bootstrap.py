"""The block bootstrap: stretches of real bars from random days, at the same time of day."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jaxsynth.market.features import Block, Features
from jaxsynth.models.protocol import Clock, Method, Window
from jaxsynth.models.resampling import below, completed
from jaxsynth.noise import Noise


@dataclass(frozen=True)
class Bootstrap(Method):
    name = "bootstrap"

    length: int = 30

    @property
    def features(self) -> Features:
        return "standard"

    @property
    def block(self) -> int:
        return self.length

    @property
    def least_bars(self) -> int:
        return 2 * self.length

    def prepare(self, real: Window) -> PyTree:
        """The data as whole days. The first and last are filled out with the same bars of another day."""
        size = self.layout.bars_per_day
        first, count = int(real.slots[0]), len(real.slots)
        rows = np.arange(-first, count + -(first + count) % size)
        rows = np.where(rows < 0, rows + size, np.where(rows >= count, rows - size, rows))
        channels = real.series._asdict().items()
        return {name: jnp.asarray(completed(np.asarray(x)[rows])) for name, x in channels if x is not None}

    def start(self, params: PyTree, history: Window) -> PyTree:
        return ()

    def advance(self, params: PyTree, carry: PyTree, noise: Noise, clock: Clock) -> tuple[PyTree, Block]:
        size, count = self.layout.bars_per_day, len(params["returns"])
        day = below(noise.bits(0, ())[0], count // size)
        rows = (day * size + clock[0] + jnp.arange(self.length)[:, None]) % count
        picked = {name: x[rows].swapaxes(1, 2) for name, x in params.items()}
        return carry, Block(picked["returns"], picked.get("volumes"))
