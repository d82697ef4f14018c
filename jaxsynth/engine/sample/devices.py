"""This process's devices: every program, array and transfer of a sampling call goes through here."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from math import ceil
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxsynth import hardware
from jaxsynth.protocol import Method

T = TypeVar("T")

_CPU_CHUNK_BYTES = 1 << 28
_FEWEST_PATHS, _MOST_PATHS = 256, 65_536
"""In one accelerator's chunk, memory permitting."""


class Program(NamedTuple):
    """A function to compile. Its first `static` arguments are constants, and it may overwrite the `donated` one."""

    function: Callable
    static: int
    donated: int | None = None
    user_code: bool = False
    """A user's function keeps the 64-bit types that its program has switched on. The models are 32-bit."""


@cache
def compiled(program: Program, device: jax.Device) -> Any:
    return jax.jit(
        program.function,
        static_argnums=range(program.static),
        donate_argnums=program.donated,
        compiler_options=hardware.compiler_options(device, repeatable=True),
    )


def _fitting_size(paths: int, room: int) -> int:
    """A chunk of at most `room` that wastes least on so many paths, and is no smaller than it need be.

    There are four sizes in each doubling: few enough to compile, and no more than a quarter apart.
    """
    sizes = sorted({quarters << doublings >> 2 for doublings in range(room.bit_length()) for quarters in range(4, 8)})
    sizes = [size for size in sizes if size <= room]
    enough = [size for size in sizes if size >= max(paths, _FEWEST_PATHS)]
    return enough[0] if enough else min(sizes[:-6:-1], key=lambda size: ceil(paths / size) * size)


@dataclass(frozen=True)
class Devices:
    """Paths are shared out along the one axis of `mesh`."""

    mesh: Mesh

    @property
    def first(self) -> jax.Device:
        return self.mesh.devices.flat[0]

    @property
    def are_cpus(self) -> bool:
        return self.first.platform == "cpu"

    @property
    def memory(self) -> int:
        """The bytes that JAX may use on each accelerator."""
        return (self.first.memory_stats() or {}).get("bytes_limit", 8 << 30)

    def run(self, program: Program, *arguments: Any) -> Any:
        with nullcontext() if program.user_code else jax.enable_x64(False):
            return compiled(program, self.first)(*arguments)

    def replicated(self, tree: T) -> T:
        with jax.enable_x64(False):
            return jax.device_put(tree, NamedSharding(self.mesh, P()))

    def buffer(self, steps: int, assets: int, paths: int) -> jax.Array:
        """Room for one field of whole paths."""
        return jnp.empty((steps, assets, paths), jnp.float32, device=NamedSharding(self.mesh, P(None, None, "path")))

    def fetched(self, tree: T) -> T:
        """Read-only views on the host, which hold on to the device's or pinned memory. Copy them, and let them go."""
        if self.first.platform == "gpu":  # Thirty times faster than a transfer into ordinary memory.
            tree = jax.tree.map(lambda x: jax.device_put(x, x.sharding.with_memory_kind("pinned_host")), tree)
        return jax.tree.map(np.asarray, tree)

    def workers(self, transfers: bool) -> int:
        """Chunks in flight: one for each core of a CPU; on an accelerator, enough to hide any large transfers."""
        if self.are_cpus:
            return max(hardware.cores() // self.mesh.size, 1)
        return 3 if transfers else 1

    def chunk_size(self, method: Method, total: int, path_bytes: int, most: int | None = None) -> int:
        """The paths to make at once, of `total` that each take `path_bytes` beside the method's own needs.

        `most` limits a chunk that is transferred to the host.
        """
        if self.are_cpus:
            size = max(int(method.cache_paths * 2 ** np.clip(np.round(np.log2(30 / method.layout.assets)), -2, 1)), 1)
            room = _CPU_CHUNK_BYTES // (path_bytes + method.scratch_bytes // 4)
            return min(size, 2 ** int(np.log2(max(room, 1)))) * self.mesh.size
        # Half of the memory is left for the user's function.
        room = self.memory // 2 // self.workers(most is not None) // (path_bytes + method.scratch_bytes)
        room = max(min(room, _MOST_PATHS, (most or room * self.mesh.size) // self.mesh.size), 1)
        return _fitting_size(ceil(total / self.mesh.size), room) * self.mesh.size


class DryDevices(Devices):
    """These trace each program and run none. A result is its shapes alone, and zeros once it is fetched."""

    def run(self, program: Program, *arguments: Any) -> Any:
        with jax.enable_x64(False):
            results = compiled(program, self.first).eval_shape(*arguments)
        # A real result is on the mesh, and only with that in its type does a real call find these traces again.
        placed = partial(jax.ShapeDtypeStruct, sharding=NamedSharding(self.mesh, P()))
        return jax.tree.map(lambda x: placed(x.shape, x.dtype), results)

    def buffer(self, steps: int, assets: int, paths: int) -> Any:
        return jax.ShapeDtypeStruct((steps, assets, paths), np.float32)

    def fetched(self, tree: T) -> T:
        return jax.tree.map(
            lambda x: np.zeros(x.shape, x.dtype) if isinstance(x, jax.ShapeDtypeStruct) else np.asarray(x), tree
        )
