"""The model file: a NumPy archive of plain arrays and one JSON header. Opening it runs no code."""

import json
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxsynth import __version__
from jaxsynth.errors import JaxsynthError, ModelFileError
from jaxsynth.files import PathLike, atomic
from jaxsynth.io.market import Market
from jaxsynth.market.market import Split
from jaxsynth.market.session import Session

FORMAT_VERSION = 2
"""That of everything but a method's options and parameters, which have the method's own revision."""


class Stored(NamedTuple):
    """What a model file holds."""

    name: str
    revision: int
    options: dict[str, Any]
    weights: dict[str, Any]
    """Nested dicts of arrays."""
    history: Market
    ending: dict[str, Any]
    """Nested dicts of arrays: what is known beside the history's bars."""
    pegged: tuple[str, ...]
    training_range: tuple[Any, Any]
    historical_drift: np.ndarray
    log: pd.DataFrame


def write(model: Stored, path: PathLike, overwrite: bool) -> None:
    history = model.history
    excluded = [(time, symbol) for time, symbol in history.excluded if time in history.times]

    def bars(times: Any) -> np.ndarray:
        """Times as trading day and slot, which no time-zone database can change."""
        return np.stack(history.session.locate(pd.Index(times, dtype=history.times.dtype)))

    header = {
        "format": FORMAT_VERSION,
        "written_by": f"jaxsynth {__version__}",
        "model": model.name,
        "revision": model.revision,
        "options": model.options,
        "symbols": history.symbols,
        "priced": history.priced,
        "session": asdict(history.session),
        "excluded": [symbol for _, symbol in excluded],
        "splits": [split[1:] for split in history.splits],
        "pegged": model.pegged,
        "log": model.log.reset_index().to_dict("list"),
    }
    tree = {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        **model.weights,
        "prices": history.prices.to_numpy(),
        "volumes": None if history.volumes is None else history.volumes.to_numpy(),
        "times": bars(history.times),
        "excluded": bars([time for time, _ in excluded]),
        "splits": bars([split.time for split in history.splits]),
        "ending": model.ending,
        "training_range": bars(model.training_range),
        "historical_drift": model.historical_drift,
    }
    # Flax puts "/" in some of its own names.
    arrays: Any = {name: x for name, x in flatten_dict(tree, sep=":").items() if x is not None}
    with atomic(path, overwrite) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read(path: PathLike) -> Stored:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
            header = json.loads(archive["header"].tobytes())
            if header["format"] > FORMAT_VERSION:
                raise ModelFileError(
                    f"{path} has format {header['format']}, from {header.get('written_by')}. This version reads "
                    f"formats up to {FORMAT_VERSION}: upgrade jaxsynth."
                )
            tree = unflatten_dict(dict(archive), sep=":")
            if header["format"] == 1:
                header, tree = _from_format_1(header, tree)
            return _stored(header, tree, str(path))
    except FileNotFoundError:
        raise FileNotFoundError(f"No such file: {path}") from None
    except (JaxsynthError, PermissionError, IsADirectoryError):
        raise
    except Exception as error:
        # Damage is reported by zipfile, its codecs, NumPy, json and pandas, each in its own way.
        raise ModelFileError(f"{path} is not a jaxsynth model, or is damaged or incomplete.") from error


def scaling_by_channel(flat: dict[str, Any], values: bool) -> dict[str, Any]:
    """A scaling of format 1, which had the arrays of every channel side by side whether it used them or not."""
    levels = {name: flat[name] for name in ("centre", "spread", "whole", "unit") if name in flat}
    if values:
        return {"values": levels}
    return {
        "returns": {"size": flat["scale"], "still": flat["still"]},
        **({"volumes": levels} if "unit" in flat else {}),
    }


def _from_format_1(header: dict[str, Any], tree: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    tree["scaling"] = scaling_by_channel(tree["scaling"], not header["priced"])
    if nights := tree.get("overnight"):
        nights["market_tail"], nights["own_tail"] = nights.pop("tails")
    # The first row repeats older prices, so a symbol that has no other one had stopped trading.
    days, seen = tree["times"][0], np.isfinite(tree["prices"])
    last_days = np.where(seen[1:], days[1:, None], -(2**31)).max(0)
    tree |= {"ending": {"last_days": last_days, "shares": np.ones(seen.shape[1])}, "splits": np.zeros((2, 0), int)}
    return {**header, "revision": 1, "splits": [], "pegged": []}, tree


def _stored(header: dict[str, Any], tree: dict[str, Any], path: str) -> Stored:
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
        splits=tuple(
            Split(time, *rest) for time, rest in zip(session.times(*tree["splits"]), header["splits"], strict=True)
        ),
    )
    weights = {"params": tree.get("params", {}), "scaling": tree["scaling"]}
    weights |= {stage: tree.get(stage) for stage in ("overnight", "twins")}
    first, last = session.times(*tree["training_range"])
    log, drift = pd.DataFrame(header["log"]).set_index("step"), tree["historical_drift"]
    method = str(header["model"]), int(header["revision"]), dict(header["options"])
    return Stored(*method, weights, history, tree["ending"], tuple(header["pegged"]), (first, last), drift, log)
