"""`fit` and `load`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxsynth import models
from jaxsynth.engine import cache, storage
from jaxsynth.engine.model import Model
from jaxsynth.engine.train import fit as fitting
from jaxsynth.errors import JaxsynthError, ModelFileError, whole_number
from jaxsynth.files import PathLike
from jaxsynth.io import model_file
from jaxsynth.io.market import Market, Source, read


def fit(
    data: Market | Source,
    model: str = "comets-sv",
    *,
    content: Market | Source | None = None,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    progress: bool = True,
    **options: Any,
) -> Model:
    """Learn a market.

    Args:
        data: A Market, or anything that `read` takes.
        model: The kind of model.
        content: For style-transfer, the high-frequency data. `data` gives the style.
        seed: The same data, options and seed give the same model on the same device.
        checkpoint: A folder in which training saves itself every few seconds, and on Ctrl-C.
        resume: Continue from `checkpoint`, if it holds a run. `steps` may be larger than it was.
        progress: Show a progress bar.
        options: The model's own options, such as `steps`.
    """
    if resume and checkpoint is None:
        raise JaxsynthError("resume=True needs the checkpoint= folder to resume from.")
    cache.enable()
    kind = models.find(model)
    if getattr(kind.method, "takes_content", False) == (content is None):
        needs = "needs high-frequency data as" if content is None else "takes no"
        raise JaxsynthError(f"{model} {needs} content (--content).")
    market = data if isinstance(data, Market) else read(data)
    if content is not None and market.volumes is not None:
        logging.getLogger("jaxsynth").warning("%s makes prices alone, so the volumes are left out.", model)
        market = replace(market, volumes=None)
    method = fitting.configure(kind.method, market, options)
    other = content if content is None or isinstance(content, Market) else read(content)
    seed = whole_number("seed", seed, 0, 2**31 - 1)
    return kind.model(*fitting.fit(method, market, other, seed, checkpoint, resume, progress).parts())


def load(path: PathLike) -> Model:
    """Open a saved model. No code in the file is run."""
    cache.enable()
    stored = model_file.read(Path(path).expanduser())
    kind = models.find(stored.name)
    try:
        model = kind.model(*storage.restore(kind.method, stored).parts())
        storage.rehearse(model.planner)
    except Exception as error:  # A wrong shape is reported by Flax, JAX or NumPy, each with types of its own.
        cause = str(error) if isinstance(error, JaxsynthError) else f"{type(error).__name__}: {error}"
        reason = cause.strip().partition("\n")[0][:300]
        raise ModelFileError(f"{path} does not fit this version's {stored.name}. {reason}") from error
    return model
