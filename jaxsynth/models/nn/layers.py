"""Small parts that several networks share."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import layout as layouts
from jaxtyping import Array, Float, Int

from jaxsynth.market.features import Block
from jaxsynth.protocol import Layout

LEAK = 0.2


def leaky(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.where(x > 0, x, LEAK * x)  # Faster than `maximum`, which must look for NaN.


def dropout(x: Array, rate: float, module: nn.Module) -> Array:
    """Dropout if the module was given a "dropout" key. Each random word serves four values."""
    if not rate or not module.has_rng("dropout"):
        return x
    keep = round(256 * (1 - rate))
    words = jax.random.bits(module.make_rng("dropout"), (*x.shape[:-1], -(-x.shape[-1] // 4)), jnp.uint32)
    draws = lax.bitcast_convert_type(words, jnp.uint8).reshape(*x.shape[:-1], -1)[..., : x.shape[-1]]
    return jnp.where(draws < keep, x * (256 / keep), 0) if keep < 256 else x


def reshaped(x: Float[Array, "..."], *shape: int) -> Float[Array, "..."]:
    """A reshape that XLA may not move, so that the loops on each side keep their own shape."""
    return lax.optimization_barrier(lax.optimization_barrier(x).reshape(shape))


def laid_out(bars: Block) -> Block:
    """With paths last in memory too. XLA would keep a kernel's own layout through the loop, and transpose segments."""
    return jax.tree.map(lambda x: layouts.with_layout_constraint(x, layouts.Layout((0, 1, 2))), bars)


def mix(mixing: Float[Array, "asset asset"], z: Float[Array, "asset time path"]) -> Float[Array, "time asset path"]:
    """Correlate independent noise across assets, in one matrix product."""
    return (mixing @ z.reshape(len(z), -1)).reshape(z.shape).swapaxes(0, 1)


class Linear(nn.Module):
    """A dense layer over the first axis."""

    features: int
    zero: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "input *rest"]) -> Float[Array, "features *rest"]:
        start = nn.initializers.zeros if self.zero else nn.initializers.lecun_normal(in_axis=1, out_axis=0)
        kernel = self.param("kernel", start, (self.features, len(x)))
        bias = self.param("bias", nn.initializers.zeros, (self.features, 1))
        return (kernel @ x.reshape(len(x), -1) + bias).reshape(self.features, *x.shape[1:])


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
