"""CUDA graphs, which spare a peer the cost of launching its kernels one at a time from Python."""

import gc
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import torch

T = TypeVar("T")

_WARM_UP_CALLS = 3


def replayed(work: Callable[[], T], graphs: bool) -> Callable[[], T]:
    """With `graphs`, a function that captures `work` at its first call and then replays it. Otherwise `work` itself.

    A replay repeats the same kernels on the same memory. So `work` must keep its state in tensors that it changes in
    place, and must neither read a tensor on the host nor make one from host data. Random numbers are fresh in each
    replay, and each replay overwrites the result of the one before. The first call runs `work` several times.
    """
    if not graphs:
        return work
    captured = cache(lambda: _capture(work))

    def replay() -> T:
        graph, result = captured()
        graph.replay()
        return result

    return replay


def _capture(work: Callable[[], T]) -> tuple[torch.cuda.CUDAGraph, T]:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    # Compiling, tuning and making an optimiser's state cannot be captured, so they happen first, on the same stream.
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(_WARM_UP_CALLS):
            work()
    torch.cuda.current_stream().wait_stream(stream)
    gc.collect()  # Freeing an earlier graph in the middle of a capture would spoil the capture.
    # By default, a CUDA call from one of JAX's threads would spoil it too.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        result = work()
    return graph, result


def run_and_wait(work: Callable[[], object], count: int, device: str) -> None:
    """One timed run: `work` so many times, and a single wait for the device at the end."""
    for _ in range(count):
        work()
    if device == "cuda":
        torch.cuda.synchronize()
