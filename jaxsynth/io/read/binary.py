"""Parquet, Feather and workbooks, through their libraries."""

import io
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from jaxsynth.io.read.files import PARQUET, File
from jaxsynth.io.read.memory import check_reading

_BATCH_ROWS = 1 << 16
_CELL_BYTES = 8
_WORKBOOK_GROWTH = 3
"""A workbook's cells pass through Python objects, which take so many times what its unpacked bytes do."""


def read_columns(file: File) -> pd.DataFrame:
    """A Parquet or Feather file. Its row count is known at once, and the length of its text only as it unpacks."""
    form = pyarrow.dataset.ParquetFileFormat() if file.format in PARQUET else pyarrow.dataset.IpcFileFormat()
    stored = form.make_fragment(pa.py_buffer(file.read()))
    schema, total = stored.physical_schema, stored.count_rows()
    check_reading(str(file.path), _CELL_BYTES * total * len(schema), total)
    batches, size, rows = [], 0, 0
    for batch in stored.to_batches(batch_size=_BATCH_ROWS, batch_readahead=1):
        batches.append(batch)
        size, rows = size + batch.nbytes, rows + len(batch)
        check_reading(str(file.path), size, rows, rows / max(total, 1))
    return pa.Table.from_batches(batches, schema).to_pandas()


def read_sheets(file: File) -> dict[str, bytes]:
    """Each sheet of a workbook as tab-separated text, so that its titles and header are found as in any text."""
    data = io.BytesIO(file.read())
    size = sum(part.file_size for part in zipfile.ZipFile(data).infolist()) if zipfile.is_zipfile(data) else data.tell()
    check_reading(str(file.path), _WORKBOOK_GROWTH * max(size, file.size), 0)
    sheets = pd.read_excel(data, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
    return {
        name: sheet.replace(r"\s+", " ", regex=True).to_csv(sep="\t", header=False, index=False).encode()
        for name, sheet in sheets.items()
    }
