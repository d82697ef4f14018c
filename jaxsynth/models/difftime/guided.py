"""A trained diffusion whose every step follows the gradient of a GAN's critic."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jaxsynth import diffusion
from jaxsynth.errors import JaxsynthError
from jaxsynth.io.model_file import scaling_by_channel
from jaxsynth.market.features import Block, Clock, Series, Window
from jaxsynth.models.difftime.method import DiffTime, Setting
from jaxsynth.models.difftime.parameters import Params
from jaxsynth.models.registry import find
from jaxsynth.noise import Noise
from jaxsynth.protocol import Adversarial, Layout, Method, Saved, choice
from jaxsynth.records import present


class Carry(NamedTuple):
    own: PyTree
    critic: PyTree
    """The GAN's own carry, which is the past that its critic sees."""


def described(gan: Method) -> str:
    return json.dumps([gan.name, gan.revision, gan.options()])


@dataclass(frozen=True)
class Guided(DiffTime):
    """The parameters are the diffusion's, with a `guide`."""

    name = "difftime-guided"

    critic: str = ""
    """The GAN's name, revision and options, as JSON."""
    mode: str = choice(*diffusion.MODES)

    @classmethod
    def defaults(cls, layout: Layout, bars: int, given: dict[str, Any]) -> dict[str, Any]:
        raise JaxsynthError("A guided model is not fitted. Fit difftime and a GAN, then use guided (jaxsynth guide).")

    @classmethod
    def upgrade(cls, saved: Saved) -> Saved:
        """Revision 1 also had the scalings of format 1, and did not name the GAN's revision."""
        saved, guide = super().upgrade(saved), dict(saved.params["guide"])
        guide |= {name: scaling_by_channel(guide[name], saved.layout.values) for name in ("own_scaling", "scaling")}
        name, options = json.loads(saved.options["critic"])
        options = {**saved.options, "critic": json.dumps([name, 1, options])}
        return saved._replace(options=options, params={**saved.params, "guide": guide})

    @classmethod
    def upgraded(cls, saved: Saved) -> Saved:
        """The GAN inside takes its own steps."""
        saved = super().upgraded(saved)
        (name, revision, options), guide = json.loads(saved.options["critic"]), saved.params["guide"]
        kind = find(name).method
        gan = kind.upgraded(Saved(revision, saved.layout, options, guide["gan"]))
        options = {**saved.options, "critic": described(kind.with_saved_options(gan))}
        return saved._replace(options=options, params={**saved.params, "guide": {**guide, "gan": gan.params}})

    def restored(self, params: dict[str, Any]) -> Params:
        guide = {**params["guide"], "gan": self.gan.restored(params["guide"]["gan"])}
        return super().restored({**params, "guide": guide})

    @cached_property
    def gan(self) -> Adversarial:
        name, _, options = json.loads(self.critic)
        gan = find(name).method(self.layout, **options)
        assert isinstance(gan, Adversarial)
        return gan

    @property
    def context(self) -> int:
        return max(super().context, self.gan.context)

    @property
    def recent_bars(self) -> int:
        return self.gan.recent_bars + -self.gan.recent_bars % self.stride

    def summary(self, carry: Carry) -> PyTree:
        """The diffusion's own, with the critic's beside it."""
        return {**(super().summary(carry) or {}), "critic": self.gan.summary(carry.critic)}

    def memory_of(self, carry: Carry) -> PyTree:
        return carry.own

    def _for_critic(self, params: Params, bars: Block, clock: Clock) -> Block:
        guide = present(params.guide)
        return guide.own_scaling.converted(bars, clock, guide.scaling)

    def resume(self, params: Params, history: Window, summary: PyTree | None) -> Carry:
        own, past = (jax.tree.map(lambda x, n=n: x[-n:], history) for n in (super().context, self.gan.context))
        bars = self._for_critic(params, Block(*jax.tree.map(lambda x: x[..., None], past.series)), past.slots[:, None])
        past = past._replace(series=Series(*jax.tree.map(lambda x: x[..., 0], bars)))
        critic = self.gan.resume(present(params.guide).gan, past, summary and summary.get("critic"))
        return Carry(super().resume(params, own, summary), critic)

    def _as_gan(self, past: PyTree) -> PyTree:
        return jax.tree.map(lambda x: jnp.moveaxis(x, self.path_axis, self.gan.path_axis), past)

    def _as_own(self, past: PyTree) -> PyTree:
        return jax.tree.map(lambda x: jnp.moveaxis(x, self.gan.path_axis, self.path_axis), past)

    def judge(self, params: Params, carry: Carry, bars: Block, clock: Clock) -> tuple[PyTree, Float[Array, " path"]]:
        """The critic's past after these bars, and its score of them."""
        past, scores = self.gan.judge(
            present(params.guide).gan, self._as_gan(carry.critic), self._for_critic(params, bars, clock), clock
        )
        return self._as_own(past), scores

    def setting(self, params: Params, carry: Carry, noise: Noise, clock: Clock) -> Setting:
        setting = super().setting(params, carry, noise, clock)
        weight = present(params.guide).weight * present(params.guide).unit
        return setting._replace(
            guide=lambda x: weight * self.judge(params, carry, setting.bars(x), clock)[1],
            options={**setting.options, "mode": self.mode},
        )

    def remembered(self, params: Params, carry: Carry, bars: Block, clock: Clock) -> Carry:
        return Carry(super().remembered(params, carry.own, bars, clock), self.judge(params, carry, bars, clock)[0])

    def react(self, params: Params, carry: Carry, moves: Float[Array, "time asset #path"]) -> Carry:
        """The critic's past is left as it was: it only colours the guidance."""
        return carry._replace(own=super().react(params, carry.own, moves))
