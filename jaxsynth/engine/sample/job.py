"""One sampling call, run chunk by chunk."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from queue import Empty, SimpleQueue

import jax
import numpy as np
from jaxtyping import PyTree

from jaxsynth import hardware
from jaxsynth.engine.fitted import Fitted
from jaxsynth.engine.progress import progress_bar
from jaxsynth.engine.sample.consume import APPLY, PATHS_FIRST, PLACE, Frame, Traced, example_path
from jaxsynth.engine.sample.devices import Devices
from jaxsynth.engine.sample.footprint import working_bytes
from jaxsynth.engine.sample.request import Request, Rows
from jaxsynth.engine.sample.rollout import Beginnings
from jaxsynth.engine.sample.sampler import Sampler, Segment
from jaxsynth.engine.stages.pipeline import Made
from jaxsynth.errors import JaxsynthError
from jaxsynth.io.paths import Paths
from jaxsynth.limits import check_memory
from jaxsynth.market.paths import Path, every_field

Done = Callable[[int], None]
"""Hears how many more paths are finished."""

_TRANSFER_BYTES = 1 << 29
"""The most that one worker moves from an accelerator at once."""
_SEGMENT_COPIES = 2
"""A segment is being made while the one before is used."""


@dataclass(frozen=True, eq=False)
class Job:
    fitted: Fitted
    request: Request
    sampler: Sampler
    beginnings: Beginnings

    @property
    def devices(self) -> Devices:
        return self.sampler.devices

    def bytes_of(self, fields: tuple[str, ...], bars: int) -> int:
        """Those of so many bars of one path."""
        return 4 * len(fields) * bars * len(self.fitted.symbols)

    def example(self, bars: int) -> Path:
        return example_path(bars, self.fitted.fields, tuple(self.fitted.symbols))

    def chunk_size(self, total: int, path_bytes: int = 0, transfers: bool = False) -> int:
        """The paths to make at once, if each keeps `path_bytes` on the device beside its segments."""
        segment = self.bytes_of(self.fitted.fields, self.request.segment)
        most = max(_TRANSFER_BYTES // segment, 1) if transfers else None
        return self.devices.chunk_size(self.sampler.method, total, path_bytes + _SEGMENT_COPIES * segment, most)

    def check_room(self, path_bytes: int, paths: int) -> None:
        """Refuse results that the host cannot hold."""
        size = paths * path_bytes + working_bytes(self.sampler.method, self.devices, paths)
        check_memory(size, f"{paths:,} paths", "Use stream, or reduce each path with map or scan.")

    @contextmanager
    def progress(self, task: str = "Making paths") -> Iterator[Done]:
        with progress_bar(task, self.request.total, self.request.progress) as bar:
            yield bar.advance

    def segments(self, rows: Rows, fields: tuple[str, ...]) -> Iterator[Segment]:
        return self.sampler.segments(self.request, self.beginnings, rows, fields)

    def gathered(self, make: Callable[[Rows], PyTree], one: PyTree, size: int) -> PyTree:
        """What `make` gives on the device for each chunk, path first, for all paths. `one` has a path's shapes."""
        total, devices = self.request.total, self.devices
        self.check_room(sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(one)), total)
        with self.progress() as done:
            workers = devices.workers(False)
            return hardware.in_chunks(lambda rows: devices.fetched(make(rows)), range(total), size, workers, done)

    def collected(
        self, fields: tuple[str, ...], rows: range, size: int | None = None, done: Done | None = None
    ) -> dict[str, np.ndarray]:
        """The bars of some rows, path first, in arrays of their own. Only a segment at a time is on the device."""
        shape, devices = (len(rows), self.request.steps, len(self.fitted.symbols)), self.devices
        whole = {name: np.empty(shape, np.float32) for name in fields}

        def collect(chunk: Rows, place: slice) -> None:
            for bars, made, _ in self.segments(chunk, fields):
                for name, x in devices.fetched(devices.run(PATHS_FIRST, made)).items():
                    hardware.copy_rows(whole[name][place, bars.start : bars.stop], x[:, : len(bars)])

        size = size or self.chunk_size(len(rows), transfers=True)
        hardware.each_chunk(collect, rows, size, devices.workers(True), done)
        return whole

    def labelled(self, made: dict[str, np.ndarray], rows: range) -> Paths:
        """Label the bars of these rows."""
        request, numbers, prices = self.request, np.arange(rows.start, rows.stop), made["prices"]
        if not (prices.min() > (-np.inf if self.sampler.method.layout.values else 0) and prices.max() < np.inf):
            name = self.fitted.name
            raise JaxsynthError(f"{name} made prices beyond the range of float32. Shorten the paths, or refit.")
        origin = request.origins_of(numbers)
        return Paths(
            **every_field(made),
            start_prices=request.origins.prices[origin],
            symbols=self.fitted.symbols,
            ids=request.numbers_of(numbers),
            timelines=request.timelines,
            origin=origin.astype(int),
        )

    def paths_from(self, make: Callable[[Rows], Made], path_bytes: int = 0) -> Paths:
        """For a model's own calls, which make each chunk's whole paths, path first, in one program."""
        request = self.request
        size = self.chunk_size(request.total, path_bytes) // self.devices.mesh.size
        return self.labelled(self.gathered(make, self.example(request.steps).by_field(), size), range(request.total))

    def sampled(self) -> Paths:
        rows, fields = range(self.request.total), self.fitted.fields
        self.check_room(self.bytes_of(fields, self.request.steps), len(rows))
        with self.progress() as done:
            return self.labelled(self.collected(fields, rows, done=done), rows)

    def mapped(self, function: Callable[[Path], PyTree]) -> PyTree:
        """Whole paths through a function."""
        request, devices = self.request, self.devices
        traced = Traced.of(function, self.example(request.steps))
        path_bytes = self.bytes_of(traced.reads, request.steps)
        check_memory(3 * path_bytes, "One such path", "Use scan.")
        # Fresh memory costs a CPU more than the network does, so chunks hand their buffers on.
        spare: SimpleQueue[Made] = SimpleQueue()

        def make(rows: Rows) -> PyTree:
            segments = self.segments(rows, traced.reads)
            bars, whole, before = next(segments)
            if len(bars) < request.steps:
                try:
                    buffers = spare.get_nowait()
                except Empty:
                    shape = request.steps, len(self.fitted.symbols), len(rows)
                    buffers = {name: devices.buffer(*shape) for name in traced.reads}
                whole = devices.run(PLACE, len(bars), buffers, whole, np.int32(0))
                for later, made, _ in segments:
                    whole = devices.run(PLACE, len(later), whole, made, np.int32(later.start))
            frame = Frame(before, request.labels(rows, range(request.steps), traced.labels))  # type: ignore[arg-type]
            result = jax.block_until_ready(devices.run(APPLY, traced, request.steps, whole, frame))
            if len(bars) < request.steps:
                spare.put(whole)
            return result

        return self.gathered(make, traced.result, self.chunk_size(request.total, path_bytes))

    def folded(self, step: Callable[[PyTree, Path], PyTree], init: PyTree) -> PyTree:
        """Paths through a fold, a segment at a time."""
        request, init = self.request, jax.tree.map(jax.numpy.asarray, init)
        example = self.example(min(request.segment, request.steps))
        final = jax.eval_shape(lambda *arguments: step(*arguments), init, example)
        if str(jax.tree.structure(final)) != str(jax.tree.structure(init)):
            raise JaxsynthError("step must return the new state alone, with the same structure as init.")
        traced = Traced.of(lambda stretch, state: step(state, stretch), example, final)

        def make(rows: Rows) -> PyTree:
            state = jax.tree.map(lambda x: np.broadcast_to(x, (len(rows), *x.shape)), init)
            for bars, made, before in self.segments(rows, traced.reads):
                frame = Frame(before, request.labels(rows, bars, traced.labels))  # type: ignore[arg-type]
                state = self.devices.run(APPLY, traced, len(bars), made, frame, state)
            return state

        return self.gathered(make, final, self.chunk_size(request.total))
