"""Small parts that several networks share."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxsynth.models.protocol import Layout


def leaky(x: Float[Array, "..."]) -> Float[Array, "..."]:
    return jnp.where(x > 0, x, 0.2 * x)  # Faster than `maximum`, which must look for NaN.


def mix(mixing: Float[Array, "asset asset"], z: Float[Array, "asset time path"]) -> Float[Array, "time asset path"]:
    """Correlate independent noise across assets, in one matrix product."""
    return (mixing @ z.reshape(len(z), -1)).reshape(z.shape).swapaxes(0, 1)


class TimeEmbedding(nn.Module):
    """Time since the open in 10-minute bins, as sinusoids through a two-layer SiLU network."""

    layout: Layout
    features: int
    width: int = 32

    @nn.compact
    def __call__(self, slots: Int[Array, "*batch"]) -> Float[Array, "*batch features"]:
        per_bin = self.layout.bars_in(10)
        bins = jnp.arange(-(-self.layout.bars_per_day // per_bin))
        angles = bins[:, None] * 10_000 ** -jnp.linspace(0, 1, self.width // 2, endpoint=False)
        hidden = nn.silu(nn.Dense(self.width)(jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)))
        return nn.Dense(self.features)(hidden)[slots // per_bin]
