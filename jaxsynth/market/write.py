"""Paths as a long table, in memory or on disk."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from jaxsynth.errors import JaxsynthError
from jaxsynth.files import PathLike, atomic
from jaxsynth.market.paths import Paths

_ROWS_AT_ONCE = 2_000_000


def long_table(paths: Paths, rows: slice = slice(None), symbols: list[str] | None = None) -> pa.Table:
    """One row for each path, time and symbol."""
    prices, origin = paths.prices[rows], paths.origin[rows]
    count, length, width = prices.shape
    used, origin = np.unique(origin, return_inverse=True)
    times = pa.concat_arrays([pa.array(paths.timelines[i]) for i in used])
    bars = (origin[:, None] * length + np.arange(length)).ravel()
    codes = np.tile(np.arange(width, dtype=np.int32), count * length)
    columns = {
        "path": np.repeat(paths.ids[rows], length * width),
        "timestamp": pa.array(np.repeat(times.view(pa.int64()).to_numpy()[bars], width)).view(times.type),
        "symbol": pa.DictionaryArray.from_arrays(codes, symbols or paths.symbols),
        "close": prices.ravel(),
    }
    if paths.volumes is not None:
        columns["volume"] = paths.volumes[rows].ravel()
    if len(paths.timelines) > 1:
        columns["origin"] = times.take(np.repeat(origin * length, length * width))
    return pa.table(columns)


def check_format(path: PathLike) -> str:
    ending = Path(path).suffix.lower()
    if ending not in (".parquet", ".csv"):
        raise JaxsynthError(f"Cannot tell the format of {path}. End the name in .parquet or .csv.")
    return ending


def _as_text(symbol: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + symbol if symbol.startswith(("=", "+", "-", "@", "\t", "\r")) else symbol


def _for_csv(table: pa.Table) -> pa.Table:
    """Bars fall on whole seconds."""
    fields = [
        f.with_type(pa.timestamp("s", f.type.tz)) if pa.types.is_timestamp(f.type) else f
        for f in table.schema
    ]
    return table.cast(pa.schema(fields))


def write(chunks: Iterable[Paths], path: PathLike, overwrite: bool = False) -> None:
    """Write chunks one after another. The file appears only once it is complete."""
    csv = check_format(path) == ".csv"

    def pieces(paths: Paths) -> Iterable[pa.Table]:
        step = max(1, _ROWS_AT_ONCE // paths.prices[0].size)
        symbols = [_as_text(symbol) for symbol in paths.symbols] if csv else None
        tables = (long_table(paths, slice(i, i + step), symbols) for i in range(0, len(paths), step))
        return map(_for_csv, tables) if csv else tables

    with atomic(path, overwrite) as scratch:
        tables = itertools.chain.from_iterable(map(pieces, chunks))
        first = next(tables)
        if csv:
            writer = pyarrow.csv.CSVWriter(scratch, first.schema)
        else:
            # Prices and volumes hardly repeat, so a dictionary or compression only costs time.
            labels = [name for name in first.column_names if name not in ("close", "volume")]
            compression = {name: "snappy" if name in labels else "none" for name in first.column_names}
            writer = pyarrow.parquet.ParquetWriter(
                scratch,
                first.schema,
                use_dictionary=labels,
                compression=compression,
                write_statistics=["path"],
            )
        with writer:
            for table in itertools.chain([first], tables):
                writer.write_table(table)
