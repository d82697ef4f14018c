"""A fitted model to its file and back: upgraded to the present revision, and checked before it is used."""

import logging
from copy import copy
from typing import Any

import jax
import numpy as np

from jaxsynth import hardware, records
from jaxsynth.engine.ending import Ending
from jaxsynth.engine.fitted import Fitted
from jaxsynth.engine.sample.beginnings import begin
from jaxsynth.engine.sample.devices import DryDevices
from jaxsynth.engine.sample.histories import History
from jaxsynth.engine.sample.origins import at_end
from jaxsynth.engine.sample.planner import Planner
from jaxsynth.engine.stages.pipeline import Schedule, Terms
from jaxsynth.engine.stages.weights import Weights
from jaxsynth.errors import ModelFileError, listing
from jaxsynth.files import PathLike, check_writable
from jaxsynth.io import model_file
from jaxsynth.io.inputs import check_spares
from jaxsynth.io.model_file import Stored
from jaxsynth.noise import Noise
from jaxsynth.protocol import Adversarial, Layout, Method, Saved


def save(planner: Planner, path: PathLike, history: bool, overwrite: bool) -> None:
    """See `Model.save`."""
    check_spares(path, planner.fitted.history)
    check_writable(path, overwrite)
    fitted = planner.fitted if history else planner.summarised()
    method, weights, ending = fitted.method, records.as_dicts(fitted.weights), records.as_dicts(fitted.ending)
    rest = fitted.pegged, fitted.training_range, fitted.historical_drift, fitted.log
    model_file.write(
        Stored(method.name, method.revision, method.options(), weights, fitted.history, ending, *rest), path, overwrite
    )
    held = [method.real_data] if method.real_data else []
    held += [f"the last {len(fitted.history):,} bars"] if method.recent_bars > 1 and not history else []
    if held:
        message = "%s holds real data, which %s cannot do without: %s. Share it only as you may share that data."
        logging.getLogger("jaxsynth").warning(message, path, method.name, ", and ".join(held))


@hardware.in_32_bits
def restore(kind: type[Method], stored: Stored) -> Fitted:
    layout = Layout.of(stored.history)
    saved = kind.upgraded(Saved(stored.revision, layout, stored.options, stored.weights["params"]))
    method = kind.with_saved_options(saved)
    weights = jax.device_put({**stored.weights, "params": saved.params})
    weights = records.restored(
        Weights, {**weights, "params": method.restored(weights["params"])}, layout.sizes, "weights"
    )
    scaled = tuple(name for name, scale in weights.scaling._asdict().items() if scale is not None)
    if scaled != layout.channels:
        raise ModelFileError(f"It scales {listing(scaled)}, and its history has {listing(layout.channels)}.")
    if (weights.overnight is not None) != stored.history.session.has_nights:
        raise ModelFileError("Its overnight moves do not go with its session.")
    if stored.historical_drift.shape != (layout.assets,):
        raise ModelFileError(f"It has {stored.historical_drift.size} drifts for {layout.assets} symbols.")
    ending = {**stored.ending, "summary": jax.device_put(stored.ending.get("summary"))}
    rest = stored.pegged, stored.training_range, stored.historical_drift, stored.log
    return Fitted(method, weights, stored.history, records.restored(Ending, ending, layout.sizes, "ending"), *rest)


@hardware.in_32_bits
def rehearse(planner: Planner) -> None:
    """Trace one block, and the critic if there is one, without compiling them.

    Flax then checks the shape of every network weight, as annotations do for the rest. This also covers a method whose
    parameters are plain dicts. The first sampling call uses the trace again.
    """
    fitted, method, devices = planner.fitted, planner.fitted.method, DryDevices(planner.devices.mesh)
    sampler, paths = copy(planner.plain), devices.chunk_size(method, 1, 0)
    sampler.devices = devices
    beginnings = begin(method, sampler.weights, at_end(fitted, History(fitted.history, fitted.ending)), devices)
    state, clock = sampler.first_state(beginnings, np.zeros(paths, np.int32)), np.zeros((method.block, 1), np.int32)
    terms = Terms(rate=np.zeros(method.layout.assets, np.float32))  # type: ignore[arg-type]
    made = sampler.next_bars(fitted.fields, state, Noise.of(0, paths), Schedule(clock, clock), terms)[1]  # type: ignore[arg-type]
    if made["prices"].shape != (method.block, method.layout.assets, paths):
        raise ModelFileError(f"It makes blocks of shape {made['prices'].shape[:2]}.")
    if isinstance(method, Adversarial) and (params := method.for_judging(fitted.weights.params)) is not None:
        bars: Any = jax.ShapeDtypeStruct((method.judged_lengths[0], method.layout.assets, paths), np.float32)
        jax.eval_shape(
            method.judge, params, state.carry, method.layout.block(bars, bars), np.zeros((len(bars), 1), int)
        )
