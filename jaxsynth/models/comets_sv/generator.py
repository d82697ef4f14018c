"""The generator: from noise to a patch of bars around the forecast.

A return is a volatility times a correlated shock whose sign nothing else depends on. So returns have no
drift and no autocorrelation, and are full-rank across assets, whatever the weights.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxsynth.market.features import Block
from jaxsynth.models.comets_sv.parameters import Bursts, Coefficients, Gains, Loadings, Measured, Network
from jaxsynth.models.nn.layers import LEAK, TimeEmbedding, leaky
from jaxsynth.models.volatility.forecast import Outlook
from jaxsynth.noise import Noise
from jaxsynth.protocol import Layout

HIDDEN = 64
"""Hidden units in a patch: bars times channels."""
MEAN_SIZE = float(np.sqrt(2 / np.pi))
_ALIGNED = 8
"""Tensor cores want a multiple of so many inputs."""


class Texture(NamedTuple):
    """A patch at unit level."""

    returns: Float[Array, "bar asset path"]
    levels: Float[Array, "bar asset path"]


def convolution_matrix(kernel: Float[Array, "lag input output"]) -> Float[Array, "output_by_bar input_by_bar"]:
    """A causal convolution over one patch, as the matrix that applies it in a single product."""
    bars, inputs, outputs = kernel.shape
    shifts = np.stack([np.eye(bars, k=lag, dtype=np.float32) for lag in range(bars)])
    return jnp.einsum("lio,lst->otis", kernel, shifts, precision="highest").reshape(outputs * bars, inputs * bars)


def network_outputs(
    gains: Gains, shock: Array, size: Array, pulse: Array, volatility: Array, level: Array
) -> tuple[Array, Array]:
    """The last step of `texture`, value by value, which the fused kernel shares."""
    volatility = volatility + gains.volatility_to_size * size + gains.volatility_to_pulse * pulse
    level = gains.level_to_network * level + gains.level_to_size * size + gains.level_to_pulse * pulse
    return shock * jnp.exp(volatility), level


def _product(matrix: Float[Array, "outputs inputs"], x: Float[Array, "inputs *rest"]) -> Float[Array, "outputs *rest"]:
    """In the matrix's type. A 16-bit one asks for the tensor cores."""
    flat, precision = x.astype(matrix.dtype).reshape(len(x), -1), None if matrix.dtype == jnp.float32 else "default"
    return jnp.dot(matrix, flat, precision=precision).reshape(-1, *x.shape[1:])


def _convolved(network: Network, inputs: Float[Array, "inputs asset path"]) -> Float[Array, "inputs asset path"]:
    hidden = leaky(_product(network.first, inputs) + network.embedding[..., None])
    return _product(network.second, hidden) + _product(network.skip, inputs)


class Rounded(NamedTuple):
    """The network's matrices in a 16-bit type. It sees only standard normals, so no history can overflow them.

    `leaky(h)` is a multiple of h plus a multiple of |h|, and the first part joins the skip connection. The embedding
    enters as more inputs. XLA's GPU compiler folds the |h| that is left into a product, which saves a pass over h.
    """

    shock_mixing: Float[Array, "asset asset"]
    pulse_mixing: Float[Array, "asset asset"]
    embedding: Float[Array, "channel asset 1"]
    first: Float[Array, "hidden augmented"]
    skip: Float[Array, "inputs augmented"]
    second: Float[Array, "inputs hidden"]

    @classmethod
    def of(cls, network: Network, dtype: Any) -> "Rounded":
        own: Any = jax.device_get(network)
        bars = len(own.skip) // 2
        channels = len(own.first) // bars
        spare = (0, -(2 * bars + channels) % _ALIGNED)
        first = np.pad(np.hstack([own.first, np.repeat(np.eye(channels), bars, 0)]), [(0, 0), spare])
        skip = (1 + LEAK) / 2 * own.second @ first
        skip[:, : 2 * bars] += own.skip
        embedding = np.pad(own.embedding[::bars], [spare, (0, 0)])[..., None]
        matrices = own.shock_mixing, own.pulse_mixing, embedding, first, skip, (1 - LEAK) / 2 * own.second
        return cls(*(jnp.asarray(x, dtype) for x in matrices))

    def convolved(self, inputs: Float[Array, "inputs asset path"]) -> Float[Array, "inputs asset path"]:
        embedding = jnp.broadcast_to(self.embedding, (len(self.embedding), *inputs.shape[1:]))
        inputs = jnp.concatenate([inputs.astype(embedding.dtype), embedding])
        return _product(self.second, jnp.abs(_product(self.first, inputs))).astype(jnp.float32) + _product(
            self.skip, inputs
        )


def texture(network: Network, rounded: Rounded | None, noise: Noise, boost: Float[Array, "bar path"]) -> Texture:
    """A causal convolutional network over correlated shocks, in float32 or with `rounded` matrices.

    `boost` multiplies the part of the shocks that all assets share. Each asset's own shocks stay standard
    normal, so correlation can change without moving volatility. This function is most of the work, and
    `kernel.fused_texture` is its twin.
    """
    bars, mixings = len(boost), ((rounded or network).shock_mixing, (rounded or network).pulse_mixing)
    draws = noise.normals(0, (len(network.beta), bars), mixings[0].dtype)
    shock, pulse = (_product(*pair).swapaxes(0, 1).astype(jnp.float32) for pair in zip(mixings, draws, strict=True))
    shock += network.beta * ((boost - 1) * shock.mean(1))[:, None]
    shock *= lax.rsqrt(1 + network.explained * (boost**2 - 1)[:, None])
    size = jnp.abs(shock) - MEAN_SIZE
    inputs = jnp.concatenate([size, pulse])
    outputs = rounded.convolved(inputs) if rounded else _convolved(network, inputs)
    return Texture(*network_outputs(network.gains, shock, size, pulse, outputs[:bars], outputs[bars:]))


