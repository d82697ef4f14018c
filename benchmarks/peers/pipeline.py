"""What both PyTorch generators share: from features to prices and volumes, and the benchmark's reduction."""

import jax
import numpy as np
import torch


def tensors(tree, device):
    return jax.tree.map(lambda x: torch.tensor(np.array(x), device=device), tree)


class Pipeline:
    """Rolls a generator out block by block.

    It does less than jaxsynth does: it makes no overnight moves, and it reduces each block as it comes
    rather than assembling whole paths.
    """

    def __init__(self, model, generator, device, compiled):
        self.generator, self.device = generator, device
        self.block, self.day = model.method.block, model.session.bars_per_day
        self.scaling = tensors(model.weights.scaling, device)
        self.start_prices = torch.tensor(model.history.prices.ffill().iloc[-1].to_numpy("f"), device=device)[:, None]
        options = {"triton.cudagraphs": True} if device == "cuda" else {}
        self.step = torch.compile(self._step, dynamic=False, options=options) if compiled else self._step
        self.graphs = compiled and device == "cuda"

    def _step(self, carry, totals, slot, *noise):
        carry, x, u = self.generator(carry, slot, *noise)
        slots, s = (slot + torch.arange(self.block, device=self.device)) % self.day, self.scaling
        returns = x * s.scale[slots][..., None]
        returns = torch.where(returns.abs() < s.still[:, None], 0, returns)
        volumes = (
            s.unit[:, None] * ((u * s.spread[:, None] + s.centre[slots][..., None]).exp() - 1).clamp(min=0)
        ).round()
        log_prices = totals[0] + returns.cumsum(0)
        sums = totals[1] + (self.start_prices * log_prices.exp()).sum(0), totals[2] + volumes.sum(0)
        return carry, torch.stack([log_prices[-1], *sums]), (slot + self.block) % self.day

    @torch.no_grad()
    def run(self, paths, steps):
        """Each path's mean prices and total volumes, and the number of bars made."""
        state = self.generator.start(paths), torch.zeros(3, len(self.start_prices), paths, device=self.device)
        state = (*state, torch.zeros(1, dtype=torch.long, device=self.device))
        blocks = -(-steps // self.block)
        for _ in range(blocks):
            state = self.step(*state, *self.generator.noise(paths))
            if self.graphs:  # A replay overwrites the outputs of the one before.
                state = jax.tree.map(torch.clone, state)
        return state[1][1].cpu() / (blocks * self.block), state[1][2].cpu(), blocks * self.block
