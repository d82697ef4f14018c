"""The channels that models work in, and the map between their real units and standardised features.

There are three kinds of channel. Returns are moves: they have no mean, and volatility scales them. Volumes and plain
values are levels, which wander about a centre. A market has returns and perhaps volumes, or plain values alone.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import ndimage

from jaxsynth.market.bars import Bars, days_of, on_grid, placed, to_bars
from jaxsynth.market.market import MarketData
from jaxsynth.stats.series import mean

_mean = partial(mean, empty=0.0)

THIN_SHARE = 0.01
"""An asset is thin if more than this share of its bars have no trade."""

Transform = Literal["seasonal", "standard", "range"]
Clock = Int[Array, "time #path"]
"""Each bar's slot in its day. The path axis has length 1 where all paths share their times."""


class Series(NamedTuple):
    """Bars by channel, with None for a channel that the market lacks. NaN marks a gap or an overnight move."""

    returns: Float[Array, "*batch time asset"] | None
    volumes: Float[Array, "*batch time asset"] | None
    values: Float[Array, "*batch time asset"] | None = None

    @property
    def levels(self) -> Float[Array, "*batch time asset"] | None:
        """The volumes or the plain values, which models treat alike."""
        return self.volumes if self.values is None else self.values

    @property
    def observed(self) -> Bool[np.ndarray, "*batch time asset"]:
        return np.isfinite(jax.tree.leaves(self)[0])

    def paths_last(self) -> "Block":
        return Block(*jax.tree.map(lambda x: x.transpose(1, 2, 0), self))


class Block(NamedTuple):
    """Generated bars by channel. Paths come last, so that every operation on them fills a vector register."""

    returns: Float[Array, "time asset path"] | None
    volumes: Float[Array, "time asset path"] | None
    values: Float[Array, "time asset path"] | None = None

    @property
    def levels(self) -> Float[Array, "time asset path"] | None:
        return self.volumes if self.values is None else self.values

    def by_path(self) -> Series:
        return Series(*jax.tree.map(lambda x: x.transpose(2, 0, 1), self))


class Window(NamedTuple):
    """Consecutive real bars."""

    series: Series
    slots: Int[Array, "*batch time"]

    @classmethod
    def of(cls, bars: Bars) -> "Window":
        return cls(Series(bars.returns, bars.volumes), bars.slots.astype(np.int32))  # type: ignore[arg-type]

    def take(self, starts: Int[Array, " batch"], length: int) -> "Window":
        """A batch of shorter windows, cut on the device."""
        return jax.tree.map(lambda x: jax.vmap(lambda i: jax.lax.dynamic_slice_in_dim(x, i, length))(starts), self)


def real_window(market: MarketData) -> tuple[Window, Int[np.ndarray, " row"]]:
    """A market's channels in real units on its session's full grid, and where its rows lie on that grid."""
    if "returns" in market.channels:
        bars = to_bars(market)
        return Window.of(bars), bars.rows
    grid, rows = on_grid(market)
    return Window(Series(None, None, placed(market.prices, rows)), grid.slots.astype(np.int32)), rows  # type: ignore[arg-type]


def exp_of_bars(x: Float[Array, "time asset path"]) -> Float[Array, "time asset path"]:
    """With few paths, XLA vectorises the exponential ten times better as one flat loop."""
    if x.shape[-1] > 32:
        return jnp.exp(x)
    barrier = jax.lax.optimization_barrier
    return barrier(jnp.exp(barrier(barrier(x).ravel()))).reshape(x.shape)


def at_times(table: Float[Array, "slot asset"], clock: Clock) -> Float[Array, "time asset #path"]:
    """A lookup by time of day. Fused into the arithmetic that follows, it would stop that from being vectorised."""
    return jax.lax.optimization_barrier(jnp.asarray(table)[clock].swapaxes(1, 2))


def _where_seen(x: Float[Array, "*shape"], function: Callable[[Array], Array]) -> Float[Array, "*shape"]:
    """A function that NaN passes by, so that its gradient stays finite. NumPy arrays stay on the host."""
    if isinstance(x, np.ndarray):
        return function(x)
    return jnp.where(jnp.isnan(x), jnp.nan, function(jnp.nan_to_num(x)))


