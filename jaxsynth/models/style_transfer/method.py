"""Training the autoencoder, and long paths by style transfer onto overlapping windows."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxsynth import hardware
from jaxsynth.errors import DataError, JaxsynthError, whole_number
from jaxsynth.market.features import Block, Clock, Scaling, Transform, Window
from jaxsynth.models.nn.averaged import Averaged, adam
from jaxsynth.models.nn.windows import Starts, choose_starts, draw, spaced
from jaxsynth.models.style_transfer import styles, transfer
from jaxsynth.models.style_transfer.autoencoder import CORRUPTION, Autoencoder, Windows, standardised
from jaxsynth.models.style_transfer.styles import Library
from jaxsynth.noise import Noise, below
from jaxsynth.protocol import Layout, Metrics, Trained, choice
from jaxsynth.records import present

_PUBLISHED = {
    "steps": 5000,
    "transfer_steps": 300,
    "transfer_rate": 0.1,
    "momentum": 0.9,
    "candidates": 256,
    "smoothing": 0.0,
    "overlap": 0,
    "calibrate": False,
}
_MOST_CONTENT = 1 << 20
_QUANTILES = 1 / (1 + np.exp(-np.linspace(-8, 8, 65)))
_LAGS = 8


class Params(NamedTuple):
    network: PyTree
    """The autoencoder's parameters."""
    content: Float[Array, " bar"]
    size: Float[Array, ""]
    """The content's standard deviation in real units."""
    styles: Library
    filter: Float[Array, " lag"] | None = None
    """What takes the content's autocorrelation out."""
    quantiles: Float[Array, "2 quantile"] | None = None
    """Those of transferred windows, and those of the real texture."""


class Data(NamedTuple):
    content: Float[Array, " bar"]
    size: Float[Array, ""]
    starts: Starts
    styles: Library


class Carry(NamedTuple):
    tail: Float[Array, "overlap path"]
    """The end of the last window, as the transfer left it."""
    rank: Int[Array, "1 path"]
    """Where the last style ended, among the days in order of recent volatility."""
    level: Float[Array, "1 path"]
    """The envelope at the end of the last window."""


