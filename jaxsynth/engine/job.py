"""One sampling call, run chunk by chunk."""

from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, PyTree

from jaxsynth.engine.consume import Buffers, Frame, Traced, programs
from jaxsynth.engine.request import Request
from jaxsynth.engine.rollout import State
from jaxsynth.engine.sampler import Sampler, in_order

Rows = Int[np.ndarray, " path"]
Reader = Callable[[int, int], PyTree]
"""From a range of the request's rows to their stacked results, on the host."""


def frame_of(request: Request, rows: Rows, bars: slice = slice(None)) -> Frame:
    origin = request.paths(rows)[0]
    which = slice(None) if len(request.times) == 1 else origin
    clock = [x[bars, which] for x in (request.minutes, request.schedule.slots[: request.steps])]
    return Frame(request.origins.prices[origin].T.astype(np.float32), *clock)  # type: ignore[arg-type]


class Job(NamedTuple):
    request: Request
    sampler: Sampler
    states: State

    def mapper(self, traced: Traced, at_once: int) -> Reader:
        """Whole paths through a function, for ranges of about `at_once` rows."""
        request, sampler, compiled = self.request, self.sampler, programs()
        size = sampler.chunk_size(at_once, request.steps)
        shape = (request.steps, len(traced.symbols), size)
        # Fresh memory costs a CPU more than the network does, so chunks hand their buffers on.
        spare: SimpleQueue[Buffers] = SimpleQueue()

        def run(rows: Rows) -> PyTree:
            try:
                buffers = spare.get_nowait()
            except Empty:
                buffers = {name: jnp.zeros(shape, device=sampler.by_path(3)) for name in traced.reads}
            frame = frame_of(request, rows)
            start, total = jax.device_put((frame.start_prices, 0 * frame.start_prices), sampler.by_path(2))
            for at, segment in sampler.segments(request, self.states, rows):
                length = min(sampler.length, request.steps - at)
                buffers, total = compiled.place(
                    length, sampler.method.layout.priced, buffers, segment, start, total, np.int32(at)
                )
            result = sampler.to_host(compiled.apply(traced, buffers, frame))
            spare.put(buffers)
            return result

        return self._reader(run, size)

    def folder(self, traced: Traced, init: PyTree) -> Reader:
        """Paths through a fold, a segment at a time."""
        request, sampler, compiled = self.request, self.sampler, programs()
        size = sampler.chunk_size(request.total, sampler.length)

        def run(rows: Rows) -> PyTree:
            state = jax.tree.map(lambda x: np.broadcast_to(x, (size, *x.shape)), init)
            total = np.zeros((len(traced.symbols), size), np.float32)
            for at, segment in sampler.segments(request, self.states, rows):
                frame = frame_of(request, rows, slice(at, at + sampler.length))
                state, total = compiled.fold(
                    traced, sampler.method.layout.priced, state, segment, frame, total
                )
            return sampler.to_host(state)

        return self._reader(run, size)

    def _reader(self, run: Callable[[Rows], PyTree], size: int) -> Reader:
        def read(first: int, last: int) -> PyTree:
            def chunk(start: int) -> PyTree:
                result = run(np.minimum(np.arange(start, start + size), last - 1))
                return jax.tree.map(lambda x: x[: last - start], result)

            starts, stacked = range(first, last, size), None
            for start, result in zip(starts, in_order(chunk, starts, self.sampler.workers), strict=True):
                if len(starts) == 1 and self.sampler.device.platform != "cpu":
                    return result  # A copy out of pinned memory would take longer than the transfer did.
                if stacked is None:
                    stacked = jax.tree.map(lambda x: np.empty((last - first, *x.shape[1:]), x.dtype), result)
                for whole, part in zip(jax.tree.leaves(stacked), jax.tree.leaves(result), strict=True):
                    whole[start - first : start - first + size] = part
            return stacked

        return read
