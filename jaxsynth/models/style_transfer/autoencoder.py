"""The convolutional denoising autoencoder."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsynth.models.nn.layers import leaky

Windows = Float[Array, "time path"]
Activations = Float[Array, "path time channel"]

CORRUPTION = 0.5
_TAPS = 5


def standardised(x: Windows) -> Windows:
    return (x - x.mean(0)) / (x.std(0) + 1e-6)


class Convolution(nn.Module):
    """Five taps with "same" padding, as one matrix product. A stride of 2 takes the bars in pairs."""

    features: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Activations) -> Float[Array, "path strided features"]:
        paths, bars, inputs = x.shape
        kernel = self.param("kernel", nn.initializers.he_normal(), (_TAPS, inputs, self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        x = jnp.pad(x, [(0, 0), (_TAPS // 2, _TAPS // 2), (0, 0)]).reshape(paths, -1, self.stride * inputs)
        taps = [x[:, tap : tap + bars // self.stride] for tap in range(-(-_TAPS // self.stride))]
        taps[-1] = taps[-1][..., :inputs]
        columns = jnp.concatenate(taps, -1).reshape(-1, _TAPS * inputs)
        return (columns @ kernel.reshape(-1, self.features) + bias).reshape(paths, -1, self.features)


class Autoencoder(nn.Module):
    """Windows must be a multiple of 4 bars long."""

    def setup(self) -> None:
        self.down = [Convolution(16), Convolution(32, 2), Convolution(64, 2)]
        self.up = [Convolution(32), Convolution(16)]
        self.output = Convolution(1)

    def encode(self, x: Windows) -> list[Activations]:
        """Each layer's features."""
        found = [x.T[..., None]]
        for layer in self.down:
            found.append(leaky(layer(found[-1])))
        return found[1:]

    def __call__(self, x: Windows) -> Windows:
        hidden = self.encode(x)[-1]
        for layer in self.up:
            hidden = leaky(layer(jnp.repeat(hidden, 2, 1)))
        return self.output(hidden)[..., 0].T
