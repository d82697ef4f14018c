"""A patch of bars at unit level: correlated noise through a small causal convolutional network."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxsynth.models.comets_sv.parameters import Gains, Network
from jaxsynth.models.nn.layers import LEAK, leaky
from jaxsynth.noise import Noise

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
    """Each product stands alone. A CPU would fuse the sums into them, and be slower."""
    apart = lax.optimization_barrier
    hidden = apart(leaky(apart(_product(network.first, inputs)) + network.embedding[..., None]))
    return jnp.add(*apart((_product(network.second, hidden), _product(network.skip, inputs))))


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
