"""Generated markets: `Paths` on the host, and `Path` on the device."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from jaxsynth.errors import DataError
from jaxsynth.files import PathLike
from jaxsynth.market.market import Market

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Path:
    """One path, or one stretch of it, as `Model.map` and `Model.scan` hand it to their function."""

    prices: Float[Array, "time symbol"]
    volumes: Float[Array, "time symbol"] | None
    returns: Float[Array, "time symbol"]
    start_prices: Float[Array, " symbol"]
    times: Int[Array, " time"]
    """Minutes since 1970 on the timestamps' own clock, since JAX has no dates; row numbers if undated."""
    slots: Int[Array, " time"]
    """Each bar's place in its trading day, from 0."""
    symbols: tuple[str, ...] = field(metadata={"static": True})


@dataclass(frozen=True, eq=False, repr=False)
class Paths:
    """Generated prices and volumes in real units."""

    prices: Float[np.ndarray, "path time symbol"]
    volumes: Float[np.ndarray, "path time symbol"] | None
    returns: Float[np.ndarray, "path time symbol"]
    """Log returns. The first is the move from `start_prices`."""
    start_prices: Float[np.ndarray, "path symbol"]
    symbols: list[str]
    ids: Int[np.ndarray, " path"]
    """Each path's number, counted from `first_path`."""
    timelines: Sequence[pd.Index]
    """The times that follow each origin."""
    origin: Int[np.ndarray, " path"]
    """Each path's position in `timelines`."""

    @classmethod
    def from_arrays(
        cls,
        prices: ArrayLike,
        volumes: ArrayLike | None = None,
        *,
        start_prices: ArrayLike | None = None,
        times: ArrayLike | None = None,
        symbols: Sequence[str] | None = None,
    ) -> "Paths":
        """Another tool's (path, time, symbol) arrays.

        Without `start_prices`, the first bar is the start and its return is 0.
        """
        prices = np.asarray(prices, np.float64)
        if prices.ndim != 3 or not prices.size:
            raise DataError(f"Prices must have shape (path, time, symbol), not {prices.shape}.")
        count, length, width = prices.shape
        start = np.asarray(prices[:, 0] if start_prices is None else start_prices, np.float64)
        if start.shape not in ((width,), (count, width)):
            raise DataError(f"start_prices must have shape ({width},) or ({count}, {width}), not {start.shape}.")
        start = np.broadcast_to(start, (count, width))
        whole = np.concatenate([start[:, None], prices], 1)
        if not (np.isfinite(whole) & (whole > 0)).all():
            raise DataError("Every price must be positive and finite.")
        if volumes is not None:
            volumes = np.asarray(volumes, np.float64)
            if volumes.shape != prices.shape or not (np.isfinite(volumes) & (volumes >= 0)).all():
                raise DataError(f"Volumes must be finite and not negative, with the prices' shape {prices.shape}.")
        index = pd.RangeIndex(length) if times is None else pd.Index(times)
        index = index if pd.api.types.is_integer_dtype(index) else pd.DatetimeIndex(index)
        names = [f"S{i}" for i in range(width)] if symbols is None else [str(symbol) for symbol in symbols]
        if len(index) != length or len(set(names)) != len(names) or len(names) != width:
            raise DataError(f"Prices of shape {prices.shape} need {length} times and {width} distinct symbols.")
        returns = np.diff(np.log(whole), axis=1)
        return cls(prices, volumes, returns, start, names, np.arange(count), [index], np.zeros(count, int))

    @property
    def times(self) -> pd.Index | np.ndarray:
        """The bars' times: an index, or a (path, time) array if there are several origins."""
        if len(self.timelines) == 1:
            return self.timelines[0]
        return np.stack([times.to_numpy() for times in self.timelines])[self.origin]

    def __len__(self) -> int:
        return len(self.prices)

    def __getitem__(self, rows: slice) -> "Paths":
        """A range of the paths."""
        if not isinstance(rows, slice):
            raise TypeError("Paths takes a range, as in paths[:10]. For one path's prices, use paths.prices[i].")
        names = ("prices", "volumes", "returns", "start_prices", "ids", "origin")
        return replace(self, **{name: x[rows] for name in names if (x := getattr(self, name)) is not None})

    def __repr__(self) -> str:
        count, length, width = self.prices.shape
        span = f"{self.timelines[0][0]} to {self.timelines[-1][-1]}"
        return f"<Paths: {count:,} paths of {length:,} bars, {width} symbols, {span}>"

    def to_pandas(self) -> pd.DataFrame:
        """A long table: path, timestamp, symbol, close, volume; and origin, if there are several."""
        from jaxsynth.market.formats import long_table

        return long_table(self).to_pandas()

    def to_xarray(self) -> "xarray.Dataset":
        import xarray

        dims = ("path", "time", "symbol")
        arrays = {"prices": self.prices, "volumes": self.volumes, "returns": self.returns}
        variables = {name: (dims, x) for name, x in arrays.items() if x is not None}
        times = (
            {"time": self.timelines[0].rename("time")}
            if len(self.timelines) == 1
            else {"timestamp": (dims[:2], self.times)}
        )
        return xarray.Dataset(
            {**variables, "start_prices": (("path", "symbol"), self.start_prices)},
            {"path": self.ids, "symbol": self.symbols, **times},
        )

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the long table as Parquet or CSV, or the arrays as Zarr, by the name's ending."""
        from jaxsynth.market.write import write

        write(lambda first, last: [self], len(self), self.prices[0].size, path, {}, overwrite, part=len(self))

    def plot(self, real: Market | None = None, symbols: Sequence[str] | None = None) -> "Figure":
        """Fans of a few symbols' prices above one path's volumes, beside the `real` bars before and during them."""
        from jaxsynth.market.plot import plot_paths

        return plot_paths(self, real, symbols)
