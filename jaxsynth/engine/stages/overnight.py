"""Overnight moves, which are modelled apart from the bars of the day and put back into every model's paths.

A move is the asset's usual overnight size, times a power of its recent volatility, times a correlated
shock whose own scale is random: once for the market and once for the asset, as earnings are. After a weekend or a
holiday it is larger, by a factor that all assets share.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int
from scipy.signal import lfilter

from jaxsynth.market.bars import Bars
from jaxsynth.market.session import Session
from jaxsynth.noise import ENGINE_STREAM, Noise
from jaxsynth.stats.correlation import mixing, pairwise
from jaxsynth.stats.series import mean
from jaxsynth.stats.sliding import Step, filled_out, over_windows

_PRIOR_NIGHTS = 20
_LARGEST_MOVE = 40.0
"""In units of `Overnight.size`, which is below the mean absolute move. It leaves room for the worst earnings."""
_NIGHT_HOURS, _IDLE_HOUR = 18, 0.15
"""News comes at one rate for so many hours of a closure, and at this share of it afterwards."""


class Overnight(NamedTuple):
    size: Float[Array, " asset"]
    mixing: Float[Array, "asset asset"]
    market_tail: Float[Array, ""]
    """The spread of the log scale of the shock that all assets share."""
    own_tail: Float[Array, ""]
    """The same, for each asset's own."""
    weekend: Float[Array, ""] | None = None
    """The factor on a move across a weekend or a holiday. Without one, all closures are alike."""


def night_context(bars_per_day: int) -> int:
    """The bars of history that set the size of the first night."""
    return 3 * max(bars_per_day, 10)


def _decay(bars_per_day: int) -> float:
    """Recent volatility is that of about the last day."""
    return 1 - 1 / max(bars_per_day, 10)


def _response(volatility: Float[Array, "..."]) -> Float[Array, "..."]:
    """How overnight moves grow with recent volatility: to the power 3/4, by square roots because they are faster."""
    return jnp.sqrt(volatility * jnp.sqrt(volatility))


