"""The batched style-transfer optimisation in PyTorch. It is spared making the content and choosing the style."""

import math

import torch
from torch.nn import functional

from benchmarks.peers.pipeline import tensors

LAYOUTS = ("conv1d", "channels-last")


class Transfer:
    """Windows are (path, time)."""

    def __init__(self, method, network, device, layout, compiled):
        self.method, self.last = method, layout == "channels-last"
        layers = [tensors(network[f"down_{index}"], device) for index in range(3)]
        self.layers = [(p["kernel"].permute(2, 1, 0).contiguous(), p["bias"]) for p in layers]
        if self.last:
            self.layers = [(k[:, :, None].contiguous(memory_format=torch.channels_last), b) for k, b in self.layers]
        self.schedule = torch.tensor([self._row(step) for step in range(method.transfer_steps)], device=device)
        if compiled:
            self.loss, self.update = (torch.compile(f, dynamic=False) for f in (self.loss, self.update))

    def _row(self, step):
        """Adam's learning rate, its decay and its two bias corrections."""
        decay = self.method.momentum
        rate = self.method.transfer_rate * (1 + math.cos(math.pi * step / self.method.transfer_steps)) / 2
        return [rate, decay, 1 - decay ** (step + 1), 1 - 0.999 ** (step + 1)]

    def encode(self, y):
        x, found = y[:, None, None] if self.last else y[:, None], []
        for (kernel, bias), stride in zip(self.layers, (1, 2, 2), strict=True):
            if self.last:
                x = functional.conv2d(
                    x.contiguous(memory_format=torch.channels_last), kernel, bias, (1, stride), (0, 2)
                )
            else:
                x = functional.conv1d(x, kernel, bias, stride, 2)
            x = functional.leaky_relu(x, 0.2)
            found.append(x.flatten(2))
        return found

    def loss(self, y, deep, grams, sizes):
        features = self.encode(y)
        total = ((features[-1] - deep) ** 2).sum((1, 2)) / sizes[0]
        for x, gram, size in zip(features, grams, sizes[1:], strict=True):
            total = total + self.method.beta / 3 * ((x @ x.mT / x.shape[2] - gram) ** 2).sum((1, 2)) / size
        return total.sum()

    def update(self, y, gradient, first, second, row):
        rate, decay, first_scale, second_scale = row
        first, second = decay * first + (1 - decay) * gradient, 0.999 * second + 0.001 * gradient**2
        return y - rate * (first / first_scale) / ((second / second_scale).sqrt() + 1e-8), first, second

    def __call__(self, y, content, style):
        deep, grams = self.encode(content)[-1], [x @ x.mT / x.shape[2] for x in self.encode(style)]
        sizes = [(x**2).sum((1, 2)) for x in (deep, *grams)]
        first, second = torch.zeros_like(y), torch.zeros_like(y)
        for row in self.schedule:
            y = y.detach().requires_grad_()
            gradient = torch.autograd.grad(self.loss(y, deep, grams, sizes), y)[0]
            y, first, second = self.update(y.detach(), gradient, first, second, row)
        return y
