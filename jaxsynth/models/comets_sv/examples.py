"""Real bars as training sees them: runs of a few patches, each beside the forecast made before it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxsynth.market.features import Block, Clock
from jaxsynth.models.comets_sv.carry import Carry
from jaxsynth.models.volatility.forecast import Outlook, residuals


class Runs(NamedTuple):
    """Runs lie along the path axis. The carry and the outlook are from before each."""

    carry: Carry
    outlook: Outlook
    bars: Block
    slots: Int[Array, " path"]

    def joined(self, firsts: Int[Array, " run"], patches: int) -> "Runs":
        """From runs of one patch, those of so many that begin with the `firsts`."""
        rows = firsts + jnp.arange(patches)[:, None]
        bars = jax.tree.map(lambda x: jnp.concatenate(jnp.moveaxis(x[..., rows], 2, 0)), self.bars)
        carry, outlook = jax.tree.map(lambda x: x[..., firsts], (self.carry, self.outlook))
        return Runs(carry, outlook, bars, self.slots[firsts])

    def clock(self, bars_per_day: int) -> Clock:
        return (self.slots + jnp.arange(len(jax.tree.leaves(self.bars)[0]))[:, None]) % bars_per_day

    def left(self, made: Block | None = None) -> Block:
        """What the outlook leaves of the real bars, or of others in their place: 0 where a real bar is missing."""
        left = residuals(jax.tree.map(jnp.nan_to_num, self.bars) if made is None else made, self.outlook)
        return jax.tree.map(lambda x, real: jnp.where(jnp.isnan(real), 0, x), left, self.bars)


def in_windows(left: Block, runs: int) -> Float[Array, "series asset batch time"]:
    """So many consecutive runs joined into each of the critic's windows."""
    stacked = jnp.stack([x for x in left if x is not None]).transpose(0, 2, 3, 1)
    return stacked.reshape(*stacked.shape[:2], -1, runs * stacked.shape[-1])
