"""The options of comets-sv, and what it does once it is trained: continue a history, and judge bars."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jaxsynth.errors import whole_number
from jaxsynth.hardware import fast_operands, is_hopper
from jaxsynth.market.features import Block, Clock, Window
from jaxsynth.models.comets_sv import swings
from jaxsynth.models.comets_sv.carry import Carry, leads
from jaxsynth.models.comets_sv.critic import Critic
from jaxsynth.models.comets_sv.examples import in_windows
from jaxsynth.models.comets_sv.generator import Generator, Setting, generate
from jaxsynth.models.comets_sv.parameters import Measured, Packed, Params, from_revision_1
from jaxsynth.models.comets_sv.texture import Rounded, texture
from jaxsynth.models.nn.layers import laid_out
from jaxsynth.models.volatility.forecast import residuals
from jaxsynth.models.volatility.forecaster import Forecaster, default_memory, default_patch
from jaxsynth.models.volatility.memory import Memory
from jaxsynth.models.volatility.remembering import Remembering
from jaxsynth.noise import Noise
from jaxsynth.protocol import Adversarial, Layout, Saved
from jaxsynth.records import present

_FEWEST_JUDGED = 16


@dataclass(frozen=True)
class Design(Remembering, Adversarial):
    """All of `CometsSV` but its training."""

    name = "comets-sv"
    revision = 2
    params_record = Params
    centring = "bar"
    takes_values = True
    ticks = True
    idles = True
    ties_twins = True

    steps: int = 1500
    patch: int = 16
    memory: int = 250
    rollout: int = 4
    batch_size: int = 32
    alpha: float = 1.0
    adversarial: float = 0.3
    learning_rate: float = 4e-3

    @classmethod
    def defaults(cls, layout: Layout, bars: int, given: dict[str, Any]) -> dict[str, Any]:
        """Patches of about a quarter of an hour, a memory of 15 days, and about 1,000 windows of assets in a batch."""
        patch = whole_number("patch", given.get("patch", default_patch(layout, 16)))
        size = 128 if layout.sequences else 2 * int(np.clip(480 // layout.assets, 4, 128))
        memory = default_memory(layout, bars, patch)
        return {"patch": patch, "memory": memory, "rollout": 1 if patch == 1 else 4, "batch_size": size}

    @classmethod
    def upgrade(cls, saved: Saved) -> Saved:
        return from_revision_1(saved)

    @property
    def block(self) -> int:
        return self.patch

    @property
    def stride(self) -> int:
        return self.patch

    @property
    def matmul_precision(self) -> str:
        """Only the network is ever rounded. A rollout would magnify a bias in the forecast."""
        return "highest"

    @property
    def least_bars(self) -> int:
        return max(40 * self.patch, 100)

    @property
    def forecaster(self) -> Forecaster:
        return Forecaster(self.layout, self.patch, self.memory)

    @property
    def generator(self) -> Generator:
        return Generator(self.layout, self.patch)

    @property
    def critic_network(self) -> Critic:
        return Critic(self.layout, self.alpha)

    def backends(self, device: jax.Device) -> tuple[str, ...]:
        if device.platform == "cpu":  # Converting costs it more than these small products save.
            return ()
        fused = is_hopper(device) and _kernel().fits(self.layout.assets, self.patch)
        return ("fused",) * fused + fast_operands(device)

    def pack(self, params: Params) -> Packed:
        coefficients = coefficients_of(self.generator, params.generator, params.measured)
        if self.backend == "fused":
            return Packed(params.forecast, coefficients, _kernel().pack(coefficients.network))
        rounded = None if self.backend == "float32" else Rounded.of(coefficients.network, jnp.dtype(self.backend))
        return Packed(params.forecast, coefficients, rounded)

    def memory_of(self, carry: Carry) -> Memory:
        return carry.memory

    def summary(self, carry: Carry) -> PyTree:
        return (super().summary(carry) or {}) | ({} if carry.late is None else {"late": carry.late})

    def _carry(self, memory: Memory, real: Window, end: Array | int, summary: PyTree | None) -> Carry:
        """That after the first `end` of some real bars."""
        levels = real.series.levels
        latest = None if levels is None else jax.lax.dynamic_slice_in_dim(levels, end - self.patch, self.patch)
        return Carry.of(memory, latest, summary and summary.get("late"))

    def resume(self, params: PyTree, history: Window, summary: PyTree | None) -> Carry:
        return self._carry(super().resume(params, history, summary), history, len(history.slots), summary)

    def sliding_starts(self, params: PyTree, real: Window, ends: Int[Array, " path"], summary: PyTree | None) -> Carry:
        memories = self.forecaster.sliding_starts(params.forecast, real, ends, summary)
        return jax.vmap(lambda memory, end: self._carry(memory, real, end, summary))(memories, ends)

    def advance(self, params: Params | Packed, carry: Carry, noise: Noise, clock: Clock) -> tuple[Carry, Block]:
        forecast, coefficients, faster = params if isinstance(params, Packed) else self.pack(params)
        if self.backend == "fused":
            draw = partial(_kernel().fused_texture, faster, self.layout.assets)
        else:
            draw = partial(texture, coefficients.network, faster)
        outlook, slow = self.forecaster.outlook(forecast, carry.memory, clock[0]), coefficients.measured.swings
        if slow is not None:
            pressure = swings.later(
                present(carry.pressure), noise, self.patch / self.layout.bars_per_day, slow.days_apart
            )
            carry, outlook = carry._replace(pressure=pressure), swings.stressed(slow, pressure, outlook)
        patches = generate(self.layout, coefficients, Setting(outlook, leads(carry, outlook), clock), noise, draw)
        patches = laid_out(patches) if self.backend == "fused" else patches
        carry = carry.after(patches, self.forecaster.rates)
        return carry, patches if slow is None else swings.raised(slow, pressure, patches)

    def react(self, params: PyTree, carry: Carry, moves: Float[Array, "time asset #path"]) -> Carry:
        return carry._replace(memory=self.forecaster.react(carry.memory, moves))

    @property
    def judged_lengths(self) -> range:
        return range(_FEWEST_JUDGED + -_FEWEST_JUDGED % self.patch, 2**31)

    def judge(self, params: Params, carry: Carry, future: Block, clock: Clock) -> tuple[Carry, Float[Array, " path"]]:
        """Only the last whole patches count. As in training, a forecast stands for `rollout` of them."""
        span, paths = len(clock) // self.patch, jax.tree.leaves(future)[0].shape[-1]
        memory, before = self.forecaster.along(carry.memory, future)

        def in_a_row(x: Array) -> Array:
            """Each path's patches side by side, from patches on axis 0."""
            return jnp.moveaxis(x, 0, -1).reshape(*x.shape[1:-1], -1)

        bars = jax.tree.map(lambda x: x[-span * self.patch :].reshape(span, self.patch, *x.shape[1:]), future)
        slots = jnp.broadcast_to(clock[-span * self.patch :: self.patch], (span, paths))
        firsts = np.arange(span) // self.rollout * self.rollout
        outlook = self.forecaster.outlook(
            params.forecast, *jax.tree.map(lambda x: in_a_row(x[firsts]), (before, slots))
        )
        windows = in_windows(residuals(jax.tree.map(in_a_row, bars), outlook), span)
        scores: Any = self.critic_network.apply(present(params.critic), jnp.nan_to_num(windows), slots[0])
        latest = None if future.levels is None else future.levels[-self.patch :]
        return Carry.of(memory, latest)._replace(pressure=carry.pressure), scores

    def for_judging(self, params: Params) -> Params | None:
        return params.critic and params._replace(generator=None, measured=None)

    def with_head(self, params: Params, head: Float[Array, "channel channel"]) -> Params:
        """The head is scaled up, so that it counts."""
        return params._replace(critic={"params": {**present(params.critic)["params"], "correlation": 10 * head}})


def _kernel() -> Any:
    """Pallas is slow to import, and only a Hopper GPU needs it."""
    from jaxsynth.models.comets_sv import kernel

    return kernel


@partial(jax.jit, static_argnums=0)
def coefficients_of(generator: Generator, variables: PyTree, measured: Measured) -> Any:
    return generator.apply(variables, measured, method="coefficients")
