"""One sampling call, run chunk by chunk."""

from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, PyTree

from jaxsynth.engine.consume import Frame, Traced, programs
from jaxsynth.engine.request import Request
from jaxsynth.engine.rollout import Made, State
from jaxsynth.engine.sampler import Sampler
from jaxsynth.hardware import in_order

Rows = Int[np.ndarray, " path"]
Reader = Callable[[int, int], PyTree]
"""From a range of the request's rows to their stacked results, on the host."""
Run = Callable[[Rows, Made], tuple[PyTree, Made]]
"""From a chunk's rows and spare buffers to its results, and the buffers again."""


def frame_of(request: Request, rows: Rows, bars: slice = slice(None)) -> Frame:
    origin = request.paths(rows)[0]
    clock = [x[bars, request.columns(origin)] for x in (request.minutes, request.schedule.slots[: request.steps])]
    return Frame(request.origins.prices[origin].T.astype(np.float32), *clock)  # type: ignore[arg-type]


class Job(NamedTuple):
    request: Request
    sampler: Sampler
    states: State

    def collector(self, fields: tuple[str, ...], size: int) -> Reader:
        """The bars themselves, path first."""

        def run(rows: Rows, buffers: Made) -> tuple[PyTree, Made]:
            buffers = self._fill(rows, buffers, fields, 0)
            return buffers, buffers

        return self.reader(run, size, self.shapes(fields), transfers=True)

    def shapes(self, fields: tuple[str, ...]) -> PyTree:
        """Of one path's bars."""
        one = jax.ShapeDtypeStruct((self.request.steps, self.sampler.method.layout.assets), np.float32)
        return dict.fromkeys(fields, one)

    def mapper(self, traced: Traced, size: int) -> Reader:
        """Whole paths through a function."""

        def run(rows: Rows, buffers: Made) -> tuple[PyTree, Made]:
            buffers = self._fill(rows, buffers, traced.reads, 2)
            return programs().apply(traced, buffers, frame_of(self.request, rows)), buffers

        return self.reader(run, size, traced.result)

    def folder(self, traced: Traced, init: PyTree, size: int) -> Reader:
        """Paths through a fold, a segment at a time."""

        def run(rows: Rows, buffers: Made) -> tuple[PyTree, Made]:
            state = jax.tree.map(lambda x: np.broadcast_to(x, (size, *x.shape)), init)
            prices = frame_of(self.request, rows, slice(0)).start_prices
            for at, segment in self.sampler.segments(self.request, self.states, rows):
                frame = frame_of(self.request, rows, slice(at, at + self.sampler.length))
                state, prices = programs().fold(traced, state, segment, frame._replace(start_prices=prices))
            return state, buffers

        return self.reader(run, size, traced.result)

    def _fill(self, rows: Rows, buffers: Made, fields: tuple[str, ...], path_axis: int) -> Made:
        request, sampler = self.request, self.sampler
        shape = [request.steps, sampler.method.layout.assets]
        shape.insert(path_axis, len(rows))
        buffers = buffers or {name: jnp.empty(shape, jnp.float32, device=sampler.by_path(path_axis)) for name in fields}
        for at, segment in sampler.segments(request, self.states, rows):
            length = min(sampler.length, request.steps - at)
            buffers = programs().place(length, path_axis, buffers, segment, np.int32(at))
        return buffers

    def reader(self, run: Run, size: int, one: PyTree, transfers: bool = False) -> Reader:
        """Run chunks of `size` rows on the workers. `one` has the shapes of one path's result."""
        # Fresh memory costs a CPU more than the network does, so chunks hand their buffers on.
        spare: SimpleQueue[Made] = SimpleQueue()

        def read(first: int, last: int) -> PyTree:
            # A copy out of pinned memory would take longer than the transfer did.
            direct = transfers and last - first <= size and self.sampler.device.platform == "gpu"
            stacked = None if direct else jax.tree.map(lambda x: np.empty((last - first, *x.shape), x.dtype), one)

            def chunk(start: int) -> Any:
                try:
                    buffers = spare.get_nowait()
                except Empty:
                    buffers = {}
                result, buffers = run(np.minimum(np.arange(start, start + size), last - 1), buffers)
                result = jax.tree.map(lambda x: x[: last - start], self.sampler.to_host(result))
                if not direct:
                    jax.tree.map(lambda whole, x: np.copyto(whole[start - first :][:size], x), stacked, result)
                    result = stacked
                spare.put(buffers)
                return result

            *_, result = in_order(chunk, range(first, last, size), self.sampler.workers(transfers))
            return result

        return read
