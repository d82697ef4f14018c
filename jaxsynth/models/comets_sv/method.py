"""Training and rollout of the stochastic-volatility CoMeTS-GAN."""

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

from jaxsynth.errors import whole_number
from jaxsynth.hardware import fast_operands, is_hopper
from jaxsynth.market.features import Block, Clock, Scaling, Window
from jaxsynth.models.comets_sv.calibration import calibrate
from jaxsynth.models.comets_sv.critic import Critic
from jaxsynth.models.comets_sv.generator import Generator, Rounded, generate, texture
from jaxsynth.models.comets_sv.moments import Moments, distance, moments
from jaxsynth.models.comets_sv.parameters import Measured, Packed, Params, from_revision_1
from jaxsynth.models.nn.averaged import Averaged, adam
from jaxsynth.models.nn.layers import laid_out
from jaxsynth.models.nn.windows import Starts, choose_starts, draw, spaced
from jaxsynth.models.volatility.forecast import Outlook, residuals
from jaxsynth.models.volatility.forecaster import Forecaster, Patches, default_memory, default_patch
from jaxsynth.models.volatility.memory import Memory, update
from jaxsynth.models.volatility.remembering import Remembering
from jaxsynth.noise import Noise
from jaxsynth.protocol import Adversarial, Layout, Metrics, Saved
from jaxsynth.records import present
from jaxsynth.stats.correlation import mixing, pairwise, pearson
from jaxsynth.stats.facts import stretch_bars

_CRITIC_BARS, _FEWEST_JUDGED = 32, 16
_PENALTY = 30.0


class Residuals(NamedTuple):
    """Real patches relative to their forecasts, with the stress forecast for each and its first slot."""

    patches: Block
    stress: Float[Array, " path"] | None
    slots: Int[Array, " path"]


class Batch(NamedTuple):
    """Every array has a first axis for the devices' shares, so that each device works on windows of its own."""

    real: Residuals
    ids: UInt32[Array, "share path"]
    """Each patch's place in the whole batch, which numbers its noise."""
    target: Moments
    noise: Moments


class Data(NamedTuple):
    real: Window
    forecast: PyTree
    measured: Measured
    residuals: Residuals
    starts: Starts
    target: Moments
    noise: Moments
    """The standard error of each moment in half a batch."""
    held_out: Moments


class State(NamedTuple):
    generator: Averaged
    measured: Measured
    critic: PyTree
    critic_optimiser: optax.OptState


