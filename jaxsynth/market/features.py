"""The map between real units and the standardised features that models work in."""

from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import ndimage

from jaxsynth.market.bars import Bars
from jaxsynth.stats.series import mean

_mean = partial(mean, empty=0.0)

Features = Literal["seasonal", "standard", "range"]


class Series(NamedTuple):
    """Standardised bars. In real data, NaN marks a missing value or an overnight move."""

    returns: Float[Array, "*batch time asset"]
    volumes: Float[Array, "*batch time asset"] | None

    def paths_last(self) -> "Block":
        return Block(*jax.tree.map(lambda x: x.transpose(1, 2, 0), self))


class Block(NamedTuple):
    """Generated bars. Paths come last, so that every operation on them fills a vector register."""

    returns: Float[Array, "time asset path"]
    volumes: Float[Array, "time asset path"] | None

    def by_path(self) -> Series:
        return Series(*jax.tree.map(lambda x: x.transpose(2, 0, 1), self))


def exp_of_bars(x: Float[Array, "time asset path"]) -> Float[Array, "time asset path"]:
    """With few paths, XLA vectorises the exponential ten times better as one flat loop."""
    if x.shape[-1] > 32:
        return jnp.exp(x)
    barrier = jax.lax.optimization_barrier
    return barrier(jnp.exp(barrier(barrier(x).ravel()))).reshape(x.shape)


class Scaling(NamedTuple):
    """`x = return / scale` and `u = (log1p(volume / unit) - centre) / spread`, by time of day and asset."""

    scale: Float[Array, "slot asset"]
    still: Float[Array, " asset"]
    """Generated returns smaller than this become zero, as prices move in ticks."""
    centre: Float[Array, "slot asset"]
    spread: Float[Array, " asset"]
    whole: Float[Array, " asset"]
    """1 where volumes are whole numbers."""
    unit: Float[Array, " asset"] | None = None
    """None for plain values, which take no logarithm."""

    def encode(self, real: Series, slots: Int[Array, "*batch time"]) -> Series:
        returns = real.returns / self.scale[slots]
        if real.volumes is None:
            return Series(returns, None)
        levels = (real.volumes if self.unit is None else jnp.log1p(real.volumes / self.unit)) - self.centre[slots]
        return Series(returns, levels / jnp.where(self.spread > 0, self.spread, jnp.nan))

    def converted(self, features: Block, slots: Int[Array, "time #path"], other: "Scaling") -> Block:
        """The same bars in another model's features."""
        returns = features.returns * (self.scale / other.scale)[slots].swapaxes(1, 2)
        if features.volumes is None:
            return Block(returns, None)
        shift = self.centre - other.centre
        if self.unit is not None and other.unit is not None:  # Exact for one unit, and else for large volumes.
            shift += jnp.log(self.unit / other.unit)
        levels = features.volumes * self.spread[:, None] + shift[slots].swapaxes(1, 2)
        return Block(returns, levels / jnp.where(other.spread > 0, other.spread, jnp.inf)[:, None])

    def decode(self, features: Block, slots: Int[Array, "time #path"]) -> Block:
        # A lookup that is fused into the arithmetic stops it from being vectorised.
        scale, centre = jax.lax.optimization_barrier([x[slots].swapaxes(1, 2) for x in (self.scale, self.centre)])
        still, spread, whole = (x[:, None] for x in (self.still, self.spread, self.whole))
        returns = features.returns * scale
        returns = jnp.where(jnp.abs(returns) < still, 0, returns)
        if features.volumes is None:
            return Block(returns, None)
        volumes = features.volumes * spread + centre
        if self.unit is not None:
            volumes = self.unit[:, None] * jnp.maximum(exp_of_bars(volumes) - 1, 0)
        return Block(returns, volumes + whole * jax.lax.stop_gradient(jnp.floor(volumes + 0.5) - volumes))