def generate(
    layout: Layout,
    coefficients: Coefficients,
    outlook: Outlook,
    noise: Noise,
    slots: Int[Array, " #path"],
    draw: Callable[[Noise, Float[Array, "bar path"]], Texture] | None = None,
) -> Block:
    """One patch for each path. `slots` is the time of its first bar, and `draw` a faster form of `texture`."""
    network, loadings, bursts = coefficients.network, coefficients.loadings, coefficients.bursts
    # Bursts hit every asset in the same bar, and make them move together.
    burst, moods = noise.normals(2, (len(network.skip) // 2,))
    stress = 0 if outlook.stress is None else outlook.stress
    boost = jnp.exp(stress + bursts.stress_to_burst * burst + bursts.stress_to_mood * moods[0])
    returns, levels = (draw or partial(texture, network, None))(noise, boost)

    def skewed(mixing: Array, skew: Array, z: Float[Array, "asset path"]) -> Float[Array, "asset path"]:
        z = mixing @ z
        return z + skew * (jnp.abs(z) - MEAN_SIZE)

    # News moves a whole patch's volatility and volume, by more at some times of day. Weather moves every asset's.
    for_news, for_flow = noise.normals(1, (layout.assets,))
    news = skewed(coefficients.news_mixing, coefficients.news_skew, for_news)
    flow = skewed(coefficients.flow_mixing, coefficients.flow_skew, for_flow)
    weather = coefficients.weather * noise.normals(3, ())[0]
    if outlook.size is not None:
        size = loadings.volatility_bias + coefficients.volatility_by_time[slots] * loadings.volatility_to_news * news
        size += outlook.size + weather - coefficients.weather**2 / 2
        returns *= jnp.exp(size) * jnp.exp(bursts.volatility_to_burst * burst)[:, None]
    if outlook.level is not None:
        level = coefficients.level_by_time[slots] * (loadings.level_to_news * news + loadings.level_to_flow * flow)
        levels += outlook.level + weather + loadings.level_bias + level + loadings.level_to_burst * burst[:, None]
    return layout.block(returns, levels)


class Generator(nn.Module):
    """Weights are shared across assets but for embeddings, loadings and correlations."""

    layout: Layout
    patch: int

    def __call__(self, measured: Measured, outlook: Outlook, noise: Noise, slots: Int[Array, " #path"]) -> Block:
        return generate(self.layout, self.coefficients(measured), outlook, noise, slots)

    @nn.compact
    def coefficients(self, measured: Measured) -> Coefficients:
        assets, width = self.layout.assets, max(HIDDEN // self.patch, 2)

        def around(name: str, start: Any, *shape: int) -> Array:
            return jnp.asarray(start) + self.param(name, nn.initializers.zeros, shape)

        def by_asset(name: str, **starts: float) -> dict[str, Float[Array, "asset 1"]]:
            """Those that add to a level are in units of its spread."""
            count = len(starts)
            table = around(name, list(starts.values()), count) + around(f"{name}_by_asset", 0, assets, count)
            units = (measured.level_spread if part.startswith("level") else 1 for part in starts)
            return {part: (x * unit)[:, None] for part, x, unit in zip(starts, table.T, units, strict=True)}

        def convolution(name: str, spread: float, inputs: int, outputs: int) -> Array:
            kernel = self.param(name, nn.initializers.normal(spread), (self.patch, inputs, outputs))
            return convolution_matrix(kernel * (0.5 / (0.5 + np.arange(self.patch)))[:, None, None] ** 0.7)

        def mixings(name: str, start: Float[Array, "2 asset asset"]) -> Float[Array, "2 asset asset"]:
            rows = start + around(name, 0, 2, assets, assets) * min(0.5, 2 / assets**0.5)
            return rows / jnp.linalg.norm(rows, axis=-1, keepdims=True)

        bias = self.param("bias", nn.initializers.normal(0.7), (width,)) + around("embedding", 0, assets, width)
        time = TimeEmbedding(self.layout, 2, name="time")(jnp.arange(self.layout.bars_per_day))
        shock_mixing, pulse_mixing = mixings("bar_mixing", measured.bar_mixing)
        market = shock_mixing.mean(0)
        covariance, variance = (shock_mixing * market).sum(1, keepdims=True), (market**2).sum() + 1e-6
        network = Network(
            shock_mixing=shock_mixing,
            pulse_mixing=pulse_mixing,
            beta=covariance / variance,
            explained=covariance**2 / variance,
            first=convolution("first", 0.7, 2, width),
            embedding=jnp.repeat(bias.T, self.patch, 0),
            second=convolution("second", 0.05, width, 2) * (4 / width) ** 0.5,
            skip=convolution("skip", 0.02, 2, 2),
            gains=Gains(**by_asset("gains", **_FIRST_GAINS)),
        )
        news_mixing, flow_mixing = mixings("patch_mixing", measured.patch_mixing)
        news_skew, flow_skew = around("skew", 0.2, 2)
        volatility_by_time, level_by_time = jnp.exp(0.3 * time).T
        loadings, bursts = Loadings(**by_asset("loadings", **_FIRST_LOADINGS)), Bursts(*around("burst", 0.1, 3))
        parts = news_mixing, flow_mixing, news_skew, flow_skew, loadings, volatility_by_time, level_by_time
        return Coefficients(network, *parts, measured.weather, bursts)


_FIRST_GAINS = dict(zip(Gains._fields, (0, 0.1, 1, 0.4, 0.8), strict=True))
_FIRST_LOADINGS = dict(zip(Loadings._fields, (0.15, 0.15, 0, 0.2, 0.2, 0.05), strict=True))
