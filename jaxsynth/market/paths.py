"""Generated markets: a bar's fields, `Path` on the device, and `PathData` on the host."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Generic, Self, TypeVar

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

Numbers = TypeVar("Numbers", Array, np.ndarray)


@dataclass(frozen=True, eq=False, repr=False)
class BarFields(Generic[Numbers]):
    """What a generated bar has. Sampling, `map`, the simulator and every file format take their fields from here.

    "column" is a field's name in a long table, if it is written there. "needs" is the channel that the training data
    must have, or the field is None.
    """

    prices: Float[Numbers, "*path time symbol"] = field(metadata={"column": "close"})
    volumes: Float[Numbers, "*path time symbol"] | None = field(metadata={"column": "volume", "needs": "volumes"})
    returns: Float[Numbers, "*path time symbol"]
    """Log returns, or the changes of plain values. The first is the move from `start_prices`."""

    def by_field(self) -> dict[str, Float[Numbers, "*path time symbol"]]:
        """The fields that are not None."""
        return {name: x for name in FIELDS if (x := getattr(self, name)) is not None}


FIELDS = tuple(declared.name for declared in fields(BarFields))
COLUMNS = {
    declared.name: declared.metadata["column"] for declared in fields(BarFields) if "column" in declared.metadata
}


def fields_from(channels: Sequence[str]) -> tuple[str, ...]:
    """The fields that can be made from a market with these channels."""
    return tuple(declared.name for declared in fields(BarFields) if declared.metadata.get("needs") in (None, *channels))


def every_field(bars: dict[str, Any]) -> dict[str, Any]:
    """Keywords for `Path` or `Paths`, with None for each field that was not made."""
    return {name: bars.get(name) for name in FIELDS}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Path(BarFields[Array]):
    """One path, or one stretch of it, as `Model.map` and `Model.scan` hand it to their function.

    From `functional` and the simulator, it is a batch of them.
    """

    start_prices: Float[Array, "*path symbol"]
    times: Int[Array, "*path time"]
    """Minutes since 1970 on the timestamps' own clock, since JAX has no dates; row numbers if undated."""
    seconds: Int[Array, "*path time"]
    """The seconds past that minute, which tell bars shorter than a minute apart."""
    slots: Int[Array, "*path time"]
    """Each bar's place in its trading day, from 0."""
    symbols: tuple[str, ...] = field(metadata={"static": True})


@dataclass(frozen=True, eq=False, repr=False)
class PathData(BarFields[np.ndarray]):
    """Generated bars in real units, path first. `jaxsynth.Paths` adds the ways in and out."""

    start_prices: Float[np.ndarray, "path symbol"]
    symbols: list[str]
    ids: Int[np.ndarray, " path"]
    """Each path's number, counted from `first_path`."""
    timelines: Sequence[pd.Index]
    """The times that follow each origin."""
    origin: Int[np.ndarray, " path"]
    """Each path's position in `timelines`."""

    @property
    def times(self) -> pd.Index | np.ndarray:
        """The bars' times: an index, or a (path, time) array if there are several origins."""
        if len(self.timelines) == 1:
            return self.timelines[0]
        return np.stack([times.to_numpy() for times in self.timelines])[self.origin]

    def __len__(self) -> int:
        return len(self.prices)

    def __getitem__(self, rows: slice) -> Self:
        """A range of the paths."""
        if not isinstance(rows, slice):
            raise TypeError("Paths takes a range, as in paths[:10]. For one path's prices, use paths.prices[i].")
        names = (*FIELDS, "start_prices", "ids", "origin")
        return replace(self, **{name: x[rows] for name in names if (x := getattr(self, name)) is not None})

    def __repr__(self) -> str:
        count, length, width = self.prices.shape
        span = f"{self.timelines[0][0]} to {self.timelines[-1][-1]}"
        return f"<Paths: {count:,} paths of {length:,} bars, {width} symbols, {span}>"
