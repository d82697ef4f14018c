"""What the method and the stages have learned."""

from typing import NamedTuple

from jaxtyping import PyTree

from jaxsynth.engine.stages.overnight import Overnight
from jaxsynth.engine.stages.twins import Twins
from jaxsynth.market.features import Scaling


class Weights(NamedTuple):
    """Everything that was learned."""

    params: PyTree
    """The method's own parameters."""
    scaling: Scaling
    overnight: Overnight | None
    twins: Twins | None = None
