"""What the network's levels still lack: a learned marginal, the temper of their patch, and bars without a trade."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.nn import relu
from jaxtyping import Array, Float

from jaxsynth.market.features import Clock, at_times
from jaxsynth.models.comets_sv.parameters import Coefficients, Thin
from jaxsynth.models.comets_sv.texture import MEAN_SIZE, Texture
from jaxsynth.models.nn.layers import reshaped
from jaxsynth.models.volatility.forecast import Outlook

Bars = Float[Array, "bar asset path"]


def loaded(loadings: Float[Array, " driver"], drivers: list[Array]) -> Array:
    return sum((weight * x for weight, x in zip(loadings, drivers, strict=False)), jnp.zeros(()))


def drivers_of(outlook: Outlook, day: Array, mood: Array, news: Array, flow: Array) -> list[Array]:
    """A patch's circumstances, each within 2 of zero. `day` is the share of the day that has passed."""
    size, level = (jnp.zeros_like(news[:1]) if x is None else x for x in outlook[:2])
    stress = 0 * mood if outlook.stress is None else outlook.stress
    found = 2 * stress, mood / 2, news.mean(0), size.mean(0), size, level, news / 2, flow / 2
    return [jnp.exp(-6 * day), day**4, *(x * lax.rsqrt(1 + x**2 / 4) for x in found)]


def _sizes(made: Texture, coefficients: Coefficients) -> Bars:
    """Of the returns, about their mean, in the units of the levels."""
    return coefficients.measured.level_spread[:, None] * (jnp.abs(made.returns) - MEAN_SIZE)


def _spiked(made: Texture, coefficients: Coefficients) -> Bars:
    """The marginal is made of straight pieces, which meet one spread below zero, and one and two above it."""
    shape, spread = coefficients.shape, coefficients.measured.level_spread[:, None]
    own = made.levels - shape.tied * _sizes(made, coefficients)
    levels = made.levels + shape.rise * relu(own - spread) + shape.spike * relu(own - 2 * spread)
    levels -= shape.dip * relu(-own - spread)
    # Whether a bar trades must not depend on its sign.
    return levels + shape.signed * spread * made.returns if coefficients.measured.thin is None else levels


def shaped(made: Texture, coefficients: Coefficients, drivers: list[Array]) -> Bars:
    """The levels, with their marginal and their temper. Busy hours are smoother, since more trades make up each bar.

    Temper leaves a patch's mean as it is, since a rollout would magnify any part of it that depends on the forecast.
    """
    if coefficients.temper is None:
        return _spiked(made, coefficients)
    rough, shared, lasting = (loaded(loadings, drivers) for loadings in coefficients.temper[1:])
    rough, shared, lasting = lax.optimization_barrier((jnp.exp(rough), jnp.exp(shared), lasting))
    common, bars = made.levels.mean(1, keepdims=True), len(made.levels)

    def now(made: Texture) -> Bars:
        return (rough - 1) * _spiked(made, coefficients) + (shared - rough) * common

    def a_bar_later(made: Texture) -> Bars:
        return lasting * made.levels + coefficients.shape.after * _sizes(made, coefficients)

    def in_two_passes(made: Texture) -> Bars:
        """A GPU would rather compute a value twice than store it."""
        copy = lax.optimization_barrier(made)
        mean = (now(copy) + (np.arange(bars) < bars - 1)[:, None, None] * a_bar_later(copy)).mean(0)
        earlier = a_bar_later(Texture(*(x[:-1] for x in made)))
        return now(made) + jnp.pad(earlier, [(1, 0), (0, 0), (0, 0)]) - lax.optimization_barrier(mean)

    def by_products(made: Texture) -> Bars:
        """A CPU cannot vectorise the padding."""
        centring = np.eye(bars, dtype=np.float32) - 1 / bars
        first, second = (reshaped(part(made), bars, -1) for part in (now, a_bar_later))
        return reshaped(centring @ first + (centring @ np.eye(bars, k=-1)) @ second, *made.levels.shape)

    return _spiked(made, coefficients) + lax.platform_dependent(made, cpu=by_products, default=in_two_passes)


def thinned(thin: Thin, returns: Bars, levels: Bars, forecast: Array, clock: Clock) -> tuple[Bars, Bars]:
    """Levels are stretched, and a bar that then lies below no volume has no trade.

    A forecast far from the usual is not stretched, or it would feed on itself.
    """
    floor, far = at_times(thin.floor, clock), forecast - jnp.clip(forecast, -0.25, 0.25)
    above = at_times(thin.shift, clock) + thin.stretch[:, None] * (levels - far) + far
    above = jnp.maximum(above, thin.lowest[:, None])
    return returns * jnp.where(above > 0, thin.traded_move[:, None], thin.idle_move[:, None]), floor + above
