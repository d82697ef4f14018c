"""The scale factor, Huber's reweighting and the wavelet filter, from which each layer's target is made."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsynth.wavelets import cwt, icwt

Windows = Float[Array, "*window time batch"]


def scale_factor(x: Float[Array, "time batch"], least: float | Array = 0.02) -> Float[Array, " batch"]:
    """The 95th percentile of a fitted normal, or the largest value if that is less; but never near zero."""
    factor = jnp.minimum(x.mean(0) + 1.6449 * x.std(0), x.max(0))
    return jnp.maximum(factor, jnp.maximum(0.25 * jnp.sqrt((x**2).mean(0)), least))


def reweighted(x: Windows) -> Windows:
    """Values over 1.547 robust standard deviations from their window's median shrink in proportion."""
    distance = jnp.abs(x - jnp.median(x, -2, keepdims=True))
    robust = jnp.median(distance, -2, keepdims=True) / 0.6745
    # Where prices mostly stand still, the median distance is 0, and the mean one stands in for it.
    limit = 1.547 * jnp.where(robust > 0, robust, 1.2533 * distance.mean(-2, keepdims=True)) + 1e-12
    return x * limit / jnp.maximum(distance, limit)


@cache
def _matrices(bars: int) -> tuple[Float[np.ndarray, "two_by_scale_by_time time"], Float[np.ndarray, "time time"]]:
    """The periodic Morse transform, real parts first; and that followed by its lossy inverse."""
    with jax.ensure_compile_time_eval():
        transform = cwt(np.eye(bars, dtype=np.float32), axis=0, boundary="periodic")[0]
        there_and_back = np.asarray(icwt(transform, axis=0, boundary="periodic"))
    return np.stack([np.real(np.asarray(transform)), np.imag(np.asarray(transform))]).reshape(-1, bars), there_and_back


def images(windows: Float[Array, "window time batch"]) -> Float[Array, "two_by_window scale time batch"]:
    """Each window's transform: its real part, then its imaginary part."""
    return jnp.matmul(_matrices(windows.shape[1])[0], windows).reshape(2 * len(windows), -1, *windows.shape[1:])


def detrended(x: Windows) -> Windows:
    """Without the mean and the slowest oscillations, which the wavelets miss."""
    return jnp.matmul(_matrices(x.shape[-2])[1], x)


def huber(difference: Windows) -> Float[Array, ""]:
    """Summed over each example, and averaged over the batch."""
    size = jnp.abs(difference)
    return jnp.where(size <= 1, size**2 / 2, size - 0.5).sum() / difference.shape[-1]