class MoveScale(NamedTuple):
    """`feature = return / size`."""

    size: Float[Array, "slot asset"]
    still: Float[Array, " asset"]
    """Generated returns smaller than this become zero, as prices move in ticks."""

    def encode(self, real: Float[Array, "*batch time asset"], slots: Int[Array, "*batch time"]) -> Array:
        return _where_seen(real, lambda x: x / self.size[slots])

    def decode(self, features: Float[Array, "time asset path"], clock: Clock) -> Float[Array, "time asset path"]:
        returns = features * at_times(self.size, clock)
        return jnp.where(jnp.abs(returns) < self.still[:, None], 0, returns)

    def converted(self, features: Float[Array, "time asset path"], clock: Clock, other: "MoveScale") -> Array:
        return _where_seen(features, lambda x: x * (self.size / other.size)[clock].swapaxes(1, 2))


class LevelScale(NamedTuple):
    """`feature = (log1p(volume / unit) - centre) / spread`. Plain values have no unit, and take no logarithm."""

    centre: Float[Array, "slot asset"]
    spread: Float[Array, " asset"]
    whole: Float[Array, " asset"]
    """1 where the real levels are whole numbers."""
    unit: Float[Array, " asset"] | None = None

    def encode(self, real: Float[Array, "*batch time asset"], slots: Int[Array, "*batch time"]) -> Array:
        """A constant level says nothing, and is missing throughout."""
        xp, varies = self.spread.__array_namespace__(), self.spread > 0

        def standardised(x: Array) -> Array:
            levels = x if self.unit is None else xp.log1p(x / self.unit)
            return (levels - self.centre[slots]) / xp.where(varies, self.spread, 1)

        return _where_seen(xp.where(varies, real, np.nan), standardised)

    def decode(
        self, features: Float[Array, "time asset path"], clock: Clock, shares: Float[Array, "asset #path"] | None = None
    ) -> Float[Array, "time asset path"]:
        """`shares` multiplies volumes."""
        levels = features * self.spread[:, None] + at_times(self.centre, clock)
        if self.unit is not None:
            unit = self.unit[:, None] if shares is None else self.unit[:, None] * shares
            levels = unit * jnp.maximum(exp_of_bars(levels) - 1, 0)
        return levels + self.whole[:, None] * jax.lax.stop_gradient(jnp.floor(levels + 0.5) - levels)

    def converted(self, features: Float[Array, "time asset path"], clock: Clock, other: "LevelScale") -> Array:
        shift = self.centre - other.centre
        if self.unit is not None and other.unit is not None:  # Exact for one unit, and else for large volumes.
            shift += jnp.log(self.unit / other.unit)
        varies = other.spread > 0
        unit = (varies / jnp.where(varies, other.spread, 1))[:, None]
        return _where_seen(features, lambda x: (x * self.spread[:, None] + shift[clock].swapaxes(1, 2)) * unit)


class Scaling(NamedTuple):
    """Each channel's map between real units and features, by time of day and asset."""

    returns: MoveScale | None
    volumes: LevelScale | None
    values: LevelScale | None

    def _channels(self, bars: Series | Block) -> list[tuple[Any, Any]]:
        return [(None if x is None else scale, x) for scale, x in zip(self, bars, strict=True)]

    def encode(self, real: Series, slots: Int[Array, "*batch time"]) -> Series:
        return Series(*(scale and scale.encode(x, slots) for scale, x in self._channels(real)))

    def decode(self, features: Block, clock: Clock, shares: Float[Array, "asset #path"] | None = None) -> Block:
        (moves, returns), *levels = self._channels(features)
        return Block(
            moves and moves.decode(returns, clock), *(own and own.decode(x, clock, shares) for own, x in levels)
        )

    def converted(self, features: Block, clock: Clock, other: "Scaling") -> Block:
        """The same bars in another model's features."""
        pairs = zip(self._channels(features), other, strict=True)
        return Block(*(scale and scale.converted(x, clock, theirs) for (scale, x), theirs in pairs))


