"""The fused twin of the seven temporal blocks in `networks.Generator`.

A warpgroup takes 64 paths and walks through time at the stride of its first block's dilation, so the
delayed input of every convolution is a value that it computed a step or a few steps ago, and still holds
in registers. Seven blocks' registers do not fit at once, so they run as four kernels. Everything is float16.

With few paths, the first kernel's stride of 1 would leave most multiprocessors idle. So time is cut into pieces too,
each of which starts a few steps early to fill its registers.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float, Int, PyTree

from jaxsynth.models.nn.layers import leaky
from jaxsynth.models.nn.mosaic import ROWS, Workload, load, operand, products, settings, zeros

CHANNELS = 64
"""The data's channels are padded to this."""
_BLOCKS = 7
_EXTRAS = 16
"""Columns of one more operand: the noise, the noise at each block's delay, and a one for the biases."""
_ONE = 1 + _BLOCKS
_MULTIPROCESSORS = 132
_SHORTEST_PIECE = 4
"""In multiples of the steps that a piece needs to fill its registers."""


class Group(NamedTuple):
    """One kernel."""

    blocks: tuple[int, ...]
    warpgroups: int
    """These share one copy of the weights."""
    input_stages: int
    output_stages: int

    @property
    def name(self) -> str:
        return f"blocks_from_{self.blocks[0]}"


GROUPS = (Group((0, 1), 3, 3, 2), Group((2,), 2, 3, 1), Group((3,), 3, 2, 1), Group((4, 5, 6), 2, 3, 2))


class Operands(NamedTuple):
    """One block's three sums, each as the weights of its current input, its delayed input and the extras."""

    first_now: Any
    first_before: Any
    first_extras: Any
    second_now: Any
    second_before: Any
    second_extras: Any
    skip_now: Any
    skip_extras: Any


def fits(channels: int, past: int) -> bool:
    return channels <= CHANNELS and past >= 2 ** (_BLOCKS - 1)


def pack(generator: PyTree) -> list[Operands]:
    """From parameters widened to `CHANNELS`.

    Run this outside `jit`: arrays sliced inside it lose the alignment that the copy engine needs.
    """
    packed = []
    for index in range(_BLOCKS):
        w = jax.device_get(generator[f"block{index}"])
        extras = np.zeros((3, _EXTRAS, w["skip"].shape[1]), np.float32)
        extras[:, _ONE] = w["bias"]
        extras[0, 1 + index], extras[0, 0], extras[2, 0] = w["noise"]
        matrices = (*w["first"][::-1], extras[0], *w["second"][::-1], extras[1], w["skip"], extras[2])
        packed.append(Operands(*(jnp.asarray(x, jnp.float16) for x in matrices)))
    return packed


def _widest(shape: tuple[int, ...]) -> Any:
    return operand(shape, min(128, 2 * min(shape[-2:])))


def _warm_up(group: Group) -> int:
    """The steps that an output looks back: each block has two convolutions."""
    return 2 * (2 ** len(group.blocks) - 1)


