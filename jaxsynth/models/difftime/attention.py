"""A transformer layer with the channels first and the paths last, so that every loop runs along the paths."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxsynth.models.nn.layers import Linear, dropout, reshaped

Hidden = Float[Array, "channel time_by_token_by_path"]
"""Flat, because XLA vectorises one long loop on a CPU several times better than nested short ones."""

_FEW = 16


def _swapped(x: Array) -> Array:
    return x.swapaxes(1, 2)


@jax.custom_vjp
def _written_out(x: Float[Array, "head a i batch"], y: Float[Array, "head b i batch"]) -> Array:
    """The sum over i as one fused loop. For a few tokens, it is several times faster than many tiny products."""
    x, y = lax.optimization_barrier((x, y))
    terms = [x[:, :, None, i] * y[:, None, :, i] for i in range(x.shape[2])]
    return lax.optimization_barrier(sum(terms[1:], terms[0]))


_written_out.defvjp(
    lambda x, y: (_written_out(x, y), (x, y)),
    lambda saved, g: (_written_out(g, _swapped(saved[1])), _written_out(_swapped(g), _swapped(saved[0]))),
)


def attend(
    query: Float[Array, "head depth token batch"],
    key: Float[Array, "head depth token batch"],
    value: Float[Array, "head depth token batch"],
) -> Float[Array, "head depth token batch"]:
    depth, tokens = query.shape[1:3]
    query *= depth**-0.5
    if tokens <= _FEW:
        return _written_out(value, nn.softmax(_written_out(_swapped(query), _swapped(key)), 2))
    weights = nn.softmax(jnp.einsum("hdan,hdbn->hnab", query, key))
    return jnp.einsum("hnab,hdbn->hdan", weights, value)


class Norm(nn.Module):
    """Layer normalisation over the first axis."""

    @nn.compact
    def __call__(self, x: Hidden) -> Hidden:
        scale = self.param("scale", nn.initializers.ones, (len(x), 1))
        bias = self.param("bias", nn.initializers.zeros, (len(x), 1))
        mean = np.full((1, len(x)), 1 / len(x), np.float32)
        x -= mean @ x
        return x * lax.optimization_barrier(lax.rsqrt(mean @ x**2 + 1e-5)) * scale + bias


class Transformer(nn.Module):
    """Post-norm, with attention along one axis and a feed-forward part as wide as the input."""

    axis: int
    heads: int
    dropout: float

    @nn.compact
    def __call__(self, x: Hidden, shape: tuple[int, int, int]) -> Hidden:
        """`shape` is (time, token, path)."""
        width = len(x)
        parts = [reshaped(Linear(width, name=name)(x), width, *shape) for name in ("query", "key", "value")]
        parts = [jnp.moveaxis(part, self.axis, 1) for part in parts]
        seen = attend(*(part.reshape(self.heads, width // self.heads, part.shape[1], -1) for part in parts))
        seen = reshaped(jnp.moveaxis(seen.reshape(parts[0].shape), 1, self.axis), width, -1)
        x = Norm(name="first_norm")(x + dropout(Linear(width, name="join")(seen), self.dropout, self))
        hidden = dropout(nn.gelu(Linear(width, name="up")(x)), self.dropout, self)
        return Norm(name="second_norm")(x + dropout(Linear(width, name="down")(hidden), self.dropout, self))
