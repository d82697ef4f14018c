"""The tasks that fit the models, make the references, and hold the device to them. They share files in one folder."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import jax
import numpy as np
import psutil

import jaxsynth as js
from benchmarks import setup
from benchmarks.accept.calls import CALLS, Case
from benchmarks.accept.compare import Arrays, compare
from benchmarks.accept.recipes import GUIDED, GUIDED_PARTS, RECIPES
from benchmarks.accept.task import Result, Status

FLOAT32_TOLERANCE = 0.001
TRAINING_TOLERANCE = 0.1
"""An accelerator trains with fewer digits than a CPU does, and an optimiser magnifies the difference."""

_HOST_BYTES_A_WORKER = 3 << 30
_DEVICE_BYTES_A_WORKER = 6 << 30


def machine() -> Result:
    """The device, shown to work, and how many workers it and the host have room for."""
    device = jax.local_devices()[0]
    if (jax.numpy.arange(4) * 2).tolist() != [0, 2, 4, 6]:
        return Result(Status.FAILED, f"{setup.describe_device()} cannot multiply.")
    workers = max(min(setup.usable_cores(), psutil.virtual_memory().available // _HOST_BYTES_A_WORKER), 1)
    if device.platform == "gpu":
        device_workers = max((device.memory_stats() or {}).get("bytes_limit", 0) // _DEVICE_BYTES_A_WORKER, 1)
    else:  # A TPU serves one process at a time.
        device_workers = workers if setup.ON_CPU else 1
    found = {"device": setup.describe_device(), "platform": device.platform}
    note = ". No accelerator was found, so the CPU is checked against itself." if setup.ON_CPU else ""
    return Result(detail=found["device"] + note, values={**found, "workers": workers, "device_workers": device_workers})


def pytorch() -> Result:
    return Result(detail=f"It runs on {setup.torch_device()}.")


@cache
def load(folder: Path, name: str) -> js.Model:
    return js.load(folder / f"{name}.model")


def _fitted(name: str) -> js.Model:
    recipe = RECIPES[name]
    data = setup.market(recipe.stocks)
    if name == "style-transfer":
        daily = replace(js.simulated_market(1, days=1000, bars_per_day=1), volumes=None)
        return js.fit(daily, name, content=data, progress=False, **recipe.options)
    return js.fit(data, name, progress=False, **recipe.options)


def fit(folder: Path, name: str) -> Result:
    if name == GUIDED:
        diffusion, gan = (load(folder, part) for part in GUIDED_PARTS)
        model = diffusion.guided(gan, train=setup.market(RECIPES[name].stocks), weight=0.3, tune=False)
    else:
        model = setup.with_random_weights(_fitted(name)) if name == "comets" else _fitted(name)
    model.save(folder / f"{name}.model", history=True)
    return Result()


def _reference_file(folder: Path, name: str, function: Callable[[Case], Arrays]) -> Path:
    return folder / f"{name}-{function.__name__}.npz"


def reference(folder: Path, name: str, function: Callable[[Case], Arrays]) -> Result:
    if not setup.ON_CPU:
        return Result(Status.FAILED, "The reference is not running on the CPU.")
    np.savez(_reference_file(folder, name, function), **function(Case(load(folder, name), "float32")))
    return Result()


def backends(folder: Path, name: str) -> Result:
    offered = setup.backends_of(load(folder, name))
    return Result(detail=", ".join([*offered, "float32"]), values={"backends": offered})


@cache
def _case(folder: Path, name: str, backend: str) -> Case:
    model = load(folder, name)
    if backend in ("auto", "float32"):
        return Case(model, backend)
    return Case(setup.with_backend(model, backend), "auto")


def check(folder: Path, name: str, backend: str, call_name: str) -> Result:
    """One call under one backend. The backend "auto" is whichever jaxsynth picks for a user."""
    call, case = CALLS[call_name], _case(folder, name, backend)
    used = case.model.backend(case.precision)
    if backend not in ("auto", used):
        return Result(Status.FAILED, f"{backend} was asked for, and {used} is in use.")
    tolerance = FLOAT32_TOLERANCE if used == "float32" else replace(case.model.method, backend=used).backend_tolerance
    tolerance = max(tolerance, call.least_tolerance, RECIPES[name].least_tolerance)
    with np.load(_reference_file(folder, name, call.reference)) as want:
        result = compare(call.run(case), want, tolerance)
    picked = f"; it picks {used}" if backend == "auto" else ""
    return replace(result, detail=result.detail + picked, values={**result.values, "backend": used})


def training(folder: Path, name: str) -> Result:
    """The fit that the CPU made, again on the device. The seed is the same, so the losses should be."""
    want = load(folder, name).log
    got = _fitted(name).log[want.columns]
    return compare({"losses": got.to_numpy()}, {"losses": want.to_numpy()}, TRAINING_TOLERANCE)
