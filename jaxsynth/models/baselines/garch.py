"""GARCH(1,1) returns and ARMA(1,1) volumes, driven by whole vectors of real residuals.

    return:  x[t] = sqrt(v[t]) e[t],   v[t + 1] = omega + alpha x[t]^2 + beta v[t]
    level:   u[t] = m[t] + f[t],       m[t + 1] = phi u[t] + theta f[t]

The residuals e and f of all assets come from one real bar, drawn at random. This is filtered historical
simulation. The parameters are Gaussian quasi-likelihood estimates, as in `arch`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int
from scipy.optimize import minimize
from scipy.signal import lfilter
from scipy.special import expit

from jaxsynth.market.features import Block, Clock, Window
from jaxsynth.models.baselines.resampling import completed
from jaxsynth.noise import Noise, below
from jaxsynth.protocol import Method, Saved
from jaxsynth.records import present
from jaxsynth.stats.sliding import Step, over_windows

Values = Float[np.ndarray, " time"]

_MOST_PERSISTENCE = 0.9999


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


class Variance(NamedTuple):
    """GARCH(1,1), for returns."""

    omega: Float[Array, " asset"]
    alpha: Float[Array, " asset"]
    beta: Float[Array, " asset"]
    residuals: Float[Array, "bar asset"]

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


_USUAL = Expected(1.8, 0.0)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Garch(Method):
    name = "garch"
    revision = 2
    params_record = Params
    takes_values = True
    path_axis = 1

    @classmethod
    def upgrade(cls, saved: Saved) -> Saved:
        """Revision 1 stacked each process's coefficients, and gave plain values a variance that meant nothing."""

        def named(record: type[Variance | Mean], part: dict) -> dict:
            return dict(zip(record._fields, (*part["weights"], part["shocks"]), strict=True))

        params = {"variance": named(Variance, saved.params["garch"])} if saved.layout.returns else {}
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
            None if returns is None else Variance(*fitted(returns, fit_garch, True)),
            None if levels is None else Mean(*fitted(levels, fit_arma, False)),
        )

    def start(self, params: Params, history: Window) -> Expected:
        twice = jax.tree.map(lambda x: jnp.concatenate([x, x]), history)
        return jax.tree.map(lambda x: x[0], self.sliding_starts(params, twice, jnp.full(1, len(history.slots))))

    def sliding_starts(self, params: Params, real: Window, ends: Int[Array, " path"]) -> Expected:
        def after(process: Variance | Mean | None, channel: Array | None, usual: Array | None) -> Array | None:
            if process is None or usual is None:
                return None

            def step_of(bar: Float[Array, " asset"]) -> Step:
                """A missing bar changes nothing."""
                seen = jnp.isfinite(bar)[:, None]
                return Step(*(jnp.where(seen, x, 0) for x in process.step(jnp.nan_to_num(bar)[:, None])))

            return over_windows(step_of, channel, ends - len(real.slots) // 2)(usual)[..., 0]

        return Expected(*map(after, params, (real.series.returns, real.series.levels), _USUAL))

    def advance(self, params: Params, carry: Expected, noise: Noise, clock: Clock) -> tuple[Expected, Block]:
        tables = [process and process.residuals for process in params]
        rows = below(noise.bits(0, (self.block,))[0], len(jax.tree.leaves(tables)[0]))

        def step(expected: Expected, residuals: list[Array]) -> tuple[Expected, Block]:
            (variance, mean), x, u = expected, None, None
            if params.variance and variance is not None:
                x = jnp.sqrt(variance) * residuals[0]
                variance = params.variance.step(x)(variance)
            if params.mean and mean is not None:
                u = mean + residuals[1]
                mean = params.mean.step(u)(mean)
            return Expected(variance, mean), self.layout.block(x, u)

        return lax.scan(step, carry, jax.tree.map(lambda x: x[rows].swapaxes(1, 2), tables))

    def react(self, params: Params, carry: Expected, moves: Float[Array, "time asset #path"]) -> Expected:
        process, ages = present(params.variance), jnp.arange(len(moves))[::-1, None, None]
        added = (process.alpha[:, None] * process.beta[:, None] ** ages * moves**2).sum(0)
        return carry._replace(variance=present(carry.variance) + added)
