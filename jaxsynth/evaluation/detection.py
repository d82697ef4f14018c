"""The detection score: can a classifier tell real windows from windows generated after the same history?"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.stats import rankdata

from jaxsynth.engine.model import Model
from jaxsynth.evaluation.clues import Windows, clues
from jaxsynth.evaluation.estimates import Estimate, blocks, clustered_mean
from jaxsynth.evaluation.periods import origins_at, quietly, training_period
from jaxsynth.io.market import Market, Source
from jaxsynth.market.bars import Bars, to_bars
from jaxsynth.stats.series import quantiles

WINDOWS = 15_000

_PAST, _TICK_BARS = 30, 250
_FOLDS, _LEAST_ORIGINS = 3, 12
_LEAST_OBSERVED = 0.5

Clues = Float[np.ndarray, "window clue"]


class Detection(NamedTuple):
    """The area is NaN if the data has too few windows."""

    area: float
    """Under the ROC curve: 0.5 is chance, and 1 means that every generated window is spotted."""
    error: float
    clues: pd.DataFrame
    """Each clue's mean in `real` and `generated` windows, and its own `area`. The most telling come first."""


def window_bars(bars_per_day: int) -> int:
    """An hour of minutes; 20 bars where a day has too few for that."""
    return 60 if bars_per_day > 60 + _PAST else 20


def _starts(bars: Bars, bars_per_day: int, most: int) -> Int[np.ndarray, " origin"]:
    """Of windows that do not overlap, spread over the data. They lie within days, with their past, if days are long."""
    length = window_bars(bars_per_day)
    starts = np.arange(max(3 * bars_per_day, _PAST + 1), len(bars.slots) - length + 1)
    within = np.arange(_PAST + 1, bars_per_day - length + 1, length)
    starts = starts[np.isin(bars.slots[starts], within)] if len(within) else starts[::length]
    starts = starts[np.isin(starts - 1, bars.rows)]
    return starts[np.linspace(0, len(starts) - 1, min(len(starts), most)).astype(int)]


def _paired_clues(
    model: Model, market: Market, bars: Bars, starts: Int[np.ndarray, " origin"], seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Those of the real and of the generated windows, with each window's day as the index."""
    length, origins = window_bars(market.session.bars_per_day), origins_at(market, bars.rows, starts)
    paths = quietly(model, model.sample, 1, steps=length, history=market, origins=origins, seed=seed)
    prices = market.prices.set_axis(bars.rows).reindex(range(len(bars.slots))).to_numpy()
    rows, last = starts + np.arange(-_PAST - 1, length)[:, None], paths.start_prices

    # Real prices lie on a grid, and generated ones do not. So both are rounded to a small move of the time before.
    moves = np.abs(np.diff(prices[np.maximum(starts + np.arange(-_TICK_BARS, 0)[:, None], 0)], axis=0))
    tick = quantiles(np.where(moves > 0, moves, np.nan).reshape(len(moves), -1), [0.1]).reshape(last.shape)
    # What the real window lacks is blanked in both, and so is a symbol that is pegged or not yet listed.
    observed = np.isfinite(bars.returns[rows[1:]] + np.diff(prices[rows], axis=0) + tick) & paths.returns.any(1)
    usable = (observed[_PAST:].mean(0) >= _LEAST_OBSERVED).ravel()

    def table(prices: np.ndarray, volumes: np.ndarray | None) -> pd.DataFrame:
        rounded = np.maximum(last + tick * np.round((prices - last) / tick), tick)
        returns = np.where(observed, np.diff(np.log(rounded), axis=0), np.nan)
        levels = None if volumes is None else np.where(observed, np.log1p(volumes), np.nan)
        past, now = (Windows(returns[x], None if levels is None else levels[x]) for x in np.s_[:_PAST, _PAST:])
        found = clues(now, past) | {"asset": np.arange(last.shape[1]), "time of day": bars.slots[starts, None]}
        columns = {name: np.broadcast_to(x, last.shape).ravel() for name, x in found.items()}
        return pd.DataFrame(columns, bars.days[starts].repeat(last.shape[1]))[usable]

    def continued(real: np.ndarray | None, made: np.ndarray | None) -> np.ndarray | None:
        return None if real is None or made is None else np.concatenate([real[:-length], made.swapaxes(0, 1)])

    real = prices[rows], None if bars.volumes is None else bars.volumes[rows[1:]]
    return table(*real), table(*map(continued, real, (paths.prices, paths.volumes)))  # type: ignore[arg-type]


def area_under_curve(
    real: Float[np.ndarray, " window"], made: Float[np.ndarray, " window"], days: Int[np.ndarray, " window"]
) -> Estimate:
    """The chance that a generated window scores above a real one, with DeLong's error clustered by blocks of days."""
    ranks = rankdata(np.concatenate([real, made])).reshape(2, -1)
    above_real, below_made = (ranks[1] - rankdata(made)) / len(real), 1 - (ranks[0] - rankdata(real)) / len(real)
    return clustered_mean(above_real + below_made - above_real.mean(), blocks(days))


def held_out_scores(real: Clues, made: Clues, days: Int[np.ndarray, " window"]) -> Float[np.ndarray, "2 window"]:
    """How generated each real and each generated window looks, to boosted trees that have not seen its day."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from threadpoolctl import threadpool_limits

    x, scores = np.stack([real, made]), np.empty((2, len(real)))
    folds = np.unique(days, return_inverse=True)[1] % _FOLDS
    trees = HistGradientBoostingClassifier(
        max_iter=int(np.clip(len(real) // 100, 15, 100)),
        learning_rate=0.15,
        min_samples_leaf=int(np.clip(len(real) // 20, 5, 60)),
        max_features=0.4,
        max_bins=63,
        early_stopping=False,
        random_state=0,
    )
    with threadpool_limits(1, "openmp"):  # Its threads wait for each other, which is very slow on busy cores.
        for held in folds == np.arange(_FOLDS)[:, None]:
            known = np.isfinite(x[:, ~held]).any((0, 1))
            trees.fit(np.concatenate(x[:, ~held][..., known]), np.repeat([0, 1], (~held).sum()))
            scores[:, held] = trees.decision_function(np.concatenate(x[:, held][..., known])).reshape(2, -1)
    return scores


def detection_score(model: Model, train: Market | Source, *, windows: int = WINDOWS, seed: int = 0) -> Detection:
    """Score a classifier on up to `windows` real windows of one symbol each, and as many generated ones.

    It uses the training period, so that a change of regime cannot be what is detected.
    """
    train = training_period(model, train)
    bars, too_few = to_bars(train), Detection(np.nan, np.nan, pd.DataFrame(columns=["real", "generated", "area"]))
    starts = _starts(bars, train.session.bars_per_day, max(windows // len(train.symbols), _LEAST_ORIGINS))
    if len(starts) < _LEAST_ORIGINS:
        return too_few
    real, made = _paired_clues(model, train, bars, starts, seed)
    days = real.index.to_numpy()
    if len(np.unique(days)) < _FOLDS:
        return too_few
    area = area_under_curve(*held_out_scores(real.to_numpy(), made.to_numpy(), days), days)  # type: ignore[call-arg]
    ranks = pd.concat([real, made]).rank().apply(lambda rank: (rank - 0.5) / rank.count())
    alone = 0.5 + ranks.iloc[len(real) :].mean() - ranks.iloc[: len(real)].mean()
    table = pd.DataFrame({"real": real.mean(), "generated": made.mean(), "area": alone})
    return Detection(*area, table.sort_values("area", key=lambda x: -abs(x - 0.5)))
