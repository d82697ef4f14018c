"""Part 2 of the scorecard: how well short continuations forecast the test period."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxsynth.engine.model import Model
from jaxsynth.evaluation import har
from jaxsynth.evaluation.estimates import Estimate, blocks, clustered_mean, clustered_ratio, comparison
from jaxsynth.evaluation.free_running import real_stretch
from jaxsynth.evaluation.periods import both_periods, origins_at, quietly
from jaxsynth.evaluation.value_at_risk import kupiec
from jaxsynth.io.market import Market, Source
from jaxsynth.market.bars import Bars, to_bars
from jaxsynth.stats.series import crps, mean

DRAWS = 96
MOST_ORIGINS = 360
VAR_LEVEL = 0.05

_MOST_EXAMPLES = 200_000
"""The origins times the assets that HAR is fitted to."""


class Outcomes(NamedTuple):
    volatility: Float[np.ndarray, "*draw asset"]
    volume: Float[np.ndarray, "*draw asset"] | None
    returns: Float[np.ndarray, "*draw asset"]


def horizon(bars_per_day: int) -> int:
    """150 minute bars; the same share of a coarser day; 20 bars where a day has few."""
    return 20 if bars_per_day < 13 else min(150, bars_per_day * 150 // 390)


def forecast_starts(
    bars: Bars, first: int, bars_per_day: int, most: int = MOST_ORIGINS, times_a_day: int = 3
) -> Int[np.ndarray, " origin"]:
    """Some times in each day from position `first` on; for daily bars, one in five."""
    length = horizon(bars_per_day)
    starts = np.arange(first, len(bars.slots) - length + 1)
    if bars_per_day < 13:
        starts = starts[::5]
    else:
        times = np.linspace(bars_per_day // 13, bars_per_day - length, times_a_day).astype(int)
        starts = starts[np.isin(bars.slots[starts], times)]
    seen = np.concatenate([[0], np.cumsum(np.isfinite(bars.returns).any(1))])
    # An origin is the bar after a real one, with most of its horizon traded.
    starts = starts[np.isin(starts - 1, bars.rows) & (seen[starts + length] - seen[starts] > length / 2)]
    return starts[np.unique(np.linspace(0, len(starts) - 1, min(len(starts), most)).round().astype(int))]


def without_overlap(starts: Int[np.ndarray, " origin"], length: int) -> list[int]:
    """The first origin, and each next one whose horizon begins after the last one's has ended."""
    kept = [0]
    while (following := int(np.searchsorted(starts, starts[kept[-1]] + length))) < len(starts):
        kept.append(following)
    return kept


def _log_volatility(squares: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    return np.log(squares + 1e-14) / 2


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
    return Outcomes(_log_volatility((returns**2).sum(-2)) + blank, volume, returns.sum(-2) + blank)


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


def _har_forecasts(
    model: Model, train: Market, bars: Bars, starts: Int[np.ndarray, " origin"]
) -> dict[str, har.Forecast]:
    """By the name of the outcome. Its examples come from nine times of day, which include the three that are tested."""
    day, training = train.session.bars_per_day, to_bars(train)
    examples = forecast_starts(training, 1, day, _MOST_EXAMPLES // len(train.symbols), 9)
    design = har.Design(bars.slots, len(training.slots), examples, starts, horizon(day), day)
    squares = np.where(np.isin(train.symbols, model.pegged), np.nan, bars.returns**2)
    found = {"volatility": har.forecast(squares, design, _log_volatility)}
    return found if bars.volumes is None else found | {"volume": har.forecast(bars.volumes, design, np.log1p)}


def score_forecasts(model: Model, train: Market | Source, test: Market | Source, *, seed: int = 0) -> pd.DataFrame:
    """Score a model's forecasts of the test period, beside those of a HAR regression fitted to the training period.

    Returns:
        A row for each measure, with the model's `value` and `error`, and HAR's `baseline` and `baseline error`.
        It is empty if the test period has no whole horizon.
    """
    train, test = both_periods({model.name: model}, train, test)
    whole, day = train.joined(test), train.session.bars_per_day
    bars, length = to_bars(whole), horizon(day)
    starts = forecast_starts(bars, int(bars.rows[len(train)]), day)
    if not len(starts):
        return comparison({}, {})
    regressions, origins = _har_forecasts(model, train, bars, starts), origins_at(whole, bars.rows, starts)
    chunks = quietly(model, model.stream, DRAWS, chunk=DRAWS, steps=length, history=whole, origins=origins, seed=seed)
    rows, har_scores = [], {name: np.empty(len(starts)) for name in regressions}
    for origin, (start, paths) in enumerate(zip(starts, chunks, strict=True)):
        drawn, real = (outcomes(x.returns, x.volumes, bars, start) for x in (paths, real_stretch(bars, start, length)))
        moving = paths.returns.any((0, 1))  # No volatility is forecast for a pegged or an unlisted symbol.
        real = real._replace(volatility=np.where(moving, real.volatility, np.nan))
        rows.append(score_origin(drawn, real))
        for name, regression in regressions.items():
            har_scores[name][origin] = mean(crps(regression.draws(origin), getattr(real, name)))

    # Where horizons run across days, a block holds several, so that few of them reach into the next.
    scores, clusters = pd.DataFrame(rows), blocks(bars.days[starts], max(3 * (length // day), 1))
    own = {str(name): clustered_mean(x.to_numpy(), clusters) for name, x in scores.items()}
    breaches = scores["VaR breaches"].iloc[without_overlap(starts, length)]
    own["VaR test, p-value"] = Estimate(kupiec(int(breaches.sum()), len(breaches), VAR_LEVEL))
    for name, x in har_scores.items():
        own[f"{name} CRPS over HAR's"] = clustered_ratio(scores[f"CRPS, {name}"].to_numpy(), x, clusters)
    baseline = {f"CRPS, {name}": clustered_mean(x, clusters) for name, x in har_scores.items()}
    return comparison({"origins": Estimate(len(starts))} | own, baseline)
