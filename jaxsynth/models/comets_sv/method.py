"""The training of the stochastic-volatility CoMeTS-GAN."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, UInt32

from jaxsynth.market.features import Block, Clock, Scaling, Window, at_times
from jaxsynth.models.comets_sv.calibration import calibrate
from jaxsynth.models.comets_sv.carry import Carry, leads
from jaxsynth.models.comets_sv.design import Design, coefficients_of
from jaxsynth.models.comets_sv.examples import Runs, in_windows
from jaxsynth.models.comets_sv.generator import Setting, generate
from jaxsynth.models.comets_sv.measure import measure
from jaxsynth.models.comets_sv.moments import Gauge, Moments, distance, moments, usual_traits
from jaxsynth.models.comets_sv.parameters import Measured, Params
from jaxsynth.models.comets_sv.traits import Usual, traits
from jaxsynth.models.nn.averaged import Averaged, adam
from jaxsynth.models.nn.windows import Starts, choose_starts, draw, spaced
from jaxsynth.models.volatility.forecast import residuals
from jaxsynth.models.volatility.forecaster import Patches
from jaxsynth.noise import Noise
from jaxsynth.protocol import Metrics
from jaxsynth.stats.correlation import pearson
from jaxsynth.stats.facts import stretch_bars

_CRITIC_BARS = 32
_PENALTY = 30.0


class Batch(NamedTuple):
    """Every array has a first axis for the devices' shares, so that each device works on windows of its own."""

    real: Runs
    ids: UInt32[Array, "share path"]
    """Each run's place in the whole batch, which numbers its noise."""
    target: Moments
    noise: Moments


class Fixed(NamedTuple):
    """What the generator is given, and training does not change."""

    forecast: PyTree
    measured: Measured
    gauge: Gauge
    still: Float[Array, "slot asset"] | None
    """Returns whose features are smaller than this become zero."""


class Data(NamedTuple):
    real: Window
    fixed: Fixed
    patches: Runs
    starts: Starts
    target: Moments
    noise: Moments
    """The standard error of each moment in half a batch."""
    held_out: Moments


class State(NamedTuple):
    generator: Averaged
    fixed: Fixed
    critic: PyTree
    critic_optimiser: optax.OptState


