"""A trained diffusion whose every step follows the gradient of a GAN's critic."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jaxsynth import diffusion, models
from jaxsynth.errors import JaxsynthError
from jaxsynth.market.features import Block, Scaling, Series
from jaxsynth.models.difftime.method import DiffTime, Setting
from jaxsynth.models.protocol import Clock, Layout, Window, choice
from jaxsynth.noise import Noise


class Carry(NamedTuple):
    own: PyTree
    critic: PyTree
    """The GAN's own carry, which is the past that its critic sees."""


@dataclass(frozen=True)
class Guided(DiffTime):
    """The parameters are the diffusion's, and under "guide" the GAN's, both scalings, the weight and its unit."""

    name = "difftime-guided"

    critic: str = ""
    """The GAN's name and options, as JSON."""
    mode: str = choice(*diffusion.MODES)

    @classmethod
    def defaults(cls, layout: Layout, bars: int, given: dict[str, Any]) -> dict[str, Any]:
        raise JaxsynthError("A guided model is not fitted. Fit difftime and a GAN, then use guided (jaxsynth guide).")

    @cached_property
    def gan(self) -> Any:
        name, options = json.loads(self.critic)
        return models.find(name)(self.layout, **options)

    @property
    def context(self) -> int:
        return max(super().context, self.gan.context)

    def memory_of(self, carry: Carry) -> PyTree:
        return carry.own

    def _for_critic(self, params: PyTree, bars: Block, clock: Clock) -> Block:
        own, other = (Scaling(**params["guide"][name]) for name in ("own_scaling", "scaling"))
        return own.converted(bars, clock, other)

    def start(self, params: PyTree, history: Window) -> Carry:
        own, past = (jax.tree.map(lambda x, n=n: x[-n:], history) for n in (super().context, self.gan.context))
        bars = self._for_critic(params, Block(*jax.tree.map(lambda x: x[..., None], past.series)), past.slots[:, None])
        past = past._replace(series=Series(*jax.tree.map(lambda x: x[..., 0], bars)))
        return Carry(super().start(params, own), self.gan.start(params["guide"]["gan"], past))

    def _as_gan(self, past: PyTree) -> PyTree:
        return jax.tree.map(lambda x: jnp.moveaxis(x, self.path_axis, self.gan.path_axis), past)

    def _as_own(self, past: PyTree) -> PyTree:
        return jax.tree.map(lambda x: jnp.moveaxis(x, self.gan.path_axis, self.path_axis), past)

    def judge(self, params: PyTree, carry: Carry, bars: Block, clock: Clock) -> tuple[PyTree, Float[Array, " path"]]:
        """The critic's past after these bars, and its score of them."""
        past, scores = self.gan.judge(
            params["guide"]["gan"], self._as_gan(carry.critic), self._for_critic(params, bars, clock), clock
        )
        return self._as_own(past), scores

    def setting(self, params: PyTree, carry: Carry, noise: Noise, clock: Clock) -> Setting:
        setting = super().setting(params, carry, noise, clock)
        weight = params["guide"]["weight"] * params["guide"]["unit"]
        return setting._replace(
            guide=lambda x: weight * self.judge(params, carry, setting.bars(x), clock)[1],
            options={**setting.options, "mode": self.mode},
        )

    def remembered(self, params: PyTree, carry: Carry, bars: Block, clock: Clock) -> Carry:
        return Carry(super().remembered(params, carry.own, bars, clock), self.judge(params, carry, bars, clock)[0])

    def react(self, params: PyTree, carry: Carry, moves: Float[Array, "time asset #path"]) -> Carry:
        """The critic's past is left as it was: it only colours the guidance."""
        return carry._replace(own=super().react(params, carry.own, moves))
