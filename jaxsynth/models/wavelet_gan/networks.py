"""The generator's eight layers, and the discriminator. Their published widths are 64 and 16."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxsynth.models.nn.convolution import Convolution, Image, NewImage
from jaxsynth.models.wavelet_gan.targets import images, scale_factor

_ALONG_TIME, _OVER_BOTH = (1, 9), (3, 9)


class BatchNorm(nn.Module):
    """It uses the batch's statistics, and updates its running ones, when "batch_stats" is mutable."""

    @nn.compact
    def __call__(self, x: Image) -> Image:
        flat = lax.optimization_barrier(x.reshape(len(x), -1))
        running = not self.is_mutable_collection("batch_stats")
        return nn.BatchNorm(running, axis=0, momentum=0.95, name="norm")(flat).reshape(x.shape)


class Encoder(nn.Module):
    """Blocks of (convolution, tanh) twice, then batch normalisation. Over images, each block halves the scales."""

    widths: Sequence[int]
    size: tuple[int, int]
    groups: int = 1

    @nn.compact
    def __call__(self, x: Image) -> NewImage:
        for width in self.widths:
            x = jnp.tanh(Convolution(width, self.size, min(self.size[0], 2), self.groups)(x))
            x = BatchNorm()(jnp.tanh(Convolution(width, self.size, 1, self.groups)(x)))
        return x


class Decoder(nn.Module):
    """Blocks of convolution, tanh and batch normalisation. At stride 1, a transposed convolution is no different."""

    widths: Sequence[int]
    size: tuple[int, int]

    @nn.compact
    def __call__(self, x: Image) -> NewImage:
        for width in self.widths:
            x = BatchNorm()(jnp.tanh(Convolution(width, self.size)(x)))
        return x


class Estimate(NamedTuple):
    """In units of `scale`. The last two cover the last input window, moved on by the horizon."""

    scale: Float[Array, " batch"]
    windows: Float[Array, "window time batch"]
    """The input windows, reweighted and detrended."""
    detrended: Float[Array, "time batch"]
    whole: Float[Array, "time batch"]
    hidden: Float[Array, "channel time batch"]
    """The prediction layer's last features."""


def subsample(x: Float[Array, "candle batch"], window: int, stride: int) -> Float[Array, "window time batch"]:
    return jnp.stack([x[start : start + window] for start in range(0, len(x) - window + 1, stride)])


class Generator(nn.Module):
    window: int
    stride: int
    width: int

    @nn.compact
    def __call__(self, x: Float[Array, "candle batch"], previous: Float[Array, "time batch"]) -> Estimate:
        """`previous` is the earlier estimate of the last window, detrended and in the units of `x`."""
        w = self.width
        scale = scale_factor(x)
        windows = subsample(x / scale, self.window, self.stride)
        count = len(windows)

        code = Encoder((w, 2 * w), _ALONG_TIME, name="detrend_code")(windows[:, None])
        weights, offsets = (
            Decoder((w, count), _ALONG_TIME, name=f"detrend_{part}")(code)[:, 0] for part in ("weights", "offsets")
        )
        cleaned = windows * weights + offsets

        sets = Encoder((2 * count, 4 * count), _OVER_BOTH, count, name="encoder_sets")(images(cleaned))
        earlier = Encoder((w // 4, w // 2), _OVER_BOTH, name="encoder_estimate")(images((previous / scale)[None]))

        joined = BatchNorm(name="prediction_norm")(
            Decoder((w, w // 2), _OVER_BOTH, name="prediction_sets")(sets) + earlier
        )
        hidden = Decoder((2 * w, w // 2), _ALONG_TIME, name="prediction_fold")(joined.reshape(-1, 1, *joined.shape[2:]))
        detrended = Decoder((1,), _ALONG_TIME, name="prediction_output")(hidden)

        trend = Decoder((w, w // 4, 1), _ALONG_TIME, name="trend_decoder")(code)
        whole = BatchNorm(name="trend_norm")(detrended + trend)
        return Estimate(scale, cleaned, detrended[0, 0], whole[0, 0], hidden[:, 0])


class Discriminator(nn.Module):
    """A PatchGAN on one window's transform. It returns logits, which a last normalisation would centre."""

    width: int

    @nn.compact
    def __call__(self, window: Float[Array, "time batch"]) -> Float[Array, "scale patch batch"]:
        x = images(window[None])
        for index, width in enumerate(self.width * 2**index for index in range(5)):
            x = nn.leaky_relu(Convolution(width, (4, 9), padded=False)(x), 0.01)
            x = BatchNorm()(x) if index % 2 else x
        return Convolution(1, (4, 9), padded=False)(x)[0]
