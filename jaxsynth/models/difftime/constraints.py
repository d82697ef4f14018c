"""Single windows of a diffusion model under trends, fixed points and penalties, all in real units."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from jaxsynth.engine.sample import rollout
from jaxsynth.engine.sample.consume import Frame, Traced, paths_first
from jaxsynth.engine.sample.devices import Program
from jaxsynth.engine.sample.job import Job
from jaxsynth.engine.sample.request import Rows
from jaxsynth.engine.sample.rollout import Beginnings
from jaxsynth.engine.stages.overnight import closure_factors, overnight_covariance
from jaxsynth.engine.stages.pipeline import Given, Made, Schedule, Terms, run_stages
from jaxsynth.engine.stages.weights import Weights
from jaxsynth.errors import JaxsynthError, listing
from jaxsynth.io.paths import Paths
from jaxsynth.models.difftime.denoiser import Latent
from jaxsynth.models.difftime.method import DiffTime
from jaxsynth.noise import Noise

MOST_EQUATIONS = 256
_DEGREE = 3


class Equations(NamedTuple):
    """Each says that a weighted sum over time of one asset's log price, or plain value, equals a target."""

    assets: Int[Array, " equation"]
    weights: Float[Array, "equation time"]
    targets: Float[Array, " equation"]


def equations(
    trend: Mapping[str, ArrayLike] | None,
    fixed: Mapping[str, Mapping[int, float]] | None,
    symbols: list[str],
    bars: int,
    logs: bool,
) -> Equations | None:
    """A trend sets the cubic that best fits the path. A fixed point sets one bar. Prices are taken in `logs`."""

    def levels(what: str, symbol: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
        if symbol not in symbols:
            raise JaxsynthError(f"{what} names {symbol}, but the model has {listing(symbols)}.")
        values = np.asarray(values, np.float64)
        if values.shape != shape or not (np.isfinite(values) & (values > 0 if logs else True)).all():
            kind = "positive prices" if logs else "finite values"
            raise JaxsynthError(f"The {what} of {symbol} must be {shape[0]} {kind}.")
        return np.log(values) if logs else values

    rows: list[tuple[int, np.ndarray, float]] = []
    cubics = np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, bars), min(_DEGREE, bars - 1)))[0].T
    for symbol, curve in ({} if trend is None else trend).items():
        curve = levels("trend", symbol, curve, (bars,))
        rows += [(symbols.index(symbol), basis, basis @ curve) for basis in cubics]
    for symbol, points in (fixed or {}).items():
        if not isinstance(points, Mapping) or not all(bar in range(-bars, bars) for bar in points):
            raise JaxsynthError(f"The fixed points of {symbol} must map bars, from 0 to {bars - 1}, to values.")
        values = levels("fixed points", symbol, list(points.values()), (len(points),))
        rows += [(symbols.index(symbol), np.eye(bars)[int(bar)], x) for bar, x in zip(points, values, strict=True)]
    if not rows:
        return None
    if len(rows) > MOST_EQUATIONS:
        raise JaxsynthError(f"There can be {MOST_EQUATIONS} constraints: one for a fixed point, and 4 for a trend.")
    assets, weights, targets = map(np.array, zip(*rows, strict=True))
    for asset in set(assets):
        if np.linalg.matrix_rank(weights[assets == asset]) < (assets == asset).sum():
            raise JaxsynthError(f"The constraints on {symbols[asset]} repeat or contradict each other.")
    return Equations(assets, weights, targets)  # type: ignore[arg-type]


def _relative(known: Equations, start: Float[np.ndarray, "path asset"], logs: bool) -> Equations:
    """The equations for each path's log return since its start, which float32 holds more exactly than a log price."""
    offsets = np.log(start.T[known.assets]) * known.weights.sum(1, keepdims=True) if logs else 0
    targets = np.broadcast_to(known.targets[:, None] - offsets, (len(known.assets), len(start)))
    return Equations(known.assets.astype(np.int32), known.weights.astype(np.float32), targets.astype(np.float32))  # type: ignore[arg-type]


