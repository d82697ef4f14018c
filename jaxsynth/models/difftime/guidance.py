"""From a diffusion model and a GAN to one guided model."""

from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import jax
import jax.numpy as jnp
import pandas as pd

from jaxsynth.engine.fitted import Fitted, context_bars, encoded
from jaxsynth.engine.sample.histories import beside
from jaxsynth.errors import DataError, JaxsynthError, whole_number
from jaxsynth.hardware import in_32_bits
from jaxsynth.io.market import Market, Source
from jaxsynth.market.features import real_window
from jaxsynth.models.difftime.guided import Guided, described
from jaxsynth.models.difftime.method import DiffTime
from jaxsynth.models.difftime.parameters import Guide
from jaxsynth.models.difftime.tuning import tune
from jaxsynth.protocol import Adversarial

MOST_WEIGHT = 1e4
ONLY_UNGUIDED = "Only an unguided difftime model can be guided"


class Guidance(NamedTuple):
    weight: float
    tried: pd.DataFrame
    """The errors on held-out windows at each weight; empty if the weight was given."""

    @classmethod
    def of(cls, guide: Guide) -> "Guidance":
        tried = pd.DataFrame(jax.device_get(guide.tried._asdict()) if guide.tried else {"weight": []}, dtype=float)
        return cls(round(float(guide.weight), 6), tried.round(6).set_index("weight"))


def _first_guide(model: Fitted, gan: Fitted) -> Guide:
    """One that does nothing yet, if these two models go together."""
    if type(model.method) is not DiffTime:
        raise JaxsynthError(f"{ONLY_UNGUIDED}, and this one is {model.name}.")
    if not isinstance(critic := getattr(gan, "method", None), Adversarial):
        raise JaxsynthError(f"Guidance needs a comets-sv or comets model's critic, not {getattr(gan, 'name', gan)!r}.")
    if gan.symbols != model.symbols or gan.method.layout != model.method.layout:
        raise JaxsynthError(f"The GAN and the diffusion need the same symbols, fields and bars: {gan!r}, {model!r}.")
    if model.method.window not in critic.judged_lengths:
        raise JaxsynthError(
            f"The critic of {gan.name} cannot score windows of {model.method.window} bars. "
            f"Fit difftime with window={critic.judged_lengths[0]}."
        )
    if (params := critic.for_judging(gan.weights.params)) is None:
        raise JaxsynthError(f"This {gan.name} model was saved without its critic.")
    return Guide(params, model.weights.scaling, gan.weights.scaling, weight=jnp.float32(0), unit=jnp.float32(1))


@in_32_bits
def guided(
    model: Fitted, gan: Fitted, train: Market | Source, weight: float | None, mode: str, head: bool, seed: int
) -> Fitted:
    """See `DiffusionModel.guided`."""
    guide = _first_guide(model, gan)
    if weight is not None and not (isinstance(weight, Real) and abs(float(weight)) <= MOST_WEIGHT):
        raise JaxsynthError(f"weight must be None, or a number of at most {MOST_WEIGHT:g} in size; not {weight!r}.")
    method = Guided(model.method.layout, **model.method.options(), critic=described(gan.method), mode=mode)
    market, ending = beside(model, train)[0]
    if len(market) < method.least_bars:
        raise DataError(f"Too little data: train has {len(market):,} bars, and guidance needs {method.least_bars:,}.")
    in_training_shares = replace(market, volumes=None if market.volumes is None else market.volumes / ending.shares)
    real = encoded(method, model.weights.scaling, jax.tree.map(jnp.asarray, real_window(in_training_shares)[0]))
    seed = whole_number("seed", seed, 0, 2**31 - 1)
    params = tune(method, model.weights.params._replace(guide=guide), real, weight, head, seed)

    # The critic may read further back than the diffusion does.
    earlier = market[: int((market.times <= model.history.times[-1]).sum())].tail(context_bars(method) + 1)
    longer = len(earlier) > len(model.history) and earlier.times[-1] == model.history.times[-1]
    times = [*model.training_range, *gan.training_range, market.times[0], market.times[-1]]
    return replace(
        model,
        method=method,
        weights=model.weights._replace(params=params),
        history=earlier if longer else model.history,
        ending=model.ending._replace(summary=None, shares=ending.shares) if longer else model.ending,
        training_range=(min(times), max(times)),
    )
