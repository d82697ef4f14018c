"""Paths in other programs' formats: a long table in Arrow, Parquet or CSV, and dense arrays in Zarr."""

import itertools
import json
import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from jaxsynth.market.paths import COLUMNS, FIELDS, PathData

_ALONG_PATHS = (*FIELDS, "start_prices", "path", "origin_index")
ZARR_ARRAYS = (*_ALONG_PATHS, "symbol", "time", "timestamp")
"""All that a store can hold."""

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


def is_paths_table(file: Path) -> bool:
    """Whether a Parquet or CSV file starts with the long table's columns."""
    try:
        if file.suffix == ".csv":
            with file.open(encoding="utf-8") as text:
                names = text.readline(1000).strip().replace('"', "").split(",")
        else:
            names = pyarrow.parquet.read_schema(file).names
    except (OSError, ValueError):
        return False
    return names[:4] == ["path", "timestamp", "symbol", "close"]


def has_rows(file: Path, rows: int) -> bool:
    """Whether a Parquet or CSV file is there with all its rows. A symbol may add lines of its own to a CSV file."""
    try:
        if file.suffix != ".csv":
            return pyarrow.parquet.read_metadata(file).num_rows == rows
        with file.open("rb") as text:
            return sum(block.count(b"\n") for block in iter(lambda: text.read(1 << 20), b"")) > rows
    except (FileNotFoundError, pa.ArrowInvalid):
        return False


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


def is_paths_store(store: Path) -> bool:
    """Whether a store has the arrays that `create_zarr` makes, stored as it stores them."""
    try:
        arrays = [json.loads((store / name / ".zarray").read_text()) for name in ("prices", "start_prices", "path")]
        axes = json.loads((store / "prices" / ".zattrs").read_text())["_ARRAY_DIMENSIONS"]
        return axes == ["path", "time", "symbol"] and all(array["compressor"] is None for array in arrays)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def paths_in_store(store: Path) -> int:
    """How many paths, from the first, have all their chunks on disk. Zarr would read a missing chunk as zeros."""

    def stored(name: str, array: dict) -> int:
        size = math.prod(array["chunks"]) * np.dtype(array["dtype"]).itemsize
        files = (store / name / (str(index) + ".0" * (len(array["chunks"]) - 1)) for index in itertools.count())
        whole = itertools.takewhile(lambda file: file.exists() and file.stat().st_size == size, files)
        return len(list(whole)) * array["chunks"][0]

    if not is_paths_store(store) or not (store / ".zmetadata").exists():
        return 0
    described = json.loads((store / ".zmetadata").read_text())["metadata"]
    return min(stored(name, array) for name in _ALONG_PATHS if (array := described.get(f"{name}/.zarray")))


def write_zarr(store: Path, paths: PathData, first: int) -> None:
    import zarr

    group = zarr.open_group(store)
    for name, (_, x) in _dense(paths).items():
        group[name].with_config({"write_empty_chunks": True})[first : first + len(paths)] = x  # type: ignore[union-attr]
