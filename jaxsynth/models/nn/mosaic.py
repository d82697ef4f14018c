"""The few Mosaic GPU idioms that the kernels share, over the JAX versions that are supported."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array

ROWS = 64
"""The rows of one tensor-core product."""
WGMMA = plgpu.Layout.WGMMA


class Workload(NamedTuple):
    """What one launch of a kernel does, for estimates of its cost."""

    name: str
    warpgroups: int
    turns: int
    """Of its main loop, in all warpgroups together."""


def operand(shape: tuple[int, ...], swizzle: int = 32) -> Any:
    """Shared memory for float16 matrices, laid out for the tensor cores in rows of `swizzle` bytes."""
    transforms = plgpu.TilingTransform((8, swizzle // 2)), plgpu.SwizzleTransform(swizzle)
    return plgpu.SMEM(shape, jnp.float16, transforms=transforms)


def load(ref: Any, layout: Any = WGMMA, optimized: bool = False) -> Array:
    index = [()] if jax.__version_info__ < (0, 11) else []
    return plgpu.load(ref, *index, layout=layout, optimized=optimized)


def repeated(ref: Any, rows: int) -> Array:
    """A vector in every row."""
    return plgpu.layout_cast(lax.broadcast_in_dim(load(ref, WGMMA.reduce(0)), (rows, ref.shape[0]), (1,)), WGMMA)


def store(ref: Any, value: Array) -> None:
    """Write registers straight to global memory."""
    if hasattr(plgpu, "store"):
        plgpu.store(ref, value, optimized=False)
    else:
        ref[...] = value


def zeros(rows: int, columns: int, dtype: Any = jnp.float32) -> Array:
    return plgpu.layout_cast(jnp.zeros((rows, columns), dtype), WGMMA)


def products(start: Array, *pairs: tuple[Any, Any]) -> Array:
    """`start` plus the matrix product of each pair."""

    def accumulate(total: Any) -> None:
        for left, right in pairs:
            plgpu.wgmma(total, left, right)

    return pl.run_state(accumulate)(plgpu.ACC.init(start))


def settings(name: str, interpret: bool, **compiler: Any) -> dict[str, Any]:
    """Keywords for `plgpu.kernel`. Under the default lowering, JAX 0.11 misreads some shared memory."""
    params = plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane, **compiler)
    newest: Any = plgpu  # Only JAX 0.12 has an interpreter that runs these kernels.
    return {
        "kernel_name": name,
        "compiler_params": params,
        **({"interpret": newest.InterpretGPUParams()} if interpret else {}),
    }
