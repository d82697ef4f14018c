"""`evaluate`: models, or paths from elsewhere, through the whole scorecard beside the baselines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from jaxsynth.api import fit
from jaxsynth.engine.model import Model
from jaxsynth.engine.progress import progress_bar
from jaxsynth.engine.train.pegs import find_pegs
from jaxsynth.errors import DataError, JaxsynthError, listing, whole_number
from jaxsynth.evaluation import copying, footprint, free_running
from jaxsynth.evaluation.daily import daily_facts
from jaxsynth.evaluation.detection import detection_score
from jaxsynth.evaluation.forecasts import score_forecasts
from jaxsynth.evaluation.free_running import Measured
from jaxsynth.evaluation.periods import both_periods, origins_at, quietly
from jaxsynth.evaluation.scorecard import Scorecard
from jaxsynth.evaluation.scores import FHS, HAR, LATER, REAL, Evidence
from jaxsynth.evaluation.value_at_risk import backtest_var
from jaxsynth.io.market import Market, Source
from jaxsynth.io.paths import Paths
from jaxsynth.market.bars import Bars, to_bars
from jaxsynth.stats.facts import Stretch, stretch_bars

Subject = Model | Paths

BASELINES = ("garch", "bootstrap")
_LEAST_BARS = 2 * copying.WINDOW
_MOST_GIVEN_PATHS = 200
_VALUES_AT_ONCE = 5_000_000


@dataclass(frozen=True)
class _Trial:
    """Free-running paths from the training period, and the real stretches to compare them with."""

    train: Market
    length: int
    """The bars of a free-running path."""
    paths: int
    seed: int

    @cached_property
    def training(self) -> Bars:
        return to_bars(self.train)

    @property
    def day(self) -> int:
        return self.train.session.bars_per_day

    @cached_property
    def starts(self) -> np.ndarray:
        return free_running.stretch_starts(self.training, self.length)

    def real(self, bars: Bars, length: int) -> Measured:
        """A pegged symbol is blanked, as it is in generated paths."""
        starts = free_running.stretch_starts(bars, length)
        blank = np.where(find_pegs(self.train, self.training), np.nan, 0).astype(np.float32)
        volumes = None if bars.volumes is None else bars.volumes + blank
        bars = bars._replace(returns=bars.returns + blank, overnight=bars.overnight + blank, volumes=volumes)
        stretches = (free_running.real_stretch(bars, start, length) for start in starts)
        return free_running.measure(stretches, len(starts), self.day)._replace(starts=starts)

    def run_freely(self, model: Model) -> Measured:
        each, places = -(-self.paths // len(self.starts)), self.training.rows

        def stretches() -> Iterator[Stretch]:
            # After a half day, the history ends early; the bars up to that day's usual close are skipped.
            skips = self.starts - 1 - places[np.searchsorted(places, self.starts) - 1]
            steps = self.length + int(skips.max())
            # Several origins at once fill the sampler's batches.
            together = int(np.clip(_VALUES_AT_ONCE // (each * steps * len(model.symbols)), 1, -(-32 // each)))
            options = {"steps": steps, "history": self.train, "origins": origins_at(self.train, places, self.starts)}
            chunks = quietly(model, model.stream, each, chunk=each * together, seed=self.seed, **options)
            groups = (chunk[first : first + each] for chunk in chunks for first in range(0, len(chunk), each))
            for start, skip, paths in zip(self.starts, skips, groups, strict=True):
                like = free_running.real_stretch(self.training, start, self.length)
                rows = slice(skip, skip + self.length)
                cut = replace(
                    paths,
                    returns=paths.returns[:, rows],
                    volumes=None if paths.volumes is None else paths.volumes[:, rows],
                )
                yield from free_running.generated_stretches(
                    cut, like.slots, self._opens(paths.timelines[paths.origin[0]])[rows], like
                )

        return free_running.measure(stretches(), each * len(self.starts), self.day)._replace(each=each)

    def _opens(self, times: pd.Index) -> np.ndarray:
        days, slots = self.train.session.locate(times)
        return self.train.session.grid(np.unique(days), int(slots[0]), len(times)).opens

    def given(self, paths: Paths) -> Measured:
        """Paths from elsewhere. Undated ones are taken to follow the training data."""
        session, times = self.train.session, paths.timelines[0]
        if not isinstance(times, pd.DatetimeIndex) or not session.dated:
            times = session.following(self.train.times[-1:], len(times))[0]
        times = session.label(times) if session.dated else times
        slots = session.locate(times)[1]
        if len(paths.timelines) > 1 or (slots < 0).any() or (np.diff(slots) % self.day != 1 % self.day).any():
            raise DataError(f"The paths must have one origin, and every bar of the data's session ({session}).")
        names = self.train.symbols
        if len(paths.symbols) == len(names) and paths.symbols == [f"S{i}" for i in range(len(names))]:
            names = paths.symbols
        if missing := [name for name in names if name not in paths.symbols]:
            raise DataError(f"The paths lack {listing(missing)}.")
        pick = np.s_[:_MOST_GIVEN_PATHS, : self.length, [paths.symbols.index(name) for name in names]]
        volumes = None if paths.volumes is None or self.train.volumes is None else paths.volumes[pick]
        cut = replace(paths, prices=paths.prices[pick], returns=paths.returns[pick], volumes=volumes)
        stretches = free_running.generated_stretches(cut, slots[: self.length], self._opens(times)[: self.length])
        return free_running.measure(stretches, len(cut), self.day)


def _named(subjects: Subject | Sequence[Subject] | Mapping[str, Subject]) -> dict[str, Subject]:
    listed = list(
        subjects.values()
        if isinstance(subjects, Mapping)
        else subjects
        if isinstance(subjects, Sequence)
        else [subjects]
    )
    if not listed or not all(isinstance(subject, Model | Paths) for subject in listed):
        raise JaxsynthError("evaluate takes a Model or Paths, or a list or dict of them.")
    names = list(map(str, subjects)) if isinstance(subjects, Mapping) else [getattr(s, "name", "paths") for s in listed]
    if taken := [name for name in names if name in (REAL, LATER, HAR, FHS)]:
        raise JaxsynthError(f"The scorecard uses the name {taken[0]!r} for a column of its own. Choose another.")
    numbered = [f"{name} {names[:i].count(name) + 1}" if name in names[:i] else name for i, name in enumerate(names)]
    return dict(zip(numbered, listed, strict=True))


def evaluate(
    subjects: Subject | Sequence[Subject] | Mapping[str, Subject],
    test: Market | Source,
    *,
    train: Market | Source | None = None,
    paths: int = 96,
    seed: int = 0,
    thorough: bool = True,
    progress: bool = True,
) -> Scorecard:
    """Score models, or paths made by another tool, beside `garch`, `bootstrap` and real later data.

    Args:
        subjects: A Model or Paths, a list of them, or a dict that names them.
        test: Real bars after the training period.
        train: The training data. It may be left out if the model carries all of it.
        paths: The number of free-running paths for each model.
        seed: For the paths.
        thorough: Include the one-day Value at Risk, the daily facts and the detection score. They make most of the
            paths, which takes long with a slow model.
        progress: Show a progress bar.
    """
    named = _named(subjects)
    train, test = both_periods({name: x for name, x in named.items() if isinstance(x, Model)}, train, test)
    if len(test) <= _LEAST_BARS:
        raise DataError(f"The test period has {len(test)} bars, and needs more than {_LEAST_BARS}.")
    given = [subject.prices.shape[1] for subject in named.values() if isinstance(subject, Paths)]
    length = min([stretch_bars(len(train), train.session.bars_per_day), *given])
    if length < _LEAST_BARS:
        raise DataError(f"The scorecard needs paths of {_LEAST_BARS} bars, and three times as many training bars.")
    trial = _Trial(train, length, whole_number("paths", paths), seed)
    footprint.check_fits(train, test, length, trial.paths, sum(isinstance(x, Model) for x in named.values()))

    everyone, measured, fans = dict(named), {}, {}
    forecasts, backtests, daily, detections = {}, {}, {}, {}
    with progress_bar("Evaluating", len({*named, *BASELINES}) + 1, progress) as bar:
        everyone |= {name: fit(train, name) for name in BASELINES if name not in named}
        for name, subject in everyone.items():
            if isinstance(subject, Model):
                measured[name] = trial.run_freely(subject)
                forecasts[name] = score_forecasts(subject, train, test, seed=seed)
                if thorough:
                    backtests[name] = backtest_var(subject, train, test, seed=seed)
                    daily[name] = daily_facts(subject, train, seed=seed)
                    detections[name] = detection_score(subject, train, seed=seed)
            else:
                measured[name] = trial.given(subject)
            if name in named:
                steps = min(length, len(test))
                fans[name] = (
                    subject
                    if isinstance(subject, Paths)
                    else subject.sample(footprint.FAN_PATHS, steps=steps, history=train, seed=seed, distributed=False)
                )
            bar.advance(1)
        later = to_bars(test)
        measured[LATER] = trial.real(later, min(length, len(later.slots) - 1))
        sources = [[e.returns for e in m.examples] for name, m in measured.items() if name != LATER]
        nearest = copying.nearest_distances(trial.training.returns, [*sources, [later.returns]])
        real = trial.real(trial.training, length)
        distances = {
            n: free_running.distances(m, real, length, isinstance(everyone.get(n), Model)) for n, m in measured.items()
        }
        bar.advance(1)
    logs = {name: subject.log for name, subject in named.items() if isinstance(subject, Model)}
    evidence = Evidence(
        train=train,
        test=test,
        length=length,
        measured={REAL: real, **measured},
        distances=distances,
        forecasts=forecasts,
        backtests=backtests,
        daily=daily,
        detections=detections,
        nearest=dict(zip(measured, nearest, strict=True)),
        fans=fans,
        logs=logs,
    )
    return Scorecard(list(named), evidence)
