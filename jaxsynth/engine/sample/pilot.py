"""The covariance of a model's own returns, measured on a short run. Scenarios take betas and correlations from it."""

from dataclasses import replace

import jax
import numpy as np

from jaxsynth.engine.progress import progress_bar
from jaxsynth.engine.sample.job import Job
from jaxsynth.engine.sample.plan import Covariances
from jaxsynth.engine.stages.overnight import overnight_covariance
from jaxsynth.engine.stages.twins import followed_covariance

_BARS = 100_000
_LONGEST = 2000
_SEED = 2**31


def covariances(job: Job, longest: int = _LONGEST) -> Covariances:
    """From the same origins, on noise of its own, for the paths' length up to `longest` bars."""
    request, weights = job.request, job.sampler.weights
    overnight, twins = jax.device_get((weights.overnight, weights.twins))
    origins, assets = np.arange(len(request.timelines)), len(request.drift)
    # A request of one opening bar says nothing of the bars within a day.
    steps = max(min(request.steps, longest), 2 if request.timelines.grid(np.arange(1), origins).opens.any() else 1)
    count = int(np.clip(_BARS // max(steps, job.sampler.method.block), 64, 4096))
    timelines = job.fitted.session.following(request.origins.last, steps)
    request = replace(request, count=count, first_path=0, timelines=timelines, seed=_SEED, plan=None)
    request = replace(request, drift=0 * request.drift, martingale=False)
    pilot, volatility, found = replace(job, request=request), jax.device_get(job.beginnings.volatility), []
    with progress_bar("Measuring betas", len(origins), request.progress and len(origins) > 1) as bar:
        for origin in range(len(origins)):
            opens = timelines.grid(np.arange(steps), origins[[origin]]).opens[:, 0]
            returns = pilot.collected(("returns",), range(origin * count, (origin + 1) * count))["returns"]
            returns = returns[:, ~opens].reshape(-1, assets)
            within = (returns.T @ returns).astype(np.float64) / len(returns)
            within += np.diag(1e-6 * np.diag(within) + 1e-30)
            across = within
            if overnight is not None:
                across = overnight_covariance(overnight, volatility[origin])
                across = across if twins is None else followed_covariance(twins, across)
                across += np.diag(1e-6 * np.diag(across))
            found.append([within, across])
            bar.advance(1)
    return np.array(found)
