"""GARCH(1,1) returns and ARMA(1,1) volumes, driven by whole vectors of real residuals.

This is filtered historical simulation. The parameters are Gaussian quasi-likelihood estimates, as in `arch`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PyTree
from scipy.optimize import minimize
from scipy.signal import lfilter
from scipy.special import expit

from jaxsynth.market.features import Block
from jaxsynth.models.protocol import Clock, Method, Window
from jaxsynth.models.resampling import below, completed
from jaxsynth.noise import Noise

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


class Expected(NamedTuple):
    """The next bar's variance and mean volume."""

    variance: Float[Array, "asset path"]
    volume: Float[Array, "asset path"] | None


@dataclass(frozen=True)
class Garch(Method):
    name = "garch"
    path_axis = 1

    @property
    def block(self) -> int:
        return 16

    @property
    def context(self) -> int:
        return 2000

    @property
    def least_bars(self) -> int:
        return 100

    def prepare(self, real: Window) -> PyTree:
        params = {}
        traded = np.isfinite(real.series.returns).any(1)
        for name, values, fit in (("garch", real.series.returns, fit_garch), ("arma", real.series.volumes, fit_arma)):
            if values is None:
                continue
            residuals, weights = np.array(values), []
            for column in residuals.T:
                seen = np.isfinite(column)
                fitted, column[seen] = fit(column[seen].astype(np.float64))
                weights.append(fitted)
            shocks = completed(residuals[traded])
            # Residuals of any other variance would change the persistence, and could make paths explode.
            shocks /= shocks.std(0, dtype=np.float64) if name == "garch" else 1
            params[name] = {"weights": jnp.asarray(np.stack(weights, 1), jnp.float32), "shocks": jnp.asarray(shocks)}
        return params

    def _next(self, params: PyTree, expected: Expected, x: Array, u: Array | None) -> Expected:
        omega, alpha, beta = params["garch"]["weights"][..., None]
        variance = omega + alpha * x**2 + beta * expected.variance
        if u is None or expected.volume is None:
            return Expected(variance, None)
        phi, theta = params["arma"]["weights"][..., None]
        return Expected(variance, phi * u + theta * (u - expected.volume))

    def start(self, params: PyTree, history: Window) -> Expected:
        def step(expected: Expected, bar: PyTree) -> tuple[Expected, None]:
            x, u = (None if value is None else value[:, None] for value in bar)
            pairs = zip(self._next(params, expected, x, u), expected, strict=True)  # type: ignore[arg-type]
            return Expected(*(None if new is None else jnp.where(jnp.isnan(new), old, new) for new, old in pairs)), None  # type: ignore[arg-type]

        usual = jnp.ones((self.layout.assets, 1))
        last = lax.scan(step, Expected(1.8 * usual, 0 * usual if self.layout.volumes else None), history.series)[0]
        return Expected(last.variance[:, 0], None if last.volume is None else last.volume[:, 0])

    def advance(self, params: PyTree, carry: Expected, noise: Noise, clock: Clock) -> tuple[Expected, Block]:
        rows = below(noise.bits(0, (self.block,))[0], len(params["garch"]["shocks"]))
        shocks = {name: part["shocks"][rows].swapaxes(1, 2) for name, part in params.items()}

        def step(expected: Expected, shock: dict[str, Array]) -> tuple[Expected, Block]:
            x = jnp.sqrt(expected.variance) * shock["garch"]
            u = None if expected.volume is None else expected.volume + shock["arma"]
            return self._next(params, expected, x, u), Block(x, u)

        return lax.scan(step, carry, shocks)

    def react(self, params: PyTree, carry: Expected, moves: Float[Array, "time asset #path"]) -> Expected:
        _, alpha, beta = params["garch"]["weights"][..., None]
        ages = jnp.arange(len(moves))[::-1, None, None]
        return carry._replace(variance=carry.variance + (alpha * beta**ages * moves**2).sum(0))
