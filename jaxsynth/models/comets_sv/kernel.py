"""The fused twin of `texture.texture`: noise, mixing and the network, without leaving the chip.

A tile has a row for each asset of a few paths, and a column for each of a patch's 16 bars. Mixing
across assets is then a product on the left, by a block-diagonal matrix, and each convolution is a
product on the right. Operands are float16 and sums float32. The network sees only standard normals,
so no history can push it out of float16's range.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float

from jaxsynth.models.comets_sv.parameters import Gains, Network
from jaxsynth.models.comets_sv.texture import MEAN_SIZE, Texture, network_outputs
from jaxsynth.models.nn.layers import leaky
from jaxsynth.models.nn.mosaic import ROWS, WGMMA, Workload, load, operand, products, repeated, settings, store, zeros
from jaxsynth.noise import Noise, box_muller, threefry

BARS = 16
MOST_ASSETS = 128
_TILES_PER_PROGRAM = 8
_NAME = "texture"


class Operands(NamedTuple):
    """The network as the kernel reads them. Pairs are (returns, volumes) or (shock size, pulse)."""

    mixing: Float[Array, "3 row row"]
    """For the shocks, the pulses, and the market's part of the shocks."""
    first: Float[Array, "2 bar hidden"]
    second: Float[Array, "2 hidden bar"]
    skip: Float[Array, "4 bar bar"]
    embedding: Float[Array, "row hidden"]
    gains: Float[Array, "6 row bar"]
    """The five gains, and the share of variance that the market explains."""


def fits(assets: int, patch: int) -> bool:
    return patch == BARS and assets <= MOST_ASSETS


def _tiling(assets: int) -> tuple[int, int]:
    """The rows that a path takes, which is a power of two, and the paths in a tile."""
    rows = max(1 << (assets - 1).bit_length(), 8)
    return rows, max(ROWS // rows, 1)


def workload(assets: int, paths: int) -> Workload:
    programs = -(-paths // (_tiling(assets)[1] * _TILES_PER_PROGRAM))
    return Workload(_NAME, programs, programs * _TILES_PER_PROGRAM)


def pack(network: Network) -> Operands:
    """Run this outside `jit`: arrays sliced inside it lose the alignment that the copy engine needs."""
    w: Any = jax.device_get(network)
    assets = len(w.beta)
    rows, paths = _tiling(assets)

    def by_row(x: np.ndarray) -> np.ndarray:
        return np.tile(np.pad(x, [(0, rows - assets), (0, 0)]), (paths, 1))

    market = w.beta * w.shock_mixing.mean(0)
    halves = slice(BARS), slice(BARS, None)
    operands = (
        [
            np.kron(np.eye(paths), np.pad(mixing, (0, rows - assets)))
            for mixing in (w.shock_mixing, w.pulse_mixing, market)
        ],
        [w.first[:, half].T for half in halves],
        [w.second[half].T for half in halves],
        [w.skip[output, source].T for output in halves for source in halves],
    )
    gains = np.repeat(by_row(np.column_stack([*w.gains, w.explained])).T[..., None], BARS, -1)
    matrices = [jnp.asarray(np.stack(x), jnp.float16) for x in operands]
    return Operands(*matrices, *map(jnp.asarray, (by_row(w.embedding.T), gains)))


def fused_texture(
    packed: Operands, assets: int, noise: Noise, boost: Float[Array, "bar path"], interpret: bool = False
) -> Texture:
    count = len(noise.ids)
    rows, paths = _tiling(assets)
    height = rows * paths
    _, programs, tiles = workload(assets, count)
    spare = (0, tiles * paths - count)

    def kernel(key: Any, ids: Any, boosts: Any, *refs: Any) -> None:
        source, outs = Operands(*refs[:6]), refs[6:8]
        mixing, first, second, skip, draws, arrived = refs[8:]
        for matrix, copy in zip(refs[:4], (mixing, first, second, skip), strict=True):
            plgpu.copy_gmem_to_smem(matrix, copy, arrived)
        words = key[0], key[1]
        embedding, (*gains, explained) = load(source.embedding), [load(source.gains.at[i]) for i in range(6)]
        row, bar = (plgpu.broadcasted_iota(jnp.uint32, (height, BARS), axis, layout=WGMMA) for axis in (0, 1))
        position = (row & np.uint32(rows - 1)) * np.uint32(BARS) + bar
        start = lax.axis_index("program") * _TILES_PER_PROGRAM
        plgpu.barrier_wait(arrived)

        @pl.loop(0, _TILES_PER_PROGRAM)
        def _(step: Array) -> None:
            tile = start + step

            def by_path(value_of: Callable[[Array], Array]) -> Array:
                """Each path's value, in that path's rows."""
                values = value_of(tile * paths)
                for index in range(1, paths):
                    values = jnp.where(row >= np.uint32(index * rows), value_of(tile * paths + index), values)
                return values

            path = by_path(lambda at: zeros(height, BARS, jnp.uint32) + ids[at])
            boost = by_path(lambda at: repeated(boosts.at[at], height))
            for index, normals in enumerate(box_muller(*threefry(words, path, position))):
                draws[index] = normals.astype(jnp.float16)
            plgpu.commit_smem()
            shock, pulse, shared = (products(zeros(height, BARS), (mixing.at[i], draws.at[i % 2])) for i in range(3))
            plgpu.commit_smem()  # Every warp must have read the draws before any writes the next.

            shock = (shock + (boost - 1) * shared) * lax.rsqrt(1 + explained * (boost * boost - 1))
            size = jnp.abs(shock) - MEAN_SIZE
            inputs = size.astype(jnp.float16), pulse.astype(jnp.float16)
            hidden = leaky(products(embedding, (inputs[0], first.at[0]), (inputs[1], first.at[1]))).astype(jnp.float16)
            volatility, level = (
                products(
                    zeros(height, BARS),
                    (hidden, second.at[i]),
                    (inputs[0], skip.at[2 * i]),
                    (inputs[1], skip.at[2 * i + 1]),
                )
                for i in range(2)
            )
            outputs = network_outputs(Gains(*gains), shock, size, pulse, volatility, level)
            for out, bars in zip(outs, outputs, strict=True):
                store(out.at[tile], bars)

    made = plgpu.kernel(
        kernel,
        out_type=[jax.ShapeDtypeStruct((tiles, height, BARS), jnp.float32)] * 2,
        grid=(programs,),
        grid_names=("program",),
        scratch_types=[
            *(operand(x.shape) for x in packed[:4]),
            operand((2, height, BARS)),
            plgpu.Barrier(num_arrivals=4),
        ],
        **settings(_NAME, interpret, approx_math=True),
    )(jnp.stack(noise.key(0)), jnp.pad(noise.ids, spare), jnp.pad(boost.T, [spare, (0, 0)], constant_values=1), *packed)
    return Texture(*(x.reshape(-1, rows, BARS)[:count, :assets].T for x in made))
