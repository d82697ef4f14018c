"""Statistics of forecast residuals that the generator is held to, beside the critic's score."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import relu
from jaxtyping import Array, Float

from jaxsynth.market.features import Block, at_times
from jaxsynth.models.comets_sv.examples import Runs
from jaxsynth.models.comets_sv.traits import Bars, Usual, circumstances, traits
from jaxsynth.records import present
from jaxsynth.stats.correlation import matrix_power

Moments = dict[str, Array]

_LAGS = 8
_WEIGHTS = {"traits": 12, "mean traits": 2, "traits together": 14, "traits by circumstance": 6, "lags": 2}
"""Those of the moments that hold many statistics. The rest weigh 1."""


class Gauge(NamedTuple):
    """What the moments need to know of the data."""

    usual: Usual
    floor: Float[Array, "slot asset"] | None
    """See `Thin`."""


def moments(runs: Runs, made: Block | None, gauge: Gauge, patch: int, bars_per_day: int) -> Moments:
    """Means over runs, mostly for each asset or pair: of the real bars, or of those `made` in their place."""
    left = runs.left(made)
    found: Moments = {}
    series = {}
    if (z := left.returns) is not None:
        bounded = z / jnp.sqrt(1 + z**2 / 100)
        found, series["size"] = _of_returns(z, bounded), jnp.abs(bounded) - 1
    if (u := left.levels) is not None:
        found |= _of_levels(u) | {f"level with {name}": _by_asset(u * x) for name, x in series.items()}
        series["level"] = u
        if gauge.floor is not None:
            above = u + present(runs.outlook.level) - at_times(gauge.floor, runs.clock(bars_per_day))
            found["untraded"] = _by_asset(jnp.exp(-8 * relu(above)))
    found |= {f"{name} together": _products(x) for name, x in series.items()}
    if patch == 1:
        return found
    return found | _over_time(series, patch) | _of_traits(runs, left, gauge.usual, patch, bars_per_day)


def _of_returns(z: Bars, bounded: Bars) -> Moments:
    size, market = jnp.abs(z), bounded.mean(1)
    return {
        "size": _by_asset(size),
        "root": _by_asset(jnp.sqrt(size + 0.2)),
        "square": _by_asset(bounded**2),
        "tail": _by_asset(relu(size - 4)),
        "skew": _by_asset(bounded * relu(jnp.abs(bounded) - 1)),
        "returns together": _products(bounded),
        "market size": jnp.abs(market).mean(),
        "market rise": relu(market - 2).mean(),
        **{f"market fall past {depth}": relu(-market - depth).mean() for depth in (1.5, 2.5)},
    }


def _of_levels(u: Bars) -> Moments:
    return {
        "level": _by_asset(u),
        "level square": _by_asset(u**2),
        "level size": _by_asset(jnp.abs(u)),
        "level skew": _by_asset(u * jnp.abs(u)),
    }


def _over_time(series: dict[str, Bars], patch: int) -> Moments:
    """How sizes and levels go on from bar to bar, and from patch to patch."""
    found: Moments = {}
    for name, x in series.items():
        means = x.reshape(-1, patch, *x.shape[1:]).mean(1)
        found |= {f"{name} of patches together": _products(means), f"{name} of runs together": _products(means.mean(0))}
    # Less each run's mean, products show the short memory without the noise of the long one.
    apart = jnp.stack([x - x.mean(0) for x in series.values()])
    count, bars = apart.shape[:2]
    flat = apart.reshape(count * bars, -1)
    products = (flat @ flat.T / flat.shape[1]).reshape(count, bars, count, bars)
    shifts = np.stack([np.eye(bars, k=lag, dtype=np.float32) / bars for lag in range(1, _LAGS + 1)])
    found["lags"] = jnp.einsum("asbt,lst->abl", products, shifts)
    if "level" in series:
        steps = jnp.abs(jnp.diff(series["level"], axis=0)).mean((1, 2))
        found["steps by bar"] = jnp.pad(steps - steps.mean(), (0, 1)).reshape(-1, patch).mean(0)
        found["step between patches"] = found["steps by bar"][-1]
    return found


def _of_traits(runs: Runs, left: Block, usual: Usual, patch: int, bars_per_day: int) -> Moments:
    """A run that is mostly missing does not count."""
    seen = jnp.isfinite(jax.tree.leaves(runs.bars)[0]).mean(0) > 0.5
    own = seen * jnp.clip(jnp.tensordot(usual.whitening, traits(left, patch) - usual.centre, 1), -8, 8)
    flat, known = (x.reshape(len(x), -1) for x in (own, circumstances(runs, bars_per_day)))
    return {
        "seen": seen.mean(1),
        "traits": own.mean(2),
        "mean traits": flat.mean(1),
        "trait squares": (own**2).mean(2),
        "traits together": flat @ flat.T / flat.shape[1],
        "traits by circumstance": known @ flat.T / flat.shape[1],
    }


def usual_traits(real: Moments) -> Usual:
    """From moments that were measured with a centre of 0 and no whitening."""
    sums, seen, products = (np.asarray(real[name], np.float64) for name in ("traits", "seen", "traits together"))
    centre = sums / (seen + 1e-6)
    covariance = (products - centre @ sums.T / len(seen)) / (seen.mean() + 1e-6)
    spread = np.sqrt(np.maximum(np.diag(covariance), 1e-4))
    whitening = matrix_power(covariance / spread / spread[:, None], -0.5, 0.05) / spread
    return Usual(jnp.asarray(centre[..., None], jnp.float32), jnp.asarray(whitening, jnp.float32))


def _by_asset(x: Bars) -> Float[Array, " asset"]:
    return x.mean((0, 2))


def _products(x: Float[Array, "*bar asset path"]) -> Float[Array, "asset asset"]:
    x = jnp.moveaxis(x, -2, 0).reshape(x.shape[-2], -1)
    return x @ x.T / x.shape[1]


def distance(first: Moments, second: Moments, target: Moments, noise: Moments) -> Float[Array, ""]:
    """The mean squared error of a generator's moments, in units of their noise.

    Multiplying the errors of two independent batches keeps a batch's own noise out of it. Squaring one
    batch's error would reward a generator for being too tame.
    """
    terms = [((first[k] - target[k]) * (second[k] - target[k]) / noise[k] ** 2).mean() for k in target]
    return jnp.average(jnp.stack(terms), weights=jnp.array([_WEIGHTS.get(name, 1.0) for name in target]))
