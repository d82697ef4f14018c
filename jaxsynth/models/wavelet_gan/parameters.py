"""The records that the wavelet GAN saves, trains with, and carries along a path."""

from typing import NamedTuple

import optax
from jaxtyping import Array, Float, Int, PyTree

from jaxsynth.market.features import Window
from jaxsynth.models.volatility.levels import Levels
from jaxsynth.models.volatility.memory import Memory
from jaxsynth.models.wavelet_gan import head


class Params(NamedTuple):
    generator: PyTree
    """The variables of the generator, with the head's parameters among them."""
    forecast: PyTree
    joint: head.Joint
    levels: Levels
    drift: Float[Array, " asset"]
    """The mean of the point estimates, which the published losses' rollouts take out."""


class Carry(NamedTuple):
    candles: Float[Array, "candle asset path"]
    previous: Float[Array, "time asset path"]
    memory: Memory


class Data(NamedTuple):
    real: Window
    memory: Memory
    sizes: Float[Array, "asset patch"]
    """The forecast of log volatility before each patch."""
    forecast: PyTree
    joint: head.Joint
    training: Int[Array, "example 2"]
    """Where a future starts, and its asset."""
    validation: Int[Array, "held 2"]


class Batch(NamedTuple):
    bars: Float[Array, "batch time"]
    """The candles, and then the horizon."""
    sizes: Float[Array, " batch"]


class State(NamedTuple):
    generator: PyTree
    statistics: PyTree
    critic: PyTree
    optimiser: optax.OptState
