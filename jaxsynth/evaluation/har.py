"""A heterogeneous autoregression (HAR): the yardstick for forecasts of realised volatility and total volume.

    log total over the horizon = usual + a[asset] + b[time of day] + sum over scales of (c own + d market) + residual

"Own" is the log of an asset's average over so many past bars, relative to what is usual for it at those times of day.
"Market" is the mean of that over the assets, which share the coefficients.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxsynth.stats.series import mean, spread

_QUANTILES = 1000
"""With so many, evenly spaced residuals have the CRPS that random ones would, to 0.1%."""
_FLOOR = 0.02
"""Added to a relative average, so that a bar without a move has a log."""
_RIDGE = 1.0
"""The penalty on the squared coefficients. It matters only where the training period has few horizons."""
_DAILY_SCALES, _DAY_SHARES = (1, 5, 22, 66, 250), (1 / 39, 1 / 6.5, 1, 5, 22)


class Forecast(NamedTuple):
    centres: Float[np.ndarray, "origin asset"]
    residuals: Float[np.ndarray, "draw asset"]

    def draws(self, origin: int) -> Float[np.ndarray, "draw asset"]:
        return self.centres[origin] + self.residuals


class Design(NamedTuple):
    """Where the regression is fitted and where it forecasts, as places on the grid of bars."""

    slots: Int[np.ndarray, " time"]
    trained: int
    """The number of training bars."""
    examples: Int[np.ndarray, " example"]
    """Origins whose horizons lie within those."""
    starts: Int[np.ndarray, " origin"]
    horizon: int
    bars_per_day: int

    @property
    def scales(self) -> Int[np.ndarray, " scale"]:
        """In bars. For stocks' minutes: ten minutes, an hour, a day, a week and a month."""
        daily = self.bars_per_day == 1
        return np.ceil(_DAILY_SCALES if daily else np.multiply(_DAY_SHARES, self.bars_per_day)).astype(int)


def _usual(values: Float[np.ndarray, "time asset"], design: Design) -> Float[np.ndarray, "time asset"]:
    """Each asset's mean in training, times a profile through the day that all share; 0 where nothing was observed."""
    training, slots = values[: design.trained], design.slots[: design.trained]
    level = mean(training, empty=0.0)
    relative = mean(training / np.where(level > 0, level, np.nan), 1)
    profile = np.array([mean(relative[slots == slot], empty=1.0) for slot in range(design.bars_per_day)])
    return profile[design.slots, None] * level * np.isfinite(values)


def forecast(
    values: Float[np.ndarray, "time asset"], design: Design, logged: Callable[[np.ndarray], np.ndarray]
) -> Forecast:
    """Predict `logged` of the sum of the values that are observed over the horizon, such as squared returns."""
    totals, usuals = (
        np.pad(x, [(1, 0), (0, 0)]).cumsum(0, np.float64) for x in (np.nan_to_num(values), _usual(values, design))
    )
    at, fitted = np.concatenate([design.examples, design.starts]), slice(len(design.examples))

    def between(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        usual = usuals[last] - usuals[first]
        return totals[last] - totals[first], np.where(usual > 0, usual, np.nan)

    own = np.stack([np.log(np.divide(*between(np.maximum(at - k, 0), at)) + _FLOOR) for k in design.scales], -1)
    total, usual = between(at, at + design.horizon)
    own = own - mean(own[fitted], empty=0.0)
    targets = (logged(total) - logged(usual))[fitted]
    times = design.slots[at, None, None] == np.unique(design.slots[design.examples])
    shared = np.concatenate([mean(own, 1)[:, None], times], -1)
    features = np.nan_to_num(np.concatenate([own, shared.repeat(values.shape[1], 1)], -1))

    seen, level = np.isfinite(targets), mean(targets, empty=0.0)
    # An example counts for less if its horizon overlaps others, or if all the assets repeat its regressor.
    repeats = max(len(design.examples) * design.horizon / design.trained, 1)
    penalties = _RIDGE * repeats * np.repeat([1, values.shape[1], 1e-6], [own.shape[2], own.shape[2], times.shape[2]])
    x, y = features[fitted][seen], (targets - level)[seen]
    explained = features @ np.linalg.solve(x.T @ x + np.diag(penalties), x.T @ y) + level
    residuals = targets - explained[fitted]
    # The assets share the residuals' shape, and each has its own size.
    size = spread(residuals) + 1e-12
    shape = np.quantile((residuals / size)[seen] if seen.any() else np.nan, np.arange(0.5, _QUANTILES) / _QUANTILES)
    # What was always zero, such as a symbol's volume, is forecast to stay so.
    centres = logged(np.nan_to_num(usual)) + explained * np.isfinite(usual)
    return Forecast(centres[fitted.stop :], np.nan_to_num(shape[:, None] * size))
