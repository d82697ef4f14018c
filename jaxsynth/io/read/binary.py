"""Parquet, Feather and workbooks, through their libraries."""

import io
import zipfile
from collections.abc import Iterable
from functools import partial
from itertools import islice

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from jaxsynth.io.read.files import File
from jaxsynth.io.read.memory import check_reading

_FIRST_ROWS, _BATCH_ROWS = 1 << 8, 1 << 16
_CELL_BYTES = 8
_WORKBOOK_GROWTH = 3
"""A workbook's cells pass through Python objects, which take so many times what its unpacked bytes do."""


def _gathered(source: str, schema: pa.Schema, total: int, batches: Iterable[pa.RecordBatch]) -> pa.Table:
    """A table of so many rows. The length of its text shows only as it unpacks."""
    found, size, rows = [], 0, 0
    for batch in batches:
        found.append(batch)
        # A dictionary's words are held only once.
        size += sum(_CELL_BYTES * len(x) if pa.types.is_dictionary(x.type) else x.nbytes for x in batch.columns)
        rows += len(batch)
        check_reading(source, total * size // max(rows, 1), total)
    return pa.Table.from_batches(found, schema)


def read_parquet(file: File) -> pd.DataFrame:
    stored = pyarrow.parquet.ParquetFile(pa.BufferReader(file.read()))
    gather = partial(_gathered, str(file.path), stored.schema_arrow, stored.metadata.num_rows)
    # Even one batch could be too much, so a few rows go first.
    gather(islice(stored.iter_batches(_FIRST_ROWS), 1))
    return gather(stored.iter_batches(_BATCH_ROWS)).to_pandas()


def read_feather(file: File) -> pd.DataFrame:
    # It is slow to import, and alone can count the rows without unpacking them.
    from pyarrow.dataset import IpcFileFormat

    data = pa.py_buffer(file.read())
    stored, total = pa.ipc.open_file(data), IpcFileFormat().make_fragment(data).count_rows()
    check_reading(str(file.path), _CELL_BYTES * total * len(stored.schema), total)  # One batch may hold every row.
    batches = map(stored.get_batch, range(stored.num_record_batches))
    return _gathered(str(file.path), stored.schema, total, batches).to_pandas()


def read_sheets(file: File) -> dict[str, bytes]:
    """Each sheet of a workbook as tab-separated text, so that its titles and header are found as in any text."""
    data = io.BytesIO(file.read())
    size = sum(part.file_size for part in zipfile.ZipFile(data).infolist()) if zipfile.is_zipfile(data) else data.tell()
    check_reading(str(file.path), _WORKBOOK_GROWTH * max(size, file.size), 0)
    sheets = pd.read_excel(data, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
    # A cell may hold tabs and line breaks.
    lines = {name: sheet.map(lambda cell: " ".join(str(cell).split())) for name, sheet in sheets.items() if sheet.size}
    return {name: sheet.to_csv(sep="\t", header=False, index=False).encode() for name, sheet in lines.items()}