def _projection(residuals: Callable[[Latent], Float[Array, "equation path"]], like: Latent) -> Callable:
    """The least change to a window that meets affine equations. For white Gaussian windows, that is conditioning."""
    value, linear = jax.linearize(residuals, jnp.zeros_like(like))
    transposed = jax.linear_transpose(linear, like)
    units = jnp.broadcast_to(jnp.eye(len(value))[..., None], (len(value), *value.shape))
    gram = jax.lax.map(lambda unit: linear(transposed(unit)[0]), units)
    inverse = jnp.linalg.inv(gram.transpose(2, 0, 1))
    return lambda x: x - transposed(jnp.einsum("pab,bp->ap", inverse, residuals(x)))[0]


def _window(
    method: DiffTime,
    penalty: Traced | None,
    weights: Weights,
    beginnings: Beginnings,
    origins: Int[Array, " path"],
    noise: Noise,
    schedule: Schedule,
    terms: Terms,
    labels: dict[str, Int[Array, "time #path"]],
    known: Equations | None,
    strength: Float[Array, ""],
) -> Made:
    state = rollout.first_state(method, beginnings, origins)
    moves, volatility, stretch = weights.scaling.returns, state.ledger.volatility, jnp.float32(1)
    if moves is not None:  # Ticks would break the equations.
        weights = weights._replace(scaling=weights.scaling._replace(returns=moves._replace(still=0 * moves.still)))

    def bars(x: Latent) -> Made:
        return run_stages(Given(method, weights, schedule, terms), state, setting.signed(setting.bars(x), stretch))[1]

    def residuals(x: Latent) -> Float[Array, "equation path"]:
        assert known is not None
        levels = bars(x)["prices"] if moves is None else bars(x)["returns"].cumsum(0)
        return jnp.einsum("et,tep->ep", known.weights, levels[:, known.assets]) - known.targets

    def guide(x: Latent) -> Float[Array, " path"]:
        assert penalty is not None
        cost = penalty(method.window, bars(x), Frame(state.ledger, labels))
        return -strength * cost + (setting.guide(x) if setting.guide else 0)

    with jax.default_matmul_precision(method.matmul_precision):
        if weights.overnight and moves and volatility is not None and schedule.nights is not None:
            # An opening bar is a bar like the others, at the size of an overnight move.
            night = jax.vmap(lambda own: jnp.diag(overnight_covariance(weights.overnight, own)), 1, 1)(volatility)  # type: ignore[arg-type]
            usual = moves.size[0][:, None] * ((np.pi / 2) ** 0.5 * volatility if method.conditional else 1.0)
            size = closure_factors(weights.overnight, schedule.nights) * jnp.sqrt(night)
            stretch = jnp.where(schedule.nights[:, None] != 0, size / usual, 1)
        setting = method.setting(weights.params, state.carry, noise, schedule.slots)
        fix = None if known is None else _projection(residuals, setting.normals(jnp.int32(0)))
        drawn = (setting if penalty is None else setting._replace(guide=guide)).draw(fix=fix)
        # A second pass takes out the rounding of the first.
        return paths_first(bars(fix(drawn) if fix else drawn))


def constrained(job: Job, method: DiffTime, known: Equations | None, penalty: Traced | None, strength: float) -> Paths:
    """The job's paths, as single windows of `method`."""
    request = job.request

    def make(rows: Rows) -> Made:
        origins, bars = request.origins_of(rows), range(method.window)
        schedule = jax.tree.map(lambda x: x[: method.window], request.schedule(rows, 0, method.window))
        own = None if known is None else _relative(known, request.origins.prices[origins], method.layout.returns)
        terms = request.terms(rows)._replace(rate=None, drift=None)  # The equations are linear in log returns.
        inputs = job.beginnings, origins, request.noise(rows), schedule, terms, request.labels(rows, bars), own
        return job.devices.run(Program(_window, 2), method, penalty, job.sampler.weights, *inputs, np.float32(strength))

    return job.paths_from(make)
