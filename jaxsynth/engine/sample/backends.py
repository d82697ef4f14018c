"""Choosing the fastest backend that agrees with float32 on this machine."""

import logging
from dataclasses import replace

import jax
import numpy as np

from jaxsynth.engine.sample.job import Job
from jaxsynth.engine.sample.sampler import Sampler
from jaxsynth.engine.stages.weights import Weights

PROBE_BARS = 150

_log = logging.getLogger("jaxsynth")


def _error(got: dict[str, np.ndarray], want: dict[str, np.ndarray], weights: Weights) -> float:
    """The larger of the errors in returns and in log volumes, each beside its usual size."""
    errors = [np.linalg.norm(got["returns"] - want["returns"]) / (np.linalg.norm(want["returns"]) + 1e-12)]
    if (scale := jax.device_get(weights.scaling.volumes)) is not None:
        logs = np.log((got["volumes"] + scale.unit) / (want["volumes"] + scale.unit))
        errors.append(np.sqrt(np.mean(logs**2)) / (scale.spread.max() + 1e-12))
    return float(np.max(errors))


def fastest_sampler(probe: Job) -> Sampler:
    """The first of the method's backends that runs here and makes the paths of `probe`, a job in float32."""
    plain, fitted = probe.sampler, probe.fitted

    def bars(sampler: Sampler) -> dict[str, np.ndarray]:
        job = replace(probe, sampler=sampler)
        made = job.collected(fitted.fields, range(probe.request.total))
        return {name: x[:, :PROBE_BARS] for name, x in made.items()}

    backends = plain.method.backends(plain.devices.first)
    expected = bars(plain) if backends else {}
    for backend in backends:
        try:
            sampler = Sampler(replace(plain.method, backend=backend), fitted.weights, plain.devices)
            error = _error(bars(sampler), expected, fitted.weights)
        except Exception as failure:  # A kernel can fail in any layer of the compiler or the driver.
            problem = f"failed here ({str(failure).strip().partition(chr(10))[0][:200]})"
        else:
            if error < sampler.method.backend_tolerance:
                return sampler
            problem = f"differs from float32 by {error:.1%} here"
        _log.warning("The %s backend of %s %s, so a slower one is used.", backend, fitted.name, problem)
    return plain
