"""Writing paths in parts, so that a killed job resumes and an unfinished output never looks complete.

Work goes on in a folder named after the output, with `.partial` added. One job at a time holds the output's lock. The
output takes its own name only when every part has been counted.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from jaxsynth.errors import JaxsynthError
from jaxsynth.files import PathLike, atomic, check_same_job, check_writable, lock_beside, locked, remove_own
from jaxsynth.io import formats, ownership
from jaxsynth.io.inputs import check_spares
from jaxsynth.market.paths import PathData

PART_ROWS = 1 << 27
"""About 1 GB of Parquet. A job of several parts gives a folder of files, which pandas and Arrow read as one."""

_BYTES_A_ROW = {".parquet": 9, ".csv": 50, ".zarr": 12}


@dataclass(frozen=True)
class _Work:
    """The work folder of one job. A part is a range of the paths."""

    folder: Path
    ending: str
    total: int
    part_paths: int
    rows_per_path: int

    @property
    def parts(self) -> list[range]:
        return [range(self.total)[first : first + self.part_paths] for first in range(0, self.total, self.part_paths)]

    @property
    def finished(self) -> Path:
        return self.folder / "parts"

    @property
    def store(self) -> Path:
        return self.folder / "store"

    @property
    def replaced(self) -> Path:
        """Where an older output goes, since a folder cannot be replaced in one step."""
        return self.folder / "replaced"

    @property
    def result(self) -> Path:
        if self.ending == ".zarr":
            return self.store
        return self.file(range(self.total)) if self.total <= self.part_paths else self.finished

    def file(self, part: range) -> Path:
        """For Zarr it is empty, and says that the part is in the store."""
        return self.finished / f"part-{part.start:010d}{self.ending}"

    def open(self, identity: dict[str, Any], overwrite: bool, resume: bool) -> None:
        identity = {**identity, "number of paths": self.total, "part size": self.part_paths}
        record = self.folder / ownership.RECORD
        if os.path.lexists(self.folder):
            ownership.check_own_work(self.folder)
        if record.exists() and resume:
            check_same_job(json.loads(record.read_text()), identity, self.folder)
        elif record.exists() and not overwrite:
            raise FileExistsError(
                f"{self.folder} holds an unfinished job. Continue it with --resume, or restart with --overwrite."
            )
        else:
            self.remove()
            self.folder.mkdir()
            with atomic(record, False, shared=False) as scratch:
                scratch.write_text(json.dumps(identity))
        self.finished.mkdir(exist_ok=True)

    def whole_parts(self) -> set[range]:
        """Those that are on disk with all their paths."""
        if self.ending == ".zarr":  # Parts share chunks, so none after a missing one can be trusted.
            stored = formats.paths_in_store(self.store)
            return set(takewhile(lambda part: self.file(part).exists() and part.stop <= stored, self.parts))
        return {part for part in self.parts if formats.has_rows(self.file(part), len(part) * self.rows_per_path)}

    def keep_only(self, parts: set[range]) -> None:
        """Clear away damaged parts, and what a kill left of a part or of the older output."""
        for entry in {*self.finished.iterdir(), self.replaced} - set(map(self.file, parts)):
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            else:
                entry.unlink(missing_ok=True)

    def write(self, part: range, chunks: Iterable[PathData]) -> None:
        with atomic(self.file(part), False, shared=False) as scratch:
            if self.ending != ".zarr":
                formats.write_table(chunks, scratch, self.ending == ".csv")
                return
            first = part.start
            for paths in chunks:
                if first == 0:
                    formats.create_zarr(self.store, paths, self.total)
                formats.write_zarr(self.store, paths, first)
                first += len(paths)
            if first != part.stop:
                raise JaxsynthError(f"A part of {self.store} got {first - part.start:,} of its {len(part):,} paths.")
            scratch.touch()

    def remove(self) -> None:
        """The record goes last, so that what a kill leaves is still known for a work folder."""
        remove_own(self.folder, ownership.WORK_FILES, last=ownership.RECORD)


def _check_destination(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in _BYTES_A_ROW:
        raise JaxsynthError(f"Cannot tell the format of {path}. End the name in .parquet, .csv or .zarr.")
    if path.is_dir():
        ownership.check_own_output(path)
    check_writable(path, overwrite, folder=True)


def _check_disk(path: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(path.parent).free):
        raise JaxsynthError(
            f"{path} would take about {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB of disk is free. "
            "Write fewer paths, or reduce them on the device with Model.map."
        )


def write(
    chunks: Callable[[range], Iterable[PathData]],
    total: int,
    rows_per_path: int,
    path: PathLike,
    identity: dict[str, Any],
    overwrite: bool = False,
    resume: bool = False,
    part: int | None = None,
    inputs: Sequence[object] = (),
) -> Path:
    """Write `total` paths, of which `chunks` makes any range, `part` paths to a part.

    `identity` is what a resumed job must share with the one before. The files of `inputs` are never replaced.
    """
    path, unit = Path(path).expanduser(), formats.zarr_chunk_paths(rows_per_path)
    part = part or max(PART_ROWS // rows_per_path // unit, 1) * unit
    work = _Work(path.parent / f"{path.name}.partial", path.suffix.lower(), total, part, rows_per_path)
    for replaced in (path, work.folder):
        check_spares(replaced, *inputs)
    _check_destination(path, overwrite)
    with locked(lock_beside(path), path):
        _check_destination(path, overwrite)  # Another job may have finished it since.
        work.open(identity, overwrite, resume)
        try:
            done = work.whole_parts() if any(work.finished.iterdir()) else set()
            work.keep_only(done)
            _check_disk(path, (total - sum(map(len, done))) * rows_per_path * _BYTES_A_ROW[work.ending])
            for rows in (rows for rows in work.parts if rows not in done):
                work.write(rows, chunks(rows))
        except BaseException:
            if not any(work.finished.glob("part-*")):
                work.remove()
            raise
        if (found := sum(map(len, work.whole_parts()))) < total:
            raise JaxsynthError(
                f"{work.folder} holds only {found:,} of {total:,} paths, because something changed it during the job. "
                "Add --resume (resume=True) to make the rest."
            )
        _check_destination(path, overwrite)
        if path.is_dir() or (os.path.lexists(path) and work.result.is_dir()):
            path.rename(work.replaced)
        work.result.replace(path)
        work.remove()
    return path
