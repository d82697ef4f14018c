"""Finding files and getting their bytes. An archive counts as a folder."""

import bz2
import csv
import glob
import gzip
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError

from jaxsynth.errors import DataError, JaxsynthError
from jaxsynth.io.read import vendors
from jaxsynth.io.read.memory import REMEDY, check_reading

TEXT = (".csv", ".tsv", ".txt")
PARQUET = (".parquet", ".pq")
FEATHER = (".feather", ".arrow", ".ftr", ".ipc")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_DECOMPRESSORS: dict[str, Callable] = {
    ".gz": gzip.open,
    ".tgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(pa.input_stream, compression="zstd"),
}
_ENDINGS = (*TEXT, *PARQUET, *FEATHER, *WORKBOOKS, *_DECOMPRESSORS, ".zip", ".tar")
_ENDING = re.compile(rf"({'|'.join(map(re.escape, _ENDINGS))})+$", re.IGNORECASE)
_DAMAGED = (ValueError, EOFError, OSError, RuntimeError, csv.Error, CalamineError, pa.ArrowException)
_BADLY_PACKED = (zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, zlib.error)
_CHUNK = 1 << 22


class File(NamedTuple):
    """A file on disk or in an archive."""

    path: Path
    """What it is known by. An archive's only table is known by the archive's path."""
    name: str
    """Its own name, whose ending gives its format."""
    size: int
    open: Callable[[], Any]

    @property
    def format(self) -> str:
        """Its ending, without that of any compression."""
        name = Path(self.name.lower().replace(".tgz", ".tar"))
        return (name.with_suffix("") if name.suffix in _DECOMPRESSORS else name).suffix

    def read(self) -> bytes:
        """Its bytes, decompressed. A file that will not fit is refused as soon as its first part shows that."""
        decompress = _DECOMPRESSORS.get(Path(self.name).suffix.lower(), lambda stream: stream)
        data, lines = io.BytesIO(), 0
        with self.open() as packed, decompress(packed) as stream:
            while chunk := stream.read(_CHUNK):
                lines += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
                check_reading(str(self.path), data.tell() + len(chunk), lines, packed.tell() / max(self.size, 1))
                data.write(chunk)
        return data.getvalue()


@contextmanager
def naming_damage(source: object) -> Iterator[None]:
    """Turn a library's complaint about a file into one that names the file."""
    try:
        yield
    except (JaxsynthError, PermissionError):
        raise
    except MemoryError:
        raise JaxsynthError(f"Reading {source} ran out of memory. {REMEDY}") from None
    except _DAMAGED + _BADLY_PACKED as error:
        raise DataError(f"Cannot read {source} as a table: {str(error).strip()}") from None


def stem(file: Path) -> str:
    """The file's name without its table and compression endings, so that BRK.B.csv.gz is BRK.B."""
    return _ENDING.sub("", file.name) or file.name


def _tables(found: Iterable[Path], folder: Path) -> list[Path]:
    """Those of a folder's files that may hold a table."""
    return [
        file
        for file in found
        if _ENDING.search(file.name)
        and not any(part.startswith((".", "__", "~$")) for part in file.relative_to(folder).parts)
        and not re.search(r"(?i)read_?me|licen[cs]e", file.name)
    ]


def _without_companions(found: Iterable[Path]) -> list[Path]:
    """Leave out the files that vendors put beside a table, and sort the rest."""
    present = set(found)
    companions = {
        file.with_name(re.sub(table, companion, file.name))
        for file in present
        for table, companion in vendors.COMPANIONS
        if re.search(table, file.name)
    }
    return sorted(present - companions)


def _find(path: Path) -> list[Path]:
    """The files on disk that a file, folder or glob stands for."""
    path = path.expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [file for file in _tables(path.rglob("*"), path) if file.is_file()]
    else:
        found = [Path(name) for name in glob.glob(str(path), recursive=True) if os.path.isfile(name)]
    if not found:
        lack = f"{path} has no CSV, Parquet, Feather or Excel files." if path.is_dir() else f"No such file: {path}"
        raise FileNotFoundError(lack)
    return _without_companions(found)


@contextmanager
def unpacked(path: Path) -> Iterator[dict[Path, File]]:
    """The tables in an archive, or any other file itself, by their paths."""
    whole = File(path, path.name, path.stat().st_size, partial(path.open, "rb"))
    if whole.format not in (".zip", ".tar"):
        yield {path: whole}
        return
    with naming_damage(path):
        archive: Any
        if whole.format == ".zip":
            archive = zipfile.ZipFile(path)
            members = [
                (m.filename, m.file_size, partial(archive.open, m)) for m in archive.infolist() if not m.is_dir()
            ]
        else:
            archive = tarfile.TarFile(fileobj=io.BytesIO(whole.read()))
            members = [(m.name, m.size, partial(archive.extractfile, m)) for m in archive if m.isfile()]
    with archive:
        inside = {(own := path / name.lstrip("/")): File(own, name, size, opener) for name, size, opener in members}
        inside = inside if len(inside) == 1 else {table: inside[table] for table in _tables(inside, path)}
        if not inside:
            raise DataError(f"{path} has no CSV, Parquet, Feather or Excel files.")
        first, *others = _without_companions(inside)
        alone = not others and vendors.order_book(first) is None
        yield {path: inside[first]._replace(path=path)} if alone or len(inside) == 1 else inside


def each(path: Path) -> Iterator[tuple[File, dict[Path, File], float]]:
    """Each table's file, with all those of its archive, and the share of all the bytes that is read by its end."""
    sizes = {stored: stored.stat().st_size + 1 for stored in _find(path)}
    total, done = sum(sizes.values()), 0.0
    for stored, size in sizes.items():
        with unpacked(stored) as inside:
            members = [inside[member] for member in _without_companions(inside)]
            weight = size / sum(file.size + 1 for file in members)
            for file in members:
                done += weight * (file.size + 1)
                yield file, inside, done / total
