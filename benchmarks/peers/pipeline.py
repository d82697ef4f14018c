"""What both PyTorch generators share: from features to prices and volumes, and the benchmark's reduction."""

import jax
import numpy as np
import torch

from benchmarks.peers.graphs import replayed


def tensors(tree, device):
    return jax.tree.map(lambda x: torch.tensor(np.array(x), device=device), tree)


class Pipeline:
    """Rolls a generator out block by block.

    It does less than jaxsynth does: it makes no overnight moves, leaves growth in, and reduces each block as it
    comes rather than assembling whole paths.
    """

    def __init__(self, model, generator, device, compiled, graphs=False):
        self.generator, self.device, self.graphs = generator, device, graphs
        self.block, self.day = model.method.block, model.session.bars_per_day
        self.scaling = tensors(model.weights.scaling, device)
        self.start_prices = torch.tensor(model.history.prices.ffill().iloc[-1].to_numpy("f"), device=device)[:, None]
        self.step = torch.compile(self._step, dynamic=False) if compiled else self._step
        self.captured = {}

    def _step(self, carry, totals, slot, *noise):
        carry, x, u = self.generator(carry, slot, *noise)
        slots, (moves, levels, _) = (slot + torch.arange(self.block, device=self.device)) % self.day, self.scaling
        returns = x * moves.size[slots][..., None]
        returns = returns.masked_fill(returns.abs() < moves.still[:, None], 0)
        logs = u * levels.spread[:, None] + levels.centre[slots][..., None]
        volumes = (levels.unit[:, None] * (logs.exp() - 1).clamp(min=0)).round()
        log_prices = totals[0] + returns.cumsum(0)
        sums = totals[1] + (self.start_prices * log_prices.exp()).sum(0), totals[2] + volumes.sum(0)
        return carry, torch.stack([log_prices[-1], *sums]), (slot + self.block) % self.day

    def _start(self, paths):
        totals = torch.zeros(3, len(self.start_prices), paths, device=self.device)
        return self.generator.start(paths), totals, torch.zeros(1, dtype=torch.long, device=self.device)

    def _advanced(self, state, paths):
        return self.step(*state, *self.generator.noise(paths))

    def _by_calls(self, paths, blocks):
        state = self._start(paths)
        for _ in range(blocks):
            state = self._advanced(state, paths)
        return state

    def _by_replays(self, paths, blocks):
        """One graph draws a block's noise, makes the block, and writes the new state over the old."""
        if paths not in self.captured:
            state = self._start(paths)
            advance = replayed(lambda: _overwrite(state, self._advanced(state, paths)), graphs=True)
            advance()  # Capturing moves the state on, so it comes before the state is reset.
            self.captured[paths] = state, advance
        state, advance = self.captured[paths]
        _overwrite(state, self._start(paths))
        for _ in range(blocks):
            advance()
        return state

    @torch.no_grad()
    def run(self, paths, steps):
        """Each path's mean prices and total volumes, and the number of bars made."""
        blocks = -(-steps // self.block)
        _, totals, _ = (self._by_replays if self.graphs else self._by_calls)(paths, blocks)
        prices, volumes = totals[1:].cpu()
        return prices / (blocks * self.block), volumes, blocks * self.block


def _overwrite(state, new):
    jax.tree.map(torch.Tensor.copy_, state, new)
