"""The suites of guided diffusion, the wavelet transform and its GAN, and style transfer."""

import itertools
import os
import time
from functools import partial

import jax
import numpy as np

import jaxsynth as js
from benchmarks.setup import (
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
)
from benchmarks.variants import variants


def _peer_rows(name, layouts, batches, make, count=1, repeats=3, unit="windows/s"):
    """A row for each variant. `make(device, variant)` gives a function that makes a batch of windows, or one step."""
    for variant in variants(torch_device(False), layouts, batches):
        from benchmarks.peers.graphs import run_and_wait

        device = torch_device(False)
        seconds = timed(partial(run_and_wait, make(device, variant), count, device), repeats)
        yield peer_row(name, device, variant, count * variant.batch if unit == "windows/s" else count, seconds, unit)


def diffusion(args):
    """Guided windows of 30 stocks, with the critic of comets-sv."""
    from benchmarks.peers import difftime

    plain, guided, paths = model("difftime"), model("difftime-guided"), 32 if ON_CPU else 4096
    for fitted in (plain, guided):
        seconds = timed(lambda m=fitted: m.map(reduction, paths, steps=2 * WINDOW), 3)
        yield row(fitted.name, "jaxsynth", "default", paths, 2 * paths, seconds, default=True)

    def make(device, variant):
        attention = variant.layout.removesuffix(" attention")
        carry = first_carry(guided)
        return difftime.sampler(guided, carry, device, attention, variant.compiled, variant.batch, variant.graphs)

    layouts = [f"{attention} attention" for attention in difftime.ATTENTIONS]
    yield from _peer_rows(guided.name, layouts, args.batches or ((8, 32) if ON_CPU else (256, 2048)), make)


def cwt(args):
    """A batch of short windows and one long signal, in float32. Every peer gets the same number of scales."""
    os.environ.setdefault("SSQ_PARALLEL", "1")
    import ptwt
    import pywt
    import ssqueezepy
    import torch

    from benchmarks.peers.graphs import run_and_wait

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
            runs["ptwt", device] = partial(run_and_wait, partial(ptwt.cwt, tensor, scales, wavelet), 1, device)
        for (library, setting), run in runs.items():
            time.sleep(0.5)  # The last library's threads go on spinning for a while.
            seconds, default = timed(run, 3 if library == "PyWavelets" else 15), setting == "default"
            name, millions = f"cwt {size} {wavelet[:5]}", x.size * len(scales) / 1e6
            yield row(name, library, setting, x.size // shape[-1], millions, seconds, "M values/s", default=default)


def wavelet_gan(args):
    """Training steps at the default size."""
    from benchmarks.peers import wavelet_gan as peer

    fitted, count, name = model("wavelet-gan", 1), 5 if ON_CPU else 100, "wavelet-gan, training"
    method, (state, run) = fitted.method, training_run(fitted, market(1), count)
    yield row(name, "jaxsynth", "default", method.batch_size, count, timed(run), "steps/s", default=True)
    returns = np.nan_to_num(features(fitted, market(1)).series.returns[:, 0])

    def make(device, variant):
        return peer.training_step(method, state, returns, device, variant.layout, variant.compiled, variant.graphs)

    yield from _peer_rows(name, peer.LAYOUTS, [method.batch_size], make, count, unit="steps/s")


def style(args):
    """Windows of 256 days, through `model.map`."""
    import torch

    from benchmarks.peers import style_transfer as peer
    from benchmarks.peers.graphs import replayed

    fitted, paths = model("style-transfer"), 128 if ON_CPU else 16384
    method = fitted.method
    seconds = timed(lambda: fitted.map(reduction, paths, steps=8 * method.block))
    yield row(fitted.name, "jaxsynth", "default", paths, 8 * paths, seconds, default=True)

    def make(device, variant):
        transfer = peer.Transfer(method, fitted.weights.params.network, device, variant.layout, variant.compiled)
        inputs = torch.randn(3, variant.batch, method.window, device=device)
        return replayed(lambda: transfer(*(part.clone() for part in inputs)).sum(), variant.graphs)

    batches = args.batches or ((32, 128) if ON_CPU else (2048, 16384))
    yield from _peer_rows(fitted.name, peer.LAYOUTS, batches, make, repeats=5)
