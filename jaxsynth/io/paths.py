"""`Paths`: generated markets, with the ways to bring them in and hand them on."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxsynth.errors import DataError
from jaxsynth.files import PathLike
from jaxsynth.market.market import MarketData
from jaxsynth.market.paths import PathData

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure


class Paths(PathData):
    """Generated prices and volumes in real units, as (path, time, symbol) arrays."""

    @classmethod
    def from_arrays(
        cls,
        prices: ArrayLike,
        volumes: ArrayLike | None = None,
        *,
        start_prices: ArrayLike | None = None,
        times: ArrayLike | None = None,
        symbols: Sequence[str] | None = None,
    ) -> Self:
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

    def to_pandas(self) -> pd.DataFrame:
        """A long table: path, timestamp, symbol, close, volume; and origin, if there are several."""
        from jaxsynth.io.formats import long_table

        return long_table(self).to_pandas()

    def to_xarray(self) -> "xarray.Dataset":
        import xarray

        dims = ("path", "time", "symbol")
        variables = {name: (dims, x) for name, x in self.by_field().items()}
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
        from jaxsynth.io.write import write

        write(lambda rows: [self], len(self), self.prices[0].size, path, {}, overwrite, part=len(self))

    def plot(self, real: MarketData | None = None, symbols: Sequence[str] | None = None) -> "Figure":
        """Fans of a few symbols' prices above one path's volumes, beside the `real` bars before and during them."""
        from jaxsynth.market.plot import plot_paths

        return plot_paths(self, real, symbols)
