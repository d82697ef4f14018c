"""The model file: a NumPy archive of plain arrays and one JSON header. Opening it runs no code."""

import json
import zipfile
import zlib
from dataclasses import asdict
from typing import Any

import jax
import numpy as np
import pandas as pd
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxsynth import __version__, models
from jaxsynth.engine.model import Model
from jaxsynth.engine.overnight import Overnight
from jaxsynth.engine.rollout import Weights
from jaxsynth.errors import JaxsynthError, ModelFileError
from jaxsynth.files import PathLike, atomic
from jaxsynth.io.market import Market
from jaxsynth.market.features import Scaling
from jaxsynth.market.session import Session

FORMAT_VERSION = 1


def save(model: Model, path: PathLike, overwrite: bool) -> None:
    history, weights = model.history, model.weights

    def bars(times: Any) -> np.ndarray:
        """Times as trading day and slot, which no time-zone database can change."""
        return np.stack(model.session.locate(pd.Index(times, dtype=history.times.dtype)))

    header = {
        "format": FORMAT_VERSION,
        "written_by": f"jaxsynth {__version__}",
        "model": model.name,
        "options": model.method.options(),
        "symbols": model.symbols,
        "priced": history.priced,
        "session": asdict(model.session),
        "excluded": [symbol for _, symbol in history.excluded],
        "log": model.log.reset_index().to_dict("list"),
    }
    tree = {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "params": weights.params,
        "scaling": weights.scaling._asdict(),
        "overnight": weights.overnight._asdict() if weights.overnight else None,
        "prices": history.prices.to_numpy(),
        "volumes": None if history.volumes is None else history.volumes.to_numpy(),
        "times": bars(history.times),
        "excluded": bars([time for time, _ in history.excluded]),
        "training_range": bars(model.training_range),
        "historical_drift": model.historical_drift,
    }
    # Flax puts "/" in some of its own names.
    arrays: Any = {name: x for name, x in flatten_dict(tree, sep=":").items() if x is not None}
    with atomic(path, overwrite) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def load(path: PathLike) -> Model:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
            header = json.loads(archive["header"].tobytes())
            if header["format"] > FORMAT_VERSION:
                raise ModelFileError(
                    f"{path} has format {header['format']}, from {header.get('written_by')}. This version reads "
                    f"formats up to {FORMAT_VERSION}: upgrade jaxsynth."
                )
            return _rebuild(header, unflatten_dict(dict(archive), sep=":"), str(path))
    except FileNotFoundError:
        raise FileNotFoundError(f"No such file: {path}") from None
    except JaxsynthError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError, EOFError):
        raise ModelFileError(f"{path} is not a jaxsynth model, or is damaged or incomplete.") from None


def _rebuild(header: dict[str, Any], tree: dict[str, Any], path: str) -> Model:
    stored = header["session"]
    session = Session(**{**stored, "offsets": tuple(stored["offsets"]), "weekdays": tuple(stored["weekdays"])})
    times, symbols = session.times(*tree["times"]), pd.Index(header["symbols"], name="symbol")
    history = Market(
        pd.DataFrame(tree["prices"], times, symbols),
        pd.DataFrame(tree["volumes"], times, symbols) if "volumes" in tree else None,
        session,
        excluded=tuple(zip(session.times(*tree["excluded"]), header["excluded"], strict=True)),
        source=f"the history in {path}",
        priced=header["priced"],
    )
    method = models.find(header["model"])(models.Layout.of(history), **header["options"])
    overnight = Overnight(**tree["overnight"]) if "overnight" in tree else None
    weights = jax.device_put(Weights(tree.get("params", {}), Scaling(**tree["scaling"]), overnight))
    first, last = session.times(*tree["training_range"])
    log = pd.DataFrame(header["log"]).set_index("step")
    return Model(method, weights, history, (first, last), tree["historical_drift"], log)
