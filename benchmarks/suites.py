"""The measurements. Each suite yields rows for one table."""

import itertools
import tempfile
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

import jax
import numpy as np

import jaxsynth as js
from benchmarks import papers
from benchmarks.setup import (
    DAY,
    ON_CPU,
    WINDOW,
    features,
    first_carry,
    market,
    model,
    peer_row,
    reduction,
    row,
    timed,
    torch_device,
    training_run,
    with_batch_size,
)
from benchmarks.variants import PUBLISHED_BATCH, variants


def time_map(fitted, paths, precision="auto", name=None, alone=nullcontext):
    """Paths of 24 days, reduced on the device."""
    seconds = timed(lambda: fitted.map(reduction, paths, days=24, precision=precision), alone=alone)
    setting = f"{'default, ' if precision == 'auto' else ''}{fitted.backend(precision)}"
    return row(
        name or fitted.name, "jaxsynth", setting, paths, paths * 24 * DAY / WINDOW, seconds, default=precision == "auto"
    )


def _peer_of(name):
    return import_module(f"benchmarks.peers.{name.replace('-', '_')}")


def time_peer_sampling(fitted, variant, steps, alone=nullcontext):
    """The PyTorch twin of either generator, on paths of at least so many bars."""
    device = torch_device()
    import torch

    from benchmarks.peers.pipeline import Pipeline

    dtype = getattr(torch, variant.dtype)
    generator = _peer_of(fitted.name).Generator(fitted, first_carry(fitted), device, dtype, variant.layout)
    pipeline = Pipeline(fitted, generator, device, variant.compiled, variant.graphs)
    steps = -(-steps // pipeline.block) * pipeline.block
    seconds = timed(lambda: pipeline.run(variant.batch, steps), alone=alone)
    return peer_row(fitted.name, device, variant, variant.batch * steps / WINDOW, seconds)


def sampling(args):
    """Both generators on 30 stocks and 24-day paths, through `model.map`, beside PyTorch."""
    names = [name for name in ("comets-sv", "comets") if name in args.models]
    for name in names:
        fitted, paths = model(name), {"comets-sv": 512, "comets": 128}[name] if ON_CPU else 65536
        yield time_map(fitted, paths)
        if fitted.backend() != "float32":
            yield time_map(fitted, paths if ON_CPU else 8192, "float32")
    device = torch_device()
    for name in names:
        every = _peer_of(name).LAYOUTS
        if name == "comets-sv":
            batches, layouts = (32, 128, 512) if ON_CPU else (4096, 16384, 65536), every
        else:
            batches, layouts = ((16, 32, 64), every[1:2]) if ON_CPU else ((512, 2048, 8192), every[1:])
        batches, layouts = args.batches or batches, every if args.all_layouts else layouts
        eager_layouts = list(dict.fromkeys([every[0], *layouts]))
        for variant in variants(device, eager_layouts, batches, layouts, ("float32", "bfloat16")):
            # Its cost for each bar does not depend on the length, so large batches on a CPU run shorter paths.
            steps = max(24 * DAY * batches[0] // variant.batch, 3 * WINDOW) if ON_CPU else 24 * DAY
            yield time_peer_sampling(model(name), variant, steps)


def baselines(args):
    """The classical models; and `garch` beside `arch`, which makes returns alone, one asset at a time."""
    from arch import arch_model

    paths = 512 if ON_CPU else 65536
    for name in ("garch", "bootstrap", "gbm"):
        yield time_map(model(name), paths)
    fitted = model("garch", volumes=False)
    yield time_map(fitted, paths, name="garch, no volumes")
    returns = np.asarray(features(fitted, market()).series.returns, np.float64).T
    results = [arch_model(x[np.isfinite(x)], mean="Zero").fit(disp="off") for x in returns[:3]]
    # One window is its best horizon: its cost for each bar grows with the length.
    for method, batch in itertools.product(("simulation", "bootstrap"), (512, 4096)):

        def run(method=method, batch=batch):
            for result in results:
                x = result.forecast(horizon=WINDOW, method=method, simulations=batch).simulations.values[0]
                np.exp(np.cumsum(1e-3 * x, 1)).mean(1)

        windows = batch * len(results) / len(returns)
        yield row("garch, no volumes", "arch", method, batch, windows, timed(run, 3))


def time_training(comets, count, alone=nullcontext):
    """Runs of `count` steps, each of five updates."""
    _, run = training_run(with_batch_size(comets, PUBLISHED_BATCH), market(), count)
    seconds = timed(run, 3, alone)
    return row(
        "comets, training", "jaxsynth", "default", PUBLISHED_BATCH, 5 * count, seconds, "updates/s", default=True
    )


def time_peer_training(comets, variant, count, alone=nullcontext):
    device = torch_device(False)
    from benchmarks.peers.comets import training_step
    from benchmarks.peers.graphs import run_and_wait

    comets = with_batch_size(comets, variant.batch)
    series = np.nan_to_num(np.concatenate(jax.tree.leaves(features(comets, market()).series), -1))
    step = training_step(comets, series, device, variant.layout, variant.compiled, variant.graphs)
    seconds = timed(lambda: run_and_wait(step, count, device), 3, alone)
    return peer_row("comets, training", device, variant, 5 * count, seconds, "updates/s")


def training(args):
    """Updates of `comets` at the published batch size, beside PyTorch."""
    comets, count = model("comets"), 1 if ON_CPU else 50
    yield time_training(comets, count)
    for variant in variants(torch_device(False), ("conv1d", "channels-last"), [PUBLISHED_BATCH], ["channels-last"]):
        yield time_peer_training(comets, variant, count)


def scale(args):
    """jaxsynth alone, over assets, paths, lengths and destinations. Cases over the time budget are left out."""
    for name, assets in itertools.product(args.models, args.assets):
        fitted = model(name, assets)
        with tempfile.TemporaryDirectory() as folder:

            def disk(ending, fitted=fitted, folder=folder):
                output = Path(folder, "paths" + ending)
                return lambda n, length: fitted.write(output, n, days=length, overwrite=True, progress=False)

            destinations = {
                "device": lambda n, days, m=fitted: m.map(reduction, n, days=days),
                "host": lambda n, days, m=fitted: sum(len(chunk) for chunk in m.stream(n, days=days)),
                **({name: disk(f".{name}") for name in ("parquet", "zarr", "csv")} if assets == 30 else {}),
            }
            for (destination, run), days in itertools.product(destinations.items(), (1, 24)):
                for paths in (1, 10, 100, 1000, 10_000, 100_000, 1_000_000):
                    seconds = timed(lambda run=run, n=paths, d=days: run(n, d), 1 if paths > 10 else 3)
                    setting = f"{assets} assets, {days} days, {destination}"
                    yield row(
                        name, "jaxsynth", setting, paths, paths * days * DAY / WINDOW, seconds, seconds=seconds[1]
                    )
                    # Up to a chunk's worth, ten times the paths take no longer.
                    if seconds[1] * (10 if paths >= 100 else 1) > args.budget:
                        break


def fitting(args):
    """`fit` with default settings on 35 simulated days of 30 stocks. Only the first call compiles."""
    data = js.simulated_market(30, days=35)
    first, again = timed(lambda: js.fit(data, progress=False), 1)
    yield row("comets-sv, fit", "jaxsynth", "default", 1, 1, (first, again), "fits/s", seconds=first)


SUITES = {
    suite.__name__: suite
    for suite in (
        sampling,
        baselines,
        training,
        scale,
        fitting,
        papers.diffusion,
        papers.cwt,
        papers.wavelet_gan,
        papers.style,
    )
}
