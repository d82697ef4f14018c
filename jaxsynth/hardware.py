"""What the devices at hand are good at."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Int, PyTree

from jaxsynth.errors import JaxsynthError

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable)


def in_32_bits(function: Function) -> Function:
    """The models are 32-bit, even in a program that has switched on JAX's 64-bit types."""

    @wraps(function)
    def narrowed(*arguments: Any, **keywords: Any) -> Any:
        with jax.enable_x64(False):
            return function(*arguments, **keywords)

    return cast(Function, narrowed)


def cores() -> int:
    """The CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(function: Callable[[Any], T], items: Iterable[Any], workers: int) -> Iterator[T]:
    """`map` on threads, running at most `workers` items ahead of its consumer."""
    pool = ThreadPoolExecutor(workers)
    try:
        pending: deque = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def each_chunk(
    work: Callable[[Int[np.ndarray, " path"], slice], None],
    rows: range,
    size: int,
    workers: int,
    done: Callable[[int], None] | None = None,
) -> None:
    """Call `work` on threads with `size` rows at a time, and with their place among `rows`.

    The last chunk repeats its last row, so that only one size is ever compiled. `done` hears of each chunk's rows.
    """

    def chunk(at: int) -> int:
        place = slice(at, min(at + size, len(rows)))
        work(rows.start + np.minimum(np.arange(at, at + size), len(rows) - 1), place)
        return place.stop - at

    for count in in_order(chunk, range(0, len(rows), size), workers):
        if done:
            done(count)


def copy_rows(whole: np.ndarray, chunk: Any) -> None:
    """Fill `whole` from a chunk, without the rows that pad it."""
    np.copyto(whole, np.asarray(chunk)[: len(whole)])


def in_chunks(
    make: Callable[[Int[np.ndarray, " path"]], PyTree],
    rows: range,
    size: int,
    workers: int,
    done: Callable[[int], None] | None = None,
) -> PyTree:
    """What `make` returns for each chunk, gathered into new arrays with a row for each of `rows`."""
    gathered: list[PyTree] = []
    lock = threading.Lock()

    def work(chunk: Int[np.ndarray, " path"], place: slice) -> None:
        made = make(chunk)
        with lock:
            if not gathered:
                gathered.append(jax.tree.map(lambda x: np.empty((len(rows), *x.shape[1:]), x.dtype), made))
        jax.tree.map(lambda whole, x: copy_rows(whole[place], x), gathered[0], made)

    each_chunk(work, rows, size, workers, done)
    return gathered[0]


def local_mesh(most: int | None = None) -> Mesh:
    """This process's devices, along one axis over which paths or windows are shared out."""
    return Mesh(np.array(jax.local_devices()[:most]), ("path",))


def local_range(paths: int) -> range:
    """Which of so many paths this process makes: all of them, unless it is one of several under `jax.distributed`."""
    index, count = jax.process_index(), jax.process_count()
    if paths < count:
        raise JaxsynthError(f"{paths} paths cannot be shared among {count} processes. Pass distributed=False.")
    return range(paths * index // count, paths * (index + 1) // count)


def is_hopper(device: jax.Device) -> bool:
    return device.platform == "gpu" and str(getattr(device, "compute_capability", "")).startswith("9.")


@cache
def _cpu_multiplies_bfloat16() -> bool:
    """Only Linux says so. Elsewhere a CPU stays with float32."""
    report = Path("/proc/cpuinfo")
    return report.exists() and "avx512_bf16" in report.read_text().split()


def fast_operands(device: jax.Device) -> tuple[str, ...]:
    """The 16-bit types that this device multiplies faster than float32, most precise first."""
    if device.platform == "cpu":
        return ("bfloat16",) if _cpu_multiplies_bfloat16() else ()
    return ("float16", "bfloat16") if device.platform == "gpu" else ("bfloat16",)


def fast_products(device: jax.Device) -> tuple[str, ...]:
    """How this device's matrix units can round float32 operands for any model, keeping their range."""
    if device.platform == "gpu":
        return ("tensorfloat32",)
    return ("bfloat16",) if device.platform == "tpu" else ()


def compiler_options(device: jax.Device, repeatable: bool = False) -> dict[str, Any]:
    """Unless told otherwise, XLA leaves half of an AVX-512 register idle, and JAX 0.10 ignores barriers.

    A `repeatable` program moves nothing out of its loops, so a loop of one turn rounds as a longer one does.
    """
    if device.platform != "cpu":
        return {}
    skipped = "cse_barrier_expander" + ",while-loop-invariant-code-motion" * repeatable
    return {"xla_cpu_prefer_vector_width": 512, "xla_disable_hlo_passes": skipped}


def describe() -> str:
    devices = jax.local_devices()
    if devices[0].platform == "cpu":
        return f"CPU, {cores()} core{'s' * (cores() > 1)}"
    return devices[0].device_kind if len(devices) == 1 else f"{len(devices)} x {devices[0].device_kind}"
