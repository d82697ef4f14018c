"""Training and rollout of the diffusion model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxsynth import diffusion, hardware
from jaxsynth.engine.sample.devices import Devices, Program
from jaxsynth.errors import JaxsynthError, whole_number
from jaxsynth.market.features import Block, Clock, Scaling, Series, Transform, Window
from jaxsynth.models.difftime.colour import Colour, coloured, fit_colour
from jaxsynth.models.difftime.denoiser import LEVELS, Condition, Denoiser, Latent
from jaxsynth.models.difftime.parameters import Params
from jaxsynth.models.nn.averaged import Averaged, adam
from jaxsynth.models.nn.windows import Starts, choose_starts, default_span, draw, spaced
from jaxsynth.models.volatility.forecast import FLOOR, Outlook, of_values_alone, residuals
from jaxsynth.models.volatility.forecaster import Forecaster, default_memory, default_patch
from jaxsynth.models.volatility.levels import Levels, fit_levels, with_levels
from jaxsynth.models.volatility.memory import Memory
from jaxsynth.models.volatility.remembering import Remembering
from jaxsynth.noise import Noise
from jaxsynth.protocol import Layout, Metrics, Saved, Trained, choice
from jaxsynth.stats.correlation import BYTES_A_PAIR

# Smooth levels lie near a few directions. Whitening would bury those in the loss, and beta's noise would blur them.
_PLAIN_VALUES = {"whiten": False, "sampler": "ddpm-posterior", "sampling_steps": LEVELS}
_PUBLISHED = {
    "patch": 1,
    "width": 64,
    "layers": 4,
    "heads": 8,
    "dropout": 0.1,
    "batch_size": 16,
    "learning_rate": 1e-3,
    "sampling_steps": LEVELS,
    "conditional": False,
    "whiten": False,
    "gated": False,
}


class Data(NamedTuple):
    real: Window
    memory: Memory | None
    """Before each of the forecaster's patches."""
    params: Params
    """Those that are not the network's."""
    starts: Starts


class Batch(NamedTuple):
    """Real windows relative to their forecasts, path first."""

    residuals: Float[Array, "path series time asset"]
    condition: Condition | None
    colour: Colour | None


class Setting(NamedTuple):
    """One window of a batch of paths, as a diffusion."""

    denoise: diffusion.Denoiser
    normals: Callable[[Array], Latent]
    bars: Callable[[Latent], Block]
    """An affine map."""
    signs: Float[Array, " path"]
    options: dict[str, Any]
    guide: Callable[[Latent], Float[Array, " path"]] | None = None

    def signed(self, bars: Block, factor: Array | float = 1.0) -> Block:
        """With each window's sign, and this factor, on the returns."""
        return bars if bars.returns is None else bars._replace(returns=bars.returns * self.signs * factor)

    def draw(self, fix: Callable[[Latent], Latent] | None = None) -> Latent:
        """Guidance may move the predicted noise by as much as its own size, and no more."""
        options = {**self.options, "guide": self.guide, "fix": fix, "most_push": 1.0, "batch_axis": -1}
        return diffusion.sample(self.denoise, self.normals, **options)


