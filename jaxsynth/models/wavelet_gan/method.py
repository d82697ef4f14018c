"""Training and rollout of the wavelet GAN. One network serves every asset."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxsynth.errors import JaxsynthError, whole_number
from jaxsynth.market.features import Block, Clock, Scaling, Transform, Window
from jaxsynth.models.nn.windows import choose_starts, spaced
from jaxsynth.models.volatility.forecast import Outlook, residuals
from jaxsynth.models.volatility.forecaster import Forecaster, default_memory, default_patch
from jaxsynth.models.volatility.levels import Levels, fit_levels, with_levels
from jaxsynth.models.volatility.memory import Memory
from jaxsynth.models.volatility.remembering import Remembering
from jaxsynth.models.wavelet_gan import head
from jaxsynth.models.wavelet_gan.networks import Discriminator, Estimate, Generator, subsample
from jaxsynth.models.wavelet_gan.parameters import Batch, Carry, Data, Params, State
from jaxsynth.models.wavelet_gan.targets import detrended, huber, reweighted, scale_factor
from jaxsynth.noise import Noise
from jaxsynth.protocol import Layout, Metrics, Trained, choice
from jaxsynth.records import present
from jaxsynth.stats.correlation import BYTES_A_PAIR

_RATES = ("detrend", "encoder", "prediction", "trend", "spread", "discriminator")
_PUBLISHED = {
    "steps": 60_000,
    "windows": 30,
    "width": 64,
    "discriminator_width": 16,
    "batch_size": 50,
    "examples": 10_000,
    "losses": "published",
    "decay": 0.99,
    "square_decay": 0.9999,
    "halved_at": 10**9,
    **{f"{part}_rate": 1e-3 for part in _RATES},
}
_ESTIMATE_NOISE = 0.1
_HUBER_WEIGHT = 100 / 3
_DRAWS = 16


@dataclass(frozen=True)
class WaveletGAN(Remembering, Trained):
    """`windows` windows of `window` bars, which overlap by `overlap`, give the next `horizon` bars.

    The published losses make a point forecast, and its rollouts feed back the previous estimate. The scored ones add
    a proper score of random futures, and feed back the generated bars, lined up with the target.
    """

    name = "wavelet-gan"
    params_record = Params
    centring = "bar"
    ticks = True
    compiler_bytes = 1_300_000_000

    steps: int = 2000
    preset: str = choice("default", "published")
    losses: str = choice("scored", "published")
    window: int = 80
    overlap: int = 30
    windows: int = 4
    horizon: int = 16
    width: int = 8
    discriminator_width: int = 1
    memory: int = 250
    own_scale: bool = False
    """Scale the target by its own factor, as Luna's script does. That looks ahead, so paths lose their units."""
    examples: int = 4_000_000
    batch_size: int = 32
    detrend_rate: float = 1e-2
    encoder_rate: float = 1e-2
    prediction_rate: float = 1e-2
    trend_rate: float = 1e-2
    spread_rate: float = 1e-2
    discriminator_rate: float = 1e-3
    decay: float = 0.9
    square_decay: float = 0.99
    halved_at: int = 300

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layout.values:
            raise JaxsynthError("wavelet-gan models returns, so it needs prices. For plain values, use difftime.")
        whole_number("window", self.window, 56, 256)  # The discriminator's six convolutions span 49 bars.
        whole_number("overlap", self.overlap, most=self.window - 1)
        whole_number("horizon", self.horizon, self.forecaster.patch, self.window - 1)
        if self.width % 4 or max(self.decay, self.square_decay) >= 1:
            raise JaxsynthError("wavelet-gan needs a width that is a multiple of 4, and decays below 1.")

    @classmethod
    def defaults(cls, layout: Layout, bars: int, given: dict[str, Any]) -> dict[str, Any]:
        memory = default_memory(layout, bars, default_patch(layout, 16))
        return {"memory": memory, **(_PUBLISHED if given.get("preset") == "published" else {})}

    @property
    def scored(self) -> bool:
        return self.losses == "scored"

    @property
    def candles(self) -> int:
        return self.window + (self.windows - 1) * (self.window - self.overlap)

    @property
    def forecaster(self) -> Forecaster:
        return Forecaster(self.layout, default_patch(self.layout, 16), self.memory, 0.98)

    @property
    def generator(self) -> Generator:
        return Generator(self.window, self.window - self.overlap, self.width)

    @property
    def features(self) -> Transform:
        return "seasonal" if self.scored else "standard"

    @property
    def block(self) -> int:
        return self.horizon

    @property
    def context(self) -> int:
        return max(self.candles, self.forecaster.context)

    @property
    def recent_bars(self) -> int:
        return self.candles + -self.candles % self.forecaster.patch

    @property
    def least_bars(self) -> int:
        return 2 * (self.candles + self.horizon)

    @property
    def cache_paths(self) -> int:
        return max(16 // self.layout.assets, 1)

    @property
    def scratch_bytes(self) -> int:
        return 3000 * self.window * (self.windows + self.width // 2) * self.layout.assets

    def _optimiser(self) -> optax.GradientTransformation:
        def adam(rate: float) -> optax.GradientTransformation:
            return optax.flatten(optax.adam(lambda t: rate / (1 + t / self.halved_at), self.decay, self.square_decay))

        parts = {part: adam(getattr(self, f"{part}_rate")) for part in _RATES}
        return optax.partition(parts, lambda params: {name: name.partition("_")[0] for name in params})

    def fit_bytes(self, bars: int) -> int:
        """The forecast; or the correlations, and the networks' work on all assets at once."""
        assets = self.layout.assets
        forecast = self.forecaster.fit_bytes(bars, self.horizon // self.forecaster.patch)
        return max(forecast, BYTES_A_PAIR * assets**2 + max(assets, 32) * self.scratch_bytes // assets // 2)

    @property
    def step_bytes(self) -> int:
        return 3 * self.batch_size * self.scratch_bytes // self.layout.assets

    def prepare(self, real: Window) -> Data:
        patch, assets = self.forecaster.patch, self.layout.assets
        real = jax.tree.map(lambda x: x[len(x) % patch :], real)
        patches = self.forecaster.cut(real)
        forecast = self.forecaster.fit(patches, self.horizon // patch)
        outlook = jax.jit(self.forecaster.outlook)(forecast, patches.memory, patches.slots)
        observed = real.series.observed
        starts = choose_starts(observed.any(1), self.candles, self.horizon, None, patch)

        def examples(starts: Array) -> Array:
            row, asset = np.nonzero(observed[starts - 1] | observed[starts])
            rows = np.stack([np.asarray(starts)[row], asset], 1)
            return spaced(jnp.asarray(rows, jnp.int32), min(len(rows), self.examples))

        some = spaced(starts.training, min(len(starts.training), max(30_000 // assets, 500)))
        left = residuals(
            real.take(some, self.horizon).series.paths_last(), jax.tree.map(lambda x: x[..., some // patch], outlook)
        )
        return Data(real, patches.memory, outlook.size, forecast, head.fit_joint(left), *map(examples, starts))

    def _examples(self, data: Data, rows: Int[Array, "batch 2"]) -> Batch:
        starts, assets = rows.T
        times = starts[:, None] + jnp.arange(-self.candles, self.horizon)
        return Batch(
            present(data.real.series.returns)[times, assets[:, None]],
            data.sizes[assets, starts // self.forecaster.patch],
        )

    def batch(self, key: PRNGKeyArray, data: Data) -> Batch:
        return self._examples(data, data.training[jax.random.randint(key, (self.batch_size,), 0, len(data.training))])

    def _last_window(self, x: Float[Array, "candle batch"]) -> Float[Array, "time batch"]:
        """The previous estimate, were it perfect."""
        return detrended(reweighted(x[-self.window :]))

    def _estimate(
        self, variables: PyTree, x: Array, previous: Array, noise: Array, train: bool
    ) -> tuple[Estimate, Any]:
        if self.scored:
            previous = jnp.pad(previous[self.horizon :], [(0, self.horizon), (0, 0)])
        previous += _ESTIMATE_NOISE * scale_factor(x) * noise
        made: Any = self.generator.apply(variables, x, previous, mutable=["batch_stats"] if train else [])
        return made

    def _spread(self, network: PyTree, estimate: Estimate, x: Array, sizes: Array) -> head.Spread:
        spread: Any = head.SpreadHead(self.horizon).apply({"params": network["spread"]}, estimate, x, sizes)
        return spread

    def init(self, key: PRNGKeyArray, data: Data) -> State:
        keys, x, window = jax.random.split(key, 3), jnp.ones((self.candles, 1)), jnp.ones((self.window, 1))
        estimate, variables = self.generator.init_with_output(keys[0], x, window)
        own = head.SpreadHead(self.horizon).init(keys[1], estimate, x, jnp.zeros(1))["params"]
        generator, critic = (
            {**variables["params"], "spread": own},
            Discriminator(self.discriminator_width).init(keys[2], window),
        )
        optimiser = self._optimiser().init({**generator, "discriminator": critic["params"]})
        return State(generator, variables["batch_stats"], critic, optimiser)

    def _supervised(self, generator: PyTree, statistics: PyTree, batch: Batch, key: PRNGKeyArray, train: bool) -> Any:
        """The loss without the discriminator and the window for it to judge; then the real window and the rest."""
        bars, noise = batch.bars.T, Noise.drawn(key, len(batch.bars))
        x, y = jnp.nan_to_num(bars[: self.candles]), jnp.nan_to_num(bars[-self.window :])
        variables = {"params": generator, "batch_stats": statistics}
        estimate, updated = self._estimate(
            variables, x, self._last_window(x), noise.normals(0, (self.window,))[0], train
        )
        real = reweighted(y / (scale_factor(y) if self.own_scale else estimate.scale))
        windows = detrended(reweighted(subsample(x / estimate.scale, self.window, self.window - self.overlap)))
        errors = estimate.windows - windows, estimate.detrended - detrended(real), estimate.whole - real
        metrics = {"huber": sum(map(huber, errors)), "error": jnp.abs(errors[2]).mean()}
        loss, shown = _HUBER_WEIGHT * metrics["huber"], estimate.whole
        if self.scored:
            z, own = noise.normals(1, (_DRAWS, self.horizon))
            spread, size = self._spread(generator, estimate, x, batch.sizes), jnp.exp(batch.sizes)
            draws = head.shocks(spread, z, noise.normals(2, (_DRAWS, 1))[0], own)
            metrics["score"] = head.score(draws, bars[self.candles :] / size)
            loss += _HUBER_WEIGHT * self.horizon * metrics["score"]
            # The discriminator sees a sampled future. Reweighting hides its tails, so it may not train them.
            sampled = reweighted(y.at[-self.horizon :].set(lax.stop_gradient(draws[0]) * size)) / estimate.scale
            shown = shown.at[-self.horizon :].add(sampled[-self.horizon :])
        return (loss, shown), (real, updated.get("batch_stats"), metrics)

    def train_step(self, state: State, batch: Batch, key: PRNGKeyArray) -> tuple[State, Metrics]:
        """Both networks' gradients come from one forward pass."""
        supervised = partial(self._supervised, statistics=state.statistics, batch=batch, key=key, train=True)
        (_, shown), through_generator, (real, statistics, metrics) = jax.vjp(supervised, state.generator, has_aux=True)

        def logits(critic: PyTree, window: Array) -> Array:
            return Discriminator(self.discriminator_width).apply(
                {**state.critic, "params": critic}, window, mutable=["batch_stats"]
            )[0]

        def surprise(logits: Array) -> Array:
            """Half the mean of -log D."""
            return jax.nn.softplus(-logits).mean() / 2

        critic = state.critic["params"]
        fake, through_critic = jax.vjp(logits, critic, shown)
        missed, on_real = jax.value_and_grad(lambda critic: surprise(logits(critic, real)))(critic)
        on_fake = through_critic(jax.grad(lambda x: surprise(-x))(fake))[0]
        gradient = through_generator((jnp.float32(1), through_critic(jax.grad(surprise)(fake))[1]))[0]

        params = {**state.generator, "discriminator": critic}
        gradient = {**gradient, "discriminator": jax.tree.map(jnp.add, on_real, on_fake)}
        updates, optimiser = self._optimiser().update(gradient, state.optimiser)
        params = optax.apply_updates(params, updates)
        critic = {**state.critic, "params": params.pop("discriminator")}
        metrics |= {"critic": missed + surprise(-fake), "generator": surprise(fake)}
        return State(params, statistics, critic, optimiser), metrics

    def validate(self, state: State, data: Data, key: PRNGKeyArray) -> Metrics:
        """Luna's error, plus the proper score if there is one."""

        def one(inputs: tuple[Array, PRNGKeyArray]) -> Metrics:
            batch = self._examples(data, inputs[0])
            return self._supervised(state.generator, state.statistics, batch, inputs[1], False)[1][2]

        rows = spaced(data.validation, 32 * self.batch_size).reshape(32, -1, 2)
        found = jax.tree.map(jnp.mean, lax.map(one, (rows, jax.random.split(key, 32))))
        return {"validation": found["error"] + found.get("score", 0), "held-out error": found["error"]}

    def finish(self, state: State, data: Data, scaling: Scaling, key: PRNGKeyArray) -> Params:
        """Also corrects the level of scored rollouts, or measures the drift of published ones."""
        assets = self.layout.assets
        generator = {"params": state.generator, "batch_stats": state.statistics}
        params = Params(generator, data.forecast, data.joint, Levels.none(assets), jnp.zeros(assets))
        count = int(np.clip(len(data.training), 64 * assets, max(16_000, 64 * assets))) // assets
        starts = spaced(data.training[:, 0], count)
        _, made, outlook = self.forecasts(params, data.real, data.memory, starts, key, 4)
        if not self.scored:
            return params._replace(drift=made.returns.mean((0, 1, 3)))
        real = jax.tree.map(
            lambda x: jnp.tile(x, 4), residuals(data.real.take(starts, self.horizon).series.paths_last(), outlook)
        )
        made = jax.tree.map(lambda x: jnp.concatenate(x, -1), jax.vmap(residuals, (0, None))(made, outlook))
        return params._replace(levels=fit_levels(real, made))

    @partial(jax.jit, static_argnums=(0, 6))
    def forecasts(
        self, params: Params, real: Window, memory: Memory, starts: Int[Array, " path"], key: PRNGKeyArray, draws: int
    ) -> tuple[Float[Array, "time asset path"], Block, Outlook]:
        """After real bars: the point estimates, so many draws of each future on a leading axis, and the outlook.

        `memory` is that before each of the forecaster's patches, on which the `starts` must fall.
        """

        def some(inputs: tuple[Array, PRNGKeyArray]) -> Any:
            starts, keys = inputs[0], jax.random.split(inputs[1], draws + 1)
            past = real.take(starts - self.candles, self.candles).series.paths_last()
            candles = jnp.nan_to_num(present(past.returns))
            carry = self._carry(candles, jax.tree.map(lambda x: x[..., starts // self.forecaster.patch], memory))
            estimate, spread, outlook = self._think(
                params, carry, Noise.drawn(keys[0], len(starts)), real.slots[starts]
            )
            made = jax.vmap(lambda k: self._bars(params, estimate, spread, outlook, Noise.drawn(k, len(starts))))(
                keys[1:]
            )
            return estimate.whole * estimate.scale, made, outlook

        size = max(32 // self.layout.assets, 1)
        groups = jnp.pad(starts, (0, -len(starts) % size), "edge").reshape(-1, size)
        found = lax.map(some, (groups, jax.random.split(key, len(groups))))
        return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], -1)[..., : len(starts)], found)

    def _carry(self, candles: Float[Array, "candle *rest"], memory: Memory) -> Carry:
        previous = self._last_window(candles.reshape(len(candles), -1))
        return Carry(candles, previous.reshape(-1, *candles.shape[1:]), memory)

    def _think(self, params: Params, carry: Carry, noise: Noise, slots: Array) -> tuple[Estimate, head.Spread, Outlook]:
        """The networks' work, with their batch axis split into assets and paths."""
        outlook = self.forecaster.outlook(params.forecast, carry.memory, slots)
        blur = noise.normals(3, (self.window, self.layout.assets))[0]
        x, previous, blur = (z.reshape(len(z), -1) for z in (carry.candles, carry.previous, blur))
        estimate = self._estimate(params.generator, x, previous, blur, False)[0]
        sizes = present(outlook.size)
        spread = self._spread(params.generator["params"], estimate, x, sizes.ravel())
        estimate, spread = jax.tree.map(lambda z: z.reshape(*z.shape[:-1], *sizes.shape), (estimate, spread))
        return estimate, spread, outlook

    def _bars(self, params: Params, estimate: Estimate, spread: head.Spread, outlook: Outlook, noise: Noise) -> Block:
        """Scored paths leave out the point estimate, whose future is noise that a backtest would harvest."""
        outlook = with_levels(params.levels, outlook, noise)
        left = head.drawn_returns(params.joint, spread, noise)
        volumes = head.drawn_volumes(params.joint, left, noise)
        point = estimate.whole[-self.horizon :] * estimate.scale - params.drift[:, None]
        returns = left * jnp.exp(present(outlook.size)) if self.scored else point
        return Block(returns, None if volumes is None or outlook.level is None else volumes + outlook.level)

    def memory_of(self, carry: Carry) -> Memory:
        return carry.memory

    def resume(self, params: Params, history: Window, summary: PyTree | None) -> Carry:
        candles = jnp.nan_to_num(present(history.series.returns)[-self.candles :])
        return self._carry(candles, super().resume(params, history, summary))

    def advance(self, params: Params, carry: Carry, noise: Noise, clock: Clock) -> tuple[Carry, Block]:
        estimate, spread, outlook = self._think(params, carry, noise, clock[0])
        bars = self._bars(params, estimate, spread, outlook, noise)
        candles = jnp.concatenate([carry.candles, present(bars.returns)])[-self.candles :]
        carry = self._carry(candles, self.forecaster.along(carry.memory, bars)[0])
        return carry if self.scored else carry._replace(previous=estimate.detrended * estimate.scale), bars

    def react(self, params: Params, carry: Carry, moves: Float[Array, "time asset #path"]) -> Carry:
        memory = self.forecaster.react(carry.memory, moves)
        return carry._replace(candles=carry.candles.at[-len(moves) :].add(moves), memory=memory)
