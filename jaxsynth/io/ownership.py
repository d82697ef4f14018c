"""Which folders jaxsynth wrote, told by the name of every file in them and by their contents. No other is deleted."""

import json
import re
from pathlib import Path

from jaxsynth.files import strangers
from jaxsynth.io import formats

RECORD = "job.json"
"""In a work folder, what the job is. Beside it are `parts`, and for Zarr the `store`."""

_PART = r"part-\d{10}\.(parquet|csv|zarr)"
_ZARR_FILE = r"\.z(group|array|attrs|metadata)|[\d.]+"
_STORE = rf"({'|'.join(formats.ZARR_ARRAYS)})|(({'|'.join(formats.ZARR_ARRAYS)})/)?({_ZARR_FILE})"
# What `files.atomic` and Zarr each leave of a file when they are killed.
_SCRATCH = r"\.\w+(/partial)?"
_ZARR_SCRATCH = r"(\w+/)?[^/]*\.[0-9a-f]{32}\.partial"

WORK_FILES = re.compile(
    rf"job\.json|\.job\.json{_SCRATCH}|parts(/{_PART}|/\.{_PART}{_SCRATCH})?"
    rf"|store(/({_STORE}|{_ZARR_SCRATCH}))?|replaced(/({_STORE}|{_PART}))?"
)


def check_own_output(folder: Path) -> None:
    """Refuse to replace a folder, unless it is a store or a folder of parts and nothing has been added to it."""
    is_store = folder.suffix.lower() == ".zarr"
    if others := strangers(folder, re.compile(_STORE if is_store else _PART)):
        found: str | None = str(others[0].relative_to(folder))
    elif is_store:
        found = None if formats.is_paths_store(folder) or not any(folder.iterdir()) else "other arrays"
    else:
        found = next((part.name for part in sorted(folder.iterdir()) if not formats.is_paths_table(part)), None)
    if found:
        raise IsADirectoryError(
            f"{folder} is a folder that holds {found}, which jaxsynth did not write. Choose another name, or delete it."
        )


def check_own_work(work: Path) -> None:
    """Refuse to work in a folder, unless a job left it and nothing has been added to it."""
    if work.is_symlink() or not work.is_dir() or strangers(work, WORK_FILES) or not _has_own_record(work):
        raise FileExistsError(
            f"{work} is needed for unfinished work, and holds something that jaxsynth did not write. "
            "Choose another name, or move it."
        )


def _has_own_record(work: Path) -> bool:
    """Or none, because the job was killed before it had written anything else."""
    if not (work / RECORD).exists():
        return all(entry.name.startswith(f".{RECORD}.") for entry in work.iterdir())
    try:
        return {"number of paths", "part size"} <= set(json.loads((work / RECORD).read_text()))
    except (ValueError, TypeError):
        return False