def grid_of(group: Group, steps: int, paths: int) -> tuple[int, int, int]:
    """The programs of one kernel: by phase, by piece of time, and by paths. The pieces give the soonest end."""
    stride, tiles, early = 2 ** group.blocks[0], -(-paths // (ROWS * group.warpgroups)), _warm_up(group)
    length = steps // stride

    def duration(pieces: int) -> int:
        return -(-stride * pieces * tiles // _MULTIPROCESSORS) * (-(-length // pieces) + early * (pieces > 1))

    return stride, min(range(1, max(length // (_SHORTEST_PIECE * early), 1) + 1), key=duration), tiles


def workloads(steps: int, paths: int) -> list[Workload]:
    def of(group: Group) -> Workload:
        (stride, pieces, _), tiles = grid_of(group, steps, paths), -(-paths // ROWS)
        return Workload(group.name, stride * pieces * tiles, (steps + stride * (pieces - 1) * _warm_up(group)) * tiles)

    return list(map(of, GROUPS))


def _run_group(
    group: Group, weights: Sequence[Operands], oldest: Int[Array, " 1"], x: Array, extras: Array, interpret: bool
) -> Array:
    """Time runs round `x` from its row `oldest`."""
    steps, paths, inputs = x.shape
    (stride, pieces, _), outputs = grid_of(group, steps, paths), weights[-1].skip_now.shape[1]
    matrices, structure = jax.tree.flatten(list(weights))
    count, half = len(matrices), jnp.float16
    warpgroups = 1 if interpret else group.warpgroups  # The interpreter can stall with more.
    reads, writes = warpgroups * group.input_stages, warpgroups * group.output_stages

    def kernel(oldest: Any, x: Any, extras: Any, *refs: Any) -> None:
        out, shared = refs[count], refs[count + 1 : 2 * count + 1]
        x_stages, extras_stages, out_stages, weights_arrived, arrived = refs[2 * count + 1 :]
        own, phase = lax.axis_index("warpgroup"), lax.axis_index("phase")
        first_row = (lax.axis_index("paths") * warpgroups + own) * ROWS
        rows, piece, ring_start = pl.ds(first_row, ROWS), lax.axis_index("piece"), oldest[0]
        own_steps = lax.div(steps - phase + stride - 1, stride)
        shown = lax.div(own_steps * piece, pieces)
        early = jnp.minimum(shown, _warm_up(group))
        length, first_time = lax.div(own_steps * (piece + 1), pieces) - shown + early, phase + (shown - early) * stride

        @pl.when(own == 0)
        def _() -> None:
            for matrix, copy in zip(refs[:count], shared, strict=True):
                plgpu.copy_gmem_to_smem(matrix, copy, weights_arrived)

        def fetch(step: Any, stage: Array) -> None:
            time = first_time + step * stride
            for source, at, stages in ((x, lax.rem(ring_start + time, steps), x_stages), (extras, time, extras_stages)):
                plgpu.copy_gmem_to_smem(source.at[at, rows], stages.at[stage], arrived.at[stage])

        def advance(step: Array, delays: list) -> list:
            """`delays` holds, for each block, queues of its last inputs and its last hidden values."""
            stage = own * group.input_stages + lax.rem(step, group.input_stages)
            plgpu.barrier_wait(arrived.at[stage])
            value, z = load(x_stages.at[stage], optimized=True), load(extras_stages.at[stage], optimized=True)
            queues = []
            for w, (values, hiddens) in zip(jax.tree.unflatten(structure, shared), delays, strict=True):
                blank = zeros(ROWS, w.skip_now.shape[1], half)
                hidden = leaky(products(blank, (value, w.first_now), (values[0], w.first_before), (z, w.first_extras)))
                main = leaky(
                    products(blank, (hidden, w.second_now), (hiddens[0], w.second_before), (z, w.second_extras))
                )
                queues.append(([*values[1:], value], [*hiddens[1:], hidden]))
                value = leaky(products(main, (value, w.skip_now), (z, w.skip_extras)))
            slot = own * group.output_stages + lax.rem(step, group.output_stages)
            plgpu.wait_smem_to_gmem(group.output_stages - 1, wait_read_only=True)
            out_stages[slot] = value
            plgpu.commit_smem()
            target = out.at[first_time + step * stride, rows]
            pl.when(step >= early)(lambda: plgpu.copy_smem_to_gmem(out_stages.at[slot], target))
            pl.when(step + group.input_stages < length)(lambda: fetch(step + group.input_stages, stage))
            return queues

        @pl.when(first_row < paths)
        def _() -> None:
            for step in range(group.input_stages):
                fetch(step, own * group.input_stages + step)
            plgpu.barrier_wait(weights_arrived)
            empty = [tuple([zeros(ROWS, n, half)] * 2**i for n in w.skip_now.shape) for i, w in enumerate(weights)]
            lax.fori_loop(0 * phase, length, advance, empty)
            plgpu.wait_smem_to_gmem(0)

    return plgpu.kernel(
        kernel,
        out_type=jax.ShapeDtypeStruct((steps, paths, outputs), half),
        grid=(stride, pieces, -(-paths // (ROWS * warpgroups))),
        grid_names=("phase", "piece", "paths"),
        num_threads=warpgroups,
        thread_name="warpgroup",
        scratch_types=[
            *(_widest(matrix.shape) for matrix in matrices),
            _widest((reads, ROWS, inputs)),
            _widest((reads, ROWS, _EXTRAS)),
            _widest((writes, ROWS, outputs)),
            plgpu.Barrier(num_arrivals=count),
            plgpu.Barrier(num_arrivals=2, num_barriers=reads),
        ],
        **settings(group.name, interpret),
    )(oldest, x, extras, *matrices)


def fused_blocks(
    packed: Sequence[Operands],
    oldest: Int[Array, " 1"],
    x: Float[Array, "time path 64"],
    z: Float[Array, "time path"],
    interpret: bool = False,
) -> Float[Array, "time path 64"]:
    """`x` is a ring whose first bar is in row `oldest`. The noise and the result are in order."""
    steps, paths = z.shape
    x, z = (jnp.pad(a.astype(jnp.float16), [(0, 0), (0, -paths % ROWS)] + [(0, 0)] * (a.ndim - 2)) for a in (x, z))
    z = lax.optimization_barrier(z)  # Or the noise would be drawn again for each column.
    columns = jnp.stack([z, *(jnp.pad(z, [(2**k, 0), (0, 0)])[:steps] for k in range(_BLOCKS)), jnp.ones_like(z)])
    # A product is the fastest way that XLA has to move the columns to the last axis.
    extras = jnp.einsum("ctp,ce->tpe", columns, jnp.eye(len(columns), _EXTRAS, dtype=jnp.float16))
    for group in GROUPS:
        x = _run_group(group, [packed[index] for index in group.blocks], oldest, x, extras, interpret)
        oldest = jnp.zeros_like(oldest)
    return x[:, :paths]
