"""The linear structure of a window, which the diffusion takes out so that its network need not learn it."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.fft import dct

from jaxsynth.models.difftime.denoiser import Latent
from jaxsynth.stats.correlation import pairwise
from jaxsynth.stats.series import mean


class Colour(NamedTuple):
    """Each series' principal axes across assets, and the spread along each at every frequency."""

    axes: Float[Array, "series asset asset"]
    spread: Float[Array, "series frequency asset"]


def cosines(bars: int) -> Float[np.ndarray, "frequency time"]:
    return dct(np.eye(bars, dtype=np.float32), norm="ortho", axis=0)


def fit_colour(windows: Float[np.ndarray, "series time asset path"], channels: tuple[str, ...]) -> Colour:
    """Returns get the same spread at all frequencies, so that no sample autocorrelation is built in."""
    bars = windows.shape[1]
    # Octaves of frequency share a spread; the lowest few have their own.
    bands = np.floor(2 * np.log2(np.arange(bars) + 1))
    pooling = (bands[:, None] == bands) / (bands[:, None] == bands).sum(1, keepdims=True)
    axes, spreads = [], []
    for channel, x in zip(channels, np.asarray(windows, np.float64), strict=True):
        rows = np.clip(x, -10, 10).swapaxes(1, 2).reshape(-1, x.shape[1])
        size = np.sqrt(mean(rows**2, empty=1.0)) + 1e-3
        correlation = np.nan_to_num(pairwise(rows))
        np.fill_diagonal(correlation, 1)
        variances, vectors = np.linalg.eigh(correlation * size * size[:, None])
        power = np.broadcast_to(variances, (bars, len(size)))
        if channel != "returns":
            spectrum = np.einsum("ft,ak,tap->fkp", cosines(bars), vectors, np.nan_to_num(x), optimize=True) ** 2
            power = pooling @ spectrum.mean(2) / max(np.isfinite(x).mean(), 0.01)
        axes.append(vectors)
        spreads.append(np.sqrt(np.maximum(power, 1e-8 if channel == "values" else 1e-2)))
    return Colour(*(jnp.asarray(np.stack(x), jnp.float32) for x in (axes, spreads)))


def coloured(colour: Colour | None, x: Latent, channels: tuple[str, ...], power: int = 1) -> Latent:
    """Put the structure into white windows, or with a power of -1 take it out.

    The map is symmetric, so a white value still belongs mostly to its own bar and asset.
    """
    if colour is None:
        return x
    basis, made = cosines(x.shape[1]), []
    for channel, axes, spread, z in zip(channels, colour.axes, colour.spread**power, x, strict=True):

        def along_time(matrix: np.ndarray, z: Array) -> Array:
            return (matrix @ z.reshape(len(z), -1)).reshape(z.shape)

        if channel == "returns":
            made.append((axes * spread[0]) @ axes.T @ z)
        else:
            made.append(along_time(basis.T, axes @ (spread[..., None] * (axes.T @ along_time(basis, z)))))
    return jnp.stack(made)
