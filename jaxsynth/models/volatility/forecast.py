"""From the memory to the next patch's expected volatility, volume and correlation, by quasi-likelihood.

For log volatility, and likewise for the level of volumes or plain values, with h[k] the memory at time scale k:

    market   = p  sum_k w[k] mean_i h[k, i]
    own[i]   = q  sum_k v[k, i] (h[k, i] - mean_j h[k, j]) + loading[i] market,   less its mean over assets
    expected = bias + market + own + R tanh(signals / R)

The weights w and v are positive and sum to 1, p and q are below 1, and R is `REACH`.
"""

import itertools
from collections.abc import Callable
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
from jaxsynth.models.volatility.memory import FAST_SCALES, Memory
from jaxsynth.protocol import Layout

MOST_PERSISTENCE = 0.995
FLOOR = 0.05
REACH = 1.5
"""The most that the bounded part of a forecast can add to it."""

MOST_ROWS = 250_000


class Outlook(NamedTuple):
    """A part about a channel that the market lacks is None."""

    size: Float[Array, "asset path"] | None
    """The log of the expected absolute return."""
    level: Float[Array, "asset path"] | None
    """The expected volume or plain value."""
    stress: Float[Array, " path"] | None
    """The log of the factor by which the market's share of each move is raised."""

    def applied(self, left: Block, layout: Layout) -> Block:
        """Bars from their residuals."""
        returns = None if self.size is None or left.returns is None else left.returns * jnp.exp(self.size)
        return layout.block(returns, None if self.level is None or left.levels is None else left.levels + self.level)


Rows = list[Float[Array, "term asset path"]]
"""Arrays that stand end to end along their first axis. Joining them would cost a pass over memory."""


def averages(memory: Memory) -> Rows:
    """What is forecast, as the memory has it at each time scale: log sizes, then levels."""
    sizes = [] if memory.size is None else [jnp.log(memory.size + FLOOR)]
    return sizes + ([] if memory.level is None else [memory.level])


