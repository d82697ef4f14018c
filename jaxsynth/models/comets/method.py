"""Wasserstein training and autoregressive rollout of the published networks."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxsynth.errors import JaxsynthError
from jaxsynth.hardware import fast_operands, is_hopper
from jaxsynth.market.features import Block, Clock, Scaling, Series, Transform, Window
from jaxsynth.models.comets.networks import WIDTHS, Critic, Generator, widened
from jaxsynth.models.nn.layers import laid_out
from jaxsynth.models.nn.windows import Starts, choose_starts, default_span, draw, spaced
from jaxsynth.noise import Noise
from jaxsynth.protocol import Adversarial, Layout, Metrics, Saved
from jaxsynth.records import present
from jaxsynth.stats.correlation import pearson, upper


class Params(NamedTuple):
    generator: PyTree | None
    """The Flax module's parameters."""
    critic: PyTree | None
    """Its variables, with the spectral norms."""
    drift: Float[Array, " asset"] | None
    """The mean of the generator's returns, which `advance` takes out of what it shows."""
    kernel: Any | None = None
    """The temporal blocks as the fused kernels read them. Only `pack` sets it."""


class Past(NamedTuple):
    """The latest bars. For the fused kernels they are a ring, in which a block overwrites only the oldest."""

    bars: Float[Array, "time *path channel"]
    oldest: Int[Array, "1 path"] | None = None
    """In a ring, the row of the oldest bar, which is the same for every path."""

    def rows(self, bars: Int[np.ndarray, " bar"]) -> Int[Array, " bar"]:
        """Where some bars lie, counting from the oldest."""
        return (jnp.asarray(bars) + (0 if self.oldest is None else self.oldest[0, 0])) % len(self.bars)

    def then(self, future: Float[Array, "future path channel"]) -> "Past":
        future = future[-len(self.bars) :].astype(self.bars.dtype)
        if self.oldest is None:
            return Past(jnp.concatenate([self.bars[len(future) :], future]))
        rows = self.rows(np.arange(len(future)))
        bars = self.bars.at[rows].set(future, unique_indices=True, mode="promise_in_bounds")
        return Past(bars, (self.oldest + len(future)) % len(self.bars))


class Data(NamedTuple):
    real: Window
    starts: Starts


class State(NamedTuple):
    generator: PyTree
    critic: PyTree
    spectral: PyTree
    generator_optimiser: optax.OptState
    critic_optimiser: optax.OptState


def _kernel() -> Any:
    """Pallas is slow to import, and only a Hopper GPU needs it."""
    from jaxsynth.models.comets import kernel

    return kernel


