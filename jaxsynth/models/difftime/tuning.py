"""Fitting a critic to a frozen diffusion: its correlation head, the unit of its weight, and the weight itself."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxsynth.limits import check_compiled_work
from jaxsynth.market.features import Block, Clock, Scaling, Window
from jaxsynth.models.difftime.guided import Carry, Guided
from jaxsynth.models.difftime.parameters import Params, Tried
from jaxsynth.models.nn.windows import spaced
from jaxsynth.noise import Noise
from jaxsynth.records import present
from jaxsynth.stats.correlation import pairwise
from jaxsynth.stats.series import mean
from jaxsynth.stats.windows import window_errors

_WEIGHTS = (0.005, 0.02, 0.04, 0.06, 0.09, 0.13, 0.18, 0.25, 0.35)
_MULTIPLES = (0.1, 0.5, 0.75, 1, 1.25)
"""Of the weight at which a tuned head was fitted."""
_TOLERATED = {"tails": 0.05, "autocorrelation": 0.01}
"""How much guidance may add to each error."""
_ROUNDS = 8
_RESPONSE = 3.0
"""About how far correlations move for a unit of weight."""


class Cases(NamedTuple):
    """Real windows along the path axis, each with what came before it."""

    carry: Carry
    bars: Block
    slots: Clock

    def few(self) -> "Cases":
        return jax.tree.map(lambda x: x[..., :: self.slots.shape[1] // 8], self)


def _cases(method: Guided, params: Params, real: Window, starts: Int[Array, " path"]) -> Cases:
    windows = real.take(starts, method.window)
    carry = method.for_paths(method.starts(params, real, starts), jnp.arange(len(starts)))
    return Cases(carry, windows.series.paths_last(), windows.slots.T)


def _with(params: Params, **changes: PyTree) -> Params:
    return params._replace(guide=present(params.guide)._replace(**changes))


@partial(jax.jit, static_argnums=0)
def _unit(method: Guided, params: Params, cases: Cases, key: PRNGKeyArray) -> Float[Array, ""]:
    """The factor that gives the critic's gradient a root mean square of 1, on white windows."""
    noise = Noise.drawn(key, cases.slots.shape[1])
    setting = method.setting(_with(params, weight=1.0, unit=1.0), cases.carry, noise, cases.slots)
    assert setting.guide is not None
    gradient = jax.grad(lambda x: setting.guide(x).sum())(setting.normals(jnp.int32(0)))  # type: ignore[misc]
    return lax.rsqrt((gradient**2).mean() + 1e-20)


def _correlations(method: Guided, bars: Block, like: Block) -> Float[np.ndarray, "channel channel"]:
    """The mean of what a critic's head scores."""
    channels, real = (np.concatenate(method.stacked(x), 1).transpose(2, 0, 1) for x in (bars, like))
    return mean(pairwise(np.where(np.isnan(real), np.nan, channels)), empty=0.0)


def _tuned_head(method: Guided, params: Params, cases: Cases, key: PRNGKeyArray) -> Params:
    """The parameters, with the critic's correlation head trained against the guided diffusion itself.

    The head is linear, so it pushes correlations without a target. Its Wasserstein gradient is the real
    correlations less the generated ones; following that until they agree gives each pair the push that it needs.
    """
    wanted = _correlations(method, cases.bars, cases.bars)
    head, series = np.zeros_like(wanted), np.arange(len(wanted)) // method.layout.assets
    # Returns take a random sign afterwards, so their correlation with volumes means nothing.
    free = (series[:, None] == series) & ~np.eye(len(head), dtype=bool)
    for round_ in range(_ROUNDS):
        made = method.after_each(params, cases.carry, cases.slots, jax.random.fold_in(key, round_))
        head += (wanted - _correlations(method, made, cases.bars)) * free / max(round_ - 3, 1)
        size = np.linalg.norm(head) + 1e-12
        params = _with(
            params, gan=method.gan.with_head(present(params.guide).gan, jnp.asarray(head / size, jnp.float32))
        )
        weight = jnp.float32(size / len(head) ** 0.5 / _RESPONSE)
        params = _with(params, weight=weight, unit=_unit(method, params, cases.few(), key))
    return params


def tune(method: Guided, params: Params, real: Window, weight: float | None, head: bool, seed: int) -> Params:
    """The guided parameters. If the weight is left to be chosen, they record the errors at each one tried."""
    keys = jax.random.split(jax.random.key(seed), 3)
    real, starts = method.split(real)
    scaling, count = present(params.guide).own_scaling, method.affordable(1024)
    # Each window has a matrix of correlations, and `pairwise` holds eight arrays of them.
    correlations = 32 * count * (len(method.layout.channels) * method.layout.assets) ** 2
    size = method.compiler_bytes + max(correlations, method.step_bytes)
    check_compiled_work(size, f"Guiding {method.layout.assets:,} symbols", "Fit both models to fewer symbols.")
    training = _cases(method, params, real, spaced(starts.training, max(count // 2, 64)))
    if head and method.layout.assets > 1:
        params = _tuned_head(method, params, training, keys[0])
        candidates = [round(float(present(params.guide).weight) * multiple, 6) for multiple in _MULTIPLES]
    else:
        params, candidates = _with(params, unit=_unit(method, params, training.few(), keys[0])), list(_WEIGHTS)

    tried: dict[float, dict[str, float]] = {}
    if weight is None:
        held = _cases(method, params, real, spaced(starts.validation, count))
        for candidate in (0.0, *candidates):
            made = method.after_each(_with(params, weight=jnp.float32(candidate)), held.carry, held.slots, keys[1])
            tried[candidate] = found = window_errors(*(_moves(scaling, x, held) for x in (made, held.bars)))
            if any(not found[name] <= tried[0.0][name] + most for name, most in _TOLERATED.items()):
                break
            if candidate and (weight is None or found["correlation"] < tried[weight]["correlation"]):
                weight = candidate
    params = _with(params, weight=jnp.float32(weight or 0))
    if tried:
        rows = [Tried(weight=candidate, **errors) for candidate, errors in tried.items()]  # type: ignore[arg-type]
        params = _with(params, tried=Tried(*jnp.asarray(rows, jnp.float32).T))
    return method.levelled(params, *training, keys[2]) if weight else params


def _moves(scaling: Scaling, bars: Block, like: Cases) -> Float[np.ndarray, "path time asset"]:
    """Returns in real units, or the changes in plain values; missing wherever the real ones are."""
    if scaling.returns is None:
        return np.diff(np.asarray(bars.values), axis=0).transpose(2, 0, 1)
    returns = np.asarray(bars.returns) * np.asarray(scaling.returns.size)[like.slots].swapaxes(1, 2)
    return np.where(np.isnan(np.asarray(like.bars.returns)), np.nan, returns).transpose(2, 0, 1)