def recent_volatility(
    returns: Float[Array, "time asset"],
    ends: Int[Array, " origin"],
    bars_per_day: int,
    before: Float[Array, " asset"] | None = None,
) -> Float[Array, "origin asset"]:
    """The moving average of absolute standardised returns, over half as many bars as are given, up to each end.

    It goes on from `before`, if that is known.
    """

    def step_of(bar: Float[Array, " asset"]) -> Step:
        rate = (1 - _decay(bars_per_day)) * jnp.isfinite(bar)
        return Step(rate, rate * jnp.abs(jnp.nan_to_num(bar)))

    steps = over_windows(step_of, returns, ends - len(returns) // 2)
    return filled_out(steps.push, steps.rate, 1.0) if before is None else steps(before)


def _news(hours: float) -> float:
    """The size of the move across a closure of so many hours, beside that of a stock's night, before any data."""
    return float(np.sqrt((min(hours, _NIGHT_HOURS) + _IDLE_HOUR * max(hours - _NIGHT_HOURS, 0)) / _NIGHT_HOURS))


def _weekend_factor(
    sizes: Float[np.ndarray, "night asset"], weekends: Bool[np.ndarray, " night"], prior: float
) -> float:
    """How much larger the moves across weekends are. The further the prior is from 1, the less it is trusted."""
    means = mean(sizes, 1)
    long, short = (means[chosen & (means > 0)] for chosen in (weekends, ~weekends))
    if not len(long) or not len(short):
        return prior
    noise, doubt = 0.5 / len(long) + 0.5 / len(short), (0.1 + 0.8 * np.log(prior)) ** 2
    return float(prior * (long.mean() / short.mean() / prior) ** (doubt / (doubt + noise)))


def fit_overnight(
    bars: Bars,
    returns: Float[np.ndarray, "time asset"],
    scale: Float[np.ndarray, "slot asset"],
    session: Session,
    mean_size: float | None,
) -> Overnight:
    """Fit to real moves, given the standardised `returns` and their `scale`. See `Method.mean_size`.

    Nights are few, so every estimate leans on the other assets and on the day's own bars.
    """
    filtered = [
        lfilter([1], [1, -_decay(len(scale))], x, axis=0)[np.flatnonzero(bars.opens) - 1]
        for x in (np.abs(np.nan_to_num(returns)), np.isfinite(returns))
    ]
    day = np.sqrt((scale**2).sum(0))
    shocks = bars.overnight / day / np.asarray(_response((filtered[0] + 1) / (filtered[1] + 1)))
    weekends, closes_daily = bars.closures[bars.opens] > 1, session.hours_closed(1) > 0
    night, weekend = (_news(session.hours_closed(days)) for days in (1 if closes_daily else 3, 3))
    factor = _weekend_factor(np.abs(shocks), weekends, weekend / night) if closes_daily else 1.0
    shocks[weekends] /= factor
    seen = np.isfinite(shocks)
    sizes = np.abs(np.nan_to_num(shocks))
    pooled = (sizes.sum() + 0.5 * night**2) / (seen.sum() + 1)
    size = (sizes.sum(0) + _PRIOR_NIGHTS * pooled) / (seen.sum(0) + _PRIOR_NIGHTS)
    sizes /= size

    # A normal whose log scale has variance v has E[x^2] / E[|x|]^2 = (pi / 2) exp(v).
    square = (np.minimum(sizes, 12) ** 2).sum() + _PRIOR_NIGHTS * 2.2
    variance = np.clip(np.log(square / (seen.sum() + _PRIOR_NIGHTS) / (np.pi / 2)), 0, 0.8)
    # Signs give a correlation that earnings do not swamp.
    observed = np.sin(np.pi / 2 * pairwise(np.sign(shocks))) if len(shocks) else np.full((len(day),) * 2, np.nan)
    prior = pairwise(np.clip(returns[:: max(len(returns) // 50_000, 1)], -5, 5))
    known = np.isfinite(observed + prior) & ~np.eye(len(day), dtype=bool)
    if known.any():
        prior += (1 - prior) * (observed - prior)[known].mean() / max(1 - prior[known].mean(), 1e-3)
    weight = len(shocks) / (len(shocks) + 10 * _PRIOR_NIGHTS)
    correlation = np.where(known, weight * observed + (1 - weight) * prior, prior)
    size = size * day / np.sqrt(2 / np.pi) / np.exp(variance / 2)
    if mean_size is not None:
        size *= np.asarray(_response(mean(np.abs(returns)) / mean_size))
    tail = np.sqrt(variance / 2)
    return Overnight(*(jnp.asarray(x, jnp.float32) for x in (size, mixing(correlation), tail, tail, factor)))


def updated_volatility(
    volatility: Float[Array, "asset path"], returns: Float[Array, "time asset path"], bars_per_day: int
) -> Float[Array, "asset path"]:
    """`recent_volatility` after one more block."""
    return volatility + (1 - _decay(bars_per_day) ** len(returns)) * (jnp.abs(returns).mean(0) - volatility)


def numbered_nights(closures: Int[np.ndarray, "time #path"], segment: int) -> Int[np.ndarray, "time #path"]:
    """0, or at an open its number from 1 within its segment, negative after a weekend or a holiday.

    The nights of a segment are drawn together.
    """
    opens = (closures > 0).reshape(-1, segment, closures.shape[1])
    numbers = (opens * np.cumsum(opens, 1, np.int32)).reshape(closures.shape)
    return np.where(closures > 1, np.negative(numbers), numbers)


def closure_factors(overnight: Overnight, nights: Int[Array, "time #path"]) -> Float[Array, "time 1 #path"]:
    """What each bar's overnight move is multiplied by: `weekend`, or 1."""
    return jnp.where(nights[:, None] < 0, 1.0 if overnight.weekend is None else overnight.weekend, 1.0)


def draw_nights(overnight: Overnight, noise: Noise, nights: int) -> Float[Array, "night asset path"]:
    """The coming overnight moves, were volatility as usual."""
    shock, own = noise.normals(ENGINE_STREAM, (nights, len(overnight.size)))
    market = noise.normals(ENGINE_STREAM + 1, (nights, 1))[0]
    moves = jnp.exp(overnight.market_tail * market + overnight.own_tail * own) * (overnight.mixing @ shock)
    # A program of one block would otherwise reorder this product with the next, and round it differently.
    return lax.optimization_barrier(overnight.size[:, None] * jnp.clip(moves, -_LARGEST_MOVE, _LARGEST_MOVE))


def overnight_covariance(overnight: Overnight, volatility: Float[Array, " asset"]) -> Float[Array, "asset asset"]:
    """Of the next overnight move, at this recent volatility."""
    size = overnight.size * _response(volatility)
    scales = jnp.exp(2 * overnight.market_tail**2 + overnight.own_tail**2 * (1 + jnp.eye(len(size))))
    return size[:, None] * size * scales * (overnight.mixing @ overnight.mixing.T)


def overnight_moves(
    overnight: Overnight,
    returns: Float[Array, "time asset path"],
    shocks: Float[Array, "night asset path"],
    volatility: Float[Array, "asset path"],
    nights: Int[Array, "time #path"],
) -> Float[Array, "time asset path"]:
    """Put the moves into a block. `nights` is from `numbered_nights`."""
    moves = lax.optimization_barrier(shocks * _response(volatility))
    # Nights are few, and arithmetic on masks vectorises where a gather does not.
    numbers = jnp.arange(len(shocks) + 1)[:, None, None, None]
    masks = lax.optimization_barrier((jnp.abs(nights)[:, None] == numbers) * closure_factors(overnight, nights))
    return sum((mask * move for mask, move in zip(masks[1:], moves, strict=True)), masks[0] * returns)
