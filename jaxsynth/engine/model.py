"""A fitted model, and the ways to sample from it."""

import pathlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Unpack

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, PyTree
from numpy.typing import ArrayLike

from jaxsynth.engine import constraints, consume, guidance, rollout, styling
from jaxsynth.engine.consume import Traced
from jaxsynth.engine.controls import needs_covariances
from jaxsynth.engine.functional import functional
from jaxsynth.engine.job import Job, Reader
from jaxsynth.engine.pilot import covariances
from jaxsynth.engine.progress import progress_bar
from jaxsynth.engine.request import Options, Origins, Request, conform, locate_origins, make_request
from jaxsynth.engine.rollout import State, Weights
from jaxsynth.engine.sampler import Sampler, fastest_sampler
from jaxsynth.engine.simulator import Simulator, simulator
from jaxsynth.errors import JaxsynthError, whole_number
from jaxsynth.files import PathLike, digest
from jaxsynth.hardware import in_order
from jaxsynth.io.market import Market, Source
from jaxsynth.io.paths import Paths
from jaxsynth.limits import check_memory
from jaxsynth.market.paths import Path
from jaxsynth.market.session import Session
from jaxsynth.models.difftime import Guided
from jaxsynth.models.protocol import Method

_STREAM_BYTES = 1 << 26


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted generator. Make one with `jaxsynth.fit` or `jaxsynth.load`.

    The keywords of the sampling calls are described by `jaxsynth.engine.request.Options`.
    """

    method: Method
    weights: Weights
    history: Market
    """The end of the training data."""
    training_range: tuple[Any, Any]
    """The times of the first and last training bars."""
    historical_drift: Float[np.ndarray, " asset"]
    log: pd.DataFrame
    """Losses and validation measures, by training step."""
    _samplers: dict[str, Sampler] = field(default_factory=dict, init=False)

    @property
    def name(self) -> str:
        return self.method.name

    @property
    def symbols(self) -> list[str]:
        return self.history.symbols

    @property
    def session(self) -> Session:
        return self.history.session

    def __repr__(self) -> str:
        first, last = self.training_range
        return f"<Model {self.name}: {len(self.symbols)} symbols, trained from {first} to {last}; {self.session}>"

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write one file. It includes `history`, which is real data."""
        from jaxsynth.engine.storage import save

        save(self, path, overwrite)

    def sample(self, paths: int, **options: Unpack[Options]) -> Paths:
        """Generate paths, from each origin, into memory."""
        job = self._job(paths, options)
        return self._paths(job, self._collector(job, job.request.total), 0, job.request.total)

    def stream(self, paths: int, *, chunk: int | None = None, **options: Unpack[Options]) -> Iterator[Paths]:
        """Generate paths `chunk` at a time, in bounded memory. The next chunk is made while this one is used."""
        job = self._job(paths, options)
        return self._streamer(job, chunk)(0, job.request.total)

    def write(
        self,
        path: PathLike,
        paths: int,
        *,
        overwrite: bool = False,
        resume: bool = False,
        part: int | None = None,
        progress: bool = True,
        **options: Unpack[Options],
    ) -> pathlib.Path:
        """Generate paths straight to a .parquet, .csv or .zarr output, in bounded memory, and return its name.

        Args:
            resume: Continue an interrupted job from its last finished part.
            part: The paths in a part. The default is about 130 million rows' worth.
        """
        from jaxsynth.io.write import write

        job, path = self._job(paths, options), pathlib.Path(path)
        request, stream = job.request, self._streamer(job, None)
        if jax.process_count() > 1 and options.get("distributed", True):
            path = path.with_stem(f"{path.stem}-{jax.process_index()}-of-{jax.process_count()}")
        identity = {
            "model": digest(jax.tree.leaves(self.weights)),
            "history": digest(jax.tree.leaves(request.origins._replace(last=request.minutes[0]))),
            "length": request.steps,
            "seed": request.seed,
            "first path": request.first_path,
            "drift": request.drift.tolist(),
            "precision": options.get("precision", "auto"),
            "scenario": request.plan and repr(request.plan.changes),
        }
        with progress_bar("Writing paths", request.total, progress) as report:

            def chunks(first: int, last: int) -> Iterator[Paths]:
                for chunk in stream(first, last):
                    yield chunk
                    report(first := first + len(chunk))

            size = None if part is None else whole_number("part", part)
            return write(
                chunks, request.total, request.steps * len(self.symbols), path, identity, overwrite, resume, size
            )

    def map(self, function: Callable[[Path], PyTree], paths: int, **options: Unpack[Options]) -> PyTree:
        """Apply a JAX function to each path on the device, and stack what it returns as NumPy arrays."""
        job = self._job(paths, options)
        traced = Traced.of(function, self._example(job.request.steps))
        self._check_results(traced.result, job.request.total)
        return job.mapper(traced, self._chunk_size(job, job.request.total, len(traced.reads)))(0, job.request.total)

    def scan(
        self, step: Callable[[PyTree, Path], PyTree], init: PyTree, paths: int, **options: Unpack[Options]
    ) -> PyTree:
        """Fold `state = step(state, stretch)` along each path, and stack the final states.

        A stretch is a `Path` of a few hundred bars at most, so no whole path is ever held.
        """
        job = self._job(paths, options)
        init = jax.tree.map(jnp.asarray, init)
        example = self._example(min(job.sampler.length, job.request.steps))
        final = jax.eval_shape(lambda *arguments: step(*arguments), init, example)
        if str(jax.tree.structure(final)) != str(jax.tree.structure(init)):
            raise JaxsynthError("step must return the new state alone, with the same structure as init.")
        self._check_results(final, job.request.total)
        traced = Traced.of(lambda stretch, state: step(state, stretch), example, final)
        return job.folder(traced, init, job.sampler.chunk_size(job.request.total, 0))(0, job.request.total)

    def functional(self, paths: int, **options: Unpack[Options]) -> Callable[..., Path]:
        """A pure function `(weights, first_path=0) -> Path` with a leading path axis, for `jit` and `grad`.

        It makes the paths that `sample` does with `precision="float32"`.
        """
        return functional(self.method, self._job(paths, {**options, "precision": "float32"}).request, self.history)

    def simulator(self, paths: int, **options: Unpack[Options]) -> Simulator:
        """Markets to advance bar by bar, and to move between bars. The default length is 250 days, or 10,000 steps."""
        if not self.history.priced:
            raise JaxsynthError("The simulator is for prices, and this model makes plain values.")
        if options.get("days") is None and options.get("steps") is None:
            options["steps"] = min(250 * self.session.bars_per_day, 400_000) if self.session.dated else 10_000
        job = self._job(paths, {**options, "precision": "float32"})
        return simulator(job, self.weights, self.symbols, self._contagious)

    def guided(
        self,
        gan: "Model",
        *,
        train: Market | Source,
        weight: float | None = None,
        mode: Literal["denoised", "noisy"] = "denoised",
        tune: bool = True,
        seed: int = 0,
    ) -> "Model":
        """This diffusion model, steered by a GAN's critic. The diffusion is not trained again.

        Args:
            gan: A `comets-sv` or `comets` model of the same symbols.
            train: The training data.
            weight: About the root mean square push on each standardised value. The default is chosen on the
                windows that training held out. A negative weight, such as -0.3, gives counterfactuals.
            mode: Whether the critic scores the estimate of the clean window or, as published, the noisy one.
            tune: First fit a copy of the critic's correlation head to this diffusion's samples.
            seed: For the tuning.
        """
        return guidance.guided(self, gan, train, weight, mode, tune, seed)

    @property
    def guidance(self) -> "guidance.Guidance | None":
        """A guided model's weight, and the errors of the weights that were tried."""
        return guidance.of(self.weights.params) if isinstance(self.method, Guided) else None

    def windows(
        self,
        paths: int,
        *,
        trend: Mapping[str, ArrayLike] | pd.DataFrame | None = None,
        fixed: Mapping[str, Mapping[int, float]] | None = None,
        penalty: Callable[[Path], Array] | None = None,
        strength: float = 1.0,
        sampler: str | None = None,
        sampling_steps: int | None = None,
        **options: Unpack[Options],
    ) -> Paths:
        """Single windows of a diffusion model, under constraints.

        Args:
            trend: For some symbols, a price at each bar. A path's log prices get the same best cubic.
            fixed: For some symbols, `{bar: price}`. These hold exactly.
            penalty: A differentiable number for one path, which sampling lowers.
            strength: Paths are drawn roughly from the model's density times `exp(-strength * penalty)`.
            sampler: In place of the model's: "ddpm", "ddpm-posterior" or "ddim".
            sampling_steps: In place of the model's: up to 50.
        """
        changes = {"sampler": sampler, "sampling_steps": sampling_steps}
        method = constraints.method_for(self.method, options, strength, changes)
        job = self._job(paths, {**options, "steps": method.window, "precision": "float32"})
        known = constraints.equations(trend, fixed, self.symbols, method.window, self.history.priced)
        traced = None if penalty is None else Traced.of(penalty, self._example(method.window))
        if traced and getattr(traced.result, "shape", None) != ():
            raise JaxsynthError("penalty must return one number for a path.")
        self._check_results(job.shapes(consume.BAR_FIELDS), job.request.total)
        return self._paths(job, constraints.reader(job, method, known, traced, strength), 0, job.request.total)

    def autoencoded(self, paths: int, *, steps: int, seed: int = 0, first_path: int = 0) -> Paths:
        """A style-transfer model's undated high-frequency paths: real content, corrupted and reconstructed."""
        styling.style_of(self.method)
        options: Options = {"steps": steps, "seed": seed, "first_path": first_path, "distributed": False}
        return styling.autoencoded(self._job(paths, options), self.symbols)

    def restyled(self, paths: Paths, *, seed: int = 0) -> Paths:
        """Your own paths of one symbol, in a style-transfer model's style. They keep their times and start prices."""
        styling.style_of(self.method)
        if not isinstance(paths, Paths) or len(paths.symbols) != 1 or not paths.returns.any(1).all():
            raise JaxsynthError("restyled takes Paths of one symbol, none of them constant: see Paths.from_arrays.")
        options: Options = {"steps": paths.returns.shape[1], "seed": seed, "distributed": False}
        return styling.restyled(self._job(len(paths), options), paths)

    def backend(self, precision: str = "auto") -> str:
        """How this model computes here: "float32", a 16-bit type, or "fused"."""
        return self._sampler(precision).method.backend

    @property
    def _contagious(self) -> bool:
        return self.method.contagion and len(self.symbols) > 1

    @cached_property
    def _default_origins(self) -> Origins:
        history = self.history[-self.session.bars_per_day :] if self.session.sequences else self.history
        return locate_origins(history, None, rollout.context_bars(self.method))

    @cached_property
    def _default_states(self) -> State:
        return self._sampler("float32").begin(self._default_origins)

    def _request(self, paths: int, options: Options) -> Request:
        history, times = options.get("history"), options.get("origins")
        if history is None and times is None:
            origins = self._default_origins
        else:
            history = self.history if history is None else conform(history, self.history)
            origins = locate_origins(history, times, rollout.context_bars(self.method))
        return make_request(paths, options, origins, self.history, self.historical_drift, self.method)

    def _sampler(self, precision: str) -> Sampler:
        if precision not in ("auto", "float32"):
            raise JaxsynthError(f"precision must be 'auto' or 'float32', not {precision!r}.")
        if not self.history.priced:  # Plain values can be smooth enough for 16-bit rounding to show.
            precision = "float32"
        if precision not in self._samplers:
            if precision == "float32":
                self._samplers[precision] = Sampler(self.method, self.weights)
            else:
                probe = self._request(
                    1 << 20, {"steps": min(150, rollout.segment_bars(self.method)), "distributed": False}
                )
                self._samplers[precision] = fastest_sampler(self._sampler("float32"), self.weights, probe)
        return self._samplers[precision]

    def _job(self, paths: int, options: Options) -> Job:
        request = self._request(paths, options)
        sampler = self._sampler(options.get("precision", "auto"))
        default = request.origins is self.__dict__.get("_default_origins")
        job = Job(request, sampler, self._default_states if default else sampler.begin(request.origins))
        if request.plan and needs_covariances(request.plan.changes, self._contagious):
            plan = request.plan.measured(covariances(job), self.method.contagion)
            return job._replace(request=replace(request, plan=plan))
        return job

    def _example(self, steps: int) -> Path:
        return consume.example_path(steps, tuple(self.symbols), self.history.volumes is not None)

    def _check_results(self, one: PyTree, count: int) -> None:
        size = count * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(one))
        check_memory(size, f"{count:,} paths", "Use stream, or reduce each path with map or scan.")

    def _chunk_size(self, job: Job, at_once: int, fields: int, transfers: bool = False) -> int:
        path_bytes = 4 * fields * job.request.steps * len(self.symbols)
        check_memory(3 * path_bytes, "One such path", "Use scan.")
        return job.sampler.chunk_size(at_once, path_bytes, transfers)

    def _collector(self, job: Job, at_once: int) -> Reader:
        example = self._example(job.request.steps)
        fields = tuple(name for name in consume.BAR_FIELDS if getattr(example, name) is not None)
        self._check_results([getattr(example, name) for name in fields], at_once)
        return job.collector(fields, self._chunk_size(job, at_once, len(fields), True))

    def _streamer(self, job: Job, chunk: int | None) -> Callable[[int, int], Iterator[Paths]]:
        total = job.request.total
        if chunk is None:
            chunk = self._chunk_size(job, total, 3, True)
            chunk <<= int(np.log2(max(_STREAM_BYTES / (12 * chunk * job.request.steps * len(self.symbols)), 1)))
        size = whole_number("chunk", chunk)
        read, ahead = self._collector(job, min(size, total)), min(job.sampler.workers(True), 3)

        def stream(first: int, last: int) -> Iterator[Paths]:
            return in_order(
                lambda at: self._paths(job, read, at, min(at + size, last)), range(first, last, size), ahead
            )

        return stream

    def _paths(self, job: Job, read: Reader, first: int, last: int) -> Paths:
        origin, ids = job.request.paths(np.arange(first, last))
        made = read(first, last)
        prices, volumes, returns = (made.get(name) for name in consume.BAR_FIELDS)
        if not (prices.min() > (0 if self.history.priced else -np.inf) and prices.max() < np.inf):
            raise JaxsynthError(f"{self.name} made prices beyond the range of float32. Shorten the paths, or refit.")
        return Paths(
            prices, volumes, returns, job.request.origins.prices[origin], self.symbols, ids, job.request.times, origin
        )