def fit_scaling(real: Window, bars_per_day: int, transform: Transform, ticks: bool, idles: bool = False) -> Scaling:
    """Fit one of three feature transforms.

    "seasonal" divides returns by their mean size at that time of day, and removes the levels' daily curve.
    "standard" gives both a standard deviation of 1. "range" does so for returns, and maps levels to [-1, 1].
    For `ticks` and `idles`, see `Method`.
    """
    (returns, volumes, values), slots = jax.tree.map(np.asarray, real)
    flat = np.ones((bars_per_day, 1))

    def of_moves(sizes: Float[np.ndarray, "time asset"]) -> MoveScale:
        size: Any = _volatility_profile(sizes, slots) if transform == "seasonal" else flat * _mean(sizes**2) ** 0.5
        traded = np.where(volumes == 0, np.nan, sizes) if idles and volumes is not None else sizes
        still: Any = np.array([_half_tick(column) if ticks else 0.0 for column in traded.T])
        return MoveScale(size, still)

    def of_levels(levels: Float[np.ndarray, "time asset"], logarithm: bool) -> LevelScale:
        whole, unit = ~(levels % 1 > 0).any(0), None
        if logarithm:  # log1p treats one unit as small, which a whole Bitcoin is not.
            unit = np.where(whole, 1, 0.01 * np.exp(_mean(np.log(np.where(levels > 0, levels, np.nan)))))
            # Where many bars have no trade, a small unit would leave a chasm in the logs that models fill wildly.
            thin = _mean(np.where(np.isnan(levels), np.nan, levels == 0)) > THIN_SHARE
            unit = np.where(thin, np.maximum(_mean(levels), unit), unit)
            levels = np.log1p(levels / unit)
        if transform == "range":
            low, high = (np.nan_to_num(extreme.reduce(levels)) for extreme in (np.fmin, np.fmax))
            centre, spread = flat * (high + low) / 2, (high - low) / 2
        else:
            centre = _level_profile(levels, slots) if transform == "seasonal" else flat * _mean(levels)
            spread = np.sqrt(_mean((levels - centre[slots]) ** 2))
        return LevelScale(centre, np.where(spread > 1e-6 * np.abs(centre).max(0), spread, 0), whole, unit)  # type: ignore[arg-type]

    scaling = Scaling(
        None if returns is None else of_moves(np.abs(returns)),
        None if volumes is None else of_levels(volumes, True),
        None if values is None else of_levels(values, False),
    )
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), scaling)


def _half_tick(sizes: Float[np.ndarray, " time"]) -> float:
    """If a share p of returns is zero, about 2p more are one tick, so the 2p quantile is a tick."""
    sizes = sizes[np.isfinite(sizes)]
    zeros = (sizes == 0).sum() / max(len(sizes), 1)
    return float(np.quantile(sizes, min(2 * zeros, (1 + zeros) / 2)) / 2) if zeros else 0.0


def _by_day(
    values: Float[np.ndarray, "time asset"], slots: Int[np.ndarray, " time"]
) -> Float[np.ndarray, "day slot asset"]:
    days = days_of(slots)
    table = np.full((days[-1] + 1, slots.max() + 1, values.shape[1]), np.nan, np.float32)
    table[days, slots] = values
    return table


def _volatility_profile(
    sizes: Float[np.ndarray, "time asset"], slots: Int[np.ndarray, " time"]
) -> Float[np.ndarray, "slot asset"]:
    table = _by_day(sizes, slots)
    shape = np.ones(table.shape[1:])
    if table.shape[1] > 1:
        # Measuring each day against its own level stops a few wild days from setting the curve.
        for _ in range(2):
            level = _mean(table / shape, 1)[:, None]
            relative = table / np.where(level > 0, level, np.nan)
            common = np.maximum(_curve(_across_assets(relative), 9, 1.0), 0.05)
            shape = common * np.maximum(_curve(relative / common, 31, 1.0), 0.05)
    return shape * _mean(sizes / shape[slots])


def _level_profile(
    levels: Float[np.ndarray, "time asset"], slots: Int[np.ndarray, " time"]
) -> Float[np.ndarray, "slot asset"]:
    table = _by_day(levels, slots)
    shape = np.zeros(table.shape[1:])
    if table.shape[1] > 1:
        for _ in range(2):
            relative = table - _mean(table - shape, 1)[:, None]
            common = _curve(_across_assets(relative), 9, 0.0)
            shape = common + _curve(relative - common, 31, 0.0)
    return shape + _mean(levels - shape[slots])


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
