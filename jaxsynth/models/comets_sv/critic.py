"""The critic, which sees bars relative to their forecast. It takes windows of 16 bars or more."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxsynth.models.nn.layers import TimeEmbedding, leaky
from jaxsynth.protocol import Layout
from jaxsynth.stats.correlation import standardised


class Critic(nn.Module):
    """Strided convolutions shared across assets, plus `alpha` times a linear score of the correlations."""

    layout: Layout
    alpha: float = 1.0
    width: int = 32

    @nn.compact
    def __call__(
        self, bars: Float[Array, "series asset batch time"], slots: Int[Array, " batch"]
    ) -> Float[Array, " batch"]:
        series, assets, batch, steps = bars.shape
        views = [bars[0] / jnp.sqrt(1 + bars[0] ** 2 / 9), jnp.log(bars[0] ** 2 + 0.3)] if self.layout.returns else []
        own = jnp.stack(views + ([bars[-1]] if self.layout.levels else []), -1)

        def strided(x: Array, stride: int) -> Array:
            stride = min(stride, x.shape[2])
            x = x[:, :, : x.shape[2] // stride * stride]
            return nn.Dense(self.width)(x.reshape(*x.shape[:2], -1, stride * x.shape[-1]))

        embedding = self.param("embedding", nn.initializers.zeros, (assets, 1, 1, self.width))
        time = TimeEmbedding(self.layout, self.width, name="time")(slots)[:, None]
        fine = leaky(strided(own, 4) + strided(own.mean(0, keepdims=True), 4) + embedding + 0.1 * time)
        coarse = leaky(strided(fine, 4))
        pooled = jnp.concatenate([fine.mean(2), coarse.mean(2)], -1)
        score = nn.Dense(1)(leaky(nn.Dense(2 * self.width)(pooled))).mean((0, 2))

        channels = series * assets
        head = self.param("correlation", nn.initializers.zeros, (channels, channels))
        # The weighted sum of the correlations, without ever forming their matrix.
        x = standardised(bars.reshape(channels, batch, steps).transpose(1, 2, 0), 1e-3)
        return 4 * score + self.alpha * (x @ jnp.triu(head, 1) * x).sum((1, 2)) / (steps * channels**0.5)
