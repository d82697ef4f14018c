"""Training checkpoints, through Orbax."""

import shutil
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp
from jaxtyping import PyTree

from jaxsynth.errors import ModelFileError
from jaxsynth.files import PathLike, check_same_job

_MARK = "jaxsynth-checkpoint"


class Checkpoints:
    """The latest complete state of one run. `identity` is what a resumed run must share with it."""

    def __init__(self, folder: PathLike, identity: dict[str, Any], resume: bool) -> None:
        self.folder, self.identity = Path(folder).expanduser().absolute(), identity
        if (
            self.folder.exists()
            and not (self.folder / _MARK).exists()
            and (self.folder.is_file() or any(self.folder.iterdir()))
        ):
            raise FileExistsError(f"{folder} exists and is not a checkpoint folder. Choose another.")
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


def remove(folder: Path) -> None:
    if (folder / _MARK).exists():
        shutil.rmtree(folder)
