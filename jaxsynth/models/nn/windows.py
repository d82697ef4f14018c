"""Which windows of the training data are for training, and which for validation."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxsynth.protocol import Layout

Rows = TypeVar("Rows", Array, np.ndarray)


class Starts(NamedTuple):
    training: Int[Array, " window"]
    validation: Int[Array, " held"]


def default_span(layout: Layout) -> tuple[int, int]:
    """A past and a future: 390 and 150 minutes, as published; a past of at least 60 bars; the halves of a sequence."""
    if layout.sequences:
        return layout.bars_per_day // 2, -(-layout.bars_per_day // 2)
    past = int(np.clip(layout.bars_in(390), 60, 390))
    return past, past * 5 // 13


def choose_starts(
    observed: Bool[np.ndarray, " time"], past: int, future: int, sequence: int | None = None, stride: int = 1
) -> Starts:
    """Where the futures of windows may start, among the multiples of `stride`.

    One stretch in eight is held out, spread over the whole period so that no regime is lost to training.
    No training future overlaps a validation future, unless the data is too short to hold any out.
    """
    starts = np.arange(past + -past % stride, len(observed) - future + 1, stride)
    if sequence:  # Windows stay within one.
        starts = starts[(starts % sequence >= past) & (starts % sequence + future <= sequence)]
    seen = np.concatenate([[0], np.cumsum(observed)])
    seen = seen[starts + future] - seen[starts]
    starts = starts[seen >= seen.max() / 2]
    stretch = max(2 * future, len(observed) // 64)
    first, last = ((starts - past + offset) // stretch % 8 == 3 for offset in (0, future - 1))
    training, validation = starts[~first & ~last], starts[first & last]
    if not len(training) or not len(validation):
        training = validation = starts
    return Starts(jnp.asarray(training, jnp.int32), jnp.asarray(validation, jnp.int32))


def draw(key: PRNGKeyArray, starts: Int[Array, " window"], count: int) -> Int[Array, " count"]:
    return starts[jax.random.randint(key, (count,), 0, len(starts))]


def spaced(rows: Rows, count: int) -> Rows:
    """`count` rows, evenly spread."""
    return rows[np.linspace(0, len(rows) - 1, count).round().astype(int)]