@dataclass(frozen=True)
class Comets(Adversarial):
    """One step is `critic_updates` updates of the critic, then `generator_updates` of the generator."""

    name = "comets"
    revision = 2
    params_record = Params
    centring = "bar"
    takes_values = True
    contagion = False
    path_axis = 1
    validate_every = 20

    steps: int = 400
    past: int = 390
    future: int = 150
    batch_size: int = 128
    alpha: float = 1.0
    dropout: float = 0.2
    generator_updates: int = 4
    critic_updates: int = 1
    generator_rate: float = 1e-4
    critic_rate: float = 3e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dropout >= 1 or self.past + self.future < 4 or self.future < 2:
            raise JaxsynthError("comets needs dropout below 1, future of at least 2, and past + future of 4.")

        if self.layout.sequences and self.past + self.future > self.layout.bars_per_day:
            raise JaxsynthError(f"past + future must fit in the sequences' {self.layout.bars_per_day} steps.")

    @classmethod
    def defaults(cls, layout: Layout, bars: int, given: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(("past", "future"), default_span(layout), strict=True))

    @classmethod
    def upgrade(cls, saved: Saved) -> Saved:
        """Revision 1 gave plain values a drift that it never used."""
        unused = ["drift"] if saved.layout.values else []
        return saved._replace(params={name: x for name, x in saved.params.items() if name not in unused})

    @property
    def features(self) -> Transform:
        return "standard" if self.layout.values else "range"

    @property
    def block(self) -> int:
        return self.future

    @property
    def context(self) -> int:
        return self.past

    @property
    def cache_paths(self) -> int:
        return max(1600 // self.past, 1)

    @property
    def scratch_bytes(self) -> int:
        return (4 if self.backend == "fused" else 16) * self.past * max(128, 2 * self.layout.assets)

    @property
    def least_bars(self) -> int:
        return 2 * (self.past + self.future)

    @property
    def generator(self) -> Generator:
        return Generator(
            self.layout, self.future, self.dropout, jnp.dtype("float16" if self.backend == "fused" else self.backend)
        )

    @property
    def critic_network(self) -> Critic:
        return Critic(self.layout, self.alpha, self.dropout)

    def _channels(self, series: Series) -> Float[Array, "*batch time channel"]:
        return jnp.concatenate(jax.tree.leaves(series), -1)

    @property
    def _width(self) -> int:
        """The channels that `advance` works with. The 16-bit backends pad them to whole vectors."""
        channels = self.layout.assets * len(self.layout.channels)
        multiple = {"float32": 1, "fused": 64}.get(self.backend, 16)
        return -(-channels // multiple) * multiple

    def _optimisers(self) -> list[optax.GradientTransformation]:
        return [optax.rmsprop(r, 0.99, eps_in_sqrt=False) for r in (self.generator_rate, self.critic_rate)]

    def fit_bytes(self, bars: int) -> int:
        """The paths on which `finish` measures the drift."""
        return 12 * 64 * 24 * self.future * self._width

    @property
    def step_bytes(self) -> int:
        """Every layer's activations, every update's windows, and each window's correlations."""
        updates, channels = self.critic_updates + self.generator_updates, self._width
        bar = 64 * (sum(WIDTHS) + channels) + 8 * updates * channels
        return max(self.batch_size, 32) * ((self.past + self.future) * bar + 36 * channels**2)

    def prepare(self, real: Window) -> Data:
        sequence = self.layout.bars_per_day if self.layout.sequences else None
        return Data(real, choose_starts(np.any(real.series.observed, 1), self.past, self.future, sequence))

    def _windows(self, data: Data, starts: Array) -> Window:
        return data.real.take(starts - self.past, self.past + self.future)

    def init(self, key: PRNGKeyArray, data: Data) -> State:
        generator_key, critic_key = jax.random.split(key)
        window = self._windows(data, data.starts.training[:1])
        past, future = jnp.split(jnp.nan_to_num(self._channels(window.series)), [self.past], 1)
        slots = window.slots[:, : self.past].T
        generator = self.generator.init(generator_key, past.swapaxes(0, 1), 0.0 * slots, slots)["params"]
        critic = self.critic_network.init(critic_key, past, future, window.slots)

        def power_iteration(_: Array, spectral: PyTree) -> PyTree:
            variables = {"params": critic["params"], "batch_stats": spectral}
            updated = self.critic_network.apply(variables, past, future, window.slots, mutable=["batch_stats"])
            return updated[1]["batch_stats"]

        # Flax's first estimate of each spectral norm is far too small.
        spectral = lax.fori_loop(0, 15, power_iteration, critic["batch_stats"])
        optimisers = [o.init(p) for o, p in zip(self._optimisers(), (generator, critic["params"]), strict=True)]
        return State(generator, critic["params"], spectral, *optimisers)

    def batch(self, key: PRNGKeyArray, data: Data) -> Window:
        """Windows shaped (batch, update, time, ...): every update in a step has its own."""
        updates = self.critic_updates + self.generator_updates
        windows = self._windows(data, draw(key, data.starts.training, self.batch_size * updates))
        return jax.tree.map(lambda x: x.reshape(self.batch_size, updates, *x.shape[1:]), windows)

    def _real_and_fake(self, generator: PyTree, window: Window, key: PRNGKeyArray, train: bool) -> list[Array]:
        """The past, the real future and a generated one. What is missing from one is zero in both futures."""
        noise_key, dropout_key = jax.random.split(key)
        past, future = jnp.split(self._channels(window.series), [self.past], 1)
        past = jnp.nan_to_num(past)
        slots = window.slots[:, : self.past].T
        z = jax.random.normal(noise_key, slots.shape)
        rngs = {"dropout": dropout_key} if train else {}
        fake: Any = self.generator.apply({"params": generator}, past.swapaxes(0, 1), z, slots, rngs=rngs)
        return [past, jnp.nan_to_num(future), jnp.where(jnp.isnan(future), 0, fake.swapaxes(0, 1))]

    def train_step(self, state: State, batch: Window, key: PRNGKeyArray) -> tuple[State, Metrics]:
        generator_optimiser, critic_optimiser = self._optimisers()

        def update_critic(state: State, inputs: tuple[Window, PRNGKeyArray]) -> tuple[State, Array]:
            window, (fake_key, dropout_key) = inputs[0], jax.random.split(inputs[1])
            past, real, fake = self._real_and_fake(state.generator, window, fake_key, True)

            def loss(critic: PyTree) -> tuple[Array, PyTree]:
                both = map(jnp.concatenate, ([past, past], [real, fake], [window.slots] * 2))
                variables = {"params": critic, "batch_stats": state.spectral}
                scores, updated = self.critic_network.apply(
                    variables, *both, mutable=["batch_stats"], rngs={"dropout": dropout_key}
                )
                return scores[len(real) :].mean() - scores[: len(real)].mean(), updated["batch_stats"]

            (value, spectral), gradient = jax.value_and_grad(loss, has_aux=True)(state.critic)
            updates, optimiser = critic_optimiser.update(gradient, state.critic_optimiser)
            critic = optax.apply_updates(state.critic, updates)
            return state._replace(critic=critic, spectral=spectral, critic_optimiser=optimiser), value

        def update_generator(state: State, inputs: tuple[Window, PRNGKeyArray]) -> tuple[State, Array]:
            window, (fake_key, dropout_key) = inputs[0], jax.random.split(inputs[1])

            def loss(generator: PyTree) -> Array:
                past, _, fake = self._real_and_fake(generator, window, fake_key, True)
                variables = {"params": state.critic, "batch_stats": state.spectral}
                rngs = {"dropout": dropout_key}
                scores: Any = self.critic_network.apply(variables, past, fake, window.slots, rngs=rngs)
                return -scores.mean()

            value, gradient = jax.value_and_grad(loss)(state.generator)
            updates, optimiser = generator_optimiser.update(gradient, state.generator_optimiser)
            generator = optax.apply_updates(state.generator, updates)
            return state._replace(generator=generator, generator_optimiser=optimiser), value

        keys = jax.random.split(key, self.critic_updates + self.generator_updates)
        inputs = jax.tree.map(lambda x: x.swapaxes(0, 1), batch), keys
        first = self.critic_updates
        state, critic_losses = lax.scan(update_critic, state, jax.tree.map(lambda x: x[:first], inputs))
        state, generator_losses = lax.scan(update_generator, state, jax.tree.map(lambda x: x[first:], inputs))
        return state, {"critic": critic_losses.mean(), "generator": generator_losses.mean()}

    def validate(self, state: State, data: Data, key: PRNGKeyArray) -> Metrics:
        """The paper's cross-correlation distance, plus the error in each channel's mean and spread."""
        window = self._windows(data, spaced(data.starts.validation, 128))
        _, real, fake = self._real_and_fake(state.generator, window, key, False)
        distance = ((pearson(real).mean(0) - pearson(fake).mean(0)) ** 2).mean()
        size = real.std((0, 1)) + 1e-3
        errors = (real.mean((0, 1)) - fake.mean((0, 1))) / size, (real.std(1) - fake.std(1)).mean(0) / size
        return {"validation": distance + 0.1 * jnp.square(jnp.stack(errors)).mean(), "correlation": distance}

    def finish(self, state: State, data: Data, scaling: Scaling, key: PRNGKeyArray) -> Params:
        """Also measures the generator's own drift."""
        params = Params(state.generator, {"params": state.critic, "batch_stats": state.spectral}, None)
        if self.layout.values:
            return params
        starts = spaced(data.starts.training, 64)
        carry = self.for_paths(self.starts(params, data.real, starts), jnp.arange(len(starts)))
        run = jax.jit(self.free_run, static_argnums=4)
        _, paths = run(params, carry, Noise.drawn(key, len(starts)), data.real.slots[starts], 24 * self.future)
        return params._replace(drift=paths.returns.mean((0, 1)))

    def backends(self, device: jax.Device) -> tuple[str, ...]:
        fused = is_hopper(device) and _kernel().fits(self._width, self.past)
        return ("fused",) * fused + fast_operands(device)

    def pack(self, params: Params) -> Params:
        generator = params.generator if self.backend == "float32" else widened(params.generator, self._width)
        return Params(generator, None, params.drift, _kernel().pack(generator) if self.backend == "fused" else None)

    def for_paths(self, carries: Past, origins: Int[Array, " path"]) -> Past:
        """The past stays in the form that the products take, from block to block."""
        spare = [(0, 0), (0, 0), (0, self._width - carries.bars.shape[-1])]
        bars = jnp.pad(carries.bars.astype(self.generator.dtype), spare)
        oldest = jnp.zeros((1, len(origins)), jnp.int32) if self.backend == "fused" else None
        return Past(super().for_paths(bars, origins), oldest)

    def start(self, params: Params, history: Window) -> Past:
        return Past(jnp.nan_to_num(self._channels(history.series)))

    def advance(self, params: Params, carry: Past, noise: Noise, clock: Clock) -> tuple[Past, Block]:
        z = jnp.concatenate(noise.normals(0, (-(-self.past // 2),)))[: self.past]
        slots = (clock[0] + jnp.arange(-self.past, 0)[:, None]) % self.layout.bars_per_day
        fused = self.backend == "fused"
        blocks = partial(_kernel().fused_blocks, params.kernel, carry.rows(np.arange(1))) if fused else None
        future: Any = self.generator.apply({"params": present(params.generator)}, carry.bars, z, slots, blocks)
        made, assets = future.swapaxes(1, 2), self.layout.assets
        returns = made[:, :assets] - (0 if params.drift is None else params.drift[:, None])
        last = assets * len(self.layout.channels)
        bars = self.layout.block(returns, made[:, last - assets : last])
        return carry.then(future), laid_out(bars) if fused else bars

    def react(self, params: Params, carry: Past, moves: Float[Array, "time asset #path"]) -> Past:
        moves = moves[-self.past :].swapaxes(1, 2).astype(carry.bars.dtype)
        rows = carry.rows(np.arange(-len(moves), 0))
        return carry._replace(bars=carry.bars.at[rows, :, : self.layout.assets].add(moves, unique_indices=True))

    @property
    def judged_lengths(self) -> range:
        return range(self.future, self.future + 1)

    def judge(self, params: Params, carry: Past, future: Block, clock: Clock) -> tuple[Past, Float[Array, " path"]]:
        past, channels = carry.bars.swapaxes(0, 1), self._channels(future.by_path())
        slots = (clock[0] + jnp.arange(-self.past, self.future)[:, None]) % self.layout.bars_per_day
        slots = jnp.broadcast_to(slots.T, (len(past), len(slots)))
        scores: Any = self.critic_network.apply(present(params.critic), past, channels, slots)
        return carry.then(channels.swapaxes(0, 1)), scores

    def for_judging(self, params: Params) -> Params | None:
        return params.critic and params._replace(generator=None)

    def with_head(self, params: Params, head: Float[Array, "channel channel"]) -> Params:
        layers = present(params.critic)["params"]
        own = {**layers["correlation"], "kernel": upper(head)[:, None]}
        return params._replace(critic={**present(params.critic), "params": {**layers, "correlation": own}})
