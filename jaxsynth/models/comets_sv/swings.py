"""Slow swings of the whole market's volatility, volumes and correlation, beyond those that the memory makes.

A spell is a standard normal that lasts for about two days. A storm is a crisis: it is rare, gathers over two weeks, and
passes in a few months. Between storms the market calms down, so that neither changes the expected log volatility at any
horizon. Both depend on nothing else in the model, and the memory does not see them, so they cannot feed on themselves.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr
from jaxtyping import Array, Bool, Float
from scipy.special import logit

from jaxsynth.market.features import Block, Series
from jaxsynth.models.comets_sv.parameters import Swings
from jaxsynth.models.volatility.forecast import Outlook
from jaxsynth.noise import Noise
from jaxsynth.records import present

Pressure = Float[Array, "4 1 path"]
"""What storms have brought; the part of it that is still to arrive; the rest of it on average; and the spell."""

FADING_DAYS, GATHERING_DAYS = 40, 5
SPELL_DAYS, SPELL_PATCHES = 2, 20
"""A spell lasts for whichever is longer."""
VARIETY = 0.3
"""The weakest storm is smaller than the strongest by this share."""
MONTH = 21
_STREAM = 4
_RANK = 0.6
"""The share of paths whose wildest month is calmer than the real one. The real one may well have been bad luck."""
_LARGEST = 4.0
_FEWEST_DAYS_APART = 200


class Days(NamedTuple):
    """Means over each day's bars and over the assets."""

    size: Float[Array, "*path day"]
    common: Float[Array, "*path day"]
    """The size of the market's returns."""
    volume: Float[Array, "*path day"]


def rates(days: float) -> Float[np.ndarray, "4 1 1"]:
    """The share of each part of the pressure that is left after a patch of so many days."""
    lives = np.array([FADING_DAYS, GATHERING_DAYS, FADING_DAYS, max(SPELL_DAYS, SPELL_PATCHES * days)], np.float32)
    return np.exp(-days / lives)[:, None, None]


def later(pressure: Pressure, noise: Noise, days: float, days_apart: Array | float) -> Pressure:
    """After a patch of so many days. A storm fills most of the room that earlier ones have left."""
    (luck, spell), chance, room, kept = noise.normals(_STREAM, (1,)), days / days_apart, 1 - pressure[0], rates(days)
    draw = ndtr(luck)
    storm = jnp.where(draw < chance, room * (1 - VARIETY * draw / chance), 0)
    expected = (1 - VARIETY / 2) * chance * room * (1 - GATHERING_DAYS / FADING_DAYS)
    return kept * pressure + jnp.stack([storm, storm, expected, np.sqrt(1 - kept[3] ** 2) * spell])


def strength(pressure: Pressure) -> Float[Array, "1 path"]:
    """Of the storms, less its mean. It is below 1."""
    brought, still_to_arrive, on_average, _ = pressure
    return brought - still_to_arrive - on_average


def stressed(swings: Swings, pressure: Pressure, outlook: Outlook) -> Outlook:
    wilder = swings.storm * strength(pressure) + swings.spell[0].mean() * pressure[3]
    return outlook._replace(stress=present(outlook.stress) + swings.stress_slope * wilder[0])


def raised(swings: Swings, pressure: Pressure, bars: Block) -> Block:
    storm, (wilder, busier) = swings.storm * strength(pressure), swings.spell[..., None] * pressure[3]
    factor, added = lax.optimization_barrier((jnp.exp(storm + wilder), swings.volume_slope[:, None] * storm + busier))
    return Block(present(bars.returns) * factor, None if bars.volumes is None else bars.volumes + added)


@jax.jit
def _daily_strengths(days: Array, noise: Noise, days_apart: float) -> Float[Array, "day path"]:
    def step(pressure: Pressure, day: Array) -> tuple[Pressure, Array]:
        return later(pressure, noise.later(day), 1.0, days_apart), strength(pressure)[0]

    return lax.scan(step, jnp.zeros((4, 1, len(noise.ids))), days)[1]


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


def without_any(real: Days, liquid: Bool[np.ndarray, " asset"], bars_per_day: int) -> Swings:
    """No spells and no storms yet. Volumes and stress follow volatility as in real days, or months of daily bars.

    Storms stand for the data's one wildest time, so there are about two in a path of its length. Only `liquid` assets'
    volumes swing, since a bar without a trade must stay so.
    """
    size, common, volume = real if bars_per_day >= 13 or len(real.size) < 4 * MONTH else jax.tree.map(_by_month, real)
    wildness, explained = np.log(size + 1e-3), np.clip((common / (size + 1e-3)) ** 2, 0.01, 0.95)
    wildness -= wildness.mean()
    slopes = np.stack([volume, logit(explained) / 2]) @ wildness / (wildness @ wildness + 0.1)
    volume_slope, stress_slope = np.clip(slopes, 0, [2, 0.4])
    spell, days_apart = np.zeros((2, len(liquid))), max(len(real.size) / 2, _FEWEST_DAYS_APART)
    parts = spell, 0, days_apart, volume_slope * liquid, stress_slope
    return Swings(*(jnp.asarray(x, jnp.float32) for x in parts))


def storm_size(real: Float[np.ndarray, " day"], calm: Float[np.ndarray, " made"], days_apart: float) -> float:
    """That at which paths have months as wild as the data's, given the daily sizes of both.

    It is 0 if the paths, which had no storms, are wild enough as it is, or if the data is too short to tell.
    """
    days, paths = len(real), 256
    if days < 4 * MONTH:
        return 0.0
    strengths = np.asarray(_daily_strengths(jnp.arange(days), Noise.of(0, paths), days_apart))
    calm = calm[(np.arange(days)[:, None] + np.linspace(0, len(calm), paths, dtype=int)) % len(calm)]
    sizes = np.linspace(0, _LARGEST, 13)
    wildest = [np.quantile(_wildest_month(calm * np.exp(size * strengths)), _RANK) for size in sizes]
    return float(np.interp(_wildest_month(real), np.maximum.accumulate(wildest), sizes))