def signed_moves(memory: Memory) -> Rows:
    """Recent returns beside their usual size, for the leverage effect."""
    if memory.size is None or memory.signed is None:
        return []
    return [memory.signed * (1 / (memory.size[len(memory.size) // 2] + FLOOR))]


def trends(levels: Float[Array, "scale *rest"]) -> Float[Array, "gap *rest"]:
    """Between neighbouring time scales."""
    return levels[:-1] - levels[1:]


def phases(slots: Int[Array, " path"], bars_per_day: int) -> Float[Array, "3 path"]:
    """The time of day as the forecast sees it: always, the first minutes, and the morning."""
    elapsed = slots / bars_per_day
    return jnp.stack([jnp.ones_like(elapsed), jnp.exp(-40 * elapsed), jnp.exp(-6 * elapsed)])


def _dot(weights: Float[Array, "term #asset #path"], rows: Rows) -> Float[Array, "asset path"]:
    """A sum over few terms, written out so that it fuses into one loop."""
    terms = [weight * x for weight, x in zip(weights, itertools.chain(*rows), strict=True)]
    return sum(terms[1:], terms[0])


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

        average = averages(memory)
        usual = typical("level", lambda: jnp.stack(average).mean(-1, keepdims=True))
        market_average = jnp.stack([x.mean(1) for x in average]) - usual.mean(2)
        series, scales, assets, _ = usual.shape
        moves = signed_moves(memory)
        signals, market_signals = moves, [x.mean(1) for x in moves]
        if memory.level is not None:
            signals, market_signals = (
                [*moves, trends(memory.level - usual[-1])],
                [*market_signals, trends(market_average[-1])],
            )
        unit = typical("signal", lambda: 1 / (jnp.concatenate(signals).std((1, 2), keepdims=True) + 0.01))
        market_signal = jnp.concatenate(market_signals) * unit[:, 0]

        phase = phases(slots, self.layout.bars_per_day)
        mixture = zeros("mixture", 2, series, scales, 1)
        shares = nn.softmax(4 * mixture + 4 * zeros("mixture_by_time", 2, series, scales, 2) @ phase[1:], 2)
        # A level is forgotten in about lag / (1 - persistence) patches, which must not exceed what was observed.
        lag = (nn.softmax(4 * mixture, 2) * np.array(self.time_scales, np.float32)[:, None]).sum(2, keepdims=True)
        persistence = self.most_persistence * nn.sigmoid(3 + 4 * zeros("persistence", 2, series, 1, 1))
        persistence /= 1 + lag / typical("patches", lambda: jnp.float32(1))
        market = persistence[0] * (shares[0] * market_average).sum(1, keepdims=True)
        loading = zeros("loading", series, assets, 1)
        own_shares = shares[1][:, :, None] * jnp.exp(zeros("mixture_by_asset", series, scales, assets, 1))
        own_shares /= own_shares.sum(1, keepdims=True)
        # Volumes may not follow their own trends. Plain values, which are the first series, may well.
        allowed = (np.arange(series)[:, None] == 0) | (np.arange(len(unit)) < FAST_SCALES)
        own_gain, market_gain = allowed[..., None] * (zeros("signal", 2, series, len(unit), len(phase)) @ phase)
        bias = zeros("bias", series, assets, 1)

        def expected(index: int) -> Float[Array, "asset path"]:
            apart = average[index] - usual[index] - market_average[index][:, None]
            own = persistence[1, index] * _dot(own_shares[index], [apart]) + loading[index] * market[index]
            read = signals if allowed[index].all() else moves
            gains = (own_gain[index][:, None] * unit)[: sum(map(len, read))]
            bounded = _dot(gains, read) + (market_gain[index] * market_signal).sum(0)
            return bias[index] + market[index] + own - own.mean(0) + REACH * jnp.tanh(0.1 * bounded / REACH)

        level = None if memory.level is None else expected(series - 1)
        if memory.size is None or memory.common is None:
            return Outlook(None, level, None)
        # How large the market's moves are, beside those of its assets.
        together = jnp.log((memory.common[:, 0] + FLOOR) / (memory.size.mean(1) + FLOOR))
        together -= typical("together", lambda: together.mean(-1, keepdims=True))
        drivers = jnp.concatenate([0.1 * market_signal, market_average[0], together])
        stress = zeros("stress", len(drivers)) @ drivers + zeros("stress_by_time", len(phase)) @ phase
        return Outlook(expected(0), level, jnp.tanh(stress))


def residuals(patches: Block, outlook: Outlook) -> Block:
    """What the forecast leaves for the generator to explain."""
    returns, volumes, values = patches
    if returns is not None and outlook.size is not None:
        returns = jnp.where(jnp.isnan(returns), jnp.nan, jnp.nan_to_num(returns) * jnp.exp(-outlook.size))
    return Block(
        returns, *(None if x is None or outlook.level is None else x - outlook.level for x in (volumes, values))
    )


def usual_memory(variables: PyTree, layout: Layout) -> Memory:
    """The typical memory of the training data, without a path axis."""
    typical = variables["typical"]
    averages, level = typical["level"][..., 0], typical["level"][-1, ..., 0] if layout.levels else None
    if not layout.returns:
        return Memory(None, level, None, None)
    size = jnp.exp(averages[0])
    common = jnp.exp(typical["together"]) * size.mean(1, keepdims=True)
    return Memory(size - FLOOR, level, jnp.zeros_like(size[:FAST_SCALES]), common - FLOOR)


def shifted(variables: PyTree, change: Float[Array | np.ndarray, "series asset"]) -> PyTree:
    """A forecast's variables, with its intercepts moved."""
    learned = variables["params"]
    return {**variables, "params": {**learned, "bias": learned["bias"] + change[..., None].astype(np.float32)}}


def of_values_alone(variables: dict[str, Any]) -> dict[str, Any]:
    """A forecast of plain values that was saved beside one of made-up returns, without that one and its signals."""
    learned, typical = variables["params"], variables["typical"]
    kept = {name: learned[name][1:] for name in ("bias", "loading", "mixture_by_asset")}
    kept |= {name: learned[name][:, 1:] for name in ("mixture", "mixture_by_time", "persistence")}
    return {
        "params": {**kept, "signal": learned["signal"][:, 1:, FAST_SCALES:]},
        "typical": {
            "level": typical["level"][1:],
            "signal": typical["signal"][FAST_SCALES:],
            "patches": typical["patches"],
        },
    }


def fit_forecast(
    forecast: Forecast, memory: Memory, patches: Block, slots: Int[Array, " path"], observed: int
) -> PyTree:
    """The forecast's variables, from real bars and the memory before them. The data is `observed` patches long."""
    # Plain values can be so predictable that the optimiser, not the amount of data, limits the fit.
    effort = 10 if forecast.layout.values else 1
    count = min(len(slots), max(MOST_ROWS // effort // forecast.layout.assets, 500))
    rows = np.sort(np.random.default_rng(0).permutation(len(slots))[:count])
    return _fit(forecast, 300 * effort, memory, patches, slots, rows, np.float32(observed))


def _mean_and_share(x: Float[Array, "bar *rest"]) -> tuple[Float[Array, "*rest"], Float[Array, "*rest"]]:
    """The mean over a patch, and the share of its bars that were seen."""
    return jnp.nan_to_num(jnp.nanmean(x, 0)), jnp.isfinite(x).mean(0)


def _surprise_at_returns(returns: Float[Array, "bar asset path"], recent: Float[Array, "asset path"]) -> Callable:
    """About the negative log-likelihood of the sizes of these returns, and of the market's, under an outlook."""
    size, share = _mean_and_share(jnp.abs(returns))
    # The market's absolute return, with volatility taken out by the recent average.
    steadied = returns / (recent + FLOOR)
    common, common_share = _mean_and_share(jnp.abs(jnp.nanmean(steadied, 1)))
    overall, _ = _mean_and_share(jnp.nanmean(jnp.abs(steadied), 1))
    explained, bars = jnp.minimum((common.sum() / overall.sum()) ** 2, 1), len(returns)

    def surprise(outlook: Any) -> Float[Array, ""]:
        ratio = size * jnp.exp(-outlook.size)
        softened = jnp.where(ratio > 8, 8 + 8 * jnp.log(jnp.maximum(ratio, 8) / 8), ratio)
        boost = jnp.exp(2 * outlook.stress)
        expected = jnp.sqrt(explained * boost / (1 + (boost - 1) * explained))
        market = common_share * overall * (common / (overall + 1e-6) / expected + jnp.log(expected))
        return 1.5 * bars**0.7 * (share * (softened + outlook.size)).sum() + 4 * bars * market.sum()

    return surprise


def _surprise_at_levels(levels: Float[Array, "bar asset path"]) -> Callable:
    """The same for Gaussian levels of unknown variance."""
    level, weight = _mean_and_share(levels)
    return lambda outlook: weight.sum() / 2 * jnp.log((weight * (level - outlook.level) ** 2).sum() + 1e-9)


@partial(jax.jit, static_argnums=(0, 1))
def _fit(
    forecast: Forecast, steps: int, memory: Memory, patches: Block, slots: Array, rows: Array, observed: Array
) -> PyTree:
    memory, patches, slots = jax.tree.map(lambda x: x[..., rows], (memory, patches, slots))
    variables: Any = forecast.init(jax.random.key(0), memory, slots)
    variables["typical"]["patches"] = observed
    bars, assets, count = jax.tree.leaves(patches)[0].shape
    surprises = [] if patches.levels is None else [_surprise_at_levels(patches.levels)]
    if patches.returns is not None and memory.size is not None:
        surprises.append(_surprise_at_returns(patches.returns, memory.size[2]))
    # A signal has more to say about a whole day's stress than about that of one bar in a patch of minutes.
    spreads = {**_PRIORS, "stress": 1.2 / bars**0.5}
    # Assets move together, so a row says less about a shared weight than about an asset's own.
    strengths = dict.fromkeys(spreads, 1 + 0.2 * (assets - 1)) | {"mixture_by_asset": 1, "loading": 1}

    def loss(learned: PyTree) -> Array:
        outlook = forecast.apply({**variables, "params": learned}, memory, slots)
        priors = (
            strengths[name] * ((x / spreads[name]) ** 2).sum() / 2 for name, x in learned.items() if name in spreads
        )
        return (sum(surprise(outlook) for surprise in surprises) + sum(priors)) / (assets * count)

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
