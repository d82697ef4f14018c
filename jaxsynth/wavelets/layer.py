"""The transform as a Flax layer."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsynth.wavelets.transform import cwt


class CWT(nn.Module):
    """From series to images that `nn.Conv` takes. It has no parameters; the arguments are those of `cwt`.

    A complex wavelet doubles the channels: each one's real part, then its imaginary part.
    """

    scales: Sequence[float] | None = None
    wavelet: Any = "morse"
    boundary: str | None = None

    def __call__(self, x: Float[Array, "*batch time channel"]) -> Float[Array, "*batch scale time channels"]:
        made = jnp.moveaxis(cwt(x, self.scales, self.wavelet, axis=-2, boundary=self.boundary)[0], 0, -3)
        if jnp.iscomplexobj(made):
            return jnp.stack([made.real, made.imag], -1).reshape(*made.shape[:-1], -1)
        return made
