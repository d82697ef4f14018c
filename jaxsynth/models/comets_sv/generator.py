"""The generator: from noise to a patch of bars around the forecast.

A return is a volatility times a correlated shock whose sign nothing else depends on. So returns have no
drift and no autocorrelation, and are full-rank across assets, whatever the weights.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxsynth.market.features import Block
from jaxsynth.models.forecast import Outlook
from jaxsynth.models.layers import TimeEmbedding, leaky, mix
from jaxsynth.models.protocol import Layout
from jaxsynth.noise import Noise

HIDDEN = 64
"""Hidden units in a patch: bars times channels."""
MEAN_SIZE = float(np.sqrt(2 / np.pi))

Weights = dict[str, Any]
Texture = Callable[[Weights, Noise, Float[Array, "bar path"]], Block]


def convolution_matrix(kernel: Float[Array, "lag input output"]) -> Float[Array, "output*bar input*bar"]:
    """A causal convolution over one patch, as the matrix that applies it in a single product."""
    bars, inputs, outputs = kernel.shape
    shifts = np.stack([np.eye(bars, k=lag, dtype=np.float32) for lag in range(bars)])
    return jnp.einsum("lio,lst->otis", kernel, shifts, precision="highest").reshape(outputs * bars, inputs * bars)


def texture(weights: Weights, noise: Noise, boost: Float[Array, "bar path"]) -> Block:
    """Returns and volumes at unit level: a causal convolutional network over correlated shocks.

    `boost` multiplies the part of the shocks that all assets share. Each asset's own shocks stay standard
    normal, so correlation can change without moving volatility. This function is most of the work, and
    `kernels.texture` is its fused twin.
    """
    assets, bars = len(weights["gains"]), len(boost)
    shock, pulse = map(mix, weights["bar_mixing"], noise.normals(0, (assets, bars)))
    shock += weights["beta"][:, None] * ((boost - 1) * shock.mean(1))[:, None]
    shock *= lax.rsqrt(1 + weights["explained"][:, None] * (boost**2 - 1)[:, None])
    size = jnp.abs(shock) - MEAN_SIZE

    def convolve(name: str, x: Array) -> Array:
        return (weights[name] @ x.reshape(len(x), -1)).reshape(-1, *x.shape[1:])

    inputs = jnp.concatenate([size, pulse])
    hidden = leaky(convolve("first", inputs) + weights["embedding"][..., None])
    outputs = convolve("second", hidden) + convolve("skip", inputs)
    gains = weights["gains"].T[..., None]
    volatility = outputs[:bars] + gains[0] * size + gains[1] * pulse
    return Block(shock * jnp.exp(volatility), gains[2] * outputs[bars:] + gains[3] * size + gains[4] * pulse)


def generate(
    weights: Weights, outlook: Outlook, noise: Noise, slots: Int[Array, " #path"], texture: Texture = texture
) -> Block:
    """One patch for each path, from `Generator.weights`. `slots` is the time of its first bar."""
    assets, bars = len(weights["gains"]), len(weights["skip"]) // 2
    # Bursts hit every asset in the same bar, and make them move together.
    burst, mood = noise.normals(2, (bars,))
    strength = weights["burst"]
    returns, volumes = texture(weights, noise, jnp.exp(outlook.stress + strength[0] * burst + strength[1] * mood[0]))

    # News moves a whole patch's volatility and volume, by more at some times of day. Weather moves every asset's.
    news, flow = (m @ z for m, z in zip(weights["patch_mixing"], noise.normals(1, (assets,)), strict=True))
    news, flow = (z + skew * (jnp.abs(z) - MEAN_SIZE) for z, skew in zip((news, flow), weights["skew"], strict=True))
    loadings, amplitude = weights["loadings"].T[..., None], weights["amplitude"][slots].T
    weather = weights["weather"] * noise.normals(3, ())[0]
    size = outlook.size + loadings[0] + amplitude[0] * loadings[1] * news + weather - weights["weather"] ** 2 / 2

    returns *= jnp.exp(size) * jnp.exp(strength[2] * burst)[:, None]
    if volumes is None or outlook.volume is None:
        return Block(returns, None)
    level = outlook.volume + weather + loadings[2] + amplitude[1] * (loadings[3] * news + loadings[4] * flow)
    return Block(returns, volumes + level + loadings[5] * burst[:, None])


class Generator(nn.Module):
    """Weights are shared across assets but for embeddings, loadings and correlations.

    The "fixed" collection holds what is measured on the data: correlations to start from, volume's spread,
    and the size of the market-wide shock that calibration adds.
    """

    layout: Layout
    patch: int

    def __call__(self, outlook: Outlook, noise: Noise, slots: Int[Array, " #path"]) -> Block:
        return generate(self.weights(), outlook, noise, slots)

    @nn.compact
    def weights(self) -> Weights:
        """The parameters as dense arrays. They do not depend on the input, so sampling makes them once."""
        assets, width = self.layout.assets, max(HIDDEN // self.patch, 2)
        fixed = self.variables["fixed"]

        def around(name: str, start: Any, *shape: int) -> Array:
            return jnp.asarray(start) + self.param(name, nn.initializers.zeros, shape)

        def by_asset(name: str, start: list[float]) -> Array:
            return around(name, start, len(start)) + around(f"{name}_by_asset", 0, assets, len(start))

        def convolution(name: str, spread: float, inputs: int, outputs: int) -> Array:
            kernel = self.param(name, nn.initializers.normal(spread), (self.patch, inputs, outputs))
            return convolution_matrix(kernel * (0.5 / (0.5 + np.arange(self.patch)))[:, None, None] ** 0.7)

        def mixing(name: str) -> Array:
            rows = fixed[name] + around(name, 0, 2, assets, assets) * min(0.5, 2 / assets**0.5)
            return rows / jnp.linalg.norm(rows, axis=-1, keepdims=True)

        bias = self.param("bias", nn.initializers.normal(0.7), (width,)) + around("embedding", 0, assets, width)
        time = TimeEmbedding(self.layout, 2, name="time")(jnp.arange(self.layout.bars_per_day))
        spread = fixed["volume_spread"][:, None]
        bar_mixing = mixing("bar_mixing")
        market = bar_mixing[0].mean(0)
        covariance, variance = (bar_mixing[0] * market).sum(1), (market**2).sum() + 1e-6
        return {
            "bar_mixing": bar_mixing,
            "beta": covariance / variance,
            "explained": covariance**2 / variance,
            "first": convolution("first", 0.7, 2, width),
            "embedding": jnp.repeat(bias.T, self.patch, 0),
            "second": convolution("second", 0.05, width, 2) * (4 / width) ** 0.5,
            "skip": convolution("skip", 0.02, 2, 2),
            "gains": by_asset("gains", [0, 0.1, 1, 0.4, 0.8]) * jnp.where(np.arange(5) < 2, 1, spread),
            "patch_mixing": mixing("patch_mixing"),
            "skew": around("skew", 0.2, 2),
            "loadings": by_asset("loadings", [0.15, 0.15, 0, 0.2, 0.2, 0.05]) * jnp.where(np.arange(6) < 2, 1, spread),
            "amplitude": jnp.exp(0.3 * time),
            "weather": fixed["weather"],
            "burst": around("burst", 0.1, 3),
        }
