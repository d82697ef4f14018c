"""The comets-sv generator in PyTorch. Whatever does not depend on the path is worked out beforehand."""

import jax
import torch
from torch.nn import functional

from benchmarks.peers.pipeline import tensors
from jaxsynth.models.comets_sv.generator import MEAN_SIZE
from jaxsynth.models.volatility.forecast import FLOOR, MOST_PERSISTENCE, REACH, phases

LAYOUTS = ("paths-last",)


class Generator:
    def __init__(self, model, memory, device, dtype, layout):
        """`memory` is from the method's `start`. `dtype` is that of the matrix products."""
        self.device, self.dtype = device, dtype
        method, params = model.method, model.weights.params
        self.memory, self.rates = (
            tensors(tuple(memory), device),
            tensors(method.forecaster.rates, device)[:, None, None],
        )
        self.coefficients = tensors(method.pack(params).coefficients, device)
        network = self.coefficients.network
        self.network = network._replace(
            **{name: getattr(network, name).to(dtype) for name in ("first", "second", "skip")}
        )
        self.mixing = torch.stack([network.shock_mixing, network.pulse_mixing]).to(dtype)
        self.patch_mixing = torch.stack([self.coefficients.news_mixing, self.coefficients.flow_mixing])
        self.skew = torch.stack([self.coefficients.news_skew, self.coefficients.flow_skew])[:, None, None]
        self.bars, self.assets, day = method.patch, len(model.symbols), model.session.bars_per_day

        self.f, self.typical = (tensors(params.forecast[name], device) for name in ("params", "typical"))
        f, phase = self.f, tensors(phases(jax.numpy.arange(day), day), device)
        lag = ((4 * f["mixture"]).softmax(2) / self.rates[:, 0]).sum(2, keepdim=True)
        persistence = MOST_PERSISTENCE * torch.sigmoid(3 + 4 * f["persistence"]) / (1 + lag / self.typical["patches"])
        shares = (4 * f["mixture"] + 4 * f["mixture_by_time"] @ phase[1:]).softmax(2)
        own = shares[1][:, :, None] * f["mixture_by_asset"].exp()
        signal = f["signal"] @ phase
        signal[:, 1, len(self.memory[2]) :] = 0
        tables = (
            persistence[0] * shares[0],
            persistence[1, :, None] * own / own.sum(1, keepdim=True),
            signal,
            f["stress_by_time"] @ phase,
        )
        self.by_slot = [table.movedim(-1, 0)[..., None].contiguous() for table in tables]

    def start(self, paths):
        return tuple(x[..., None].repeat(1, 1, paths) for x in self.memory)

    def noise(self, paths):
        shapes = (self.assets, self.bars), (self.assets,), (self.bars,), ()
        return [torch.randn(2, *shape, paths, device=self.device) for shape in shapes]

    def _forecast(self, memory, slot):
        size, volume, signed, common = memory
        market_weights, own_weights, signal_weights, stress_bias = (table[slot][0] for table in self.by_slot)
        level = torch.stack([(size + FLOOR).log(), volume]) - self.typical["level"]
        signal = (
            torch.cat([signed / (size[len(size) // 2] + FLOOR), level[1, :-1] - level[1, 1:]]) * self.typical["signal"]
        )
        together = ((common[:, 0] + FLOOR) / (size.mean(1) + FLOOR)).log() - self.typical["together"]
        market_level, market_signal = level.mean(2), signal.mean(1)
        market = (market_weights * market_level).sum(1, keepdim=True)
        own = (own_weights * (level - market_level[:, :, None])).sum(1) + self.f["loading"] * market
        bounded = (signal_weights[0][:, :, None] * signal).sum(1) + (signal_weights[1] * market_signal).sum(
            1, keepdim=True
        )
        expected = self.f["bias"] + market + own - own.mean(1, keepdim=True) + REACH * (0.1 * bounded / REACH).tanh()
        drivers = torch.cat([0.1 * market_signal, market_level[0], together])
        return *expected, ((self.f["stress"][:, None] * drivers).sum(0) + stress_bias).tanh()

    def _texture(self, z, boost):
        network, gains = self.network, self.network.gains
        shock, pulse = (self.mixing @ z.flatten(2).to(self.dtype)).view(z.shape).transpose(1, 2).float()
        shock = shock + network.beta * ((boost - 1) * shock.mean(1))[:, None]
        shock = shock * (1 + network.explained * (boost**2 - 1)[:, None]).rsqrt()
        size = shock.abs() - MEAN_SIZE
        inputs = torch.cat([size, pulse]).flatten(1).to(self.dtype)
        hidden = (network.first @ inputs).view(-1, *size.shape[1:]) + network.embedding[..., None]
        hidden = functional.leaky_relu(hidden, 0.2).flatten(1).to(self.dtype)
        volatility, level = torch.addmm(network.skip @ inputs, network.second, hidden).view(2, *size.shape)
        volatility = volatility + gains.volatility_to_size * size + gains.volatility_to_pulse * pulse
        level = gains.level_to_network * level + gains.level_to_size * size + gains.level_to_pulse * pulse
        return shock * volatility.exp(), level

    def __call__(self, memory, slot, bar_noise, patch_noise, common_noise, weather_noise):
        own, (size, level, stress), (burst, moods) = self.coefficients, self._forecast(memory, slot), common_noise
        loadings, bursts = own.loadings, own.bursts
        x, u = self._texture(
            bar_noise, (stress + bursts.stress_to_burst * burst + bursts.stress_to_mood * moods[0]).exp()
        )
        mixed = self.patch_mixing @ patch_noise
        news, flow = mixed + self.skew * (mixed.abs() - MEAN_SIZE)
        weather = own.weather * weather_noise[0]
        size = size + weather - own.weather**2 / 2 + loadings.volatility_bias
        size = size + own.volatility_by_time[slot] * loadings.volatility_to_news * news
        level = level + weather + loadings.level_bias
        level = level + own.level_by_time[slot] * (loadings.level_to_news * news + loadings.level_to_flow * flow)
        x = x * size.exp() * (bursts.volatility_to_burst * burst).exp()[:, None]
        u = u + level + loadings.level_to_burst * burst[:, None]
        seen = x.abs(), u, x, x.mean(1, keepdim=True).abs()
        return (
            tuple(old + self.rates[: len(old)] * (new.mean(0) - old) for old, new in zip(memory, seen, strict=True)),
            x,
            u,
        )
