"""The ways in which a PyTorch peer is run."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

PUBLISHED_BATCH = 128
"""The batch size at which the authors train `comets`."""


class Variant(NamedTuple):
    """The defaults are plain eager float32, as authors ship their code."""

    layout: str
    batch: int
    compiled: bool = False
    graphs: bool = False
    dtype: str = "float32"

    @property
    def setting(self) -> str:
        mode = ("compiled" if self.compiled else "eager") + (", CUDA graph" if self.graphs else "")
        return f"{mode}, {self.dtype}, {self.layout}"


def variants(
    device: str,
    layouts: Sequence[str],
    batches: Sequence[int],
    compiled_layouts: Sequence[str] | None = None,
    compiled_dtypes: Sequence[str] = ("float32",),
) -> list[Variant]:
    """Every eager combination, then every compiled one.

    On a GPU they all use CUDA graphs, and one plain variant in the first layout comes before them.
    """
    graphs = device == "cuda"
    plain = [Variant(layouts[0], max(batches))] if graphs else []
    eager = [Variant(layout, batch, graphs=graphs) for layout, batch in itertools.product(layouts, batches)]
    compiled = [
        Variant(layout, batch, compiled=True, graphs=graphs, dtype=dtype)
        for layout, dtype, batch in itertools.product(compiled_layouts or layouts, compiled_dtypes, batches)
    ]
    return plain + eager + compiled
