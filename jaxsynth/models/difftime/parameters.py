"""The parameters of a diffusion, with or without a guide."""

from typing import NamedTuple

from jaxtyping import Array, Float, PyTree

from jaxsynth.market.features import Scaling
from jaxsynth.models.difftime.colour import Colour
from jaxsynth.models.volatility.levels import Levels


class Tried(NamedTuple):
    """The errors on held-out windows at each weight that was tried."""

    weight: Float[Array, " trial"]
    correlation: Float[Array, " trial"]
    tails: Float[Array, " trial"]
    autocorrelation: Float[Array, " trial"]


class Guide(NamedTuple):
    gan: PyTree
    """From the GAN's `for_judging`."""
    own_scaling: Scaling
    scaling: Scaling
    """The GAN's."""
    weight: Float[Array, ""]
    unit: Float[Array, ""]
    """What gives the critic's gradient a root mean square of 1."""
    tried: Tried | None = None


class Params(NamedTuple):
    denoiser: PyTree
    """The Flax module's parameters."""
    forecast: PyTree | None
    """Its variables, if windows are conditional."""
    colour: Colour | None
    levels: Levels | None
    guide: Guide | None = None
