"""Single windows of a diffusion model under trends, fixed points and penalties, all in real units."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from jaxsynth import hardware
from jaxsynth.engine import consume, rollout
from jaxsynth.engine.consume import Frame, Traced
from jaxsynth.engine.job import Job, Reader, Rows, frame_of
from jaxsynth.engine.overnight import overnight_covariance
from jaxsynth.engine.rollout import Made, Schedule, State, Weights
from jaxsynth.errors import JaxsynthError, listing
from jaxsynth.models.difftime import DiffTime
from jaxsynth.models.difftime.denoiser import Latent
from jaxsynth.models.protocol import Method
from jaxsynth.noise import Noise

MOST_EQUATIONS = 256
_DEGREE = 3


class Equations(NamedTuple):
    """Each says that a weighted sum over time of one asset's log price, or plain value, equals a target."""

    assets: Int[Array, " equation"]
    weights: Float[Array, "equation time"]
    targets: Float[Array, " equation"]


def method_for(method: Method, options: Mapping[str, Any], strength: float, changes: dict[str, Any]) -> DiffTime:
    """The method with these changes, once the call is known to make sense."""
    if not isinstance(method, DiffTime):
        raise JaxsynthError(f"Constrained windows need a difftime model, and this one is {method.name}.")
    if odd := [name for name in ("days", "steps", "scenario", "drift") if name in options]:
        raise JaxsynthError(f"windows makes {method.window} bars under its own constraints, and takes no {odd[0]}.")
    if not isinstance(strength, Real) or not 0 <= float(strength) < np.inf:
        raise JaxsynthError(f"strength must be a number of at least 0, not {strength!r}.")
    return replace(method, **{name: value for name, value in changes.items() if value is not None})


def equations(
    trend: Mapping[str, ArrayLike] | None,
    fixed: Mapping[str, Mapping[int, float]] | None,
    symbols: list[str],
    bars: int,
    priced: bool,
) -> Equations | None:
    """A trend sets the cubic that best fits the path. A fixed point sets one bar."""

    def levels(what: str, symbol: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
        if symbol not in symbols:
            raise JaxsynthError(f"{what} names {symbol}, but the model has {listing(symbols)}.")
        values = np.asarray(values, np.float64)
        if values.shape != shape or not (np.isfinite(values) & (values > 0 if priced else True)).all():
            kind = "positive prices" if priced else "finite values"
            raise JaxsynthError(f"The {what} of {symbol} must be {shape[0]} {kind}.")
        return np.log(values) if priced else values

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


def _relative(known: Equations, start: Float[np.ndarray, "path asset"], priced: bool) -> Equations:
    """The equations for each path's log return since its start, which float32 holds more exactly than a log price."""
    offsets = np.log(start.T[known.assets]) * known.weights.sum(1, keepdims=True) if priced else 0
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
    states: State,
    origins: Int[Array, " path"],
    noise: Noise,
    schedule: Schedule,
    frame: Frame,
    known: Equations | None,
    strength: Array,
) -> Made:
    state, priced = rollout.spread(method, states, origins), method.layout.priced
    setting = method.setting(weights.params, state.carry, noise, schedule.slots)
    # Ticks would break the equations. An opening bar is a bar like the others, at the size of an overnight move.
    scaling, stretch = weights.scaling._replace(still=0 * weights.scaling.still), jnp.float32(1)
    if (overnight := weights.overnight) is not None:
        night = jax.vmap(lambda level: jnp.diag(overnight_covariance(overnight, level)), 1, 1)(state.level)
        usual = (np.pi / 2) ** 0.5 * state.level if method.conditional else 1.0
        stretch = jnp.where(schedule.opens[:, None], jnp.sqrt(night) / (scaling.scale[0][:, None] * usual), 1)

    def bars(x: Latent) -> Made:
        features = setting.bars(x)
        features = features._replace(returns=features.returns * setting.signs * stretch)
        returns, volumes = scaling.decode(features, schedule.slots)
        if not priced:
            assert volumes is not None
            return {"prices": volumes, "returns": jnp.diff(volumes, axis=0, prepend=state.start[None])}
        made = {"prices": state.start * jnp.exp(returns.cumsum(0)), "returns": returns}
        return made if volumes is None else {**made, "volumes": volumes}

    def residuals(x: Latent) -> Float[Array, "equation path"]:
        assert known is not None
        levels = bars(x)["returns"].cumsum(0) if priced else bars(x)["prices"]
        return jnp.einsum("et,tep->ep", known.weights, levels[:, known.assets]) - known.targets

    def guide(x: Latent) -> Float[Array, " path"]:
        assert penalty is not None
        return -strength * penalty(bars(x), frame) + (setting.guide(x) if setting.guide else 0)

    fix = None if known is None else _projection(residuals, setting.normals(jnp.int32(0)))
    drawn = (setting if penalty is None else setting._replace(guide=guide)).draw(fix=fix)
    # A second pass takes out the rounding of the first.
    return jax.tree.map(lambda x: x.transpose(2, 0, 1), bars(fix(drawn) if fix else drawn))


@cache
def _program() -> Callable:
    def window(*inputs: Any) -> Made:
        with jax.default_matmul_precision("highest"):
            return _window(*inputs)

    options = hardware.compiler_options(jax.local_devices()[0])
    return hardware.in_32_bits(jax.jit(window, static_argnums=(0, 1), compiler_options=options))


def reader(job: Job, method: DiffTime, known: Equations | None, penalty: Traced | None, strength: float) -> Reader:
    """Constrained windows for a range of the request's rows."""
    request, sampler, states = job
    size = sampler.chunk_size(request.total, 0) // sampler.mesh.size
    weights, states = jax.device_put((sampler.weights, states), sampler.device)

    def run(rows: Rows, buffers: Made) -> tuple[Made, Made]:
        origin = request.paths(rows)[0]
        schedule = Schedule(*(x[: request.steps, request.columns(origin)] for x in request.schedule))
        own = None if known is None else _relative(known, request.origins.prices[origin], method.layout.priced)
        inputs = origin.astype(np.int32), Noise.of(request.seed, request.noise_ids(rows)), schedule
        frame = frame_of(request, rows)
        return _program()(method, penalty, weights, states, *inputs, frame, own, np.float32(strength)), buffers

    return job.reader(
        run,
        size,
        job.shapes(consume.BAR_FIELDS if method.layout.volumes and method.layout.priced else ("prices", "returns")),
    )
