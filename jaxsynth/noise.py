"""Gaussian noise that is a function of the seed, the path, the block and the position alone.

Nothing depends on how paths are grouped into chunks or spread over devices. The functions use only
operations that GPU kernels have too, so a kernel draws the same numbers as plain XLA.
"""

from collections.abc import Sequence
from math import factorial, pi, prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

Key = tuple[UInt32[Array, ""], UInt32[Array, ""]]

ENGINE_STREAM = 1 << 16
"""Streams from here up are the engine's. Models number theirs from 0."""

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_SINE = [(-1) ** k / factorial(2 * k + 1) for k in range(6)]
_COSINE = [(-1) ** k / factorial(2 * k) for k in range(7)]


def threefry(key: Key, a: UInt32[Array, "..."], b: UInt32[Array, "..."]) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds, spelled out so that it fuses with whatever uses it."""
    keys = (*key, key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    a, b = a + keys[0], b + keys[1]
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = ((b << np.uint32(bits)) | (b >> np.uint32(32 - bits))) ^ a
        a, b = a + keys[group % 3], b + (keys[(group + 1) % 3] + np.uint32(group))
    return a, b


def _one_to_two(bits: UInt32[Array, "..."]) -> Float[Array, "..."]:
    return lax.bitcast_convert_type((bits >> np.uint32(9)) | np.uint32(0x3F800000), jnp.float32)


def polynomial(x: Float[Array, "..."], coefficients: Sequence[float]) -> Float[Array, "..."]:
    """By Horner's rule, with the constant first among the coefficients."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def box_muller(a: UInt32[Array, "..."], b: UInt32[Array, "..."]) -> tuple[Array, Array]:
    """Two independent float32 normals from 64 random bits.

    The angle covers half a turn, where short series are exact in float32 and vectorise on a CPU.
    A spare bit mirrors it into the other half.
    """
    square = jnp.maximum(-2 * jnp.log(2 - _one_to_two(a)), 1e-20)
    radius = square * lax.rsqrt(square)
    angle = (_one_to_two(b) - 1.5) * pi
    mirror = lax.bitcast_convert_type((b << np.uint32(31)) | np.uint32(0x3F800000), jnp.float32)
    return (radius * mirror * polynomial(angle * angle, _COSINE), radius * angle * polynomial(angle * angle, _SINE))


def below(bits: UInt32[Array, "..."], count: int) -> Int[Array, "..."]:
    """Whole numbers from 0 to `count` - 1."""
    return (bits % np.uint32(count)).astype(jnp.int32)


class Noise(NamedTuple):
    """The source of one block's noise, for a batch of paths."""

    seed: UInt32[Array, " 2"]
    ids: UInt32[Array, " path"]
    block: UInt32[Array, ""]

    @classmethod
    def of(cls, seed: int, paths: Any) -> "Noise":
        """Noise for an array of path numbers, or for so many paths from 0."""
        ids = np.arange(paths, dtype=np.uint32) if isinstance(paths, int) else paths
        words: Any = np.random.SeedSequence(seed).generate_state(2)
        return cls(words, ids, np.zeros((), np.uint32))  # type: ignore[arg-type]

    @classmethod
    def drawn(cls, key: PRNGKeyArray, paths: int) -> "Noise":
        """The same from a JAX key, for use in training."""
        return cls(jax.random.bits(key, (2,)), jnp.arange(paths, dtype=jnp.uint32), jnp.uint32(0))

    def later(self, blocks: Array | int) -> "Noise":
        return self._replace(block=self.block + jnp.asarray(blocks, jnp.uint32))

    def key(self, stream: int) -> Key:
        return self.seed[0] + np.uint32(stream), self.seed[1] + self.block

    def _words(self, stream: int, count: int) -> tuple[Array, Array]:
        counters = jnp.broadcast_arrays(self.ids, jnp.arange(count, dtype=jnp.uint32)[:, None])
        return threefry(self.key(stream), *counters)

    def bits(self, stream: int, shape: Sequence[int]) -> tuple[Array, Array]:
        """Two arrays of random bits, of `shape` for each path. Paths are on the last axis."""
        # Without the barrier, XLA computes the cipher again for every user of either word.
        a, b = lax.optimization_barrier(self._words(stream, prod(shape)))
        return a.reshape(*shape, -1), b.reshape(*shape, -1)

    def normals(self, stream: int, shape: Sequence[int], dtype: Any = jnp.float32) -> tuple[Array, Array]:
        """Two arrays of standard normals, shaped as by `bits`. They are drawn in float32, and rounded to `dtype`."""
        normals = lax.platform_dependent(*self._words(stream, prod(shape)), cpu=_in_two_loops, default=_in_one_loop)
        a, b = lax.optimization_barrier([z.astype(dtype) for z in normals])
        return a.reshape(*shape, -1), b.reshape(*shape, -1)


def _in_one_loop(*words: UInt32[Array, "position path"]) -> list[Float[Array, " flat"]]:
    """An accelerator would pay for writing the cipher's words to memory."""
    return [z.ravel() for z in box_muller(*words)]


def _in_two_loops(*words: UInt32[Array, "position path"]) -> list[Float[Array, " flat"]]:
    """A CPU vectorises one long flat loop several times better than nested short ones."""
    return list(box_muller(*lax.optimization_barrier([x.ravel() for x in lax.optimization_barrier(words)])))
