"""GARCH(1,1) returns and ARMA(1,1) volumes, driven by whole vectors of real residuals.

    return:  x[t] = sqrt(v[t]) e[t],   v[t + 1] = omega + alpha x[t]^2 + beta v[t]
    level:   u[t] = m[t] + f[t],       m[t + 1] = phi u[t] + theta f[t]

The residuals e and f of all assets come from one real bar, drawn at random. This is filtered historical
simulation. The parameters are Gaussian quasi-likelihood estimates, as in `arch`.

Left at that, a jump from a calm day is sooner or later drawn on a wild one, and the path explodes. So the part of e
beyond four standard deviations does not grow with volatility past the usual, and v has a ceiling.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PyTree
from scipy.optimize import minimize
from scipy.signal import lfilter
from scipy.special import expit

from jaxsynth.market.features import Block, Clock, Window
from jaxsynth.models.baselines.resampling import completed
from jaxsynth.noise import Noise, below
from jaxsynth.protocol import Method, Saved
from jaxsynth.records import as_dicts, present
from jaxsynth.stats.sliding import Step, over_windows

Values = Float[np.ndarray, " time"]

_MOST_PERSISTENCE = 0.9999
_USUAL_VARIANCE = 1.8
"""About that of features whose mean size is 1."""
_JUMP = 4.0
_HEADROOM = 2.0
"""After a history or a shock that is wilder than the training data, the variance may still grow by this factor."""


def fit_garch(x: Values) -> tuple[Float[np.ndarray, " 3"], Values]:
    """Omega, alpha and beta, and the standardised residuals."""
    squares = x**2
    early = np.average(squares[:75], weights=0.94 ** np.arange(len(squares[:75])))
    lagged = np.concatenate([[early], squares[:-1]])

    def unpack(free: np.ndarray) -> np.ndarray:
        persistence, share = _MOST_PERSISTENCE * expit(free[1]), expit(free[2])
        return np.array([squares.mean() * np.exp(free[0]), persistence * share, persistence * (1 - share)])

    def variances(omega: float, alpha: float, beta: float) -> Values:
        return lfilter([1], [1, -beta], omega + alpha * lagged, zi=[beta * early])[0]

    def loss(free: np.ndarray) -> float:
        variance = variances(*unpack(free))
        return float((np.log(variance) + squares / variance).mean())

    best = unpack(minimize(loss, [-4.0, 4.0, -2.5], method="L-BFGS-B", bounds=[(-16, 12)] * 3, tol=1e-11).x)
    return best, x / np.sqrt(variances(*best))


def fit_arma(u: Values) -> tuple[Float[np.ndarray, " 2"], Values]:
    """Phi and theta of `u[t] = phi u[t-1] + e[t] + theta e[t-1]`, and the residuals e."""

    def errors(weights: np.ndarray) -> Values:
        return lfilter([1, -weights[0]], [1, weights[1]], u)

    if not len(u):
        return np.zeros(2), u
    free = minimize(lambda w: (errors(np.tanh(w)) ** 2).mean(), [2.0, -1.0], method="L-BFGS-B", bounds=[(-5, 5)] * 2).x
    return np.tanh(free), errors(np.tanh(free))


def _jump(residuals: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return residuals - jnp.clip(residuals, -_JUMP, _JUMP)


class Variance(NamedTuple):
    """GARCH(1,1), for returns."""

    omega: Float[Array, " asset"]
    alpha: Float[Array, " asset"]
    beta: Float[Array, " asset"]
    residuals: Float[Array, "bar asset"]
    mean_jump: Float[Array, " asset"]
    ceiling: Float[Array, " asset"]
    """The highest variance in the training data."""

    @classmethod
    def of(cls, omega: Array, alpha: Array, beta: Array, residuals: Float[Array, "bar asset"]) -> "Variance":
        usual = jnp.full(len(omega), _USUAL_VARIANCE, jnp.float32)
        variances = lax.scan(lambda v, e: (omega + (alpha * e**2 + beta) * v, v), usual, residuals)[1]
        return cls(omega, alpha, beta, residuals, _jump(residuals).mean(0), variances.max(0))

    def move(self, variance: Float[Array, "asset path"], e: Float[Array, "asset path"]) -> Float[Array, "asset path"]:
        """The return for a residual. Its mean is zero at every variance."""
        size = jnp.sqrt(variance)
        return size * e - jnp.maximum(size - _USUAL_VARIANCE**0.5, 0) * (_jump(e) - self.mean_jump[:, None])

    def step(self, x: Float[Array, "asset path"]) -> Step:
        """From one bar's variance to the next one's."""
        return Step(1 - self.beta[:, None], self.omega[:, None] + self.alpha[:, None] * x**2)


class Mean(NamedTuple):
    """ARMA(1,1), for volumes or plain values."""

    phi: Float[Array, " asset"]
    theta: Float[Array, " asset"]
    residuals: Float[Array, "bar asset"]

    def step(self, u: Float[Array, "asset path"]) -> Step:
        """From one bar's expected level to the next one's."""
        return Step(1 + self.theta[:, None], (self.phi + self.theta)[:, None] * u)


class Params(NamedTuple):
    variance: Variance | None
    mean: Mean | None


class Expected(NamedTuple):
    """Of the next bar."""

    variance: Float[Array, "asset *path"] | None
    mean: Float[Array, "asset *path"] | None
    ceiling: Float[Array, "asset *path"] | None = None


@dataclass(frozen=True)
class Garch(Method):
    name = "garch"
    revision = 2
    params_record = Params
    centring = "bar"
    real_data = "every residual, from which the training bars can be rebuilt"
    takes_values = True
    path_axis = 1

    @classmethod
    def upgrade(cls, saved: Saved) -> Saved:
        """Revision 1 stacked the coefficients, had no ceiling, and gave plain values a variance that meant nothing."""

        def named(record: Callable, part: dict) -> dict:
            return as_dicts(record(*map(jnp.asarray, (*part["weights"], part["shocks"]))))

        params = {"variance": named(Variance.of, saved.params["garch"])} if saved.layout.returns else {}
        return saved._replace(
            params=params | ({"mean": named(Mean, saved.params["arma"])} if saved.layout.levels else {})
        )

    @property
    def block(self) -> int:
        return 16

    @property
    def context(self) -> int:
        return 2000

    @property
    def least_bars(self) -> int:
        return 100

    @property
    def recent_bars(self) -> int:
        return 0

    def prepare(self, real: Window) -> Params:
        traded = real.series.observed.any(1)

        def fitted(channel: Array, fit: Callable, standardise: bool) -> list[Array]:
            residuals, coefficients = np.array(channel), []
            for column in residuals.T:
                seen = np.isfinite(column)
                own, column[seen] = fit(column[seen].astype(np.float64))
                coefficients.append(own)
            residuals = completed(residuals[traded])
            # Residuals of any other variance would change the persistence, and could make paths explode.
            residuals /= residuals.std(0, dtype=np.float64) if standardise else 1
            return [jnp.asarray(x, jnp.float32) for x in (*np.stack(coefficients, 1), residuals)]

        returns, levels = real.series.returns, real.series.levels
        return Params(
            None if returns is None else Variance.of(*fitted(returns, fit_garch, True)),
            None if levels is None else Mean(*fitted(levels, fit_arma, False)),
        )

    def start(self, params: Params, history: Window) -> Expected:
        twice = jax.tree.map(lambda x: jnp.concatenate([x, x]), history)
        return jax.tree.map(lambda x: x[0], self.sliding_starts(params, twice, jnp.full(1, len(history.slots)), None))

    def summary(self, carry: Expected) -> PyTree:
        return as_dicts(carry._replace(ceiling=None))

    def sliding_starts(
        self, params: Params, real: Window, ends: Int[Array, " path"], summary: PyTree | None
    ) -> Expected:
        def after(process: Variance | Mean | None, channel: Array | None, before: Array | None) -> Array | None:
            if process is None or before is None:
                return None

            def step_of(bar: Float[Array, " asset"]) -> Step:
                """A missing bar changes nothing."""
                seen = jnp.isfinite(bar)[:, None]
                return Step(*(jnp.where(seen, x, 0) for x in process.step(jnp.nan_to_num(bar)[:, None])))

            return over_windows(step_of, channel, ends - len(real.slots) // 2)(jnp.asarray(before)[..., None])[..., 0]

        before: Any = {"variance": _USUAL_VARIANCE, "mean": 0.0} if summary is None else summary
        variance, mean = map(after, params, (real.series.returns, real.series.levels), map(before.get, Params._fields))
        if params.variance is None or variance is None:
            return Expected(None, mean)
        return Expected(variance, mean, jnp.maximum(params.variance.ceiling, _HEADROOM * variance))

    def advance(self, params: Params, carry: Expected, noise: Noise, clock: Clock) -> tuple[Expected, Block]:
        tables = [process and process.residuals for process in params]
        rows = below(noise.bits(0, (self.block,))[0], len(jax.tree.leaves(tables)[0]))

        def step(expected: Expected, residuals: list[Array]) -> tuple[Expected, Block]:
            (variance, mean, _), x, u = expected, None, None
            if params.variance and variance is not None:
                x = params.variance.move(variance, residuals[0])
                variance = jnp.minimum(params.variance.step(x)(variance), present(carry.ceiling))
            if params.mean and mean is not None:
                u = mean + residuals[1]
                mean = params.mean.step(u)(mean)
            return Expected(variance, mean), self.layout.block(x, u)

        drawn = jax.tree.map(lambda x: x[rows].swapaxes(1, 2), tables)
        expected, bars = lax.scan(step, carry._replace(ceiling=None), drawn)
        return expected._replace(ceiling=carry.ceiling), bars

    def react(self, params: Params, carry: Expected, moves: Float[Array, "time asset #path"]) -> Expected:
        process, ages = present(params.variance), jnp.arange(len(moves))[::-1, None, None]
        added = (process.alpha[:, None] * process.beta[:, None] ** ages * moves**2).sum(0)
        ceiling = jnp.maximum(present(carry.ceiling), _HEADROOM * added)
        return carry._replace(variance=present(carry.variance) + added, ceiling=ceiling)
