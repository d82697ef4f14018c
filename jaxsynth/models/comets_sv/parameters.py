"""The parameters of comets-sv: as they are saved, and as sampling reads them."""

from typing import Any, NamedTuple

from jaxtyping import Array, Float, PyTree

from jaxsynth.models.volatility.forecast import of_values_alone
from jaxsynth.protocol import Saved

ByAsset = Float[Array, "asset 1"]


class Measured(NamedTuple):
    """What the generator takes from the data, and calibration adjusts. Pairs are for returns, then levels."""

    bar_mixing: Float[Array, "2 asset asset"]
    patch_mixing: Float[Array, "2 asset asset"]
    level_spread: Float[Array, " asset"]
    weather: Float[Array, ""]
    """The size of the market-wide shock that calibration adds."""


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
    news_mixing: Float[Array, "asset asset"]
    flow_mixing: Float[Array, "asset asset"]
    news_skew: Float[Array, ""]
    flow_skew: Float[Array, ""]
    loadings: Loadings
    volatility_by_time: Float[Array, " slot"]
    """Factors on the loadings on news and flow."""
    level_by_time: Float[Array, " slot"]
    weather: Float[Array, ""]
    bursts: Bursts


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
    """It kept `Measured` among the generator's variables, and plain values beside returns that meant nothing."""
    params, assets = dict(saved.params), saved.layout.assets
    if "generator" in params:
        measured = dict(params["generator"]["fixed"])
        measured["level_spread"] = measured.pop("volume_spread")
        params |= {"generator": {"params": params["generator"]["params"]}, "measured": measured}
    if saved.layout.values:
        critic = dict(params["critic"]["params"])
        # The first two layers read three inputs for each bar, of which the value was the last.
        critic |= {name: {**critic[name], "kernel": critic[name]["kernel"][2::3]} for name in ("Dense_0", "Dense_1")}
        critic["correlation"] = critic["correlation"][assets:, assets:] * 0.5**0.5
        params |= {"forecast": of_values_alone(params["forecast"]), "critic": {"params": critic}}
    return saved._replace(params=params)
