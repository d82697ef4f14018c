"""The stylized facts of one stretch of bars, real or generated."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxsynth.stats.correlation import pairwise
from jaxsynth.stats.series import autocorrelation, correlation, mean, quantiles, rolling_sum, spread

Statistics = dict[str, np.ndarray]

RETURN_LAGS = (1, 2, 5, 10, 30)
MEMORY_LAGS = (1, 2, 5, 10, 30, 60, 120)
DAILY_LAGS = tuple(range(1, 11))
AGGREGATE = 15
FACTS = (
    "tails",
    "aggregation",
    "unpredictability",
    "volatility clustering",
    "volume memory",
    "return correlation",
    "volatility correlation",
    "volume correlation",
    "volume levels",
    "volume-volatility",
    "volume U-shape",
    "volatility U-shape",
    "daily volatility spread",
    "daily volatility memory",
    "price correlation",
)
DISTRIBUTIONS = ("price correlation", "volume-volatility over two days")
"""Statistics with one row for each day or window. They are pooled, where the others are averaged."""

_MOST_PAIRED = 40
_MONTH = 20
_TINY = 1e-7


class Stretch(NamedTuple):
    returns: Float[np.ndarray, "time asset"]
    """Log returns within the day."""
    volumes: Float[np.ndarray, "time asset"] | None
    overnight: Float[np.ndarray, "night asset"]
    slots: Int[np.ndarray, " time"]


def stretch_bars(total: int, bars_per_day: int) -> int:
    """24 days or 250 bars, whichever is more, but at most a third of the data."""
    days = min(max(24, -(-250 // bars_per_day)), max(total // bars_per_day // 3, 1))
    return days * bars_per_day


def paired(assets: int) -> Int[np.ndarray, " chosen"]:
    """The assets whose pairs are measured: all, or 40 evenly spread."""
    return np.unique(np.linspace(0, assets - 1, min(assets, _MOST_PAIRED)).round().astype(int))


def _pairs(x: Float[np.ndarray, "*batch time asset"]) -> Float[np.ndarray, "*batch pair"]:
    chosen = paired(x.shape[-1])
    rows, columns = np.triu_indices(len(chosen), 1)
    return pairwise(x[..., chosen])[..., rows, columns]


def _in_groups(x: np.ndarray, size: int, first: int = 0) -> np.ndarray:
    """Cut the first axis into groups, with `first` blanks in front and enough behind."""
    padding = [(first, -(first + len(x)) % size)] + [(0, 0)] * (x.ndim - 1)
    return np.pad(x, padding, constant_values=np.nan).reshape(-1, size, *x.shape[1:])


def stylized_facts(stretch: Stretch, bars_per_day: int) -> Statistics:
    """Those of `FACTS` that apply to this data, and the other statistics that the report shows."""
    r, size = stretch.returns, np.abs(stretch.returns)
    intraday, several = bars_per_day >= 5, r.shape[1] > 1
    memory_lags = [lag for lag in MEMORY_LAGS if lag < len(r) / 2]
    sums = rolling_sum(r, AGGREGATE)

    def by_day(x: np.ndarray) -> Float[np.ndarray, "day bar asset"]:
        """Months stand in for days where a day has too few bars."""
        return _in_groups(x, bars_per_day, int(stretch.slots[0])) if intraday else _in_groups(x, _MONTH)

    def curve(x: np.ndarray) -> Float[np.ndarray, "bin asset"]:
        return mean(_in_groups(mean(by_day(x)), min(10, max(bars_per_day // 13, 1))), 1)

    found = {
        "tails": np.log(quantiles(size, [0.75, 0.9, 0.99, 0.999]) + _TINY),
        "aggregation": np.log(quantiles(np.abs(sums), [0.5, 0.9, 0.99]) + _TINY),
        "unpredictability": autocorrelation(r, [lag for lag in RETURN_LAGS if lag < len(r) / 2]),
        "volatility clustering": autocorrelation(size, memory_lags),
    }
    days = by_day(r)
    # A day that is mostly missing says little about that day.
    days = np.where((np.isfinite(days).mean(1) > 0.4)[:, None], days, np.nan)
    if several:
        found["return correlation"], found["volatility correlation"] = _pairs(r), _pairs(size)
        prices = np.exp(np.nancumsum(days, 1, np.float64))
        found["price correlation"] = _pairs(np.where(np.isnan(days), np.nan, prices))
    if intraday:
        found["volatility U-shape"] = np.log((curve(size) + _TINY) / (mean(size) + _TINY))
        if len(days) >= 3:
            daily = np.log(mean(days**2, 1) + _TINY**2) / 2
            found["daily volatility spread"] = spread(daily)
            found["daily volatility memory"] = autocorrelation(daily, [1])
            found["daily volatility autocorrelation"] = autocorrelation(daily, DAILY_LAGS[: max(len(days) - 3, 1)])
    if stretch.volumes is not None:
        v = np.log1p(stretch.volumes)
        found["volume memory"] = autocorrelation(v, memory_lags)
        found["volume levels"] = quantiles(v, [0.05, 0.25, 0.5, 0.75, 0.95, 0.99])
        found["volume-volatility"] = correlation(size, v)
        sizes, volumes = (_in_groups(x, 2 * days.shape[1]).swapaxes(0, 1) for x in (size, v))
        found["volume-volatility over two days"] = correlation(sizes, volumes)[0]
        if several:
            found["volume correlation"] = _pairs(v)
        if intraday:
            found["volume U-shape"] = curve(v) - mean(v)
    return found | _risk(stretch, sums, days)


def _risk(
    stretch: Stretch, sums: Float[np.ndarray, "window asset"], days: Float[np.ndarray, "day bar asset"]
) -> Statistics:
    """Single numbers for the properties that matter to a risk model."""
    r = stretch.returns
    wealth = np.nancumsum(mean(r, 1))
    found = {
        "leverage": mean(correlation(r, np.abs(r), range(1, 6)), (0, 1)),
        "drawdown (%)": -100 * np.expm1((wealth - np.maximum.accumulate(np.maximum(wealth, 0))).min()),
        "variance ratio": mean(mean(sums**2) / (mean(rolling_sum(r**2, AGGREGATE)) + _TINY**2)),
    }
    if np.isfinite(stretch.overnight).any():
        found["overnight move (%)"] = 100 * mean(np.abs(stretch.overnight), (0, 1))
        if r.shape[1] > 1 and len(stretch.overnight) > 3:
            found["overnight correlation"] = mean(_pairs(stretch.overnight))
    if r.shape[1] > 1:
        chosen = r[:, paired(r.shape[1])]
        low = (chosen <= quantiles(chosen, [0.05])).astype(np.float32)
        together = low.T @ low / np.where(low.any(0), low.sum(0), np.nan)
        found["tail dependence"] = mean(together[~np.eye(len(together), dtype=bool)])
        # Sorting whole days, not bars, keeps the choice of bars from inflating their correlation.
        typical, market = mean(_pairs(days), 1), mean(days, 2)
        for name, key in (("under stress", mean(days**2, (1, 2))), ("in falls", -mean(market, 1))):
            order = np.argsort(key)[: np.isfinite(key).sum()]
            third = max(len(order) // 3, 1)
            found[f"extra correlation {name}"] = mean(typical[order[-third:]]) - mean(typical[order[:third]])
    return found
