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
from jaxsynth.market.features import Block, Features, Scaling, Series
from jaxsynth.models.comets.networks import Critic, Generator, widened
from jaxsynth.models.protocol import Clock, Layout, Metrics, Trained, Window
from jaxsynth.models.windows import Starts, choose_starts, default_span, draw, spaced
from jaxsynth.noise import Noise
from jaxsynth.stats.correlation import pearson, upper


class Data(NamedTuple):
    real: Window
    starts: Starts


class State(NamedTuple):
    generator: PyTree
    critic: PyTree
    spectral: PyTree
    generator_optimiser: optax.OptState
    critic_optimiser: optax.OptState


def _kernels() -> Any:
    """Pallas is slow to import, and only a Hopper GPU needs it."""
    from jaxsynth.kernels import temporal

    return temporal


@dataclass(frozen=True)
class Comets(Trained):
    """One step is `critic_updates` updates of the critic, then `generator_updates` of the generator."""

    name = "comets"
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

    @property
    def features(self) -> Features:
        return "range" if self.layout.priced else "standard"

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
        return 16 * self.past * max(128, 2 * self.layout.assets)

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
        return jnp.concatenate([x for x in series[not self.layout.priced :] if x is not None], -1)

    @property
    def _width(self) -> int:
        """The channels that `advance` works with. The 16-bit backends pad them to whole vectors."""
        channels = self.layout.assets * (1 + (self.layout.volumes and self.layout.priced))
        multiple = {"float32": 1, "fused": 64}.get(self.backend, 16)
        return -(-channels // multiple) * multiple

    def _optimisers(self) -> list[optax.GradientTransformation]:
        return [optax.rmsprop(r, 0.99, eps_in_sqrt=False) for r in (self.generator_rate, self.critic_rate)]

    def prepare(self, real: Window) -> Data:
        sequence = self.layout.bars_per_day if self.layout.sequences else None
        observed = np.isfinite(real.series.returns).sum(1) > 0
        return Data(real, choose_starts(observed, self.past, self.future, sequence))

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

    def finish(self, state: State, data: Data, scaling: Scaling, key: PRNGKeyArray) -> PyTree:
        """Also measures the generator's own drift, which `advance` takes out of what it shows."""
        params = {
            "generator": state.generator,
            "critic": {"params": state.critic, "batch_stats": state.spectral},
            "drift": jnp.zeros(self.layout.assets),
        }
        starts = spaced(data.starts.training, 64)
        carry = self.spread(self.starts(params, data.real, starts), jnp.arange(len(starts)))
        run = jax.jit(self.free_run, static_argnums=4)
        _, paths = run(params, carry, Noise.drawn(key, len(starts)), data.real.slots[starts], 24 * self.future)
        return {**params, "drift": paths.returns.mean((0, 1))}

    def backends(self, device: jax.Device) -> tuple[str, ...]:
        fused = is_hopper(device) and _kernels().fits(self._width, self.past)
        return ("fused",) * fused + fast_operands(device)

    def pack(self, params: PyTree) -> PyTree:
        if self.backend == "float32":
            return params
        generator = widened(params["generator"], self._width)
        return {
            **params,
            "generator": generator,
            "kernel": _kernels().pack(generator) if self.backend == "fused" else None,
        }

    def spread(self, carries: PyTree, origins: Int[Array, " path"]) -> PyTree:
        """The past stays in the form that the products take, from block to block."""
        spare = self._width - carries.shape[-1]
        return super().spread(jnp.pad(carries.astype(self.generator.dtype), [(0, 0), (0, 0), (0, spare)]), origins)

    def start(self, params: PyTree, history: Window) -> Float[Array, "time channel"]:
        return jnp.nan_to_num(self._channels(history.series))

    def advance(self, params: PyTree, carry: Array, noise: Noise, clock: Clock) -> tuple[Array, Block]:
        z = jnp.concatenate(noise.normals(0, (-(-self.past // 2),)))[: self.past]
        slots = (clock[0] + jnp.arange(-self.past, 0)[:, None]) % self.layout.bars_per_day
        blocks = partial(_kernels().fused_blocks, params["kernel"]) if self.backend == "fused" else None
        future: Any = self.generator.apply({"params": params["generator"]}, carry, z, slots, blocks)
        made, assets = future.swapaxes(1, 2), self.layout.assets
        volumes = made[:, assets * self.layout.priced :][:, :assets] if self.layout.volumes else None
        block = Block(made[:, :assets] - params["drift"][:, None], volumes)
        return jnp.concatenate([carry, future.astype(carry.dtype)])[-self.past :], block

    def react(self, params: PyTree, carry: Array, moves: Float[Array, "time asset #path"]) -> Array:
        moves = moves[-self.past :].swapaxes(1, 2).astype(carry.dtype)
        return carry.at[-len(moves) :, :, : self.layout.assets].add(moves)

    def judge(self, params: PyTree, carry: Array, future: Block, clock: Clock) -> tuple[Array, Float[Array, " path"]]:
        """The carry after these bars, and the critic's score of them."""
        channels = self._channels(future.by_path())
        slots = (clock[0] + jnp.arange(-self.past, self.future)[:, None]) % self.layout.bars_per_day
        scores = self._score(params, carry.swapaxes(0, 1), channels, slots.T)
        return jnp.concatenate([carry, channels.swapaxes(0, 1)])[-self.past :], scores

    def with_head(self, params: PyTree, head: Float[Array, "channel channel"]) -> PyTree:
        """The parameters, with a correlation head of norm 1 in place of the critic's own."""
        own = {**params["critic"]["params"]["correlation"], "kernel": upper(head)[:, None]}
        return {**params, "critic": {**params["critic"], "params": {**params["critic"]["params"], "correlation": own}}}

    def _score(self, params: PyTree, past: Array, future: Array, clock: Int[Array, "#path time"]) -> Array:
        slots = jnp.broadcast_to(clock, (len(past), clock.shape[1]))
        scores: Any = self.critic_network.apply(params["critic"], past, future, slots)
        return scores

    def critic(
        self, params: PyTree, past: Series, future: Series, clock: Int[Array, "#path time"]
    ) -> Float[Array, " path"]:
        """Higher is more realistic. `clock` covers the past and the future."""
        before, after = (jnp.nan_to_num(self._channels(series)) for series in (past, future))
        return self._score(params, before, after, clock)
