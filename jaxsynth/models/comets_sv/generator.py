"""The generator: from noise to a patch of bars around the forecast.

A return is a volatility times a correlated shock whose sign nothing else depends on, plus a share of a market-wide fall
whose mean is zero. So returns have no drift and no autocorrelation, and are full-rank, whatever the weights.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxsynth.market.features import Block, Clock
from jaxsynth.models.comets_sv.parameters import (
    DRIVERS,
    SHARED_DRIVERS,
    Bursts,
    Coefficients,
    Gains,
    Loadings,
    Measured,
    Network,
    Shape,
    Temper,
    Timing,
)
from jaxsynth.models.comets_sv.shaping import drivers_of, loaded, shaped, thinned
from jaxsynth.models.comets_sv.texture import MEAN_SIZE, Texture, convolution_matrix, texture
from jaxsynth.models.nn.layers import TimeEmbedding
from jaxsynth.models.volatility.forecast import Outlook
from jaxsynth.noise import Noise
from jaxsynth.protocol import Layout

HIDDEN = 64
"""Hidden units in a patch: bars times channels."""
FALL_SPREAD = 0.7
"""That of the logarithm of a market-wide fall."""

Draw = Callable[[Noise, Float[Array, "bar path"]], Texture]
"""`texture`, or a faster form of it."""


class Setting(NamedTuple):
    """What a patch is drawn around."""

    outlook: Outlook
    leads: Float[Array, "lead asset path"] | None
    """How far the latest levels lie from the forecast. See `carry.leads`."""
    clock: Clock


def generate(
    layout: Layout, coefficients: Coefficients, setting: Setting, noise: Noise, draw: Draw | None = None
) -> Block:
    """One patch for each path."""
    network, loadings, bursts, shape, timing, measured = coefficients[:6]
    outlook, leads, clock = setting

    def skewed(mixing: Array, skew: Array, z: Float[Array, "asset path"]) -> Float[Array, "asset path"]:
        z = mixing @ z
        return z + skew * (jnp.abs(z) - MEAN_SIZE)

    # News moves a whole patch's volatility and volume, by more at some times of day.
    for_news, for_flow = noise.normals(1, (layout.assets,))
    news = skewed(coefficients.news_mixing, coefficients.news_skew, for_news)
    flow = skewed(coefficients.flow_mixing, coefficients.flow_skew, for_flow)
    weather = offset = jnp.zeros(())
    if measured.weather is not None:
        weather, offset = measured.weather * noise.normals(3, ())[0], measured.weather**2 / 2
    # Bursts hit every asset in the same bar, and make them move together.
    burst, moods = noise.normals(2, (len(clock),))
    drivers = drivers_of(outlook, clock[0] / layout.bars_per_day, moods[0], news, flow)
    stress = bursts.stress_to_mood * moods[0] + (0 if outlook.stress is None else outlook.stress)
    if coefficients.temper is not None:
        stress += loaded(coefficients.temper.stress, drivers)
    made = (draw or partial(texture, network, None))(noise, jnp.exp(stress + bursts.stress_to_burst * burst))
    returns, levels = made.returns, shaped(made, coefficients, drivers)

    # The barriers keep what is the same for a whole patch out of the loops over its bars.
    size = jnp.zeros(())
    if outlook.size is not None:
        size = loadings.volatility_bias + timing.volatility[clock[0]] * loadings.volatility_to_news * news
        size, bursting = lax.optimization_barrier(
            (jnp.exp(size + outlook.size + weather - offset), jnp.exp(bursts.volatility_to_burst * burst))
        )
        returns *= size * bursting[:, None]
    if outlook.level is not None:
        surprise = timing.level[clock[0]] * (loadings.level_to_news * news + loadings.level_to_flow * flow) + weather
        surprise, level = lax.optimization_barrier((surprise, outlook.level + loadings.level_bias))
        if measured.roughness is not None:
            levels *= lax.optimization_barrier(measured.roughness[clock])[:, None]
        if measured.carry_over is not None and leads is not None:
            weights, leads = lax.optimization_barrier((timing.carried * measured.carry_over[..., None, None], leads))
            levels += sum(weight * lead for weight, lead in zip(weights, leads, strict=True))
        levels += level + timing.ramp[:, None, None] * surprise + loadings.level_to_burst * burst[:, None]
        if measured.thin is not None:
            returns, levels = thinned(measured.thin, returns, levels, outlook.level, clock)
    if measured.can_fall is not None:
        fall = 1 - jnp.exp(FALL_SPREAD * burst - FALL_SPREAD**2 / 2)
        returns += measured.can_fall[:, None] * shape.fall * size * fall[:, None]
    return lax.platform_dependent(layout.block(returns, levels), cpu=lax.optimization_barrier, default=lambda x: x)


class Generator(nn.Module):
    """Weights are shared across assets but for embeddings, loadings and correlations."""

    layout: Layout
    patch: int

    def __call__(self, measured: Measured, outlook: Outlook, noise: Noise, slots: Int[Array, " #path"]) -> Block:
        """One patch from each of these times of day."""
        clock = (slots + jnp.arange(self.patch)[:, None]) % self.layout.bars_per_day
        return generate(self.layout, self.coefficients(measured), Setting(outlook, None, clock), noise)

    @nn.compact
    def coefficients(self, measured: Measured) -> Coefficients:
        assets, width = self.layout.assets, max(HIDDEN // self.patch, 2)

        def around(name: str, start: Any, *shape: int) -> Array:
            return jnp.asarray(start) + self.param(name, nn.initializers.zeros, shape)

        def by_asset(name: str, **starts: float) -> dict[str, Float[Array, "asset 1"]]:
            """Those that add to a level are in units of its spread."""
            count = len(starts)
            table = around(name, list(starts.values()), count) + around(f"{name}_by_asset", 0, assets, count)
            units = (measured.level_spread if part.startswith("level") else 1 for part in starts)
            return {part: (x * unit)[:, None] for part, x, unit in zip(starts, table.T, units, strict=True)}

        def convolution(name: str, spread: float, inputs: int, outputs: int) -> Array:
            kernel = self.param(name, nn.initializers.normal(spread), (self.patch, inputs, outputs))
            return convolution_matrix(kernel * (0.5 / (0.5 + np.arange(self.patch)))[:, None, None] ** 0.7)

        def mixings(name: str, start: Float[Array, "2 asset asset"]) -> Float[Array, "2 asset asset"]:
            rows = start + around(name, 0, 2, assets, assets) * min(0.5, 2 / assets**0.5)
            return rows / jnp.linalg.norm(rows, axis=-1, keepdims=True)

        bias = self.param("bias", nn.initializers.normal(0.7), (width,)) + around("embedding", 0, assets, width)
        time = TimeEmbedding(self.layout, 2, name="time")(jnp.arange(self.layout.bars_per_day))
        shock_mixing, pulse_mixing = mixings("bar_mixing", measured.bar_mixing)
        market = shock_mixing.mean(0)
        covariance, variance = (shock_mixing * market).sum(1, keepdims=True), (market**2).sum() + 1e-6
        network = Network(
            shock_mixing=shock_mixing,
            pulse_mixing=pulse_mixing,
            beta=covariance / variance,
            explained=covariance**2 / variance,
            first=convolution("first", 0.7, 2, width),
            embedding=jnp.repeat(bias.T, self.patch, 0),
            second=convolution("second", 0.05, width, 2) * (4 / width) ** 0.5,
            skip=convolution("skip", 0.02, 2, 2),
            gains=Gains(**by_asset("gains", **_FIRST_GAINS)),
        )
        news_mixing, flow_mixing = mixings("patch_mixing", measured.patch_mixing)
        news_skew, flow_skew = around("skew", 0.2, 2)
        slope, bend, carried = 3 * around("timing", 0, 3)
        place = (2 * np.arange(self.patch) + 1) / self.patch - 1
        volatility_by_time, level_by_time = jnp.exp(0.3 * time).T
        timing = Timing(volatility_by_time, level_by_time, 1 + slope * place + bend * place**2, 1 + carried)
        shape = Shape(**by_asset("shape", **dict.fromkeys(Shape._fields, 0)))
        loadings, bursts = Loadings(**by_asset("loadings", **_FIRST_LOADINGS)), Bursts(*around("burst", 0.1, 3))
        temper = Temper(around("stress", 0, SHARED_DRIVERS), *around("temper", 0, 3, DRIVERS))
        shared = news_mixing, flow_mixing, news_skew, flow_skew
        return Coefficients(
            network, loadings, bursts, shape, timing, measured, temper if self.patch > 1 else None, *shared
        )


_FIRST_GAINS = dict(zip(Gains._fields, (0, 0.1, 1, 0.4, 0.8), strict=True))
_FIRST_LOADINGS = dict(zip(Loadings._fields, (0.15, 0.15, 0, 0.2, 0.2, 0.05), strict=True))