@dataclass(frozen=True)
class CometsSV(Design):
    """`patch` is the bars made at once, and `memory` the longest time scale, in patches.

    In training the generator goes on from real histories for `rollout` patches. `adversarial` weighs the critic's score
    against the moment loss.
    """

    takes_scaling = True
    validation_slack = 0.3

    @property
    def runs(self) -> int:
        """The runs of `rollout` patches in one of the critic's windows."""
        return -(-_CRITIC_BARS // (self.rollout * self.patch))

    @property
    def _moment_bytes(self) -> int:
        """Those of one set of moments, which is nearly all matrices."""
        return 4 * (3 if self.patch == 1 else 7) * self.layout.assets**2

    def fit_bytes(self, bars: int) -> int:
        """The forecast; the moments of every group of real windows, twice; or the paths of calibration."""
        groups = int(np.clip(7 * bars // self.patch // 8 // max(self.batch_size // 2, 1), 64, 512))
        paths = max(8_000_000, 4 * stretch_bars(bars, self.layout.bars_per_day) * self.layout.assets)
        return max(self.forecaster.fit_bytes(bars), 2 * groups * self._moment_bytes, 40 * paths)

    @property
    def step_bytes(self) -> int:
        assets, bars = self.layout.assets, self.batch_size * self.runs * self.rollout * self.patch
        return 1200 * bars * assets + 2000 * assets**2 + 32 * self._moment_bytes

    @partial(jax.jit, static_argnums=0)
    def _as_runs(self, forecast: PyTree, patches: Patches) -> tuple[Runs, Block, Array | None]:
        """Each patch as a run, with its residuals and its leads."""
        memory, bars, slots = self.forecaster.ahead(patches, np.arange(len(patches.slots)), 1)
        levels = patches.bars.levels
        before = None if levels is None else jnp.pad(levels[..., :-1], [(0, 0), (0, 0), (1, 0)], constant_values=np.nan)
        runs = Runs(Carry.of(memory, before), self.forecaster.outlook(forecast, memory, slots), bars, slots)
        return runs, residuals(bars, runs.outlook), leads(runs.carry, runs.outlook)

    def prepare(self, real: Window, scaling: Scaling | None = None) -> Data:
        cut = self.forecaster.cut(real)
        forecast = self.forecaster.fit(cut)
        patches, left, ahead = self._as_runs(forecast, cut)
        measured = measure(self.layout, *jax.device_get((left, ahead, patches.slots, real, scaling)))
        starts = choose_starts(left.by_path().observed.any((1, 2)), 0, self.runs * self.rollout)
        shape = (*jax.eval_shape(partial(traits, patch=self.patch), left).shape[:2], 1)
        gauge = Gauge(Usual(jnp.zeros(shape), jnp.eye(shape[0])), measured.thin and measured.thin.floor)
        if self.patch > 1:
            gauge = gauge._replace(usual=usual_traits(self._real_moments(patches, gauge, starts.training)[0]))
        target, noise = self._real_moments(patches, gauge, starts.training)
        held_out = self._real_moments(patches, gauge, starts.validation)[0]
        moves = scaling and scaling.returns
        fixed = Fixed(forecast, measured, gauge, moves and moves.still / moves.size)
        return Data(real, fixed, patches, starts, target, noise, held_out)

    def _windows(self, patches: Runs, starts: Array) -> Runs:
        return patches.joined((starts[:, None] + self.rollout * jnp.arange(self.runs)).ravel(), self.rollout)

    def _moments(self, real: Runs, made: Block | None, gauge: Gauge) -> Moments:
        return moments(real, made, gauge, self.patch, self.layout.bars_per_day)

    def _real_moments(self, patches: Runs, gauge: Gauge, starts: Array) -> tuple[Moments, Moments]:
        """The moments of these windows, and their noise in half a batch."""
        size = max(self.batch_size // 2, 1)
        groups = int(np.clip(len(starts) // size, 64, 512))
        chosen = np.random.default_rng(0).permutation(np.asarray(spaced(starts, groups * size)))
        return self._moments_of_groups(patches, gauge, chosen.reshape(groups, size))

    @partial(jax.jit, static_argnums=0)
    def _moments_of_groups(
        self, patches: Runs, gauge: Gauge, groups: Int[Array, "group window"]
    ) -> tuple[Moments, Moments]:
        found = lax.map(lambda starts: self._moments(self._windows(patches, starts), None, gauge), groups)
        noise = {name: jnp.sqrt(x.var(0).mean()) + 1e-4 for name, x in found.items()}
        return {name: x.mean(0) for name, x in found.items()}, noise

    def _optimiser(self, rate: float) -> optax.GradientTransformation:
        return adam(rate, 400, 0.5)

    def init(self, key: PRNGKeyArray, data: Data) -> State:
        generator_key, critic_key = jax.random.split(key)
        variables = self.generator.init(generator_key, data.fixed.measured, method="coefficients")
        window = self._windows(data.patches, data.starts.training[:1])
        critic = self.critic_network.init(critic_key, in_windows(window.left(), self.runs), window.slots[:1])["params"]
        optimiser = self._optimiser(0)
        return State(Averaged.of(variables["params"], optimiser), data.fixed, critic, optimiser.init(critic))

    def _own_windows(self, parts: int) -> int:
        """Each device's windows, of one of so many parts of a batch. A batch that does not divide is rounded up."""
        return -(-max(self.batch_size // parts, 1) // self.batch_parts)

    def batch(self, key: PRNGKeyArray, data: Data) -> Batch:
        """Windows are dealt out in turn, so that each device has its share of either half, and of the first quarter."""
        dealt = np.arange(2 * self._own_windows(2) * self.batch_parts, dtype=np.uint32).reshape(-1, self.batch_parts).T
        real = jax.vmap(partial(self._windows, data.patches))(draw(key, data.starts.training, dealt.size)[dealt])
        ids = (dealt[..., None] * self.runs + np.arange(self.runs, dtype=np.uint32)).reshape(self.batch_parts, -1)
        wanted = jax.tree.map(lambda x: jnp.broadcast_to(x, (self.batch_parts, *x.shape)), (data.target, data.noise))
        return Batch(real, jnp.asarray(ids), *wanted)

    def _fake(self, generator: PyTree, fixed: Fixed, real: Runs, noise: Noise) -> Block:
        """Generated bars in the place of the real ones. No gradient passes through the forecast."""
        coefficients = coefficients_of(self.generator, {"params": generator}, fixed.measured)

        def patch(carry: Carry, inputs: tuple[Array, Clock]) -> tuple[Carry, Block]:
            index, clock = inputs
            carry = carry._replace(memory=lax.stop_gradient(carry.memory))
            outlook = real.outlook
            if self.rollout > 1:
                outlook = self.forecaster.outlook(fixed.forecast, carry.memory, clock[0])
            setting = Setting(outlook, leads(carry, outlook), clock)
            bars = generate(self.layout, coefficients, setting, noise.later(index))
            return carry.after(bars, self.forecaster.rates), bars

        clock = real.clock(self.layout.bars_per_day)
        made = lax.scan(patch, real.carry, (jnp.arange(self.rollout), clock.reshape(self.rollout, self.patch, -1)))[1]
        made = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), made)
        if fixed.still is None:
            return made
        return made._replace(returns=made.returns * (jnp.abs(made.returns) >= at_times(fixed.still, clock)))

    def _gradients(self, state: State, key: PRNGKeyArray, share: Batch) -> tuple[PyTree, PyTree, Metrics]:
        """The generator's and the critic's, and the losses, from one device's share and averaged over all of them."""
        real, noise = share.real, Noise.drawn(key, 0)._replace(ids=share.ids)
        fake, pull_back = jax.vjp(lambda g: self._fake(g, state.fixed, real, noise), state.generator.params)
        # The critic is the costly part, so it sees a quarter of the batch.
        judged = self._own_windows(4)
        slots = real.slots[:: self.runs][:judged]

        def seen(made: Block | None) -> Array:
            return in_windows(real.left(made), self.runs)[:, :, :judged]

        def score(critic: PyTree, bars: Array, slots: Array) -> Any:
            return self.critic_network.apply({"params": critic}, bars, slots)

        def critic_loss(critic: PyTree) -> tuple[Array, Array]:
            both = jnp.concatenate([seen(None), seen(fake)], 2)
            scores, gradient_of = jax.vjp(lambda bars: score(critic, bars, jnp.tile(slots, 2)), both)
            penalty = (gradient_of(jnp.ones_like(scores))[0] ** 2).sum() / judged
            loss = jax.nn.softplus(scores[judged:] - scores[:judged]).mean()
            return loss + _PENALTY * penalty / 2, scores[:judged]

        (critic_value, real_scores), critic_gradient = jax.value_and_grad(critic_loss, has_aux=True)(state.critic)

        def generator_loss(fake: Block) -> tuple[Array, Metrics]:
            halves = jax.tree.map(lambda x: x.reshape(*x.shape[:-1], 2, -1), (real, fake))
            both = jax.vmap(partial(self._moments, gauge=state.fixed.gauge), -2)(*halves)
            own = [{name: x[half] for name, x in both.items()} for half in range(2)]
            # Every device has the same loss in the mean moments, and differentiates it through its own.
            first, second = jax.tree.map(lambda x, mean: x + lax.stop_gradient(mean - x), own, self._pooled(own))
            error = distance(first, second, share.target, share.noise)
            fooled = jax.nn.softplus(real_scores - score(state.critic, seen(fake), slots)).mean()
            return error + self.adversarial * fooled, {"critic": critic_value, "generator": fooled, "moments": error}

        cotangent, metrics = jax.grad(generator_loss, has_aux=True)(fake)
        return self._pooled((pull_back(cotangent)[0], critic_gradient, metrics))

    def _pooled(self, own: PyTree) -> PyTree:
        """The mean over the devices' shares, as one exchange."""
        if self.batch_parts == 1:
            return own
        flat, unflatten = ravel_pytree(own)
        return unflatten(lax.pmean(flat, "share"))

    def train_step(self, state: State, batch: Batch, key: PRNGKeyArray) -> tuple[State, Metrics]:
        """A relativistic GAN step with gradient penalties on both sides, plus the generator's moment loss.

        The devices exchange the moments, and then the gradients.
        """
        gradients = jax.vmap(partial(self._gradients, state, key), axis_name="share")(batch)
        generator_gradient, critic_gradient, metrics = jax.tree.map(lambda x: x[0], gradients)
        generator = state.generator.updated(generator_gradient, self._optimiser(self.learning_rate))
        updates, critic_optimiser = self._optimiser(self.learning_rate / 2).update(
            critic_gradient, state.critic_optimiser
        )
        return State(generator, state.fixed, optax.apply_updates(state.critic, updates), critic_optimiser), metrics

    def validate(self, state: State, data: Data, key: PRNGKeyArray) -> Metrics:
        """The moment distance on held-out windows, and the paper's cross-correlation distance."""
        groups = spaced(data.starts.validation, 32 * self.batch_size).reshape(-1, 32).T

        def one(inputs: tuple[Array, PRNGKeyArray]) -> tuple[Moments, list[Array]]:
            real = self._windows(data.patches, inputs[0])
            fake = self._fake(state.generator.average, state.fixed, real, Noise.drawn(inputs[1], len(real.slots)))
            both = (in_windows(real.left(made), len(real.slots))[:, :, 0] for made in (None, fake))
            return self._moments(real, fake, state.fixed.gauge), [pearson(jnp.concatenate(x).T) for x in both]

        found, (real, fake) = jax.tree.map(lambda x: x.mean(0), lax.map(one, (groups, jax.random.split(key, 32))))
        error = distance(found, found, data.held_out, data.noise)
        return {"validation": error, "correlation": ((real - fake) ** 2).mean()}

    def finish(self, state: State, data: Data, scaling: Scaling, key: PRNGKeyArray) -> Params:
        # The learned correlations become the measured ones, which is where calibration adjusts them.
        learned, (forecast, measured, *_) = state.generator.average, state.fixed
        own = coefficients_of(self.generator, {"params": learned}, measured)
        mixings: dict[str, Any] = {
            "bar_mixing": jnp.stack([own.network.shock_mixing, own.network.pulse_mixing]),
            "patch_mixing": jnp.stack([own.news_mixing, own.flow_mixing]),
        }
        generator = {"params": learned | jax.tree.map(jnp.zeros_like, mixings)}
        params = Params(forecast, generator, {"params": state.critic}, measured._replace(**mixings))
        return params if self.layout.sequences else calibrate(self, params, data.real, scaling, key)
