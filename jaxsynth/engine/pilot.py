"""The covariance of a model's own returns, measured on a short run. Scenarios take betas and correlations from it."""

from dataclasses import replace

import jax
import numpy as np

from jaxsynth.engine.controls import Covariances
from jaxsynth.engine.job import Job
from jaxsynth.engine.overnight import overnight_covariance

_BARS = 100_000
_LONGEST = 2000
_SEED = 2**31


def covariances(job: Job) -> Covariances:
    """From the same origins, on noise of its own, for the paths' length up to `_LONGEST` bars."""
    request, sampler, states = job
    weights, assets, block = jax.device_get(sampler.weights), len(request.drift), sampler.method.block
    steps = min(request.steps, _LONGEST)
    # A request of one opening bar says nothing of the bars within a day.
    steps = max(steps, 2) if request.schedule.opens[0].any() else steps
    count = int(np.clip(_BARS // max(steps, block), 64, 4096))
    request = replace(request, count=count, first_path=0, steps=steps, seed=_SEED, drift=0 * request.drift, plan=None)
    size = sampler.chunk_size(count, 4 * steps * assets, True)
    read = Job(request, sampler, states).collector(("returns",), size)
    found = []
    for origin, level in enumerate(np.asarray(states.level)):
        returns = read(origin * count, (origin + 1) * count)["returns"][:, ~request.schedule.opens[:steps, origin]]
        returns = returns.reshape(-1, assets)
        within = (returns.T @ returns).astype(np.float64) / len(returns)
        within += np.diag(1e-6 * np.diag(within) + 1e-30)
        found.append([within, within if weights.overnight is None else overnight_covariance(weights.overnight, level)])
    return np.array(found)
