"""Outputs that are either complete or absent, and that can be resumed."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxsynth.errors import JaxsynthError, listing

PathLike = str | os.PathLike[str]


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
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass --overwrite (overwrite=True).")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: no permission to write in {path.parent}.")
    return path


@contextmanager
def atomic(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch path that takes the name `path` only if the block succeeds."""
    path = check_writable(path, overwrite)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
        scratch = Path(folder, "partial")
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
