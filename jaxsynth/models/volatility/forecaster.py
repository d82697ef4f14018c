"""The memory and its forecast together: what lets a model continue a history, and keeps its rollouts steady."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from jaxsynth.market.features import Block, Window
from jaxsynth.models.volatility.forecast import (
    MOST_PERSISTENCE,
    MOST_ROWS,
    Forecast,
    Outlook,
    fit_forecast,
    usual_memory,
)
from jaxsynth.models.volatility.memory import Memory, Rates, cut, moved, recall, remember, update
from jaxsynth.protocol import Layout

_SCALES = 7


class Patches(NamedTuple):
    """Real bars in patches along the path axis, with the memory before each and its first slot."""

    memory: Memory
    bars: Block
    slots: Int[Array, " path"]


def default_patch(layout: Layout, minutes: int) -> int:
    return 1 if layout.sequences else min(layout.bars_in(minutes), minutes, max(layout.bars_per_day // 4, 1))


def default_memory(layout: Layout, bars: int, patch: int) -> int:
    """15 days, in patches."""
    if layout.sequences:
        return max(layout.bars_per_day // 8, 2)
    memory = int(np.clip(15 * layout.bars_per_day // patch, 250, 1500))
    # An average slower than the data has never been seen to settle, and would drift for months in a rollout.
    return max(min(memory, bars // patch // 2), 2)


@dataclass(frozen=True)
class Forecaster:
    """`patch` is the bars between updates of the memory, and `memory` its longest time scale, in patches."""

    layout: Layout
    patch: int
    memory: int
    most_persistence: float = MOST_PERSISTENCE
    """A rollout magnifies a bias in a model's bars by up to 1 / (1 - this)."""

    @property
    def context(self) -> int:
        return 3 * self.memory * self.patch

    @property
    def rates(self) -> Rates:
        return np.geomspace(1, 1 / self.memory, _SCALES, dtype=np.float32)

    @property
    def network(self) -> Forecast:
        return Forecast(self.layout, tuple(map(float, 1 / self.rates)), self.most_persistence)

    @partial(jax.jit, static_argnums=0)
    def cut(self, real: Window) -> Patches:
        """The last patch ends with the data."""
        before = remember(real.series, self.patch, self.rates)
        return Patches(before, cut(real.series, self.patch), real.slots[len(real.slots) % self.patch :: self.patch])

    def fit_bytes(self, bars: int, horizon: int = 1) -> int:
        """About the memory that `cut` and `fit` need: for every patch, for each row, and for the rows that are used."""
        patches, assets, length = bars // self.patch, self.layout.assets, horizon * self.patch
        rows = patches // max(horizon // 3, 1)
        used = min(rows, max(MOST_ROWS // assets, 500))
        return assets * (170 * patches + rows * (170 + 12 * length) + used * (500 + 36 * length))

    def fit(self, patches: Patches, horizon: int = 1) -> PyTree:
        """The variables that forecast the next `horizon` patches."""
        rows = np.arange(0, len(patches.slots) - horizon + 1, max(horizon // 3, 1))
        memory, bars, slots = self.ahead(patches, rows, horizon)
        return fit_forecast(self.network, memory, bars, slots, len(patches.slots))

    @partial(jax.jit, static_argnums=(0, 3))
    def ahead(self, patches: Patches, rows: Int[Array, " path"], horizon: int) -> Patches:
        """Some of the patches, each with the bars of `horizon` patches from it on."""
        bars = jax.tree.map(lambda x: jnp.concatenate([x[..., rows + ahead] for ahead in range(horizon)]), patches.bars)
        slots, day = patches.slots[rows], self.layout.bars_per_day
        if self.layout.sequences:  # Early in a sequence, the memory is still that of the one before.
            unusable = (slots < max(day // 4, 1)) | (slots + horizon * self.patch > day)
            bars = jax.tree.map(lambda x: jnp.where(unusable, jnp.nan, x), bars)
        return Patches(jax.tree.map(lambda x: x[..., rows], patches.memory), bars, slots)

    def outlook(self, variables: PyTree, memory: Memory, slots: Int[Array, " #path"]) -> Outlook:
        outlook: Any = self.network.apply(variables, memory, slots)
        return outlook

    def _recalled(self, variables: PyTree, real: Window, shifts: Array | None, summary: PyTree | None) -> Memory:
        before = usual_memory(variables, self.layout) if summary is None else Memory(*map(summary.get, Memory._fields))
        return recall(real.series, self.patch, self.rates, shifts, before, summary is not None)

    def resume(self, variables: PyTree, history: Window, summary: PyTree | None) -> Memory:
        """See `Method.resume`. A summary is a memory as a dict."""
        return jax.tree.map(lambda x: x[0], self._recalled(variables, history, None, summary))

    def sliding_starts(
        self, variables: PyTree, real: Window, ends: Int[Array, " path"], summary: PyTree | None
    ) -> Memory:
        """See `Method.sliding_starts`. The stride is the patch."""
        return self._recalled(variables, real, (ends - self.context) // self.patch, summary)

    def react(self, memory: Memory, moves: Float[Array, "time asset #path"]) -> Memory:
        return moved(memory, moves, self.rates, self.patch)

    def along(self, memory: Memory, bars: Block) -> tuple[Memory, Memory]:
        """The memory after the last whole patches of some bars; and before each of them, stacked on axis 0."""
        patches = jax.tree.map(lambda x: x[len(x) % self.patch :].reshape(-1, self.patch, *x.shape[1:]), bars)
        return lax.scan(lambda old, patch: (update(old, patch, self.rates), old), memory, patches)