@dataclass(frozen=True)
class CometsSV(Remembering, Adversarial):
    """`patch` is the bars made at once, and `memory` the longest time scale, in patches.

    `adversarial` weighs the critic's score against the moment loss.
    """

    name = "comets-sv"
    revision = 2
    params_record = Params
    centring = "bar"
    takes_values = True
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

    @property
    def _moment_bytes(self) -> int:
        """Those of one set of moments, which is nearly all matrices."""
        return 4 * (3 if self.patch == 1 else 5) * self.layout.assets**2

    def fit_bytes(self, bars: int) -> int:
        """The forecast; the moments of every group of real windows, twice; or the paths of calibration."""
        groups = int(np.clip(7 * bars // self.patch // 8 // max(self.batch_size // 2, 1), 64, 512))
        paths = max(8_000_000, 4 * stretch_bars(bars, self.layout.bars_per_day) * self.layout.assets)
        return max(self.forecaster.fit_bytes(bars), 2 * groups * self._moment_bytes, 40 * paths)

    @property
    def step_bytes(self) -> int:
        assets = self.layout.assets
        return 1200 * self.batch_size * self.span * self.patch * assets + 2000 * assets**2 + 32 * self._moment_bytes

    def prepare(self, real: Window) -> Data:
        patches = self.forecaster.cut(real)
        forecast = self.forecaster.fit(patches)
        left = self._residuals(forecast, self.forecaster.ahead(patches, np.arange(len(patches.slots)), 1))
        starts = choose_starts(left.patches.by_path().observed.any((1, 2)), 0, self.span)
        target, noise = self._real_moments(left, starts.training)
        held_out = self._real_moments(left, starts.validation)[0]
        return Data(real, forecast, _measure(left.patches), left, starts, target, noise, held_out)

    def _windows(self, left: Residuals, starts: Array) -> Residuals:
        rows = (starts[:, None] + jnp.arange(self.span)).ravel()
        return jax.tree.map(lambda x: x[..., rows], left)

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
        noise = {name: jnp.sqrt(x.var(0).mean()) + 1e-4 for name, x in found.items()}
        return {name: x.mean(0) for name, x in found.items()}, noise

    def _optimiser(self, rate: float) -> optax.GradientTransformation:
        return adam(rate, 400, 0.5)

    def init(self, key: PRNGKeyArray, data: Data) -> State:
        generator_key, critic_key = jax.random.split(key)
        variables = self.generator.init(generator_key, data.measured, method="coefficients")
        window = self._windows(data.residuals, data.starts.training[:1])
        critic = self.critic_network.init(critic_key, self._bars(window.patches), window.slots[:1])["params"]
        optimiser = self._optimiser(0)
        return State(Averaged.of(variables["params"], optimiser), data.measured, critic, optimiser.init(critic))

    def _own_windows(self, parts: int) -> int:
        """Each device's windows, of one of so many parts of a batch. A batch that does not divide is rounded up."""
        return -(-max(self.batch_size // parts, 1) // self.batch_parts)

    def batch(self, key: PRNGKeyArray, data: Data) -> Batch:
        """Windows are dealt out in turn, so that each device has its share of either half, and of the first quarter."""
        dealt = np.arange(2 * self._own_windows(2) * self.batch_parts, dtype=np.uint32).reshape(-1, self.batch_parts).T
        real = jax.vmap(partial(self._windows, data.residuals))(draw(key, data.starts.training, dealt.size)[dealt])
        ids = (dealt[..., None] * self.span + np.arange(self.span, dtype=np.uint32)).reshape(self.batch_parts, -1)
        wanted = jax.tree.map(lambda x: jnp.broadcast_to(x, (self.batch_parts, *x.shape)), (data.target, data.noise))
        return Batch(real, jnp.asarray(ids), *wanted)

    def _fake(self, generator: PyTree, measured: Measured, real: Residuals, noise: Noise) -> Block:
        """Generated residuals under the real ones' conditions, zero wherever those are missing."""
        zero = jnp.zeros((self.layout.assets, len(real.slots)))
        outlook = Outlook(zero if self.layout.returns else None, zero if self.layout.levels else None, real.stress)
        fake = self.generator.apply({"params": generator}, measured, outlook, noise, real.slots)
        return jax.tree.map(lambda x, seen: jnp.where(jnp.isnan(seen), 0, x), fake, real.patches)

    def _bars(self, patches: Block, span: int | None = None) -> Float[Array, "series asset batch time"]:
        """Patches joined into the critic's windows."""
        stacked = jnp.nan_to_num(jnp.stack([x for x in patches if x is not None])).transpose(0, 2, 3, 1)
        return stacked.reshape(*stacked.shape[:2], -1, (span or self.span) * self.patch)

    def _gradients(self, state: State, key: PRNGKeyArray, share: Batch) -> tuple[PyTree, PyTree, Metrics]:
        """The generator's and the critic's, and the losses, from one device's share and averaged over all of them."""
        real, noise = share.real, Noise.drawn(key, 0)._replace(ids=share.ids)
        fake, pull_back = jax.vjp(lambda g: self._fake(g, state.measured, real, noise), state.generator.params)
        # The critic is the costly part, so it sees a quarter of the batch.
        judged = self._own_windows(4)
        real_bars, slots = self._bars(real.patches)[:, :, :judged], real.slots[:: self.span][:judged]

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
            half = len(real.slots) // 2
            own = [
                self._moments(jax.tree.map(lambda x, rows=rows: x[..., rows], fake), real.slots[rows])
                for rows in (slice(half), slice(half, None))
            ]
            # Every device has the same loss in the mean moments, and differentiates it through its own.
            first, second = jax.tree.map(lambda x, mean: x + lax.stop_gradient(mean - x), own, self._pooled(own))
            error = distance(first, second, share.target, share.noise)
            fooled = jax.nn.softplus(real_scores - score(state.critic, self._bars(fake)[:, :, :judged], slots)).mean()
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
        return State(generator, state.measured, optax.apply_updates(state.critic, updates), critic_optimiser), metrics

    def validate(self, state: State, data: Data, key: PRNGKeyArray) -> Metrics:
        """The moment distance on held-out windows, and the paper's cross-correlation distance."""
        groups = spaced(data.starts.validation, 32 * self.batch_size).reshape(-1, 32).T

        def one(inputs: tuple[Array, PRNGKeyArray]) -> tuple[Moments, list[Array]]:
            real = self._windows(data.residuals, inputs[0])
            fake = self._fake(state.generator.average, state.measured, real, Noise.drawn(inputs[1], len(real.slots)))
            channels = [self._bars(p).reshape(-1, self.patch * len(real.slots)).T for p in (real.patches, fake)]
            return self._moments(fake, real.slots), [pearson(x) for x in channels]

        found, (real, fake) = jax.tree.map(lambda x: x.mean(0), lax.map(one, (groups, jax.random.split(key, 32))))
        # Few windows are held out, so their own noise is damped with the training windows' moments.
        target = jax.tree.map(lambda a, b: (a + 3 * b) / 4, data.held_out, data.target)
        return {"validation": distance(found, found, target, data.noise), "correlation": ((real - fake) ** 2).mean()}

    def finish(self, state: State, data: Data, scaling: Scaling, key: PRNGKeyArray) -> Params:
        # The learned correlations become the measured ones, which is where calibration adjusts them.
        learned = state.generator.average
        network = _coefficients(self.generator, {"params": learned}, state.measured).network
        bar_mixing = jnp.stack([network.shock_mixing, network.pulse_mixing])
        generator = {"params": {**learned, "bar_mixing": jnp.zeros_like(bar_mixing)}}
        params = Params(
            data.forecast, generator, {"params": state.critic}, state.measured._replace(bar_mixing=bar_mixing)
        )
        return params if self.layout.sequences else calibrate(self, params, data.real, scaling, key)

    def backends(self, device: jax.Device) -> tuple[str, ...]:
        if device.platform == "cpu":  # Converting costs it more than these small products save.
            return ()
        fused = is_hopper(device) and _kernel().fits(self.layout.assets, self.patch)
        return ("fused",) * fused + fast_operands(device)

    def pack(self, params: Params) -> Packed:
        coefficients = _coefficients(self.generator, params.generator, params.measured)
        if self.backend == "fused":
            return Packed(params.forecast, coefficients, _kernel().pack(coefficients.network))
        rounded = None if self.backend == "float32" else Rounded.of(coefficients.network, jnp.dtype(self.backend))
        return Packed(params.forecast, coefficients, rounded)

    def sliding_starts(self, params: PyTree, real: Window, ends: Int[Array, " path"], summary: PyTree | None) -> Memory:
        return self.forecaster.sliding_starts(params.forecast, real, ends, summary)

    def advance(self, params: Params | Packed, carry: Memory, noise: Noise, clock: Clock) -> tuple[Memory, Block]:
        forecast, coefficients, faster = params if isinstance(params, Packed) else self.pack(params)
        if self.backend == "fused":
            draw = partial(_kernel().fused_texture, faster, self.layout.assets)
        else:
            draw = partial(texture, coefficients.network, faster)
        outlook = self.forecaster.outlook(forecast, carry, clock[0])
        patches = generate(self.layout, coefficients, outlook, noise, clock[0], draw)
        patches = laid_out(patches) if self.backend == "fused" else patches
        return update(carry, patches, self.forecaster.rates), patches

    def react(self, params: PyTree, carry: Memory, moves: Float[Array, "time asset #path"]) -> Memory:
        return self.forecaster.react(carry, moves)

    @property
    def judged_lengths(self) -> range:
        return range(_FEWEST_JUDGED + -_FEWEST_JUDGED % self.patch, 2**31)

    def judge(self, params: Params, carry: Memory, future: Block, clock: Clock) -> tuple[Memory, Float[Array, " path"]]:
        """Only the last whole patches count."""
        span, paths = len(clock) // self.patch, jax.tree.leaves(future)[0].shape[-1]
        carry, before = self.forecaster.along(carry, future)

        def in_a_row(x: Array) -> Array:
            """Each path's patches side by side, from patches on axis 0."""
            return jnp.moveaxis(x, 0, -1).reshape(*x.shape[1:-1], -1)

        bars = jax.tree.map(lambda x: x[-span * self.patch :].reshape(span, self.patch, *x.shape[1:]), future)
        slots = jnp.broadcast_to(clock[-span * self.patch :: self.patch], (span, paths))
        left = self._residuals(params.forecast, jax.tree.map(in_a_row, Patches(before, bars, slots)))
        scores: Any = self.critic_network.apply(present(params.critic), self._bars(left.patches, span), slots[0])
        return carry, scores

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
def _coefficients(generator: Generator, variables: PyTree, measured: Measured) -> Any:
    return generator.apply(variables, measured, method="coefficients")


def _measure(patches: Block) -> Measured:
    """From real residuals. Without levels, pulses follow the sizes of returns; without returns, shocks are white."""
    returns = None if patches.returns is None else np.clip(patches.returns, -10, 10)
    levels = np.abs(np.asarray(returns)) if patches.levels is None else np.asarray(patches.levels)
    assets = levels.shape[1]

    def of_bars(x: np.ndarray) -> np.ndarray:
        return mixing(pairwise(x.swapaxes(1, 2).reshape(-1, assets)))

    def of_patches(x: np.ndarray) -> np.ndarray:
        return mixing(pairwise(np.nan_to_num(x).mean(0).T))

    shocks, news = (np.eye(assets),) * 2 if returns is None else (of_bars(returns), of_patches(np.abs(returns) - 1))
    spread = np.sqrt(np.nansum(levels**2, (0, 2)) / np.maximum(np.isfinite(levels).sum((0, 2)), 1))
    found = np.stack([shocks, of_bars(levels)]), np.stack([news, of_patches(levels)]), spread, 0
    return Measured(*(jnp.asarray(x, jnp.float32) for x in found))
