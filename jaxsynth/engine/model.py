"""A fitted model, and the ways to sample from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Float, Int, PyTree

from jaxsynth import hardware
from jaxsynth.engine import consume, rollout
from jaxsynth.engine.consume import Frame, Traced
from jaxsynth.engine.request import Options, Origins, Request, conform, locate_origins, make_request
from jaxsynth.engine.rollout import State, Weights
from jaxsynth.engine.sampler import Sampler, fastest_sampler, in_order
from jaxsynth.errors import JaxsynthError, whole_number
from jaxsynth.files import PathLike
from jaxsynth.market.market import Market
from jaxsynth.market.paths import Path, Paths
from jaxsynth.market.session import Session
from jaxsynth.models.protocol import Method
from jaxsynth.noise import Noise

_STREAM_BYTES = 1 << 27


class _Job(NamedTuple):
    """A request, ready to run."""

    request: Request
    sampler: Sampler
    states: State

    def frame(self, rows: Int[np.ndarray, " path"], bars: slice = slice(None)) -> Frame:
        request = self.request
        origin = request.paths(rows)[0]
        which = slice(None) if len(request.times) == 1 else origin
        clock = request.minutes[which, bars], request.schedule.slots[:, : request.steps][which, bars]
        return Frame(request.origins.prices[origin].astype(np.float32), *clock)  # type: ignore[arg-type]

    def gather(self, run: Callable[[np.ndarray], PyTree], size: int, first: int, last: int) -> PyTree:
        """Stack the results of `run` on chunks that cover these rows. The last chunk repeats its last row."""

        def chunk(start: int) -> PyTree:
            result = self.sampler.to_host(run(np.minimum(np.arange(start, start + size), last - 1)))
            return jax.tree.map(lambda x: x[: last - start], result)

        starts = range(first, last, size)
        stacked = None
        for start, result in zip(starts, in_order(chunk, starts, self.sampler.workers), strict=True):
            if stacked is None:
                stacked = jax.tree.map(lambda x: np.empty((last - first, *x.shape[1:]), x.dtype), result)
            for whole, part in zip(jax.tree.leaves(stacked), jax.tree.leaves(result), strict=True):
                whole[start - first : start - first + size] = part
        return stacked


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
        return self._paths(job, self._reader(job, job.request.total), 0, job.request.total)

    def stream(self, paths: int, *, chunk: int | None = None, **options: Unpack[Options]) -> Iterator[Paths]:
        """Generate paths `chunk` at a time, in bounded memory. The next chunk is made while this one is used."""
        job = self._job(paths, options)
        total = job.request.total
        if chunk is None:
            size = job.sampler.chunk_size(total, job.request.steps)
            chunk = size * max(_STREAM_BYTES // (size * self._path_bytes(job.request.steps)), 1)
        size = whole_number("chunk", chunk)
        read = self._reader(job, min(size, total))
        return in_order(
            lambda first: self._paths(job, read, first, min(first + size, total)), range(0, total, size), 1
        )

    def map(self, function: Callable[[Path], PyTree], paths: int, **options: Unpack[Options]) -> PyTree:
        """Apply a JAX function to each path on the device, and stack what it returns as NumPy arrays."""
        job = self._job(paths, options)
        return self._mapper(job, function, job.request.total)(0, job.request.total)

    def scan(
        self, step: Callable[[PyTree, Path], PyTree], init: PyTree, paths: int, **options: Unpack[Options]
    ) -> PyTree:
        """Fold `state = step(state, stretch)` along each path, and stack the final states.

        A stretch is a `Path` of a few hundred bars at most, so no whole path is ever held.
        """
        job = self._job(paths, options)
        request, length, symbols = job.request, job.sampler.length, tuple(self.symbols)
        init = jax.tree.map(jnp.asarray, init)
        example = self._example(min(length, request.steps))
        final = jax.eval_shape(lambda *arguments: step(*arguments), init, example)
        if jax.tree.structure(final) != jax.tree.structure(init):
            raise JaxsynthError("step must return the new state alone, with the same structure as init.")
        self._check_results(final, request.total)
        traced, size = Traced.of(step, final, example), job.sampler.chunk_size(request.total, length)

        def run(rows: np.ndarray) -> PyTree:
            state = jax.tree.map(lambda x: np.broadcast_to(x, (size, *x.shape)), init)
            prices = job.frame(rows, slice(0)).start_prices
            for index, segment in enumerate(job.sampler.segments(request, job.states, rows)):
                frame = job.frame(rows, slice(index * length, (index + 1) * length))
                state, prices = consume.fold(
                    traced, symbols, state, segment, frame._replace(start_prices=prices)
                )
            return state

        return job.gather(run, size, 0, request.total)

    def functional(self, paths: int, **options: Unpack[Options]) -> Callable[..., Path]:
        """A pure function `(weights, first_path=0) -> Path` with a leading path axis, for `jit` and `grad`.

        It makes the paths that `sample` does with `precision="float32"`.
        """
        request = self._request(paths, options)
        rows, length = np.arange(request.total), rollout.context_bars(self.method)
        origin = request.paths(rows)[0]
        windows = [request.origins.window(i, length) for i in range(len(request.times))]
        histories = jax.tree.map(lambda *xs: np.stack(xs), *windows)
        schedule = jax.tree.map(lambda x: x if len(x) == 1 else x[origin], request.schedule)
        frame = _Job(request, None, None).frame(rows)  # type: ignore[arg-type]

        def generate(weights: Weights, first_path: Any = 0) -> Path:
            weights = weights._replace(params=self.method.pack(weights.params))
            states = jax.lax.map(partial(rollout.begin, self.method, weights), histories)
            noise = Noise.of(request.seed, 0)._replace(
                ids=request.noise_ids(rows) + jnp.asarray(first_path, jnp.uint32)
            )
            state = rollout.spread(self.method, states, origin)
            series = rollout.roll(self.method, weights, state, noise, schedule, request.drift)
            return consume.priced(series, frame, tuple(self.symbols))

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
        if precision not in self._samplers:
            if precision == "float32":
                self._samplers[precision] = Sampler(self.method, self.weights)
            else:
                probe = self._request(1 << 20, {"steps": min(150, rollout.segment_bars(self.method))})
                self._samplers[precision] = fastest_sampler(self._sampler("float32"), self.weights, probe)
        return self._samplers[precision]

    def _job(self, paths: int, options: Options) -> _Job:
        request = self._request(paths, options)
        sampler = self._sampler(options.get("precision", "auto"))
        default = request.origins is self.__dict__.get("_default_origins")
        return _Job(request, sampler, self._default_states if default else sampler.begin(request.origins))

    def _example(self, steps: int) -> Path:
        return consume.example_path(steps, tuple(self.symbols), self.method.layout.volumes)

    def _path_bytes(self, steps: int) -> int:
        return 4 * steps * len(self.symbols) * (2 + self.method.layout.volumes)

    def _check_results(self, one: PyTree, count: int) -> None:
        size = count * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(one))
        hardware.check_memory(size, f"{count:,} paths", "Use stream, or reduce each path with map or scan.")

    def _mapper(
        self, job: _Job, function: Callable[[Path], PyTree], at_once: int
    ) -> Callable[[int, int], PyTree]:
        """A function from a range of rows, at most `at_once` long, to their stacked results."""
        request, sampler = job.request, job.sampler
        hardware.check_memory(4 * self._path_bytes(request.steps), "One such path", "Use scan.")
        traced = Traced.of(function, self._example(request.steps))
        self._check_results(traced.result, at_once)

        def run(rows: np.ndarray) -> PyTree:
            segments = list(sampler.segments(request, job.states, rows))
            return consume.apply(traced, tuple(self.symbols), segments, job.frame(rows))

        return partial(job.gather, run, sampler.chunk_size(at_once, request.steps))

    def _reader(self, job: _Job, at_once: int) -> Callable[[int, int], PyTree]:
        return self._mapper(job, lambda path: (path.prices, path.volumes, path.returns), at_once)

    def _paths(self, job: _Job, read: Callable[[int, int], PyTree], first: int, last: int) -> Paths:
        origin, ids = job.request.paths(np.arange(first, last))
        prices, volumes, returns = read(first, last)
        if not (prices.min() > 0 and prices.max() < np.inf):
            raise JaxsynthError(
                f"{self.name} made prices beyond the range of float32. Shorten the paths, or refit."
            )
        return Paths(
            prices,
            volumes,
            returns,
            job.request.origins.prices[origin],
            self.symbols,
            ids,
            job.request.times,
            origin,
        )
