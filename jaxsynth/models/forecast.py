"""From the memory to the next patch's expected volatility, volume and correlation, by quasi-likelihood."""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from jaxsynth.market.features import Block
from jaxsynth.models.memory import Memory
from jaxsynth.models.protocol import Layout

MOST_PERSISTENCE = 0.995
FLOOR = 0.05
REACH = 1.5
"""The most that the bounded part of a forecast can add to it."""

_MOST_ROWS = 250_000


class Outlook(NamedTuple):
    size: Float[Array, "asset path"]
    """The log of the expected absolute return."""
    volume: Float[Array, "asset path"] | None
    stress: Float[Array, " path"]
    """The log of the factor by which the market's share of each move is raised."""


def levels(memory: Memory) -> Float[Array, "series scale asset path"]:
    return jnp.stack([x for x in (jnp.log(memory.size + FLOOR), memory.volume) if x is not None])


def signals(memory: Memory, level: Float[Array, "series scale asset path"]) -> Float[Array, "signal asset path"]:
    """Recent signed moves, for the leverage effect; then volume's trends between neighbouring time scales."""
    moves = memory.signed / (memory.size[len(memory.size) // 2] + FLOOR)
    return jnp.concatenate([moves, *(level[1:, :-1] - level[1:, 1:])])


def togetherness(memory: Memory) -> Float[Array, "scale path"]:
    """How large the market's moves are, beside those of its assets."""
    return jnp.log((memory.common[:, 0] + FLOOR) / (memory.size.mean(1) + FLOOR))


def phases(slots: Int[Array, " path"], bars_per_day: int) -> Float[Array, "3 path"]:
    """The time of day as the forecast sees it: always, the first minutes, and the morning."""
    elapsed = slots / bars_per_day
    return jnp.stack([jnp.ones_like(elapsed), jnp.exp(-40 * elapsed), jnp.exp(-6 * elapsed)])


def _dot(a: Float[Array, "#series term #asset #path"], b: Float[Array, "#series term asset path"]) -> Array:
    """A sum over few terms, written out so that it fuses into one loop."""
    return sum((a[:, term] * b[:, term] for term in range(1, a.shape[1])), a[:, 0] * b[:, 0])


class Forecast(nn.Module):
    """A contraction plus a bounded term, so that a rollout forgets where it started and cannot diverge.

    The market's level, and each asset's distance from it, are each a weighted mean over the time scales,
    with positive weights that sum to less than 1. The signals pass through tanh, and cannot sustain
    themselves: signed moves have no mean, and volume informs volatility but not the other way round.
    """

    layout: Layout
    time_scales: tuple[float, ...]
    """The memory's, in patches."""
    most_persistence: float = MOST_PERSISTENCE

    @nn.compact
    def __call__(self, memory: Memory, slots: Int[Array, " #path"]) -> Outlook:
        def zeros(name: str, *shape: int) -> Array:
            return self.param(name, nn.initializers.zeros, shape)

        def typical(name: str, value: Any) -> Array:
            return self.variable("typical", name, value).value

        level = levels(memory)
        level -= typical("level", lambda: level.mean(-1, keepdims=True))
        series, scales, assets, _ = level.shape
        signal = signals(memory, level)
        signal *= typical("signal", lambda: 1 / (signal.std((1, 2), keepdims=True) + 0.01))
        together = togetherness(memory)
        together -= typical("together", lambda: together.mean(-1, keepdims=True))
        market_level, market_signal = level.mean(2), signal.mean(1)

        phase = phases(slots, self.layout.bars_per_day)
        mixture = zeros("mixture", 2, series, scales, 1)
        shares = nn.softmax(4 * mixture + 4 * zeros("mixture_by_time", 2, series, scales, 2) @ phase[1:], 2)
        # A level is forgotten in about lag / (1 - persistence) patches, which must not exceed what was observed.
        lag = (nn.softmax(4 * mixture, 2) * np.array(self.time_scales, np.float32)[:, None]).sum(2, keepdims=True)
        persistence = self.most_persistence * nn.sigmoid(3 + 4 * zeros("persistence", 2, series, 1, 1))
        persistence /= 1 + lag / typical("patches", lambda: jnp.float32(1))
        market = persistence[0] * (shares[0] * market_level).sum(1, keepdims=True)
        loading = zeros("loading", series, assets, 1)
        own_shares = shares[1][:, :, None] * jnp.exp(zeros("mixture_by_asset", series, scales, assets, 1))
        own = persistence[1] * _dot(own_shares / own_shares.sum(1, keepdims=True), level - market_level[:, :, None])
        own += loading * market
        own -= own.mean(1, keepdims=True)

        allowed = (np.arange(series)[:, None] == 0) | (np.arange(len(signal)) < len(memory.signed))
        allowed |= not self.layout.priced  # Plain values may well follow their own trends.
        by_time = allowed[..., None] * (zeros("signal", 2, series, len(signal), len(phase)) @ phase)
        bounded = _dot(by_time[0][:, :, None], signal[None]) + (by_time[1] * market_signal).sum(1, keepdims=True)
        expected = zeros("bias", series, assets, 1) + market + own + REACH * jnp.tanh(0.1 * bounded / REACH)

        drivers = jnp.concatenate([0.1 * market_signal, market_level[0], together])
        stress = zeros("stress", len(drivers)) @ drivers + zeros("stress_by_time", len(phase)) @ phase
        return Outlook(expected[0], expected[1] if series > 1 else None, jnp.tanh(stress))


def residuals(patches: Block, outlook: Outlook) -> Block:
    """What the forecast leaves for the generator to explain."""
    returns = jnp.where(jnp.isnan(patches.returns), jnp.nan, jnp.nan_to_num(patches.returns) * jnp.exp(-outlook.size))
    if patches.volumes is None or outlook.volume is None:
        return Block(returns, None)
    return Block(returns, patches.volumes - outlook.volume)


def fit_forecast(
    forecast: Forecast, memory: Memory, patches: Block, slots: Int[Array, " path"], observed: int
) -> PyTree:
    """The forecast's variables, from real bars and the memory before them. The data is `observed` patches long."""
    # Plain values can be so predictable that the optimiser, not the amount of data, limits the fit.
    effort = 1 if forecast.layout.priced else 10
    count = min(len(slots), max(_MOST_ROWS // effort // forecast.layout.assets, 500))
    rows = np.sort(np.random.default_rng(0).permutation(len(slots))[:count])
    return _fit(forecast, 300 * effort, memory, patches, slots, rows, np.float32(observed))


@partial(jax.jit, static_argnums=(0, 1))
def _fit(
    forecast: Forecast, steps: int, memory: Memory, patches: Block, slots: Array, rows: Array, observed: Array
) -> PyTree:
    memory, patches, slots = jax.tree.map(lambda x: x[..., rows], (memory, patches, slots))
    variables: Any = forecast.init(jax.random.key(0), memory, slots)
    variables["typical"]["patches"] = observed

    def mean_and_share(x: Array) -> tuple[Array, Array]:
        return jnp.nan_to_num(jnp.nanmean(x, 0)), jnp.isfinite(x).mean(0)

    size, share = mean_and_share(jnp.abs(patches.returns))
    # The market's absolute return, with volatility taken out by the recent average.
    steadied = patches.returns / (memory.size[2] + FLOOR)
    common, common_share = mean_and_share(jnp.abs(jnp.nanmean(steadied, 1)))
    overall, _ = mean_and_share(jnp.nanmean(jnp.abs(steadied), 1))
    explained = jnp.minimum((common.sum() / overall.sum()) ** 2, 1)
    assets, bars = len(size), len(patches.returns)

    def loss(params: PyTree) -> Array:
        outlook: Any = forecast.apply({**variables, "params": params}, memory, slots)
        # Each term is about a log-likelihood, which sets how much the priors below count.
        ratio = size * jnp.exp(-outlook.size)
        total = (
            1.5
            * bars**0.7
            * (share * (jnp.where(ratio > 8, 8 + 8 * jnp.log(jnp.maximum(ratio, 8) / 8), ratio) + outlook.size)).sum()
        )
        if patches.volumes is not None:
            volume, weight = mean_and_share(patches.volumes)
            errors = (weight * (volume - outlook.volume) ** 2).sum()
            total += weight.sum() / 2 * jnp.log(errors + 1e-9)
        boost = jnp.exp(2 * outlook.stress)
        expected = jnp.sqrt(explained * boost / (1 + (boost - 1) * explained))
        total += 4 * bars * (common_share * overall * (common / (overall + 1e-6) / expected + jnp.log(expected))).sum()
        # Assets move together, so a row says less about a shared weight than about an asset's own.
        shared = 1 + 0.2 * (assets - 1)
        # A signal has more to say about a whole day's stress than about that of one bar in a patch of minutes.
        for name, spread in {**_PRIORS, "stress": 1.2 / bars**0.5}.items():
            total += (
                (1 if name in ("mixture_by_asset", "loading") else shared) * ((params[name] / spread) ** 2).sum() / 2
            )
        return total / size.size

    optimiser = optax.adam(optax.cosine_decay_schedule(0.04, steps), 0.9, 0.99)

    def step(_: Array, state: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        updates, optimiser_state = optimiser.update(jax.grad(loss)(state[0]), state[1])
        return optax.apply_updates(state[0], updates), optimiser_state

    params = lax.fori_loop(0, steps, step, (variables["params"], optimiser.init(variables["params"])))[0]
    return {**variables, "params": params}


_PRIORS = {
    "persistence": 0.3,
    "mixture": 0.3,
    "loading": 0.1,
    "mixture_by_time": 0.3,
    "mixture_by_asset": 0.5,
    "signal": 0.15,
    "stress_by_time": 0.3,
}
