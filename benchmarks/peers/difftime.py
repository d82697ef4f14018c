"""Guided sampling in PyTorch: the default denoiser, and the critic of comets-sv.

It does less than jaxsynth does. Its critic sees one fixed forecast, not one for each patch, and it makes no prices.
"""

import jax
import numpy as np
import torch
from torch.nn import functional

from benchmarks.peers.graphs import replayed
from benchmarks.peers.pipeline import tensors
from jaxsynth import diffusion
from jaxsynth.models.difftime.colour import cosines
from jaxsynth.models.difftime.denoiser import level_table, position_table
from jaxsynth.models.nn.layers import TimeEmbedding

ATTENTIONS = ("fused", "matmul")


def linear(p, x):
    return functional.linear(x, p["kernel"], p["bias"][:, 0])


class Denoiser:
    """Windows are (path, series, time, asset). What depends on the level or the clock alone is worked out once."""

    def __init__(self, method, params, condition, device, attention):
        self.p, self.method, self.attention = tensors(params, device), method, attention
        steps = functional.silu(linear(self.p["level0"], tensors(level_table().T, device)))
        steps = functional.silu(linear(self.p["level1"], steps))
        clock = TimeEmbedding(method.layout, 16).apply({"params": params["clock"]}, condition.slots[:: method.patch])
        side = {
            "position": tensors(position_table(len(clock)).T[:, None], device),
            "token": self.p["token"][:, 0, :, 0].T,
            "clock": tensors(clock, device),
            "summary": tensors(np.asarray(condition.summary).T[:, None], device),
        }
        self.layers = [self.p[f"layer{index}"] for index in range(method.layers)]
        self.steps = torch.stack([linear(p["level"], steps) for p in self.layers], 1)
        self.bar = linear(self.p["bar"]["Linear_0"], steps)
        self.sides = [
            torch.cat(
                [sum(linear(p[f"{half}_{name}"], z) for name, z in side.items()) for half in ("gate", "filter")], -1
            )
            for p in self.layers
        ]
        for p in self.layers:
            p["both"], p["split"] = self._joined(p, "gate", "filter"), self._joined(p, "residual", "skip")
            for part in ("time", "tokens"):
                p[part]["all"] = self._joined(p[part], "query", "key", "value")
        self.p["outputs"] = self._joined(self.p, "output", "own", "squashed", "market")

    @staticmethod
    def _joined(p, *names):
        return {part: torch.cat([p[name][part] for name in names]) for part in ("kernel", "bias")}

    def _transformer(self, p, x):
        """Along the last axis but one."""
        tokens, width = x.shape[-2:]
        q, k, v = (
            linear(p["all"], x)
            .view(-1, tokens, 3, self.method.heads, width // self.method.heads)
            .permute(2, 0, 3, 1, 4)
        )
        if self.attention == "fused":
            seen = functional.scaled_dot_product_attention(q, k, v)
        else:
            seen = (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v

        def norm(name, z):
            return functional.layer_norm(z, (width,), p[name]["scale"][:, 0], p[name]["bias"][:, 0])

        x = norm("first_norm", x + linear(p["join"], seen.transpose(1, 2).reshape(x.shape)))
        return norm("second_norm", x + linear(p["down"], functional.gelu(linear(p["up"], x), approximate="tanh")))

    def __call__(self, x, steps, bar):
        """`steps` and `bar` are one level's rows of those tables."""
        paths, series, _, assets = x.shape
        values = x.view(paths, series, -1, self.method.patch, assets).permute(0, 2, 4, 1, 3).flatten(3)
        squashed = values * (1 + values**2).rsqrt()
        hidden, skips = linear(self.p["input"], torch.cat([values, values * squashed], -1)).relu(), 0
        for p, step, side in zip(self.layers, steps, self.sides, strict=True):
            y = self._transformer(p["time"], (hidden + step).transpose(1, 2)).transpose(1, 2)
            gate, signal = (linear(p["both"], self._transformer(p["tokens"], y)) + side).chunk(2, -1)
            residual, skip = linear(p["split"], gate.sigmoid() * signal.tanh()).chunk(2, -1)
            hidden, skips = (hidden + residual) * 0.5**0.5, skips + skip
        hidden = linear(self.p["skip"], skips * len(self.layers) ** -0.5).relu()
        offset, own, bounded, market = linear(self.p["outputs"], hidden).chunk(4, -1)
        output = offset + own * values + bounded * squashed + market * values.mean(2, keepdim=True)
        output = output.unflatten(3, (series, -1)).permute(0, 3, 1, 4, 2).reshape(x.shape)

        squashed = x * (1 + x**2).rsqrt()
        size = x * squashed - 0.5
        terms = [t for group in (x, size, squashed**2 - 0.35, size.mean(3, keepdim=True)) for t in group.split(1, 1)]
        weights = bar.view(len(terms), 2, series, 1, 1)
        offset, gain = (sum(w[half] * term for w, term in zip(weights, terms, strict=True)) for half in range(2))
        return output + offset + gain * squashed


class Critic:
    def __init__(self, layout, params, slot, device):
        self.p = tensors(params, device)
        self.time = tensors(TimeEmbedding(layout, 32).apply({"params": params["time"]}, np.array(slot)), device)

    def __call__(self, bars):
        """Bars are (path, series, time, asset)."""

        def dense(index, x):
            return x @ self.p[f"Dense_{index}"]["kernel"] + self.p[f"Dense_{index}"]["bias"]

        def strided(index, x):
            return dense(index, x.reshape(*x.shape[:2], -1, 4 * x.shape[-1]))

        x, u = bars.mT.unbind(1)
        own = torch.stack([x * (1 + x**2 / 9).rsqrt(), (x**2 + 0.3).log(), u], -1)
        fine = strided(0, own) + strided(1, own.mean(1, keepdim=True)) + self.p["embedding"][:, 0] + 0.1 * self.time
        fine = functional.leaky_relu(fine, 0.2)
        pooled = torch.cat([fine.mean(2), functional.leaky_relu(strided(2, fine), 0.2).mean(2)], -1)
        score = dense(3, functional.leaky_relu(dense(4, pooled), 0.2)).mean((1, 2))
        channels = bars.mT.flatten(1, 2)
        channels = channels - channels.mean(-1, keepdim=True)
        channels = channels * ((channels**2).mean(-1, keepdim=True) + 1e-3).rsqrt()
        head = (channels @ channels.mT / channels.shape[-1] * self.p["correlation"].triu(1)).sum((1, 2))
        return 4 * score + head / channels.shape[1] ** 0.5


def sampler(model, carry, device, attention, compiled, paths, graphs=False):
    """A function that makes one guided window for each path, and does not wait for them."""
    method, params = model.method, model.weights.params
    slots = np.arange(method.window)[:, None]
    condition = method.outlook(params, jax.tree.map(lambda x: x[..., None], carry.own), slots)[1]
    denoiser = Denoiser(method, params.denoiser, condition, device, attention)
    critic = Critic(method.layout, params.guide.gan.critic["params"], 0, device)
    (axes, spread), basis = (
        tensors(params.colour, device),
        tensors(cosines(method.window), device),
    )
    mixing, weight = (axes[0] * spread[0, 0]) @ axes[0].T, float(params.guide.weight * params.guide.unit)
    levels, table = diffusion.coefficients(diffusion.schedule(), method.sampler, method.sampling_steps)
    levels, table = levels.tolist(), tensors(table.astype("f"), device)

    def coloured(x):
        return torch.stack([x[:, 0] @ mixing, basis.T @ ((basis @ x[:, 1] @ axes[1]) * spread[1]) @ axes[1].T], 1)

    def scored(x, row, steps, bar):
        clean = row[0] * x - row[1] * denoiser(x, steps, bar)
        return weight * critic(coloured(clean)[:, :, method.window % 16 :]).sum(), clean

    def update(x, clean, gradient, row, noise):
        push = row[1] * gradient
        push = push * (push**2).mean((1, 2, 3), keepdim=True).clamp(min=1).rsqrt()
        return row[2] * (clean + row[1] / row[0] * push) + row[3] * x + row[4] * noise

    if compiled:
        scored, update = (torch.compile(f, dynamic=False) for f in (scored, update))

    def run():
        x = torch.randn(paths, 2, method.window, method.layout.assets, device=device)
        for level, row in zip(levels, table, strict=True):
            score, clean = scored(x.requires_grad_(), row, denoiser.steps[level], denoiser.bar[level])
            gradient = torch.autograd.grad(score, x)[0]
            x = update(x.detach(), clean.detach(), gradient, row, torch.randn_like(x))
        return coloured(x).mean(2)

    return replayed(run, graphs)
