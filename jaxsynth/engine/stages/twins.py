"""Assets that others all but determine: a second share class, an index fund beside its stocks, a cross rate.

A model that gives each asset a volatility of its own pulls such twins apart. So a follower's move becomes

    its regression on the other assets' moves + spread * its own move * a random sign

The second term has the size of the real tracking error, and is uncorrelated with everything.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsynth.noise import ENGINE_STREAM, Noise

_MOST_UNEXPLAINED = 0.1
"""The share of a follower's variance that the other assets may leave."""
_MOST_BARS, _HORIZON = 100_000, 30


class Twins(NamedTuple):
    followers: Float[Array, "follower asset"]
    """Each row has a 1 at its follower."""
    hedges: Float[Array, "follower asset"]
    spread: Float[Array, " follower"]


def fit_twins(returns: Float[np.ndarray, "time asset"]) -> Twins | None:
    """From the later half of the real returns, which has the assets that were listed late too."""
    assets = returns.shape[1]
    x = np.nan_to_num(returns[-max(min(len(returns) // 2, _MOST_BARS), 10 * assets) :]).astype(np.float64)
    x = x[x.any(1)]
    if len(x) < max(3 * assets, 2 * _HORIZON):
        return None
    sizes = np.sqrt((x**2).sum(0)) + 1e-30
    gram = x.T @ x / sizes / sizes[:, None]
    gram[np.diag_indices(assets)] = 1 + 1e-10
    leads = np.ones(assets, bool)
    while True:  # The best explained asset follows the rest, until none is explained well enough.
        precision = np.diag(np.linalg.inv(gram[np.ix_(leads, leads)]))
        if precision.max() * (1 - leads.sum() / len(x)) < 1 / _MOST_UNEXPLAINED:
            break
        leads[np.flatnonzero(leads)[precision.argmax()]] = False
    if leads.all():
        return None
    hedges = np.zeros(((~leads).sum(), assets))
    hedges[:, leads] = np.linalg.solve(gram[np.ix_(leads, leads)], gram[np.ix_(leads, ~leads)]).T
    hedges *= sizes[~leads, None] / sizes
    left = x[:, ~leads] - x @ hedges.T
    # Much of a real spread comes back, which a martingale's cannot. So it lies between that of a bar and of many.
    sums = left[: len(x) // _HORIZON * _HORIZON].reshape(-1, _HORIZON, len(hedges)).sum(1)
    of_bars, of_many = (np.sqrt((y**2).sum(0) / (1 - leads.sum() / len(x))) / sizes[~leads] for y in (left, sums))
    spread = np.maximum(np.sqrt(of_bars * of_many), 0.6 * of_bars)
    return Twins(*(jnp.asarray(part, jnp.float32) for part in (np.eye(assets)[~leads], hedges, spread)))


def followed(twins: Twins, returns: Float[Array, "time asset path"], noise: Noise) -> Float[Array, "time asset path"]:
    signs = jnp.where(noise.bits(ENGINE_STREAM + 2, (len(returns), len(twins.spread)))[0] >> 31, 1.0, -1.0)
    new = twins.hedges @ returns + twins.spread[:, None] * signs * (twins.followers @ returns)
    return jnp.where(twins.followers.any(0)[:, None], twins.followers.T @ new, returns)


def followed_covariance(twins: Twins, covariance: Float[Array, "asset asset"]) -> Float[Array, "asset asset"]:
    """Of the moves that `followed` makes from those with this covariance."""
    matrix = jnp.diag(1 - twins.followers.sum(0)) + twins.followers.T @ twins.hedges
    return matrix @ covariance @ matrix.T + jnp.diag(twins.spread**2 @ twins.followers * jnp.diag(covariance))
