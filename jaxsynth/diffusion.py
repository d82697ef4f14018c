"""Denoising diffusion for any denoiser: the noise schedule, DDPM and DDIM sampling, and guidance.

Levels count from 0, the least noisy. `signal` is the running product of 1 - beta at each.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsynth.errors import JaxsynthError, one_of, whole_number

Samples = Float[Array, "..."]
Denoiser = Callable[[Samples, Int[Array, ""]], Samples]
"""From noisy samples and their level to the noise in them."""

SAMPLERS = ("ddpm", "ddpm-posterior", "ddim")
MODES = ("denoised", "noisy")


def schedule(levels: int = 50, first: float = 1e-6, last: float = 0.5) -> Float[np.ndarray, " level"]:
    """The signal of DiffTime's quadratic schedule, whose betas run from `first` to `last`."""
    return np.cumprod(1 - np.linspace(first**0.5, last**0.5, levels) ** 2)


def coefficients(
    signal: Float[np.ndarray, " level"], sampler: str, steps: int | None
) -> tuple[Int[np.ndarray, " step"], Float[np.ndarray, "step 5"]]:
    """The levels to visit. For each: the shares of the clean sample and of noise in x; then the weights of the clean
    estimate, of x and of fresh noise in the next x.
    """
    count = len(signal) if steps is None else whole_number("steps", steps, most=len(signal))
    levels = np.linspace(len(signal) - 1, 0, count, endpoint=count == len(signal)).round().astype(np.int32)
    now, after = signal[levels], np.append(signal[levels[1:]], 1)
    beta = 1 - now / after
    kept = np.sqrt((1 - after) / (1 - now)) if sampler == "ddim" else np.sqrt(1 - beta) * (1 - after) / (1 - now)
    variance = {"ddpm": beta * (after < 1), "ddpm-posterior": beta * (1 - after) / (1 - now), "ddim": 0 * beta}[sampler]
    return levels, np.stack(
        [np.sqrt(now), np.sqrt(1 - now), np.sqrt(after) - kept * np.sqrt(now), kept, np.sqrt(variance)], 1
    )


def sample(
    denoiser: Denoiser,
    noise: PRNGKeyArray | Callable[[Int[Array, ""]], Samples],
    shape: Sequence[int] = (),
    *,
    signal: Float[np.ndarray, " level"] | None = None,
    sampler: str = "ddpm",
    steps: int | None = None,
    guide: Callable[[Samples], Array] | None = None,
    weight: float | Array = 1.0,
    mode: Literal["denoised", "noisy"] | str = "denoised",
    most_push: float | None = None,
    fix: Callable[[Samples], Samples] | None = None,
    batch_axis: int = 0,
) -> Samples:
    """Run the reverse process as one scan, with any guidance differentiated inside it.

    Args:
        denoiser: `denoiser(x, level)` predicts the noise in a batch.
        noise: A key, with `shape`; or a function from 0, 1, ... to standard normals.
        shape: The shape of the batch.
        signal: The schedule that the denoiser was trained on. The default is `schedule()`.
        sampler: "ddpm" adds noise of variance beta, which keeps a unit Gaussian's spread. "ddpm-posterior" adds
            the posterior's smaller variance, and "ddim" adds none; both narrow the samples a little.
        steps: How many of the levels to visit. The default is all.
        guide: Scores each sample of a batch; higher is better. For a penalty, negate it.
        weight: Samples are drawn roughly from the model's density times `exp(weight * guide)`.
        mode: "denoised" scores the estimate of the clean sample, and differentiates through the denoiser.
            "noisy" scores the noisy sample itself, which is cheaper but pushes too far.
        most_push: A limit on the root mean square of what guidance adds to a sample's predicted noise.
        fix: Imposes constraints on each estimate of the clean samples. The result meets them exactly.
        batch_axis: The axis over samples, which `most_push` needs.
    """
    one_of("sampler", sampler, SAMPLERS)
    one_of("mode", mode, MODES)
    signal = schedule() if signal is None else np.asarray(signal, np.float64)
    if signal.ndim != 1 or not (np.diff(signal, prepend=1, append=0) < 0).all():
        raise JaxsynthError("signal must fall from just under 1 to just over 0: the running product of 1 - beta.")
    levels, table = coefficients(signal, sampler, steps)
    draw = noise if callable(noise) else lambda index: jax.random.normal(jax.random.fold_in(noise, index), shape)

    def step(x: Samples, inputs: Any) -> tuple[Samples, None]:
        index, level, (size, spread, of_clean, of_x, of_noise) = inputs

        def estimate(x: Samples) -> Samples:
            return (x - spread * denoiser(x, level)) / size

        def scored(x: Samples) -> tuple[Array, Samples]:
            assert guide is not None
            clean = estimate(x)
            return guide(clean if mode == "denoised" else x).sum(), clean

        if guide is None:
            clean = estimate(x)
        else:
            gradient, clean = jax.grad(scored, has_aux=True)(x)
            push = weight * spread * gradient
            if most_push is not None:
                others = [axis for axis in range(x.ndim) if axis != batch_axis % x.ndim]
                push *= lax.rsqrt(jnp.maximum((push**2).mean(others, keepdims=True) / most_push**2, 1))
            clean += spread / size * push
        x = of_clean * (fix(clean) if fix else clean) + of_x * x
        return x if sampler == "ddim" else x + of_noise * draw(index + 1), None

    first = draw(jnp.int32(0))
    return lax.scan(step, first, (np.arange(len(levels), dtype=np.int32), levels, table.astype(first.dtype)))[0]
