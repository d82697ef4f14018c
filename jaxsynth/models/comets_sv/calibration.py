"""The last step of training: small corrections that make free-running paths keep the data's levels and correlations.

Training looks one patch ahead. A rollout feeds on itself, and magnifies a bias of a fraction of a percent
into a visible drift. So paths are run for months, compared with stretches of the training data, and the
forecast's intercepts, the shocks' correlations and the size of spells are moved by the difference. Storms are too
rare to average out, so these paths have none, and storms come last.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxsynth import hardware
from jaxsynth.engine.sample.devices import Devices, Program
from jaxsynth.market.features import MoveScale, Scaling, Series, Window
from jaxsynth.models.comets_sv.parameters import Params, Swings
from jaxsynth.models.comets_sv.swings import daily_means, storm_size, without_any
from jaxsynth.models.volatility.forecast import shifted
from jaxsynth.noise import Noise
from jaxsynth.protocol import Method
from jaxsynth.records import present
from jaxsynth.stats.correlation import mixing
from jaxsynth.stats.facts import stretch_bars

ROUNDS = 12
_STRETCHES = 6
_VALUES_A_ROUND = 5e7
_NUDGE = 0.002
_FLOW_GAIN = 2.0
_LARGEST_SPELL = 0.4


class Summary(NamedTuple):
    """Means over stretches, for each channel."""

    levels: Float[Array, "series asset"]
    correlations: Float[Array, "series asset asset"]
    unevenness: Float[Array, "series asset"]
    """The standard deviation of those levels from one part of a stretch to another: days, or else 24ths."""


def _summarise(
    series: Series, real: Window, scaling: Scaling, liquid: Bool[Array, " asset"]
) -> tuple[Summary, Summary]:
    """Sums over stretches of the bars that were really observed, and the number of stretches in each sum."""
    totals, counts = [], []
    for x, observed, scale in zip(series, real.series, scaling, strict=True):
        if x is None or observed is None or scale is None:
            continue
        seen = jnp.isfinite(observed)
        usable = (seen.mean(1) > 0.5).astype(jnp.float32)
        if moves := isinstance(scale, MoveScale):
            table, raw = scale.size, x * scale.size[real.slots]
            raw = jnp.where(jnp.abs(raw) < scale.still, 0, raw)
            x = jnp.abs(raw) / scale.size[real.slots]
        else:
            table, raw = scale.centre, x * scale.spread + scale.centre[real.slots]
            # A thin stock's few large bars make its mean volume, so it is held to that, in about the same units.
            x = jnp.where(liquid, x, jnp.exp(raw) / (2.5 * scale.spread + 1e-6))
        parts = min(x.shape[1] // len(table), 24)
        level, by_part = (_means(x, seen, count) for count in (1, parts))
        level, by_part = (jnp.log(level + 1e-3), jnp.log(by_part + 1e-3)) if moves else (level, by_part)
        raw = jnp.where(seen, raw - _means(raw, seen, 1), 0)
        raw *= usable[:, None] / jnp.sqrt((raw**2).sum(1, keepdims=True) + 1e-20)
        raw = raw.reshape(-1, raw.shape[-1])
        level, unevenness = ((jnp.nan_to_num(y) * usable).sum(0) for y in (level[:, 0], jnp.nanstd(by_part, 1)))
        totals.append((level, raw.T @ raw, unevenness))
        counts.append((usable.sum(0), usable.T @ usable, usable.sum(0)))
    sums, numbers = (Summary(*map(jnp.stack, zip(*parts, strict=True))) for parts in (totals, counts))
    return sums, numbers


def _means(
    x: Float[Array, "path time asset"], seen: Bool[Array, "path time asset"], parts: int
) -> Float[Array, "path part asset"]:
    """Of what was seen in each of so many parts of a stretch; NaN if nothing was."""
    paths, bars, assets = x.shape
    total, count = (
        y[:, : bars // parts * parts].reshape(paths, parts, -1, assets).sum(2) for y in (jnp.where(seen, x, 0), seen)
    )
    return total / count


def _shortfall(
    method: Method,
    bars: int,
    params: Params,
    real: Window,
    scaling: Scaling,
    starts: Int[Array, "stretch path"],
    carries: PyTree,
    key: PRNGKeyArray,
) -> tuple[Summary, Float[Array, "stretch path day"] | None]:
    """Real stretches less generated ones, and the daily sizes of those. Each path runs on through all its stretches."""
    packed, paths, liquid = method.pack(params), starts.shape[1], _liquid(params)

    def stretch(carry: PyTree, inputs: tuple[Array, PRNGKeyArray]) -> tuple[PyTree, PyTree]:
        like = real.take(inputs[0], bars)
        carry, made = method.free_run(packed, carry, Noise.drawn(inputs[1], paths), like.slots[:1, 0], bars)
        (wanted, counts), (got, _) = (_summarise(series, like, scaling, liquid) for series in (like.series, made))
        sizes = None if made.returns is None else daily_means(made, method.layout.bars_per_day).size
        return carry, (jax.tree.map(jnp.subtract, wanted, got), counts, sizes)

    first = method.for_paths(carries, jnp.arange(paths))
    errors, counts, sizes = lax.scan(stretch, first, (starts, jax.random.split(key, len(starts))))[1]
    return jax.tree.map(lambda error, count: error.sum(0) / jnp.maximum(count.sum(0), 1), errors, counts), sizes


def _liquid(params: Params) -> Bool[Array, " asset"]:
    measured = present(params.measured)
    return jnp.ones(len(measured.level_spread), bool) if measured.thin is None else measured.thin.lowest < 0


def _corrected(method: Method, params: Params, bias: Float[Array, "series asset"], rest: Summary) -> Params:
    """Over weeks, levels move together through their slow parts. So a patch's flow takes their correction."""
    assert params.measured is not None
    in_bars, in_patches = np.array(params.measured.bar_mixing), np.array(params.measured.patch_mixing)
    for index, change in enumerate(rest.correlations, 0 if method.layout.returns else 1):
        factors, gain = (in_patches, _FLOW_GAIN) if index and method.block > 1 else (in_bars, 1)
        factors[index] = mixing(factors[index] @ factors[index].T + gain * change)
    measured = params.measured._replace(bar_mixing=in_bars, patch_mixing=in_patches)  # type: ignore[arg-type]
    if measured.swings is not None:
        variance = measured.swings.spell**2 + np.pad(rest.unevenness, [(0, 2 - len(rest.unevenness)), (0, 0)]) / 1.5
        spell = np.sqrt(np.clip(variance, 0, _LARGEST_SPELL**2), dtype=np.float32)
        spell[1] *= np.asarray(_liquid(params))
        measured = measured._replace(swings=measured.swings._replace(spell=spell))
    return params._replace(forecast=shifted(params.forecast, bias), measured=measured)


