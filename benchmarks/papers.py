"""The suites of guided diffusion, the wavelet transform and its GAN, and style transfer."""

import itertools
import os
import time

import jax
import numpy as np

import jaxsynth as js
from benchmarks.setup import ON_CPU, WINDOW, features, first_carry, market, model, reduction, row, timed, torch_device
from jaxsynth.engine.train.loop import programs
from jaxsynth.hardware import local_mesh


def _mode(compiled):
    import torch

    torch.compiler.reset()
    return "compiled" if compiled else "eager"


def diffusion(args):
    """Guided windows of 30 stocks, with the critic of comets-sv."""
    from benchmarks.peers import difftime

    plain, paths = model("difftime"), 32 if ON_CPU else 4096
    guided = plain.guided(model("comets-sv"), train=market(), weight=0.05, tune=False)
    for fitted in (plain, guided):
        seconds = timed(lambda m=fitted: m.map(reduction, paths, steps=2 * WINDOW), 3)
        yield row(fitted.name, "jaxsynth", "default", paths, 2 * paths, seconds, default=True)
    device, batches = torch_device(False), args.batches or ((8, 32) if ON_CPU else (256, 2048))
    for compiled, attention, batch in itertools.product((False, True), difftime.ATTENTIONS, batches):
        setting = f"{_mode(compiled)}, float32, {attention} attention"
        run = difftime.sampler(guided, first_carry(guided), device, attention, compiled)
        yield row(guided.name, f"PyTorch ({device})", setting, batch, batch, timed(lambda r=run, b=batch: r(b), 3))


def cwt(args):
    """A batch of short windows and one long signal, in float32. Every peer gets the same number of scales."""
    os.environ.setdefault("SSQ_PARALLEL", "1")
    import ptwt
    import pywt
    import ssqueezepy
    import torch

    rng, device = np.random.default_rng(0), torch_device(False)
    cases = {"80": ((1024, 80), np.arange(1.0, 33)), "100k": ((100_000,), np.geomspace(1, 128, 64))}
    for (size, (shape, scales)), wavelet in itertools.product(cases.items(), ("morl", "cmor1.5-1.0", "morse")):
        x = rng.standard_normal(shape, np.float32)
        tensor, array = torch.tensor(x, device=device), jax.device_put(x)
        # ssqueezepy has its own complex wavelets alone, and wants scales evenly spaced in their logarithm.
        own = ("gmw", {"gamma": 3, "beta": 20}) if wavelet == "morse" else ("morlet", {})
        own, even = (
            ssqueezepy.Wavelet((own[0], {**own[1], "dtype": "float32"})),
            np.geomspace(1, scales[-1], len(scales)),
        )
        runs = {
            ("jaxsynth", "default"): lambda a=array, s=scales, w=wavelet: js.wavelets.cwt(a, s, w)[
                0
            ].block_until_ready(),
            ("ssqueezepy", "cached wavelet"): lambda x=x, w=own, s=even: ssqueezepy.cwt(x, w, s, cache_wavelet=True),
        }
        jitted = jax.jit(lambda x, s=scales, w=wavelet: js.wavelets.cwt(x, s, w)[0])
        runs["jaxsynth", "under jit"] = lambda f=jitted, a=array: f(a).block_until_ready()
        if wavelet != "morse":
            for method in ("conv", "fft"):
                runs["PyWavelets", method] = lambda x=x, s=scales, w=wavelet, m=method: pywt.cwt(x, s, w, method=m)
            runs["ptwt", device] = lambda t=tensor, s=scales, w=wavelet: ptwt.cwt(t, s, w)[0].flatten()[-1].item()
        for (library, setting), run in runs.items():
            time.sleep(0.5)  # The last library's threads go on spinning for a while.
            seconds, default = timed(run, 3 if library == "PyWavelets" else 15), setting == "default"
            name, millions = f"cwt {size} {wavelet[:5]}", x.size * len(scales) / 1e6
            yield row(name, library, setting, x.size // shape[-1], millions, seconds, "M values/s", default=default)


def wavelet_gan(args):
    """Training steps at the default size."""
    from benchmarks.peers import wavelet_gan as peer

    fitted, key, count = model("wavelet-gan", 1), jax.random.key(0), 5 if ON_CPU else 100
    method, real = fitted.method, features(fitted, market(1))
    data, (init, steps, _) = method.prepare(real), programs(method, local_mesh())
    run, name, size = init(key, data), "wavelet-gan, training", method.batch_size
    seconds = timed(lambda: jax.block_until_ready(steps(run.state, run.totals, data, key, 0, count)))
    yield row(name, "jaxsynth", "default", size, count, seconds, "steps/s", default=True)
    device, returns = torch_device(False), np.nan_to_num(real.series.returns[:, 0])
    for compiled, layout in itertools.product((False, True), peer.LAYOUTS):
        setting = f"{_mode(compiled)}, float32, {layout}"
        step = peer.training_step(method, run.state, returns, device, layout, compiled)
        seconds = timed(lambda step=step: [step() for _ in range(count)], 3)
        yield row(name, f"PyTorch ({device})", setting, size, count, seconds, "steps/s")


def style(args):
    """Windows of 256 days, through `model.map`."""
    import torch

    from benchmarks.peers import style_transfer as peer

    daily = js.simulated_market(1, days=1000, bars_per_day=1)
    fitted, paths = (
        js.fit(daily, "style-transfer", content=market(1), steps=20, progress=False),
        128 if ON_CPU else 16384,
    )
    method = fitted.method
    seconds = timed(lambda: fitted.map(reduction, paths, steps=8 * method.block))
    yield row(fitted.name, "jaxsynth", "default", paths, 8 * paths, seconds, default=True)
    device, batches = torch_device(False), args.batches or ((32, 128) if ON_CPU else (2048, 16384))
    for compiled, layout, batch in itertools.product((False, True), peer.LAYOUTS, batches):
        setting = f"{_mode(compiled)}, float32, {layout}"
        transfer = peer.Transfer(method, fitted.weights.params["network"], device, layout, compiled)
        inputs = torch.randn(3, batch, method.window, device=device)
        seconds = timed(lambda t=transfer, x=inputs: t(*(part.clone() for part in x)).sum().item())
        yield row(fitted.name, f"PyTorch ({device})", setting, batch, batch, seconds)
