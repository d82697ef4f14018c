"""The models that are timed, and the timer."""

import statistics
import time
from dataclasses import replace
from functools import cache

import jax
import numpy as np

import jaxsynth as js
from jaxsynth.market.features import real_window

DAY, WINDOW = 390, 150
ON_CPU = jax.default_backend() == "cpu"


@cache
def market(assets=30):
    return js.simulated_market(assets, days=12)


@cache
def model(name, assets=30, volumes=True):
    """Speed does not depend on training, so this is brief. `comets` gets random weights of a lively size."""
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

    params = {**comets.weights.params, "generator": jax.tree.map(random, comets.weights.params["generator"])}
    return replace(comets, weights=comets.weights._replace(params=params))


def features(fitted, data):
    window = real_window(data)[0]
    return window._replace(series=fitted.weights.scaling.encode(*window))


def first_carry(fitted):
    """The method's carry at the end of the model's history."""
    real = features(fitted, fitted.history)
    return jax.tree.map(lambda x: x[0], fitted.method.starts(fitted.weights.params, real, np.array([len(real.slots)])))


def reduction(path):
    """Reads every price and every volume."""
    return path.prices.mean(0), None if path.volumes is None else path.volumes.sum(0)


def timed(run, repeats=5):
    """The seconds of a first call, which compiles, and the median of the later ones."""
    seconds = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return seconds[0], statistics.median(seconds[1:])


def row(name, library, setting, batch, amount, timings, unit="windows/s", **more):
    first, median = timings
    timing = {"rate": amount / median, "unit": unit, "compile_s": max(first - median, 0)}
    return {"model": name, "library": library, "setting": setting, "batch": batch, **timing, **more}


def torch_device(frozen=True):
    """Also gives PyTorch its best settings. `frozen` weights are for inference without gradients."""
    import torch._inductor.config

    torch._inductor.config.freezing = frozen
    if not torch.cuda.is_available():
        return "cpu"
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    return "cuda"
