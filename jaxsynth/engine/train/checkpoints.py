"""Training checkpoints, through Orbax."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp
from jaxtyping import PyTree

from jaxsynth.errors import JaxsynthError, ModelFileError
from jaxsynth.files import PathLike, check_same_job, locked, remove_own, strangers

_MARK, _LOCK = "jaxsynth-checkpoint", ".jaxsynth-lock"
_ITEM = r"(arrays|record|metrics|descriptor|commit_success|_[A-Z_]+)([./].*)?"
_OWN_FILES = re.compile(rf"{_MARK}|\d+(/{_ITEM})?|\d+\.orbax-checkpoint-tmp.*")
"""The mark, each step's folder with what Orbax puts there, and a step that is still being saved."""


def _check_folder(folder: Path) -> None:
    """Orbax deletes old steps whole, and takes any folder with a number for its name to be one."""
    if folder.is_file() or not ((folder / _MARK).exists() or {entry.name for entry in folder.glob("*")} <= {_LOCK}):
        raise FileExistsError(f"{folder} exists and is not a checkpoint folder. Choose another.")
    for entry in strangers(folder, _OWN_FILES):
        if entry.relative_to(folder).parts[0].isdecimal():
            raise FileExistsError(f"{entry} is no part of a checkpoint, and training would delete it. Move it.")


class Checkpoints:
    """The latest complete state of one run. `identity` is what a resumed run must share with it."""

    def __init__(self, folder: PathLike, identity: dict[str, Any], resume: bool) -> None:
        self.folder, self.identity = Path(folder).expanduser().absolute(), identity
        _check_folder(self.folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / _MARK).touch()
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        self.manager = ocp.CheckpointManager(self.folder, options=options)
        if self.manager.latest_step() is not None and not resume:
            raise FileExistsError(
                f"{folder} holds an earlier run. Continue it with --resume (resume=True), or delete it."
            )

    def save(self, step: int, arrays: PyTree, record: dict[str, Any]) -> None:
        if step != self.manager.latest_step():
            _check_folder(self.folder)
            items = {
                "arrays": ocp.args.StandardSave(jax.device_get(jax.tree.leaves(arrays))),
                "record": ocp.args.JsonSave({**record, "identity": self.identity}),
            }
            self.manager.save(step, args=ocp.args.Composite(**items))

    def restore(self, like: PyTree) -> tuple[int, PyTree, dict[str, Any]] | None:
        """The step, arrays and record of the latest checkpoint, if there is one."""
        step = self.manager.latest_step()
        if step is None:
            return None
        record = self._restore(step, record=ocp.args.JsonRestore())["record"]
        check_same_job(record["identity"], self.identity, self.folder)
        leaves, structure = jax.tree.flatten(jax.device_get(like))
        arrays = self._restore(step, arrays=ocp.args.StandardRestore(leaves))["arrays"]
        return step, jax.tree.unflatten(structure, arrays), record

    def _restore(self, step: int, **items: Any) -> Any:
        try:
            return self.manager.restore(step, args=ocp.args.Composite(**items))
        except Exception:  # Orbax and TensorStore report damage as many types, some as bare Exception.
            raise ModelFileError(f"The checkpoint in {self.folder} is damaged. Delete it to start again.") from None


@contextmanager
def opened(folder: PathLike, identity: dict[str, Any], resume: bool) -> Iterator[Checkpoints]:
    """The checkpoints in a folder, which no other fit may use meanwhile."""
    folder = Path(folder).expanduser()
    _check_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / _LOCK, folder):
        yield Checkpoints(folder, identity, resume)


def remove(folder: Path) -> None:
    """Delete a finished run's checkpoint, unless another fit has taken it up. Other files in the folder stay."""
    if (folder / _MARK).exists():
        with suppress(JaxsynthError), locked(folder / _LOCK, folder):
            remove_own(folder, _OWN_FILES, last=_MARK)
        with suppress(OSError):  # It is not empty.
            folder.rmdir()
