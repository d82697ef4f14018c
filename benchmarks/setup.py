"""The models that are timed, the timer, and the suites' only uses of jaxsynth's internals."""

import statistics
import time
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from importlib.util import find_spec

import jax
import numpy as np

import jaxsynth as js
from benchmarks.errors import Skipped, WrongInstall
from jaxsynth import hardware
from jaxsynth.engine.sample.planner import Planner
from jaxsynth.engine.sample.sampler import Sampler
from jaxsynth.engine.train.loop import programs
from jaxsynth.market.features import real_window

DAY, WINDOW = 390, 150
ON_CPU = jax.default_backend() == "cpu"


@cache
def market(assets=30):
    return js.simulated_market(assets, days=12)


@cache
def model(name, assets=30, volumes=True):
    """Speed does not depend on training, so this is brief. `comets` gets random weights of a lively size."""
    if name == "difftime-guided":
        return model("difftime").guided(model("comets-sv"), train=market(), weight=0.05, tune=False)
    if name == "style-transfer":
        daily = js.simulated_market(1, days=1000, bars_per_day=1)
        return js.fit(replace(daily, volumes=None), name, content=market(1), steps=20, progress=False)
    brief = {"comets-sv": {"steps": 20}, "difftime": {"steps": 20}, "wavelet-gan": {"steps": 2}}
    options = {"comets": {"steps": 1, "batch_size": 2}, **brief}.get(name, {})
    data = market(assets) if volumes else replace(market(assets), volumes=None)
    fitted = js.fit(data, name, progress=False, **options)
    return with_random_weights(fitted) if name == "comets" else fitted


def with_random_weights(comets):
    rng = np.random.default_rng(0)

    def random(x):
        inputs = max(np.prod(x.shape[:-1]), 16) if x.shape[-1] != comets.method.past else x.shape[-1]
        return (rng.standard_normal(x.shape) * 0.8 / np.sqrt(inputs)).astype("f")

    params = comets.weights.params._replace(generator=jax.tree.map(random, comets.weights.params.generator))
    return replace(comets, weights=comets.weights._replace(params=params))


def features(fitted, data):
    window = real_window(data)[0]
    return window._replace(series=fitted.weights.scaling.encode(*window))


def first_carry(fitted):
    """The method's carry at the end of the model's history."""
    real = features(fitted, fitted.history)
    return jax.tree.map(lambda x: x[0], fitted.method.starts(fitted.weights.params, real, np.array([len(real.slots)])))


def backends_of(fitted):
    """The backends faster than float32 that the model offers on this device, best first."""
    return tuple(fitted.method.backends(jax.local_devices()[0]))


def with_backend(fitted, name, devices=None):
    """A copy of the model whose sampling calls use this backend, unchecked, unless they ask for float32."""
    forced = replace(fitted)
    planner = vars(forced)["planner"] = Planner(fitted, devices or fitted.planner.devices)
    planner.fastest = Sampler(replace(fitted.method, backend=name), fitted.weights, planner.devices)
    return forced


def with_batch_size(fitted, size):
    return replace(fitted, method=replace(fitted.method, batch_size=size))


def training_run(fitted, data, count):
    """A fresh training state, and a function that makes so many steps from it and waits for them."""
    key, prepared = jax.random.key(0), fitted.method.prepare(features(fitted, data))
    mesh = hardware.local_mesh()
    init, steps, _ = programs(replace(fitted.method, batch_parts=mesh.size), mesh)
    run = init(key, prepared)
    return run.state, lambda: jax.block_until_ready(steps(run.state, run.totals, prepared, key, 0, count))


def describe_device():
    return hardware.describe()


def usable_cores():
    return hardware.cores()


def reduction(path):
    """Reads every price and every volume."""
    return path.prices.mean(0), None if path.volumes is None else path.volumes.sum(0)


def timed(run, repeats=5, alone=nullcontext):
    """The seconds of a first call, which compiles, and the median of the later ones, which run within `alone()`."""

    def seconds():
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    first = seconds()
    with alone():
        return first, statistics.median(seconds() for _ in range(repeats))


def row(name, library, setting, batch, amount, timings, unit="windows/s", **more):
    first, median = timings
    timing = {"rate": amount / median, "unit": unit, "compile_s": max(first - median, 0)}
    return {"model": name, "library": library, "setting": setting, "batch": batch, **timing, **more}


def refuse_unused_gpu():
    """Raise an error if PyTorch sees a GPU and JAX does not."""
    if ON_CPU and find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            raise WrongInstall(
                'PyTorch sees a GPU and JAX does not. Run pip install ".[cuda,bench]", and leave JAX_PLATFORMS unset. '
                'To measure the CPU on purpose, set CUDA_VISIBLE_DEVICES="".'
            )


def torch_device(frozen=True):
    """PyTorch's name for JAX's device. Also gives PyTorch its best settings, and forgets what it has compiled.

    `frozen` weights are for inference without gradients.
    """
    if not find_spec("torch"):
        raise Skipped("PyTorch is not installed.")
    refuse_unused_gpu()
    import torch._inductor.config

    torch.compiler.reset()
    torch._inductor.config.freezing = frozen
    if ON_CPU:
        return "cpu"
    if jax.default_backend() != "gpu" or not torch.cuda.is_available():
        raise Skipped(f"PyTorch cannot use this device ({describe_device()}).")
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    return "cuda"


def peer_row(name, device, variant, amount, timings, unit="windows/s"):
    return row(name, f"PyTorch ({device})", variant.setting, variant.batch, amount, timings, unit, dtype=variant.dtype)
