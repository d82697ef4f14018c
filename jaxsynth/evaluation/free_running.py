"""Part 1 of the scorecard: the stylized facts of free-running paths, against real stretches."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxsynth import hardware
from jaxsynth.evaluation.estimates import Estimate, independent_stretches
from jaxsynth.io.paths import Paths
from jaxsynth.market.bars import Bars
from jaxsynth.stats.facts import DISTRIBUTIONS, FACTS, Statistics, Stretch, stylized_facts
from jaxsynth.stats.series import mean, spread, wasserstein

STARTS = 24
RESAMPLES = 40
_KEPT_VALUES = 400_000


class Measured(NamedTuple):
    """What is kept of one source of paths."""

    statistics: Statistics
    """Each with a leading axis over the stretches."""
    examples: list[Stretch]
    """A few stretches, or their beginnings, for the figures and the copying test."""
    each: int = 1
    """The consecutive stretches that share an origin."""
    starts: Int[np.ndarray, " stretch"] | None = None
    """Where real stretches begin. They may overlap."""

    def independent(self, length: int) -> float:
        """How many independent observations the first `length` bars of the stretches amount to."""
        return len(self.examples) / self.each if self.starts is None else independent_stretches(self.starts, length)

    def mean_of(self, values: Float[np.ndarray, " stretch"], length: int) -> Estimate:
        """Of a statistic of those bars."""
        by_origin = mean(values.reshape(-1, self.each), 1)
        count = self.independent(length) * np.isfinite(by_origin).mean()
        return Estimate(float(mean(values)), float(spread(by_origin) / np.sqrt(count - 1)) if count > 1 else np.nan)

    def pooled(self, name: str, rows: Int[np.ndarray, " stretch"] | slice = slice(None)) -> np.ndarray:
        values = self.statistics[name][rows]
        return values.reshape(-1, values.shape[-1]) if name in DISTRIBUTIONS else mean(values)


def stretch_starts(bars: Bars, length: int) -> Int[np.ndarray, " start"]:
    """Starts of days, spread over the data. Each has some history before it."""
    starts = np.flatnonzero(bars.slots[1 : len(bars.slots) - length + 1] == 0) + 1
    if not len(starts):
        return np.array([1])
    return starts[np.unique(np.linspace(0, len(starts) - 1, STARTS).round().astype(int))]


def real_stretch(bars: Bars, start: int, length: int) -> Stretch:
    rows = slice(start, start + length)
    nights = slice(bars.opens[:start].sum(), bars.opens[: start + length].sum())
    volumes = None if bars.volumes is None else bars.volumes[rows]
    return Stretch(bars.returns[rows], volumes, bars.overnight[nights], bars.slots[rows])


def generated_stretches(
    paths: Paths, slots: Int[np.ndarray, " time"], opens: np.ndarray, like: Stretch | None = None
) -> Iterator[Stretch]:
    """Paths from one origin. Whatever the real stretch `like` lacks is blanked, so that both are measured alike.

    So is a symbol that never moves, being pegged or not yet listed at the origin.
    """
    flat = ~paths.returns.any((0, 1))
    for index in range(len(paths)):
        moves = np.where(flat, np.nan, paths.returns[index]).astype(np.float32)
        returns = np.where(opens[:, None], np.nan, moves)
        volumes = None if paths.volumes is None else np.where(flat, np.nan, paths.volumes[index]).astype(np.float32)
        if like is not None:
            returns[np.isnan(like.returns)] = np.nan
            if volumes is not None and like.volumes is not None:
                volumes[np.isnan(like.volumes)] = np.nan
        yield Stretch(returns, volumes, moves[opens], slots)


def measure(stretches: Iterable[Stretch], count: int, bars_per_day: int) -> Measured:
    def one(stretch: Stretch) -> tuple[Statistics, Stretch]:
        keep = max(_KEPT_VALUES // count // stretch.returns.shape[1], 200)
        example = Stretch(*(None if x is None else x[:keep].copy() for x in stretch))  # type: ignore[arg-type]
        return stylized_facts(stretch, bars_per_day), example

    found, examples = zip(*hardware.in_order(one, stretches, hardware.cores()), strict=True)
    shared = [name for name in found[0] if all(name in f for f in found)]
    return Measured({name: np.stack([f[name] for f in found]) for name in shared}, list(examples))


def distances(
    source: Measured, real: Measured, length: int, matched: bool
) -> dict[str, Float[np.ndarray, " resample"]]:
    """Each fact's distance from the real stretches: as measured, then over bootstrap resamples.

    A resample has only as many stretches as are independent. `matched` says that the paths come in equal groups, one
    from the start of each real stretch. A real stretch then brings the paths of the starts that it stands for.
    """
    rng = np.random.default_rng(0)

    def resamples(measured: Measured) -> Int[np.ndarray, "resample pick"]:
        return rng.integers(len(measured.examples), size=(RESAMPLES, max(round(measured.independent(length)), 2)))

    picks, every = resamples(real), np.arange(len(source.examples))
    if matched:
        width = max(round(len(real.examples) / picks.shape[1]), 1)
        nearby = np.clip(picks - width // 2, 0, len(real.examples) - width)[..., None] + np.arange(width)
        own = every.reshape(len(real.examples), -1)[nearby].reshape(RESAMPLES, -1)
    else:
        own = resamples(source)
    samples = [(every, np.arange(len(real.examples))), *zip(own, picks, strict=True)]

    def distance(name: str, ours: np.ndarray, theirs: np.ndarray) -> float:
        a, b = source.pooled(name, ours), real.pooled(name, theirs)
        if name in DISTRIBUTIONS:
            return float(mean(wasserstein(a, b)))
        return float(mean(np.abs(a[: len(b)] - b[: len(a)]).ravel()))

    names = [name for name in FACTS if name in source.statistics and name in real.statistics]
    return {name: np.array([distance(name, *rows) for rows in samples]) for name in names}
