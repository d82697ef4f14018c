"""Running a request: compiled segments over chunks of paths, on every local device."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Int

from jaxsynth import hardware
from jaxsynth.engine import rollout
from jaxsynth.engine.controls import Controls
from jaxsynth.engine.request import Origins, Request
from jaxsynth.engine.rollout import Made, Schedule, State, Weights
from jaxsynth.hardware import in_order
from jaxsynth.models.protocol import Method
from jaxsynth.noise import Noise

T = TypeVar("T")

TOLERANCE, BFLOAT16_TOLERANCE = 0.01, 0.03
"""The largest relative error against float32 that a faster backend may have."""

_CPU_CHUNK_BYTES = 1 << 28
_TRANSFER_BYTES = 1 << 32
_log = logging.getLogger("jaxsynth")
_begin = hardware.in_32_bits(jax.jit(rollout.begin, static_argnums=0))


@lru_cache(64)
def _programs(method: Method, mesh: Mesh, shared_clock: bool) -> tuple[Callable, Callable]:
    """Compiled `spread` and `segment`. Models of one shape share them."""
    state = State(P(*[None] * method.path_axis, "path"), *[P(None, "path")] * 3)  # type: ignore[arg-type]
    spread: Callable = partial(rollout.spread, method)
    precision = "highest" if method.backend == "float32" else None

    def segment(*arguments: Any) -> tuple[State, Made]:
        with jax.default_matmul_precision(precision):
            return rollout.segment(method, *arguments)

    if mesh.size > 1:
        noise, clock = Noise(P(), P("path"), P()), P() if shared_clock else P(None, "path")  # type: ignore[arg-type]
        sharded = partial(jax.shard_map, mesh=mesh, check_vma=False)
        spread = sharded(spread, in_specs=(P(), P("path")), out_specs=state)
        by_path = [P() if shared_clock else P(*[None] * axis, "path") for axis in (2, 3)]
        controls = Controls(P(), by_path[0], P(), by_path[1])  # type: ignore[arg-type]
        segment = sharded(
            segment, in_specs=(P(), state, noise, clock, P(), controls, P()), out_specs=(state, P(None, None, "path"))
        )
    options = hardware.compiler_options(mesh.devices.flat[0])
    return hardware.in_32_bits(jax.jit(spread)), hardware.in_32_bits(jax.jit(segment, compiler_options=options))


class Sampler:
    """One backend of one model, with its weights on the devices."""

    @hardware.in_32_bits
    def __init__(self, method: Method, weights: Weights) -> None:
        self.method = method
        self.mesh = hardware.local_mesh()
        self.device = self.mesh.devices.flat[0]
        self.weights = self.replicated(weights._replace(params=method.pack(weights.params)))
        self.length = rollout.segment_bars(method)

    def replicated(self, tree: T) -> T:
        return jax.device_put(tree, NamedSharding(self.mesh, P()))

    def by_path(self, axis: int) -> NamedSharding:
        """The sharding of an array that has the paths on this axis."""
        return NamedSharding(self.mesh, P(*[None] * axis, "path"))

    def workers(self, transfers: bool) -> int:
        """Chunks in flight: one for each core of a CPU; on an accelerator, enough to hide any large transfers."""
        if self.device.platform == "cpu":
            return max(hardware.cores() // self.mesh.size, 1)
        return 3 if transfers else 1

    def chunk_size(self, total: int, path_bytes: int, transfers: bool = False) -> int:
        """Paths in a chunk that keeps `path_bytes` of each. Sizes are few, so that few are ever compiled."""
        assets = self.method.layout.assets
        working = path_bytes + 24 * assets * self.length
        if self.device.platform == "cpu":
            size = max(int(self.method.cache_paths * 2 ** np.clip(np.round(np.log2(30 / assets)), -2, 1)), 1)
            room = _CPU_CHUNK_BYTES // (working + self.method.scratch_bytes // 4)
        else:
            memory = (self.device.memory_stats() or {}).get("bytes_limit", 8 << 30)
            size = 4 ** int(np.clip(np.ceil(np.log2(total / self.mesh.size) / 2), 4, 8))
            # Half is left for the user's function.
            room = memory // 2 // self.workers(transfers) // (working + self.method.scratch_bytes)
            if transfers:
                room = min(room, _TRANSFER_BYTES // self.mesh.size // path_bytes)
        return min(size, 2 ** int(np.log2(max(room, 1)))) * self.mesh.size

    def begin(self, origins: Origins) -> State:
        """The state at every origin."""
        length = rollout.context_bars(self.method)

        def one(origin: int) -> State:
            window, prices = origins.window(origin, length), origins.prices[origin].astype(np.float32)
            return jax.device_get(_begin(self.method, self.weights, window, prices))

        states = in_order(one, range(len(origins.ends)), self.workers(True))
        return self.replicated(jax.tree.map(lambda *xs: np.stack(xs), *states))

    def segments(self, request: Request, states: State, rows: Int[np.ndarray, " path"]) -> Iterator[tuple[int, Made]]:
        """One chunk's segments, each with its first bar's number. The last may run past the request's end."""
        shared = len(request.times) == 1
        spread, segment = _programs(self.method, self.mesh, shared)
        origin = request.paths(rows)[0]
        state = spread(states, origin.astype(np.int32))
        noise: Any = Noise.of(request.seed, request.noise_ids(rows))
        block = self.method.block
        for at in range(0, request.steps, self.length):
            schedule = Schedule(*(x[at : at + self.length, request.columns(origin)] for x in request.schedule))
            blocks = np.int32(-(-min(self.length, request.steps - at) // block))
            noise = noise._replace(block=np.uint32(at // block))
            controls = request.controls(at, self.length, origin)
            state, series = segment(self.weights, state, noise, schedule, request.drift, controls, blocks)
            yield at, series

    def to_host(self, tree: T) -> T:
        if self.device.platform == "gpu":  # Thirty times faster than a copy into ordinary memory.
            tree = jax.tree.map(lambda x: jax.device_put(x, x.sharding.with_memory_kind("pinned_host")), tree)
        return jax.tree.map(np.asarray, tree)


def fastest_sampler(plain: Sampler, weights: Weights, probe: Request) -> Sampler:
    """The first of the method's backends that runs here and agrees with float32 on the probe."""
    method = plain.method
    backends = method.backends(plain.device)
    if not backends:
        return plain
    states = plain.begin(probe.origins)
    rows = np.arange(plain.chunk_size(1, 0))

    def bars(sampler: Sampler) -> Made:
        return jax.tree.map(lambda x: np.asarray(x)[: probe.steps], next(sampler.segments(probe, states, rows))[1])

    def error_of(got: Made, want: Made) -> float:
        """The larger of the errors in returns and in log volumes, each beside its usual size."""
        errors = [np.linalg.norm(got["returns"] - want["returns"]) / (np.linalg.norm(want["returns"]) + 1e-12)]
        if "volumes" in want:
            unit, spread = np.asarray(weights.scaling.unit)[:, None], np.asarray(weights.scaling.spread)
            errors.append(
                np.sqrt(np.mean(np.log((got["volumes"] + unit) / (want["volumes"] + unit)) ** 2)) / spread.max()
            )
        return float(np.max(errors))

    expected = bars(plain)
    for backend in backends:
        try:
            sampler = Sampler(replace(method, backend=backend), weights)
            error = error_of(bars(sampler), expected)
        except Exception as failure:  # A kernel can fail in any layer of the compiler or the driver.
            problem = f"failed here ({str(failure).strip().partition(chr(10))[0][:200]})"
        else:
            if error < (BFLOAT16_TOLERANCE if backend == "bfloat16" else TOLERANCE):
                return sampler
            problem = f"differs from float32 by {error:.1%} here"
        _log.warning("The %s backend of %s %s, so a slower one is used.", backend, method.name, problem)
    return plain