@dataclass(frozen=True)
class DiffTime(Remembering, Trained):
    """`window` is the bars made at once, and `patch` the bars in a token.

    `conditional` windows follow the clock and a forecast from the past. `whiten` diffuses windows without their
    linear structure, and has the network predict its departure from the denoiser of Gaussian data.
    """

    name = "difftime"
    revision = 2
    params_record = Params
    centring = "block"
    takes_values = True
    ticks = True
    validate_every = 200

    steps: int = 6000
    preset: str = choice("default", "published")
    window: int = 150
    patch: int = 10
    width: int = 32
    layers: int = 2
    heads: int = 2
    dropout: float = 0.0
    conditional: bool = True
    whiten: bool = True
    gated: bool = True
    memory: int = 250
    batch_size: int = 32
    learning_rate: float = 2e-3
    sampler: str = choice(*diffusion.SAMPLERS)
    sampling_steps: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("sampling_steps", self.sampling_steps, most=LEVELS)
        whole_number("window", self.window, max(self.forecaster.patch, 2), 2000)
        if self.width % self.heads or self.dropout >= 1:
            raise JaxsynthError("difftime needs a width that is a multiple of heads, and dropout below 1.")
        if self.layout.sequences and self.window + self._past > self.layout.bars_per_day:
            raise JaxsynthError(f"window must fit in the sequences' {self.layout.bars_per_day} steps, after a past.")

    @classmethod
    def defaults(cls, layout: Layout, bars: int, given: dict[str, Any]) -> dict[str, Any]:
        """The window of `comets`, whose critic can then guide it, in 15 tokens; and 480 tokens of assets a batch."""
        preset = _PUBLISHED if given.get("preset") == "published" else {}
        whole = layout.sequences and not {**preset, **given}.get("conditional", True)
        window = whole_number("window", given.get("window", layout.bars_per_day if whole else default_span(layout)[1]))
        return {
            "window": window,
            "patch": -(-window // 15),
            "memory": default_memory(layout, bars, default_patch(layout, 15)),
            "batch_size": 2 ** int(np.clip(np.log2(480 / layout.assets), 1, 6)),
            **(_PLAIN_VALUES if layout.values else {}),
            **preset,
        }

    @classmethod
    def upgrade(cls, saved: Saved) -> Saved:
        """Revision 1 kept plain values beside returns that meant nothing, and levels that were never used."""
        params = dict(saved.params)
        if saved.layout.values or not saved.options["conditional"]:
            del params["levels"]
        if saved.layout.values and "forecast" in params:
            params["forecast"] = of_values_alone(params["forecast"])
        return saved._replace(params=params)

    @property
    def forecaster(self) -> Forecaster:
        return Forecaster(self.layout, default_patch(self.layout, 15), self.memory, 0.96)

    @property
    def denoiser(self) -> Denoiser:
        return Denoiser(self.layout, self.patch, self.width, self.layers, self.heads, self.dropout, self.gated)

    @property
    def features(self) -> Transform:
        return "seasonal" if self.conditional else "standard"

    @property
    def block(self) -> int:
        return self.window

    @property
    def context(self) -> int:
        return self.forecaster.context if self.conditional else 1

    @property
    def least_bars(self) -> int:
        return max(6 * self.window, 100)

    @property
    def scratch_bytes(self) -> int:
        """With guidance, every layer's activations and attention weights are kept."""
        times, tokens = -(-self.window // self.patch), self.layout.assets * (1 if self.gated else self._series)
        return 4 * self.layers * times * tokens * (40 * self.width + 4 * self.heads * (times + tokens))

    @property
    def cache_paths(self) -> int:
        return max(32 // self.layout.assets, 2) if self.gated else 1

    @property
    def _series(self) -> int:
        return len(self.layout.channels)

    @property
    def _past(self) -> int:
        """The bars that must come before a training window."""
        return self.conditional * (max(self.layout.bars_per_day // 4, 1) if self.layout.sequences else self.window)

    def stacked(self, bars: Block) -> Latent:
        return jnp.stack(jax.tree.leaves(bars))

    def outlook(self, params: Params, memory: Memory | None, slots: Clock) -> tuple[Outlook, Condition | None]:
        if memory is None or not self.conditional:
            zero = jnp.zeros((1, 1))
            return Outlook(zero if self.layout.returns else None, zero if self.layout.levels else None, None), None
        outlook, parts = self.forecaster.outlook(params.forecast, memory, slots[0]), []
        if memory.size is not None and outlook.size is not None and outlook.stress is not None:
            size = outlook.size[None]
            parts += [size, jnp.log(memory.size[:3] + FLOOR) - size, jnp.broadcast_to(outlook.stress, size.shape)]
        if memory.level is not None and outlook.level is not None:
            parts += [outlook.level[None], memory.level[:3] - outlook.level]
        # Bounded, so that a wild history cannot take the network far from what it has seen.
        return outlook, Condition(slots, 2 * jnp.tanh(jnp.concatenate(parts) / 2))

    @property
    def stride(self) -> int:
        """Training windows, too, start where the memory is updated."""
        return self.forecaster.patch if self.conditional else 1

    def split(self, real: Window) -> tuple[Window, Starts]:
        real = jax.tree.map(lambda x: x[len(x) % self.stride :], real)
        observed = real.series.observed.any(1)
        sequence = self.layout.bars_per_day if self.layout.sequences else None
        return real, choose_starts(observed, self._past, self.window, sequence, self.stride)

    def fit_bytes(self, bars: int) -> int:
        """The forecast; or the colour, and a window on each core for the levels."""
        forecast = self.forecaster.fit_bytes(bars, self.window // self.stride) if self.conditional else 0
        windows = 80 * self.affordable(4096) * self.window * self.layout.assets
        levels = min(hardware.cores(), self.affordable(4096)) * self.scratch_bytes // 2
        return max(forecast, windows + max(BYTES_A_PAIR * self.layout.assets**2, levels))

    @property
    def step_bytes(self) -> int:
        return 5 * self.batch_size * self.scratch_bytes // 4

    def prepare(self, real: Window) -> Data:
        real, starts = self.split(real)
        data = Data(real, None, Params(None, None, None, None), starts)
        if self.conditional:
            patches = self.forecaster.cut(real)
            forecast = self.forecaster.fit(patches, self.window // self.stride)
            data = data._replace(memory=patches.memory, params=data.params._replace(forecast=forecast))
        if self.whiten:
            windows = jax.jit(self._windows)(data, spaced(data.starts.training, self.affordable(4096)))
            colour = fit_colour(np.moveaxis(windows.residuals, 0, -1), self.layout.channels)
            data = data._replace(params=data.params._replace(colour=colour))
        return data

    def affordable(self, windows: int) -> int:
        """So many windows of four stocks, or fewer of more."""
        return int(np.clip(windows * 600 // (self.window * self.layout.assets), 64, windows))

    def _real(self, data: Data, starts: Array) -> tuple[Memory | None, Block, Clock]:
        window = data.real.take(starts, self.window)
        memory = jax.tree.map(lambda x: x[..., starts // self.stride], data.memory)
        return memory, window.series.paths_last(), window.slots.T

    def _windows(self, data: Data, starts: Array) -> Batch:
        memory, bars, slots = self._real(data, starts)
        outlook, condition = self.outlook(data.params, memory, slots)
        path_first = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), (self.stacked(residuals(bars, outlook)), condition))
        return Batch(path_first[0], path_first[1], data.params.colour)

    def init(self, key: PRNGKeyArray, data: Data) -> Averaged:
        x, condition = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), self._windows(data, data.starts.training[:1])[:2])
        params = self.denoiser.init(key, x, jnp.zeros(1, jnp.int32), condition)["params"]
        return Averaged.of(params, adam(0, 1))

    def batch(self, key: PRNGKeyArray, data: Data) -> Batch:
        return self._windows(data, draw(key, data.starts.training, self.batch_size))

    def _loss(self, network: PyTree, batch: Batch, key: PRNGKeyArray, train: bool) -> Float[Array, ""]:
        """The error in the predicted noise or, with `whiten`, in the velocity, at the bars that were observed."""
        x, condition = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), batch[:2])
        noise_key, level_key, dropout_key = jax.random.split(key, 3)
        source, paths, channels = Noise.drawn(noise_key, x.shape[-1]), x.shape[-1], self.layout.channels
        noise, filler = source.normals(0, x.shape[:-1])
        seen = jnp.isfinite(x)
        x = jnp.where(seen, jnp.clip(x, -30, 30), coloured(batch.colour, filler, channels))
        x = coloured(batch.colour, self._signed(x, _signs(source)), channels, -1)
        # Evenly spread levels make a batch's loss less noisy.
        level = ((jnp.arange(paths) + jax.random.uniform(level_key)) * (LEVELS - 1e-3) / paths).astype(jnp.int32)
        size, spread = _shares(level)
        rngs = {"dropout": dropout_key} if train else {}
        output: Any = self.denoiser.apply({"params": network}, size * x + spread * noise, level, condition, rngs=rngs)
        target = size * noise - spread * x if self.whiten else noise
        return jnp.where(seen, (output - target) ** 2, 0).mean()

    def _signed(self, x: Latent, signs: Float[Array, " path"]) -> Latent:
        return jnp.concatenate([x[:1] * signs, x[1:]]) if self.layout.returns else x

    def train_step(self, state: Averaged, batch: Batch, key: PRNGKeyArray) -> tuple[Averaged, Metrics]:
        loss, gradient = jax.value_and_grad(self._loss)(state.params, batch, key, True)
        return state.updated(gradient, adam(self.learning_rate, 1500)), {"loss": loss}

    def validate(self, state: Averaged, data: Data, key: PRNGKeyArray) -> Metrics:
        def one(inputs: tuple[Array, PRNGKeyArray]) -> Array:
            return self._loss(state.average, self._windows(data, inputs[0]), inputs[1], False)

        groups = np.random.default_rng(0).permutation(16 * self.batch_size).reshape(16, -1)
        starts = spaced(data.starts.validation, groups.size)[groups]
        return {"validation": lax.map(one, (starts, jax.random.split(key, 16))).mean()}

    def finish(self, state: Averaged, data: Data, scaling: Scaling, key: PRNGKeyArray) -> Params:
        params = data.params._replace(denoiser=state.average)
        return self.levelled(params, *self._real(data, spaced(data.starts.training, self.affordable(4096))), key)

    def levelled(self, params: Params, carry: PyTree, real: Block, slots: Clock, key: PRNGKeyArray) -> Params:
        """The parameters, with the levels of their windows corrected to those of these real ones."""
        if self.layout.values or not self.conditional:
            return params
        made = self.after_each(params._replace(levels=Levels.none(self.layout.assets)), carry, slots, key)
        outlook = self.outlook(params, self.memory_of(carry), slots)[0]
        return params._replace(levels=fit_levels(residuals(real, outlook), residuals(made, outlook)))

    def after_each(self, params: Params, carry: PyTree, slots: Clock, key: PRNGKeyArray) -> Block:
        """One window for each of many paths, in features."""
        devices, inputs = Devices(hardware.local_mesh(1)), jax.device_get((carry, slots))
        count, noise = slots.shape[1], Noise.drawn(key, 0)

        def make(rows: Int[np.ndarray, " path"]) -> Series:
            carry, slots = jax.tree.map(lambda x: x[..., rows], inputs)
            own = noise._replace(ids=rows.astype(np.uint32))  # type: ignore[arg-type]
            return devices.fetched(
                devices.run(Program(DiffTime.advance, 1), self, params, carry, own, slots)[1]
            ).by_path()

        size = min(devices.chunk_size(self, count, 0), count)
        return hardware.in_chunks(make, range(count), size, devices.workers(False)).paths_last()

    def resume(self, params: Params, history: Window, summary: PyTree | None) -> PyTree:
        return super().resume(params, history, summary) if self.conditional else None

    def setting(self, params: Params, carry: PyTree, noise: Noise, clock: Clock) -> Setting:
        """Returns take the window's random sign last of all, which leaves them no drift whatever the weights."""
        outlook, condition = self.outlook(params, self.memory_of(carry), clock)
        shape = self._series, self.window, self.layout.assets
        outlook = outlook if params.levels is None else with_levels(params.levels, outlook, noise)

        def denoise(x: Latent, level: Array) -> Latent:
            output: Any = self.denoiser.apply({"params": params.denoiser}, x, level[None], condition)
            if not self.whiten:
                return output
            size, spread = _shares(level)
            return spread * x + size * output

        def normals(index: Array) -> Latent:
            own = noise._replace(block=noise.block * np.uint32(LEVELS + 1) + index.astype(jnp.uint32))
            count = int(np.prod(shape))
            return jnp.concatenate(own.normals(0, (-(-count // 2),)))[:count].reshape(*shape, -1)

        def bars(x: Latent) -> Block:
            x = coloured(params.colour, x, self.layout.channels)
            return outlook.applied(self.layout.block(x[0], x[-1]), self.layout)

        return Setting(denoise, normals, bars, _signs(noise), {"sampler": self.sampler, "steps": self.sampling_steps})

    def remembered(self, params: Params, carry: PyTree, bars: Block, clock: Clock) -> PyTree:
        return None if carry is None else self.forecaster.along(carry, bars)[0]

    def advance(self, params: Params, carry: PyTree, noise: Noise, clock: Clock) -> tuple[PyTree, Block]:
        setting = self.setting(params, carry, noise, clock)
        bars = setting.signed(setting.bars(setting.draw()))
        return self.remembered(params, carry, bars, clock), bars

    def react(self, params: Params, carry: PyTree, moves: Float[Array, "time asset #path"]) -> PyTree:
        return None if carry is None else self.forecaster.react(carry, moves)


_SIGNAL = diffusion.schedule(LEVELS)


def _shares(level: Array) -> tuple[Array, ...]:
    """Of the clean window and of noise, at a level."""
    return tuple(jnp.asarray(np.sqrt(a), jnp.float32)[level] for a in (_SIGNAL, 1 - _SIGNAL))


def _signs(noise: Noise) -> Float[Array, " path"]:
    return jnp.where(noise.bits(1, ())[0] % 2 == 0, 1.0, -1.0)