@dataclass(frozen=True)
class StyleTransfer(Trained):
    """Each window of `window` bars starts with the last `overlap` of the one before, so paths have no seams.

    `smoothing` is the width of the volatility envelope, in bars. The transfer works on what is left of the style
    without it, because Gram matrices carry neither volatility's slow changes nor the kurtosis that they cause.
    """

    name = "style-transfer"
    params_record = Params
    centring = "bar"
    real_data = "every return of the style, and up to a million of the content"
    path_axis = 1
    validate_every = 250
    compiler_bytes = 300_000_000
    takes_content = True

    steps: int = 2000
    preset: str = choice("default", "published")
    window: int = 256
    overlap: int = field(default=16, metadata={"least": 0})
    batch_size: int = 64
    learning_rate: float = 2e-3
    candidates: int = 4
    beta: float = 10.0
    marginal: float = 0.0
    transfer_steps: int = 24
    transfer_rate: float = 0.5
    momentum: float = 0.6
    smoothing: float = 6.0
    calibrate: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layout.assets != 1 or self.layout.values:
            raise JaxsynthError(
                "style-transfer models one series of prices, and knows nothing of correlation. "
                "Choose one with --symbols (Market.select)."
            )
        whole_number("window", self.window, 32, 4096)
        if self.window % 4 or 2 * self.overlap > self.window:
            raise JaxsynthError("style-transfer needs a window that is a multiple of 4, and at least twice overlap.")

    @classmethod
    def defaults(cls, layout: Layout, bars: int, given: dict[str, Any]) -> dict[str, Any]:
        return _PUBLISHED if given.get("preset") == "published" else {}

    @property
    def features(self) -> Transform:
        return "seasonal" if self.layout.bars_per_day > 1 else "standard"

    @property
    def block(self) -> int:
        return self.window - self.overlap

    @property
    def context(self) -> int:
        return max(styles.RECENT, self.overlap)

    @property
    def backend_tolerance(self) -> float:
        """Rounding to tensorfloat32 takes the optimiser to another solution, as good and about 3% away."""
        return 0.05

    def backends(self, device: jax.Device) -> tuple[str, ...]:
        """On a TPU too, since bfloat16 would move a path by a tenth."""
        return () if device.platform == "cpu" else ("tensorfloat32",)

    @property
    def least_bars(self) -> int:
        return self.window + 1

    @property
    def cache_paths(self) -> int:
        return 4

    @property
    def scratch_bytes(self) -> int:
        return 800 * self.window * (4 + self.candidates)

    def fit_bytes(self, bars: int) -> int:
        """The windows on which `finish` measures its corrections."""
        return 64 * self.scratch_bytes * self.calibrate

    @property
    def step_bytes(self) -> int:
        return 1000 * max(self.batch_size, 64) * self.window

    def prepare(self, real: Window, content: Window | None = None) -> Data:
        """The content's assets are joined end to end, and its missing bars left out."""
        assert content is not None
        pool = np.asarray(content.series.returns).T.ravel()
        pool = pool[np.isfinite(pool)]
        # Evenly spread stretches, without those that hardly move.
        pool = pool[: len(pool) // self.window * self.window].reshape(-1, self.window)
        pool = pool[(pool != 0).mean(1) > 0.1]
        if len(pool) < 8:
            raise DataError(f"Too little content: it needs {8 * self.window:,} returns that are not mostly zero.")
        size = jnp.float32(pool.std())
        pool = spaced(pool / pool.std(1, keepdims=True), min(len(pool), _MOST_CONTENT // self.window)).ravel()
        daily = np.asarray(real.series.returns)[:, 0]
        library = styles.library(daily[np.isfinite(daily)], self.smoothing)
        return Data(jnp.asarray(pool), size, choose_starts(np.ones(len(pool), bool), 0, self.window), library)

    def init(self, key: PRNGKeyArray, data: Data) -> Averaged:
        return Averaged.of(Autoencoder().init(key, jnp.zeros((self.window, 1)))["params"], adam(0, 1))

    def batch(self, key: PRNGKeyArray, data: Data) -> Float[Array, "batch time"]:
        return styles.stretch(data.content, draw(key, data.starts.training, self.batch_size), 0, self.window).T

    def reconstructed(self, network: PyTree, x: Windows, noise: Noise) -> Windows:
        """Standardised windows, corrupted and put through the autoencoder."""
        made: Any = Autoencoder().apply({"params": network}, x + CORRUPTION * noise.normals(1, (len(x),))[0])
        return made

    def _loss(self, network: PyTree, windows: Float[Array, "batch time"], key: PRNGKeyArray) -> Array:
        x = standardised(windows.T)
        return ((self.reconstructed(network, x, Noise.drawn(key, len(windows))) - x) ** 2).mean()

    def train_step(self, state: Averaged, batch: Array, key: PRNGKeyArray) -> tuple[Averaged, Metrics]:
        loss, gradient = jax.value_and_grad(self._loss)(state.params, batch, key)
        return state.updated(gradient, adam(self.learning_rate, 2000)), {"loss": loss}

    def validate(self, state: Averaged, data: Data, key: PRNGKeyArray) -> Metrics:
        windows = styles.stretch(data.content, spaced(data.starts.validation, 256), 0, self.window)
        return {"validation": self._loss(state.average, windows.T, key)}

    def finish(self, state: Averaged, data: Data, scaling: Scaling, key: PRNGKeyArray) -> Params:
        """Measures two corrections: a filter that takes the content's autocorrelation out, and a map of quantiles."""
        params = Params(state.average, data.content, data.size, data.styles)
        if not self.calibrate:
            return params
        noise, lags = Noise.drawn(key, 256), range(_LAGS + 1)
        x = np.asarray(jax.jit(self.content)(params, noise), np.float64)
        lagged = np.stack([x[_LAGS - lag : len(x) - lag].ravel() for lag in lags], 1)
        slopes = np.linalg.lstsq(lagged[:, 1:], lagged[:, 0], rcond=None)[0]
        params = params._replace(filter=jnp.asarray([1, *-slopes], jnp.float32))

        def windows(params: Params) -> Windows:
            rank = below(noise.bits(3, ())[0], len(data.styles.order))
            tail = noise.normals(3, (self.overlap,))[1]
            return self._transferred(params, tail, rank, self._whitened(params, noise), noise)[0][self.overlap :]

        made = jax.jit(windows, compiler_options=hardware.compiler_options(jax.local_devices()[0]))(params)
        ends = [np.quantile(x, _QUANTILES) for x in (np.asarray(made), np.asarray(data.styles.texture))]
        return params._replace(quantiles=jnp.asarray(np.stack(ends), jnp.float32))

    def content(self, params: Params, noise: Noise, bars: int | None = None) -> Windows:
        """The autoencoder's paths, each from a random stretch of the content, and with a random sign."""
        starts, signs = noise.bits(2, ())
        x = styles.stretch(params.content, below(starts, len(params.content)), 0, bars or self.window)
        return self.reconstructed(params.network, standardised(x), noise) * jnp.where(signs % 2 == 0, 1, -1)

    def _whitened(self, params: Params, noise: Noise) -> Windows:
        """Content without autocorrelation: a minute's bid-ask bounce would be a pattern to trade on."""
        content = self.content(params, noise)
        if self.smoothing:  # Volatility is to cluster as the days' does, not as the minutes' too.
            content /= styles.envelope_of(content, self.smoothing)
        taps = [1] if params.filter is None else list(params.filter)
        return standardised(jnp.stack([tap * jnp.roll(content, lag, 0) for lag, tap in enumerate(taps)]).sum(0))

    def _transferred(
        self, params: Params, tail: Array, rank: Int[Array, " path"], content: Windows, noise: Noise
    ) -> tuple[Windows, Int[Array, " path"]]:
        """A window that starts with `tail`, and the day on which its style's new bars start."""
        encode: Any = partial(Autoencoder().apply, {"params": params.network}, method="encode")
        paths = content.shape[1]
        days = styles.candidates(params.styles, rank, noise, self.candidates, self.smoothing > 0)
        offered = styles.stretch(params.styles.texture, days, -self.overlap, self.block)
        deep = encode(standardised(offered.reshape(self.window, -1)))[-1].reshape(-1, paths, self.window // 4, 64)
        wanted = encode(content)[-1]
        # By plain distance, a style with small features is nearest to everything, and is chosen too often.
        distances = -(deep - deep.mean(2, keepdims=True)) * wanted if self.calibrate else (deep - wanted) ** 2
        best = distances.sum((2, 3)).argmin(0)
        style, day = offered[:, best, jnp.arange(paths)], days[best, jnp.arange(paths)]

        start = noise.normals(1, (self.window,))[1].at[: self.overlap].set(tail)
        losses = transfer.objective(encode, content, style, self.beta, self.marginal)
        held = jnp.arange(self.window)[:, None] < self.overlap
        return transfer.optimise(losses, start, held, self.transfer_steps, self.transfer_rate, self.momentum), day

    def start(self, params: Params, history: Window) -> Carry:
        returns = present(history.series.returns)[:, 0]
        level = styles.recent_level(returns[-styles.RECENT :])
        size = level * (np.pi / 2) ** 0.5 if self.smoothing else 1
        tail = jnp.clip(jnp.nan_to_num(returns[len(returns) - self.overlap :]) / size, -5, 5)
        return Carry(tail, styles.rank_of_level(params.styles, level)[None], jnp.full(1, size, jnp.float32))

    def restyle(self, params: Params, carry: Carry, content: Windows, noise: Noise) -> tuple[Carry, Block]:
        """The next block, from a standardised window of content."""
        library = params.styles
        y, day = self._transferred(params, carry.tail, carry.rank[0], content, noise)
        texture = y[self.overlap :]
        envelope = styles.stretch(library.envelope, day, 0, self.block)
        if self.smoothing:  # The envelope starts where the last one ended.
            fading = np.exp(-np.arange(self.block, dtype=np.float32) / (2 * self.smoothing))[:, None]
            envelope *= (carry.level / styles.stretch(library.envelope, day, -1, 0)) ** fading
        if self.calibrate:
            made, real = present(params.quantiles)
            texture = jnp.interp(texture, made, real, "extrapolate", "extrapolate")
            # The transfer copies the style's mean. A random walk's takes its place, and leaves no drift.
            texture += noise.normals(4, ())[0] * self.block**-0.5 - texture.mean(0)
        ranks = jnp.argsort(library.order).astype(jnp.int32)
        carry = Carry(y[self.block :], ranks[(day + self.block) % len(ranks)][None], envelope[-1:])
        return carry, Block((texture * envelope)[:, None], None)

    def advance(self, params: Params, carry: Carry, noise: Noise, clock: Clock) -> tuple[Carry, Block]:
        return self.restyle(params, carry, self._whitened(params, noise), noise)
