"""Backtests of the equal-weight portfolio's one-day Value at Risk, beside filtered historical simulation (FHS)."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float
from scipy.signal import lfilter
from scipy.special import xlogy
from scipy.stats import chi2

from jaxsynth.engine.model import Model
from jaxsynth.errors import whole_number
from jaxsynth.evaluation.estimates import Estimate, blocks, clustered_mean, clustered_ratio, comparison
from jaxsynth.evaluation.periods import both_periods, daily_returns, quietly
from jaxsynth.io.market import Market, Source
from jaxsynth.market.paths import Path
from jaxsynth.models.baselines.garch import fit_garch

PATHS = 2000
LEVELS = {"99% VaR": 0.01, "97.5% VaR": 0.025}
"""The share of days on which each should be breached."""

_VALUES_AT_ONCE = 16_000_000
_LEAST_DAYS, _LEAST_TO_FIT = 20, 250
_RISK_METRICS = (0.0, 0.06, 0.94)
"""The customary omega, alpha and beta, for a past that is too short to fit them to."""

Quantiles = Float[np.ndarray, "level day"]


def kupiec(breaches: int, count: int, level: float) -> float:
    """The p-value of Kupiec's test that Value at Risk is breached at its stated rate, on separate horizons."""
    rate = breaches / count
    statistic = 2 * (xlogy(breaches, rate / level) + xlogy(count - breaches, (1 - rate) / (1 - level)))
    return float(chi2.sf(statistic, 1))


def _quantiles(draws: Float[np.ndarray, "*day draw"]) -> Float[np.ndarray, "level *day"]:
    """With Weibull's method, a further draw falls below each quantile exactly as often as it should."""
    return np.quantile(draws, list(LEVELS.values()), axis=-1, method="weibull")


def filtered_quantiles(past: Float[np.ndarray, " past"], later: Float[np.ndarray, " day"]) -> Quantiles:
    """Each later day's GARCH(1,1) volatility times the quantiles of the past's residuals. Only `past` is fitted to."""
    if len(past) < _LEAST_DAYS or not past.any():
        return np.full((len(LEVELS), len(later)), np.nan)
    omega, alpha, beta = fit_garch(past)[0] if len(past) >= _LEAST_TO_FIT else _RISK_METRICS
    lagged = np.concatenate([[np.mean(past**2)], past**2, later[:-1] ** 2])
    sizes = np.sqrt(lfilter([1], [1, -beta], omega + alpha * lagged, zi=[beta * lagged[0]])[0])
    return _quantiles(past / sizes[: len(past)])[:, None] * sizes[len(past) :]


def _model_quantiles(model: Model, whole: Market, real: pd.DataFrame, paths: int, seed: int) -> Quantiles:
    """For the days of `real`, which is from `daily_returns`. The portfolio holds the symbols that have a return."""
    day, rows, held = whole.session.bars_per_day, real.index.to_numpy(), real.notna().to_numpy()
    weights = (held / held.sum(1, keepdims=True)).astype(np.float32)

    def next_day(path: Path) -> Float[Array, " asset"]:
        counted = len(path.returns) == day or (jnp.cumsum(path.slots == 0) == 1)[:, None]
        return jnp.expm1((path.returns * counted).sum(0))

    # After a half day, the history ends early; the bars up to that day's usual close are skipped.
    skips = day - 1 - whole.session.locate(whole.times[rows - 1])[1]
    found, together = np.empty((len(LEVELS), len(rows))), max(_VALUES_AT_ONCE // (paths * held.shape[1]), 1)
    for alike in (np.flatnonzero(skips == 0), np.flatnonzero(skips)):
        for first in range(0, len(alike), together):
            days = alike[first : first + together]
            options = {"steps": day + int(skips[alike].max()), "history": whole, "origins": whole.times[rows[days]]}
            returns = quietly(model, model.map, next_day, paths, seed=seed, **options).reshape(len(days), paths, -1)
            found[:, days] = _quantiles(np.einsum("dpa,da->dp", returns, weights[days]))
    return found


def score_quantiles(
    quantiles: Quantiles, baseline: Quantiles, outcomes: Float[np.ndarray, " day"]
) -> dict[str, Estimate]:
    """The breaches and the quantile loss of forecasts for consecutive days."""
    scores, clusters = {"days tested": Estimate(len(outcomes))}, blocks(np.arange(len(outcomes)))
    for (name, level), own, other in zip(LEVELS.items(), quantiles, baseline, strict=True):
        breaches = int((outcomes < own).sum())
        loss, other_loss = ((outcomes - x) * (level - (outcomes < x)) for x in (own, other))
        scores |= {
            f"{name}, breaches": Estimate(breaches),
            f"{name}, breaches due": Estimate(level * len(outcomes)),
            f"{name}, Kupiec's p-value": Estimate(kupiec(breaches, len(outcomes), level)),
            f"{name}, quantile loss (bp)": clustered_mean(1e4 * loss, clusters),
            f"{name}, loss over FHS's": clustered_ratio(loss, other_loss, clusters),
        }
    return scores


def backtest_var(
    model: Model, train: Market | Source, test: Market | Source, *, paths: int = PATHS, seed: int = 0
) -> pd.DataFrame:
    """Backtest one-day Value at Risk at 99% and 97.5% on every test day, with `paths` paths from the close before.

    Returns:
        A row for each measure, with the model's `value` and `error`, and FHS's `baseline` and `baseline error`.
        It is empty if the test period has no whole day.
    """
    train, test = both_periods({model.name: model}, train, test)
    whole = train.joined(test)
    real = daily_returns(whole)
    portfolio, tested = np.expm1(real).mean(axis=1).to_numpy(), real.index >= len(train)
    if not tested.any():
        return comparison({}, {})
    past = np.expm1(daily_returns(train)).mean(axis=1).to_numpy()
    own = _model_quantiles(model, whole, real[tested], whole_number("paths", paths), seed)
    filtered, outcomes = filtered_quantiles(past, portfolio[tested]), portfolio[tested]
    baseline = score_quantiles(filtered, filtered, outcomes) if np.isfinite(filtered).all() else {}
    return comparison(score_quantiles(own, filtered, outcomes), baseline)
