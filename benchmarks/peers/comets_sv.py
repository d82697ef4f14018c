"""The comets-sv generator in PyTorch. Whatever does not depend on the path is worked out beforehand."""

import jax
import torch
from torch.nn import functional

from benchmarks.peers.pipeline import tensors
from jaxsynth.models.comets_sv import swings
from jaxsynth.models.comets_sv.carry import LARGEST_LEAD, late_weights
from jaxsynth.models.comets_sv.generator import FALL_SPREAD
from jaxsynth.models.comets_sv.texture import MEAN_SIZE
from jaxsynth.models.volatility.forecast import FLOOR, MOST_PERSISTENCE, REACH, phases

LAYOUTS = ("paths-last",)


class Generator:
    def __init__(self, model, carry, device, dtype, layout):
        """`carry` is from the method's `start`, on minutes without thin stocks. `dtype` is that of the products."""
        self.device, self.dtype = device, dtype
        method, params = model.method, model.weights.params
        self.carry = tensors((*carry.memory, carry.late, carry.pressure), device)
        self.rates = tensors(method.forecaster.rates, device)[:, None, None]
        self.coefficients = tensors(method.pack(params).coefficients, device)
        network = self.coefficients.network
        self.network = network._replace(
            **{name: getattr(network, name).to(dtype) for name in ("first", "second", "skip")}
        )
        self.mixing = torch.stack([network.shock_mixing, network.pulse_mixing]).to(dtype)
        self.patch_mixing = torch.stack([self.coefficients.news_mixing, self.coefficients.flow_mixing])
        self.skew = torch.stack([self.coefficients.news_skew, self.coefficients.flow_skew])[:, None, None]
        self.bars, self.assets, day = method.patch, len(model.symbols), model.session.bars_per_day
        self.day, self.days = day, self.bars / day
        self.late, self.kept = tensors((late_weights(self.bars), swings.rates(self.days)), device)
        self.chance = self.days / self.coefficients.measured.swings.days_apart
        self.offsets = torch.arange(self.bars, device=device)
        self.carry_over = self.coefficients.timing.carried * self.coefficients.measured.carry_over.T
        self.temper = torch.stack(self.coefficients.temper[1:])

        self.f, self.typical = (tensors(params.forecast[name], device) for name in ("params", "typical"))
        f, phase = self.f, tensors(phases(jax.numpy.arange(day), day), device)
        lag = ((4 * f["mixture"]).softmax(2) / self.rates[:, 0]).sum(2, keepdim=True)
        persistence = MOST_PERSISTENCE * torch.sigmoid(3 + 4 * f["persistence"]) / (1 + lag / self.typical["patches"])
        shares = (4 * f["mixture"] + 4 * f["mixture_by_time"] @ phase[1:]).softmax(2)
        own = shares[1][:, :, None] * f["mixture_by_asset"].exp()
        signal = f["signal"] @ phase
        signal[:, 1, len(self.carry[2]) :] = 0
        tables = (
            persistence[0] * shares[0],
            persistence[1, :, None] * own / own.sum(1, keepdim=True),
            signal,
            f["stress_by_time"] @ phase,
        )
        self.by_slot = [table.movedim(-1, 0)[..., None].contiguous() for table in tables]

    def start(self, paths):
        return tuple(x[..., None].repeat(1, 1, paths) for x in self.carry)

    def noise(self, paths):
        shapes = (self.assets, self.bars), (self.assets,), (self.bars,), (1,)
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

    def _swung(self, pressure, luck, spell):
        chance, room, draw = self.chance, 1 - pressure[0], torch.special.ndtr(luck)
        storm = (draw < chance) * room * (1 - swings.VARIETY * draw / chance)
        expected = (1 - swings.VARIETY / 2) * chance * (1 - swings.GATHERING_DAYS / swings.FADING_DAYS) * room
        return self.kept * pressure + torch.stack([storm, storm, expected, (1 - self.kept[3] ** 2).sqrt() * spell])

    def _shaped(self, x, u, rough, shared, lasting):
        shape, spread = self.coefficients.shape, self.coefficients.measured.level_spread[:, None]
        size = spread * (x.abs() - MEAN_SIZE)
        own = u - shape.tied * size
        shaped = u + shape.rise * (own - spread).relu() + shape.spike * (own - 2 * spread).relu()
        shaped = shaped - shape.dip * (-own - spread).relu() + shape.signed * spread * x
        earlier = functional.pad((lasting * u + shape.after * size)[:-1], (0, 0, 0, 0, 1, 0))
        change = (rough.exp() - 1) * shaped + (shared.exp() - rough.exp()) * u.mean(1, keepdim=True) + earlier
        return shaped + change - change.mean(0)

    def __call__(self, carry, slot, bar_noise, patch_noise, common_noise, slow_noise):
        (*memory, late, pressure), own, (burst, moods) = carry, self.coefficients, common_noise
        loadings, bursts, timing, slow = own.loadings, own.bursts, own.timing, own.measured.swings
        (size, level, stress), pressure = self._forecast(memory, slot), self._swung(pressure, *slow_noise)
        storm = slow.storm * (pressure[0] - pressure[1] - pressure[2])
        wilder, busier = slow.spell[..., None] * pressure[3]
        stress = stress + slow.stress_slope * (storm[0] + wilder.mean(0))
        mixed = self.patch_mixing @ patch_noise
        news, flow = mixed + self.skew * (mixed.abs() - MEAN_SIZE)

        of_market = torch.stack([2 * stress, moods[0] / 2, news.mean(0), size.mean(0)])
        of_market, of_asset = (
            x * (1 + x**2 / 4).rsqrt() for x in (of_market, torch.stack([size, level, news / 2, flow / 2]))
        )
        times = torch.stack([(-6 * slot / self.day).exp(), (slot / self.day) ** 4])
        of_market = torch.cat([times.expand(2, len(stress)), of_market])
        stress = stress + bursts.stress_to_mood * moods[0] + own.temper.stress @ of_market
        temper = (self.temper[:, :6] @ of_market)[:, None] + torch.tensordot(self.temper[:, 6:], of_asset, 1)
        x, u = self._texture(bar_noise, (stress + bursts.stress_to_burst * burst).exp())
        u = self._shaped(x, u, *temper) * own.measured.roughness[(slot + self.offsets) % self.day][:, None, None]

        size = (size + loadings.volatility_bias + timing.volatility[slot] * loadings.volatility_to_news * news).exp()
        x = x * size * (bursts.volatility_to_burst * burst).exp()[:, None]
        if own.measured.can_fall is not None:
            fall = 1 - (FALL_SPREAD * burst - FALL_SPREAD**2 / 2).exp()
            x = x + own.measured.can_fall[:, None] * own.shape.fall * size * fall[:, None]
        near, whole = ((last[0] - level).clamp(-LARGEST_LEAD, LARGEST_LEAD) for last in (late, memory[1]))
        u = u + torch.tensordot(self.carry_over, torch.stack([near, near.mean(0).expand_as(near), whole]), 1)
        surprise = timing.level[slot] * (loadings.level_to_news * news + loadings.level_to_flow * flow)
        u = u + timing.ramp[:, None, None] * surprise + loadings.level_to_burst * burst[:, None]
        u = u + (level + loadings.level_bias)

        seen = x.abs(), u, x, x.mean(1, keepdim=True).abs()
        memory = (old + self.rates[: len(old)] * (new.mean(0) - old) for old, new in zip(memory, seen, strict=True))
        carry = *memory, torch.tensordot(self.late, u, 1)[None], pressure
        return carry, x * (storm + wilder).exp(), u + (slow.volume_slope[:, None] * storm + busier)
