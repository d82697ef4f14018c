"""The denoiser: gated residual layers, each with a transformer across time and one across assets."""

from functools import reduce
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxsynth.models.difftime.attention import Hidden, Transformer
from jaxsynth.models.nn.layers import Linear, TimeEmbedding, reshaped
from jaxsynth.protocol import Layout

LEVELS = 50
EMBEDDING = 128

Latent = Float[Array, "series time asset path"]
"""A window's returns and then its volumes, or its plain values."""


class Condition(NamedTuple):
    """What a continued window depends on."""

    slots: Int[Array, "time #path"]
    summary: Float[Array, "feature asset path"]


def sinusoids(count: int, frequencies: Float[np.ndarray, " frequency"]) -> Float[np.ndarray, "feature count"]:
    angles = frequencies[:, None] * np.arange(count)
    return np.concatenate([np.sin(angles), np.cos(angles)]).astype(np.float32)


def level_table() -> Float[np.ndarray, "feature level"]:
    return sinusoids(LEVELS, 10 ** np.linspace(0, 4, EMBEDDING // 2))


def position_table(count: int) -> Float[np.ndarray, "feature count"]:
    return sinusoids(count, 10_000 ** -np.linspace(0, 1, EMBEDDING // 2, endpoint=False))


class Denoiser(nn.Module):
    """A token is `patch` bars of one series.

    With `gated`, a token has all of an asset's series, and the output is an offset plus gains on the input,
    on a bounded copy of it and on its mean over assets. A narrow network can then rescale every bar by its
    volatility without having to carry the bars themselves.
    """

    layout: Layout
    patch: int
    width: int
    layers: int
    heads: int
    dropout: float
    gated: bool

    @nn.compact
    def __call__(self, x: Latent, level: Int[Array, " #path"], condition: Condition | None = None) -> Latent:
        series, bars, assets, paths = x.shape
        padded = jnp.pad(x, [(0, 0), (0, -bars % self.patch), (0, 0), (0, 0)])
        padded = padded.reshape(series, -1, self.patch, assets, paths)
        times = padded.shape[1]
        order, tokens = ((0, 2, 1, 3, 4), assets) if self.gated else ((2, 1, 0, 3, 4), series * assets)
        arranged = padded.transpose(order)
        shape = times, tokens, paths
        values = reshaped(arranged, -1, times * tokens * paths)
        squashed = values / jnp.sqrt(1 + values**2)
        inputs = jnp.concatenate([values, values * squashed]) if self.gated else values
        hidden = nn.relu(Linear(self.width, name="input")(inputs))

        steps = nn.silu(Linear(EMBEDDING, name="level0")(jnp.asarray(level_table())))
        steps = nn.silu(Linear(EMBEDDING, name="level1")(steps))
        side = {
            "position": jnp.asarray(position_table(times))[:, :, None, None],
            "token": self.param("token", nn.initializers.normal(1.0), (16, 1, tokens, 1)),
        }
        if condition is not None:
            clock = TimeEmbedding(self.layout, 16, name="clock")(condition.slots[:: self.patch])
            side["clock"] = clock.transpose(2, 0, 1)[:, :, None]
            side["summary"] = jnp.tile(condition.summary, (1, tokens // assets, 1))[:, None]

        skips = []
        for index in range(self.layers):
            layer = _Residual(self.heads, self.dropout, name=f"layer{index}")
            hidden, skip = layer(hidden, steps, level, side, shape)
            skips.append(skip)
        hidden = nn.relu(Linear(self.width, name="skip")(sum(skips[1:], skips[0]) * self.layers**-0.5))
        output = Linear(len(values), zero=True, name="output")(hidden)
        if self.gated:
            market = jnp.broadcast_to(arranged.mean(3, keepdims=True), arranged.shape)
            for name, term in (("own", values), ("squashed", squashed), ("market", reshaped(market, *values.shape))):
                output += Linear(len(values), zero=True, name=name)(hidden) * term
        output = reshaped(output, *arranged.shape).transpose(np.argsort(order))
        output = output.reshape(series, -1, assets, paths)[:, :bars]
        return output + _WithinBar(name="bar")(x, steps, level) if self.gated else output


class _WithinBar(nn.Module):
    """A few fixed functions of each bar's own values, weighted by noise level.

    Heavy tails, and the tie between a bar's size and its volume, are the same at every place in a patch.
    Here they are learned once.
    """

    @nn.compact
    def __call__(self, x: Latent, steps: Float[Array, "feature level"], level: Int[Array, " #path"]) -> Latent:
        def flat(z: Array) -> list[Array]:
            """One long row for each series. A broadcast between rows would make the gradient ten times slower."""
            return list(reshaped(jnp.broadcast_to(z, (len(z), *x.shape[1:])), len(z), -1))

        values = flat(x)
        bounded = [v * lax.rsqrt(1 + v**2) for v in values]
        sizes = [v * b - 0.5 for v, b in zip(values, bounded, strict=True)]
        market = flat(reshaped(jnp.stack(sizes), *x.shape).mean(2, keepdims=True))
        terms = [*values, *sizes, *(b**2 - 0.35 for b in bounded), *market]
        weights = Linear(2 * len(x) * len(terms), zero=True)(steps)[:, level]
        rows = flat(weights[:, None, None]) if len(level) > 1 else list(weights)

        def weighted(first: int) -> Array:
            return reduce(jnp.add, map(jnp.multiply, rows[first :: 2 * len(x)], terms))

        return reshaped(jnp.stack([weighted(i) + weighted(len(x) + i) * b for i, b in enumerate(bounded)]), *x.shape)


class _Residual(nn.Module):
    heads: int
    dropout: float

    @nn.compact
    def __call__(
        self,
        x: Hidden,
        steps: Float[Array, "feature level"],
        level: Int[Array, " #path"],
        side: dict[str, Float[Array, "feature #time #token #path"]],
        shape: tuple[int, int, int],
    ) -> tuple[Hidden, Hidden]:
        width = len(x)
        step = Linear(width, name="level")(steps)[:, level]
        y = x + (
            step if len(level) == 1 else reshaped(jnp.broadcast_to(step[:, None, None], (width, *shape)), *x.shape)
        )
        y = Transformer(1, self.heads, self.dropout, name="time")(y, shape)
        if shape[1] > 1:
            y = Transformer(2, self.heads, self.dropout, name="tokens")(y, shape)

        def half(name: str) -> Hidden:
            beside = sum(Linear(width, name=f"{name}_{part}")(z) for part, z in side.items())
            return Linear(width, name=name)(y) + reshaped(jnp.broadcast_to(beside, (width, *shape)), *x.shape)

        gated = nn.sigmoid(half("gate")) * jnp.tanh(half("filter"))
        return (x + Linear(width, name="residual")(gated)) * 0.5**0.5, Linear(width, name="skip")(gated)
