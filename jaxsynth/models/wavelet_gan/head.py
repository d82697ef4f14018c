"""What turns a point estimate into a generator: a head that says how widely the coming returns spread."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxsynth.market.features import Block
from jaxsynth.models.nn.layers import Linear, mix
from jaxsynth.models.wavelet_gan.networks import Estimate
from jaxsynth.noise import Noise
from jaxsynth.stats.correlation import mixing, pairwise


class Spread(NamedTuple):
    """Relative to the forecast of volatility."""

    size: Float[Array, "time *batch"]
    """The log of each return's expected size."""
    shared: Float[Array, "*batch"]
    """The standard deviation of a shock to the log volatility of all the returns."""
    own: Float[Array, "*batch"]
    """And of each one's own shock."""


class Joint(NamedTuple):
    """How assets move together, and how volumes follow returns."""

    returns: Float[Array, "asset asset"]
    """The mixing of their shocks."""
    slopes: Float[Array, " 2"] | None = None
    """Of volume, on a bar's size and on its patch's."""
    volumes: Float[Array, "asset asset"] | None = None
    """The mixing of what that leaves."""


class SpreadHead(nn.Module):
    """From the energy in the generator's features and in the latest bars. It is bounded, so rollouts are too."""

    horizon: int

    @nn.compact
    def __call__(self, estimate: Estimate, x: Float[Array, "candle batch"], size: Float[Array, " batch"]) -> Spread:
        energy = (estimate.hidden[:, -2 * self.horizon :] ** 2).mean(1)
        recent = jnp.stack([estimate.scale, *(jnp.abs(x[-bars:]).mean(0) for bars in (1, 2, 4, 8, 16, 64))])
        features = jnp.concatenate([jnp.log(energy + 0.1) / 2, jnp.log(recent * jnp.exp(-size) + 0.2), size[None] / 2])
        hidden = jnp.concatenate([features, nn.silu(Linear(16)(features))])
        level, slope, shared, own = jnp.tanh(0.2 * Linear(4, zero=True)(hidden))
        fading = np.exp(-np.arange(self.horizon, dtype=np.float32) / 4)[:, None]
        return Spread(0.5 * level + slope * (fading - fading.mean()), 0.3 * jnp.exp(shared), 0.3 * jnp.exp(own))


def shocks(spread: Spread, z: Array, shared: Array, own: Array) -> Float[Array, "*draw time batch"]:
    """Returns relative to their forecast size, from standard normals. They have no mean, whatever the weights."""
    log_size = spread.size + spread.shared * shared + spread.own * own - (spread.shared**2 + spread.own**2) / 2
    return z * jnp.exp(log_size) * (np.pi / 2) ** 0.5


def score(draws: Float[Array, "draw time batch"], real: Float[Array, "time batch"]) -> Float[Array, ""]:
    """The CRPS of each return, of their sum, and of their log mean size. It is least for the true distribution."""
    seen = jnp.isfinite(real)

    def crps(view: PyTree) -> Array:
        x, outcome = view(jnp.where(seen, draws, 0)), view(jnp.nan_to_num(real))
        pairs = sum(jnp.abs(x - jnp.roll(x, shift, 0)).mean() for shift in (1, 2, 3)) / 3
        return jnp.abs(x - outcome).mean() - pairs / 2

    views = lambda x: x, lambda x: x.sum(-2) / len(real) ** 0.5, lambda x: 2 * jnp.log(jnp.abs(x).mean(-2) + 0.05)
    return sum(map(crps, views[1:]), crps(views[0]))


def _activity(returns: Float[Array, "time asset path"]) -> Float[Array, "2 time asset path"]:
    """What volume follows: each bar's size, and the whole patch's."""
    size = jnp.log(jnp.abs(returns) + 0.5)
    return jnp.stack([size, jnp.broadcast_to(size.mean(0), size.shape)])


def fit_joint(left: Block) -> Joint:
    """From real patches relative to their forecasts."""

    def rows(x: np.ndarray) -> np.ndarray:
        return np.asarray(x).swapaxes(1, 2).reshape(-1, x.shape[1])

    assert left.returns is not None
    joint = [mixing(pairwise(rows(np.clip(left.returns, -10, 10))))]
    if left.volumes is not None:
        activity, volumes = np.asarray(_activity(left.returns)), np.asarray(left.volumes)
        seen = np.isfinite(activity.sum(0) + volumes)
        terms = np.stack([*activity[:, seen], np.ones(seen.sum())], 1)
        slopes = np.linalg.lstsq(terms, volumes[seen], rcond=None)[0][:2]
        rest = volumes - np.tensordot(slopes, activity, 1)
        rest = rows(rest - np.nan_to_num(rest).mean(0))
        size = np.sqrt(np.nansum(rest**2, 0) / np.maximum(np.isfinite(rest).sum(0), 1))
        joint += [slopes, size[:, None] * mixing(pairwise(rest))]
    return Joint(*(jnp.asarray(x, jnp.float32) for x in joint))


def drawn_returns(joint: Joint, spread: Spread, noise: Noise) -> Float[Array, "time asset path"]:
    bars, assets = spread.size.shape[:2]
    z, own = (mix(joint.returns, x) for x in noise.normals(0, (assets, bars)))
    return shocks(spread, z, joint.returns @ noise.normals(1, (assets,))[0], own)


def drawn_volumes(joint: Joint, returns: Float[Array, "time asset path"], noise: Noise) -> Array | None:
    if joint.volumes is None or joint.slopes is None:
        return None
    own = mix(joint.volumes, noise.normals(2, returns.shape[1::-1])[0])
    return jnp.tensordot(joint.slopes, _activity(returns), 1) + own
