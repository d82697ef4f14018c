"""Counts of chart patterns, after Lo, Mamaysky and Wang. Random walks have them too, so compare with one."""

from functools import cache

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from jaxsynth import hardware
from jaxsynth.errors import JaxsynthError
from jaxsynth.stats.hypotheses import series

WINDOW, SPAN = 38, 35
PATTERNS = ("triangles", "rectangles", "channels")

_BANDWIDTHS = np.geomspace(0.5, 16, 6)
_FLAT, _PARALLEL = 0.0075, 0.15
_PRICES_AT_ONCE = 20_000


@cache
def _smoothers() -> tuple[Float[np.ndarray, "time bandwidth_by_time"], Float[np.ndarray, "bandwidth time time"]]:
    """What gives each bandwidth's leave-one-out errors; and the smoothers, at 0.3 times each bandwidth."""
    gaps = np.subtract.outer(np.arange(WINDOW), np.arange(WINDOW)) / _BANDWIDTHS[:, None, None]
    others, near = np.exp(-(gaps**2) / 2) * (1 - np.eye(WINDOW)), np.exp(-((gaps / 0.3) ** 2) / 2)
    errors = np.eye(WINDOW) - others / others.sum(1, keepdims=True)
    errors, near = (
        np.where(np.abs(x) < 1e-12, 0, x).astype(np.float32) for x in (errors, near / near.sum(1, keepdims=True))
    )
    return errors.swapaxes(0, 1).reshape(WINDOW, -1), near


def _extrema(
    windows: Float[np.ndarray, "window time"],
) -> tuple[Int[np.ndarray, " five"], Int[np.ndarray, "five 5"], Bool[np.ndarray, " five"]]:
    """Every five alternating extrema: their window, their places in it, and whether the first is a top."""
    errors, smoothers = _smoothers()
    x = (windows / windows[:, :1] - 1).astype(np.float32)
    missed = (x @ errors).reshape(len(x), -1, WINDOW)
    best, smooth = np.einsum("wbt,wbt->wb", missed, missed).argmin(1), np.empty_like(x)
    for index, smoother in enumerate(smoothers):
        smooth[best == index] = x[best == index] @ smoother
    rising = np.diff(smooth) > 0
    row, place = np.nonzero(rising[:, :-1] != rising[:, 1:])
    top = rising[row, place]
    # Each turning point of the smooth moves to the raw extreme within one step.
    around = np.stack([x[row, place + step] for step in range(3)]) * np.where(top, 1, -1)
    place += around.argmax(0)
    first = np.flatnonzero(row[:-4] == row[4:])
    places = place[first[:, None] + np.arange(5)]
    usable = (np.diff(places) > 0).all(1) & (places[:, 4] - places[:, 0] <= SPAN)
    return row[first][usable], places[usable], top[first][usable]


def _count(prices: Float[np.ndarray, "path time"]) -> Int[np.ndarray, "pattern path"]:
    each = prices.shape[1] - WINDOW + 1
    row, places, top = _extrema(sliding_window_view(prices, WINDOW, 1).reshape(-1, WINDOW))
    path, start = np.divmod(row, each)
    times = places + start[:, None]
    # Neighbouring windows find the same five extrema, which count once.
    ends = (path * prices.shape[1] + times[:, 0]) * WINDOW + times[:, 4] - times[:, 0]
    distinct = np.unique(ends, return_index=True)[1]
    path, times, sign = path[distinct], times[distinct], np.where(top[distinct], 1, -1)[:, None]
    values = prices[path[:, None], times]
    outer, inner = (sign * values)[:, ::2], (sign * values)[:, 1::2]

    triangles = (np.diff(outer) < 0).all(1) & (inner[:, 0] < inner[:, 1])
    flat = [(np.abs(x / x.mean(1, keepdims=True) - 1) <= _FLAT).all(1) for x in (outer, inner)]
    rectangles = flat[0] & flat[1] & (outer.min(1) > inner.max(1))
    # Two lines of one slope, by least squares.
    t, y = (
        np.concatenate([x - x.mean(1, keepdims=True) for x in pair], 1)
        for pair in ((times[:, ::2], times[:, 1::2]), (outer, inner))
    )
    slope = (t * y).sum(1) / (t**2).sum(1)
    gap = outer.mean(1) - inner.mean(1) - slope * (times[:, ::2].mean(1) - times[:, 1::2].mean(1))
    channels = np.abs(y - slope[:, None] * t).max(1) < _PARALLEL * gap
    return np.stack([np.bincount(path[found], minlength=len(prices)) for found in (triangles, rectangles, channels)])


def chart_patterns(prices: ArrayLike) -> dict[str, Float[np.ndarray, "*path"]]:
    """Distinct triangles, rectangles and channels in each path, for every 1,000 steps.

    Each 38-price window is smoothed by kernel regression, and a pattern is five alternating extrema. In a triangle
    they close in. In a rectangle, tops and bottoms each lie within 0.75% of their mean. In a channel, they lie on
    two parallel lines, to within 15% of the gap.
    """
    x = series("Prices", prices, WINDOW)
    if not (x > 0).all():
        raise JaxsynthError("Chart patterns need positive prices.")
    rows, size = x.reshape(-1, x.shape[-1]), max(_PRICES_AT_ONCE // x.shape[-1], 1)
    counts = hardware.in_order(
        lambda first: _count(rows[first : first + size]), range(0, len(rows), size), hardware.cores()
    )
    rates = 1000 / x.shape[-1] * np.concatenate(list(counts), 1)
    return {name: rate.reshape(x.shape[:-1]) for name, rate in zip(PATTERNS, rates, strict=True)}
