"""From a diffusion model and a GAN to one guided model."""

import json
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import PyTree

from jaxsynth.engine.request import conform, real_window
from jaxsynth.engine.rollout import context_bars
from jaxsynth.errors import DataError, JaxsynthError, whole_number
from jaxsynth.hardware import in_32_bits
from jaxsynth.io.market import Market, Source
from jaxsynth.market.features import Scaling
from jaxsynth.models.difftime import DiffTime, Guided
from jaxsynth.models.difftime.tuning import tune

if TYPE_CHECKING:
    from jaxsynth.engine.model import Model

MOST_WEIGHT = 1e4


class Guidance(NamedTuple):
    weight: float
    tried: pd.DataFrame
    """The errors on held-out windows at each weight; empty if the weight was given."""


def of(params: PyTree) -> Guidance:
    tried = pd.DataFrame(jax.device_get(params["guide"].get("tried") or {"weight": []}), dtype=float)
    return Guidance(round(float(params["guide"]["weight"]), 6), tried.round(6).set_index("weight"))


def _check_pair(model: "Model", gan: "Model") -> DiffTime:
    if type(model.method) is not DiffTime:
        raise JaxsynthError(f"Only an unguided difftime model can be guided, and this one is {model.name}.")
    if not hasattr(getattr(gan, "method", None), "judge"):
        raise JaxsynthError(f"Guidance needs a comets-sv or comets model's critic, not {getattr(gan, 'name', gan)!r}.")
    if gan.symbols != model.symbols or gan.method.layout != model.method.layout:
        raise JaxsynthError(f"The GAN and the diffusion need the same symbols, fields and bars: {gan!r}, {model!r}.")
    window, block = model.method.window, gan.method.block
    if window != block if gan.name == "comets" else window < max(block, 4):
        raise JaxsynthError(
            f"The critic of {gan.name} cannot score windows of {window} bars. Fit difftime with window={max(block, 4)}."
        )
    return model.method


@in_32_bits
def guided(
    model: "Model", gan: "Model", train: Market | Source, weight: float | None, mode: str, head: bool, seed: int
) -> "Model":
    """See `Model.guided`."""
    diffusion = _check_pair(model, gan)
    if weight is not None and not (isinstance(weight, Real) and abs(float(weight)) <= MOST_WEIGHT):
        raise JaxsynthError(f"weight must be None, or a number of at most {MOST_WEIGHT:g} in size; not {weight!r}.")
    critic = json.dumps([gan.name, gan.method.options()])
    method = Guided(diffusion.layout, **diffusion.options(), critic=critic, mode=mode)
    market = conform(train, model.history)
    if len(market) < method.least_bars:
        raise DataError(f"Too little data: train has {len(market):,} bars, and guidance needs {method.least_bars:,}.")

    def plain(scaling: Scaling) -> dict[str, jax.Array]:
        return {name: x for name, x in scaling._asdict().items() if x is not None}

    guide = {
        "gan": {name: part for name, part in gan.weights.params.items() if name != "generator"},
        "own_scaling": plain(model.weights.scaling),
        "scaling": plain(gan.weights.scaling),
        "weight": jnp.float32(0),
        "unit": jnp.float32(1),
    }
    real = jax.tree.map(jnp.asarray, real_window(market)[0])
    real = real._replace(series=model.weights.scaling.encode(*real))
    params = {**model.weights.params, "guide": guide}
    params, tried = tune(method, params, real, weight, head, whole_number("seed", seed, 0, 2**31 - 1))
    params["guide"]["tried"] = {name: x.to_numpy(np.float32) for name, x in tried.reset_index().items() if len(x)}

    # The critic may read further back than the diffusion does.
    earlier = market[: int((market.times <= model.history.times[-1]).sum())].tail(context_bars(method) + 1)
    longer = len(earlier) > len(model.history) and earlier.times[-1] == model.history.times[-1]
    times = [*model.training_range, *gan.training_range, market.times[0], market.times[-1]]
    return replace(
        model,
        method=method,
        weights=model.weights._replace(params=params),
        history=earlier if longer else model.history,
        training_range=(min(times), max(times)),
    )
