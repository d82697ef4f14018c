"""A training step of the wavelet GAN in PyTorch. It is spared the spread head and its score."""

import jax
import numpy as np
import torch
from torch.nn import functional

from benchmarks.peers.graphs import replayed
from benchmarks.peers.pipeline import tensors
from jaxsynth.models.wavelet_gan.targets import detrended
from jaxsynth.wavelets import cwt

LAYOUTS = ("contiguous", "channels-last")


class Networks:
    """Batches come first. Batch normalisation always uses the batch's statistics."""

    def __init__(self, method, generator, discriminator, device, layout):
        self.method, self.format = method, torch.channels_last if layout == "channels-last" else torch.contiguous_format

        def weight(x):
            x = x.flatten(0, 1).contiguous(memory_format=self.format) if x.ndim == 5 else x.flatten()
            return x.detach().requires_grad_()

        generator = {name: part for name, part in generator.items() if name != "spread"}
        self.g, self.d = jax.tree.map(weight, tensors((generator, discriminator), device))
        matrix = np.asarray(cwt(np.eye(method.window), boundary="periodic")[0])
        self.transform = tensors(np.stack([matrix.real, matrix.imag]).transpose(2, 0, 1, 3), device).flatten(1)
        self.filter = tensors(detrended(np.eye(method.window, dtype="f")).T, device)

    def images(self, windows):
        made = (windows @ self.transform).view(len(windows), 2 * windows.shape[1], -1, windows.shape[2])
        return made.contiguous(memory_format=self.format)

    def convolve(self, p, x, stride=1, padded=True):
        kernel = p["kernel"]
        padding = (kernel.shape[2] // 2, 4) if padded else 0
        return functional.conv2d(x, kernel, p["bias"], (stride, 1), padding, groups=x.shape[1] // kernel.shape[1])

    def norm(self, p, x):
        return functional.batch_norm(x, None, None, p["norm"]["scale"], p["norm"]["bias"], True)

    def encode(self, p, x, stride=1):
        for block in range(2):
            x = self.convolve(p[f"Convolution_{2 * block}"], x, stride).tanh()
            x = self.norm(p[f"BatchNorm_{block}"], self.convolve(p[f"Convolution_{2 * block + 1}"], x).tanh())
        return x

    def decode(self, p, x):
        for block in range(len(p) // 2):
            x = self.norm(p[f"BatchNorm_{block}"], self.convolve(p[f"Convolution_{block}"], x).tanh())
        return x

    def generate(self, windows, previous):
        """From scaled windows and the scaled previous estimate."""
        g = self.g
        code = self.encode(g["detrend_code"], windows[:, :, None])
        cleaned = (
            windows * self.decode(g["detrend_weights"], code)[:, :, 0]
            + self.decode(g["detrend_offsets"], code)[:, :, 0]
        )
        sets = self.decode(g["prediction_sets"], self.encode(g["encoder_sets"], self.images(cleaned), 2))
        joined = self.norm(
            g["prediction_norm"], sets + self.encode(g["encoder_estimate"], self.images(previous[:, None]), 2)
        )
        estimate = self.decode(
            g["prediction_output"], self.decode(g["prediction_fold"], joined.flatten(1, 2)[:, :, None])
        )
        whole = self.norm(g["trend_norm"], estimate + self.decode(g["trend_decoder"], code))
        return cleaned, estimate[:, 0, 0], whole[:, 0, 0]

    def discriminate(self, window):
        x = self.images(window[:, None])
        for index in range(5):
            x = functional.leaky_relu(self.convolve(self.d[f"Convolution_{index}"], x, padded=False), 0.01)
            x = self.norm(self.d[f"BatchNorm_{index // 2}"], x) if index % 2 else x
        return self.convolve(self.d["Convolution_5"], x, padded=False)[:, 0]


def reweighted(x):
    distance = (x - x.median(-1, keepdim=True).values).abs()
    limit = 1.547 / 0.6745 * distance.median(-1, keepdim=True).values + 1e-12
    return x * limit / distance.maximum(limit)


def training_step(method, state, returns, device, layout, compiled, graphs=False):
    """A function that makes one step, and does not wait for it."""
    nets = Networks(method, state.generator, state.critic["params"], device, layout)
    groups = [jax.tree.leaves(x) for x in (nets.g, nets.d)]
    optimiser = torch.optim.Adam([*groups[0], *groups[1]], 1e-3, fused=True, capturable=graphs)
    examples = tensors(returns, device).unfold(0, method.candles + method.horizon, 1)

    def supervised(bars):
        x = bars[:, : method.candles]
        bars = bars / (x.mean(1) + 1.6449 * x.std(1)).minimum(x.amax(1))[:, None]
        windows = bars[:, : method.candles].unfold(1, method.window, method.window - method.overlap)
        cleaned, real = reweighted(windows) @ nets.filter, reweighted(bars[:, -method.window :])
        made = nets.generate(windows, cleaned[:, -1] + 0.1 * torch.randn_like(real))
        pairs = zip(made, (cleaned, real @ nets.filter, real), strict=True)
        loss = sum(functional.huber_loss(a, b, reduction="sum") for a, b in pairs) * 100 / 3 / len(bars)
        return loss, made[2], real

    # A compiled graph is differentiated once, so the fake is judged twice there; eagerly, one pass serves both.
    judge, frozen = nets.discriminate, Networks(method, {}, {}, device, layout)
    frozen.d, frozen = jax.tree.map(torch.Tensor.detach, nets.d), frozen.discriminate
    if compiled:
        supervised, judge, frozen = (torch.compile(f, dynamic=False) for f in (supervised, judge, frozen))

    def step():
        loss, fake, real = supervised(examples[torch.randint(len(examples), (method.batch_size,), device=device)])
        logits = judge(fake.detach() if compiled else fake)
        caught = (functional.softplus(-judge(real)).mean() + functional.softplus(logits).mean()) / 2
        loss = loss + functional.softplus(-(frozen(fake) if compiled else logits)).mean() / 2
        optimiser.zero_grad()
        caught.backward(inputs=groups[1], retain_graph=not compiled)
        loss.backward(inputs=groups[0])
        optimiser.step()
        return loss.detach()

    return replayed(step, graphs)
