"""The parameters of comets-sv: as they are saved, and as sampling reads them."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxsynth.models.volatility.forecast import of_values_alone
from jaxsynth.protocol import Saved

ByAsset = Float[Array, "asset 1"]


class Thin(NamedTuple):
    """How volumes get a mass at zero. An asset that nearly always trades has values that change nothing."""

    floor: Float[Array, "slot asset"]
    """The level that stands for no volume."""
    shift: Float[Array, "slot asset"]
    stretch: Float[Array, " asset"]
    """These two map a level to its height above the floor."""
    lowest: Float[Array, " asset"]
    """The least such height: 0 for a thin asset."""
    traded_move: Float[Array, " asset"]
    idle_move: Float[Array, " asset"]
    """The mean size of a return in bars with a trade and without one, over that in all bars."""


class Swings(NamedTuple):
    """What the market's slow swings do. See `swings`."""

    spell: Float[Array, "2 asset"]
    """The loadings of log volatility, and of volumes, on the spell."""
    storm: Float[Array, ""]
    """That of log volatility on the storms' strength."""
    days_apart: Float[Array, ""]
    """The mean time between storms."""
    volume_slope: Float[Array, " asset"]
    stress_slope: Float[Array, ""]
    """How volumes in a storm, and stress, follow log volatility."""


class Measured(NamedTuple):
    """What the generator takes from the data, and calibration adjusts. Pairs are for returns, then levels.

    A part that is None does nothing, and costs nothing.
    """

    bar_mixing: Float[Array, "2 asset asset"]
    patch_mixing: Float[Array, "2 asset asset"]
    level_spread: Float[Array, " asset"]
    weather: Float[Array, ""] | None = None
    """The size of a market-wide shock to each patch, which revision 1 had in the place of `swings`."""
    carry_over: Float[Array, "lead bar"] | None = None
    """How much of each of `carry.leads` is left at each bar of a patch."""
    roughness: Float[Array, " slot"] | None = None
    """The factor on the levels' noise at each time of day."""
    can_fall: Float[Array, " asset"] | None = None
    """1 for an asset that takes part in market-wide falls, and otherwise 0."""
    thin: Thin | None = None
    swings: Swings | None = None


class Gains(NamedTuple):
    """How a bar answers to its own noise, beside what the network adds."""

    volatility_to_size: ByAsset
    volatility_to_pulse: ByAsset
    level_to_network: ByAsset
    level_to_size: ByAsset
    level_to_pulse: ByAsset


class Loadings(NamedTuple):
    """How a whole patch answers to the noise that its bars share."""

    volatility_bias: ByAsset
    volatility_to_news: ByAsset
    level_bias: ByAsset
    level_to_news: ByAsset
    level_to_flow: ByAsset
    level_to_burst: ByAsset


class Bursts(NamedTuple):
    """How the whole market answers to a bar's burst, and to a patch's mood."""

    stress_to_burst: Float[Array, ""]
    stress_to_mood: Float[Array, ""]
    volatility_to_burst: Float[Array, ""]


class Shape(NamedTuple):
    """How bars depart from a normal distribution. With zeros they do not."""

    fall: ByAsset
    """The return's loading on market-wide falls."""
    dip: ByAsset
    rise: ByAsset
    spike: ByAsset
    """What is added to the slope of the level's noise where that is low, high, and very high."""
    tied: ByAsset
    """How much of the return's size is taken out of that noise first: a block trade need not move the price."""
    signed: ByAsset
    """The level's loading on the return: falls are busier than rises."""
    after: ByAsset
    """Its loading on the size of the return before."""


class Temper(NamedTuple):
    """How a patch answers to its circumstances: loadings on the market's, and then on the asset's own."""

    stress: Float[Array, " shared"]
    rough: Float[Array, " driver"]
    shared: Float[Array, " driver"]
    """For the log scale of the levels' noise, and of the part of it that all assets share."""
    lasting: Float[Array, " driver"]
    """For the share of that noise which is still there a bar later."""


SHARED_DRIVERS, DRIVERS = 6, 10


class Timing(NamedTuple):
    """Factors on the loadings on news and flow."""

    volatility: Float[Array, " slot"]
    level: Float[Array, " slot"]
    """These two are by the time at which a patch begins."""
    ramp: Float[Array, " bar"]
    """News reaches the level gradually, so that it does not jump where patches meet."""
    carried: Float[Array, ""]
    """The factor on `Measured.carry_over`."""


class Network(NamedTuple):
    """What makes a patch's bars at unit level. Each convolution is a matrix over the patch."""

    shock_mixing: Float[Array, "asset asset"]
    pulse_mixing: Float[Array, "asset asset"]
    beta: ByAsset
    """Of each asset's shock, on the mean shock."""
    explained: ByAsset
    """The share of its variance that the mean shock explains."""
    first: Float[Array, "hidden inputs"]
    embedding: Float[Array, "hidden asset"]
    second: Float[Array, "inputs hidden"]
    skip: Float[Array, "inputs inputs"]
    gains: Gains


class Coefficients(NamedTuple):
    """The generator's parameters as dense arrays. They do not depend on its input, so sampling makes them once."""

    network: Network
    loadings: Loadings
    bursts: Bursts
    shape: Shape
    timing: Timing
    measured: Measured
    temper: Temper | None
    """None if a patch is one bar, which has no temper to measure."""
    news_mixing: Float[Array, "asset asset"]
    flow_mixing: Float[Array, "asset asset"]
    news_skew: Float[Array, ""]
    flow_skew: Float[Array, ""]


class Params(NamedTuple):
    """The first three hold the variables of their Flax modules."""

    forecast: PyTree
    generator: PyTree | None
    critic: PyTree | None
    measured: Measured | None


class Packed(NamedTuple):
    """What `advance` reads."""

    forecast: PyTree
    coefficients: Coefficients
    faster: Any
    """The network as a faster backend reads it: `Rounded`, or the fused kernel's `Operands`."""


def from_revision_1(saved: Saved) -> Saved:
    """It kept `Measured` among the generator's variables, and plain values beside returns that meant nothing.

    It had no `Shape`, no `Temper` and less `Timing`, which zeros stand for. Its critic judged each patch by its own
    forecast.
    """
    params, assets = dict(saved.params), saved.layout.assets
    if "generator" in params:
        measured = dict(params["generator"]["fixed"])
        measured["level_spread"] = measured.pop("volume_spread")
        sizes = {"timing": 3, "shape": len(Shape._fields), "shape_by_asset": (assets, len(Shape._fields))}
        sizes |= {"temper": (3, DRIVERS), "stress": SHARED_DRIVERS}
        learned = params["generator"]["params"] | {name: np.zeros(size, np.float32) for name, size in sizes.items()}
        params |= {"generator": {"params": learned}, "measured": measured}
    if saved.layout.values:
        critic = dict(params["critic"]["params"])
        # The first two layers read three inputs for each bar, of which the value was the last.
        critic |= {name: {**critic[name], "kernel": critic[name]["kernel"][2::3]} for name in ("Dense_0", "Dense_1")}
        critic["correlation"] = critic["correlation"][assets:, assets:] * 0.5**0.5
        params |= {"forecast": of_values_alone(params["forecast"]), "critic": {"params": critic}}
    return saved._replace(options={**saved.options, "rollout": 1}, params=params)
