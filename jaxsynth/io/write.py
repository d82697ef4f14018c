"""Writing paths in parts, so that a killed job resumes and an unfinished output never looks complete.

Work goes on in a folder named after the output, with `.partial` added. The output takes its own name
only when every part is there.
"""

import json
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from jaxsynth.errors import JaxsynthError
from jaxsynth.files import PathLike, atomic, check_same_job, check_writable
from jaxsynth.io import formats
from jaxsynth.market.paths import PathData

PART_ROWS = 1 << 27
"""About 1 GB of Parquet. A job of several parts gives a folder of files, which pandas and Arrow read as one."""

_BYTES_A_ROW = {".parquet": 9, ".csv": 50, ".zarr": 12}


def _check_destination(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in _BYTES_A_ROW:
        raise JaxsynthError(f"Cannot tell the format of {path}. End the name in .parquet, .csv or .zarr.")
    # Only a folder that this module could have written is ever replaced.
    ours = path.is_dir() and ((path / ".zgroup").exists() or all(f.name.startswith("part-") for f in path.iterdir()))
    check_writable(path, overwrite, folder=ours)


def _open_job(work: Path, identity: dict[str, Any], overwrite: bool, resume: bool) -> None:
    record = work / "job.json"
    if record.exists() and resume:
        check_same_job(json.loads(record.read_text()), identity, work)
        return
    if record.exists() and overwrite:
        shutil.rmtree(work)
    elif work.exists() and (work.is_file() or any(not f.name.startswith(".job.json.") for f in work.iterdir())):
        raise FileExistsError(
            f"{work} holds an unfinished job. Continue it with --resume, or restart with --overwrite."
        )
    work.mkdir(exist_ok=True)
    with atomic(record, False) as scratch:
        scratch.write_text(json.dumps(identity))


def write(
    chunks: Callable[[range], Iterable[PathData]],
    total: int,
    rows_per_path: int,
    path: PathLike,
    identity: dict[str, Any],
    overwrite: bool = False,
    resume: bool = False,
    part: int | None = None,
) -> Path:
    """Write `total` paths, of which `chunks` makes any range, `part` paths to a part.

    `identity` is what a resumed job must share with the one before.
    """
    path = Path(path).expanduser()
    _check_destination(path, overwrite)
    ending, unit = path.suffix.lower(), formats.zarr_chunk_paths(rows_per_path)
    part = part or max(PART_ROWS // rows_per_path // unit, 1) * unit
    work = path.with_name(path.name + ".partial")
    finished, store = work / "parts", work / "store"
    _open_job(work, {**identity, "number of paths": total, "part size": part}, overwrite, resume)
    try:
        finished.mkdir(exist_ok=True)
        for leftover in finished.glob(".*"):  # What a kill left of a part.
            shutil.rmtree(leftover)
        done = {int(file.stem.removeprefix("part-")) for file in finished.iterdir()}
        needed = (total - len(done) * part) * rows_per_path * _BYTES_A_ROW[ending]
        if needed > (free := shutil.disk_usage(work).free):
            raise JaxsynthError(
                f"{path} would take about {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB of disk is free. "
                "Write fewer paths, or reduce them on the device with Model.map."
            )
        for first in (first for first in range(0, total, part) if first not in done):
            paths = chunks(range(first, min(first + part, total)))
            with atomic(finished / f"part-{first:010d}{ending}", False) as scratch:
                if ending == ".zarr":
                    _fill(store, paths, first, total)
                    scratch.touch()
                else:
                    formats.write_table(paths, scratch, ending == ".csv")
    except BaseException:
        if not any(finished.glob("part-*")):
            shutil.rmtree(work)
        raise
    result = store if ending == ".zarr" else next(finished.iterdir()) if total <= part else finished
    _check_destination(path, overwrite)
    if path.is_dir() or (path.exists() and result.is_dir()):
        path.rename(work / "replaced")
    result.replace(path)
    shutil.rmtree(work)
    return path


def _fill(store: Path, chunks: Iterable[PathData], first: int, total: int) -> None:
    for paths in chunks:
        if first == 0:
            formats.create_zarr(store, paths, total)
        formats.write_zarr(store, paths, first)
        first += len(paths)
