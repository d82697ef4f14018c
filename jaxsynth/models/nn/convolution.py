"""Convolutions over scale and time, with the channels first and the batch last."""

from functools import partial, reduce

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

Image = Float[Array, "channel scale time batch"]
NewImage = Float[Array, "new_channel new_scale new_time batch"]
Kernel = Float[Array, "group output input scales times"]

_TILE = 8


def plain(x: Image, kernel: Kernel, stride: int) -> NewImage:
    """Without padding. `stride` is along the scales."""
    flat = kernel.reshape(-1, *kernel.shape[2:])
    numbers = "CHWN", "OIHW", "CHWN"
    return lax.conv_general_dilated(x, flat, (stride, 1), "VALID", None, None, numbers, len(kernel))


def tiled(x: Image, kernel: Kernel, stride: int) -> NewImage:
    """`plain` as one matrix product that makes eight bars at once.

    With few channels, XLA's own convolution leaves most of a CPU's vector units idle. A banded matrix does
    nearly twice the arithmetic, and is several times faster.
    """
    groups, outputs, inputs, height, width = kernel.shape
    rows, bars, batch = (x.shape[1] - height) // stride + 1, x.shape[2] - width + 1, x.shape[3]
    tiles, reach = -(-bars // _TILE), 1 + -(-(width - 1) // _TILE)
    x = jnp.pad(x, [(0, 0), (0, 0), (0, (tiles + reach - 1) * _TILE - x.shape[2]), (0, 0)])
    x = x.reshape(groups, inputs, -1, tiles + reach - 1, _TILE, batch).transpose(0, 1, 4, 2, 3, 5)
    x = lax.optimization_barrier(x).reshape(groups, inputs * _TILE, -1, (tiles + reach - 1) * batch)
    bands = np.stack([np.eye(_TILE, reach * _TILE, lag, np.float32) for lag in range(width)])
    matrix = jnp.einsum("goisl,ltru->gotsriu", kernel, bands.reshape(width, _TILE, reach, _TILE))
    matrix = matrix.reshape(groups, outputs * _TILE, height * reach, inputs * _TILE)
    shifts = [
        np.s_[..., row : row + (rows - 1) * stride + 1 : stride, tile * batch : (tile + tiles) * batch]
        for row in range(height)
        for tile in range(reach)
    ]
    # One side of the product is copied for every shift, and the narrower one is cheaper.
    if stride * outputs < inputs:
        products = matrix.swapaxes(1, 2).reshape(groups, -1, inputs * _TILE) @ x.reshape(*x.shape[:2], -1)
        products = products.reshape(groups, len(shifts), -1, *x.shape[2:])
        y = reduce(jnp.add, (products[:, index][shift] for index, shift in enumerate(shifts)))
    else:
        columns = jnp.concatenate([x[shift] for shift in shifts], 1)
        y = matrix.reshape(*matrix.shape[:2], -1) @ columns.reshape(*columns.shape[:2], -1)
    y = y.reshape(groups * outputs, _TILE, rows, tiles, batch).transpose(0, 2, 3, 1, 4)
    return lax.optimization_barrier(y).reshape(groups * outputs, rows, tiles * _TILE, batch)[:, :, :bars]


class Convolution(nn.Module):
    features: int
    size: tuple[int, int]
    """Along the scales, and along time."""
    stride: int = 1
    groups: int = 1
    padded: bool = True

    @nn.compact
    def __call__(self, x: Image) -> NewImage:
        shape = self.groups, self.features // self.groups, len(x) // self.groups, *self.size
        kernel = self.param("kernel", nn.initializers.normal(float(np.prod(shape[2:])) ** -0.5), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features, 1))
        if self.padded:
            x = jnp.pad(x, [(0, 0), *(((n - 1) // 2, n // 2) for n in self.size), (0, 0)])
        forms = {"cpu": partial(tiled, stride=self.stride), "default": partial(plain, stride=self.stride)}
        y = lax.platform_dependent(x, kernel, **forms)
        return (y.reshape(len(y), -1) + bias).reshape(y.shape)
