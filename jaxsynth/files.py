"""Outputs that are either complete or absent, that one job writes at a time, and that can be resumed."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from jaxsynth.errors import JaxsynthError, listing

PathLike = str | os.PathLike[str]

_RENAME_SECONDS = 5.0
"""How long to wait for another process that is only giving a finished file its name."""


def digest(arrays: Iterable[Any]) -> str:
    """A fingerprint, by which a resumed job knows that its inputs are the same."""
    total = hashlib.sha256()
    for array in arrays:
        total.update(array.tobytes())
    return total.hexdigest()


def check_same_job(earlier: dict[str, Any], identity: dict[str, Any], where: Path) -> None:
    """Refuse to resume work that was begun with other inputs. `earlier` has been through JSON."""
    if changed := [key for key, value in json.loads(json.dumps(identity)).items() if earlier.get(key) != value]:
        raise JaxsynthError(f"Cannot resume from {where}: it was begun with a different {listing(changed)}.")


def check_writable(path: PathLike, overwrite: bool, folder: bool = False) -> Path:
    """Refuse a destination before any work is spent on it. `folder` says that it may be an existing folder."""
    path = Path(path).expanduser()
    if path.is_dir() and not folder:
        raise IsADirectoryError(f"{path} is a folder; give a file name.")
    if os.path.lexists(path) and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass --overwrite (overwrite=True).")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: no permission to write in {path.parent}.")
    return path


def lock_beside(path: Path) -> Path:
    return path.parent / f".{path.name}.lock"


@contextmanager
def locked(file: Path, guarded: Path, wait: float = 0.0) -> Iterator[None]:
    """Hold the lock `file`, or refuse to touch `guarded`. The system lets go of it when a process is killed."""
    from filelock import FileLock, Timeout  # It imports asyncio, which would slow the command line's help.

    lock = FileLock(file, timeout=wait)
    try:
        lock.acquire()
    except Timeout:
        raise JaxsynthError(f"Another job is writing {guarded}. Wait for it to end, or choose another name.") from None
    try:
        yield
    finally:
        # Deleting it first is safe: filelock takes no lock on a deleted file. On Windows, only `release` can delete it.
        with suppress(OSError):
            file.unlink()
        lock.release()


@contextmanager
def atomic(path: PathLike, overwrite: bool, shared: bool = True) -> Iterator[Path]:
    """Yield a scratch path that takes the name `path` only if the block succeeds.

    `shared` says that another job could want the same name, because no lock covers it yet.
    """
    path = check_writable(path, overwrite)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
        scratch = Path(folder, "partial")
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        with locked(lock_beside(path), path, _RENAME_SECONDS) if shared else nullcontext():
            scratch.replace(check_writable(path, overwrite))


def strangers(folder: Path, own: re.Pattern[str]) -> list[Path]:
    """All that lies in a folder, at any depth, whose path from there `own` does not match."""
    return sorted(entry for entry in folder.rglob("*") if not own.fullmatch(entry.relative_to(folder).as_posix()))


def remove_own(folder: Path, own: re.Pattern[str], last: str) -> None:
    """Delete a folder, but for its `strangers` and the folders that hold them. The file named `last` goes last."""
    entries = set(folder.rglob("*")) - set(strangers(folder, own))
    for entry in [*sorted(entries, key=lambda entry: (entry != folder / last, entry), reverse=True), folder]:
        if entry.is_dir() and not entry.is_symlink():
            with suppress(OSError):  # It is not empty.
                entry.rmdir()
        elif entry != folder:
            entry.unlink()
