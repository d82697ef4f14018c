"""The measurements. Each suite yields rows for one table."""

import itertools
import tempfile
from dataclasses import replace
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
    reduction,
    row,
    timed,
    torch_device,
)
from jaxsynth.engine.train.loop import programs
from jaxsynth.hardware import local_mesh


def _ours(fitted, paths, precision="auto", name=None):
    seconds = timed(lambda: fitted.map(reduction, paths, days=24, precision=precision))
    setting = f"{'default, ' if precision == 'auto' else ''}{fitted.backend(precision)}"
    return row(
        name or fitted.name, "jaxsynth", setting, paths, paths * 24 * DAY / WINDOW, seconds, default=precision == "auto"
    )


def _pytorch(fitted, peer, batches, layouts):
    """Eager float32 in the first layout, as it is usually shipped; then every compiled combination."""
    import torch

    from benchmarks.peers.pipeline import Pipeline

    device, carry = torch_device(), first_carry(fitted)
    eager = itertools.product(dict.fromkeys([peer.LAYOUTS[0], *layouts]), ["float32"], [False], batches)
    for layout, dtype, compiled, batch in [
        *eager,
        *itertools.product(layouts, ["float32", "bfloat16"], [True], batches),
    ]:
        torch.compiler.reset()
        generator = peer.Generator(fitted, carry, device, getattr(torch, dtype), layout)
        pipeline = Pipeline(fitted, generator, device, compiled)
        # Its cost for each bar does not depend on the length, so large batches on a CPU run shorter paths.
        steps = max(24 * DAY * batches[0] // batch, 3 * WINDOW) if device == "cpu" else 24 * DAY
        steps = -(-steps // pipeline.block) * pipeline.block
        seconds = timed(lambda p=pipeline, b=batch, s=steps: p.run(b, s))
        setting = f"{'compiled' if compiled else 'eager'}, {dtype}, {layout}"
        yield row(fitted.name, f"PyTorch ({device})", setting, batch, batch * steps / WINDOW, seconds, dtype=dtype)


def sampling(args):
    """Both generators on 30 stocks and 24-day paths, through `model.map`, beside PyTorch."""
    from benchmarks.peers import comets, comets_sv

    plans = (
        ("comets-sv", comets_sv, 512, (32, 128, 512), (4096, 16384, 65536), comets_sv.LAYOUTS),
        ("comets", comets, 128, (16, 32, 64), (512, 2048, 8192), comets.LAYOUTS[1:2] if ON_CPU else comets.LAYOUTS[1:]),
    )
    for name, peer, paths, cpu_batches, batches, layouts in plans:
        if name not in args.models:
            continue
        fitted, paths = model(name), paths if ON_CPU else 65536
        yield _ours(fitted, paths)
        if fitted.backend() != "float32":
            yield _ours(fitted, paths if ON_CPU else 8192, "float32")
        batches = batches if torch_device() == "cuda" else cpu_batches
        yield from _pytorch(fitted, peer, args.batches or batches, peer.LAYOUTS if args.all_layouts else layouts)


def baselines(args):
    """The classical models; and `garch` beside `arch`, which makes returns alone, one asset at a time."""
    from arch import arch_model

    paths = 512 if ON_CPU else 65536
    for name in ("garch", "bootstrap", "gbm"):
        yield _ours(model(name), paths)
    fitted = model("garch", volumes=False)
    yield _ours(fitted, paths, name="garch, no volumes")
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


def training(args):
    """Updates of `comets` at the published batch size, beside PyTorch."""
    from benchmarks.peers import comets

    fitted = model("comets")
    method, real = replace(fitted.method, batch_size=128), features(fitted, market())
    data, key, count = method.prepare(real), jax.random.key(0), 1 if ON_CPU else 50
    init, steps, _ = programs(method, local_mesh())
    run = init(key, data)
    seconds = timed(lambda: jax.block_until_ready(steps(run.state, run.totals, data, key, 0, count)), 3)
    yield row("comets, training", "jaxsynth", "default", 128, 5 * count, seconds, "updates/s", default=True)

    device, series = torch_device(False), np.nan_to_num(np.concatenate(real.series, -1))
    for layout, compiled in (("conv1d", False), ("channels-last", False), ("channels-last", True)):
        step = comets.training_step(replace(fitted, method=method), series, device, layout, compiled)
        seconds = timed(lambda step=step: [step() for _ in range(count)], 3)
        setting = f"{'compiled' if compiled else 'eager'}, float32, {layout}"
        yield row(
            "comets, training", f"PyTorch ({device})", setting, 128, 5 * count, seconds, "updates/s", dtype="float32"
        )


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
