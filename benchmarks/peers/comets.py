"""The published CoMeTS-GAN in PyTorch."""

import itertools

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from benchmarks.peers.graphs import replayed
from benchmarks.peers.pipeline import tensors
from jaxsynth.models.comets.method import Past
from jaxsynth.models.nn.layers import TimeEmbedding

LAYOUTS = ("conv1d", "channels-last", "matmul")
"""conv1d is how the authors wrote it. channels-last suits oneDNN and cuDNN, and matmul is jaxsynth's form."""


def leaky(x):
    return functional.leaky_relu(x, 0.2)


def time_table(method, params, device):
    """The time embedding of every slot."""
    slots = torch.arange(method.layout.bars_per_day).numpy()
    return tensors(TimeEmbedding(method.layout, 1).apply({"params": params["time"]}, slots)[:, 0], device)


class Generator(nn.Module):
    def __init__(self, model, past, device, dtype, layout):
        """`past` is from the method's `start`."""
        super().__init__()
        params = model.weights.params.generator
        self.layout, self.dtype, self.device = layout, dtype, device
        self.assets, self.day, self.dropout = (len(model.symbols), model.session.bars_per_day, model.method.dropout)
        self.past, self.time = tensors(past.bars, device).to(dtype), time_table(model.method, params, device)
        self.drift = tensors(model.weights.params.drift, device)[:, None]
        w = tensors(params, device)
        self.blocks = nn.ModuleList(nn.ParameterList(self._arranged(w[f"block{k}"])) for k in range(7))
        self.kernel, self.bias = nn.Parameter(w["kernel"]), nn.Parameter(w["bias"])
        self.to(dtype).eval()

    def _arranged(self, w):
        if self.layout == "matmul":
            return [
                torch.cat([*w["first"], w["skip"]], 1),
                torch.cat([*w["second"]], 1),
                w["noise"].flatten(),
                w["bias"],
            ]
        kernels = [
            torch.cat([w["first"], w["noise"][:2, None]], 1),
            w["second"],
            torch.cat([w["skip"], w["noise"][2:]])[None],
        ]
        kernels = [kernel.permute(2, 1, 0).contiguous() for kernel in kernels]
        if self.layout == "channels-last":
            kernels = [kernel[:, :, None].contiguous(memory_format=torch.channels_last) for kernel in kernels]
        return [*kernels, *w["bias"].clone()]

    def _drop(self, x):
        return functional.dropout(leaky(x), self.dropout, self.training)

    def _convolutions(self, x, z):
        x, z = x.transpose(1, 2), z[:, None]
        if self.layout == "channels-last":
            x, z = x[:, :, None], z[:, :, None].contiguous(memory_format=torch.channels_last)

        def convolve(x, kernel, bias, delay):
            x = functional.pad(x, (delay * (kernel.shape[-1] - 1), 0))
            if x.ndim == 3:
                return functional.conv1d(x, kernel, bias, dilation=delay)
            return functional.conv2d(x, kernel, bias, dilation=(1, delay))

        for k, (first, second, skip, *bias) in enumerate(self.blocks):
            x = torch.cat([x, z], 1)
            main = self._drop(convolve(self._drop(convolve(x, first, bias[0], 2**k)), second, bias[1], 2**k))
            x = leaky(main + convolve(x, skip, bias[2], 1))
        return x.flatten(2).transpose(1, 2)

    def _products(self, x, z):
        for k, (first, second, noise, bias) in enumerate(self.blocks):

            def delayed(y, k=k):
                return functional.pad(y, (0, 0, 2**k, 0))[:, : y.shape[1]]

            before, now, skip = (x @ first + z[..., None] * noise).chunk(3, -1)
            before, now = (self._drop(delayed(before) + now + bias[0]) @ second).chunk(2, -1)
            x = leaky(self._drop(delayed(before) + now + bias[1]) + skip + bias[2])
        return x

    def future(self, past, z, slots):
        """From (path, time, channel) to the same."""
        z = (z + self.time[slots]).to(self.dtype)
        y = self.kernel @ (self._products if self.layout == "matmul" else self._convolutions)(past, z) + self.bias
        return torch.cat([y[..., : self.assets], y[..., self.assets :].tanh()], -1)

    def start(self, paths):
        return self.past.repeat(paths, 1, 1)

    def noise(self, paths):
        return (torch.randn(paths, len(self.past), device=self.device),)

    def forward(self, past, slot, z):
        future = self.future(past, z, (slot + torch.arange(-past.shape[1], 0, device=self.device)) % self.day)
        x, u = future.float().permute(1, 2, 0).chunk(2, 1)
        return torch.cat([past[:, future.shape[1] :], future], 1), x - self.drift, u


class Critic(nn.Module):
    def __init__(self, channels, length):
        super().__init__()
        layers = []
        for index, inputs in enumerate((channels + 1, 16, 16)):
            layers += [spectral_norm(nn.Conv1d(inputs, 16, 3, padding=1)), nn.LeakyReLU(0.2), nn.Dropout(0.2)]
            layers += [nn.MaxPool1d(2) if index < 2 else nn.Flatten()]
        for inputs, outputs in itertools.pairwise((16 * (length // 4), 1024, 512, 256)):
            layers += [spectral_norm(nn.Linear(inputs, outputs)), nn.LeakyReLU(0.2), nn.Dropout(0.2)]
        self.realism = nn.Sequential(*layers, spectral_norm(nn.Linear(256, 1)))
        self.correlation = spectral_norm(nn.Linear(channels * (channels - 1) // 2, 1))
        rows, columns = torch.triu_indices(channels, channels, 1)
        self.register_buffer("pairs", rows * channels + columns)

    def forward(self, past, future, time):
        x = torch.cat([torch.cat([past, future], 1), time[..., None]], -1)
        unit = functional.normalize(future - future.mean(1, keepdim=True), dim=1)
        return self.realism(x.transpose(1, 2)) + self.correlation(
            (unit.mT @ unit).flatten(1).index_select(1, self.pairs)
        )


def training_step(model, series, device, layout, compiled, graphs=False):
    """A function that makes one critic update and four generator updates, and does not wait for them."""
    method, series = model.method, tensors(series, device)
    length = method.past + method.future
    generator = Generator(model, Past(series[: method.past].cpu()), device, torch.float32, layout).train()
    critic = Critic(series.shape[1], length).to(device)
    optimisers = [
        torch.optim.RMSprop(network.parameters(), rate, capturable=graphs)
        for network, rate in ((critic, method.critic_rate), (generator, method.generator_rate))
    ]
    make, score = (torch.compile(f, dynamic=False) if compiled else f for f in (generator.future, critic))

    def step():
        for update in range(5):
            rows = torch.randint(len(series) - length, (method.batch_size, 1), device=device) + torch.arange(
                length, device=device
            )
            past, real = series[rows].split([method.past, method.future], 1)
            slots, z = rows % generator.day, torch.randn(method.batch_size, method.past, device=device)
            with torch.set_grad_enabled(update > 0):
                fake = make(past, z, slots[:, : method.past])
            critic.requires_grad_(update == 0)
            if update == 0:
                scores = score(past.repeat(2, 1, 1), torch.cat([real, fake]), generator.time[slots].repeat(2, 1))
                loss = scores[len(real) :].mean() - scores[: len(real)].mean()
            else:
                loss = -score(past, fake, generator.time[slots]).mean()
            optimiser = optimisers[update > 0]
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

    return replayed(step, graphs)
