"""Crises: rare storms that raise the whole market's volatility, volumes and correlation, and pass in a few months.

A storm gathers over about two weeks. Its strength is between 0 and 1, and depends on nothing else in the model.
How much that strength does is fitted, so that the paths' wildest months are like those of the data.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from scipy.special import logit

from jaxsynth.market.features import Block, Series
from jaxsynth.models.comets_sv.parameters import Storms
from jaxsynth.models.volatility.forecast import Outlook
from jaxsynth.noise import Noise
from jaxsynth.records import present

Pressure = Float[Array, "2 1 path"]
"""What storms have brought, and the part of it that is still to arrive. Both fade."""

DAYS_APART = 200
FADING_DAYS = (40, 5)
MONTH = 21
_STREAM = 4
_RANK = 0.6
"""The share of paths whose wildest month is calmer than the real one. The real one may well have been bad luck."""
_LARGEST = 4.0


class Days(NamedTuple):
    """Means over each day's bars and over the assets."""

    size: Float[Array, "*path day"]
    common: Float[Array, "*path day"]
    """The size of the market's returns."""
    volume: Float[Array, "*path day"]


def later(pressure: Pressure, noise: Noise, days: float) -> Pressure:
    """So many days on. A storm fills from half to all of the room that earlier ones have left."""
    chance, share = (bits / np.float32(2**32) for bits in noise.bits(_STREAM, ()))
    added = jnp.where(chance < days / DAYS_APART, (1 + share) / 2 * (1 - pressure[0]), 0)
    return (pressure + added) * np.exp(-days / np.array(FADING_DAYS, np.float32))[:, None, None]


def strength(pressure: Pressure) -> Float[Array, " path"]:
    return pressure[0, 0] - pressure[1, 0]


def stressed(storms: Storms, pressure: Pressure, outlook: Outlook) -> Outlook:
    return outlook._replace(stress=outlook.stress + storms.stress * strength(pressure))


def raised(storms: Storms, pressure: Pressure, bars: Block) -> Block:
    """Bars in the storm. The memory sees them without it, so that a storm does not feed on itself."""
    now = strength(pressure)
    volumes = None if bars.volumes is None else bars.volumes + storms.level * now
    return Block(bars.returns * jnp.exp(storms.size * now), volumes)


@jax.jit
def _daily_strengths(days: Array, noise: Noise) -> Float[Array, "day path"]:
    def step(pressure: Pressure, day: Array) -> tuple[Pressure, Array]:
        return later(pressure, noise.later(day), 1.0), strength(pressure)

    return lax.scan(step, jnp.zeros((2, 1, len(noise.ids))), days)[1]


@partial(jax.jit, static_argnums=1)
def daily_means(series: Series, bars_per_day: int) -> Days:
    """Missing bars do not count."""

    def by_day(x: Array) -> Array:
        days = x.shape[-2] // bars_per_day
        return jnp.nanmean(x[..., : days * bars_per_day, :].reshape(*x.shape[:-2], days, -1), -1)

    returns = present(series.returns)
    size, common = by_day(jnp.abs(returns)), by_day(jnp.abs(jnp.nanmean(returns, -1, keepdims=True)))
    return Days(size, common, 0 * size if series.volumes is None else by_day(series.volumes))


def _by_month(x: Float[np.ndarray, "day *path"]) -> Float[np.ndarray, "month *path"]:
    """The mean of the month that ends on each day."""
    sums = np.cumsum(x, 0, np.float64)
    return (sums[MONTH:] - sums[:-MONTH]) / MONTH


def _wildest_month(sizes: Float[np.ndarray, "day *path"]) -> Float[np.ndarray, "*path"]:
    """Its log volatility, above that of the median month."""
    months = np.log(_by_month(sizes) + 1e-3)
    return months.max(0) - np.median(months, 0)


def fit_storms(real: Days, calm: Float[np.ndarray, " day"]) -> tuple[Storms | None, float]:
    """The storms and their mean strength, given the daily sizes of paths that have none.

    There are none if those paths have wild enough months as it is, or if the data is too short to tell.
    """
    real = jax.tree.map(lambda x: np.nan_to_num(x)[np.isfinite(real.size)], real)
    days, paths = len(real.size), 256
    if days < 4 * MONTH:
        return None, 0.0
    strengths = np.asarray(_daily_strengths(jnp.arange(days), Noise.of(0, paths)))
    calm = calm[(np.arange(days)[:, None] + np.linspace(0, len(calm), paths, dtype=int)) % len(calm)]
    sizes = np.linspace(0, _LARGEST, 13)
    wildest = [np.quantile(_wildest_month(calm * np.exp(size * strengths)), _RANK) for size in sizes]
    size = np.interp(_wildest_month(np.asarray(real.size)), np.maximum.accumulate(wildest), sizes)
    if not size:
        return None, 0.0
    # Volumes and stress follow volatility as they do from one real month to another.
    months, common, volume = (_by_month(x) for x in real)
    explained = np.clip((common / (months + 1e-3)) ** 2, 0.01, 0.95)
    slopes = np.polyfit(np.log(months + 1e-3), np.column_stack([volume, logit(explained) / 2]), 1)[0]
    return Storms(*np.float32(size * np.append(1, np.clip(slopes, 0, [2, 0.5])))), float(strengths.mean())
