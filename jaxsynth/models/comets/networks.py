"""The published generator and critic."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from jaxsynth.models.nn.layers import TimeEmbedding, dropout, leaky
from jaxsynth.protocol import Layout
from jaxsynth.stats.correlation import pearson, upper

WIDTHS = (32, 64, 128, 64, 32, 16)
"""The widths of all temporal blocks but the last, which has the data's channels."""

_small = nn.initializers.normal(0.01)


def _operand(x: Array, dtype: Any) -> Array:
    """`astype`. JAX 0.10 rounds to bfloat16 at half the speed of this on a CPU."""
    if dtype != jnp.bfloat16 or x.dtype != jnp.float32:
        return x.astype(dtype)
    rounded = (lax.bitcast_convert_type(x, jnp.uint32) + 0x8000) >> 16
    return lax.bitcast_convert_type(rounded.astype(jnp.uint16), dtype)


class TemporalBlock(nn.Module):
    """Twice a causal convolution of kernel 2, beside a 1x1 projection of the input.

    Time comes first, so that a convolution is two matrix products and a shift of whole rows. The noise
    channel has weights of its own, which keeps the products at the layers' round widths.
    """

    width: int
    dilation: int
    dropout: float
    dtype: Any

    @nn.compact
    def __call__(
        self, x: Float[Array, "time path channel"], z: Float[Array, "time path"]
    ) -> Float[Array, "time path width"]:
        steps, paths, channels = x.shape
        first = self.param("first", _small, (2, channels, self.width))
        second = self.param("second", _small, (2, self.width, self.width))
        skip = self.param("skip", _small, (channels, self.width))
        noise = self.param("noise", _small, (3, self.width))
        bias = self.param("bias", nn.initializers.zeros, (3, self.width))

        def dot(a: Array, b: Array) -> Array:
            return jnp.dot(_operand(a, self.dtype), b.astype(self.dtype), preferred_element_type=jnp.float32)

        def delayed(a: Array) -> Array:
            rows = min(self.dilation, steps) * paths
            return lax.pad(a, 0.0, [(rows, -rows, 0), (0, 0, 0)])

        x, z = x.reshape(-1, channels), z.reshape(-1, 1)
        h = delayed(dot(x, first[0])) + dot(x, first[1]) + delayed(z) * noise[0] + z * noise[1] + bias[0]
        h = dropout(leaky(h), self.dropout, self)
        h = dropout(leaky(delayed(dot(h, second[0])) + dot(h, second[1]) + bias[1]), self.dropout, self)
        return leaky(h + dot(x, skip) + z * noise[2] + bias[2]).reshape(steps, paths, self.width)


class Generator(nn.Module):
    """From past bars and one channel of noise to future bars. Channels are all returns, then all volumes."""

    layout: Layout
    future: int
    dropout: float = 0.2
    dtype: Any = jnp.float32
    """The type of the matrix products' operands. Sums are always float32."""

    @nn.compact
    def __call__(
        self,
        past: Float[Array, "time path channel"],
        z: Float[Array, "time path"],
        slots: Int[Array, "time #path"],
        blocks: Callable[[Array, Array], Array] | None = None,
    ) -> Float[Array, "future path channel"]:
        """`blocks` is a kernel to run in place of the temporal blocks."""
        steps, paths, channels = past.shape
        z = z + TimeEmbedding(self.layout, 1, name="time")(slots)[..., 0]
        if blocks:
            x = blocks(past, z)
        else:
            x = past
            for index, width in enumerate((*WIDTHS, channels)):
                x = TemporalBlock(width, 2**index, self.dropout, self.dtype, name=f"block{index}")(x, z)
        kernel = self.param(
            "kernel", nn.initializers.variance_scaling(1 / 3, "fan_out", "uniform"), (self.future, steps)
        )
        bias = self.param("bias", nn.initializers.zeros, (self.future, 1))
        operands = (
            kernel.astype(self.dtype),
            lax.optimization_barrier(_operand(x.reshape(-1, channels), self.dtype)).reshape(steps, -1),
        )
        y = (jnp.dot(*operands, preferred_element_type=jnp.float32) + bias).reshape(self.future, paths, channels)
        return jnp.where(jnp.arange(channels) < self.layout.assets, y, jnp.tanh(y))  # Volumes are bounded.


def widened(generator: PyTree, channels: int) -> PyTree:
    """The generator's parameters for data with blank channels added, which change nothing."""
    first, last = (dict(generator[name]) for name in ("block0", f"block{len(WIDTHS)}"))
    spare = channels - len(first["skip"])

    def pad(x: Array, *axes: int) -> Array:
        return jnp.pad(x, [(0, spare * (axis - x.ndim in axes)) for axis in range(x.ndim)])

    first |= {name: pad(first[name], -2) for name in ("first", "skip")}
    last = {name: pad(x, -2, -1) if name == "second" else pad(x, -1) for name, x in last.items()}
    return {**generator, "block0": first, f"block{len(WIDTHS)}": last}


class Critic(nn.Module):
    """Realism, plus `alpha` times a linear score of the future's correlations."""

    layout: Layout
    alpha: float = 1.0
    dropout: float = 0.2

    @nn.compact
    def __call__(
        self,
        past: Float[Array, "batch past channel"],
        future: Float[Array, "batch future channel"],
        slots: Int[Array, "batch time"],
    ) -> Float[Array, " batch"]:
        def normalised(layer: nn.Module, x: Array) -> Array:
            return nn.SpectralNorm(layer)(x, update_stats=self.is_mutable_collection("batch_stats"))

        time = TimeEmbedding(self.layout, 1, name="time")(slots)
        x = jnp.concatenate([jnp.concatenate([past, future], 1), time], -1)
        for index in range(3):
            x = dropout(leaky(normalised(nn.Conv(16, (3,)), x)), self.dropout, self)
            if index < 2:
                x = x[:, : x.shape[1] // 2 * 2].reshape(len(x), -1, 2, 16).max(2)
        x = x.reshape(len(x), -1)
        for width in (1024, 512, 256):
            x = dropout(leaky(normalised(nn.Dense(width), x)), self.dropout, self)
        score = normalised(nn.Dense(1), x)
        if future.shape[-1] > 1:
            score += self.alpha * normalised(nn.Dense(1, name="correlation"), upper(pearson(future)))
        return score[:, 0]
