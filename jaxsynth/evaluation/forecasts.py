"""Part 2 of the scorecard: how well short continuations forecast the test period."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import xlogy
from scipy.stats import chi2

from jaxsynth.market.bars import Bars
from jaxsynth.stats.series import crps, mean

DRAWS = 96
MOST_ORIGINS = 360
VAR_LEVEL = 0.05


class Outcomes(NamedTuple):
    volatility: Float[np.ndarray, "*draw asset"]
    volume: Float[np.ndarray, "*draw asset"] | None
    returns: Float[np.ndarray, "*draw asset"]


def horizon(bars_per_day: int) -> int:
    """150 minute bars; the same share of a coarser day; 20 bars where a day has few."""
    return 20 if bars_per_day < 13 else min(150, bars_per_day * 150 // 390)


def forecast_starts(bars: Bars, first: int, bars_per_day: int) -> Int[np.ndarray, " origin"]:
    """Three times in each day from position `first` on; for daily bars, one in five."""
    length = horizon(bars_per_day)
    starts = np.arange(first, len(bars.slots) - length + 1)
    if bars_per_day < 13:
        starts = starts[::5]
    else:
        times = np.linspace(bars_per_day // 13, bars_per_day - length, 3).astype(int)
        starts = starts[np.isin(bars.slots[starts], times)]
    seen = np.concatenate([[0], np.cumsum(np.isfinite(bars.returns).any(1))])
    # An origin is the bar after a real one, with most of its horizon traded.
    starts = starts[np.isin(starts - 1, bars.rows) & (seen[starts + length] - seen[starts] > length / 2)]
    return starts[np.unique(np.linspace(0, len(starts) - 1, min(len(starts), MOST_ORIGINS)).round().astype(int))]


def outcomes(
    returns: Float[np.ndarray, "*draw time asset"],
    volumes: Float[np.ndarray, "*draw time asset"] | None,
    real: Bars,
    start: int,
) -> Outcomes:
    """Log realised volatility, log total volume and return, over the bars that were really observed."""
    rows = slice(start, start + returns.shape[-2])
    seen = np.isfinite(real.returns[rows])
    blank = np.where(seen.mean(0) > 0.3, 0, np.nan)
    returns = np.where(seen, returns, 0)
    volume = None
    if volumes is not None and real.volumes is not None:
        volume = np.log1p(np.where(np.isfinite(real.volumes[rows]), volumes, 0).sum(-2)) + blank
    return Outcomes(np.log((returns**2).sum(-2) + 1e-14) / 2 + blank, volume, returns.sum(-2) + blank)


def score_origin(draws: Outcomes, real: Outcomes) -> dict[str, float]:
    def covered(x: np.ndarray, outcome: np.ndarray) -> np.ndarray:
        # With few draws, NumPy's default quantiles make even a perfect model's interval too narrow.
        low, high = np.quantile(x, [0.05, 0.95], axis=0, method="weibull")
        return np.where(np.isnan(outcome), np.nan, (low <= outcome) & (outcome <= high))

    portfolio, outcome = (100 * mean(np.expm1(x.returns), -1) for x in (draws, real))
    scores = {"CRPS, volatility": crps(draws.volatility, real.volatility)}
    if draws.volume is not None and real.volume is not None:
        scores["CRPS, volume"] = crps(draws.volume, real.volume)
    scores |= {
        "CRPS, portfolio (%)": crps(portfolio, outcome),
        "coverage, volatility": covered(draws.volatility, real.volatility),
        "coverage, return": covered(draws.returns, real.returns),
        "VaR breaches": np.asarray(outcome < np.quantile(portfolio, VAR_LEVEL, method="weibull"), float),
    }
    return {name: float(mean(np.ravel(x))) for name, x in scores.items()}


def kupiec(breaches: int, count: int, level: float = VAR_LEVEL) -> float:
    """The p-value of Kupiec's test that Value at Risk is breached at its stated rate."""
    rate = breaches / count
    statistic = 2 * (xlogy(breaches, rate / level) + xlogy(count - breaches, (1 - rate) / (1 - level)))
    return float(chi2.sf(statistic, 1))
