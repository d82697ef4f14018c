"""The last step of training: small corrections, so that free-running paths keep the data's levels and correlations.

Training looks one patch ahead. A rollout feeds on itself, and magnifies a bias of a fraction of a percent
into a visible drift. So paths are run from starts spread over the training data, compared with the real
bars that followed, and the forecast's intercepts and the shocks' correlations are moved by the difference.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxsynth import hardware
from jaxsynth.market.features import Scaling, Series
from jaxsynth.models.protocol import Method, Window
from jaxsynth.noise import Noise
from jaxsynth.stats.correlation import mixing

ROUNDS = 14
_PATHS = 16
_VALUES_A_ROUND = 2e7
_NUDGE = 0.002


class Summary(NamedTuple):
    """Means over stretches, for returns and then volumes."""

    levels: Float[Array, "series asset"]
    correlations: Float[Array, "series asset asset"]


def _summarise(series: Series, real: Window, scaling: Scaling) -> tuple[Summary, Summary]:
    """Sums over stretches of the bars that were really observed, and the number of stretches in each sum."""
    totals, counts = [], []
    for index, (x, observed) in enumerate(zip(series, real.series, strict=True)):
        if x is None or observed is None:
            continue
        seen = jnp.isfinite(observed)
        count = seen.sum(1, keepdims=True)
        usable = (count[:, 0] > x.shape[1] / 2).astype(jnp.float32)

        def mean(values: Array, seen: Array = seen, count: Array = count) -> Array:
            return jnp.where(seen, values, 0).sum(1, keepdims=True) / jnp.maximum(count, 1)

        level = mean(x) if index else jnp.log(mean(jnp.abs(x)) + 1e-3)
        raw = x * scaling.spread + scaling.centre[real.slots] if index else x * scaling.scale[real.slots]
        raw = jnp.where(seen, raw - mean(raw), 0)
        raw *= usable[:, None] / jnp.sqrt((raw**2).sum(1, keepdims=True) + 1e-20)
        raw = raw.reshape(-1, raw.shape[-1])
        totals.append(((level[:, 0] * usable).sum(0), raw.T @ raw))
        counts.append((usable.sum(0), usable.T @ usable))
    return tuple(Summary(*map(jnp.stack, zip(*parts, strict=True))) for parts in (totals, counts))  # type: ignore[return-value]


def _shortfall(
    method: Method,
    bars: int,
    params: PyTree,
    real: Window,
    scaling: Scaling,
    starts: Int[Array, "group path"],
    carries: PyTree,
    key: PRNGKeyArray,
) -> Summary:
    """Real stretches less generated ones."""
    params = method.pack(params)

    def group(inputs: tuple[Array, PyTree, PRNGKeyArray]) -> tuple[Summary, Summary]:
        starts, carries, key = inputs
        like = real.take(starts, bars)
        paths = method.free_run(params, carries, Noise.drawn(key, len(starts)), like.slots[:, 0], bars)
        (wanted, counts), (got, _) = (_summarise(series, like, scaling) for series in (like.series, paths))
        return jax.tree.map(jnp.subtract, wanted, got), counts

    errors, counts = lax.map(group, (starts, carries, jax.random.split(key, len(starts))))
    return jax.tree.map(lambda error, count: error.sum(0) / jnp.maximum(count.sum(0), 1), errors, counts)


def _corrected(params: PyTree, bias: np.ndarray, correlations: np.ndarray | None = None) -> PyTree:
    params = jax.tree.map(lambda x: x, params)
    params["forecast"]["params"]["bias"] += bias[..., None].astype(np.float32)
    if correlations is not None:
        generator = params["generator"]
        factors = np.array(generator["fixed"]["bar_mixing"])
        for index, change in enumerate(correlations):
            factors[index] = mixing(factors[index] @ factors[index].T + change)
        generator["fixed"]["bar_mixing"] = factors
    return params


def calibrate(method: Method, params: PyTree, real: Window, scaling: Scaling, key: PRNGKeyArray) -> PyTree:
    """Stochastic approximation: every round has fresh noise, and later rounds take smaller steps."""
    assets, total = method.layout.assets, len(real.slots)
    bars = min(max(24 * method.layout.bars_per_day, 250), total // 3)
    groups = int(np.clip(_VALUES_A_ROUND / (_PATHS * bars * max(assets, 4)), 1, 32))
    starts = np.linspace(min(method.layout.bars_per_day, bars), total - bars, groups * _PATHS).astype(
        np.int32
    )
    carries = jax.tree.map(
        lambda x: x.reshape(groups, _PATHS, *x.shape[1:]), method.starts(params, real, starts)
    )
    compiled = jax.jit(
        _shortfall, static_argnums=(0, 1), compiler_options=hardware.compiler_options(jax.local_devices()[0])
    )
    run = partial(
        compiled, method, bars, real=real, scaling=scaling, starts=starts.reshape(groups, -1), carries=carries
    )

    def shortfall(params: PyTree, round_: int) -> Summary:
        return jax.device_get(run(jax.device_get(params), key=jax.random.fold_in(key, round_)))

    # How far the levels move with the intercepts: for all assets together, and for one against the rest.
    errors = shortfall(params, 0)
    against = np.resize([1.0, -1.0], assets)
    against -= against.mean()
    nudge = np.broadcast_to(_NUDGE * (1 + against), errors.levels.shape)
    moved = (errors.levels - shortfall(_corrected(params, nudge), 0).levels) / _NUDGE
    together = np.maximum(moved.mean(1, keepdims=True), 1)
    apart = np.maximum((moved * against).sum(1, keepdims=True) / max(against @ against, 1), 1)

    for round_ in range(1, ROUNDS + 1):
        common = errors.levels.mean(1, keepdims=True)
        step = 0.9 / max(round_ - 3, 1)
        params = _corrected(
            params,
            step * (common / together + (errors.levels - common) / apart),
            1.3 * step * errors.correlations,
        )
        if round_ < ROUNDS:
            errors = shortfall(params, round_)
    return jax.device_put(params)
