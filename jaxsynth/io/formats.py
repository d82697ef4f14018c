"""Paths in other programs' formats: a long table in Arrow, Parquet or CSV, and dense arrays in Zarr."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from jaxsynth.market.paths import COLUMNS, PathData

_ROWS_AT_ONCE = 1_000_000
_ZARR_CHUNK_VALUES = 4_000_000


def long_table(paths: PathData, rows: slice = slice(None), symbols: list[str] | None = None) -> pa.Table:
    """One row for each path, time and symbol."""
    count, length, width = paths.prices[rows].shape
    used, origin = np.unique(paths.origin[rows], return_inverse=True)
    times = pa.concat_arrays([pa.array(paths.timelines[i]) for i in used])
    bars = (origin[:, None] * length + np.arange(length)).ravel()
    codes = np.tile(np.arange(width, dtype=np.int32), count * length)
    columns = {
        "path": np.repeat(paths.ids[rows], length * width),
        "timestamp": pa.array(np.repeat(times.view(pa.int64()).to_numpy()[bars], width)).view(times.type),
        "symbol": pa.DictionaryArray.from_arrays(codes, symbols or paths.symbols),
        **{COLUMNS[name]: x[rows].ravel() for name, x in paths.by_field().items() if name in COLUMNS},
    }
    if len(paths.timelines) > 1:
        columns["origin"] = times.take(np.repeat(origin * length, length * width))
    return pa.table(columns)


def _as_text(symbol: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + symbol if symbol.startswith(("=", "+", "-", "@", "\t", "\r")) else symbol


def _for_csv(table: pa.Table) -> pa.Table:
    """Bars fall on whole seconds."""
    fields = [f.with_type(pa.timestamp("s", f.type.tz)) if pa.types.is_timestamp(f.type) else f for f in table.schema]
    return table.cast(pa.schema(fields))


def write_table(chunks: Iterable[PathData], file: Path, csv: bool) -> None:
    """One Parquet or CSV file, a slice of a chunk at a time."""

    def pieces(paths: PathData) -> Iterable[pa.Table]:
        step = max(1, _ROWS_AT_ONCE // paths.prices[0].size)
        symbols = [_as_text(symbol) for symbol in paths.symbols] if csv else None
        tables = (long_table(paths, slice(i, i + step), symbols) for i in range(0, len(paths), step))
        return map(_for_csv, tables) if csv else tables

    tables = itertools.chain.from_iterable(map(pieces, chunks))
    first = next(tables)
    if csv:
        writer = pyarrow.csv.CSVWriter(file, first.schema)
    else:
        # Prices and volumes hardly repeat, so a dictionary or compression only costs time.
        labels = [name for name in first.column_names if name not in COLUMNS.values()]
        compression = {name: "snappy" if name in labels else "none" for name in first.column_names}
        writer = pyarrow.parquet.ParquetWriter(
            file, first.schema, use_dictionary=labels, compression=compression, write_statistics=["path"]
        )
    with writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def _dense(paths: PathData) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
    """The arrays that have a path axis, with the names of their axes."""
    arrays = {name: (("path", "time", "symbol"), x) for name, x in paths.by_field().items()}
    found = {**arrays, "start_prices": (("path", "symbol"), paths.start_prices), "path": (("path",), paths.ids)}
    if len(paths.timelines) > 1:
        found["origin_index"] = (("path",), paths.origin)
    return found


def zarr_chunk_paths(values_per_path: int) -> int:
    return 1 << int(np.log2(max(_ZARR_CHUNK_VALUES // values_per_path, 1)))


def create_zarr(store: Path, example: PathData, total: int) -> None:
    """An empty store for `total` paths like these. Zarr has no time zones, so aware times become UTC."""
    import xarray
    import zarr

    times = [t.tz_convert(None) if isinstance(t, pd.DatetimeIndex) and t.tz else t for t in example.timelines]
    clock = {"time": times[0].to_numpy()} if len(times) == 1 else {"timestamp": (("origin", "time"), np.stack(times))}
    labels = xarray.Dataset(coords={"symbol": np.array(example.symbols, object), **clock})
    labels.to_zarr(store, mode="w", zarr_format=2, consolidated=False)
    group, size = zarr.open_group(store), min(zarr_chunk_paths(example.prices[0].size), total)
    for name, (axes, x) in _dense(example).items():
        group.create_array(
            name,
            shape=(total, *x.shape[1:]),
            chunks=(size, *x.shape[1:]),
            dtype=x.dtype,
            compressors=None,
            fill_value=None,
            attributes={"_ARRAY_DIMENSIONS": axes},
        )
    zarr.consolidate_metadata(store)


def write_zarr(store: Path, paths: PathData, first: int) -> None:
    import zarr

    group = zarr.open_group(store)
    for name, (_, x) in _dense(paths).items():
        group[name].with_config({"write_empty_chunks": True})[first : first + len(paths)] = x  # type: ignore[union-attr]