def fit_scaling(bars: Bars, bars_per_day: int, kind: Features, ticks: bool, priced: bool) -> Scaling:
    """Fit one of three feature transforms.

    "seasonal" divides returns by their mean size at that time of day, and removes volume's daily curve.
    "standard" gives both a standard deviation of 1. "range" does so for returns, and maps volumes to [-1, 1].
    """
    assets = bars.returns.shape[1]
    flat = np.ones((bars_per_day, assets))
    sizes = np.abs(bars.returns)
    scale = _volatility_profile(sizes, bars) if kind == "seasonal" else flat * _mean(sizes**2) ** 0.5
    still = np.array([_half_tick(column) if ticks else 0.0 for column in sizes.T])
    centre, spread, unit, whole = 0 * flat, np.zeros(assets), None, np.zeros(assets)
    if bars.volumes is not None:
        whole, levels = ~(bars.volumes % 1 > 0).any(0), bars.volumes
        if priced:
            # log1p treats one unit as small, which a whole Bitcoin is not.
            unit = np.where(whole, 1, 0.01 * np.exp(_mean(np.log(np.where(levels > 0, levels, np.nan)))))
            levels = np.log1p(levels / unit)
        if kind == "range":
            low, high = (np.nan_to_num(extreme.reduce(levels)) for extreme in (np.fmin, np.fmax))
            centre, spread = flat * (high + low) / 2, (high - low) / 2
        else:
            centre = _volume_profile(levels, bars) if kind == "seasonal" else flat * _mean(levels)
            spread = np.sqrt(_mean((levels - centre[bars.slots]) ** 2))
    spread = np.where(spread > 1e-6 * np.abs(centre).max(0), spread, 0)
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), Scaling(scale, still, centre, spread, whole, unit))  # type: ignore[arg-type]


def _half_tick(sizes: Float[np.ndarray, " time"]) -> float:
    """If a share p of returns is zero, about 2p more are one tick, so the 2p quantile is a tick."""
    sizes = sizes[np.isfinite(sizes)]
    zeros = (sizes == 0).mean()
    return float(np.quantile(sizes, min(2 * zeros, (1 + zeros) / 2)) / 2) if zeros else 0.0


def _by_day(values: Float[np.ndarray, "time asset"], bars: Bars) -> Float[np.ndarray, "day slot asset"]:
    days = bars.days
    table = np.full((days[-1] + 1, bars.slots.max() + 1, values.shape[1]), np.nan, np.float32)
    table[days, bars.slots] = values
    return table


def _volatility_profile(sizes: Float[np.ndarray, "time asset"], bars: Bars) -> Float[np.ndarray, "slot asset"]:
    table = _by_day(sizes, bars)
    shape = np.ones(table.shape[1:])
    if table.shape[1] > 1:
        # Measuring each day against its own level stops a few wild days from setting the curve.
        for _ in range(2):
            level = _mean(table / shape, 1)[:, None]
            relative = table / np.where(level > 0, level, np.nan)
            common = np.maximum(_curve(_across_assets(relative), 9, 1.0), 0.05)
            shape = common * np.maximum(_curve(relative / common, 31, 1.0), 0.05)
    return shape * _mean(sizes / shape[bars.slots])


def _volume_profile(levels: Float[np.ndarray, "time asset"], bars: Bars) -> Float[np.ndarray, "slot asset"]:
    table = _by_day(levels, bars)
    shape = np.zeros(table.shape[1:])
    if table.shape[1] > 1:
        for _ in range(2):
            relative = table - _mean(table - shape, 1)[:, None]
            common = _curve(_across_assets(relative), 9, 0.0)
            shape = common + _curve(relative - common, 31, 0.0)
    return shape + _mean(levels - shape[bars.slots])


def _across_assets(table: Float[np.ndarray, "day slot asset"]) -> Float[np.ndarray, "day slot 1"]:
    return np.where(np.isfinite(table).any(2), _mean(table, 2), np.nan)[..., None]


def _curve(table: Float[np.ndarray, "day slot asset"], width: int, neutral: float) -> Float[np.ndarray, "slot asset"]:
    """The mean over days, smoothed over `width` bars of a 390-bar day, keeping spikes such as an auction."""
    count = np.isfinite(table).sum(0)
    raw = np.where(count > 0, _mean(table), neutral)
    width = max(1, width * min(table.shape[1], 780) // 390) | 1
    # The noise in a slot's mean, from its neighbours too: a slot's own few days can understate it.
    variance = _mean((table - raw) ** 2)
    variance = np.maximum(variance, ndimage.median_filter(variance, (width, 1), mode="reflect"))
    noise = np.where(count > 2, variance / np.maximum(count - 1, 1), np.inf)
    excess = raw - ndimage.median_filter(raw, (width, 1), mode="reflect")
    spikes = excess * np.clip(2 - 12 * noise / np.maximum(excess**2, 1e-12), 0, 1)

    def smooth(values: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter1d(values, width / 5, axis=0, mode="reflect")

    weight = count + 1e-6
    return smooth((raw - spikes) * weight) / smooth(weight) + spikes