def _with_swings(params: Params, swings: Swings) -> Params:
    return params._replace(measured=present(params.measured)._replace(swings=swings))


def calibrate(method: Method, params: Params, real: Window, scaling: Scaling, key: PRNGKeyArray) -> Params:
    """Stochastic approximation: every round has fresh noise, and later rounds take smaller steps."""
    assets, day, total = method.layout.assets, method.layout.bars_per_day, len(real.slots)
    bars = stretch_bars(total, day)
    paths = 2 ** int(np.clip(np.log2(_VALUES_A_ROUND / (_STRETCHES * bars * assets)), 2, 7))
    # Every stretch starts at the same time of day, so all paths share one clock.
    starts = day * np.linspace(1, (total - bars) // day, _STRETCHES * paths).round().astype(np.int32)
    starts = starts.reshape(paths, _STRETCHES).T
    if method.layout.returns:
        days = jax.device_get(daily_means(real.series, day))
        days = jax.tree.map(lambda x: np.nan_to_num(x)[np.isfinite(days.size)], days)
        params = _with_swings(params, without_any(days, np.asarray(_liquid(params)), day))
    carries = method.starts(params, real, starts[0])
    devices = Devices(hardware.local_mesh())

    def shortfall(params: Params, round_: int) -> tuple[Summary, Any]:
        inputs = jax.device_get(params), real, scaling, starts, carries, jax.random.fold_in(key, round_)
        return jax.device_get(devices.run(Program(_shortfall, 2), method, bars, *inputs))

    # How far the levels move with the intercepts: for all assets together, and for one against the rest.
    errors, sizes = shortfall(params, 0)
    against = np.resize([1.0, -1.0], assets)
    against -= against.mean()
    nudge = np.broadcast_to(_NUDGE * (1 + against), errors.levels.shape)
    nudged = shortfall(params._replace(forecast=shifted(params.forecast, nudge)), 0)[0]
    moved = (errors.levels - nudged.levels) / _NUDGE
    together = np.maximum(moved.mean(1, keepdims=True), 1)
    apart = np.maximum((moved * against).sum(1, keepdims=True) / max(against @ against, 1), 1)

    for round_ in range(1, ROUNDS + 1):
        common = errors.levels.mean(1, keepdims=True)
        step = 0.9 / max(round_ - 3, 1)
        params = _corrected(
            method,
            params,
            step * (common / together + (errors.levels - common) / apart),
            jax.tree.map(partial(np.multiply, 1.3 * step), errors),
        )
        if round_ < ROUNDS:
            errors, sizes = shortfall(params, round_)
    if swings := present(params.measured).swings:
        calm = sizes[_STRETCHES // 3 :].swapaxes(0, 1).ravel()  # The first stretches still remember their histories.
        storm = storm_size(days.size, calm, float(swings.days_apart))
        params = _with_swings(params, swings._replace(storm=jnp.float32(storm)))
    return jax.device_put(params)
