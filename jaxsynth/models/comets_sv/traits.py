"""What a run of each asset's bars is like as a whole: how wild, how rough, how spiky, and how close to the market.

Most traits do not depend on the run's own scale, so a surprise in volatility does not blur them.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxsynth.market.features import Block
from jaxsynth.models.comets_sv.examples import Runs
from jaxsynth.models.volatility.forecast import phases

Bars = Float[Array, "bar asset path"]
Traits = Float[Array, "trait asset path"]

_TINY = 1e-3


class Usual(NamedTuple):
    """The traits of the real runs: their means, and the matrix that makes them independent with a variance of 1."""

    centre: Float[Array, "trait asset 1"]
    whitening: Float[Array, "trait trait"]


def _unit(x: Bars) -> tuple[Bars, Float[Array, "asset path"]]:
    """With a mean of 0 and a variance of 1 in each run; and the log of the standard deviation that it had."""
    x -= x.mean(0)
    variance = (x**2).mean(0) + _TINY
    return x * lax.rsqrt(variance), jnp.log(variance) / 2


def _with_others(x: Bars) -> Float[Array, "asset path"]:
    """About the correlation of each asset's standardised bars with the mean of all."""
    market = x.mean(1, keepdims=True)
    return (x * market).mean(0) * lax.rsqrt((market**2).mean(0) + _TINY)


def traits(left: Block, patch: int) -> Traits:
    """Of residuals."""
    found = []
    if left.returns is not None:
        z, volatility = _unit(left.returns)
        size = jnp.abs(z)
        patches = jnp.log(size.reshape(-1, patch, *size.shape[1:]).mean(1) + 0.1)
        found += [volatility, jnp.abs(volatility), size.mean(0), jnp.log((z**4).mean(0) + 1)]
        found += [jnp.sqrt(patches.var(0) + _TINY), _with_others(z), _with_others(size - size.mean(0))]
    if left.levels is not None:
        (u, spread), level = _unit(left.levels), left.levels.mean(0)
        found += [level, jnp.abs(level), spread, jnp.log(jnp.abs(jnp.diff(left.levels, axis=0)).mean(0) + 0.03)]
        found += [(u[1:] * u[:-1]).mean(0), u.max(0), u.min(0), (u * jnp.abs(u)).mean(0), _with_others(u)]
        found += [(u[2:] * u[:-2]).sum(0) / len(u), jnp.log((u**4).mean(0) + 1)]
        if left.returns is not None:
            found += [(u * size).mean(0), (u * z).mean(0), (u[1:] * size[:-1]).mean(0)]
    return jnp.stack(found)


def circumstances(runs: Runs, bars_per_day: int) -> Float[Array, "circumstance asset path"]:
    """What was known before each run: its forecast, the time of day, and whether a night falls within it."""
    clock = runs.clock(bars_per_day)
    times = phases(runs.slots, bars_per_day)[2] - 0.2, runs.slots / bars_per_day - 0.5, clock[-1] < clock[0]
    known = [*(2 * x for x in runs.outlook if x is not None), *(3.0 * x for x in times)]
    return jnp.stack(jnp.broadcast_arrays(*known))
