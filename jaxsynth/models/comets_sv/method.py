"""Training and rollout of the stochastic-volatility CoMeTS-GAN."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxsynth.errors import whole_number
from jaxsynth.hardware import is_hopper
from jaxsynth.market.features import Block, Scaling, Series
from jaxsynth.models.averaged import Averaged, adam
from jaxsynth.models.comets_sv.calibration import calibrate
from jaxsynth.models.comets_sv.critic import Critic
from jaxsynth.models.comets_sv.generator import Generator, generate, texture
from jaxsynth.models.comets_sv.moments import Moments, distance, moments
from jaxsynth.models.forecast import Outlook, residuals
from jaxsynth.models.forecaster import Forecaster, Patches, default_memory, default_patch
from jaxsynth.models.memory import Memory, update
from jaxsynth.models.protocol import Clock, Layout, Metrics, Trained, Window
from jaxsynth.models.windows import Starts, choose_starts, draw, spaced
from jaxsynth.noise import Noise
from jaxsynth.stats.correlation import mixing, pairwise, pearson

_CRITIC_BARS = 32
_PENALTY = 30.0


class Residuals(NamedTuple):
    """Real patches relative to their forecasts, with the stress forecast for each and its first slot."""

    patches: Block
    stress: Float[Array, " path"]
    slots: Int[Array, " path"]


class Batch(NamedTuple):
    real: Residuals
    target: Moments
    spread: Moments


class Data(NamedTuple):
    real: Window
    forecast: PyTree
    fixed: PyTree
    residuals: Residuals
    starts: Starts
    target: Moments
    spread: Moments
    held_out: Moments


class State(NamedTuple):
    generator: Averaged
    fixed: PyTree
    critic: PyTree
    critic_optimiser: optax.OptState


@dataclass(frozen=True)
class CometsSV(Trained):
    """`patch` is the bars made at once, and `memory` the longest time scale, in patches.

    `adversarial` weighs the critic's score against the moment loss.
    """

    name = "comets-sv"
    ticks = True

    steps: int = 1500
    patch: int = 16
    memory: int = 250
    batch_size: int = 32
    alpha: float = 1.0
    adversarial: float = 0.3
    learning_rate: float = 4e-3

    @classmethod
    def defaults(cls, layout: Layout, bars: int, given: dict[str, Any]) -> dict[str, Any]:
        """Patches of about a quarter of an hour, a memory of 15 days, and 30,000 values in a batch."""
        patch = whole_number("patch", given.get("patch", default_patch(layout, 16)))
        size = 128 if layout.sequences else 2 * int(np.clip(480 // layout.assets, 4, 128))
        return {"patch": patch, "memory": default_memory(layout, bars, patch), "batch_size": size}

    @property
    def block(self) -> int:
        return self.patch

    @property
    def context(self) -> int:
        return self.forecaster.context

    @property
    def least_bars(self) -> int:
        return max(40 * self.patch, 100)

    @property
    def span(self) -> int:
        """Patches in one of the critic's windows."""
        return -(-_CRITIC_BARS // self.patch)

    @property
    def forecaster(self) -> Forecaster:
        return Forecaster(self.layout, self.patch, self.memory)

    @property
    def generator(self) -> Generator:
        return Generator(self.layout, self.patch)

    @property
    def critic_network(self) -> Critic:
        return Critic(self.layout, self.alpha)

    @partial(jax.jit, static_argnums=0)
    def _residuals(self, forecast: PyTree, patches: Patches) -> Residuals:
        outlook = self.forecaster.outlook(forecast, patches.memory, patches.slots)
        return Residuals(residuals(patches.bars, outlook), outlook.stress, patches.slots)

    def prepare(self, real: Window) -> Data:
        patches = self.forecaster.cut(real)
        forecast = self.forecaster.fit(patches)
        left = self._residuals(forecast, self.forecaster.ahead(patches, np.arange(len(patches.slots)), 1))
        starts = choose_starts(np.isfinite(left.patches.returns).any((0, 1)), 0, self.span)
        target, spread = self._real_moments(left, starts.training)
        held_out = self._real_moments(left, starts.validation)[0]
        return Data(real, forecast, _measure(left.patches), left, starts, target, spread, held_out)

    def _windows(self, left: Residuals, starts: Array) -> Residuals:
        rows = (starts[:, None] + jnp.arange(self.span)).ravel()
        return Residuals(jax.tree.map(lambda x: x[..., rows], left.patches), left.stress[rows], left.slots[rows])

    def _moments(self, patches: Block, slots: Array) -> Moments:
        return moments(jax.tree.map(jnp.nan_to_num, patches), slots, self.layout.bars_per_day)

    def _real_moments(self, left: Residuals, starts: Array) -> tuple[Moments, Moments]:
        """The moments of these windows, and their noise in half a batch."""
        size = max(self.batch_size // 2, 1)
        groups = int(np.clip(len(starts) // size, 64, 512))
        chosen = np.random.default_rng(0).permutation(np.asarray(spaced(starts, groups * size)))
        return self._moments_of_groups(left, chosen.reshape(groups, size))

    @partial(jax.jit, static_argnums=0)
    def _moments_of_groups(self, left: Residuals, groups: Int[Array, "group window"]) -> tuple[Moments, Moments]:
        def one(starts: Array) -> Moments:
            windows = self._windows(left, starts)
            return self._moments(windows.patches, windows.slots)

        found = lax.map(one, groups)
        spread = {name: jnp.sqrt(x.var(0).mean()) + 1e-4 for name, x in found.items()}
        return {name: x.mean(0) for name, x in found.items()}, spread

    def _optimiser(self, rate: float) -> optax.GradientTransformation:
        return adam(rate, 400, 0.5)

    def init(self, key: PRNGKeyArray, data: Data) -> State:
        generator_key, critic_key = jax.random.split(key)
        variables = self.generator.apply(
            {"fixed": data.fixed}, rngs={"params": generator_key}, mutable=["params"], method="weights"
        )[1]
        window = self._windows(data.residuals, data.starts.training[:1])
        critic = self.critic_network.init(critic_key, self._bars(window.patches), window.slots[:1])["params"]
        optimiser = self._optimiser(0)
        return State(Averaged.of(variables["params"], optimiser), data.fixed, critic, optimiser.init(critic))

    def batch(self, key: PRNGKeyArray, data: Data) -> Batch:
        starts = draw(key, data.starts.training, 2 * max(self.batch_size // 2, 1))
        return Batch(self._windows(data.residuals, starts), data.target, data.spread)

    def _fake(self, generator: PyTree, fixed: PyTree, real: Residuals, key: PRNGKeyArray) -> Block:
        """Generated residuals under the real ones' conditions, zero wherever those are missing."""
        zero = jnp.zeros(real.patches.returns.shape[1:])
        outlook = Outlook(zero, zero if self.layout.volumes else None, real.stress)
        noise = Noise.drawn(key, len(real.slots))
        fake = self.generator.apply({"params": generator, "fixed": fixed}, outlook, noise, real.slots)
        return jax.tree.map(lambda x, seen: jnp.where(jnp.isnan(seen), 0, x), fake, real.patches)

    def _bars(self, patches: Block, span: int | None = None) -> Float[Array, "series asset batch time"]:
        """Patches joined into the critic's windows."""
        stacked = jnp.nan_to_num(jnp.stack([x for x in patches if x is not None])).transpose(0, 2, 3, 1)
        return stacked.reshape(*stacked.shape[:2], -1, (span or self.span) * self.patch)

    def train_step(self, state: State, batch: Batch, key: PRNGKeyArray) -> tuple[State, Metrics]:
        """A relativistic GAN step with gradient penalties on both sides, plus the generator's moment loss."""
        fake, pull_back = jax.vjp(lambda g: self._fake(g, state.fixed, batch.real, key), state.generator.params)
        # The critic is the costly part, so it sees a quarter of the batch.
        judged = max(self.batch_size // 4, 1)
        real_bars, slots = (self._bars(batch.real.patches)[:, :, :judged], batch.real.slots[:: self.span][:judged])

        def score(critic: PyTree, bars: Array, slots: Array) -> Any:
            return self.critic_network.apply({"params": critic}, bars, slots)

        def critic_loss(critic: PyTree) -> tuple[Array, Array]:
            both = jnp.concatenate([real_bars, self._bars(fake)[:, :, :judged]], 2)
            scores, gradient_of = jax.vjp(lambda bars: score(critic, bars, jnp.tile(slots, 2)), both)
            penalty = (gradient_of(jnp.ones_like(scores))[0] ** 2).sum() / judged
            loss = jax.nn.softplus(scores[judged:] - scores[:judged]).mean()
            return loss + _PENALTY * penalty / 2, scores[:judged]

        (critic_value, real_scores), critic_gradient = jax.value_and_grad(critic_loss, has_aux=True)(state.critic)

        def generator_loss(fake: Block) -> tuple[Array, Metrics]:
            half = len(batch.real.slots) // 2
            first, second = (
                self._moments(jax.tree.map(lambda x, rows=rows: x[..., rows], fake), batch.real.slots[rows])
                for rows in (slice(half), slice(half, None))
            )
            error = distance(first, second, batch.target, batch.spread)
            fooled = jax.nn.softplus(real_scores - score(state.critic, self._bars(fake)[:, :, :judged], slots)).mean()
            return error + self.adversarial * fooled, {"critic": critic_value, "generator": fooled, "moments": error}

        cotangent, metrics = jax.grad(generator_loss, has_aux=True)(fake)
        generator = state.generator.updated(pull_back(cotangent)[0], self._optimiser(self.learning_rate))
        updates, critic_optimiser = self._optimiser(self.learning_rate / 2).update(
            critic_gradient, state.critic_optimiser
        )
        return State(generator, state.fixed, optax.apply_updates(state.critic, updates), critic_optimiser), metrics

    def validate(self, state: State, data: Data, key: PRNGKeyArray) -> Metrics:
        """The moment distance on held-out windows, and the paper's cross-correlation distance."""
        groups = spaced(data.starts.validation, 32 * self.batch_size).reshape(-1, 32).T

        def one(inputs: tuple[Array, PRNGKeyArray]) -> tuple[Moments, list[Array]]:
            real = self._windows(data.residuals, inputs[0])
            fake = self._fake(state.generator.average, state.fixed, real, inputs[1])
            channels = [self._bars(p).reshape(-1, p.returns[:, 0].size).T for p in (real.patches, fake)]
            return self._moments(fake, real.slots), [pearson(x) for x in channels]

        found, (real, fake) = jax.tree.map(lambda x: x.mean(0), lax.map(one, (groups, jax.random.split(key, 32))))
        # Few windows are held out, so their own noise is damped with the training windows' moments.
        target = jax.tree.map(lambda a, b: (a + 3 * b) / 4, data.held_out, data.target)
        return {"validation": distance(found, found, target, data.spread), "correlation": ((real - fake) ** 2).mean()}

    def finish(self, state: State, data: Data, scaling: Scaling, key: PRNGKeyArray) -> PyTree:
        # The learned correlations become the fixed ones, which is where calibration adjusts them.
        weights: Any = self.generator.apply({"params": state.generator.average, "fixed": state.fixed}, method="weights")
        generator = {
            "params": {**state.generator.average, "bar_mixing": jnp.zeros_like(weights["bar_mixing"])},
            "fixed": {**state.fixed, "bar_mixing": weights["bar_mixing"]},
        }
        params = {"forecast": data.forecast, "generator": generator, "critic": {"params": state.critic}}
        return params if self.layout.sequences else calibrate(self, params, data.real, scaling, key)

    def backends(self, device: jax.Device) -> tuple[str, ...]:
        if not is_hopper(device):
            return ()
        from jaxsynth.kernels.texture import fits

        return ("fused",) if fits(self.layout.assets, self.patch) else ()

    def pack(self, params: PyTree) -> PyTree:
        weights: Any = jax.jit(partial(self.generator.apply, method="weights"))(params["generator"])
        if self.backend == "fused":
            from jaxsynth.kernels.texture import pack

            weights["kernel"] = pack(weights)
        return {**params, "weights": weights}

    def start(self, params: PyTree, history: Window) -> Memory:
        return self.forecaster.start(history)

    def advance(self, params: PyTree, carry: Memory, noise: Noise, clock: Clock) -> tuple[Memory, Block]:
        weights: Any = params.get("weights") or self.generator.apply(params["generator"], method="weights")
        outlook = self.forecaster.outlook(params["forecast"], carry, clock[0])
        if self.backend == "fused":
            from jaxsynth.kernels.texture import fused_texture as network
        else:
            network = texture  # type: ignore[assignment]
        patches = generate(weights, outlook, noise, clock[0], network)
        return update(carry, patches, self.forecaster.rates), patches

    def react(self, params: PyTree, carry: Memory, moves: Float[Array, "time asset #path"]) -> Memory:
        return self.forecaster.react(carry, moves)

    def judge(self, params: PyTree, carry: Memory, future: Block, clock: Clock) -> tuple[Memory, Float[Array, " path"]]:
        """The carry after these bars, and the critic's score of them. Only their last whole patches count."""
        span, paths = len(clock) // self.patch, future.returns.shape[-1]
        carry, before = self.forecaster.along(carry, future)

        def in_a_row(x: Array) -> Array:
            """Each path's patches side by side, from patches on axis 0."""
            return jnp.moveaxis(x, 0, -1).reshape(*x.shape[1:-1], -1)

        bars = jax.tree.map(lambda x: x[-span * self.patch :].reshape(span, self.patch, *x.shape[1:]), future)
        slots = jnp.broadcast_to(clock[-span * self.patch :: self.patch], (span, paths))
        left = self._residuals(params["forecast"], jax.tree.map(in_a_row, Patches(before, bars, slots)))
        return carry, self._score(params, left.patches, slots[0], span)

    def with_head(self, params: PyTree, head: Float[Array, "channel channel"]) -> PyTree:
        """The parameters, with a correlation head of norm 1 in place of the critic's own, and made to count."""
        unused = (0 if self.layout.priced else self.layout.assets, 0)
        own = 10 * jnp.pad(head, [unused, unused])
        return {**params, "critic": {"params": {**params["critic"]["params"], "correlation": own}}}

    def _score(self, params: PyTree, patches: Block, slots: Int[Array, " path"], span: int) -> Array:
        scores: Any = self.critic_network.apply(params["critic"], self._bars(patches, span), slots)
        return scores

    def critic(
        self, params: PyTree, past: Series, future: Series, clock: Int[Array, "#path time"]
    ) -> Float[Array, " path"]:
        """Higher is more realistic. `clock` covers the past and the future, which is 16 bars or more."""
        span = future.returns.shape[1] // self.patch

        def one(series: Series, slots: Array) -> Array:
            left = self._residuals(params["forecast"], self.forecaster.cut(Window(series, slots)))
            last = jax.tree.map(lambda x: x[..., -span:], left)
            return self._score(params, last.patches, last.slots[:1], span)[0]

        joined = jax.tree.map(lambda a, b: jnp.concatenate([a, b], 1), past, future)
        return jax.vmap(one)(joined, jnp.broadcast_to(clock, joined.returns.shape[:2]))


def _measure(patches: Block) -> PyTree:
    """The generator's "fixed" collection, from real residuals."""
    returns = np.clip(patches.returns, -10, 10)
    volumes = np.abs(returns) if patches.volumes is None else np.asarray(patches.volumes)
    flat = [x.swapaxes(1, 2).reshape(-1, x.shape[1]) for x in (returns, volumes)]
    patch_means = [np.nan_to_num(x).mean(0).T for x in (np.abs(returns) - 1, volumes)]
    fixed = {
        "bar_mixing": np.stack([mixing(pairwise(x)) for x in flat]),
        "patch_mixing": np.stack([mixing(pairwise(x)) for x in patch_means]),
        "weather": 0.0,
        "volume_spread": np.sqrt(np.nansum(flat[1] ** 2, 0) / np.maximum(np.isfinite(flat[1]).sum(0), 1)),
    }
    return {name: jnp.asarray(x, jnp.float32) for name, x in fixed.items()}
