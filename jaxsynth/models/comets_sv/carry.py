"""What a path takes from one patch to the next."""

from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxsynth.market.features import Block
from jaxsynth.models.volatility.forecast import Outlook
from jaxsynth.models.volatility.memory import Memory, Rates, update

LATE_DECAY = 0.65
LARGEST_LEAD = 3.0


class Carry(NamedTuple):
    memory: Memory
    late: Float[Array, "1 asset *path"] | None
    """The level of the last few bars. It is None without levels, or if a patch is one bar."""
    pressure: Float[Array, "4 1 *path"] | None
    """See `swings.Pressure`. A history leaves none, since its own swings are in the memory."""

    @classmethod
    def of(cls, memory: Memory, latest: Float[Array, "bar asset *path"] | None, late: Array | None = None) -> "Carry":
        """After real bars, whose `latest` patch of levels may have gaps. `late` is from before it, if that is known."""
        pressure = None if memory.size is None else jnp.zeros((4, 1, *memory.size.shape[2:]))
        if memory.level is None or latest is None or len(latest) == 1:
            return cls(memory, None, pressure)
        before = memory.level[:1] if late is None else late
        return cls(memory, before + _late(jnp.where(jnp.isnan(latest), 0, latest - before)), pressure)

    def after(self, patches: Block, rates: Rates) -> "Carry":
        late = None if self.late is None or patches.levels is None else _late(patches.levels)
        return self._replace(memory=update(self.memory, patches, rates), late=late)


def late_weights(bars: int) -> Float[np.ndarray, " bar"]:
    weights = LATE_DECAY ** np.arange(bars, dtype=np.float32)[::-1]
    return weights / weights.sum()


def _late(levels: Float[Array, "bar asset *path"]) -> Float[Array, "1 asset *path"]:
    """A CPU adds faster with the sum written out. A GPU shares one pass between this reduction and the memory's."""
    weights = late_weights(len(levels))
    return lax.platform_dependent(
        levels,
        cpu=lambda x: reduce(jnp.add, map(jnp.multiply, weights, jnp.split(x, len(x)))),
        default=lambda x: (weights.reshape(-1, *[1] * (x.ndim - 1)) * x).sum(0, keepdims=True),
    )


def leads(carry: Carry, outlook: Outlook) -> Float[Array, "3 asset path"] | None:
    """How far above the forecast are the last few bars, the market's last few bars, and the last patch.

    They are bounded, so that a rollout cannot diverge through them.
    """
    if carry.late is None or carry.memory.level is None or outlook.level is None:
        return None
    late, whole = (
        jnp.clip(x[0] - outlook.level, -LARGEST_LEAD, LARGEST_LEAD) for x in (carry.late, carry.memory.level)
    )
    return jnp.stack([late, jnp.broadcast_to(late.mean(0), late.shape), whole])
