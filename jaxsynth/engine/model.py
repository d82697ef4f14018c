"""A fitted model, and the ways to sample from it."""

import pathlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, PyTree

from jaxsynth import hardware
from jaxsynth.engine import consume, rollout
from jaxsynth.engine.consume import Traced
from jaxsynth.engine.job import Job, Reader, frame_of
from jaxsynth.engine.progress import progress_bar
from jaxsynth.engine.request import Options, Origins, Request, conform, locate_origins, make_request
from jaxsynth.engine.rollout import State, Weights
from jaxsynth.engine.sampler import Sampler, fastest_sampler, in_order
from jaxsynth.errors import JaxsynthError, whole_number
from jaxsynth.files import PathLike, digest
from jaxsynth.market.market import Market
from jaxsynth.market.paths import Path, Paths
from jaxsynth.market.session import Session
from jaxsynth.models.protocol import Method, block_by_block
from jaxsynth.noise import Noise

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
        from jaxsynth.market.write import write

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
        request = self._request(paths, options)
        rows, length = np.arange(request.total), rollout.context_bars(self.method)
        origin = request.paths(rows)[0]
        windows = [request.origins.window(i, length) for i in range(len(request.times))]
        histories = jax.tree.map(lambda *xs: np.stack(xs), *windows)
        schedule = jax.tree.map(lambda x: x if x.shape[1] == 1 else x[:, origin], request.schedule)
        bars, frame = rollout.segment_bars(self.method), frame_of(request, rows)

        @hardware.in_32_bits
        def generate(weights: Weights, first_path: Any = 0) -> Path:
            weights = weights._replace(params=self.method.pack(weights.params))
            ids = request.noise_ids(rows) + jnp.asarray(first_path, jnp.uint32)
            noise = Noise.of(request.seed, ids)

            def step(state: State, index: Array, piece: rollout.Schedule) -> tuple[State, rollout.Made]:
                later = noise.later(index * (bars // self.method.block))
                return rollout.segment(self.method, weights, state, later, piece, jnp.asarray(request.drift))

            prices = request.origins.prices.astype(np.float32)
            states = jax.lax.map(lambda inputs: rollout.begin(self.method, weights, *inputs), (histories, prices))
            made = block_by_block(step, rollout.spread(self.method, states, jnp.asarray(origin)), schedule, bars)[1]
            priced = {name: x[: request.steps] for name, x in made.items()}
            path = consume.as_path(priced, frame, tuple(self.symbols), self.history.volumes is not None)
            return jax.tree.map(lambda x: jnp.moveaxis(x, consume.PATH_AXIS, 0), path)

        return generate

    def backend(self, precision: str = "auto") -> str:
        """How this model computes here: "float32", a 16-bit type, or "fused"."""
        return self._sampler(precision).method.backend

    @cached_property
    def _default_origins(self) -> Origins:
        return locate_origins(self.history, None, rollout.context_bars(self.method))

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
        return make_request(
            paths, options, origins, self.history, self.historical_drift, rollout.segment_bars(self.method)
        )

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
        return Job(request, sampler, self._default_states if default else sampler.begin(request.origins))

    def _example(self, steps: int) -> Path:
        return consume.example_path(steps, tuple(self.symbols), self.history.volumes is not None)

    def _check_results(self, one: PyTree, count: int) -> None:
        size = count * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(one))
        hardware.check_memory(size, f"{count:,} paths", "Use stream, or reduce each path with map or scan.")

    def _chunk_size(self, job: Job, at_once: int, fields: int, transfers: bool = False) -> int:
        path_bytes = 4 * fields * job.request.steps * len(self.symbols)
        hardware.check_memory(3 * path_bytes, "One such path", "Use scan.")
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
